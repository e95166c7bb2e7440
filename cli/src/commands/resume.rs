//! `harness resume`: continues one supervised run, or every run that is ready to continue.

use std::io::{self, Write};

use agent_boundary::gateway::{Progress, Status};
use agent_boundary::harness::visible;

use crate::frontends::supervised::options::{EXAMPLES, LoopOptions};
use crate::frontends::supervised::report::report;
use crate::frontends::supervised::setup::{Setup, Start};
use crate::support::locations;
use crate::support::{Failure, GlobalOptions, gateways, tenants};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The run
    #[arg(required_unless_present = "ready")]
    run: Option<String>,
    /// Each run whose answer has come, or whose process is gone
    #[arg(long, conflicts_with = "run")]
    ready: bool,
    #[command(flatten)]
    options: LoopOptions,
}

/// Returns whether all the runs that it continued are done.
pub(crate) fn run(
    Options { run, options, .. }: &Options,
    global: &GlobalOptions,
) -> Result<bool, Failure> {
    let gateway = gateways::for_approver(global)?;
    if let Some(run) = run {
        return resume(&gateway.status(run).wait()?, options, global);
    }
    // A Postgres journal may be shared by several projects. Take only this project's runs, so that
    // another project's run does not continue under this one's policy.
    let scope = locations::is_url(&global.journal_address()?)
        .then(|| Setup::new(global).map(|setup| setup.scope()))
        .transpose()?;
    let is_ours = |status: &Status| {
        Setup::stored(status).is_some() && scope.as_ref().is_none_or(|scope| *scope == status.scope)
    };
    let ready: Vec<_> = gateway
        .unfinished()
        .wait()?
        .into_iter()
        .filter(|status| status.is_ready && is_ours(status))
        .collect();
    if ready.is_empty() && !global.json {
        writeln!(io::stdout(), "No run is ready.")?;
    }
    let mut all_are_done = true;
    for status in ready {
        let gateway = gateway.clone().tenant(&status.tenant);
        match resume(&status, options, &global.in_tenant(&status.tenant)) {
            Ok(is_done) => all_are_done &= is_done,
            // Another process resumed this run first.
            Err(Failure::Refused(_)) if !gateway.status(&status.run).wait()?.is_ready => {}
            Err(failure) => {
                let (run, tenant) = (visible(&status.run), tenants::suffix(&status.tenant));
                writeln!(io::stderr(), "error: {run}{tenant}: {failure}")?;
                all_are_done = false;
            }
        }
    }
    Ok(all_are_done)
}

/// Continues one run, or only reports it if it has ended. Returns whether it is done.
fn resume(status: &Status, options: &LoopOptions, global: &GlobalOptions) -> Result<bool, Failure> {
    if let Progress::Done { .. } | Progress::Stopped { .. } = status.progress {
        return report(status, global);
    }
    let foreign =
        || Failure::Input(format!("the run {} was not begun by `harness run`", status.run));
    let setup = Setup::stored(status)
        .ok_or_else(foreign)?
        .for_this_machine(options, global)?
        .with(options)?;
    let start = Start::Resume { scope: &status.scope };
    report(&setup.drive(&status.run, &status.principal, start, options, global)?, global)
}
