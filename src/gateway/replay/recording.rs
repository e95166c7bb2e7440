//! Reads a journal's history for a replay.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::gateway::api::{Error, ErrorKind, Reply, digest};
use crate::gateway::audit::Head;
use crate::gateway::journal::notes::{Gap, Note, Setting};
use crate::gateway::journal::receipt_row::{Body, Header, ReceiptRow};
use crate::gateway::journal::tables::Text;
use crate::gateway::journal::{Durability, Journal, Part, StoredCall, Transaction, Whose, decode};
use crate::gateway::lifecycle::{POLICY_TEXTS, SETTINGS};

/// The most receipts that are read in one transaction.
const PAGE: usize = 1024;
/// How the text starts that a mask leaves in place of a value.
pub(super) const MARKER: &str = "[masked: ";

/// A journal's history, up to the moment at which this was opened. Later calls are not part of it.
#[derive(Debug)]
pub struct Recording {
    journal: Journal,
    /// The receipts after the first number, up to the second.
    span: (u64, u64),
    settings: BTreeMap<String, Setting>,
}

/// Which calls a replay reports. All the others are decided too, since budgets and labels depend on them.
#[derive(Clone, Debug, Default)]
pub struct Window {
    /// Only the calls of this tenant.
    pub tenant: Option<String>,
    /// Only the calls of this run and of its child runs. Without a `tenant`, the run is one that names none.
    pub run: Option<String>,
    /// Only the calls from this time on, in milliseconds since 1970.
    pub since: u64,
    /// Whether the calls that a person rejected are reported too, whenever and wherever they were sent.
    pub has_all_rejections: bool,
}

/// One receipt, with what a replay needs of it.
pub(super) struct Event {
    pub header: Header,
    /// Empty if it was erased, or if a replay has no use for it.
    pub body: Body,
    pub is_erased: bool,
    /// The call with its secrets, or an approver's edit.
    pub stored: Option<StoredCall>,
}

impl Recording {
    /// Give this a [read-only](Journal::read_only) journal, so that no writer has to wait for it.
    pub fn open(journal: Journal) -> Result<Self, Error> {
        let read = journal.transact(Durability::Unsynced, |tx| {
            let end = tx.chain_length()?;
            Ok(((Head::first(tx)?.receipts(), end), SETTINGS.all(tx)?))
        });
        let (span, settings) = read.wait()?;
        Ok(Self { journal, span, settings })
    }

    /// Each setting under which calls were decided, by its id.
    pub fn settings(&self) -> &BTreeMap<String, Setting> {
        &self.settings
    }

    /// The text of the policy with this hash, if the journal has it.
    pub fn policy_text(&self, hash: &str) -> Result<Option<String>, Error> {
        let slot = POLICY_TEXTS.at(hash);
        match self.read(move |tx| slot.get(tx)).wait()? {
            Some(Text(text)) if digest::sha256(&text) != hash => {
                Err(Error::damaged(format!("the text of the policy {hash} was edited")))
            }
            text => Ok(text.map(|Text(text)| text)),
        }
    }

    /// Fails if the tenant has no run of this name.
    pub(super) fn check_run(&self, tenant: &str, name: &str) -> Result<(), Error> {
        let missing = Error::new(ErrorKind::NotFound, format!("there is no run {name}"));
        let (tenant, name) = (tenant.to_owned(), name.to_owned());
        let run = self.read(move |tx| {
            tx.set_tenant(&tenant);
            tx.run(&name)
        });
        run.wait()?.map(drop).ok_or(missing)
    }

    /// Passes each receipt to `each`, the oldest first.
    pub(super) fn for_each_event<E: From<Error>>(
        &self,
        mut each: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut after, end) = self.span;
        let (mut next, mut played) = (self.page(after, Vec::new()), Vec::new());
        while after < end {
            let page = next.wait()?;
            if page.first().is_none_or(|event| event.header.seq != after + 1) {
                let why =
                    format!("receipt {} is gone; if it was just archived, try again", after + 1);
                return Err(Error::damaged(why).into());
            }
            after = page.last().map_or(end, |event| event.header.seq);
            // The journal's thread reads the next page meanwhile.
            next = self.page(after, played);
            page.iter().take_while(|event| event.header.seq <= end).try_for_each(&mut each)?;
            played = page;
        }
        Ok(())
    }

    /// Whether an action's tool was ever started, or its call handed to a host.
    pub(super) fn has_run(&self, id: &str) -> Result<bool, Error> {
        let id = id.to_owned();
        let action = self.read(move |tx| tx.action_of_any_tenant(&id)).wait()?;
        Ok(action.is_some_and(|it| !it.state.is_unclaimed() && !it.state.ended_without_effect()))
    }

    pub(super) fn result_of(&self, id: &str) -> Result<Option<String>, Error> {
        let id = id.to_owned();
        self.read(move |tx| tx.payload(&id, Part::Result)).wait()
    }

    /// Whether the person said yes at the host's prompt. That is only learned after the action's end.
    pub(super) fn was_accepted(&self, id: &str) -> Result<bool, Error> {
        let id = id.to_owned();
        Ok(self
            .read(move |tx| tx.action_of_any_tenant(&id))
            .wait()?
            .is_some_and(|action| action.accepted))
    }

    /// Starts to read a page. The page that was `played` is dropped on the journal's thread too,
    /// which made its texts. Otherwise the two threads would contend for the allocator.
    fn page(&self, after: u64, played: Vec<Event>) -> Reply<Vec<Event>> {
        let played = Cell::new(played);
        self.read(move |tx| {
            drop(played.take());
            tx.receipts(Whose::AllTenants, after, PAGE)?.iter().map(|row| event(tx, row)).collect()
        })
    }

    fn read<T: Send + 'static>(
        &self,
        step: impl Fn(&mut dyn Transaction) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        self.journal.transact(Durability::Unsynced, step)
    }
}

fn event(tx: &mut dyn Transaction, row: &ReceiptRow) -> Result<Event, Error> {
    let header: Header = decode(&row.header)?;
    // A third of all receipts only say that a call has started, and their bodies add nothing.
    let is_a_start = matches!(header.event.as_str(), "claimed" | "committing" | "released");
    let mut body: Body =
        row.body.as_deref().filter(|_| !is_a_start).map(decode).transpose()?.unwrap_or_default();
    let part = match &body.note {
        Some(Note::Sent(sent)) if sent.has_secrets => Some(Part::Call),
        _ if header.event == "approved" && body.args.is_some() => Some(Part::Edit),
        _ => None,
    };
    let stored = match (part, &header.action) {
        (Some(part), Some(id)) => tx.payload(id, part)?,
        _ => None,
    };
    // A mask may have found its match inside a secret argument, which the receipt does not show.
    if let Some(Note::Sent(sent)) = &mut body.note
        && sent.has_secrets
        && stored.as_ref().is_none_or(|stored| stored.contains(MARKER))
    {
        sent.gap.get_or_insert(Gap::Masked);
    }
    let stored = stored.as_deref().map(StoredCall::decode).transpose()?;
    Ok(Event { header, body, is_erased: row.body.is_none(), stored })
}

impl Window {
    pub(super) fn contains(&self, header: &Header) -> bool {
        let is_in = |run: &String| {
            header
                .run
                .strip_prefix(run)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let tenant = self.tenant.as_deref().or(self.run.as_ref().map(|_| ""));
        header.at >= self.since
            && tenant.is_none_or(|tenant| tenant == header.tenant)
            && self.run.as_ref().is_none_or(is_in)
    }
}
