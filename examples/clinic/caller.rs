//! A caller on the phone, on a clock of their own. A transcript arrives after the words began.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use agent_boundary::agent::{Person, Utterance};

const MILLIS_PER_WORD: u64 = 350;

/// When a line begins, against the last thing that the clinic said.
#[derive(Clone, Copy)]
pub enum Began {
    Before,
    During,
    After,
}

pub type Transcript = Arc<Mutex<Vec<String>>>;

pub struct Caller {
    lines: VecDeque<(Began, &'static str)>,
    /// When the clinic last started and finished speaking.
    spoken: (u64, u64),
    transcript: Transcript,
}

impl Caller {
    pub fn new(lines: &[(Began, &'static str)], transcript: Transcript) -> Self {
        Self { lines: lines.iter().copied().collect(), spoken: (0, 0), transcript }
    }

    fn note(&self, line: String) {
        self.transcript.lock().unwrap_or_else(PoisonError::into_inner).push(line);
    }
}

impl Person for Caller {
    fn tell(&mut self, text: &str) -> u64 {
        let start = self.spoken.1 + 5000;
        self.spoken = (start, start + MILLIS_PER_WORD * text.split(' ').count() as u64);
        self.note(format!("clinic: {text}"));
        self.spoken.1
    }

    fn listen(&mut self) -> Option<Utterance> {
        let ((when, text), (start, end)) = (self.lines.pop_front()?, self.spoken);
        let (began, how) = match when {
            Began::Before => (start - 1000, " (said beforehand)"),
            Began::During => (start.midpoint(end), " (said while the clinic spoke)"),
            Began::After => (end + 400, ""),
        };
        self.note(format!("caller: {text}{how}"));
        Some(Utterance::new(text, began))
    }
}
