//! The hook: decides one tool call of a coding agent, and replies in that host's format.
//!
//! These hosts run the tool if a hook crashes or is slow. So every failure here must end as a reply
//! that blocks the call.
//!
//! - [`hosts`]: what differs between the hosts.
//! - [`conversation`]: gives a conversation its run, and keeps it in the project in which it started.
//! - [`run`]: that run, in the journal or on a [`server`].
//! - [`reports`]: the events that decide nothing and must never block. [`prompts`] finds the person's
//!   words in a prompt, and [`responses`] a tool's output in its response.
//! - [`asked`]: learns that the person said yes at the host's own prompt.
//! - [`observing`]: tells the person that the policy only observes.
//! - [`shell`]: runs a shell call in the sandbox.
//! - [`recording`]: has undo record the project around the calls that the host runs.
//! - [`install`]: adds the hook to a host's settings, or removes it. [`program`] finds the path
//!   to write there, and [`git_ignore`] keeps the file out of git.
//! - [`checkup`]: tests an installed hook for `harness doctor`. [`trial`] runs it, and [`switches`]
//!   reads the settings that make a host skip it.
//! - [`settings`]: reads the hosts' settings files.
//! - [`stamp`]: records when the hook last ran.

mod asked;
pub(crate) mod checkup;
mod conversation;
mod git_ignore;
pub(crate) mod hosts;
pub(crate) mod install;
mod observing;
mod program;
mod prompts;
pub(crate) mod recording;
mod reports;
mod responses;
mod run;
mod server;
pub(crate) mod settings;
pub(crate) mod shell;
pub(crate) mod stamp;
mod switches;
mod trial;

use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{process, thread};

use agent_boundary::gateway::{Journal, Principal};
use agent_boundary::harness::{ToolCall, visible};
use agent_boundary::policy::{Confinement, Loader, Sees};
use serde_json::Value;

use crate::support::notes::RUNS_OF_CALLS;
use crate::support::{Failure, GlobalOptions, MAX_INPUT_BYTES};
use crate::support::{allow_lines, gateways, output, tenants, undo};
use hosts::{Guest, Host, Report};
use recording::Handed;
use reports::{Heading, unreadable};
use run::{Ask, ConversationRun, Decision, Keeper, Stop};
use server::Server;
use shell::{RunFolder, Ticket};

/// The longest that a person waits for the hook to record a prompt or a result.
const REPORT_DEADLINE: Duration = Duration::from_secs(5);

/// A larger call is not copied just to work out which entry would have allowed it.
const MAX_ADVISED_BYTES: usize = 64 << 10;

/// Reads one event from stdin and replies to the host. To block a call, it exits with status 2.
///
/// With `is_trial` the call is only decided. Nothing is stored, and nobody is notified.
pub(crate) fn answer(
    host: Host,
    principal: Principal,
    deadline: Duration,
    is_trial: bool,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let mut global = global.clone();
    // An older Gemini CLI passes the entry's `${HARNESS_JOURNAL:-}` on without filling it in.
    global.journal.take_if(|journal| journal == "${HARNESS_JOURNAL:-}");
    global.tenant.take_if(|tenant| tenant == "${HARNESS_TENANT:-}");
    let (event, started) = (Arc::new(OnceLock::new()), Instant::now());
    let decided = match within(started, deadline, move || read_input(host)) {
        Ok(Ok((input, Some((report, heading))))) if !is_trial => {
            let ends = started + deadline.min(REPORT_DEADLINE);
            let record = move || {
                reports::record((host, report), (&heading, &input), principal, &global, ends)
            };
            let why = match within(started, deadline.min(REPORT_DEADLINE), record) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(failure)) => failure.to_string(),
                Err(Unfinished::Late) => "it took too long".into(),
                Err(Unfinished::Crashed) => "it crashed".into(),
            };
            let _ = writeln!(io::stderr(), "harness did not record this event: {}", visible(&why));
            return Ok(());
        }
        Ok(Ok((input, _))) => {
            let hook = Hook { host, global, principal, is_trial, event: event.clone() };
            within(started, deadline, move || hook.decide(input, started + deadline))
        }
        Ok(Err(failure)) => Ok(Err(failure)),
        Err(unfinished) => Err(unfinished),
    };
    let reason = match as_refusal(decided, deadline) {
        // Print nothing. Replying "allow" would make the host skip its own permission prompt.
        Ok(None) => return Ok(()),
        Ok(Some(reply)) => match writeln!(io::stdout(), "{reply}") {
            Ok(()) => return Ok(()),
            Err(error) => format!("Not run: harness could not reply: {error}."),
        },
        Err(refusal) => refusal,
    };
    let event = event.get().copied().unwrap_or(host.event());
    // No single signal blocks the call on every host, so all three are given: the host's JSON, the
    // reason on stderr, and exit status 2.
    let _ = writeln!(io::stdout(), "{}", host.reply_to(event, "deny", &reason));
    let _ = writeln!(io::stderr(), "{reason}");
    process::exit(2)
}

/// `Ok` is the reply that hands the call to the host, if that needs one. `Err` is the refusal that the
/// model reads.
type Decided = Result<Option<Value>, String>;

/// Why some work has no result.
enum Unfinished {
    Late,
    Crashed,
}

/// Runs `work` on another thread, and waits for it until `deadline` has passed since `started`.
fn within<T: Send + 'static>(
    started: Instant,
    deadline: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unfinished> {
    let (send, done) = mpsc::channel();
    // If the thread panics or cannot start, its sender is dropped, and the receiver sees that.
    let _ = thread::Builder::new().stack_size(8 << 20).spawn(move || drop(send.send(work())));
    done.recv_timeout(deadline.saturating_sub(started.elapsed())).map_err(|error| match error {
        mpsc::RecvTimeoutError::Timeout => Unfinished::Late,
        mpsc::RecvTimeoutError::Disconnected => Unfinished::Crashed,
    })
}

/// Turns an error, a panic or a missed deadline into a refusal.
fn as_refusal(
    decided: Result<Result<Decided, Failure>, Unfinished>,
    deadline: Duration,
) -> Decided {
    match decided {
        Ok(decided) => decided.map_err(output::undecided)?,
        Err(Unfinished::Late) => {
            Err(format!("Not run: harness had no decision after {} s.", deadline.as_secs()))
        }
        Err(Unfinished::Crashed) => {
            Err("Not run: harness failed while it decided this call.".into())
        }
    }
}

/// What is needed to decide the call on stdin.
struct Hook {
    host: Host,
    global: GlobalOptions,
    principal: Principal,
    is_trial: bool,
    /// The input's event, once it has been read. The reply must name it, even after a missed deadline.
    event: Arc<OnceLock<&'static str>>,
}

impl Hook {
    fn decide(self, input: String, deadline: Instant) -> Result<Decided, Failure> {
        let Self { host, global, principal, is_trial, event } = self;
        let (call, fields) = ToolCall::from_hook(&input).map_err(unreadable)?;
        let is_small = input.len() <= MAX_ADVISED_BYTES;
        // The text may be large.
        drop(input);
        let text = |key| fields.get(key).and_then(Value::as_str).filter(|text| !text.is_empty());
        let guest = Guest::of(host, &fields);
        if guest == Some(Guest::Cursor) {
            let problem = "Cursor ran the hook in Claude Code's settings, and harness does not know Cursor's tools. Ask the user to turn off third-party hooks in Cursor's settings, or to run `harness hook claude --uninstall`.";
            return Err(Failure::Input(problem.into()));
        }
        let named = text("hook_event_name").unwrap_or(host.event());
        let Some(named) = host.events().into_iter().find(|event| *event == named) else {
            return Err(unreadable(format!("it is not {}'s event {}", host.name(), host.event())));
        };
        let event = *event.get_or_init(|| named);
        let conversation =
            text("session_id").ok_or_else(|| unreadable("it has no `session_id`"))?;
        let call = conversation::in_its_folder(call, &fields);

        if !is_trial {
            conversation::enter_first_folder(host, conversation, &global)?;
            // Only `harness doctor` reads the stamp, so a failure to write it is no reason to block the call.
            let _ = stamp::write(host, &global.absolute_policy_file().unwrap_or_default());
        }
        let server = if is_trial { None } else { Server::greet(&global)? };
        let journal = if is_trial || server.is_some() {
            Journal::memory()
        } else {
            global.start_opening_journal()?
        };
        // Claude Code shows no prompt for a skill's command, and takes no rewrite of one. Copilot CLI is
        // not relied on for either.
        let is_usual = event == host.event() && guest.is_none();
        let tenant = global.tenant_name();
        let folder = RunFolder::of(host, conversation, tenant);
        let shell = folder.clone().filter(|_| is_usual && host.is_shell_call(&call));
        let policy =
            global.load_policy(loader(shell.clone(), host.run_name(conversation), &global))?;
        let uses = run::provenance_use(server.as_deref(), &policy);
        let keeper = match server {
            Some(server) => policy.refuse_rules_for_server().map(|()| Keeper::Server(server))?,
            None if is_trial => {
                Keeper::Journal(global.confine(policy.gateway_for(Sees::Calls, journal)?))
            }
            None => {
                Keeper::Journal(gateways::for_front_end(&policy, Sees::Calls, journal, &global)?)
            }
        };
        let run = ConversationRun {
            keeper,
            host,
            conversation,
            principal: principal.clone(),
            policy: &policy,
            global: &global,
        };
        let (name, is_on_server) = (run.name(), run.is_on_server());
        if uses.trusts_users_words && !is_trial {
            let unnoted = |error| Failure::about("the note of a scheduled prompt", error);
            prompts::note_if_scheduled(host, &call).map_err(unnoted)?;
        }
        // A proxy finds the conversation by this note. Without it, it takes the one that started it.
        if host == Host::Claude && call.name().starts_with("mcp_") && !is_trial {
            let _ = text("tool_use_id").map(|id| RUNS_OF_CALLS.of(tenant).write(id, &name));
        }
        // A copy of a large call is only made if something will be done with it.
        let is_needed = policy.undo_kept_for().is_some() || policy.wants_sandboxed_shell();
        let kept = (is_needed && !is_trial).then(|| call.clone());
        let advised = is_small.then(|| call.clone());
        let can_ask = is_usual && host.can_ask(&fields) && !policy.asks_in_the_inbox();
        let Decision { action, ask, stopped, server_observes } =
            run.release(call, text("tool_use_id"), can_ask)?;
        // This must be asked before anything judges the call again, as `allow_line` does. A second look
        // at the disk could open more of the sandbox than the person is asked about.
        let to_confine = kept.as_ref().filter(|_| shell.is_some() && stopped.is_none());
        let confinement = to_confine.and_then(|call| policy.confinement(call));
        let rule =
            stopped.as_ref().map_or(ask.as_ref().map(|ask| &ask.rule), |stop| stop.rule.as_ref());
        let own_rule = rule.and_then(|rule| run::own_rule(rule, &run.keeper));
        let allow_line = advised.zip(own_rule).and_then(|(call, rule)| {
            allow_lines::for_call(
                &policy,
                (&call.with_fact("principal", serde_json::json!(principal)), rule),
                &global,
            )
        });
        run.leave();
        if !is_trial {
            recording::note_run(&name, &policy, &global);
        }
        if let Some(stop) = &stopped {
            return Ok(Err(match is_on_server {
                true => format!("{} {}", stop.text, allow_lines::for_the_model(allow_line))
                    .trim_end()
                    .into(),
                false => refusal(stop, allow_line, tenant),
            }));
        }
        let ask = ask.map(|Ask { rule, reason }| {
            if let Some(id) = text("tool_use_id").filter(|_| !is_trial) {
                asked::note(tenant, &name, id, &action);
            }
            let advice =
                allow_line.map(|line| format!(". To allow such calls from now on, run `{line}`"));
            visible(&format!("{reason} (rule `{rule}`){}", advice.unwrap_or_default()))
        });
        let observes = server_observes || policy.only_observes();
        let passed = |reply| match is_usual && !is_trial {
            true => Ok(Ok(observing::with_notice(reply, tenant, &name, observes))),
            false => Ok(Ok(reply)),
        };
        if let Some(call) = &kept {
            if let Some(shell) = &shell
                && let Some(Confinement::Inside(needs)) = confinement
            {
                let ticket = Ticket::new(
                    (host, conversation, principal),
                    (call, text("tool_use_id")),
                    needs,
                    &global,
                )?;
                let skips_prompt = policy.allows_sandboxed_lines();
                let reply = shell::hand_over(&ticket, (shell, &action), ask, skips_prompt)?;
                shell.note_use_of_results(uses.checks_sources);
                return passed(Some(reply));
            }
            folder.iter().for_each(|folder| shell::scratch::copy_out(folder, &policy, call));
            let handed = Handed {
                run: &name,
                action: &action,
                call,
                fields: &fields,
                is_asked: ask.is_some(),
            };
            recording::before_call(handed, &policy, &global, deadline)?;
        }
        passed(ask.map(|reason| host.reply("ask", &reason)))
    }
}

/// Tells the policy what the hook can do for this call. `shell` is given if the call can be rewritten.
fn loader(shell: Option<RunFolder>, run: String, global: &GlobalOptions) -> Loader {
    let global = global.clone();
    global
        .remote
        .hiding_token(Loader::default())
        .sandboxing_shell(move || shell.is_some_and(|shell| shell.has_sandbox()))
        .unrecorded(move |project, target, how| {
            undo::unrecorded(project, target, how, Some(&run), &global)
        })
}

/// What the model reads about a call that does not run now. `allow_line` is what would lift the refusal.
fn refusal(
    Stop { kind, action, text: stopped, .. }: &Stop,
    allow_line: Option<String>,
    tenant: &str,
) -> String {
    let advice = allow_lines::for_the_model(allow_line);
    match (kind.as_str(), action) {
        ("pending", Some(id)) => {
            output::awaiting_approval(format!("{stopped} {advice}").trim_end(), id, tenant)
        }
        ("denied", _) => format!(
            "{stopped} {advice}The user can see the rule's line, and what would allow the call, with `{} check --explain`.",
            tenants::harness(tenant)
        ),
        _ => stopped.to_string(),
    }
}

/// The text on stdin, and what it reports if it is not about a call.
fn read_input(host: Host) -> Result<(String, Option<(Report, Heading)>), Failure> {
    let mut input = String::new();
    io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_string(&mut input).map_err(unreadable)?;
    let report = Heading::of_report(host, &input);
    Ok((input, report))
}

#[test]
fn a_panic_while_deciding_is_a_refusal() {
    let crashed = within(Instant::now(), hosts::HOST_TIMEOUT, || panic!("a bug"));
    let decided = as_refusal(crashed, hosts::HOST_TIMEOUT);
    assert_eq!(decided, Err("Not run: harness failed while it decided this call.".into()));
}
