//! `harness log`: prints the receipts, or verifies their hash chain.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use agent_boundary::gateway::{Head, Receipt};
use agent_boundary::harness::visible;
use clap::ValueEnum;
use serde_json::json;

use crate::support::output::{gist, terminal_safe, time};
use crate::support::{Failure, GlobalOptions, gateways, tenants};

const EXAMPLES: &str = "Examples:
  harness log --decision deny --tool Bash
  harness log --decision observed           what would have been stopped
  harness log --follow
  harness log --verify --head 120:9f2c…     also finds an end that was cut off since that head";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Only this run
    run: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only receipts of this decision
    #[arg(long)]
    decision: Option<Decision>,
    /// Go on printing receipts as they come
    #[arg(long, short)]
    follow: bool,
    /// Check the whole chain, and print its head
    #[arg(long, conflicts_with_all = ["tool", "decision", "follow"])]
    pub(crate) verify: bool,
    /// A head that `--verify` printed earlier
    #[arg(long, requires = "verify")]
    head: Option<Head>,
    /// An archive to check too. Give each, the oldest first
    #[arg(long = "archive", value_name = "FILE", requires = "verify")]
    archives: Vec<std::path::PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Decision {
    Allow,
    Ask,
    Deny,
    /// An ask or a denial that was only recorded
    Observed,
}

pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    let run = options.run.as_deref();
    if let Some(server) = global.server()? {
        let run_object = run.map(|name| json!({"name": name}));
        let read_page =
            |after| server.request("receipts", json!({"run": run_object, "after": after}));
        return match (print_receipts(options, global, read_page)?, run) {
            (0, Some(run)) => {
                Err(Failure::Input(format!("the server has no receipts of a run {run}")))
            }
            _ => Ok(()),
        };
    }
    let gateway = gateways::for_approver(global)?;
    let out = &mut io::stdout();
    if options.verify {
        // Without the archives, the receipts that were moved into them cannot be checked.
        let (head, skipped) = match options.archives.as_slice() {
            [] => (
                gateway.verify(options.head.clone()).wait()?,
                gateway.first_head().wait()?.receipts(),
            ),
            archives => (gateway.verify_with(archives, options.head.clone())?, 0),
        };
        let checked = head.receipts().saturating_sub(skipped);
        return Ok(match global.json {
            true => {
                writeln!(out, "{}", json!({"receipts": checked, "head": head.to_string()}))
            }
            false => {
                let verdict = match (checked, skipped) {
                    (1, 0) => "The one receipt holds".into(),
                    (1, _) => "The one receipt that is not archived holds".into(),
                    (_, 0) => format!("All {checked} receipts hold"),
                    _ => format!("All {checked} receipts that are not archived hold"),
                };
                writeln!(out, "{verdict}. Keep this head elsewhere:\n{head}")
            }
        }?);
    }
    match (print_receipts(options, global, |after| Ok(gateway.receipts(run, after).wait()?))?, run)
    {
        (0, Some(run)) => Err(Failure::Input(match gateway.status(run).wait() {
            Ok(_) => format!("the receipts of {run} are all in archives"),
            Err(_) => format!("there is no run {run}"),
        })),
        _ => Ok(()),
    }
}

/// Prints the wanted receipts of every page, and returns the number of the last one that it read.
fn print_receipts(
    options: &Options,
    global: &GlobalOptions,
    read_page: impl Fn(u64) -> Result<Vec<Receipt>, Failure>,
) -> Result<u64, Failure> {
    let (out, mut after) = (&mut io::stdout(), 0);
    // Only a request has the arguments, but a refusal's line must say what was refused.
    let mut requests = HashMap::new();
    loop {
        let page = read_page(after)?;
        let is_wanted = |receipt: &Receipt| {
            (options.tool.is_none() || receipt.tool == options.tool)
                && (options.decision.is_none() || decision(receipt) == options.decision)
        };
        for receipt in &page {
            let requested = match receipt.event.as_str() {
                // Several rules may be observed for one call, and a denial may still follow.
                "observed" => requests.get(&receipt.action).cloned(),
                event => requests.remove(&receipt.action).filter(|_| event == "denied"),
            };
            let call = receipt.args.as_ref().map(gist);
            if receipt.event == "requested" {
                requests.extend(call.clone().map(|call| (receipt.action.clone(), call)));
            }
            match (is_wanted(receipt), global.json) {
                (true, true) => writeln!(out, "{}", terminal_safe(&json!(receipt)))?,
                (true, false) => writeln!(out, "{}", line(receipt, call.or(requested)))?,
                (false, _) => {}
            }
        }
        match page.last() {
            Some(last) => after = last.seq,
            None if options.follow => std::thread::sleep(Duration::from_millis(200)),
            None => return Ok(after),
        }
    }
}

/// The decision that a receipt stands for, if any. No event is named "allowed": a read shows that it
/// was allowed by being `claimed`, and a write by `committing` or by being `released` to a host.
fn decision(receipt: &Receipt) -> Option<Decision> {
    match receipt.event.as_str() {
        "claimed" | "committing" | "released" | "approved" | "accepted" => Some(Decision::Allow),
        "pending" | "delegated" => Some(Decision::Ask),
        "denied" | "rejected" | "refused" | "conflict" => Some(Decision::Deny),
        "observed" => Some(Decision::Observed),
        _ => None,
    }
}

/// A receipt as one line for a person. `call` is the gist of its arguments.
fn line(receipt: &Receipt, call: Option<String>) -> String {
    let Receipt { event, run, action, tool, actor, rule, observed, reason, .. } = receipt;
    let parts = [
        action.as_ref().map(|id| format!("{id:.8}")),
        tool.clone(),
        call,
        actor.as_ref().map(|actor| format!("(by {actor})")),
        observed.as_ref().map(|decision| format!("(would {decision})")),
        rule.as_ref().map(|rule| format!("[{rule}]")),
        Some(reason.clone()).filter(|reason| !reason.is_empty()),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let run = format!("{run}{}", tenants::suffix(&receipt.tenant));
    visible(&format!("{}  {event:11}  {run}  {}", time(receipt.at), parts.join(" ")))
}
