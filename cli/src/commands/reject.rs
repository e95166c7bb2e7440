//! `harness reject`: refuses a call for good.

use serde_json::json;

use crate::support::approver::answer::{Answer, give_blocking, give_through};
use crate::support::approver::display::print_answered;
use crate::support::principals::ApproverOptions;
use crate::support::{Failure, GlobalOptions, gateways};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The action's id, or the start of it
    id: String,
    #[command(flatten)]
    by: ApproverOptions,
}

pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    if let Some(server) = global.server()? {
        return give_through(
            &server,
            ("reject", "Rejected"),
            json!({"action": options.id}),
            &options.by,
            global,
        );
    }
    let gateway = gateways::for_approver(global)?;
    let answered = give_blocking(&gateway, &options.id, Ok(Answer::Reject), options.by.signed())?;
    Ok(print_answered("Rejected", &gateway.find(&answered.action).wait()?, global)?)
}
