//! Fits a conversation into a number of tokens.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{Declaration, Message};
use crate::harness::{Counter, Distiller};

/// What a provider adds around each message, call and result, on the high side.
const FRAME: usize = 8;
const LEFT_OUT: &str = "\n\n[Earlier messages were left out to make room.]";

/// Where a turn's tokens came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sources {
    /// The system prompt.
    pub instructions: usize,
    /// The tools' declarations.
    pub tools: usize,
    /// The task.
    pub task: usize,
    /// The notes.
    pub notes: usize,
    /// What the model and the user have said since.
    pub messages: usize,
    /// The tools' results.
    pub results: usize,
    /// How many messages did not fit.
    pub left_out: usize,
}

impl Sources {
    /// All the tokens.
    pub fn total(&self) -> usize {
        self.instructions + self.tools + self.task + self.notes + self.messages + self.results
    }
}

impl fmt::Display for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { instructions, tools, task, notes, messages, results, left_out } = self;
        write!(
            f,
            "instructions {instructions}, tools {tools}, task {task}, notes {notes}, messages {messages}, results {results}"
        )?;
        if *left_out > 0 { write!(f, "; {left_out} messages left out") } else { Ok(()) }
    }
}

/// What gives way, in turn, when the last turn alone is too large.
enum Squeeze {
    Reasoning,
    Results,
    Words,
}

/// What is in every turn's context.
pub(super) struct Fixed<'a> {
    pub(super) instructions: &'a str,
    pub(super) tools: &'a [Declaration],
    pub(super) notes: &'a BTreeMap<String, String>,
}

/// The task with the notes, then as many of the latest messages as fit.
pub(super) fn fit(
    fixed: &Fixed,
    conversation: &[Message],
    budget: usize,
    counter: &Counter,
) -> Result<(Vec<Message>, Sources), String> {
    let size = |text: &str| if text.is_empty() { 0 } else { counter.measure(text).amount + FRAME };
    let [Message::User(task), later @ ..] = conversation else {
        return Err("the run has no task".into());
    };
    // Notes are a model's own words, so they do not go into the system prompt.
    let notes = written(fixed.notes);
    let mut sources = Sources {
        instructions: size(fixed.instructions),
        tools: fixed.tools.iter().map(|tool| size(&serde_json::json!(tool).to_string())).sum(),
        task: size(&format!("{task}{LEFT_OUT}")),
        notes: size(&notes),
        ..Sources::default()
    };
    if sources.total() > budget {
        return Err(format!(
            "a context of {budget} tokens is too small for what must be in it: {sources}"
        ));
    }
    let sizes = |message: &Message| match message {
        Message::User(text) => (size(text), 0),
        Message::Assistant(turn, results) => {
            let said = size(&turn.text)
                + turn
                    .calls
                    .iter()
                    .map(|call| size(&call.name) + size(&call.arguments))
                    .sum::<usize>();
            // The provider's own form also holds the reasoning, which goes back to it.
            let original =
                turn.original.as_ref().map_or(0, |(_, original)| size(&original.to_string()));
            (said.max(original), results.iter().map(|result| size(&result.text)).sum())
        }
    };
    let mut kept = Vec::new();
    for mut message in later.iter().rev().cloned() {
        let room = budget - sources.total();
        // Without the last turn and its results, the model would only make the same calls again.
        for squeeze in [Squeeze::Reasoning, Squeeze::Results, Squeeze::Words] {
            let (said, answered) = sizes(&message);
            let (true, Message::Assistant(turn, results)) =
                (kept.is_empty() && said + answered > room, &mut message)
            else {
                break;
            };
            let cut = |text: &mut String, most: usize| {
                *text = Distiller::new(most)
                    .counter(counter.clone())
                    .distill(std::mem::take(text), "")
                    .text
            };
            let each = (room.saturating_sub(said) / results.len().max(1)).saturating_sub(FRAME);
            match squeeze {
                Squeeze::Reasoning => {
                    turn.original = turn.original.take().filter(|_| said <= room / 2)
                }
                Squeeze::Results => {
                    results.iter_mut().for_each(|result| cut(&mut result.text, each.max(2 * FRAME)))
                }
                Squeeze::Words => {
                    cut(&mut turn.text, FRAME);
                    turn.calls
                        .iter_mut()
                        .filter(|call| size(&call.arguments) > 4 * FRAME)
                        .for_each(|call| call.arguments = r#"{"left_out":true}"#.into());
                    turn.original = None;
                }
            }
        }
        let (said, answered) = sizes(&message);
        if said + answered > room && kept.is_empty() {
            return Err(format!(
                "a context of {budget} tokens is too small for the last message beside {sources}"
            ));
        } else if said + answered > room {
            break;
        }
        (sources.messages, sources.results) = (sources.messages + said, sources.results + answered);
        kept.push(message);
    }
    sources.left_out = later.len() - kept.len();
    kept.push(Message::User(format!(
        "{task}{notes}{}",
        if sources.left_out > 0 { LEFT_OUT } else { "" }
    )));
    kept.reverse();
    Ok((kept, sources))
}

pub(super) fn written(notes: &BTreeMap<String, String>) -> String {
    let lines: String = notes.iter().map(|(name, text)| format!("\n- {name}: {text}")).collect();
    if lines.is_empty() { lines } else { format!("\n\nNotes from earlier:{lines}") }
}

/// A third of the bytes, which is over what most text takes, and about right for CJK.
pub(super) fn estimate() -> Counter {
    Counter::new("estimated tokens", |text| text.len().div_ceil(3))
}
