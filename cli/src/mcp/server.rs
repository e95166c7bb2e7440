//! The server's processes, none of which outlives the proxy.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Duration;

use agent_boundary::sandbox;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::{Child, Command};

use crate::Failure;

/// Leads the server's process group, and ends it when its input closes. That happens however the
/// proxy ends, under `kill -9` too.
const KEEPER: &str = "trap '' TERM; read -r _; kill -s TERM 0; sleep 0.5; kill -s KILL 0";

pub(super) enum Server {
    Plain { keeper: Box<Child>, process: Box<Child> },
    Confined(sandbox::Process),
}

impl Server {
    pub(super) fn start(command: &[OsString]) -> Result<(Self, Sender, Receiver), Failure> {
        let (program, arguments) = command
            .split_first()
            .ok_or_else(|| Failure::Input("name the server's command after --".into()))?;
        let (mut keeper, mut server) = (Command::new("/bin/sh"), Command::new(program));
        keeper
            .args(["-c", KEEPER])
            .env("PATH", "/usr/bin:/bin")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let keeper =
            keeper.process_group(0).spawn().map_err(|error| Failure::about("/bin/sh", error))?;
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        server.args(arguments).stdin(stdin).stdout(stdout);
        // A journal's URL may hold a password.
        server
            .env_remove("HARNESS_JOURNAL")
            .process_group(keeper.id().unwrap_or_default().cast_signed());
        let process = server
            .spawn()
            .map_err(|error| Failure::about(program, format!("it cannot be started: {error}")))?;
        Self::Plain { keeper: keeper.into(), process: process.into() }.with(input, output)
    }

    pub(super) fn start_confined(
        command: sandbox::Command,
    ) -> Result<(Self, Sender, Receiver), Failure> {
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let stdio = [stdin.into(), stdout.into(), io::stderr().as_fd().try_clone_to_owned()?];
        Self::Confined(command.stdio(stdio).spawn()?).with(input, output)
    }

    fn with(
        self,
        input: io::PipeWriter,
        output: io::PipeReader,
    ) -> Result<(Self, Sender, Receiver), Failure> {
        Ok((self, Sender::from_owned_fd(input.into())?, Receiver::from_owned_fd(output.into())?))
    }

    pub(super) async fn stop(self) {
        match self {
            Self::Plain { mut keeper, mut process } => {
                drop(keeper.stdin.take());
                let _ = tokio::time::timeout(Duration::from_secs(1), process.wait()).await;
            }
            Self::Confined(process) => {
                let handle = process.handle();
                handle.signal(signal_hook::consts::SIGTERM);
                let ended = tokio::task::spawn_blocking(|| process.wait());
                let _ = tokio::time::timeout(Duration::from_millis(500), ended).await;
                handle.cancel();
            }
        }
    }
}
