//! Sixteen processes pay numbered tickets while they are killed and their disk fills up.
//! `run` sets it up. Usage: soak JOURNAL FOLDER TICKETS KILLS [FILLER]

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a failure here is the finding")]

mod audit;
mod worker;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

use agent_boundary::gateway::{Gateway, Journal, State};
use agent_boundary::harness::Boundary;

const WORKERS: u64 = 16;
/// The tickets of one run.
const BATCH: u64 = 200;
const FULL_DISKS: u64 = 5;

struct Site {
    journal: String,
    /// For the ledger, on another disk than the journal.
    folder: PathBuf,
    tickets: u64,
}

impl Site {
    fn journal(&self) -> Journal {
        match self.journal.contains("://") {
            true => Journal::postgres(&self.journal).lease(Duration::from_secs(2)),
            false => Journal::sqlite(&self.journal),
        }
    }

    fn ledger(&self) -> Ledger {
        Ledger(File::options().create(true).append(true).open(self.folder.join("ledger")).unwrap())
    }

    /// How many batches this worker has finished.
    fn progress(&self, worker: u64) -> u64 {
        fs::metadata(self.folder.join(worker.to_string())).map_or(0, |file| file.len())
    }
}

struct Ledger(File);

impl Ledger {
    /// One write, so that the file's order is the order of events.
    fn add(&self, line: String) {
        (&self.0).write_all((line + "\n").as_bytes()).unwrap();
    }
}

fn is_gated(ticket: u64) -> bool {
    ticket % 100 == 50
}

fn main() -> ExitCode {
    let words: Vec<_> = env::args().skip(1).collect();
    let site = Site {
        journal: words[0].clone(),
        folder: words[1].clone().into(),
        tickets: words[2].parse().unwrap(),
    };
    if let Ok(number) = env::var("SOAK_WORKER") {
        return worker::run(&site, number.parse().unwrap());
    }
    let (desk, since, is_over) =
        (Gateway::new(Boundary::new(), site.journal()), Instant::now(), AtomicBool::new(false));
    desk.pending().wait().unwrap();
    let faults = thread::scope(|scope| {
        scope.spawn(|| answer(&site, &desk, &is_over));
        let faults =
            supervise(&site, &words, words[3].parse().unwrap(), words.get(4).map(Path::new));
        is_over.store(true, SeqCst);
        faults
    });
    println!("{faults}, in {:.0} s", since.elapsed().as_secs_f64());
    audit::run(&site, &desk, words.len() > 4)
}

/// Faults are spread over the work, so that they all come however fast it goes.
fn supervise(site: &Site, words: &[String], kills: u64, filler: Option<&Path>) -> String {
    let start = |number: u64| {
        Command::new(env::current_exe().unwrap())
            .args(words)
            .env("SOAK_WORKER", number.to_string())
            .spawn()
            .unwrap()
    };
    let mut workers: Vec<(u64, Child)> =
        (0..WORKERS).map(|number| (number, start(number))).collect();
    let (mut killed, mut filled, mut memory) = (0, 0, Vec::new());
    while !workers.is_empty() {
        let done = (0..WORKERS).map(|worker| site.progress(worker) * BATCH).sum::<u64>() as f64
            / site.tickets as f64;
        // The first is spared, so that its memory shows any growth.
        let victim = fastrand::usize(..workers.len());
        if killed < kills && killed as f64 <= kills as f64 * done * 1.2 && workers[victim].0 != 0 {
            let (number, process) = &mut workers[victim];
            process.kill().unwrap();
            killed += u64::from(!process.wait().unwrap().success());
            *process = start(*number);
        }
        if let Some(filler) = filler.filter(|_| {
            filled < FULL_DISKS && (filled + 1) as f64 <= done * (FULL_DISKS + 2) as f64
        }) {
            fill(filler);
            filled += 1;
        }
        if let Some((0, spared)) = workers.first() {
            let status = fs::read_to_string(format!("/proc/{}/status", spared.id())).unwrap();
            let kilobytes = status.lines().find_map(|line| {
                line.strip_prefix("VmRSS:")?.trim_end_matches("kB").trim().parse::<f64>().ok()
            });
            memory.extend(kilobytes.map(|kilobytes| kilobytes / 1000.0));
        }
        workers.retain_mut(|(_, process)| {
            process.try_wait().unwrap().inspect(|ended| assert!(ended.success())).is_none()
        });
        thread::sleep(Duration::from_millis(fastrand::u64(5..40)));
    }
    assert_eq!(killed, kills, "the work ended before the kills did");
    let at = |tenths: usize| memory[(memory.len() - 1) * tenths / 10];
    assert!(at(9) < at(3) * 1.5, "memory grew from {} to {} MB", at(3), at(9));
    let disk = if filler.is_some() {
        format!("{filled} full disks")
    } else {
        "the full disk was SKIPPED".into()
    };
    format!(
        "{killed} kills, {disk}; a worker had {:.1} MB after 30% of its time and {:.1} MB after 90%",
        at(3),
        at(9)
    )
}

/// Takes all the space that is left, for three seconds.
fn fill(filler: &Path) {
    let (mut size, mut step) = (0u64, 1 << 36);
    File::create(filler).unwrap();
    while step >= 4096 {
        let mut grow = Command::new("fallocate");
        match grow
            .args(["-o", &size.to_string(), "-l", &step.to_string()])
            .arg(filler)
            .output()
            .unwrap()
            .status
            .success()
        {
            true => size += step,
            false => step /= 16,
        }
    }
    thread::sleep(Duration::from_secs(3));
    fs::remove_file(filler).unwrap();
}

/// The person. What they mean to do goes into the ledger first, and what was acknowledged afterwards.
fn answer(site: &Site, desk: &Gateway, is_over: &AtomicBool) {
    let (ledger, mut cancelled) = (site.ledger(), 0);
    while !is_over.load(SeqCst) {
        for entry in desk
            .pending()
            .wait()
            .unwrap_or_default()
            .iter()
            .filter(|entry| entry.state() == State::Pending)
        {
            let ticket: u64 = entry.call().arg("ticket").unwrap();
            let verb = if ticket % 300 == 50 { "reject" } else { "approve" };
            ledger.add(format!("will-{verb} {ticket}"));
            let answered = if verb == "reject" {
                desk.reject(entry, "person", "")
            } else {
                desk.approve(entry, "person")
            };
            answered
                .wait()
                .into_iter()
                .for_each(|()| ledger.add(format!("did-{verb} {ticket} {}", entry.id())));
        }
        let worker = fastrand::u64(..WORKERS);
        let batch = site.progress(worker) * WORKERS + worker;
        if cancelled * 25 <= batch {
            ledger.add(format!("will-cancel {batch}"));
            if let Ok(too_late) = desk.cancel(&format!("batch-{batch}"), "person").wait() {
                ledger.add(format!(
                    "did-cancel {batch}{}",
                    String::from_iter(too_late.iter().map(|entry| format!(" {}", entry.id())))
                ));
                cancelled += 1;
            }
        }
        thread::sleep(Duration::from_millis(20));
    }
}
