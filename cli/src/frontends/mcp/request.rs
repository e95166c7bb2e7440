//! A client's request that the policy decides: a `tools/call`, or a `resources/read` of a file.

use std::fmt::Display;

use agent_boundary::harness::{Call, ToolCall};
use serde_json::{Value, json};

use super::frames::Fields;
use super::live_policy::READ_RESOURCE;
use crate::support::mcp::protocol;

/// The JSON-RPC error code for a refusal that cannot be sent as a tool result. It is our own, and lies
/// outside the range that JSON-RPC reserves.
const REFUSED: i32 = -31000;

pub(super) struct Request {
    /// The request's id, as JSON text.
    pub(super) key: String,
    /// The request, with null for its arguments. Those can be large, and are only kept in `call`.
    pub(super) message: Value,
    pub(super) call: Call,
    /// Builds a tool result for this request. `None` for a `resources/read`, which has no tool result.
    tool_call: Option<ToolCall>,
}

impl Request {
    pub(super) fn new(key: String, line: &str, fields: Fields) -> Result<Self, &'static str> {
        let mut message = Value::from(fields);
        if message.get("method").is_some_and(|method| method == READ_RESOURCE) {
            let call = Call::new(READ_RESOURCE, json!({"uri": message.pointer("/params/uri")}));
            return Ok(Self { key, message, call, tool_call: None });
        }
        if let Some(arguments) = message.pointer_mut("/params/arguments") {
            *arguments = Value::Null;
        }
        let call = ToolCall::parse(line)
            .ok()
            .map(|tool_call| tool_call.call())
            .filter(|call| call.name() != READ_RESOURCE)
            .ok_or("it names no tool")?;
        let bare = json!({"id": message.get("id"), "method": "tools/call", "params": {"name": call.name()}});
        Ok(Self { key, message, call, tool_call: ToolCall::from_value(&bare).ok() })
    }

    /// Whether this request is the further round of a call that the server has given this `requestState`.
    pub(super) fn continues(&self, state: Option<&Value>) -> bool {
        let own = self.message.pointer("/params/requestState");
        (own.is_some() || self.message.pointer("/params/inputResponses").is_some())
            && own.filter(|it| !it.is_null()) == state
    }

    /// Whether both requests have the same tool and arguments.
    pub(super) fn is_same_call(&self, other: &Self) -> bool {
        self.call.name() == other.call.name() && self.call.args() == other.call.args()
    }

    /// The reply that refuses this request: a tool result with `isError` where possible, because the model
    /// gets to read that, and otherwise a JSON-RPC error.
    pub(super) fn refusal(&self, text: impl Display) -> String {
        // A client that asked for a task would try to read any result as a task, so it gets an error.
        match self.tool_call.as_ref().filter(|_| self.message.pointer("/params/task").is_none()) {
            Some(tool_call) => tool_call.error(text).to_string(),
            None => protocol::error(
                self.message.get("id").unwrap_or(&Value::Null),
                REFUSED,
                &text.to_string(),
            )
            .to_string(),
        }
    }

    /// The line to send to the server, with the arguments that the rules checked. It is serialised afresh,
    /// so the server's parser cannot read the client's text differently from ours.
    pub(super) fn line_for(&self, checked: &Call) -> String {
        let mut message = self.message.clone();
        if let Some(params) = message
            .get_mut("params")
            .and_then(Value::as_object_mut)
            .filter(|_| self.tool_call.is_some())
            && (params.contains_key("arguments") || checked.args() != &json!({}))
        {
            params.insert("arguments".into(), checked.args().clone());
        }
        message.to_string()
    }
}
