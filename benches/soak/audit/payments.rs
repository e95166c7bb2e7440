//! Each ticket is paid once, unless it was refused. No answer of the person is lost or overruled.

use std::collections::{HashMap, HashSet};

use agent_boundary::gateway::{Progress, State};

use super::{Line, Seen};
use crate::Config;
use crate::tickets::{TENANTS, account_of, needs_approval, run_name, senders};

/// Goes through the ledger in its order, and returns what it has seen.
pub(super) fn check<'a>(config: &Config, lines: &[Line<'a>], faults: &mut Vec<String>) -> Seen<'a> {
    let (owner, tenants) = (config.gateway_without_rules(), config.gateways_of_tenants());
    let state = |id| owner.find(id).wait().map(|entry| entry.state()).ok();
    let is_stopped = |batch| {
        let status = tenants[(batch % TENANTS) as usize].status(&run_name(batch)).wait();
        status.is_ok_and(|status| matches!(status.progress, Progress::Stopped { .. }))
    };
    let mut seen = Seen::default();
    // For each cancelled batch, the actions that had begun to commit and so may still take effect.
    let mut too_late: HashMap<String, Vec<&str>> = HashMap::new();
    let mut approved = HashSet::new();
    for line in lines {
        let (number, rest) = (line.number, line.rest());
        let has = |kind| seen.has(kind, number);
        let fault = match line.kind {
            "effect" if has("effect") => Some("twice"),
            "effect" if needs_approval(number) && !has("will-approve") => Some("unapproved"),
            "effect" if too_late.get(rest[0]).is_some_and(|begun| !begun.contains(&rest[1])) => {
                Some("after its cancel")
            }
            "told-paid" if !has("effect") => Some("with no effect"),
            "told-Rejected" if !has("will-reject") => Some("by nobody"),
            "did-reject" if state(rest[0]) != Some(State::Rejected) => Some("lost"),
            "did-approve" if !approved.insert(rest[0]) => Some("lost, and asked again"),
            "did-approve" if state(rest[0]).is_none_or(|state| state == State::Pending) => {
                Some("lost")
            }
            "did-cancel" if !is_stopped(number) => Some("lost"),
            _ => None,
        };
        faults.extend(fault.map(|fault| format!("{}: {fault}", line.text)));
        match line.kind {
            "did-cancel" => _ = too_late.entry(number.to_string()).or_insert(rest),
            // Only the attempt that had begun to commit may take effect after the cancel. A new
            // attempt at the same action may not.
            "preparing" => {
                if let Some(begun) = too_late.get_mut(rest[0]) {
                    begun.retain(|id| *id != rest[1]);
                }
            }
            _ => {}
        }
        seen.add(line);
    }
    let is_settled = |ticket: u64| {
        let was_cancelled = senders(ticket).any(|batch| seen.has("will-cancel", batch));
        seen.has("effect", ticket)
            || seen.has("told-Rejected", ticket)
            || seen.has("told-Denied", ticket) && account_of(ticket).is_some()
            || seen.has("told-Cancelled", ticket) && was_cancelled
    };
    let unpaid = (0..config.tickets).filter(|ticket| !is_settled(*ticket));
    faults.extend(unpaid.map(|ticket| format!("ticket {ticket}: never paid")));
    seen
}
