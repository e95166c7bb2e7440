//! The approver's page on a server, and the routes by which people sign in to it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_boundary::support::lock;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::credentials::{bearer, principal};
use super::limits::{Lane, read_body};
use super::oidc::{self, Attempt};
use super::protocol::status_of;
use super::server::{Server, log};
use super::sessions;
use crate::frontends::serve::replies::{Fault, FaultKind};
use crate::frontends::ui::{self, Page, Visitor};
use crate::support::tokens::{self, Identity, Kind};

const ATTEMPT_COOKIE: &str = "harness-sign-in";
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(10 * 60);

/// Anybody can begin a sign-in, and each makes the server call the provider.
static CALLS_TO_PROVIDER: Semaphore = Semaphore::const_new(16);

#[derive(Clone)]
struct Site {
    server: Arc<Server>,
    /// What the page keeps in memory, for each tenant that somebody is confined to, and for all together.
    pages: Arc<Mutex<HashMap<Option<String>, Arc<Page>>>>,
}

/// The Content-Security-Policy nonce of one response.
#[derive(Clone)]
struct Nonce(String);

/// The page shows an error's text as it is.
struct Refusal(Fault);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (status_of(self.0.kind), self.0.message).into_response()
    }
}

impl<F: Into<Fault>> From<F> for Refusal {
    fn from(fault: F) -> Self {
        Self(fault.into())
    }
}

pub(super) fn routes(server: &Arc<Server>) -> Router {
    let site = Site { server: server.clone(), pages: Arc::default() };
    let api = ui::api_routes()
        .layer(DefaultBodyLimit::disable())
        .route_layer(from_fn_with_state(site.clone(), admit));
    Router::new()
        .route("/", get(front_page))
        .route("/auth/start", get(go_to_provider))
        .route(oidc::CALLBACK, get(come_back))
        .route("/auth/token", post(sign_in_with_token))
        .route("/auth/sign-out", post(sign_out))
        .with_state(site)
        .nest("/api", api)
        .merge(ui::file_routes())
        .layer(from_fn(with_nonce))
}

/// Gives each response a nonce of its own, and the security headers.
async fn with_nonce(mut request: Request, next: Next) -> Result<Response, Refusal> {
    let nonce = tokens::random_secret().map_err(Fault::unavailable)?;
    request.extensions_mut().insert(Nonce(nonce.clone()));
    Ok(ui::with_security_headers(next.run(request).await, &nonce))
}

/// The approver or viewer who has sent a request, by a bearer token or else by their session.
async fn person(server: &Server, headers: &HeaderMap) -> Result<Arc<Identity>, Fault> {
    let person = match bearer(headers) {
        Some(_) => server.tokens.authenticate(headers, &server.gateway()).await?,
        None => sessions::person(server, headers)
            .await?
            .ok_or_else(|| Fault::new(FaultKind::Unauthenticated, "you are not signed in"))?,
    };
    match person.kind {
        Kind::Agent => {
            Err(Fault::forbidden("this page is for people, and that token is an agent's"))
        }
        Kind::Approver | Kind::Viewer => Ok(person),
    }
}

fn refuse_if_forged(server: &Server, headers: &HeaderMap) -> Result<(), Fault> {
    match sessions::is_from_own_page(server, headers) {
        true => Ok(()),
        false => Err(Fault::forbidden("this request does not come from the server's own page")),
    }
}

/// Lets a request through to `/api`, with its visitor attached.
async fn admit(
    State(Site { server, pages }): State<Site>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let person = person(&server, &head.headers).await?;
    let _permit = server.allowances.admit(&person, Lane::Usual)?;
    let is_viewer = person.kind == Kind::Viewer;
    if !matches!(head.method, Method::GET | Method::HEAD) {
        // No browser adds a bearer token to a request by itself.
        if bearer(&head.headers).is_none() {
            refuse_if_forged(&server, &head.headers)?;
        }
        if is_viewer {
            return Err(Fault::forbidden(format!("{} may only view", person.name)).into());
        }
    }
    let (body, _share) =
        read_body(body, server.config.limits.body_bytes, &server.in_flight).await?;
    let open = || {
        Arc::new(Page::on_server(
            server.engine.journal.clone(),
            server.engine.global(),
            person.tenant.clone(),
        ))
    };
    let page = lock(&pages).entry(person.tenant.clone()).or_insert_with(open).clone();
    head.extensions.insert(Visitor { page, person: principal(&person), is_viewer });
    Ok(next.run(Request::from_parts(head, Body::from(body))).await)
}

async fn front_page(
    State(Site { server, .. }): State<Site>,
    Extension(Nonce(nonce)): Extension<Nonce>,
    headers: HeaderMap,
) -> Response {
    match person(&server, &headers).await {
        Ok(_) => ui::main_page(&nonce).into_response(),
        Err(fault) => {
            let problem =
                Some(fault.message.as_str()).filter(|_| fault.kind != FaultKind::Unauthenticated);
            sign_in_page(&server, &nonce, status_of(fault.kind), problem)
        }
    }
}

fn sign_in_page(
    server: &Server,
    nonce: &str,
    status: StatusCode,
    problem: Option<&str>,
) -> Response {
    let facts = json!({"has_provider": server.config.sign_in.is_some(), "problem": problem});
    (status, ui::sign_in_page(nonce, &facts)).into_response()
}

/// The query strings of the two routes that lead to the provider and back.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SignInQuery {
    to: String,
    code: String,
    state: String,
    error: Option<String>,
}

async fn go_to_provider(
    State(Site { server, .. }): State<Site>,
    Extension(Nonce(nonce)): Extension<Nonce>,
    Query(query): Query<SignInQuery>,
) -> Result<Response, Refusal> {
    let settings = server.config.sign_in.as_ref().ok_or_else(no_provider)?;
    let _turn = CALLS_TO_PROVIDER.try_acquire().map_err(|_| too_many_sign_ins())?;
    let secret = || tokens::random_secret().map_err(Fault::unavailable);
    let place = Some(query.to).filter(|place| place.len() <= 1000).unwrap_or_default();
    let attempt = Attempt { state: secret()?, nonce: secret()?, verifier: secret()?, place };
    Ok(match oidc::start(&server, settings, &attempt).await {
        Ok(url) => {
            let kept = BASE64_URL_SAFE_NO_PAD.encode(json!(attempt).to_string());
            let cookie = sessions::set_cookie(&server, ATTEMPT_COOKIE, &kept, TIME_TO_SIGN_IN);
            ([(SET_COOKIE, cookie)], Redirect::to(url.as_str())).into_response()
        }
        Err(why) => {
            log(format_args!("nobody can sign in: {why}"));
            sign_in_page(&server, &nonce, StatusCode::SERVICE_UNAVAILABLE, Some(&why))
        }
    })
}

async fn come_back(
    State(Site { server, .. }): State<Site>,
    Extension(Nonce(nonce)): Extension<Nonce>,
    Query(query): Query<SignInQuery>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let settings = server.config.sign_in.as_ref().ok_or_else(no_provider)?;
    let refused = |why: &str| Ok(sign_in_page(&server, &nonce, StatusCode::FORBIDDEN, Some(why)));
    let kept = sessions::read_cookie(&server, &headers, ATTEMPT_COOKIE)
        .and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
    let attempt = kept.and_then(|kept| serde_json::from_slice::<Attempt>(&kept).ok());
    let Some(attempt) =
        attempt.filter(|it| it.state.as_bytes().ct_eq(query.state.as_bytes()).into())
    else {
        return refused("this sign-in did not begin in this browser, or took too long");
    };
    if let Some(error) = query.error {
        return refused(&format!("the provider has answered {error:.100}"));
    }
    let _turn = CALLS_TO_PROVIDER.try_acquire().map_err(|_| too_many_sign_ins())?;
    let identity = match oidc::complete(&server, settings, &attempt, &query.code).await {
        Ok(identity) => identity,
        Err(why) => {
            log(format_args!("a sign-in was refused: {why}"));
            return refused(&why);
        }
    };
    let session = sessions::begin(&server, identity, None).await.map_err(Fault::unavailable)?;
    let used_up = sessions::set_cookie(&server, ATTEMPT_COOKIE, "", Duration::ZERO);
    // The place only ever becomes the fragment of our own address, so it cannot lead elsewhere.
    let mut url = server.public_url.clone();
    url.set_fragment(Some(&attempt.place));
    Ok((AppendHeaders([(SET_COOKIE, session), (SET_COOKIE, used_up)]), Redirect::to(url.as_str()))
        .into_response())
}

/// Begins a session for the holder of the request's bearer token, which the browser then need not keep.
async fn sign_in_with_token(
    State(Site { server, .. }): State<Site>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    server.tokens.authenticate(&headers, &server.gateway()).await?;
    let person = person(&server, &headers).await?;
    let _permit = server.allowances.admit(&person, Lane::Usual)?;
    let session =
        sessions::begin(&server, (*person).clone(), bearer(&headers).map(tokens::hash)).await;
    Ok(([(SET_COOKIE, session.map_err(Fault::unavailable)?)], Json(json!({}))).into_response())
}

async fn sign_out(
    State(Site { server, .. }): State<Site>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    refuse_if_forged(&server, &headers)?;
    Ok(([(SET_COOKIE, sessions::end(&server, &headers).await?)], Json(json!({}))).into_response())
}

fn no_provider() -> Fault {
    Fault::new(FaultKind::NotFound, "this server has no `[sign_in]`")
}

fn too_many_sign_ins() -> Fault {
    Fault::new(FaultKind::TooMany, "too many people are signing in; try again in a moment")
}
