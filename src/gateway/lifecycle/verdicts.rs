//! Applies the rules' verdict to an action: denies it, makes it pending, or leaves it ready.

use super::answers::may_answer_for_self;
use super::evaluation::Evaluation;
use super::machine::{Details, Lifecycle};
use crate::gateway::api::{Cause, Error, State};
use crate::gateway::guards::{Ask, Check};
use crate::gateway::journal::notes::Note;
use crate::gateway::journal::{ActionRecord, AskTopic, Objects, RunRecord};
use crate::harness::boundary::About;
use crate::support::masks::Mask;

impl Lifecycle<'_> {
    /// Holds an action that has not started to what the rules say now. This runs each time its call
    /// is sent, so a policy that became stricter also binds an action that was approved before.
    pub(super) fn apply_verdict(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
        evaluation: &Evaluation,
        is_new: bool,
    ) -> Result<(), Error> {
        if !action.state.is_unclaimed() || evaluation.evaluated_hash != action.exact_hash {
            return Ok(());
        }
        if Mask::add_all(&mut action.masks, &evaluation.tool.masks) {
            self.tx.put_action(action)?;
        }
        // A call that is sent again may come with other facts, and get another verdict by them.
        let note = || evaluation.facts.clone().ok()?.filter(|_| !is_new).map(Note::Facts);
        if let Some(why) =
            self.forbidden(run, evaluation)?.or_else(|| changed_meaning(action, evaluation))
        {
            return self.enter(
                action,
                State::Denied,
                Details { note: note(), ..Details::why(why) },
            );
        }
        let (guard_data, observed) = (action.guard_data.clone(), action.observed.len());
        for (decision, why) in &evaluation.observed {
            self.observe(action, *decision, why)?;
        }
        let mut asks_of_guards = self.asks_of_guards(run, action, evaluation, is_new)?;
        if evaluation.settings.observes {
            for ask in asks_of_guards.drain(..) {
                self.observe(action, Objects::Ask, &ask.cause)?;
            }
        }
        let has_changed = add_asks(action, &asks_of_guards, evaluation)
            || guard_data != action.guard_data
            || observed != action.observed.len();
        let Some(first_ask) = action.asks.first().cloned() else {
            return if has_changed { self.tx.put_action(action) } else { Ok(()) };
        };

        let is_answered = self.is_approved(run, action)? || self.cover_by_grants(run, action)?;
        if action.state == State::Pending && is_answered && !action.grants.is_empty() {
            return self.enter(action, State::Ready, Details::default());
        }
        if action.state != State::Pending && !is_answered {
            action.expires = Some(self.now + action.expire_after);
            self.keep_schema(action, evaluation)?;
            return self.enter(
                action,
                State::Pending,
                Details { note: note(), ..Details::why(first_ask) },
            );
        }
        if has_changed { self.tx.put_action(action) } else { Ok(()) }
    }

    /// What would meet an approver's edit of this action: its denial, or else each ask that the action does
    /// not have yet. The guards may write while they judge, so the caller must roll this step back.
    pub(crate) fn objections_to_edit(
        &mut self,
        id: &str,
        edit: &Evaluation,
    ) -> Result<Result<Vec<Cause>, Cause>, Error> {
        let requested = self.current(id)?;
        let run = self.run(&requested.run)?;
        let exact_hash = edit.evaluated_hash.clone();
        let mut action = ActionRecord { edited: true, exact_hash, ..requested.clone() };
        // A program may have given the tool its key in code, which the gateway that judges here cannot know.
        if edit.tool.key.is_empty() {
            action.key_arguments_hash = None;
        }
        if let Some(why) = self.forbidden(&run, edit)?.or_else(|| changed_meaning(&action, edit)) {
            return Ok(Err(why));
        }
        if let Check::Deny(why) = self.check_guards(&run, &mut action, edit)? {
            return Ok(Err(why));
        }
        let mut of_guards = self.asks_of_guards(&run, &mut action, edit, false)?;
        of_guards.retain(|_| !edit.settings.observes);
        add_asks(&mut action, &of_guards, edit);
        action.asks.retain(|ask| !requested.asks.contains(ask));
        Ok(Ok(action.asks))
    }

    /// Why this run may not make this call: a rule denies it, or the run lacks the authority.
    pub(super) fn forbidden(
        &mut self,
        run: &RunRecord,
        evaluation: &Evaluation,
    ) -> Result<Option<Cause>, Error> {
        Ok(evaluation.deny.clone().or(self.unauthorised(run, evaluation)?))
    }

    /// Why this run may not use this tool at all: its principal lacks a role, or it is read-only.
    pub(super) fn unauthorised(
        &mut self,
        run: &RunRecord,
        evaluation: &Evaluation,
    ) -> Result<Option<Cause>, Error> {
        if let Some(role) = run.principal.lacks(&evaluation.tool.role) {
            let reason = format!("{} does not hold the role `{role}`", run.principal.name);
            return Ok(Some(Cause::new("role", reason)));
        }
        let read_only =
            !evaluation.tool.reads && self.lineage(&run.name)?.iter().any(|run| run.read_only);
        let reason = "this run may only read; report what should change instead";
        Ok(read_only.then(|| Cause::new("read-only", reason)))
    }

    /// Whether enough people have approved the action. This run's principal usually does not count.
    fn is_approved(&mut self, run: &RunRecord, action: &ActionRecord) -> Result<bool, Error> {
        let counts_principal = run.agent.is_some() && may_answer_for_self(action);
        let mut approvers = self.approvers(action)?;
        approvers.retain(|person| counts_principal || !person.is(&run.principal.name));
        Ok(approvers.len() >= action.approvals_needed())
    }
}

/// Why the stored call no longer means what it meant when it was requested, if it does not.
fn changed_meaning(action: &ActionRecord, evaluation: &Evaluation) -> Option<Cause> {
    // A request is stored with its paths resolved, so resolving them again must change nothing. An
    // edit is stored as the approver typed it, so its paths are expected to change here.
    if !action.edited && evaluation.exact_hash != evaluation.evaluated_hash {
        return Some(Cause::new("arguments", "a path leads elsewhere than when it was requested"));
    }
    if action.edited && evaluation.key_arguments_hash != action.key_arguments_hash {
        let reason = "the approver's edit changes an argument that says which action this is";
        return Some(Cause::new("key", reason));
    }
    None
}

/// Adds the asks, topics and demands on approvers that the action does not have yet, and returns whether
/// there were any. Nothing is ever taken away, so an action that has needed an approval keeps
/// needing one.
fn add_asks(action: &mut ActionRecord, of_guards: &[Ask], evaluation: &Evaluation) -> bool {
    let demands = |it: &ActionRecord| {
        (it.asks.len(), it.topics.len(), it.approver_role.clone(), it.approvals)
    };
    let before = demands(action);
    let has_new_rule = |ask: &&Cause| action.asks.iter().all(|asked| asked.rule != ask.rule);
    let new_of_guards = of_guards.iter().filter(|Ask { cause, about }| match about {
        About::History => !action.asks.contains(cause),
        _ => has_new_rule(&cause),
    });
    let new_of_rules = evaluation.asks.iter().filter(has_new_rule);
    let new_asks: Vec<_> =
        new_of_guards.map(|ask| &ask.cause).chain(new_of_rules).cloned().collect();
    action.asks.extend(new_asks);
    // A symlink that is changed after the approval would otherwise open a path that nobody has seen.
    let exact = evaluation.asks.first().filter(|_| evaluation.first_ask_is_exact);
    if let Some(changed) = exact.filter(|ask| !action.asks.contains(ask)) {
        action.asks.insert(0, changed.clone());
    }

    let topics_of_guards = of_guards
        .iter()
        .map(|ask| AskTopic { rule: ask.cause.rule.clone(), about: ask.about.clone() });
    for topic in topics_of_guards.chain(evaluation.topics.iter().cloned()) {
        if !action.topics.contains(&topic) {
            action.topics.push(topic);
        }
    }
    if evaluation.tool.approver.is_some() {
        action.approver_role.clone_from(&evaluation.tool.approver);
    }
    action.approvals = action.approvals.max(evaluation.tool.approvals);
    before != demands(action)
}
