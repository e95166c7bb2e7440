//! Tests what lets many processes share a journal: who waits for whom, who is woken, and what is stored once.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use agent_boundary::gateway::StoppedKind::{Cancelled, Pending, Rejected, Unavailable};
use agent_boundary::gateway::{Barrier, Budget, Gateway, Journal, Request, RunOptions, Tool};
use agent_boundary::harness::Call;
use serde_json::json;

use super::processes::{Watched, stand_at};
use super::{LONG, NOTHING, Site, call, done, kind, large, psql, rules, small, with_tools};

on_each_journal!(
    reading_goes_on_while_the_whole_journal_is_locked,
    a_long_inbox_is_whole_and_in_order_and_drops_what_has_lapsed,
    a_waiter_hears_of_each_kind_of_answer_from_another_process,
    long_arguments_are_stored_once_and_outlive_their_receipt,
    a_follower_of_busy_writers_sees_every_receipt_once,
    the_receipts_of_a_killed_process_are_in_the_chain,
);

/// Another program's transaction, which lasts until this is dropped.
enum Holder {
    Sqlite(#[expect(dead_code, reason = "it is only kept open")] rusqlite::Connection),
    Postgres(Child),
}

impl Holder {
    fn on_postgres(site: &Site, statement: &str) -> Self {
        let mut psql = Command::new("psql");
        psql.args([&site.address, "-XqAt"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut psql = psql.spawn().unwrap();
        writeln!(psql.stdin.as_mut().unwrap(), "BEGIN; {statement}; SELECT 'held';").unwrap();
        let mut lines = BufReader::new(psql.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "held"));
        Self::Postgres(psql)
    }

    fn of_the_whole_journal(site: &Site) -> Self {
        if site.address.starts_with("postgres://") {
            return Self::on_postgres(site, "SELECT pg_advisory_xact_lock(1097286244)");
        }
        let connection = rusqlite::Connection::open(&site.address).unwrap();
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        Self::Sqlite(connection)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        if let Self::Postgres(psql) = self {
            writeln!(psql.stdin.take().unwrap(), "ROLLBACK;").unwrap();
            psql.wait().unwrap();
        }
    }
}

fn impatient(site: &Site) -> Gateway {
    with_tools(rules(), site.journal().patience(Duration::from_millis(500)))
}

fn reading_goes_on_while_the_whole_journal_is_locked(site: &Site) {
    let (run, other) = (site.run("r"), impatient(site).open("other", "agent").wait().unwrap());
    let id = run.run(large("a"), site.tool()).unwrap_err().action().unwrap().to_owned();
    let _holder = Holder::of_the_whole_journal(site);

    let reader = site.gateway();
    assert_eq!(reader.pending().wait().unwrap()[0].id(), id);
    assert_eq!(reader.find(&id[..6]).wait().unwrap().id(), id);
    assert_eq!(reader.status("r").wait().unwrap().used.calls, 1);
    assert_eq!(reader.verify(None).wait().unwrap().receipts(), 4);
    assert!(reader.grants().wait().unwrap().is_empty());
    assert_eq!(kind(run.run(large("a"), site.tool())), Pending);
    assert_eq!(kind(other.run(small("b"), site.tool())), Unavailable);
    assert_eq!(site.effects(), NOTHING);
}

fn a_long_inbox_is_whole_and_in_order_and_drops_what_has_lapsed(site: &Site) {
    let expiring = site.gateway().expire(Duration::ZERO).open("expiring", "agent").wait().unwrap();
    drop(expiring.submit(0, (0..40).map(|n| large(&format!("old {n}")))).wait().unwrap());
    let names: Vec<_> = (0..1100).map(|n| format!("{n:0width$}", width = n % 3 * 300)).collect();
    drop(site.run("r").submit(0, names.iter().map(|name| large(name))).wait().unwrap());

    let (_, entries) = site.inbox();
    assert!(entries.iter().map(|entry| entry.call().arg::<&str>("to").unwrap()).eq(&names));
}

fn a_waiter_hears_of_each_kind_of_answer_from_another_process(site: &Site) {
    let wait_for = |name: &str, tool: &str, amount, answer: &dyn Fn(&Gateway)| {
        let (run, call) = (site.run(name), call(tool, name, amount));
        run.run(call.clone(), site.tool()).unwrap_err();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| run.clone().waiting(LONG).run(call, site.tool()));
            answer(&site.gateway());
            waiter.join().unwrap().err().map(|stopped| stopped.kind())
        })
    };
    let reject = |boss: &Gateway| boss.reject(&site.inbox().1[0], "boss").wait().unwrap();
    assert_eq!(wait_for("approved", "pay", 500, &|_| site.approve_all()), None);
    assert_eq!(wait_for("rejected", "pay", 500, &reject), Some(Rejected));
    let cancel = |boss: &Gateway| drop(boss.cancel("cancelled", "boss").wait().unwrap());
    assert_eq!(wait_for("cancelled", "pay", 500, &cancel), Some(Cancelled));
    site.gateway().pause("boss").wait().unwrap();
    assert_eq!(wait_for("paused", "pay", 1, &|boss| boss.unpause("boss").wait().unwrap()), None);
    assert_eq!(site.effects(), ["approved", "paused"]);
}

fn long_arguments_are_stored_once_and_outlive_their_receipt(site: &Site) {
    let (gateway, text) = (site.gateway(), "long \"é\" ".repeat(500));
    let call = Call::new("pay", json!({"to": "a", "amount": 500, "text": text}));
    let run = gateway.open("r", "agent").wait().unwrap();
    assert_eq!(kind(run.run(call.clone(), site.tool())), Pending);
    let copies =
        || ["arguments", "payloads"].map(|it| site.count(&format!("SELECT count(*) FROM {it}")));
    assert_eq!((copies(), site.receipts_with("long ")), ([1, 0], 1));
    assert!(site.count("SELECT max(length(bodies)) FROM sealed_receipts") < 500);
    assert_eq!(gateway.receipts(None, 1).wait().unwrap()[0].args.as_ref(), Some(call.args()));

    let folder = tempfile::tempdir().unwrap();
    gateway.archive(Duration::ZERO, folder.path().join("1"), "boss").unwrap().unwrap();
    gateway.verify_with([folder.path().join("1")], None).unwrap();
    assert_eq!(copies(), [0, 1]);
    assert_eq!(site.inbox().1[0].call().args(), call.args());
    site.approve_all();
    done(run.run(call.clone(), site.tool()));

    assert_eq!(kind(run.run(call, site.tool())), Pending);
    assert_eq!(copies(), [1, 1]);
    gateway.cancel("r", "boss").wait().unwrap();
    gateway.erase("r", "boss").wait().unwrap();
    assert_eq!((copies(), site.receipts_with("long ")), ([0, 0], 0));
}

fn a_follower_of_busy_writers_sees_every_receipt_once(site: &Site) {
    const EACH: u64 = 40;
    let (follower, mut seen) = (site.gateway(), Vec::new());
    thread::scope(|scope| {
        let write = |name: &'static str| {
            let run = site.run(name);
            scope.spawn(move || {
                (0..EACH).for_each(|n| drop(done(run.run(small(&n.to_string()), site.tool()))))
            })
        };
        let writers = ["a", "b", "c", "d"].map(write);
        loop {
            let was_over = writers.iter().all(|writer| writer.is_finished());
            let page = follower.receipts(None, seen.len() as u64).wait().unwrap();
            if page.is_empty() && was_over {
                break;
            }
            seen.extend(page);
        }
    });
    assert!(seen.iter().map(|receipt| receipt.seq).eq(1..=4 * (1 + 3 * EACH)));
    assert!(seen.is_sorted_by_key(|receipt| receipt.at));
    let of_a = seen.iter().filter(|receipt| receipt.run == "a").skip(1).map(|it| it.event.as_str());
    assert!(of_a.eq(["requested", "committing", "succeeded"].repeat(EACH as usize)));
    assert_eq!(follower.verify(None).wait().unwrap().receipts(), seen.len() as u64);
}

fn the_receipts_of_a_killed_process_are_in_the_chain(site: &Site) {
    if site.role.is_some() {
        let run = site.run("r");
        done(run.run(small("a"), site.tool()));
        return stand_at("the end");
    }
    let mut writer = Watched::start(site, "pay");
    writer.next();
    writer.kill();
    assert_eq!(site.gateway().verify(None).wait().unwrap().receipts(), 4);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn on_postgres_a_stuck_write_holds_up_only_what_shares_its_run_key_or_budget() {
    let site = Site::postgres();
    let budget = Budget::new("cash", "amount", 50.0).window(LONG);
    let open = |gateway: Gateway, name: &str| {
        let run = RunOptions::new(name).barrier(Barrier::PerAction);
        gateway
            .tool("spend", Tool::write().budget(budget.clone()))
            .open(run, "agent")
            .wait()
            .unwrap()
    };
    let stuck = open(with_tools(rules(), site.journal().patience(LONG)), "stuck");
    let [same_run, other] = ["stuck", "other"].map(|name| open(impatient(&site), name));
    let keyed = |tool, to: &str, key: &str| Request::new(call(tool, to, 1)).key(key);
    // The write takes its locks, and then waits for this lock on its run's row.
    let holder = Holder::on_postgres(
        &site,
        "SELECT FROM agent_boundary.runs WHERE name = 'stuck' FOR UPDATE",
    );
    let (finished, has_finished) = channel();
    thread::scope(|scope| {
        scope.spawn(|| finished.send(done(stuck.run(keyed("spend", "stuck", "1"), site.tool()))));
        let waiting = "SELECT count(*) FROM pg_stat_activity \
                       WHERE datname = current_database() AND wait_event = 'transactionid'";
        while site.count(waiting) == 0 {}

        done(other.run(keyed("pay", "free", "2"), site.tool()));
        assert_eq!(kind(other.run(keyed("pay", "same key", "1"), site.tool())), Unavailable);
        assert_eq!(kind(other.run(keyed("spend", "same budget", "3"), site.tool())), Unavailable);
        assert_eq!(kind(same_run.run(keyed("pay", "same run", "4"), site.tool())), Unavailable);
        drop(holder);
        has_finished.recv().unwrap();
    });
    assert_eq!(site.effects(), ["free", "stuck"]);
}

/// Makes each commit that inserts a row like this wait, as for a standby that is down, until the holder goes.
fn stall_commits(site: &Site, table: &str, condition: &str) -> Holder {
    site.sql(&format!(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
         AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON {table} INITIALLY DEFERRED
         FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION stall()"
    ));
    Holder::on_postgres(site, "SELECT pg_advisory_xact_lock(1)")
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn on_postgres_a_claim_that_commits_after_its_caller_gave_up_is_given_back() {
    let site = Site::postgres();
    let gateway = impatient(&site);
    let run = gateway.open("r", "agent").wait().unwrap();
    let pay = || Request::new(small("a")).key("1");
    let holder = stall_commits(&site, "actions", "true");
    assert_eq!(kind(run.run(pay(), site.tool())), Unavailable);
    // This step comes after the one that gives the claim up, so that one has had its turn.
    drop(gateway.grants().wait());
    drop(holder);
    while site.count("SELECT count(*) FROM actions") == 0 {}
    done(run.waiting(Duration::from_secs(10)).run(pay(), site.tool()));
    assert_eq!(site.effects(), ["a"]);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn on_postgres_an_archive_keeps_its_file_while_its_commit_may_still_land() {
    let (site, folder) = (Site::postgres(), tempfile::tempdir().unwrap());
    let file = folder.path().join("archive");
    done(site.run("r").run(small("a"), site.tool()));
    let holder = stall_commits(&site, "marks", "NEW.holder = 'archived'");
    impatient(&site).archive(Duration::ZERO, &file, "boss").unwrap_err();
    drop(holder);
    while site.count("SELECT count(*) FROM marks WHERE holder = 'archived'") == 0 {}
    assert_eq!(site.gateway().verify_with([file], None).unwrap().receipts(), 5);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn on_postgres_a_budget_holds_whatever_the_default_isolation_level_and_behind_a_pooler() {
    for (level, is_pooled) in
        [("repeatable read", false), ("serializable", true), ("read committed", true)]
    {
        let site = Site::postgres();
        let database = site.address.rsplit_once('/').unwrap().1;
        let setting =
            format!("ALTER DATABASE {database} SET default_transaction_isolation = '{level}'");
        psql(&site.address, &setting).unwrap();
        let pooled = format!("{}/{database}", std::env::var("TEST_POSTGRES_POOLER").unwrap());
        let spend = |n: usize| {
            let journal = Journal::postgres(if is_pooled { &pooled } else { &site.address });
            let tool = Tool::write().budget(Budget::new("cash", "amount", 40.0).window(LONG * 10));
            let run = with_tools(rules(), journal)
                .tool("pay", tool)
                .open(n.to_string(), "agent")
                .wait()
                .unwrap();
            let refusals =
                (0..15).filter_map(|n| run.run(small(&n.to_string()), site.tool()).err());
            refusals
                .for_each(|stopped| assert_eq!(stopped.rule(), Some("budgets.cash"), "{stopped}"));
        };
        thread::scope(|scope| (0..4).for_each(|n| drop(scope.spawn(move || spend(n)))));
        assert_eq!(site.effects().len(), 40, "{level}");
        site.gateway().verify(None).wait().unwrap();
    }
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn on_postgres_a_writer_seals_by_itself_and_a_login_that_only_reads_sees_that() {
    let site = Site::postgres();
    let run = site.run("r");
    done(run.run(small("a"), site.tool()));
    let role = format!("auditor_{}", std::process::id());
    site.sql(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'made-up'; GRANT USAGE ON SCHEMA agent_boundary TO {role};
         GRANT SELECT ON ALL TABLES IN SCHEMA agent_boundary TO {role}"
    ));
    let url = format!("postgres://{role}:made-up@{}", site.address.split_once('@').unwrap().1);
    let (auditor, since) =
        (with_tools(rules(), Journal::postgres(&url)), std::time::Instant::now());
    while auditor.verify(None).wait().unwrap().receipts() < 4 {
        assert!(since.elapsed() < LONG);
    }
}
