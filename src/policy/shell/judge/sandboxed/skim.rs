//! Looks through a line that bash may well read, although our parser cannot.
//!
//! Such a line can do no more in the sandbox than a script file with the same text, which is allowed.
//! So it is cut at every operator, with its quotes dropped, and each piece is judged as a command. If
//! anything there would ask or be denied, the line stays denied as unreadable.

use crate::harness::Decision;
use crate::policy::evaluate::{Inside, PathUse};
use crate::policy::shell::commands::Reading;
use crate::policy::shell::judge::state::Shell;
use crate::policy::shell::judge::working_dirs::WorkingDirs;
use crate::policy::shell::syntax::{UNKNOWN, Word, is_listed};

/// Parts of the reasons for which a line stays denied: bash could not read it either, or it is too large.
const FINAL: [&str; 7] = [
    "is not closed",
    "is missing",
    "ends too early",
    "control character",
    "longer than",
    "split it up",
    "nested too deeply",
];

impl Shell<'_, '_> {
    /// Lifts the denial of `line` as unreadable, which is among the matches from `first` on, if the
    /// sandbox holds the line and nothing in its text would ask or be denied.
    pub(crate) fn skim_if_unreadable(&mut self, line: &str, first: usize, dirs: &WorkingDirs) {
        let is_unreadable = |rule: &str, decision| rule == "commands" && decision == Decision::Deny;
        let added = self.evaluation.matches.iter().skip(first);
        let reasons: Vec<_> = added.filter(|it| is_unreadable(&it.rule, it.decision)).collect();
        if !self.evaluation.relies_on_sandbox()
            || reasons.is_empty()
            || reasons.iter().any(|it| FINAL.iter().any(|part| it.reason.contains(part)))
        {
            return;
        }
        // The pieces are judged apart from what has been found so far, which could hide a duplicate.
        let found = std::mem::take(&mut self.evaluation.matches);
        let inside = self.evaluation.inside.replace(Inside::default());
        self.nested(|shell| shell.skim(line, dirs));
        let skimmed = std::mem::replace(&mut self.evaluation.inside, inside);
        let objects = self.evaluation.matches.iter().any(|it| it.decision > Decision::Allow)
            || skimmed.is_some_and(|skimmed| skimmed.leaves.is_some());
        self.evaluation.matches = found;
        if !objects {
            let mut added = self.evaluation.matches.split_off(first);
            added.retain(|it| !is_unreadable(&it.rule, it.decision));
            self.evaluation.matches.append(&mut added);
            self.ask_about_unknown("what the line does");
        }
    }

    fn skim(&mut self, line: &str, dirs: &WorkingDirs) {
        let plain = line.replace("\\\n", "").replace(['"', '\'', '\\'], "");
        let plain = plain.replace(">&", ">").replace('>', " > ").replace('<', " < ");
        let mut dirs = dirs.clone();
        for piece in plain.split(|c| "\n;&|(){}`".contains(c)) {
            let mut words = Vec::new();
            let mut given = piece
                .split_whitespace()
                .map(|text| self.skimmed_word(text))
                .collect::<Vec<_>>()
                .into_iter()
                .peekable();
            while let Some(word) = given.next() {
                if is_listed("< >", &word.text) {
                    let usage = if word.text == "<" { PathUse::Read } else { PathUse::Write };
                    if let Some(file) = given.next_if(|next| !is_listed("< >", &next.text)) {
                        self.judge_path_as(
                            &file.text,
                            usage,
                            Reading::Surely,
                            Decision::Ask,
                            &dirs,
                        );
                    }
                } else if !words.is_empty() || !is_before_a_command(&word.text) {
                    words.push(word);
                } else if let Some((variable, value)) = word.text.split_once('=') {
                    self.leave_if_switched_off(variable, value);
                    self.deny_if_tenants_variable(variable);
                }
            }
            if !self.spend(words.len(), piece.len()) {
                return;
            }
            dirs = self.judge_command(&words, None, &dirs, false).either();
        }
    }

    /// The word with `~` expanded, and with all from its first `$` to the next `/` unknown.
    fn skimmed_word(&self, text: &str) -> Word {
        let home = self.evaluation.policy.home.as_ref().zip(text.strip_prefix("~/"));
        let text = home.map_or(text.into(), |(home, rest)| home.join(rest).display().to_string());
        let names = text.split('/').map(|name| match name.split_once('$') {
            Some((known, _)) => format!("{known}{UNKNOWN}"),
            None => name.into(),
        });
        Word::new(names.collect::<Vec<_>>().join("/"))
    }
}

fn is_before_a_command(word: &str) -> bool {
    word.contains('=') || is_listed("if then else elif while until do ! time coproc", word)
}
