//! The release's receipts, archive and erased run stay valid, and erasing and archiving go on.

use std::fs;

use serde_json::{Value, json};

use super::pattern::assert_matches;
use super::shop::{Shop, Store};

on_each_journal!(
    the_chain_verifies_with_its_archive_and_its_saved_heads,
    an_archived_run_stays_ended_and_its_business_key_taken,
    an_erased_run_stays_erased,
    a_released_run_can_be_erased,
    archiving_again_keeps_every_field_of_an_action,
);

fn the_chain_verifies_with_its_archive_and_its_saved_heads(store: Store) {
    let shop = Shop::open(store);
    shop.json(&["log", "--verify"]);
    assert_chain_holds(&shop, &["../archive.jsonl"]);

    let archive = fs::read_to_string(shop.project.at("archive.jsonl")).unwrap();
    shop.project.write("forged.jsonl", archive.replace("archived-words", "replaced-words"));
    assert_eq!(shop.run(&["log", "--verify", "--archive", "../forged.jsonl"], "").code, 1);

    let rejected = json!({"run": "rejected", "tool": "pay", "actor": "boss", "rule": "tools.pay",
                          "reason": "not this customer", "action": "<string>", "digest": "<string>"});
    assert_matches(&rejected, &shop.receipts("rejected", "rejected")[0]);
}

fn an_archived_run_stays_ended_and_its_business_key_taken(store: Store) {
    let shop = Shop::open(store);
    let mut engine = shop.serve();
    let note = json!({"text": "archived-words"});
    assert_eq!(engine.step("old", "a", "note", note), "denied by archived");
    assert_eq!(engine.call("new", "ship", json!({"order": 1})), "replayed");
    assert_eq!(engine.result(), "parcel 1");
}

fn an_erased_run_stays_erased(store: Store) {
    let shop = Shop::open(store);
    let mut engine = shop.serve();
    for run in ["erased", "erased/child"] {
        let note = json!({"text": "erased-words"});
        assert_eq!(engine.step(run, "a", "note", note), "denied by erased");
        assert!(!shop.run(&["log", run, "--json"], "").out.contains("erased-words"));
    }
    // The business key still prevents a second effect, although its result is gone.
    assert_eq!(engine.call("new", "ship", json!({"order": 5, "to": "erased-words"})), "no_result");
}

fn a_released_run_can_be_erased(store: Store) {
    let shop = Shop::open(store);
    assert!(shop.run(&["log", "kept", "--json"], "").out.contains("kept-words"));
    assert_eq!(shop.as_boss(&["erase", "kept"])["actions"], 1);
    assert_eq!(shop.run(&["erase", "pending"], "").code, 1, "an action still waits");

    // This run has children, checkpoints, notes and a stored output.
    shop.as_boss(&["cancel", "team"]);
    shop.as_boss(&["erase", "team"]);
    assert_chain_holds(&shop, &["../archive.jsonl"]);

    let stored = everything_stored(&shop);
    assert!(stored.contains("parcel 7"), "what was not erased is found");
    for text in ["kept-words", "noted by the cashier", "of the books", "The till is right."] {
        assert!(!stored.contains(text), "{text} is still stored");
    }
}

/// An archive holds each record as today's code reads and writes it. So a field that the code has
/// dropped or renamed shows here, even if no decision depends on it.
fn archiving_again_keeps_every_field_of_an_action(store: Store) {
    let shop = Shop::restore(store);
    let released = parse(shop.sql("SELECT record FROM actions"));
    shop.as_boss(&["archive", "--older-than", "0s", "../second.jsonl"]);
    assert_chain_holds(&shop, &["../archive.jsonl", "../second.jsonl"]);

    let second = fs::read_to_string(shop.project.at("second.jsonl")).unwrap();
    let lines = parse(second.lines());
    let archived: Vec<_> = lines.iter().filter_map(|line| line.get("action")).cloned().collect();
    let mut compared = Vec::new();
    for action in &archived {
        let record = released.iter().find(|record| record["id"] == action["record"]["id"]).unwrap();
        assert_matches(record, &in_form_of_version_1(&action["record"]));
        compared.extend(record.as_object().unwrap().keys());
    }
    let optional = "approver_role asks dispatched edited erased expires grants malformed needs \
                    reads reserved secret stuck verifies";
    for field in optional.split(' ') {
        assert!(compared.iter().any(|name| *name == field), "no archived action has `{field}`");
    }
    let approval =
        json!({"approver": {"name": "boss"}, "exact": "<string>", "rules": ["tools.pay"]});
    let edited = json!({"state": "succeeded", "call": "<string>", "edit": "<string>",
                        "result": "\"paid 9\"", "approval": approval});
    assert_matches(&json!([edited, "..."]), &archived.into());

    // What waits was not archived, and still goes on.
    shop.as_boss(&["unpause"]);
    assert_eq!(shop.serve().step("approved", "a", "wire", json!({"cents": 60})), "ran");
}

/// Since version 2, what budgets and pins store about an action is in `guard_data`, as JSON text.
fn in_form_of_version_1(record: &Value) -> Value {
    let mut record = record.clone();
    let data = record["guard_data"].take();
    let of_guard = |name: &str| parse(data[name].as_str()).pop();
    if let Some(Value::Array(reserved)) = of_guard("budgets") {
        let old_form = |entry: Value| {
            json!({"holder": format!("budget {}", entry["section"].as_str().unwrap()),
                   "account": entry["account"], "part": entry["bucket"], "amount": entry["amount"]})
        };
        record["reserved"] = reserved.into_iter().map(old_form).collect();
    }
    if let Some(verifies) = of_guard("pins") {
        record["verifies"] = verifies;
    }
    record
}

/// Verifies the chain against both heads that the release printed: the archive's and the journal's.
#[track_caller]
fn assert_chain_holds(shop: &Shop, archives: &[&str]) {
    let heads: Value =
        serde_json::from_slice(&fs::read(shop.frozen("heads.json")).unwrap()).unwrap();
    for head in [&heads["archive"], &heads["journal"]] {
        let mut args = vec!["log", "--verify", "--head", head.as_str().unwrap()];
        args.extend(archives.iter().flat_map(|archive| ["--archive", archive]));
        shop.json(&args);
    }
}

/// The whole journal as text, read without `harness` and whatever its tables are.
fn everything_stored(shop: &Shop) -> String {
    let bytes = match shop.store {
        Store::Sqlite => {
            let log = fs::read(format!("{}-wal", shop.journal)).unwrap_or_default();
            [fs::read(&shop.journal).unwrap(), log].concat()
        }
        Store::Postgres => {
            let mut dump = std::process::Command::new("pg_dump");
            // Packed rows would otherwise be dumped in hex.
            dump.env("PGOPTIONS", "-c bytea_output=escape")
                .arg(&shop.journal)
                .output()
                .unwrap()
                .stdout
        }
    };
    String::from_utf8_lossy(&bytes).into_owned()
}

fn parse(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Value> {
    lines.into_iter().map(|line| serde_json::from_str(line.as_ref()).unwrap()).collect()
}
