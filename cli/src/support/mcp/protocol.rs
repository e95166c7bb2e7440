//! The names and numbers of MCP that its transports need.
//!
//! The protocol has two eras. A *legacy* revision, up to 2025-11-25, begins with `initialize` and has sessions. A
//! *modern* one has neither, and each request carries the version and the client's capabilities.

use std::time::Duration;

use serde_json::{Value, json};

pub(crate) const MODERN_VERSION: &str = "2026-07-28";
/// The latest comes first.
pub(crate) const LEGACY_VERSIONS: [&str; 4] =
    ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// The keys of `_meta` in the modern era.
pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub(crate) const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub(crate) const SESSION_HEADER: &str = "mcp-session-id";
pub(crate) const VERSION_HEADER: &str = "mcp-protocol-version";

pub(crate) const CANCELLED: &str = "notifications/cancelled";
pub(crate) const INITIALIZED: &str = "notifications/initialized";
pub(crate) const LISTEN: &str = "subscriptions/listen";

/// For how long a server may still log or ask about a request that it has been told to cancel.
pub(crate) const TIME_TO_CANCEL: Duration = Duration::from_secs(60);

pub(crate) const INVALID_REQUEST: i32 = -32600;
#[cfg(feature = "server")]
pub(crate) const UNKNOWN_METHOD: i32 = -32601;
pub(crate) const INVALID_PARAMS: i32 = -32602;
pub(crate) const INTERNAL_ERROR: i32 = -32603;
pub(crate) const HEADER_MISMATCH: i32 = -32020;
pub(crate) const UNSUPPORTED_VERSION: i32 = -32022;
/// Our own code for a request that the server has certainly not acted on.
pub(crate) const NOT_SENT: i32 = -31002;
pub(crate) use agent_boundary::agent::LOST_REPLY;

/// Whether only a modern server replies with this code.
pub(crate) fn is_modern_error(code: i32) -> bool {
    (UNSUPPORTED_VERSION..=HEADER_MISMATCH).contains(&code)
}

/// The message's method. It is empty for a reply.
pub(crate) fn method(message: &Value) -> &str {
    message.get("method").and_then(Value::as_str).unwrap_or_default()
}

/// A key of the `_meta` in the message's `params`.
pub(crate) fn meta<'a>(message: &'a Value, key: &str) -> Option<&'a Value> {
    message.pointer("/params/_meta")?.get(key)
}

pub(crate) fn error_code(reply: &Value) -> Option<i32> {
    reply.pointer("/error/code")?.as_i64()?.try_into().ok()
}

pub(crate) fn error(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

pub(crate) fn result(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

pub(crate) fn request(id: &Value, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

pub(crate) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

/// The notification that cancels the request with this id.
pub(crate) fn cancellation(id: &Value) -> Value {
    notification(CANCELLED, json!({"requestId": id}))
}

/// How this program names itself to a server.
pub(crate) fn own_name() -> Value {
    json!({"name": "harness", "version": env!("CARGO_PKG_VERSION")})
}
