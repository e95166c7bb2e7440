//! A relay on loopback that puts the Postgres server 2 ms away, and counts round trips.
//!
//! It holds back each reply, and passes requests on at once. It uses plain threads, because the
//! timers of an async runtime round up to a millisecond.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::server;

const DELAY: Duration = Duration::from_millis(2);

/// Its listener lives until the program ends, and uses no processor time while it is idle.
pub struct Relay {
    port: u16,
    trips: Arc<AtomicU64>,
}

impl Relay {
    pub fn start() -> Self {
        Self::with_delay(DELAY)
    }

    pub fn with_delay(delay: Duration) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), trips: Arc::default() };
        let trips = relay.trips.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                let trips = trips.clone();
                thread::spawn(move || serve(&client.unwrap(), &trips, delay));
            }
        });
        relay
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The round trips so far, on all connections. One begins whenever a client sends after it has
    /// been given a reply. So requests that are pipelined count as one.
    pub fn trips(&self) -> u64 {
        self.trips.load(SeqCst)
    }
}

fn serve(client: &TcpStream, trips: &AtomicU64, delay: Duration) {
    let server = &TcpStream::connect((Ipv4Addr::LOCALHOST, server::port())).unwrap();
    client.set_nodelay(true).and_then(|()| server.set_nodelay(true)).unwrap();
    let has_reply = &AtomicBool::new(true);
    // An error only means that one side has gone, and the other side is then told so.
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = pass_requests(client, server, has_reply, trips);
            let _ = server.shutdown(Shutdown::Write);
        });
        let _ = delay_replies(server, client, has_reply, delay);
        let _ = client.shutdown(Shutdown::Both);
    });
}

fn pass_requests(
    mut client: &TcpStream,
    mut server: &TcpStream,
    has_reply: &AtomicBool,
    trips: &AtomicU64,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = client.read(&mut buffer)? {
        if has_reply.swap(false, SeqCst) {
            trips.fetch_add(1, SeqCst);
        }
        server.write_all(&buffer[..length])?;
    }
    Ok(())
}

/// Goes on reading while a piece is held back. Otherwise a reply that comes in two pieces would be
/// delayed twice.
fn delay_replies(
    mut server: &TcpStream,
    mut client: &TcpStream,
    has_reply: &AtomicBool,
    delay: Duration,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    let mut held: VecDeque<(Instant, Vec<u8>)> = VecDeque::new();
    loop {
        while let Some((_, piece)) = held.pop_front_if(|(due, _)| *due <= Instant::now()) {
            has_reply.store(true, SeqCst);
            client.write_all(&piece)?;
        }
        if let Some((due, _)) = held.front() {
            let left = due.saturating_duration_since(Instant::now()).try_into().unwrap();
            if poll(&mut [PollFd::new(server, PollFlags::IN)], Some(&left))? == 0 {
                continue;
            }
        }
        match server.read(&mut buffer)? {
            0 => return held.iter().try_for_each(|(_, piece)| client.write_all(piece)),
            length => held.push_back((Instant::now() + delay, buffer[..length].to_vec())),
        }
    }
}
