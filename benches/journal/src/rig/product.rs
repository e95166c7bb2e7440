//! One interface to both versions of the product, so that each benchmark is written once.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::future::BoxFuture;
use serde_json::{Value, json};

/// In this module, `product` is this tree.
mod ours {
    use current as product;
    include!("adapter.rs");
}

/// In this module, `product` is the release.
mod release {
    use released as product;
    include!("adapter.rs");
}

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Ours,
    Released,
}

impl Version {
    /// Opens a gateway with a `Journal` of its own. The address is a Postgres URL or a file's path.
    pub fn connect(self, address: &str) -> Box<dyn Client> {
        match self {
            Self::Ours => Box::new(ours::connect(address)),
            Self::Released => Box::new(release::connect(address)),
        }
    }

    /// Chooses a size. The release gets less work wherever the full amount would take it minutes.
    pub fn choose<T>(self, for_ours: T, for_released: T) -> T {
        if self == Self::Ours { for_ours } else { for_released }
    }
}

/// A gateway.
pub trait Client: Send + Sync {
    fn open_named(&self, name: &str) -> Box<dyn Agent>;
    /// The same gateway with `ask_after_unknown`, which every policy file turns on.
    fn asking_after_unknown(&self) -> Box<dyn Client>;
    /// The ids that `pending` lists, or `None` if the journal is unavailable.
    fn pending(&self) -> Option<Vec<String>>;
    /// Makes the calls of one refresh of `harness ui`, apart from its listing.
    fn refresh_page(&self, last_receipt: &mut u64) -> Option<u64>;
    /// Reads the receipts after `last_receipt` to the end. Returns how many have this event.
    fn count_receipts(&self, event: &str, last_receipt: &mut u64) -> Option<u64>;
    fn has_action(&self, id: &str) -> bool;
    /// Finds the action, and returns a function that approves it.
    fn approval_of(&self, id: &str) -> Box<dyn FnOnce() + '_>;
    /// Archives everything.
    fn archive(&self, file: &Path);
    /// Verifies the chain, which must pass through the `saved` head. Returns its head.
    fn verify(&self, saved: Option<&str>) -> String;

    /// Opens a new run, whose name is as long as a ticket's number would be.
    fn open(&self) -> Box<dyn Agent> {
        self.open_named(&format!("ticket-{}", next_number()))
    }
}

/// A run. Each tool does nothing, and returns the number of its order.
pub trait Agent: Send + Sync {
    fn call(&self, order: &Order) -> Answer;
    /// Makes the call as the MCP proxy does: with a random key, and a report of the delivery.
    fn call_as_proxy(&self, order: &Order);
    /// Submits the orders as one turn, and runs none of them. Returns their actions' ids.
    fn submit(&self, orders: &[Order]) -> Vec<String>;
    /// Sends a call that was submitted again, and waits for its approval and its result.
    fn wait_for(&self, order: &Order) -> BoxFuture<'static, Answer>;
    fn delegate(&self, name: &str) -> Box<dyn Agent>;

    /// Makes a new call of the tool, which must run.
    fn must_run(&self, tool: &'static str) {
        let answer = self.call(&Order::new(tool));
        assert!(matches!(answer, Answer::Ran { .. }), "{answer:?}");
    }
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Ran { action: String },
    Replayed { result: u64 },
    Pending,
    Unavailable(String),
}

/// One call. Without a note, its arguments are 24 bytes of JSON.
#[derive(Clone)]
pub struct Order {
    /// `read`, `write`, `keyed` (a business key) or `budgeted` (one budget for all runs).
    pub tool: &'static str,
    pub number: u64,
    pub needs_approval: bool,
    pub note: Option<String>,
}

impl Order {
    pub fn new(tool: &'static str) -> Self {
        Self { tool, number: next_number(), needs_approval: false, note: None }
    }

    pub fn asking() -> Self {
        Self { needs_approval: true, ..Self::new("write") }
    }

    fn arguments(&self) -> Value {
        let mut arguments = json!({"order": self.number, "c": 1 + u8::from(self.needs_approval)});
        if let Some(note) = &self.note {
            arguments["note"] = note.as_str().into();
        }
        arguments
    }
}

/// A number of eight digits that this process has not used yet.
pub fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(50_000_000);
    NEXT.fetch_add(1, Relaxed)
}
