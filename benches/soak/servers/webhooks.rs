//! Receives the servers' webhooks, and refuses some of them. Each must arrive at least once all the same.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{Config, is_guard_off};

/// The receipts for which a webhook is due.
const EVENTS: [&str; 7] =
    ["pending", "approved", "rejected", "cancelled", "unknown", "found_committed", "found_absent"];

/// A server that is killed while it sends an event has hidden that from the others for 20 seconds.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Webhooks {
    pub url: String,
    /// How often each event was taken, by the number of its receipt.
    taken: Arc<Mutex<HashMap<u64, u64>>>,
}

impl Webhooks {
    pub fn start() -> Self {
        let listener = tiny_http::Server::http("127.0.0.1:0").unwrap();
        let webhooks =
            Self { url: format!("http://{}/", listener.server_addr()), taken: Arc::default() };
        let taken = webhooks.taken.clone();
        thread::spawn(move || {
            let mut seen = HashSet::new();
            for mut request in listener.incoming_requests() {
                let Ok(body) = serde_json::from_reader::<_, Value>(request.as_reader()) else {
                    continue;
                };
                let seq = body["data"]["seq"].as_u64().unwrap();
                let is_refused = seen.insert(seq) && fastrand::u8(..5) == 0;
                if !is_refused {
                    *taken.lock().unwrap().entry(seq).or_default() += 1;
                }
                // The planted fault says that it has taken what it has not.
                let status = if is_refused && !is_guard_off("webhook") { 500 } else { 204 };
                let _ = request.respond(tiny_http::Response::empty(status));
            }
        });
        webhooks
    }

    /// Waits for the webhook of each receipt that the journal has now. Returns how many came, in words.
    pub fn check(&self, config: &Config, faults: &mut Vec<String>) -> String {
        let (gateway, mut due, mut after) = (config.gateway_without_rules(), Vec::new(), 0);
        while let page @ [.., last] = &*gateway.receipts(None, after).wait().unwrap() {
            after = last.seq;
            due.extend(
                page.iter()
                    .filter(|receipt| EVENTS.contains(&receipt.event.as_str()))
                    .map(|receipt| receipt.seq),
            );
        }
        let (all, since) = (due.len(), Instant::now());
        while !due.is_empty()
            && since.elapsed() < if is_guard_off("webhook") { Duration::ZERO } else { PATIENCE }
        {
            thread::sleep(Duration::from_millis(100));
            due.retain(|seq| !self.taken.lock().unwrap().contains_key(seq));
        }
        let taken = self.taken.lock().unwrap();
        faults.extend(
            due.iter()
                .filter(|seq| !taken.contains_key(seq))
                .map(|seq| format!("receipt {seq}: its webhook never came")),
        );
        format!(
            "{all} webhooks due, of which {} came more than once",
            taken.values().filter(|times| **times > 1).count()
        )
    }
}
