//! A request to `/mcp/NAME` whose credential has been checked.

use std::collections::BTreeSet;

use agent_boundary::policy::McpEntry;
use axum::Json;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::frontends::serve::http::connection::Requests;
use crate::frontends::serve::in_flight::Share;
use crate::support::mcp::protocol;

pub(in crate::frontends::serve::http) struct Job {
    pub(super) target: Target,
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) connection: Requests,
    pub(super) respond: oneshot::Sender<Response>,
    /// The request counts against its token's and the server's limits until this is dropped.
    pub(super) _held: (OwnedSemaphorePermit, Share),
}

/// Who calls which server. A session only takes requests with the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub name: String,
    pub entry: McpEntry,
    pub agent: String,
    pub roles: BTreeSet<String>,
    pub tenant: String,
    /// The run that the address names.
    pub run: Option<String>,
}

/// Why a request is not passed on: its HTTP status, a JSON-RPC code, and what to do.
pub(super) type Refusal = (StatusCode, i32, String);

impl Job {
    pub(super) fn answer(self, response: impl IntoResponse) {
        let _ = self.respond.send(response.into_response());
    }

    /// `id` is that of the request's message.
    pub(super) fn refuse(self, id: &Value, (status, code, why): Refusal) {
        self.answer((status, Json(protocol::error(id, code, &why))));
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap_or_default())
    }
}
