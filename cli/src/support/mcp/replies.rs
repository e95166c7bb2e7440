//! Reads the messages of an HTTP response, which is one JSON text or a stream of events.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use sse_stream::{Sse, SseStream};

use crate::support::MAX_INPUT_BYTES;
use crate::support::http::root_cause;

/// Where a broken stream can be taken up again, as far as the server has said.
pub(super) struct Resumption {
    pub last_event: Option<String>,
    pub pause: Duration,
}

impl Default for Resumption {
    fn default() -> Self {
        Self { last_event: None, pause: Duration::from_secs(1) }
    }
}

/// The messages of one response.
pub(super) struct Replies(LocalBoxStream<'static, Result<Sse, String>>);

impl Replies {
    pub(super) fn of(response: Response) -> Self {
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_stream =
            kind.is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream"));
        // The parser would keep an event of any length, so the bytes since the last one are counted.
        let unparsed = Rc::new(Cell::new(0));
        let counted = unparsed.clone();
        let chunks = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(root_cause(error)))?;
            counted.set(counted.get() + chunk.len());
            match counted.get() <= MAX_INPUT_BYTES {
                true => Ok(chunk),
                false => Err(io::Error::other("its message is larger than the limit of 64 MiB")),
            }
        });
        if is_stream {
            let events = SseStream::from_bytes_stream(chunks).inspect(move |_| unparsed.set(0));
            return Self(events.map_err(|error| error.to_string()).boxed_local());
        }
        let whole = async {
            let bytes =
                chunks.map_ok(Vec::from).try_concat().await.map_err(|error| error.to_string())?;
            Ok(Sse::default().data(String::from_utf8(bytes).map_err(|_| "its reply is not UTF-8")?))
        };
        Self(stream::once(whole).boxed_local())
    }

    /// The next message, on one line. `None` at the end of the response.
    pub(super) async fn next(
        &mut self,
        resumption: &mut Resumption,
    ) -> Result<Option<String>, String> {
        while let Some(Sse { event, data, id, retry }) = self.0.try_next().await? {
            resumption.last_event = id.or(resumption.last_event.take());
            resumption.pause = retry.map_or(resumption.pause, Duration::from_millis);
            let is_message = event.is_none_or(|kind| kind == "message" || kind.is_empty());
            if let Some(text) = data.filter(|text| is_message && !text.trim().is_empty()) {
                // In valid JSON a raw line break can only be whitespace.
                return Ok(Some(text.trim_start_matches('\u{feff}').replace(['\n', '\r'], " ")));
            }
        }
        Ok(None)
    }
}
