//! The versions of the journal's format, and the step from the first to the second.
//!
//! Opening an older journal migrates it, in one transaction that locks the whole journal. Every release
//! checks the version again in each transaction. So the moment a migration commits, older processes are
//! shut out, even those that have the journal open. That is the point: an older process would skip the
//! guards that it does not know, and drop their state from the records.
//!
//! A migration must stay quick for a journal of any size, so it may only look at the open actions.
//! Convert any other row when it is read.

/// The version that this release writes.
pub(super) const VERSION: i64 = 2;

/// The tables of version 1. A new journal is created with these and then migrated, so that it
/// cannot differ from an old journal that was migrated.
pub(super) const FIRST_SCHEMA: &str = include_str!("version_1.sql");

/// The first half of the migration to version 2. Each store then adds its own statements, fills the
/// lists (`database/upgrade.rs`), and ends with [`DROP_OLD_INDEXES`].
pub(super) const SECOND_SCHEMA: &str = include_str!("version_2.sql");

/// The lists take the place of these indexes, through which the migration finds the open actions.
pub(super) const DROP_OLD_INDEXES: &str = "DROP INDEX open_by_family; DROP INDEX open_by_digest;";

/// Why a journal of version `found`, which is not [`VERSION`], cannot be used as it is.
pub(super) fn mismatch(found: i64) -> String {
    let advice = match found {
        ..1 => "no release wrote such a journal",
        1..VERSION => "its owner must run `harness journal migrate`",
        _ => "upgrade agent-boundary",
    };
    format!("its version is {found}, and this release reads {VERSION}; {advice}")
}
