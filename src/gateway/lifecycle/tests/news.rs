//! Tests that news reaches another connection. A waiting call would hide a failure, since it also looks by itself.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, select};
use futures_timer::Delay;

use crate::gateway::api::block_on;
use crate::gateway::journal::news::{PAUSES, Subscription, family_topic};
use crate::gateway::{Gateway, Journal};
use crate::harness::{Boundary, Call, Verdict};

const LONG: Duration = Duration::from_secs(60);

fn hears(subscription: &Subscription) -> bool {
    matches!(block_on(select(pin!(subscription.next()), Delay::new(LONG))), Either::Left(_))
}

/// `cut_off` ends the listener's connection, if it has one.
fn each_answer_is_heard(connect: impl Fn() -> Journal, cut_off: Option<&dyn Fn()>) {
    let rules = Boundary::new().rule("all", |_| Verdict::ask("it must"));
    let (gateway, listener) = (Gateway::new(rules, connect()), connect());
    let run = gateway.open("r", "agent").wait().unwrap();
    let tickets = run.submit(0, [Call::parse("a", "{}"), Call::parse("b", "{}")]).wait().unwrap();
    let [a, b] = [0, 1].map(|n| gateway.find(tickets[n].id().unwrap()).wait().unwrap());
    let await_listening = || {
        let (since, any) = (Instant::now(), listener.subscribe(vec!["any".into()]));
        while !listener.hears_others() {
            assert!(since.elapsed() < LONG && hears(&any));
        }
    };
    await_listening();

    let [of_a, of_b] = [&a, &b].map(|entry| listener.subscribe(vec![entry.id().into()]));
    gateway.approve(&a, "boss").wait().unwrap();
    assert!(hears(&of_a));
    assert_eq!(of_b.next().now_or_never(), None);
    if let Some(cut_off) = cut_off {
        cut_off();
        assert!(hears(&of_b), "a waiter is told that it may have missed news");
        await_listening();
    }
    let [of_b, of_pause, of_run] = [b.id().into(), PAUSES.into(), family_topic("", "r")]
        .map(|it| listener.subscribe(vec![it]));
    gateway.reject(&b, "boss").wait().unwrap();
    gateway.pause("boss").wait().unwrap();
    gateway.cancel("r", "boss").wait().unwrap();
    assert!([of_b, of_pause, of_run].iter().all(hears));
}

#[test]
#[cfg(unix)]
fn on_sqlite_even_in_a_folder_whose_path_is_too_long_for_a_socket() {
    let folder = tempfile::tempdir().unwrap();
    let deep = "deep/".repeat(if cfg!(target_os = "linux") { 40 } else { 0 });
    each_answer_is_heard(|| Journal::sqlite(folder.path().join(&deep).join("journal.db")), None);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn on_postgres_also_after_a_lost_connection() {
    let server = std::env::var("TEST_POSTGRES").unwrap();
    let psql = |sql: String| {
        let mut psql = std::process::Command::new("psql");
        assert!(
            psql.args([&format!("{server}/postgres"), "-Xqc", &sql])
                .output()
                .unwrap()
                .status
                .success()
        );
    };
    let name = format!("news_{}", std::process::id());
    psql(format!("CREATE DATABASE {name}"));
    let listening = format!("pg_stat_activity WHERE datname = '{name}' AND query LIKE 'LISTEN%'");
    let cut_off = || psql(format!("SELECT pg_terminate_backend(pid) FROM {listening}"));
    each_answer_is_heard(|| Journal::postgres(&format!("{server}/{name}")), Some(&cut_off));
}
