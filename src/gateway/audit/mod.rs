//! The audit log from an operator's side. The state machine writes the receipts, and these files read
//! them (`receipts.rs`, `evidence.rs`), check them (`chain.rs`, `verify.rs`) and remove old data (`archive.rs`,
//! `erase.rs`). `short_lines.rs` reads an archive of any size in little memory.

mod archive;
mod chain;
mod erase;
mod evidence;
mod receipts;
mod short_lines;
mod verify;

pub use chain::Head;
pub use evidence::Evidence;
pub use receipts::Receipt;
