//! `harness exec`: runs a command in a sandbox that allows only the policy's paths and hosts.
//!
//! Like `env`, it passes on the command's streams, [`signals`] and exit status. It adds output of its own
//! only to say what the sandbox stopped, which [`variables`] it dropped, why it failed, or that its policy
//! only observes.
//!
//! With `--action`, it runs a coding agent's line instead. `frontends/hook/shell/` explains that.

mod signals;
mod status;
mod variables;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use agent_boundary::policy::{Loader, Sees};
use agent_boundary::sandbox::{End, Error, Finished, Sandbox};
use signal_hook::iterator::Signals;

use crate::support::principals::RequesterOptions;
use crate::support::refusal_log::RefusalLog;
use crate::support::sandbox::{self, SandboxOptions};
use crate::support::{Failure, GlobalOptions, gateways, observing, unpublished_ports};

/// The exit status if `exec` itself fails, as `env` and `timeout` use it.
pub(crate) const OWN_FAILURE: u8 = 125;

const EXAMPLES: &str = "Examples:
  harness exec -- python3 script.py
  harness exec --timeout 10m --read-only -- make test
  harness exec --status

Exit status: the command's own; 124 it reached a limit; 125 the sandbox failed;
126 it cannot be started; 127 it was not found.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "harness exec [OPTIONS] -- <COMMAND>...")]
pub(crate) struct Options {
    /// Show what this kernel enforces, and run nothing
    #[arg(long, conflicts_with = "command")]
    status: bool,
    /// Let the command write only to its private temporary folder
    #[arg(long)]
    read_only: bool,
    /// End the command after this time, such as 90s or 10m. By default the policy's `limits.seconds`
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// End the command once it has written more than this to stdout and stderr, which then are pipes
    #[arg(long, value_name = "BYTES")]
    max_output: Option<u64>,
    /// Pass this variable on, besides those in `sandbox.env`. Repeat it for more
    #[arg(long = "env", value_name = "NAME")]
    variables: Vec<String>,
    /// Run the line that the hook has released as this action
    #[arg(long, hide = true, requires = "folder", conflicts_with_all = ["command", "status"], value_parser = action)]
    action: Option<String>,
    /// The folder of that action's run
    #[arg(long = "in", hide = true, conflicts_with = "command")]
    folder: Option<PathBuf>,
    /// Be the process that runs that line
    #[arg(long, hide = true, requires = "action")]
    worker: bool,
    /// Be the process that keeps that run's sandbox
    #[arg(long, hide = true, requires = "folder", conflicts_with = "action")]
    keep: bool,
    #[command(flatten)]
    sandbox_options: SandboxOptions,
    #[command(flatten)]
    requester: RequesterOptions,
    /// The command
    #[arg(required_unless_present_any = ["status", "action", "keep"], trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns the status to exit with.
pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<u8, Failure> {
    if options.status {
        return status::print(global);
    }
    #[cfg(target_os = "linux")]
    if let Some(folder) = &options.folder {
        use crate::frontends::hook::shell::{foreground, keeper, worker};
        return match &options.action {
            Some(action) if options.worker => worker::run(action, folder).map(|()| 0),
            Some(action) => foreground::run(action, folder).map(signals::end_like),
            None => keeper::run(folder).map(|()| 0),
        };
    } else if Sandbox::is_around_this_process() {
        return run_nested(options, global);
    }
    let journal = global.start_opening_journal()?;
    let policy = global.load_policy(Loader::default())?;
    // A gateway for `Sees::Speech` accepts every policy. This one only records refusals, so guards that
    // `exec` cannot keep, such as a budget, are no reason to refuse the policy.
    let gateway = gateways::for_front_end(&policy, Sees::Speech, journal.clone(), global)?;
    let run = gateways::new_run_name("exec");
    let refusals = RefusalLog::for_unopened_run(
        gateway,
        &journal,
        &policy,
        move || run.as_str().into(),
        options.requester.principal(),
    )?;
    global.skip_closing_journal(journal);
    if policy.only_observes() {
        refusals.tell(&format!("{} So this command is confined as always.", observing::NOTICE));
    }
    let sandbox = options.sandbox_options.sandbox(&policy, options.read_only)?;
    let sandbox = policy.published_ports().fold(sandbox, Sandbox::publish);
    let sandbox = options.variables.iter().fold(sandbox, Sandbox::variable);
    let refusals = Arc::new(refusals);
    let command = sandbox::command_in(&sandbox, &options.command, refusals.clone())?;
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let [stdin, stdout, stderr] =
        [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()].map(|stream| stream.try_clone_to_owned());
    let (explain, [stdout, stderr]) = listen_for_errors([stdout?, stderr?], &sandbox, &refusals)?;
    let command = command.stdio([stdin?, stdout, stderr]).max_output(options.max_output);
    let caught = Signals::new(signals::to_forward())?;
    let process = match command.timeout(options.timeout.or(policy.time_limit())).spawn() {
        Err(error @ Error::Program(..)) => return not_started(error),
        process => process?,
    };
    let (handle, for_ports) = (process.handle(), refusals.clone());
    handle.notices().iter().for_each(|notice| refusals.tell(notice));
    unpublished_ports::watch(handle.clone(), move |_, text| for_ports.tell(text))?;
    thread::Builder::new().spawn(move || signals::forward(caught, &handle))?;
    let finished = process.wait()?;
    explain(&finished);
    let End::Exited(status) = finished.end else {
        let limit = finished.end;
        return Ok(
            writeln!(io::stderr(), "harness: the command did not finish: {limit}").map(|()| 124)?
        );
    };
    if status.code().is_some_and(|code| code != 0) {
        variables::hint(&sandbox).iter().for_each(|hint| refusals.tell(hint));
    }
    Ok(signals::end_like(status))
}

/// Returns the streams for the command, and what to call at its end to report what the sandbox stopped.
///
/// The error messages are read through a pipe, unless stderr is a terminal or another device. A command
/// would lose its colours and its prompts there.
#[cfg(target_os = "linux")]
fn listen_for_errors(
    streams: [OwnedFd; 2],
    sandbox: &Sandbox,
    log: &RefusalLog,
) -> Result<(impl FnOnce(&Finished), [OwnedFd; 2]), Failure> {
    use crate::support::{locations, relay::Relay, sandbox_stops};
    use rustix::fs::FileType;

    let kind = rustix::fs::fstat(io::stderr()).map(|about| FileType::from_raw_mode(about.st_mode));
    let is_plain_stream =
        matches!(kind, Ok(FileType::Fifo | FileType::Socket | FileType::RegularFile));
    let (relay, streams) = if is_plain_stream {
        Relay::start(streams, false, None)?
    } else {
        (Relay::default(), streams)
    };
    let here = locations::current_folder()?;
    let explain = move |finished: &Finished| {
        // A reader that has stalled must not hold up a command that was ended at a limit.
        let errors = if matches!(finished.end, End::Exited(_)) {
            relay.catch_up()
        } else {
            relay.catch_up_briefly()
        };
        sandbox_stops::report(sandbox, (&errors, &[&here]), &finished.limits_reached, log);
    };
    Ok((explain, streams))
}

#[cfg(not(target_os = "linux"))]
fn listen_for_errors(
    streams: [OwnedFd; 2],
    _: &Sandbox,
    _: &RefusalLog,
) -> Result<(impl FnOnce(&Finished), [OwnedFd; 2]), Failure> {
    Ok((|_: &Finished| (), streams))
}

/// A sandbox cannot be set up inside another. The outer one already holds the command, so it is simply run,
/// unless the options ask for more than that.
#[cfg(target_os = "linux")]
fn run_nested(options: &Options, global: &GlobalOptions) -> Result<u8, Failure> {
    let is_plain = !options.read_only
        && options.timeout.is_none()
        && options.max_output.is_none()
        && global.named_policy().is_none();
    let Some((program, arguments)) = options.command.split_first().filter(|_| is_plain) else {
        let problem = "this is inside a sandbox already, where no other can be set up; run the command without these options";
        return Err(Failure::Input(problem.into()));
    };
    let error = std::os::unix::process::CommandExt::exec(
        std::process::Command::new(program).args(arguments),
    );
    not_started(Error::Program(program.clone(), error))
}

fn not_started(error: Error) -> Result<u8, Failure> {
    let status = if sandbox::is_not_found(&error) { 127 } else { 126 };
    Ok(writeln!(io::stderr(), "harness: {}", Failure::from(error)).map(|()| status)?)
}

/// An action's id becomes part of a file's name and of a shell line.
fn action(text: &str) -> Result<String, &'static str> {
    let is_id = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_id.then(|| text.into()).ok_or("it is not an action's id")
}

/// Parses a time such as `10m`, or a bare number of seconds.
fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time =
        seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|time| !time.is_zero());
    time.ok_or("write a time such as 90s or 10m".into())
}
