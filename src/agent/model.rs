//! What a model is asked, and what it answers. The field names of a turn are a stored format.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::harness::Call;

/// Why a model gave no turn.
pub type ModelError = Box<dyn std::error::Error + Send + Sync>;

/// The provider of a closure or a script.
pub(crate) const SCRIPTED: &str = "scripted";

/// Anything that takes a turn. A closure from a [`Prompt`] to a [`Turn`] is one.
pub trait Model: Send + Sync {
    /// The next turn, or why there is none. The run can then be resumed.
    fn complete(&self, prompt: &Prompt) -> Result<Turn, ModelError>;

    /// Who serves it, for spans.
    fn provider(&self) -> &str {
        "custom"
    }

    /// Its name there.
    fn name(&self) -> &str {
        if self.provider() == SCRIPTED { "script" } else { "unnamed" }
    }

    /// The text without this model's key. Every result passes through here before it is stored.
    fn hide_key(&self, text: String) -> String {
        text
    }
}

impl<F: Fn(&Prompt) -> Turn + Send + Sync> Model for F {
    fn complete(&self, prompt: &Prompt) -> Result<Turn, ModelError> {
        Ok(self(prompt))
    }

    fn provider(&self) -> &str {
        SCRIPTED
    }
}

impl Model for Arc<dyn Model> {
    fn complete(&self, prompt: &Prompt) -> Result<Turn, ModelError> {
        (**self).complete(prompt)
    }

    fn provider(&self) -> &str {
        (**self).provider()
    }

    fn name(&self) -> &str {
        (**self).name()
    }

    fn hide_key(&self, text: String) -> String {
        (**self).hide_key(text)
    }
}

/// All that a model gets for one turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prompt {
    /// How many turns this agent has had in this run, whether or not they are still in `messages`.
    pub turn: usize,
    /// The system prompt.
    pub instructions: String,
    /// The task first, then the latest messages that fit.
    pub messages: Vec<Message>,
    /// What it may call.
    pub tools: Vec<Declaration>,
    /// How many tokens it may write.
    pub max_output: u64,
    /// How long the run may still take.
    pub time_left: Option<Duration>,
}

impl Prompt {
    /// The text of each message from a user and of each result, the oldest first.
    pub fn heard(&self) -> Vec<&str> {
        let mut heard = Vec::new();
        for message in &self.messages {
            match message {
                Message::User(text) => heard.push(text.as_str()),
                Message::Assistant(_, results) => {
                    heard.extend(results.iter().map(|result| result.text.as_str()))
                }
            }
        }
        heard
    }
}

/// A tool, as a model is told of it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Declaration {
    /// Its name.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Value,
}

/// One part of a conversation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Message {
    /// From the user.
    User(String),
    /// A turn, and one result for each of its calls. So nothing can keep a call and drop its result.
    Assistant(Turn, Vec<ToolResult>),
}

/// What a model says and calls in one go.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Turn {
    /// Its words.
    pub text: String,
    /// Its calls, which run in this order.
    pub calls: Vec<ToolUse>,
    /// What it took, if the provider has said. Otherwise they are estimated.
    pub tokens: Option<Tokens>,
    /// It ended at a token limit, so none of its calls runs.
    pub is_cut_off: bool,
    /// The provider declined to answer, which stops the run.
    pub is_refused: bool,
    /// The provider's name and its own form of the turn, with reasoning that it wants back.
    pub(super) original: Option<(String, Value)>,
}

/// The tokens of one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Tokens {
    /// Those that the model read, cached ones included.
    pub input: u64,
    /// Those that it wrote.
    pub output: u64,
}

impl Tokens {
    /// So many in, and so many out.
    pub fn new(input: u64, output: u64) -> Self {
        Self { input, output }
    }
}

/// One call of a turn.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct ToolUse {
    /// The provider's id. Nothing is decided by it.
    pub id: String,
    /// The tool.
    pub name: String,
    /// JSON as the model wrote it, which need not be valid.
    pub arguments: String,
    /// Why the arguments cannot be trusted to be what the model wrote.
    pub(super) flaw: Option<String>,
}

/// What a call came to, as the model reads it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The output, the error or the refusal.
    pub text: String,
    /// Whether it is one of the last two.
    pub is_error: bool,
}

impl Turn {
    /// A turn that only speaks.
    pub fn say(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A turn with one call. `arguments` is a JSON value, or its text.
    pub fn call(tool: &str, arguments: impl ToString) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// Adds a call.
    #[must_use]
    pub fn and_call(mut self, tool: &str, arguments: impl ToString) -> Self {
        self.calls.push(ToolUse {
            id: String::new(),
            name: tool.into(),
            arguments: arguments.to_string(),
            flaw: None,
        });
        self
    }
}

impl ToolUse {
    pub(super) fn to_call(&self) -> Call {
        match &self.flaw {
            Some(flaw) => Call::malformed(&self.name, flaw),
            None => Call::parse(&self.name, &self.arguments),
        }
    }
}

impl ToolResult {
    pub(super) fn ok(text: impl ToString) -> Self {
        Self { text: text.to_string(), is_error: false }
    }

    pub(super) fn error(text: impl ToString) -> Self {
        Self { text: text.to_string(), is_error: true }
    }
}
