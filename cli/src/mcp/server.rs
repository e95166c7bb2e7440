//! The server's processes, none of which outlives the proxy.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::Failure;

/// Leads the server's process group, and ends it when its input closes. That happens however the
/// proxy ends, under `kill -9` too.
const KEEPER: &str = "trap '' TERM; read -r _; kill -s TERM 0; sleep 0.5; kill -s KILL 0";

pub(super) struct Server {
    keeper: Child,
    process: Child,
}

impl Server {
    pub(super) fn start(command: &[OsString]) -> Result<(Self, ChildStdin, ChildStdout), Failure> {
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
        server.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        // A journal's URL may hold a password.
        server
            .env_remove("HARNESS_JOURNAL")
            .process_group(keeper.id().unwrap_or_default().cast_signed());
        let mut process = server
            .spawn()
            .map_err(|error| Failure::about(program, format!("it cannot be started: {error}")))?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (input, output) = pipes.ok_or_else(|| Failure::about(program, "it has no pipes"))?;
        Ok((Self { keeper, process }, input, output))
    }

    pub(super) async fn stop(mut self) {
        drop(self.keeper.stdin.take());
        let _ = tokio::time::timeout(Duration::from_secs(1), self.process.wait()).await;
    }
}
