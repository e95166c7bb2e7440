//! The process that plays the approver. It is killed at random, like the workers. It uses one gateway
//! for each tenant, which is confined to that tenant.
//!
//! It writes a `will-` line to the ledger before each answer, and a `did-` line once the gateway has
//! acknowledged the answer. A kill between the two leaves open whether the answer was recorded.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, thread};

use agent_boundary::gateway::{Entry, Gateway, State};

use crate::tickets::{TENANTS, is_to_be_cancelled, run_name, ticket_of};
use crate::{Config, Ledger, WORKERS, is_guard_off};

/// Some tickets wait this long, while their worker sends them again and again.
const SLOW_ANSWER: Duration = Duration::from_millis(400);

pub fn run(config: &Config) -> ! {
    let gateways = config.gateways_of_tenants();
    let ledger = config.ledger();
    let mut seen = HashMap::new();
    loop {
        for (tenant, gateway) in (0..).zip(&gateways) {
            let waiting = gateway.pending().wait().unwrap_or_default();
            for entry in waiting.iter().filter(|entry| entry.state() == State::Pending) {
                let ticket = ticket_of(tenant, entry.call().arg("order").unwrap());
                let since = seen.entry(ticket).or_insert_with(|| {
                    ledger.add(format!("listed {tenant} {}", entry.id()));
                    Instant::now()
                });
                if ticket % 1000 != 150 || since.elapsed() > SLOW_ANSWER {
                    answer(gateway, &ledger, entry, ticket);
                }
            }
        }
        let current_batches =
            (0..WORKERS).map(|worker| config.batches_done(worker) * WORKERS + worker);
        for batch in current_batches.filter(|batch| is_to_be_cancelled(*batch)) {
            let gateway = &gateways[(batch % TENANTS) as usize];
            let marker = config.cancel_marker(batch);
            if !marker.exists() && is_under_way(gateway, batch) && cancel(gateway, &ledger, batch) {
                fs::write(marker, "").unwrap();
            }
        }
        thread::sleep(Duration::from_millis(50));
    }
}

fn answer(gateway: &Gateway, ledger: &Ledger, entry: &Entry, ticket: u64) {
    // Of the tickets that have the same order in the three tenants, at most one is rejected.
    let verb = if ticket % 700 == 50 { "reject" } else { "approve" };
    ledger.add(format!("will-{verb} {ticket}"));
    let answered = if verb == "reject" && !is_guard_off("answer") {
        gateway.reject(entry, "person")
    } else {
        gateway.approve(entry, "person")
    };
    if answered.wait().is_ok() {
        ledger.add(format!("did-{verb} {ticket} {}", entry.id()));
    }
}

/// Whether the batch has made a random number of its calls, so that a cancel lands in its middle.
fn is_under_way(gateway: &Gateway, batch: u64) -> bool {
    let status = gateway.status(&run_name(batch)).wait();
    status.is_ok_and(|status| status.used.calls > fastrand::u64(40..160))
}

/// Cancels the batch's run. Returns whether the gateway acknowledged that.
fn cancel(gateway: &Gateway, ledger: &Ledger, batch: u64) -> bool {
    ledger.add(format!("will-cancel {batch}"));
    let Ok(too_late) = gateway.cancel(&run_name(batch), "person").wait() else {
        return false;
    };
    let ids = String::from_iter(too_late.iter().map(|entry| format!(" {}", entry.id())));
    ledger.add(format!("did-cancel {batch}{ids}"));
    true
}
