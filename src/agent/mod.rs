//! A small agent loop that stops itself, resumes after a crash, and reaches its tools only through
//! the gateway. Start at [`Team`]. `docs/agent.md` is the manual.

// `start.rs` begins or resumes a run, and `drive.rs` is the loop. For each turn, `context.rs` fits the
// conversation into the model's window, and `turn_calls.rs` sends the model's calls through the
// gateway. `checkpoints.rs` saves each turn and each result, and rebuilds the conversation from them.
mod built_in;
mod built_in_calls;
mod checkpoints;
mod context;
mod drive;
mod event;
#[cfg(feature = "policy")]
mod from_policy;
mod function;
mod mcp;
mod member;
mod model;
mod person;
mod providers;
mod script;
mod scripted_call;
mod start;
mod team;
mod turn_calls;

pub use context::Sources;
pub use event::Event;
pub use function::{Function, ToolError, Unknown};
pub use mcp::McpServer;
#[doc(hidden)]
pub use mcp::{LOST_REPLY, parse_message};
pub use member::Agent;
pub use model::{
    Declaration, Message, Model, ModelError, Prompt, Tokens, ToolResult, ToolUse, Turn,
};
pub use person::{Person, Utterance};
pub use providers::Provider;
pub use script::Script;
#[cfg(all(feature = "proof", unix))]
pub(crate) use scripted_call::{ScriptedCall, scripted_facts};
pub use team::Team;
#[cfg(feature = "proof")]
pub(crate) use {model::SCRIPTED, start::DEFAULT_STEPS};
