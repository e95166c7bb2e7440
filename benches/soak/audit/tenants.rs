//! No tenant is given another's result, idempotency key or pending call.

use std::collections::HashMap;

use super::Line;
use crate::tickets::tenant_of;

/// Returns the tenant of each action, as the first worker that met it knew it.
pub(super) fn check<'a>(lines: &[Line<'a>], faults: &mut Vec<String>) -> HashMap<&'a str, u64> {
    let (mut tenant_of_action, mut tenant_of_key) = (HashMap::new(), HashMap::new());
    for line in lines {
        let tenant = tenant_of(line.number);
        match (line.kind, &line.rest()[..]) {
            ("told-paid", [result]) if result.parse() != Ok(line.number) => {
                faults.push(format!("{}: another tenant's result", line.text));
            }
            ("preparing", [_, action, key]) => {
                tenant_of_action.entry(*action).or_insert(tenant);
                if *tenant_of_key.entry(*key).or_insert(tenant) != tenant {
                    faults.push(format!("{}: another tenant's key", line.text));
                }
            }
            ("met-Pending", [action]) => _ = tenant_of_action.entry(*action).or_insert(tenant),
            _ => {}
        }
    }
    // The person may list a call before its worker has noted it, so this is a second pass.
    for line in lines.iter().filter(|line| line.kind == "listed") {
        if tenant_of_action.get(line.rest()[0]).is_some_and(|tenant| *tenant != line.number) {
            faults.push(format!("{}: in another tenant's inbox", line.text));
        }
    }
    tenant_of_action
}
