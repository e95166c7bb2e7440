//! The calls that wait. The page polls often and the list may be long, so it is only read again when it may
//! have changed, and only the changes are sent.

use std::time::{Duration, Instant, SystemTime};

use agent_boundary::gateway::{Entry, Error, Gateway, Receipt};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::card;

/// The events by which an action may come to wait, or a whole run's actions may stop waiting.
const EVENTS: [&str; 6] =
    ["pending", "unknown", "errored", "run_cancelled", "run_stopped", "run_changed"];

#[derive(Default)]
pub(super) struct Inbox {
    /// Rises with each change of the list.
    version: u64,
    /// The version with which this process began.
    first_version: u64,
    /// Each action's row by its id, the oldest first, with the version in which the row last changed.
    rows: IndexMap<String, (u64, Value)>,
    /// Until when the rows are taken to be true. `None` if they must be read again.
    fresh_until: Option<Instant>,
}

impl Inbox {
    /// A browser's requests may reach another server each time. Each counts its versions from a random
    /// number, so that none takes another's version for its own.
    #[cfg(feature = "server")]
    pub(super) fn among_servers() -> Self {
        // JavaScript's numbers are exact up to 53 bits.
        let version = 1 + (getrandom::u64().unwrap_or_default() >> 12);
        Self { version, first_version: version, ..Self::default() }
    }

    pub(super) fn hear_of(&mut self, receipt: &Receipt) {
        let is_listed = receipt.action.as_ref().is_some_and(|id| self.rows.contains_key(id));
        if is_listed || EVENTS.contains(&receipt.event.as_str()) {
            self.fresh_until = None;
        }
    }

    /// The `ids` of all that wait, and the `rows` that are newer than the version `after`. Null if nothing is.
    pub(super) async fn changes(&mut self, gateway: &Gateway, after: u64) -> Result<Value, Error> {
        if self.fresh_until.is_none_or(|until| until <= Instant::now()) {
            self.read(gateway).await?;
        }
        if after == self.version {
            return Ok(Value::Null);
        }
        let after = if (self.first_version..self.version).contains(&after) { after } else { 0 };
        let newer = self.rows.values().filter(|(version, _)| *version > after);
        let rows = Vec::from_iter(newer.map(|(_, row)| row));
        Ok(json!({"version": self.version, "ids": Vec::from_iter(self.rows.keys()), "rows": rows}))
    }

    async fn read(&mut self, gateway: &Gateway) -> Result<(), Error> {
        let started = Instant::now();
        let summarize =
            |entry: Entry| (entry.id().to_owned(), card::heading(&entry), entry.expires_at());
        let listed = gateway.map_inbox(summarize).await?;

        // An expiry and the death of a process leave no receipt until somebody looks. So the list is read
        // again at the next expiry, and otherwise so seldom that this takes a thirtieth of the time.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let expiries = listed.iter().filter_map(|it| Duration::from_millis(it.2?).checked_sub(now));
        let pause = expiries.fold(started.elapsed() * 30, Duration::min);
        self.fresh_until = Some(started + pause);

        let (next, earlier) = (self.version + 1, std::mem::take(&mut self.rows));
        for (id, row, _) in listed {
            let unchanged = earlier.get(&id).filter(|(_, known)| *known == row);
            self.rows.insert(id, (unchanged.map_or(next, |(version, _)| *version), row));
        }
        if self.rows.len() != earlier.len()
            || self.rows.values().any(|(version, _)| *version == next)
        {
            self.version = next;
        }
        Ok(())
    }
}

/// The ids of the waiting calls that have every one of the words, in any case. It looks at all arguments
/// but the secret ones, and at the id, the tool, the run, the tenant, the requester and the rules that ask.
pub(super) async fn search(gateway: &Gateway, words: &str) -> Result<Vec<String>, Error> {
    let words = words.to_lowercase();
    let found = gateway.map_inbox(move |entry| {
        let mut text =
            [entry.id(), entry.call().name(), entry.run(), entry.tenant(), entry.requester()]
                .join("\n");
        for ask in entry.asks() {
            text.extend(["\n", ask.rule()]);
        }
        add_words_of(&entry.redacted_args(), &mut text);
        let text = text.to_lowercase();
        words.split_whitespace().all(|word| text.contains(word)).then(|| entry.id().to_owned())
    });
    Ok(found.await?.into_iter().flatten().collect())
}

/// Strings are added as they read. As JSON, a backslash or a quote in one would not be found.
fn add_words_of(value: &Value, text: &mut String) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| add_words_of(item, text)),
        Value::Object(fields) => {
            for (name, field) in fields {
                text.extend(["\n", name]);
                add_words_of(field, text);
            }
        }
        Value::String(string) => text.extend(["\n", string]),
        other => text.extend(["\n", &other.to_string()]),
    }
}
