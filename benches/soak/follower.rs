//! Watches the receipts from outside while the soak runs, as an auditor would. These two jobs run in
//! the parent, which is never killed, and each has its own connection.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use agent_boundary::gateway::{ErrorKind, Head, Receipt};

use crate::{Config, is_guard_off};

/// Follows the receipts, as `harness log --follow` does. Returns the number and the fingerprint of each.
pub fn follow(config: &Config, is_over: &AtomicBool) -> Vec<(u64, u64)> {
    let gateway = config.gateway_without_rules();
    let (mut followed, mut after) = (Vec::new(), 0);
    loop {
        let was_over = is_over.load(SeqCst);
        let page = gateway.receipts(None, after).wait();
        match page.as_deref() {
            Ok(page @ [.., last]) => {
                followed.extend(page.iter().map(|receipt| (receipt.seq, fingerprint(receipt))));
                after = last.seq + u64::from(is_guard_off("cursor"));
            }
            Ok([]) if was_over => return followed,
            _ => {}
        }
        if !was_over {
            thread::sleep(Duration::from_millis(50));
        }
    }
}

pub fn fingerprint(receipt: &Receipt) -> u64 {
    let mut hasher = DefaultHasher::new();
    (receipt.at, &receipt.event, &receipt.run, &receipt.action, &receipt.digest).hash(&mut hasher);
    hasher.finish()
}

/// Saves a head now and then, and one at the end. The chain must pass through the one saved before.
/// Returns the last head, or why the chain did not verify.
pub fn save_heads(config: &Config, is_over: &AtomicBool) -> Result<Head, String> {
    let gateway = config.gateway_without_rules();
    let mut saved = None;
    // The first head is saved shortly before the standby is promoted, and the last once the work is over.
    for fraction in [0.17, 0.5, f64::INFINITY] {
        while config.fraction_done() < fraction && !is_over.load(SeqCst) {
            thread::sleep(Duration::from_millis(20));
        }
        let head = loop {
            match gateway.verify(saved.clone()).wait() {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    thread::sleep(Duration::from_millis(100));
                }
                verified => break verified.map_err(|error| error.to_string())?,
            }
        };
        saved = Some(if is_guard_off("head") { of_another_chain(&head) } else { head });
    }
    Ok(saved.unwrap())
}

fn of_another_chain(head: &Head) -> Head {
    format!("{}:{}", head.receipts(), "0".repeat(64)).parse().unwrap()
}
