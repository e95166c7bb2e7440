//! Runs an installed hook as its host would, on a call that must be blocked and one that must pass.
//!
//! A project's settings may have come with a clone, so their command is not trusted. No shell reads
//! it, it may only name this very program, and it may only have the hook's own options. The hook is
//! run with `--trial`, so it opens no journal and starts no `approvals.notify` command.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use agent_boundary::harness::{Call, Decision};
use agent_boundary::policy::Policy;
use agent_boundary::support::labels::TENANT_FACT;
use clap::Parser;
use serde_json::{Value, json};

use super::hosts::{DEFAULT_DEADLINE, HOST_TIMEOUT, Host};
use super::program;
use crate::support::principals::RequesterOptions;
use crate::support::{GlobalOptions, output};

/// The characters to which a shell gives a meaning beyond splitting and quoting words.
const SHELL_SYNTAX: [char; 15] =
    ['$', '`', ';', '|', '&', '<', '>', '(', ')', '*', '?', '[', '~', '#', '\n'];

/// The command of an installed hook: `PROGRAM hook HOST OPTIONS`.
pub(super) struct HookCommand {
    words: Vec<String>,
    pub(super) options: HookOptions,
}

/// The options that an installed hook may have. `--install` is not among them.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub(super) struct HookOptions {
    #[arg(long, default_value_t = DEFAULT_DEADLINE)]
    pub(super) deadline: u16,
    #[command(flatten)]
    requester: RequesterOptions,
    #[command(flatten)]
    pub(super) global: GlobalOptions,
}

/// What a host would make of the hook's reply.
enum Reply {
    Passed,
    /// The call is blocked or put to the user, for this reason.
    Stopped(String),
}

impl HookCommand {
    pub(super) fn parse(command: &str) -> Result<Self, String> {
        let words = shlex::split(command).unwrap_or_default();
        let requoted = shlex::try_join(words.iter().map(String::as_str));
        if command.contains(SHELL_SYNTAX) && requoted.ok().as_deref() != Some(command) {
            return Err("its command needs a shell, so it was not run".into());
        }
        let options = HookOptions::try_parse_from(words.iter().skip(3))
            .map_err(|_| "its command has options that a hook does not take, so it was not run")?;
        Ok(Self { words, options })
    }

    /// The program to run. Only settings that the user wrote may name another than this one.
    pub(super) fn program(&self, project: &Path, is_trusted: bool) -> Result<PathBuf, String> {
        let word = self.words.first().map_or("", String::as_str);
        let named = if word.contains('/') { project.join(word) } else { word.into() };
        match program::find(&named) {
            None => Err(format!("its program {word} is not there")),
            Some(file) if is_trusted || program::is_this_program(&file) => Ok(file),
            Some(_) => Err(format!("its program {word} is not this one, so it was not run")),
        }
    }

    /// Makes both calls. Returns what was shown, or what went wrong.
    pub(super) fn try_out(
        &self,
        host: Host,
        program: &Path,
        project: &Path,
        (policy_file, policy): (&Path, &Policy),
    ) -> Result<&'static str, String> {
        let send = |call: &Call| self.send(host, program, project, call);
        // Self-protection denies this under every policy that describes the host's tools.
        if let Reply::Passed = send(&host.write_call(&policy_file.to_string_lossy()))? {
            return Err("it let a write to the policy pass".into());
        }
        let principal = json!(self.options.requester.principal());
        let is_allowed = |call: &Call| {
            let call = call.clone().with_cwd(project).with_fact("principal", principal.clone());
            let call = call.with_fact(TENANT_FACT, self.options.global.tenant_name());
            policy.decide(call).decision() == Decision::Allow
        };
        let Some(harmless) = host.harmless_calls().into_iter().find(is_allowed) else {
            return Ok(
                "it blocked a write to the policy, which allows none of the calls to try next",
            );
        };
        match send(&harmless)? {
            Reply::Passed => Ok("it blocked a write to the policy, and let an allowed call pass"),
            Reply::Stopped(why) => {
                Err(format!("it stopped an allowed call of {}: {why}", harmless.name()))
            }
        }
    }

    fn send(
        &self,
        host: Host,
        program: &Path,
        project: &Path,
        call: &Call,
    ) -> Result<Reply, String> {
        let input = json!({
            "session_id": "doctor", "cwd": project.to_string_lossy(), "hook_event_name": host.event(),
            "tool_name": call.name(), "tool_input": call.args(),
        });
        let mut command = Command::new(program);
        command.args(self.words.iter().skip(1)).arg("--trial").current_dir(project);
        let (status, stdout, stderr) =
            run(command, &input).map_err(|error| format!("it did not run: {error}"))?;
        let reply: Value = serde_json::from_str(&stdout).unwrap_or_default();
        let reason =
            reply.get("reason").or(reply.pointer("/hookSpecificOutput/permissionDecisionReason"));
        let reason = reason.and_then(Value::as_str).unwrap_or_default();
        match status {
            Some(0) if stdout.is_empty() => Ok(Reply::Passed),
            Some(0) if host.can_ask(&Value::Null) && reply == host.reply("ask", reason) => {
                Ok(Reply::Stopped(reason.into()))
            }
            Some(2) if reply == host.reply("deny", reason) => Ok(Reply::Stopped(reason.into())),
            _ => {
                let status = status.map_or("a signal".into(), |status| format!("status {status}"));
                let said = output::shortened(stderr.lines().next().unwrap_or("no message"), 200);
                Err(format!("it ended with {status}, and gave no decision ({said})"))
            }
        }
    }
}

/// Runs a command for as long as a host would wait, and returns its status, stdout and stderr. Files
/// stand in for pipes, so that a program which neither reads nor ends cannot hold us up.
fn run(mut command: Command, input: &Value) -> io::Result<(Option<i32>, String, String)> {
    let (mut stdin, stdout, stderr) =
        (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input.to_string().as_bytes())?;
    stdin.rewind()?;
    let mut child =
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
    let started = Instant::now();
    while child.try_wait()?.is_none() {
        if started.elapsed() > HOST_TIMEOUT {
            child.kill()?;
            child.wait()?;
            let waited = HOST_TIMEOUT.as_secs();
            return Err(io::Error::other(format!("there was no answer after {waited} s")));
        }
        thread::sleep(Duration::from_millis(5));
    }
    let text = |mut file: fs::File| -> io::Result<String> {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.take(1 << 20).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    };
    Ok((child.wait()?.code(), text(stdout)?, text(stderr)?))
}
