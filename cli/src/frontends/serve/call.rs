//! The `call` op on stdio, in which the client runs the tool.
//!
//! Once the gateway allows the call, the client is sent `go`. It may then ask for the commit token with
//! `commit`, and it reports the outcome with `finish`.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use agent_boundary::gateway::{Action, Gateway, Outcome, Stopped};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::timeout;

use super::engine::Engine;
use super::in_flight::Share;
use super::moved;
use super::replies::{Ending, Fault, Go};
use super::responder::Responder;
use super::wire::{Op, Request, ToolFailure, needed};

/// How long the input waits for a large result to be recorded. A `finish` that was sent before its `go`
/// never is, and must not stop the input for good.
const MAX_RECORDING_TIME: Duration = Duration::from_secs(30);

/// A `commit` or `finish` request about a call that is under way, and the way to reply to it.
type FollowUp = (Request, Responder);

/// The calls that are under way, by the id of their `call` request.
#[derive(Default)]
pub(super) struct Calls(RefCell<HashMap<u64, CallTask>>);

/// The task that drives one call.
struct CallTask {
    follow_ups: UnboundedSender<FollowUp>,
    abort: AbortHandle,
    /// The room that the call and its result take, until the call ends.
    shares: Vec<Share>,
}

/// Starts a task that takes the call through the gateway and sends its last reply.
pub(super) fn begin(
    engine: Rc<Engine>,
    calls: &Rc<Calls>,
    (id, request): (u64, Request),
    responder: Responder,
    share: Share,
) {
    let (follow_ups, received) = unbounded_channel();
    let under_way = calls.clone();
    if calls.0.borrow().contains_key(&id) {
        return responder.reply(Err(Fault::invalid("a call of this id is under way")));
    }
    engine.is_alone.store(calls.0.borrow().is_empty(), Relaxed);
    let task = spawn_local(async move {
        let cwd = request.call.as_ref().and_then(|call| call.cwd.clone());
        let tenant = request.tenant.clone().unwrap_or_default();
        let outcome = drive(&engine, request, &responder, received).await;
        under_way.0.borrow_mut().remove(&id);
        engine.is_alone.store(false, Relaxed);
        let ending = match outcome {
            Ok(Ok(Ok(output))) => Ending::done(output),
            Ok(Ok(Err(failure))) => Ending::errored(failure),
            Ok(Err(stopped)) => {
                let advice = advice(&engine.gateway(Some(&tenant)), &stopped, cwd.as_deref()).await;
                Ending::stopped(&stopped, advice)
            }
            Err(fault) => return responder.reply(Err(fault)),
        };
        responder.last("ok", &ending);
    });
    calls
        .0
        .borrow_mut()
        .insert(id, CallTask { follow_ups, abort: task.abort_handle(), shares: vec![share] });
}

async fn drive(
    engine: &Engine,
    request: Request,
    responder: &Responder,
    mut follow_ups: UnboundedReceiver<FollowUp>,
) -> Result<Outcome<Box<RawValue>, ToolFailure>, Fault> {
    let spec = needed("run", request.run)?;
    let call = needed("call", request.call)?;
    let (tool, call) = (call.name.clone(), call.request());
    let wait = Duration::from_millis(request.wait_ms.unwrap_or(0).into());
    let since = Instant::now();
    // If the policy is edited while the call waits, the call is sent again under the new one. It then joins
    // the action that it already has.
    loop {
        let (loaded, run) = engine.open_for_call(&spec, &tool).await?;
        let run = run.waiting(wait.saturating_sub(since.elapsed()));
        let is_watched = Cell::new(!wait.is_zero());
        let outdated = engine.outdated(&loaded, || is_watched.get());
        let follow_ups = &mut follow_ups;
        let attempt = run.run_async(call.clone(), |action| {
            is_watched.set(false);
            run_in_client(action, responder, follow_ups)
        });
        tokio::select! {
            biased;
            () = outdated => {}
            outcome = attempt => return Ok(outcome),
        }
    }
}

/// What to set, if the call was stopped because its program has moved to another folder.
async fn advice(gateway: &Gateway, stopped: &Stopped, cwd: Option<&Path>) -> Option<String> {
    let pending = moved::pending_advice(gateway, stopped).await;
    pending.or(moved::conflict_advice(gateway, stopped, cwd).await)
}

/// The tool, as the gateway sees it: sends `go`, answers each `commit`, and returns what `finish` reports.
async fn run_in_client(
    action: Action,
    responder: &Responder,
    follow_ups: &mut UnboundedReceiver<FollowUp>,
) -> Result<Box<RawValue>, ToolFailure> {
    // Discard any `commit` or `finish` that came before this `go`. It cannot be about this attempt.
    while follow_ups.try_recv().is_ok() {}
    let result_rules = !action.result_rules().is_empty();
    let (args, key, reads_result) = (action.args(), action.key(), action.is_result_read());
    responder.send(
        "go",
        &Go { action: action.id(), args, key, result_rules, reads_result, lease: None },
    );
    // Only the first `commit` asks the gateway. A repeated one gets the same reply.
    let mut action = Some(action);
    let mut token = json!({});
    while let Some((request, responder)) = follow_ups.recv().await {
        if request.op == Some(Op::Finish) {
            responder.dismiss();
            return request.tool_end();
        }
        if let Some(action) = action.take()
            && let Err(stopped) = action.commit().await
        {
            token = json!(Ending::stopped(&stopped, None));
        }
        responder.reply(Ok(token.clone()));
    }
    Err(ToolFailure::Unknown("its caller has left".into()))
}

impl Calls {
    /// Hands a `commit`, `finish` or `abandon` to the call that it names. If that call has already ended, the
    /// responder is dropped, which replies "the call has ended".
    ///
    /// A result is never refused, because its effect has happened. If there is no room for it, this waits
    /// until it is recorded, so that no further request is read meanwhile.
    pub(super) async fn pass_on(&self, request: Request, responder: Responder, share: Share) {
        let Some(of) = request.of else { return responder.reply(needed("of", None)) };
        if request.op == Some(Op::Abandon) {
            if let Some(task) = self.0.borrow_mut().remove(&of) {
                task.abort.abort();
            }
            return responder.dismiss();
        }
        let must_wait = request.op == Some(Op::Finish) && !share.fits();
        let follow_ups = self.0.borrow_mut().get_mut(&of).map(|task| {
            task.shares.push(share);
            task.follow_ups.clone()
        });
        if let Some(follow_ups) = follow_ups
            && follow_ups.send((request, responder)).is_ok()
            && must_wait
        {
            let _ = timeout(MAX_RECORDING_TIME, follow_ups.closed()).await;
        }
    }
}
