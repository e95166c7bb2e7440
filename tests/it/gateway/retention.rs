//! Erasing and archiving take out what they say, repeat no effect, and hide no tampering.

use std::fs;
use std::time::Duration;

use agent_boundary::gateway::{ErrorKind, Head, Request, StoppedKind};

use super::receipts::all;
use super::{Site, done, kind, large, small};

on_each_journal!(
    an_erased_run_keeps_its_keys_and_its_chain_and_nothing_that_it_was_given,
    archives_and_the_journal_make_one_chain_and_nothing_runs_again,
);

fn an_erased_run_keeps_its_keys_and_its_chain_and_nothing_that_it_was_given(site: &Site) {
    let (gateway, run) = (site.gateway(), site.run("r"));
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
    let (saved, effects) = (gateway.verify(None).wait().unwrap(), site.effects());
    assert_eq!(gateway.erase("r", "boss").wait(), Ok(4));
    let log = format!("{:?}", all(&gateway, None));
    assert!(!log.contains("private") && log.contains("public"), "{log}");
    // With the journal still open, as it is when agents are at work.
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
    assert_eq!(kind(run.run(small("new"), site.tool())), StoppedKind::Denied);
    assert_eq!(site.effects(), effects);

    site.sql("UPDATE receipts SET body = NULL WHERE run = 'r/namesake'");
    assert_eq!(gateway.verify(None).wait().unwrap_err().kind(), ErrorKind::Damaged);
}

fn archives_and_the_journal_make_one_chain_and_nothing_runs_again(site: &Site) {
    let (gateway, folder) = (site.gateway(), tempfile::tempdir().unwrap());
    let [first, second] = ["1", "2"].map(|name| folder.path().join(name));
    let keyed = || Request::new(small("keyed")).key("ticket");
    let (old, waiting) = (site.run("old"), site.run("waiting"));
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
    let (effects, waiting) = (site.effects().len(), site.run("waiting"));
    assert_eq!(kind(site.run("old").run(small("plain"), site.tool())), StoppedKind::Denied);
    assert!(
        done(site.run("new").run(keyed(), site.tool())).1
            && done(waiting.run(small("before"), site.tool())).1
    );
    done(waiting.run(large("asked"), site.tool()));
    assert_eq!(site.effects().len(), effects + 1);
    gateway.verify(Some(saved)).wait().unwrap();

    let end = gateway.archive(Duration::ZERO, &second, "boss").unwrap().unwrap();
    assert_eq!(Head::default().through(&first).unwrap().through(&second), Ok(end.clone()));
    assert_eq!(gateway.first_head().wait(), Ok(end));
    assert!(Head::default().through(&second).is_err());
    let whole = fs::read_to_string(&first).unwrap();
    for broken in
        [whole.replacen("plain", "plaim", 1), whole.rsplit_once("{\"end").unwrap().0.into()]
    {
        fs::write(&first, broken).unwrap();
        assert_eq!(Head::default().through(&first).unwrap_err().kind(), ErrorKind::Damaged);
    }

    // Removing the start of the chain, and claiming an archive that no receipt tells of.
    let claimed = gateway.verify(None).wait().unwrap();
    done(site.run("last").run(small("z"), site.tool()));
    site.sql(&format!("UPDATE marks SET value = '{claimed}' WHERE holder = 'archived'; DELETE FROM receipts WHERE seq <= {}", claimed.receipts()));
    assert_eq!(gateway.verify(None).wait().unwrap_err().kind(), ErrorKind::Damaged);
}
