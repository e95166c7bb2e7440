//! `harness undo`: puts back the files that a run's calls changed.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use agent_boundary::harness::visible;
use agent_boundary::policy::Loader;
use rustix::termios::{QueueSelector, tcflush};
use serde_json::{Value, json};

use crate::support::output::terminal_safe;
use crate::support::undo::Recorder;
use crate::support::undo::display::{self, count, deed, remedy};
use crate::support::undo::history::Record;
use crate::support::undo::plan::{Plan, Request};
use crate::support::{Failure, GlobalOptions};

const EXAMPLES: &str = "Examples:
  harness undo                    the latest run in this project
  harness undo --to 3fa9c1d2      from that call on; `harness changes` shows the ids
  harness undo undo:12            takes an undo back

Exit status: 0 all is as it was; 1 nothing was done, or some file is not as it was.";

/// How many lines a list of files may have.
const LINES: usize = 30;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The run. By default the latest in this project
    run: Option<String>,
    /// Undo only this call and those after it. The start of its id is enough
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    to: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Also put back the files that somebody else has changed since. Their changes are recorded first
    #[arg(long)]
    force: bool,
    /// Also undo what changed between the calls and after them, such as by a background process or by you
    #[arg(long)]
    all: bool,
    /// Undo nothing. Copy a large project now, so that an agent's first call need not wait for that
    #[arg(long, conflicts_with_all = ["run", "to", "force", "all"])]
    prepare: bool,
}

/// Returns whether everything is as it was.
pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<bool, Failure> {
    if options.prepare {
        return prepare(global).map(|()| true);
    }
    let to = options.to.as_deref();
    let (record, run) = Record::with_run(options.run.as_deref(), to, global)?;
    let request = Request { run: &run, to, force: options.force, all: options.all };
    record.finish_interrupted()?;
    let mut plan = record.plan(&request)?;
    let (project, out) = (&record.store.project, &mut io::stdout());
    let mut undo = None;
    if !global.json {
        show(out, &record, &run, &plan, &global.harness())?;
    }
    let is_wanted = !plan.steps.is_empty() && (options.yes || !global.json && is_confirmed()?);
    if is_wanted {
        let planned: Vec<_> = plan.left.keys().cloned().collect();
        let name = undo.insert(record.undo(&request, &mut plan)?);
        if !global.json {
            let failed = plan.left.iter().filter(|(path, _)| planned.binary_search(path).is_err());
            for (path, left) in failed {
                writeln!(out, "{}", left_line(project, path, &left.why))?;
            }
            let done = count(plan.steps.len(), "path");
            writeln!(out, "Put back {done}. `{} undo {name}` takes this back.", global.harness())?;
        }
    } else if !plan.steps.is_empty() && !global.json {
        writeln!(out, "Nothing was changed. To go ahead without being asked, give --yes.")?;
    }
    if global.json {
        writeln!(out, "{}", terminal_safe(&to_json(project, &run, &plan, undo)))?;
    }
    Ok((is_wanted || plan.steps.is_empty()) && plan.left.is_empty())
}

fn prepare(global: &GlobalOptions) -> Result<(), Failure> {
    let policy = global.load_policy(Loader::default())?;
    let off = || Failure::Input("the policy has no `[undo]`, so nothing is recorded".into());
    let run = crate::support::gateways::new_run_name("prepare");
    Recorder::open(&policy, global)?.ok_or_else(off)?.prepare(&run)?;
    let project = policy.project().to_string_lossy();
    Ok(global.print(&json!({"project": project}), &format!("{project} is recorded."))?)
}

fn show(
    out: &mut impl Write,
    record: &Record,
    run: &str,
    plan: &Plan,
    harness: &str,
) -> Result<(), Failure> {
    let (project, name) = (&record.store.project, visible(run));
    if plan.steps.is_empty() {
        let hint = match (record.undone_by(run)?, record.other_run(run)?) {
            (Some(undo), _) => format!(" `{harness} undo {undo}` takes its last undo back."),
            (None, Some(other)) => format!(" Another run that changed files is {other}."),
            (None, None) => String::new(),
        };
        writeln!(out, "There is nothing to undo of {name}.{}", visible(&hint))?;
    } else {
        writeln!(out, "To undo {name} in {}:", visible(&project.to_string_lossy()))?;
    }
    for line in display::lines(project, plan.steps.values(), remedy, LINES) {
        writeln!(out, "  {line}")?;
    }
    if !plan.left.is_empty() {
        let hint = match plan.left.values().any(|left| left.is_conflict) {
            true => " (--force overwrites others' changes, and records them first)",
            false => "",
        };
        writeln!(out, "Not as it was{hint}:")?;
    }
    for (path, left) in plan.left.iter().take(LINES) {
        writeln!(out, "  {}", left_line(project, path, &left.why))?;
    }
    if plan.left.len() > LINES {
        writeln!(out, "  and {} more, which --json lists", plan.left.len() - LINES)?;
    }
    if !plan.others.is_empty() {
        writeln!(out, "Left, because no call of this run did it (--all undoes this too):")?;
    }
    for line in display::lines(project, &plan.others, deed, LINES / 3) {
        writeln!(out, "  {line}")?;
    }
    if plan.is_running {
        writeln!(out, "A call of this run is still under way, and may change more.")?;
    }
    Ok(())
}

fn left_line(project: &Path, path: &Path, why: &str) -> String {
    visible(&format!("{} {why}", display::name(project, path)))
}

/// A "yes" in a pipe, or one that was typed ahead, was not an answer to what is shown.
fn is_confirmed() -> io::Result<bool> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Ok(false);
    }
    tcflush(io::stdin(), QueueSelector::IFlush)?;
    write!(io::stdout(), "Go ahead? [y/N] ")?;
    io::stdout().flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

fn to_json(project: &Path, run: &str, plan: &Plan, undo: Option<String>) -> Value {
    let steps = plan.steps.values().map(|step| display::to_json(project, step, remedy(step)));
    let others = plan.others.iter().map(|change| display::to_json(project, change, deed(change)));
    let left = plan.left.iter().map(|(path, left)| {
        json!({"path": display::name(project, path), "why": left.why, "conflict": left.is_conflict})
    });
    json!({
        "run": run, "project": project.to_string_lossy(), "done": undo.is_some(), "undo": undo,
        "files": Value::from_iter(steps), "left": Value::from_iter(left),
        "others": Value::from_iter(others),
    })
}
