//! `harness serve`: the gateway for programs in any language. `docs/serve.md` describes the protocol.
//!
//! It has two transports:
//!
//! - [`stdio`]: JSON Lines for one parent process. [`call`] has its `call` op, in which the client runs a
//!   tool, and [`responder`] its lines.
//! - `http`: a server for a team.
//!
//! They share the rest:
//!
//! - [`engine`]: the policy as its file says now, the gateway and the open runs.
//! - [`ops`]: the ops that run no tool. [`listing`] has the two that list what needs a person, and
//!   [`conversation`] those that report the person's words and history from outside the run.
//! - [`wire`] and [`replies`]: the types of requests and replies. [`size`] limits what a request holds, and
//!   [`in_flight`] what all of them hold together.
//! - [`moved`]: advice for a program that resumes its work from another folder.

mod call;
mod conversation;
mod engine;
#[cfg(feature = "server")]
pub(crate) mod http;
mod in_flight;
mod listing;
mod moved;
mod ops;
mod replies;
mod responder;
mod size;
pub(crate) mod stdio;
mod wire;
