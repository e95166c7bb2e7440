//! A guard's view of the journal during one transaction.

use std::collections::BTreeMap;

use crate::gateway::api::{Error, ErrorKind, State};
use crate::gateway::journal::notes::Note;
use crate::gateway::journal::tables::{Definition, RunMap, Slot, Storable};
use crate::gateway::journal::{ActionRecord, List, Transaction};

/// Lets a guard use its own tables, look at other actions and write receipts.
pub(crate) struct Context<'a> {
    /// In `ask`, `check` and `on_start`, the run that sends the call. In the later methods, the run
    /// that created the action. The two differ if a second run joined the action, as under a business
    /// key. So to undo something in `on_no_effect`, save on the action where it was stored.
    pub run: &'a str,
    /// The top-level run above [`run`](Self::run). State that child runs share goes under this name.
    pub family: &'a str,
    tables: &'static [Definition],
    services: &'a mut dyn Services,
}

impl<'a> Context<'a> {
    pub fn new(
        services: &'a mut dyn Services,
        tables: &'static [Definition],
        run: &'a str,
        family: &'a str,
    ) -> Self {
        Self { run, family, tables, services }
    }

    /// The time of this transaction, in milliseconds since 1970.
    pub fn now(&self) -> u64 {
        self.services.now()
    }

    /// Reads a value from one of the guard's tables, as in `context.get(COUNT.of(context.run))`.
    pub fn get<T: Storable>(&mut self, slot: Slot<T>) -> Result<Option<T>, Error> {
        slot.get(self.transaction_for(slot.table)?)
    }

    pub fn set<T: Storable>(&mut self, slot: Slot<T>, value: &T) -> Result<(), Error> {
        slot.set(self.transaction_for(slot.table)?, value)
    }

    pub fn remove<T: Storable>(&mut self, slot: Slot<T>) -> Result<(), Error> {
        slot.remove(self.transaction_for(slot.table)?)
    }

    /// Removes a value and returns it.
    pub fn take<T: Storable>(&mut self, slot: Slot<T>) -> Result<Option<T>, Error> {
        let tx = self.transaction_for(slot.table)?;
        slot.get(tx)?.map(|value| slot.remove(tx).map(|()| value)).transpose()
    }

    /// Reads one run's whole map.
    pub fn all<T: Storable>(
        &mut self,
        map: &RunMap<T>,
        run: &str,
    ) -> Result<BTreeMap<String, T>, Error> {
        map.all(self.transaction_for(map.definition)?, run)
    }

    /// Whether a call of this tool has succeeded in the family.
    pub fn has_succeeded(&mut self, tool: &str) -> Result<bool, Error> {
        self.services.has_succeeded(self.family, tool)
    }

    /// The family's other actions that are waiting or running.
    pub fn others_under_way(&mut self, action: &ActionRecord) -> Result<Vec<ActionRecord>, Error> {
        let mut others = self.services.transaction().open_actions(List::Family(self.family))?;
        others.retain(|other| {
            other.id != action.id
                && (other.state.is_before_commit() || other.state == State::Committing)
        });
        Ok(others)
    }

    /// Whether something that the action needs may still be supplied by another call before it runs.
    ///
    /// A model often sends "verify the patient" and "send the refill" in one turn. If the refill
    /// waits for approval, it must not be denied merely because the verification has not run yet.
    pub fn prerequisite_may_come(&mut self, action: &ActionRecord) -> Result<bool, Error> {
        Ok(action.state == State::Pending
            && self.others_under_way(action)?.iter().any(|other| !other.incidental))
    }

    /// The first other action of this one's tool and scope, in any run, that `is_wanted` accepts and whose
    /// outcome is unknown.
    pub fn find_unknown(
        &mut self,
        ActionRecord { id, scope, tool, .. }: &ActionRecord,
        is_wanted: impl Fn(&ActionRecord) -> bool,
    ) -> Result<Option<ActionRecord>, Error> {
        let mut others = self.services.transaction().open_actions(List::Unknown { scope, tool })?;
        others.extend(self.services.orphans()?);
        others.retain(|other| other.id != *id && other.tool == *tool && other.scope == *scope);
        for listed in others.into_iter().filter(is_wanted) {
            // It may be stored as committing while its process has died, which makes it unknown.
            let action = self.services.current(&listed.id)?;
            if action.state == State::Unknown {
                return Ok(Some(action));
            }
        }
        Ok(None)
    }

    /// An action's arguments as JSON with its secrets masked, fit to be quoted in a reason.
    pub fn masked_args(&mut self, action: &ActionRecord) -> Result<String, Error> {
        self.services.masked_args(action)
    }

    /// Adds a receipt about an action to the audit log.
    pub fn receipt(
        &mut self,
        event: &str,
        action: &ActionRecord,
        reason: &str,
    ) -> Result<(), Error> {
        self.services.action_receipt(event, action, reason)
    }

    /// Adds a receipt about the run to the audit log.
    pub fn run_receipt(&mut self, event: &str, reason: &str) -> Result<(), Error> {
        self.services.receipt_for_run(event, self.run, reason, None)
    }

    /// The same for something that comes from outside any call. A replay only knows of it by `note`.
    pub fn noted_receipt(&mut self, event: &str, reason: &str, note: Note) -> Result<(), Error> {
        self.services.receipt_for_run(event, self.run, reason, Some(note))
    }

    /// A table that the guard has not declared is refused, because erasing a run would miss it.
    fn transaction_for(&mut self, table: Definition) -> Result<&mut dyn Transaction, Error> {
        if !self.tables.contains(&table) {
            let problem =
                format!("a guard uses the table `{}`, which its `tables` lacks", table.name);
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        Ok(self.services.transaction())
    }
}

/// What the state machine does for a [`Context`]. This is a trait so that the guards need not
/// import the state machine, which imports them.
pub(crate) trait Services {
    fn now(&self) -> u64;
    fn transaction(&mut self) -> &mut dyn Transaction;
    fn current(&mut self, id: &str) -> Result<ActionRecord, Error>;
    fn orphans(&mut self) -> Result<Vec<ActionRecord>, Error>;
    fn has_succeeded(&mut self, family: &str, tool: &str) -> Result<bool, Error>;
    fn masked_args(&mut self, action: &ActionRecord) -> Result<String, Error>;
    fn action_receipt(
        &mut self,
        event: &str,
        action: &ActionRecord,
        reason: &str,
    ) -> Result<(), Error>;
    fn receipt_for_run(
        &mut self,
        event: &str,
        run: &str,
        reason: &str,
        note: Option<Note>,
    ) -> Result<(), Error>;
}
