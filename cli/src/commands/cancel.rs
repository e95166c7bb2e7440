//! `harness cancel`: ends a run, and lists the effects that it came too late to stop.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::approver::display::entry_json;
use crate::support::principals::ApproverOptions;
use crate::support::{Failure, GlobalOptions, gateways, tenants};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The run's name, as `pending` and `log` show it
    run: String,
    #[command(flatten)]
    by: ApproverOptions,
}

pub(crate) fn run(Options { run, by }: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    let gateway = gateways::for_approver(global)?;
    let too_late = gateway.cancel(run, by.signed()).wait()?;
    let entries: Value = too_late.iter().map(entry_json).collect();
    let json = json!({"run": run, "cancelled": true, "too_late": entries});
    let tenant = global.tenant_name();
    let text = format!("Cancelled {run}{}.", tenants::suffix(tenant));
    global.print(&tenants::with_key(json, tenant), &text)?;
    if !global.json {
        for entry in &too_late {
            writeln!(anstream::stdout(), "This had already begun, and may take effect: {entry}")?;
        }
    }
    Ok(())
}
