//! `harness pause` and `harness unpause`: hold every write on a journal or in one tenant, and let writes go on again.

use serde_json::json;

use crate::support::principals::ApproverOptions;
use crate::support::{Failure, GlobalOptions, gateways, tenants};

pub(crate) fn pause(by: &ApproverOptions, global: &GlobalOptions) -> Result<(), Failure> {
    let gateway = gateways::for_approver_on(global.open_journal()?, global);
    gateway.pause(by.signed()).wait()?;
    let text = match global.tenant.as_deref().map(tenants::option) {
        Some(option) => format!("This tenant's writes are held until `harness {option} unpause`."),
        None => "All writes are held until `harness unpause`.".into(),
    };
    Ok(global.print(&tenants::with_key(json!({"paused": true}), global.tenant_name()), &text)?)
}

pub(crate) fn unpause(by: &ApproverOptions, global: &GlobalOptions) -> Result<(), Failure> {
    let gateway = gateways::for_approver_on(global.open_journal()?, global);
    gateway.unpause(by.signed()).wait()?;
    // The owner's pause and a tenant's are separate, so another may still hold.
    let others = gateway.pauses().wait()?;
    let paused = Vec::from_iter(others.keys().flatten().map(|tenant| format!("{tenant:?}")));
    let text = match &global.tenant {
        Some(_) if others.contains_key(&None) => {
            "This tenant's pause has ended, but the whole journal is paused.".into()
        }
        Some(_) => "This tenant's writes may go on.".into(),
        None if paused.is_empty() => "Writes may go on.".into(),
        None => format!(
            "Writes may go on, except in the tenants that have a pause of their own: {}.",
            paused.join(", ")
        ),
    };
    Ok(global.print(&tenants::with_key(json!({"paused": false}), global.tenant_name()), &text)?)
}
