//! What a run is doing, for whoever watches.

use serde::Serialize;

use super::Sources;

/// One thing that has happened in a run or in a child of it.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event<'a> {
    /// The model has taken a turn.
    #[non_exhaustive]
    Turn {
        /// Whose model.
        agent: &'a str,
        /// Its words.
        text: &'a str,
        /// The tokens that it read, by the provider's count if there is one.
        input: u64,
        /// Those that it wrote.
        output: u64,
        /// Where the first came from, by the team's own count.
        sources: Sources,
    },
    /// A call is about to be decided and run.
    #[non_exhaustive]
    Call {
        /// Who made it.
        agent: &'a str,
        /// The tool.
        tool: &'a str,
        /// Its arguments, without the secret ones.
        arguments: &'a str,
    },
    /// A call waits for a person, and the team waits with it.
    #[non_exhaustive]
    Waiting {
        /// The id by which it is answered.
        action: &'a str,
        /// Why.
        reason: &'a str,
    },
    /// A call has its result.
    #[non_exhaustive]
    Result {
        /// The tool.
        tool: &'a str,
        /// What the model reads.
        text: &'a str,
        /// Whether that is an error or a refusal.
        is_error: bool,
    },
}
