//! The process that plays the approver. It is killed at random, like the workers. It uses one gateway
//! or token for each tenant, which is confined to that tenant.
//!
//! It writes a `will-` line to the ledger before each answer, and a `did-` line once the gateway has
//! acknowledged the answer. A kill between the two leaves open whether the answer was recorded.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, thread};

use agent_boundary::gateway::{Gateway, State};

use crate::tickets::{TENANTS, is_to_be_cancelled, run_name, ticket_of};
use crate::{Config, Ledger, WORKERS, is_guard_off};

/// Some tickets wait this long, while their worker sends them again and again.
const SLOW_ANSWER: Duration = Duration::from_millis(400);

/// How the person reaches one tenant. Each method says whether its request was acknowledged.
pub trait Inbox {
    /// The id and the order of each pending action.
    fn pending(&self) -> Vec<(String, u64)>;
    /// `verb` is `approve` or `reject`.
    fn answer(&self, verb: &str, action: &str) -> bool;
    /// Returns the actions that the cancel came too late for.
    fn cancel(&self, run: &str) -> Option<Vec<String>>;
}

impl Inbox for Gateway {
    fn pending(&self) -> Vec<(String, u64)> {
        let waiting = Gateway::pending(self).wait().unwrap_or_default();
        let pending = waiting.iter().filter(|entry| entry.state() == State::Pending);
        pending.map(|entry| (entry.id().into(), entry.call().arg("order").unwrap())).collect()
    }

    fn answer(&self, verb: &str, action: &str) -> bool {
        let answer = |entry| {
            if verb == "reject" {
                self.reject(&entry, "person")
            } else {
                self.approve(&entry, "person")
            }
        };
        self.find(action).wait().and_then(|entry| answer(entry).wait()).is_ok()
    }

    fn cancel(&self, run: &str) -> Option<Vec<String>> {
        let too_late = Gateway::cancel(self, run, "person").wait().ok()?;
        Some(too_late.iter().map(|entry| entry.id().into()).collect())
    }
}

/// `inboxes` has one for each tenant.
pub fn run(config: &Config, inboxes: &[impl Inbox]) -> ! {
    let (gateways, ledger) = (config.gateways_of_tenants(), config.ledger());
    let mut seen = HashMap::new();
    loop {
        for (tenant, inbox) in (0..).zip(inboxes) {
            for (action, order) in inbox.pending() {
                let ticket = ticket_of(tenant, order);
                let since = seen.entry(ticket).or_insert_with(|| {
                    ledger.add(format!("listed {tenant} {action}"));
                    Instant::now()
                });
                if ticket % 1000 != 150 || since.elapsed() > SLOW_ANSWER {
                    answer(inbox, &ledger, &action, ticket);
                }
            }
        }
        let current_batches =
            (0..WORKERS).map(|worker| config.batches_done(worker) * WORKERS + worker);
        for batch in current_batches.filter(|batch| is_to_be_cancelled(*batch)) {
            let (tenant, marker) = ((batch % TENANTS) as usize, config.cancel_marker(batch));
            if !marker.exists()
                && is_under_way(&gateways[tenant], batch)
                && cancel(&inboxes[tenant], &ledger, batch)
            {
                fs::write(marker, "").unwrap();
            }
        }
        thread::sleep(Duration::from_millis(50));
    }
}

fn answer(inbox: &impl Inbox, ledger: &Ledger, action: &str, ticket: u64) {
    // Of the tickets that have the same order in the three tenants, at most one is rejected.
    let verb = if ticket % 700 == 50 { "reject" } else { "approve" };
    ledger.add(format!("will-{verb} {ticket}"));
    if inbox.answer(if is_guard_off("answer") { "approve" } else { verb }, action) {
        ledger.add(format!("did-{verb} {ticket} {action}"));
    }
}

/// Whether the batch has made a random number of its calls, so that a cancel lands in its middle.
fn is_under_way(gateway: &Gateway, batch: u64) -> bool {
    let status = gateway.status(&run_name(batch)).wait();
    status.is_ok_and(|status| status.used.calls > fastrand::u64(40..160))
}

/// Cancels the batch's run. Returns whether the gateway acknowledged that.
fn cancel(inbox: &impl Inbox, ledger: &Ledger, batch: u64) -> bool {
    ledger.add(format!("will-cancel {batch}"));
    let Some(too_late) = inbox.cancel(&run_name(batch)) else { return false };
    ledger.add(format!(
        "did-cancel {batch}{}",
        String::from_iter(too_late.iter().map(|id| format!(" {id}")))
    ));
    true
}
