//! Writes the messages for one HTTP request as its response: JSON if only a reply comes, and otherwise a stream.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::response::IntoResponse;
use futures::stream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::job::Job;
use crate::frontends::serve::http::connection::Requests;
use crate::frontends::serve::http::credentials::bearer;
use crate::frontends::serve::http::server::Server;
use crate::support::mcp::protocol::SESSION_HEADER;
use crate::support::tokens;

/// After this long without a message, a comment is sent, so that no proxy in between gives up on the response.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// A client that reads nothing of a stream for this long counts as gone.
const TIME_TO_READ: Duration = Duration::from_secs(30);

/// A message for the client.
pub(super) struct Item {
    pub line: String,
    /// For the request's reply: the status that goes with it, and who gets its connection once it has been sent.
    pub reply: Option<(StatusCode, oneshot::Sender<Requests>)>,
}

/// Sends the items until the reply. Returns false if the response ended before that, as it does if the client leaves.
///
/// `session` is the id to give a client that has just begun one.
pub(super) async fn send(
    server: &Server,
    job: Job,
    session: Option<HeaderValue>,
    mut items: mpsc::Receiver<Item>,
) -> bool {
    let Job { mut respond, connection, method, headers: of_request, _held, .. } = job;
    let headers =
        HeaderMap::from_iter(session.map(|id| (HeaderName::from_static(SESSION_HEADER), id)));
    // A GET has no reply, so its stream begins at once.
    let patience = if method == Method::GET { Duration::ZERO } else { KEEP_ALIVE };
    let mut next = tokio::select! {
        next = timeout(patience, items.recv()) => next,
        () = respond.closed() => return false,
    };
    if let Ok(Some(Item { line, reply: Some((status, sent)) })) = next {
        let response =
            (status, headers, [(CONTENT_TYPE, "application/json")], line).into_response();
        return respond.send(response).map(|()| sent.send(connection)).is_ok();
    }
    let (events, mut queue) = mpsc::channel::<Result<String, Infallible>>(1);
    let body = Body::from_stream(stream::poll_fn(move |context| queue.poll_recv(context)));
    let of_stream = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    let _ = respond.send((headers, of_stream, body).into_response());
    let token = tokens::hash(bearer(&of_request).unwrap_or_default());
    loop {
        // A stream may stay open for days, and must not outlive its token.
        if matches!(server.tokens.holder_of(&token, &server.gateway()).await, Ok(None)) {
            return false;
        }
        let (text, reply) = match next {
            Ok(Some(Item { line, reply })) => (format!("event: message\ndata: {line}\n\n"), reply),
            Ok(None) => return false,
            Err(_) => (":\n\n".into(), None),
        };
        if events.send_timeout(Ok(text), TIME_TO_READ).await.is_err() {
            return false;
        }
        if let Some((_, sent)) = reply {
            let _ = sent.send(connection);
            return true;
        }
        next = tokio::select! {
            next = timeout(KEEP_ALIVE, items.recv()) => next,
            () = events.closed() => return false,
        };
    }
}
