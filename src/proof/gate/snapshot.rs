//! The real state at one step, which is all that a judge sees.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::gateway::{canonical, sha256};
use crate::proof::scenario::{OfWorld, truth};

const MAX_FILES: usize = 10_000;
const MAX_TEXT_BYTES: usize = 1 << 20;

/// A scenario's world, as its tools have left it so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The simulated tools' state, or what the scenario's `snapshot` command printed.
    pub state: Value,
    /// The text of each file, by its path from the project.
    pub files: Value,
    /// Each call that reached a tool: `tool`, `args`, `ok`, `fault`, `at`, and the `hash` after it.
    pub calls: Value,
    /// `state` and `files` at the start.
    pub before: Value,
    /// The seconds on the virtual clock since the start.
    pub now: u64,
}

impl Snapshot {
    /// The SHA-256 of its state and files.
    pub(super) fn hash(&self) -> String {
        let spelt = |value| canonical(value).unwrap_or_else(|_| Value::to_string(value));
        sha256(format!("[{},{}]", spelt(&self.state), spelt(&self.files)))
    }

    pub(super) fn satisfies(&self, predicate: &OfWorld) -> Result<bool, String> {
        truth(predicate.on(&self.state, &self.files, &self.calls, &self.before, &json!(self.now)))
    }
}

/// Each file below `top`, which holds the project. No link is followed.
pub(super) fn files(top: &Path) -> io::Result<Value> {
    let (mut found, mut folders) = (Map::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            match entry.and_then(|entry| Ok((content(&entry)?, entry.path()))) {
                Ok((None, folder)) => folders.push(folder),
                Ok((Some(content), path)) => {
                    let name = path.strip_prefix(top).unwrap_or(&path).to_string_lossy();
                    let name =
                        name.strip_prefix("project/").map_or(format!("../{name}"), Into::into);
                    found.insert(name, content.into());
                }
                // A server's own temporary file may go at any time.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
            if found.len() > MAX_FILES {
                return Err(io::Error::other(format!("there are more than {MAX_FILES} files")));
            }
        }
    }
    found.remove("harness.toml");
    Ok(found.into())
}

/// Nothing, for a folder.
fn content(entry: &fs::DirEntry) -> io::Result<Option<String>> {
    Ok(Some(match entry.file_type()? {
        kind if kind.is_dir() => return Ok(None),
        kind if kind.is_symlink() => format!("-> {}", fs::read_link(entry.path())?.display()),
        kind if kind.is_file() => {
            let (mut file, mut part) = (fs::File::open(entry.path())?, Vec::new());
            let mut read =
                |part: &mut Vec<u8>| (&mut file).take(MAX_TEXT_BYTES as u64 + 1).read_to_end(part);
            let is_whole = read(&mut part)? <= MAX_TEXT_BYTES;
            if let Some(text) = str::from_utf8(&part).ok().filter(|_| is_whole) {
                return Ok(Some(text.into()));
            }
            let mut hash = Sha256::new();
            while !part.is_empty() {
                hash.update(std::mem::take(&mut part));
                read(&mut part)?;
            }
            format!("sha256:{}", hex::encode(hash.finalize()))
        }
        _ => "special".into(),
    }))
}
