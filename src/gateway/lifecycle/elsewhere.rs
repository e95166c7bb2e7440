//! Finds an approval that a call cannot use, because it was given for another scope or folder.

use super::answers::Snapshot;
use super::machine::Lifecycle;
use crate::gateway::api::{Error, State};
use crate::gateway::journal::List;

impl Lifecycle<'_> {
    /// An approved action that has not run, and that differs from action `id` only in its scope or
    /// its folder. Another scope counts only if `may_name` accepts it.
    pub(crate) fn approved_elsewhere(
        &mut self,
        id: &str,
        may_name: fn(&str) -> bool,
    ) -> Result<Option<Snapshot>, Error> {
        let action = self.stored(id)?;
        for listed in self.tx.open_actions(List::Answered)? {
            let is_equal_elsewhere = listed.content_hash == action.content_hash
                && listed.requester == action.requester
                && listed.digest != action.digest
                && (listed.scope == action.scope || may_name(&listed.scope));
            if is_equal_elsewhere && self.tx.approval(&listed.id)?.is_some() {
                // The approval may have expired since it was stored.
                let other = self.current(&listed.id)?;
                if other.state == State::Ready {
                    return self.snapshot(other).map(Some);
                }
            }
        }
        Ok(None)
    }
}
