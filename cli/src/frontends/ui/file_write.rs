//! Shows what a call would do to files: as a diff, or else by saying what would be lost.
//!
//! It knows the arguments of the common tools. What it shows is an aid for the reader. What is approved,
//! and what runs, is the call's arguments.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

use agent_boundary::harness::Call;
use serde_json::{Value, json};
use similar::TextDiff;

use super::hidden_characters::marked;
use super::target_file::{Found, TargetFile};

/// The arguments by which a tool may put its content somewhere else than in place of the whole file.
const PLACING_ARGUMENTS: [&str; 8] =
    ["offset", "position", "line", "line_number", "start_line", "end_line", "insert_line", "range"];
/// The most files of one patch that are looked at.
const MAX_PATCHED_FILES: usize = 100;

/// A call that writes to files, with those files as they were when it was looked at.
pub(super) enum FileWrite<'a> {
    Overwrite(TargetFile, &'a str),
    Append(TargetFile, &'a str),
    Replace(Option<TargetFile>, Vec<Replacement<'a>>),
    /// A patch of Codex, and each file that it adds, updates, deletes or moves onto, with that verb.
    Patch(&'a str, Vec<(&'static str, TargetFile)>),
    /// The call changes the file in a way that cannot be drawn, as a move onto it does.
    Unclear(TargetFile),
}

pub(super) struct Replacement<'a> {
    old: &'a str,
    new: &'a str,
    is_for_all: bool,
}

#[derive(Default)]
pub(super) struct Shown {
    /// A `caption`, and `lines` of `[sign, text]`. The sign is `+`, `-`, a space, or `@` for a heading.
    pub(super) diff: Option<Value>,
    /// What the call may destroy that the diff does not show.
    pub(super) warnings: Vec<String>,
}

impl<'a> FileWrite<'a> {
    /// Reads the files that the call would change. `None` if it is no file write of a known kind.
    pub(super) fn of(call: &'a Call) -> Option<Self> {
        let args = call.args();
        let read = |keys: &[&str]| Some(TargetFile::read(call, text(args, keys)?));
        let target = || read(&["path", "file_path"]);
        if let Some(patch) = text(args, &["command"]).filter(|it| it.starts_with("*** Begin Patch"))
        {
            return Some(Self::Patch(patch, patched_files(call, patch)));
        }
        if let Some(content) = text(args, &["content", "contents", "file_text"]) {
            return Some(Self::with_content(call, target()?, content));
        }
        match replacements(args) {
            Some(replacements) => Some(Self::Replace(target(), replacements)),
            None => read(&["destination"]).filter(|it| it.describe().is_some()).map(Self::Unclear),
        }
    }

    fn with_content(call: &Call, file: TargetFile, content: &'a str) -> Self {
        let (args, tool) = (call.args(), call.name().to_lowercase());
        let word = |key| text(args, &[key]).unwrap_or_default().to_lowercase();
        let has = |key: &str| args.get(key).is_some_and(|value| !value.is_null());
        let mode = word("mode");
        let is_whole = ["", "w", "write", "rewrite", "overwrite", "replace", "create"].contains(&&*mode)
            // A mode such as "0644" sets the file's permissions.
            || mode.bytes().all(|byte| byte.is_ascii_digit());
        if !["", "utf-8", "utf8"].contains(&&*word("encoding"))
            || PLACING_ARGUMENTS.into_iter().any(has)
            || ["insert", "prepend", "patch"].iter().any(|verb| tool.contains(verb))
        {
            Self::Unclear(file)
        } else if ["a", "append"].contains(&&*mode)
            || tool.contains("append")
            || args.get("append") == Some(&Value::Bool(true))
        {
            Self::Append(file, content)
        } else if is_whole {
            Self::Overwrite(file, content)
        } else {
            Self::Unclear(file)
        }
    }

    /// A short text that differs whenever one of the files has changed.
    pub(super) fn stamp(&self) -> String {
        // The key is secret, so an agent cannot write two files that have the same stamp.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let files: Vec<_> = match self {
            Self::Overwrite(file, _) | Self::Append(file, _) | Self::Unclear(file) => vec![file],
            Self::Replace(file, _) => file.iter().collect(),
            Self::Patch(_, files) => files.iter().map(|(_, file)| file).collect(),
        };
        format!("{:016x}", HASHER.hash_one(files))
    }

    pub(super) fn show(&self) -> Shown {
        const AGAINST: &str = "Against the file as it is on this machine now";
        let warning = |start: &str, file: &TargetFile| {
            Vec::from_iter(file.describe().map(|lost| format!("{start} {lost}.")))
        };
        match self {
            Self::Overwrite(file, new) | Self::Append(file, new) => {
                match (&file.found, matches!(self, Self::Append(..))) {
                    (Found::Nothing, _) => {
                        Shown::diff("A new file on this machine", compare("", new))
                    }
                    (Found::Text(old), false) => Shown::diff(AGAINST, compare(old, new)),
                    (Found::Text(old), true) => Shown::diff(
                        "Added to the end of the file",
                        compare(old, &format!("{old}{new}")),
                    ),
                    (_, false) => {
                        Shown::warn(warning("No diff can be shown. This replaces all of", file))
                    }
                    (_, true) => {
                        Shown::warn(warning("No diff can be shown. This adds to the end of", file))
                    }
                }
            }
            Self::Unclear(file) => {
                Shown::warn(warning("No diff can be shown. This may replace all of", file))
            }
            Self::Replace(file, replacements) => {
                if let Some(TargetFile { found: Found::Text(old), .. }) = file
                    && let Some(new) = replaced(old, replacements)
                {
                    return Shown::diff(AGAINST, compare(old, &new));
                }
                let lines = replacements.iter().flat_map(|it| compare(it.old, it.new)).collect();
                let start = "This page did not find the one place where that text stands in";
                let warnings = file.iter().flat_map(|file| warning(start, file)).collect();
                Shown { warnings, ..Shown::diff("The text that it replaces", lines) }
            }
            Self::Patch(patch, files) => {
                let signed = |line: &str| match line.split_at_checked(1) {
                    Some((sign @ ("+" | "-" | " "), rest)) => json!([sign, marked(rest)]),
                    _ => json!(["@", marked(line)]),
                };
                let mut shown = Shown::diff("The patch", patch.lines().map(signed).collect());
                for (verb, file) in files.iter().filter(|(verb, _)| *verb != "updates") {
                    shown.warnings.extend(warning(&format!("This {verb}"), file));
                }
                if files.len() == MAX_PATCHED_FILES {
                    let limit =
                        format!("Only the patch's first {MAX_PATCHED_FILES} files were looked at.");
                    shown.warnings.push(limit);
                }
                shown
            }
        }
    }
}

impl Shown {
    fn diff(caption: &str, lines: Vec<Value>) -> Self {
        Self { diff: Some(json!({"caption": caption, "lines": lines})), warnings: Vec::new() }
    }

    fn warn(warnings: Vec<String>) -> Self {
        Self { diff: None, warnings }
    }
}

/// The first of these keys that holds a string.
fn text<'a>(holder: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| holder.get(key)?.as_str())
}

fn patched_files(call: &Call, patch: &str) -> Vec<(&'static str, TargetFile)> {
    let headings = [
        ("*** Add File: ", "replaces"),
        ("*** Move to: ", "replaces"),
        ("*** Delete File: ", "deletes"),
        ("*** Update File: ", "updates"),
    ];
    let file_of = |line: &str| {
        headings.iter().find_map(|(heading, verb)| {
            Some((*verb, TargetFile::read(call, line.trim().strip_prefix(heading)?)))
        })
    };
    patch.lines().filter_map(file_of).take(MAX_PATCHED_FILES).collect()
}

/// The pairs of old and new text in the arguments themselves, or in their list `edits`.
fn replacements(args: &Value) -> Option<Vec<Replacement<'_>>> {
    let edits = args
        .get("edits")
        .and_then(Value::as_array)
        .map_or(std::slice::from_ref(args), Vec::as_slice);
    let replacement = |edit| {
        Some(Replacement {
            old: text(edit, &["old_string", "oldText"])?,
            new: text(edit, &["new_string", "newText"])?,
            is_for_all: ["replace_all", "allow_multiple"]
                .iter()
                .any(|key| edit.get(key) == Some(&true.into())),
        })
    };
    edits.iter().map(replacement).collect()
}

/// The file after all replacements. `None` if a text is missing or stands in several places, since tools
/// differ in what they do then, or if the work or the result would be huge.
fn replaced(file: &str, replacements: &[Replacement]) -> Option<String> {
    if replacements.len() > 1000 {
        return None;
    }
    let mut file = file.to_owned();
    for Replacement { old, new, is_for_all } in replacements {
        let places = file.matches(old).count();
        let is_clear = !old.is_empty() && (places == 1 || places > 1 && *is_for_all);
        if !is_clear || file.len() + places.saturating_mul(new.len()) > 16 << 20 {
            return None;
        }
        file = file.replace(old, new);
    }
    Some(file)
}

fn compare(old: &str, new: &str) -> Vec<Value> {
    let diff = TextDiff::configure().timeout(Duration::from_millis(300)).diff_lines(old, new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(json!(["@", [hunk.header().to_string()]]));
        lines.extend(hunk.iter_changes().map(|change| {
            let line = change.value();
            json!([change.tag().to_string(), marked(line.strip_suffix('\n').unwrap_or(line))])
        }));
    }
    lines
}
