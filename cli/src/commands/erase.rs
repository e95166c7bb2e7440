//! `harness erase`: removes a run's arguments, results and reasons from the journal, and its
//! files from undo's record.

use serde_json::json;

use crate::support::principals::ApproverOptions;
use crate::support::{Failure, GlobalOptions, gateways, tenants, undo};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The run's name
    run: String,
    #[command(flatten)]
    by: ApproverOptions,
}

pub(crate) fn run(Options { run, by }: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    let gateway = gateways::for_approver(global)?;
    let actions = gateway.erase(run, by.signed()).wait()?;
    let files = if undo::prune::erase(run, global)? { " It can no longer be undone." } else { "" };
    let has_archives = gateway.first_head().wait()?.receipts() > 0;
    let warning = if has_archives { " What archives hold of it is still there." } else { "" };
    let tenant = tenants::suffix(global.tenant_name());
    let text = format!("Erased {run}{tenant}. Its actions: {actions}.{files}{warning}");
    let json = tenants::with_key(json!({"run": run, "actions": actions}), global.tenant_name());
    Ok(global.print(&json, &text)?)
}
