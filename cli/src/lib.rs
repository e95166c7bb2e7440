//! The `harness` command. It reads input, asks the `agent-boundary` library, and prints the answer.
//! No decision about a call is made here.
//!
//! This library exists for the `harness` program alone, and offers no API besides [`main`].
//!
//! Imports point one way, down this list:
//!
//! - This file parses the command line, and turns a command's result into an exit status.
//! - `commands/` has one file for each command.
//! - `frontends/` has the protocols: the hook, the MCP proxy, `serve`, the page and the supervised loop.
//! - `support/` has what several of those share.

mod commands;
mod frontends;
mod support;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use agent_boundary::policy::PolicyError;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report,
};

use commands::{
    allow, approve, archive, bridge, cancel, changes, check, completions, doctor, erase, exec,
    gate, grants, hook, init, journal, load, log, mcp, notify, pause, pending, prove, reject,
    replay, resolve, resume, run, schema, serve, status, suggest, token, ui, undo, verify,
};
use support::principals::ApproverOptions;
use support::{Failure, GlobalOptions, telemetry};

const EXAMPLES: &str = r#"Examples:
  harness init
  echo '{"name": "Bash", "args": {"command": "git push --force"}}' | harness check --explain

Exit status: 0 done, or all allowed; 1 the answer is no; 2 bad usage or input."#;

/// One policy file in front of an AI agent's tool calls.
#[derive(Parser)]
#[command(name = "harness", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalOptions,
}

// A hook is a new process for each call, so only the chosen command's options are built.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Write a commented starter policy
    Init(init::Options),
    /// Decide each call of a JSON Lines file or stdin. Nothing is run or recorded
    Check(check::Options),
    /// Show which of the journal's calls the policy would now decide otherwise
    Replay(replay::Options),
    /// Propose the narrowest entries that would have spared the asks that people approved
    Suggest(suggest::Options),
    /// Add one command, host or folder to the policy
    Allow(allow::Options),
    /// Guard an MCP server, as a proxy on stdio
    Mcp(mcp::Options),
    /// Run a command in a sandbox that holds it to the policy's paths and hosts
    Exec(exec::Options),
    /// Guard a coding agent, as its pre-tool hook
    Hook(hook::Options),
    /// List the calls of a coding agent that changed files, each with the files
    Changes(changes::Options),
    /// Put back the files that a coding agent's run changed
    Undo(undo::Options),
    /// List what waits for a person: pending calls, unknown outcomes, and errors that block a key
    Pending,
    /// Let a pending call run, once, when the agent sends it again
    Approve(approve::Options),
    /// Say no to a call. The model reads the reason
    Reject(reject::Options),
    /// Settle an unknown outcome by what you found out
    Resolve(resolve::Options),
    /// End a run for good
    Cancel(cancel::Options),
    /// Hold every write of every agent on this journal, or with --tenant in that tenant
    Pause(ApproverOptions),
    /// End a pause
    Unpause(ApproverOptions),
    /// Run an agent on a task, in a loop that stops itself and can be resumed
    Run(run::Options),
    /// Go on with a run that waited for a person, or whose process is gone
    Resume(resume::Options),
    /// Show what a coding agent's run did, what was refused and what waits, or where a supervised run stands
    Status {
        /// The run. By default the latest of a hook in this project, and every unfinished supervised run
        run: Option<String>,
    },
    /// Serve the gateway to programs in any language: on stdio, or with --listen over HTTP for a team
    Serve(serve::Options),
    /// Make, list and revoke the tokens of a server
    #[command(subcommand)]
    Token(token::Command),
    /// Test an agent system's approvals, limits and recovery, with no model or key
    Verify(verify::Options),
    /// Run scenarios, judge them by their effects, and decide on a release
    Gate(gate::Options),
    /// Switch each guard off in turn, and show that something then fails
    Prove(prove::Options),
    /// Run scenarios at a fixed rate or concurrency, still judged
    Load(load::Options),
    #[command(hide = true)]
    Bridge { socket: PathBuf },
    #[command(hide = true)]
    Notify,
    /// List the standing approvals, or revoke one
    Grants(grants::Options),
    /// Serve a local page on which to answer, and to read the receipts
    Ui(ui::Options),
    /// Show the receipts, or verify their chain
    Log(log::Options),
    /// End a run, and erase its arguments, results and reasons for good. The chain still verifies
    Erase(erase::Options),
    /// Move old receipts, and the finished actions of runs that have been idle as long, into a new file
    Archive(archive::Options),
    /// Maintain the journal
    #[command(subcommand)]
    Journal(journal::Command),
    /// Show the policy and the journal in use, and test each installed hook
    Doctor,
    /// Print the JSON Schema of harness.toml, for an editor
    #[command(after_help = "Example:\n  harness schema > harness.schema.json")]
    Schema,
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(harness completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the arguments of this process name.
pub fn main() -> ExitCode {
    let matches = Cli::command().try_get_matches().unwrap_or_else(|error| exit_for_usage(&error));
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| exit_for_usage(&error));
    // `exec` reports its own failures as 125, because 1 and 2 could come from the command that it ran.
    let own_failure = matches!(cli.command, Command::Exec(_)).then_some(exec::OWN_FAILURE);
    let (status, message) = match refuse_tenant(&cli.command, matches.value_source("tenant"))
        .and_then(|()| settle_server(&mut cli, &matches))
        .and_then(|()| dispatch(cli))
    {
        Ok(status) => return ExitCode::from(status),
        // The reader left early, as in `harness check | head`. A shell reports 141 for a program that
        // SIGPIPE ended. Status 0 would claim that the calls which were never checked are allowed.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            return ExitCode::from(141);
        }
        Err(Failure::Policy(error)) => (2, render_policy_error(&error)),
        Err(refused @ Failure::Refused(_)) => (1, format!("refused: {refused}\n")),
        Err(failure) => (2, format!("error: {failure}\n")),
    };
    let _ = anstream::stderr().write_all(message.as_bytes());
    ExitCode::from(own_failure.unwrap_or(status))
}

/// Prints clap's help or error, and exits. A usage error of `exec` gets that command's own status.
fn exit_for_usage(error: &clap::Error) -> ! {
    let parsed = Cli::command().ignore_errors(true).try_get_matches();
    if error.use_stderr() && parsed.is_ok_and(|parsed| parsed.subcommand_name() == Some("exec")) {
        let _ = error.print();
        std::process::exit(exec::OWN_FAILURE.into());
    }
    error.exit()
}

/// Fails if a tenant is named for a command that cannot keep to one. `source` says how it was named.
///
/// A command that opens no tenant's journal ignores the variable, which may be set for a whole shell.
fn refuse_tenant(command: &Command, source: Option<ValueSource>) -> Result<(), Failure> {
    let Some(source) = source else { return Ok(()) };
    let why = match command {
        Command::Archive(_) => "an archive holds the receipts of every tenant",
        Command::Log(options) if options.verify => "all tenants' receipts are in one chain",
        Command::Journal(journal::Command::Migrate | journal::Command::Grant { .. }) => {
            "this changes the journal for every tenant"
        }
        _ if source != ValueSource::CommandLine => return Ok(()),
        Command::Allow(_) | Command::Init(_) | Command::Journal(_) => {
            "a policy is for every tenant that uses it"
        }
        Command::Gate(_) | Command::Load(_) | Command::Prove(_) | Command::Verify(_) => {
            "this tests with runs of its own, which have no tenant"
        }
        Command::Completions { .. } | Command::Schema => "this is the same for every tenant",
        _ => return Ok(()),
    };
    Err(Failure::Input(format!("{why}; run it without --tenant and HARNESS_TENANT")))
}

/// Chooses between a named server and a named journal, and fails if the command cannot use a server.
fn settle_server(Cli { command, global }: &mut Cli, matches: &ArgMatches) -> Result<(), Failure> {
    let is_typed = |option| matches.value_source(option) == Some(ValueSource::CommandLine);
    if is_typed("journal") && !is_typed("server_url") {
        global.remote.server_url = None;
    } else if is_typed("journal") && global.remote.url().is_some() {
        return Err(Failure::Input("give --journal or --server, and not both".into()));
    }
    match command {
        Command::Log(options) if options.verify => global.remote.refuse("log --verify"),
        Command::Archive(_)
        | Command::Erase(_)
        | Command::Grants(_)
        | Command::Journal(_)
        | Command::Mcp(_)
        | Command::Pause(_)
        | Command::Replay(_)
        | Command::Resume(_)
        | Command::Run(_)
        | Command::Suggest(_)
        | Command::Token(_)
        | Command::Ui(_)
        | Command::Unpause(_) => {
            global.remote.refuse(matches.subcommand_name().unwrap_or_default())
        }
        _ => Ok(()),
    }
}

/// Runs the command, and returns the status to exit with.
fn dispatch(Cli { command, global }: Cli) -> Result<u8, Failure> {
    // Some commands answer a question, such as "are all these calls allowed?". A no is status 1.
    let yes_or_no = |is_yes: bool| u8::from(!is_yes);
    let exports_spans = matches!(
        command,
        Command::Run(_) | Command::Resume(_) | Command::Mcp(_) | Command::Serve(_)
    );
    let _exporter = exports_spans.then(telemetry::start);
    support::notify::use_journal_of(&global);
    match command {
        Command::Exec(options) => return exec::run(&options, &global),

        Command::Check(options) => return check::run(&options, &global).map(yes_or_no),
        Command::Doctor => return doctor::run(&global).map(yes_or_no),
        Command::Gate(options) => return gate::run(&options, &global).map(yes_or_no),
        Command::Load(options) => return load::run(&options, &global).map(yes_or_no),
        Command::Mcp(options) => return mcp::run(options, global).map(yes_or_no),
        Command::Prove(options) => return prove::run(&options, &global).map(yes_or_no),
        Command::Replay(options) => return replay::run(&options, &global).map(yes_or_no),
        Command::Resume(options) => return resume::run(&options, &global).map(yes_or_no),
        Command::Run(options) => return run::run(&options, &global).map(yes_or_no),
        Command::Undo(options) => return undo::run(&options, &global).map(yes_or_no),
        Command::Verify(options) => return verify::run(&options, &global).map(yes_or_no),

        Command::Allow(options) => allow::run(&options, &global)?,
        Command::Approve(options) => approve::run(&options, &global)?,
        Command::Archive(options) => archive::run(&options, &global)?,
        Command::Bridge { socket } => bridge::run(&socket)?,
        Command::Cancel(options) => cancel::run(&options, &global)?,
        Command::Changes(options) => changes::run(&options, &global)?,
        Command::Completions { shell } => completions::run(shell, Cli::command())?,
        Command::Erase(options) => erase::run(&options, &global)?,
        Command::Grants(options) => grants::run(&options, &global)?,
        Command::Hook(options) => hook::run(&options, &global)?,
        Command::Init(options) => init::run(&options, &global)?,
        Command::Journal(command) => journal::run(&command, &global)?,
        Command::Log(options) => log::run(&options, &global)?,
        Command::Notify => notify::run(global)?,
        Command::Pause(by) => pause::pause(&by, &global)?,
        Command::Pending => pending::run(&global)?,
        Command::Reject(options) => reject::run(&options, &global)?,
        Command::Resolve(options) => resolve::run(&options, &global)?,
        Command::Schema => schema::run()?,
        Command::Serve(options) => serve::run(&options, &global)?,
        Command::Status { run } => status::run(run.as_deref(), &global)?,
        Command::Suggest(options) => suggest::run(&options, &global)?,
        Command::Token(command) => token::run(&command, &global)?,
        Command::Ui(options) => ui::run(&options, &global)?,
        Command::Unpause(by) => pause::unpause(&by, &global)?,
    }
    Ok(0)
}

/// The error with an excerpt of the file, in which the mistake is underlined.
fn render_policy_error(error: &PolicyError) -> String {
    let mut theme = GraphicalTheme::unicode();
    theme.characters.error = "error:".into();
    let mut text = String::new();
    let diagnostic = MietteDiagnostic::new(error.to_string());
    let report = match error.place() {
        Some((file, source, span)) => {
            Report::new(diagnostic.with_label(LabeledSpan::at(span, "here")))
                .with_source_code(NamedSource::new(file, source.to_owned()))
        }
        None => Report::new(diagnostic),
    };
    let rendered = GraphicalReportHandler::new_themed(theme)
        .with_wrap_lines(false)
        .render_report(&mut text, &*report);
    // A minified JSON file is one long line, and quoting it would fill the screen.
    if rendered.is_ok() && text.len() < 4000 {
        text.trim_start().into()
    } else {
        format!("error: {error}\n")
    }
}

/// A command's options are added late, and a doc comment on their struct would then replace its description.
/// So those structs have plain comments.
#[test]
fn the_help_of_each_command_has_its_own_description() {
    let about = |cli: &clap::Command| {
        let own = cli.get_subcommands().filter(|command| command.get_name() != "help");
        Vec::from_iter(own.map(|command| command.get_about().map(ToString::to_string)))
    };
    let mut built = Cli::command();
    built.build();
    assert_eq!(about(&built), about(&Cli::command()));
}
