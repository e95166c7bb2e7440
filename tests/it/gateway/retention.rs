//! Tests that erasing and archiving remove the data that they should. Afterwards no effect may be
//! repeated, and tampering with the audit log must still be detected.

use std::fs;
use std::time::{Duration, Instant};

use agent_boundary::gateway::{
    Budget, ErrorKind, Finding, Journal, Request, Run, StoppedKind, Tool,
};

use super::receipts::all;
use super::{Site, done, kind, large, small};

on_each_journal!(
    an_erased_run_keeps_its_keys_and_its_chain_and_nothing_that_it_was_given,
    erasing_removes_what_the_guards_stored_about_that_run_only,
    archives_and_the_journal_make_one_chain_and_nothing_runs_again,
    an_effect_that_its_caller_never_heard_of_is_not_repeated_after_erasing,
    archiving_ends_only_idle_runs_that_would_replay,
    a_step_that_joined_an_archived_action_is_over,
    what_an_archive_left_behind_is_not_shown_and_goes_with_the_next,
);

/// Makes a payment whose caller never gets the result: the tool pays and then panics. `meanwhile` runs
/// while the outcome is unknown. Then a person resolves the action as committed.
fn pay_and_lose_the_result(site: &Site, run: &Run, meanwhile: impl FnOnce()) {
    let lost = run.run(Request::new(small("a")).unnumbered(), |action| -> Result<String, String> {
        panic!("after it {}", site.tool()(action).unwrap())
    });
    assert_eq!(kind(lost), StoppedKind::Unknown);
    meanwhile();
    let (operator, entries) = site.inbox();
    operator.resolve(&entries[0], "boss", Finding::Committed(Some("paid".into()))).wait().unwrap();
}

fn an_effect_that_its_caller_never_heard_of_is_not_repeated_after_erasing(site: &Site) {
    pay_and_lose_the_result(site, &site.run("first"), || {});
    site.gateway().erase("first", "boss").wait().unwrap();
    let again = site.run("second").run(Request::new(small("a")).unnumbered(), site.tool());
    assert_eq!((kind(again), site.effects().len()), (StoppedKind::NoResult, 1));
}

fn archiving_ends_only_idle_runs_that_would_replay(site: &Site) {
    let gateway = site.gateway();
    let folder = tempfile::tempdir().unwrap();
    let top = site.run("top");
    let loose = site.run("loose");
    let child = top.delegate("child").wait().unwrap();
    let unnumbered = |to| loose.run(Request::new(small(to)).unnumbered(), site.tool());
    done(top.run(small("a"), site.tool()));
    let moved = unnumbered("b").unwrap().unwrap().action;
    // A test cannot set a receipt's time. So it must really sleep to have both old and new receipts.
    let old = Instant::now();
    std::thread::sleep(Duration::from_secs(1));
    done(child.run(small("c"), site.tool()));
    gateway
        .archive(old.elapsed() - Duration::from_millis(10), folder.path().join("1"), "boss")
        .unwrap()
        .unwrap();
    assert!(gateway.find(&moved).wait().is_err());
    done(child.run(small("d"), site.tool()));
    done(unnumbered("e"));
    assert!(done(site.run("top").run(small("a"), site.tool())).1);
}

fn a_step_that_joined_an_archived_action_is_over(site: &Site) {
    let folder = tempfile::tempdir().unwrap();
    let joiner = site.run("joiner");
    let steps =
        || ["1", "2"].map(|step| joiner.run(Request::new(small("a")).step(step), site.tool()));
    pay_and_lose_the_result(site, &site.run("owner"), || {
        assert_eq!(steps().map(kind), [StoppedKind::Unknown; 2])
    });
    assert_eq!(steps().map(|outcome| done(outcome).1), [true; 2]);
    site.gateway().archive(Duration::ZERO, folder.path().join("1"), "boss").unwrap();
    assert_eq!((steps().map(kind), site.effects().len()), ([StoppedKind::NoResult; 2], 1));
}

fn what_an_archive_left_behind_is_not_shown_and_goes_with_the_next(site: &Site) {
    let gateway = site.gateway();
    let folder = tempfile::tempdir().unwrap();
    done(site.run("r").run(small("a"), site.tool()));
    gateway.archive(Duration::ZERO, folder.path().join("1"), "boss").unwrap();
    let leave = "INSERT INTO sealed_receipts (seq, at, run, hash, headers, bodies) \
                 SELECT 2, at, run, hash, headers, bodies FROM sealed_receipts";
    site.sql(leave);
    assert_eq!(all(&gateway, None).len(), 1);
    assert_eq!(gateway.archive(Duration::MAX, folder.path().join("2"), "boss"), Ok(None));
    // The second archive must have removed the leftover receipt 2. Otherwise this insert would fail,
    // because that number would still be taken.
    site.sql(leave);
}

fn an_erased_run_keeps_its_keys_and_its_chain_and_nothing_that_it_was_given(site: &Site) {
    let gateway = site.gateway();
    let run = site.run("r");
    let keyed = || Request::new(small("private-a")).key("ticket");
    done(run.run(keyed(), site.tool()));
    done(run.delegate("child").wait().unwrap().run(small(&"private-b".repeat(2000)), site.tool()));
    run.run(small("c"), |_| Err::<String, _>("private-error")).unwrap().unwrap_err();
    done(site.run("r/namesake").run(small("public"), site.tool()));
    run.run(large("private-d"), site.tool()).unwrap_err();
    let refusal = |run| gateway.erase(run, "boss").wait().unwrap_err().kind();
    assert_eq!(
        ["r", "r/child", "q"].map(refusal),
        [ErrorKind::Refused, ErrorKind::Refused, ErrorKind::NotFound]
    );

    gateway.cancel("r", "boss").wait().unwrap();
    let saved = gateway.verify(None).wait().unwrap();
    let effects = site.effects();
    assert_eq!(gateway.erase("r", "boss").wait(), Ok(4));
    let log = format!("{:?}", all(&gateway, None));
    assert!(!log.contains("private") && log.contains("public"), "{log}");
    // Search SQLite's files for the erased text while the journal is still open, as it is when agents
    // are at work. The text must be gone from the write-ahead log too.
    let files =
        std::path::Path::new(&site.address).parent().and_then(|folder| fs::read_dir(folder).ok());
    for file in files.into_iter().flatten().map(|entry| entry.unwrap().path()) {
        let is_journal = file.is_file() && file.to_string_lossy().starts_with(&site.address);
        let grep = || {
            std::process::Command::new("grep").args(["-q", "private-"]).arg(&file).status().unwrap()
        };
        assert!(!is_journal || grep().code() == Some(1), "{file:?}");
    }
    gateway.verify(Some(saved)).wait().unwrap();
    assert_eq!(kind(site.run("other").run(keyed(), site.tool())), StoppedKind::NoResult);
    assert_eq!(kind(run.run(small("private-new"), site.tool())), StoppedKind::Denied);
    assert!(!format!("{:?}", all(&gateway, None)).contains("private"));
    assert_eq!(site.effects(), effects);

    // No erase accounts for this.
    let last = "(SELECT max(seq) FROM sealed_receipts)";
    site.sql(&format!("UPDATE sealed_receipts SET bodies = NULL WHERE seq = {last}"));
    assert_eq!(gateway.verify(None).wait().unwrap_err().kind(), ErrorKind::Damaged);
}

fn erasing_removes_what_the_guards_stored_about_that_run_only(site: &Site) {
    let tool = Tool::write().verifies("payee", "to").budget(Budget::new("cash", "amount", 50.0));
    let gateway = site.gateway().tool("pay", tool);
    for name in ["erased-run", "kept-run"] {
        let run = gateway.open(name, "agent").wait().unwrap();
        done(run.run(small("a"), site.tool()));
        done(run.delegate("child").wait().unwrap().run(small("a"), site.tool()));
    }
    // The table `marks` holds the state of every guard, under names that contain the run's.
    let marks_of = |run: &str| {
        site.count(&format!(
            "SELECT count(*) FROM marks WHERE holder LIKE '%{run}%' OR name LIKE '%{run}%'"
        ))
    };
    let before = marks_of("erased-run");
    assert!(before >= 4, "{before}");

    gateway.cancel("erased-run", "boss").wait().unwrap();
    gateway.erase("erased-run", "boss").wait().unwrap();
    // Only the budget's sum stays, because the money was still spent.
    assert_eq!([marks_of("erased-run"), marks_of("kept-run")], [1, before]);
    assert_eq!(site.count("SELECT count(*) FROM marks WHERE holder LIKE 'budget%erased-run'"), 1);
}

fn archives_and_the_journal_make_one_chain_and_nothing_runs_again(site: &Site) {
    let gateway = site.gateway();
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["1", "2"].map(|name| folder.path().join(name));
    let keyed = || Request::new(small("keyed")).key("ticket");
    let old = site.run("old");
    let waiting = site.run("waiting");
    let moved = old.run(small("plain"), site.tool()).unwrap().unwrap().action;
    done(old.run(keyed(), site.tool()));
    done(waiting.run(small("before"), site.tool()));
    waiting.run(large("asked"), site.tool()).unwrap_err();
    assert_eq!(gateway.archive(Duration::from_secs(3600), &first, "boss"), Ok(None));
    let saved = gateway.verify(None).wait().unwrap();
    assert_eq!(gateway.archive(Duration::ZERO, &first, "boss"), Ok(Some(saved.clone())));
    assert!(
        gateway.archive(Duration::ZERO, &first, "boss").is_err(),
        "a file is never overwritten"
    );
    assert!(
        gateway.find(&moved).wait().is_err()
            && fs::read_to_string(&first).unwrap().contains("plain")
    );
    assert_eq!(all(&gateway, None).len(), 1);

    site.approve_all();
    let effects = site.effects().len();
    let waiting = site.run("waiting");
    assert_eq!(kind(site.run("old").run(small("plain"), site.tool())), StoppedKind::Denied);
    assert!(
        done(site.run("new").run(keyed(), site.tool())).1
            && done(waiting.run(small("before"), site.tool())).1
    );
    done(waiting.run(large("asked"), site.tool()));
    assert_eq!(site.effects().len(), effects + 1);
    gateway.verify(Some(saved.clone())).wait().unwrap();

    let end = gateway.archive(Duration::ZERO, &second, "boss").unwrap().unwrap();
    assert_eq!(gateway.verify_with([&first, &second], Some(saved)), gateway.verify(None).wait());
    assert_eq!(gateway.first_head().wait(), Ok(end));
    assert!([&first, &second].iter().all(|one| gateway.verify_with([one], None).is_err()));
    let whole = fs::read_to_string(&first).unwrap();
    let lines: Vec<_> = whole.lines().collect();
    let mut blank: serde_json::Value = serde_json::from_str(lines[1]).unwrap();
    blank["receipt"]["body"].take();
    let version = |number: u32| format!("\"version\":{number}");
    for broken in [
        whole.replacen("plain", "plaim", 1),
        whole.rsplit_once("{\"end").unwrap().0.into(),
        whole.replacen(lines[1], &blank.to_string(), 1),
        whole.replacen(lines[0], "", 1),
        whole.clone() + lines[1],
        whole.replacen(&version(Journal::VERSION), &version(Journal::VERSION + 1), 1),
    ] {
        fs::write(&first, broken).unwrap();
        assert_eq!(
            gateway.verify_with([&first, &second], None).unwrap_err().kind(),
            ErrorKind::Damaged
        );
    }

    // Delete the oldest receipts, and mark them as archived. That must count as tampering, because no
    // `archived` receipt accounts for it.
    let claimed = gateway.verify(None).wait().unwrap();
    done(site.run("last").run(small("z"), site.tool()));
    gateway.verify(None).wait().unwrap();
    site.sql(&format!("UPDATE marks SET value = '{claimed}' WHERE holder = 'archived'; DELETE FROM sealed_receipts WHERE seq <= {}", claimed.receipts()));
    assert_eq!(gateway.verify(None).wait().unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn an_archive_that_the_journal_cannot_record_leaves_no_file_in_the_way() {
    let (site, folder) = (Site::sqlite(), tempfile::tempdir().unwrap());
    let (gateway, file) = (site.gateway(), folder.path().join("archive"));
    done(site.run("r").run(small("a"), site.tool()));
    site.sql(
        "CREATE TRIGGER full BEFORE INSERT ON marks BEGIN SELECT RAISE(FAIL, 'disk is full'); END",
    );
    let error = gateway.archive(Duration::ZERO, &file, "boss").unwrap_err().to_string();
    assert!(error.contains("disk is full; nothing was archived") && !file.exists(), "{error}");
    site.sql("DROP TRIGGER full");
    assert_eq!(gateway.archive(Duration::ZERO, &file, "boss").unwrap().unwrap().receipts(), 4);
}
