//! Shows what a call would do to files: as a diff, or else by saying what would be lost.
//!
//! It knows the arguments of the common tools. What it shows is an aid for the reader. What is approved,
//! and what runs, is the call's arguments.
//!
//! Many tools ignore arguments that they do not know, so a model could add one only to get a harmless diff.
//! Therefore no diff is drawn if the arguments can be read in two ways.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use agent_boundary::harness::Call;
use serde_json::{Value, json};
use similar::TextDiff;

use super::hidden_characters::marked;
use super::target_file::{Found, TargetFile};

/// The arguments by which a tool may put its content somewhere else than in place of the whole file.
const PLACING_ARGUMENTS: [&str; 8] =
    ["offset", "position", "line", "line_number", "start_line", "end_line", "insert_line", "range"];
const PATHS: [&str; 3] = ["path", "file_path", "destination"];
const CONTENTS: [&str; 3] = ["content", "contents", "file_text"];
/// Each of these, and each of [`CONTENTS`], says what the change is. A call should have only one.
const OTHER_CHANGES: [&str; 4] = ["old_string", "oldText", "edits", "destination"];
/// How long all the diffs of one call may take. After that they are still true, but no longer short.
const DIFF_TIME: Duration = Duration::from_millis(300);
/// The most files of one patch that are looked at.
const MAX_PATCHED_FILES: usize = 100;

/// A call that writes to files, with those files as they were when it was looked at.
pub(super) enum FileWrite<'a> {
    Overwrite(TargetFile, &'a str),
    Append {
        file: TargetFile,
        content: &'a str,
        /// Whether the tool's name says so, and not just an argument.
        is_certain: bool,
    },
    Replace(Option<TargetFile>, Vec<Replacement<'a>>),
    /// A patch of Codex, and each file that it adds, updates, deletes or moves onto, with that verb.
    Patch(&'a str, Vec<(&'static str, TargetFile)>),
    /// The call may change these files in a way that cannot be drawn, as a move onto one does.
    Unclear(Vec<TargetFile>),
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
        let paths = PATHS.iter().filter_map(|key| text(args, &[key]));
        let read_all = || Vec::from_iter(paths.clone().map(|path| TargetFile::read(call, path)));
        let patch = text(args, &["command"]).filter(|it| it.starts_with("*** Begin Patch"));
        let changes = CONTENTS.iter().chain(&OTHER_CHANGES).filter(|key| has(args, key)).count();
        if let Some(patch) = patch.filter(|_| changes + paths.clone().count() == 0) {
            return Some(Self::Patch(patch, patched_files(call, patch)));
        }
        if changes == 0 && patch.is_none() {
            return None;
        }
        let mut files = read_all();
        if patch.is_some() || changes > 1 || files.len() > 1 || has(args, "destination") {
            return Some(Self::Unclear(files));
        }
        match text(args, &CONTENTS) {
            Some(content) => Some(Self::with_content(call, files.pop()?, content)),
            None => Some(match replacements(args) {
                Some(replacements) => Self::Replace(files.pop(), replacements),
                None => Self::Unclear(files),
            }),
        }
    }

    fn with_content(call: &Call, file: TargetFile, content: &'a str) -> Self {
        let (args, tool) = (call.args(), call.name().to_lowercase());
        let word = |key| text(args, &[key]).unwrap_or_default().to_lowercase();
        let mode = word("mode");
        let is_whole = ["", "w", "write", "rewrite", "overwrite", "replace", "create"].contains(&&*mode)
            // A mode such as "0644" sets the file's permissions.
            || mode.bytes().all(|byte| byte.is_ascii_digit());
        if !["", "utf-8", "utf8"].contains(&&*word("encoding"))
            || PLACING_ARGUMENTS.iter().any(|key| has(args, key))
            || ["insert", "prepend", "patch"].iter().any(|verb| tool.contains(verb))
        {
            Self::Unclear(vec![file])
        } else if ["a", "append"].contains(&&*mode)
            || tool.contains("append")
            || args.get("append") == Some(&Value::Bool(true))
        {
            Self::Append { file, content, is_certain: tool.contains("append") }
        } else if is_whole {
            Self::Overwrite(file, content)
        } else {
            Self::Unclear(vec![file])
        }
    }

    /// A short text that differs whenever one of the files has changed.
    pub(super) fn stamp(&self) -> String {
        // The key is secret, so an agent cannot write two files that have the same stamp.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let files: Vec<_> = match self {
            // What is shown of an append does not depend on the file, which may be a log that never rests.
            Self::Append { is_certain: true, .. } => Vec::new(),
            Self::Append { file, .. } => return matches!(file.found, Found::Nothing).to_string(),
            Self::Overwrite(file, _) => vec![file],
            Self::Unclear(files) => files.iter().collect(),
            Self::Replace(file, _) => file.iter().collect(),
            Self::Patch(_, files) => files.iter().map(|(_, file)| file).collect(),
        };
        format!("{:016x}", HASHER.hash_one(files))
    }

    pub(super) fn show(&self) -> Shown {
        let deadline = Instant::now() + DIFF_TIME;
        let compare = |old: &str, new: &str| compare(old, new, deadline);
        let against =
            |file: &TargetFile| format!("Against {} as it is on this machine now", file.name);
        let warning =
            |start: &str, file: &TargetFile| file.describe().map(|lost| format!("{start} {lost}."));
        match self {
            Self::Overwrite(file, new) => match &file.found {
                Found::Nothing => Shown::diff(
                    &format!("{}, a new file on this machine", file.name),
                    compare("", new),
                ),
                Found::Text(old) => Shown::diff(&against(file), compare(old, new)),
                Found::Opaque { .. } => Shown::default()
                    .warn(warning("No diff can be shown. This replaces all of", file)),
            },
            Self::Append { file, content, is_certain } => {
                let start =
                    "Only an argument asks to append. A tool that does not know it replaces all of";
                Shown::diff(&format!("Added to the end of {}", file.name), compare("", content))
                    .warn(warning(start, file).filter(|_| !is_certain))
            }
            Self::Unclear(files) => {
                let start = "No diff can be shown. This may replace all of";
                Shown::default().warn(files.iter().filter_map(|file| warning(start, file)))
            }
            Self::Replace(file, replacements) => {
                if let Some(file @ TargetFile { found: Found::Text(old), .. }) = file
                    && let Some(new) = replaced(old, replacements)
                {
                    return Shown::diff(&against(file), compare(old, &new));
                }
                let lines = replacements.iter().flat_map(|it| compare(it.old, it.new)).collect();
                let start = "This page did not find the one place where that text stands in";
                Shown::diff("The text that it replaces", lines)
                    .warn(file.as_ref().and_then(|file| warning(start, file)))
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

    fn warn(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings);
        self
    }
}

fn has(holder: &Value, key: &str) -> bool {
    holder.get(key).is_some_and(|value| !value.is_null())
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
        let is_ambiguous = has(edit, "old_string") && has(edit, "oldText")
            || has(edit, "new_string") && has(edit, "newText");
        (!is_ambiguous).then_some(Replacement {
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
    if replacements.len() > 200 {
        return None;
    }
    let mut file = file.to_owned();
    for Replacement { old, new, is_for_all } in replacements {
        let places = file.matches(old).count();
        let is_clear = !old.is_empty() && (places == 1 || places > 1 && *is_for_all);
        if !is_clear || file.len() + places.saturating_mul(new.len()) > 4 << 20 {
            return None;
        }
        file = file.replace(old, new);
    }
    Some(file)
}

fn compare(old: &str, new: &str, deadline: Instant) -> Vec<Value> {
    let diff = TextDiff::configure().deadline(deadline).diff_lines(old, new);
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
