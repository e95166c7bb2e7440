//! Judges the soak from the ledger, whose lines are explained in `main.rs`.
//!
//! The journal is under test, so it is not trusted to say what happened. It is only checked for
//! still having what it acknowledged or showed, and for a replay that changes nothing.
//!
//! Each check adds its faults as `WHAT: KIND`, and the report has the first of each kind.

mod budgets;
mod payments;
mod receipts;
mod replay;
mod tenants;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{Write, stdout};
use std::process::ExitCode;

use agent_boundary::gateway::Head;

use crate::{Config, OUTAGES};

/// One line of the ledger.
struct Line<'a> {
    text: &'a str,
    kind: &'a str,
    /// A ticket, a batch or a tenant, depending on the kind.
    number: u64,
}

impl<'a> Line<'a> {
    fn parse(text: &'a str) -> Self {
        let mut words = text.split(' ');
        Self { text, kind: words.next().unwrap(), number: words.next().unwrap().parse().unwrap() }
    }

    /// The words after the number.
    fn rest(&self) -> Vec<&'a str> {
        self.text.split(' ').skip(2).collect()
    }
}

/// For each kind of line, the numbers that have had such a line.
#[derive(Default)]
struct Seen<'a>(BTreeMap<&'a str, HashSet<u64>>);

impl<'a> Seen<'a> {
    fn add(&mut self, line: &Line<'a>) {
        self.0.entry(line.kind).or_default().insert(line.number);
    }

    fn has(&self, kind: &str, number: u64) -> bool {
        self.0.get(kind).is_some_and(|numbers| numbers.contains(&number))
    }

    fn count(&self, kind: &str) -> usize {
        self.0.get(kind).map_or(0, HashSet::len)
    }
}

/// `faults` are those that were found before.
pub fn run(
    config: &Config,
    followed: &[(u64, u64)],
    head: Result<Head, String>,
    disk_was_full: bool,
    mut faults: Vec<String>,
) -> ExitCode {
    let text = fs::read_to_string(config.folder.join("ledger")).unwrap();
    let lines: Vec<_> = text.lines().map(Line::parse).collect();
    let seen = payments::check(config, &lines, &mut faults);
    budgets::check(config, &seen, &mut faults);
    let tenant_of_action = tenants::check(&lines, &mut faults);
    receipts::check_follower(followed, head, &mut faults);
    receipts::check_logs(config, &lines, &tenant_of_action, followed, &mut faults);
    let replayed = replay::check(config, &mut faults);

    let needed = ["did-approve", "did-reject", "did-cancel", "told-Denied", "met-Running"];
    let untried = needed.into_iter().filter(|kind| seen.count(kind) == 0);
    faults.extend(untried.map(|kind| format!("{kind}: never tried")));
    let outages: usize = OUTAGES.into_iter().map(|kind| seen.count(kind)).sum();
    faults.extend((disk_was_full && outages == 0).then(|| "the full disk: never met".into()));

    // The exit status gives the verdict, also if nobody reads the report.
    let _ = writeln!(
        stdout(),
        "{} tickets: {} paid, {} approved, {} rejected, {} over budget, {} met another caller, {} runs cancelled, {} looked up, {outages} met an unavailable journal; {} receipts followed; {replayed} calls replayed; {} faults",
        config.tickets,
        seen.count("effect"),
        seen.count("did-approve"),
        seen.count("did-reject"),
        seen.count("told-Denied"),
        seen.count("met-Running"),
        seen.count("did-cancel"),
        seen.count("looked-up"),
        followed.len(),
        faults.len()
    );
    let mut shown = HashSet::new();
    let first_of_each_kind = faults.iter().filter(|fault| shown.insert(fault.rsplit(": ").next()));
    for fault in first_of_each_kind {
        let _ = writeln!(stdout(), "{fault}");
    }
    if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
