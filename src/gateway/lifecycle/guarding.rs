//! Runs the list of guards at each point in an action's life. No guard is named here.

use serde_json::{Map, Value};

use super::evaluation::Evaluation;
use super::machine::{Details, Lifecycle};
use super::tables::SUCCESSES;
use crate::gateway::api::{Error, GuardSettings, State};
use crate::gateway::guards::{
    self, Ask, Check, Context, Guard, GuardedAction, GuardedCall, Services, Shown, ToolResult,
};
use crate::gateway::journal::notes::Note;
use crate::gateway::journal::tables::Text;
use crate::gateway::journal::{ActionRecord, RunRecord, Transaction};

impl Lifecycle<'_> {
    /// Records what a tool returned, and tells the guards. Repeating this step changes nothing.
    pub(crate) fn learn(
        &mut self,
        id: &str,
        evaluation: &Evaluation,
        result: &ToolResult,
    ) -> Result<(), Error> {
        let action = self.stored(id)?;
        if result.succeeded && action.state == State::Succeeded {
            self.record_success(&action)?;
        }
        self.for_each_guard(&action.run, &action.family, |guard, context| {
            guard.on_result(context, &action, &evaluation.for_guards(), result)
        })
    }

    /// Tells the guards that a call's output is about to reach the model of this run.
    pub(crate) fn show(
        &mut self,
        run: &str,
        call: &GuardedCall,
        shown: &Shown,
    ) -> Result<(), Error> {
        let run = self.run(run)?;
        // An erased run makes no more calls, and nothing may be stored about it again.
        if self.why_erased(&run)?.is_some() {
            return Ok(());
        }
        self.for_each_guard(&run.name, &run.family, |guard, context| {
            guard.on_shown(context, call, shown)
        })
    }

    /// What the guards want the rules to know about this run.
    pub(crate) fn facts_of_guards(
        &mut self,
        run: &RunRecord,
        settings: &GuardSettings,
    ) -> Result<Map<String, Value>, Error> {
        let mut facts = Map::new();
        self.for_each_guard(&run.name, &run.family, |guard, context| {
            guard.add_facts(context, settings, &mut facts)
        })?;
        Ok(facts)
    }

    /// Tells the guards that the person has said something in this run.
    pub(crate) fn person_spoke(&mut self, run: &str) -> Result<(), Error> {
        let run = self.run(run)?;
        self.run_receipt("heard", &run.name, Details::default())?;
        self.for_each_guard(&run.name, &run.family, |guard, context| guard.on_person_spoke(context))
    }

    /// Runs a step that belongs to one guard, such as recording a read-back.
    pub(crate) fn as_guard<T>(
        &mut self,
        guard: &dyn Guard,
        run: &str,
        step: impl FnOnce(&mut Context) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let run = self.run(run)?;
        step(&mut Context::new(self, guard.tables(), &run.name, &run.family))
    }

    /// The guards' asks about the action.
    pub(super) fn asks_of_guards(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
        evaluation: &Evaluation,
        is_new: bool,
    ) -> Result<Vec<Ask>, Error> {
        let mut asks = Vec::new();
        self.for_each_guard(&run.name, &run.family, |guard, context| {
            let action = &mut GuardedAction::new(action);
            asks.extend(guard.ask(context, action, &evaluation.for_guards(), is_new)?);
            Ok(())
        })?;
        self.mask_reasons(action, asks.iter_mut().map(|ask| &mut ask.cause.reason))?;
        Ok(asks)
    }

    /// The first guard's denial that is enforced, or else the first guard's hold.
    pub(super) fn check_guards(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
        evaluation: &Evaluation,
    ) -> Result<Check, Error> {
        let mut first_hold = None;
        for guard in guards::ALL {
            let mut context = Context::new(self, guard.tables(), &run.name, &run.family);
            match guard.check(&mut context, action, &evaluation.for_guards())? {
                Check::Pass => {}
                Check::Hold(why) => _ = first_hold.get_or_insert(why),
                Check::Deny(why) => {
                    if let Some(why) = self.unless_observed(action, evaluation, why)? {
                        return Ok(Check::Deny(why));
                    }
                }
            }
        }
        Ok(first_hold.map_or(Check::Pass, Check::Hold))
    }

    pub(super) fn tell_guards_of_start(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
        evaluation: &Evaluation,
    ) -> Result<(), Error> {
        self.for_each_guard(&run.name, &run.family, |guard, context| {
            guard.on_start(context, &mut GuardedAction::new(action), &evaluation.for_guards())
        })
    }

    pub(super) fn tell_guards_of_no_effect(
        &mut self,
        action: &mut ActionRecord,
    ) -> Result<(), Error> {
        let (run, family) = (action.run.clone(), action.family.clone());
        self.for_each_guard(&run, &family, |guard, context| {
            guard.on_no_effect(context, &mut GuardedAction::new(action))
        })
    }

    pub(super) fn tell_guards_of_archive(&mut self, action: &ActionRecord) -> Result<(), Error> {
        self.for_each_guard(&action.run, &action.family, |guard, context| guard.on_archive(context))
    }

    /// Remembers that the action's tool has succeeded in its family, and tells the guards.
    pub(super) fn record_success(&mut self, action: &ActionRecord) -> Result<(), Error> {
        // A delegation's action succeeds before the other agent has begun. If that counted, "merge
        // only after the review" would allow a merge during the review.
        if action.incidental {
            return Ok(());
        }
        self.for_each_guard(&action.run, &action.family, |guard, context| {
            guard.on_success(context, action)
        })?;
        // The model chooses the tool's name, and a very long one would not fit in a database index.
        // No policy names such a tool, so it is left out.
        if action.tool.len() > 500 {
            return Ok(());
        }
        SUCCESSES.at(&action.family, &action.tool).set(self.tx, &Text::default())
    }

    /// Counts a result that is replayed from another family as a success in this run too.
    ///
    /// It must have counted as a success there. A result that only names an MCP task is stored
    /// as succeeded and did not count. In a journal of version 1, so is one with MCP's `isError`.
    pub(super) fn record_replay(
        &mut self,
        run: &RunRecord,
        action: &ActionRecord,
    ) -> Result<(), Error> {
        if action.family == run.family || !self.has_succeeded(&action.family, &action.tool)? {
            return Ok(());
        }
        let (name, family) = (run.name.clone(), run.family.clone());
        self.record_success(&ActionRecord { run: name, family, ..action.clone() })
    }

    fn for_each_guard(
        &mut self,
        run: &str,
        family: &str,
        mut step: impl FnMut(&dyn Guard, &mut Context) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for guard in guards::ALL {
            step(*guard, &mut Context::new(self, guard.tables(), run, family))?;
        }
        Ok(())
    }
}

impl Services for Lifecycle<'_> {
    fn now(&self) -> u64 {
        self.now
    }

    fn transaction(&mut self) -> &mut dyn Transaction {
        self.tx
    }

    fn current(&mut self, id: &str) -> Result<ActionRecord, Error> {
        Lifecycle::current(self, id)
    }

    fn orphans(&mut self) -> Result<Vec<ActionRecord>, Error> {
        Lifecycle::orphans(self)
    }

    fn has_succeeded(&mut self, family: &str, tool: &str) -> Result<bool, Error> {
        Ok(SUCCESSES.at(family, tool).get(self.tx)?.is_some())
    }

    fn masked_args(&mut self, action: &ActionRecord) -> Result<String, Error> {
        Lifecycle::masked_args(self, action)
    }

    fn action_receipt(
        &mut self,
        event: &str,
        action: &ActionRecord,
        reason: &str,
    ) -> Result<(), Error> {
        self.receipt(event, action, Details::why(reason))
    }

    fn receipt_for_run(
        &mut self,
        event: &str,
        run: &str,
        reason: &str,
        note: Option<Note>,
    ) -> Result<(), Error> {
        self.run_receipt(event, run, Details { note, ..Details::why(reason) })
    }
}
