// Implements `Client` and `Agent`. `product.rs` includes this file once for each version, so it may
// only use the API that both have.

use std::path::Path;
use std::time::Duration;

use futures::future::BoxFuture;
use product::gateway::{Budget, Gateway, Journal, Outcome, Request, Run, StoppedKind, Tool};
use product::harness::{Boundary, Call, Verdict};

use super::{Agent, Answer, Client, Order};

const HOUR: Duration = Duration::from_secs(60 * 60);

pub fn connect(address: &str) -> Gateway {
    let journal =
        if address.contains("://") { Journal::postgres(address) } else { Journal::sqlite(address) };
    let rules = Boundary::new().try_rule("large", |call| {
        Ok(if call.arg::<u64>("c")? > 1 { Verdict::ask("it is large") } else { Verdict::Allow })
    });
    Gateway::new(rules, journal)
        .tool("read", Tool::read())
        .tool("keyed", Tool::write().key(["order"]))
        .tool("budgeted", Tool::write().budget(Budget::new("daily", "c", 1e9).window(24 * HOUR)))
        // A journal that is kept for later runs must still have its pending calls then.
        .expire(365 * 24 * HOUR)
}

impl Client for Gateway {
    fn open_named(&self, name: &str) -> Box<dyn Agent> {
        Box::new(Gateway::open(self, name, "agent").wait().unwrap())
    }

    fn asking_after_unknown(&self) -> Box<dyn Client> {
        Box::new(self.clone().ask_after_unknown())
    }

    fn pending(&self) -> Option<Vec<String>> {
        let entries = Gateway::pending(self).wait().ok()?;
        Some(entries.iter().map(|entry| entry.id().to_owned()).collect())
    }

    fn refresh_page(&self, last_receipt: &mut u64) -> Option<u64> {
        self.grants().wait().ok()?;
        self.count_receipts("denied", last_receipt)
    }

    fn count_receipts(&self, event: &str, last_receipt: &mut u64) -> Option<u64> {
        let mut count = 0;
        let mut page = self.receipts(None, *last_receipt).wait().ok()?;
        while let Some(last) = page.last() {
            *last_receipt = last.seq;
            count += page.iter().filter(|receipt| receipt.event == event).count() as u64;
            page = self.receipts(None, *last_receipt).wait().ok()?;
        }
        Some(count)
    }

    fn has_action(&self, id: &str) -> bool {
        self.find(id).wait().is_ok()
    }

    fn approval_of(&self, id: &str) -> Box<dyn FnOnce() + '_> {
        let entry = self.find(id).wait().unwrap();
        Box::new(move || self.approve(&entry, "person").wait().unwrap())
    }

    fn archive(&self, file: &Path) {
        Gateway::archive(self, Duration::ZERO, file, "person").unwrap().unwrap();
    }

    fn verify(&self, saved: Option<&str>) -> String {
        Gateway::verify(self, saved.map(|head| head.parse().unwrap())).wait().unwrap().to_string()
    }
}

impl Agent for Run {
    fn call(&self, order: &Order) -> Answer {
        answer(self.run(request(order), |_| Ok(order.number)))
    }

    fn call_as_proxy(&self, order: &Order) {
        match answer(self.run(request(order).minted(), |_| Ok(order.number))) {
            Answer::Ran { action } => self.delivered(&action).wait().unwrap(),
            other => panic!("{other:?}"),
        }
    }

    fn submit(&self, orders: &[Order]) -> Vec<String> {
        let named = |order| request(order).step(order.number.to_string());
        let tickets = Run::submit(self, 0, orders.iter().map(named)).wait().unwrap();
        tickets.iter().map(|ticket| ticket.id().unwrap().to_owned()).collect()
    }

    fn wait_for(&self, order: &Order) -> BoxFuture<'static, Answer> {
        let (number, request) = (order.number, request(order).step(order.number.to_string()));
        let outcome =
            self.clone().waiting(HOUR).run_async(request, move |_| async move { Ok(number) });
        Box::pin(async { answer(outcome.await) })
    }

    fn delegate(&self, name: &str) -> Box<dyn Agent> {
        Box::new(Run::delegate(self, name).wait().unwrap())
    }
}

fn request(order: &Order) -> Request {
    Request::new(Call::new(order.tool, order.arguments()))
}

fn answer(outcome: Outcome<u64, String>) -> Answer {
    match outcome.map(Result::unwrap) {
        Ok(output) if output.replayed => Answer::Replayed { result: output.value },
        Ok(output) => Answer::Ran { action: output.action },
        Err(stopped) => match stopped.kind() {
            StoppedKind::Pending => Answer::Pending,
            StoppedKind::Unavailable | StoppedKind::Unrecorded => {
                Answer::Unavailable(stopped.to_string())
            }
            _ => panic!("{stopped}"),
        },
    }
}
