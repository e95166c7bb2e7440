//! Sixteen processes pay numbered tickets while they are killed and their disk fills up.
//! `run` sets it up. Usage: soak JOURNAL FOLDER TICKETS KILLS [FILLER]
//!
//! `SOAK_WITHOUT=key`, `approval` or `token` takes a guard away, and the audit must then fail.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a failure here is the finding")]

mod audit;
mod disk;
mod person;
mod receiver;
mod worker;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::Boundary;

const WORKERS: u64 = 16;
/// The tickets of one run.
const BATCH: u64 = 200;
/// A batch also sends this many tickets of the next, which another process is at.
const OVERLAP: u64 = 4;
/// The kinds of ledger line by which a worker says that the journal failed it.
const OUTAGES: [&str; 2] = ["met-Unavailable", "met-Unrecorded"];

#[derive(Clone)]
struct Site {
    journal: String,
    /// For the ledger, on another disk than the journal.
    folder: PathBuf,
    tickets: u64,
}

impl Site {
    fn is_postgres(&self) -> bool {
        self.journal.contains("://")
    }

    fn journal(&self) -> Journal {
        match self.is_postgres() {
            true => Journal::postgres(&self.journal).lease(Duration::from_secs(2)),
            false => Journal::sqlite(&self.journal),
        }
    }

    fn desk(&self) -> Gateway {
        Gateway::new(Boundary::new(), self.journal())
    }

    /// The batches that send this ticket.
    fn senders(&self, ticket: u64) -> impl Iterator<Item = u64> {
        [ticket / BATCH, ticket.saturating_sub(OVERLAP) / BATCH].into_iter()
    }

    fn ledger(&self) -> Ledger {
        Ledger(File::options().create(true).append(true).open(self.folder.join("ledger")).unwrap())
    }

    /// A file that is made once the batch's cancel is in the ledger.
    fn sign_of_cancel(&self, batch: u64) -> PathBuf {
        self.folder.join(format!("cancelled-{batch}"))
    }

    /// The share of the work. Batches end together, so in a short run the ledger's size says more.
    fn done(&self) -> f64 {
        let finished = (0..WORKERS).map(|worker| self.progress(worker) * BATCH).sum::<u64>();
        let begun = fs::metadata(self.folder.join("ledger")).map_or(0, |file| file.len() / 120);
        finished.max(begun.min(self.tickets * 9 / 10)) as f64 / self.tickets as f64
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

/// Whether the person will cancel it.
fn is_doomed(batch: u64) -> bool {
    batch % 25 == 3
}

fn main() -> ExitCode {
    let words: Vec<_> = env::args().skip(1).collect();
    let site = Site {
        journal: words[0].clone(),
        folder: words[1].clone().into(),
        tickets: words[2].parse().unwrap(),
    };
    match env::var("SOAK_WORKER").map(|number| number.parse().unwrap()) {
        Ok(WORKERS) => person::run(&site),
        Ok(number) => return worker::run(&site, number),
        Err(_) => {}
    }
    let (since, filler) = (Instant::now(), words.get(4).map(Path::new));
    site.desk().pending().wait().unwrap();
    let mut crew = Crew::start(&words);
    let filling = filler.map(|filler| {
        let (site, filler) = (site.clone(), filler.to_owned());
        thread::spawn(move || disk::fill_now_and_then(&site, &filler))
    });
    let (killed, memory) = crew.supervise(&site, words[3].parse().unwrap());
    // The file keeps the greatest length that the log ever had.
    let log = fs::metadata(site.journal.clone() + "-wal").map(|file| file.len() / 1_000_000);
    drop(crew);
    let disk = filling.map_or("the full disk was SKIPPED".into(), |filling| {
        format!("{} full disks", filling.join().unwrap())
    });
    let [early, late] = [3, 9].map(|tenths| memory[(memory.len() - 1) * tenths / 10]);
    let (took, verdict) = (since.elapsed().as_secs(), audit::run(&site, filler.is_some()));
    println!(
        "{killed} kills, {disk}, {took} s; a worker had {early:.1} MB after 30% of its time and {late:.1} MB after 90%"
    );
    assert!(late < early + 3.0, "its memory grew");
    if !site.is_postgres() {
        let megabytes = log.unwrap();
        println!("SQLite's log reached {megabytes} MB");
        assert!(megabytes < 25, "the log grew far past its 16 MB");
    }
    verdict
}

/// The workers by their numbers, then the person.
struct Crew<'a> {
    words: &'a [String],
    processes: Vec<Child>,
}

impl<'a> Crew<'a> {
    fn start(words: &'a [String]) -> Self {
        let mut crew = Self { words, processes: Vec::new() };
        crew.processes = (0..=WORKERS as usize).map(|number| crew.spawn(number)).collect();
        crew
    }

    fn spawn(&self, number: usize) -> Child {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(self.words).env("SOAK_WORKER", number.to_string()).spawn().unwrap()
    }

    fn is_at_work(&mut self, number: usize) -> bool {
        self.processes[number]
            .try_wait()
            .unwrap()
            .inspect(|ended| assert!(ended.success()))
            .is_none()
    }

    /// Kills them all before any starts anew. Returns how many were still at work.
    fn kill(&mut self, numbers: std::ops::Range<usize>) -> u64 {
        let victims: Vec<_> = numbers.filter(|number| self.is_at_work(*number)).collect();
        victims.iter().for_each(|number| self.processes[*number].kill().unwrap());
        let killed = victims
            .iter()
            .filter(|number| !self.processes[**number].wait().unwrap().success())
            .count();
        victims.into_iter().for_each(|number| self.processes[number] = self.spawn(number));
        killed as u64
    }

    /// Kills are spread over the work, so that they all come however fast it goes. The first worker is
    /// spared them, so that its memory shows any growth, except once, when nothing is left alive.
    fn supervise(&mut self, site: &Site, kills: u64) -> (u64, Vec<f64>) {
        let everyone = 0..self.processes.len();
        while site.done() < 0.03 {
            assert!(everyone.clone().filter(|number| self.is_at_work(*number)).count() > 1);
            thread::sleep(Duration::from_millis(20));
        }
        let (all_at_once, mut killed, mut memory) = (self.kill(everyone.clone()), 0, Vec::new());
        while everyone.clone().filter(|number| self.is_at_work(*number)).count() > 1 {
            if killed < kills && killed as f64 <= 20.0 + kills as f64 * site.done() * 1.2 {
                let victim = fastrand::usize(1..everyone.end);
                killed += self.kill(victim..victim + 1);
            }
            let status = fs::read_to_string(format!("/proc/{}/status", self.processes[0].id()));
            let kilobytes = status.unwrap_or_default().lines().find_map(|line| {
                line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse::<f64>().ok()
            });
            memory.extend(kilobytes.map(|kilobytes| kilobytes / 1000.0));
            thread::sleep(Duration::from_millis(fastrand::u64(5..40)));
        }
        assert_eq!(killed, kills, "the work ended before the kills did");
        (killed + all_at_once, memory)
    }
}

impl Drop for Crew<'_> {
    fn drop(&mut self) {
        self.processes
            .iter_mut()
            .for_each(|process| _ = process.kill().and_then(|()| process.wait()));
    }
}
