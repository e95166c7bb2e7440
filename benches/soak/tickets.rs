//! What the soak pays. A ticket is one payment. Tickets come in batches, and each batch is one run.
//!
//! The batches belong to three tenants in turn. The gateway never sees a ticket's or a batch's number.
//! It sees an order and a run's name, which each tenant counts from 0. So all three tenants send the
//! same calls in runs of the same names, and only the ledger can tell them apart.

use crate::is_guard_off;

/// The number of tickets in one batch.
pub const BATCH: u64 = 200;
pub const TENANTS: u64 = 3;
/// This many batches of a tenant take their credits from one account, and do so at the same time.
const BATCHES_PER_ACCOUNT: u64 = 3;
/// An account has enough for about half of the credits that are asked of it.
pub const CREDITS_PER_ACCOUNT: u64 = 32;

pub fn tenant_name(tenant: u64) -> &'static str {
    if is_guard_off("tenants") { "" } else { ["", "acme", "globex"][tenant as usize] }
}

pub fn tenant_of(ticket: u64) -> u64 {
    ticket / BATCH % TENANTS
}

pub fn run_name(batch: u64) -> String {
    format!("batch-{}", batch / TENANTS)
}

/// The ticket's business key.
pub fn order_of(ticket: u64) -> u64 {
    ticket / BATCH / TENANTS * BATCH + ticket % BATCH
}

pub fn ticket_of(tenant: u64, order: u64) -> u64 {
    (order / BATCH * TENANTS + tenant) * BATCH + order % BATCH
}

/// The account that pays this ticket, if it is a credit. Other tickets have no budget.
pub fn account_of(ticket: u64) -> Option<u64> {
    (ticket % 10 == 7).then(|| order_of(ticket) / BATCH / BATCHES_PER_ACCOUNT)
}

/// This holds for a ticket and for its order alike.
pub fn needs_approval(number: u64) -> bool {
    number % 100 == 50
}

/// Whether the person cancels this batch's run while it is under way.
pub fn is_to_be_cancelled(batch: u64) -> bool {
    batch % 25 == 3
}

/// The tickets that a batch sends when it reaches its own `ticket`. At some positions it also sends those
/// of its tenant's next two batches. Other processes work on those, so three contend for each such key.
pub fn sent_with(ticket: u64) -> impl Iterator<Item = u64> {
    (0..contenders(ticket)).map(move |ahead| ticket + ahead * TENANTS * BATCH)
}

/// The batches that send this ticket.
pub fn senders(ticket: u64) -> impl Iterator<Item = u64> {
    (0..contenders(ticket)).filter_map(move |back| (ticket / BATCH).checked_sub(back * TENANTS))
}

fn contenders(ticket: u64) -> u64 {
    if ticket % 25 == 7 { 3 } else { 1 }
}
