//! The person whom a run talks to.

/// The host's line to a person: a terminal, a chat or a call. Times are milliseconds on one clock.
pub trait Person: Send {
    /// Says this, and returns when it *finished*. For speech, that is when the last of it was played.
    fn tell(&mut self, text: &str) -> u64;

    /// The next thing that they said, or `None` if they have left.
    fn listen(&mut self) -> Option<Utterance>;

    /// Whether they hear all that the model says, and answer. If not, they only get read-backs.
    fn converses(&self) -> bool {
        true
    }
}

/// Something that a person said.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Utterance {
    /// Their words.
    pub text: String,
    /// When they *began* to speak, however much later the transcript came.
    pub began: u64,
    /// Whether it is a plain yes. The host decides this, and never the model.
    pub is_yes: bool,
}

impl Utterance {
    /// It is a yes if it is English and says nothing else, so "yes, but the other one" is none.
    pub fn new(text: impl Into<String>, began: u64) -> Self {
        const YES: [&str; 10] =
            ["y", "yes", "yeah", "yep", "correct", "right", "ok", "okay", "confirm", "confirmed"];
        const BESIDE: [&str; 9] =
            ["please", "thanks", "thank", "you", "that", "that's", "is", "go", "ahead"];
        let text = text.into();
        let lower = text.to_lowercase().replace('’', "'");
        let words = || {
            lower
                .split(|c: char| c.is_whitespace() || ",.!".contains(c))
                .filter(|word| !word.is_empty())
        };
        let is_yes = words().next().is_some_and(|first| first != "is")
            && words().any(|word| YES.contains(&word))
            && words().all(|word| YES.contains(&word) || BESIDE.contains(&word));
        Self { text, began, is_yes }
    }
}
