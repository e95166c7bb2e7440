//! The policy file, `harness.toml`: an agent's rules, stated once and reviewed like code.
//!
//! [`Policy::load`] reads a file and compiles it into rules for a [`Boundary`](crate::harness::Boundary).
//! [`Loader`] does the same with further options. `docs/policy.md` describes every key of the file.

// A map of this folder, from the lowest level to the highest:
//
//   file/          reads the TOML into structs, checks the values, and points at mistakes
//   presets/       ready-made `[tools]` tables
//   conditions/    CEL, the language of a rule's `when`
//   rules/         what the file compiles to, gathered in `Compiled`
//   evaluate/      judges one call by the compiled rules
//   shell/         parses a shell line and judges each command in it
//   front_ends.rs  refuses a policy whose guards a front end cannot enforce
//   schemas.rs     checks arguments against their tools' JSON Schemas
//   loaded.rs      `Policy`
//   confinement.rs where a coding agent's shell line runs, and what it needs there
//   recorded.rs    what `[undo]` may record of a project
//   label_use.rs   which tools and decisions depend on a run's labels
//   lifting.rs     which entries would lift a refusal, and what a new entry would do
//   warnings.rs    finds the ways that a policy leaves open to planted instructions
//   examples.rs    tests each rule on its examples
//   loader.rs      `Loader`

mod conditions;
mod confinement;
mod evaluate;
mod examples;
pub(crate) mod file;
mod front_ends;
mod label_use;
mod lifting;
mod loaded;
mod loader;
mod presets;
mod recorded;
mod rules;
#[cfg(feature = "schemas")]
mod schemas;
mod server;
mod shell;
mod warnings;

#[doc(hidden)]
pub use file::McpEntry;
pub use file::PolicyError;
pub use front_ends::Sees;
#[doc(hidden)]
pub use lifting::{Lift, Review};
pub use loaded::Policy;
pub use loader::Loader;
#[doc(hidden)]
pub use recorded::{DeniedPaths, undo_folder};
pub use rules::Match;
#[doc(hidden)]
pub use rules::SIGN_INS;
#[cfg(feature = "sandbox")]
pub(crate) use rules::protect;
#[doc(hidden)]
pub use rules::{
    Addition, Cleaning, Confinement, Deleting, List, Needs, RequiredSources, agent_folder,
};
#[cfg(feature = "schemas")]
pub use schemas::Schemas;
#[doc(hidden)]
pub use warnings::Warning;
#[cfg(feature = "proof")]
pub(crate) use {
    conditions::{Expression, with_large_stack},
    file::{Source, reworded},
};
#[cfg(feature = "gateway")]
pub(crate) use {
    evaluate::client::ClientVerdict,
    rules::{Compiled, ToolTable},
};
