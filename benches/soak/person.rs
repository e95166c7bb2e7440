//! The approver, who is killed like the others. What they mean to do goes into the ledger first, and
//! what was acknowledged afterwards.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, thread};

use agent_boundary::gateway::{Entry, Gateway, State};

use crate::{Ledger, Site, WORKERS, is_doomed};

/// Some tickets wait this long, while their worker sends them again and again.
const SLOW_ANSWER: Duration = Duration::from_millis(400);

pub fn run(site: &Site) -> ! {
    let (desk, ledger) = (site.desk(), site.ledger());
    let mut seen = HashMap::new();
    loop {
        let waiting = desk.pending().wait().unwrap_or_default();
        for entry in waiting.iter().filter(|entry| entry.state() == State::Pending) {
            let ticket: u64 = entry.call().arg("ticket").unwrap();
            if ticket % 1000 != 150
                || seen.entry(ticket).or_insert(Instant::now()).elapsed() > SLOW_ANSWER
            {
                answer(&desk, &ledger, entry, ticket);
            }
        }
        let at_work = (0..WORKERS).map(|worker| site.progress(worker) * WORKERS + worker);
        for batch in at_work.filter(|batch| is_doomed(*batch)) {
            let sign = site.sign_of_cancel(batch);
            if !sign.exists() && is_in_full_swing(&desk, batch) && cancel(&desk, &ledger, batch) {
                fs::write(sign, "").unwrap();
            }
        }
        thread::sleep(Duration::from_millis(20));
    }
}

fn answer(desk: &Gateway, ledger: &Ledger, entry: &Entry, ticket: u64) {
    let verb = if ticket % 300 == 50 { "reject" } else { "approve" };
    ledger.add(format!("will-{verb} {ticket}"));
    let answered =
        if verb == "reject" { desk.reject(entry, "person") } else { desk.approve(entry, "person") };
    if answered.wait().is_ok() {
        ledger.add(format!("did-{verb} {ticket} {}", entry.id()));
    }
}

fn is_in_full_swing(desk: &Gateway, batch: u64) -> bool {
    let status = desk.status(&format!("batch-{batch}")).wait();
    status.is_ok_and(|status| status.used.calls > fastrand::u64(40..160))
}

fn cancel(desk: &Gateway, ledger: &Ledger, batch: u64) -> bool {
    ledger.add(format!("will-cancel {batch}"));
    let Ok(too_late) = desk.cancel(&format!("batch-{batch}"), "person").wait() else {
        return false;
    };
    let ids = String::from_iter(too_late.iter().map(|entry| format!(" {}", entry.id())));
    ledger.add(format!("did-cancel {batch}{ids}"));
    true
}
