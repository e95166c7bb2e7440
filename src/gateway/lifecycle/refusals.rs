//! Refusing calls: remembering a person's no, counting repeats, and turning a run away from
//! another run's action.

use super::evaluation::Evaluation;
use super::machine::{Details, Lifecycle, stopped};
use super::tables::{REFUSALS, REJECTIONS};
use crate::gateway::api::{Cause, Error, State, Stopped, StoppedKind};
use crate::gateway::journal::tables::Slot;
use crate::gateway::journal::{ActionRecord, KeyKind, RunRecord};

impl Lifecycle<'_> {
    /// Ends an action as denied or rejected, and counts how often its family has had this call
    /// refused. From `max_repeats` on, the caller is told that the run is stuck.
    pub(super) fn refuse_and_count(
        &mut self,
        action: &mut ActionRecord,
        evaluation: &Evaluation,
        state: State,
        why: Cause,
    ) -> Result<(), Error> {
        let count = REFUSALS.at(&action.family, &action.content_hash);
        let times = count.get(self.tx)?.unwrap_or_default().saturating_add(1);
        count.set(self.tx, &times)?;
        action.stuck = Some(times).filter(|times| *times >= evaluation.settings.max_repeats);
        self.enter(action, state, Details::why(why))
    }

    /// Resets the count of refusals for a call that is allowed to run after all.
    pub(super) fn forget_refusals(&mut self, action: &ActionRecord) -> Result<(), Error> {
        REFUSALS.at(&action.family, &action.content_hash).remove(self.tx)
    }

    /// A person's earlier no to this same call, in this family or under the same business key.
    pub(super) fn rejection(
        &mut self,
        action: &ActionRecord,
        family: &str,
    ) -> Result<Option<Cause>, Error> {
        for slot in rejection_slots(action, family) {
            if let Some(why) = slot.get(self.tx)? {
                return Ok(Some(why));
            }
        }
        Ok(None)
    }

    /// Makes the rejection of this action apply to every equal call that follows in `family`.
    pub(super) fn remember_rejection(
        &mut self,
        action: &ActionRecord,
        family: &str,
    ) -> Result<(), Error> {
        for slot in rejection_slots(action, family) {
            if slot.get(self.tx)?.is_none() {
                slot.set(self.tx, &action.why)?;
            }
        }
        // The rejection itself counts as the first refusal of the call.
        let count = REFUSALS.at(family, &action.content_hash);
        if count.get(self.tx)?.is_none() {
            count.set(self.tx, &1)?;
        }
        Ok(())
    }

    /// Two runs can share an action through its key. If this run is not allowed to make the call,
    /// this refuses it without changing the action, which the other run still owns.
    pub(super) fn refuse_other_run(
        &mut self,
        run: &RunRecord,
        action: &ActionRecord,
        evaluation: Option<&Evaluation>,
    ) -> Result<Option<Stopped>, Error> {
        let as_this_runs = ActionRecord { parent: run.parent_action.clone(), ..action.clone() };
        let ended_parent = self
            .ancestors(&as_this_runs)?
            .into_iter()
            .find(|parent| parent.state.ended_without_effect())
            .map(|parent| (parent.state, "its parent has ended".into()));
        let forbidden = match evaluation {
            Some(evaluation) => self.forbidden(run, evaluation)?,
            None => None,
        };
        let refusal = self
            .end_of_run(&run.name)?
            .or(ended_parent)
            .or(forbidden.map(|why| (State::Denied, why)))
            .or(self.rejection(action, &run.family)?.map(|why| (State::Rejected, why)));
        let Some((state, why)) = refusal else {
            // A person answers for the program that asked. Another one gets the result once that has run.
            let is_others = action.agent != run.agent && !action.asks.is_empty();
            let why = "another program has asked for approval of this call, under the same key";
            return Ok(is_others.then(|| Stopped::new(StoppedKind::Running, &action.id, why)));
        };
        let kind = stopped(&ActionRecord { state, ..as_this_runs }).kind();
        self.turn_run_away(run, action, kind, why).map(Some)
    }

    /// Writes the receipt for refusing a run's call while its action stays as it is, as when that
    /// action is another run's.
    pub(super) fn turn_run_away(
        &mut self,
        run: &RunRecord,
        action: &ActionRecord,
        kind: StoppedKind,
        why: Cause,
    ) -> Result<Stopped, Error> {
        let details =
            Details { run: Some(&run.name), ..Details::by(&run.principal.name, why.clone()) };
        self.receipt("refused", action, details)?;
        Ok(Stopped::new(kind, &action.id, why))
    }
}

/// Where a rejection of this call is stored: for the family, and for its business key if it has one.
fn rejection_slots(action: &ActionRecord, family: &str) -> Vec<Slot<Cause>> {
    let mut sections = vec![format!("in {family}")];
    if action.key_kind == KeyKind::Business {
        sections.push(format!("under {}", action.key));
    }
    sections.iter().map(|section| REJECTIONS.in_section(section, &action.content_hash)).collect()
}
