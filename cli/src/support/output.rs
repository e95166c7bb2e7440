//! Formats text so that it is safe to print on a terminal, whatever a model wrote.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use agent_boundary::harness::{Decision, visible};
use anstyle::{AnsiColor, Style};
use serde_json::Value;

/// The value as one line of JSON, in which each character that could redraw a terminal or end a line
/// is written as a `\uXXXX` escape. A JSON parser reads the same value from it.
pub(crate) fn terminal_safe(value: &Value) -> String {
    escaped(value.to_string())
}

/// Escapes one line of JSON text as [`terminal_safe`] does.
pub(crate) fn escaped(text: String) -> String {
    if visible(&text) == text {
        return text;
    }
    let escape = |c: char| match c.to_string() {
        plain if visible(&plain) == plain => plain,
        plain => plain.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    text.chars().map(escape).collect()
}

/// Formats a time from the journal, in milliseconds since 1970, as RFC 3339 in UTC.
pub(crate) fn time(millis: u64) -> String {
    // The formatter fails after the year 9999, so a later time is shown as that year's last second.
    let since = Duration::from_millis(millis).min(Duration::from_secs(253_402_300_799));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since).to_string()
}

/// What the model is told when no decision could be made.
pub(crate) fn undecided(failure: impl Display) -> String {
    format!("Not run: harness cannot decide this call: {failure}")
}

/// What the model is told about a call that waits for a person.
pub(crate) fn awaiting_approval(
    stopped: impl Display,
    action: impl Display,
    tenant: &str,
) -> String {
    let harness = super::tenants::harness(tenant);
    format!("{stopped} Ask the user to run `{harness} approve {action}`.")
}

/// A call's arguments, with the long and multi-line ones last. Otherwise a file's content could push
/// its path off the screen.
pub(crate) fn short_first(args: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let mut arguments: Vec<_> = args.as_object().into_iter().flatten().collect();
    let is_long = |text: String| text.contains("\\n") || text.len() > 200;
    arguments.sort_by_cached_key(|(_, value)| is_long(value.to_string()));
    arguments.into_iter()
}

/// A call's arguments in at most 160 characters: its command, path or URL if it has one, and otherwise
/// the start of all of them.
pub(crate) fn gist(args: &Value) -> String {
    shortened(&main_arguments(args).next().map_or_else(|| all_arguments(args), Into::into), 160)
}

/// Like [`gist`], but a long one loses its middle. Two paths often differ only at their ends.
pub(crate) fn gist_with_its_end(args: &Value) -> String {
    // A model could add a harmless `path` beside the `file_path` that its tool really takes.
    let text = match *Vec::from_iter(main_arguments(args)) {
        [only] => only.into(),
        _ => all_arguments(args),
    };
    match text.chars().count() {
        ..=160 => visible(&text),
        length => {
            visible(&format!("{text:.89}…{}", String::from_iter(text.chars().skip(length - 70))))
        }
    }
}

fn main_arguments(args: &Value) -> impl Iterator<Item = &str> {
    ["command", "path", "file_path", "url"].into_iter().filter_map(|key| args.get(key)?.as_str())
}

fn all_arguments(args: &Value) -> String {
    Vec::from_iter(short_first(args).map(|(name, value)| format!("{name}: {value}"))).join(", ")
}

/// The text with hidden characters spelled out. One of more than `most` characters is first cut, and
/// ends with `…`.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() > most {
        visible(&format!("{text:.0$}…", most - 1))
    } else {
        visible(text)
    }
}

/// A decision as tables and JSON spell it.
pub(crate) fn decision_name(decision: Decision) -> &'static str {
    match decision {
        Decision::Allow => "allow",
        Decision::Ask => "ask",
        Decision::Deny => "deny",
    }
}

/// Prints the lines of a diff in colour. An agent may have written them, so nothing but a tab reaches
/// the terminal as it is.
pub(crate) fn write_diff<'a>(
    out: &mut impl Write,
    lines: impl Iterator<Item = &'a str>,
) -> io::Result<()> {
    for line in lines {
        let style = match line.chars().next() {
            Some('+') => AnsiColor::Green.on_default(),
            Some('-') => AnsiColor::Red.on_default(),
            _ => Style::new(),
        };
        let text: Vec<_> = line.split('\t').map(visible).collect();
        writeln!(out, "{style}{}{style:#}", text.join("\t"))?;
    }
    Ok(())
}
