//! Checks a modern request, and keeps its ids apart from those of other clients.
//!
//! All stateless clients of one token share a relay, and each of them counts its ids from one.

use axum::http::StatusCode;
use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::job::{Job, Refusal};
use crate::support::mcp::mirrored::{self, Marked};
use crate::support::mcp::protocol::{
    self, CAPABILITIES, HEADER_MISMATCH, INVALID_PARAMS, INVALID_REQUEST, LEGACY_VERSIONS,
    UNKNOWN_METHOD, VERSION, VERSION_HEADER,
};

/// These would change a session, which the other clients share.
const LEGACY_METHODS: [&str; 5] =
    ["initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"];

/// Whether a request without a session is of the modern era.
pub(super) fn is_meant(job: &Job, message: &Value) -> bool {
    protocol::meta(message, VERSION).is_some()
        || job.header(VERSION_HEADER).is_some_and(|it| !LEGACY_VERSIONS.contains(&it))
}

/// `marked` has the arguments of the request's tool that must be in headers too.
pub(super) fn check(job: &Job, request: &Value, marked: &Marked) -> Result<(), Refusal> {
    let has =
        |key, is_right: fn(&Value) -> bool| protocol::meta(request, key).is_some_and(is_right);
    if !has(VERSION, Value::is_string) || !has(CAPABILITIES, Value::is_object) {
        return Err((
            StatusCode::BAD_REQUEST,
            INVALID_PARAMS,
            format!("`params._meta` needs `{VERSION}` and `{CAPABILITIES}`"),
        ));
    }
    if let Some(name) = mirrored::mismatch(&job.headers, request, marked) {
        return Err((
            StatusCode::BAD_REQUEST,
            HEADER_MISMATCH,
            format!("the header {name} must say what the body does"),
        ));
    }
    if LEGACY_METHODS.contains(&protocol::method(request)) {
        return Err((
            StatusCode::NOT_FOUND,
            UNKNOWN_METHOD,
            "this version of the protocol has no such method".into(),
        ));
    }
    Ok(())
}

/// The HTTP status that goes with a modern reply of this error code.
pub(super) fn status_of(code: i32) -> StatusCode {
    match code {
        UNKNOWN_METHOD => StatusCode::NOT_FOUND,
        _ if code == INVALID_REQUEST || protocol::is_modern_error(code) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

/// The JSON text with another value at this path of keys. `None` if it has none there. All other values keep their
/// text, so a large number is not rounded, and a large result is not parsed.
pub(super) fn replaced(json: &str, path: &[&str], value: &Value) -> Option<String> {
    let Some((key, rest)) = path.split_first() else { return Some(value.to_string()) };
    let mut members: IndexMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let inner = RawValue::from_string(replaced(members.get(*key)?.get(), rest, value)?).ok()?;
    members.insert((*key).into(), &inner);
    Some(Box::<str>::from(to_raw_value(&members).ok()?).into())
}
