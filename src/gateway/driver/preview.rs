//! Says what the gateway would do with a call, and leaves nothing behind in the journal.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use serde_json::{Map, Value};

use super::evaluate::key_from_arguments;
use super::{Entry, Gateway, Run};
use crate::gateway::api::{Cause, Error, ErrorKind, Reply, Request, Stopped, StoppedKind};
use crate::gateway::guards::provenance::settings::SharesLabels;
use crate::gateway::guards::read_back::READ_BACK;
use crate::gateway::guards::{self, GuardedCall};
use crate::gateway::journal::Durability;
use crate::gateway::lifecycle::{Admitted, Lifecycle, Next, Runner};
use crate::harness::{Decision, Objection, Ruling};
use crate::support::lock;

impl Gateway {
    /// The denial that the gateway would add to the rules' verdict in every run, whatever its history.
    /// A missing key argument is one, and so is an amount that is larger than its whole budget.
    #[doc(hidden)]
    pub fn denial_in_every_run(&self, ruling: &Ruling) -> Option<Objection> {
        self.first_denial(ruling, |why| !self.only_observes(why))
    }

    /// Like [`denial_in_every_run`](Self::denial_in_every_run), for a denial that is only recorded.
    #[doc(hidden)]
    pub fn observed_in_every_run(&self, ruling: &Ruling) -> Option<Objection> {
        let observes = self.settings.shared.observes;
        observes.then(|| self.first_denial(ruling, |why| self.only_observes(why))).flatten()
    }

    /// Whether this denial of a call's arguments is only recorded. A call that lacks its key, or the
    /// details to read back, cannot run in any mode.
    pub(super) fn only_observes(&self, why: &Cause) -> bool {
        self.settings.shared.observes && !["key", READ_BACK].contains(&why.rule.as_str())
    }

    /// What this gateway's rules and guards would say to an approver's edit of a pending action: a denial,
    /// or each ask that the action does not have yet. `facts` are those that came with its call,
    /// and `sharers` are the other runs whose labels counted for it.
    ///
    /// It takes a step that is rolled back. So do not use it on a journal in memory, which has no rollback.
    #[doc(hidden)]
    pub fn objections_to_edit(
        &self,
        entry: &Entry,
        args: Value,
        facts: Map<String, Value>,
        sharers: Vec<String>,
    ) -> Reply<Vec<Objection>> {
        let (gateway, id) = (self.clone().tenant(entry.tenant()), entry.id().to_owned());
        let gateway = sharers.into_iter().map(SharesLabels).fold(gateway, Self::with_guard_setting);
        let mut call = entry.call_with(args);
        call.facts = facts;
        let run = gateway.look_at_run(entry.run());
        Reply::new(async move {
            let run = run.await?;
            let edit = run.evaluate(call.clone(), &Request::new(call), &run.facts.get());
            let objection =
                |decision, Cause { rule, reason }| Objection::new(&rule, decision, reason);
            let judged =
                gateway.rolled_back(move |lifecycle| lifecycle.objections_to_edit(&id, &edit));
            Ok(match judged.await? {
                Ok(asks) => asks.into_iter().map(|ask| objection(Decision::Ask, ask)).collect(),
                Err(denial) => vec![objection(Decision::Deny, denial)],
            })
        })
    }

    /// Runs a step for its answer alone, and stores nothing of what it wrote.
    fn rolled_back<T: Send + 'static>(
        &self,
        step: impl Fn(&mut Lifecycle) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        // An error is the only way to roll a step back, so the answer leaves through `found`.
        let found = Arc::new(Mutex::new(None));
        let slot = found.clone();
        let failed = self.step::<Infallible>(Durability::Unsynced, move |lifecycle| {
            // The step may be run several times, and only the last answer counts.
            *lock(&slot) = None;
            *lock(&slot) = Some(step(lifecycle)?);
            Err(Error::new(ErrorKind::Refused, "it was only a rehearsal"))
        });
        Reply::new(async move {
            let Err(failure) = failed.await;
            lock(&found).take().ok_or(failure)
        })
    }

    fn first_denial(&self, ruling: &Ruling, counts: impl Fn(&Cause) -> bool) -> Option<Objection> {
        let call = ruling.call();
        let tool = self.tool_of(call);
        let guarded = GuardedCall {
            args: call.args(),
            facts: &call.facts,
            tool: &tool,
            gateway_settings: &self.settings.shared.guards,
            has_no_turns: false,
            namespace: None,
        };
        // The order is that of a real call, so that both name the same cause.
        let unreadable = guards::ALL.iter().filter_map(|it| it.check_arguments(&guarded).err());
        let keyless = key_from_arguments(call, &tool).err().map(|why| Cause::new("key", why));
        let excessive =
            guards::ALL.iter().filter_map(|it| it.check_without_history(&guarded).err());
        let Cause { rule, reason } = unreadable.chain(keyless).chain(excessive).find(counts)?;
        Some(Objection::new(&rule, Decision::Deny, reason))
    }
}

impl Run {
    /// Whether this call would run if it were sent now. It takes the same step as a real call, in a
    /// transaction that is rolled back. So do not use it on a journal in memory, which has no rollback.
    #[doc(hidden)]
    pub fn rehearse(&self, request: Request) -> Reply<(), Stopped> {
        let (request, facts) = (request.minted(), self.facts.get());
        let submission =
            self.evaluate(request.call.clone(), &request, &facts).with_key(&request, 0, 0);
        let name = self.name().to_owned();
        let next = self.gateway.rolled_back(self.unless_facts_changed(facts, move |lifecycle| {
            lifecycle.start(&name, &submission, &Runner::Host { can_ask: false })
        }));
        let run = self.clone();
        Reply::new(async move {
            match next.await? {
                // The step did not run, because the facts had changed.
                None => run.rehearse(request).await,
                // The second case is a call whose approved edit would run.
                Some(Next::Admitted(Admitted::Run(_)) | Next::Evaluate { .. }) => Ok(()),
                Some(Next::Admitted(Admitted::Replay { id, .. })) => {
                    Err(Stopped::new(StoppedKind::NoResult, &id, "it has succeeded before"))
                }
                Some(Next::Stop(stopped) | Next::NewlyPending(stopped)) => Err(stopped),
            }
        })
    }
}
