//! Names what a deletion would destroy for good, so that the policy can ask about it.

use std::path::Path;
use std::time::{Duration, Instant};

use agent_boundary::harness::visible;
use agent_boundary::policy::Deleting;

use super::coverage::{Coverage, Selection};
use super::disk::{self, Status};
use super::disposable;
use super::git_clean::GitClean;
use super::ignores::{Ignores, MAX_DEPTH, is_build_output};
use super::made::Made;
use super::placeholders::is_placeholder;
use super::state::Kind;
use super::store::{self, Store, Transaction};
use super::view::View;
use crate::support::GlobalOptions;

/// How long to wait for the record while a snapshot holds it.
const PATIENCE: Duration = Duration::from_secs(5);

/// If deleting `target`, a file or a folder in the project, would destroy something that undo does
/// not record and that neither a build nor the run made, a phrase such as "data/big.db, which git ignores".
///
/// What git ignored when `run` began counts. For a run that has not begun, what it ignores now counts.
pub(crate) fn unrecorded(
    project: &Path,
    target: &Path,
    deleting: Deleting,
    run: Option<&str>,
    global: &GlobalOptions,
) -> Option<String> {
    let inner = target.strip_prefix(project).ok()?;
    disk::status(target)?;
    let clean = match deleting {
        Deleting::Everything => None,
        Deleting::GitClean(how) => Some(GitClean::new(project, target, how)?),
    };
    let search = run.and_then(|run| rules_of(run, project, global)).unwrap_or_else(|| Search {
        selection: Selection::new(project, None, Coverage::default()),
        ignores: Ignores::discover(project, target, |_| false),
        made: Made::default(),
        clean: None,
    });
    let search = Search { clean, ..search };
    let (mut path, mut above) = (project.to_owned(), Standing::default());
    for name in inner.parent().into_iter().flatten() {
        path.push(name);
        above = search.judge(&path, &disk::status(&path)?, above);
    }
    search.find(target, &disk::status(target)?, above)
}

fn rules_of<'a>(run: &str, project: &Path, global: &GlobalOptions) -> Option<Search<'a>> {
    let file = store::file_of(&store::folder(global).ok()?, project, global.tenant_name());
    let mut store = Store::open(&file).ok()??;
    store.deadline = Some(Instant::now() + PATIENCE);
    let rules = |tx: &Transaction| {
        let Some(view) = View::of_run(tx, run)? else { return Ok(None) };
        let (ignores, made) = (view.read_ignores(tx)?, Made::by(tx, run)?);
        Ok(Some(Search { ignores, selection: view.selection, made, clean: None }))
    };
    store.transact(rules).ok()?
}

struct Search<'a> {
    selection: Selection,
    ignores: Ignores,
    made: Made,
    /// `None` if everything is deleted.
    clean: Option<GitClean<'a>>,
}

/// What is known of an entry from the entry itself and from the folders above it.
#[derive(Clone, Copy, Default)]
struct Standing {
    /// Why it is not recorded.
    why: Option<&'static str>,
    /// Whether it is a build's output, or a part of one.
    is_output: bool,
    /// Whether git ignores it now, which only matters to `git clean`.
    is_ignored_now: bool,
}

impl Search<'_> {
    fn judge(&self, path: &Path, status: &Status, above: Standing) -> Standing {
        let kind = || self.selection.kind_of(path, status, Some(&self.ignores));
        let why = above.why.or_else(|| match kind().unwrap_or(Kind::Unreadable) {
            Kind::Special => None,
            kind => kind.why_unrecorded(),
        });
        let holds = |name| status.is_folder() && disk::status(&path.join(name)).is_some();
        // A folder such as `bin` or `vendor` that git does not ignore holds the person's own work.
        let is_output = why.is_some() && path.file_name().is_some_and(is_build_output)
            || path.ends_with("node_modules")
            || holds("CACHEDIR.TAG")
            || holds("pyvenv.cfg");
        let is_ignored_now = above.is_ignored_now
            || self.clean.as_ref().is_some_and(|it| it.ignores(path, status.is_folder()));
        Standing { why, is_output: above.is_output || is_output, is_ignored_now }
    }

    fn find(&self, path: &Path, status: &Status, above: Standing) -> Option<String> {
        let own = self.judge(path, status, above);
        let is_spared =
            |clean: &GitClean| clean.spares(path, status.is_folder(), own.is_ignored_now);
        if own.is_output || self.clean.as_ref().is_some_and(is_spared) {
            return None;
        }
        if status.is_folder() && path.iter().count() < MAX_DEPTH {
            let mut entries = disk::list(path);
            entries.sort_by(|(a, _), (b, _)| a.cmp(b));
            return entries.iter().find_map(|(name, it)| self.find(&path.join(name), it, own));
        }
        let why = own.why.filter(|_| self.would_be_missed(path, status, above))?;
        let name = path.strip_prefix(&self.selection.project).unwrap_or(path);
        Some(visible(&format!("{}, which {why}", name.display())))
    }

    /// Whether an unrecorded file may be the person's work.
    fn would_be_missed(&self, file: &Path, status: &Status, above: Standing) -> bool {
        if is_placeholder(file, status) {
            return false;
        }
        if self.selection.is_denied(file).unwrap_or(true) {
            // In the sandbox, git is told to ignore the denied files.
            return self.clean.as_ref().is_none_or(|clean| clean.how.ignored);
        }
        // The backup of a database is not an editor's, so the original must be a recorded file.
        let is_recorded = |original: &Path| {
            disk::status(original)
                .is_some_and(|it| !it.is_folder() && self.judge(original, &it, above).why.is_none())
        };
        !(self.made.contains(file)
            || disposable::is_compiled(file)
            || disposable::original_of(file).is_some_and(|original| is_recorded(&original)))
    }
}
