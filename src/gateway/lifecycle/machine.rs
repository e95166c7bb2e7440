//! The core of the state machine: reading an action, and changing its state.

use super::tables;
use crate::gateway::api::{Cause, Error, ErrorKind, Signed, State, Stopped, StoppedKind};
use crate::gateway::journal::notes::Note;
use crate::gateway::journal::tables::Text;
use crate::gateway::journal::{ActionRecord, KeyKind, Objects, Part, StoredCall, Transaction};
use crate::harness::Stuck;

/// The state machine during one transaction.
pub(crate) struct Lifecycle<'a> {
    pub(super) tx: &'a mut dyn Transaction,
    /// The hash of the policy, which each receipt carries.
    pub(super) policy: &'a str,
    pub(super) now: u64,
    /// Whether the step may turn to any tenant. See `tenants.rs`.
    pub(super) is_owner: bool,
    pub(super) receipts_written: u64,
    /// Whether this step has created an action. Any further one is of the same batch.
    pub(super) has_created: bool,
}

/// The result of a step that may refuse a request.
///
/// An outer `Err` is a failure, and rolls the transaction back. An inner `Err` is a refusal. That is
/// committed, so that its receipt is kept.
pub(crate) type Refusable<T> = Result<Result<T, Error>, Error>;

/// What a receipt says beside its event and its action.
#[derive(Clone, Default)]
pub(super) struct Details<'a> {
    /// Who did it. `None` if it was the rules, the clock or the tool.
    pub actor: Option<&'a str>,
    pub why: Cause,
    /// The call whose arguments the receipt should show.
    pub call: Option<&'a StoredCall>,
    /// The run to file the receipt under, if that is not the action's own.
    pub run: Option<&'a str>,
    /// What the rule would have done, if it is only observed.
    pub observed: Option<Objects>,
    /// What a replay needs to know of this event.
    pub note: Option<Note>,
}

impl<'a> Details<'a> {
    pub fn why(why: impl Into<Cause>) -> Self {
        Self { why: why.into(), ..Self::default() }
    }

    pub fn signed(by: &'a Signed) -> Self {
        Self::by(&by.person.name, by.reason.as_str())
    }

    pub fn by(actor: &'a str, why: impl Into<Cause>) -> Self {
        Self { actor: Some(actor), ..Self::why(why) }
    }
}

impl<'a> Lifecycle<'a> {
    pub(crate) fn new(tx: &'a mut dyn Transaction, policy: &'a str) -> Self {
        tx.set_tenant("");
        Self { now: tx.now(), tx, policy, is_owner: false, receipts_written: 0, has_created: false }
    }

    /// Changes an action's state, stores the action and writes the receipt. No other function
    /// changes a state.
    pub(super) fn enter(
        &mut self,
        action: &mut ActionRecord,
        state: State,
        mut details: Details,
    ) -> Result<(), Error> {
        if may_be_awaited(action, state) {
            self.tx.wake(&action.id);
        }
        if !matches!(state, State::Claimed | State::Committing) {
            action.claim = None;
        }
        action.undelivered = is_undelivered_after(action, state, details.actor);
        action.state = state;
        action.announced = false;
        // Such an error answers every later call under the key, until a person frees that key.
        if state == State::Errored
            && action.key_kind == KeyKind::Business
            && !action.came_to_nothing()
        {
            tables::KEYED_ERRORS.at(&action.id).set(self.tx, &Text::default())?;
        }
        // If an attempt ever had the commit token, the guards keep their reservations. Even after a
        // finding of "absent", that attempt's late result may show that the effect did happen.
        if (state == State::Ready || action.came_to_nothing()) && action.dispatched.is_none() {
            self.tell_guards_of_no_effect(action)?;
        }
        self.mask_reasons(action, [&mut details.why.reason])?;
        action.why = details.why.clone();
        // The receipt comes first, because it looks for the arguments in its reason.
        self.receipt(state.name(), action, details)?;
        if state.has_ended() {
            self.mask_stored_arguments(action)?;
        }
        self.tx.put_action(action)
    }

    /// Reads an action and brings it up to date.
    pub(crate) fn current(&mut self, id: &str) -> Result<ActionRecord, Error> {
        let mut action = self.stored(id)?;
        self.refresh(&mut action)?;
        Ok(action)
    }

    /// Reads an action as it is stored, which may be out of date.
    pub(super) fn stored(&mut self, id: &str) -> Result<ActionRecord, Error> {
        let missing = || Error::new(ErrorKind::NotFound, format!("there is no action {id}"));
        self.reach(id)?.ok_or_else(missing)
    }

    /// Makes the changes that follow from the passing of time or from another action's end: an
    /// expiry, a timeout, a dead process, a cancelled run, a rejected parent.
    ///
    /// No background task does this. It happens whenever an action is read, which is always before
    /// anything depends on its state.
    pub(super) fn refresh(&mut self, action: &mut ActionRecord) -> Result<(), Error> {
        self.refresh_alone(action)?;
        if action.state.is_before_commit()
            && let Some(ended) =
                self.ancestors(action)?.iter().find(|a| a.state.ended_without_effect())
        {
            // The parent's reason is not passed on, since it may quote the parent's secrets.
            let reason =
                format!("it is part of action {}, which ended as {}", ended.id, ended.state);
            self.enter(action, ended.state, Details::why(Cause::new(&ended.why.rule, reason)))?;
        }
        Ok(())
    }

    /// Whether [`refresh`](Self::refresh) would change anything. This only reads.
    pub(super) fn has_lapsed(&mut self, action: &ActionRecord) -> Result<bool, Error> {
        if self.lapse(action)?.is_some() {
            return Ok(true);
        }
        if action.state.is_before_commit() {
            for ancestor in self.stored_ancestors(action)? {
                if ancestor.state.ended_without_effect() || self.lapse(&ancestor)?.is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The part of [`refresh`](Self::refresh) that does not look at parent actions.
    fn refresh_alone(&mut self, action: &mut ActionRecord) -> Result<(), Error> {
        // There can be two changes: an action whose claim was lost may also have expired.
        while let Some((state, why)) = self.lapse(action)? {
            self.enter(action, state, Details::why(why))?;
        }
        Ok(())
    }

    /// The state that the action must enter because its process, its time or its run has ended, and why.
    fn lapse(&mut self, action: &ActionRecord) -> Result<Option<(State, Cause)>, Error> {
        refuse_unknown_guard_data(action)?;
        if let Some(why) = self.why_claim_is_lost(action)? {
            let state = if action.state == State::Claimed { State::Ready } else { State::Unknown };
            return Ok(Some((state, why.into())));
        }
        if !action.state.is_before_commit() {
            return Ok(None);
        }
        let has_passed = |time: Option<u64>| time.is_some_and(|time| self.now >= time);
        Ok(match &action.claim {
            Some(claim) if has_passed(claim.deadline) => {
                Some((State::TimedOut, "it timed out".into()))
            }
            None if has_passed(action.expires) => Some((
                State::Expired,
                "it expired while it waited for an approval, or for that to be used".into(),
            )),
            _ => self.end_of_run(&action.run)?,
        })
    }

    /// Why nobody will report the end of the action's attempt, if that is so.
    fn why_claim_is_lost(&mut self, action: &ActionRecord) -> Result<Option<&'static str>, Error> {
        let Some(claim) = &action.claim else { return Ok(None) };
        let is_late = claim.deadline.is_some_and(|deadline| self.now >= deadline);
        Ok(match &claim.lease {
            None => (!self.tx.is_alive(&claim.owner)?).then_some("the process that ran it is gone"),
            // An attempt that has no commit token times out like any other.
            Some(_) if is_late => (action.state == State::Committing)
                .then_some("it timed out after its effect could begin"),
            Some(lease) => {
                (self.now >= lease.until).then_some("its caller stopped renewing its lease")
            }
        })
    }

    /// The action that this one is part of, that one's parent, and so on, each brought up to date.
    pub(super) fn ancestors(&mut self, action: &ActionRecord) -> Result<Vec<ActionRecord>, Error> {
        let mut ancestors = self.stored_ancestors(action)?;
        for ancestor in &mut ancestors {
            self.refresh_alone(ancestor)?;
        }
        Ok(ancestors)
    }

    fn stored_ancestors(&mut self, action: &ActionRecord) -> Result<Vec<ActionRecord>, Error> {
        let mut ancestors: Vec<ActionRecord> = Vec::new();
        while let Some(id) = ancestors.last().unwrap_or(action).parent.clone() {
            if ancestors.iter().any(|ancestor| ancestor.id == id) {
                return Err(Error::damaged(format!("action {id} is its own ancestor")));
            }
            ancestors.push(self.stored(&id)?);
        }
        Ok(ancestors)
    }

    /// The call that would run now: the approver's edit if there is one, or else the request.
    pub(super) fn effective_call(&mut self, action: &ActionRecord) -> Result<StoredCall, Error> {
        let part = if action.edited { Part::Edit } else { Part::Call };
        let missing = || Error::damaged(format!("the arguments of action {} are gone", action.id));
        StoredCall::decode(&self.tx.payload(&action.id, part)?.ok_or_else(missing)?)
    }
}

/// Whether some caller may be waiting for the action to enter the state `next`. A call that simply runs
/// sends no news, because on Postgres the commits that send news take turns.
fn may_be_awaited(action: &ActionRecord, next: State) -> bool {
    match action.state {
        State::Pending | State::Held | State::Unknown => true,
        // The driver of a running tool watches for it to be stopped.
        State::Claimed if next.ended_without_effect() => true,
        _ => action.undelivered,
    }
}

/// Whether a caller is still owed the action's end once the action has entered the state `next`.
/// While that is so, an equal call joins this action and does not become a new one.
fn is_undelivered_after(action: &ActionRecord, next: State, actor: Option<&str>) -> bool {
    match next {
        State::Unknown => true,
        // An attempt that had started was lost, so its caller will send the call again.
        State::Ready => {
            action.undelivered || action.state == State::Claimed || action.state.is_in_doubt()
        }
        State::Pending | State::Held | State::Rejected => action.undelivered,
        // Under a minted key nothing else would recognise a repeat of a write, so the action stays
        // open until the caller reports that it has delivered the result.
        State::Succeeded | State::Errored => {
            action.undelivered || action.key_kind == KeyKind::Minted && !action.reads
        }
        // A caller that cancelled its own action need not be told of that.
        State::Cancelled => {
            action.undelivered && actor.is_some_and(|actor| actor != action.requester)
        }
        // The caller that was owed the end is the one that now starts the tool. But if the tool had
        // started already, the flag is for a second caller, who was told "running".
        State::Committing => action.undelivered && action.state == State::Claimed,
        State::Claimed
        | State::Denied
        | State::Expired
        | State::TimedOut
        | State::Released
        | State::Delegated => false,
    }
}

/// An action that carries the data of a guard from a newer release cannot be handled here, because
/// that guard would be skipped.
fn refuse_unknown_guard_data(action: &ActionRecord) -> Result<(), Error> {
    match action.guard_data.keys().find(|name| tables::all().all(|table| table.name != *name)) {
        Some(name) => Err(Error::unavailable(format!(
            "action {} relies on the guard `{name}`, which this release does not know; upgrade agent-boundary",
            action.id
        ))),
        None => Ok(()),
    }
}

/// What a caller is told about an action that it may not run, going by the action's state.
pub(super) fn stopped(action: &ActionRecord) -> Stopped {
    let as_recorded = |kind| (kind, action.why.clone());
    let (kind, why) = match action.state {
        State::Pending => (StoppedKind::Pending, action.asks.first().cloned().unwrap_or_default()),
        State::Held => as_recorded(StoppedKind::Held),
        State::Ready => (StoppedKind::Running, "its claim was lost".into()),
        State::Claimed | State::Committing => {
            (StoppedKind::Running, "another caller is running this call".into())
        }
        State::Unknown => as_recorded(StoppedKind::Unknown),
        State::Errored => as_recorded(StoppedKind::Errored),
        State::Denied if action.malformed => as_recorded(StoppedKind::Malformed),
        State::Denied => as_recorded(StoppedKind::Denied),
        State::Rejected => as_recorded(StoppedKind::Rejected),
        State::Expired => as_recorded(StoppedKind::Expired),
        State::Cancelled => as_recorded(StoppedKind::Cancelled),
        State::TimedOut => as_recorded(StoppedKind::TimedOut),
        State::Succeeded if action.erased => as_recorded(StoppedKind::NoResult),
        State::Succeeded | State::Released | State::Delegated => {
            (StoppedKind::NoResult, format!("it ended as {}", action.state).into())
        }
    };
    let mut stopped = Stopped::new(kind, &action.id, why);
    stopped.stuck = action.stuck.map(|times| Stuck { times });
    stopped
}
