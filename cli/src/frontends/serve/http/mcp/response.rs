//! Writes the messages for one HTTP request as its response: JSON if only a reply comes, and otherwise a stream.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::IntoResponse;
use futures::{FutureExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::job::Job;
use crate::frontends::mcp::relay::Arrival;
use crate::frontends::serve::http::connection::Requests;
use crate::frontends::serve::http::credentials::bearer;
use crate::frontends::serve::http::server::Server;
use crate::support::tokens;

/// After this long without a message, a comment is sent, so that no proxy in between gives up on the response.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// A message for the client.
pub(super) struct Item {
    pub line: String,
    /// For the request's reply: the status that goes with it, and whom to tell that it has been sent.
    pub reply: Option<(StatusCode, oneshot::Sender<Arrival>)>,
}

/// Sends the items until the reply. Returns false if the response ended before that, as it does if the client leaves.
///
/// With `streams_at_once`, the client gets the head without waiting for a first message.
pub(super) async fn send(
    server: &Server,
    job: Job,
    (headers, streams_at_once): (HeaderMap, bool),
    mut items: mpsc::Receiver<Item>,
) -> bool {
    let Job { mut respond, connection, headers: of_request, _held, .. } = job;
    let patience = if streams_at_once { Duration::ZERO } else { KEEP_ALIVE };
    let mut next = tokio::select! {
        next = timeout(patience, items.recv()) => next,
        () = respond.closed() => return false,
    };
    match next {
        Ok(Some(Item { line, reply: Some((status, written)) })) => {
            let response =
                (status, headers, [(CONTENT_TYPE, "application/json")], line).into_response();
            return respond.send(response).map(|()| report(written, connection)).is_ok();
        }
        // The client has cancelled the request, or its server has ended. It is told that no reply will come.
        Ok(None) if !streams_at_once => return false,
        _ => {}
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
        if events.send(Ok(text)).await.is_err() {
            return false;
        }
        if let Some((_, written)) = reply {
            report(written, connection);
            return true;
        }
        next = tokio::select! {
            next = timeout(KEEP_ALIVE, items.recv()) => next,
            () = events.closed() => return false,
        };
    }
}

fn report(written: oneshot::Sender<Arrival>, connection: Requests) {
    let _ = written.send(Arrival::Likely(connection.outlasts_response().boxed_local()));
}
