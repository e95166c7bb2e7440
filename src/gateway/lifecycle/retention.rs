//! The steps of erasing a run, and of archiving what is old.

use serde::{Deserialize, Serialize};

use super::records::KeyKind;
use super::submit::TURN_KEYS;
use super::{ActionRecord, Approval, Lifecycle, Note, RunRecord, State, Stored, Why};
use crate::gateway::journal::{Open, Part};
use crate::gateway::receipts::{ARCHIVED, ERASED};
use crate::gateway::{Error, ErrorKind, Head, Signed};

const PAGE: usize = 256;

/// An action as an archive keeps it.
#[derive(Deserialize, Serialize)]
pub(in crate::gateway) struct Archived {
    pub record: ActionRecord,
    state: State,
    call: Option<String>,
    edit: Option<String>,
    result: Option<String>,
    approval: Option<Approval>,
}

type Refusable<T> = Result<Result<T, Error>, Error>;

impl Lifecycle<'_> {
    /// Ends the family, and says in the chain what is about to go. Returns each run with that receipt's number.
    pub(in crate::gateway) fn begin_erasing(
        &mut self,
        name: &str,
        by: &Signed,
    ) -> Refusable<Vec<(String, u64)>> {
        let refuse = |why: String| Ok(Err(Error::new(ErrorKind::Refused, why)));
        let top = self.run(name)?;
        if top.family != name {
            return refuse(format!("it is part of the run {}; erase that", top.family));
        }
        for listed in self.tx.open_actions(Open::Family(name))? {
            let ActionRecord { id, state, .. } = self.current(&listed.id)?;
            if state.is_before_commit() || state.is_in_doubt() {
                return refuse(format!(
                    "its action {id} is {state}; cancel the run, or resolve that, first"
                ));
            }
        }
        let mut family = self.tx.runs_below(name)?;
        family.retain(|run| run.family == name);
        let mut erased = Vec::new();
        for run in [top].into_iter().chain(family) {
            self.forget_checkpoints(&run.name)?;
            self.run_receipt(ERASED, &run.name, Note::signed(by))?;
            erased.push((run.name.clone(), self.tx.last_receipt()?.map_or(0, |row| row.seq)));
            self.tx.put_run(&RunRecord {
                halted: Some(Why::new(ERASED, "the run was erased")),
                ..run
            })?;
        }
        Ok(Ok(erased))
    }

    /// One page. Returns where the next begins.
    pub(in crate::gateway) fn erase_receipts(
        &mut self,
        run: &str,
        after: u64,
        until: u64,
    ) -> Result<Option<u64>, Error> {
        let mut page = self.tx.receipts(Some(run), after, PAGE)?;
        page.retain(|row| row.seq < until);
        page.iter().try_for_each(|row| self.tx.erase_body(row.seq))?;
        Ok(page.last().map(|row| row.seq))
    }

    /// One page of all actions, since finished ones are in no index. Also returns how many were the family's.
    pub(in crate::gateway) fn erase_actions(
        &mut self,
        family: &str,
        after: &str,
    ) -> Result<(Option<String>, u64), Error> {
        let (page, mut erased) = (self.tx.actions_after(after, PAGE)?, 0);
        for action in page.iter().filter(|action| action.family == family) {
            let blank = Stored {
                tool: action.tool.clone(),
                cwd: None,
                links: Vec::new(),
                args: "{}".into(),
            };
            self.tx.drop_payloads(&action.id)?;
            self.tx.put_payload(&action.id, Part::Call, &blank.encode()?)?;
            let why = Why::new(&action.why.rule, "its details were erased");
            let (asks, needs) = Default::default();
            self.tx.put_action(&ActionRecord {
                why,
                asks,
                needs,
                edited: false,
                erased: true,
                undelivered: false,
                ..action.clone()
            })?;
            erased += 1;
        }
        Ok((page.last().map(|action| action.id.clone()), erased))
    }

    /// One page's actions that can go with the receipts up to `until`, and where the next page begins.
    pub(in crate::gateway) fn idle_actions(
        &mut self,
        after: &str,
        until: u64,
    ) -> Result<(Option<String>, Vec<Archived>), Error> {
        let (page, mut idle) = (self.tx.actions_after(after, PAGE)?, Vec::new());
        let last = page.last().map(|action| action.id.clone());
        for record in page {
            if self.is_idle(&record, until)? {
                let [call, edit, result] = [Part::Call, Part::Edit, Part::Result]
                    .map(|part| self.tx.payload(&record.id, part));
                let (state, approval) = (record.state, self.tx.approval(&record.id)?);
                idle.push(Archived {
                    record,
                    state,
                    call: call?,
                    edit: edit?,
                    result: result?,
                    approval,
                });
            }
        }
        Ok((last, idle))
    }

    fn is_idle(&mut self, action: &ActionRecord, until: u64) -> Result<bool, Error> {
        Ok(action.key_kind != KeyKind::Business
            && self.tx.receipts(Some(&action.run), until, 1)?.is_empty()
            && self.tx.receipts(Some(&action.family), until, 1)?.is_empty()
            && self.tx.open_actions(Open::Family(&action.family))?.is_empty())
    }

    /// From now on the journal's chain starts after `head`, and says so itself.
    pub(in crate::gateway) fn anchor(
        &mut self,
        from: &Head,
        head: &Head,
        by: &Signed,
    ) -> Refusable<()> {
        if self.tx.mark(ARCHIVED, "")?.unwrap_or(Head::default().to_string()) != from.to_string() {
            return Ok(Err(Error::new(
                ErrorKind::Refused,
                "another archive was made meanwhile; discard this one",
            )));
        }
        self.tx.put_mark(ARCHIVED, "", Some(&head.to_string()))?;
        let why = Why::new(&head.to_string(), by.reason.as_str());
        self.run_receipt(ARCHIVED, "", Note::by(&by.person.name, why)).map(Ok)
    }

    pub(in crate::gateway) fn drop_actions(
        &mut self,
        ids: &[String],
        until: u64,
    ) -> Result<(), Error> {
        for id in ids {
            let Some(action) = self.tx.action(id)? else { continue };
            if !self.is_idle(&action, until)? {
                continue;
            }
            if action.key_kind == KeyKind::Turn {
                // With nothing to replay, resuming the run would repeat its effects.
                let mut top = self.run(&action.family)?;
                top.halted
                    .get_or_insert(Why::new(ARCHIVED, "the run was archived; use another name"));
                self.tx.put_run(&top)?;
                self.tx.put_mark(TURN_KEYS, &action.key, None)?;
            }
            self.tx.drop_payloads(id)?;
            self.tx.drop_action(id)?;
        }
        Ok(())
    }
}
