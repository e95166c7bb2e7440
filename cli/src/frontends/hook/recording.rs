//! Has undo record the project around the calls that the host runs itself, such as `Write`.
//!
//! A sandboxed shell line is recorded by `harness exec`, which knows exactly when it ends.

use std::time::{Duration, Instant};

use agent_boundary::harness::Call;
use agent_boundary::policy::Policy;
use serde_json::Value;

use super::hosts::Report;
use crate::support::notes::{LATEST_RUNS, SERVERS_OF_RUNS, short_hash};
use crate::support::undo::{HostCall, Recorder};
use crate::support::{Failure, GlobalOptions};

/// The time that is kept back from a deadline, in which to save the progress and to reply.
const MARGIN: Duration = Duration::from_secs(1);

/// A call that the hook is about to hand to its host.
pub(super) struct Handed<'a> {
    pub(super) run: &'a str,
    pub(super) action: &'a str,
    pub(super) call: &'a Call,
    /// The other fields of the hook's input.
    pub(super) fields: &'a Value,
    /// Whether the host will ask the person first.
    pub(super) is_asked: bool,
}

/// Records the project before a call that may write. If this fails, the call must be refused.
/// `deadline` is when the hook must have replied.
pub(super) fn before_call(
    Handed { run, action, call, fields, is_asked }: Handed,
    policy: &Policy,
    global: &GlobalOptions,
    deadline: Instant,
) -> Result<(), Failure> {
    let Some(recorder) = open_for(call, policy, global, deadline)? else { return Ok(()) };
    let pairing = call_id(fields).map_or_else(|| digest(call), Into::into);
    recorder.before_host(run, action, call, HostCall { pairing: &pairing, is_asked })
}

/// Records the project after a call whose result the host has reported.
pub(super) fn after_call(
    run: &str,
    (call, fields): (&Call, &Value),
    policy: &Policy,
    global: &GlobalOptions,
    deadline: Instant,
) -> Result<(), Failure> {
    let Some(recorder) = open_for(call, policy, global, deadline)? else { return Ok(()) };
    if let Some(id) = call_id(fields) {
        return recorder.after_host(run, id, None);
    }
    // Gemini CLI gives a call no id, and lets the person edit its arguments. So if no call has the
    // same ones, the latest of this tool is meant.
    recorder.after_host(run, &digest(call), Some(call.name()))
}

/// A conversation's start begins the first snapshot, which may be long. A prompt means that the calls
/// before it are over, also those that the person rejected and of which no result is reported.
pub(super) fn between_calls(
    run: &str,
    report: Report,
    policy: &Policy,
    global: &GlobalOptions,
    deadline: Instant,
) -> Result<(), Failure> {
    let Some(recorder) = open(policy, global, deadline)? else { return Ok(()) };
    if report == Report::Start { recorder.prepare(run) } else { recorder.give_up_on_host(run) }
}

/// Notes the run that made the latest call in this project, for `harness status`.
pub(super) fn note_run(run: &str, policy: &Policy, global: &GlobalOptions) {
    if latest_run(policy, global).is_none_or(|latest| latest != run) {
        let _ = LATEST_RUNS.of(global.tenant_name()).write(&project_key(policy, global), run);
        let _ =
            global.remote.url().map(|url| SERVERS_OF_RUNS.of(global.tenant_name()).write(run, url));
    }
}

pub(crate) fn latest_run(policy: &Policy, global: &GlobalOptions) -> Option<String> {
    LATEST_RUNS.of(global.tenant_name()).read(&project_key(policy, global))
}

fn project_key(policy: &Policy, global: &GlobalOptions) -> String {
    format!("{}\0{}", policy.project().display(), global.journal_name().unwrap_or_default())
}

/// A call that only reads is not recorded.
fn open_for(
    call: &Call,
    policy: &Policy,
    global: &GlobalOptions,
    deadline: Instant,
) -> Result<Option<Recorder>, Failure> {
    if policy.only_reads(call.name()) { Ok(None) } else { open(policy, global, deadline) }
}

fn open(
    policy: &Policy,
    global: &GlobalOptions,
    deadline: Instant,
) -> Result<Option<Recorder>, Failure> {
    let deadline = deadline.checked_sub(MARGIN).unwrap_or(deadline);
    Ok(Recorder::open(policy, global)?.map(|recorder| recorder.until(deadline)))
}

fn call_id(fields: &Value) -> Option<&str> {
    fields.get("tool_use_id")?.as_str().filter(|id| !id.is_empty())
}

fn digest(call: &Call) -> String {
    short_hash(&format!("{}\0{}", call.name(), call.args()))
}
