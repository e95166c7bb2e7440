//! `POST /v1/OP`: reads a request, has it carried out, and writes its reply.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};

use super::calls::{self, Called};
use super::limits::Lane;
use super::op_table::OpRow;
use super::server::Server;
use super::{authority, hooks, limits};
use crate::frontends::hook::hosts::Host;
use crate::frontends::serve::in_flight;
use crate::frontends::serve::ops;
use crate::frontends::serve::replies::{Fault, FaultKind};
use crate::frontends::serve::wire::{Op, Request};
use crate::support::observing::NOTICE;
use crate::support::provenance_use::ProvenanceUse;
use crate::support::tokens::Identity;

/// What stands around the body of a reply.
#[derive(Clone, Copy, Default)]
struct Envelope {
    id: Option<u64>,
    warns_of_observing: bool,
}

pub(super) async fn handle(
    server: Arc<Server>,
    row: &'static OpRow,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Fault> {
    let caller = server.tokens.authenticate(&headers, &server.gateway()).await?;
    let mut permit = server.allowances.admit(&caller, row.lane())?;
    authority::check_kind(&caller, row)?;
    let (bytes, share_of_body) =
        limits::read_body(body, server.config.limits.body_bytes, &server.in_flight).await?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    // serde would also read a list as a struct, key by key.
    if !text.is_empty() && !text.starts_with(b"{") {
        return Err(Fault::invalid("the body must be a JSON object"));
    }
    let mut request = Request::parse(if text.is_empty() { b"{}" } else { text }, Some(row.op))
        .map_err(Fault::invalid)?;
    drop((bytes, share_of_body));
    let share = server.in_flight.add(request.weight);
    if !share.fits() {
        return Err(in_flight::no_room());
    }
    if row.op == Op::Call && request.wait_ms.is_some_and(|wait| wait > 0) {
        match server.allowances.admit(&caller, Lane::Waiting) {
            Ok(to_wait) => permit = to_wait,
            // The call is still decided. Its client asks again if it wants to go on waiting.
            Err(_) => request.wait_ms = None,
        }
    }
    let work = async move {
        let _held = (permit, share);
        let id = request.id;
        let carried_out = carry_out(&server, row, (&caller, &headers), request).await;
        carried_out.unwrap_or_else(|fault| Envelope { id, ..Envelope::default() }.fault(&fault))
    };
    // If its client leaves, a `call` is dropped, which gives up its claim. Any other op is seen through, so
    // that a result which has arrived is recorded.
    match row.op {
        Op::Call => Ok(work.await),
        _ => tokio::spawn(work)
            .await
            .map_err(|_| Fault::unavailable("the server failed while it handled this request")),
    }
}

async fn carry_out(
    server: &Server,
    row: &OpRow,
    (caller, headers): (&Identity, &HeaderMap),
    mut request: Request,
) -> Result<Response, Fault> {
    if request.op.is_some_and(|op| op != row.op) {
        return Err(Fault::invalid(format!("`op` must be `{}`, as the route says", row.name)));
    }
    authority::confine(&mut request, caller)?;
    let id = request.id;
    // This is read after the op, which may have found the policy edited.
    let envelope =
        || Envelope { id, warns_of_observing: server.engine.last_loaded().policy.only_observes() };
    let body = match row.op {
        Op::Call => {
            return Ok(match calls::call(server, request, headers).await? {
                Called::Go(go) => {
                    envelope().reply(StatusCode::OK, "go", &calls::go_reply(server, &go))
                }
                Called::Ended(ending) => envelope().reply(StatusCode::OK, "ok", &ending),
            });
        }
        Op::Finish => {
            let ending = calls::finish(server, request).await?;
            return Ok(envelope().reply(StatusCode::OK, "ok", &ending));
        }
        Op::Hello => ops::Body::Value(hello(server, caller, &request)?),
        Op::Commit => ops::Body::Value(calls::commit(server, &request).await?),
        Op::Renew => ops::Body::Value(calls::renew(server, &request).await?),
        Op::Abandon => ops::Body::Value(calls::abandon(server, &request).await?),
        Op::Release => ops::Body::Value(hooks::release(server, request).await?),
        Op::Report => ops::Body::Value(hooks::report(server, request).await?),
        op => server.engine.handle(op, request).await?,
    };
    Ok(envelope().reply(StatusCode::OK, "ok", &body))
}

/// Beside the version, says whom the token stands for, and what a hook needs to report under this policy.
fn hello(server: &Server, caller: &Identity, request: &Request) -> Result<Value, Fault> {
    let mut reply = ops::hello(request)?;
    let Identity { name, kind, roles, tenant, .. } = caller;
    let current = server.engine.current();
    let loaded = server.engine.last_loaded();
    let problem = current.err().map(|fault| fault.message).or(loaded.for_hooks.clone().err());
    let described = Host::ALL.into_iter().filter(|host| host.is_described_by(&loaded.policy));
    let hosts = Vec::from_iter(described.map(Host::name));
    let more = [
        ("token".into(), json!({"name": name, "as": kind, "roles": roles, "tenant": tenant})),
        ("hooks".into(), json!({"hosts": hosts, "problem": problem})),
        ("provenance".into(), json!(ProvenanceUse::of(&loaded.policy))),
    ];
    reply.as_object_mut().into_iter().for_each(|fields| fields.extend(more.clone()));
    Ok(reply)
}

impl Envelope {
    fn reply(self, status: StatusCode, key: &str, body: &impl Serialize) -> Response {
        // The body is written straight into the reply, so that a large one is not copied.
        let mut text = self
            .id
            .map_or_else(|| format!("{{\"{key}\":"), |id| format!("{{\"id\":{id},\"{key}\":"))
            .into_bytes();
        if serde_json::to_writer(&mut text, body).is_err() {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        if self.warns_of_observing {
            text.extend(format!(",\"warning\":{}", json!(NOTICE)).bytes());
        }
        text.push(b'}');
        (status, [(CONTENT_TYPE, "application/json")], text).into_response()
    }

    fn fault(self, fault: &Fault) -> Response {
        let mut response = self.reply(status_of(fault.kind), "error", fault);
        response.headers_mut().extend(match fault.kind {
            FaultKind::Unauthenticated => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            FaultKind::TooMany | FaultKind::Unavailable => {
                Some((RETRY_AFTER, HeaderValue::from_static("1")))
            }
            _ => None,
        });
        response
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        Envelope::default().fault(&self)
    }
}

pub(super) fn status_of(kind: FaultKind) -> StatusCode {
    match kind {
        FaultKind::Invalid => StatusCode::BAD_REQUEST,
        FaultKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        FaultKind::Forbidden => StatusCode::FORBIDDEN,
        FaultKind::NotFound => StatusCode::NOT_FOUND,
        FaultKind::Refused => StatusCode::CONFLICT,
        FaultKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        FaultKind::TooMany => StatusCode::TOO_MANY_REQUESTS,
        FaultKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}
