//! From a word as it is written to the words that a program gets: braces, `~` and globs.

use std::fmt;

use super::lift::{CLOSE, Lifted, OPEN, Piece, UNKNOWN};
use super::{Places, Shell};
use crate::policy::files::expand;

/// How many words one pair of braces, or several, may make.
const MAX_BRACED: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Word {
    /// With [`UNKNOWN`] for each part that is only known at run time.
    pub(super) text: String,
    pub(super) splits: bool,
}

impl Word {
    pub(super) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), splits: false }
    }

    pub(super) fn unknown() -> Self {
        Self { text: UNKNOWN.into(), splits: true }
    }

    pub(super) fn is_known(&self) -> bool {
        !self.text.contains(UNKNOWN)
    }

    /// The program that this word names, without its folder.
    pub(super) fn program(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start: String = self.text.chars().take(60).collect();
        let cut = if start.len() < self.text.len() { "…" } else { "" };
        let quote = if start.is_empty() || start.contains(char::is_whitespace) { "'" } else { "" };
        write!(f, "{quote}{}{cut}{quote}", start.replace(UNKNOWN, "$…"))
    }
}

pub(super) fn shown(words: &[Word]) -> String {
    let start: Vec<_> = words.iter().take(8).map(Word::to_string).collect();
    start.join(" ") + if words.len() > 8 { " …" } else { "" }
}

/// A written word in order: its bare text, and the pieces that were lifted out of it.
fn parts<'a>(
    written: &'a str,
    lifted: &'a Lifted,
) -> impl Iterator<Item = (Option<&'a Piece>, &'a str)> {
    written.split(OPEN).map(|part| match part.split_once(CLOSE) {
        Some((number, bare)) => {
            (number.parse().ok().and_then(|n: usize| lifted.pieces.get(n)), bare)
        }
        None => (None, part),
    })
}

impl Shell<'_, '_> {
    /// One word that is not split or globbed. The commands inside it get their verdicts.
    pub(super) fn text(&mut self, written: &str, lifted: &Lifted, places: &Places) -> Word {
        for piece in parts(written, lifted).filter_map(|(piece, _)| piece) {
            if piece.evaluates {
                self.unknown("what an expansion evaluates or assigns");
                self.variables.forget_all();
            }
            piece
                .scripts
                .iter()
                .for_each(|script| _ = self.nested(|shell| shell.lifted(script, places)));
        }
        self.unquoted(written, lifted).0
    }

    pub(super) fn words(&mut self, written: &str, lifted: &Lifted, places: &Places) -> Vec<Word> {
        self.text(written, lifted, places);
        let Some(braced) = braces(written) else { return vec![Word::unknown()] };
        let mut words = Vec::new();
        for written in braced {
            let (word, glob) = self.unquoted(&written, lifted);
            let matched = match glob.filter(|_| word.is_known()) {
                Some(glob) if self.affords(50) => {
                    glob_in(&glob, places, &mut self.inquiry.looked_at)
                }
                _ => Some(Vec::new()),
            };
            match matched {
                Some(matched) if matched.is_empty() => words.push(word),
                Some(matched) => words.extend(matched.into_iter().map(Word::new)),
                None => words.extend([word, Word::unknown()]),
            }
        }
        if self.affords(words.len()) { words } else { vec![Word::unknown()] }
    }

    /// The word's text, and its glob if it has a wildcard that is not quoted.
    pub(super) fn unquoted(&self, written: &str, lifted: &Lifted) -> (Word, Option<String>) {
        let (mut word, mut written) = (Word::default(), written);
        if let Some(rest) = written.strip_prefix('~') {
            let (user, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            if !user.contains(OPEN) {
                let home = self
                    .inquiry
                    .policy
                    .home
                    .as_ref()
                    .and_then(|home| home.to_str())
                    .filter(|_| user.is_empty());
                (word.text, written) = (home.map_or(UNKNOWN.into(), Into::into), path);
            }
        }
        let escaped = |text: &str| {
            text.chars()
                .flat_map(|c| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]))
                .collect::<String>()
        };
        let (mut glob, mut wild) = (escaped(&word.text), false);
        for (piece, bare) in parts(written, lifted) {
            if let Some(piece) = piece {
                let text = self.variables.fill(piece);
                word.text += &text;
                word.splits |= piece.splits && text.contains(UNKNOWN);
                glob += &escaped(&text);
            }
            word.text += bare;
            glob += &bare.replace('{', "\\{").replace('}', "\\}");
            wild |= bare.contains(['*', '?', '(']) || bare.contains(']') && glob.contains('[');
        }
        (word, wild.then_some(glob))
    }
}

pub(super) fn glob_in(glob: &str, places: &Places, looked_at: &mut usize) -> Option<Vec<String>> {
    // Extended globs and named classes are beyond the matcher.
    if glob.contains("[:")
        || ["@(", "!(", "+(", "*(", "?("].iter().any(|extended| glob.contains(extended))
    {
        return None;
    }
    let root = vec!["/".into()];
    let places = if glob.starts_with('/') { &root } else { places.0.as_ref()? };
    Some(
        places
            .iter()
            .map(|place| expand(place, glob, false, looked_at))
            .collect::<Option<Vec<_>>>()?
            .concat(),
    )
}

/// Expands `{a,b}` and `{1..3}`. `None` if that makes too many words.
fn braces(written: &str) -> Option<Vec<String>> {
    if written.matches('{').count() > 16 {
        return None;
    }
    let (mut done, mut todo) = (Vec::new(), vec![written.to_owned()]);
    while let Some(word) = todo.pop() {
        match word.match_indices('{').find_map(|(open, _)| choices(&word, open)) {
            Some(expanded) => todo.extend(expanded.into_iter().rev()),
            None => done.push(word),
        }
        if done.len() + todo.len() > MAX_BRACED
            || (done.len() + todo.len()) * written.len() > 1 << 20
        {
            return None;
        }
    }
    Some(done)
}

/// The words that the braces which open at this offset make, if they make any.
fn choices(word: &str, open: usize) -> Option<Vec<String>> {
    let (before, rest) = (word.get(..open)?, word.get(open + 1..)?);
    let (mut depth, mut from, mut items) = (0, 0, Vec::new());
    for (at, c) in rest.char_indices() {
        match c {
            '{' => depth += 1,
            '}' if depth > 0 => depth -= 1,
            ',' | '}' if depth == 0 => {
                items.push(rest.get(from..at)?.to_owned());
                from = at + 1;
                if c == '}' {
                    let items = if let [only] = items.as_slice() { sequence(only)? } else { items };
                    let after = rest.get(from..)?;
                    return Some(
                        items.iter().map(|item| format!("{before}{item}{after}")).collect(),
                    );
                }
            }
            _ => {}
        }
    }
    None
}

fn sequence(range: &str) -> Option<Vec<String>> {
    let mut ends = range.split("..");
    let (first, last) = (ends.next()?, ends.next()?);
    if let (Ok(first), Ok(last)) = (first.parse::<i64>(), last.parse::<i64>()) {
        // A long run of numbers names nothing that its start and its end do not.
        let numbers = (first.min(last)..first.max(last)).take(20).chain([first.max(last)]);
        return Some(numbers.map(|number| number.to_string()).collect());
    }
    let (first, last) = (first.parse::<char>().ok()?, last.parse::<char>().ok()?);
    let letters = first.is_ascii_alphabetic() && last.is_ascii_alphabetic();
    letters.then(|| (first.min(last)..=first.max(last)).map(String::from).collect())
}
