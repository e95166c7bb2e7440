//! Looks at a file that a call would change.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use agent_boundary::harness::{Call, visible};
use indicatif::DecimalBytes;

use crate::support::output::time;

/// The largest file that is shown as a diff.
const MAX_BYTES: u64 = 1 << 20;

/// A file as it was at one moment. Any change to the file changes this value's hash.
#[derive(Hash)]
pub(super) struct TargetFile {
    /// The path, with hidden characters spelled out.
    pub(super) name: String,
    pub(super) found: Found,
}

#[derive(Hash)]
pub(super) enum Found {
    Nothing,
    Text(String),
    /// Something that cannot be shown, such as "a file of 1.20 MB that is too large to show".
    Opaque {
        what: String,
        modified: Option<SystemTime>,
        bytes: u64,
    },
}

impl TargetFile {
    /// Reads the file that this argument of the call names.
    pub(super) fn read(call: &Call, path: &str) -> Self {
        // The agent's process may take `~` for its own home folder, which need not be this one's.
        let start = call.cwd().filter(|_| !path.starts_with('~'));
        let path = start.unwrap_or("".as_ref()).join(path);
        let unknown = |what| Found::Opaque { what, modified: None, bytes: 0 };
        let found = match path.is_absolute().then(|| look_at(&path)) {
            None => unknown("a path that this page cannot resolve".into()),
            Some(Ok(found)) => found,
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => Found::Nothing,
            Some(Err(error)) => unknown(format!("something that this page cannot read ({error})")),
        };
        Self { name: visible(&path.to_string_lossy()), found }
    }

    /// The path and what is there, for a sentence about its loss. `None` if nothing is there.
    pub(super) fn describe(&self) -> Option<String> {
        let name = &self.name;
        Some(match &self.found {
            Found::Nothing => return None,
            Found::Text(text) => {
                format!("{name}, a text file of {}", DecimalBytes(text.len() as u64))
            }
            Found::Opaque { what, modified, .. } => {
                let age = modified.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
                let saved = age.map(|age| format!(", last saved {}", time(age.as_millis() as u64)));
                format!("{name}, {what}{}", saved.unwrap_or_default())
            }
        })
    }
}

/// Only a regular file is opened. The model chose the path, which could name a pipe that never ends.
fn look_at(path: &Path) -> io::Result<Found> {
    let about: Metadata = fs::metadata(path)?;
    let size = DecimalBytes(about.len());
    let what = if about.is_dir() {
        "a folder".into()
    } else if !about.is_file() {
        "a device, a pipe or a socket".into()
    } else if about.len() > MAX_BYTES {
        format!("a file of {size} that is too large to show")
    } else {
        match io::read_to_string(File::open(path)?.take(MAX_BYTES)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                format!("a file of {size} that is not UTF-8 text")
            }
            text => return text.map(Found::Text),
        }
    };
    Ok(Found::Opaque { what, modified: about.modified().ok(), bytes: about.len() })
}
