//! Takes one call up to its tool: submits it, and waits, asks or reconciles until it may run.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::field::debug;
use tracing::{Instrument, Span};

use super::dispatch::{Dispatch, replay};
use super::waiting::Wait;
use super::{Action, Gateway, Run, spans};
use crate::gateway::api::{
    Cause, Error, Handover, Outcome, RemoteStart, Reply, Request, State, Stopped, StoppedKind,
    block_on, digest,
};
use crate::gateway::journal::Durability;
use crate::gateway::lifecycle::{Admitted, Clearance, Evaluation, HostCall, Next, Runner, ToolEnd};
use crate::harness::{Answer, Call, Decision, Objection, Ruling};

/// One call of a submitted batch. Dropping it leaves the action as it is.
#[derive(Clone, Debug)]
#[must_use = "the call only runs through its ticket"]
pub struct Ticket {
    run: Run,
    /// The gateway for this ticket's own steps. For a sync caller it is a blocking copy of the run's.
    /// The tool always gets the run's, because it may use that from async code.
    gateway: Gateway,
    request: Request,
    place: Place,
    /// Whether the boundary's own approver has been asked. It is asked only once per ticket.
    asked: bool,
    /// Why that approver's answer could not be recorded, if it could not.
    approver_failure: Option<String>,
}

/// How far the call has got on its way into the journal.
#[derive(Clone, Debug)]
enum Place {
    Unsubmitted { turn: u64 },
    Action(String),
    Refused(Stopped),
}

impl Ticket {
    /// The id of the call's action. `None` if the call was refused without getting one, as in a conflict.
    pub fn id(&self) -> Option<&str> {
        if let Place::Action(id) = &self.place { Some(id) } else { None }
    }

    /// Why the call was refused without getting an action, if it was.
    #[doc(hidden)]
    pub fn refusal(&self) -> Option<&Stopped> {
        if let Place::Refused(stopped) = &self.place { Some(stopped) } else { None }
    }

    /// Runs the call as [`Run::run`] does. A ticket can be run again, for instance after an approval.
    pub fn run<T, E>(&self, tool: impl FnOnce(Action) -> Result<T, E>) -> Outcome<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: Display + 'static,
    {
        block_on(self.clone().blocking().run_async(|action| std::future::ready(tool(action))))
    }

    /// Runs the call as [`Run::run_async`] does. Dropping the future has the same effect as there.
    pub async fn run_async<Work, T, E>(mut self, tool: impl FnOnce(Action) -> Work) -> Outcome<T, E>
    where
        Work: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: Display + 'static,
    {
        let span = self.span();
        let run = async {
            let mut dispatch = Dispatch::new(self.run.clone(), self.gateway.clone())?;
            match self.admit(dispatch.runner(), &mut dispatch.claimed).await? {
                Admitted::Run(clearance) => dispatch.run(clearance, tool).await,
                Admitted::Replay { id, result, edit } => replay(id, result, edit).map(Ok),
            }
        };
        let outcome = run.instrument(span.clone()).await;
        match &outcome {
            Ok(Ok(_)) => {}
            Ok(Err(_)) => spans::fail(&span, "tool_error"),
            Err(stopped) => spans::fail(&span, &format!("{:?}", stopped.kind()).to_lowercase()),
        }
        outcome
    }

    /// Takes the call up to its tool, which a client on another machine will run.
    pub(super) async fn start_remotely<T: DeserializeOwned>(
        mut self,
    ) -> Result<RemoteStart<T>, Stopped> {
        let mut dispatch = Dispatch::new(self.run.clone(), self.gateway.clone())?;
        match self.admit(dispatch.runner(), &mut dispatch.claimed).await? {
            Admitted::Run(clearance) => {
                Ok(RemoteStart::Go(Box::new(dispatch.hand_to_client(clearance))))
            }
            Admitted::Replay { id, result, edit } => {
                replay(id, result, edit).map(RemoteStart::Replayed)
            }
        }
    }

    pub(super) fn blocking(self) -> Self {
        Self { gateway: self.gateway.blocking(), ..self }
    }

    #[cfg(feature = "agent")]
    pub(crate) fn waiting(self, wait: std::time::Duration) -> Self {
        Self { run: self.run.waiting(wait), ..self }
    }

    /// If the action is pending, calls the gateway's `on_pending` listener as running the ticket would,
    /// and returns the action's id. This lets a person see all requests of a turn at once.
    #[doc(hidden)]
    pub fn announce(self) -> Reply<Option<String>> {
        Reply::new(async move {
            let (Some(id), gateway) = (self.id().map(String::from), &self.run.gateway) else {
                return Ok(None);
            };
            let (run, action) = (self.run.name().to_owned(), id.clone());
            let step = gateway
                .step(Durability::Synced, move |lifecycle| lifecycle.announce(&run, &action))
                .await?;
            if let Some(Next::NewlyPending(_)) = step {
                self.tell_the_listener(&id).await;
            }
            if step.is_some() {
                gateway.notify(&id).await;
            }
            Ok(step.map(|_| id))
        })
    }

    async fn tell_the_listener(&self, action: &str) {
        if let Some(listener) = &self.run.gateway.settings.on_pending
            && let Ok(entry) = self.run.gateway.find(action).await
        {
            listener(&entry);
        }
    }

    pub(super) fn unsubmitted(run: Run, request: Request, turn: u64) -> Self {
        Self::at(Place::Unsubmitted { turn }, run, request)
    }

    pub(super) fn submitted(run: Run, request: Request, placed: Result<String, Stopped>) -> Self {
        Self::at(placed.map_or_else(Place::Refused, Place::Action), run, request)
    }

    fn at(place: Place, run: Run, request: Request) -> Self {
        let gateway = run.gateway.clone();
        Self { run, gateway, request, place, asked: false, approver_failure: None }
    }

    /// Returns the action's id, and how the call is handed over.
    pub(super) async fn release(
        mut self,
        host_can_ask: bool,
    ) -> Result<(String, Handover), Stopped> {
        let admitted = self.admit(Runner::Host { can_ask: host_can_ask }, &mut false).await?;
        if let (Admitted::Run(Clearance { id, .. }), Some(relayed)) =
            (&admitted, self.request.relayed)
        {
            let id = id.clone();
            self.run
                .gateway
                .step(Durability::Unsynced, move |lifecycle| {
                    lifecycle.remember_hook_call(&id, &relayed)
                })
                .await?;
        }
        match admitted {
            Admitted::Run(Clearance { id, ask: Some(Cause { rule, reason }), .. }) => {
                Ok((id, Handover::Delegated(Objection::new(&rule, Decision::Ask, reason))))
            }
            Admitted::Run(Clearance { id, .. }) => Ok((id, Handover::Released)),
            Admitted::Replay { id, .. } => {
                Err(Stopped::new(StoppedKind::NoResult, &id, "it succeeded"))
            }
        }
    }

    /// Advances the action until it may run, has ended, or the caller's time to wait is up. `claimed`
    /// is true for as long as the journal may hold a claim for this attempt.
    async fn admit(&mut self, runner: Runner, claimed: &mut bool) -> Result<Admitted, Stopped> {
        let span = spans::decision(self.request.call.name());
        let mut admitted =
            self.advance_until_settled(runner, claimed).instrument(span.clone()).await;
        self.gateway.mask_replay(&mut admitted, &self.request);
        if let Err(unrecorded) = self.show_stored_output(&admitted).await {
            admitted = Err(unrecorded.into());
        }
        if let (Err(stopped), Some(failure)) = (&mut admitted, &self.approver_failure)
            && stopped.kind() == StoppedKind::Pending
        {
            stopped.why.reason += &format!(" (no answer was recorded: {failure})");
        }
        self.trace(&admitted, &span);
        admitted
    }

    /// Tells the guards of an output that reaches the model although no tool of this ticket runs: a replay,
    /// a stored error, or whatever a host will get from the tool.
    fn show_stored_output(&self, admitted: &Result<Admitted, Stopped>) -> Reply<()> {
        let (gateway, call) = (&self.run.gateway, &self.request.call);
        let stored = |action, end: &dyn Fn() -> ToolEnd| {
            let mut showing =
                gateway.showing(call, &gateway.tool_for(call, &self.request), action)?;
            showing.shown.is_replay = true;
            showing = showing.with_output(gateway, &end());
            if self.request.stores_mcp_as_text {
                showing.shown.data.clear();
            }
            Some(showing.noted(gateway))
        };
        self.run.show(match admitted {
            Ok(Admitted::Run(Clearance {
                id,
                state: State::Released | State::Delegated,
                evaluation,
                ..
            })) => gateway.showing(call, &evaluation.tool, Some(id)),
            Ok(Admitted::Replay { id, result, .. }) => {
                stored(Some(id), &|| ToolEnd::Succeeded(result.clone()))
            }
            Err(stopped)
                if matches!(stopped.kind(), StoppedKind::Errored | StoppedKind::Unknown) =>
            {
                stored(stopped.action(), &|| ToolEnd::Errored(stopped.reason().into()))
            }
            _ => None,
        })
    }

    async fn advance_until_settled(
        &mut self,
        runner: Runner,
        claimed: &mut bool,
    ) -> Result<Admitted, Stopped> {
        let (gateway, mut wait) = (self.run.gateway.clone(), Wait::new(&self.run, self.run.wait));
        let mut may_reconcile = gateway.settings.reconciler.is_some();
        let mut to_evaluate = Some((self.request.call.clone(), None));
        let mut notified_of = None;
        loop {
            let step = self.advance(to_evaluate.take(), runner.clone());
            // If this future is dropped during the await, the step may still claim the action.
            *claimed = true;
            let step = step.await;
            *claimed = matches!(
                step,
                Ok(Some(Next::Admitted(Admitted::Run(_)))) | Err(Error { in_doubt: true, .. })
            );
            let Some(next) = step? else {
                to_evaluate = Some((self.request.call.clone(), None));
                continue;
            };
            let stopped = match next {
                Next::Evaluate { id, call: stored } => {
                    self.place = Place::Action(id);
                    to_evaluate =
                        Some((self.with_facts(stored.call()?), Some(stored.exact_hash())));
                    continue;
                }
                Next::Stop(stopped) => stopped,
                Next::NewlyPending(stopped) => {
                    self.tell_the_listener(stopped.action().unwrap_or_default()).await;
                    stopped
                }
                Next::Admitted(admitted) => return Ok(admitted),
            };
            // A waiting caller comes here again and again, and only a change can be news. A person
            // need not hear of an unknown outcome that the reconciler is about to settle.
            let may_need_a_person = match stopped.kind() {
                StoppedKind::Pending | StoppedKind::Errored => true,
                StoppedKind::Unknown => !may_reconcile,
                _ => false,
            };
            if let Some(id) = stopped.action().filter(|_| may_need_a_person)
                && notified_of.replace(stopped.clone()).as_ref() != Some(&stopped)
            {
                self.gateway.notify(id).await;
            }
            let Some(id) = stopped.action().filter(|_| stopped.is_open()) else {
                return Err(stopped);
            };
            self.place = Place::Action(id.into());
            let may_ask = !self.asked && gateway.settings.boundary.approver.is_some();
            if stopped.kind() == StoppedKind::Unknown && std::mem::take(&mut may_reconcile) {
                gateway.reconcile(id).await?;
            } else if stopped.kind() == StoppedKind::Pending && may_ask {
                self.put_to_the_approver().await;
            } else if stopped.waits_for_its_caller()
                || !stopped.waits()
                || !wait.after(&stopped).await
            {
                return Err(stopped);
            }
        }
    }

    /// Runs one step. `to_evaluate` is the call to run the rules on, with the hash of its stored form
    /// if it came from the journal. Without one the step only looks, so that waiting costs no rules.
    ///
    /// The answer is `None` if the run's facts have changed, so that the rules must be run again.
    fn advance(
        &self,
        to_evaluate: Option<(Call, Option<String>)>,
        runner: Runner,
    ) -> Reply<Option<Next>> {
        let (gateway, name) = (&self.gateway, self.run.name().to_owned());
        let facts = self.run.facts.get();
        match self.place.clone() {
            Place::Refused(stopped) => Reply::new(async { Ok(Some(Next::Stop(stopped))) }),
            Place::Unsubmitted { turn } => {
                let submission = self
                    .run
                    .evaluate(self.request.call.clone(), &self.request, &facts)
                    .with_key(&self.request, turn, 0);
                let digests = match runner {
                    Runner::Host { .. } => self.digests(&submission.evaluation),
                    Runner::Attempt(_) => Vec::new(),
                };
                let durability = submission.evaluation.durability();
                let step = self.run.unless_facts_changed(facts, move |lifecycle| {
                    match lifecycle.action_edited_into(&digests)? {
                        Some(id) => lifecycle.advance(&name, &id, None, &runner),
                        None => lifecycle.start(&name, &submission, &runner),
                    }
                });
                gateway.step(durability, step)
            }
            Place::Action(id) => {
                let evaluation = to_evaluate.map(|(call, evaluated_hash)| {
                    let host_call = matches!(runner, Runner::Host { .. }).then(|| {
                        let sent =
                            self.run.evaluate(self.request.call.clone(), &self.request, &facts);
                        HostCall { digest: sent.digest, exact_hash: sent.exact_hash }
                    });
                    let evaluation = self.run.evaluate(call, &self.request, &facts);
                    Arc::new(Evaluation {
                        host_call,
                        evaluated_hash: evaluated_hash.unwrap_or(evaluation.evaluated_hash),
                        ..evaluation
                    })
                });
                // A step that only looks may be the one that makes the action expire or time out. The
                // caller is then told so, and that must not be lost in a power cut.
                let durability = evaluation
                    .as_ref()
                    .map_or(Durability::Synced, |evaluation| evaluation.durability());
                let step = self.run.unless_facts_changed(facts, move |lifecycle| {
                    lifecycle.advance(&name, &id, evaluation.as_ref(), &runner)
                });
                gateway.step(durability, step)
            }
        }
    }

    /// The digests under which this call may be an approver's edit: that of the call as the rules have
    /// resolved it, and that of the call as it was sent.
    fn digests(&self, evaluation: &Evaluation) -> Vec<String> {
        let (run, sent) = (&self.run.record, &self.request.call);
        let mut digests = vec![evaluation.digest.clone()];
        let may_differ =
            sent.args() != evaluation.call.args() || !evaluation.tool.ignore.is_empty();
        if may_differ && let Ok(args) = digest::canonical(sent.args()) {
            let cwd = evaluation.stored.cwd.as_deref();
            digests.push(digest::of_action(
                &run.scope,
                &run.principal.name,
                sent.name(),
                cwd,
                &args,
            ));
        }
        digests
    }

    /// Approves the action if the person has said yes to the same call at a hook. If that fails, as
    /// under a Postgres login that may not approve, the person is simply asked again.
    pub(super) async fn use_approval_from_hook(&self) {
        let Some((id, relayed)) = self.id().map(String::from).zip(self.request.relayed.clone())
        else {
            return;
        };
        let (gateway, person) = (&self.run.gateway, self.run.gateway.settings.approver.clone());
        let _ = gateway
            .step(Durability::Synced, move |lifecycle| {
                lifecycle.carry_approval_over(&id, &relayed, &person)
            })
            .await;
    }

    /// Asks the boundary's own approver, if it has one, and records the answer like any other.
    pub(super) async fn put_to_the_approver(&mut self) {
        self.asked = true;
        let (Some(id), gateway) = (self.id().map(String::from), self.run.gateway.clone()) else {
            return;
        };
        let (boundary, person) = (&gateway.settings.boundary, &gateway.settings.approver);
        let recorded = async {
            let entry = gateway.find(&id).await.map_err(|error| error.message)?;
            let ruling = Ruling::new(self.with_facts(entry.call().clone()), entry.asks());
            let Some(answer) = boundary.ask(&ruling).filter(|_| entry.state() == State::Pending)
            else {
                return Ok(());
            };
            let recorded = match answer.await? {
                Answer::Approve => gateway.approve(&entry, person).await,
                Answer::Reject(reason) => {
                    gateway.reject(&entry, person.clone().because(reason)).await
                }
                Answer::Undecided => Ok(()),
            };
            recorded.map_err(|error| error.message)
        };
        if boundary.approver.is_some() {
            self.approver_failure = recorded.await.err();
        }
    }

    /// A stored call has no facts, so a call that comes from the journal gets those of the present request.
    fn with_facts(&self, mut call: Call) -> Call {
        call.facts.clone_from(&self.request.call.facts);
        call
    }

    fn span(&self) -> Span {
        let (gateway, call) = (&self.run.gateway, &self.request.call);
        let arguments = gateway.settings.traces_arguments.then(|| gateway.masked(call).to_string());
        spans::tool(self.run.name(), call.name(), self.id(), arguments.as_deref())
    }

    /// Emits one tracing event per call, as the boundary does. It has no arguments and no reason, since
    /// either may hold a secret.
    fn trace(&self, admitted: &Result<Admitted, Stopped>, span: &Span) {
        let (run, tool) = (self.run.name(), self.request.call.name());
        let (decision, action) = match admitted {
            Ok(Admitted::Run(clearance)) => ("allow", Some(clearance.id.as_str())),
            Ok(Admitted::Replay { id, .. }) => ("replay", Some(id.as_str())),
            Err(stopped) if stopped.kind() == StoppedKind::Pending => ("ask", stopped.action()),
            Err(stopped) => (if stopped.waits() { "wait" } else { "deny" }, stopped.action()),
        };
        let stopped = admitted.as_ref().err();
        let (rule, kind) = (stopped.and_then(Stopped::rule), stopped.map(|s| debug(s.kind())));
        spans::decided(span, decision, rule, action);
        tracing::info!(target: "agent_boundary", tool, decision, rule, kind, run, action);
    }
}
