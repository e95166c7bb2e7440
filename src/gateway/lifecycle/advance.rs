//! From ready to committing: the checks that stand between an action and its effect.

use std::sync::Arc;

use super::evaluation::{Evaluation, Submission};
use super::machine::{Details, Lifecycle, stopped};
use super::submit::Siblings;
use crate::gateway::api::{Cause, Error, State, Stopped, StoppedKind, millis};
use crate::gateway::guards::{Check, explain_asks};
use crate::gateway::journal::{
    ActionRecord, Claim, ClaimLease, KeyKind, Part, RunRecord, StoredCall,
};
use crate::support::labels::CLIENT_RULE_PREFIX;

/// What the driver is to do next with an action.
#[derive(Debug)]
pub(crate) enum Next {
    Admitted(Admitted),
    /// The action could run, but the driver brought no fresh verdict on the call that is stored. It
    /// must evaluate that call and come back.
    Evaluate {
        id: String,
        call: StoredCall,
    },
    Stop(Stopped),
    /// Like `Stop`, for an action that waits for a person. No caller has been told so before, which
    /// makes this the moment to send a notification.
    NewlyPending(Stopped),
}

#[derive(Debug)]
pub(crate) enum Admitted {
    /// The tool may run.
    Run(Clearance),
    /// The tool has run before. The result is `None` if it was not stored.
    Replay { id: String, result: Option<String>, edit: Option<StoredCall> },
}

/// All that the driver needs in order to run a tool, or to hand its call to a host.
#[derive(Debug)]
pub(crate) struct Clearance {
    pub id: String,
    pub key: String,
    /// `Claimed`, `Committing`, `Released` or `Delegated`.
    pub state: State,
    pub edited: bool,
    /// The time until the action's deadline, if it has one.
    pub millis_left: Option<u64>,
    /// For a delegated action, the ask that the host must put to its user.
    pub ask: Option<Cause>,
    pub evaluation: Arc<Evaluation>,
}

/// Who will run the tool.
#[derive(Clone, Debug)]
pub(crate) enum Runner {
    /// The driver runs it, as the attempt with this id, and reports how it ended.
    Attempt(String),
    /// A host runs it, as behind a hook, and nobody reports how it ended.
    Host { can_ask: bool },
}

impl Lifecycle<'_> {
    /// Submits one call and advances it. Doing both in one step saves a transaction.
    pub(crate) fn start(
        &mut self,
        run: &str,
        submission: &Submission,
        runner: &Runner,
    ) -> Result<Next, Error> {
        let record = self.run(run)?;
        match self.place(
            &record,
            submission,
            record.parent_action.clone(),
            &mut Siblings::default(),
        )? {
            Ok(id) => self.advance(run, &id, Some(&submission.evaluation), runner),
            Err(stopped) => Ok(Next::Stop(stopped)),
        }
    }

    /// Takes an action as far as it may go now.
    ///
    /// An action is only claimed with a fresh verdict on exactly the call that is stored. Without an
    /// `evaluation`, this only looks whether the action could go on.
    pub(crate) fn advance(
        &mut self,
        run: &str,
        id: &str,
        evaluation: Option<&Arc<Evaluation>>,
        runner: &Runner,
    ) -> Result<Next, Error> {
        let run = self.run(run)?;
        let mut action = self.current(id)?;
        let evaluation = evaluation.filter(|fresh| fresh.evaluated_hash == action.exact_hash);
        if action.state.is_unclaimed()
            && action.run != run.name
            && let Some(stopped) =
                self.refuse_other_run(&run, &action, evaluation.map(Arc::as_ref))?
        {
            return Ok(Next::Stop(stopped));
        }
        if let Some(evaluation) = evaluation {
            self.apply_verdict(&run, &mut action, evaluation, false)?;
            self.deny_pending_early(&run, &mut action, evaluation, runner)?;
            if let Some(stopped) = self.refuse_unless_edit(&run, &action, evaluation)? {
                return Ok(Next::Stop(stopped));
            }
            let needs_approval = action.state == State::Pending;
            if let Runner::Host { can_ask } = runner
                && let Some(delegated) =
                    self.offer_to_host(&run, &mut action, evaluation, *can_ask)?
            {
                return Ok(Next::Admitted(Admitted::Run(delegated)));
            }
            // It may be held by now, but it still has no approval, so it goes no further in this step.
            if needs_approval {
                return self.report(&run, action);
            }
        }
        if matches!(action.state, State::Ready | State::Held)
            && !self.hold_if_blocked(&run, &mut action)?
        {
            let Some(evaluation) = evaluation else {
                return Ok(Next::Evaluate { call: self.effective_call(&action)?, id: action.id });
            };
            // An attempt that was found absent still holds its reservations. They are given back
            // first, so that the action is not counted twice against a budget.
            self.tell_guards_of_no_effect(&mut action)?;
            match self.check_guards(&run, &mut action, evaluation)? {
                Check::Deny(why) => {
                    self.refuse_and_count(&mut action, evaluation, State::Denied, why)?
                }
                Check::Hold(why) => self.hold(&mut action, why)?,
                Check::Pass => {
                    self.claim(&run, &mut action, evaluation, runner)?;
                    return Ok(Next::Admitted(Admitted::Run(self.clearance(&action, evaluation))));
                }
            }
        }
        self.report(&run, action)
    }

    /// Reports a pending action as [`advance`](Self::advance) would. For an action in any other
    /// state it does nothing, so that it never claims one.
    pub(crate) fn announce(&mut self, run: &str, id: &str) -> Result<Option<Next>, Error> {
        let run = self.run(run)?;
        let action = self.current(id)?;
        (action.state == State::Pending).then(|| self.report(&run, action)).transpose()
    }

    /// Hands out the commit token. A cancel and a timeout change the same record, so exactly one of
    /// the three wins.
    pub(crate) fn commit(&mut self, id: &str, attempt: &str) -> Result<Result<(), Stopped>, Error> {
        let mut action = self.current(id)?;
        if !action.is_claimed_by(attempt) {
            self.receipt("refused", &action, Details::why("a tool asked to commit too late"))?;
            // A tool that is told "held" waits and asks again. This one has lost its claim for good,
            // so it is told that instead.
            let state = if action.state == State::Held { State::Ready } else { action.state };
            return Ok(Err(stopped(&ActionRecord { state, ..action })));
        }
        if action.state == State::Claimed && !action.reads {
            let run = self.run(&action.run)?;
            if let Some(why) = self.reason_to_hold(&run, &action)? {
                return Ok(Err(Stopped::new(StoppedKind::Held, id, why)));
            }
            action.dispatched = Some(attempt.into());
            self.enter(&mut action, State::Committing, Details::default())?;
        }
        Ok(Ok(()))
    }

    /// If a running attempt has lost its claim, as to a cancel, returns what its caller is told.
    pub(crate) fn interruption(
        &mut self,
        id: &str,
        attempt: &str,
    ) -> Result<Option<Stopped>, Error> {
        let action = self.current(id)?;
        let may_go_on =
            action.is_claimed_by(attempt) || action.dispatched.as_deref() == Some(attempt);
        Ok((!may_go_on).then(|| stopped(&action)))
    }

    /// Denies a pending action that a guard would deny anyway, so that nobody is asked about it.
    fn deny_pending_early(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
        evaluation: &Evaluation,
        runner: &Runner,
    ) -> Result<(), Error> {
        // The guards judge by this run's history, so they may not end another run's request. The
        // exception is a request that this run is about to delegate to its host.
        let is_own = action.run == run.name || matches!(runner, Runner::Host { can_ask: true });
        if action.state != State::Pending || !is_own {
            return Ok(());
        }
        let observed = action.observed.len();
        match self.check_guards(run, action, evaluation)? {
            Check::Deny(why) => self.refuse_and_count(action, evaluation, State::Denied, why),
            _ if observed != action.observed.len() => self.tx.put_action(action),
            _ => Ok(()),
        }
    }

    /// Delegates a pending action to a host that can ask its own user, and returns its clearance.
    fn offer_to_host(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
        evaluation: &Arc<Evaluation>,
        host_can_ask: bool,
    ) -> Result<Option<Clearance>, Error> {
        // A host's prompt cannot show that the person who answers holds a role, or that several do. And
        // an agent's token may not answer what its server asks, so its prompt only gets the client's own asks.
        let is_clients_own = |ask: &Cause| ask.rule.starts_with(CLIENT_RULE_PREFIX);
        let may_delegate = host_can_ask
            && action.approver_role.is_none()
            && action.approvals.is_none()
            && (run.agent.is_none() || action.asks.iter().all(is_clients_own));
        if action.state != State::Pending || !may_delegate || self.hold_if_blocked(run, action)? {
            return Ok(None);
        }
        let why = action.asks.first().cloned().unwrap_or_default();
        let sentences = [vec![why.reason.clone()], explain_asks(action)?].concat();
        let ask = Some(Cause::new(&why.rule, sentences.join(". ")));
        // The gateway never learns what the person answers, so the guards count the call as started.
        self.tell_guards_of_start(run, action, evaluation)?;
        self.enter(action, State::Delegated, Details::why(why))?;
        Ok(Some(Clearance { ask, ..self.clearance(action, evaluation) }))
    }

    /// Gives the action to its runner. A write that is not fenced gets the commit token at once.
    fn claim(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
        evaluation: &Evaluation,
        runner: &Runner,
    ) -> Result<(), Error> {
        // The action now belongs to the run that runs it, so that cancelling that run stops it.
        action.run.clone_from(&run.name);
        action.family.clone_from(&run.family);
        action.agent.clone_from(&run.agent);
        action.parent = action.parent.take().or(run.parent_action.clone());
        action.reads = evaluation.tool.reads;
        self.tell_guards_of_start(run, action, evaluation)?;
        self.forget_refusals(action)?;
        let Runner::Attempt(attempt) = runner else {
            return self.enter(action, State::Released, Details::default());
        };
        let tool_deadline = evaluation.tool.timeout.map(|timeout| self.now + millis(timeout));
        let lineage = self.lineage(&run.name)?;
        let deadline = lineage.iter().filter_map(|run| run.deadline).chain(tool_deadline).min();
        let lease = evaluation.lease.as_ref().map(|terms| ClaimLease {
            until: self.now + terms.millis,
            client: terms.client.clone(),
            fenced: evaluation.tool.fenced,
            may_repeat: terms.may_repeat,
        });
        let owner = if lease.is_some() { String::new() } else { self.tx.owner()? };
        action.claim = Some(Claim { attempt: attempt.clone(), owner, deadline, lease });
        if evaluation.tool.reads || evaluation.tool.fenced {
            return self.enter(action, State::Claimed, Details::default());
        }
        action.dispatched = Some(attempt.clone());
        self.enter(action, State::Committing, Details::default())
    }

    fn clearance(&self, action: &ActionRecord, evaluation: &Arc<Evaluation>) -> Clearance {
        let deadline = action.claim.as_ref().and_then(|claim| claim.deadline);
        Clearance {
            id: action.id.clone(),
            key: action.key.clone(),
            state: action.state,
            edited: action.edited,
            millis_left: deadline.map(|deadline| deadline.saturating_sub(self.now)),
            ask: None,
            evaluation: evaluation.clone(),
        }
    }

    /// Tells a caller that may not run the action where it stands, or replays its result.
    fn report(&mut self, run: &RunRecord, mut action: ActionRecord) -> Result<Next, Error> {
        let has_result = matches!(action.state, State::Succeeded | State::Errored);
        // A caller that is told to come again is owed the action's end, and one that hears the end
        // no longer is. A running read and a minted result are left as they are: a read may simply
        // run again, and a minted result only counts as delivered when its caller says so.
        let undelivered = match action.state {
            State::Claimed if action.reads => action.undelivered,
            _ if has_result && action.key_kind == KeyKind::Minted => action.undelivered,
            state => state.is_before_commit() || state.is_in_doubt(),
        };
        if action.undelivered != undelivered {
            action.undelivered = undelivered;
            self.tx.put_action(&action)?;
            if action.state == State::Pending {
                return Ok(Next::NewlyPending(stopped(&action)));
            }
        }
        if has_result {
            let details = Details { run: Some(&run.name), ..Details::by(&run.principal.name, "") };
            self.receipt("replayed", &action, details)?;
        }
        if action.state == State::Succeeded && !action.erased {
            self.record_replay(run, &action)?;
            let edit = action.edited.then(|| self.effective_call(&action)).transpose()?;
            let result = self.tx.payload(&action.id, Part::Result)?;
            return Ok(Next::Admitted(Admitted::Replay { id: action.id, result, edit }));
        }
        if action.state == State::Rejected && action.family != run.family {
            self.remember_rejection(&action, &run.family)?;
        }
        Ok(Next::Stop(stopped(&action)))
    }
}
