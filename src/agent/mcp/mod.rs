//! A client for an MCP server on stdio. It speaks both forms of the protocol: the revisions that begin
//! with an `initialize` handshake, and the stateless revision, which has none.

mod message;
mod output;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex, TryLockError};
use std::thread::Builder;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Function, Provider};
use crate::gateway::Action;
use crate::support::lines;
use crate::support::lock;
use crate::toolkit::json::MAX_CALL_BYTES;
pub use message::{LOST_REPLY, parse_message};
use output::{NoResult, masked, output};

/// How long a server may take to start and list its tools. `npx` may have to download it first.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long a server may take to answer a call, unless [`McpServer::timeout`] says otherwise.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

/// A running MCP server and its list of tools. The connection is closed once this and all of its
/// [`tools`](Self::tools) have been dropped.
#[derive(Clone)]
pub struct McpServer {
    connection: Arc<Connection>,
    listed: Arc<[Value]>,
    timeout: Duration,
}

struct Connection {
    shared: Arc<Shared>,
    /// The `_meta` that the stateless revision needs in each request. `None` after a handshake.
    meta: Option<Value>,
    child: Option<Child>,
}

/// The part of a connection that the reading thread uses too.
struct Shared {
    input: Mutex<Input>,
    /// The last request id that was used, and the caller that waits for each reply. The callers are
    /// `None` once the server has ended.
    waiting: Mutex<(u64, Option<Callers>)>,
    has_ended: Arc<AtomicBool>,
}

type Input = Option<Box<dyn Write + Send>>;
type Caller = Sender<Result<Value, NoResult>>;
type Callers = HashMap<u64, Caller>;

impl McpServer {
    /// Starts the server. The providers' API keys are removed from its environment.
    pub fn start(mut command: Command) -> io::Result<Self> {
        for key in Provider::KEYS {
            command.env_remove(key);
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Self::initialize(input, output, Some(child))
    }

    /// Connects to a server that you have started yourself, for example in a sandbox. `input` is its
    /// stdin, and `output` its stdout.
    pub fn connect(
        input: impl Write + Send + 'static,
        output: impl Read + Send + 'static,
    ) -> io::Result<Self> {
        Self::initialize(input, output, None)
    }

    /// Sets how long the server may take to answer a call, five minutes by default. After that it is told
    /// to cancel the call. A write then has an unknown outcome, and a read is an error.
    ///
    /// Set this before you take the server's [`tools`](Self::tools).
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The server's tools, as its `tools/list` reply describes them.
    pub fn declarations(&self) -> &[Value] {
        &self.listed
    }

    /// The server's tools, to add to a team. A call whose reply is lost has an unknown outcome.
    pub fn tools(&self) -> Vec<Function> {
        let function = |tool: &Value| {
            let server = self.clone();
            let call = move |action: Action| {
                let reply = server.ask_tool(action.name(), action.args());
                let reply = reply.map(|result| masked(result, action.result_rules()));
                output(reply.inspect(|result| action.received_mcp_result(result)))
            };
            Some(Function {
                down: self.connection.shared.has_ended.clone(),
                is_mcp: true,
                ..Function::declared(tool, call)?
            })
        };
        self.listed.iter().filter_map(function).collect()
    }

    /// Calls a tool, and returns its result as text. `whole` is shown the result as the server sent it.
    #[cfg(feature = "proof")]
    pub(crate) fn call(
        &self,
        tool: &str,
        arguments: &Value,
        whole: impl FnOnce(&Value),
    ) -> Result<String, super::ToolError> {
        output(self.ask_tool(tool, arguments).inspect(whole))
    }

    fn ask_tool(&self, tool: &str, arguments: &Value) -> Result<Value, NoResult> {
        let params = json!({"name": tool, "arguments": arguments});
        self.connection.ask("tools/call", params, self.timeout)
    }

    fn initialize(
        input: impl Write + Send + 'static,
        output: impl Read + Send + 'static,
        child: Option<Child>,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            input: Mutex::new(Some(Box::new(input))),
            waiting: Mutex::new((0, Some(HashMap::new()))),
            has_ended: Arc::default(),
        });
        let mut connection = Connection { shared: shared.clone(), meta: None, child };
        Builder::new().spawn(move || shared.listen(BufReader::new(output)))?;
        let client = json!({"name": "harness", "version": env!("CARGO_PKG_VERSION")});
        let failed = |why| {
            let why = if let NoResult::Declined(why) | NoResult::Broken(why) = why {
                why
            } else {
                "it has ended, or was silent for two minutes".into()
            };
            io::Error::other(format!("the server did not list its tools: {why}"))
        };
        match connection.ask(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
            PATIENCE,
        ) {
            Ok(_) => connection
                .notify(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}), PATIENCE),
            Err(NoResult::Declined(_)) => {
                connection.meta = Some(
                    json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}),
                );
            }
            Err(lost) => return Err(failed(lost)),
        }
        let (mut listed, mut params) = (Vec::new(), json!({}));
        for _ in 0..1000 {
            let page = connection.ask("tools/list", params, PATIENCE).map_err(failed)?;
            listed
                .extend(page.get("tools").and_then(Value::as_array).into_iter().flatten().cloned());
            let Some(cursor) = page.get("nextCursor").filter(|cursor| cursor.is_string()) else {
                let (connection, listed) = (Arc::new(connection), listed.into());
                return Ok(Self { connection, listed, timeout: CALL_TIMEOUT });
            };
            params = json!({"cursor": cursor});
        }
        Err(failed(NoResult::Declined("its list has no end".into())))
    }
}

impl Connection {
    fn ask(&self, method: &str, mut params: Value, patience: Duration) -> Result<Value, NoResult> {
        let (caller, reply) = channel();
        let id = {
            let (last, waiting) = &mut *lock(&self.shared.waiting);
            *last += 1;
            waiting.as_mut().ok_or_else(NoResult::server_has_ended)?.insert(*last, caller);
            *last
        };
        if let (Some(params), Some(meta)) = (params.as_object_mut(), &self.meta) {
            params.insert("_meta".into(), meta.clone());
        }
        // Another thread writes the request. A server that has stopped reading would block this one for
        // good, as soon as the pipe is full.
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let shared = self.shared.clone();
        if let Err(error) = Builder::new().spawn(move || shared.send_request(id, &request)) {
            self.shared.take_caller(id);
            return Err(NoResult::Declined(format!("it could not be sent: {error}")));
        }
        match reply.recv_timeout(patience) {
            Ok(reply) => result_of(reply?),
            Err(RecvTimeoutError::Disconnected) => Err(NoResult::Lost),
            Err(RecvTimeoutError::Timeout) => {
                self.shared.take_caller(id);
                // The protocol forbids cancelling `initialize`.
                if method != "initialize" {
                    let params = json!({"requestId": id, "reason": "timeout"});
                    let method = "notifications/cancelled";
                    let cancel = json!({"jsonrpc": "2.0", "method": method, "params": params});
                    self.notify(cancel, Duration::from_secs(1));
                }
                Err(NoResult::TimedOut(patience))
            }
        }
    }

    /// Sends a message that gets no reply, and waits at most this long for it to be written.
    fn notify(&self, message: Value, patience: Duration) {
        let ((done, written), shared) = (channel(), self.shared.clone());
        let _ = Builder::new().spawn(move || done.send(shared.send(&message)));
        let _ = written.recv_timeout(patience);
    }
}

/// The result in a reply. Some servers send both fields, and set the one that does not apply to null.
fn result_of(mut reply: Value) -> Result<Value, NoResult> {
    if let Some(error) = reply.get("error").filter(|error| !error.is_null()) {
        let message = error.get("message").and_then(Value::as_str);
        let why = message.map_or_else(|| error.to_string(), Into::into);
        let is_lost = error.get("code").is_some_and(|code| code == LOST_REPLY);
        return Err(if is_lost { NoResult::Broken(why) } else { NoResult::Declined(why) });
    }
    reply.get_mut("result").map(Value::take).ok_or(NoResult::Lost)
}

impl Drop for Connection {
    fn drop(&mut self) {
        match self.shared.input.try_lock() {
            Ok(mut input) => *input = None,
            Err(TryLockError::Poisoned(input)) => *input.into_inner() = None,
            // A write is blocked, because the server does not read. Its input is closed once that ends.
            Err(TryLockError::WouldBlock) => {
                let shared = self.shared.clone();
                let _ = Builder::new().spawn(move || *lock(&shared.input) = None);
            }
        }
        let Some(child) = &mut self.child else { return };
        // A server should exit when its stdin ends. It gets half a second for that before it is killed.
        for _ in (0..50).take_while(|_| matches!(child.try_wait(), Ok(None))) {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = child.kill().and_then(|()| child.wait());
    }
}

impl Shared {
    fn send(&self, message: &Value) -> io::Result<()> {
        write_line(&mut lock(&self.input), message)
    }

    /// Writes a request, unless it has timed out behind an earlier write. It must not take effect after
    /// its caller has given it up.
    fn send_request(&self, id: u64, request: &Value) {
        let mut input = lock(&self.input);
        let is_awaited = lock(&self.waiting).1.as_ref().is_some_and(|all| all.contains_key(&id));
        if is_awaited
            && write_line(&mut input, request).is_err()
            && let Some(caller) = self.take_caller(id)
        {
            let _ = caller.send(Err(NoResult::server_has_ended()));
        }
    }

    fn take_caller(&self, id: u64) -> Option<Caller> {
        lock(&self.waiting).1.as_mut()?.remove(&id)
    }

    /// Reads the server's messages until it ends. A line that is over the size limit ends the connection
    /// too, because there is no telling which request it answered.
    fn listen(self: Arc<Self>, output: impl BufRead) {
        // Replies to the server's own requests are written by another thread. If this one wrote them, it
        // could block behind a large call, while the server is blocked until its output is read.
        let ((answer, answers), shared) = (sync_channel::<Value>(64), self.clone());
        let _ =
            Builder::new().spawn(move || answers.iter().try_for_each(|reply| shared.send(&reply)));
        for (_, text) in lines::within(MAX_CALL_BYTES, output).map_while(Result::ok) {
            let Ok(message) = parse_message(&text) else {
                // A line that is not JSON is usually the server's logging, and is skipped. If it looks like a
                // broken reply, it could be for any request, so every waiting caller is told it is lost.
                if text.contains("\"id\"")
                    && (text.contains("\"result\"") || text.contains("\"error\""))
                {
                    lock(&self.waiting).1.iter_mut().for_each(HashMap::clear);
                }
                continue;
            };
            match (message.get("id"), message.get("method")) {
                (Some(id), Some(method)) => {
                    let reply = match method == "ping" {
                        true => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
                        false => {
                            json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Method not found"}})
                        }
                    };
                    let _ = answer.try_send(reply);
                }
                (Some(id), None) => {
                    let caller = id.as_u64().and_then(|id| self.take_caller(id));
                    let _ = caller.map(|caller| caller.send(Ok(message.into())));
                }
                _ => {}
            }
        }
        self.has_ended.store(true, SeqCst);
        lock(&self.waiting).1.take();
    }
}

fn write_line(input: &mut Input, message: &Value) -> io::Result<()> {
    let input = input.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(format!("{message}\n").as_bytes()).and_then(|()| input.flush())
}

impl std::fmt::Debug for McpServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("McpServer").field("tools", &self.listed.len()).finish()
    }
}
