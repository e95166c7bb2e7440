//! However a connection breaks during a payment, and however often the client repeats it, the ledger has it once at most.

use serde_json::json;

use super::bank::Bank;
use super::cutter::{Cut, Cutter};
use super::{Era, HttpClient, LocalClient, TOOLS, team_with, waiting};
use crate::Project;

const BUSY: &str = "HTTP/1.1 429 -\r\ncontent-length: 0\r\n\r\n";

#[test]
fn without_the_proxy_a_client_that_repeats_a_lost_payment_pays_twice() {
    let bank = Bank::open(Era::Modern);
    let cutter = Cutter::before(&bank.url);
    let mut client = HttpClient::new(&cutter.url, "none", Era::Modern);
    cutter.arm(Cut::InResponse(60));
    assert_eq!(
        [(); 2].map(|()| client.call("pay", json!({"order": 1}))),
        [None, Some("paid".into())]
    );
    assert_eq!(bank.payments_of(1), 2);
}

#[test]
fn a_cut_between_the_proxy_and_the_server_leaves_the_payment_unknown_and_never_sent_again() {
    for (client_era, server_era) in
        Era::BOTH.into_iter().flat_map(|one| Era::BOTH.map(|other| (one, other)))
    {
        let (project, bank) = (Project::new(Some(TOOLS)), Bank::open(server_era));
        bank.books().streams = client_era == server_era;
        let cutter = Cutter::before(&bank.url);
        let mut client = LocalClient::new(&project, &cutter.url, client_era);
        for (order, cut) in Cut::every_stage().enumerate() {
            let case = format!("{client_era:?} to {server_era:?}, {cut:?}");
            cutter.arm(cut);
            for _ in 0..3 {
                let reply = client.call("pay", json!({"order": order}));
                assert!(reply.contains("unknown"), "{case}: {reply}");
            }
            let has_arrived = !matches!(cut, Cut::InRequest(_));
            crate::server::eventually(|| {
                (bank.payments_of(order) == usize::from(has_arrived)).then_some(())
            });
            // What a person finds out settles it, in both directions.
            let finding = if has_arrived { "committed" } else { "absent" };
            assert_eq!(
                project
                    .run(&["resolve", waiting(&project)[0]["id"].as_str().unwrap(), finding], "")
                    .code,
                0
            );
            client.call("pay", json!({"order": order}));
            assert_eq!(bank.payments_of(order), 1, "{case}");
        }
    }
}

#[test]
fn a_cut_between_a_client_and_the_teams_server_pays_once_and_a_repeat_on_purpose_pays_again() {
    let bank = Bank::open(Era::Modern);
    let team = team_with(&bank, "");
    let (server, token) = (team.start(), team.token("bot --as agent"));
    let cutter = Cutter::before(&format!("{}/mcp/bank", server.url));
    for (order, (era, cut)) in Era::BOTH
        .into_iter()
        .flat_map(|era| Cut::every_stage().map(move |cut| (era, cut)))
        .enumerate()
    {
        let mut client = HttpClient::new(&cutter.url, &token, era);
        cutter.arm(cut);
        assert_eq!(client.call("pay", json!({"order": order})), None);
        // It may come back in a new session, and while its first call is still being decided.
        let mut client = HttpClient::new(&cutter.url, &token, era);
        let reply = crate::server::eventually(|| {
            client.call("pay", json!({"order": order})).filter(|it| it.ends_with("paid"))
        });
        assert_eq!(bank.payments_of(order), 1, "{era:?}, {cut:?}: {reply}");
        assert!(!matches!(cut, Cut::InResponse(_)) || reply.contains("not run again"), "{reply}");
    }
    for (order, era) in [(100, Era::Legacy), (101, Era::Modern)] {
        let mut client = HttpClient::new(&cutter.url, &token, era);
        (0..3)
            .for_each(|_| assert_eq!(client.call("pay", json!({"order": order})).unwrap(), "paid"));
        assert_eq!(bank.payments_of(order), 3);
    }
}

#[test]
fn silence_and_a_gateways_error_are_unknown_and_a_refusal_is_an_error() {
    for (response, is_unknown) in [
        ("", true),
        ("HTTP/1.1 504 -\r\ncontent-length: 0\r\n\r\n", true),
        ("HTTP/1.1 202 -\r\ncontent-length: 0\r\n\r\n", true),
        ("HTTP/1.1 200 -\r\ncontent-length: 6\r\n\r\n<html>", true),
        ("HTTP/1.1 303 -\r\nlocation: /mcp\r\ncontent-length: 0\r\n\r\n", true),
        (BUSY, false),
    ] {
        let (project, bank) = (Project::new(Some(TOOLS)), Bank::open(Era::Legacy));
        let mut client = LocalClient::of(
            &mut project.command(&["mcp", "--timeout", "2", "--url", &bank.url]),
            Era::Legacy,
        );
        bank.books().odd_response = Some(response);
        assert_eq!(
            client.call("pay", json!({"order": 1})).contains("unknown"),
            is_unknown,
            "{response}"
        );
        client.call("pay", json!({"order": 1}));
        assert_eq!(bank.payments_of(1), if is_unknown { 1 } else { 2 }, "{response}");
    }
}

#[test]
fn an_ended_session_is_begun_anew_also_if_the_first_try_at_that_fails() {
    for (order, era) in Era::BOTH.into_iter().enumerate() {
        let (project, bank) = (Project::new(Some(TOOLS)), Bank::open(Era::Legacy));
        bank.books().is_like_reference = era == Era::Modern;
        let mut client = LocalClient::new(&project, &bank.url, era);
        client.call("echo", json!({}));
        bank.books().session += 1;
        bank.books().odd_handshake = Some(BUSY);
        assert!(client.call("pay", json!({"order": order})).contains("Not run"));
        assert_eq!(
            (client.call("pay", json!({"order": order})).as_str(), bank.payments_of(order)),
            ("paid", 1)
        );
    }
}

#[test]
fn a_handshake_that_fails_once_does_not_fix_the_servers_era() {
    let (project, bank) = (Project::new(Some(TOOLS)), Bank::open(Era::Legacy));
    bank.books().odd_handshake = Some("HTTP/1.1 400 -\r\ncontent-length: 0\r\n\r\n");
    let mut client = LocalClient::new(&project, &bank.url, Era::Modern);
    assert!(client.request("tools/list", json!({}))["error"].is_object());
    assert_eq!(client.call("pay", json!({})), "paid");
}

#[test]
fn a_write_that_was_not_sent_leaves_its_key_free_and_nothing_in_doubt() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (table, era) in
        [("key = 'order', approver = 'boss'", Era::Legacy), ("on_error = 'unknown'", Era::Modern)]
    {
        let (project, bank) = (
            Project::new(Some(&format!("version = 1\ntools.pay = {{ {table} }}"))),
            Bank::open(era),
        );
        let reply = LocalClient::new(&project, &format!("http://{closed}/mcp"), era)
            .call("pay", json!({"order": 1}));
        assert!(
            reply.contains("Not run") && reply.contains("refused") && waiting(&project).is_empty(),
            "{reply}"
        );
        assert_eq!(
            LocalClient::new(&project, &bank.url, era).call("pay", json!({"order": 1})),
            "paid"
        );
    }
}

#[test]
fn an_unreadable_reply_of_a_legacy_server_ends_its_own_call_of_a_modern_client() {
    let (project, bank) = (Project::new(Some(TOOLS)), Bank::open(Era::Legacy));
    let mut client = LocalClient::new(&project, &bank.url, Era::Modern);
    let twice = r#"{"id":"harness-request-2","params":1,"params":2}"#;
    bank.books().odd_response =
        Some(format!("HTTP/1.1 200 -\r\ncontent-length: {}\r\n\r\n{twice}", twice.len()).leak());
    assert!(client.call("pay", json!({})).contains("cannot be passed on"));
}

#[test]
fn the_supervised_loop_calls_a_remote_server_and_takes_a_cut_for_an_unknown_outcome() {
    let bank = Bank::open(Era::Legacy);
    let cutter = Cutter::before(&bank.url);
    let project = Project::new(Some(&format!(
        "{TOOLS}mcp.pin_tools = true\nservers.bank.url = '{}'",
        cutter.url
    )));
    let pay = json!({"name": "pay", "args": {"order": 1}});
    project.write("project/script.jsonl", format!("{pay}\n{pay}\n\"Done.\"\n"));
    cutter.arm(Cut::InResponse(60));
    let ran = project.run(&["run", "r", "Pay it.", "--model", "script:script.jsonl"], "");
    assert_eq!(bank.payments_of(1), 1, "{ran:?}");
    assert_eq!(waiting(&project)[0]["state"], "unknown");
    assert!(ran.err.contains("only the MCP proxy keeps `mcp.pin_tools`"));
}
