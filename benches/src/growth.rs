//! Measures how time and memory grow with the size of the journal and of the input.

use std::fs;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use agent_boundary::agent::{Agent, Function, Prompt, Team, Turn};
use agent_boundary::gateway::{Progress, RunOptions};
use agent_boundary::harness::{Call, Distiller};
use agent_boundary::policy::Policy;
use serde_json::json;

use crate::commands::{call_the_hook, harness, succeed};
use crate::durable::{crowd, gateway, open, write};
use crate::{Contender, given, heap, peak_memory, race, row, scratch, time, verdict};

/// Compares a journal of a million actions with a new one.
pub fn million() {
    let folders = [scratch(), scratch()];
    let tops = folders.each_ref().map(|folder| folder.path());
    let gateways = tops.map(|top| gateway(&top.join("journal.db")));
    (0..125).for_each(|_| crowd(&open(&gateways[1], 64), 125));
    // Flush what filling the journal left in the page cache, so that it cannot slow the timed syncs.
    succeed(&mut Command::new("sync"));
    tops.iter().for_each(|top| succeed(harness(top).arg("init")));
    let runs = gateways.each_ref().map(|gateway| open(gateway, 1).remove(0));
    let compare = |path: &str, each: usize, work: &dyn Fn(usize)| {
        let [empty, full] =
            race(41, [Box::new(|| work(0)), Box::new(|| work(1))]).map(|all| all / each as f64);
        row(&format!("{path}, a million actions"), full, ("a new journal", empty), Some(1.5));
    };
    compare("Durable write", 200, &|n| write(&runs[n], 200));
    compare("`pending`", 1, &|n| succeed(harness(tops[n]).arg("pending")));
    compare("`hook`", 1, &|n| call_the_hook(tops[n], "Bash", json!({"command": "git status"})));

    let (since, mut memory) = (Instant::now(), 0.0);
    let mut verifying = harness(tops[1]).args(["log", "--verify"]).spawn().unwrap();
    while verifying.try_wait().unwrap().is_none() {
        memory = peak_memory(verifying.id()).unwrap_or(memory);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(verifying.wait().unwrap().success());
    let (took, size) = (
        time(since.elapsed().as_secs_f64()),
        fs::metadata(tops[1].join("journal.db")).unwrap().len() as f64 / 1e9,
    );
    println!(
        "| `log --verify`, {size:.1} GB | {took}, {memory:.1} MB | | | it streams | {} |",
        verdict(memory < 50.0)
    );
}

/// Checks that ten times the input takes at most twelve times the time and the heap.
pub fn sizes() {
    let folder = scratch();
    let tenfold = |path: &str, usual: usize, work: &dyn Fn(usize) -> Contender<'static>| {
        let [small, large] = race(9, [work(usual), work(usual * 10)]);
        row(path, large, ("a tenth of it", small), Some(12.0));
        let [small, large] = [work(usual), work(usual * 10)].map(heap::peak_of);
        let (ratio, verdict) = (large / small, verdict(large <= small * 12.0));
        println!(
            "| Its heap | {large:.2} MB | a tenth of it: {small:.2} MB | {ratio:.2} | ≤ 12.00 | {verdict} |"
        );
        large
    };
    let run = open(&gateway(&folder.path().join("journal.db")), 1).remove(0);
    let heap = tenfold("A call and a result of 1 MB", 10_000, &|items| {
        let (run, text) = (run.clone(), json!({"lines": vec!["1234567"; items]}).to_string());
        Box::new(move || {
            let outcome = run.run(Call::parse("save", &text), |_| {
                Ok::<_, String>(format!("{}{text}", fastrand::u64(..)))
            });
            outcome.unwrap().unwrap();
        })
    });
    println!("| That heap, by itself | {heap:.2} MB | | | ≤ 8 MB | {} |", verdict(heap <= 8.0));
    tenfold("Loading 1,000 rules", 100, &|rules| {
        let rule = |n| {
            format!(
                "[tools.t{n}]\n[[rules]]\nname = 'r{n}'\ntools = ['t{n}']\nwhen = 'args.n > {n}'\ndecision = 'ask'\n"
            )
        };
        let file = folder.path().join(format!("{rules}.toml"));
        fs::write(&file, format!("version = 1\n{}", String::from_iter((0..rules).map(rule))))
            .unwrap();
        Box::new(move || drop(Policy::load(&file).unwrap()))
    });
    tenfold("A run of 1,000 turns", 100, &|turns| {
        let model = move |prompt: &Prompt| match prompt.turn < turns {
            true => Turn::call("page", json!({"number": prompt.turn})),
            false => Turn::say("done"),
        };
        let page = Function::new("page", "", json!({}), |call| Ok(call.to_string().repeat(20)));
        let team = Team::new(gateway(&folder.path().join("runs.db"))).context(8000);
        let team = team.tools([page]).agent(Agent::new("reader", model));
        Box::new(move || {
            let run = RunOptions::new(fastrand::u64(..).to_string()).max_steps(2000);
            assert!(matches!(
                team.run(run, "agent", "read").unwrap().progress,
                Progress::Done { .. }
            ));
        })
    });
    tenfold("Distilling 100,000 lines", 10_000, &|lines| {
        let log = String::from_iter(
            (0..lines).map(|n| format!("request {n} was served from the cache\n")),
        );
        Box::new(move || {
            drop(black_box(Distiller::new(500).distill(log.clone(), "which request failed")))
        })
    });
}

/// Sends a line of 1 GiB to `check`, `serve` and `mcp`, with their memory capped at 300 MB. Each
/// refuses such a line and keeps reading, so it must skip the rest of the line without storing it.
pub fn limits() {
    let folder = scratch();
    fs::write(folder.path().join("harness.toml"), "version = 1").unwrap();
    for words in ["check", "serve", "mcp -- cat"] {
        let mut capped = Command::new("sh");
        capped.args(["-c", "ulimit -d 300000 && exec \"$@\"", "-"]).arg(given("HARNESS_BIN"));
        capped.args(["--journal", "journal.db"]).args(words.split(' ')).current_dir(&folder);
        let since = Instant::now();
        let mut child = capped
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut input = child.stdin.as_ref().unwrap();
        io::copy(&mut io::repeat(b'x').take(1 << 30), &mut input)
            .and_then(|_| writeln!(input))
            .unwrap();
        let memory = peak_memory(child.id()).unwrap();
        drop(child.stdin.take());
        let said = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        let (name, took) = (words.split(' ').next().unwrap(), time(since.elapsed().as_secs_f64()));
        println!(
            "| `{name}`, a line of 1 GiB | {took}, {memory:.0} MB | | | refused, in 300 MB | {} |",
            verdict(said.contains("64 MiB"))
        );
    }
}
