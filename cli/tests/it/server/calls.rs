//! A call whose tool runs on another machine: its lease, and what happens when either side dies.

use serde_json::{Value, json};

use super::{POLICY, Team, call, eventually, of};

const SHORT_LEASE: &str = "limits.lease = '300ms'";

fn fenced(tool: &str) -> Value {
    let mut body = call(tool, json!({}));
    body["call"]["fenced"] = true.into();
    body
}

#[test]
fn each_request_of_a_call_may_reach_another_server_and_may_be_sent_twice() {
    let team = Team::new("");
    let (first, second) = (team.start(), team.start());
    let agent = team.token("bot --as agent");
    let mut body = fenced("pay");
    (body["id"], body["op"], body["call"]["key"]) = (json!(7), json!("call"), json!("order-7"));
    let (_, reply) = first.post(&agent, "call", body.clone());
    assert_eq!((&reply["id"], &reply["go"]["lease_ms"]), (&json!(7), &json!(30_000)));
    let go = &reply["go"];
    drop(first);

    for _ in 0..2 {
        assert_eq!(second.ok(&agent, "commit", of(go, json!({}))), json!({}));
    }
    // Without its attempt, a second request for the token could be that of a client which has lost its claim.
    assert_eq!(
        second.ok(&agent, "commit", json!({"action": go["action"]}))["stopped"]["kind"],
        "running"
    );
    let done = json!({"result": "paid", "action": go["action"], "replayed": false, "notice": null});
    assert_eq!(second.ok(&agent, "finish", of(go, json!({"result": "paid"}))), done);
    assert_eq!(second.ok(&agent, "finish", of(go, json!({"result": "other"}))), done);
    assert_eq!(second.ok(&agent, "call", body)["replayed"], true);
    assert_eq!(team.events_of(&go["action"]), "requested claimed committing succeeded replayed");
}

#[test]
fn a_lease_that_ends_makes_a_write_unknown_and_its_late_result_settles_it() {
    let team = Team::new(SHORT_LEASE);
    let server = team.start();
    let agent = team.token("bot --as agent");
    let go = server.call(&agent, "pay", json!({"order": 7}));
    // Nobody reads the action, so it is the server that finds this out.
    eventually(|| team.events_of(&go["action"]).ends_with("unknown").then_some(()));
    assert_eq!(server.ok(&agent, "renew", of(&go, json!({})))["stopped"]["kind"], "unknown");
    assert_eq!(server.call(&agent, "pay", json!({"order": 7}))["stopped"]["kind"], "unknown");
    assert_eq!(server.call(&agent, "pay", json!({"order": "7"}))["stopped"]["kind"], "pending");

    assert_eq!(server.ok(&agent, "finish", of(&go, json!({"result": "paid"})))["result"], "paid");
    assert_eq!(server.call(&agent, "pay", json!({"order": 7}))["replayed"], true);
}

#[test]
fn an_ended_lease_is_listed_although_no_server_runs() {
    let team = Team::new(SHORT_LEASE);
    let server = team.start();
    let go = server.call(&team.token("bot --as agent"), "pay", json!({}));
    drop(server);
    let listed = eventually(|| team.owner("pending --json").answers().pop());
    assert_eq!((&listed["id"], &listed["state"]), (&go["action"], &json!("unknown")));
}

#[test]
fn a_renewed_lease_outlasts_one_that_is_not() {
    let team = Team::new("limits.lease = '3s'");
    let server = team.start();
    let agent = team.token("bot --as agent");
    let [kept, dropped] = [1, 2].map(|order| server.call(&agent, "pay", json!({"order": order})));
    eventually(|| {
        assert_eq!(server.ok(&agent, "renew", of(&kept, json!({}))), json!({"lease_ms": 3000}));
        (server.ok(&agent, "find", json!({"action": dropped["action"]}))["state"] == "unknown")
            .then_some(())
    });
    assert_eq!(server.ok(&agent, "finish", of(&kept, json!({"result": 1})))["result"], 1);
    assert_eq!(team.events_of(&kept["action"]), "requested committing succeeded");
    assert_eq!(team.owner("pending --json").answers().len(), 1);
    // Neither lease has left an entry behind, which a server would look at for ever.
    let journal = rusqlite::Connection::open(&team.journal).unwrap();
    let entries = "SELECT count(*) FROM lists WHERE action GLOB '???????????? *'";
    assert_eq!(journal.query_row(entries, [], |row| row.get(0)), Ok(0));
}

#[test]
fn a_fenced_tool_whose_lease_has_ended_gets_no_token_and_runs_again() {
    let team = Team::new(SHORT_LEASE);
    let server = team.start();
    let agent = team.token("bot --as agent");
    let lost = server.ok(&agent, "call", fenced("pay"));
    eventually(|| team.events_of(&lost["action"]).ends_with("ready").then_some(()));
    team.project.write("project/server.toml", "version = 1");
    let server = team.start();
    let again = server.ok(&agent, "call", fenced("pay"));
    assert_eq!((&again["action"], &again["key"]), (&lost["action"], &lost["key"]));

    assert_eq!(server.ok(&agent, "commit", of(&lost, json!({})))["stopped"]["kind"], "running");
    assert_eq!(
        server.ok(&agent, "finish", of(&lost, json!({"result": "stale"})))["stopped"]["kind"],
        "running"
    );
    assert_eq!(server.ok(&agent, "commit", of(&again, json!({}))), json!({}));
    assert_eq!(
        server.ok(&agent, "finish", of(&again, json!({"result": "paid"})))["result"],
        "paid"
    );
}

#[test]
fn a_client_that_starts_anew_does_not_repeat_the_write_of_its_former_self() {
    let team = Team::new("");
    let server = team.start();
    let agent = team.token("bot --as agent");
    let first = server.call(&agent, "pay", json!({}));
    for client in [json!("restarted"), Value::Null] {
        let mut again = call("pay", json!({}));
        again["client"] = client;
        assert_eq!(server.ok(&agent, "call", again)["stopped"]["kind"], "running");
    }
    // A client that knows of its first call may want a second one beside it.
    let second = server.call(&agent, "pay", json!({}));
    assert!(second["attempt"].is_string() && second["action"] != first["action"], "{second}");
}

#[test]
fn a_cancel_a_pause_and_a_timeout_each_keep_the_token_from_a_fenced_tool() {
    let team = Team::new("");
    let server = team.start();
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    let commit =
        |go: &Value| server.ok(&agent, "commit", of(go, json!({})))["stopped"]["kind"].clone();

    let mut slow = fenced("pay");
    slow["call"]["timeout_ms"] = 1.into();
    let slow = server.ok(&agent, "call", slow);
    eventually(|| team.events_of(&slow["action"]).ends_with("timed_out").then_some(()));
    assert_eq!(commit(&slow), "timed_out");

    let go = server.ok(&agent, "call", fenced("pay"));
    team.owner("pause");
    assert_eq!(commit(&go), "held");
    team.owner("unpause");
    server.ok(&ada, "cancel", json!({"run": {"name": "r"}}));
    assert_eq!(server.ok(&agent, "renew", of(&go, json!({})))["stopped"]["kind"], "cancelled");
    assert_eq!(commit(&go), "cancelled");
    assert!(!team.events_of(&go["action"]).contains("committing"));
}

#[test]
fn an_abandoned_write_is_unknown_unless_its_own_attempt_says_that_it_never_began() {
    let team = Team::new("");
    let server = team.start();
    let agent = team.token("bot --as agent");
    let [unstarted, started, unnamed] =
        [1, 2, 3].map(|order| server.call(&agent, "pay", json!({"order": order})));
    server.ok(&agent, "abandon", of(&unstarted, json!({"started": false})));
    server.ok(&agent, "abandon", of(&started, json!({})));
    server.ok(&agent, "abandon", json!({"action": unnamed["action"], "started": false}));
    let states = [unstarted, started, unnamed]
        .map(|go| server.ok(&agent, "find", json!({"action": go["action"]}))["state"].clone());
    assert_eq!(states, ["ready", "unknown", "unknown"]);
}

#[test]
fn the_guards_learn_from_a_result_that_another_server_records() {
    let policy = r#"version = 1
        [tools]
        read_page = { effect = "read", labels = "untrusted", mask = "emails" }
        contacts = { effect = "read", provides = { people = "/0" } }
        send = { from = { to = "people" }, after = "contacts" }"#;
    let team = Team::with_policy(policy, "");
    let (first, second) = (team.start(), team.start());
    let agent = team.token("bot --as agent");
    let run = |tool, result: Value| {
        second.ok(
            &agent,
            "finish",
            of(&first.call(&agent, tool, json!({})), json!({"result": result})),
        )
    };

    assert_eq!(run("read_page", json!("mail eve@evil.example"))["result"], "mail [masked: emails]");
    assert_eq!(first.call(&agent, "send", json!({"to": "bob"}))["stopped"]["kind"], "denied");
    run("contacts", json!(["bob"]));
    assert!(first.call(&agent, "send", json!({"to": "bob"}))["attempt"].is_string());
    assert_eq!(
        first.call(&agent, "send", json!({"to": "eve"}))["stopped"]["rule"],
        "tools.send.from"
    );
    assert_eq!(team.owner("replay").code, 0);
}

#[test]
fn a_broken_edit_refuses_calls_and_shows_in_the_health_check_until_it_is_mended() {
    let team = Team::new("");
    let server = team.start();
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    let (waiting, running) =
        (server.ask(&agent, "refund", json!({})), server.call(&agent, "pay", json!({})));
    assert_eq!(
        server.get("/healthz", None),
        (200, json!({"status": "ok", "policy": "ok", "journal": "ok"}))
    );

    for broken in ["version = 1\nsecret_word = ", "version = 1\npaths.deny = ['secret_word']"] {
        team.project.write("project/harness.toml", broken);
        let (status, health) = server.get("/healthz", None);
        assert!(
            status == 503
                && health["policy"] != "ok"
                && !health.to_string().contains("secret_word"),
            "{health}"
        );
        assert_eq!(server.post(&agent, "call", call("look", json!({}))).0, 503);
    }
    assert!(team.log().contains("harness.toml:2"), "{}", team.log());
    assert_eq!(server.ok(&ada, "reject", json!({"action": waiting}))["state"], "rejected");
    assert_eq!(server.ok(&agent, "finish", of(&running, json!({"result": 1})))["result"], 1);

    team.project.write("project/harness.toml", format!("mode = 'observe'\n{POLICY}"));
    assert_eq!(server.get("/healthz", None).1["policy"], "observing");
    let (_, reply) = server.post(&agent, "call", call("drop_table", json!({})));
    assert!(
        reply["go"].is_object() && reply["warning"].as_str().unwrap().starts_with("OBSERVE MODE"),
        "{reply}"
    );
}

#[test]
fn a_waiting_call_goes_on_when_another_server_takes_its_approval() {
    let team = Team::new("");
    let (first, second) = (team.start(), team.start());
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    let mut body = call("refund", json!({"cents": 900}));
    body["wait_ms"] = 45_000.into();
    std::thread::scope(|scope| {
        let go = scope.spawn(|| first.ok(&agent, "call", body));
        let entry = eventually(|| second.ok(&ada, "pending", json!({})).get(0).cloned());
        second.ok(
            &ada,
            "approve",
            json!({"action": entry["id"], "revision": entry["revision"], "args": {"cents": 500}}),
        );
        let go = go.join().unwrap();
        assert_eq!(go["args"], json!({"cents": 500}));
        assert!(
            first.ok(&agent, "finish", of(&go, json!({"result": 1})))["notice"]
                .as_str()
                .unwrap()
                .contains("500")
        );
    });
}

#[test]
fn on_sigterm_the_requests_under_way_get_their_replies() {
    use std::io::{Read, Write};

    let team = Team::new("");
    let server = team.start();
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    let go = server.call(&agent, "pay", json!({}));
    // The server answers `100 Continue` once it has begun to handle the request.
    let body = of(&go, json!({"result": "paid"})).to_string();
    let mut half_sent =
        std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let head = format!(
        "POST /v1/finish HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {agent}\r\nexpect: 100-continue\r\n"
    );
    write!(half_sent, "{head}content-length: {}\r\n\r\n", body.len()).unwrap();
    half_sent.read_exact(&mut [0; 25]).unwrap();

    let mut waiting = call("refund", json!({}));
    waiting["wait_ms"] = 45_000.into();
    std::thread::scope(|scope| {
        let reply = scope.spawn(|| server.ok(&agent, "call", waiting));
        eventually(|| server.ok(&ada, "pending", json!({})).get(0).cloned());
        server.terminate();
        assert_eq!(reply.join().unwrap()["stopped"]["kind"], "pending");
    });
    half_sent.write_all(body.as_bytes()).unwrap();
    let mut reply = String::new();
    half_sent.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert!(server.wait().success());
    assert_eq!(team.events_of(&go["action"]), "requested committing succeeded");
}

#[test]
fn a_result_that_comes_after_a_persons_finding_is_not_lost() {
    let team = Team::new("");
    let server = team.start();
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    let [right, wrong] = [1, 2].map(|order| server.call(&agent, "pay", json!({"order": order})));
    for (go, finding) in [(&right, "committed"), (&wrong, "absent")] {
        server.ok(&agent, "abandon", of(go, json!({})));
        server.ok(&ada, "resolve", json!({"action": go["action"], "finding": finding}));
    }
    assert_eq!(
        server.ok(&agent, "finish", of(&right, json!({"result": "late"})))["result"],
        "late"
    );
    assert_eq!(server.call(&agent, "pay", json!({"order": 1}))["result"], "late");

    let second = server.call(&agent, "pay", json!({"order": 2}));
    server.ok(&agent, "finish", of(&second, json!({"result": "second"})));
    assert_eq!(
        server.ok(&agent, "finish", of(&wrong, json!({"result": "first"})))["stopped"]["kind"],
        "no_result"
    );
    assert!(team.events_of(&wrong["action"]).ends_with("succeeded late_result"));
}
