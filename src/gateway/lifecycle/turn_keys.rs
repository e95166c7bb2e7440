//! Finds the action under a key that is made of a run and a turn or a step.
//!
//! Nearly every such key leads to the action that was created under it. That action's id is a hash of
//! the key, so the key needs no row. Only a key that leads to another action has one.

use super::machine::Lifecycle;
use super::tables::TURN_KEYS;
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::tables::Text;

impl Lifecycle<'_> {
    pub(super) fn under_turn_key(&mut self, key: &str) -> Result<Option<String>, Error> {
        if let Some(Text(id)) = TURN_KEYS.at(key).get(self.tx)? {
            return Ok(Some(id));
        }
        let action = self.tx.action(&digest::short(key))?;
        Ok(action.filter(|action| action.key == key).map(|action| action.id))
    }

    /// The id for a new action under this key. `None` if another action happens to have that id.
    pub(super) fn id_for_turn_key(&mut self, key: &str) -> Result<Option<String>, Error> {
        let id = digest::short(key);
        Ok(self.tx.action_of_any_tenant(&id)?.is_none().then_some(id))
    }

    pub(super) fn file_under_turn_key(&mut self, key: &str, id: &str) -> Result<(), Error> {
        if id == digest::short(key) {
            return Ok(());
        }
        TURN_KEYS.at(key).set(self.tx, &Text(id.into()))
    }
}
