//! The state machine. It calls no tool and no rule, and has no disk, clock or runtime of its own.
//!
//! [`Lifecycle`] wraps one transaction. Each of its `pub(crate)` methods is a step that the driver
//! can run. They are spread over files, here in the order of an action's life:
//!
//! | File | Job |
//! |---|---|
//! | `machine.rs` | The one function that changes an action's state, and the changes that time makes |
//! | `tenants.rs` | Which tenant a step acts in |
//! | `runs.rs`, `limits.rs` | Opening, ending and limiting runs |
//! | `evaluation.rs` | The rules' verdict on a call, which the driver hands in |
//! | `submit.rs`, `keys.rs` | Finding a call's action, or creating it |
//! | `verdicts.rs`, `refusals.rs` | Applying a verdict; remembering rejections and counting refusals |
//! | `observing.rs` | Recording an ask or a denial that is only observed |
//! | `answers.rs`, `grants.rs`, `relay.rs` | What a person says |
//! | `attention.rs` | Which actions need a person, and whether they were notified |
//! | `host_edits.rs` | An approver's edit of a call that a host runs itself |
//! | `holds.rs`, `guarding.rs` | The barrier and the pause; running the list of guards |
//! | `advance.rs` | From ready to the commit token |
//! | `finish.rs` | The end of an attempt |
//! | `leases.rs` | The attempts of a server's clients, which hold their claims for a time |
//! | `receipts.rs` | Writing the audit log |
//! | `noting.rs`, `rehearsal.rs` | Storing what a replay needs; the steps that only a replay takes |
//! | `evidence.rs` | Reading one action's arguments, result and circumstances for a person |
//! | `masked.rs` | Masking an action's reasons, and its stored arguments when it ends |
//! | `supervision.rs`, `retention.rs` | The supervised loop's state; the steps of erasing and archiving |
//! | `server_tables.rs` | What a server stores for itself, such as its tokens |
//! | `tables.rs` | The state that these files store beside runs and actions |

mod advance;
mod answers;
mod attention;
mod elsewhere;
mod evaluation;
mod evidence;
mod finish;
mod grants;
mod guarding;
mod holds;
mod host_edits;
mod keys;
mod leases;
mod limits;
mod machine;
mod masked;
mod noting;
mod observing;
mod receipts;
mod refusals;
#[cfg(feature = "sqlite")]
mod rehearsal;
mod relay;
mod retention;
mod runs;
mod server_tables;
mod submit;
mod supervision;
mod tables;
mod tenants;
#[cfg(test)]
mod tests;
mod verdicts;

pub(crate) use advance::{Admitted, Clearance, Next, Runner};
pub(crate) use answers::{Snapshot, why_may_not_answer, why_not_again};
pub(crate) use evaluation::{Evaluation, HostCall, SharedSettings, Submission};
pub use evidence::Contents;
pub(crate) use finish::ToolEnd;
pub(crate) use grants::describe_grant;
pub(crate) use holds::blocker_of;
pub(crate) use leases::{AttemptName, Finishing};
pub(crate) use machine::{Lifecycle, Refusable};
pub(crate) use masked::mask_call;
pub(crate) use receipts::{MASK, redacted};
pub(crate) use retention::{ActiveFamilies, ArchivedAction};
pub use server_tables::ServerTables;
#[cfg(feature = "agent")]
pub(crate) use supervision::LoopData;
pub(crate) use tables::ARCHIVED_HEAD;
#[cfg(feature = "sqlite")]
pub(crate) use tables::{POLICY_TEXTS, SETTINGS};
