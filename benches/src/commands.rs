//! Runs the command `harness` as a real process, in a project and a home of its own.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::given;

/// Prepares a `harness` command that runs in `top/project`, with its home and journal in `top`.
pub fn harness(top: &Path) -> Command {
    fs::create_dir_all(top.join("project"))
        .and_then(|()| fs::create_dir_all(top.join("home")))
        .unwrap();
    let mut command = Command::new(given("HARNESS_BIN"));
    command
        .current_dir(top.join("project"))
        .env("HOME", top.join("home"))
        .env_remove("XDG_STATE_HOME");
    command
        .env("HARNESS_JOURNAL", top.join("journal.db"))
        .stdout(Stdio::null())
        .stdin(Stdio::null());
    command
}

pub fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Sends one tool call to the hook, and asserts that the project's policy allows it.
pub fn call_the_hook(top: &Path, tool: &str, input: Value) {
    let reply =
        send_to_the_hook(top, "PreToolUse", json!({"tool_name": tool, "tool_input": input}));
    assert!(!String::from_utf8(reply).unwrap().contains("permissionDecisionReason"));
}

/// Sends the hook an event with these further fields, and returns its reply.
pub fn send_to_the_hook(top: &Path, name: &str, mut event: Value) -> Vec<u8> {
    (event["session_id"], event["hook_event_name"]) = ("s".into(), name.into());
    let mut hook = harness(top)
        .args(["hook", "claude"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    hook.stdin.take().unwrap().write_all(event.to_string().as_bytes()).unwrap();
    let ended = hook.wait_with_output().unwrap();
    assert!(ended.status.success());
    ended.stdout
}
