//! A worker process, which pays its batches of tickets. After a kill it sends its unfinished batch
//! again from the start, and relies on the gateway not to pay a ticket twice.

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use agent_boundary::gateway::{
    Barrier, Budget, Gateway, Journal, Request, Run, RunOptions, Stopped, Tool,
};
use agent_boundary::harness::{Boundary, Call, Verdict};
use serde_json::json;

use crate::receiver::Receiver;
use crate::tickets::{
    BATCH, CREDITS_PER_ACCOUNT, TENANTS, account_of, is_to_be_cancelled, needs_approval, order_of,
    run_name, sent_with, tenant_name, ticket_of,
};
use crate::{Config, OUTAGES, WORKERS, is_guard_off};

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

/// What came of sending a ticket once. A kind is spelled as `StoppedKind` prints it.
pub enum Sent {
    Paid(u64),
    /// The answer is not final. This has its kind, and its action if it has one.
    Open(String, Option<String>),
    Refused(String),
}

/// The paying of one ticket in one batch, whichever way its call is sent.
pub struct Payment<'a> {
    config: &'a Config,
    pub receiver: &'a Receiver,
    pub batch: u64,
    pub ticket: u64,
}

pub fn run(config: &Config, number: u64) -> ExitCode {
    let for_lookups = Receiver::new(config);
    let gateway = gateway(config.journal()).reconciler(Duration::from_secs(60), move |entry| {
        let tenant = (0..TENANTS).find(|tenant| tenant_name(*tenant) == entry.tenant()).unwrap();
        for_lookups.look_up(ticket_of(tenant, entry.call().arg("order").unwrap()))
    });
    work(config, number, |batch| {
        let options = RunOptions::new(run_name(batch))
            .tenant(tenant_name(batch % TENANTS))
            .barrier(Barrier::PerAction);
        let run = loop {
            match gateway.open(options.clone(), "agent").wait() {
                Ok(run) => break run,
                Err(_) => pause(),
            }
        };
        move |payment: &Payment| send(&run, payment)
    })
}

/// Pays this worker's batches. `open` returns what sends the calls of one batch.
pub fn work<Send>(config: &Config, number: u64, open: impl Fn(u64) -> Send) -> ExitCode
where
    Send: Fn(&Payment) -> Sent + Sync,
{
    let receiver = &Receiver::new(config);
    let mut progress = File::options()
        .create(true)
        .append(true)
        .open(config.folder.join(number.to_string()))
        .unwrap();
    for batch in (config.batches_done(number) * WORKERS + number..config.tickets / BATCH)
        .step_by(WORKERS as usize)
    {
        let (send, tickets) = (&open(batch), batch * BATCH..(batch + 1) * BATCH);
        thread::scope(|scope| {
            for lane in 0..THREADS {
                let share = tickets.clone().filter(move |ticket| ticket % THREADS == lane);
                scope.spawn(move || {
                    for ticket in
                        share.flat_map(sent_with).filter(|ticket| *ticket < config.tickets)
                    {
                        Payment { config, receiver, batch, ticket }.send_until_final(send);
                    }
                });
            }
        });
        progress.write_all(b".").unwrap();
    }
    ExitCode::SUCCESS
}

fn send(run: &Run, payment: &Payment) -> Sent {
    let outcome = run.run(Request::new(payment.call()).unnumbered(), |action| {
        let id = action.id().to_owned();
        payment.prepare(&id, action.key(), pause);
        if !is_guard_off("token") {
            action.commit().wait()?;
        }
        Ok::<_, Stopped>(payment.take_effect(&id))
    });
    match outcome {
        Ok(paid) => Sent::Paid(paid.unwrap().value),
        Err(stopped) if stopped.is_open() => {
            Sent::Open(format!("{:?}", stopped.kind()), stopped.action().map(Into::into))
        }
        Err(stopped) => Sent::Refused(format!("{:?}", stopped.kind())),
    }
}

impl Payment<'_> {
    pub fn call(&self) -> Call {
        let order = order_of(self.ticket);
        match account_of(self.ticket) {
            Some(account) => {
                Call::new("credit", json!({"order": order, "account": account, "amount": 1}))
            }
            None => Call::new("pay", json!({"order": order})),
        }
    }

    /// The tool's work before it takes the commit token. It calls `wait` for as long as it has to wait.
    pub fn prepare(&self, action: &str, key: &str, wait: impl Fn()) {
        let Self { config, receiver, batch, ticket } = *self;
        receiver.prepare(ticket, batch, action, key);
        // In each batch that will be cancelled, one tool waits here for the cancel. That makes
        // sure that some call asks for its commit token after a cancel.
        while is_to_be_cancelled(batch)
            && ticket % BATCH == 10
            && !config.cancel_marker(batch).exists()
        {
            wait();
        }
    }

    /// Pays, and returns the tool's result.
    pub fn take_effect(&self, action: &str) -> u64 {
        self.receiver.ledger.add(format!("effect {} {} {action}", self.ticket, self.batch));
        self.ticket
    }

    fn send_until_final(&self, send: impl Fn(&Self) -> Sent) {
        let (ledger, ticket, mut last_met) = (&self.receiver.ledger, self.ticket, String::new());
        loop {
            match send(self) {
                Sent::Paid(result) => return ledger.add(format!("told-paid {ticket} {result}")),
                Sent::Refused(kind) => return ledger.add(format!("told-{kind} {ticket}")),
                Sent::Open(kind, action) => {
                    let met = format!("met-{kind}");
                    // Each outage is noted, because the job that fills the disk waits for a new one.
                    if met != last_met || OUTAGES.contains(&met.as_str()) {
                        ledger
                            .add(format!("{met} {ticket} {}", action.as_deref().unwrap_or("none")));
                    }
                    last_met = met;
                    pause();
                }
            }
        }
    }
}

pub fn pause() {
    thread::sleep(Duration::from_millis(50));
}
