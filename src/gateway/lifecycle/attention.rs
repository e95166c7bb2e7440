//! Which actions need a person, and whether that person has been notified.

use super::answers::Snapshot;
use super::machine::{Details, Lifecycle};
use super::tables::KEYED_ERRORS;
use crate::gateway::api::{Error, State};
use crate::gateway::journal::{ActionRecord, List, PAGE_BYTES};

/// The most actions that one page of the inbox looks at.
const PAGE: usize = 500;

/// What one page of the inbox has found.
#[derive(Default)]
pub(crate) struct InboxPage {
    /// How many of the given ids it has looked at.
    pub length: usize,
    pub waiting: Vec<Snapshot>,
    /// The actions that must be brought up to date first, as by [`Lifecycle::if_waiting`].
    pub lapsed: Vec<String>,
}

impl Lifecycle<'_> {
    /// The ids of all actions that need a person, and of some that do not, the oldest first.
    pub(crate) fn may_need_a_person(&mut self) -> Result<Vec<String>, Error> {
        let list = if self.is_owner { List::WaitingAnywhere } else { List::Waiting };
        let mut entries = self.tx.listed(list)?;
        let unlisted =
            [self.tx.orphans()?, self.ended_leases()?, KEYED_ERRORS.keys(self.tx)?].concat();
        self.tx.expect_actions(&unlisted);
        for id in unlisted {
            entries.extend(self.reach(&id)?.map(|action| list.entry_of(&action)));
        }
        entries.sort();
        Ok(entries.iter().filter_map(|entry| entry.rsplit(' ').next()).map(Into::into).collect())
    }

    /// Looks at the first of these actions. It writes nothing, so a listing never takes a write lock.
    pub(crate) fn inbox_page(&mut self, ids: &[String]) -> Result<InboxPage, Error> {
        let ids = ids.get(..PAGE).unwrap_or(ids);
        self.tx.expect_actions(ids);
        let (mut page, mut bytes) = (InboxPage::default(), 0);
        while let Some(id) = ids.get(page.length).filter(|_| bytes < PAGE_BYTES) {
            page.length += 1;
            let Some(action) = self.reach(id)? else { continue };
            if self.has_lapsed(&action)? {
                page.lapsed.push(action.id);
            } else if self.needs_a_person(&action)? {
                let snapshot = self.snapshot(action)?;
                bytes += snapshot.call.args.len();
                page.waiting.push(snapshot);
            }
        }
        Ok(page)
    }

    /// Brings an action up to date, and returns it if it needs a person.
    pub(crate) fn if_waiting(&mut self, id: &str) -> Result<Option<Snapshot>, Error> {
        let Some(mut action) = self.reach(id)? else { return Ok(None) };
        self.refresh(&mut action)?;
        self.needs_a_person(&action)?.then(|| self.snapshot(action)).transpose()
    }

    /// This tenant's actions that are stored as committing although their process is gone.
    pub(super) fn orphans(&mut self) -> Result<Vec<ActionRecord>, Error> {
        let ids = self.tx.orphans()?;
        self.tx.expect_actions(&ids);
        ids.iter().filter_map(|id| self.tx.action(id).transpose()).collect()
    }

    /// Whether the action is pending, is unknown, or has an error that blocks its business key.
    pub(crate) fn needs_a_person(&mut self, action: &ActionRecord) -> Result<bool, Error> {
        Ok(match action.state {
            State::Pending | State::Unknown => true,
            State::Errored if !action.erased => KEYED_ERRORS.at(&action.id).get(self.tx)?.is_some(),
            _ => false,
        })
    }

    /// Returns the action if it needs a person who has not been notified. The caller must then notify
    /// them, because no other caller gets the action again while it stays in this state. Its
    /// arguments are masked.
    pub(crate) fn take_notification(&mut self, id: &str) -> Result<Option<Snapshot>, Error> {
        let mut action = self.current(id)?;
        if action.announced || !self.needs_a_person(&action)? {
            return Ok(None);
        }
        action.announced = true;
        self.tx.put_action(&action)?;
        Ok(Some(self.snapshot(action)?.masked()))
    }

    /// Records that a notification failed. After the last try the action is owed one again, so the next
    /// caller that sends its call starts another.
    pub(crate) fn notification_failed(
        &mut self,
        id: &str,
        why: &str,
        was_last_try: bool,
    ) -> Result<(), Error> {
        let mut action = self.current(id)?;
        if was_last_try {
            action.announced = false;
            self.tx.put_action(&action)?;
        }
        self.receipt("notify_failed", &action, Details::why(why))
    }
}
