//! Finds a project's record, and reads its runs, calls and changes.

use std::path::{Path, PathBuf};

use agent_boundary::policy::{Loader, Policy};
use rusqlite::{Params, Row};

use super::coverage::Coverage;
use super::state::{Change, Doubt, State};
use super::store::{self, Result, Store, Transaction, path_at};
use super::view::View;
use super::{calls, prune, snapshot};
use crate::support::{Failure, GlobalOptions, locations};

/// The record of the project that a command is about.
pub(crate) struct Record {
    pub(crate) store: Store,
    /// `None` if the project's policy does not load. A call may have deleted it.
    policy: Option<Policy>,
}

pub(crate) struct RecordedCall {
    pub(super) id: i64,
    pub(super) mark: i64,
    pub(crate) action: String,
    pub(crate) tool: String,
    /// In milliseconds since 1970.
    pub(crate) began: u64,
    /// Whether a process of ours is running it right now.
    pub(crate) is_running: bool,
    pub(crate) changes: Vec<Change>,
}

impl Record {
    /// The record that has `run`, or without one the record of the project around the current folder.
    pub(crate) fn find(
        run: Option<&str>,
        global: &GlobalOptions,
    ) -> std::result::Result<Option<Self>, Failure> {
        let (folder, here) = (store::folder(global)?, locations::current_folder()?);
        let policy = global.load_policy(Loader::default()).ok();
        let project = policy.as_ref().map(Policy::project);
        let is_within = |folder: &&Path| project.is_none_or(|project| folder.starts_with(project));
        let near = here.ancestors().take_while(is_within).chain(project);
        let tenant = global.tenant_name();
        let mut files: Vec<PathBuf> =
            near.map(|near| store::file_of(&folder, near, tenant)).collect();
        if run.is_some() {
            files.extend(store::files_of_tenant(&folder, tenant));
        }
        for file in files {
            let store = Store::open(&file).map_err(|problem| store::failure(&file, problem))?;
            let Some(store) = store else { continue };
            let is_wanted = store.transact(|tx| {
                prune::expired(tx, None)?;
                run.map_or(Ok(true), |run| Ok(View::of_run(tx, run)?.is_some()))
            })?;
            if is_wanted {
                let policy = policy.filter(|policy| policy.project() == store.project);
                return Ok(Some(Self { store, policy }));
            }
        }
        Ok(None)
    }

    /// The record and the name of a run: the named one, else the one that has the call `action`, else
    /// the one that made the latest call in this project.
    pub(crate) fn with_run(
        run: Option<&str>,
        action: Option<&str>,
        global: &GlobalOptions,
    ) -> std::result::Result<(Self, String), Failure> {
        let missing = || {
            let what = match (run, action) {
                (Some(run), _) => format!("the run {run}"),
                (None, Some(action)) => format!("a call {action} in this project"),
                (None, None) => "a call in this project".into(),
            };
            Failure::Input(format!(
                "undo has no record of {what}. Calls are recorded while the policy has `[undo]`, and kept for its `keep`"
            ))
        };
        let record = Self::find(run, global)?.ok_or_else(missing)?;
        let latest = "SELECT run FROM calls JOIN runs ON name = run
            WHERE iif(?1 IS NULL, undoes IS NULL, instr(action, ?1) = 1) ORDER BY id DESC";
        let run = match run {
            Some(run) => Some(run.into()),
            None => record.store.transact(|tx| tx.first(latest, [action], |row| row.get(0)))?,
        };
        Ok((record, run.ok_or_else(missing)?))
    }

    /// Takes a snapshot, which also finds the changes of calls whose end was not recorded.
    pub(super) fn refresh(&self, tx: &Transaction, run: &str) -> Result<View> {
        let mut view = View::of_run(tx, run)?.ok_or("the run was just removed from it")?;
        if let Some(policy) = &self.policy {
            view = view.under(tx, run, &Coverage::of(policy))?;
        }
        snapshot::look_at_loose_objects(tx, &view)?;
        calls::snapshot(tx, &view, None).map(|()| view)
    }

    /// The run's calls, the oldest first.
    pub(crate) fn calls(&self, run: &str) -> std::result::Result<Vec<RecordedCall>, Failure> {
        self.store.transact(|tx| {
            let open =
                "SELECT 1 FROM calls WHERE run = ? AND state IN ('watched', 'handed', 'reported')";
            if tx.first(open, [run], |_| Ok(()))?.is_some() {
                self.refresh(tx, run)?;
            }
            calls_of(tx, run)
        })
    }

    /// The latest undo of this run that has not itself been undone.
    pub(crate) fn undone_by(&self, run: &str) -> std::result::Result<Option<String>, Failure> {
        self.store.transact(|tx| undone_by(tx, run))
    }

    /// The latest run, other than this one and other than an undo, whose calls changed files.
    pub(crate) fn other_run(&self, run: &str) -> std::result::Result<Option<String>, Failure> {
        let sql = "SELECT run FROM calls JOIN runs ON name = run WHERE run != ? AND undoes IS NULL
            AND EXISTS (SELECT 1 FROM changes WHERE call = calls.id
                AND (kind_before != 'absent' OR kind_after NOT IN ('ignored', 'special', 'denied')))
            ORDER BY id DESC";
        self.store.transact(|tx| tx.first(sql, [run], |row| row.get(0)))
    }
}

fn undone_by(tx: &Transaction, run: &str) -> Result<Option<String>> {
    let sql = "SELECT name FROM runs WHERE undoes = ? ORDER BY began DESC";
    for undo in tx.all::<String>(sql, [run], |row| row.get(0))? {
        if undone_by(tx, &undo)?.is_none() {
            return Ok(Some(undo));
        }
    }
    Ok(None)
}

pub(super) fn calls_of(tx: &Transaction, run: &str) -> Result<Vec<RecordedCall>> {
    let sql = "SELECT id, mark, action, tool, began, state = 'watched' FROM calls WHERE run = ? ORDER BY id";
    let mut calls = tx.all(sql, [run], |row| {
        let (id, mark, action, tool, began, is_running) = row.try_into()?;
        let began = i64::unsigned_abs(began);
        Ok(RecordedCall { id, mark, action, tool, began, is_running, changes: Vec::new() })
    })?;
    for call in &mut calls {
        call.changes = changes(tx, "call = ?", [call.id])?;
    }
    Ok(calls)
}

/// The logged changes that meet an SQL condition, the oldest first.
pub(super) fn changes(
    tx: &Transaction,
    condition: &str,
    values: impl Params,
) -> Result<Vec<Change>> {
    let read = |row: &Row| {
        Ok(Change {
            path: path_at(row, 0)?,
            before: State::from_row(row, 1)?,
            after: State::from_row(row, 4)?,
            doubt: row.get_ref(7)?.as_str().ok().and_then(Doubt::named),
        })
    };
    let columns = "path, kind_before, mode_before, content_before, kind_after, mode_after, content_after, doubt";
    tx.all(&format!("SELECT {columns} FROM changes WHERE {condition} ORDER BY id"), values, read)
}
