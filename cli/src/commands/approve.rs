//! `harness approve`: approves a pending call as it is, with edited arguments, or with a grant.

use agent_boundary::gateway::Term;
use serde_json::json;

use crate::support::approver::answer::{
    Answer, give_blocking, give_through, parse_arguments, parse_term,
};
use crate::support::approver::display::{grant_json, grant_line, print_answered};
use crate::support::principals::ApproverOptions;
use crate::support::{Failure, GlobalOptions, gateways};

const EXAMPLES: &str = r#"Examples:
  harness approve 3fa9
  harness approve 3fa9 --for 1h
  harness approve 3fa9 --args '{"cents": 2000}'"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The action's id, or the start of it
    id: String,
    /// Run the call with these arguments instead. The rules check them again
    #[arg(long, value_name = "JSON")]
    args: Option<String>,
    /// Also approve later calls to the tool, folder or command that `pending` shows, for this run or for a time
    #[arg(long = "for", value_name = "run|DURATION", value_parser = parse_term, conflicts_with = "args")]
    term: Option<Term>,
    #[command(flatten)]
    by: ApproverOptions,
}

pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    if let Some(server) = global.server()? {
        if options.term.is_some() {
            return Err(Failure::Input(
                "--for does not work through a server; give the grant on its page".into(),
            ));
        }
        let args =
            options.args.as_deref().map(|args| parse_arguments("--args", args)).transpose()?;
        let keys = json!({"action": options.id, "args": args});
        return give_through(&server, ("approve", "Approved"), keys, &options.by, global);
    }
    let gateway = gateways::for_approver(global)?;
    let answer = match (options.term, &options.args) {
        (Some(term), _) => Ok(Answer::Grant(term)),
        (None, Some(args)) => parse_arguments("--args", args).map(Answer::ApproveEdited),
        (None, None) => Ok(Answer::Approve),
    };
    let answered = give_blocking(&gateway, &options.id, answer, options.by.signed())?;
    if let Some(grant) = answered.grant {
        let text = format!("Approved, and granted {}", grant_line(&grant));
        return Ok(global.print(&grant_json(&grant), &text)?);
    }
    Ok(print_answered("Approved", &gateway.find(&answered.action).wait()?, global)?)
}
