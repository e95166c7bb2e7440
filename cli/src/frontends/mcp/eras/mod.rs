//! Lets a client and a server of different eras work together. It stands between the relay and the server.
//!
//! The client's first request says its era. The server's is then found with requests that have no effect, so
//! that no call is ever sent twice. If both are the same, as they mostly are, every message passes as it is.
//!
//! A message may so have three ids on its way: the client's, that of a team's session, and one of ours. Ours are
//! texts that start with `harness-`.
//!
//! - [`modern_server`]: has a modern server serve a legacy client.
//! - [`legacy_server`]: has a legacy server serve modern clients.

mod legacy_server;
mod modern_server;
mod sends;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, future};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::frames::{self, Frame};
use super::outline;
use crate::support::mcp::protocol::{
    self, CAPABILITIES, CLIENT_INFO, INITIALIZED, LEGACY_VERSIONS, LOST_REPLY, MODERN_VERSION,
    NOT_SENT, UNSUPPORTED_VERSION, VERSION,
};
use legacy_server::LegacyServer;
use modern_server::ModernServer;
use sends::Sends;

/// A legacy server on stdio may ignore a request that it does not know.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

type Frames = LocalBoxStream<'static, Frame>;

enum Mode {
    Unknown,
    SameEra,
    ModernServer(ModernServer),
    LegacyServer(LegacyServer),
}

struct Translator {
    mode: RefCell<Mode>,
    /// Who waits for the reply to each request that is to find the server's era. An entry outlasts its timeout.
    probes: RefCell<HashMap<String, oneshot::Sender<Value>>>,
    /// It is weak, so that the server's input closes when the relay closes ours.
    to_server: mpsc::WeakSender<String>,
    /// What we answer ourselves.
    to_client: mpsc::Sender<Value>,
}

/// Wraps both directions of a server.
pub(super) fn translating(
    to_server: mpsc::Sender<String>,
    from_server: Frames,
) -> (mpsc::Sender<String>, Frames) {
    let ((from_client, mut lines), (to_client, mut own)) = (mpsc::channel(16), mpsc::channel(16));
    let (mode, probes) = (RefCell::new(Mode::Unknown), RefCell::default());
    let translator =
        Rc::new(Translator { mode, probes, to_server: to_server.downgrade(), to_client });
    let for_client = translator.clone();
    spawn_local(async move {
        while let Some(line) = lines.recv().await {
            for_client.take_from_client(line).await;
        }
        drop(to_server);
    });
    let translated =
        from_server.flat_map(move |frame| stream::iter(translator.take_from_server(frame)));
    let own = stream::poll_fn(move |context| own.poll_recv(context)).map(as_frame);
    // The server's end is marked, since that of our own messages never comes.
    let both = stream::select(translated.map(Some).chain(stream::iter([None])), own.map(Some));
    (from_client, both.scan((), |(), frame| future::ready(frame)).boxed_local())
}

impl Translator {
    async fn take_from_client(&self, line: String) {
        if matches!(*self.mode.borrow(), Mode::SameEra) {
            return self.send_line(line).await;
        }
        let message = Value::from(outline::parse(&line).unwrap_or_default());
        let is_modern = message.get("id").is_some() && protocol::meta(&message, VERSION).is_some();
        let is_handshake = protocol::method(&message) == "initialize" && !is_modern;
        if matches!(*self.mode.borrow(), Mode::Unknown) {
            let found = match (is_handshake, is_modern) {
                (true, _) => Some(self.greet_for_legacy_client(&message).await),
                (_, true) => self.greet_for_modern_client(&message).await,
                _ => None,
            };
            if let Some(reply) = found {
                let _ = self.to_client.send(reply).await;
                return;
            }
        }
        let sends = match &mut *self.mode.borrow_mut() {
            Mode::Unknown | Mode::SameEra => None,
            Mode::ModernServer(server) => Some(server.take_from_client(message)),
            Mode::LegacyServer(server) => Some(server.take_from_client(message)),
        };
        let Some(Sends { to_server, to_client }) = sends else { return self.send_line(line).await };
        // A client of both eras may try the modern one, and then shake hands after all.
        if is_handshake && matches!(*self.mode.borrow(), Mode::LegacyServer(_)) {
            self.mode.replace(Mode::SameEra);
        }
        for message in to_server {
            self.send_line(message.to_string()).await;
        }
        for message in to_client {
            let _ = self.to_client.send(message).await;
        }
    }

    /// The frames to give the relay for this one.
    fn take_from_server(&self, frame: Frame) -> Vec<Frame> {
        let frame = match frame {
            // Its id may be one of ours, so it must take the way of any other reply.
            Frame::Unusable(why, fields)
                if !fields.contains_key("method") && fields.contains_key("id") =>
            {
                let why = format!("the server's message cannot be passed on: {why}");
                as_frame(protocol::error(
                    fields.get("id").unwrap_or(&Value::Null),
                    LOST_REPLY,
                    &why,
                ))
            }
            other => other,
        };
        let Frame::Message(line, fields) = frame else { return vec![frame] };
        let id = fields.get("id").filter(|_| !fields.contains_key("method"));
        if let Some(prober) = id.and_then(|id| self.probes.borrow_mut().remove(&id.to_string())) {
            let _ = prober.send(fields.into());
            return Vec::new();
        }
        let Sends { to_server, to_client } = match &mut *self.mode.borrow_mut() {
            Mode::Unknown | Mode::SameEra => return vec![Frame::Message(line, fields)],
            Mode::ModernServer(server) => server.take_from_server(fields.into()),
            Mode::LegacyServer(server) => server.take_from_server(fields.into()),
        };
        // The server may not read again until it has been read, so this must not wait for it.
        if let Some(server) = self.to_server.upgrade().filter(|_| !to_server.is_empty()) {
            spawn_local(async move {
                for message in to_server {
                    let _ = server.send(message.to_string()).await;
                }
            });
        }
        to_client.into_iter().map(as_frame).collect()
    }

    /// Returns the reply to the client's `initialize`.
    async fn greet_for_legacy_client(&self, initialize: &Value) -> Value {
        let reply = self.ask(initialize.clone()).await;
        if reply.get("result").is_some() {
            self.mode.replace(Mode::SameEra);
        } else if !is_unreached(&reply) {
            let server = ModernServer::for_client(initialize);
            let found = self.discover(server.meta()).await;
            if let Some(greeting) =
                found.get("result").filter(|result| result.get("supportedVersions").is_some())
            {
                let (server, reply) = server.greeted(initialize, greeting);
                self.mode.replace(Mode::ModernServer(server));
                return reply;
            }
        }
        reply
    }

    /// Returns the reply to the client's request if the server cannot be reached. Unless the server shows its
    /// era, that is looked for again at the next request.
    async fn greet_for_modern_client(&self, request: &Value) -> Option<Value> {
        let of_client =
            |key| protocol::meta(request, key).filter(|value| value.is_object()).cloned();
        let capabilities = of_client(CAPABILITIES).unwrap_or(json!({}));
        let client = of_client(CLIENT_INFO).unwrap_or_else(protocol::own_name);
        let found = self
            .discover(
                json!({VERSION: MODERN_VERSION, CAPABILITIES: capabilities, CLIENT_INFO: client}),
            )
            .await;
        let has_only_legacy = |versions: &Vec<Value>| {
            versions.iter().all(|it| LEGACY_VERSIONS.iter().any(|old| it == old))
        };
        let is_modern = match protocol::error_code(&found) {
            None => found.pointer("/result/supportedVersions").is_some(),
            Some(UNSUPPORTED_VERSION) => !found
                .pointer("/error/data/supported")
                .and_then(Value::as_array)
                .is_some_and(has_only_legacy),
            Some(code) => protocol::is_modern_error(code),
        };
        if is_modern {
            self.mode.replace(Mode::SameEra);
            return None;
        }
        let params = json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": capabilities, "clientInfo": client});
        let reply = match protocol::error_code(&found) {
            Some(NOT_SENT) => found,
            _ => {
                self.ask(protocol::request(&json!("harness-initialize"), "initialize", params))
                    .await
            }
        };
        if let Some(greeting) = reply.get("result") {
            self.send_line(protocol::notification(INITIALIZED, json!({})).to_string()).await;
            self.mode.replace(Mode::LegacyServer(LegacyServer::new(greeting.clone())));
        }
        let why = reply
            .pointer("/error/message")
            .and_then(Value::as_str)
            .filter(|_| is_unreached(&reply))?;
        Some(protocol::error(request.get("id")?, NOT_SENT, why))
    }

    /// The reply to `server/discover`, or null if none comes.
    async fn discover(&self, meta: Value) -> Value {
        let request = protocol::request(
            &json!("harness-discover"),
            "server/discover",
            json!({"_meta": meta}),
        );
        timeout(DISCOVERY_TIMEOUT, self.ask(request)).await.unwrap_or_default()
    }

    async fn ask(&self, request: Value) -> Value {
        let (prober, reply) = oneshot::channel();
        self.probes
            .borrow_mut()
            .insert(request.get("id").unwrap_or(&Value::Null).to_string(), prober);
        self.send_line(request.to_string()).await;
        // The relay stops listening when the server has ended, and then this wait must end too.
        tokio::select! {
            reply = reply => reply.unwrap_or_default(),
            () = self.to_client.closed() => Value::Null,
        }
    }

    async fn send_line(&self, line: String) {
        if let Some(server) = self.to_server.upgrade() {
            let _ = server.send(line).await;
        }
    }
}

/// Whether this is our transport's reply, which says nothing about the server's era.
fn is_unreached(reply: &Value) -> bool {
    matches!(protocol::error_code(reply), Some(NOT_SENT | LOST_REPLY))
}

fn as_frame(message: Value) -> Frame {
    frames::parse(message.to_string().into())
}
