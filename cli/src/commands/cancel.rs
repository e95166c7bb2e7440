//! `harness cancel`: ends a run, and lists the effects that it came too late to stop.

use std::io::Write;

use agent_boundary::harness::visible;
use serde_json::{Value, json};

use crate::support::approver::display::{EntryView, entry_json};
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
    // Each action that could not be stopped, as JSON and as a line.
    let (entries, lines): (Vec<Value>, Vec<String>) = match global.server()? {
        Some(server) => {
            let entries: Vec<Value> =
                server.request("cancel", by.add_to_request(json!({"run": {"name": run}}))?)?;
            let line = |entry| Ok(visible(&EntryView::from_server(entry)?.answered("action")));
            let lines = entries.iter().map(line).collect::<Result<_, Failure>>()?;
            (entries, lines)
        }
        None => {
            let too_late = gateways::for_approver(global)?.cancel(run, by.signed()).wait()?;
            too_late.iter().map(|entry| (entry_json(entry), entry.to_string())).unzip()
        }
    };
    let json = json!({"run": run, "cancelled": true, "too_late": entries});
    let tenant = global.tenant_name();
    let text = format!("Cancelled {run}{}.", tenants::suffix(tenant));
    global.print(&tenants::with_key(json, tenant), &text)?;
    if !global.json {
        for entry in &lines {
            writeln!(anstream::stdout(), "This had already begun, and may take effect: {entry}")?;
        }
    }
    Ok(())
}
