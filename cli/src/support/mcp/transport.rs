//! The client's side of Streamable HTTP. It takes lines and gives lines, as a server on stdio does.
//!
//! Each request gets exactly one reply. If the server's own does not come, that is an error with the code
//! [`NOT_SENT`] or [`LOST_REPLY`]. A request is only sent again after the server has said that it did not act on it:
//! for want of a token, or because its session has ended.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::Duration;

use agent_boundary::agent::parse_message;
use agent_boundary::harness::visible;
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE,
};
use reqwest::{Client, Method, Response, StatusCode, redirect, retry};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{AbortHandle, JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::mirrored::{self, Marked};
use super::oauth::{Refusal, SignIn};
use super::protocol::{
    self, CANCELLED, INITIALIZED, INVALID_REQUEST, LISTEN, LOST_REPLY, NOT_SENT, SESSION_HEADER,
    VERSION, VERSION_HEADER,
};
use super::replies::{Replies, Resumption};
use super::secrets::Secrets;
use crate::support::Failure;
use crate::support::http::{is_loopback, root_cause, with_advice};
use crate::support::json_size::Size;
use crate::support::output::shortened;

const WRONG_ADDRESS: &str =
    "check the path in its URL, which often ends with /mcp. An /sse address is not supported";
/// How often a broken stream is taken up again without a new event in between.
const RESUMPTIONS: usize = 3;

/// Starts the transport on this thread. It ends, with its session, when the sender is dropped.
pub(crate) fn connect(
    address: Address,
) -> Result<(mpsc::Sender<String>, mpsc::Receiver<String>), Failure> {
    // Frameworks often redirect `/mcp` to `/mcp/`. No other server may get the request and its credentials.
    let origin = address.url.origin();
    let redirects = redirect::Policy::custom(move |next| {
        let keeps_body = matches!(next.status().as_u16(), 307 | 308);
        if keeps_body && next.url().origin() == origin && next.previous().len() < 4 {
            next.follow()
        } else {
            next.stop()
        }
    });
    let mut client = Client::builder()
        .redirect(redirects)
        .retry(retry::never())
        .connect_timeout(Duration::from_secs(15))
        // Many servers close an idle connection after five seconds. A write sent just then would be in doubt.
        .pool_idle_timeout(Duration::from_secs(2))
        .user_agent(concat!("agent-boundary/", env!("CARGO_PKG_VERSION")))
        .default_headers(address.headers.clone());
    if is_loopback(&address.url) {
        client = client.no_proxy();
    }
    if address.url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    let ((to_server, lines), (output, from_server)) = (mpsc::channel(16), mpsc::channel(1));
    let transport = Transport {
        client: client
            .build()
            .map_err(|error| Failure::about(address.origin(), root_cause(error)))?,
        sign_in: SignIn::to(&address).filter(|_| !address.headers.contains_key(AUTHORIZATION)),
        address,
        output,
        session: RefCell::default(),
        handshake: Mutex::default(),
        marked: RefCell::default(),
    };
    spawn_local(Rc::new(transport).run(lines));
    Ok((to_server, from_server))
}

struct Transport {
    address: Address,
    client: Client,
    sign_in: Option<SignIn>,
    output: mpsc::Sender<String>,
    /// The headers that a legacy server wants after `initialize`.
    session: RefCell<HeaderMap>,
    /// The client's `initialize`, with which a new session is begun. Locked while that happens.
    handshake: Mutex<Option<Rc<Outbound>>>,
    marked: RefCell<HashMap<String, Marked>>,
}

/// A message on its way to the server.
struct Outbound {
    body: axum::body::Bytes,
    method: String,
    /// Null unless it is a request.
    id: Value,
    /// `None` in the legacy era.
    mirrored: Option<HeaderMap>,
}

/// Why a request has no reply of the server's: a JSON-RPC code, and the cause.
type NoReply = (i32, String);

/// What tells a reply from the server's other messages.
#[derive(Deserialize)]
struct Heading {
    #[serde(default)]
    id: Value,
    method: Option<IgnoredAny>,
}

impl Transport {
    async fn run(self: Rc<Self>, mut lines: mpsc::Receiver<String>) {
        let (mut tasks, mut modern_requests) =
            (JoinSet::new(), HashMap::<String, AbortHandle>::new());
        while let Some(line) = lines.recv().await {
            while tasks.try_join_next().is_some() {}
            modern_requests.retain(|_, task| !task.is_finished());
            let parsed = Value::from(parse_message(&line).unwrap_or_default());
            let cancelled = parsed
                .pointer("/params/requestId")
                .filter(|_| protocol::method(&parsed) == CANCELLED);
            // In the modern era, closing a request's stream is how it is cancelled.
            if let Some(task) = cancelled.and_then(|id| modern_requests.remove(&id.to_string())) {
                task.abort();
                continue;
            }
            let message = Rc::new(self.outbound(line, parsed));
            if !message.id.is_null() {
                let task = tasks.spawn_local(self.clone().answer(message.clone()));
                modern_requests
                    .extend(message.mirrored.as_ref().map(|_| (message.id.to_string(), task)));
                continue;
            }
            // This is awaited, so that no later request overtakes a notification.
            if let Err((_, why)) = self.post(&message).await {
                let _ = writeln!(io::stderr(), "harness: {}", visible(&self.about_server(&why)));
            } else if message.method == INITIALIZED {
                tasks.spawn_local(self.clone().listen());
            }
        }
        drop(tasks);
        let session = self.session.take();
        if session.contains_key(SESSION_HEADER) {
            let _ = self.send_once(Method::DELETE, session, None, self.token().await).await;
        }
    }

    fn outbound(&self, line: String, message: Value) -> Outbound {
        let method = protocol::method(&message);
        let tool = message
            .pointer("/params/name")
            .and_then(Value::as_str)
            .filter(|_| method == "tools/call");
        let marked =
            tool.and_then(|tool| self.marked.borrow().get(tool).cloned()).unwrap_or_default();
        Outbound {
            body: line.into(),
            id: message.get("id").filter(|_| !method.is_empty()).cloned().unwrap_or_default(),
            mirrored: protocol::meta(&message, VERSION)
                .map(|_| mirrored::for_message(&message, &marked)),
            method: method.into(),
        }
    }

    /// Sends a request, and passes on what comes for it, up to its reply.
    async fn answer(self: Rc<Self>, request: Rc<Outbound>) {
        if request.method == "initialize" {
            *self.handshake.lock().await = Some(request.clone());
        }
        let reply = async { self.read_reply(&request, self.post(&request).await?).await };
        let failed = |(code, why): NoReply| {
            let text = if code == NOT_SENT { "Not run: " } else { "" }.to_owned()
                + &self.about_server(&why);
            protocol::error(&request.id, code, &text).to_string()
        };
        self.pass_on(reply.await.unwrap_or_else(failed)).await;
    }

    /// Posts a message. If the server has forgotten our session, begins a new one first.
    async fn post(&self, message: &Outbound) -> Result<Response, NoReply> {
        let sent = self.headers_for(message).await;
        let response = self.send(Method::POST, &sent, Some(message)).await?;
        if !sent.contains_key(SESSION_HEADER) || !self.has_ended(&sent, response.status()).await {
            return Ok(response);
        }
        let handshake = self.handshake.lock().await;
        // Another request may have met the same end, and been quicker.
        if let Some(initialize) = handshake.as_ref().filter(|_| *self.session.borrow() == sent)
            && let Err((_, why)) = self.begin_session(initialize).await
        {
            // With the ended session, the next request tries again.
            self.session.replace(sent);
            return Err((NOT_SENT, why));
        }
        drop(handshake);
        self.send(Method::POST, &self.headers_for(message).await, Some(message)).await
    }

    async fn headers_for(&self, message: &Outbound) -> HeaderMap {
        match &message.mirrored {
            Some(mirrored) => mirrored.clone(),
            None if message.method == "initialize" => HeaderMap::new(),
            None => {
                // No request may overtake the handshake of a new session.
                let _turn = self.handshake.lock().await;
                self.session.borrow().clone()
            }
        }
    }

    /// Whether a request got this status because its session has ended.
    async fn has_ended(&self, session: &HeaderMap, status: StatusCode) -> bool {
        if status != StatusCode::BAD_REQUEST {
            return status == StatusCode::NOT_FOUND;
        }
        // Many servers say it with a 400. A ping tells that from a mistake in the request.
        let ping = self.own_message(protocol::request(&json!("harness-ping"), "ping", json!({})));
        self.send(Method::POST, session, Some(&ping)).await.is_ok_and(|it| it.status() == status)
    }

    async fn begin_session(&self, initialize: &Outbound) -> Result<(), NoReply> {
        let response = self.send(Method::POST, &HeaderMap::new(), Some(initialize)).await?;
        let reply = self.read_reply(initialize, response).await?;
        if !parse_message(&reply).is_ok_and(|reply| reply.contains_key("result")) {
            return Err((NOT_SENT, "its session has ended, and it refuses a new one".into()));
        }
        let (session, done) =
            (self.session.borrow().clone(), protocol::notification(INITIALIZED, json!({})));
        self.send(Method::POST, &session, Some(&self.own_message(done))).await?;
        // The new session may be with a new version of the server.
        self.pass_on(
            protocol::notification("notifications/tools/list_changed", json!({})).to_string(),
        )
        .await;
        Ok(())
    }

    fn own_message(&self, message: Value) -> Outbound {
        self.outbound(message.to_string(), message)
    }

    /// Sends an HTTP request, and signs in if the server asks for that.
    async fn send(
        &self,
        method: Method,
        headers: &HeaderMap,
        message: Option<&Outbound>,
    ) -> Result<Response, NoReply> {
        for round in 0..3 {
            let token = self.token().await;
            let response =
                self.send_once(method.clone(), headers.clone(), message, token.clone()).await?;
            let challenge =
                response.headers().get(WWW_AUTHENTICATE).and_then(|text| text.to_str().ok());
            let wants_token = response.status() == StatusCode::UNAUTHORIZED
                || response.status() == StatusCode::FORBIDDEN
                    && challenge.is_some_and(|it| it.contains("insufficient_scope"));
            if !wants_token {
                return Ok(response);
            }
            // Only a message is worth opening a browser for.
            let Some(sign_in) = self.sign_in.as_ref().filter(|_| message.is_some() && round < 2)
            else {
                break;
            };
            let refusal =
                Refusal { token, challenge: challenge.map(Into::into), is_repeated: round > 0 };
            sign_in.renew(refusal).await.map_err(|why| (NOT_SENT, why))?;
        }
        Err((NOT_SENT, "it does not accept the credential that harness sends it".into()))
    }

    async fn token(&self) -> Option<String> {
        let token = self.sign_in.as_ref()?.token().await?;
        self.address.secrets.add(&token);
        Some(token)
    }

    async fn send_once(
        &self,
        method: Method,
        headers: HeaderMap,
        message: Option<&Outbound>,
        token: Option<String>,
    ) -> Result<Response, NoReply> {
        let mut request = self.client.request(method, self.address.url.clone()).headers(headers);
        request = token.into_iter().fold(request, reqwest::RequestBuilder::bearer_auth);
        request = match message {
            Some(message) => request
                .header(ACCEPT, "application/json, text/event-stream")
                .header(CONTENT_TYPE, "application/json")
                .body(message.body.clone()),
            None => request.header(ACCEPT, "text/event-stream"),
        };
        let sent = self.unless_silent(message, request.send()).await?;
        sent.map_err(|error| {
            (if error.is_connect() { NOT_SENT } else { LOST_REPLY }, with_advice(error))
        })
    }

    async fn unless_silent<T>(
        &self,
        about: Option<&Outbound>,
        wait: impl Future<Output = T>,
    ) -> Result<T, NoReply> {
        // These two wait for something to happen, however long that takes.
        if about.is_some_and(|message| [LISTEN, "tasks/result"].contains(&message.method.as_str()))
        {
            return Ok(wait.await);
        }
        let silent =
            |_| (LOST_REPLY, format!("it was silent for {} s", self.address.timeout.as_secs()));
        timeout(self.address.timeout, wait).await.map_err(silent)
    }

    /// Passes on the messages of a response, and returns the one that is the request's reply.
    async fn read_reply(&self, request: &Outbound, response: Response) -> Result<String, NoReply> {
        if !response.status().is_success() {
            return self
                .unless_silent(Some(request), rejection(request, response, &self.address.secrets))
                .await?;
        }
        if response
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
        {
            return Err((LOST_REPLY, format!("it answered with a web page; {WRONG_ADDRESS}")));
        }
        let is_handshake = request.method == "initialize";
        if is_handshake {
            let id = response.headers().get(SESSION_HEADER).cloned();
            self.session.replace(
                id.into_iter()
                    .filter_map(|id| Some((SESSION_HEADER.try_into().ok()?, id)))
                    .collect(),
            );
        }
        let (mut replies, mut resumption, mut tries) =
            (Replies::of(response), Resumption::default(), 0);
        loop {
            let before = resumption.last_event.clone();
            let next = self.unless_silent(Some(request), replies.next(&mut resumption)).await?;
            tries = if resumption.last_event == before { tries } else { 0 };
            match next {
                Ok(Some(line)) if is_reply_to(request, &line) => {
                    return Ok(self.learn_from(request, line));
                }
                Ok(Some(line)) => self.pass_on(line).await,
                // To ask for the rest of a stream does not send the request again.
                _ if resumption.last_event.is_some()
                    && request.mirrored.is_none()
                    && tries < RESUMPTIONS =>
                {
                    tries += 1;
                    sleep(resumption.pause.min(self.address.timeout)).await;
                    replies = self.open_stream(&resumption).await.ok().flatten().unwrap_or(replies);
                }
                Ok(None) => return Err((LOST_REPLY, "its response ended before the reply".into())),
                Err(why) => return Err((LOST_REPLY, why)),
            }
        }
    }

    /// Keeps what later requests need from this reply, and returns the reply to pass on.
    fn learn_from(&self, request: &Outbound, line: String) -> String {
        let is_list = request.method == "tools/list" && request.mirrored.is_some();
        let is_needed = (is_list || request.method == "initialize") && Size::fits(&line, 1);
        let Some(Ok(mut reply)) = is_needed.then(|| parse_message(&line).map(Value::from)) else {
            return line;
        };
        let version =
            reply.pointer("/result/protocolVersion").and_then(Value::as_str).filter(|_| !is_list);
        if let Some(version) = version.and_then(|version| HeaderValue::from_str(version).ok()) {
            self.session.borrow_mut().insert(VERSION_HEADER, version);
        }
        let Some(Value::Array(tools)) = reply.pointer_mut("/result/tools") else { return line };
        let listed = tools.len();
        tools.retain(|tool| {
            let name = tool.get("name").and_then(Value::as_str).unwrap_or_default();
            let marked = Marked::in_schema(tool.get("inputSchema").unwrap_or(&Value::Null));
            marked.map(|marked| self.marked.borrow_mut().insert(name.into(), marked)).is_some()
        });
        if tools.len() == listed { line } else { reply.to_string() }
    }

    /// Passes on what a legacy server sends outside any request, for as long as it offers a stream for that.
    async fn listen(self: Rc<Self>) {
        let (mut resumption, mut failures, mut session) =
            (Resumption::default(), 0, HeaderMap::new());
        loop {
            if session != *self.session.borrow() {
                (session, resumption) = (self.session.borrow().clone(), Resumption::default());
            }
            match self.open_stream(&resumption).await {
                Ok(None) => return,
                Ok(Some(mut replies)) => {
                    failures = 0;
                    while let Ok(Some(line)) = replies.next(&mut resumption).await {
                        self.pass_on(line).await;
                    }
                }
                Err(_) => failures = (failures + 1).min(6),
            }
            sleep(
                resumption.pause.clamp(Duration::from_millis(100), Duration::from_secs(5))
                    * (1 << failures),
            )
            .await;
        }
    }

    /// `None` if the server has no stream to give.
    async fn open_stream(&self, resumption: &Resumption) -> Result<Option<Replies>, NoReply> {
        let mut headers = self.session.borrow().clone();
        if let Some(id) =
            resumption.last_event.as_ref().and_then(|id| HeaderValue::from_str(id).ok())
        {
            headers.insert("last-event-id", id);
        }
        let response = self.send(Method::GET, &headers, None).await?;
        match response.status() {
            StatusCode::METHOD_NOT_ALLOWED => Ok(None),
            StatusCode::OK => Ok(Some(Replies::of(response))),
            status => Err((LOST_REPLY, format!("it answered {status}"))),
        }
    }

    /// A server may quote our credential, as in an error about it.
    async fn pass_on(&self, line: String) {
        let _ = self.output.send(self.address.secrets.hide(line)).await;
    }

    fn about_server(&self, why: &str) -> String {
        // An error of OAuth may quote the whole URL.
        let (origin, url) = (self.address.origin(), self.address.url.as_str());
        self.address
            .secrets
            .hide(format!("the MCP server at {origin}: {}", why.replace(url, &origin)))
    }
}

fn is_reply_to(request: &Outbound, line: &str) -> bool {
    serde_json::from_str::<Heading>(line).is_ok_and(|it| it.method.is_none() && it.id == request.id)
}

/// The reply to a request that the server has answered with an HTTP error.
async fn rejection(
    request: &Outbound,
    response: Response,
    secrets: &Secrets,
) -> Result<String, NoReply> {
    let status = response.status();
    let body = Replies::of(response).next(&mut Resumption::default()).await.ok().flatten();
    // A secret that is cut in two below could no longer be found.
    let body = secrets.hide(body.filter(|body| body.len() <= 64 << 10).unwrap_or_default());
    let error = parse_message(&body).ok().and_then(|mut reply| reply.remove("error"));
    let error = error.filter(|error| error.get("code").is_some_and(Value::is_i64));
    let why = format!("it answered {status} {}", shortened(&body, 300)).trim_end().to_owned();
    // A gateway in front of the server may have given up on a request that the server went on with.
    let is_refusal = status.is_client_error() && !matches!(status.as_u16(), 408 | 499);
    match error.filter(|_| is_refusal) {
        _ if status == StatusCode::TOO_MANY_REQUESTS => Err((NOT_SENT, why)),
        Some(error) => Ok(json!({"jsonrpc": "2.0", "id": request.id, "error": error}).to_string()),
        None if matches!(status.as_u16(), 404 | 405) => {
            Err((INVALID_REQUEST, format!("it answered {status}; {WRONG_ADDRESS}")))
        }
        None if is_refusal => Err((INVALID_REQUEST, why)),
        None if matches!(status.as_u16(), 301 | 307 | 308) => {
            Err((NOT_SENT, format!("{why}; give its new address")))
        }
        None => Err((LOST_REPLY, why)),
    }
}
