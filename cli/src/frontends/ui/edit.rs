//! Checks an approver's edit before it is taken, so that one which could never run does not end its call.
//!
//! The policy that counts is that of the agent which made the call, and not the page's own. That agent's
//! process judges the edit again before it runs, so this check is a courtesy and no guard.

use agent_boundary::gateway::{Entry, Evidence, Gateway};
use agent_boundary::harness::{Call, Decision, Objection, visible};
use agent_boundary::policy::{Policy, Schemas};
use agent_boundary::policy_replay::FrontEnd;
use serde_json::{Value, json};

use super::card;
use super::file_write::FileWrite;
use super::page::Page;
use crate::support::Failure;
use crate::support::approver::answer::parse_arguments;

/// An edit that nothing denies.
pub(super) struct Checked {
    /// The arguments as they were typed.
    pub(super) args: Value,
    /// The call as its tool would get it. The agent's policy resolves its paths.
    pub(super) resolved: Call,
    /// The asks that the request did not have. The edit will wait again for those.
    asks: Vec<Objection>,
    /// Which checks could not be made, as sentences.
    gaps: Vec<&'static str>,
}

/// Fails, and says why, if the edit cannot be read, does not fit its tool's schema, or would be denied.
pub(super) async fn check(page: &Page, entry: &Entry, text: &str) -> Result<Checked, Failure> {
    let call = entry.call_with(parse_arguments("the edit", text)?);
    let evidence = page.reader().evidence(entry).await?;
    let (mut asks, mut gaps) = (Vec::new(), Vec::new());
    let tool = evidence
        .contents
        .schema
        .as_ref()
        .map(|it| json!([{"name": call.name(), "inputSchema": it}]));
    match tool
        .and_then(|tool| Schemas::from_value(&tool).ok())
        .map(|schemas| schemas.mistakes(&call))
    {
        Some(Some(mistakes)) => return Err(Failure::Refused(mistakes)),
        Some(None) => {}
        None => gaps.push("The journal has no schema for this tool."),
    }
    let policy = agents_policy(page, &evidence);
    let resolved =
        policy.as_ref().map_or(call.clone(), |(it, _)| it.decide(call.clone()).call().clone());
    match policy.map(|(_, gateway)| gateway).zip(evidence.facts) {
        Some((gateway, facts)) => {
            asks = gateway
                .objections_to_edit(entry, call.args().clone(), facts, evidence.sharers)
                .await?;
        }
        None => {
            gaps.push("The agent's rules cannot be tried here. They judge the edit when it runs.")
        }
    }
    match asks.iter().find(|it| it.decision() == Decision::Deny) {
        Some(denial) => {
            Err(Failure::Refused(format!("{} denies the edit: {}", denial.rule(), denial.reason())))
        }
        None => Ok(Checked { args: call.args().clone(), resolved, asks, gaps }),
    }
}

impl Checked {
    /// What the page shows in place of the request while the person edits.
    pub(super) fn preview(&self, page: &Page) -> Value {
        let write = page.file_write(&self.resolved);
        let shown = write.as_ref().map(FileWrite::show).unwrap_or_default();
        let asks = self.asks.iter().map(|ask| json!([visible(ask.rule()), visible(ask.reason())]));
        json!({
            "arguments": card::arguments(self.resolved.args()), "diff": shown.diff, "warnings": shown.warnings,
            "stamp": write.map(|write| write.stamp()), "asks": asks.collect::<Value>(), "gaps": self.gaps,
        })
    }
}

/// The policy of the agent that made the call, as it is now, and a gateway from it. If the file is on another
/// machine or does not load, the text that the journal has kept stands in. `None` if the rules are code.
fn agents_policy(page: &Page, evidence: &Evidence) -> Option<(Policy, Gateway)> {
    let (setting, text) = evidence.setting.as_ref()?;
    let front_end: FrontEnd = serde_json::from_value(setting.front_end.clone()).ok()?;
    let policy = front_end.loader().load(&front_end.file);
    let policy = policy.or_else(|_| front_end.loader().load_text(&front_end.file, text)).ok()?;
    let gateway = policy.gateway_for(front_end.sees(), page.journal.clone()).ok()?;
    Some((policy, gateway))
}
