//! Typed state in the journal, for the guards and the state machine.
//!
//! Declare a table as a constant, with a name that no other table has. There are five kinds:
//!
//! | Kind | Holds | Erasing a run |
//! |---|---|---|
//! | [`RunValue`] | One value per run | removes that run's value |
//! | [`RunMap`] | A map per run | removes that run's map |
//! | [`SharedMap`] | One map for each tenant | leaves it |
//! | [`SharedMap::for_all_tenants`] | One map for the whole journal | leaves it |
//! | [`ActionValue`] | One value in each action's record | removes it from that run's actions |
//!
//! A map's rows are stored under its name, a space and the run's name, as in `pins in ticket-7`. So no
//! table's name may start with a map's name and a space. A unit test checks that.
//!
//! To share state between a run and its child runs, store it under the family's name. The name of a
//! table and the JSON of its values are a stored format.
//!
//! All but the last are rows of the SQL table `marks`, so a new table needs no new SQL.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tenants::{qualified, split};
use super::{ActionRecord, Transaction, decode, encode};
use crate::gateway::api::Error;

/// One value per run.
pub(crate) struct RunValue<T> {
    pub definition: Definition,
    value: PhantomData<T>,
}

impl<T> RunValue<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { definition: Definition { name, kind: Kind::RunValue }, value: PhantomData }
    }

    /// The place of one run's value.
    pub fn of(&self, run: &str) -> Slot<T> {
        Slot::new(self.definition, None, run)
    }

    /// The tenant and the name of each run that has a value, in all tenants.
    pub fn runs(&self, tx: &mut dyn Transaction) -> Result<Vec<(String, String)>, Error> {
        let keys = tx.marks(self.definition.name)?.into_keys();
        Ok(keys.map(|key| (split(&key).0.into(), split(&key).1.into())).collect())
    }
}

/// A map from text keys to values, for each run.
pub(crate) struct RunMap<T> {
    pub definition: Definition,
    value: PhantomData<T>,
}

impl<T> RunMap<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { definition: Definition { name, kind: Kind::RunMap }, value: PhantomData }
    }

    /// The place of one key's value in one run's map.
    pub fn at(&self, run: &str, key: &str) -> Slot<T> {
        Slot::new(self.definition, Some(run), key)
    }

    /// One run's whole map.
    pub fn all(&self, tx: &mut dyn Transaction, run: &str) -> Result<BTreeMap<String, T>, Error>
    where
        T: Storable,
    {
        let stored = tx.marks(&self.definition.holder(&qualified(tx.tenant(), run)))?.into_iter();
        stored.map(|(key, text)| Ok((key, T::from_text(text)?))).collect()
    }
}

/// One map for all runs of a tenant. Erasing a run leaves it alone, so store no arguments in it.
pub(crate) struct SharedMap<T> {
    pub definition: Definition,
    value: PhantomData<T>,
}

impl<T> SharedMap<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { definition: Definition { name, kind: Kind::SharedMap }, value: PhantomData }
    }

    /// A map that all tenants share, for what belongs to the journal itself.
    pub const fn for_all_tenants(name: &'static str) -> Self {
        Self { definition: Definition { name, kind: Kind::JournalMap }, value: PhantomData }
    }

    /// The place of one key's value.
    pub fn at(&self, key: &str) -> Slot<T> {
        Slot::new(self.definition, None, key)
    }

    /// The keys of a map [for all tenants](Self::for_all_tenants).
    pub fn keys(&self, tx: &mut dyn Transaction) -> Result<Vec<String>, Error> {
        Ok(tx.marks(self.definition.name)?.into_keys().collect())
    }

    /// The whole of a map [for all tenants](Self::for_all_tenants).
    #[cfg(feature = "sqlite")]
    pub fn all(&self, tx: &mut dyn Transaction) -> Result<BTreeMap<String, T>, Error>
    where
        T: Storable,
    {
        let stored = tx.marks(self.definition.name)?.into_iter();
        stored.map(|(key, text)| Ok((key, T::from_text(text)?))).collect()
    }

    /// The place of a value whose key has two parts, such as a budget's name and an account.
    pub fn in_section(&self, section: &str, key: &str) -> Slot<T> {
        Slot::new(self.definition, Some(section), key)
    }
}

/// A value that is stored inside an action's record, and so costs no query of its own.
pub(crate) struct ActionValue<T> {
    pub definition: Definition,
    value: PhantomData<T>,
}

impl<T: Storable> ActionValue<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { definition: Definition { name, kind: Kind::ActionValue }, value: PhantomData }
    }

    pub fn get(&self, action: &ActionRecord) -> Result<Option<T>, Error> {
        action.guard_data.get(self.definition.name).cloned().map(T::from_text).transpose()
    }

    pub fn set(&self, action: &mut ActionRecord, value: &T) -> Result<(), Error> {
        action.guard_data.insert(self.definition.name.into(), value.to_text()?);
        Ok(())
    }
}

/// A table without the type of its values, so that tables of different types fit in one list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Definition {
    pub name: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    RunValue,
    RunMap,
    SharedMap,
    JournalMap,
    ActionValue,
}

impl Definition {
    /// Removes what this table holds about a run. Values inside actions go with each action.
    pub fn erase_run(self, tx: &mut dyn Transaction, run: &str) -> Result<(), Error> {
        let run = &qualified(tx.tenant(), run);
        match self.kind {
            Kind::RunValue => tx.put_mark(self.name, run, None),
            Kind::RunMap => {
                let holder = self.holder(run);
                tx.marks(&holder)?.keys().try_for_each(|key| tx.put_mark(&holder, key, None))
            }
            Kind::SharedMap | Kind::JournalMap | Kind::ActionValue => Ok(()),
        }
    }

    /// Whether the table's rows are stored under its name followed by a run or a section.
    #[cfg(test)]
    pub fn has_sections(self) -> bool {
        matches!(self.kind, Kind::RunMap | Kind::SharedMap)
    }

    /// The `holder` column of the rows that belong to one run or section.
    fn holder(self, run_or_section: &str) -> String {
        format!("{} {run_or_section}", self.name)
    }
}

/// The place of one value in a table. It may be empty.
pub(crate) struct Slot<T> {
    pub table: Definition,
    /// The run of a [`RunMap`], or the section of a [`SharedMap`].
    section: Option<String>,
    key: String,
    value: PhantomData<T>,
}

impl<T> Slot<T> {
    fn new(table: Definition, section: Option<&str>, key: &str) -> Self {
        Self { table, section: section.map(Into::into), key: key.into(), value: PhantomData }
    }

    /// The `holder` and `name` columns of the row that this tenant means.
    fn row(&self, tenant: &str) -> (String, String) {
        let tenant = if self.table.kind == Kind::JournalMap { "" } else { tenant };
        match &self.section {
            Some(section) => (self.table.holder(&qualified(tenant, section)), self.key.clone()),
            None => (self.table.name.into(), qualified(tenant, &self.key)),
        }
    }
}

impl<T: Storable> Slot<T> {
    pub fn get(&self, tx: &mut dyn Transaction) -> Result<Option<T>, Error> {
        let (holder, name) = self.row(tx.tenant());
        tx.mark(&holder, &name)?.map(T::from_text).transpose()
    }

    pub fn set(&self, tx: &mut dyn Transaction, value: &T) -> Result<(), Error> {
        let (holder, name) = self.row(tx.tenant());
        tx.put_mark(&holder, &name, Some(&value.to_text()?))
    }

    pub fn remove(&self, tx: &mut dyn Transaction) -> Result<(), Error> {
        let (holder, name) = self.row(tx.tenant());
        tx.put_mark(&holder, &name, None)
    }
}

/// A type that a table can hold. Anything that serde can write and read is stored as JSON.
pub(crate) trait Storable: Sized {
    fn to_text(&self) -> Result<String, Error>;
    fn from_text(text: String) -> Result<Self, Error>;
}

impl<T: Serialize + DeserializeOwned> Storable for T {
    fn to_text(&self) -> Result<String, Error> {
        encode(self)
    }

    fn from_text(text: String) -> Result<Self, Error> {
        decode(&text)
    }
}

/// Text that is stored as it is, and not as a JSON string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Text(pub String);

impl Storable for Text {
    fn to_text(&self) -> Result<String, Error> {
        Ok(self.0.clone())
    }

    fn from_text(text: String) -> Result<Self, Error> {
        Ok(Self(text))
    }
}
