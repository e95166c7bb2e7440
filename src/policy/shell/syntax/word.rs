//! [`Word`]: one argument as a program would receive it.

use std::fmt;

use super::lift::UNKNOWN;

/// One word of a command, after its quotes have been removed and its expansions applied.
#[derive(Clone, Default)]
pub(crate) struct Word {
    /// The word's text. Each part that is only known at run time is one [`UNKNOWN`] character.
    pub(crate) text: String,
    /// The word has an unquoted expansion of unknown value, as `$FILES` has. The shell may split it
    /// into any number of words, options included.
    pub(crate) splits: bool,
}

impl Word {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), splits: false }
    }

    /// Stands for any number of words about which nothing is known.
    pub(crate) fn unknown() -> Self {
        Self { text: UNKNOWN.into(), splits: true }
    }

    pub(crate) fn is_known(&self) -> bool {
        !self.text.contains(UNKNOWN)
    }

    /// The program that this word names, without its folder: `rm` for `/bin/rm`.
    pub(crate) fn program(&self) -> &str {
        let start = self.text.bytes().rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1);
        self.text.split_at(start).1
    }
}

/// Shows the word in a reason: cut to 60 characters, with `$…` for each unknown part.
impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start: String = self.text.chars().take(60).collect();
        let cut = if start.len() < self.text.len() { "…" } else { "" };
        let quote = if start.is_empty() || start.contains(char::is_whitespace) { "'" } else { "" };
        write!(f, "{quote}{}{cut}{quote}", start.replace(UNKNOWN, "$…"))
    }
}

/// Shows a command in a reason, by its first eight words.
pub(crate) fn display_command(words: &[Word]) -> String {
    let start: Vec<_> = words.iter().take(8).map(Word::to_string).collect();
    start.join(" ") + if words.len() > 8 { " …" } else { "" }
}

/// Whether a list that is separated by spaces, such as `"-f --force"`, has this item.
pub(crate) fn is_listed(options: &str, option: &str) -> bool {
    options.split_ascii_whitespace().any(|listed| listed == option)
}
