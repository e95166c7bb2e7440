//! What the commands and the front ends share.
//!
//! - Options: [`GlobalOptions`], [`principals`], and the default paths in [`locations`].
//! - [`live_policy`] notices edits of the policy's file. [`policy_edit`] makes them, and [`allow_lines`] names
//!   the one that would lift a refusal.
//! - [`tenants`] names a tenant in output, and in the state outside the journal.
//! - [`observing`] warns of a policy that is not enforced. [`provenance_use`] says what one needs to be told.
//! - Errors and printing: [`Failure`], [`output`], and [`quoting`] for suggested commands.
//! - Gateways: [`gateways`] builds them, with [`notify`] and [`telemetry`]. [`approver`] answers through one.
//! - Servers: [`remote`] calls one, [`tokens`] are its credentials, and [`http`] is for any outgoing request.
//! - [`mcp`] reaches an MCP server, by its command or its URL.
//! - Child processes: [`sandbox`], [`refusal_log`].
//! - Explaining the sandbox: [`relay`] carries a command's output, [`error_lines`] picks its error messages, and
//!   [`sandbox_stops`] finds what they are about. [`unpublished_ports`] points out a server that nobody can reach.
//! - Files: [`whole_file`] writes one whole or not at all. [`notes`] pass facts between a conversation's processes.
//! - Input: [`stdio`], [`async_lines`], and [`json_size`] for its limits.
//! - Looking back: [`undo`] records what calls do to files, and [`activity`] reads how calls were decided.
//!   [`replay`] decides them again.
//! - [`repository`] finds the git repository around a project.
//! - [`proof`]: the options and reports of `verify`, `gate`, `prove` and `load`.

pub(crate) mod activity;
pub(crate) mod allow_lines;
pub(crate) mod approver;
pub(crate) mod async_lines;
#[cfg(target_os = "linux")]
mod error_lines;
mod failure;
pub(crate) mod gateways;
mod global_options;
pub(crate) mod http;
pub(crate) mod json_size;
pub(crate) mod live_policy;
pub(crate) mod locations;
pub(crate) mod mcp;
pub(crate) mod notes;
pub(crate) mod notify;
pub(crate) mod observing;
pub(crate) mod output;
pub(crate) mod policy_edit;
pub(crate) mod principals;
pub(crate) mod proof;
pub(crate) mod provenance_use;
pub(crate) mod quoting;
pub(crate) mod refusal_log;
#[cfg(target_os = "linux")]
pub(crate) mod relay;
pub(crate) mod remote;
pub(crate) mod replay;
pub(crate) mod repository;
pub(crate) mod sandbox;
#[cfg(target_os = "linux")]
pub(crate) mod sandbox_stops;
pub(crate) mod stdio;
pub(crate) mod telemetry;
pub(crate) mod tenants;
pub(crate) mod tokens;
pub(crate) mod undo;
pub(crate) mod unpublished_ports;
pub(crate) mod whole_file;

pub(crate) use failure::Failure;
pub(crate) use global_options::GlobalOptions;

/// The size limit of one call, one hook input, one MCP message or one request.
pub(crate) const MAX_INPUT_BYTES: usize = 64 << 20;
