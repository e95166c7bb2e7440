//! The folder of one run's sandboxed shell: its tickets, its `/tmp` and its keeper's socket.
//!
//! It lies in the folder of conversations, which self-protection keeps the agent from changing.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

#[cfg(target_os = "linux")]
use agent_boundary::sandbox::Keeper;

use crate::frontends::hook::conversation;
use crate::frontends::hook::hosts::Host;
use crate::support::{locations, sandbox};

/// The folder of a run whose end was never reported is removed once it has been unused for this long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// A file of this name says that the host has run a line as it was sent, and not as it was rewritten.
const REWRITE_DROPPED: &str = "rewrite-dropped";
/// A file of this name says that the policy had no use for the result of the latest line.
const RESULTS_UNUSED: &str = "results-unused";

#[derive(Clone)]
pub(crate) struct RunFolder(pub(super) PathBuf);

impl RunFolder {
    /// `None` if there is no home folder.
    pub(crate) fn of(host: Host, conversation: &str, tenant: &str) -> Option<Self> {
        Some(Self(all_runs()?.join(conversation::file_name(host, conversation, tenant))))
    }

    /// Whether a line of this run can be relied on to run in the whole sandbox.
    pub(crate) fn has_sandbox(&self) -> bool {
        // Testing the kernel takes a process, and a keeper that is running has passed that test.
        !self.0.join(REWRITE_DROPPED).exists() && (self.is_kept() || sandbox::lack().is_none())
    }

    /// Notes whether the policy reads the results of lines. If not, the hook for a result need not load it.
    pub(crate) fn note_use_of_results(&self, are_used: bool) {
        let note = self.0.join(RESULTS_UNUSED);
        let _ = if are_used { fs::remove_file(note) } else { fs::write(note, "") };
    }

    pub(crate) fn has_no_use_for_results(&self) -> bool {
        self.0.join(RESULTS_UNUSED).exists()
    }

    /// From now on, the run's lines are judged as if there were no sandbox.
    pub(crate) fn note_dropped_rewrite(&self) -> io::Result<()> {
        fs::write(self.0.join(REWRITE_DROPPED), "")
    }

    /// Whether this host has dropped a rewrite in a run that is still on record.
    pub(crate) fn any_dropped_rewrite(host: Host) -> bool {
        let runs =
            all_runs().and_then(|all| fs::read_dir(all).ok()).into_iter().flatten().flatten();
        runs.filter(|run| run.file_name().to_string_lossy().starts_with(host.name()))
            .any(|run| run.path().join(REWRITE_DROPPED).exists())
    }

    /// Ends the run's background processes, and removes what it has left here.
    pub(crate) fn end(&self) {
        #[cfg(target_os = "linux")]
        self.keeper().end();
        // The conversation may be resumed, in a host that still drops rewrites.
        if !self.0.join(REWRITE_DROPPED).exists() {
            let _ = fs::remove_dir_all(&self.0);
        }
    }

    pub(super) fn create(&self) -> io::Result<()> {
        if self.0.is_dir() {
            return Ok(());
        }
        for run in
            self.0.parent().and_then(|all| fs::read_dir(all).ok()).into_iter().flatten().flatten()
        {
            let used = run.metadata().and_then(|run| run.modified());
            if used.is_ok_and(|used| used.elapsed().is_ok_and(|unused| unused > KEPT_FOR)) {
                let _ = fs::remove_dir_all(run.path());
            }
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }

    /// The symlink to the folder in which this action's line ended.
    pub(super) fn last_folder_of(&self, action: &str) -> PathBuf {
        self.0.join(format!("{action}.cwd"))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    #[cfg(target_os = "linux")]
    pub(super) fn keeper(&self) -> Keeper {
        Keeper::at(&self.0)
    }

    fn is_kept(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.keeper().is_running();
        #[cfg(not(target_os = "linux"))]
        false
    }
}

fn all_runs() -> Option<PathBuf> {
    Some(locations::conversations()?.join("shells"))
}
