//! Carries news between the processes that share a SQLite journal.
//!
//! A process with a waiting caller binds a datagram socket in the folder `JOURNAL-owners`. A step that
//! has news sends it to every such socket. Whatever fails here only makes a waiter hear later.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use super::owners::private_folder;
use crate::gateway::journal::news::News;
use crate::gateway::journal::random;

const PREFIX: &str = "bell-";
/// A topic has at most 16 bytes, so this many fit into the smallest datagram that systems allow.
const TOPICS_PER_DATAGRAM: usize = 100;

/// Passes on what arrives at this process's socket, until it is dropped.
pub(super) struct Doorbell {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Doorbell {
    pub fn install(folder: &Path, news: Arc<News>) -> io::Result<Self> {
        private_folder(folder)?;
        let name = format!("{PREFIX}{:.8}", random().map_err(io::Error::other)?);
        let socket = UnixDatagram::bind(Folder::open(folder)?.path.join(&name))?;
        let (own, doorbell) = (socket.try_clone(), Self { socket, path: folder.join(name) });
        let (own, mut buffer) = (own?, [0; 2048]);
        news.set_hears_others(true);
        thread::Builder::new().name("agent-boundary news".into()).spawn(move || {
            loop {
                match own.recv(&mut buffer) {
                    Ok(length @ 1..) => {
                        let topics = String::from_utf8_lossy(buffer.split_at(length).0);
                        topics.lines().for_each(|topic| news.publish(topic));
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => return news.set_hears_others(false),
                }
            }
        })?;
        Ok(doorbell)
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = fs::remove_file(&self.path);
    }
}

/// Sends these topics to every process that listens, without waiting for any.
pub(super) fn ring(folder: &Path, topics: &[String]) -> io::Result<()> {
    let (short, socket) = (Folder::open(folder)?, UnixDatagram::unbound()?);
    socket.set_nonblocking(true)?;
    let names = fs::read_dir(folder)?.flatten().map(|entry| entry.file_name());
    for name in names.filter(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        let send =
            |some: &[String]| socket.send_to(some.join("\n").as_bytes(), short.path.join(&name));
        let sent = topics.chunks(TOPICS_PER_DATAGRAM).try_for_each(|some| send(some).map(drop));
        // A process that was killed leaves its socket behind.
        if sent.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            let _ = fs::remove_file(folder.join(&name));
        }
    }
    Ok(())
}

/// A socket's path may only have about a hundred bytes. Linux has a short path for every open folder.
struct Folder {
    path: PathBuf,
    _open: File,
}

impl Folder {
    fn open(folder: &Path) -> io::Result<Self> {
        let open = File::open(folder)?;
        let short = format!("/proc/self/fd/{}", open.as_raw_fd());
        let path = if cfg!(target_os = "linux") { short.into() } else { folder.into() };
        Ok(Self { path, _open: open })
    }
}
