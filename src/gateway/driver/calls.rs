//! The ways to make a call in a run: one at a time, as a batch, or for a host that runs the tool.

use std::fmt::Display;
use std::future::ready;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::turns::Turn;
use super::{Action, Run, Ticket};
use crate::gateway::api::{
    Cause, Handover, Key, Outcome, Reply, Request, State, Stopped, block_on, digest,
};
use crate::gateway::journal::Durability;
use crate::gateway::journal::notes::Gap;
use crate::gateway::lifecycle::Evaluation;
use crate::harness::Call;

impl Run {
    /// Calls `tool` if the call may run, or returns its stored result if it has run before.
    ///
    /// Calls without a business key are numbered from 0 each time the run is opened, and the number
    /// is the key. So a loop that starts over after a crash, and makes the same calls, gets their
    /// stored results, those of reads too. A loop that picks up in the middle must number its own
    /// turns with [`submit`](Self::submit), or use business keys.
    pub fn run<T, E>(
        &self,
        request: impl Into<Request>,
        tool: impl FnOnce(Action) -> Result<T, E>,
    ) -> Outcome<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: Display + 'static,
    {
        let (ticket, turn) = self.ticket(request.into());
        block_on(in_turn(turn, ticket.blocking().run_async(|action| ready(tool(action)))))
    }

    /// [`run`](Self::run) for an async tool. It works on any runtime, and never blocks that runtime's
    /// threads on the journal.
    ///
    /// The call gets its number now, and nothing else happens before the first poll. If the future is
    /// dropped before the tool has the commit token, this attempt never gets it, and the call can be
    /// sent again. If it is dropped later, the action's outcome is unknown.
    pub fn run_async<R, F, Work, T, E>(
        &self,
        request: R,
        tool: F,
    ) -> impl Future<Output = Outcome<T, E>> + use<R, F, Work, T, E>
    where
        R: Into<Request>,
        F: FnOnce(Action) -> Work,
        Work: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: Display + 'static,
    {
        let (ticket, turn) = self.ticket(request.into());
        in_turn(turn, ticket.run_async(tool))
    }

    /// Registers the calls of one model turn together, so that if one needs approval, the others are
    /// held before any of them runs. Run the tickets in any order, or all at once. After a crash,
    /// submit the same turn again.
    ///
    /// You number the turns yourself. Do not mix this with [`run`](Self::run) in one run, since the
    /// numbers would collide.
    pub fn submit(
        &self,
        turn: u64,
        calls: impl IntoIterator<Item = impl Into<Request>>,
    ) -> Reply<Vec<Ticket>> {
        self.submit_from(turn, 0, calls.into_iter().map(Into::into).collect())
    }

    /// Submits the rest of a turn. The first of `requests` has the position `first`.
    pub(crate) fn submit_from(
        &self,
        turn: u64,
        first: usize,
        requests: Vec<Request>,
    ) -> Reply<Vec<Ticket>> {
        let run = self.clone();
        Reply::new(async move {
            let placed = loop {
                let (facts, mut batch) = (run.facts.get(), Vec::new());
                for (request, position) in requests.iter().zip(first..) {
                    let evaluation = run.evaluate(request.call.clone(), request, &facts);
                    batch.push(evaluation.with_key(request, turn, position));
                }
                // No effect can begin in this step, so it only needs a sync if it asks a person.
                let asks = batch.iter().any(|submission| !submission.evaluation.asks.is_empty());
                let durability = if asks { Durability::Synced } else { Durability::Unsynced };
                let name = run.name().to_owned();
                let step = run
                    .unless_facts_changed(facts, move |lifecycle| lifecycle.submit(&name, &batch));
                if let Some(placed) = run.gateway.step(durability, step).await? {
                    break placed;
                }
            };

            let mut tickets = Vec::new();
            for (request, placed) in requests.into_iter().zip(placed) {
                let is_pending = matches!(placed, Ok((_, State::Pending)));
                let mut ticket = Ticket::submitted(run.clone(), request, placed.map(|(id, _)| id));
                if is_pending {
                    ticket.use_approval_from_hook().await;
                    ticket.put_to_the_approver().await;
                }
                tickets.push(ticket);
            }
            Ok(tickets)
        })
    }

    /// Decides a call that a host will run itself, as a pre-tool hook does. This uses up the call's
    /// approval, and the gateway never learns the result. A call that an approver has edited is
    /// refused, because the host would run the original. The edit is released when it is sent, once.
    pub fn release(
        &self,
        request: impl Into<Request>,
        host_can_ask: bool,
    ) -> Reply<Handover, Stopped> {
        let released = self.release_action(request, host_can_ask);
        Reply::new(async { Ok(released.await?.1) })
    }

    /// [`release`](Self::release), which also gives the action's id.
    #[doc(hidden)]
    pub fn release_action(
        &self,
        request: impl Into<Request>,
        host_can_ask: bool,
    ) -> Reply<(String, Handover), Stopped> {
        let ticket = Ticket::unsubmitted(self.clone(), request.into().minted(), 0);
        Reply::new(ticket.release(host_can_ask))
    }

    /// Reports that the host has run a call that was delegated to its prompt, so the person said yes.
    #[doc(hidden)]
    pub fn accepted_at_host(&self, action: &str) -> Reply<()> {
        let action = action.to_owned();
        self.gateway
            .step(Durability::Unsynced, move |lifecycle| lifecycle.accepted_at_host(&action))
    }

    /// Records that something outside the gateway has refused a call, as the sandbox does with a
    /// connection. The call appears in the receipts as denied by `rule`.
    #[doc(hidden)]
    pub fn record_denial(&self, call: Call, rule: &str, reason: &str) -> Reply<()> {
        let request = Request::new(call).minted();
        let evaluation = self.evaluate(request.call.clone(), &request, &self.facts.get());
        let denied = Evaluation { deny: Some(Cause::new(rule, reason)), ..evaluation };
        let mut submission = denied.with_key(&request, 0, 0);
        submission.sent.gap = Some(Gap::Sandbox);
        let batch = [submission];
        let run = self.name().to_owned();
        self.gateway
            .step(Durability::Unsynced, move |lifecycle| lifecycle.submit(&run, &batch).map(drop))
    }

    /// Whether this run has had a call under each of these [steps](Request::step). It registers none.
    #[doc(hidden)]
    pub fn has_steps(&self, steps: &[String]) -> Reply<Vec<bool>> {
        let (run, steps) =
            (self.name().to_owned(), Vec::from_iter(steps.iter().map(digest::sha256)));
        self.gateway.step(Durability::Unsynced, move |lifecycle| lifecycle.has_steps(&run, &steps))
    }

    /// Reports that the result or error of a [`minted`](Request::minted) action has reached its
    /// caller. From then on, an equal call is a new action.
    pub fn delivered(&self, action: &str) -> Reply<()> {
        let action = action.to_owned();
        self.gateway.step(Durability::Unsynced, move |lifecycle| lifecycle.delivered(&action, true))
    }

    /// Reports that no caller waits for this pending or held action any more. The calls that were
    /// held with it are cancelled. A pending action can still be answered, but it holds no other call
    /// until it is sent again.
    pub fn withdraw(&self, action: &str) -> Reply<()> {
        let (family, action) = (self.record.family.clone(), action.to_owned());
        self.gateway.step(Durability::Synced, move |lifecycle| lifecycle.withdraw(&family, &action))
    }

    /// Whether a rule would ask a person about this call. Nothing is recorded, and the guards on the run are not consulted.
    #[doc(hidden)]
    pub fn rules_would_ask(&self, request: &Request) -> bool {
        !self.evaluate(request.call.clone(), request, &self.facts.get()).asks.is_empty()
    }

    fn ticket(&self, mut request: Request) -> (Ticket, Option<Turn>) {
        // A call with a business key takes no turn. A resumed loop may skip it as done, and the
        // numbers of the other calls must not shift then. It does not go through `Request::minted`,
        // because this caller does see turns.
        if request.fallback_key.is_none()
            && (request.business_key.is_some()
                || !self.gateway.tool_of(&request.call).key.is_empty())
        {
            request.fallback_key = Some(Key::Minted);
        }
        let turn = request.fallback_key.is_none().then(|| self.turns.take(&request.call.intent));
        let number = turn.as_ref().map_or(0, |turn| turn.number);
        (Ticket::unsubmitted(self.clone(), request, number), turn)
    }
}

/// Awaits a call, and finishes its turn unless the call was told to come again.
async fn in_turn<T, E>(
    turn: Option<Turn>,
    call: impl Future<Output = Outcome<T, E>>,
) -> Outcome<T, E> {
    let outcome = call.await;
    if let Some(turn) = turn
        && !outcome.as_ref().is_err_and(Stopped::is_open)
    {
        turn.finish();
    }
    outcome
}
