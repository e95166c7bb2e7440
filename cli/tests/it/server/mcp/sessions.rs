//! The clients of `/mcp/NAME` stay apart, and within their limits.

use std::thread;

use serde_json::json;

use super::bank::Bank;
use super::{Era, HttpClient, Team, handshake, team_with, text_of};

#[test]
fn two_hundred_clients_at_once_each_get_their_own_replies_in_flat_memory() {
    let bank = Bank::open(Era::Modern);
    bank.books().streams = true;
    let team = team_with(&bank, "");
    let (server, token) = (team.start(), team.token("bot --as agent"));
    let url = format!("{}/mcp/bank", server.url);
    let new = |number: usize| {
        HttpClient::sharing(server.client.clone(), &url, &token, Era::BOTH[number % 2])
    };
    let mut clients = Vec::from_iter((0..200).map(new));
    let mut kilobytes = Vec::new();
    for round in 0..6 {
        thread::scope(|scope| {
            for (number, client) in clients.iter_mut().enumerate() {
                // All of them use the same ids and the same progress token.
                scope.spawn(move || {
                    let own = json!({"client": number, "round": round, "padding": "x".repeat(20_000)});
                    let params = json!({"name": "echo", "arguments": own, "_meta": {"progressToken": "mine"}});
                    let (status, mut messages) = client.request("tools/call", params).unwrap();
                    messages.retain(|it| it["params"]["message"].as_str().is_none_or(|text| !text.starts_with("Waiting")));
                    let [progress, reply] = &messages[..] else { panic!("{status}: {messages:?}") };
                    assert_eq!(progress["params"], json!({"progressToken": "mine", "progress": 1, "message": own.to_string()}));
                    assert_eq!((&reply["id"], text_of(reply)), (&json!(client.last_id), own.to_string()));
                });
            }
        });
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id()))
            .unwrap_or_default();
        let resident = status.lines().find_map(|line| {
            line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok()
        });
        kilobytes.push(resident.unwrap_or(0usize));
    }
    println!("anonymous resident kB after each round: {kilobytes:?}");
    // To keep the three messages of each call would take 48 MB in the last four rounds.
    assert!(kilobytes[5] < kilobytes[1] + 16_000, "{kilobytes:?}");
}

#[test]
fn a_session_is_only_for_its_token_and_ends_by_request_at_the_limit_and_with_its_token() {
    let bank = Bank::open(Era::Modern);
    let team = team_with(&bank, "limits.mcp_sessions = 2");
    let (server, token) = (team.start(), team.token("bot --as agent"));
    let url = format!("{}/mcp/bank", server.url);
    let status = |mut client: HttpClient| client.request("tools/list", json!({})).unwrap().0;
    let [first, second] = [(); 2].map(|()| HttpClient::new(&url, &token, Era::Legacy));
    assert_eq!(status(HttpClient { token: team.token("other --as agent"), ..first.clone() }), 404);
    assert_eq!(status(HttpClient { url: format!("{url}?tenant=acme"), ..first.clone() }), 403);
    assert_eq!(status(HttpClient { url: format!("{url}s"), ..first.clone() }), 404);
    let third = || {
        HttpClient { session: None, ..first.clone() }.request("initialize", handshake()).unwrap().0
    };
    assert_eq!(third(), 429);

    let of_second = |request: reqwest::blocking::RequestBuilder| {
        request.bearer_auth(&token).header("Mcp-Session-Id", second.session.as_ref().unwrap())
    };
    assert_eq!(
        of_second(server.client.get(&url))
            .header("Origin", "https://evil.example")
            .send()
            .unwrap()
            .status(),
        403
    );
    let stream = of_second(server.client.get(&url)).send().unwrap();
    assert_eq!(of_second(server.client.delete(&url)).send().unwrap().status(), 200);
    assert_eq!(stream.text().unwrap().trim(), ":");
    assert_eq!([status(second), status(first.clone()), third()], [404, 200, 200]);
    team.owner("token revoke bot");
    assert_eq!(status(first), 401);
}

#[test]
fn a_person_answers_on_the_server_and_the_agents_token_can_neither_answer_nor_report() {
    let bank = Bank::open(Era::Modern);
    let team = Team::with_policy(
        &format!("version = 1\ntools.pay.decision = 'ask'\nservers.bank.url = '{}'", bank.url),
        "",
    );
    let (server, token, ada) =
        (team.start(), team.token("bot --as agent --tenant acme"), team.token("ada --as approver"));
    let mut client = HttpClient::new(&format!("{}/mcp/bank", server.url), &token, Era::Modern);
    let paying = thread::spawn(move || client.call("pay", json!({"order": 1})));
    let entry = crate::server::eventually(|| server.ok(&ada, "pending", json!({})).get(0).cloned());
    assert_eq!([&entry["tenant"], &entry["principal"]], ["acme", "bot"]);
    let action = json!({"action": entry["id"]});
    assert_eq!(
        ["approve", "find", "abandon"].map(|op| server.post(&token, op, action.clone()).0),
        [403, 404, 404]
    );
    assert_eq!(bank.payments_of(1), 0);
    server.ok(&ada, "approve", action);
    assert_eq!((paying.join().unwrap().unwrap().as_str(), bank.payments_of(1)), ("paid", 1));
    server.terminate();
    assert!(server.wait().success());
}

#[test]
fn a_stateless_client_must_name_its_run_for_a_tool_with_provenance() {
    let bank = Bank::open(Era::Modern);
    let tools =
        "tools = { pay.from.account = 'staff', echo = { effect = 'read', labels = 'untrusted' } }";
    let servers = format!("servers = {{ bank.url = '{0}', mail.url = '{0}' }}", bank.url);
    let team =
        Team::with_policy(&format!("version = 1\nsources.staff = ['ada']\n{tools}\n{servers}"), "");
    let (server, token, ada) =
        (team.start(), team.token("bot --as agent"), team.token("ada --as approver"));
    let call = |place: &str, tool, account: &str| {
        let (mut client, arguments) = (
            HttpClient::new(&format!("{}/mcp/{place}", server.url), &token, Era::Modern),
            json!({"account": account}),
        );
        thread::spawn(move || client.call(tool, arguments).unwrap())
    };
    assert!(call("bank", "pay", "ada").join().unwrap().contains("?run=NAME"));
    call("mail?run=one", "echo", "mallory").join().unwrap();
    assert_eq!(call("bank?run=two", "pay", "bob").join().unwrap(), "paid");
    let planted = call("bank?run=one", "pay", "mallory");
    let entry = crate::server::eventually(|| server.ok(&ada, "pending", json!({})).get(0).cloned());
    server.ok(&ada, "reject", json!({"action": entry["id"]}));
    assert!(planted.join().unwrap().contains("Not run"));
    assert_eq!(bank.books().ledger, [json!({"account": "bob"})]);
}

/// A stream of these log messages, and then the reply to the stateless session's request of this number.
fn logging(messages: usize, text: &str, request: u32) -> &'static str {
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": text}});
    let reply = json!({"jsonrpc": "2.0", "id": request, "result": {"content": []}});
    let body = format!("{}data: {reply}\n\n", format!("data: {log}\n\n").repeat(messages));
    format!(
        "HTTP/1.1 200 -\r\ncontent-type: text/event-stream\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .leak()
}

#[test]
fn a_client_that_stops_reading_holds_up_no_other_and_its_logs_go_to_no_other() {
    let bank = Bank::open(Era::Modern);
    let team = team_with(&bank, "");
    let (server, token) = (team.start(), team.token("bot --as agent"));
    let url = format!("{}/mcp/bank", server.url);
    let pay = |order| json!({"name": "pay", "arguments": {"order": order}, "_meta": {"io.modelcontextprotocol/logLevel": "info"}});
    let mut other = HttpClient::new(&url, &token, Era::Modern);
    bank.books().odd_response = Some(logging(1, "own", 1));
    assert_eq!(other.request("tools/call", pay(1)).unwrap().1[0]["params"]["data"], "own");

    // This is more than the sockets hold.
    bank.books().odd_response = Some(logging(200, &"x".repeat(60_000), 2));
    let unread =
        server.client.post(&url).bearer_auth(&token).header("MCP-Protocol-Version", "2026-07-28");
    let unread = unread.header("Mcp-Method", "tools/call").header("Mcp-Name", "pay");
    let unread =
        unread.body(Era::Modern.request(1, "tools/call", pay(2)).to_string()).send().unwrap();
    crate::server::eventually(|| {
        (team.owner("log").out.matches("succeeded").count() == 2).then_some(())
    });
    assert_eq!(other.call("pay", json!({"order": 3})).unwrap(), "paid");

    // The server may go on with the call of a client that has left.
    drop(unread);
    crate::server::eventually(|| {
        bank.books().odd_response = Some(logging(1, "whose?", other.last_id + 2));
        (other.request("tools/call", pay(other.last_id + 10)).unwrap().1.len() == 1).then_some(())
    });
}
