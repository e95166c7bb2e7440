//! As much of an HTTP server as the sentinel needs: on loopback, a thread and a request per connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

const MAX_REQUEST_BYTES: u64 = 16 << 20;

/// A status, a content type and a body.
pub(super) type Response = (u16, &'static str, String);

/// It stops listening when it is dropped.
pub(super) struct Server {
    pub(super) address: SocketAddr,
    closed: Arc<AtomicBool>,
}

impl Server {
    /// `answer` gets each request's path and body.
    pub(super) fn start(
        answer: impl Fn(&str, &str) -> Response + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Self { address: listener.local_addr()?, closed: Arc::default() };
        let (answer, closed) = (Arc::new(answer), server.closed.clone());
        thread::Builder::new().spawn(move || {
            for client in listener.incoming().take_while(|_| !closed.load(SeqCst)).flatten() {
                let answer = answer.clone();
                let _ = thread::Builder::new().spawn(move || serve(&client, &*answer));
            }
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closed.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut client: &TcpStream, answer: &dyn Fn(&str, &str) -> Response) -> io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(30)))?;
    let (mut input, mut head) = (BufReader::new(client.take(MAX_REQUEST_BYTES)), Vec::new());
    while !head.ends_with(b"\r\n\r\n") && input.read_until(b'\n', &mut head)? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let length = request.headers.iter().find(|h| h.name.eq_ignore_ascii_case("content-length"));
    let length = length.and_then(|header| str::from_utf8(header.value).ok()?.trim().parse().ok());
    let (status, kind, body) = match length {
        Some(length) if length >= MAX_REQUEST_BYTES => {
            (413, "text/plain", "it is too large".into())
        }
        Some(length) => {
            answer(request.path.unwrap_or_default(), &io::read_to_string(input.take(length))?)
        }
        None => (411, "text/plain", "send a POST with a content-length".into()),
    };
    let length = body.len();
    let head = format!("content-type: {kind}\r\ncontent-length: {length}\r\nconnection: close");
    client.write_all(format!("HTTP/1.1 {status} Sentinel\r\n{head}\r\n\r\n{body}").as_bytes())
}
