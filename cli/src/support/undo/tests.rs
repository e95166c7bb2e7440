//! Tests of what `harness exec` and the policy ask of undo. The commands' tests are in `tests/it/undo/`.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use agent_boundary::harness::Call;
use agent_boundary::policy::{Deleting, Loader};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::history::Record;
use super::plan::Request;
use super::state::MAX_FILE_BYTES;
use super::store::now;
use super::{Recorder, unrecorded};
use crate::support::GlobalOptions;

struct Site {
    _folder: TempDir,
    project: PathBuf,
    global: GlobalOptions,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (policy, journal) = (root.join("project/harness.toml"), root.join("j.db"));
        let global = GlobalOptions {
            remote: Default::default(),
            policy: Some(policy.into()),
            journal: Some(journal.into()),
            tenant: None,
            json: false,
        };
        let site = Self { _folder: folder, project: root.join("project"), global };
        site.write("harness.toml", "version = 1\npaths.write = ['.']\n[undo]");
        site
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.project.join(name).parent().unwrap()).unwrap();
        fs::write(self.project.join(name), text).unwrap();
    }

    fn begin(&self, action: &str, args: Value) -> Recorder {
        let policy = self.global.load_policy(Loader::default()).ok().unwrap();
        let recorder = Recorder::open(&policy, &self.global).ok().flatten().unwrap();
        recorder.before("r", action, &Call::new("Bash", args)).ok().unwrap();
        recorder
    }

    /// The files that an undo would put back, and those that it would leave.
    fn plan(&self) -> [Vec<String>; 2] {
        let record = Record::find(Some("r"), &self.global).ok().flatten().unwrap();
        let plan = record.plan(&Request { run: "r", to: None, force: false, all: false });
        let plan = plan.ok().unwrap();
        let name = |path: &PathBuf| super::display::name(&self.project, path);
        [plan.steps.keys().map(name).collect(), plan.left.keys().map(name).collect()]
    }

    /// Moves the start of every call a minute back.
    fn let_a_minute_pass(&self) {
        let record = Record::find(Some("r"), &self.global).ok().flatten().unwrap();
        let sql = "UPDATE calls SET began = began - 60000";
        record.store.transact(|tx| tx.run(sql, [])).ok().unwrap();
    }

    fn lost(&self, target: &str, run: Option<&str>) -> Option<String> {
        unrecorded(
            &self.project,
            &self.project.join(target),
            Deleting::Everything,
            run,
            &self.global,
        )
    }
}

/// Waits until a heartbeat that has stopped no longer vouches for a change.
fn outlast_a_heartbeat() {
    let until = now() + 400;
    while now() < until {
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_call_has_all_changes_until_its_end_and_none_after() {
    let site = Site::new();
    let recorder = site.begin("a", json!({}));
    outlast_a_heartbeat();
    site.write("early", "");
    assert_eq!(site.plan(), [vec!["early"], vec![]]);
    site.write("late", "");
    recorder.after("r", "a").ok().unwrap();
    site.write("persons", "");
    assert_eq!(site.plan(), [vec!["early", "late"], vec![]]);
}

#[test]
fn a_call_whose_process_is_gone_has_only_the_changes_until_then() {
    let site = Site::new();
    let recorder = site.begin("a", json!({}));
    site.write("agents", "");
    drop(recorder);
    outlast_a_heartbeat();
    site.write("persons", "");
    assert_eq!(site.plan(), [["agents"], ["persons"]]);
}

#[test]
fn a_server_in_the_background_is_not_blamed_for_what_happens_long_after_its_start() {
    let site = Site::new();
    let _server = site.begin("a", json!({"run_in_background": true}));
    site.write("servers", "");
    assert_eq!(site.plan(), [vec!["servers"], vec![]]);
    site.let_a_minute_pass();
    site.write("persons", "");
    assert_eq!(site.plan(), [["servers"], ["persons"]]);
}

#[test]
fn a_long_call_has_its_late_changes_only_if_the_run_waited_for_its_end() {
    for next in ["nothing", "a call", "a prompt", "Ctrl-C"] {
        let site = Site::new();
        let long = site.begin("a", json!({}));
        site.let_a_minute_pass();
        site.write("late", "");
        assert_eq!(site.plan(), [vec![], vec!["late"]]);
        match next {
            "a call" => site.begin("b", json!({})).after("r", "b").ok().unwrap(),
            "a prompt" => long.give_up_on_host("r").ok().unwrap(),
            _ => {}
        }
        site.write("later", "");
        let end = if next == "Ctrl-C" { Recorder::after_interruption } else { Recorder::after };
        end(&long, "r", "a").ok().unwrap();
        let (both, none) = (vec!["late", "later"], vec![]);
        assert_eq!(site.plan(), if next == "nothing" { [both, none] } else { [none, both] });
    }
}

#[test]
fn a_deletion_is_named_if_it_destroys_what_is_neither_recorded_nor_built() {
    let site = Site::new();
    site.write(".gitignore", "data\ntarget\n*.pyc\n*.db\nodd-cache-name\n");
    let files =
        [".git/HEAD", "data/sub/a.csv", "target/debug/a.db", "src/a.py", "src/a.pyc", "bin/a.db"];
    for name in files.into_iter().chain(["odd-cache-name/CACHEDIR.TAG", "media/film"]) {
        site.write(name, "");
    }
    let film = fs::File::create(site.project.join("media/film")).unwrap();
    film.set_len(MAX_FILE_BYTES + 1).unwrap();

    for target in ["src", "src/a.pyc", "target", "target/debug", "odd-cache-name", ".git", "absent"]
    {
        assert_eq!(site.lost(target, None), None, "{target}");
    }
    for target in ["data", "data/sub", "data/sub/a.csv"] {
        assert_eq!(site.lost(target, None).unwrap(), "data/sub/a.csv, which git ignores");
    }
    assert_eq!(site.lost("", None).unwrap(), "bin/a.db, which git ignores");
    assert_eq!(site.lost("media", None).unwrap(), "media/film, which is too large to record");

    // The run's own rules count, and not the ones that the agent has written since.
    drop(site.begin("a", json!({})));
    site.write(".gitignore", "src\n");
    assert!(site.lost("data", Some("r")).is_some() && site.lost("src", Some("r")).is_none());
    assert!(site.lost("data", None).is_none() && site.lost("src", None).is_some());
}
