//! Shell lines, parsed and never matched as text. Each command in one gets its own verdict.
//!
//! `lift` takes the quotes and expansions out of a line, brush-parser reads the structure that is
//! left, `walk` visits its commands, and `command` judges each by the `entries` of the policy and
//! by what `programs` and `wrappers` know of its arguments.

mod arguments;
mod built_ins;
mod command;
mod entries;
mod lift;
mod operands;
mod programs;
mod scripts;
mod variables;
mod walk;
mod words;
mod wrappers;

use std::path::{Path, PathBuf};

pub(super) use entries::Commands;

use super::Match;
use super::inquiry::Inquiry;
use crate::harness::Decision;

/// Twice what Linux lets one argument of `sh -c` be.
const MAX_LINE_BYTES: usize = 256 << 10;
/// Commands and words, counted after braces and globs have multiplied them.
const MAX_WORK: usize = 100_000;
const MAX_DEPTH: usize = 16;

struct Shell<'a, 'p> {
    inquiry: &'a mut Inquiry<'p>,
    depth: usize,
    work: usize,
    /// A command so far may have removed a folder, so a `cd` into one that exists may still fail.
    removed: bool,
    variables: variables::Variables,
}

/// The folders that the shell may be in at some point. `None` if that is only known at run time.
#[derive(Clone, PartialEq)]
struct Places(Option<Vec<PathBuf>>);

impl Places {
    const UNKNOWN: Self = Self(None);
    const UNREACHED: Self = Self(Some(Vec::new()));

    fn or(self, other: Self) -> Self {
        let both = self.0.zip(other.0).map(|(mut places, others)| {
            places.extend(others);
            places.sort();
            places.dedup();
            places
        });
        Self(both.filter(|places| places.len() <= 8))
    }
}

pub(super) fn examine(inquiry: &mut Inquiry, lines: Vec<&str>, start: &Path) {
    let places = Places(Some(vec![start.into()]));
    let mut shell = Shell::new(inquiry);
    if start != shell.inquiry.policy.base {
        shell.path(".", super::files::Touch::Read, Decision::Ask, &places);
    }
    lines.iter().for_each(|line| _ = shell.script(line, &places));
    if lines.len() > 1 {
        // The list may also be one command's words.
        let quoted: Vec<_> =
            lines.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        inquiry.only(
            &["commands.ask", "commands.deny", "paths.deny", "self-protection"],
            |inquiry| {
                examine(inquiry, vec![&quoted.join(" ")], start);
            },
        );
    }
}

impl<'a, 'p> Shell<'a, 'p> {
    fn new(inquiry: &'a mut Inquiry<'p>) -> Self {
        Self { inquiry, depth: 0, work: 0, removed: false, variables: Default::default() }
    }

    fn unreadable(&mut self, why: &str) {
        let reason = format!("the shell line cannot be read: {why}");
        self.inquiry.note(Match::new("commands", Decision::Deny, reason));
    }

    fn unknown(&mut self, what: &str) {
        let said =
            Match::new("commands", Decision::Ask, format!("{what} is only known at run time"));
        self.inquiry.note(said.fix("spell it out in the command"));
    }

    /// Counts some work, and says whether it may still be done.
    fn affords(&mut self, work: usize) -> bool {
        let before = self.work;
        self.work += work;
        if before <= MAX_WORK && self.work > MAX_WORK {
            self.unreadable("it has too many commands or operands to check; split it up");
        }
        self.work <= MAX_WORK
    }

    /// Looks one level deeper, into a substitution, a wrapper or a script.
    fn nested<T>(&mut self, look: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth == MAX_DEPTH {
            self.unreadable("it is nested too deeply");
            return None;
        }
        self.depth += 1;
        let culprit = self.inquiry.culprit.clone();
        let seen = look(self);
        (self.depth, self.inquiry.culprit) = (self.depth - 1, culprit);
        Some(seen)
    }
}
