//! Judges one call by a compiled policy.
//!
//! - `call` is the place to start. It finds the tool's tables and goes through their arguments.
//! - `arguments` judges each kind of argument, in every way that the tool's host may read it.
//! - `paths` and `urls` judge one path or one URL. `../shell/` uses them too, for a command's operands.
//! - `folders` judges the move or removal of a folder by what is inside it.
//! - `globs` and `patch` find the paths that a glob or a patch stands for.
//! - `untrusted` finds out whether a call reads what `paths.untrusted` covers.
//! - `undo` asks before a call deletes what `[undo]` cannot bring back.
//! - `evaluation` collects what all of them find, and `inside` what a line needs in the sandbox.

mod arguments;
mod call;
pub(crate) mod client;
mod evaluation;
mod folders;
mod globs;
mod inside;
pub(super) mod patch;
mod paths;
mod undo;
mod untrusted;
mod urls;

pub(super) use evaluation::Evaluation;
pub(super) use globs::expand;
pub(super) use inside::{Inside, Need};
pub(super) use paths::PathUse;
pub(super) use undo::deleted_by;
