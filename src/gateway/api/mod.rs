//! The gateway's plain types: what a caller passes in and gets back. Nothing here reads the journal.
//!
//! The public types that do, such as `Gateway` and `Run`, are in `driver/`.

mod answers;
mod cause;
pub(super) mod digest;
mod error;
mod guard_settings;
mod mask;
mod outcome;
pub(super) mod pointer;
mod principal;
mod remote_start;
mod reply;
mod request;
mod result_rules;
mod run_options;
mod state;
mod status;
mod stopped;
mod time;
mod tool;
mod usage;

pub use answers::{Finding, Moment, Term};
pub(crate) use cause::Cause;
pub(crate) use error::check_name;
pub use error::{Error, ErrorKind};
pub(crate) use guard_settings::{GuardSettings, Setting};
pub use mask::Mask;
pub(crate) use outcome::edit_notice;
pub use outcome::{Handover, Outcome, Output};
pub use principal::{Principal, Signed};
pub use remote_start::{Go, RemoteStart};
pub use reply::Reply;
pub(crate) use reply::block_on;
pub use request::Request;
pub(crate) use request::{Key, LeaseTerms, RelayedCall};
pub use result_rules::{ResultRules, Shorten};
pub(crate) use run_options::Limits;
pub use run_options::{Barrier, RunOptions};
pub use state::State;
pub use status::{Progress, Status};
pub use stopped::{Stopped, StoppedKind};
pub(crate) use time::millis;
pub use tool::Tool;
pub use usage::Usage;
