//! `harness changes`: lists the calls of a run that changed files, each with the files.

use std::io::Write;

use agent_boundary::harness::visible;
use anstyle::Style;
use serde_json::{Value, json};

use crate::support::activity::{Activity, Decided};
use crate::support::output::{terminal_safe, time, write_diff};
use crate::support::undo::display::{self, count, deed};
use crate::support::undo::history::Record;
use crate::support::{Failure, GlobalOptions, gateways};

/// How many lines one call's files may take, without `--diff`.
const LINES: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The run. By default the latest in this project
    run: Option<String>,
    /// Show how each file changed
    #[arg(long)]
    diff: bool,
}

pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    let (record, run) = Record::with_run(options.run.as_deref(), None, global)?;
    // The files are worth showing even if the journal, which has the calls' arguments, is out of reach.
    let activity = gateways::for_approver(global).and_then(|gateway| Activity::of(&gateway, &run));
    let activity = activity.unwrap_or_default();
    let (project, out) = (&record.store.project, &mut anstream::stdout());
    let (bold, mut shown) = (Style::new().bold(), 0);
    for call in record.calls(&run)? {
        let changes = display::net(&call.changes);
        if changes.is_empty() {
            continue;
        }
        shown += 1;
        let diff_of = |change| match options.diff {
            true => record.store.transact(|tx| display::diff(tx, change)),
            false => Ok(None),
        };
        let decided = activity.call(&call.action);
        if global.json {
            let mut files = Vec::new();
            for change in &changes {
                let mut file = display::to_json(project, change, deed(change));
                if let (Some(fields), Some(diff)) = (file.as_object_mut(), diff_of(change)?) {
                    fields.insert("diff".into(), diff.into());
                }
                files.push(file);
            }
            let line: Value = json!({
                "run": run, "action": call.action, "tool": call.tool, "at": call.began,
                "call": decided.map(|decided| &decided.gist), "files": files,
            });
            writeln!(out, "{}", terminal_safe(&line))?;
            continue;
        }
        let title = decided.map_or_else(|| visible(&call.tool), Decided::title);
        writeln!(out, "{bold}{:.8}{bold:#}  {}  {title}", call.action, time(call.began))?;
        let most = if options.diff { usize::MAX } else { LINES };
        for line in display::lines(project, &changes, deed, most) {
            writeln!(out, "  {line}")?;
        }
        for change in &changes {
            write_diff(out, diff_of(change)?.unwrap_or_default().split_terminator('\n'))?;
        }
    }
    let (name, harness) = (visible(&run), global.harness());
    Ok(match (global.json, shown, record.undone_by(&run)?) {
        (true, ..) => Ok(()),
        (_, 0, _) => writeln!(out, "No call of {name} changed a file."),
        (.., Some(undo)) => writeln!(out, "{name} was undone, in whole or in part, by {undo}."),
        (.., None) => writeln!(
            out,
            "{} changed files. `{harness} undo {name}` takes back all, or with --to ID those from one call on.",
            count(shown, "call")
        ),
    }?)
}
