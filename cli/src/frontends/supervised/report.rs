//! Prints the state of a run, and what the user can do next.

use std::io::{self, Write};

use agent_boundary::gateway::{Entry, Progress, Status};
use agent_boundary::harness::visible;
use serde_json::{Map, Value, json};

use crate::support::approver::display::{EntryView, describe};
use crate::support::output::terminal_safe;
use crate::support::{Failure, GlobalOptions, gateways, tenants};

/// Returns whether the run is done.
pub(crate) fn report(status: &Status, global: &GlobalOptions) -> Result<bool, Failure> {
    report_with_labels(status, None, global)
}

/// The same for a caller that has read the run's labels.
pub(crate) fn report_with_labels(
    status: &Status,
    labels: Option<&[String]>,
    global: &GlobalOptions,
) -> Result<bool, Failure> {
    let Status { run, progress, used, is_ready, .. } = status;
    let is_done = matches!(progress, Progress::Done { .. });
    if global.json {
        let fields = status_json(status, labels);
        return Ok(
            writeln!(io::stdout(), "{}", terminal_safe(&Value::from(fields))).map(|()| is_done)?
        );
    }
    let (name, harness) = (visible(run), tenants::harness(&status.tenant));
    let out = &mut io::stdout();
    let next = match progress {
        Progress::Done { answer } => answer
            .lines()
            .map(|line| line.split('\t').map(visible).collect::<Vec<_>>().join("\t") + "\n")
            .collect(),
        _ if *is_ready || matches!(progress, Progress::Failed { .. }) => {
            format!("`{harness} resume {name}` goes on, and takes other options.\n")
        }
        Progress::Pending { .. } => {
            format!("Answer here or in `{harness} ui`, then `{harness} resume {name}`.\n")
        }
        _ => String::new(),
    };
    let cost = if used.cost > 0.0 { format!(", cost {:.4}", used.cost) } else { String::new() };
    writeln!(
        out,
        "{name}{}: {progress} (steps {}, calls {}, tokens {}{cost})",
        tenants::suffix(&status.tenant),
        used.steps,
        used.calls,
        used.tokens
    )?;
    if let Some(labels @ [_, ..]) = labels {
        writeln!(out, "  labels: {}", visible(&labels.join(", ")))?;
    }
    if let (Progress::Pending { actions }, false) = (progress, is_ready) {
        let actions = actions.clone();
        let own = move |entry: Entry| actions.iter().any(|id| id == entry.id()).then_some(entry);
        for entry in gateways::for_approver(global)?.map_inbox(own).wait()?.iter().flatten() {
            describe(&mut anstream::stdout(), &EntryView::of(entry), "", None)?;
        }
    }
    Ok(write!(out, "{next}").map(|()| is_done)?)
}

/// The fields of a run's line under `--json`.
pub(crate) fn status_json(status: &Status, labels: Option<&[String]>) -> Map<String, Value> {
    let Status { run, progress, used, is_ready, .. } = status;
    let mut fields = json!(progress).as_object().cloned().unwrap_or_default();
    fields.extend([
        ("run".into(), json!(run)),
        ("used".into(), json!(used)),
        ("ready".into(), json!(is_ready)),
    ]);
    fields.extend(labels.map(|labels| ("labels".into(), json!(labels))));
    tenants::add_key(&mut fields, &status.tenant);
    fields
}
