//! The ops that run no tool: registering a turn, reading actions, and giving answers and findings.

use std::future::ready;
use std::time::Duration;

use agent_boundary::gateway::{self, Entry, Finding, Gateway, Principal, Signed};
use agent_boundary::policy::Schemas;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::engine::Engine;
use super::replies::{Fault, FaultKind};
use super::wire::{CallSpec, Found, Op, Request, VERSION, needed};
use super::{listing, moved};
use crate::support::approver::answer::{self, Answer, AnswerError, Shown};
use crate::support::approver::display::detailed_entry_json;

/// The body of an `ok` reply.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Body {
    Value(Value),
    /// Entries as JSON text, which takes far less memory than parsed JSON.
    Entries(Vec<Box<RawValue>>),
}

impl Engine {
    /// Carries out an op that has exactly one reply, and returns the body of that reply.
    pub(super) async fn handle(&self, op: Op, request: Request) -> Result<Body, Fault> {
        let run_name = request.run.as_ref().map(|run| run.name.as_str());
        let gateway = || self.gateway(request.tenant.as_deref());
        if let Some(agent) = &request.agent {
            match (op, &request.action) {
                (Op::Find | Op::Cancel | Op::Reconcile, Some(id)) => {
                    own_action(&gateway(), id, agent).await?
                }
                (Op::Cancel | Op::Receipts, _) => {
                    own_run(&gateway(), needed("run", run_name)?, agent).await?
                }
                _ => {}
            }
        }
        let body = match op {
            Op::Pending | Op::Inbox => {
                return listing::list(&gateway(), op, request.agent.clone())
                    .await
                    .map(Body::Entries);
            }
            Op::Validate => validate(request),
            Op::Submit => self.submit(request).await,
            Op::Registered => self.registered(request).await,
            Op::Said => self.said(request).await,
            Op::History => self.history(request).await,
            Op::Find => find(&gateway(), needed("action", request.action.as_ref())?).await,
            Op::Receipts => {
                Ok(json!(gateway().receipts(run_name, request.after.unwrap_or(0)).await?))
            }
            Op::Approve => {
                let answer = match &request.args {
                    Some(args) => answer::parse_arguments("args", args.get())
                        .map(Answer::ApproveEdited)
                        .map_err(Fault::invalid),
                    None => Ok(Answer::Approve),
                };
                self.answer(&request, shown(&request), answer).await
            }
            Op::Resolve => {
                let answer = finding(&request).map(Answer::Resolve);
                self.answer(&request, shown(&request), answer).await
            }
            // Stopping an action is safe whatever has changed, so these two ignore `revision`.
            Op::Reject => self.answer(&request, Shown::default(), Ok(Answer::Reject)).await,
            Op::Cancel if request.action.is_some() => {
                self.answer(&request, Shown::default(), Ok(Answer::Cancel)).await
            }
            Op::Cancel => {
                let too_late = gateway().cancel(needed("run", run_name)?, signed(&request)).await?;
                Ok(too_late.iter().map(detailed_entry_json).collect())
            }
            Op::Reconcile => self.reconcile(&request).await,
            // Each transport handles these itself, if it has them.
            Op::Hello
            | Op::Call
            | Op::Commit
            | Op::Finish
            | Op::Abandon
            | Op::Renew
            | Op::Release
            | Op::Report => Err(Fault::invalid("this op is only offered over HTTP")),
        };
        body.map(Body::Value)
    }

    /// Gives the answer to the request's `action`, and returns that action as it is afterwards.
    async fn answer(
        &self,
        request: &Request,
        shown: Shown,
        answer: Result<Answer, Fault>,
    ) -> Result<Value, Fault> {
        let id = needed("action", request.action.as_ref())?;
        let gateway = self.gateway(request.tenant.as_deref());
        let answered = answer::give(&gateway, id, &shown, answer, signed(request)).await?;
        find(&gateway, &answered.action).await
    }

    /// Settles an unknown action with what the client's own lookup found.
    ///
    /// The gateway takes a lookup's finding only from a reconciler, so this gives it one that returns
    /// the client's finding at once. A finding about an earlier revision counts as unavailable.
    async fn reconcile(&self, request: &Request) -> Result<Value, Fault> {
        let gateway = self.gateway(request.tenant.as_deref());
        let entry = gateway.find(needed("action", request.action.as_ref())?).await?;
        let found = finding(request)?;
        let shown = shown(request);
        let reconciler = move |current| {
            ready(if shown.matches(&current) {
                found.clone()
            } else {
                Finding::Unavailable("it came too late".into())
            })
        };
        let gateway = gateway.async_reconciler(Duration::from_secs(1), reconciler);
        gateway.reconcile(entry.id()).await?;
        find(&gateway, entry.id()).await
    }

    /// Says for each step whether its run has had a call under it. A client checks with this that a call in
    /// messages which it cannot trust is one that its model has made.
    async fn registered(&self, request: Request) -> Result<Value, Fault> {
        let (run, steps) = (needed("run", request.run)?, needed("steps", request.steps)?);
        let loaded = self.current()?;
        Ok(self.open(&loaded, &run).await?.has_steps(&steps).await?.into())
    }

    /// Registers all the calls of one turn before any of them runs, so that a call which asks can hold
    /// its siblings. Returns each call's action, or null for a call that was refused without one.
    async fn submit(&self, request: Request) -> Result<Value, Fault> {
        let (run, calls) = (needed("run", request.run)?, needed("calls", request.calls)?);
        if !calls.iter().all(CallSpec::has_a_step) {
            return Err(Fault::invalid(
                "each call of a turn needs a `step`, by which it is run later",
            ));
        }
        let loaded = self.current()?;
        calls.iter().try_for_each(|call| loaded.admit(&run, &call.name))?;
        let (gateway, run) = (loaded.gateway_of(&run)?, self.open(&loaded, &run).await?);
        let folders: Vec<_> = calls.iter().map(|call| call.cwd.clone()).collect();
        let tickets = run.submit(0, calls.into_iter().map(CallSpec::request)).await?;
        let mut actions = Vec::new();
        for (ticket, cwd) in tickets.into_iter().zip(folders) {
            // With a null here, the agent would tell its model of a conflict and go on, past the point from
            // which it could still be resumed with the right folder.
            if let Some(stopped) = ticket.refusal().filter(|_| request.agent.is_none())
                && let Some(advice) =
                    moved::conflict_advice(&gateway, stopped, cwd.as_deref()).await
            {
                return Err(Fault::refused(advice));
            }
            let Some(id) = ticket.id().map(String::from) else {
                actions.push(Value::Null);
                continue;
            };
            ticket.announce().await?;
            actions.push(find(&gateway, &id).await?);
        }
        Ok(actions.into())
    }
}

impl From<AnswerError> for Fault {
    fn from(error: AnswerError) -> Self {
        match error {
            AnswerError::Changed { action, .. } => {
                Self::refused(format!("action {action} has changed since it was shown"))
            }
            AnswerError::Gateway(error) => error.into(),
        }
    }
}

pub(super) fn hello(request: &Request) -> Result<Value, Fault> {
    match request.version {
        Some(VERSION) => Ok(json!({"version": VERSION, "engine": env!("CARGO_PKG_VERSION")})),
        _ => Err(Fault::invalid(format!("this engine speaks version {VERSION}"))),
    }
}

/// Fails unless this is the whole id of one of the agent's actions. Another's looks like one that does not exist.
async fn own_action(gateway: &Gateway, id: &str, agent: &str) -> Result<(), Fault> {
    let is_own = |entry: Entry| entry.id() == id && entry.agent() == Some(agent);
    unless_missing(gateway.find(id).await.map(is_own), &format!("action {id}"))
}

async fn own_run(gateway: &Gateway, name: &str, agent: &str) -> Result<(), Fault> {
    let is_own = gateway.status(name).await.map(|status| status.agent.as_deref() == Some(agent));
    unless_missing(is_own, &format!("run {name}"))
}

fn unless_missing(is_own: Result<bool, gateway::Error>, what: &str) -> Result<(), Fault> {
    match is_own.map_err(Fault::from) {
        Ok(true) => Ok(()),
        Err(fault) if fault.kind == FaultKind::Unavailable => Err(fault),
        _ => Err(Fault::new(FaultKind::NotFound, format!("there is no {what}"))),
    }
}

async fn find(gateway: &Gateway, id: &str) -> Result<Value, Fault> {
    Ok(detailed_entry_json(&gateway.find(id).await?))
}

/// Checks a call's arguments against the JSON Schema that the request gives.
fn validate(request: Request) -> Result<Value, Fault> {
    let call = needed("call", request.call)?.call();
    let schema = needed("schema", request.schema)?;
    let schemas = Schemas::from_value(&json!([{"name": call.name(), "inputSchema": schema}]));
    Ok(json!({"mistakes": schemas.map_err(Fault::invalid)?.mistakes(&call)}))
}

/// Who answers, and why. With no `by`, it is the user that this process runs as.
fn signed(request: &Request) -> Signed {
    let person = request.by.clone().unwrap_or_else(Principal::system_user);
    person.because(request.reason.clone().unwrap_or_default())
}

fn shown(request: &Request) -> Shown {
    Shown { digest: None, revision: request.revision.clone() }
}

fn finding(request: &Request) -> Result<Finding, Fault> {
    let reason = request.reason.clone().unwrap_or_default();
    let result = request.result.as_ref().map(|result| serde_json::from_str(result.get()));
    Ok(match needed("finding", request.finding)? {
        Found::Committed => Finding::Committed(result.transpose().map_err(Fault::invalid)?),
        Found::Absent => Finding::Absent,
        Found::Conflicting => Finding::Conflicting(reason),
        Found::Unavailable => Finding::Unavailable(reason),
    })
}
