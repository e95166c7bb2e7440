//! Has a legacy server, with which we have shaken hands, serve modern clients.
//!
//! A modern client takes no requests. So a question of the server becomes an `input_required` reply to the request
//! that it is working on. The client's next round brings the answer, and then waits for the server's real reply.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::sends::{LISTS, Sends, at, set, translatable};
use crate::support::mcp::protocol::{
    self, CANCELLED, CAPABILITIES, CLIENT_INFO, INTERNAL_ERROR, INVALID_PARAMS, LISTEN, LOG_LEVEL,
    MODERN_VERSION, SERVER_INFO, SUBSCRIPTION, TIME_TO_CANCEL, UNSUPPORTED_VERSION, VERSION,
};
use crate::support::tokens::random_secret;

/// The requests that may get `input_required`.
const MAY_ASK: [&str; 3] = ["tools/call", "prompts/get", "resources/read"];
/// The code for a missing resource in the legacy era.
const NO_SUCH_RESOURCE: i32 = -32002;
/// The name that the server's question has among a reply's `inputRequests`.
const INPUT: &str = "input";
/// How long a client has to come back with an answer.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5 * 60);

pub(super) struct LegacyServer {
    /// The result of `initialize`.
    greeting: Value,
    /// What the server is working on, by the id that it has for it.
    requests: HashMap<String, Request>,
    /// Each open `subscriptions/listen`: its id, and what it wants to hear of.
    listeners: Vec<(Value, Value)>,
    last_id: u64,
}

struct Request {
    server_id: Value,
    method: String,
    /// Those of the client that sent it.
    capabilities: Value,
    stage: Stage,
}

enum Stage {
    /// The client's request with this id waits for the server.
    Open(Value),
    /// The client has been sent a question, and must come back with this `requestState`.
    Asked { state: String, question_id: Value, reply: Option<Value>, until: Instant },
    /// No client waits for it. It is remembered so that a late question is not taken for that of another request.
    Cancelled { until: Instant },
}

impl LegacyServer {
    pub(super) fn new(greeting: Value) -> Self {
        Self { greeting, requests: HashMap::new(), listeners: Vec::new(), last_id: 0 }
    }

    pub(super) fn take_from_client(&mut self, message: Value) -> Sends {
        let mut to_server = self.give_up_on_late_clients();
        let sends = self.translate(message);
        to_server.extend(sends.to_server);
        Sends { to_server, ..sends }
    }

    /// Returns the errors for the questions that nobody has answered in time.
    fn give_up_on_late_clients(&mut self) -> Vec<Value> {
        let (now, mut errors) = (Instant::now(), Vec::new());
        self.requests.retain(
            |_, request| !matches!(request.stage, Stage::Cancelled { until } if until <= now),
        );
        for Request { stage, .. } in self.requests.values_mut() {
            if let Stage::Asked { question_id, until, .. } = stage
                && *until <= now
            {
                errors.push(protocol::error(
                    question_id,
                    INTERNAL_ERROR,
                    "the client gave no answer in time",
                ));
                *stage = Stage::Cancelled { until: now + TIME_TO_CANCEL };
            }
        }
        errors
    }

    fn translate(&mut self, mut message: Value) -> Sends {
        let (id, method) = (at(&message, "/id"), protocol::method(&message).to_owned());
        let version = protocol::meta(&message, VERSION).cloned();
        match method.as_str() {
            CANCELLED => return self.cancel(&at(&message, "/params/requestId")),
            _ if id.is_null() || method.is_empty() => return Sends::default(),
            "initialize" if version.is_none() => {
                return Sends::client(protocol::result(&id, self.greeting.clone()));
            }
            _ if version.as_ref().is_none_or(|version| version != MODERN_VERSION) => {
                let mut refusal = protocol::error(
                    &id,
                    UNSUPPORTED_VERSION,
                    "this version of the protocol is not supported",
                );
                set(
                    &mut refusal,
                    &["error", "data"],
                    json!({"supported": [MODERN_VERSION], "requested": version}),
                );
                return Sends::client(refusal);
            }
            "server/discover" => {
                return Sends::client(as_modern(
                    protocol::result(&id, self.description()),
                    &method,
                ));
            }
            LISTEN => return self.listen(id, at(&message, "/params/notifications")),
            _ if message.pointer("/params/requestState").is_some() => {
                return self.take_answer(id, &message);
            }
            _ => {}
        }
        let capabilities = protocol::meta(&message, CAPABILITIES).cloned().unwrap_or_default();
        if let Some(Value::Object(meta)) = message.pointer_mut("/params/_meta") {
            meta.retain(|key, _| {
                ![VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL].contains(&key.as_str())
            });
        }
        // The client may use its id again in a later round, while the server still has this request.
        let server_id = self.new_id();
        set(&mut message, &["id"], server_id.clone());
        self.requests.insert(
            server_id.to_string(),
            Request { server_id, method, capabilities, stage: Stage::Open(id) },
        );
        Sends::server(message)
    }

    pub(super) fn take_from_server(&mut self, mut message: Value) -> Sends {
        let id = at(&message, "/id");
        match protocol::method(&message) {
            "" => {}
            "ping" => return Sends::server(protocol::result(&id, json!({}))),
            _ if !id.is_null() => return self.ask_client(&message),
            "notifications/progress" | "notifications/message" => return Sends::client(message),
            _ => return self.tell_listeners(&message),
        }
        let Some(mut request) = self.requests.remove(&id.to_string()) else {
            return Sends::default();
        };
        match &mut request.stage {
            Stage::Open(client_id) => {
                set(&mut message, &["id"], client_id.take());
                return Sends::client(as_modern(message, &request.method));
            }
            // The server has stopped waiting for the answer.
            Stage::Asked { reply, .. } => *reply = Some(message),
            Stage::Cancelled { .. } => return Sends::default(),
        }
        self.requests.insert(id.to_string(), request);
        Sends::default()
    }

    /// The result of `server/discover`.
    fn description(&self) -> Value {
        let (capabilities, name) =
            (translatable(&self.greeting), at(&self.greeting, "/serverInfo"));
        let mut result = json!({"supportedVersions": [MODERN_VERSION], "capabilities": capabilities, "_meta": {SERVER_INFO: name}});
        self.greeting
            .get("instructions")
            .into_iter()
            .for_each(|text| set(&mut result, &["instructions"], text.clone()));
        result
    }

    /// A legacy request does not say which of ours it belongs to. To guess could put it to another client.
    fn ask_client(&mut self, question: &Value) -> Sends {
        let (question_id, method) = (at(question, "/id"), protocol::method(question));
        let refusal = |why| Sends::server(protocol::error(&question_id, INTERNAL_ERROR, why));
        let mut candidates =
            self.requests.values_mut().filter(|it| MAY_ASK.contains(&it.method.as_str()));
        let (Some(request), None, Ok(state)) =
            (candidates.next(), candidates.next(), random_secret())
        else {
            return refusal(
                "a stateless client can only be asked while exactly one call is under way",
            );
        };
        let Stage::Open(client_id) = &request.stage else {
            return refusal("the client does not wait for a question now");
        };
        // Each capability has the name that its methods start with, as in `sampling/createMessage`.
        if request.capabilities.get(method.split('/').next().unwrap_or_default()).is_none() {
            return refusal("this client cannot answer such a question");
        }
        let input =
            json!({"method": method, "params": question.get("params").unwrap_or(&json!({}))});
        let result = json!({"resultType": "input_required", "inputRequests": {INPUT: input}, "requestState": state});
        let reply = protocol::result(client_id, result);
        request.stage = Stage::Asked {
            state,
            question_id,
            reply: None,
            until: Instant::now() + TIME_TO_ANSWER,
        };
        Sends::client(reply)
    }

    /// Takes a further round of a request.
    fn take_answer(&mut self, id: Value, round: &Value) -> Sends {
        let given = at(round, "/params/requestState");
        let is_asked =
            |it: &&mut Request| matches!(&it.stage, Stage::Asked { state, .. } if given == *state);
        let asked = self.requests.values_mut().find(is_asked);
        let Some(Stage::Asked { question_id, reply, .. }) =
            asked.map(|it| std::mem::replace(&mut it.stage, Stage::Open(id.clone())))
        else {
            return Sends::client(protocol::error(
                &id,
                INVALID_PARAMS,
                "no request waits with this `requestState`",
            ));
        };
        match (reply, round.pointer(&format!("/params/inputResponses/{INPUT}"))) {
            (Some(reply), _) => self.take_from_server(reply),
            (None, Some(answer)) => Sends::server(protocol::result(&question_id, answer.clone())),
            (None, None) => Sends::server(protocol::error(
                &question_id,
                INTERNAL_ERROR,
                "the client gave no answer",
            )),
        }
    }

    fn cancel(&mut self, id: &Value) -> Sends {
        self.listeners.retain(|(listener, _)| listener != id);
        let is_meant = |it: &&mut Request| matches!(&it.stage, Stage::Open(own) if own == id);
        let Some(request) = self.requests.values_mut().find(is_meant) else {
            return Sends::default();
        };
        request.stage = Stage::Cancelled { until: Instant::now() + TIME_TO_CANCEL };
        Sends::server(protocol::cancellation(&request.server_id))
    }

    fn listen(&mut self, id: Value, filter: Value) -> Sends {
        let confirmation = json!({"notifications": filter, "_meta": {SUBSCRIPTION: id}});
        let mut sends = Sends::client(protocol::notification(
            "notifications/subscriptions/acknowledged",
            confirmation,
        ));
        for uri in
            filter.get("resourceSubscriptions").and_then(Value::as_array).into_iter().flatten()
        {
            sends.to_server.push(protocol::request(
                &self.new_id(),
                "resources/subscribe",
                json!({"uri": uri}),
            ));
        }
        self.listeners.push((id, filter));
        sends
    }

    fn tell_listeners(&self, news: &Value) -> Sends {
        let (method, uri) = (protocol::method(news), at(news, "/params/uri"));
        let list = LISTS
            .into_iter()
            .find(|(list, _)| method == format!("notifications/{list}/list_changed"));
        let wants = |filter: &Value| match list {
            Some((_, key)) => filter.get(key).is_some_and(|is_wanted| is_wanted == true),
            None => filter
                .get("resourceSubscriptions")
                .and_then(Value::as_array)
                .is_some_and(|uris| uris.contains(&uri)),
        };
        let copy_for = |(id, _): &(Value, Value)| {
            let mut news = news.clone();
            set(&mut news, &["params", "_meta", SUBSCRIPTION], id.clone());
            news
        };
        let mut to_client =
            Vec::from_iter(self.listeners.iter().filter(|(_, filter)| wants(filter)).map(copy_for));
        // The relay must hear of changed tools, even if no client listens.
        if to_client.is_empty() && list.is_some_and(|(list, _)| list == "tools") {
            to_client.push(news.clone());
        }
        Sends { to_client, ..Sends::default() }
    }

    fn new_id(&mut self) -> Value {
        self.last_id += 1;
        format!("harness-request-{}", self.last_id).into()
    }
}

/// Adds what a modern reply to this method must have.
fn as_modern(mut reply: Value, method: &str) -> Value {
    if protocol::error_code(&reply) == Some(NO_SUCH_RESOURCE) {
        set(&mut reply, &["error", "code"], INVALID_PARAMS.into());
    }
    if let Some(Value::Object(result)) = reply.get_mut("result") {
        result.insert("resultType".into(), "complete".into());
        if method.ends_with("/list") || ["resources/read", "server/discover"].contains(&method) {
            result.extend([("ttlMs".into(), 0.into()), ("cacheScope".into(), "private".into())]);
        }
    }
    reply
}

#[test]
fn a_question_goes_only_to_a_client_that_it_must_be_for_and_that_can_answer_it() {
    let call = |id: u32, capabilities: Value| {
        let meta = json!({VERSION: MODERN_VERSION, CAPABILITIES: capabilities});
        protocol::request(&id.into(), "tools/call", json!({"name": "pay", "_meta": meta}))
    };
    let able = |id| call(id, json!({"elicitation": {}}));
    let cancel = protocol::notification(CANCELLED, json!({"requestId": 1}));
    for (messages, asked) in [
        (vec![able(1)], Some(json!(1))),
        (vec![call(1, json!({}))], None),
        (vec![able(1), able(2)], None),
        // The server may still be working on the first.
        (vec![able(1), cancel, able(2)], None),
    ] {
        let mut server = LegacyServer::new(json!({}));
        messages.into_iter().for_each(|message| drop(server.take_from_client(message)));
        let sends =
            server.take_from_server(protocol::request(&7.into(), "elicitation/create", json!({})));
        assert_eq!(sends.to_client.first().map(|reply| at(reply, "/id")), asked);
        assert_eq!(sends.to_server.len(), usize::from(asked.is_none()));
    }
}
