//! A worker process, which pays its batches of tickets. After a kill it sends its unfinished batch
//! again from the start, and relies on the gateway not to pay a ticket twice.

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use agent_boundary::gateway::{
    Barrier, Budget, Gateway, Journal, Request, Run, RunOptions, Stopped, StoppedKind, Tool,
};
use agent_boundary::harness::{Boundary, Call, Verdict};
use serde_json::json;

use crate::receiver::Receiver;
use crate::tickets::{
    BATCH, CREDITS_PER_ACCOUNT, TENANTS, account_of, is_to_be_cancelled, needs_approval, order_of,
    run_name, sent_with, tenant_name, ticket_of,
};
use crate::{Config, WORKERS, is_guard_off};

const THREADS: u64 = 8;

/// A gateway with the soak's rule and its two tools.
pub fn gateway(journal: Journal) -> Gateway {
    let rules = Boundary::new().try_rule("gated", |call| {
        let order = call.arg("order")?;
        // The planted fault leaves half of the asks, so that the person still has some to answer.
        let asks = needs_approval(order) && !(is_guard_off("approval") && order % BATCH > 100);
        Ok(if asks { Verdict::ask("large") } else { Verdict::Allow })
    });
    let pay = Tool::write().fenced().key((!is_guard_off("key")).then_some("order"));
    let most = if is_guard_off("budget") { 1e9 } else { CREDITS_PER_ACCOUNT as f64 };
    // The window outlasts the soak, so the audit needs no clock to know what an account may pay.
    let budget =
        Budget::new("credits", "amount", most).per("account").window(Duration::from_hours(24));
    Gateway::new(rules, journal).tool("pay", pay.clone()).tool("credit", pay.budget(budget))
}

pub fn run(config: &Config, number: u64) -> ExitCode {
    let receiver = Receiver::new(config);
    let for_lookups = Receiver::new(config);
    let gateway = gateway(config.journal()).reconciler(Duration::from_secs(60), move |entry| {
        let tenant = (0..TENANTS).find(|tenant| tenant_name(*tenant) == entry.tenant()).unwrap();
        for_lookups.look_up(ticket_of(tenant, entry.call().arg("order").unwrap()))
    });
    let mut progress = File::options()
        .create(true)
        .append(true)
        .open(config.folder.join(number.to_string()))
        .unwrap();
    for batch in (config.batches_done(number) * WORKERS + number..config.tickets / BATCH)
        .step_by(WORKERS as usize)
    {
        let options = RunOptions::new(run_name(batch))
            .tenant(tenant_name(batch % TENANTS))
            .barrier(Barrier::PerAction);
        let run = loop {
            match gateway.open(options.clone(), "agent").wait() {
                Ok(run) => break run,
                Err(_) => pause(),
            }
        };
        let tickets = batch * BATCH..(batch + 1) * BATCH;
        thread::scope(|scope| {
            let (run, receiver) = (&run, &receiver);
            for lane in 0..THREADS {
                let share = tickets.clone().filter(move |ticket| ticket % THREADS == lane);
                scope.spawn(move || {
                    for ticket in
                        share.flat_map(sent_with).filter(|ticket| *ticket < config.tickets)
                    {
                        pay(config, run, receiver, batch, ticket);
                    }
                });
            }
        });
        progress.write_all(b".").unwrap();
    }
    ExitCode::SUCCESS
}

/// Sends one ticket again and again, until the gateway gives a final answer.
fn pay(config: &Config, run: &Run, receiver: &Receiver, batch: u64, ticket: u64) {
    let ledger = &receiver.ledger;
    let mut last_met = None;
    loop {
        let request = Request::new(call(ticket)).unnumbered();
        let outcome = run.run(request, |action| {
            let effect = format!("effect {ticket} {batch} {}", action.id());
            receiver.prepare(ticket, batch, &action);
            // In each batch that will be cancelled, one tool waits here for the cancel. That makes
            // sure that some call asks for its commit token after a cancel.
            while is_to_be_cancelled(batch)
                && ticket % BATCH == 10
                && !config.cancel_marker(batch).exists()
            {
                pause();
            }
            if !is_guard_off("token") {
                action.commit().wait()?;
            }
            ledger.add(effect);
            Ok::<_, Stopped>(ticket)
        });
        match outcome {
            Ok(paid) => return ledger.add(format!("told-paid {ticket} {}", paid.unwrap().value)),
            Err(stopped) if stopped.is_open() => {
                // Each outage is noted, because the job that fills the disk waits for a new one.
                let is_news = last_met.replace(stopped.kind()) != Some(stopped.kind());
                if is_news
                    || matches!(stopped.kind(), StoppedKind::Unavailable | StoppedKind::Unrecorded)
                {
                    let action = stopped.action().unwrap_or("none");
                    ledger.add(format!("met-{:?} {ticket} {action}", stopped.kind()));
                }
                pause();
            }
            Err(stopped) => return ledger.add(format!("told-{:?} {ticket}", stopped.kind())),
        }
    }
}

fn call(ticket: u64) -> Call {
    let order = order_of(ticket);
    match account_of(ticket) {
        Some(account) => {
            Call::new("credit", json!({"order": order, "account": account, "amount": 1}))
        }
        None => Call::new("pay", json!({"order": order})),
    }
}

fn pause() {
    thread::sleep(Duration::from_millis(50));
}
