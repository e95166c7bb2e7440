//! Finds the action under a key: a business key, or one that is made of a run and a turn or a step.
//!
//! Nearly every key leads to the first action that was created under it. That action's id is a hash of the
//! key, so the key needs no row. Only a key that leads to another action, or has been freed, has one.

use super::machine::Lifecycle;
use super::tables::{BUSINESS_KEYS, TURN_KEYS};
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::KeyKind;
use crate::gateway::journal::tables::{Slot, Text};

impl Lifecycle<'_> {
    /// The id of the action that this key leads to.
    pub(super) fn under_key(&mut self, kind: KeyKind, key: &str) -> Result<Option<String>, Error> {
        if let Some(Text(id)) = row_of(kind, key).get(self.tx)? {
            return Ok(Some(id).filter(|id| !id.is_empty()));
        }
        let first = self.tx.action(&first_id(kind, key))?;
        Ok(first.filter(|it| it.key == key && it.key_kind == kind).map(|it| it.id))
    }

    /// The id for a new action under this key, unless an action has that id already.
    pub(super) fn id_from_key(
        &mut self,
        kind: KeyKind,
        key: &str,
    ) -> Result<Option<String>, Error> {
        let id = first_id(kind, key);
        // A replay keeps no receipts, and gives each action the id that it had when it was recorded.
        Ok((self.tx.keeps_receipts() && self.tx.action_of_any_tenant(&id)?.is_none()).then_some(id))
    }

    /// Makes the key lead to this action, or with `None` to no action.
    pub(super) fn file_under_key(
        &mut self,
        kind: KeyKind,
        key: &str,
        id: Option<&str>,
    ) -> Result<(), Error> {
        if self.under_key(kind, key)?.as_deref() == id {
            return Ok(());
        }
        row_of(kind, key).set(self.tx, &Text(id.unwrap_or_default().into()))
    }
}

fn row_of(kind: KeyKind, key: &str) -> Slot<Text> {
    if kind == KeyKind::Business { BUSINESS_KEYS.at(key) } else { TURN_KEYS.at(key) }
}

fn first_id(kind: KeyKind, key: &str) -> String {
    digest::short(format!("{} {key}", if kind == KeyKind::Business { "business" } else { "turn" }))
}

/// If these changed, a stored key would no longer be found, and its effect would happen again.
#[test]
fn the_ids_of_keys_never_change() {
    assert_eq!(
        [KeyKind::Business, KeyKind::Turn].map(|kind| first_id(kind, "7")),
        ["d030c2bdbb7ad056", "4b034c0019963694"]
    );
}
