//! `harness serve`, driven through its stdio as a client in another language would.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout};

use serde_json::{Value, json};

use crate::Project;

const POLICY: &str = "version = 1\n[tools]\nnote = {}\nship.key = 'order'\npay.decision = 'ask'";

struct Client(Child, BufReader<ChildStdout>);

impl Client {
    fn new(project: &Project) -> Self {
        let mut engine = project.command(&["serve"]).spawn().unwrap();
        let output = BufReader::new(engine.stdout.take().unwrap());
        Self(engine, output)
    }

    fn ask(&mut self, line: impl ToString) -> Value {
        writeln!(self.0.stdin.as_ref().unwrap(), "{}", line.to_string()).unwrap();
        let mut reply = String::new();
        self.1.read_line(&mut reply).unwrap();
        serde_json::from_str(&reply).unwrap()
    }

    fn call(&mut self, id: u64, call: Value) -> Value {
        self.ask(json!({"id": id, "op": "call", "run": {"name": "r"}, "call": call}))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

#[test]
fn calls_overlap_and_a_client_that_leaves_keeps_only_what_could_have_had_an_effect_in_doubt() {
    let project = Project::new(Some(POLICY));
    let mut client = Client::new(&project);
    let note =
        |n: u64| json!({"name": "note", "args": {"n": n}, "step": n.to_string(), "fenced": n > 2});
    for n in 1..=4 {
        assert_eq!(client.call(n, note(n))["go"]["args"]["n"], n);
    }
    assert_eq!(client.ask(json!({"id": 5, "op": "commit", "of": 4})), json!({"id": 5, "ok": {}}));
    let done = client.ask(json!({"id": 6, "op": "finish", "of": 2, "result": u64::MAX}));
    assert_eq!((&done["id"], &done["ok"]["replayed"]), (&json!(2), &json!(false)));
    drop(client);

    let mut client = Client::new(&project);
    let again = [1, 2, 3, 4].map(|n| client.call(n, note(n)));
    assert_eq!([&again[0], &again[3]].map(|reply| &reply["ok"]["stopped"]["kind"]), ["unknown"; 2]);
    assert!(again[1]["ok"]["result"] == u64::MAX && again[2]["go"].is_object(), "{again:?}");
}

#[test]
fn a_call_that_may_be_an_unknown_one_in_other_words_asks() {
    let project = Project::new(Some(POLICY));
    let mut client = Client::new(&project);
    let mut lose_the_reply = |id: u64, call| {
        assert!(client.call(id, call)["go"].is_object());
        client.ask(json!({"id": id + 1, "op": "finish", "of": id, "unknown": "no reply"}));
    };
    lose_the_reply(1, json!({"name": "note", "args": {"text": "paid"}}));
    lose_the_reply(3, json!({"name": "ship", "args": {"order": 1}}));

    let reworded = json!({"name": "note", "args": {"text": "it is paid"}});
    let stopped = client.call(5, reworded.clone())["ok"]["stopped"].take();
    assert_eq!([&stopped["kind"], &stopped["rule"]], ["pending", "unknown-outcome"]);
    client.ask(json!({"id": 6, "op": "approve", "action": stopped["action"]}));
    assert!(client.call(7, reworded)["go"].is_object());

    // Another business key, or another run, is other work.
    assert!(client.call(8, json!({"name": "ship", "args": {"order": 2}}))["go"].is_object());
    let note = json!({"name": "note", "args": {"text": "another ticket"}});
    let elsewhere = client.ask(json!({"id": 9, "op": "call", "run": {"name": "s"}, "call": note}));
    assert!(elsewhere["go"].is_object(), "{elsewhere}");
}

#[test]
fn the_inbox_adds_an_error_that_keeps_a_key_to_what_is_pending() {
    let project = Project::new(Some(POLICY));
    let mut client = Client::new(&project);
    for (id, tool) in [(1, "ship"), (3, "note")] {
        assert!(client.call(id, json!({"name": tool, "args": {"order": 1}}))["go"].is_object());
        client.ask(json!({"id": id + 1, "op": "finish", "of": id, "error": "no stock"}));
    }
    client.call(5, json!({"name": "pay", "args": {}}));
    let listed = |client: &mut Client, op| {
        let reply = client.ask(json!({"id": 6, "op": op}));
        let mut tools: Vec<_> = reply["ok"].as_array().unwrap().clone();
        tools.sort_by_key(|entry| entry["tool"].to_string());
        tools
    };
    let (pending, inbox) = (listed(&mut client, "pending"), listed(&mut client, "inbox"));
    assert!(pending.len() == 1 && inbox.len() == 2 && inbox[0] == pending[0], "{inbox:?}");
    assert_eq!([&inbox[1]["tool"], &inbox[1]["state"]], ["ship", "errored"]);
    client.ask(json!({"id": 7, "op": "resolve", "action": inbox[1]["id"], "finding": "absent"}));
    assert_eq!(listed(&mut client, "inbox"), pending);
}

#[test]
fn a_step_stays_its_action_when_that_has_freed_its_business_key() {
    let project = Project::new(Some(POLICY));
    let mut client = Client::new(&project);
    let ship = |step| json!({"name": "ship", "args": {"order": 1}, "step": step});
    let mut child = ship("b");
    child["parent"] = 0.into();
    let calls = json!([{"name": "pay", "args": {}, "step": "a"}, child]);
    let placed = client.ask(json!({"id": 1, "op": "submit", "run": {"name": "r"}, "calls": calls}))
        ["ok"]
        .take();
    assert_eq!([&placed[0]["state"], &placed[1]["state"]], ["pending", "held"]);
    let stale = client
        .ask(json!({"id": 2, "op": "approve", "action": placed[0]["id"], "revision": "other"}));
    assert_eq!(stale["error"]["kind"], "refused");
    client.ask(json!({"id": 3, "op": "reject", "action": placed[0]["id"]}));
    assert_eq!(client.call(4, ship("b"))["ok"]["stopped"]["kind"], "rejected");
    assert!(client.call(5, ship("c"))["go"].is_object());
}

#[test]
fn a_step_is_registered_by_a_call_in_its_own_run_and_not_by_asking_about_it() {
    let project = Project::new(Some("version = 1\ndefault = 'ask'"));
    let mut engine = Client::new(&project);
    engine.call(1, json!({"name": "pay", "args": {}, "step": "plain"}));
    engine.call(2, json!({"name": "pay", "args": {"n": 1}, "step": "keyed", "key": "order-7"}));
    let mut ask = |run: &str| {
        let steps = ["plain", "keyed", "forged"];
        engine.ask(json!({"id": 3, "op": "registered", "run": {"name": run}, "steps": steps}))["ok"]
            .take()
    };
    assert_eq!([ask("r"), ask("r")], [json!([true, true, false]), json!([true, true, false])]);
    assert_eq!(ask("another"), json!([false, false, false]));
}

#[test]
fn each_bad_request_gets_an_error_and_the_next_one_an_answer() {
    let project = Project::new(Some(POLICY));
    let mut client = Client::new(&project);
    let bad = [
        ("nonsense", Value::Null),
        (r#"{"id": 1, "op": "launch"}"#, json!(1)),
        (r#"{"id": 2, "op": "call"}"#, json!(2)),
        (r#"{"id": 3, "op": "pending", "extra": 1}"#, json!(3)),
        (r#"{"id": 4, "op": "hello", "version": 2}"#, json!(4)),
        (r#"{"id": 5, "op": "commit", "of": 99}"#, json!(5)),
    ];
    for (line, id) in bad {
        let reply = client.ask(line);
        assert!(reply["id"] == id && reply["error"]["message"].is_string(), "{reply}");
    }
    let twice = r#"{"id": 6, "op": "call", "run": {"name": "r"}, "call": {"name": "note", "args": {"a": 1, "a": 2}}}"#;
    assert_eq!(client.ask(twice)["ok"]["stopped"]["kind"], "malformed");
    assert_eq!(
        client.ask("\u{feff}{\"id\": 7, \"op\": \"hello\", \"version\": 1}\r\n")["ok"]["version"],
        1
    );
}
