//! Finds the other runs that feed the same model as the proxy's does. A page that one server fetched
//! can order a call of another, so those runs share their labels.

use std::env;

use agent_boundary::gateway::{Error, Gateway, Run, RunOptions};
use agent_boundary::policy::Policy;
use serde_json::Value;

use super::settings::Settings;
use crate::frontends::hook::hosts::Host;
use crate::support::notes::{RUNS_OF_CALLS, short_hash};

/// Whether this policy gives labels or acts on them. Under any other, nothing is shared.
fn has_labels(policy: &Policy) -> bool {
    policy.acts_on_labels() || !policy.labels().is_empty()
}

/// Opens the settings' run, with the options that `options` gives for a name.
///
/// A run is bound to the scope of the proxy that opened it, because an approval for one server must
/// not count for another. So each further proxy gets the run `NAME@HASH`, which shares labels with it.
pub(super) async fn open_run(
    (policy, gateway): (&Policy, &Gateway),
    Settings { run: name, scope, principal, team, .. }: &Settings,
    options: impl Fn(&str) -> RunOptions,
) -> Result<Run, Error> {
    let is_anothers = async || {
        (has_labels(policy) || team.is_some())
            && gateway.status(name).await.is_ok_and(|run| run.scope != *scope)
    };
    if !is_anothers().await {
        let opened = gateway.open(options(name), principal.clone()).await;
        // A client starts its servers at once, so another proxy may have been quicker.
        if opened.is_ok() || !is_anothers().await {
            return opened;
        }
    }
    let own = format!("{name}@{:.8}", short_hash(scope));
    Ok(gateway.open(options(&own), principal.clone()).await?.sharing_labels_with(name))
}

/// The run, sharing labels with the hook's run of the conversation that sent this request.
pub(super) fn in_conversation(run: Run, policy: &Policy, request: &Value) -> Run {
    let meta = request.pointer("/params/_meta").filter(|_| has_labels(policy));
    match meta.and_then(|meta| conversation(meta, run.tenant())).filter(|name| is_plain(name)) {
        Some(name) => run.sharing_labels_with(&name),
        None => run,
    }
}

/// The name of the conversation's run. Gemini CLI gives a server nothing to tell it by.
fn conversation(meta: &Value, tenant: &str) -> Option<String> {
    let Some(call_id) = meta.get("claudecode/toolUseId") else {
        let id = meta.pointer("/x-codex-turn-metadata/session_id")?.as_str()?;
        return Some(Host::Codex.run_name(id));
    };
    // The variable names the conversation that started this process. After `/clear` that is an old one.
    let first = || Some(Host::Claude.run_name(&env::var("CLAUDE_CODE_SESSION_ID").ok()?));
    RUNS_OF_CALLS.of(tenant).read(call_id.as_str()?).or_else(first)
}

/// The name comes from the client, and goes into the journal's keys and receipts.
fn is_plain(name: &str) -> bool {
    name.len() <= 200 && !name.contains(char::is_control)
}
