//! Builds the gateways that the commands work through. Each is confined to `--tenant`, if that is given.

use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::Boundary;
use agent_boundary::policy::{Loader, Policy, PolicyError, Sees};
use serde_json::Value;

use super::{Failure, GlobalOptions, notify, telemetry};

/// The gateway through which a front end sends an agent's calls. It has the policy's rules, runs
/// the `approvals.notify` command, and puts arguments into exported spans if the user opted in.
///
/// `sees` says how much of a run the front end can observe. A policy with a guard that needs more
/// is an error: a hook never sees a tool's result, for example, so it cannot keep a pin.
pub(crate) fn for_front_end(
    policy: &Policy,
    sees: Sees,
    journal: Journal,
    global: &GlobalOptions,
) -> Result<Gateway, PolicyError> {
    let mut gateway = global.confine(policy.gateway_for(sees, journal)?);
    if let Some(command) = policy.notify_command() {
        gateway = gateway.notifier(move |gateway, entry| notify::send(&command, gateway, entry));
    }
    if telemetry::may_export_arguments() {
        gateway = gateway.trace_arguments();
    }
    Ok(gateway)
}

/// The gateway through which a person answers calls and reads the journal. A journal that the user
/// named must exist: a mistyped file or database would look like a journal in which nothing waits.
pub(crate) fn for_approver(global: &GlobalOptions) -> Result<Gateway, Failure> {
    let journal = match global.named_journal() {
        Some(_) => global.open_existing_journal()?,
        None => global.open_or_create_journal()?,
    };
    Ok(for_approver_on(journal, global))
}

/// Like [`for_approver`], on a journal that is already open.
///
/// If the policy is missing or broken, the gateway has no rules. A mistake in the policy must not
/// keep a person from rejecting a call.
pub(crate) fn for_approver_on(journal: Journal, global: &GlobalOptions) -> Gateway {
    if let Ok(policy) = global.load_policy(Loader::default())
        && let Ok(gateway) = policy.gateway_for(Sees::Speech, journal.clone())
    {
        return global.confine(gateway);
    }
    global.confine(Gateway::new(Boundary::new(), journal))
}

/// Has a gateway take each result as the text of an MCP server's reply, as the proxy's does. Masks and
/// pointers then apply to the tool's data, and not to its envelope.
pub(crate) fn reading_mcp_replies(gateway: Gateway) -> Gateway {
    gateway.mcp_replies(|_, _, _| None).results(|reply| {
        let mut reply: Value = reply.as_str().unwrap_or_default().parse().unwrap_or_default();
        let result = reply.get_mut("result").map(Value::take).unwrap_or_default();
        let has_failed = result.get("isError").is_some_and(|failed| failed == true);
        if has_failed { Err(result) } else { Ok(result) }
    })
}

/// A name for a run that the user did not name, such as `mcp:2026-01-31T09:30:00.000Z:4711`.
/// The last part is this process's id.
pub(crate) fn new_run_name(front_end: &str) -> String {
    let started = humantime::format_rfc3339_millis(std::time::SystemTime::now());
    format!("{front_end}:{started}:{}", std::process::id())
}
