//! Small files in the state folder, by which one process of a conversation tells a later one something.
//!
//! They lie in the folder of conversations, which self-protection keeps the agent from changing.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use super::{locations, tenants};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// One kind of note, each of which is found by a key.
pub(crate) struct Notes {
    folder: &'static str,
    kept_for: Duration,
    /// The [mark](tenants::mark) of the tenant whose notes these are.
    mark: String,
}

/// The run of each call that Claude Code sends to an MCP server, by the call's id.
pub(crate) const RUNS_OF_CALLS: Notes = Notes::new("calls", DAY);

/// The action of each call that was left to a host's own prompt, by its run and the call's id.
pub(crate) const ASKED_CALLS: Notes = Notes::new("asked", DAY.saturating_mul(7));

/// An empty note for each prompt that a model has scheduled, by the prompt's first line. All tenants share
/// these, because such a prompt is no person's own in whichever conversation it turns up.
pub(crate) const SCHEDULED_PROMPTS: Notes = Notes::new("scheduled", DAY.saturating_mul(90));

/// The run that made the latest call through a hook, by its project and its journal.
pub(crate) const LATEST_RUNS: Notes = Notes::new("latest", DAY.saturating_mul(90));

/// The server of each run that a hook keeps on one.
pub(crate) const SERVERS_OF_RUNS: Notes = Notes::new("servers", DAY.saturating_mul(90));

/// A note for each run whose person has been told that the policy only observes.
pub(crate) const TOLD_OF_OBSERVING: Notes = Notes::new("observing", DAY);

impl Notes {
    const fn new(folder: &'static str, kept_for: Duration) -> Self {
        Self { folder, kept_for, mark: String::new() }
    }

    /// One tenant's notes of this kind. Another tenant may have runs and calls of the same names.
    pub(crate) fn of(self, tenant: &str) -> Self {
        Self { mark: tenants::mark(tenant), ..self }
    }

    pub(crate) fn write(&self, key: &str, text: &str) -> io::Result<()> {
        let folder = self.folder().ok_or_else(|| io::Error::other("there is no home folder"))?;
        fs::create_dir_all(&folder)?;
        let name = short_hash(key);
        // Looking at every note costs more than writing one, so only about one write in 16 does it.
        if name.ends_with('0') {
            forget_older_than(self.kept_for, &folder);
        }
        fs::write(folder.join(name + &self.mark), text)
    }

    pub(crate) fn read(&self, key: &str) -> Option<String> {
        fs::read_to_string(self.file(key)?).ok()
    }

    /// How long ago the note was written. `None` if there is none.
    pub(crate) fn age(&self, key: &str) -> Option<Duration> {
        self.file(key)?.metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    /// Returns whether there was a note. Of several processes that try, only one is told so.
    pub(crate) fn remove(&self, key: &str) -> bool {
        self.file(key).is_some_and(|file| fs::remove_file(file).is_ok())
    }

    fn file(&self, key: &str) -> Option<PathBuf> {
        Some(self.folder()?.join(short_hash(key) + &self.mark))
    }

    fn folder(&self) -> Option<PathBuf> {
        Some(locations::conversations()?.join(self.folder))
    }
}

/// Removes the files in a folder that have not been changed for this long.
pub(crate) fn forget_older_than(age: Duration, folder: &Path) {
    for record in fs::read_dir(folder).into_iter().flatten().flatten() {
        let used = record.metadata().and_then(|record| record.modified());
        if used.is_ok_and(|used| used.elapsed().is_ok_and(|unused| unused > age)) {
            let _ = fs::remove_file(record.path());
        }
    }
}

/// Sixteen hex digits that stand for a text, and that are the same in every release (FNV-1a). Anybody
/// can find two texts with the same digits, so a match must never allow anything.
pub(crate) fn short_hash(text: &str) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}
