//! Reads and writes JSON-RPC messages, one on each line.
//!
//! A message is refused if it is too large, or if the proxy and the server could read it differently,
//! as with two `method` keys.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt};

use super::outline;
use crate::support::async_lines::next_line;

/// The top-level keys of a message.
pub(super) type Fields = Map<String, Value>;

pub(crate) enum Frame {
    /// A valid message: its text, and its parsed fields or their [`outline`].
    Message(String, Fields),
    /// What is wrong with the line, and its `id` and `method` if they could still be found. With those,
    /// the one request concerned can be failed, and the connection stays up.
    Unusable(String, Fields),
}

/// Detects a repeated `id`, `method` or `params`: serde refuses a struct's field that is given twice.
#[derive(Deserialize)]
#[allow(dead_code, reason = "only the parsing matters")]
struct Envelope {
    id: Option<IgnoredAny>,
    method: Option<String>,
    params: Option<IgnoredAny>,
}

/// Reads the next message, and skips blank lines. Returns `None` at the end of the input.
pub(super) async fn next(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Frame> {
    let mut skimmer = Skimmer::default();
    let line = next_line(input, |bytes| skimmer.feed(bytes)).await?;
    if line.is_too_long {
        return Some(Frame::Unusable(
            "it is larger than the limit of 64 MiB".into(),
            skimmer.fields,
        ));
    }
    Some(parse(line.bytes))
}

pub(crate) fn parse(line: Vec<u8>) -> Frame {
    let read = |text: &str| {
        // Some readers end a line at `\r`, and would see two messages here. In valid JSON a raw `\r` can only
        // be whitespace, so a space means the same.
        let text = text.trim_start_matches('\u{feff}').trim().replace('\r', " ");
        let fields =
            outline::parse(&text).map_err(|error| format!("it is not one JSON object: {error}"))?;
        serde_json::from_str::<Envelope>(&text).map_err(|error| error.to_string())?;
        Ok(Frame::Message(text, fields))
    };
    std::str::from_utf8(&line)
        .map_err(|_| "it is not UTF-8".to_owned())
        .and_then(read)
        .unwrap_or_else(|why| {
            let mut skimmer = Skimmer::default();
            skimmer.feed(&line);
            Frame::Unusable(why, skimmer.fields)
        })
}

/// Whether a key differs from one of `keys` only in case, such as `Method`. Some parsers, such as Go's,
/// ignore case, so the server could act on a key that the proxy never checked.
pub(super) fn has_lookalike(fields: &Fields, keys: &[&str]) -> bool {
    fields.keys().any(|key| {
        keys.iter().any(|known| key != known && key.to_uppercase() == known.to_uppercase())
    })
}

pub(super) async fn write(
    out: &mut (impl AsyncWrite + Unpin),
    mut line: String,
) -> std::io::Result<()> {
    // Growing the line by the usual doubling would waste much memory on a large one.
    line.reserve_exact(1);
    line.push('\n');
    out.write_all(line.as_bytes()).await?;
    out.flush().await
}

/// Finds the top-level `id` and `method` of a message that is too large or too broken to parse. It reads
/// the message piece by piece, and those keys may be anywhere in it.
#[derive(Default)]
struct Skimmer {
    fields: Fields,
    /// The first 512 bytes of the top-level `"key": value` pair that is being read.
    member: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Skimmer {
    fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let ends_member = !self.in_string && self.depth == 1 && matches!(byte, b',' | b'}');
            if ends_member {
                let member = [b"{", std::mem::take(&mut self.member).as_slice(), b"}"].concat();
                let member = serde_json::from_slice::<Fields>(&member).unwrap_or_default();
                self.fields
                    .extend(member.into_iter().filter(|(key, _)| key == "id" || key == "method"));
            } else if self.depth > 0 && self.member.len() < 512 {
                self.member.push(byte);
            }
            match byte {
                _ if std::mem::take(&mut self.escaped) => {}
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => self.depth += 1,
                b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }
}
