//! Has a modern server serve a legacy client.
//!
//! What the client said in its handshake goes with each request. If the server replies that it needs input, the
//! client is sent a request for each piece, and the server is then asked again with the answers.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::sends::{LISTS, Sends, at, set, translatable};
use crate::support::mcp::protocol::{
    self, CANCELLED, CAPABILITIES, CLIENT_INFO, INITIALIZED, INTERNAL_ERROR, LEGACY_VERSIONS,
    LISTEN, LOG_LEVEL, MODERN_VERSION, SERVER_INFO, VERSION,
};

/// A server that only ever asks for more is given up on.
const MAX_ROUNDS: usize = 32;

pub(super) struct ModernServer {
    meta: Map<String, Value>,
    capabilities: Value,
    /// The client's requests that have no reply yet, by the id that the server has for their latest round.
    requests: HashMap<String, Request>,
    /// Our requests to the client: the key in `requests` that each is for, and the server's name for the input.
    questions: HashMap<String, (String, String)>,
    last_id: u64,
}

struct Request {
    client_id: Value,
    message: Value,
    rounds: usize,
    /// The answers so far in this round.
    answers: Map<String, Value>,
}

impl ModernServer {
    pub(super) fn for_client(initialize: &Value) -> Self {
        let given = |key| initialize.get("params")?.get(key).cloned();
        let meta = [
            (VERSION.into(), MODERN_VERSION.into()),
            (CAPABILITIES.into(), given("capabilities").unwrap_or(json!({}))),
            (CLIENT_INFO.into(), given("clientInfo").unwrap_or_else(protocol::own_name)),
            // A legacy client gets log messages without asking.
            (LOG_LEVEL.into(), "info".into()),
        ];
        Self {
            meta: meta.into_iter().collect(),
            capabilities: Value::Null,
            requests: HashMap::new(),
            questions: HashMap::new(),
            last_id: 0,
        }
    }

    pub(super) fn meta(&self) -> Value {
        self.meta.clone().into()
    }

    /// Takes the result of `server/discover`, and makes the reply to `initialize` of it.
    pub(super) fn greeted(self, initialize: &Value, greeting: &Value) -> (Self, Value) {
        let wanted = at(initialize, "/params/protocolVersion");
        let version = LEGACY_VERSIONS
            .into_iter()
            .find(|version| wanted == *version)
            .unwrap_or(LEGACY_VERSIONS[0]);
        let name = greeting
            .get("_meta")
            .and_then(|meta| meta.get(SERVER_INFO))
            .cloned()
            .unwrap_or_else(protocol::own_name);
        let capabilities = translatable(greeting);
        let mut result =
            json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": name});
        greeting
            .get("instructions")
            .into_iter()
            .for_each(|text| set(&mut result, &["instructions"], text.clone()));
        (Self { capabilities, ..self }, protocol::result(&at(initialize, "/id"), result))
    }

    pub(super) fn take_from_client(&mut self, message: Value) -> Sends {
        let (id, uri) = (at(&message, "/id"), at(&message, "/params/uri"));
        let done = || Sends::client(protocol::result(&id, json!({})));
        let watching = json!(format!("harness-listen {uri}"));
        match protocol::method(&message) {
            "" => self.take_answer(message),
            "ping" => done(),
            "logging/setLevel" => {
                self.meta.insert(LOG_LEVEL.into(), at(&message, "/params/level"));
                done()
            }
            INITIALIZED => {
                let changes = |(list, _): &(&str, &str)| {
                    at(&self.capabilities, &format!("/{list}/listChanged")) == true
                };
                let filter = Map::from_iter(
                    LISTS.into_iter().filter(changes).map(|(_, key)| (key.into(), true.into())),
                );
                match filter.is_empty() {
                    true => Sends::default(),
                    false => Sends::server(self.listen(&json!("harness-listen"), filter.into())),
                }
            }
            "resources/subscribe" => Sends {
                to_server: vec![self.listen(&watching, json!({"resourceSubscriptions": [uri]}))],
                ..done()
            },
            "resources/unsubscribe" => {
                Sends { to_server: vec![protocol::cancellation(&watching)], ..done() }
            }
            CANCELLED => {
                let cancelled = at(&message, "/params/requestId");
                let requests = Vec::from_iter(
                    self.requests.extract_if(|_, request| request.client_id == cancelled),
                );
                self.questions.retain(|_, (key, _)| self.requests.contains_key(key));
                Sends {
                    to_server: requests
                        .iter()
                        .map(|(_, it)| protocol::cancellation(&at(&it.message, "/id")))
                        .collect(),
                    ..Sends::default()
                }
            }
            // The modern era has no other notification of a client.
            _ if id.is_null() => Sends::default(),
            _ => self.send(Request { client_id: id, message, rounds: 0, answers: Map::new() }),
        }
    }

    pub(super) fn take_from_server(&mut self, mut message: Value) -> Sends {
        match protocol::method(&message) {
            "" => {}
            "notifications/subscriptions/acknowledged" => return Sends::default(),
            _ => return Sends::client(message),
        }
        let key = at(&message, "/id").to_string();
        let Some(mut request) = self.requests.remove(&key) else { return Sends::default() };
        // The server has had the earlier rounds.
        if request.rounds > 0 && protocol::error_code(&message) == Some(protocol::NOT_SENT) {
            set(&mut message, &["error", "code"], INTERNAL_ERROR.into());
        }
        if at(&message, "/result/resultType") != "input_required" {
            // A legacy client may take an empty result only without any key.
            message
                .get_mut("result")
                .and_then(Value::as_object_mut)
                .map(|result| result.remove("resultType"));
            set(&mut message, &["id"], request.client_id);
            return Sends::client(message);
        }
        if request.rounds == MAX_ROUNDS {
            return Sends::client(protocol::error(
                &request.client_id,
                INTERNAL_ERROR,
                "the server keeps asking for more input",
            ));
        }
        if let Some(Value::Object(params)) = request.message.get_mut("params") {
            params.retain(|key, _| key != "requestState" && key != "inputResponses");
            params.extend(
                message
                    .pointer("/result/requestState")
                    .map(|state| ("requestState".into(), state.clone())),
            );
        }
        let mut sends = Sends::default();
        for (name, question) in message
            .pointer("/result/inputRequests")
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
        {
            let (id, params) =
                (self.new_id(), question.get("params").cloned().unwrap_or(json!({})));
            self.questions.insert(id.to_string(), (key.clone(), name.clone()));
            sends.to_client.push(protocol::request(&id, protocol::method(question), params));
        }
        if sends.to_client.is_empty() {
            return self.send_again(request);
        }
        self.requests.insert(key, request);
        sends
    }

    /// Takes the client's reply to one of our questions.
    fn take_answer(&mut self, mut reply: Value) -> Sends {
        let Some((key, name)) = self.questions.remove(&at(&reply, "/id").to_string()) else {
            return Sends::default();
        };
        let Some(mut request) = self.requests.remove(&key) else { return Sends::default() };
        let Some(answer) = reply.get_mut("result") else {
            let why = format!(
                "the server asked for more input, and the client gave none: {}",
                at(&reply, "/error/message")
            );
            return Sends::client(protocol::error(&request.client_id, INTERNAL_ERROR, &why));
        };
        request.answers.insert(name, answer.take());
        if self.questions.values().all(|(other, _)| *other != key) {
            return self.send_again(request);
        }
        self.requests.insert(key, request);
        Sends::default()
    }

    fn send_again(&mut self, mut request: Request) -> Sends {
        let answers = std::mem::take(&mut request.answers);
        if !answers.is_empty() {
            set(&mut request.message, &["params", "inputResponses"], answers.into());
        }
        set(&mut request.message, &["id"], self.new_id());
        self.send(Request { rounds: request.rounds + 1, ..request })
    }

    fn send(&mut self, mut request: Request) -> Sends {
        self.meta.iter().for_each(|(key, value)| {
            set(&mut request.message, &["params", "_meta", key], value.clone())
        });
        let sends = Sends::server(request.message.clone());
        self.requests.insert(at(&request.message, "/id").to_string(), request);
        sends
    }

    fn listen(&self, id: &Value, filter: Value) -> Value {
        protocol::request(id, LISTEN, json!({"notifications": filter, "_meta": self.meta}))
    }

    fn new_id(&mut self) -> Value {
        self.last_id += 1;
        format!("harness-round-{}", self.last_id).into()
    }
}
