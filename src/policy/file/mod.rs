//! Reading and checking a policy file. Nothing here judges a call.
//!
//! - `source` decodes the text and parses it as TOML.
//! - `keys` has one struct for each table of the file. `servers` has those about MCP. `located` adds a value's position.
//! - `arguments` and `tool_names` list the arguments and the tools that the file mentions.
//! - `validate` refuses values that make no sense. `provenance` does that for labels and sources.
//! - `error` reports a mistake with its line and column.

pub(super) mod arguments;
mod error;
mod keys;
mod located;
pub(super) mod provenance;
mod servers;
mod source;
mod tool_names;
pub(super) mod validate;

pub use error::PolicyError;
#[cfg(feature = "proof")]
pub(crate) use error::reworded;
pub(super) use error::suggestion;
pub(crate) use keys::*;
pub(crate) use located::At;
pub use servers::McpEntry;
pub(crate) use source::Source;
pub(super) use tool_names::is_glob;
