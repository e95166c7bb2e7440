//! A webhook's cursor in the receipts, and the events that it has yet to be sent. Both are in the journal.
//!
//! An event moves from the receipts into the queue in the step that moves the cursor, and leaves the queue
//! only once it has been delivered. A server that takes an event hides it from the others for a while. If
//! that server dies, the event comes due again. So each is delivered at least once.

use std::collections::HashSet;
use std::time::Duration;

use agent_boundary::gateway::{Error, Gateway, Receipt, ServerTables};
use serde::{Deserialize, Serialize};

use crate::frontends::serve::http::config::{Event, Webhook};

/// The server's table of each webhook's cursor, which is the number of the last receipt that it has seen.
const CURSORS: &str = "webhook cursors";

/// The cursor stays behind while the queue is this long. The receipts then hold the rest of the backlog.
const MAX_QUEUED: usize = 1000;

/// Longer than a receiver may take.
const HIDDEN_FOR: Duration = Duration::from_secs(20);

/// The seconds before each further try. The last repeats.
const PAUSES: [u64; 8] = [1, 2, 5, 15, 60, 300, 900, 3600];

/// An event is given up once it has been tried for this long.
const TRIED_FOR: Duration = Duration::from_secs(3 * 24 * 60 * 60);

/// One event in a queue. It has only what a receipt's header has, so an erase need not reach it. The field
/// names are a stored format, and times are in milliseconds since 1970.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Queued {
    pub event: Event,
    pub seq: u64,
    pub at: u64,
    pub action: String,
    pub run: String,
    pub tenant: String,
    pub tool: Option<String>,
    pub actor: Option<String>,
    pub rule: Option<String>,
    queued: u64,
    due: u64,
    tries: u32,
}

/// Why an event was not delivered, and how long its receiver has asked us to wait.
#[derive(Clone)]
pub(super) struct Undelivered {
    pub why: String,
    pub retry_after: Duration,
}

/// How far a webhook is behind.
pub(in crate::frontends::serve::http) struct Backlog {
    pub queued: usize,
    pub oldest: Duration,
    /// The number of the last receipt that it has seen.
    pub cursor: u64,
}

/// Gives a new webhook its cursor. It hears of nothing that happened before.
pub(in crate::frontends::serve::http) fn start_at(
    tables: &mut ServerTables,
    webhook: &str,
    cursor: u64,
) -> Result<(), Error> {
    match tables.get::<u64>(CURSORS, webhook)? {
        Some(_) => Ok(()),
        None => tables.set(CURSORS, webhook, &cursor),
    }
}

pub(in crate::frontends::serve::http) fn backlog(
    tables: &mut ServerTables,
    webhook: &str,
) -> Result<Backlog, Error> {
    let queue = tables.all::<Queued>(&table(webhook))?;
    let oldest = queue.values().map(|it| tables.now().saturating_sub(it.at)).max().unwrap_or(0);
    let cursor = tables.get(CURSORS, webhook)?.unwrap_or(0);
    Ok(Backlog { queued: queue.len(), oldest: Duration::from_millis(oldest), cursor })
}

/// Queues the events in the next receipts. Returns whether there may be more to read at once.
pub(super) async fn follow(gateway: &Gateway, webhook: &Webhook) -> Result<bool, Error> {
    let name = webhook.name.clone();
    let Backlog { queued, cursor, .. } =
        gateway.server_tables(false, move |tables| backlog(tables, &name)).await?;
    let page =
        if queued < MAX_QUEUED { gateway.receipt_headers(cursor).await? } else { Vec::new() };
    let Some(end) = page.last().map(|receipt| receipt.seq) else { return Ok(false) };
    let mut events = events_in(page);
    events.retain(|it| {
        webhook.wants(it.event) && webhook.tenant.as_ref().is_none_or(|only| *only == it.tenant)
    });
    let name = webhook.name.clone();
    let moved = gateway.server_tables(false, move |tables| {
        // Another server may have come first.
        if tables.get(CURSORS, &name)? != Some(cursor) {
            return Ok(());
        }
        for event in &events {
            let now = tables.now();
            tables.set(
                &table(&name),
                &key(event),
                &Queued { queued: now, due: now, ..event.clone() },
            )?;
        }
        tables.set(CURSORS, &name, &end)
    });
    // A short page was the end. To read on would only chase a busy journal, a few receipts at a time.
    moved.await.map(|()| end - cursor >= 100)
}

/// Takes up to `most` events that are due, the oldest first. With a `quiet` time it takes none until no
/// event has come for that long, or the first has waited five times as long.
pub(super) async fn take(
    gateway: &Gateway,
    webhook: &str,
    most: usize,
    quiet: Duration,
) -> Result<Vec<Queued>, Error> {
    let (table, quiet) = (table(webhook), quiet.as_millis() as u64);
    let taken = gateway.server_tables(false, move |tables| {
        let now = tables.now();
        let mut due = Vec::from_iter(
            tables.all::<Queued>(&table)?.into_values().filter(|it| it.due <= now).take(most),
        );
        let has_waited = |time: u64| move |event: &Queued| now.saturating_sub(event.queued) >= time;
        if !due.iter().all(has_waited(quiet)) && !due.iter().any(has_waited(5 * quiet)) {
            return Ok(Vec::new());
        }
        for event in &mut due {
            event.tries += 1;
            event.due = now + HIDDEN_FOR.as_millis() as u64;
            tables.set(&table, &key(event), event)?;
        }
        Ok(due)
    });
    taken.await
}

/// Removes the events that were delivered, and sets the time of the others' next try.
pub(super) async fn settle(
    gateway: &Gateway,
    webhook: &str,
    outcomes: Vec<(Queued, Result<(), Undelivered>)>,
) -> Result<(), Error> {
    let (name, table) = (webhook.to_owned(), table(webhook));
    let settled = gateway.server_tables(false, move |tables| {
        for (event, outcome) in &outcomes {
            let (now, key) = (tables.now(), key(event));
            match outcome {
                Ok(()) => tables.remove(&table, &key)?,
                // Another server has delivered it meanwhile.
                Err(_) if tables.get::<Queued>(&table, &key)?.is_none() => {}
                // An event that waited while no server ran still gets its tries.
                Err(Undelivered { why, .. })
                    if event.tries as usize > PAUSES.len()
                        && Duration::from_millis(now.saturating_sub(event.queued)) > TRIED_FOR =>
                {
                    tables.remove(&table, &key)?;
                    tables.record(
                        "webhook_failed",
                        &name,
                        &format!("receipt {} was given up: {why}", event.seq),
                    )?;
                }
                Err(Undelivered { retry_after, .. }) => {
                    let pause =
                        PAUSES.iter().take(event.tries as usize).max().copied().unwrap_or(1);
                    let pause = Duration::from_secs(pause).max(*retry_after).as_millis() as u64;
                    tables.set(&table, &key, &Queued { due: now + pause, ..event.clone() })?;
                }
            }
        }
        Ok(())
    });
    settled.await
}

fn events_in(page: Vec<Receipt>) -> Vec<Queued> {
    // The calls that have been requested and have not had to wait. A grant that covers one answers nobody.
    let (mut never_waited, mut events) = (HashSet::new(), Vec::new());
    for Receipt { seq, at, event, action, run, tenant, tool, actor, rule, .. } in page {
        let Some(action) = action else { continue };
        let event = match event.as_str() {
            "requested" => {
                never_waited.insert(action);
                continue;
            }
            "pending" => {
                never_waited.remove(&action);
                Event::Pending
            }
            "covered" if !never_waited.contains(&action) => Event::Approved,
            "approved" => Event::Approved,
            "approved_in_part" => Event::ApprovedInPart,
            "rejected" => Event::Rejected,
            "expired" => Event::Expired,
            "cancelled" => Event::Cancelled,
            "unknown" => Event::Unknown,
            "found_committed" | "found_absent" => Event::Resolved,
            _ => continue,
        };
        events.push(Queued {
            event,
            seq,
            at,
            action,
            run,
            tenant,
            tool,
            actor,
            rule,
            queued: 0,
            due: 0,
            tries: 0,
        });
    }
    events
}

fn table(webhook: &str) -> String {
    format!("webhook queue {webhook}")
}

/// The keys sort as the receipts do.
fn key(event: &Queued) -> String {
    format!("{:020}", event.seq)
}
