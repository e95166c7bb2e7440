//! One process. Started again, it does its unfinished batch over.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use agent_boundary::gateway::{
    Barrier, Finding, Gateway, Run, RunOptions, Stopped, StoppedKind, Tool,
};
use agent_boundary::harness::{Boundary, Call, Verdict};
use serde_json::json;

use crate::{BATCH, Ledger, Site, WORKERS, is_gated};

const THREADS: u64 = 8;
/// It also sends this many tickets of the next batch, which another process is at.
const OVERLAP: u64 = 4;

pub fn run(site: &Site, number: u64) -> ExitCode {
    let rules = Boundary::new().try_rule("gated", |call| {
        Ok(if is_gated(call.arg("ticket")?) { Verdict::ask("large") } else { Verdict::Allow })
    });
    let (ledger, receiver) = (site.ledger(), site.folder.join("ledger"));
    // A worker that Postgres takes for dead may only be slow, so "absent" needs its process to be gone.
    let gateway =
        Gateway::new(rules, site.journal()).tool("pay", Tool::write().fenced().key(["ticket"]));
    let gateway = gateway.reconciler(Duration::from_secs(60), move |entry| {
        let ticket = format!(" {} ", entry.call().args()["ticket"]);
        let lines = || {
            BufReader::new(File::open(&receiver).unwrap())
                .lines()
                .map(Result::unwrap)
                .filter(|line| line.contains(&ticket))
        };
        let is_alive = |line: String| {
            Some(
                std::path::Path::new("/proc")
                    .join(line.strip_prefix(&format!("preparing{ticket}"))?)
                    .exists(),
            )
        };
        let may_land = lines().filter_map(is_alive).last().unwrap_or(false);
        match lines().any(|line| line.starts_with(&format!("effect{ticket}"))) {
            true => Finding::Committed(Some("paid".into())),
            false if may_land => Finding::Unavailable("its sender is alive".into()),
            false => Finding::Absent,
        }
    });
    let mut progress = File::options()
        .create(true)
        .append(true)
        .open(site.folder.join(number.to_string()))
        .unwrap();
    for batch in
        (site.progress(number) * WORKERS + number..site.tickets / BATCH).step_by(WORKERS as usize)
    {
        let options = RunOptions::new(format!("batch-{batch}")).barrier(Barrier::PerAction);
        let run = std::iter::repeat_with(|| {
            gateway.open(options.clone(), "agent").wait().inspect_err(|_| rest())
        })
        .flatten()
        .next()
        .unwrap();
        let tickets = batch * BATCH..site.tickets.min((batch + 1) * BATCH + OVERLAP);
        thread::scope(|scope| {
            for lane in 0..THREADS {
                let (own, run, ledger) =
                    (tickets.clone().filter(move |ticket| ticket % THREADS == lane), &run, &ledger);
                scope.spawn(move || own.for_each(|ticket| pay(run, ledger, (batch, ticket))));
            }
        });
        progress.write_all(b".").unwrap();
    }
    ExitCode::SUCCESS
}

fn pay(run: &Run, ledger: &Ledger, (batch, ticket): (u64, u64)) {
    loop {
        let outcome = run.run(Call::new("pay", json!({"ticket": ticket})), |action| {
            ledger.add(format!("preparing {ticket} {}", std::process::id()));
            let token = action.commit().wait()?;
            ledger.add(format!("effect {ticket} {batch} {}", token.id()));
            Ok::<_, Stopped>("paid".to_owned())
        });
        match outcome {
            Ok(paid) => return paid.map(|_| ledger.add(format!("told-paid {ticket}"))).unwrap(),
            Err(stopped) if stopped.is_open() => {
                if matches!(
                    stopped.kind(),
                    StoppedKind::Unavailable | StoppedKind::Unrecorded | StoppedKind::Unknown
                ) {
                    ledger.add(format!("met-{:?} {ticket}", stopped.kind()));
                }
                rest();
            }
            Err(stopped) => {
                return assert!(
                    matches!(stopped.kind(), StoppedKind::Rejected | StoppedKind::Cancelled),
                    "{stopped}"
                );
            }
        }
    }
}

fn rest() {
    thread::sleep(Duration::from_millis(50));
}
