//! The journal on which a replay works. It lasts as long as the replay, and keeps no receipts.
//!
//! Its memory must not grow with the number of calls. So it forgets an action once that has ended, and
//! moves all other state into a temporary file whenever there is too much of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::overflow::Overflow;
use super::receipt_row::{Body, Header, ReceiptRow};
use super::tenants::qualified;
use super::{
    ActionRecord, Approval, GrantRecord, KeyKind, List, Part, RunRecord, Transaction, Whose,
    decode, encode,
};
use crate::gateway::api::{Error, ErrorKind, State};

/// The holders of the records that are stored as text. No table's name starts with a slash.
const RUNS: &str = "/runs";
const ENDED: &str = "/actions";
const PARENTS: &str = "/parents";
/// The most runs that are kept decoded.
const MAX_RUNS: usize = 4096;

#[derive(Default)]
pub(crate) struct Scratch {
    pub now: u64,
    /// The id that the next new action gets, which is the one that it had when it was recorded.
    pub next_id: String,
    tenant: String,
    runs: HashMap<String, RunRecord>,
    live: HashMap<String, Live>,
    /// The ids of the live actions, by family.
    families: HashMap<String, BTreeSet<String>>,
    /// The ids of the live actions that are committing or unknown.
    in_doubt: BTreeSet<String>,
    marks: Overflow,
}

#[derive(Default)]
struct Live {
    record: Option<ActionRecord>,
    payloads: Vec<(Part, Option<String>)>,
    approval: Option<Approval>,
}

impl Scratch {
    /// The record of an action that has not been forgotten.
    pub fn live(&self, id: &str) -> Option<&ActionRecord> {
        self.live.get(id)?.record.as_ref()
    }

    /// Keeps an action for good, because another is part of it. Returns false if it is gone already.
    pub fn keep_as_parent(&mut self, id: &str) -> Result<bool, Error> {
        if self.live.contains_key(id) {
            return self.marks.put(PARENTS, id, Some("")).map(|()| true);
        }
        Ok(self.marks.get(ENDED, id)?.is_some())
    }

    /// Forgets an action that has ended, unless a later call can depend on it: as its child, or by its key.
    pub fn forget(&mut self, id: &str) -> Result<(), Error> {
        let Some(mut action) = self.live.remove(id).and_then(|live| live.record) else {
            return Ok(());
        };
        self.unlist(&action);
        let is_needed = action.key_kind == KeyKind::Business
            || action.state.ended_without_effect()
            || self.marks.get(PARENTS, id)?.is_some();
        if !is_needed {
            return Ok(());
        }
        // Whether a caller had been told of its end is settled by the recorded calls that follow.
        action.undelivered = false;
        self.marks.put(ENDED, id, Some(&encode(&(action.state, &action))?))
    }

    fn unlist(&mut self, action: &ActionRecord) {
        self.in_doubt.remove(&action.id);
        if let Some(ids) = self.families.get_mut(&action.family) {
            ids.remove(&action.id);
            if ids.is_empty() {
                self.families.remove(&action.family);
            }
        }
    }

    fn entry(&mut self, id: &str) -> &mut Live {
        self.live.entry(id.into()).or_default()
    }
}

impl Transaction for Scratch {
    fn now(&self) -> u64 {
        self.now
    }

    fn random(&mut self) -> Result<String, Error> {
        Ok(self.next_id.clone())
    }

    fn keeps_receipts(&self) -> bool {
        false
    }

    fn owner(&mut self) -> Result<String, Error> {
        Ok(String::new())
    }

    fn is_alive(&mut self, _: &str) -> Result<bool, Error> {
        Ok(true)
    }

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn set_tenant(&mut self, tenant: &str) {
        tenant.clone_into(&mut self.tenant);
    }

    fn run_under(&mut self, key: &str) -> Result<Option<RunRecord>, Error> {
        match self.runs.get(key) {
            Some(run) => Ok(Some(run.clone())),
            None => self.marks.get(RUNS, key)?.as_deref().map(decode).transpose(),
        }
    }

    fn put_run(&mut self, run: &RunRecord) -> Result<(), Error> {
        if self.runs.len() >= MAX_RUNS {
            for (name, run) in self.runs.drain() {
                self.marks.put(RUNS, &name, Some(&encode(&run)?))?;
            }
        }
        self.runs.insert(qualified(&run.tenant, &run.name), run.clone());
        Ok(())
    }

    fn action_of_any_tenant(&mut self, id: &str) -> Result<Option<ActionRecord>, Error> {
        if let Some(action) = self.live(id) {
            return Ok(Some(action.clone()));
        }
        let Some(text) = self.marks.get(ENDED, id)? else { return Ok(None) };
        let (state, action): (State, ActionRecord) = decode(&text)?;
        Ok(Some(ActionRecord { state, ..action }))
    }

    fn put_action(&mut self, action: &ActionRecord) -> Result<(), Error> {
        let earlier = self.entry(&action.id).record.replace(action.clone());
        if earlier.as_ref().is_none_or(|earlier| earlier.family != action.family) {
            earlier.iter().for_each(|earlier| self.unlist(earlier));
            self.families.entry(action.family.clone()).or_default().insert(action.id.clone());
        }
        match action.state.is_in_doubt() {
            true => self.in_doubt.insert(action.id.clone()),
            false => self.in_doubt.remove(&action.id),
        };
        Ok(())
    }

    fn listed(&mut self, list: List) -> Result<Vec<String>, Error> {
        let ids = match list {
            List::Family(family) | List::Blocking(family) => self.families.get(family),
            List::Unknown { .. } => Some(&self.in_doubt),
            _ => return Err(not_in_a_replay()),
        };
        let actions = ids.into_iter().flatten().filter_map(|id| self.live(id));
        let listed = actions.filter(|action| list.includes(&self.tenant, action));
        Ok(listed.map(|action| action.id.clone()).collect())
    }

    fn orphans(&mut self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    fn payload(&mut self, action: &str, part: Part) -> Result<Option<String>, Error> {
        let payloads = self.live.get(action).into_iter().flat_map(|live| &live.payloads);
        Ok(payloads.rev().find(|(own, _)| *own == part).and_then(|(_, text)| text.clone()))
    }

    fn put_payload(&mut self, action: &str, part: Part, text: Option<&str>) -> Result<(), Error> {
        self.entry(action).payloads.push((part, text.map(Into::into)));
        Ok(())
    }

    fn approval(&mut self, action: &str) -> Result<Option<Approval>, Error> {
        Ok(self.live.get(action).and_then(|live| live.approval.clone()))
    }

    fn put_approval(&mut self, action: &str, approval: &Approval) -> Result<(), Error> {
        self.entry(action).approval = Some(approval.clone());
        Ok(())
    }

    fn mark(&mut self, holder: &str, name: &str) -> Result<Option<String>, Error> {
        self.marks.get(holder, name)
    }

    fn marks(&mut self, holder: &str) -> Result<BTreeMap<String, String>, Error> {
        self.marks.all(holder)
    }

    fn put_mark(&mut self, holder: &str, name: &str, value: Option<&str>) -> Result<(), Error> {
        self.marks.put(holder, name, value)
    }

    // A grant only answers an ask and a pause only delays a call, so neither changes a decision.

    fn grants_of_all_tenants(&mut self) -> Result<Vec<GrantRecord>, Error> {
        Ok(Vec::new())
    }

    fn pauses(&mut self) -> Result<BTreeMap<String, String>, Error> {
        Ok(BTreeMap::new())
    }

    // The rest is what a person or an operator does to a journal.

    fn runs_below(&mut self, _: &str) -> Result<Vec<RunRecord>, Error> {
        Err(not_in_a_replay())
    }

    fn ids_after(&mut self, _: &str, _: usize) -> Result<Vec<String>, Error> {
        Err(not_in_a_replay())
    }

    fn drop_action(&mut self, _: &str) -> Result<(), Error> {
        Err(not_in_a_replay())
    }

    fn put_grant(&mut self, _: &str, _: Option<&GrantRecord>) -> Result<(), Error> {
        Err(not_in_a_replay())
    }

    fn put_pause(&mut self, _: &str, _: Option<&str>) -> Result<(), Error> {
        Err(not_in_a_replay())
    }

    fn append(&mut self, _: Header, _: Body) -> Result<(), Error> {
        Err(not_in_a_replay())
    }

    fn chain_length(&mut self) -> Result<u64, Error> {
        Err(not_in_a_replay())
    }

    fn receipts(&mut self, _: Whose, _: u64, _: usize) -> Result<Vec<ReceiptRow>, Error> {
        Err(not_in_a_replay())
    }

    fn erase_receipts(&mut self, _: &str, _: u64, _: u64) -> Result<Option<u64>, Error> {
        Err(not_in_a_replay())
    }

    fn drop_receipts(&mut self, _: u64) -> Result<bool, Error> {
        Err(not_in_a_replay())
    }
}

fn not_in_a_replay() -> Error {
    Error::new(ErrorKind::Invalid, "a replay's scratch journal cannot do that")
}
