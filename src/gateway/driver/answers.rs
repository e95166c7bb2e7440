//! The person's side of the gateway, from any process that can reach the journal.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Entry, Gateway};
use crate::gateway::api::{Error, ErrorKind, Finding, Reply, Signed, State, check_name};
use crate::gateway::journal::{Durability, StoredCall};
use crate::gateway::lifecycle::{Lifecycle, Refusable};

impl Gateway {
    /// Every action that waits for a person, the oldest first: those that are pending, and those whose
    /// outcome is unknown.
    pub fn pending(&self) -> Reply<Vec<Entry>> {
        let inbox = self.inbox();
        Reply::new(async {
            let mut entries = inbox.await?;
            entries.retain(|entry| entry.state() != State::Errored);
            Ok(entries)
        })
    }

    /// What [`pending`](Self::pending) lists, and also each action whose error keeps a business key and
    /// is not [resolved](Self::resolve) yet. `harness pending` shows this.
    pub fn inbox(&self) -> Reply<Vec<Entry>> {
        self.map_inbox(|entry| entry)
    }

    /// The action with this id. The start of an id will do, if only one id starts so.
    pub fn find(&self, id: &str) -> Reply<Entry> {
        let id = id.to_owned();
        let found = self.step(Durability::Synced, move |lifecycle| lifecycle.find(&id));
        Reply::new(async { Entry::new(found.await?) })
    }

    /// Lets a pending action run, once, when its call is next sent. Approving twice is harmless.
    pub fn approve(&self, entry: &Entry, approver: impl Into<Signed>) -> Reply<()> {
        let snapshot = entry.snapshot.clone();
        self.answer(approver, move |lifecycle, approver| {
            lifecycle.approve(&snapshot, approver, None)
        })
    }

    /// Approves the call with other arguments. The requested arguments stay unapproved.
    ///
    /// The requester's rules judge the edit before it runs, with the facts that were attached to the
    /// original call. If a rule then asks that the approver was not shown, the action is pending again.
    pub fn approve_edited(
        &self,
        entry: &Entry,
        approver: impl Into<Signed>,
        args: Value,
    ) -> Reply<()> {
        let call = entry.call_with(args);
        let edit = call.intent.flaw.clone().map_or_else(|| StoredCall::of(&call), Err);
        let snapshot = entry.snapshot.clone();
        self.answer(approver, move |lifecycle, approver| match &edit {
            Ok(edit) => lifecycle.approve(&snapshot, approver, Some(edit)),
            Err(flaw) => Err(Error::new(ErrorKind::Invalid, format!("in the edit, {flaw}"))),
        })
    }

    /// Rejects an action for good, unless its effect may have begun. The model reads the reason, which
    /// you give with [`Principal::because`](crate::gateway::Principal::because).
    pub fn reject(&self, entry: &Entry, person: impl Into<Signed>) -> Reply<()> {
        let id = entry.id().to_owned();
        self.answer(person, move |lifecycle, by| {
            let reason = if by.reason.is_empty() { "no reason was given" } else { &by.reason };
            lifecycle.stop(&id, State::Rejected, &by.person.name, reason)
        })
    }

    /// Settles an unknown action by what a person has found out.
    ///
    /// This also works on an action whose error is stored under a business key. [`Finding::Absent`]
    /// frees that key, so that the call can be made again. After [`Finding::Committed`] the key stays
    /// taken, and the action no longer waits for a person.
    pub fn resolve(&self, entry: &Entry, person: impl Into<Signed>, finding: Finding) -> Reply<()> {
        let finding = self.masked_finding(&entry.snapshot, entry.call(), finding);
        let snapshot = entry.snapshot.clone();
        self.answer(person, move |lifecycle, person| {
            lifecycle.settle(&snapshot, &finding, Some(person))
        })
    }

    /// Ends a run and its child runs for good. Once this returns, no further effect of theirs starts.
    /// The returned actions are the exception: they already had the commit token.
    pub fn cancel(&self, run: &str, person: impl Into<Signed>) -> Reply<Vec<Entry>> {
        let run = run.to_owned();
        self.answer(person, move |lifecycle, person| {
            let too_late = lifecycle.cancel(&run, person)?.into_iter();
            too_late.map(|action| lifecycle.snapshot(action).map(Entry::new)).collect()
        })
    }

    /// Cancels one action. It is an error if the action already has the commit token.
    pub fn cancel_action(&self, id: &str, person: impl Into<Signed>) -> Reply<()> {
        let id = id.to_owned();
        self.answer(person, move |lifecycle, by| {
            let reason = format!("it was cancelled. {}", by.reason);
            lifecycle.stop(&id, State::Cancelled, &by.person.name, reason.trim())
        })
    }

    /// Holds every write that does not have the commit token yet, in every process that uses this
    /// journal, until [`unpause`](Self::unpause). A gateway for one [tenant](Self::tenant) holds only that
    /// tenant's writes.
    pub fn pause(&self, person: impl Into<Signed>) -> Reply<()> {
        self.answer(person, |lifecycle, person| lifecycle.pause(true, person).map(Ok))
    }

    /// Ends a pause. A tenant's pause and the owner's are separate, and neither ends the other.
    pub fn unpause(&self, person: impl Into<Signed>) -> Reply<()> {
        self.answer(person, |lifecycle, person| lifecycle.pause(false, person).map(Ok))
    }

    /// Who began each pause that this gateway sees, by its tenant. `None` is the pause that holds them all.
    #[doc(hidden)]
    pub fn pauses(&self) -> Reply<BTreeMap<Option<String>, String>> {
        self.step(Durability::Unsynced, |lifecycle| lifecycle.pauses())
    }

    /// Runs a step in a person's name. It is synced, so that an answer is never lost once it is confirmed.
    pub(in crate::gateway) fn answer<T: Send + 'static>(
        &self,
        person: impl Into<Signed>,
        step: impl Fn(&mut Lifecycle, &Signed) -> Refusable<T> + Send + 'static,
    ) -> Reply<T> {
        let by: Signed = person.into();
        let named = move |lifecycle: &mut Lifecycle| {
            check_name("a person's name", &by.person.name)?;
            step(lifecycle, &by)
        };
        self.step(Durability::Synced, named).or_refused()
    }
}
