//! The follower has seen every receipt, and what it saw is what each tenant's log has at the end.

use std::collections::{HashMap, HashSet};

use agent_boundary::gateway::Head;

use super::Line;
use crate::Config;
use crate::follower::fingerprint;

pub(super) fn check_follower(
    followed: &[(u64, u64)],
    head: Result<Head, String>,
    faults: &mut Vec<String>,
) {
    let mut numbers = Vec::from_iter(followed.iter().map(|(seq, _)| *seq));
    match head {
        // The number after the last receipt shows whether the follower got to the end.
        Ok(head) => numbers.push(head.receipts() + 1),
        Err(why) => faults.push(format!("{why}: a saved head does not verify")),
    }
    let skipped = (1..).zip(numbers).find(|(expected, seq)| expected != seq);
    faults.extend(skipped.map(|(seq, _)| format!("receipt {seq}: skipped by the follower")));
}

pub(super) fn check_logs(
    config: &Config,
    lines: &[Line],
    tenant_of_action: &HashMap<&str, u64>,
    followed: &[(u64, u64)],
    faults: &mut Vec<String>,
) {
    let mut unconfirmed: HashSet<_> = followed.iter().copied().collect();
    let effects = lines.iter().filter(|line| line.kind == "effect");
    let mut unrecorded: HashSet<_> = effects.map(|line| line.rest()[1]).collect();
    for (tenant, gateway) in (0..).zip(config.gateways_of_tenants()) {
        let mut after = 0;
        while let page @ [.., last] = &*gateway.receipts(None, after).wait().unwrap() {
            after = last.seq;
            for receipt in page {
                unconfirmed.remove(&(receipt.seq, fingerprint(receipt)));
                let Some(action) = receipt.action.as_deref() else { continue };
                if tenant_of_action.get(action).is_some_and(|owner| *owner != tenant) {
                    faults.push(format!("receipt {}: in another tenant's log", receipt.seq));
                }
                if receipt.event == "committing" {
                    unrecorded.remove(action);
                }
            }
        }
    }
    faults.extend(
        unconfirmed.iter().map(|(seq, _)| format!("receipt {seq}: changed after it was shown")),
    );
    faults
        .extend(unrecorded.iter().map(|id| format!("action {id}: an effect without its receipt")));
}
