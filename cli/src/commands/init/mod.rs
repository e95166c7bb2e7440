//! `harness init`: writes a starter policy that is short enough to read before trusting it.
//!
//! The policy is put together from the files in `starter/`. For an MCP server that has no preset,
//! [`draft`] writes the `[tools]` tables, and [`provenance`] the comments in them.

mod arguments;
mod draft;
mod names;
mod provenance;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use agent_boundary::harness::visible;
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::frontends::mcp::pins::Pins;
use crate::frontends::mcp::proxy;
use crate::support::locations::{self, POLICY};
use crate::support::mcp::address::{Address, UrlOptions};
use crate::support::mcp::process::ServerProcess;
use crate::support::quoting::shell_option;
use crate::support::{Failure, GlobalOptions, observing, repository, sandbox, whole_file};

const EXAMPLES: &str = "Examples:
  harness init                 for Claude Code, Codex and Gemini CLI
  harness init --observe       the same, but only record what would be stopped
  harness init filesystem      for that MCP server
  harness init -- npx -y SERVER  for any other, from its list of tools
  harness init --url URL       for a remote one
  harness init --policy ~/.config/agent-boundary/harness.toml     for all your projects";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The tools to guard. By default those of all three coding agents
    #[arg(conflicts_with = "url")]
    preset: Option<Preset>,
    /// Replace a policy that is already there
    #[arg(long)]
    force: bool,
    /// Write a policy that only records what it would stop, with the shell outside the sandbox
    #[arg(long)]
    observe: bool,
    /// Draft the tables from this MCP server's own list of tools
    #[arg(last = true, value_name = "SERVER", conflicts_with = "preset")]
    server: Vec<OsString>,
    #[command(flatten)]
    remote: UrlOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Preset {
    Claude,
    Codex,
    Gemini,
    Filesystem,
    Git,
    Fetch,
}

const HEAD: &str = include_str!("starter/head.toml");
const COMMANDS: &str = include_str!("starter/commands.toml");
const HOSTS: &str = include_str!("starter/hosts.toml");
const SANDBOX: &str = include_str!("starter/sandbox.toml");
/// The entries that a coding agent gets in `hosts.allow` besides those of [`HOSTS`].
const REGISTRIES: &str = include_str!("starter/registries.toml");
/// The end of `[sandbox]`, and `[undo]`, where a coding agent's shell can run in the sandbox.
const SHELL: &str = include_str!("starter/shell.toml");
/// The start of `[commands]` there.
const SANDBOXED: &str = "[commands]
# In the sandbox any command may run. `allow` and `env` are for a line that runs outside it.
sandboxed = \"allow\"
";
const PLANTED: &str = include_str!("starter/planted.toml");
/// What `--observe` adds to the head, puts before the commented [`SHELL`], and has in place of [`PLANTED`].
const OBSERVE: &str = include_str!("starter/observe.toml");
const SHELL_OFF: &str = include_str!("starter/shell_off.toml");
const PLANTED_ON: &str = include_str!("starter/planted_on.toml");
/// `[paths]` for a coding agent, which also reads toolchains and the sources of dependencies.
const CODING_PATHS: &str =
    concat!(include_str!("starter/paths.toml"), include_str!("starter/secrets.toml"));
/// `[paths]` for an MCP server, which gets the project's folder alone.
const SERVER_PATHS: &str =
    concat!("[paths]\nwrite = [\".\"]\n", include_str!("starter/secrets.toml"));
const NO_HOSTS: &str = "[hosts]\nallow = [] # where tools with a URL may connect\n";
const PINS: &str = "[mcp]\npin_tools = true # a tool that the server changes or adds later asks, until you approve a call of it\n";

/// What `init` says of a coding agent whose shell runs in the sandbox.
const IN_THE_SANDBOX: &str = "The agent's shell will run in a sandbox.
  It can     run any command, install from the usual registries, and edit or delete in this project.
             `harness undo` puts the files back.
  It cannot  read secrets such as .env or ~/.ssh, write elsewhere, or reach other hosts.
  It asks    before it publishes, uses your keys (git push, gh, docker), or names another path or host.
  Undo does not record ignored or very large files, and a script can still destroy those.";

/// A policy to write.
struct Starter {
    text: String,
    /// A call, as JSON, that the user is invited to try with `harness check`.
    trial: String,
    /// What the user is told besides, if anything.
    notes: String,
    /// The coding agents whose hooks the user is told to install.
    agents: &'static [&'static str],
    /// The tools to pin, if it was drafted from a server's list.
    listed: Vec<Value>,
}

impl Starter {
    /// `presets` is the inside of the policy's `presets = […]`.
    fn new(presets: &str, sections: &[&str], trial: &str) -> Self {
        let text = format!("{}\n{}", HEAD.replace("PRESETS", presets), sections.join("\n"));
        Self { text, trial: trial.into(), notes: String::new(), agents: &[], listed: Vec::new() }
    }

    /// A policy for the coding agents of these names.
    fn for_coding(agents: &'static [&'static str], observes: bool) -> Self {
        let has = |agent| agents.contains(&agent);
        let checks = [
            (has("claude") || has("codex"), "Bash.links_from.command"),
            (has("gemini"), "run_shell_command.links_from.command"),
            // Claude Code's `Monitor` runs shell lines too, but may be given a WebSocket in place of one.
            (has("claude"), "Monitor.links_from.\"command?\""),
        ];
        let (mut planted, comment) =
            if observes { (String::from(PLANTED_ON), "") } else { (PLANTED.into(), "# ") };
        for (_, key) in checks.iter().filter(|(applies, _)| *applies) {
            planted += &format!("{comment}{key} = \"user\"\n");
        }
        let hosts = HOSTS.replace("\n]", &format!("\n{REGISTRIES}]"));
        let (commands, sandbox, notes) = match sandbox::lack() {
            None if observes => (
                COMMANDS.replacen("[commands]\n", &SANDBOXED.replace("\nsandboxed", "\n# sandboxed"), 1),
                [SANDBOX, SHELL_OFF, &commented_out(SHELL)].concat(),
                "The agent's shell runs without the sandbox. Comments in the file say how to turn that on.".into(),
            ),
            Some(lack) if observes => (
                COMMANDS.into(),
                SANDBOX.into(),
                format!("This machine cannot enforce the sandbox: {}.", visible(&lack)),
            ),
            None => (
                COMMANDS.replacen("[commands]\n", SANDBOXED, 1),
                [SANDBOX, SHELL].concat(),
                IN_THE_SANDBOX.into(),
            ),
            Some(lack) => (
                COMMANDS.into(),
                SANDBOX.into(),
                format!(
                    "This machine cannot enforce the sandbox: {}.\nSo the shell runs without it, and a command that is not listed asks, as does deleting.",
                    visible(&lack)
                ),
            ),
        };
        let trial = match agents {
            ["gemini"] => r#"{"name": "read_file", "args": {"file_path": ".env"}}"#,
            _ => r#"{"name": "Bash", "args": {"command": "cat .env"}}"#,
        };
        let presets = format!("\"{}\"", agents.join("\", \""));
        let starter =
            Self::new(&presets, &[CODING_PATHS, &hosts, &commands, &sandbox, &planted], trial);
        Self { notes, agents, ..starter }
    }

    /// With no preset, the policy is for all three coding agents.
    fn for_preset(preset: Option<Preset>, observes: bool) -> Self {
        match preset {
            None => Self::for_coding(&["claude", "codex", "gemini"], observes),
            Some(Preset::Claude) => Self::for_coding(&["claude"], observes),
            Some(Preset::Codex) => Self::for_coding(&["codex"], observes),
            Some(Preset::Gemini) => Self::for_coding(&["gemini"], observes),
            Some(Preset::Filesystem) => Self::new(
                r#""filesystem""#,
                &[SERVER_PATHS, SANDBOX],
                r#"{"name": "read_text_file", "args": {"path": ".env"}}"#,
            ),
            Some(Preset::Git) => Self::new(
                r#""git""#,
                &[SERVER_PATHS, SANDBOX],
                r#"{"name": "git_status", "args": {"repo_path": "/"}}"#,
            ),
            Some(Preset::Fetch) => Self::new(
                r#""fetch""#,
                &[HOSTS, SANDBOX],
                r#"{"name": "fetch", "args": {"url": "https://example.com"}}"#,
            ),
        }
    }

    /// Starts the server to learn its tools.
    fn for_command(command: &[OsString]) -> Result<Self, Failure> {
        let draft::Draft { text, trial, listed } =
            draft::from_server(ServerProcess::start(command, |_| {})?)?;
        Ok(Self {
            listed,
            ..Self::new("", &[SERVER_PATHS, NO_HOSTS, PINS, &text, SANDBOX], &trial.to_string())
        })
    }

    /// A remote server touches no file here, so its policy also suits a team's server.
    fn for_remote(address: Address) -> Result<Self, Failure> {
        let draft::Draft { text, trial, listed } =
            draft::from_server(ServerProcess::start_remote(address)?)?;
        Ok(Self { listed, ..Self::new("", &[NO_HOSTS, PINS, &text], &trial.to_string()) })
    }

    /// Adds the mode. A server's drafted labels are turned on too: a label alone stops nothing, and without
    /// one the journal could not tell which calls followed untrusted text.
    fn observing(self) -> Self {
        let text = self.text.replacen("\ndefault = ", &format!("\n{OBSERVE}default = "), 1);
        Self { text: text.replace("\n# labels = ", "\nlabels = "), ..self }
    }
}

fn commented_out(text: &str) -> String {
    let line = |line: &str| match line.is_empty() || line.starts_with('#') {
        true => format!("{line}\n"),
        false => format!("# {line}\n"),
    };
    text.lines().map(line).collect()
}

pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    let address = options.remote.address()?;
    let starter = match address.clone() {
        Some(address) => Starter::for_remote(address)?,
        None if options.server.is_empty() => Starter::for_preset(options.preset, options.observe),
        None => Starter::for_command(&options.server)?,
    };
    let Starter { text, trial, notes, agents, listed } =
        if options.observe { starter.observing() } else { starter };
    let file = global.named_policy().unwrap_or(POLICY.into());
    let write = if options.force { whole_file::replace } else { whole_file::create };
    write(&file, text.as_bytes(), whole_file::SHARED).map_err(
        |error| match error.kind() {
            io::ErrorKind::AlreadyExists if file.symlink_metadata().is_ok() => {
                Failure::about(&file, "it is already there; edit it, give --force to replace it, or --policy OTHER.toml for a second one, and list that in this one's paths.read_only")
            }
            _ => Failure::about(&file, error),
        },
    )?;
    let whole_path = locations::absolute(&file)?;
    if !listed.is_empty() {
        let server = proxy::identity(&whole_path, address.as_ref(), &options.server).to_string();
        let pin = |journal| Ok(Pins::new(&server, false, "", journal).pin_anew(&listed)?);
        if let Err(why) = global.open_or_create_journal().and_then(pin) {
            writeln!(
                io::stderr(),
                "warning: the tools will only be pinned when the proxy first sees them: {why}"
            )?;
        }
    }
    let name = file.to_string_lossy();
    let flag = if name == POLICY {
        String::new()
    } else {
        format!(" {}", shell_option("--policy", &name))
    };
    let mut out = io::stdout();
    if global.json {
        return Ok(writeln!(out, "{}", json!({"policy": name}))?);
    }
    let name = visible(&name);
    writeln!(
        out,
        "Wrote {name}. Read it, then try:\n  echo '{trial}' | harness check --explain{flag}"
    )?;
    if options.observe {
        writeln!(out, "\n{}", observing::NOTICE)?;
    }
    if let [agent, others @ ..] = agents {
        let others = match others {
            [] => String::new(),
            others => format!("    # or {}", others.join(", ")),
        };
        writeln!(out, "\n{notes}")?;
        if let Some(advice) = advice_on_git(&file) {
            writeln!(out, "{}", visible(&advice))?;
        }
        writeln!(out, "\nNext:\n  harness hook {agent} --install{flag}{others}")?;
    } else if options.remote.url.is_some() {
        writeln!(
            out,
            "\nNext:\n  Have your client start `harness mcp --policy {} --url URL`, with the options that you gave here.",
            visible(&whole_path.to_string_lossy())
        )?;
    } else if options.observe {
        writeln!(
            out,
            "\nNext:\n  Have your client start the server as `harness mcp{flag} -- SERVER`."
        )?;
    }
    if options.observe {
        write_steps_after_observing(&mut out, &name, &flag)?;
    }
    Ok(())
}

/// `flag` names the policy, unless the commands find it by themselves.
fn write_steps_after_observing(out: &mut impl Write, name: &str, flag: &str) -> io::Result<()> {
    writeln!(
        out,
        "  Work as usual for a day. `harness log --decision observed` shows what would have been stopped.
  harness suggest{flag}    # drafts the edits that would allow your ordinary work
  harness replay{flag}     # shows what the edited policy decides differently
  Remove the line `mode = \"observe\"` from {name}. From then on it is enforced."
    )
}

/// What to say of a policy that was written into the current folder, if that is in a git repository.
fn advice_on_git(file: &Path) -> Option<String> {
    let (file, here) = (file.canonicalize().ok()?, Path::new(".").canonicalize().ok()?);
    let project = file.parent().filter(|folder| *folder == here)?;
    repository::top_of(project)?;
    let name = file.file_name()?.display();
    Some(match repository::subfolder_warning(project).filter(|_| sandbox::lack().is_none()) {
        Some(warning) => format!("Warning: {warning}."),
        None => format!("Commit {name}, so that every clone and worktree has the policy."),
    })
}
