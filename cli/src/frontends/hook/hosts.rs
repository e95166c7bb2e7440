//! Everything that differs between Claude Code, Codex and Gemini CLI.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use agent_boundary::harness::Call;
use agent_boundary::policy::{Policy, agent_folder};
use serde_json::{Value, json};

/// The timeout that `--install` writes into a host's settings. It is longer than the hook's default
/// `--deadline`, so the hook can block a call before the host gives up on the hook.
pub(super) const HOST_TIMEOUT: Duration = Duration::from_secs(30);

/// The default of the hook's `--deadline`, in seconds.
pub(crate) const DEFAULT_DEADLINE: u16 = 20;

/// Claude Code's event for a command that a skill runs while it loads. No tool is called for those.
const SKILL_COMMAND: &str = "PreSkillShellCommand";

/// A coding agent that can run the hook.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize, serde::Serialize)]
pub(crate) enum Host {
    Claude,
    Codex,
    Gemini,
}

/// What an event reports, if it is not one that asks about a call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Report {
    /// A conversation starts, or is resumed, forked, cleared or compacted.
    Start,
    Prompt,
    /// A tool has returned a result or an error.
    Result,
    /// The conversation is over.
    End,
}

impl Host {
    pub(crate) const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Gemini];

    /// The host's name on the command line, which is also the name of its preset.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// The host's name for the event that comes before a tool runs.
    pub(super) fn event(self) -> &'static str {
        match self {
            Self::Claude | Self::Codex => "PreToolUse",
            Self::Gemini => "BeforeTool",
        }
    }

    /// Every event that asks the hook about a call.
    pub(super) fn events(self) -> Vec<&'static str> {
        match self {
            Self::Claude => vec![self.event(), SKILL_COMMAND],
            Self::Codex | Self::Gemini => vec![self.event()],
        }
    }

    /// The other events that the hook is installed for.
    pub(super) fn reports(self) -> &'static [(&'static str, Report)] {
        match self {
            Self::Claude => &[
                ("SessionStart", Report::Start),
                ("UserPromptSubmit", Report::Prompt),
                ("PostToolUse", Report::Result),
                ("PostToolUseFailure", Report::Result),
                ("SessionEnd", Report::End),
            ],
            Self::Codex => &[
                ("SessionStart", Report::Start),
                ("UserPromptSubmit", Report::Prompt),
                ("PostToolUse", Report::Result),
                ("SessionEnd", Report::End),
            ],
            Self::Gemini => &[
                ("SessionStart", Report::Start),
                ("BeforeAgent", Report::Prompt),
                ("AfterTool", Report::Result),
                ("SessionEnd", Report::End),
            ],
        }
    }

    /// The name of a conversation's run. The proxy shares its labels with that run.
    pub(crate) fn run_name(self, conversation: &str) -> String {
        format!("{}:{conversation}", self.name())
    }

    /// The folder in which the conversation started, if the host says so.
    pub(super) fn stated_project(self) -> Option<PathBuf> {
        // Codex could only have inherited this variable, and Gemini CLI sets it to the current folder.
        let folder = env::var_os("CLAUDE_PROJECT_DIR").filter(|_| self == Self::Claude)?;
        Some(PathBuf::from(folder)).filter(|folder| folder.is_absolute())
    }

    /// Whether the host prompts its user when the hook replies `ask`. Only Claude Code is relied on
    /// for that: Codex would run the tool.
    ///
    /// `fields` are those of the hook's input. With the host's own prompts off, nobody is at its prompt.
    pub(super) fn can_ask(self, fields: &Value) -> bool {
        let mode = fields.get("permission_mode").and_then(Value::as_str);
        self == Self::Claude && !matches!(mode, Some("bypassPermissions" | "dontAsk"))
    }

    /// Whether this is a call of the host's own shell, which the hook can send into the sandbox.
    pub(super) fn is_shell_call(self, call: &Call) -> bool {
        let tools: &[_] = match self {
            Self::Claude => &["Bash", "Monitor"],
            Self::Codex => &["Bash"],
            Self::Gemini => &["run_shell_command"],
        };
        tools.contains(&call.name()) && call.args().get("command").is_some_and(Value::is_string)
    }

    /// The reply that makes the host run its tool with these arguments in place of the model's.
    ///
    /// With `ask`, the host first asks its user for that reason. With `skips_prompt` it does not ask at all,
    /// unless one of the user's own rules says so. Otherwise it prompts as it usually would.
    pub(super) fn rewriting_reply(
        self,
        args: Value,
        ask: Option<&str>,
        skips_prompt: bool,
    ) -> Value {
        let event = self.event();
        let fields = match (self, ask) {
            (Self::Gemini, _) => json!({"hookEventName": event, "tool_input": args}),
            (_, Some(reason)) => json!({
                "hookEventName": event, "updatedInput": args,
                "permissionDecision": "ask", "permissionDecisionReason": reason,
            }),
            (Self::Claude, None) if !skips_prompt => {
                json!({"hookEventName": event, "updatedInput": args})
            }
            // Codex takes no rewrite without `allow`, and still applies its own approvals.
            _ => {
                json!({"hookEventName": event, "updatedInput": args, "permissionDecision": "allow"})
            }
        };
        json!({"hookSpecificOutput": fields})
    }

    /// The hook's reply. Add no key that Codex does not know: it treats one as a failed hook, and then
    /// runs the tool.
    pub(super) fn reply(self, decision: &str, reason: &str) -> Value {
        self.reply_to(self.event(), decision, reason)
    }

    /// [`reply`](Self::reply) for any of the host's [events](Self::events).
    pub(super) fn reply_to(self, event: &str, decision: &str, reason: &str) -> Value {
        match self {
            Self::Gemini => json!({"decision": decision, "reason": reason}),
            Self::Claude | Self::Codex => json!({"hookSpecificOutput": {
                "hookEventName": event,
                "permissionDecision": decision,
                "permissionDecisionReason": reason,
            }}),
        }
    }

    /// Whether the policy knows this host's tools, as it does with the host's preset.
    pub(crate) fn is_described_by(self, policy: &Policy) -> bool {
        policy.only_reads(self.sample_read_tool())
    }

    /// A read-only tool of this host.
    fn sample_read_tool(self) -> &'static str {
        match self {
            Self::Claude => "Read",
            Self::Codex => "view_image",
            Self::Gemini => "glob",
        }
    }

    /// A call of the host's own tool that overwrites this file.
    pub(super) fn write_call(self, file: &str) -> Call {
        match self {
            Self::Claude => Call::new("Write", json!({"file_path": file, "content": ""})),
            Self::Gemini => Call::new("write_file", json!({"file_path": file, "content": ""})),
            Self::Codex => {
                let patch = format!("*** Begin Patch\n*** Add File: {file}\n+\n*** End Patch");
                Call::new("apply_patch", json!({"command": patch}))
            }
        }
    }

    /// Calls of the host's own tools, of which nearly every policy allows one.
    pub(super) fn harmless_calls(self) -> [Call; 3] {
        let (shell, search, plan) = match self {
            Self::Claude => ("Bash", Call::new("Glob", json!({"pattern": "*.md"})), "TodoWrite"),
            Self::Codex => {
                ("Bash", Call::new("view_image", json!({"path": "a.png"})), "update_plan")
            }
            Self::Gemini => {
                ("run_shell_command", Call::new("glob", json!({"pattern": "*.md"})), "write_todos")
            }
        };
        [Call::new(shell, json!({"command": "ls"})), search, Call::new(plan, json!({}))]
    }

    /// The folder of the user's own settings, which a variable of the host's may have moved.
    pub(crate) fn user_folder(self) -> Option<PathBuf> {
        agent_folder(&format!(".{}", self.name()), env::home_dir().as_deref())
    }

    /// The file of the user's own settings.
    pub(super) fn user_settings(self) -> Option<PathBuf> {
        let (_, name) = self.shared_project_settings().split_once('/')?;
        Some(self.user_folder()?.join(name))
    }

    /// The host's settings file in a project that a team may commit. The user's own file usually has
    /// the same path in the home folder.
    pub(super) fn shared_project_settings(self) -> &'static str {
        match self {
            Self::Claude => ".claude/settings.json",
            Self::Codex => ".codex/hooks.json",
            Self::Gemini => ".gemini/settings.json",
        }
    }

    /// The settings file in a project that `--install` writes to.
    pub(super) fn project_settings(self) -> &'static str {
        match self {
            // The hook's command has this machine's paths, so it goes into the file that is not committed.
            Self::Claude => ".claude/settings.local.json",
            Self::Codex | Self::Gemini => self.shared_project_settings(),
        }
    }

    /// Whether the host's JSON settings may have comments. Claude Code ignores a file that has one.
    pub(super) fn allows_comments(self) -> bool {
        self == Self::Gemini
    }

    /// How long the host waits for the hook before it runs the tool anyway, if `handler` sets that.
    pub(super) fn fails_open_after(self, handler: &Value) -> Option<Duration> {
        let timeout = handler.get("timeout")?.as_f64()?;
        let seconds = match self {
            Self::Gemini => timeout / 1000.0,
            _ if handler.get("onFailure").is_some_and(|then| then == "block") => return None,
            Self::Claude | Self::Codex => timeout,
        };
        Duration::try_from_secs_f64(seconds.max(0.0)).ok()
    }

    /// The entry of the host's settings that runs `command` before every tool.
    pub(super) fn settings_entry(self, command: &str) -> Value {
        let matcher = match self {
            Self::Claude => "*",
            Self::Codex | Self::Gemini => ".*",
        };
        let handler = match self {
            Self::Claude | Self::Codex => json!({
                "type": "command", "command": command, "timeout": HOST_TIMEOUT.as_secs(),
                "onFailure": "block",
            }),
            // Gemini CLI counts in milliseconds, and has no option that makes a failed hook block the call.
            Self::Gemini => {
                // In GitHub Actions it hides most variables from a hook. It fills these in itself, when it
                // reads the settings, so a journal's URL is never written to the file.
                let passed_on =
                    ["HARNESS_JOURNAL", "HARNESS_TENANT", "XDG_CONFIG_HOME", "XDG_STATE_HOME"];
                let env = Value::from_iter(passed_on.map(|name| (name, format!("${{{name}:-}}"))));
                json!({"type": "command", "command": command, "timeout": HOST_TIMEOUT.as_millis(), "env": env})
            }
        };
        json!({"matcher": matcher, "hooks": [handler]})
    }

    /// The entry that runs `command` for one of the host's [reports](Self::reports).
    ///
    /// A failed hook could block a prompt or replace a result. So the shell drops the command's reply
    /// and its status, which also covers a program that is gone or too old to know these events.
    pub(super) fn report_entry(self, command: &str, report: Report) -> Value {
        let mut entry = self.settings_entry(&format!("{command} >/dev/null || true"));
        if let Some(handler) = entry.pointer_mut("/hooks/0").and_then(Value::as_object_mut) {
            handler.remove("onFailure");
        }
        // At a start, Gemini CLI compares a matcher with the start's source, letter by letter.
        if let Some(group) = entry.as_object_mut().filter(|_| report != Report::Result) {
            group.remove("matcher");
        }
        entry
    }

    /// What the user should know after `--install`.
    pub(super) fn advice_after_install(self) -> &'static str {
        match self {
            Self::Codex => {
                "Codex skips it until you trust it, under /hooks, for each of its events."
            }
            Self::Claude => "`harness doctor` tests it.",
            Self::Gemini => {
                "Gemini CLI skips it in a folder that you have not trusted. `harness doctor` tests it."
            }
        }
    }
}

/// Another coding agent, which also runs the hooks that it finds in Claude Code's settings.
#[derive(PartialEq)]
pub(super) enum Guest {
    Cursor,
    Copilot,
}

impl Guest {
    /// Recognises one by the fields of the hook's input.
    pub(super) fn of(host: Host, fields: &Value) -> Option<Self> {
        let has = |key| host == Host::Claude && fields.get(key).is_some();
        if has("cursor_version") {
            Some(Self::Cursor)
        } else {
            (has("timestamp") && !has("permission_mode")).then_some(Self::Copilot)
        }
    }
}

/// If this is a host's name for a tool of an MCP server, lists each name that the tool could have at
/// that server. Returns `None` for one of the host's own tools.
///
/// Hosts put the server's name in front, as in `mcp__bank__pay` or (Gemini CLI) `mcp_bank_pay`, and
/// replace punctuation by `_`. Both names may have underscores of their own, so every split is listed.
pub(super) fn server_tool_names(at_the_host: &str) -> Option<Vec<String>> {
    if !at_the_host.starts_with("mcp_") {
        return None;
    }
    // The model chooses the name, and the list grows with the square of its length.
    if at_the_host.len() > 500 {
        return Some(Vec::new());
    }
    let separator = if at_the_host.starts_with("mcp__") { "__" } else { "_" };
    let plain = at_the_host.replace(|c: char| !c.is_alphanumeric(), "_");
    let suffix_at = |(at, _)| plain.get(at..)?.strip_prefix(separator).map(String::from);
    Some(plain.char_indices().filter_map(suffix_at).collect())
}

#[test]
fn a_tool_may_have_any_name_that_follows_a_separator() {
    assert_eq!(server_tool_names("Read"), None);
    assert_eq!(
        server_tool_names("mcp__bank___pay-out").unwrap(),
        ["bank___pay_out", "_pay_out", "pay_out"]
    );
    assert_eq!(server_tool_names("mcp_bank_pay_out").unwrap(), ["bank_pay_out", "pay_out", "out"]);
}
