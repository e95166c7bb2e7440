//! A small agent loop that stops itself, resumes after a crash, and reaches its tools only through
//! the gateway. `docs/agent.md` is the manual.

mod built_in;
mod calls;
mod context;
mod drive;
mod event;
#[cfg(feature = "policy")]
mod from_policy;
mod function;
mod log;
mod mcp;
mod model;
mod person;
mod providers;
mod script;
mod team;

use std::sync::Arc;

pub use context::Sources;
pub use event::Event;
pub use function::{Function, ToolError, Unknown};
pub use mcp::McpServer;
#[doc(hidden)]
pub use mcp::parse_message;
pub use model::{
    Declaration, Message, Model, ModelError, Prompt, Tokens, ToolResult, ToolUse, Turn,
};
pub use person::{Person, Utterance};
pub use providers::Provider;
pub use script::Script;
pub use team::Team;
#[cfg(feature = "proof")]
pub(crate) use {model::SCRIPTED, team::DEFAULT_STEPS};

/// A model with its instructions, and what it may use.
#[derive(Clone)]
pub struct Agent {
    pub(crate) name: String,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) instructions: String,
    tools: Option<Vec<String>>,
    hands_to: Vec<String>,
    delegates_to: Vec<String>,
    read_only: bool,
    takes_notes: bool,
    pub(crate) price: Option<[f64; 2]>,
}

impl Agent {
    /// An agent with all of its team's tools. Its name has up to 40 letters, digits, `_` and `-`.
    pub fn new(name: impl Into<String>, model: impl Model + 'static) -> Self {
        let (instructions, tools, hands_to, delegates_to, read_only, takes_notes, price) =
            Default::default();
        Self {
            name: name.into(),
            model: Arc::new(model),
            instructions,
            tools,
            hands_to,
            delegates_to,
            read_only,
            takes_notes,
            price,
        }
    }

    /// Sets its system prompt, which binds it to nothing.
    #[must_use]
    pub fn instructions(self, text: impl Into<String>) -> Self {
        Self { instructions: text.into(), ..self }
    }

    /// Gives it only these tools, by name or glob. A call of another is denied.
    #[must_use]
    pub fn tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Gives it `transfer_to_NAME`, after which that agent goes on with the conversation.
    #[must_use]
    pub fn hands_to(mut self, agent: impl Into<String>) -> Self {
        self.hands_to.push(agent.into());
        self
    }

    /// Gives it `delegate_to_NAME`, which has that agent do a task in a child run and returns its answer.
    #[must_use]
    pub fn delegates_to(mut self, agent: impl Into<String>) -> Self {
        self.delegates_to.push(agent.into());
        self
    }

    /// Makes it a reviewer: the gateway denies its writes, and those of all that it delegates to.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Gives it `remember`, whose notes stay in the context when old messages do not.
    #[must_use]
    pub fn takes_notes(self) -> Self {
        Self { takes_notes: true, ..self }
    }

    /// Sets what a million of its model's tokens cost, in and out. A cost limit needs this.
    #[must_use]
    pub fn price(self, input: f64, output: f64) -> Self {
        Self { price: Some([input, output]), ..self }
    }

    pub(crate) fn cost(&self, input: u64, output: u64) -> f64 {
        let [per_input, per_output] = self.price.unwrap_or_default();
        (input as f64 * per_input + output as f64 * per_output) / 1e6
    }
}

impl std::fmt::Debug for Agent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Agent").field(&self.name).finish()
    }
}
