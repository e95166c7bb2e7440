//! A file's text, however an editor saved it, and the lines of its offsets.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::PolicyError;

pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub(super) fn read(path: &Path, limit: usize) -> Result<Self, PolicyError> {
        let unreadable = |why: String| PolicyError::about(path, why);
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(format!("it cannot be read: {error}")))? > limit {
            return Err(unreadable(format!("it is larger than the limit of {} MiB", limit >> 20)));
        }
        Ok(Self::new(path, decode(bytes).map_err(unreadable)?))
    }

    pub(super) fn new(path: &Path, text: String) -> Self {
        // One spelling of line ends, so that the policy's hash is the same on every system.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let line_starts =
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path: path.into(), text, line_starts }
    }

    pub(super) fn line(&self, span: &Range<usize>) -> usize {
        self.line_starts.partition_point(|start| *start <= span.start)
    }

    pub(crate) fn error(&self, span: &Range<usize>, problem: impl Into<String>) -> PolicyError {
        let line = self.line(span);
        let before =
            self.line_starts.get(line - 1).and_then(|start| self.text.get(*start..span.start));
        let column = before.map_or(0, |before| before.chars().count()) + 1;
        PolicyError::about(&self.path, problem).at(&self.text, span.clone(), line, column)
    }
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let unit = match *bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
                let line = valid.filter(|byte| **byte == b'\n').count() + 1;
                format!("line {line} is not UTF-8; save the file as UTF-8")
            });
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    let text =
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
    let text = text.filter(|text| odd.is_empty() && !text.contains('\0'));
    text.ok_or_else(|| "it is neither UTF-8 nor whole UTF-16; save the file as UTF-8".into())
}
