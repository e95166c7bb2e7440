//! `/mcp/NAME`: offers each `[servers.NAME]` of the policy over Streamable HTTP, to clients with an agent's token.
//!
//! The calls go through [the proxy's relay](crate::frontends::mcp). That is not `Send`, so all relays live on one
//! thread, and this file only checks a request's credential and hands it over. Nothing of the request but its
//! message goes to the server behind, so neither does the token.
//!
//! - [`host`]: that thread. It finds or begins the session that a request belongs to.
//! - [`session`]: one relay and its server, and which response each of their messages goes into.
//! - [`response`]: one response, as JSON or as a stream, and whether it arrived.
//! - [`stateless`]: checks a modern request, and keeps its ids apart from those of other clients.
//! - [`job`]: a request, as it is handed over.

mod host;
mod job;
mod response;
mod session;
mod stateless;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Extension, Path, RawQuery, State};
use axum::http::header::ORIGIN;
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use tokio::sync::{mpsc, oneshot};
use url::{Url, form_urlencoded};

use super::connection::Requests;
use super::limits::{self, Lane};
use super::server::{Server, log};
use crate::frontends::serve::replies::{Fault, FaultKind};
use crate::support::http::is_loopback;
use crate::support::mcp::address::Address;
use crate::support::tokens::Kind;
pub(super) use host::start;
pub(super) use job::Job;

pub(super) const ROUTE: &str = "/mcp/{name}";

pub(super) fn route(host: mpsc::UnboundedSender<Job>) -> MethodRouter<Arc<Server>> {
    get(handle).post(handle).delete(handle).layer(Extension(host))
}

/// Logs the address of each MCP server, and what would keep it from working.
pub(super) fn announce(server: &Server) {
    for (name, entry) in server.engine.last_loaded().policy.servers() {
        let unset = entry.env.iter().find(|name| std::env::var_os(name).is_none());
        let problem = Address::of(&entry)
            .err()
            .map(|it| it.to_string())
            .or(unset.map(|name| format!("{name} is not set")));
        let problem = problem.map(|why| format!("; warning: {why}")).unwrap_or_default();
        log(format_args!("[servers.{name}] is at {}mcp/{name}{problem}", server.public_url));
    }
}

async fn handle(
    State(server): State<Arc<Server>>,
    (Path(name), RawQuery(query)): (Path<String>, RawQuery),
    (Extension(host), Extension(connection)): (
        Extension<mpsc::UnboundedSender<Job>>,
        Extension<Requests>,
    ),
    (method, headers): (Method, HeaderMap),
    body: Body,
) -> Result<Response, Fault> {
    refuse_other_origin(&headers, &server.public_url)?;
    let caller = server.tokens.authenticate(&headers, &server.gateway()).await?;
    let permit = server.allowances.admit(&caller, Lane::Waiting)?;
    if caller.kind != Kind::Agent {
        return Err(Fault::forbidden(format!(
            "an MCP client needs an agent's token, and {} is a person's",
            caller.name
        )));
    }
    // While the policy has a mistake, its last servers stay, and the relay refuses each call with that mistake.
    let loaded = server.engine.current_or_last();
    let entry = loaded.policy.servers().find(|(own, _)| *own == name).map(|(_, entry)| entry);
    let entry = entry.ok_or_else(|| {
        Fault::new(FaultKind::NotFound, format!("the policy has no [servers.{name:.100}]"))
    })?;
    let (mut run, mut tenant) = (None, None);
    for (key, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        let is_plain = (1..=200).contains(&value.len()) && !value.contains(char::is_control);
        match &*key {
            "run" if is_plain => run = Some(value.into_owned()),
            "tenant" if is_plain => tenant = Some(value.into_owned()),
            _ => {
                return Err(Fault::invalid(
                    "the address takes only `run` and `tenant`, each of up to 200 bytes",
                ));
            }
        }
    }
    if caller.tenant.is_some() && tenant.is_some() && tenant != caller.tenant {
        return Err(Fault::forbidden(format!(
            "the token of {} is for one tenant alone",
            caller.name
        )));
    }
    let (body, share) =
        limits::read_body(body, server.config.limits.body_bytes, &server.in_flight).await?;
    let (respond, response) = oneshot::channel();
    let tenant = caller.tenant.clone().or(tenant).unwrap_or_default();
    let target = job::Target {
        name,
        entry,
        agent: caller.name.clone(),
        roles: caller.roles.clone(),
        tenant,
        run,
    };
    let _ = host.send(Job {
        target,
        method,
        headers,
        body,
        connection,
        respond,
        _held: (permit, share),
    });
    response
        .await
        .map_err(|_| Fault::unavailable("the MCP server has ended, or this server is stopping"))
}

/// A page in a browser must not reach a server on its user's own machine or network.
fn refuse_other_origin(headers: &HeaderMap, own: &Url) -> Result<(), Fault> {
    let is_own =
        |origin: Url| origin.origin() == own.origin() || is_loopback(&origin) && is_loopback(own);
    match headers
        .get(ORIGIN)
        .map(|origin| Url::parse(origin.to_str().unwrap_or_default()).is_ok_and(is_own))
    {
        Some(false) => Err(Fault::forbidden("a page of another origin may not call this server")),
        _ => Ok(()),
    }
}
