//! Records a project before and after each call that may write.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agent_boundary::harness::Call;
use agent_boundary::policy::Policy;
use rusqlite::params;

use super::calls::{self, BENEFIT_OF_DOUBT, Heartbeat};
use super::coverage::Coverage;
use super::prune;
use super::store::{self, Result, Store, Transaction, bytes, now};
use super::view::View;
use crate::support::{Failure, GlobalOptions};

type Done = std::result::Result<(), Failure>;

pub(crate) struct Recorder {
    store: Store,
    coverage: Coverage,
    keep: Duration,
    heartbeat: RefCell<Option<Heartbeat>>,
}

/// A call that the host runs itself. Another process hears of its end.
pub(crate) struct HostCall<'a> {
    /// What the host's report of the end will have in common with the call.
    pub(crate) pairing: &'a str,
    /// Whether the host asks the person first.
    pub(crate) is_asked: bool,
}

impl Recorder {
    /// `None` if the policy has no `[undo]`.
    pub(crate) fn open(
        policy: &Policy,
        global: &GlobalOptions,
    ) -> std::result::Result<Option<Self>, Failure> {
        let Some(keep) = policy.undo_kept_for() else { return Ok(None) };
        let file = store::file_of(&store::folder(global)?, policy.project(), global.tenant_name());
        let store = Store::create(&file, policy.project(), global.tenant_name());
        let store = store.map_err(|problem| store::failure(&file, problem))?;
        Ok(Some(Self { store, coverage: Coverage::of(policy), keep, heartbeat: None.into() }))
    }

    /// Makes a long snapshot save its progress and fail at this time.
    pub(crate) fn until(mut self, deadline: Instant) -> Self {
        self.store.deadline = Some(deadline);
        self
    }

    /// Takes a snapshot outside any call. The run's first fixes what counts as ignored.
    pub(crate) fn prepare(&self, run: &str) -> Done {
        self.store.transact(|tx| calls::snapshot(tx, &self.view(tx, run)?, None))
    }

    /// Records the project before a call that this process runs. If it fails, the call must not run.
    ///
    /// Keep the recorder until [`after`](Self::after): dropping it tells others that the call is over.
    pub(crate) fn before(&self, run: &str, action: &str, call: &Call) -> Done {
        self.store.transact(|tx| {
            let id = self.begin(tx, run, action, call)?;
            self.heartbeat.replace(Some(Heartbeat::start(&self.store, id)?));
            Ok(())
        })
    }

    /// Records what the call has changed.
    pub(crate) fn after(&self, run: &str, action: &str) -> Done {
        let sql = "SELECT max(id) FROM calls WHERE run = ? AND action = ?";
        let ended = self.store.transact(|tx| {
            self.end(tx, run, tx.first(sql, [run, action], |row| row.get(0))?.flatten())
        });
        self.heartbeat.take();
        ended
    }

    /// [`after`](Self::after) for a call that was interrupted. It would have gone on, as a server does, so
    /// it counts as a background one.
    pub(crate) fn after_interruption(&self, run: &str, action: &str) -> Done {
        self.store.transact(|tx| calls::overtake(tx, run))?;
        self.after(run, action)
    }

    /// [`before`](Self::before) for a call that the host runs.
    pub(crate) fn before_host(&self, run: &str, action: &str, call: &Call, how: HostCall) -> Done {
        self.store.transact(|tx| {
            let id = self.begin(tx, run, action, call)?;
            let sure_until = if how.is_asked { 0 } else { now() + BENEFIT_OF_DOUBT };
            let sql =
                "UPDATE calls SET state = 'handed', pairing = ?, was_asked = ?, sure_until = ?
                WHERE id = ?";
            tx.run(sql, (how.pairing, how.is_asked, sure_until, id)).map(drop)
        })
    }

    /// [`after`](Self::after) for a call that the host ran. If no call has this `pairing`, the latest
    /// call of `else_tool` that is still open is meant.
    pub(crate) fn after_host(&self, run: &str, pairing: &str, else_tool: Option<&str>) -> Done {
        let sql = "SELECT id FROM calls WHERE run = ?1
            AND (pairing = ?2 AND state IN ('handed', 'lost') OR tool = ?3 AND state = 'handed')
            ORDER BY pairing = ?2 DESC, id DESC";
        self.store.transact(|tx| {
            self.end(tx, run, tx.first(sql, (run, pairing, else_tool), |row| row.get(0))?)
        })
    }

    /// Stops waiting for the ends of the calls that the host was to run. What changes from now on is
    /// not theirs, unless such an end is reported after all. A sandboxed line that still runs counts as a
    /// background one.
    pub(crate) fn give_up_on_host(&self, run: &str) -> Done {
        self.store.transact(|tx| {
            calls::overtake(tx, run)?;
            let open = "SELECT 1 FROM calls WHERE run = ? AND state = 'handed'";
            if tx.first(open, [run], |_| Ok(()))?.is_some() {
                calls::snapshot(tx, &self.view(tx, run)?, None)?;
                tx.run(
                    "UPDATE calls SET state = 'lost' WHERE run = ? AND state = 'handed'",
                    [run],
                )?;
            }
            Ok(())
        })
    }

    fn view(&self, tx: &Transaction, run: &str) -> Result<View> {
        if let Some(view) = View::of_run(tx, run)? {
            return view.under(tx, run, &self.coverage);
        }
        let view = View::for_new_run(tx, run, &self.coverage)?;
        prune::at_start_of_run(tx, run, self.keep)?;
        tx.save()?;
        Ok(view)
    }

    fn begin(&self, tx: &Transaction, run: &str, action: &str, call: &Call) -> Result<i64> {
        calls::overtake(tx, run)?;
        calls::snapshot(tx, &self.view(tx, run)?, None)?;
        let sql =
            "INSERT INTO calls (run, action, tool, began, is_background, only_path, state, mark)
            VALUES (?, ?, ?, ?, ?, ?, 'watched', (SELECT coalesce(max(id), 0) FROM changes))";
        let only_path = only_path(call);
        let only_path = only_path.as_deref().map(bytes);
        tx.run(sql, params![run, action, call.name(), now(), is_background(call), only_path])?;
        Ok(tx.last_insert_rowid())
    }

    fn end(&self, tx: &Transaction, run: &str, call: Option<i64>) -> Result<()> {
        let Some(id) = call else { return Ok(()) };
        // This is saved first. If the snapshot is cut short, the next one knows whose changes it finds.
        let sql = "UPDATE calls SET state = 'reported', was_asked = 0, sure_until = ? WHERE id = ?";
        tx.run(sql, (now(), id))?;
        tx.run("UPDATE changes SET doubt = NULL WHERE call = ? AND doubt = 'late'", [id])?;
        tx.save()?;
        let view = View::of_run(tx, run)?.ok_or("a part of it is missing")?;
        calls::snapshot(tx, &view, Some(id))
    }
}

/// Whether the host lets the conversation go on while this call runs, as it does for a server.
fn is_background(call: &Call) -> bool {
    let is_set = |flag| call.args().get(flag).is_some_and(|value| value == true);
    call.name() == "Monitor" || is_set("run_in_background") || is_set("is_background")
}

/// The file that a host's own file tool writes. While its prompt is open the person may edit others.
///
/// `None` unless the path is so plain that the host cannot take it for another.
fn only_path(call: &Call) -> Option<PathBuf> {
    let argument = match call.name() {
        "Write" | "Edit" | "MultiEdit" | "write_file" | "replace" => "file_path",
        "NotebookEdit" => "notebook_path",
        _ => return None,
    };
    let text = call.args().get(argument)?.as_str()?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+ ".contains(c);
    let path = Path::new(text);
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok())?;
    let is_direct = !text.contains("..") && existing.canonicalize().ok()? == existing;
    (is_direct && text.trim() == text && text.chars().all(is_plain)).then(|| path.into())
}
