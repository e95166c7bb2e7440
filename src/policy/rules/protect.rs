//! The files of self-protection: the policy, the journal and the hooks' settings.
//!
//! No policy can let a call change them, because an agent that could would be able to switch its
//! own guards off. This only covers paths that are visible in the call.
//!
//! A coding agent's extensions, such as skills and MCP servers, can run code that no hook sees. But
//! writing one is also ordinary work, so a person is asked about each change.

use std::path::{Path, PathBuf};

use super::agent_folders::{other_settings, user_path};
use super::locator::Locator;
use crate::harness::path_walk::Location;

// How a refusal describes each kind of protected file.
const POLICY: &str = "a policy";
const JOURNAL: &str = "the journal";
const HOOK: &str = "a hook's configuration";
const CONVERSATION: &str = "the record of a conversation's project";

/// Names that are protected in every folder, each with its description. A coding agent or `harness`
/// would pick up a new file of such a name, so it may not be created either.
pub(crate) const BY_NAME: [(&str, &str); 8] = [
    ("harness.toml", POLICY),
    (".claude.json", HOOK),
    (".claude/settings.json", HOOK),
    (".claude/settings.local.json", HOOK),
    (".codex/hooks.json", HOOK),
    (".codex/config.toml", HOOK),
    (".gemini/settings.json", HOOK),
    // Gemini CLI runs no hook in a folder that this file calls untrusted.
    (".gemini/trustedFolders.json", HOOK),
];

/// The files and folders, in a project or in the home folder, from which a coding agent loads code
/// or permissions.
pub(crate) const EXTENSIONS: [&str; 24] = [
    ".mcp.json",
    ".agents/plugins",
    ".agents/skills",
    ".claude/agents",
    ".claude/commands",
    ".claude/hooks",
    ".claude/plugins",
    ".claude/session-env",
    ".claude/shell-snapshots",
    ".claude/skills",
    ".claude/workflows",
    ".codex/.env",
    ".codex/agents",
    ".codex/hooks",
    ".codex/plugins",
    ".codex/rules",
    ".codex/skills",
    ".gemini/.env",
    ".gemini/agents",
    ".gemini/commands",
    ".gemini/extensions",
    ".gemini/hooks",
    ".gemini/policies",
    ".gemini/skills",
];

/// The folder, in the state folder, in which the hook notes each conversation's project.
const CONVERSATIONS: &str = "conversations";

/// The protected files of one policy.
#[cfg_attr(not(feature = "sandbox"), allow(dead_code))]
pub(crate) struct Protected {
    /// The policy, and the hook settings and extensions that exist, with symlinks not resolved.
    pub(crate) settings: Vec<PathBuf>,
    pub(crate) journals: Vec<PathBuf>,
    /// The real path of each protected file, and every symlink on the way to it, with its description.
    resolved: Vec<(PathBuf, &'static str)>,
    /// The real paths of the extensions that their names alone would not show.
    extensions: Vec<PathBuf>,
}

impl Protected {
    pub(super) fn new(
        policy: &Path,
        project: &Path,
        journals: &[PathBuf],
        home: Option<&Path>,
        locator: &mut Locator,
    ) -> Self {
        let mut files = vec![(policy.to_owned(), POLICY)];
        let journals: Vec<_> =
            journals.iter().filter_map(|journal| std::path::absolute(journal).ok()).collect();
        for journal in journals.iter().cloned() {
            let real = locator.locate(&journal).map_or_else(|_| journal.clone(), |at| at.target);
            let beside = |suffix| (format!("{}{suffix}", real.display()).into(), JOURNAL);
            files.extend(crate::support::journal_files::ENDINGS.map(beside));
            if let Some(state) = journal.parent().filter(|state| state.ends_with("agent-boundary"))
            {
                files.push((state.join(CONVERSATIONS), CONVERSATION));
            }
            files.push((journal, JOURNAL));
        }
        let mut folders: Vec<_> =
            [policy.parent(), Some(project), home].into_iter().flatten().collect();
        folders.dedup();
        for (name, what) in BY_NAME {
            files.extend(places(name, &folders, home).into_iter().map(|path| (path, what)));
        }
        files.extend(other_settings().map(|path| (path, HOOK)));
        let extensions: Vec<_> =
            EXTENSIONS.iter().flat_map(|name| places(name, &folders, home)).collect();
        let settings = files.iter().filter(|(_, what)| *what != JOURNAL).map(|(path, _)| path);
        let settings = settings
            .chain(&extensions)
            .filter(|path| *path == policy || path.exists())
            .cloned()
            .collect();
        let extensions =
            extensions.iter().filter_map(|path| Some(locator.locate(path).ok()?.target)).collect();
        let located =
            files.into_iter().filter_map(|(path, what)| Some((locator.locate(&path).ok()?, what)));
        let resolved = located.flat_map(|(at, what)| {
            at.links.into_iter().chain([at.target]).map(move |path| (path, what))
        });
        Self { settings, journals, resolved: resolved.collect(), extensions }
    }

    /// Describes the protected file that a write to `at` would change, if there is one.
    pub(crate) fn changed_by_write(&self, at: &Location) -> Option<&'static str> {
        [&at.entry, &at.target].into_iter().find_map(|path| {
            let own = self.resolved.iter().find(|(file, what)| {
                path == file || [JOURNAL, CONVERSATION].contains(what) && path.starts_with(file)
            });
            own.map(|(_, what)| *what).or_else(|| by_name(path))
        })
    }

    /// Describes a protected file that would be affected if the folder `at` were moved, removed or
    /// replaced. Renaming a folder to `.claude` counts, since it could bring a `settings.json`
    /// along.
    pub(crate) fn changed_by_removal(&self, at: &Location) -> Option<&'static str> {
        let own = self.resolved.iter().find(|(file, _)| file.starts_with(&at.entry));
        let named = || {
            let holder = |name: &str| {
                name.split_once('/').is_some_and(|(folder, _)| at.entry.ends_with(folder))
            };
            BY_NAME.iter().find(|(name, _)| {
                holder(name) || at.entry.join(name).exists() && !at.entry.is_symlink()
            })
        };
        own.map(|(_, what)| *what).or_else(|| named().map(|(_, what)| *what))
    }

    /// Whether a write to `at` would create or change an extension. `is_whole` says that the call
    /// may replace a folder with all that it holds, as `mv x .agents` does.
    pub(crate) fn changes_extension(&self, at: &Location, is_whole: bool) -> bool {
        [&at.entry, &at.target].into_iter().chain(&at.links).any(|path| {
            let lower = format!("{}/", path.to_string_lossy().to_lowercase());
            let is_named = |name: &&str| lower.contains(&format!("/{name}/"));
            self.extensions.iter().any(|extension| path.starts_with(extension))
                || lower.contains("/.") && EXTENSIONS.iter().any(is_named)
                || is_whole && *path == at.entry && lower.ends_with("/.agents/")
        })
    }
}

/// Where a file of this name is known to be, so that it can be protected by its real path too.
///
/// The name alone misses two cases. `~/.claude/settings.json` may be a symlink to
/// `~/dotfiles/claude.json`, and a variable may have moved the agent's folder to one of any name.
fn places(name: &str, folders: &[&Path], home: Option<&Path>) -> Vec<PathBuf> {
    let existing = folders.iter().map(|folder| folder.join(name)).filter(|path| path.exists());
    let usual = home.map(|home| home.join(name));
    existing.chain(user_path(name, home).filter(|path| Some(path) != usual.as_ref())).collect()
}

/// If the path ends in one of the names in [`BY_NAME`], returns the words that say what that file is.
/// Upper and lower case count as equal, because some file systems do not tell them apart.
pub(crate) fn by_name(path: &Path) -> Option<&'static str> {
    let lower = PathBuf::from(path.to_string_lossy().to_lowercase());
    BY_NAME
        .iter()
        .find(|(name, _)| lower.ends_with(name.to_ascii_lowercase()))
        .map(|(_, what)| *what)
}
