//! A relay on loopback that cuts the connection during the next payment.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::bank::read_request;

/// Where the cut comes. Each number says how many hundredths of the bytes get through, and leaves out the last one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    InRequest(usize),
    /// The server gets all of the request, and the connection is cut without waiting for it.
    AfterRequest,
    InResponse(usize),
}

impl Cut {
    pub(super) fn every_stage() -> impl Iterator<Item = Self> {
        let in_response = [0, 5, 35, 60, 85, 100].map(Self::InResponse);
        [0, 20, 80, 100]
            .map(Self::InRequest)
            .into_iter()
            .chain([Self::AfterRequest])
            .chain(in_response)
    }
}

pub(super) struct Cutter {
    pub url: String,
    next: Arc<Mutex<Option<Cut>>>,
}

impl Cutter {
    pub(super) fn before(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let target = url.split('/').nth(2).unwrap().to_owned();
        let cutter = Self {
            url: url.replace(&target, &listener.local_addr().unwrap().to_string()),
            next: Arc::default(),
        };
        let next = cutter.next.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, next) = (TcpStream::connect(&target).unwrap(), next.clone());
                thread::spawn(move || carry(&client, &server, &next));
            }
        });
        cutter
    }

    pub(super) fn arm(&self, cut: Cut) {
        assert!(self.next.lock().unwrap().replace(cut).is_none(), "the last cut has not happened");
    }
}

fn carry(mut client: &TcpStream, mut server: &TcpStream, next: &Mutex<Option<Cut>>) {
    let share_of_response = Mutex::new(None);
    let start = |bytes: &[u8], share: usize| bytes[..(bytes.len() - 1) * share / 100].to_vec();
    let (mut requests, sides) = (BufReader::new(client.try_clone().unwrap()), [client, server]);
    let cut = || sides.iter().for_each(|side| drop(side.shutdown(Shutdown::Both)));
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut buffer, mut server) = (vec![0; 1 << 16], sides[1]);
            while let Ok(length @ 1..) = server.read(&mut buffer) {
                if let Some(share) = *share_of_response.lock().unwrap() {
                    let _ = client.write_all(&start(&buffer[..length], share));
                    break;
                }
                let _ = client.write_all(&buffer[..length]);
            }
            cut();
        });
        while let Some((head, body)) = read_request(&mut requests) {
            let stage = next.lock().unwrap().take_if(|_| body.contains("\"pay\""));
            let request = (head + &body).into_bytes();
            if let Some(Cut::InResponse(share)) = stage {
                *share_of_response.lock().unwrap() = Some(share);
            }
            let _ = match stage {
                Some(Cut::InRequest(share)) => server.write_all(&start(&request, share)),
                _ => server.write_all(&request),
            };
            if matches!(stage, Some(Cut::InRequest(_) | Cut::AfterRequest)) {
                break;
            }
        }
        cut();
    });
}
