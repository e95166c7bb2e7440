//! Accepts connections up to their limit, and lets their requests finish when the server stops.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::connection::Requests;
use super::server::{Server, Trouble};
use super::tls::Certificate;

/// How long a client may take over its TLS handshake or a request's head, or stay silent between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HEAD_BYTES: usize = 32 << 10;

/// Returns once the server has been stopped, and every request has had its reply.
pub(super) async fn serve(
    socket: TcpListener,
    mut tls: Option<Certificate>,
    routes: Router,
    server: Arc<Server>,
) {
    // Many systems start a process with room for only 1,024 files.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let room = Arc::new(Semaphore::new(server.config.limits.connections.get() as usize));
    let (connections, mut trouble) =
        (GracefulShutdown::new(), Trouble::about("accepting a connection"));
    loop {
        let accepted = tokio::select! {
            accepted = socket.accept() => accepted,
            () = server.stopping() => break,
        };
        trouble.report(&accepted);
        let Ok((stream, _)) = accepted else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        // Past the limit a connection is closed at once. To answer it would cost what the limit saves.
        let Ok(place) = room.clone().try_acquire_owned() else {
            server.requests.refused_connections.inc();
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (acceptor, routes, watcher) =
            (tls.as_mut().map(Certificate::acceptor), routes.clone(), connections.watcher());
        tokio::spawn(async move {
            match acceptor {
                None => speak_http(stream, routes, watcher).await,
                Some(acceptor) => {
                    if let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, acceptor.accept(stream)).await {
                        speak_http(stream, routes, watcher).await;
                    }
                }
            }
            drop(place);
        });
    }
    drop(socket);
    connections.shutdown().await;
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    watcher: Watcher,
) {
    let (routes, requests) = (TowerToHyperService::new(routes), watch::Sender::new(()));
    let service = service_fn(move |mut request: Request<Incoming>| {
        requests.send_replace(());
        request.extensions_mut().insert(Requests(requests.subscribe()));
        routes.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // An error here is the client's: it has left, was too slow, or did not speak HTTP.
    let _ = watcher.watch(connection).await;
}
