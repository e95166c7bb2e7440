//! The limits on bodies, connections and requests, and bodies that are not what they should be.

use std::io::{Read, Write};
use std::net::TcpStream;

use reqwest::Method;
use serde_json::json;

use super::{Server, Team, call, eventually, of};

/// Sends these bytes, and returns the status line of the reply. It is empty if the connection is closed first.
fn status_line(stream: &mut TcpStream, request: &str) -> String {
    let mut line = [0; 12];
    let read = stream.write_all(request.as_bytes()).and_then(|()| stream.read_exact(&mut line));
    read.map_or(String::new(), |()| String::from_utf8_lossy(&line).into())
}

fn connect(server: &Server) -> TcpStream {
    TcpStream::connect(server.url.trim_start_matches("http://")).unwrap()
}

#[test]
fn a_body_past_the_limit_or_without_a_token_is_refused_before_it_is_sent() {
    let team = Team::new("limits.body_bytes = 2048");
    let server = team.start();
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    let head = |path, token: &str, length| {
        format!(
            "POST {path} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {token}\r\n{length}\r\n\r\n"
        )
    };
    for (path, token, status) in
        [("/v1/call", &*agent, 413), ("/api/answer", &ada, 413), ("/v1/call", "wrong", 401)]
    {
        assert_eq!(
            status_line(&mut connect(&server), &head(path, token, "content-length: 2049")),
            format!("HTTP/1.1 {status}")
        );
    }
    let chunked =
        head("/v1/call", &agent, "transfer-encoding: chunked") + "1000\r\n" + &" ".repeat(4096);
    assert_eq!(status_line(&mut connect(&server), &chunked), "HTTP/1.1 413");
    let at_the_limit = format!("{:2048}", call("look", json!({})).to_string());
    assert_eq!(
        Server::send(server.request(Method::POST, "/v1/call", Some(&agent)).body(at_the_limit)).0,
        200
    );
}

#[test]
fn one_token_over_its_rate_holds_up_no_other_and_can_still_report_its_result() {
    let team = Team::new("limits.requests_per_second = 2");
    let server = team.start();
    let (noisy, quiet) = (team.token("noisy --as agent"), team.token("quiet --as agent"));
    let go = server.call(&noisy, "pay", json!({}));
    let hello = || {
        server
            .request(Method::POST, "/v1/hello", Some(&noisy))
            .body(r#"{"version": 1}"#)
            .send()
            .unwrap()
    };
    let refused = eventually(|| Some(hello()).filter(|response| response.status() == 429));
    assert_eq!(refused.headers()["retry-after"], "1");
    assert_eq!(server.ok(&noisy, "finish", of(&go, json!({"result": 1})))["result"], 1);
    server.ok(&quiet, "hello", json!({"version": 1}));
    eventually(|| (hello().status() == 200).then_some(()));
}

#[test]
fn a_token_has_only_so_many_requests_at_once_and_calls_that_wait_count_apart() {
    let team = Team::new("limits.requests_at_once = 1");
    let server = team.start();
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    let wait_for = |order: usize| {
        let mut waiting = call("refund", json!({"order": order}));
        waiting["wait_ms"] = 45_000.into();
        server.ok(&agent, "call", waiting)["stopped"]["kind"].clone()
    };
    std::thread::scope(|scope| {
        let waiters = [1, 2, 3, 4].map(|order| {
            let waiter = scope.spawn(move || wait_for(order));
            eventually(|| server.ok(&ada, "pending", json!({})).get(order - 1).cloned());
            waiter
        });
        assert_eq!(wait_for(5), "pending");
        assert!(server.call(&agent, "look", json!({}))["attempt"].is_string());

        let mut unfinished = connect(&server);
        let head =
            format!("POST /v1/hello HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {agent}\r\n");
        assert_eq!(
            status_line(
                &mut unfinished,
                &(head + "expect: 100-continue\r\ncontent-length: 9\r\n\r\n")
            ),
            "HTTP/1.1 100"
        );
        assert_eq!(server.post(&agent, "call", call("look", json!({}))).0, 429);
        server.ok(&agent, "cancel", json!({"run": {"name": "r"}}));
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), ["cancelled"; 4]);
    });
}

#[test]
fn a_connection_past_the_limit_is_closed_at_once() {
    let team = Team::new("limits.connections = 2");
    let server = team.start();
    let health = "GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n";
    let mut open = [connect(&server), connect(&server)];
    assert!(open.iter_mut().all(|stream| status_line(stream, health) == "HTTP/1.1 200"));
    assert_eq!(status_line(&mut connect(&server), health), "");
    drop(open);
    eventually(|| (status_line(&mut connect(&server), health) == "HTTP/1.1 200").then_some(()));
}

#[test]
fn a_bad_body_is_told_what_is_wrong_and_where() {
    let team = Team::new("");
    let server = team.start();
    let agent = team.token("bot --as agent");
    let send = |body: &[u8]| {
        Server::send(server.request(Method::POST, "/v1/call", Some(&agent)).body(body.to_vec()))
    };
    let deep = format!(r#"{{"schema": {}}}"#, "[".repeat(100_000));
    for (body, message) in [
        (&b""[..], "this op needs `run`"),
        (b"[1]", "must be a JSON object"),
        (b"{\"run\": {\"name\": 7}}", "run.name"),
        (b"{\"colour\": 1}", "unknown field `colour`"),
        (b"{\"op\": \"approve\"}", "as the route says"),
        (b"{\"text\": \"\xff\"}", "line 1"),
        (deep.as_bytes(), "recursion limit"),
    ] {
        let (status, reply) = send(body);
        assert!(
            status == 400 && reply["error"]["message"].as_str().unwrap().contains(message),
            "{reply}"
        );
    }
    let saved = format!("\u{feff}{:#}\r\n\r\n", call("look", json!({}))).replace('\n', "\r\n");
    assert!(send(saved.as_bytes()).1["go"].is_object());
    assert_eq!(server.post(&agent, "teleport", json!({})).0, 404);
}
