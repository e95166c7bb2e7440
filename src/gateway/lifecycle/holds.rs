//! What makes an action wait although it needs no approval itself: a pending parent, a pause, or a
//! pending sibling under the barrier.

use std::collections::BTreeMap;

use super::machine::{Details, Lifecycle};
use crate::gateway::api::{Barrier, Cause, Error, Signed, State, Stopped};
use crate::gateway::journal::news::PAUSES;
use crate::gateway::journal::tenants::{pause_key, paused_tenant};
use crate::gateway::journal::{ActionRecord, List, RunRecord};

/// The words around the id in the reason for a hold behind a pending action.
const BEHIND: [&str; 2] = ["action ", " waits for a person first"];

/// The id of the pending action that holds this call, if one does.
pub(crate) fn blocker_of(held: &Stopped) -> Option<&str> {
    held.reason().strip_prefix(BEHIND[0])?.strip_suffix(BEHIND[1])
}

impl Lifecycle<'_> {
    /// Begins or ends the pause of the tenant's writes. The owner's pause holds those of every tenant.
    pub(crate) fn pause(&mut self, paused: bool, by: &Signed) -> Result<(), Error> {
        let key = pause_key((!self.is_owner).then(|| self.tx.tenant()));
        if self.tx.pauses()?.contains_key(&key) == paused {
            return Ok(());
        }
        self.tx.put_pause(&key, paused.then_some(&by.person.name))?;
        self.tx.wake(PAUSES);
        self.run_receipt(if paused { "paused" } else { "unpaused" }, "", Details::signed(by))
    }

    /// Who began each pause that this step may know of, by its tenant. `None` is the owner's pause.
    pub(crate) fn pauses(&mut self) -> Result<BTreeMap<Option<String>, String>, Error> {
        let all = self
            .tx
            .pauses()?
            .into_iter()
            .map(|(key, by)| (paused_tenant(&key).map(String::from), by));
        Ok(all.filter(|(tenant, _)| tenant.as_ref().is_none_or(|it| self.turn_to(it))).collect())
    }

    /// Records that the caller of a pending or held action has stopped waiting for it.
    ///
    /// A pending action can still be answered, but it stops holding others. The actions that it held
    /// are cancelled, since their callers have been waiting just as long.
    pub(crate) fn withdraw(&mut self, family: &str, id: &str) -> Result<(), Error> {
        let given_up = self.current(id)?.state;
        let mut open = self.tx.open_actions(List::Family(family))?;
        for joined in self.run(family)?.joined {
            open.extend(self.tx.action(&joined)?);
        }
        for mut action in open {
            // If the caller of a held action gave up, the pending action that held it had been
            // waiting even longer. So that one has no caller left either.
            let is_withdrawn = action.id == id || given_up == State::Held;
            let is_cancelled = action.id == id || given_up == State::Pending;
            // A held action that a person has approved is kept, so that their answer is not lost.
            let has_own_approval = !action.asks.is_empty() && action.grants.is_empty();
            if action.state == State::Pending && is_withdrawn {
                self.tx.wake(&action.id);
                self.tx.put_action(&ActionRecord { withdrawn: true, ..action })?;
            } else if action.state == State::Held && is_cancelled && !has_own_approval {
                let why = format!("{}, and the wait ran out", action.why.reason);
                self.enter(&mut action, State::Cancelled, Details::why(why))?;
            }
        }
        Ok(())
    }

    /// Holds the action if something is in its way, and returns whether it did.
    pub(super) fn hold_if_blocked(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
    ) -> Result<bool, Error> {
        let Some(why) = self.reason_to_hold(run, action)? else { return Ok(false) };
        self.hold(action, why).map(|()| true)
    }

    /// A waiting caller asks again and again, so only a new reason gets a receipt.
    pub(super) fn hold(&mut self, action: &mut ActionRecord, why: Cause) -> Result<(), Error> {
        if action.state == State::Held && action.why == why {
            return Ok(());
        }
        self.enter(action, State::Held, Details::why(why))
    }

    /// Why the action must wait, if it must. The cause names no rule, which is how it is told from a
    /// guard's hold.
    pub(super) fn reason_to_hold(
        &mut self,
        run: &RunRecord,
        action: &ActionRecord,
    ) -> Result<Option<Cause>, Error> {
        let waits_for = |other: &ActionRecord| BEHIND.join(&other.id).into();
        if let Some(pending) = self.ancestors(action)?.iter().find(|a| a.state == State::Pending) {
            return Ok(Some(waits_for(pending)));
        }
        if action.reads {
            return Ok(None);
        }
        if let Some(actor) = self.tx.paused()? {
            return Ok(Some(format!("{actor} has paused all writes").into()));
        }
        let top = self.run(&run.family)?;
        if top.barrier == Barrier::PerAction {
            return Ok(None);
        }
        // A pending action is about to be put to the host's own prompt, and must not wait for itself.
        let mut after = String::new();
        while let Some(id) = self.tx.next_listed(List::Blocking(&top.name), &after)? {
            if id != action.id
                && let Some(other) = self.if_blocking(&id)?
            {
                return Ok(Some(waits_for(&other)));
            }
            after = id;
        }
        for id in top.joined.iter().filter(|id| **id != action.id) {
            if let Some(other) = self.if_blocking(id)? {
                return Ok(Some(waits_for(&other)));
            }
        }
        Ok(None)
    }

    /// Brings an action up to date, and returns it if it raises a barrier.
    fn if_blocking(&mut self, id: &str) -> Result<Option<ActionRecord>, Error> {
        // An action that this family joined long ago may have been archived since.
        let Some(mut action) = self.tx.action(id)? else { return Ok(None) };
        self.refresh(&mut action)?;
        Ok(Some(action).filter(|action| action.state == State::Pending && !action.withdrawn))
    }
}
