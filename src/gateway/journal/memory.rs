//! A journal in memory. Its clock, its owners and its randomness are plain fields, so that a test
//! can set them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::job::{Durability, Executor, Job};
use super::news::News;
use super::receipt_row::{Body, Header, ReceiptRow, chained};
use super::tenants::qualified;
use super::transaction::system_time;
use super::{
    ActionRecord, Approval, GrantRecord, List, Part, RunRecord, Transaction, Whose, encode,
};
use crate::gateway::api::{Error, State, digest};
use crate::support::lock;

#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub now: u64,
    /// If set, each step reads its time from here, and not from the system.
    pub clock: Option<Arc<AtomicU64>>,
    /// The name under which claims are taken.
    pub owner: String,
    /// The owners that count as dead.
    pub dead: BTreeSet<String>,
    /// If set, this counts up in place of random ids, so that a simulation can be repeated.
    pub counter: Option<u64>,
    pub actions: BTreeMap<String, ActionRecord>,
    pub approvals: BTreeMap<String, Approval>,
    pub runs: BTreeMap<String, RunRecord>,
    pub marks: BTreeMap<(String, String), String>,
    payloads: BTreeMap<(String, Part), String>,
    grants: BTreeMap<String, GrantRecord>,
    pauses: BTreeMap<String, String>,
    /// Each receipt with its tenant.
    receipts: Vec<(String, ReceiptRow)>,
    /// The number, the time and the hash of the last receipt.
    chain_end: (u64, u64, String),
    tenant: String,
    /// The topics that the present step has news on.
    topics: Vec<String>,
    news: Arc<News>,
}

impl Memory {
    /// Runs one job. No write to memory can fail, so this store has no rollback.
    pub fn execute(&mut self, mut job: Box<dyn Job>) {
        self.now = self.clock.as_ref().map_or_else(system_time, |clock| clock.load(SeqCst));
        self.tenant.clear();
        let ran = job.run(self);
        job.answer(ran);
    }
}

impl Executor for Mutex<Memory> {
    fn submit(&self, _: Durability, job: Box<dyn Job>) {
        let mut memory = lock(self);
        memory.execute(job);
        let (topics, news) = (std::mem::take(&mut memory.topics), memory.news.clone());
        drop(memory);
        topics.iter().for_each(|topic| news.publish(topic));
    }

    fn listen(&self) -> Arc<News> {
        lock(self).news.clone()
    }
}

impl Transaction for Memory {
    fn now(&self) -> u64 {
        self.now
    }

    fn random(&mut self) -> Result<String, Error> {
        let Some(counter) = &mut self.counter else { return super::random() };
        *counter += 1;
        Ok(format!("{counter:016x}{counter:016x}"))
    }

    fn owner(&mut self) -> Result<String, Error> {
        Ok(self.owner.clone())
    }

    fn is_alive(&mut self, owner: &str) -> Result<bool, Error> {
        Ok(!self.dead.contains(owner))
    }

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn set_tenant(&mut self, tenant: &str) {
        tenant.clone_into(&mut self.tenant);
    }

    fn run_under(&mut self, key: &str) -> Result<Option<RunRecord>, Error> {
        Ok(self.runs.get(key).cloned())
    }

    fn runs_below(&mut self, name: &str) -> Result<Vec<RunRecord>, Error> {
        let key = qualified(&self.tenant, name);
        let below = self.runs.range(format!("{key}/")..format!("{key}0"));
        Ok(below.map(|(_, run)| run.clone()).collect())
    }

    fn put_run(&mut self, run: &RunRecord) -> Result<(), Error> {
        self.runs.insert(qualified(&run.tenant, &run.name), run.clone());
        Ok(())
    }

    fn action_of_any_tenant(&mut self, id: &str) -> Result<Option<ActionRecord>, Error> {
        Ok(self.actions.get(id).cloned())
    }

    fn ids_after(&mut self, id: &str, most: usize) -> Result<Vec<String>, Error> {
        Ok(self.actions.range(format!("{id}\0")..).take(most).map(|(id, _)| id.clone()).collect())
    }

    fn put_action(&mut self, action: &ActionRecord) -> Result<(), Error> {
        self.actions.insert(action.id.clone(), action.clone());
        Ok(())
    }

    fn drop_action(&mut self, id: &str) -> Result<(), Error> {
        self.actions.remove(id);
        self.approvals.remove(id);
        Part::ALL.into_iter().try_for_each(|part| self.put_payload(id, part, None))
    }

    fn listed(&mut self, list: List) -> Result<Vec<String>, Error> {
        let actions = self.actions.values().filter(|action| list.includes(&self.tenant, action));
        Ok(actions.map(|action| list.entry_of(action)).collect())
    }

    fn orphans(&mut self) -> Result<Vec<String>, Error> {
        let committing = self.actions.values().filter(|it| it.state == State::Committing);
        let orphans = committing
            .filter(|it| it.claim.as_ref().is_some_and(|claim| self.dead.contains(&claim.owner)));
        Ok(orphans.map(|action| action.id.clone()).collect())
    }

    fn payload(&mut self, action: &str, part: Part) -> Result<Option<String>, Error> {
        Ok(self.payloads.get(&(action.into(), part)).cloned())
    }

    fn put_payload(&mut self, action: &str, part: Part, text: Option<&str>) -> Result<(), Error> {
        put(&mut self.payloads, (action.into(), part), text.map(Into::into))
    }

    fn approval(&mut self, action: &str) -> Result<Option<Approval>, Error> {
        Ok(self.approvals.get(action).cloned())
    }

    fn put_approval(&mut self, action: &str, approval: &Approval) -> Result<(), Error> {
        self.approvals.insert(action.into(), approval.clone());
        Ok(())
    }

    fn grants_of_all_tenants(&mut self) -> Result<Vec<GrantRecord>, Error> {
        Ok(self.grants.values().cloned().collect())
    }

    fn put_grant(&mut self, id: &str, grant: Option<&GrantRecord>) -> Result<(), Error> {
        put(&mut self.grants, id.into(), grant.cloned())
    }

    fn mark(&mut self, holder: &str, name: &str) -> Result<Option<String>, Error> {
        Ok(self.marks.get(&(holder.into(), name.into())).cloned())
    }

    fn marks(&mut self, holder: &str) -> Result<BTreeMap<String, String>, Error> {
        let own = self
            .marks
            .range((holder.into(), String::new())..)
            .take_while(|((of, _), _)| of == holder);
        Ok(own.map(|((_, name), value)| (name.clone(), value.clone())).collect())
    }

    fn put_mark(&mut self, holder: &str, name: &str, value: Option<&str>) -> Result<(), Error> {
        put(&mut self.marks, (holder.into(), name.into()), value.map(Into::into))
    }

    fn pauses(&mut self) -> Result<BTreeMap<String, String>, Error> {
        Ok(self.pauses.clone())
    }

    fn put_pause(&mut self, key: &str, by: Option<&str>) -> Result<(), Error> {
        put(&mut self.pauses, key.into(), by.map(Into::into))
    }

    fn wake(&mut self, topic: &str) {
        self.topics.push(topic.into());
    }

    fn append(&mut self, header: Header, body: Body) -> Result<(), Error> {
        let body = encode(&Body { salt: self.random()?, ..body })?;
        let (seq, at) = (self.chain_end.0 + 1, self.chain_end.1.max(self.now));
        let header = Header { seq, at, body: digest::sha256(&body), ..header };
        let text = encode(&header)?;
        let hash = chained(&self.chain_end.2, &text);
        self.chain_end = (seq, at, hash.clone());
        let row = ReceiptRow { seq, run: header.run, header: text, hash, body: Some(body) };
        self.receipts.push((header.tenant, row));
        Ok(())
    }

    fn chain_length(&mut self) -> Result<u64, Error> {
        Ok(self.chain_end.0)
    }

    fn receipts(&mut self, of: Whose, after: u64, most: usize) -> Result<Vec<ReceiptRow>, Error> {
        let first = self.receipts.partition_point(|(_, row)| row.seq <= after);
        let later = self.receipts.iter().skip(first);
        let own = later.filter(|(tenant, row)| of.includes(&self.tenant, tenant, &row.run));
        Ok(own.take(most).map(|(_, row)| row.clone()).collect())
    }

    fn erase_receipts(&mut self, run: &str, _: u64, until: u64) -> Result<Option<u64>, Error> {
        for (tenant, row) in &mut self.receipts {
            if row.seq < until && Whose::Run(run).includes(&self.tenant, tenant, &row.run) {
                row.body = None;
            }
        }
        Ok(None)
    }

    fn drop_receipts(&mut self, until: u64) -> Result<bool, Error> {
        self.receipts.retain(|(_, row)| row.seq > until);
        Ok(false)
    }
}

/// Stores a value, or with `None` removes it.
fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Result<(), Error> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    Ok(())
}
