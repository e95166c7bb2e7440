//! Keeps other users, programs and web pages away from the approver's page.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::assets;

/// What a request is checked against.
pub(super) struct Access {
    /// The secret in the address that `harness ui` prints.
    pub(super) token: String,
    pub(super) port: u16,
    /// The Content-Security-Policy nonce of the page's own script and style. Injected markup lacks it, and
    /// so cannot run.
    pub(super) nonce: String,
}

/// Middleware that refuses a request unless it passes the checks, and adds security headers to every response.
pub(super) async fn admit(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let response = match access.refusal(&request) {
        Some((StatusCode::UNAUTHORIZED, _)) if request.uri().path() == "/" => {
            (StatusCode::UNAUTHORIZED, assets::locked_page(&access.nonce)).into_response()
        }
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    with_security_headers(response, &access.nonce)
}

/// Adds the headers that let only the page's own script run, and keep other sites from framing it.
pub(crate) fn with_security_headers(mut response: Response, nonce: &str) -> Response {
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
        nonce
    );
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy.as_str()),
        // A site that opens the page keeps no handle on it, by which it could switch to another call.
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let valid = |(name, value)| Some((name, HeaderValue::from_str(value).ok()?));
    response.headers_mut().extend(headers.into_iter().filter_map(valid));
    response
}

impl Access {
    /// The response that refuses this request, or `None` if it may be served.
    fn refusal(&self, request: &Request) -> Option<(StatusCode, &'static str)> {
        let header =
            |name: HeaderName| Some(request.headers().get(name)?.to_str().unwrap_or_default());
        // A foreign site can point its own DNS name at 127.0.0.1 (DNS rebinding). Its requests then have that
        // name in `Host`, so only our own two names are accepted.
        let host = header(header::HOST).unwrap_or_default();
        let is_own =
            ["127.0.0.1", "localhost"].iter().any(|name| host == format!("{name}:{}", self.port));
        if !is_own
            || header(header::ORIGIN).is_some_and(|origin| origin != format!("http://{host}"))
        {
            return Some((StatusCode::FORBIDDEN, "This page only answers at its own address.\n"));
        }
        // The token is not kept in a cookie, because a browser sends a cookie to every port of 127.0.0.1.
        let token = match request.uri().path() {
            "/" => request.uri().query().and_then(|query| query.strip_prefix("token=")),
            path if path.starts_with(assets::PREFIX) => return None,
            _ => header(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")),
        };
        let fits: bool = token.unwrap_or_default().as_bytes().ct_eq(self.token.as_bytes()).into();
        (!fits)
            .then_some((StatusCode::UNAUTHORIZED, "Open the address that `harness ui` printed.\n"))
    }
}
