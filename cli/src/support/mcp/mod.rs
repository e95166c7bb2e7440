//! Reaches an MCP server, for the proxy, for `harness init` and for `harness run`.
//!
//! - [`process`]: a server that is a program, on stdio.
//! - [`transport`]: a server at a URL, which it makes look like one on stdio. [`replies`] reads what that sends.
//! - [`address`]: its URL and its headers. [`oauth`] signs in to it, and [`stored_sign_in`] keeps the tokens.
//!   [`secrets`] keeps all of those from the agent.
//! - [`mirrored`]: the HTTP headers that repeat parts of a message.
//! - [`protocol`]: the names and numbers that all of these share.

pub(crate) mod address;
pub(crate) mod mirrored;
mod oauth;
pub(crate) mod process;
pub(crate) mod protocol;
mod replies;
mod secrets;
mod stored_sign_in;
pub(crate) mod transport;
