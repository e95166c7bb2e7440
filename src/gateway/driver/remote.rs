//! Runs a call whose tool is on another machine, for a server.
//!
//! Nothing of the call stays in the server's memory between its client's requests. [`Run::start_remotely`] claims the
//! action under a lease. The client then reports to any server on the same journal, through a [`RemoteAttempt`].

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::action::Attempt;
use super::dispatch::{Dispatch, replay};
use super::{Gateway, Run, Ticket};
use crate::gateway::api::{
    Error, LeaseTerms, Outcome, Output, RemoteStart, Reply, Request, State, Stopped, millis,
};
use crate::gateway::guards::loops::Loops;
use crate::gateway::journal::{ActionRecord, Durability, RunRecord};
use crate::gateway::lifecycle::{AttemptName, Clearance, Finishing, Lifecycle, ServerTables};
use crate::harness::Call;
use crate::support::masks::Mask;

/// One attempt of a client, as any server can address it.
#[derive(Debug)]
pub struct RemoteAttempt {
    gateway: Gateway,
    of: AttemptName,
}

impl Run {
    /// Takes a call as far as [`run_async`](Self::run_async) does before it starts the tool. The claim then
    /// ends unless it is renewed within `lease`. `client` names the caller's process.
    ///
    /// If the future is dropped, the claim is given up.
    #[doc(hidden)]
    pub async fn start_remotely<T: DeserializeOwned>(
        &self,
        mut request: Request,
        lease: Duration,
        client: Option<String>,
    ) -> Result<RemoteStart<T>, Stopped> {
        let may_repeat = request.guard_settings.of_type::<Loops>().next().is_some();
        request.lease = Some(LeaseTerms { millis: millis(lease), client, may_repeat });
        Ticket::unsubmitted(self.clone(), request, 0).start_remotely().await
    }
}

impl Gateway {
    /// The attempt that [`Run::start_remotely`] has given to the holder of the token `agent`. Without an `attempt`,
    /// it is the action's latest.
    #[doc(hidden)]
    pub fn remote_attempt(
        &self,
        agent: &str,
        action: &str,
        attempt: Option<String>,
    ) -> RemoteAttempt {
        let of = AttemptName { agent: agent.into(), action: action.into(), attempt };
        RemoteAttempt { gateway: self.clone(), of }
    }

    /// Records the end of each lease that was not renewed, and notifies a person of the outcomes that this
    /// leaves unknown. A server calls this now and then, since such an action has no caller left.
    #[doc(hidden)]
    pub async fn end_leases(&self) -> Result<(), Error> {
        let ended = self.step(Durability::Unsynced, |lifecycle| lifecycle.ended_leases()).await?;
        let update = |id: String| self.step(Durability::Synced, move |it| it.if_waiting(&id));
        for waiting in Vec::from_iter(ended.into_iter().map(update)) {
            if let Some(unknown) = waiting.await? {
                self.notify(&unknown.action.id).await;
            }
        }
        Ok(())
    }

    /// Runs `step` on a server's own tables, in one transaction. It may be run more than once.
    #[doc(hidden)]
    pub fn server_tables<T: Send + 'static>(
        &self,
        must_survive_power_cut: bool,
        step: impl Fn(&mut ServerTables) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        let durability =
            if must_survive_power_cut { Durability::Synced } else { Durability::Unsynced };
        self.step(durability, move |lifecycle| step(&mut ServerTables(lifecycle)))
    }
}

impl RemoteAttempt {
    /// Asks for the commit token. After [`Held`](crate::gateway::StoppedKind::Held) the client may ask again.
    pub fn commit(&self) -> Reply<Result<(), Stopped>> {
        let of = self.of.clone();
        self.gateway.step(Durability::Synced, move |lifecycle| lifecycle.commit_remote(&of))
    }

    /// Lets the lease last this long from now. The inner error says why the attempt has lost its claim.
    pub fn renew(&self, lease: Duration) -> Reply<Result<(), Stopped>> {
        let of = self.of.clone();
        // The answer may be that the action has timed out, which a power cut must not undo.
        self.gateway.step(Durability::Synced, move |lifecycle| lifecycle.renew(&of, millis(lease)))
    }

    /// Gives the attempt up. If its effect could have begun, the outcome becomes unknown, unless `started`
    /// is false.
    pub async fn abandon(&self, started: bool) -> Result<(), Error> {
        let of = self.of.clone();
        let step = move |lifecycle: &mut Lifecycle| lifecycle.abandon_remote(&of, started);
        self.gateway.step(Durability::SyncedWithRetries, step).await?;
        self.gateway.notify(&self.of.action).await;
        Ok(())
    }

    /// Records how the client's tool ended. A repeat changes nothing, and gets what was recorded.
    pub async fn finish<T, E>(&self, ended: Result<T, E>) -> Result<Outcome<T, E>, Error>
    where
        T: Serialize + DeserializeOwned,
        E: Display + 'static,
    {
        let of = self.of.clone();
        let finishing =
            self.gateway.step(Durability::Unsynced, move |it| it.finishing(&of)).await?;
        Ok(match finishing {
            Finishing::Succeeded { result, edit } => {
                replay(self.of.action.clone(), Some(result), edit)
                    .map(|output| Ok(Output { replayed: false, ..output }))
            }
            Finishing::Ended(stopped) => Err(stopped),
            Finishing::Open { action, run, call, attempt } => {
                // An attempt that has been replaced is told what became of the action, and not its own result.
                let committed = action.dispatched.as_ref() == Some(&attempt);
                let clearance = self.clearance(*action, &run, call.call()?);
                let gateway = self.gateway.clone().tenant(&run.tenant);
                let attempt = Attempt::new(Run::new(gateway, *run, Default::default()), attempt);
                Dispatch::resumed(attempt).finish(clearance, Ok(ended), committed).await
            }
        })
    }

    /// Describes a running action again. Its tool has been let through, so no rule is asked. If the policy has
    /// changed since, the masks of both versions apply.
    fn clearance(&self, action: ActionRecord, run: &RunRecord, call: Call) -> Clearance {
        let mut request = Request::new(call.clone());
        if action.claim.and_then(|claim| claim.lease).is_some_and(|lease| lease.may_repeat) {
            request = request.may_repeat();
        }
        let mut evaluation = self.gateway.clone().without_rules().evaluate(
            call,
            &request,
            &run.scope,
            &run.principal,
        );
        evaluation.tool.reads = action.reads;
        Mask::add_all(&mut evaluation.tool.masks, &action.masks);
        Clearance {
            id: action.id,
            key: action.key,
            state: State::Committing,
            edited: action.edited,
            millis_left: None,
            ask: None,
            evaluation: Arc::new(evaluation),
        }
    }
}
