//! The single transactions of erasing a run and of archiving what is old. Both jobs work a page at a
//! time, so that they never hold a lock for long. `audit/` calls these steps in order.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::machine::{Details, Lifecycle, Refusable};
use super::tables::{self, ARCHIVED_HEAD, TURN_KEYS};
use crate::gateway::api::{Cause, Error, ErrorKind, Signed, State, Stopped, StoppedKind};
use crate::gateway::journal::receipt_row::{ARCHIVED, ERASED, Header};
use crate::gateway::journal::tables::Text;
use crate::gateway::journal::tenants::qualified;
use crate::gateway::journal::{
    ActionRecord, Approval, KeyKind, List, Part, RunRecord, StoredCall, Whose, decode,
};

/// How many receipts or actions one step handles.
const PAGE: usize = 256;

/// The families that have receipts too new to be archived, by their qualified names.
pub(crate) type ActiveFamilies = HashSet<String>;

/// An action with all that belongs to it, as an archive stores it.
#[derive(Deserialize, Serialize)]
pub(crate) struct ArchivedAction {
    pub record: ActionRecord,
    state: State,
    call: Option<String>,
    edit: Option<String>,
    result: Option<String>,
    approval: Option<Approval>,
}

impl Lifecycle<'_> {
    /// The first step of an erase. It ends each run of the family, removes what the tables hold about
    /// it, and writes an `erased` receipt for it. Returns the runs' names.
    pub(crate) fn begin_erasing(&mut self, name: &str, by: &Signed) -> Refusable<Vec<String>> {
        let refuse = |why: String| Ok(Err(Error::new(ErrorKind::Refused, why)));
        let top = self.run(name)?;
        if top.family != name {
            return refuse(format!("it is part of the run {}; erase that", top.family));
        }
        for listed in self.tx.open_actions(List::Family(name))? {
            let ActionRecord { id, state, .. } = self.current(&listed.id)?;
            if state.is_before_commit() || state.is_in_doubt() {
                return refuse(format!(
                    "its action {id} is {state}; cancel the run, or resolve that, first"
                ));
            }
        }
        let mut erased = Vec::new();
        for run in self.runs_of_family(name)? {
            for table in tables::all() {
                table.erase_run(self.tx, &run.name)?;
            }
            self.run_receipt(ERASED, &run.name, Details::signed(by))?;
            erased.push(run.name.clone());
            self.tx.put_run(&RunRecord {
                halted: Some(Cause::new(ERASED, "the run was erased")),
                ..run
            })?;
        }
        Ok(Ok(erased))
    }

    /// Reads one page of a run's receipts. Returns the `after` for the next page, and the number of the
    /// page's last `erased` receipt.
    pub(crate) fn find_erasure(
        &mut self,
        run: &str,
        after: u64,
    ) -> Result<(Option<u64>, Option<u64>), Error> {
        let page = self.tx.receipts(Whose::Run(run), after, PAGE)?;
        let mut erasure = None;
        for row in &page {
            erasure =
                (decode::<Header>(&row.header)?.event == ERASED).then_some(row.seq).or(erasure);
        }
        Ok((page.last().map(|row| row.seq), erasure))
    }

    /// See [`Transaction::erase_receipts`](crate::gateway::journal::Transaction::erase_receipts).
    pub(crate) fn erase_receipts(
        &mut self,
        run: &str,
        after: u64,
        until: u64,
    ) -> Result<Option<u64>, Error> {
        self.tx.erase_receipts(run, after, until)
    }

    /// Reads one page of all actions, because finished ones are not indexed by family. Returns the
    /// `after` for the next page, and the ids of the family's actions.
    pub(crate) fn actions_of(
        &mut self,
        family: &str,
        after: &str,
    ) -> Result<(Option<String>, Vec<String>), Error> {
        let (mut page, mut own) = (self.tx.ids_after(after, PAGE)?, Vec::new());
        self.tx.expect_actions(&page);
        for id in &page {
            own.extend(self.tx.action(id)?.filter(|it| it.family == family).map(|it| it.id));
        }
        Ok((page.pop(), own))
    }

    pub(crate) fn erase_actions(&mut self, ids: &[String]) -> Result<(), Error> {
        self.tx.expect_actions(ids);
        for id in ids {
            let Some(action) = self.tx.action(id)? else { continue };
            let blank = StoredCall {
                tool: action.tool.clone(),
                cwd: None,
                links: Vec::new(),
                args: "{}".into(),
            };
            self.tx.put_payload(id, Part::Call, Some(&blank.encode()?))?;
            self.tx.put_payload(id, Part::Edit, None)?;
            self.tx.put_payload(id, Part::Result, None)?;
            let why = Cause::new(&action.why.rule, "its details were erased");
            self.tx.put_action(&ActionRecord {
                why,
                asks: Vec::new(),
                topics: Vec::new(),
                guard_data: BTreeMap::new(),
                edited: false,
                erased: true,
                // If a caller is still owed the result, its repeat of the call must go on finding this
                // action. Otherwise the effect would happen again.
                undelivered: action.undelivered && !action.came_to_nothing(),
                ..action
            })?;
        }
        Ok(())
    }

    /// Reads one page of the receipts that follow `after`. Returns the `after` for the next page, and the
    /// families that those receipts are about.
    pub(crate) fn active_families(
        &mut self,
        after: u64,
    ) -> Result<(Option<u64>, ActiveFamilies), Error> {
        let page = self.tx.receipts(Whose::AllTenants, after, 4 * PAGE)?;
        let mut families = ActiveFamilies::new();
        for row in &page {
            let Header { tenant, run, .. } = decode(&row.header)?;
            let run = self.tx.run_under(&qualified(&tenant, &run))?;
            families.extend(run.map(|run| qualified(&tenant, &run.family)));
        }
        Ok((page.last().map(|row| row.seq), families))
    }

    /// Reads one page of all actions. Returns the `after` for the next page, and those that can be archived.
    pub(crate) fn idle_actions(
        &mut self,
        after: &str,
        active: &ActiveFamilies,
    ) -> Result<(Option<String>, Vec<ArchivedAction>), Error> {
        let (mut page, mut idle) = (self.tx.ids_after(after, PAGE)?, Vec::new());
        self.tx.expect_actions(&page);
        for id in &page {
            let Some(record) = self.if_idle(id, active)? else { continue };
            let [call, edit, result] = Part::ALL.map(|part| self.tx.payload(id, part));
            let (state, approval) = (record.state, self.tx.approval(id)?);
            let (call, edit, result) = (call?, edit?, result?);
            idle.push(ArchivedAction { record, state, call, edit, result, approval });
        }
        Ok((page.pop(), idle))
    }

    /// The action, if it can be archived: its family is not active, and has no open action. An action
    /// under a business key never can, because the key must go on preventing a second effect.
    fn if_idle(
        &mut self,
        id: &str,
        active: &ActiveFamilies,
    ) -> Result<Option<ActionRecord>, Error> {
        let Some(action) = self.reach(id)? else { return Ok(None) };
        let is_idle = action.key_kind != KeyKind::Business
            && !active.contains(&qualified(&action.tenant, &action.family))
            && self.tx.next_listed(List::Family(&action.family), "")?.is_none();
        Ok(is_idle.then_some(action))
    }

    fn runs_of_family(&mut self, top: &str) -> Result<Vec<RunRecord>, Error> {
        let below = self.tx.runs_below(top)?.into_iter().filter(|run| run.family == top);
        Ok([self.run(top)?].into_iter().chain(below).collect())
    }

    /// Refuses a call in an erased run before an action is created, so that its arguments are not stored.
    pub(super) fn refuse_if_erased(&mut self, run: &RunRecord) -> Result<Option<Stopped>, Error> {
        let Some(why) = self.why_erased(run)? else { return Ok(None) };
        self.run_receipt("refused", &run.name, Details::by(&run.principal.name, why.clone()))?;
        Ok(Some(Stopped::without_action(StoppedKind::Denied, why)))
    }

    /// Fails a step that would store something about an erased run.
    pub(crate) fn fail_if_erased(&mut self, run: &str) -> Result<(), Error> {
        let run = self.run(run)?;
        self.why_erased(&run)?.map_or(Ok(()), |why| Err(Error::new(ErrorKind::Refused, why.reason)))
    }

    pub(super) fn why_erased(&mut self, run: &RunRecord) -> Result<Option<Cause>, Error> {
        Ok(self.run(&run.family)?.halted.filter(|why| why.rule == ERASED))
    }

    /// Records that the receipts up to the head `new_start` are in an archive, so that the journal's
    /// own chain now starts there. `old_start` is where it started when the archive was begun, or
    /// `None` if that was the very first receipt.
    pub(crate) fn move_chain_start(
        &mut self,
        old_start: Option<&str>,
        new_start: &str,
        by: &Signed,
    ) -> Refusable<()> {
        let start = ARCHIVED_HEAD.at("");
        if start.get(self.tx)?.as_ref().map(|Text(head)| head.as_str()) != old_start {
            let why = "another archive was made meanwhile; try again";
            return Ok(Err(Error::new(ErrorKind::Refused, why)));
        }
        start.set(self.tx, &Text(new_start.into()))?;
        let why = Cause::new(new_start, by.reason.as_str());
        self.run_receipt(ARCHIVED, "", Details::by(&by.person.name, why)).map(Ok)
    }

    /// Removes actions that are now in an archive. One stays if its family is `active`, or has an open action.
    /// A run that resumed after `active` was read, and is between two calls, is ended like an idle one.
    pub(crate) fn drop_actions(
        &mut self,
        ids: &[String],
        active: &ActiveFamilies,
    ) -> Result<(), Error> {
        self.tx.expect_actions(ids);
        for id in ids {
            let Some(action) = self.if_idle(id, active)? else { continue };
            if self.under_key(KeyKind::Turn, &action.key)?.is_some() {
                // A resumed run would no longer find this action, and would repeat its effect. So the run
                // is ended.
                let mut top = self.run(&action.family)?;
                top.halted
                    .get_or_insert(Cause::new(ARCHIVED, "the run was archived; use another name"));
                self.tx.put_run(&top)?;
                TURN_KEYS.at(&action.key).remove(self.tx)?;
            }
            self.tell_guards_of_archive(&action)?;
            self.tx.drop_action(id)?;
        }
        Ok(())
    }
}
