//! Which route goes where, and `/healthz`.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::op_table::OPS;
use super::server::Server;
use super::{mcp, metrics, openapi, page, protocol};
use crate::frontends::serve::replies::{Fault, FaultKind};

pub(super) fn all(server: &Arc<Server>, mcp_host: UnboundedSender<mcp::Job>) -> Router {
    let mut routes = Router::new();
    for row in OPS {
        let handle = move |State(server), headers: HeaderMap, body: Body| {
            protocol::handle(server, row, headers, body)
        };
        routes = routes.route(&format!("/v1/{}", row.name), post(handle));
    }
    routes
        .route(mcp::ROUTE, mcp::route(mcp_host))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics::scrape))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .with_state(server.clone())
        .merge(page::routes(server))
        .fallback(async || {
            Fault::new(FaultKind::NotFound, "there is no such route; /openapi.json lists them")
        })
        .layer(from_fn_with_state(server.clone(), measure))
}

/// Whether the server can decide calls. Anybody may ask, so the reply quotes neither a mistake in the policy
/// nor one of the journal. The server's log has both.
async fn health(State(server): State<Arc<Server>>) -> (StatusCode, Json<Value>) {
    let policy = match server.engine.current() {
        Ok(loaded) if loaded.policy.only_observes() => Ok("observing"),
        Ok(_) => Ok("ok"),
        Err(_) => Err("broken, so every call is refused"),
    };
    let journal = server
        .tokens
        .check_journal(&server.gateway())
        .await
        .map(|()| "ok")
        .map_err(|_| "unavailable");
    let (code, status) = match policy.and(journal) {
        _ if server.is_stopping() => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Ok(_) => (StatusCode::OK, "ok"),
    };
    let [policy, journal] = [policy, journal].map(|state| state.unwrap_or_else(|why| why));
    (code, Json(json!({"status": status, "policy": policy, "journal": journal})))
}

async fn measure(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    // The route's pattern is taken, and not the path, of which a stranger could send any number.
    let (route, started) = (request.extensions().get::<MatchedPath>().cloned(), Instant::now());
    let response = next.run(request).await;
    let route =
        route.as_ref().map(MatchedPath::as_str).filter(|route| !route.starts_with("/assets/"));
    server.requests.count(route.unwrap_or("other"), response.status(), started.elapsed());
    response
}
