//! Removes runs from the record, and the copies that only they needed.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::calls::Heartbeat;
use super::contents;
use super::store::{self, Result, Store, Transaction, now, open_private};
use crate::support::{Failure, GlobalOptions};

/// Other projects' records are looked at this often at most.
const SWEEP_EVERY: Duration = Duration::from_secs(60 * 60);

/// Notes `keep`, and prunes by it. The records of other projects are pruned too, since nobody may
/// ever work in those again.
pub(super) fn at_start_of_run(tx: &Transaction, run: &str, keep: Duration) -> Result<()> {
    tx.run("UPDATE project SET keep = ?", [i64::try_from(keep.as_millis()).unwrap_or(i64::MAX)])?;
    expired(tx, Some(run))?;
    let own = tx.store.beside("db");
    let folder = own.parent().unwrap_or(&own);
    if !is_time_to_sweep(&folder.join("swept")) {
        return Ok(());
    }
    for file in store::files_in(folder).into_iter().filter(|file| *file != own) {
        if let Ok(Some(mut other)) = Store::open(&file) {
            // A record that is in use is skipped, and its own next run prunes it.
            other.deadline = Some(Instant::now());
            let _ = other.transact(|tx| expired(tx, None));
        }
    }
    Ok(())
}

fn is_time_to_sweep(note: &Path) -> bool {
    let swept = fs::metadata(note).and_then(|note| note.modified());
    let is_recent = swept.is_ok_and(|at| at.elapsed().is_ok_and(|since| since < SWEEP_EVERY));
    !is_recent && open_private(note).and_then(|note| note.set_modified(SystemTime::now())).is_ok()
}

/// Removes the runs that have been idle for longer than `keep`, except the one that is `spared`.
pub(super) fn expired(tx: &Transaction, spared: Option<&str>) -> Result<()> {
    let sql = "SELECT name FROM runs, project WHERE name IS NOT ?2 AND ?1 - began > keep
        AND NOT EXISTS (SELECT 1 FROM calls WHERE run = name AND ?1 - max(began, sure_until) <= keep)";
    let mut runs: Vec<String> = tx.all(sql, (now(), spared), |row| row.get(0))?;
    let watched = "SELECT id, run FROM calls WHERE state = 'watched'";
    for (id, run) in tx.all::<(i64, String)>(watched, [], |row| row.try_into())? {
        if Heartbeat::stopped_at(tx.store, id).is_none() {
            runs.retain(|idle| *idle != run);
        }
    }
    remove(tx, &runs)
}

/// Removes a run from the tenant's record of every project, with its undos. Returns whether one had it.
pub(crate) fn erase(run: &str, global: &GlobalOptions) -> std::result::Result<bool, Failure> {
    let sql = "WITH RECURSIVE erased (run) AS
        (SELECT ? UNION SELECT name FROM runs JOIN erased ON undoes = run)
        SELECT name FROM runs WHERE name IN erased";
    let mut was_there = false;
    let files = store::folder(global).map(|it| store::files_of_tenant(&it, global.tenant_name()));
    for file in files.unwrap_or_default() {
        let store = Store::open(&file).map_err(|problem| store::failure(&file, problem))?;
        let Some(store) = store else { continue };
        was_there |= store.transact(|tx| {
            let runs = tx.all(sql, [run], |row| row.get(0))?;
            remove(tx, &runs).map(|()| !runs.is_empty())
        })?;
    }
    Ok(was_there)
}

fn remove(tx: &Transaction, runs: &[String]) -> Result<()> {
    if runs.is_empty() {
        return Ok(());
    }
    for run in runs {
        let open = "SELECT id FROM calls WHERE run = ? AND state IN ('watched', 'reported')";
        for id in tx.all(open, [run], |row| row.get(0))? {
            let _ = fs::remove_file(Heartbeat::file(tx.store, id));
        }
        tx.run("DELETE FROM runs WHERE name = ?", [run])?;
    }
    tx.execute_batch(
        "DELETE FROM changes WHERE call IS NULL AND id <= (SELECT coalesce(min(mark), 1 << 62) FROM calls);
        DELETE FROM views WHERE id NOT IN (SELECT view FROM runs)
            AND id NOT IN (SELECT view FROM changes WHERE call IS NOT NULL)",
    )?;
    let in_use = "SELECT content FROM files
        UNION ALL SELECT content_before FROM changes UNION ALL SELECT content_after FROM changes";
    let in_use: Vec<String> = tx.all(in_use, [], |row| row.get(0))?;
    let in_use: HashSet<_> = in_use.iter().flat_map(|content| contents::pieces(content)).collect();
    for name in tx.all::<String>("SELECT name FROM sqlar", [], |row| row.get(0))? {
        if !in_use.contains(name.as_str()) {
            tx.run("DELETE FROM sqlar WHERE name = ?", [name])?;
        }
    }
    tx.save_to_disk()
}
