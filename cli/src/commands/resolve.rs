//! `harness resolve`: records whether the effect of an unknown action happened.

use agent_boundary::gateway::Finding;
use serde_json::json;

use crate::support::approver::answer::{Answer, give_blocking, give_through};
use crate::support::approver::display::print_answered;
use crate::support::principals::ApproverOptions;
use crate::support::{Failure, GlobalOptions, gateways};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The action's id, or the start of it
    id: String,
    finding: Found,
    #[command(flatten)]
    by: ApproverOptions,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Found {
    /// The effect happened
    Committed,
    /// The effect did not happen, and no longer can. The call may then run once more
    Absent,
}

pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    if let Some(server) = global.server()? {
        let keys = json!({"action": options.id, "finding": options.finding});
        return give_through(&server, ("resolve", "Resolved"), keys, &options.by, global);
    }
    let gateway = gateways::for_approver(global)?;
    let answer = Answer::Resolve(match options.finding {
        Found::Committed => Finding::Committed(None),
        Found::Absent => Finding::Absent,
    });
    let answered = give_blocking(&gateway, &options.id, Ok(answer), options.by.signed())?;
    Ok(print_answered("Resolved", &gateway.find(&answered.action).wait()?, global)?)
}
