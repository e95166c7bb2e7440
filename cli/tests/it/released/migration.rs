//! Opening a journal of the release migrates it, and from then on the release cannot use it.

use agent_boundary::gateway::Journal;
use serde_json::json;

use super::engine::{Engine, shop_run};
use super::shop::{Shop, Store};
use crate::feed;

on_each_journal!(
    migrating_says_what_it_did_and_keeps_the_chain,
    a_record_from_a_later_release_is_refused_and_not_trimmed,
);

fn migrating_says_what_it_did_and_keeps_the_chain(store: Store) {
    let (shop, now) = (Shop::restore(store), Journal::VERSION);
    let receipts = shop.sql("SELECT hash FROM receipts ORDER BY hash");
    assert_eq!(shop.json(&["journal", "migrate"]), [json!({"from": 1, "to": now})]);
    assert_eq!(shop.json(&["journal", "migrate"]), [json!({"from": now, "to": now})]);
    assert_eq!(shop.sql("SELECT hash FROM receipts ORDER BY hash"), receipts);
}

/// A later release may store a guard's state in an action. Running that action here would skip the
/// guard, and saving it again would lose the state.
fn a_record_from_a_later_release_is_refused_and_not_trimmed(store: Store) {
    for addition in [r#""later_guard":1"#, r#""guard_data":{"later_guard":"1"}"#] {
        let shop = Shop::open(store);
        let id = shop.waiting_id("pending");
        shop.sql(&format!("CREATE TABLE released AS SELECT record FROM actions WHERE id = '{id}'"));
        shop.as_boss(&["approve", &id]);
        shop.sql(&format!(
            "UPDATE actions SET packed = NULL, record = '{{{addition},' || (SELECT substr(record, 2) FROM released)
             WHERE id = '{id}'"
        ));
        let stored = || shop.sql(&format!("SELECT record FROM actions WHERE id = '{id}'"));
        let before = stored();

        let mut engine = shop.serve();
        engine.step("pending", "a", "pay", json!({"card": "4111-1111", "cents": 2000}));
        assert!(engine.effects.is_empty());
        assert!(engine.reply.to_string().contains("later_guard"), "{}", engine.reply);
        assert_eq!(stored(), before);
    }
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn on_postgres_only_the_owner_migrates() {
    let shop = Shop::restore(Store::Postgres);
    let login = format!("worker_{}", std::process::id());
    shop.sql(&format!(
        "CREATE ROLE {login} LOGIN PASSWORD 'test'; GRANT USAGE ON SCHEMA agent_boundary TO {login};
         GRANT ALL ON ALL TABLES IN SCHEMA agent_boundary TO {login}"
    ));
    let url = format!("postgres://{login}:test@{}", shop.journal.split_once('@').unwrap().1);
    let as_worker = |args: &[&str]| shop.run(&[args, &["--journal", &url]].concat(), "");

    for args in [&["pending"][..], &["journal", "migrate"]] {
        let ran = as_worker(args);
        assert!(ran.code == 2 && ran.err.contains("its owner must run `harness journal migrate`"));
    }
    assert_eq!(shop.sql("SELECT version FROM version"), ["1"]);
    shop.json(&["journal", "migrate"]);
    assert_eq!(as_worker(&["pending"]).code, 0);
}

#[test]
#[ignore = "needs the released binary: run .ci/released binary"]
fn the_released_binary_is_shut_out_of_a_migrated_file() {
    the_release_is_shut_out(Store::Sqlite);
}

#[test]
#[ignore = "needs the released binary and a server: run .ci/released binary"]
fn the_released_binary_is_shut_out_of_a_migrated_server() {
    the_release_is_shut_out(Store::Postgres);
}

fn the_release_is_shut_out(store: Store) {
    let shop = Shop::restore(store);
    let released = |args: &[&str], input: &str| {
        feed(shop.released_command(args).spawn().unwrap(), input.as_bytes())
    };
    assert_eq!(released(&["unpause", "--principal", "boss"], "").code, 0);

    // Two old processes have the journal open. One is idle, and the other is in the middle of a tool.
    let mut idle = Engine::start(shop.released_command(&["serve"]));
    assert_eq!(idle.step("idle", "a", "note", json!({"n": 1})), "ran");
    let mut busy = Engine::start(shop.released_command(&["serve"]));
    let call = json!({"name": "note", "args": {"n": 2}, "step": "a"});
    let go = busy.ask(json!({"op": "call", "run": shop_run("busy"), "call": call}));
    assert!(go.get("go").is_some(), "{go}");

    assert_eq!(shop.json(&["journal", "migrate"])[0]["from"], 1);
    let receipts = shop.sql("SELECT hash FROM receipts ORDER BY hash");

    idle.step("idle", "b", "note", json!({"n": 3}));
    assert_eq!(idle.effects, [r#"note {"n":1}"#]);
    assert!(idle.reply.to_string().contains("upgrade"), "{}", idle.reply);
    let finished = busy.ask(json!({"op": "finish", "of": go["id"], "result": "done"}));
    assert!(finished.to_string().contains("upgrade"), "{finished}");

    let pending = released(&["pending"], "");
    assert!(pending.code == 2 && pending.err.contains("upgrade"), "{pending:?}");
    let input = json!({"session_id": "approved", "cwd": "/usr", "hook_event_name": "PreToolUse",
                       "tool_name": "Bash", "tool_input": {"command": "make clean"}});
    let hook = released(&["hook", "codex", "--policy", "hook.toml"], &input.to_string());
    assert!(hook.code == 2 && hook.err.contains("upgrade"), "{hook:?}");
    assert_eq!(shop.sql("SELECT hash FROM receipts ORDER BY hash"), receipts);

    // This release takes over. The result that the busy process could not store is not made again.
    drop((idle, busy));
    let mut engine = shop.serve();
    assert_eq!(engine.step("idle", "a", "note", json!({"n": 1})), "replayed");
    assert_eq!(engine.step("idle", "b", "note", json!({"n": 3})), "ran");
    engine.step("busy", "a", "note", json!({"n": 2}));
    assert_eq!(engine.effects, [r#"note {"n":3}"#]);
}
