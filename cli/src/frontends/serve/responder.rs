//! Reads one line of stdin as a request, and writes its replies to stdout.

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use agent_boundary::support::lines::Line;
use serde::Serialize;
use serde_json::{Value, json};

use super::replies::Fault;
use super::wire::{Op, Request};
use crate::support::observing::NOTICE;

/// Whether the next reply must say that the policy only observes. Like stdout, it belongs to the process.
static MUST_WARN: AtomicBool = AtomicBool::new(false);

/// Gives the next reply the key `warning`. A line of its own could confuse a client that expects replies.
pub(super) fn warn_of_observing() {
    MUST_WARN.store(true, SeqCst);
}

/// Sends the replies to one request, and makes sure that there is exactly one last reply. If it is dropped
/// before that, it sends an error.
pub(super) struct Responder {
    /// `None` if the request was so broken that its id is not known.
    id: Option<u64>,
    has_replied: bool,
}

/// Parses a line into its id, its op and the whole request. `Err` has a responder for the broken request,
/// and the reason to send.
pub(super) fn parse(line: Line) -> Result<(u64, Op, Request), (Responder, String)> {
    let text = line.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line.bytes);
    let parsed = match line.is_too_long {
        true => Err("the line is larger than the limit of 64 MiB".into()),
        false => Request::parse(text, None).and_then(|request| {
            Ok((
                request.id.ok_or("missing field `id`")?,
                request.op.ok_or("missing field `op`")?,
                request,
            ))
        }),
    };
    parsed.map_err(|why| (Responder { id: leading_id(text), has_replied: false }, why))
}

/// The `id` of a line that cannot be parsed, if `id` is its first key.
fn leading_id(line: &[u8]) -> Option<u64> {
    let start = line.split(|byte| matches!(byte, b',' | b'}')).next()?;
    serde_json::from_slice::<Value>(&[start, b"}"].concat()).ok()?.get("id")?.as_u64()
}

impl Responder {
    pub(super) fn new(id: u64) -> Self {
        Self { id: Some(id), has_replied: false }
    }

    pub(super) fn reply(self, answer: Result<Value, Fault>) {
        match answer {
            Ok(answer) => self.last("ok", &answer),
            Err(fault) => self.last("error", &fault),
        }
    }

    /// Sends the request's last reply, as `{"id": …, KEY: BODY}`.
    pub(super) fn last(mut self, key: &str, body: &impl Serialize) {
        self.send(key, body);
        self.has_replied = true;
    }

    /// Ends the request without a reply, as `finish` and `abandon` do.
    pub(super) fn dismiss(mut self) {
        self.has_replied = true;
    }

    /// Writes one reply. A failed write is ignored: it means that the client is gone, and the engine will
    /// exit when it reaches the end of its input.
    pub(super) fn send(&self, key: &str, body: &impl Serialize) {
        // The body is written piece by piece, so that a large one is not copied.
        let write = || -> io::Result<()> {
            let mut out = BufWriter::new(io::stdout().lock());
            write!(out, "{{\"id\":{},\"{key}\":", json!(self.id))?;
            serde_json::to_writer(&mut out, body)?;
            if MUST_WARN.swap(false, SeqCst) {
                write!(out, ",\"warning\":{}", json!(NOTICE))?;
            }
            out.write_all(b"}\n")?;
            out.flush()
        };
        let _ = write();
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if !self.has_replied {
            self.send("error", &Fault::refused("the call has ended"));
        }
    }
}
