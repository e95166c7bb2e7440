//! Plays a coding agent: asks the real hook about each shell call, and runs what the hook hands back.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Ran, Run, SECRET, Site};

pub const POLICY: &str = "version = 1\npresets = ['claude', 'codex', 'gemini']\n\
    paths = { write = ['.', '$TMPDIR'], deny = ['.env', '*.pem', '~/.ssh'], read_only = ['.git/config', '.git/hooks'], outside = 'ask' }\n\
    [commands]\nsandboxed = 'allow'\nask = ['touch asked']\n[sandbox]\nshell = true\n";

/// One conversation. Dropping it reports its end, which ends its background processes.
pub struct Agent<'a> {
    pub site: &'a Site,
    pub host: &'static str,
    pub conversation: &'static str,
    pub tenant: &'static str,
}

/// A site whose policy is `POLICY`, followed by more keys of `[sandbox]` and then by further tables.
pub fn site(more_policy: &str) -> Site {
    let site = Site(tempfile::tempdir().unwrap());
    for name in ["project/.env", "outside/key", "home/.ssh/id"] {
        site.write(name, SECRET);
    }
    site.write("project/sub/notes", "plain");
    site.write("project/harness.toml", &format!("{POLICY}{more_policy}"));
    site
}

impl<'a> Agent<'a> {
    pub fn claude(site: &'a Site) -> Self {
        Self { site, host: "claude", conversation: "one", tenant: "" }
    }

    /// Sends the hook an event with these further fields, and returns its reply.
    pub fn event(&self, name: &str, fields: Value) -> Value {
        let mut input = json!({
            "hook_event_name": name, "session_id": self.conversation,
            "cwd": self.site.at("project"), "permission_mode": "default",
        });
        input.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let mut hook =
            self.site.harness(&["hook", self.host, "--tenant", self.tenant]).spawn().unwrap();
        hook.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
        serde_json::from_slice(&hook.wait_with_output().unwrap().stdout).unwrap_or_default()
    }

    /// The hook's reply about a shell line.
    pub fn propose(&self, line: &str) -> Value {
        let (event, tool) = match self.host {
            "gemini" => ("BeforeTool", "run_shell_command"),
            _ => ("PreToolUse", "Bash"),
        };
        let input = json!({"command": line, "description": "kept"});
        let reply = self
            .event(event, json!({"tool_name": tool, "tool_input": input, "tool_use_id": "call"}));
        reply.get("hookSpecificOutput").unwrap_or(&reply).clone()
    }

    /// The host's shell, about to run the command in this reply.
    #[track_caller]
    pub fn shell_for(&self, reply: &Value) -> Command {
        let mut shell = self.site.command("bash");
        shell.args(["-c", rewritten(reply)]);
        shell
    }

    /// The host's shell for a line that the hook allows.
    #[track_caller]
    pub fn shell(&self, line: &str) -> Command {
        let reply = self.propose(line);
        assert!(self.host == "gemini" || reply["permissionDecision"] == "allow", "{reply}");
        self.shell_for(&reply)
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        self.shell(line).run()
    }

    /// Runs a shell script from a file, so that the hook sees nothing of what it does.
    #[track_caller]
    pub fn script(&self, text: &str) -> Ran {
        self.site.write("project/script.sh", text);
        self.run("bash script.sh")
    }

    /// The run's denied calls, as `harness log` shows them.
    pub fn denials(&self) -> String {
        let run = format!("{}:{}", self.host, self.conversation);
        self.site.harness(&["log", &run, "--decision", "deny", "--tenant", self.tenant]).run().ok()
    }
}

impl Drop for Agent<'_> {
    fn drop(&mut self) {
        self.event("SessionEnd", json!({}));
    }
}

#[track_caller]
pub fn rewritten(reply: &Value) -> &str {
    let input = reply.get("updatedInput").unwrap_or(&reply["tool_input"]);
    assert_eq!(input["description"], "kept", "{reply}");
    input["command"].as_str().unwrap()
}
