//! A run's handle: opening a run and its child runs, and reading where a run stands.

use std::sync::Arc;
use std::time::Duration;

use super::Gateway;
use super::run_facts::{Facts, LastSeen};
use super::turns::Turns;
use crate::gateway::api::{
    Error, ErrorKind, Principal, Reply, Request, RunOptions, Status, check_name,
};
use crate::gateway::journal::{Durability, RunRecord};
use crate::gateway::lifecycle::{Evaluation, Lifecycle};
use crate::harness::Call;
use crate::support::labels::TENANT_FACT;

/// One piece of an agent's work, such as a support ticket. Its calls go through it as they would
/// through a [`Boundary`](crate::harness::Boundary). Clones are the same run.
///
/// # Examples
///
/// One call of a turn needs approval, so the other write waits with it:
///
/// ```
/// use agent_boundary::gateway::{Gateway, Journal, StoppedKind};
/// use agent_boundary::harness::{Boundary, Call, Verdict};
///
/// let rules = Boundary::new().rule("refunds", |call| match call.name() {
///     "refund" => Verdict::ask("money leaves"),
///     _ => Verdict::Allow,
/// });
/// let run = Gateway::new(rules, Journal::memory()).open("ticket-7", "support-bot").wait()?;
///
/// let turn = [Call::parse("email_customer", "{}"), Call::parse("refund", "{}")];
/// let tickets = run.submit(0, turn).wait()?;
/// let kinds: Vec<_> =
///     tickets.iter().map(|ticket| ticket.run(|_| Ok::<_, String>(())).unwrap_err().kind()).collect();
/// assert_eq!(kinds, [StoppedKind::Held, StoppedKind::Pending]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Run {
    pub(in crate::gateway) gateway: Gateway,
    /// The run as it was when it was opened. Only its name, tenant, scope, family and principal are used,
    /// which never change.
    pub(super) record: Arc<RunRecord>,
    pub(super) facts: LastSeen,
    pub(super) wait: Duration,
    pub(super) turns: Turns,
}

impl Gateway {
    /// Opens a run for a principal. If there is a run of that name, this resumes it, and it must have
    /// the same principal and scope. A resumed run keeps each limit that is not given again.
    pub fn open(&self, run: impl Into<RunOptions>, principal: impl Into<Principal>) -> Reply<Run> {
        self.open_under(run.into(), principal.into(), None, None)
    }

    /// Where the run of this name stands.
    pub fn status(&self, run: &str) -> Reply<Status> {
        let run = run.to_owned();
        self.step(Durability::Synced, move |lifecycle| lifecycle.status(&run))
    }

    /// The supervised runs that are neither done nor stopped.
    pub fn unfinished(&self) -> Reply<Vec<Status>> {
        self.step(Durability::Synced, |lifecycle| lifecycle.unfinished())
    }

    fn open_under(
        &self,
        options: RunOptions,
        principal: Principal,
        parent: Option<String>,
        parent_action: Option<String>,
    ) -> Reply<Run> {
        let tenant = options.tenant.as_deref().or(self.tenant.as_deref()).unwrap_or_default();
        if let Some(own) = self.tenant.as_deref().filter(|own| *own != tenant) {
            let why =
                format!("a run of the tenant {tenant:?} cannot be opened in the tenant {own:?}");
            return Reply::new(async { Err(Error::new(ErrorKind::Refused, why)) });
        }
        let (gateway, settings) = (self.clone().tenant(tenant), self.settings.shared.clone());
        // This needs no sync of its own. It reaches the disk with the run's first synced step.
        let opened = gateway.step(Durability::Unsynced, move |lifecycle| {
            check_name("a run's name", &options.name)?;
            check_name("a principal's name", &principal.name)?;
            lifecycle.keep_setting(&settings)?;
            match lifecycle.open(
                &options,
                &principal,
                parent.as_deref(),
                parent_action.as_deref(),
            )? {
                Ok(run) => Ok(Ok((lifecycle.facts_of_guards(&run, &settings.guards)?, run))),
                Err(refused) => Ok(Err(refused)),
            }
        });
        Reply::new(async move {
            let (facts, record) = opened.await??;
            Ok(Run::new(gateway, record, facts))
        })
    }

    /// A handle on a run that exists. Unlike opening it, this changes nothing.
    pub(super) fn look_at_run(&self, name: &str) -> Reply<Run> {
        let (gateway, name, settings) =
            (self.clone(), name.to_owned(), self.settings.shared.clone());
        let found = self.step(Durability::Unsynced, move |lifecycle| {
            let record = lifecycle.run(&name)?;
            Ok((lifecycle.facts_of_guards(&record, &settings.guards)?, record))
        });
        Reply::new(async { found.await.map(|(facts, record)| Run::new(gateway, record, facts)) })
    }
}

impl Run {
    pub(super) fn new(gateway: Gateway, record: RunRecord, facts: Facts) -> Self {
        let (facts, record) = (LastSeen::new(facts), Arc::new(record));
        Self { gateway, record, facts, wait: Duration::ZERO, turns: Turns::default() }
    }

    /// The run's name.
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// The run's [tenant](RunOptions::tenant). It is empty if the run names none.
    pub fn tenant(&self) -> &str {
        &self.record.tenant
    }

    /// Lets each call wait this long for an approval, for a hold to end, or for another caller to
    /// finish it. By default a call does not wait, and is reported as pending, held or running.
    #[must_use]
    pub fn waiting(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Opens the child run `PARENT/NAME` for a sub-agent. Opening the same name again goes on with
    /// that child.
    ///
    /// The child acts for the same principal, and shares this run's rejections, barrier and limits.
    /// It is read-only if this run is, and it ends if this run is cancelled.
    pub fn delegate(&self, child: impl Into<RunOptions>) -> Reply<Run> {
        self.open_child(child.into(), None)
    }

    /// `parent_action` is given if a tool opens the child.
    pub(super) fn open_child(
        &self,
        mut options: RunOptions,
        parent_action: Option<String>,
    ) -> Reply<Run> {
        let (name, turns) = match &parent_action {
            Some(action) => {
                (format!("{}/{action}/{}", self.name(), options.name), Turns::default())
            }
            None => {
                (format!("{}/{}", self.name(), options.name), self.turns.of_child(&options.name))
            }
        };
        options.name = name;
        let principal = self.record.principal.clone();
        let opened =
            self.gateway.open_under(options, principal, Some(self.name().into()), parent_action);
        let wait = self.wait;
        Reply::new(async move { Ok(Run { wait, turns, ..opened.await? }) })
    }

    /// Runs the rules on `call`, which is the request's own call or the one that is stored for it.
    pub(super) fn evaluate(&self, mut call: Call, request: &Request, facts: &Facts) -> Evaluation {
        call.facts.extend(facts.clone());
        call.facts.insert(TENANT_FACT.into(), self.tenant().into());
        self.gateway.evaluate(call, request, &self.record.scope, &self.record.principal)
    }

    /// Wraps a step whose verdicts rest on `assumed`. If the facts have changed, the step is not run and
    /// the answer is `None`. The caller must then evaluate again, with the facts as they now are.
    pub(super) fn unless_facts_changed<T, Step>(
        &self,
        assumed: Facts,
        step: Step,
    ) -> impl Fn(&mut Lifecycle) -> Result<Option<T>, Error> + Send + use<T, Step>
    where
        Step: Fn(&mut Lifecycle) -> Result<T, Error> + Send,
    {
        let (record, last_seen) = (self.record.clone(), self.facts.clone());
        let settings = self.gateway.settings.shared.clone();
        move |lifecycle| {
            let facts = lifecycle.facts_of_guards(&record, &settings.guards)?;
            if facts == assumed {
                return step(lifecycle).map(Some);
            }
            last_seen.set(facts);
            Ok(None)
        }
    }
}
