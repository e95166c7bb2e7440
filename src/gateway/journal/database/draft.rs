//! Notes each row that an attempt reads and writes. Its own writes show in its later reads.
//!
//! On a distant store, a read costs nothing: it is answered from what the connection remembers, or else
//! by the guess that the row is absent. Most reads of an ordinary call look for something that is not
//! there, such as an earlier rejection. A wrong answer does no harm, because the commit checks them all.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet};

use super::address::{Address, Answer, Group, Kind, split_group, text_of};
use super::known::Known;
use super::store::{Answers, Plan, Store};
use crate::gateway::api::Error;

/// The most rows that are fetched along with one that is needed now.
const MOST_LIKELY: usize = 1024;

pub(super) struct Draft<'a> {
    pub store: &'a mut dyn Store,
    known: &'a mut Known,
    /// Whether runs and actions may be guessed to be absent. A step that fails at the first one that it
    /// misses would need an attempt for each, so later attempts fetch them.
    guesses_records: bool,
    reads: Answers,
    writes: BTreeMap<Address, Answer>,
    /// The groups that have been read, with this attempt's writes in them.
    groups: HashMap<Address, Group>,
    /// Rows that are expected to exist. They are never guessed, and travel with the next fetch.
    likely: HashSet<Address>,
    unfetched: VecDeque<Address>,
    /// Counts the writes, so that a caller can tell whether there have been any.
    pub changes: usize,
    /// Why the store failed, if it did. That is no fault of the step that was reading.
    pub failure: Option<Error>,
}

impl<'a> Draft<'a> {
    pub fn new(store: &'a mut dyn Store, known: &'a mut Known, attempt: u32) -> Self {
        Self {
            store,
            known,
            guesses_records: attempt < 3,
            reads: Answers::with_capacity(16),
            writes: BTreeMap::new(),
            groups: HashMap::new(),
            likely: HashSet::default(),
            unfetched: VecDeque::new(),
            changes: 0,
            failure: None,
        }
    }

    pub fn expect(&mut self, address: impl FnOnce() -> Address) {
        if self.store.is_distant()
            && let address = address()
            && self.known.get(&address).is_none()
            && self.likely.insert(address.clone())
        {
            self.unfetched.push_back(address);
        }
    }

    pub fn read(&mut self, address: Address) -> Result<Answer, Error> {
        if let Some(answer) = self.writes.get(&address).or_else(|| self.reads.get(&address)) {
            return Ok(answer.clone());
        }
        let is_record = matches!(address.kind, Kind::Run | Kind::Action | Kind::Payload);
        let may_guess = self.store.is_distant()
            && !self.likely.contains(&address)
            && (self.guesses_records || !is_record);
        let answer = match self.known.get(&address) {
            Some(answer) => answer.clone(),
            None if may_guess => None,
            None => self.fetch(&address)?,
        };
        self.reads.insert(address, answer.clone());
        Ok(answer)
    }

    fn fetch(&mut self, address: &Address) -> Result<Answer, Error> {
        let unfetched = self.unfetched.drain(..self.unfetched.len().min(MOST_LIKELY));
        // A row that was guessed keeps that answer until the attempt ends.
        let is_open = |it: &Address| {
            it != address && self.known.get(it).is_none() && !self.reads.contains_key(it)
        };
        let likely = unfetched.filter(is_open).collect();
        let fetched = self.store.fetch(address, likely);
        let fetched = fetched.inspect_err(|error| self.failure = Some(error.clone()))?;
        let answer = fetched.get(address).cloned().flatten();
        if self.store.is_distant() {
            self.known.learn(fetched);
        }
        Ok(answer)
    }

    pub fn text(&mut self, address: Address) -> Result<Option<String>, Error> {
        self.read(address)?.map(|bytes| text_of(&bytes).map(Into::into)).transpose()
    }

    pub fn group(&mut self, address: Address) -> Result<&Group, Error> {
        if !self.groups.contains_key(&address) {
            let stored = self.read(address.clone())?;
            let mut group = split_group(stored.as_deref().map_or(&[], Vec::as_slice))?;
            for kind in [Kind::Mark, Kind::Grant, Kind::Pause, Kind::Member] {
                let written = self.writes.range(kind.at(&address.first)..);
                let is_own = |row: &Address| row.kind == kind && row.first == address.first;
                if kind.group() == Some(address.kind) {
                    for (row, value) in written.take_while(|(row, _)| is_own(row)) {
                        apply(&mut group, row, value)?;
                    }
                }
            }
            self.groups.insert(address.clone(), group);
        }
        Ok(self.groups.entry(address).or_default())
    }

    /// Stores a value, or with `None` removes it.
    pub fn write(&mut self, address: Address, value: Option<Vec<u8>>) -> Result<(), Error> {
        let value = value.map(Arc::new);
        self.changes += 1;
        if let Some(group) = address.group().and_then(|group| self.groups.get_mut(&group)) {
            apply(group, &address, &value)?;
        }
        // An action may enter a list and leave it again within one step.
        if address.kind == Kind::Member && self.writes.get(&address).is_some_and(|it| *it != value)
        {
            self.writes.remove(&address);
        } else {
            self.writes.insert(address, value);
        }
        Ok(())
    }

    /// Takes back the write to this address, if `test` accepts its value.
    pub fn take_write_if(&mut self, address: &Address, test: impl Fn(&[u8]) -> bool) -> Answer {
        self.writes.get(address)?.as_ref().filter(|value| test(value))?;
        self.writes.remove(address)?
    }

    /// What was read, and the writes that change something.
    pub fn into_plan(self) -> Plan {
        let Self { reads, mut writes, .. } = self;
        writes.retain(|address, value| reads.get(address) != Some(value));
        Plan { reads, writes: writes.into_iter().collect(), ..Plan::default() }
    }
}

fn apply(group: &mut Group, row: &Address, value: &Answer) -> Result<(), Error> {
    match value {
        Some(value) => group.insert(row.second.clone(), text_of(value)?.into()),
        None => group.remove(&row.second),
    };
    Ok(())
}
