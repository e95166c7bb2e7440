//! The proxy: stands between an MCP client and an MCP server, on stdio or over HTTP. Tool calls go through the
//! gateway, and other messages pass unchanged in both directions.
//!
//! Everything runs on one thread, which is why the shared state uses `Rc` and `RefCell`. Each file
//! imports only those below it:
//!
//! - [`proxy`]: a relay for the client on stdio. A team's server has one for each session.
//! - [`upstream`]: connects a relay to its server, and shuts both down in order. [`eras`] translates between them.
//! - [`routing`]: reads each message, and decides where it goes.
//! - [`call`]: takes one tool call through the gateway.
//! - [`exchange`]: sends a call to the server, and follows it to its end.
//! - [`relay`]: the state that those share, and the queues to the client and the server.
//! - [`request`]: a client's call, parsed.
//! - [`live_policy`]: the policy, reloaded when its file or the server's tools change.
//! - [`pins`]: notices a tool that has changed.
//! - [`shared_labels`]: finds the other runs that feed the same model.
//! - [`failure`]: tells a server's error from its success.
//! - [`frames`], [`outline`]: reading JSON-RPC, in bounded memory.
//! - [`result_rules`]: masking what a tool says outside its result.
//! - [`max_result`], [`options`], [`settings`]: shortening results, the command line, and what comes of that.
//!
//! Two features of MCP make one call span several messages:
//!
//! - **Rounds.** The server may reply `input_required`. The client then sends the call again, with the
//!   input and the server's `requestState`. Each such request is a further round of the same call.
//! - **Tasks.** The server may reply with a task id. The client then polls `tasks/get` or waits on
//!   `tasks/result`, and the call lasts until that task has ended.

mod call;
mod eras;
mod exchange;
mod failure;
pub(crate) mod frames;
pub(crate) mod live_policy;
mod max_result;
pub(crate) mod options;
mod outline;
pub(crate) mod pins;
pub(crate) mod proxy;
pub(crate) mod relay;
mod request;
mod result_rules;
mod routing;
pub(crate) mod settings;
mod shared_labels;
pub(crate) mod upstream;
