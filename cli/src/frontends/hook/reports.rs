//! The events by which a host reports what its model has been shown: a conversation's start, a prompt
//! and a tool's result. They feed the provenance guard, undo and the record of approvals, and decide nothing.
//!
//! Unlike a tool call, none of them may be blocked, and nothing may be printed on stdout: the hosts
//! would add that to the model's context.

use std::time::Instant;

use agent_boundary::gateway::Principal;
use agent_boundary::harness::{Call, ToolCall};
use agent_boundary::policy::{Loader, Policy, Sees};
use serde::Deserialize;
use serde_json::{Value, json};

use super::hosts::{Guest, Host, Report};
use super::prompts::{self, PromptFields};
use super::responses::Response;
use super::run::{self, ConversationRun, Keeper};
use super::server::Server;
use super::shell::{self, RunFolder};
use super::{asked, conversation, recording, responses};
use crate::support::provenance_use::ProvenanceUse;
use crate::support::{Failure, GlobalOptions};

const UNTRUSTED: &str = "untrusted";

/// The small fields of a hook's input. Reading them builds nothing of a large result.
#[derive(Deserialize)]
pub(super) struct Heading {
    hook_event_name: String,
    session_id: Option<String>,
    source: Option<Value>,
    cursor_version: Option<Value>,
    timestamp: Option<Value>,
    permission_mode: Option<Value>,
    tool_use_id: Option<Value>,
    is_interrupt: Option<Value>,
}

impl Heading {
    /// `None` unless the input is one of the host's reports.
    pub(super) fn of_report(host: Host, input: &str) -> Option<(Report, Self)> {
        let heading: Self = serde_json::from_str(without_mark(input)).ok()?;
        let (_, report) =
            host.reports().iter().find(|(name, _)| *name == heading.hook_event_name)?;
        Some((*report, heading))
    }

    fn is_from_a_guest(&self, host: Host) -> bool {
        let Self { cursor_version, timestamp, permission_mode, .. } = self;
        let fields = [
            ("cursor_version", cursor_version),
            ("timestamp", timestamp),
            ("permission_mode", permission_mode),
        ];
        let given = fields.into_iter().filter_map(|(key, value)| Some((key, value.clone()?)));
        Guest::of(host, &Value::from_iter(given)).is_some()
    }

    /// The action that the person agreed to at the host's prompt, if this is the result of such a call.
    fn take_accepted(&self, tenant: &str, run: &str) -> Option<String> {
        let action = asked::take(tenant, run, self.tool_use_id.as_ref()?.as_str()?)?;
        // A person who interrupts a call does not want more of its kind.
        self.is_interrupt.as_ref().is_none_or(|it| it != true).then_some(action)
    }

    fn has_source(&self, name: &str) -> bool {
        self.source.as_ref().is_some_and(|source| source == name)
    }
}

impl Report {
    /// Whether this policy cannot do without the report.
    pub(super) fn is_needed_by(self, policy: &Policy) -> bool {
        self.is_for_the_journal(&ProvenanceUse::of(policy))
            || self == Self::Result && policy.undo_kept_for().is_some()
            || self == Self::End && policy.wants_sandboxed_shell()
    }

    /// Whether the policy's guards have a use for the report. If not, the journal is not even opened.
    fn is_for_the_journal(self, uses: &ProvenanceUse) -> bool {
        match self {
            Self::Start | Self::Prompt => uses.acts_on_labels,
            Self::Result => uses.checks_sources,
            Self::End => false,
        }
    }

    /// What goes wrong under a policy that needs this report, if the hook never gets it.
    pub(super) fn loss(self, policy: &Policy) -> &'static str {
        match self {
            Self::Result if !policy.checks_sources() => {
                "undo cannot tell a call's changes from your own"
            }
            Self::End => "a run's background processes live on for half an hour",
            Self::Start => "a forked conversation loses its labels",
            Self::Prompt => "what you type vouches for nothing, and what you attach labels nothing",
            Self::Result => {
                "results provide no values, and asks cannot show where a value came from"
            }
        }
    }
}

/// Tells the conversation's run, and undo, what the input reports. The hook exits at `deadline`.
pub(super) fn record(
    (host, report): (Host, Report),
    (heading, input): (&Heading, &str),
    principal: Principal,
    global: &GlobalOptions,
    deadline: Instant,
) -> Result<(), Failure> {
    // Nothing is known of what another agent's prompts and results hold.
    if heading.is_from_a_guest(host) {
        return Ok(());
    }
    let id = heading.session_id.as_deref().filter(|id| !id.is_empty());
    let id = id.ok_or_else(|| unreadable("it has no `session_id`"))?;
    let shell = RunFolder::of(host, id, global.tenant_name());
    if report == Report::End {
        shell.iter().for_each(RunFolder::end);
        return Ok(());
    }
    let run = host.run_name(id);
    let accepted = (report == Report::Result)
        .then(|| heading.take_accepted(global.tenant_name(), &run))
        .flatten();
    let is_unused = report == Report::Result
        && accepted.is_none()
        && shell.as_ref().is_some_and(RunFolder::has_no_use_for_results);
    if is_unused && ToolCall::from_hook(input).is_ok_and(|(call, _)| shell::is_rewritten(&call)) {
        return Ok(());
    }
    conversation::enter_first_folder(host, id, global)?;
    let policy = global.load_policy(Loader::default())?;
    // The labels come first, since a snapshot may use up the time.
    let told =
        tell_journal((host, report), (heading, input), (id, principal), accepted, &policy, global);
    let recorded = if report != Report::Result {
        recording::between_calls(&run, report, &policy, global, deadline)
    } else if policy.wants_sandboxed_shell() || policy.undo_kept_for().is_some() {
        let (call, fields) = ToolCall::from_hook(input).map_err(unreadable)?;
        // A line that ran in the sandbox has been recorded there.
        if shell::is_rewritten(&call) {
            return told;
        }
        shell.iter().try_for_each(|shell| shell::note_unrewritten(shell, &call, &fields))?;
        recording::after_call(&run, (&call, &fields), &policy, global, deadline)
    } else {
        Ok(())
    };
    told.and(recorded)
}

fn tell_journal(
    (host, report): (Host, Report),
    (heading, input): (&Heading, &str),
    (id, principal): (&str, Principal),
    accepted: Option<String>,
    policy: &Policy,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let server = Server::greet(global)?;
    let uses = run::provenance_use(server.as_deref(), policy);
    // A proxy's policy may act on the labels even if this one does not, and forks are rare.
    let is_fork = report == Report::Start && heading.has_source("fork");
    if !report.is_for_the_journal(&uses) && !is_fork && accepted.is_none() {
        return Ok(());
    }
    let keeper = match server {
        Some(server) => Keeper::Server(server),
        None => Keeper::Journal(
            global.confine(policy.gateway_for(Sees::Calls, global.start_opening_journal()?)?),
        ),
    };
    let run = ConversationRun { keeper, host, conversation: id, principal, policy, global };
    match report {
        Report::Start => {
            let has_history = heading.has_source("resume") || heading.has_source("compact");
            let is_unseen = is_fork || has_history && !run.exists()?;
            // The hosts do not say which conversation the history is from, so it may have earned any label.
            let any = uses.labels.iter().map(String::as_str).chain([UNTRUSTED]);
            run.label(&Vec::from_iter(any.filter(|_| is_unseen)))?;
        }
        Report::Prompt => record_prompt(host, input, &uses, &run)?,
        Report::Result if report.is_for_the_journal(&uses) => {
            let (call, fields) = ToolCall::from_hook(input).map_err(unreadable)?;
            let call = conversation::in_its_folder(shell::as_sent(call), &fields);
            let response = responses::unwrap(host, call.name(), fields);
            run.report_output(call, response)?;
        }
        Report::Result | Report::End => {}
    }
    if let Some(action) = accepted {
        run.accepted_at_host(&action)?;
    }
    run.leave();
    Ok(())
}

fn record_prompt(
    host: Host,
    input: &str,
    uses: &ProvenanceUse,
    run: &ConversationRun,
) -> Result<(), Failure> {
    let Ok(fields) = serde_json::from_str::<PromptFields>(without_mark(input)) else {
        // The model gets this prompt all the same, and nothing is known of what it holds.
        return run.label(&[UNTRUSTED]);
    };
    let prompt = prompts::sort(host, &fields);
    // Labels come first. If the hook is cut short, words without their label would let too much pass.
    match (prompt.pasted.trim(), uses.trusts_users_words) {
        ("", _) => run.label(&[])?,
        (pasted, true) => run.said(pasted, true)?,
        (_, false) => run.label(&[UNTRUSTED])?,
    }
    for file in prompt.mentioned_files {
        let read = Call::new("Read", json!({"file_path": file}));
        let read = conversation::in_its_folder(read, &json!({"cwd": fields.cwd}));
        run.report_output(read, Response { output: Err(String::new()), is_mcp: false })?;
    }
    if uses.trusts_users_words && !prompt.said.trim().is_empty() {
        run.said(&prompt.said, false)?;
    }
    Ok(())
}

/// The input without a byte order mark.
fn without_mark(input: &str) -> &str {
    input.trim_start_matches('\u{feff}')
}

pub(super) fn unreadable(why: impl std::fmt::Display) -> Failure {
    Failure::about("the hook's input", why)
}
