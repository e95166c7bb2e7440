//! `harness replay`: shows which of the journal's calls the policy would decide otherwise.

mod changes;
mod report;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use agent_boundary::policy::Loader;
use serde_json::json;

use crate::support::output::{decision_name, terminal_safe};
use crate::support::proof::reports::make_way_for;
use crate::support::replay::{self, Selection};
use crate::support::{Failure, GlobalOptions, tenants};
use changes::Changes;
use report::Report;

const EXAMPLES: &str = r#"Examples:
  harness replay --since 7d --policy stricter.toml
  harness replay --since 7d --out reports

Exit status: 0 nothing would change; 1 something would; 2 bad usage or input."#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Write the report as Markdown into this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

/// Returns whether nothing would change.
pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<bool, Failure> {
    let markdown = options.out.as_ref().map(|folder| folder.join("replay.md"));
    markdown.iter().try_for_each(|file| make_way_for(file))?;
    let policy = global.load_policy(Loader::default())?;
    let (mut changes, mut out) = (Changes::default(), BufWriter::new(io::stdout()));
    let summary = replay::replay(global, &options.selection, policy.text(), |call, _| {
        let Ok(now) = &call.now else { return Ok(()) };
        changes.add(call, now);
        if global.json && now.decision != call.was.decision {
            let line = json!({
                "action": call.action,
                "tool": call.call.name(),
                "was": decision_name(call.was.decision),
                "now": decision_name(now.decision),
                "rule": changes::deciding_rule(&call.was, now),
                "run": call.run,
                "args": changes::without_keys(call.call.args()),
            });
            writeln!(out, "{}", terminal_safe(&tenants::with_key(line, &call.tenant)))?;
        }
        Ok(())
    });
    // A damaged journal is no answer to "would anything change?", so it must not get that status.
    let summary = summary.map_err(|failure| match failure {
        Failure::Refused(why) => Failure::Input(why),
        other => other,
    })?;
    let report = Report::new(&changes, &summary);
    match global.json {
        true => writeln!(io::stderr(), "{}", report.closing_lines().join("\n"))?,
        false => write!(out, "{}", report.as_text())?,
    }
    out.flush()?;
    if let Some(file) = &markdown {
        std::fs::write(file, report.as_markdown()).map_err(|error| Failure::about(file, error))?;
    }
    Ok(changes.count_enforced() == 0)
}
