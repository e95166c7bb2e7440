//! `harness status`: shows what a coding agent's run did, what was refused and what waits, and the
//! state of supervised runs.

use std::io::{self, Write};

use agent_boundary::gateway::{Entry, Gateway, Status};
use agent_boundary::harness::visible;
use agent_boundary::policy::{Loader, Policy};
use serde_json::{Value, json};

use crate::frontends::hook::recording;
use crate::frontends::supervised::report::{report_with_labels, status_json};
use crate::support::activity::{Activity, Decided, Observed};
use crate::support::notes::SERVERS_OF_RUNS;
use crate::support::output::{gist, shortened, terminal_safe, time};
use crate::support::undo::display::{self, count, deed};
use crate::support::undo::history::Record;
use crate::support::undo::state::Change;
use crate::support::{Failure, GlobalOptions, gateways, observing, tenants};

/// How many lines each list may have, so that all of them fit on one screen.
const LINES: usize = 8;

pub(crate) fn run(run: Option<&str>, global: &GlobalOptions) -> Result<(), Failure> {
    let policy = global.load_policy(Loader::default()).ok();
    let latest = if run.is_none() { latest_hook_run(policy.as_ref(), global) } else { None };
    let gateway = global.remote.refuse("status").and_then(|()| gateways::for_approver(global));
    let on_server = run
        .or(latest.as_deref())
        .and_then(|run| Some((run, SERVERS_OF_RUNS.of(global.tenant_name()).read(run)?)));
    if let Some((name, server)) = &on_server {
        report_run_on_server(name, server, global)?;
        // Somebody who works through a server need not have a journal.
        if run.is_some() || gateway.is_err() {
            return Ok(());
        }
    }
    let gateway = gateway?;
    let observes = match &policy {
        Some(policy) => report_mode(policy, global)?,
        None => false,
    };
    let found = match run {
        Some(run) => vec![gateway.status(run).wait()?],
        None => {
            let latest = latest.as_ref().filter(|_| on_server.is_none());
            let latest = latest.and_then(|run| gateway.status(run).wait().ok());
            latest.into_iter().chain(gateway.unfinished().wait()?).collect()
        }
    };
    if found.is_empty() && on_server.is_none() && !global.json {
        writeln!(io::stdout(), "No run is unfinished.")?;
    }
    for status in &found {
        let gateway = gateway.clone().tenant(&status.tenant);
        let global = &global.in_tenant(&status.tenant);
        let labels = gateway.labels_of(&status.run).wait()?;
        if status.scope.starts_with("hook ") {
            report_hook_run(&gateway, status, &labels, global)?;
        } else {
            // Reading the receipts of every unfinished run takes time, so it needs a reason.
            let activity = match observes || run.is_some() {
                true => Activity::of(&gateway, &status.run)?,
                false => Activity::default(),
            };
            report_other_run(status, &labels, &activity, global)?;
        }
    }
    Ok(())
}

/// Says what the policy only observes, and returns whether there is anything of the kind.
fn report_mode(policy: &Policy, global: &GlobalOptions) -> io::Result<bool> {
    let notice = policy.only_observes().then(|| observing::NOTICE.into());
    let Some(text) = notice.or_else(|| observing::of_rules(policy)) else { return Ok(false) };
    match global.json {
        // Each line on stdout is a run.
        true => observing::warn(policy),
        false => writeln!(io::stdout(), "{text}\n")?,
    }
    Ok(true)
}

fn report_other_run(
    status: &Status,
    labels: &[String],
    activity: &Activity,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let (observed, out) = (activity.observed(), &mut io::stdout());
    if global.json {
        let mut fields = status_json(status, Some(labels));
        fields.extend(observed_json(&observed));
        return Ok(writeln!(out, "{}", terminal_safe(&fields.into()))?);
    }
    report_with_labels(status, Some(labels), global)?;
    Ok(write_observed(out, &observed, &global.harness())?)
}

fn latest_hook_run(policy: Option<&Policy>, global: &GlobalOptions) -> Option<String> {
    match policy {
        Some(policy) => recording::latest_run(policy, global),
        // A call may have deleted the policy.
        None => Some(Record::with_run(None, None, global).ok()?.1),
    }
}

/// Only the changed files of such a run are known on this machine.
fn report_run_on_server(run: &str, server: &str, global: &GlobalOptions) -> Result<(), Failure> {
    let (files, out) = (ChangedFiles::of(run, global)?, &mut io::stdout());
    if global.json {
        let json =
            json!({"run": run, "server": server, "files": files.as_ref().map(ChangedFiles::json)});
        return Ok(writeln!(out, "{}", terminal_safe(&json))?);
    }
    let text = format!(
        "{run}: its calls are on {server}, whose page shows what ran, was refused and waits"
    );
    writeln!(out, "{}", visible(&text))?;
    files.map_or(Ok(()), |files| files.write(out, run, global))
}

/// What a run has done to the files, according to its undo record.
struct ChangedFiles {
    record: Record,
    changes: Vec<Change>,
}

impl ChangedFiles {
    fn of(run: &str, global: &GlobalOptions) -> Result<Option<Self>, Failure> {
        let Some(record) = Record::find(Some(run), global)? else { return Ok(None) };
        let changes = display::net(record.calls(run)?.iter().flat_map(|call| &call.changes));
        Ok(Some(Self { record, changes }))
    }

    fn json(&self) -> Value {
        let project = &self.record.store.project;
        self.changes.iter().map(|it| display::to_json(project, it, deed(it))).collect()
    }

    fn write(
        &self,
        out: &mut impl Write,
        run: &str,
        global: &GlobalOptions,
    ) -> Result<(), Failure> {
        let harness = global.harness();
        let heading = match self.record.undone_by(run)? {
            Some(undo) => format!("Changed (since undone, in whole or in part, by {undo}):"),
            None => format!(
                "Changed (`{harness} changes` shows by which call, `{harness} undo` takes it back):"
            ),
        };
        let lines = display::lines(&self.record.store.project, &self.changes, deed, LINES);
        Ok(write_list(out, &heading, lines)?)
    }
}

fn report_hook_run(
    gateway: &Gateway,
    status: &Status,
    labels: &[String],
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let run = &status.run;
    let activity = Activity::of(gateway, run)?;
    let refused: Vec<_> = activity.calls.iter().filter(|call| call.was_refused()).collect();
    let ran: Vec<_> = activity.calls.iter().filter(|call| call.went_ahead()).collect();
    let observed = activity.observed();
    let waiting = waiting_in(gateway, run)?;
    let files = ChangedFiles::of(run, global)?;
    let out = &mut io::stdout();

    if global.json {
        let refusal = |Decided { action, tool, gist, rule, reason, .. }: &&Decided| json!({"action": action, "tool": tool, "call": gist, "rule": rule, "reason": reason});
        let mut fields = status_json(status, Some(labels));
        fields.extend([
            ("ran".into(), json!(ran.len())),
            ("files".into(), json!(files.as_ref().map(ChangedFiles::json))),
            ("refused".into(), refused.iter().map(refusal).collect()),
            ("waiting".into(), json!(waiting)),
        ]);
        fields.extend(observed_json(&observed));
        return Ok(writeln!(out, "{}", terminal_safe(&fields.into()))?);
    }

    let harness = global.harness();
    // A conversation can be resumed, so its run stays open in the journal after the host has quit.
    let progress = Some(format!("{}, ", status.progress)).filter(|it| it != "open, ");
    let of_which = match observed.len() {
        0 => String::new(),
        calls => format!(" ({calls} would have been stopped)"),
    };
    writeln!(
        out,
        "{}: {}last active {}\n  {} ran{of_which}, {} refused, {} waiting",
        visible(run) + &tenants::suffix(&status.tenant),
        progress.unwrap_or_default(),
        time(activity.last_at),
        count(ran.len(), "call"),
        refused.len(),
        waiting.len(),
    )?;
    if !labels.is_empty() {
        writeln!(out, "  labels: {}", visible(&labels.join(", ")))?;
    }
    let latest = ran.iter().rev().take(3).rev();
    write_list(
        out,
        &format!("Latest calls (`{harness} log` has all):"),
        latest.map(|call| brief(&call.title())),
    )?;
    files.map_or(Ok(()), |files| files.write(out, run, global))?;
    write_observed(out, &observed, &harness)?;
    write_list(out, "Refused:", refusal_lines(&refused, &harness))?;
    let heading =
        &format!("Waits for you (`{harness} pending` shows all of each, and how to answer):");
    let more = (waiting.len() > LINES).then(|| format!("and {} more", waiting.len() - LINES));
    let line =
        |it: &Waiting| format!("{}  {}", it.action, brief(&format!("{} {}", it.tool, it.call)));
    Ok(write_list(out, heading, waiting.iter().take(LINES).map(line).chain(more))?)
}

#[derive(serde::Serialize)]
struct Waiting {
    action: String,
    tool: String,
    call: String,
}

fn waiting_in(gateway: &Gateway, run: &str) -> Result<Vec<Waiting>, Failure> {
    let run = run.to_owned();
    let own = move |entry: Entry| {
        let (action, call) = (entry.id().into(), entry.call());
        (entry.run() == run).then(|| Waiting {
            action,
            tool: call.name().into(),
            call: gist(call.args()),
        })
    };
    Ok(gateway.map_inbox(own).wait()?.into_iter().flatten().collect())
}

/// The key `observed` of a run, if it has such calls.
fn observed_json(observed: &[(&Decided, &Observed)]) -> Option<(String, Value)> {
    let one = |(call, it): &(&Decided, &Observed)| json!({"action": call.action, "tool": call.tool, "call": call.gist, "observed": it.decision, "rule": it.rule, "reason": it.reason});
    (!observed.is_empty()).then(|| ("observed".into(), observed.iter().map(one).collect()))
}

fn write_observed(
    out: &mut impl Write,
    observed: &[(&Decided, &Observed)],
    harness: &str,
) -> io::Result<()> {
    let line = |(call, it): &(&Decided, &Observed)| {
        format!("{:4}  {}  [{}]", it.decision, brief(&call.title()), visible(&it.rule))
    };
    let lines = latest_lines(observed.iter().map(line), harness, "observed");
    write_list(out, "Ran, but would have been stopped:", lines)
}

fn refusal_lines(refused: &[&Decided], harness: &str) -> Vec<String> {
    let line = |call: &&Decided| {
        let rule = visible(call.rule.as_ref().unwrap_or(&call.state));
        format!("{}  [{rule}]", brief(&call.title()))
    };
    latest_lines(refused.iter().map(line), harness, "deny")
}

/// The last of these lines. One that came again and again, as a refused connection does, is counted.
/// `decision` is the filter with which `harness log` shows the others.
fn latest_lines(
    lines: impl DoubleEndedIterator<Item = String>,
    harness: &str,
    decision: &str,
) -> Vec<String> {
    let mut times = indexmap::IndexMap::<_, usize>::new();
    for line in lines.rev() {
        *times.entry(line).or_default() += 1;
    }
    let line = |(text, times): (&String, &usize)| match times {
        1 => text.clone(),
        _ => format!("{text} {times} times"),
    };
    let earlier = times.len().saturating_sub(LINES);
    let earlier =
        (earlier > 0).then(|| format!("{earlier} earlier: `{harness} log --decision {decision}`"));
    earlier.into_iter().chain(times.iter().take(LINES).rev().map(line)).collect()
}

fn brief(text: &str) -> String {
    shortened(text, 90)
}

/// Writes nothing if there are no lines.
fn write_list(
    out: &mut impl Write,
    heading: &str,
    lines: impl IntoIterator<Item = String>,
) -> io::Result<()> {
    for (index, line) in lines.into_iter().enumerate() {
        if index == 0 {
            writeln!(out, "{heading}")?;
        }
        writeln!(out, "  {line}")?;
    }
    Ok(())
}
