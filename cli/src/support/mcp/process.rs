//! Starts an MCP server, with or without the sandbox, so that it never outlives this process. A remote server can
//! be put behind the same two pipes.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::process::Command;
use std::thread;
use std::time::Duration;

use agent_boundary::sandbox;
use agent_boundary::support::process_group::{Ending, ProcessGroup};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::task::LocalSet;

use super::address::Address;
use super::oauth::CLIENT_SECRET_VARIABLE;
use super::transport;
use crate::support::Failure;

/// A running MCP server. Dropping this sends it SIGTERM, waits briefly, and then kills it.
pub(crate) enum ServerProcess {
    Plain {
        _group: ProcessGroup,
    },
    Sandboxed(sandbox::Process),
    /// A thread of ours, which ends when its input is closed.
    Remote,
}

/// The server, the pipe to its stdin and the pipe from its stdout.
pub(crate) type Started = (ServerProcess, PipeWriter, PipeReader);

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
        command
            .env_remove("HARNESS_JOURNAL")
            .env_remove("HARNESS_TOKEN")
            .env_remove(CLIENT_SECRET_VARIABLE);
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

    pub(crate) fn start_remote(address: Address) -> Result<Started, Failure> {
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().spawn(move || {
            if let Err(failure) = LocalSet::new().block_on(&runtime, carry(address, stdin, stdout))
            {
                let _ = writeln!(io::stderr(), "harness: {failure}");
            }
        })?;
        Ok((Self::Remote, input, output))
    }
}

/// Carries lines between two pipes and a remote server.
async fn carry(address: Address, stdin: PipeReader, stdout: PipeWriter) -> Result<(), Failure> {
    let (to_server, mut from_server) = transport::connect(address)?;
    let mut lines = BufReader::new(pipe::Receiver::from_owned_fd(stdin.into())?).lines();
    tokio::task::spawn_local(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            let _ = to_server.send(line).await;
        }
    });
    let mut stdout = pipe::Sender::from_owned_fd(stdout.into())?;
    while let Some(line) = from_server.recv().await {
        let _ = stdout.write_all((line + "\n").as_bytes()).await;
    }
    Ok(())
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
