//! The steps that a call's copy takes on the scratch journal. Each is a step of the real state machine,
//! and does nothing once the copy has ended.
//!
//! The record cannot say what would have happened to a call that is now decided otherwise. A call that
//! did run counts as approved if it now asks. One that did not run counts as unanswered if it now asks,
//! and as a success with a new result if it is now allowed.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::findings::{Answered, Decided};
use super::followed::{Course, Followed, ScratchCopy, Start};
use super::player::Player;
use crate::gateway::api::{
    Error, Finding, Key, Moment, Principal, Request, Signed, State, Stopped, digest,
};
use crate::gateway::driver::Gateway;
use crate::gateway::guards::ToolResult;
use crate::gateway::guards::provenance::settings::{Provides, SharesLabels};
use crate::gateway::guards::read_back::{ReadBackGuard, record_answer, record_reading};
use crate::gateway::journal::notes::Sent;
use crate::gateway::journal::{ActionRecord, RunRecord, StoredCall, Transaction};
use crate::gateway::lifecycle::{Evaluation, Runner, Snapshot, ToolEnd};
use crate::harness::Call;
use crate::support::labels::TENANT_FACT;

impl Player<'_> {
    /// Makes a call's copy, and returns it with the id of its action. `digest` is that of the recorded action.
    pub fn submit(
        &mut self,
        id: &str,
        run: &RunRecord,
        mut gateway: Gateway,
        (call, sent, digest): (Call, &Sent, &str),
    ) -> Result<(ScratchCopy, Result<String, Stopped>), Error> {
        for family in &sent.shares_labels {
            gateway = gateway.with_guard_setting(SharesLabels(family.clone()));
        }
        // The rules cannot judge a call that is not whole. It still counts for the guards.
        if sent.gap.is_some() {
            gateway = gateway.without_rules();
        }
        let mut request = Request {
            business_key: sent.key.clone(),
            has_no_turns: sent.has_no_turns,
            is_incidental: sent.is_incidental,
            stores_mcp_as_text: sent.stores_mcp_as_text,
            ..Request::new(call).unnumbered()
        };
        if sent.may_repeat {
            request = request.may_repeat();
        }
        let facts = self.lifecycle().facts_of_guards(run, &gateway.shared().guards)?;
        let mut evaluation = evaluate(&gateway, &request, run, &facts);
        if sent.gap.is_some() {
            // Calls that differed in a masked value must not pass for equal ones.
            evaluation.content_hash = digest.into();
        }
        let mut submission = evaluation.keyed(&request, 0, 0);
        if sent.gap.is_some() && sent.key.is_none() {
            submission.key = Key::Unnumbered;
        }
        let parent = match &sent.parent {
            Some(parent) if self.scratch.keep_as_parent(parent)? => Some(parent.clone()),
            _ => None,
        };
        self.scratch.next_id = id.into();
        let placed = self.lifecycle().submit_again(&run.name, &submission, parent)?;
        let (evaluation, rests_on) = (submission.evaluation, Some((run.name.clone(), facts)));
        Ok((ScratchCopy { gateway, request, evaluation, rests_on, edit_hash: None }, placed))
    }

    /// Reads the present decision from the copy, and lets go of a copy that has ended.
    pub fn look_at_copy(&mut self, call: &mut Followed) -> Result<(), Error> {
        let action = self.scratch.live(&call.found.action).filter(|_| call.copy.is_some());
        let Some(action) = action else { return Ok(()) };
        if let Ok(now) = &mut call.found.now {
            *now = Decided::of(action);
        }
        if action.state.has_ended() {
            call.copy = None;
            self.scratch.forget(&call.found.action)?;
        }
        Ok(())
    }

    /// The recorded call got an objection, which may be news since its request, such as a label.
    pub fn judge_again(&mut self, call: &mut Followed, is_new: bool) -> Result<(), Error> {
        let Some(copy) = &mut call.copy else { return Ok(()) };
        let evaluation = self.fresh_evaluation(copy, &call.found.run)?;
        self.lifecycle().judge_again(&call.found.action, &evaluation, is_new)
    }

    /// Gives its turn to a call that waited or was refused: a guard may now deny it, or it may now run.
    pub fn try_once(&mut self, call: &mut Followed) -> Result<(), Error> {
        if !call.is_to_try() {
            return Ok(());
        }
        call.is_tried = true;
        let (id, run) = (call.found.action.clone(), call.found.run.clone());
        let is_refused = call.course == Course::Refused;
        match self.state_of_copy(call) {
            Some(State::Pending) => self.advance(call, &run, Start::Committing)?,
            // A call that cannot be judged, or that did run later, keeps its recorded course.
            Some(State::Ready | State::Held)
                if call.found.now.is_ok() && (is_refused || !self.recording.has_run(&id)?) =>
            {
                self.advance(call, &run, Start::Committing)?;
                let result = ToolResult { hash: digest::sha256(&id), succeeded: true };
                self.end_attempt(call, ToolEnd::Succeeded(None), Some(result))?;
            }
            _ => {}
        }
        self.look_at_copy(call)?;
        if is_refused { self.end_copy(call, State::Cancelled) } else { Ok(()) }
    }

    /// Approves the copy if it waits, or `edit` in its place.
    pub fn approve(&mut self, call: &mut Followed, edit: Option<&StoredCall>) -> Result<(), Error> {
        let action = self.scratch.live(&call.found.action).filter(|it| it.state == State::Pending);
        let (Some(copy), Some(action)) = (&mut call.copy, action.cloned()) else { return Ok(()) };
        let by = approver_of(&action);
        let seen = self.lifecycle().snapshot(action)?;
        self.lifecycle().approve(&seen, &by, edit)??;
        if let Some(edit) = edit {
            let facts = std::mem::take(&mut copy.request.call.facts);
            copy.request.call = edit.call()?;
            (copy.request.call.facts, copy.rests_on) = (facts, None);
            copy.edit_hash = Some(edit.exact_hash());
        }
        Ok(())
    }

    /// The recorded call started in `run`, or took its commit token.
    pub fn start(&mut self, call: &mut Followed, run: &str, start: Start) -> Result<(), Error> {
        let is_handed_over = matches!(start, Start::Released | Start::Delegated);
        call.course = if is_handed_over { Course::Ended } else { Course::UnderWay };
        let id = call.found.action.clone();
        match self.state_of_copy(call) {
            Some(State::Claimed) => return self.lifecycle().commit(&id, &id).map(drop),
            Some(state) if state.is_unclaimed() => {}
            _ => return Ok(()),
        }
        // Another run may have taken the action over by its key. If that run is not known here, as when
        // it began under version 1, the copy stays with its own.
        let is_known = run == call.found.run || self.scratch.run(run)?.is_some();
        let run = if is_known { run.to_owned() } else { call.found.run.clone() };
        // A host asks at its own prompt, unless the record shows that its asks went to the inbox.
        let was_answered = matches!(call.found.answer, Answered::Approved | Answered::Granted);
        let start =
            if start == Start::Released && !was_answered { Start::Delegated } else { start };
        self.advance(call, &run, start)?;
        if self.state_of_copy(call) == Some(State::Pending) {
            self.approve(call, None)?;
            self.advance(call, &run, start)?;
        }
        match self.state_of_copy(call) {
            Some(State::Released | State::Delegated) => self.show(call, &run, None),
            _ => Ok(()),
        }
    }

    /// Tells the copy and the guards how the tool ended.
    pub fn end_attempt(
        &mut self,
        call: &mut Followed,
        end: ToolEnd,
        result: Option<ToolResult>,
    ) -> Result<(), Error> {
        let id = call.found.action.as_str();
        let (Some(copy), Some(action)) = (&call.copy, self.scratch.live(id)) else { return Ok(()) };
        let run = action.run.clone();
        let mut lifecycle = self.lifecycle();
        if lifecycle.finish(id, id, &end, None)?.is_some() {
            return Ok(());
        }
        if let Some(result) = &result {
            lifecycle.learn(id, &copy.evaluation, result)?;
        }
        self.show(call, &run, Some(&end))
    }

    /// The recorded attempt was given up, or lost, before it had any effect.
    pub fn give_up_attempt(&mut self, call: &Followed) -> Result<(), Error> {
        let id = call.found.action.as_str();
        let started = self.scratch.live(id).filter(|it| !it.state.is_unclaimed());
        let Some(family) = started.map(|action| action.family.clone()) else { return Ok(()) };
        self.lifecycle().abandon(&family, id, false, false).map(drop)
    }

    /// The recorded call ended with no effect, as when a person rejected it.
    pub fn stop(&mut self, call: &mut Followed, state: State) -> Result<(), Error> {
        self.try_once(call)?;
        call.course = Course::Ended;
        self.end_copy(call, state)
    }

    /// Applies what a person or a lookup found out about an action's effect.
    pub fn settle(&mut self, id: &str, finding: &Finding) -> Result<(), Error> {
        let Some(action) = self.scratch.action(id)? else { return Ok(()) };
        let by = approver_of(&action);
        let call =
            StoredCall { tool: String::new(), cwd: None, links: Vec::new(), args: String::new() };
        self.lifecycle()
            .settle(&Snapshot { action, call, approved_by: Vec::new() }, finding, Some(&by))
            .map(drop)
    }

    /// Ends the copy from outside, which leaves its decision as it is.
    fn end_copy(&mut self, call: &mut Followed, state: State) -> Result<(), Error> {
        if call.copy.take().is_some() {
            self.give_up_attempt(call)?;
            self.lifecycle().stop(&call.found.action, state, "", "").map(drop)?;
        }
        Ok(())
    }

    fn state_of_copy(&self, call: &Followed) -> Option<State> {
        call.copy.as_ref().and(self.scratch.live(&call.found.action)).map(|action| action.state)
    }

    /// Takes the copy as far as it may go. Its attempt has the action's id.
    fn advance(&mut self, call: &mut Followed, run: &str, start: Start) -> Result<(), Error> {
        let (id, Some(copy)) = (call.found.action.as_str(), &mut call.copy) else { return Ok(()) };
        let mut evaluation = self.fresh_evaluation(copy, run)?;
        if start == Start::Claimed && !evaluation.tool.reads && !evaluation.tool.fenced {
            Arc::make_mut(&mut evaluation).tool.fenced = true;
        }
        let runner = match start {
            Start::Claimed | Start::Committing => Runner::Attempt(id.into()),
            Start::Released | Start::Delegated => {
                Runner::Host { can_ask: start == Start::Delegated }
            }
        };
        self.lifecycle().advance(run, id, Some(&evaluation), &runner)?;
        // A read-back only delays a call, so the person is taken to have said yes.
        let Some(held) = self.scratch.live(id).filter(|it| it.state == State::Held).cloned() else {
            return Ok(());
        };
        self.lifecycle().as_guard(&ReadBackGuard, run, |context| {
            record_reading(context, &held, Moment { turn: 0, millis: 0 })?;
            record_answer(context, true, Moment { turn: 1, millis: 1 })
        })?;
        self.lifecycle().advance(run, id, Some(&evaluation), &runner).map(drop)
    }

    /// The rules' verdict for this run as it now stands. The rules only run again if that has changed.
    fn fresh_evaluation(
        &mut self,
        copy: &mut ScratchCopy,
        run: &str,
    ) -> Result<Arc<Evaluation>, Error> {
        let run = self.scratch.run(run)?.ok_or_else(|| Error::damaged("a call has no run"))?;
        let facts = self.lifecycle().facts_of_guards(&run, &copy.gateway.shared().guards)?;
        if copy.rests_on.as_ref().is_none_or(|(name, old)| *name != run.name || *old != facts) {
            let mut evaluation = evaluate(&copy.gateway, &copy.request, &run, &facts);
            evaluation.evaluated_hash = copy.edit_hash.clone().unwrap_or(evaluation.evaluated_hash);
            (copy.evaluation, copy.rests_on) = (Arc::new(evaluation), Some((run.name, facts)));
        }
        Ok(copy.evaluation.clone())
    }

    /// Tells the guards that the call's output reaches the model.
    fn show(&mut self, call: &Followed, run: &str, end: Option<&ToolEnd>) -> Result<(), Error> {
        let Some(ScratchCopy { gateway, evaluation, request, .. }) = &call.copy else {
            return Ok(());
        };
        let Some(mut showing) = gateway.showing(&evaluation.call, &evaluation.tool, None) else {
            return Ok(());
        };
        let provides = evaluation.for_guards().setting::<Provides>().is_some();
        if provides && !request.stores_mcp_as_text && matches!(end, Some(ToolEnd::Succeeded(_))) {
            let result = self.recording.result_of(&call.found.action)?;
            showing = showing.with_output(gateway, &ToolEnd::Succeeded(result));
            // The text only serves to show a person where a value came from.
            showing.shown.text = None;
        }
        showing.record(&mut self.lifecycle(), run)
    }
}

fn evaluate(
    gateway: &Gateway,
    request: &Request,
    run: &RunRecord,
    facts: &Map<String, Value>,
) -> Evaluation {
    let mut call = request.call.clone();
    call.facts.extend(facts.clone());
    call.facts.insert(TENANT_FACT.into(), run.tenant.as_str().into());
    let mut evaluation = gateway.evaluate(call, request, &run.scope, &run.principal);
    // The record says which calls timed out. Masks are for what is kept, and the scratch journal is not.
    (evaluation.tool.timeout, evaluation.tool.masks) = (None, Vec::new());
    // A call asks all the same, however many people must answer it.
    evaluation.tool.approvals = None;
    evaluation
}

/// Somebody who may answer for this action: not its requester, and with the role that it needs.
fn approver_of(action: &ActionRecord) -> Signed {
    let mut person = Principal::new(format!("not {}", action.requester));
    person.roles.extend(action.approver_role.clone());
    person.because("")
}
