//! Sends one call to the server, and follows it through its rounds or its task until it has ended.
//!
//! No wait here depends on the client for ever. A call that never ended would block each equal write.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use agent_boundary::gateway::{Action, ResultRules};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::failure::{CallFailure, reported_error};
use super::frames::Fields;
use super::relay::{Arrival, AwaitedRound, Relay, Reply};
use super::request::Request;
use super::result_rules::applied;
use crate::support::mcp::protocol::NOT_SENT;

/// How long to wait for a reply once the server has been told that a call is cancelled.
const AFTER_CANCEL: Duration = Duration::from_secs(10);
/// How long the client has to send a further round. A person may have to fill in a form first.
const ROUND_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// How often the proxy asks about a task itself, in case the client has stopped asking.
const TASK_POLL: Duration = Duration::from_secs(15);
/// The same, once the client has left and the proxy waits to exit.
const LAST_TASK_POLL: Duration = Duration::from_millis(500);

/// The messages of one call, in both directions.
pub(super) struct Exchange {
    pub(super) relay: Rc<Relay>,
    /// The request that still needs a reply. Each further round of the call puts its request here.
    unanswered: RefCell<Option<Rc<Request>>>,
    /// An equal call with which the client has started over. It is handled once this one has ended.
    pub(super) successor: RefCell<Option<Request>>,
    /// The reply for the client, if the transport says that the call never reached the server.
    pub(super) unsent: RefCell<Option<String>>,
}

impl Exchange {
    pub(super) fn new(relay: Rc<Relay>, request: Rc<Request>) -> Self {
        Self {
            relay,
            unanswered: Some(request).into(),
            successor: RefCell::default(),
            unsent: RefCell::default(),
        }
    }

    /// The tool, as the gateway sees it. Returns the server's last reply to the call itself.
    pub(super) async fn forward(
        &self,
        action: Action,
        mut request: Rc<Request>,
        is_write: bool,
    ) -> Result<String, CallFailure> {
        // Progress, a question of the server and a task's result all reach the client before this call
        // ends. So the run gets the tool's labels before the server hears of the call.
        if let Err(error) = action.reveals_output().await {
            return Err(CallFailure::Error { text: format!("Not run: {error}"), line: None });
        }
        let first_round = request.clone();
        loop {
            let (caller, mut reply) = oneshot::channel();
            self.relay.replies.borrow_mut().insert(request.key.clone(), caller);
            if !self.relay.server_is_open()
                || !self.relay.send_to_server(request.line_for(&action)).await
            {
                return Err(CallFailure::NoReply("the server has ended".into()));
            }
            let (line, fields) = tokio::select! {
                biased;
                reply = &mut reply => reply.map_err(|_| server_ended())?.map_err(CallFailure::NoReply)?,
                () = self.give_up_after_cancel(&request, is_write) => {
                    if is_write {
                        spawn_local(settle_if_reply_comes(action, reply));
                    }
                    let why = "the client cancelled it, and the server did not reply";
                    return Err(CallFailure::NoReply(why.into()));
                }
            };
            let continuation = Continuation::of(&fields);
            if matches!(continuation, Continuation::None) && reported_error(&fields).is_none() {
                return Ok(line);
            }
            // Every other reply reaches the client without passing through the gateway.
            let rules = action.result_rules();
            let (line, fields) = applied(rules, line, fields);
            match continuation {
                Continuation::None => {
                    let text = reported_error(&fields).unwrap_or_default();
                    let is_unsent = fields
                        .get("error")
                        .and_then(|error| error.get("code"))
                        .is_some_and(|code| code == NOT_SENT);
                    if is_unsent
                        && self.relay.policy.settings.uses_http
                        && Rc::ptr_eq(&request, &first_round)
                    {
                        self.unsent.replace(Some(line.clone()));
                    }
                    return Err(CallFailure::Error { text, line: Some(line) });
                }
                Continuation::Task(task) => {
                    self.relay.rules_by_task.remember(&task, rules);
                    return self.follow_task(task, &request, &line, rules).await.map(|()| line);
                }
                Continuation::Round(state) => {
                    request = self.next_round(request, state, is_write, line).await?;
                    self.unanswered.replace(Some(request.clone()));
                }
            }
        }
    }

    /// Sends the reply to the current request, unless the client cancelled it. Returns `None` if a request was
    /// waiting for it, and it was not written.
    pub(super) async fn answer(&self, reply: impl FnOnce(&Request) -> String) -> Option<Arrival> {
        let Some(request) = self.unanswered.take() else { return Some(Arrival::Certain) };
        let cancelled = self.relay.is_cancelled(&request.key);
        let written =
            if cancelled { None } else { Some(self.relay.send_to_client(reply(&request)).await) };
        self.relay.open.send_modify(|open| _ = open.remove(&request.key));
        self.relay.cancellations.borrow_mut().remove(&request.key);
        written?.await.ok()
    }

    /// Passes on the client's cancellation, if one comes, and returns when a reply is no longer likely.
    async fn give_up_after_cancel(&self, request: &Request, is_write: bool) {
        self.relay.cancelled(&request.key).await;
        // A server does not reply to a call that it knows to be cancelled, and then nobody would know
        // whether a write took effect. So a write first gets time to finish.
        if is_write {
            sleep(self.relay.grace()).await;
        }
        let cancellation = self.relay.cancellations.borrow_mut().remove(&request.key);
        if let Some(cancellation) = cancellation {
            self.relay.send_to_server(cancellation).await;
        }
        sleep(AFTER_CANCEL).await;
    }

    /// Gives the client the server's `input_required` reply, `line`, and waits for the next round.
    async fn next_round(
        &self,
        earlier: Rc<Request>,
        state: Option<Value>,
        is_write: bool,
        line: String,
    ) -> Result<Rc<Request>, CallFailure> {
        let (caller, mut next) = oneshot::channel();
        self.relay.rounds.borrow_mut().push(AwaitedRound {
            earlier,
            state: state.clone(),
            is_write,
            caller,
        });
        let was_asked = self.answer(|_| line).await.is_some();
        let abandoned = async {
            if !was_asked {
                return "the client no longer waited for the call";
            }
            match timeout(ROUND_TIMEOUT, self.relay.client_leaves()).await {
                Ok(()) => "the client left",
                Err(_) => "the client sent none in time",
            }
        };
        let next = tokio::select! {
            biased;
            next = &mut next => next.map_err(|_| server_ended())?,
            why = abandoned => return Err(CallFailure::abandoned(why)),
        };
        if next.continues(state.as_ref()) {
            return Ok(Rc::new(next));
        }
        self.successor.replace(Some(next));
        Err(CallFailure::abandoned("the client sent the call again without it"))
    }

    /// Gives the client the server's reply that names a task, `line`, and waits until that task has ended.
    async fn follow_task(
        &self,
        task: Value,
        request: &Request,
        line: &str,
        rules: &ResultRules,
    ) -> Result<(), CallFailure> {
        let (caller, end) = oneshot::channel();
        self.relay.tasks.borrow_mut().insert(task.to_string(), caller);
        self.answer(|_| line.into()).await;
        let ended = tokio::select! {
            biased;
            end = end => end.map_err(|_| server_ended()),
            end = self.poll_task(&task, request, rules) => end,
        };
        self.relay.tasks.borrow_mut().remove(&task.to_string());
        ended?.map_err(|text| CallFailure::Error { text, line: None })
    }

    /// Asks the server about a task until it has ended. The inner `Err` is the text of the task's error.
    async fn poll_task(
        &self,
        task: &Value,
        request: &Request,
        rules: &ResultRules,
    ) -> Result<Result<(), String>, CallFailure> {
        loop {
            let _ = timeout(TASK_POLL, self.relay.client_leaves()).await;
            sleep(LAST_TASK_POLL).await;
            let params = Fields::from_iter([("taskId".into(), task.clone())]);
            let reply = self.relay.ask_server("tasks/get", params, &request.message).await;
            let (line, fields) = reply.ok_or_else(server_ended)?.map_err(CallFailure::NoReply)?;
            let (_, fields) = applied(rules, line, fields);
            match fields.get("result") {
                Some(status) if has_ended(status) => {
                    return Ok(reported_error(&fields).map_or(Ok(()), Err));
                }
                Some(_) => {}
                None => {
                    let why = reported_error(&fields).unwrap_or_default();
                    let why = format!("the server cannot say what became of its task: {why}");
                    return Err(CallFailure::NoReply(why));
                }
            }
        }
    }
}

/// How a call goes on after a reply of the server.
enum Continuation {
    /// The reply is the call's result or error.
    None,
    /// The call runs as the task with this id.
    Task(Value),
    /// The server waits for a further round, with this `requestState`.
    Round(Option<Value>),
}

impl Continuation {
    fn of(reply: &Fields) -> Self {
        let result = reply.get("result").unwrap_or(&Value::Null);
        let kind = result.get("resultType").and_then(Value::as_str);
        let task = result.pointer("/task/taskId").filter(|_| result.get("content").is_none());
        match task.or(result.get("taskId").filter(|_| kind == Some("task"))) {
            Some(task) => Self::Task(task.clone()),
            None if kind == Some("input_required") => {
                Self::Round(result.get("requestState").filter(|state| !state.is_null()).cloned())
            }
            None => Self::None,
        }
    }
}

/// A server may ignore a cancellation and finish the write. Its success then settles the unknown outcome.
async fn settle_if_reply_comes(action: Action, reply: oneshot::Receiver<Reply>) {
    if let Ok(Ok((line, fields))) = reply.await
        && matches!(Continuation::of(&fields), Continuation::None)
        && reported_error(&fields).is_none()
    {
        let _ = action.succeeded_late(&line).await;
    }
}

fn server_ended() -> CallFailure {
    CallFailure::NoReply("the server ended before it replied".into())
}

pub(super) fn has_ended(task: &Value) -> bool {
    task.get("status")
        .is_some_and(|status| ["completed", "failed", "cancelled"].iter().any(|end| status == end))
}
