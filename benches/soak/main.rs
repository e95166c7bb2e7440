//! The soak test: sixteen processes pay numbered tickets while they are killed and their disk fills
//! up. The script `run` beside this file sets it up.
//!
//! Usage: soak JOURNAL FOLDER TICKETS KILLS [FILLER]. `FILLER` is the path of a file on the journal's
//! disk, which is grown to fill that disk. `SOAK_PROMOTE` is a shell command that replaces a Postgres
//! primary with its standby.
//!
//! If `SOAK_SERVER` names the `harness` program, all calls and answers go through two of its servers, which are
//! killed too.
//!
//! `SOAK_WITHOUT` plants faults, and the audit must then fail. It is a list with commas. `key`, `approval`,
//! `token`, `budget` and `tenants` each turn that guard off. With `answer` a rejection is not recorded,
//! with `cursor` the follower jumps over receipts, and with `head` a head of another chain is saved.
//! With servers, `webhook` has their receiver lose some.
//!
//! `tickets.rs` says what is paid.
//! Every process appends what it does to one file, the ledger, from which `audit` judges the test:
//!
//! | Line | Meaning |
//! |---|---|
//! | `preparing TICKET BATCH ACTION KEY` | The tool has started, with this idempotency key |
//! | `effect TICKET BATCH ACTION` | The ticket was paid |
//! | `told-paid TICKET RESULT`, `told-KIND TICKET` | The gateway's final answer to a worker. A result is the ticket that its tool paid |
//! | `met-KIND TICKET ACTION` | The answer was not final, so the worker sends the call again |
//! | `listed TENANT ACTION` | This tenant's inbox had the action |
//! | `looked-up TICKET` | The reconciler asked whether the ticket was paid |
//! | `will-approve TICKET`, `will-reject TICKET`, `will-cancel BATCH` | The person is about to do so |
//! | `did-approve TICKET ACTION`, `did-reject TICKET ACTION` | The gateway acknowledged the answer |
//! | `did-cancel BATCH ACTION…` | The gateway acknowledged the cancel, too late for these actions |

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a failure here is the finding")]

mod audit;
mod disk;
mod follower;
mod person;
mod receiver;
mod servers;
mod standby;
mod tickets;
mod worker;

use std::fs::{self, File};
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::Boundary;

use servers::Servers;
use tickets::{BATCH, TENANTS, tenant_name};

const WORKERS: u64 = 16;
/// The kinds of ledger line by which a worker says that the journal failed it.
const OUTAGES: [&str; 2] = ["met-Unavailable", "met-Unrecorded"];

/// The arguments that all the processes share.
#[derive(Clone)]
struct Config {
    /// A SQLite file or a Postgres URL.
    journal: String,
    /// Holds the ledger. It is on another disk than the journal, so that it does not fill up.
    folder: PathBuf,
    tickets: u64,
}

impl Config {
    fn is_postgres(&self) -> bool {
        self.journal.contains("://")
    }

    fn has_servers(&self) -> bool {
        env::var_os("SOAK_SERVER").is_some()
    }

    fn journal(&self) -> Journal {
        match self.is_postgres() {
            true => Journal::postgres(&self.journal).lease(Duration::from_secs(2)),
            false => Journal::sqlite(&self.journal),
        }
    }

    /// Opens a gateway for answering and for reading the journal. It runs no calls.
    fn gateway_without_rules(&self) -> Gateway {
        Gateway::new(Boundary::new(), self.journal())
    }

    /// One such gateway for each tenant, confined to that tenant. They share a connection.
    fn gateways_of_tenants(&self) -> Vec<Gateway> {
        let owner = self.gateway_without_rules();
        (0..TENANTS).map(|tenant| owner.clone().tenant(tenant_name(tenant))).collect()
    }

    /// Runs a job of the parent on a thread of its own.
    fn spawn<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> thread::JoinHandle<T> {
        let config = self.clone();
        thread::spawn(move || job(&config))
    }

    fn ledger(&self) -> Ledger {
        Ledger(File::options().create(true).append(true).open(self.folder.join("ledger")).unwrap())
    }

    /// The path of a file that the person creates once this batch's cancel is in the ledger.
    fn cancel_marker(&self, batch: u64) -> PathBuf {
        self.folder.join(format!("cancelled-{batch}"))
    }

    /// Estimates how much of the work is done, from 0 to 1.
    ///
    /// The workers finish their batches at about the same time, so in a short soak the count of
    /// finished batches moves in a few big jumps. The ledger's size, at about 140 bytes a ticket,
    /// fills in between them, up to 90%.
    fn fraction_done(&self) -> f64 {
        let finished = (0..WORKERS).map(|worker| self.batches_done(worker) * BATCH).sum::<u64>();
        let begun = fs::metadata(self.folder.join("ledger")).map_or(0, |file| file.len() / 140);
        finished.max(begun.min(self.tickets * 9 / 10)) as f64 / self.tickets as f64
    }

    fn wait_until_done(&self, fraction: f64) {
        while self.fraction_done() < fraction {
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// How many batches this worker has finished. It appends one byte to its file for each.
    fn batches_done(&self, worker: u64) -> u64 {
        fs::metadata(self.folder.join(worker.to_string())).map_or(0, |file| file.len())
    }
}

struct Ledger(File);

impl Ledger {
    /// Appends the line in a single write, so that the lines of different processes never mix, and
    /// stand in the order of their events.
    fn add(&self, line: String) {
        (&self.0).write_all((line + "\n").as_bytes()).unwrap();
    }
}

/// Whether `SOAK_WITHOUT` plants this fault.
fn is_guard_off(guard: &str) -> bool {
    static WITHOUT: LazyLock<String> =
        LazyLock::new(|| env::var("SOAK_WITHOUT").unwrap_or_default());
    WITHOUT.split(',').any(|without| without == guard)
}

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    let config = Config {
        journal: args[0].clone(),
        folder: args[1].clone().into(),
        tickets: args[2].parse().unwrap(),
    };
    // The parent starts this same program for each child, and gives it a number in `SOAK_WORKER`.
    match env::var("SOAK_WORKER").map(|number| number.parse().unwrap()) {
        Ok(WORKERS) if config.has_servers() => servers::client::run_person(&config),
        Ok(WORKERS) => person::run(&config, &config.gateways_of_tenants()),
        Ok(number) if config.has_servers() => return servers::client::run_worker(&config, number),
        Ok(number) => return worker::run(&config, number),
        Err(_) => {}
    }
    let since = Instant::now();
    let filler = args.get(4).map(PathBuf::from);
    let disk_is_filled = filler.is_some();
    config.gateway_without_rules().pending().wait().unwrap();
    let servers = config.has_servers().then(|| Servers::start(&config));
    let mut children = Children::start(&args);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let following = config.spawn(|config| follower::follow(config, &IS_OVER));
    let saving = config.spawn(|config| follower::save_heads(config, &IS_OVER));
    let troubles = config.spawn(move |config| make_trouble(config, filler.as_deref()));
    let (killed, memory) = children.supervise(&config, args[3].parse().unwrap());
    // SQLite's write-ahead log file does not shrink, so its length is the log's peak size.
    let log = fs::metadata(config.journal.clone() + "-wal").map(|file| file.len() / 1_000_000);
    drop(children);
    let (mut troubles, mut faults) = (troubles.join().unwrap(), Vec::new());
    troubles.extend(servers.map(|servers| format!(", {}", servers.finish(&config, &mut faults))));
    IS_OVER.store(true, SeqCst);
    let [early, late] = [3, 9].map(|tenths| memory[(memory.len() - 1) * tenths / 10]);
    let took = since.elapsed().as_secs();
    let (followed, head) = (following.join().unwrap(), saving.join().unwrap());
    let verdict = audit::run(&config, &followed, head, disk_is_filled, faults);
    let _ = writeln!(
        stdout(),
        "{killed} kills, {troubles}, {took} s; a worker had {early:.1} MB after 30% of its time and {late:.1} MB after 90%"
    );
    // A connection to Postgres remembers about 8 MB of rows, and takes some 20,000 calls to fill that.
    let remembered = if config.is_postgres() && !config.has_servers() { 8.0 } else { 0.0 };
    assert!(late < early + remembered + 3.0, "its memory grew");
    if !config.is_postgres() {
        let megabytes = log.unwrap();
        let _ = writeln!(stdout(), "SQLite's log reached {megabytes} MB");
        assert!(megabytes < 25, "the log grew far past its 16 MB");
    }
    verdict
}

/// Promotes the standby if there is one, and then fills the disk. Returns what it did, in words.
fn make_trouble(config: &Config, filler: Option<&Path>) -> String {
    let promoted = env::var("SOAK_PROMOTE").map_or("", |command| {
        standby::promote(config, &command);
        "a standby promoted, "
    });
    match filler {
        Some(filler) => format!("{promoted}{} full disks", disk::fill_now_and_then(config, filler)),
        None => format!("{promoted}the full disk was SKIPPED"),
    }
}

/// The child processes. Numbers below `WORKERS` are the workers, and the last one is the person.
struct Children<'a> {
    args: &'a [String],
    processes: Vec<Child>,
}

impl<'a> Children<'a> {
    fn start(args: &'a [String]) -> Self {
        let mut children = Self { args, processes: Vec::new() };
        children.processes = (0..=WORKERS as usize).map(|number| children.spawn(number)).collect();
        children
    }

    fn spawn(&self, number: usize) -> Child {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(self.args).env("SOAK_WORKER", number.to_string()).spawn().unwrap()
    }

    fn is_running(&mut self, number: usize) -> bool {
        self.processes[number]
            .try_wait()
            .unwrap()
            .inspect(|ended| assert!(ended.success()))
            .is_none()
    }

    /// Kills these processes, and restarts them once all are dead. Returns how many it killed, which
    /// leaves out those that had already finished.
    fn kill(&mut self, numbers: std::ops::Range<usize>) -> u64 {
        let victims: Vec<_> = numbers.filter(|number| self.is_running(*number)).collect();
        for number in &victims {
            self.processes[*number].kill().unwrap();
        }
        let killed = victims
            .iter()
            .filter(|number| !self.processes[**number].wait().unwrap().success())
            .count();
        for number in victims {
            self.processes[number] = self.spawn(number);
        }
        killed as u64
    }

    /// Kills every process once, and then `kills` random ones, until the workers have finished.
    /// Returns the total number of kills, and samples of worker 0's memory in MB.
    ///
    /// The random kills are paced by the work's progress and not by the clock, so that they all happen
    /// on a fast machine too. They spare worker 0, so that it lives long enough to show a leak.
    fn supervise(&mut self, config: &Config, kills: u64) -> (u64, Vec<f64>) {
        let everyone = 0..self.processes.len();
        while config.fraction_done() < 0.03 {
            assert!(everyone.clone().filter(|number| self.is_running(*number)).count() > 1);
            thread::sleep(Duration::from_millis(20));
        }
        let all_at_once = self.kill(everyone.clone());
        let mut killed = 0;
        let mut memory = Vec::new();
        // The person never exits, so the work is over when only one process is left.
        while everyone.clone().filter(|number| self.is_running(*number)).count() > 1 {
            if killed < kills && killed as f64 <= 20.0 + kills as f64 * config.fraction_done() * 1.2
            {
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

impl Drop for Children<'_> {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
