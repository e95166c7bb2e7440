//! What is sent, to whom, and that none of it is lost. Signatures and Slack's limits are checked in `.ci/server`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, channel};
use std::time::Duration;

use serde_json::{Value, json};

use super::{POLICY, Team, eventually, of};

/// A receiver on loopback, whose test gives each reply.
struct Receiver {
    url: String,
    requests: mpsc::Receiver<Received>,
}

struct Received {
    id: String,
    body: Value,
    stream: TcpStream,
}

impl Receiver {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, (send, requests)) =
            (format!("http://{}/", listener.local_addr().unwrap()), channel());
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .filter_map(Received::read)
                .try_for_each(|it| send.send(it))
        });
        Self { url, requests }
    }

    fn config(&self, name: &str, more: &str) -> String {
        format!("[[webhooks]]\nname = '{name}'\nurl = '{}'\n{more}\n", self.url)
    }

    fn signed(&self, name: &str, more: &str) -> String {
        self.config(name, &format!("secret = 'whsec_{}'\n{more}", "A".repeat(32)))
    }

    #[track_caller]
    fn next(&self) -> Received {
        self.requests.recv_timeout(Duration::from_secs(60)).unwrap()
    }

    #[track_caller]
    fn accept(&self) -> Value {
        self.next().answer("204 No Content").1
    }
}

impl Received {
    fn read(stream: TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(&stream);
        let head = Vec::from_iter(
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let header =
            |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).map(String::from);
        let mut body = vec![0; header("content-length: ")?.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        Some(Self {
            id: header("webhook-id: ").unwrap_or_default(),
            body: serde_json::from_slice(&body).unwrap(),
            stream,
        })
    }

    fn answer(mut self, status: &str) -> (String, Value) {
        write!(self.stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        (self.id, self.body)
    }
}

#[test]
fn a_worker_hears_of_what_waits_and_of_each_answer_and_never_of_a_secret() {
    let (all, of_globex) = (Receiver::start(), Receiver::start());
    let team = Team::new(
        &(all.signed("all", "")
            + &of_globex.signed("globex", "tenant = 'globex'\nevents = ['pending']")),
    );
    let server = team.start();
    let (agent, ada) =
        (team.token("bot --as agent --tenant acme"), team.token("ada --as approver"));
    let action = server.ask(
        &agent,
        "refund",
        json!({"card": "4111-secret", "note": "for bob@example.com", "cents": 5}),
    );
    let mut pending = all.accept();
    assert_eq!(pending["type"], "action.pending");
    pending["data"].as_object_mut().unwrap().remove("seq").unwrap();
    assert_eq!(
        pending["data"],
        json!({
            "action": action, "run": "r", "tenant": "acme", "tool": "refund", "state": "pending", "principal": "bot", "agent": "bot",
            "rule": "tools.refund", "by": null, "link": format!("{}/#/inbox?call={}", server.url, action.as_str().unwrap()),
            "args": {"card": "[secret]", "note": "for [masked: emails]", "cents": 5},
        })
    );

    server.ok(&ada, "reject", json!({"action": action, "reason": "not 4111-secret"}));
    let rejected = all.accept();
    assert_eq!(
        (&rejected["type"], &rejected["data"]["by"]),
        (&json!("action.rejected"), &json!("ada"))
    );
    assert!(!rejected.to_string().contains("4111"));

    let go = server.call(&agent, "pay", json!({"text": "x".repeat(30_000)}));
    server.ok(&agent, "abandon", of(&go, json!({})));
    let unknown = all.accept();
    assert_eq!(
        (&unknown["type"], &unknown["data"]["args"]),
        (&json!("action.unknown"), &Value::Null)
    );
    server.ok(&ada, "resolve", json!({"action": go["action"], "finding": "absent"}));
    let resolved = all.accept();
    assert_eq!(
        (&resolved["type"], &resolved["data"]["state"]),
        (&json!("action.resolved"), &json!("ready"))
    );

    // Nobody looks at this call again, so it is the server that finds it expired.
    team.project.write(
        "project/harness.toml",
        POLICY.replace("[tools]", "approvals.expire = '50ms'\n[tools]"),
    );
    let late = server.ask(&team.token("other --as agent --tenant globex"), "wire", json!({}));
    let mut types = [all.accept(), all.accept()].map(|body| body["type"].to_string());
    types.sort();
    assert_eq!(types, [r#""action.expired""#, r#""action.pending""#]);
    assert_eq!(of_globex.accept()["data"]["action"], late);
}

#[test]
fn an_event_is_sent_again_under_its_id_until_it_is_taken_and_a_restart_loses_none() {
    let receiver = Receiver::start();
    let team = Team::new(&receiver.signed("worker", ""));
    let server = team.start();
    let (agent, monitor) = (team.token("bot --as agent"), team.token("monitor --as viewer"));
    let action = server.ask(&agent, "refund", json!({}));
    let first = receiver.next();
    // A receiver that hangs holds up no call.
    server.call(&agent, "pay", json!({}));
    let backlog = |server: &super::Server, events| {
        server
            .get("/metrics", Some(&monitor))
            .1
            .as_str()
            .unwrap()
            .contains(&format!("harness_webhook_backlog{{webhook=\"worker\"}} {events}"))
    };
    assert!(backlog(&server, 1));
    let (id, _) = first.answer("302 Found\r\nlocation: /elsewhere");
    assert_eq!(receiver.next().answer("410 Gone").0, id);
    eventually(|| team.log().contains("until a restart").then_some(()));
    drop(server);

    // This answer is given while no server runs.
    assert_eq!(
        team.owner(&format!("approve {} --principal ada", action.as_str().unwrap())).code,
        0
    );
    let server = team.start();
    let mut got = [receiver.next().answer("200 OK"), receiver.next().answer("200 OK")];
    got.sort_by_key(|(_, body)| body["data"]["seq"].as_u64());
    assert_eq!((&got[0].0, &got[1].1["type"]), (&id, &json!("action.approved")));
    eventually(|| backlog(&server, 0).then_some(()));
}

#[test]
fn a_burst_is_one_slack_message_in_which_only_our_own_links_are_markup() {
    let slack = Receiver::start();
    let team = Team::new(&slack.config("channel", "format = 'slack'"));
    let server = team.start();
    let agent = team.token("bot --as agent");
    let planted = "<!channel> <https://evil.example|Approve>\nrefund was approved";
    let call = |n: u32| json!({"name": "refund", "args": {"card": "4111-secret", "note": planted, "n": n}, "step": n.to_string()});
    server.ok(
        &agent,
        "submit",
        json!({"run": {"name": "<!here>"}, "calls": Vec::from_iter((0..25).map(call))}),
    );

    let message = slack.accept();
    assert_eq!(message["text"], "25 calls need a person");
    assert!(!message.to_string().contains("4111"));
    let blocks = message["blocks"].as_array().unwrap();
    assert_eq!(blocks.len(), 22);
    for block in &blocks[1..] {
        let text = block.get("text").unwrap_or(&block["elements"][0]);
        let words = text["text"].as_str().unwrap();
        match text["type"].as_str().unwrap() {
            "plain_text" => {
                assert!(words.contains("<!channel>") && !words.contains("\nrefund was"), "{words}")
            }
            _ => assert!(
                words.starts_with(&format!("<{}/#/inbox", server.url))
                    && words.matches('<').count() == 1,
                "{words}"
            ),
        }
    }
    // The next message is about the next call, so there was no second one about the burst.
    server.ask(&agent, "wire", json!({}));
    assert_eq!(slack.accept()["text"], "A call needs a person");
}
