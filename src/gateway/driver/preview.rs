//! Says what the gateway would do with a call, and leaves nothing behind in the journal.

use std::sync::{Arc, Mutex};

use super::evaluate::key_from_arguments;
use super::{Gateway, Run};
use crate::gateway::api::{Cause, Error, ErrorKind, Reply, Request, Stopped, StoppedKind};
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
        let (name, next) = (self.name().to_owned(), Arc::new(Mutex::new(None)));
        let found = next.clone();
        // An error is the only way to roll a step back, so the answer leaves through `next`.
        let start = self.unless_facts_changed(facts, move |lifecycle| {
            lifecycle.start(&name, &submission, &Runner::Host { can_ask: false })
        });
        let step = move |lifecycle: &mut Lifecycle| {
            // The step may be run several times, and only the last answer counts.
            *lock(&found) = None;
            let Some(next) = start(lifecycle)? else { return Ok(()) };
            *lock(&found) = Some(next);
            Err(Error::new(ErrorKind::Refused, "it was only a rehearsal"))
        };
        let (run, rolled_back) = (self.clone(), self.gateway.step(Durability::Unsynced, step));
        Reply::new(async move {
            let failure = rolled_back.await;
            let next = lock(&next).take();
            match next {
                None => {
                    // Without a failure, the step did not run because the facts had changed.
                    failure?;
                    run.rehearse(request).await
                }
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
