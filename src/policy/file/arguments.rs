//! The keys of a `[tools]` table that say what an argument holds, such as `reads` and `urls`.

use super::keys::{Names, Table};

/// What an argument holds. Each variant is the key of [`Table`] with the same name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ArgumentKind {
    Reads,
    Writes,
    Urls,
    Command,
    Globs,
    Filters,
    UrlsIn,
    Patch,
}

impl ArgumentKind {
    /// Whether such an argument can only be judged on the machine where its tool runs.
    pub(crate) fn is_local(self) -> bool {
        !matches!(self, Self::Urls | Self::UrlsIn)
    }
}

/// Each kind of argument, with the names that the table gives for it.
pub(crate) fn declarations(table: &Table) -> [(ArgumentKind, &Option<Names>); 8] {
    [
        (ArgumentKind::Reads, &table.reads),
        (ArgumentKind::Writes, &table.writes),
        (ArgumentKind::Urls, &table.urls),
        (ArgumentKind::Command, &table.command),
        (ArgumentKind::Globs, &table.globs),
        (ArgumentKind::Filters, &table.filters),
        (ArgumentKind::UrlsIn, &table.urls_in),
        (ArgumentKind::Patch, &table.patch),
    ]
}
