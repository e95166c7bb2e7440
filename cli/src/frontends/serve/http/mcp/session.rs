//! One relay with its server, and the responses that are open to its clients.
//!
//! A legacy client has a session of its own. The stateless clients of one token share one.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderValue, StatusCode};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::{Notify, mpsc, oneshot};

use super::job::{Job, Target};
use super::response::{self, Item};
use super::stateless::{self, replaced};
use crate::frontends::mcp::frames::{self, Frame};
use crate::frontends::mcp::relay::{Arrival, Outgoing, Relay};
use crate::frontends::serve::http::server::{Server, Trouble};
use crate::support::mcp::mirrored::Marked;
use crate::support::mcp::protocol::{
    self, CANCELLED, INVALID_REQUEST, LISTEN, LOG_LEVEL, LOST_REPLY, NOT_SENT, SUBSCRIPTION,
    TIME_TO_CANCEL,
};

/// How many messages may wait for a slow client. Past that it only gets its reply.
const QUEUE: usize = 256;
/// Of messages larger than this, only a few may wait.
const SMALL_BYTES: usize = 64 << 10;
/// The key of the stream that a legacy client opens with GET. No id is written like this.
const STANDALONE: &str = "";

pub(super) struct Session {
    pub target: Target,
    /// `None` for stateless clients.
    id: Option<HeaderValue>,
    server: Arc<Server>,
    relay: Rc<Relay>,
    /// The open responses, from the oldest, by the id that the relay has for their request.
    responses: RefCell<IndexMap<String, Open>>,
    /// What a legacy server has sent while its client had no stream open.
    backlog: RefCell<VecDeque<String>>,
    last_id: Cell<u64>,
    last_used: Cell<Instant>,
    /// Until then a log message may be about the request of a stateless client that has left.
    logs_unclear_until: Cell<Instant>,
    /// Tells whoever runs the server if the MCP server cannot be reached.
    trouble: RefCell<Trouble>,
    /// Notified to end the session.
    pub end: Notify,
}

struct Open {
    items: mpsc::Sender<Item>,
    /// These two are as the client wrote them.
    id: Value,
    progress_token: Option<Value>,
    takes_logs: bool,
    /// Whether it only waits for news, and so would never end by itself.
    is_listening: bool,
}

/// What says where a message of the relay belongs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Heading {
    id: Value,
    method: Option<String>,
    params: Option<Params>,
    error: Option<Code>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    progress_token: Option<Value>,
    #[serde(rename = "_meta")]
    meta: Value,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Code {
    Given {
        code: i32,
        #[serde(default)]
        message: String,
    },
    Odd(IgnoredAny),
}

impl Session {
    pub(super) fn new(
        server: Arc<Server>,
        target: Target,
        id: Option<HeaderValue>,
        relay: Rc<Relay>,
    ) -> Self {
        Self {
            trouble: RefCell::new(Trouble::about(format!("[servers.{}]", target.name))),
            logs_unclear_until: Cell::new(Instant::now()),
            target,
            id,
            server,
            relay,
            responses: RefCell::default(),
            backlog: RefCell::default(),
            last_id: Cell::new(0),
            last_used: Cell::new(Instant::now()),
            end: Notify::new(),
        }
    }

    fn is_legacy(&self) -> bool {
        self.id.is_some()
    }

    /// For how long it has had no open response.
    pub(super) fn idle_time(&self) -> Duration {
        if self.responses.borrow().is_empty() {
            self.last_used.get().elapsed()
        } else {
            Duration::ZERO
        }
    }

    /// Takes one message of a client. `message` is `line`, parsed.
    pub(super) async fn post(&self, job: Job, line: String, message: Value) {
        self.last_used.set(Instant::now());
        let id = message
            .get("id")
            .filter(|id| !id.is_null() && !protocol::method(&message).is_empty())
            .cloned();
        match (id, self.is_legacy()) {
            (Some(id), true) => self.serve(job, (id.to_string(), id), line, message).await,
            (Some(id), false) => self.serve_stateless(job, id, line, message).await,
            (None, true) => {
                let cancelled = message
                    .pointer("/params/requestId")
                    .filter(|_| protocol::method(&message) == CANCELLED);
                if let Some(id) = cancelled {
                    self.responses.borrow_mut().shift_remove(&id.to_string());
                }
                self.relay.take_from_client(frames::parse(line.into())).await;
                job.answer(StatusCode::ACCEPTED);
            }
            // A stateless client cancels by closing its stream. An id in a notification could be another client's.
            (None, false) => job.answer(StatusCode::ACCEPTED),
        }
    }

    /// Opens a legacy client's stream for what belongs to none of its requests. It replaces any earlier one.
    pub(super) async fn get(&self, job: Job) {
        let (items, queue) = mpsc::channel(QUEUE);
        self.backlog
            .take()
            .into_iter()
            .for_each(|line| _ = items.try_send(Item { line, reply: None }));
        let open = Open {
            items,
            id: Value::Null,
            progress_token: None,
            takes_logs: true,
            is_listening: true,
        };
        self.responses.borrow_mut().insert(STANDALONE.into(), open);
        response::send(&self.server, job, None, queue).await;
        self.forget_closed();
    }

    async fn serve_stateless(&self, job: Job, id: Value, line: String, request: Value) {
        let schema = self.relay.schema_for(&request).await;
        let marked = schema.as_ref().and_then(Marked::in_schema).unwrap_or_default();
        if let Err(refusal) = stateless::check(&job, &request, &marked) {
            return job.refuse(&id, refusal);
        }
        let own = Value::from(self.last_id.replace(self.last_id.get() + 1) + 1);
        let line = replaced(&line, &["params", "_meta", "progressToken"], &own).unwrap_or(line);
        let line = replaced(&line, &["id"], &own).unwrap_or_default();
        self.serve(job, (own.to_string(), id), line, request).await;
    }

    /// `key` is the id in `line`, and `id` the client's own.
    async fn serve(&self, job: Job, (key, id): (String, Value), line: String, request: Value) {
        if self.responses.borrow().contains_key(&key) {
            return job.refuse(
                &id,
                (StatusCode::BAD_REQUEST, INVALID_REQUEST, "its id is in use".into()),
            );
        }
        let ((items, queue), is_listening) =
            (mpsc::channel(QUEUE), protocol::method(&request) == LISTEN);
        let progress_token = protocol::meta(&request, "progressToken").cloned();
        let takes_logs = self.is_legacy() || protocol::meta(&request, LOG_LEVEL).is_some();
        let new_session = self.id.clone().filter(|_| protocol::method(&request) == "initialize");
        drop(request);
        self.responses
            .borrow_mut()
            .insert(key.clone(), Open { items, id, progress_token, takes_logs, is_listening });
        self.relay.take_from_client(frames::parse(line.into())).await;
        let was_answered = response::send(&self.server, job, new_session, queue).await;
        self.forget_closed();
        // In the legacy era a request goes on without its connection.
        if !was_answered && !self.is_legacy() {
            if !is_listening {
                self.logs_unclear_until.set(Instant::now() + TIME_TO_CANCEL);
            }
            let cancellation = protocol::cancellation(&key.parse::<u64>().ok().into());
            self.relay.take_from_client(frames::parse(cancellation.to_string().into())).await;
        }
    }

    fn forget_closed(&self) {
        self.responses.borrow_mut().retain(|_, open| !open.items.is_closed());
        self.last_used.set(Instant::now());
    }

    /// Ends the responses that only wait for news.
    pub(super) fn close_listeners(&self) {
        self.responses.borrow_mut().retain(|_, open| !open.is_listening);
    }

    /// Puts each message of the relay into its response, until the relay has ended.
    pub(super) async fn deliver_all(&self, mut messages: mpsc::Receiver<Outgoing>) {
        while let Some(message) = messages.recv().await {
            self.deliver(message);
        }
        for Open { items, id, is_listening, .. } in self.responses.take().into_values() {
            let line = protocol::error(&id, LOST_REPLY, "the MCP server ended before it replied")
                .to_string();
            let (unheard, _) = oneshot::channel();
            if !is_listening {
                let _ = items.try_send(Item { line, reply: Some((StatusCode::OK, unheard)) });
            }
        }
    }

    fn deliver(&self, Outgoing { mut line, written }: Outgoing) {
        let Heading { id, method, params, error } = serde_json::from_str(&line).unwrap_or_default();
        let Some(method) = method else {
            let Some(open) = self.responses.borrow_mut().shift_remove(&id.to_string()) else {
                return;
            };
            match &error {
                Some(Code::Given { code: NOT_SENT, message }) => {
                    self.trouble.borrow_mut().report(&Err::<(), _>(message))
                }
                None => self.trouble.borrow_mut().report(&Ok::<_, &str>(())),
                Some(_) => {}
            }
            let mut status = StatusCode::OK;
            if !self.is_legacy() {
                line = replaced(&line, &["id"], &open.id).unwrap_or(line);
                if open.is_listening {
                    line = replaced(&line, &["result", "_meta", SUBSCRIPTION], &open.id)
                        .unwrap_or(line);
                }
                if let Some(Code::Given { code, .. }) = error {
                    status = stateless::status_of(code);
                }
            }
            // The relay is told at once, so that a client which is slow to read holds up no other.
            let (sent, connection) = oneshot::channel();
            let _ = open.items.try_send(Item { line, reply: Some((status, sent)) });
            let _ = written.send(Arrival::Likely(Box::pin(async {
                Some(connection.await.ok()?.outlasts_response().await)
            })));
            return;
        };
        let responses = self.responses.borrow();
        let params = params.unwrap_or_default();
        let found = match self.id {
            Some(_) => legacy_place(&responses, &method, &params).map(|open| (open, None)),
            None if method == "notifications/message"
                && Instant::now() < self.logs_unclear_until.get() =>
            {
                None
            }
            None if id.is_null() => stateless_place(&responses, &method, &params, &line),
            None => None,
        };
        match found {
            // One place stays free for the reply.
            Some((open, changed))
                if open.items.capacity() > if line.len() < SMALL_BYTES { 1 } else { QUEUE - 4 } =>
            {
                _ = open.items.try_send(Item { line: changed.unwrap_or(line), reply: None })
            }
            None if self.is_legacy()
                && self.backlog.borrow().len() < 32
                && line.len() < SMALL_BYTES =>
            {
                self.backlog.borrow_mut().push_back(line)
            }
            _ => {}
        }
    }
}

/// The response for a legacy server's request or notification. Its one client reads them all, so any would do.
fn legacy_place<'a>(
    responses: &'a IndexMap<String, Open>,
    method: &str,
    params: &Params,
) -> Option<&'a Open> {
    let of_requests = || responses.values().rev().filter(|open| !open.is_listening);
    if params.progress_token.is_some() {
        return of_requests().find(|open| open.progress_token == params.progress_token);
    }
    let (standalone, latest) = (responses.get(STANDALONE), of_requests().next());
    let is_news = method.ends_with("/list_changed") || method.ends_with("/updated");
    if is_news { standalone.or(latest) } else { latest.or(standalone) }
}

/// The response for a modern server's notification, and its line with the client's own token or id.
fn stateless_place<'a>(
    responses: &'a IndexMap<String, Open>,
    method: &str,
    params: &Params,
    line: &str,
) -> Option<(&'a Open, Option<String>)> {
    if let Some(listener) = params.meta.get(SUBSCRIPTION) {
        let open = responses.get(&listener.to_string())?;
        return Some((open, replaced(line, &["params", "_meta", SUBSCRIPTION], &open.id)));
    }
    if let Some(token) = &params.progress_token {
        let open = responses.get(&token.to_string())?;
        return Some((
            open,
            replaced(line, &["params", "progressToken"], open.progress_token.as_ref()?),
        ));
    }
    // A log message does not say which request it is of. Among several, it could reach the wrong client.
    let mut requests = responses.values().filter(|open| !open.is_listening);
    let only = requests.next().filter(|open| open.takes_logs && requests.next().is_none());
    only.filter(|_| method == "notifications/message").map(|open| (open, None))
}

/// A body as one message. `Err` says what is wrong with it.
pub(super) fn parse(body: &[u8]) -> Result<(String, Value), String> {
    // The server behind may read lines. In valid JSON a raw line break can only be whitespace.
    match frames::parse(body.iter().map(|byte| if *byte == b'\n' { b' ' } else { *byte }).collect())
    {
        Frame::Message(line, fields) => Ok((line, fields.into())),
        Frame::Unusable(why, _) => Err(why),
    }
}
