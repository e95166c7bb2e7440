//! The transaction that a step gets on a database. It turns records into the rows of a draft.

mod actions;
mod receipts;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use foldhash::{HashMap, HashMapExt};

use super::address::{Kind, text_of};
use super::draft::Draft;
use super::store::{Parameter, Plan};
use super::stored_action::StoredAction;
use super::stored_receipts::{Gathering, Unsealed};
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::job::Job;
use crate::gateway::journal::receipt_row::{Body, Header, ReceiptRow};
use crate::gateway::journal::tenants::qualified;
use crate::gateway::journal::transaction::fill_randomly;
use crate::gateway::journal::{
    ActionRecord, Approval, GrantRecord, List, Part, RunRecord, Transaction, Whose, decode, encode,
};

pub(super) struct View<'a> {
    draft: Draft<'a>,
    tenant: String,
    randomness: &'a mut Randomness,
    /// Runs and actions are read many times in a step, and change several times. So they are kept here,
    /// and those that have changed are written once, at the end.
    runs: HashMap<String, Option<RunRecord>>,
    actions: HashMap<String, Option<StoredAction>>,
    changed_runs: BTreeSet<String>,
    changed_actions: BTreeSet<String>,
    receipts: Vec<Unsealed>,
    gathering: Option<Gathering>,
    /// Whether an earlier step of this transaction has written something.
    follows_writes: bool,
    /// The plan's fields that the draft does not fill.
    plan: Plan,
}

/// Random bytes, which are drawn in bulk and handed out again in each attempt.
#[derive(Default)]
pub(super) struct Randomness {
    bytes: Vec<u8>,
    used: usize,
}

impl<'a> View<'a> {
    pub fn new(draft: Draft<'a>, now: u64, randomness: &'a mut Randomness) -> Self {
        randomness.used = 0;
        Self {
            draft,
            tenant: String::new(),
            randomness,
            runs: HashMap::new(),
            actions: HashMap::new(),
            changed_runs: BTreeSet::new(),
            changed_actions: BTreeSet::new(),
            receipts: Vec::new(),
            gathering: None,
            follows_writes: false,
            plan: Plan { now, ..Plan::default() },
        }
    }

    /// Runs one step. The outer error is the store's, and the inner one the step's own.
    pub fn run_job(&mut self, job: &mut dyn Job) -> Result<Result<(), Error>, Error> {
        self.tenant.clear();
        let ran = job.run(self);
        self.receipts.extend(self.gathering.take().map(Gathering::finish));
        self.follows_writes =
            self.draft.changes + self.changed_actions.len() + self.receipts.len() > 0;
        self.draft.failure.take().map_or(Ok(ran), Err)
    }

    pub fn into_plan(mut self) -> Result<Plan, Error> {
        for key in self.changed_runs {
            let record = self.runs.get(&key).and_then(Option::as_ref).map(encode).transpose()?;
            self.draft.write(Kind::Run.at(&key), record.map(Into::into))?;
        }
        for id in self.changed_actions {
            let row = self.actions.get(&id).and_then(Option::as_ref).map(StoredAction::encode);
            self.draft.write(Kind::Action.at(&id), row.transpose()?)?;
        }
        let Plan { reads, writes, .. } = self.draft.into_plan();
        Ok(Plan { reads, writes, receipts: self.receipts, ..self.plan })
    }

    /// Call this before a query that goes past the draft, and so would miss an earlier step's writes.
    /// The error makes the steps run apart.
    fn refuse_after_writes(&self) -> Result<(), Error> {
        match self.follows_writes {
            true => Err(Error::unavailable("a listing must not share a transaction with writes")),
            false => Ok(()),
        }
    }
}

impl Transaction for View<'_> {
    fn now(&self) -> u64 {
        self.plan.now
    }

    fn random(&mut self) -> Result<String, Error> {
        let Randomness { bytes, used } = self.randomness;
        if *used == bytes.len() {
            let mut more = [0; 64];
            fill_randomly(&mut more)?;
            bytes.extend(more);
        }
        *used += 16;
        Ok(digest::hex(bytes.split_at(*used - 16).1.split_at(16).0))
    }

    fn version_when_opened(&self) -> i64 {
        self.draft.store.version_when_opened()
    }

    fn owner(&mut self) -> Result<String, Error> {
        self.plan.claims = true;
        self.draft.store.owner()
    }

    fn is_alive(&mut self, owner: &str) -> Result<bool, Error> {
        Ok(self.draft.store.is_own(owner) || self.draft.read(Kind::Gone.at(owner))?.is_none())
    }

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn set_tenant(&mut self, tenant: &str) {
        tenant.clone_into(&mut self.tenant);
    }

    fn run_under(&mut self, key: &str) -> Result<Option<RunRecord>, Error> {
        if let Some(run) = self.runs.get(key) {
            return Ok(run.clone());
        }
        let row = self.draft.read(Kind::Run.at(key))?;
        let run: Option<RunRecord> = row.map(|row| decode(text_of(&row)?)).transpose()?;
        if let Some(RunRecord { tenant, parent: Some(parent), .. }) = &run {
            self.draft.expect(|| Kind::Run.at(&qualified(tenant, parent)));
        }
        self.runs.insert(key.into(), run.clone());
        Ok(run)
    }

    fn runs_below(&mut self, name: &str) -> Result<Vec<RunRecord>, Error> {
        self.refuse_after_writes()?;
        let below = self.draft.group(Kind::RunsBelow.at(&qualified(&self.tenant, name)))?;
        let keys: Vec<_> = below.keys().cloned().collect();
        keys.iter().for_each(|key| self.draft.expect(|| Kind::Run.at(key)));
        keys.iter().filter_map(|key| self.run_under(key).transpose()).collect()
    }

    fn put_run(&mut self, run: &RunRecord) -> Result<(), Error> {
        let key = qualified(&run.tenant, &run.name);
        self.runs.insert(key.clone(), Some(run.clone()));
        self.changed_runs.insert(key);
        Ok(())
    }

    fn action_of_any_tenant(&mut self, id: &str) -> Result<Option<ActionRecord>, Error> {
        Ok(self.stored_action(id)?.as_ref().map(|action| action.record.clone()))
    }

    fn expect_actions(&mut self, ids: &[String]) {
        self.fetch_together(ids);
    }

    fn ids_after(&mut self, id: &str, most: usize) -> Result<Vec<String>, Error> {
        self.refuse_after_writes()?;
        let sql = "SELECT id FROM agent_boundary.actions WHERE id > $1 ORDER BY id LIMIT $2";
        let rows = self.draft.store.query(sql, &[Parameter::Text(id), (most as u64).into()])?;
        rows.into_iter().flatten().filter_map(|id| id.text().transpose()).collect()
    }

    fn put_action(&mut self, action: &ActionRecord) -> Result<(), Error> {
        self.replace_record(&action.id, Some(action))
    }

    fn drop_action(&mut self, id: &str) -> Result<(), Error> {
        Part::ALL.into_iter().try_for_each(|part| self.put_payload(id, part, None))?;
        self.draft.write(Kind::Approval.at(id), None)?;
        self.replace_record(id, None)
    }

    fn listed(&mut self, list: List) -> Result<Vec<String>, Error> {
        Ok(self.draft.group(Kind::List.at(&list.name(&self.tenant)))?.keys().cloned().collect())
    }

    fn next_listed(&mut self, list: List, after: &str) -> Result<Option<String>, Error> {
        let members = self.draft.group(Kind::List.at(&list.name(&self.tenant)))?;
        let mut later = members.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        Ok(later.next().map(|(id, _)| id.clone()))
    }

    fn orphans(&mut self) -> Result<Vec<String>, Error> {
        Ok(self.draft.group(Kind::Orphans.at(""))?.keys().cloned().collect())
    }

    fn payload(&mut self, action: &str, part: Part) -> Result<Option<String>, Error> {
        self.read_payload(action, part)
    }

    fn put_payload(&mut self, action: &str, part: Part, text: Option<&str>) -> Result<(), Error> {
        self.write_payload(action, part, text)
    }

    fn approval(&mut self, action: &str) -> Result<Option<Approval>, Error> {
        self.draft.text(Kind::Approval.at(action))?.as_deref().map(decode).transpose()
    }

    fn put_approval(&mut self, action: &str, approval: &Approval) -> Result<(), Error> {
        self.draft.write(Kind::Approval.at(action), Some(encode(approval)?.into()))
    }

    fn grants_of_all_tenants(&mut self) -> Result<Vec<GrantRecord>, Error> {
        self.draft.group(Kind::Grants.at(""))?.values().map(|record| decode(record)).collect()
    }

    fn put_grant(&mut self, id: &str, grant: Option<&GrantRecord>) -> Result<(), Error> {
        self.draft.write(Kind::Grant.under("", id), grant.map(encode).transpose()?.map(Into::into))
    }

    fn mark(&mut self, holder: &str, name: &str) -> Result<Option<String>, Error> {
        self.draft.text(Kind::Mark.under(holder, name))
    }

    fn marks(&mut self, holder: &str) -> Result<BTreeMap<String, String>, Error> {
        self.draft.group(Kind::Marks.at(holder)).cloned()
    }

    fn put_mark(&mut self, holder: &str, name: &str, value: Option<&str>) -> Result<(), Error> {
        // Removing a mark or setting an empty one seldom changes anything. Reading it spares that write.
        if value.is_none_or(str::is_empty) {
            self.draft.read(Kind::Mark.under(holder, name))?;
        }
        self.draft.write(Kind::Mark.under(holder, name), value.map(Into::into))
    }

    fn pauses(&mut self) -> Result<BTreeMap<String, String>, Error> {
        self.draft.group(Kind::Pauses.at("")).cloned()
    }

    fn put_pause(&mut self, key: &str, by: Option<&str>) -> Result<(), Error> {
        self.draft.write(Kind::Pause.under("", key), by.map(Into::into))
    }

    fn wake(&mut self, topic: &str) {
        self.plan.topics.push(topic.into());
    }

    fn append(&mut self, header: Header, body: Body) -> Result<(), Error> {
        self.gather(header, body)
    }

    fn chain_length(&mut self) -> Result<u64, Error> {
        Ok(super::receipt_pages::chain_end(self.sealed_store()?)?.seq)
    }

    fn receipts(&mut self, of: Whose, after: u64, most: usize) -> Result<Vec<ReceiptRow>, Error> {
        self.read_receipts(of, after, most)
    }

    fn erase_receipts(&mut self, run: &str, after: u64, until: u64) -> Result<Option<u64>, Error> {
        self.erase_page(run, after, until)
    }

    fn drop_receipts(&mut self, until: u64) -> Result<bool, Error> {
        self.drop_page(until)
    }

    fn scrub(&mut self) -> Result<(), Error> {
        self.plan.scrubs = true;
        Ok(())
    }

    #[cfg(feature = "postgres")]
    fn administer(&mut self, role: &str, statements: &str) -> Result<(), Error> {
        self.draft.store.administer(role, statements)
    }
}
