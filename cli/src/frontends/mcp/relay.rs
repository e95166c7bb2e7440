//! The state of one connection between a client and a server, and the ways to send to each.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::timeout;

use super::frames::Fields;
use super::live_policy::{Listing, LivePolicy};
use super::request::Request;
use super::result_rules::RulesByTask;
use super::{max_result, outline};

const LISTING_TIMEOUT: Duration = Duration::from_secs(5);
/// A stateless client's first call may come before its server has started.
const LISTING_TIMEOUT_WITH_HTTP: Duration = Duration::from_secs(30);

/// A message from the server, as its line and its parsed fields, or why it cannot be used.
pub(super) type Reply = Result<(String, Fields), String>;

/// A line in the queue to the client.
pub(crate) struct Outgoing {
    pub(crate) line: String,
    /// Is sent a signal once the line has been written.
    pub(crate) written: oneshot::Sender<Arrival>,
}

/// Whether the client has a line that has been written.
pub(crate) enum Arrival {
    /// A pipe loses nothing.
    Certain,
    /// A network may. In a few seconds this says whether the line seems to have arrived, or `None` if it was not even sent.
    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    Likely(LocalBoxFuture<'static, Option<bool>>),
}

/// A client's request about a task, such as `tasks/get`, which the server has not answered yet.
pub(super) struct TaskRequest {
    /// The task's id, as JSON text.
    pub(super) task: String,
    /// The request is `tasks/result`, to which any reply means that the task has ended.
    pub(super) is_result: bool,
}

/// A call to which the server has replied `input_required`, and that waits for the client.
pub(super) struct AwaitedRound {
    pub(super) earlier: Rc<Request>,
    /// The `requestState` that the next round must have.
    pub(super) state: Option<Value>,
    pub(super) is_write: bool,
    pub(super) caller: oneshot::Sender<Request>,
}

/// The state that routing and all running calls share.
///
/// Requests are keyed by their id as JSON text, so the number 7 and the string "7" stay apart.
pub(crate) struct Relay {
    pub(super) policy: LivePolicy,
    /// `None` once that side is closed.
    to_client: RefCell<Option<mpsc::Sender<Outgoing>>>,
    to_server: RefCell<Option<mpsc::Sender<String>>>,
    /// Makes calls reach the gateway in the order in which they came. If a call must wait for
    /// approval, a later write cannot then slip through before the barrier is up.
    pub(super) submit_lock: Mutex<()>,
    /// The writes whose reply has been sent, and is not known to have arrived.
    pub(super) in_transit: watch::Sender<Vec<Rc<Request>>>,
    /// The client's calls that have no reply yet. The value is true if the client cancelled the call.
    pub(super) open: watch::Sender<HashMap<String, bool>>,
    /// Where to send the server's reply to each request that the proxy itself waits for.
    pub(super) replies: RefCell<HashMap<String, oneshot::Sender<Reply>>>,
    /// Calls that wait for the client to send their next round.
    pub(super) rounds: RefCell<Vec<AwaitedRound>>,
    /// The client's cancellation of each open call. The call decides when the server gets it.
    pub(super) cancellations: RefCell<HashMap<String, String>>,
    /// How many calls have not ended. One that waits for a round or a task has no open request.
    pub(super) running: watch::Sender<usize>,
    /// Calls that wait for their task to end, by the task's id. `Err` is the text of its error.
    pub(super) tasks: RefCell<HashMap<String, oneshot::Sender<Result<(), String>>>>,
    pub(super) task_requests: RefCell<HashMap<String, TaskRequest>>,
    pub(super) rules_by_task: RulesByTask,
    /// The client's `tools/list` requests that the server has not answered yet.
    pub(super) listings: RefCell<HashSet<String>>,
    /// How many requests the proxy has made by itself. The count makes their ids unique.
    own_requests: Cell<u64>,
    pub(super) client_has_left: watch::Sender<bool>,
}

impl Relay {
    pub(super) fn new(
        policy: LivePolicy,
        to_client: mpsc::Sender<Outgoing>,
        to_server: mpsc::Sender<String>,
    ) -> Self {
        Self {
            policy,
            to_client: RefCell::new(Some(to_client)),
            to_server: RefCell::new(Some(to_server)),
            submit_lock: Mutex::default(),
            in_transit: watch::Sender::default(),
            open: watch::Sender::default(),
            replies: RefCell::default(),
            rounds: RefCell::default(),
            cancellations: RefCell::default(),
            running: watch::Sender::default(),
            tasks: RefCell::default(),
            task_requests: RefCell::default(),
            rules_by_task: RulesByTask::default(),
            listings: RefCell::default(),
            own_requests: Cell::new(0),
            client_has_left: watch::Sender::default(),
        }
    }

    /// Shortens a tool's result to `--max-result`, if that is set. Returns whether anything was cut.
    /// `line` is the message that the result was parsed from. An outline of it always counts as cut.
    pub(super) fn limit_result(&self, result: &mut Value, query: &str, line: &str) -> bool {
        self.policy.settings.max_result.is_some_and(|words| {
            max_result::fit(result, words as usize, query) || outline::has_too_many_values(line)
        })
    }

    /// Fetches the server's list of tools, for their schemas. This is needed if the client makes `call`
    /// from a list that it cached, so that no `tools/list` has passed through the proxy.
    pub(super) async fn list_tools(&self, call: &Value) {
        let mut params = Fields::new();
        let pages = async {
            loop {
                let reply = self.ask_server("tools/list", params.clone(), call).await?;
                let mut page = reply.ok()?.1.remove("result")?;
                self.policy.learn_tools(&mut page);
                match page.get("nextCursor").filter(|cursor| !cursor.is_null()) {
                    Some(cursor) => params.insert("cursor".into(), cursor.clone()),
                    None => return Some(()),
                };
            }
        };
        let patience = if self.policy.settings.uses_http {
            LISTING_TIMEOUT_WITH_HTTP
        } else {
            LISTING_TIMEOUT
        };
        if !matches!(timeout(patience, pages).await, Ok(Some(()))) {
            self.policy.set_listing(Listing::Unavailable);
        }
    }

    /// The schema of the tool that this request calls, if it calls one.
    #[cfg(feature = "server")]
    pub(crate) async fn schema_for(&self, request: &Value) -> Option<Value> {
        let tool = request
            .pointer("/params/name")?
            .as_str()
            .filter(|_| request.get("method") == Some(&"tools/call".into()))?;
        if self.policy.needs_listing(tool) {
            let _turn = self.submit_lock.lock().await;
            // Many clients may have come at once, and the first has then fetched the list for all.
            if self.policy.needs_listing(tool) {
                self.list_tools(request).await;
            }
        }
        self.policy.schema_of(tool)
    }

    /// Makes a request of the proxy's own, for the sake of the client's `call`. Returns `None` if the
    /// server has ended.
    pub(super) async fn ask_server(
        &self,
        method: &str,
        mut params: Fields,
        call: &Value,
    ) -> Option<Reply> {
        // The stateless revision of MCP wants the client's version and capabilities in every request, so
        // copy them from the call.
        let meta = call.pointer("/params/_meta").and_then(Value::as_object).into_iter().flatten();
        let meta = meta.filter(|(key, _)| key.starts_with("io.modelcontextprotocol/"));
        let meta: Fields = meta.map(|(key, value)| (key.clone(), value.clone())).collect();
        params.extend((!meta.is_empty()).then(|| ("_meta".into(), meta.into())));
        let id =
            json!(format!("harness-{}", self.own_requests.replace(self.own_requests.get() + 1)));
        let (caller, reply) = oneshot::channel();
        self.replies.borrow_mut().insert(id.to_string(), caller);
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.send_to_server(request.to_string()).await.then_some(())?;
        reply.await.ok()
    }

    /// Gives a request to the call that waits for it, or returns it if it is a new call.
    ///
    /// A further round must have that call's tool, arguments and `requestState`, so a client cannot reuse
    /// an approval by changing any of these. A write that is sent again from its first round, or with another
    /// state, goes to the waiting call too, which must end before the gateway lets an equal write begin.
    pub(super) fn offer_to_waiting_call(&self, request: Request) -> Option<Request> {
        let mut rounds = self.rounds.borrow_mut();
        rounds.retain(|round| !round.caller.is_closed());
        let is_same = |round: &AwaitedRound| round.earlier.is_same_call(&request);
        let continued = rounds
            .iter()
            .position(|round| is_same(round) && request.continues(round.state.as_ref()));
        match continued.or_else(|| rounds.iter().position(|round| is_same(round) && round.is_write))
        {
            Some(position) => rounds.remove(position).caller.send(request).err(),
            None => Some(request),
        }
    }

    /// Queues a line for the client. The returned receiver resolves once the line has been written, and
    /// fails if it never will be.
    pub(super) async fn send_to_client(&self, line: String) -> oneshot::Receiver<Arrival> {
        let (written, is_written) = oneshot::channel();
        let sender = self.to_client.borrow().clone();
        if let Some(sender) = sender {
            let _ = sender.send(Outgoing { line, written }).await;
        }
        is_written
    }

    /// Queues a line for the server. Returns false if the server's stdin is closed.
    pub(super) async fn send_to_server(&self, line: String) -> bool {
        let Some(sender) = self.to_server.borrow().clone() else { return false };
        sender.send(line).await.is_ok()
    }

    pub(super) async fn calls_have_ended(&self) {
        let _ = self.running.subscribe().wait_for(|calls| *calls == 0).await;
    }

    /// Returns once the client has closed its input.
    pub(super) async fn client_leaves(&self) {
        let _ = self.client_has_left.subscribe().wait_for(|has_left| *has_left).await;
    }

    pub(super) fn is_cancelled(&self, key: &str) -> bool {
        self.open.borrow().get(key) == Some(&true)
    }

    /// Returns once the client has cancelled the request with this key.
    pub(super) async fn cancelled(&self, key: &str) {
        let _ = self.open.subscribe().wait_for(|open| open.get(key) == Some(&true)).await;
    }

    /// How long a call may go on after the client has left, or has cancelled it.
    pub(super) fn grace(&self) -> Duration {
        self.policy.settings.grace
    }

    pub(super) fn server_is_open(&self) -> bool {
        self.to_server.borrow().as_ref().is_some_and(|sender| !sender.is_closed())
    }

    pub(super) fn close_server(&self) {
        self.to_server.take();
    }

    pub(super) fn close_client(&self) {
        self.to_client.take();
    }

    /// Wakes every call that waits for a reply, a round or a task, with the news that none will come.
    pub(super) fn forget_replies(&self) {
        drop((self.replies.take(), self.rounds.take(), self.tasks.take()));
    }
}
