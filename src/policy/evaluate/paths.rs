//! Judges one path by `[paths]` and by self-protection.

use std::path::Path;

use globset::GlobBuilder;

use super::evaluation::Evaluation;
use crate::harness::argument::excerpt;
use crate::harness::boundary::About;
use crate::harness::path_patterns::checked_glob;
use crate::harness::path_walk::Location;
use crate::harness::{Access, Decision};
use crate::policy::file::Outside;
use crate::policy::rules::{Addition, Match};

/// What a call does with a path. The variants are ordered from the mildest to the most harmful.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum PathUse {
    Read,
    /// The path is given to a program that may read or change it, and we cannot tell which. Where a
    /// write would be denied as protected or read-only, this asks.
    MayWrite,
    Write,
    /// A write that affects everything inside a folder, such as moving or deleting it.
    Remove,
}

impl Evaluation<'_> {
    /// Judges a path. `path` is how the call spells it, and `at` is where it leads. `outside` is
    /// the decision for a path that matches no denied pattern but lies outside the allowed folders.
    /// `paths.outside = "ask"` turns a `Deny` there into an ask.
    pub(crate) fn judge_path(
        &mut self,
        path: &str,
        at: &Location,
        usage: PathUse,
        outside: Decision,
    ) {
        let policy = self.policy;
        let paths = policy.agent_state.widen(&policy.paths, at);
        // Where a call can get past the folders, as by an approval, the patterns must hold there too.
        // Otherwise a grant for a neighbouring project would open its `.env` and its `.git`.
        let (patterns, outside) = match &policy.paths_outside {
            // A folder in `paths.read` is not outside: the policy has said that it is only for reading.
            Some(everywhere)
                if outside != Decision::Allow && paths.permit(path, at, Access::Read).is_err() =>
            {
                let asks = policy.file.paths.outside == Outside::Ask;
                (everywhere, if asks { Decision::Ask } else { outside })
            }
            _ => (&*paths, outside),
        };
        let changed =
            (usage >= PathUse::MayWrite).then(|| policy.protected.changed_by_write(at)).flatten();
        if let Some(what) = changed {
            self.note_protected(path, &format!("is {what}"), usage);
        } else if let Some(what) =
            (usage == PathUse::Remove).then(|| policy.protected.changed_by_removal(at)).flatten()
        {
            self.note_protected(path, &format!("holds {what}"), usage);
        } else if usage >= PathUse::MayWrite
            && policy.protected.changes_extension(at, usage == PathUse::Remove)
        {
            let reason = format!(
                "{} can make a coding agent run code that no hook sees, so a person must approve each change",
                excerpt(path)
            );
            self.note(Match::new("self-protection", Decision::Ask, reason));
        }
        if usage == PathUse::Remove {
            self.judge_whole_folder(path, at);
        }
        if policy.agent_state.is_closed(at) {
            let reason =
                format!("{} holds a coding agent's credentials or settings", excerpt(path));
            self.note(Match::new("paths.agent_state", Decision::Deny, reason));
        }
        let read_only_pattern =
            (usage >= PathUse::MayWrite).then(|| patterns.keeping(at)).flatten();
        if let Some(entry) = policy
            .file
            .paths
            .read_only
            .iter()
            .find(|entry| Some(&*entry.value) == read_only_pattern)
        {
            let decision = if usage == PathUse::MayWrite { Decision::Ask } else { Decision::Deny };
            let reason =
                format!("{} may only be read, by the pattern `{}`", excerpt(path), entry.value);
            let verdict =
                Match::new("paths.read_only", decision, reason).at(policy.source.line(&entry.span));
            self.note(
                verdict.fix(format!("remove {} from paths.read_only", excerpt(&entry.value))),
            );
            return self.judge_path(path, at, PathUse::Read, outside);
        }
        let (access, key, list) = match usage {
            PathUse::Read => (Access::Read, "read", &policy.file.paths.read),
            // Inside the project, read access is enough for a program that may write. Outside it,
            // as in `~/.cargo/registry`, the folder must be writable.
            PathUse::MayWrite if at.target.starts_with(&policy.base) => {
                (Access::Read, "read", &policy.file.paths.read)
            }
            PathUse::MayWrite | PathUse::Write | PathUse::Remove => {
                (Access::Write, "write", &policy.file.paths.write)
            }
        };
        let about = || match folder_of(at).to_str() {
            // A grant covers one folder. A symlink and its target may lie in two, so an ask about a
            // symlink only concerns this call.
            Some(folder) if at.entry == at.target && access == Access::Read => {
                About::Reading(folder.into())
            }
            Some(folder) if at.entry == at.target => About::Writing(folder.into()),
            _ => About::ThisCall,
        };
        // For a shell command, the grant for its leading words covers its reads. Only the folders
        // that it writes to are targets of their own.
        if self.current_command.is_none() || usage >= PathUse::Write {
            self.add_target(about);
        }
        let Err(refused) = paths.permit(path, at, access) else { return };
        let pattern = patterns.denying(at);
        let refused =
            pattern.and_then(|_| patterns.permit(path, at, access).err()).unwrap_or(refused);
        let verdict =
            match policy.file.paths.deny.iter().find(|entry| Some(&*entry.value) == pattern) {
                // The loader has added this entry, so the file has no line to point at.
                Some(entry) if entry.span.is_empty() => {
                    let reason = format!("{} holds the token for a server", excerpt(path));
                    Match::new("paths.deny", Decision::Deny, reason)
                }
                Some(entry) => Match::new("paths.deny", Decision::Deny, refused.0)
                    .at(policy.source.line(&entry.span))
                    .fix(format!(
                        "remove {} from paths.deny, which opens all that it matches",
                        excerpt(&entry.value)
                    )),
                None => {
                    let folder = folder_of(at);
                    let near = folder
                        .strip_prefix(&policy.base)
                        .map_or(folder, |near| if near == "" { ".".as_ref() } else { near });
                    let verdict = Match::new("paths", outside, refused.0)
                        .at(policy.line_of(list))
                        .about(about())
                        .adding("paths", key, &near.to_string_lossy());
                    self.with_remedy(verdict, || {
                        // A link and its target must both be allowed.
                        let link = Location::plain(at.entry.clone());
                        if at.entry != at.target && paths.permit(path, &link, access).is_err() {
                            return Err("the path is a link");
                        }
                        let home = policy.home.as_deref();
                        Ok(vec![Addition::for_path(&at.target, access, &policy.base, home)?])
                    })
                }
            };
        self.note(verdict);
    }

    /// Denies a search filter that aims at a denied name, as `--include='.en*'` aims at `.env`.
    ///
    /// The program applies such a glob at any depth, so it is compared with the entries of
    /// `paths.deny` and not with files. A glob that starts with a wildcard, such as `*.rs`, is let
    /// through.
    pub(crate) fn judge_filter(&mut self, glob: &str) {
        let name = glob.rsplit('/').next().unwrap_or_default();
        let aimed = name.contains(['*', '?', '[', '{'])
            && !name.starts_with(['*', '?', '['])
            && name.len() < 256;
        let Some(Ok(matcher)) = aimed.then(|| {
            checked_glob(name, &GlobBuilder::new(name)).map(|glob| glob.compile_matcher())
        }) else {
            return;
        };
        let policy = self.policy;
        for entry in policy.file.paths.deny.iter().filter(|entry| matcher.is_match(&entry.value)) {
            let reason =
                format!("{} can match the denied pattern `{}`", excerpt(glob), entry.value);
            self.note(
                Match::new("paths.deny", Decision::Deny, reason)
                    .at(policy.source.line(&entry.span)),
            );
        }
    }

    /// Records a match of self-protection. `is` continues the sentence after the path, as in "is
    /// the journal".
    pub(crate) fn note_protected(&mut self, path: &str, is: &str, usage: PathUse) {
        let decision = if usage == PathUse::MayWrite { Decision::Ask } else { Decision::Deny };
        let reason = format!("{} {is}, which only a person may change", excerpt(path));
        self.note(Match::new("self-protection", decision, reason));
    }
}

/// The path itself if it is a folder, and otherwise its parent.
fn folder_of(at: &Location) -> &Path {
    at.target.parent().filter(|_| !at.target.is_dir()).unwrap_or(&at.target)
}
