//! Starts an MCP server, with or without the sandbox, so that it never outlives this process.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::process::Command;
use std::thread;
use std::time::Duration;

use agent_boundary::sandbox;
use agent_boundary::support::process_group::{Ending, ProcessGroup};

use crate::support::Failure;

/// A running MCP server. Dropping this sends it SIGTERM, waits briefly, and then kills it.
pub(crate) enum ServerProcess {
    Plain { _group: ProcessGroup },
    Sandboxed(sandbox::Process),
}

/// The server, the pipe to its stdin and the pipe from its stdout.
type Started = (ServerProcess, PipeWriter, PipeReader);

impl ServerProcess {
    /// Starts the program and arguments in `words`. `adjust` can set the folder and the environment.
    pub(crate) fn start(
        words: &[OsString],
        adjust: impl FnOnce(&mut Command),
    ) -> Result<Started, Failure> {
        let (program, arguments) = words
            .split_first()
            .ok_or_else(|| Failure::Input("name the server's command after --".into()))?;
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(stdin).stdout(stdout);
        // The journal's URL may hold a password, which the server must not see.
        command.env_remove("HARNESS_JOURNAL").env_remove("HARNESS_TOKEN");
        adjust(&mut command);
        let group = ProcessGroup::start(&mut command, Ending::Terminate)
            .map_err(|error| Failure::about(program, format!("it cannot be started: {error}")))?;
        Ok((Self::Plain { _group: group }, input, output))
    }

    pub(crate) fn start_sandboxed(command: sandbox::Command) -> Result<Started, Failure> {
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let stdio = [stdin.into(), stdout.into(), io::stderr().as_fd().try_clone_to_owned()?];
        Ok((Self::Sandboxed(command.stdio(stdio).spawn()?), input, output))
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // A process group ends itself in good order. A sandbox is killed as soon as it is dropped,
        // so its server first gets SIGTERM and half a second to exit.
        let Self::Sandboxed(process) = self else { return };
        let handle = process.handle();
        handle.signal(signal_hook::consts::SIGTERM);
        for _ in 0..50 {
            // Signal 0 only tests whether the process is still there.
            if !handle.signal(0) {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}
