//! Hands each notification to a process of its own, which runs the policy's `approvals.notify` command.
//!
//! A hook exits as soon as it has answered, and a proxy may be closed at any moment. The retries of a
//! failed notification must outlive both, so they run in the hidden command `harness notify`.

use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, thread};

use agent_boundary::gateway::{Entry, Gateway};
use serde::{Deserialize, Serialize};

use super::{GlobalOptions, tenants};

/// The file or URL of this process's journal, in which a failed notification is recorded.
static JOURNAL: OnceLock<PathBuf> = OnceLock::new();

/// What `harness notify` reads on its stdin. A journal's URL may hold a password, so none of this is
/// put on a command line, where other users could see it.
#[derive(Deserialize, Serialize)]
pub(crate) struct Notification {
    pub(crate) journal: Option<std::ffi::OsString>,
    pub(crate) command: Vec<String>,
    pub(crate) action: String,
    /// The line for the command's stdin.
    pub(crate) input: String,
}

/// Remembers the journal that the command line names. Call this once, before any gateway is built.
pub(crate) fn use_journal_of(global: &GlobalOptions) {
    if let Some(journal) = global.named_journal() {
        let _ = JOURNAL.set(journal);
    }
}

/// Starts the notification, and does not wait for it. The action waits for a person whether or not
/// anyone is notified, so a failure is only recorded.
pub(super) fn send(command: &[String], gateway: &Gateway, entry: &Entry) {
    let notification = Notification {
        journal: JOURNAL.get().map(Into::into),
        command: command.to_vec(),
        action: entry.id().into(),
        input: entry.to_notification().to_string(),
    };
    if let Err(error) = start(&notification, entry.tenant()) {
        let why = format!("`approvals.notify` did not start: {error}");
        let _ = writeln!(io::stderr(), "harness: {why}");
        drop(gateway.notification_failed(entry.id(), &why, true));
    }
}

fn start(notification: &Notification, tenant: &str) -> io::Result<()> {
    // Stdin is a temporary file, because writing a large call to a pipe would block.
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(&serde_json::to_vec(notification)?)?;
    stdin.rewind()?;
    // An upgrade may have removed this program's file since it started. Linux still has it under /proc.
    let program = env::current_exe().ok().filter(|file| file.exists());
    // The process must not inherit our output. A host waits until every process has closed the hook's
    // stdout, and the proxy's stdout may carry only MCP messages. It has its own process group, so
    // that a signal to ours does not end it.
    let mut command = Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()));
    // The policy's command inherits this too, so any `harness` that it runs works in the action's tenant.
    match tenant {
        "" => command.env_remove(tenants::VARIABLE),
        _ => command.env(tenants::VARIABLE, tenant),
    };
    let mut child = command
        .arg("notify")
        .stdin(stdin)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    // Waiting on another thread keeps the process from becoming a zombie.
    thread::Builder::new().spawn(move || child.wait()).map(drop)
}
