//! What a policy file compiles to. `compiled` gathers all the parts:
//!
//! - `tools` has the `[tools]` tables, merged with the presets.
//! - `allowlists` builds the lists of `[paths]` and `[hosts]`.
//! - `untrusted` has the patterns of `paths.untrusted`.
//! - `custom` has the `[[rules]]` that the file's author wrote.
//! - `run_guards` finds the `[[budgets]]` and `[[pins]]` of a tool. The gateway enforces those.
//! - `masks` has `[masks]`, and finds the masks that a tool names. The gateway applies those too.
//! - `observing` says what `mode = "observe"` lifts.
//! - `protect` lists the files of self-protection.
//! - `agent_state` lists what `paths.agent_state` opens and closes.
//! - `agent_folders` finds the coding agents' folders for those two, and `locator` resolves their paths.
//! - `sandboxed_shell` knows what the sandbox of `sandbox.shell` shows.
//! - `deleting` is how a front end is asked what `[undo]` could not bring back.
//!
//! `index` looks entries up by a tool's name, and `matches` defines what a part says about a call.
//! `additions` defines the entries that are proposed to end an objection.
//! The entries of `[commands]` are compiled in `shell/commands/entries.rs`.

mod additions;
mod agent_folders;
mod agent_state;
mod allowlists;
mod compiled;
mod custom;
mod deleting;
mod index;
mod locator;
mod masks;
mod matches;
mod observing;
pub(crate) mod protect;
mod run_guards;
mod sandboxed_shell;
mod tools;
mod untrusted;

pub use additions::{Addition, List};
pub(crate) use additions::{TooWide, holds_much_else};
pub use agent_folders::agent_folder;
pub use agent_state::SIGN_INS;
pub(crate) use allowlists::except;
pub(crate) use compiled::{Compiled, LoadOptions};
pub use deleting::{Cleaning, Deleting};
pub use matches::Match;
pub(crate) use sandboxed_shell::SandboxedShell;
pub use sandboxed_shell::{Confinement, Needs};
pub use tools::RequiredSources;
pub(crate) use tools::{ToolTable, sounds_like_removing};
pub(crate) use untrusted::Searched;
