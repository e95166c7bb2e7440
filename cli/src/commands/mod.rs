//! One file or folder for each command, with the command's name.
//!
//! Each has a `run` function, and most have an `Options` struct for clap. Doc comments on the fields
//! of that struct are the text of `--help`. A command never imports another: shared code is in
//! `frontends` or `support`.

pub(crate) mod allow;
pub(crate) mod approve;
pub(crate) mod archive;
pub(crate) mod bridge;
pub(crate) mod cancel;
pub(crate) mod changes;
pub(crate) mod check;
pub(crate) mod completions;
pub(crate) mod doctor;
pub(crate) mod erase;
pub(crate) mod exec;
pub(crate) mod gate;
pub(crate) mod grants;
pub(crate) mod hook;
pub(crate) mod init;
pub(crate) mod journal;
pub(crate) mod load;
pub(crate) mod log;
pub(crate) mod mcp;
pub(crate) mod notify;
pub(crate) mod pause;
pub(crate) mod pending;
pub(crate) mod prove;
pub(crate) mod reject;
pub(crate) mod replay;
pub(crate) mod resolve;
pub(crate) mod resume;
pub(crate) mod run;
pub(crate) mod schema;
pub(crate) mod serve;
pub(crate) mod status;
pub(crate) mod suggest;
pub(crate) mod token;
pub(crate) mod ui;
pub(crate) mod undo;
pub(crate) mod verify;
