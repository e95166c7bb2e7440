//! A reviewer's view of the same tools: it can look, and it cannot touch.

use std::collections::BTreeSet;

use super::boundary::{Boundary, Verdict};

impl Boundary {
    /// This boundary plus the rule `read-only`, which denies every tool but the ones named.
    ///
    /// The other rules still apply, and no approval lets a write through.
    #[must_use]
    pub fn read_only(&self, reading_tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let reading: BTreeSet<String> = reading_tools.into_iter().map(Into::into).collect();
        self.clone().rule("read-only", move |call| match reading.contains(call.name()) {
            true => Verdict::Allow,
            false => Verdict::deny("this agent may only read; report what should change instead"),
        })
    }
}
