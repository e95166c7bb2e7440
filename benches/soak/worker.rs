//! One process. Started again, it does its unfinished batch over.

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use agent_boundary::gateway::{
    Barrier, Gateway, Request, Run, RunOptions, Stopped, StoppedKind, Tool,
};
use agent_boundary::harness::{Boundary, Call, Verdict};
use serde_json::json;

use crate::receiver::Receiver;
use crate::{BATCH, OVERLAP, Site, WORKERS, is_doomed, is_gated};

const THREADS: u64 = 8;

pub fn run(site: &Site, number: u64) -> ExitCode {
    let rules = Boundary::new().try_rule("gated", |call| {
        let asks = is_gated(call.arg("ticket")?) && !lacks("approval");
        Ok(if asks { Verdict::ask("large") } else { Verdict::Allow })
    });
    let (receiver, asked) = (Receiver::new(site), Receiver::new(site));
    let key = (!lacks("key")).then_some("ticket");
    let gateway = Gateway::new(rules, site.journal())
        .tool("pay", Tool::write().fenced().key(key))
        .reconciler(Duration::from_secs(60), move |entry| {
            asked.look_up(entry.call().arg("ticket").unwrap())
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
                let (own, run, receiver) = (
                    tickets.clone().filter(move |ticket| ticket % THREADS == lane),
                    &run,
                    &receiver,
                );
                scope.spawn(move || {
                    own.for_each(|ticket| pay(site, run, receiver, (batch, ticket)))
                });
            }
        });
        progress.write_all(b".").unwrap();
    }
    ExitCode::SUCCESS
}

fn pay(site: &Site, run: &Run, receiver: &Receiver, (batch, ticket): (u64, u64)) {
    let ledger = &receiver.ledger;
    loop {
        let request = Request::new(Call::new("pay", json!({"ticket": ticket}))).unnumbered();
        let outcome = run.run(request, |action| {
            let effect = format!("effect {ticket} {batch} {}", action.id());
            receiver.prepare(ticket, batch, action.id());
            // One tool is so slow that its run's cancel always comes before its commit.
            while is_doomed(batch) && ticket % BATCH == 10 && !site.sign_of_cancel(batch).exists() {
                rest();
            }
            if !lacks("token") {
                action.commit().wait()?;
            }
            ledger.add(effect);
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
            Err(stopped) => return ledger.add(format!("told-{:?} {ticket}", stopped.kind())),
        }
    }
}

fn lacks(guard: &str) -> bool {
    std::env::var("SOAK_WITHOUT").is_ok_and(|without| without == guard)
}

fn rest() {
    thread::sleep(Duration::from_millis(50));
}
