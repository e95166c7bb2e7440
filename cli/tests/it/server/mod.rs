//! `harness serve --listen`, as real processes on loopback. Other people's tools test it in `.ci/server`.

mod access;
mod answers;
mod calls;
mod commands;
mod hooks;
mod limits;
mod mcp;
mod metrics;
mod start;
mod webhooks;

use std::io::{BufRead, BufReader};
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{Method, redirect};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{Project, Ran, feed};

const POLICY: &str = r#"version = 1
approvals.barrier = "per-action"
servers."{name}" = ["true"]
[tools]
pay = {}
look = { effect = "read" }
refund = { decision = "ask", secret = "card", mask = "emails" }
wire = { decision = "ask", approver = "manager" }
close_account = { approvals = 2 }
drop_table = { decision = "deny" }
"#;

/// A project with a journal, in which servers are started and tokens are made.
pub(crate) struct Team {
    project: Project,
    journal: String,
}

/// A running server. It is killed when this is dropped.
pub(crate) struct Server {
    process: Child,
    url: String,
    client: Client,
}

impl Team {
    fn new(config: &str) -> Self {
        Self::with_policy(POLICY, config)
    }

    fn with_policy(policy: &str, config: &str) -> Self {
        let project = Project::new(Some(policy));
        project.write("project/server.toml", format!("version = 1\n{config}"));
        Self { journal: project.at("journal.db").display().to_string(), project }
    }

    pub(crate) fn on_postgres(url: String) -> Self {
        Self { journal: url, ..Self::new("") }
    }

    pub(crate) fn start(&self) -> Server {
        self.start_with(&[])
    }

    fn start_with(&self, variables: &[(&str, &str)]) -> Server {
        let args = [
            "--json",
            "--journal",
            &self.journal,
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--config",
            "server.toml",
        ];
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.project.at("server.log"))
            .unwrap();
        let mut process = self
            .project
            .command(&args)
            .envs(variables.iter().copied())
            .stderr(Stdio::from(log))
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let greeting: Value =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("{}", self.log()));
        let client =
            Client::builder().no_proxy().tls_certs_only([]).redirect(redirect::Policy::none());
        let client = client.timeout(Duration::from_secs(90)).build().unwrap();
        Server { process, url: greeting["url"].as_str().unwrap().into(), client }
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.project.at("server.log")).unwrap()
    }

    /// Runs a command on the journal itself, as its owner would. The words are separated by spaces.
    pub(crate) fn owner(&self, words: &str) -> Ran {
        self.project.run(
            &Vec::from_iter(["--journal", &self.journal].into_iter().chain(words.split(' '))),
            "",
        )
    }

    /// Makes a token. `words` follow `token create`.
    #[track_caller]
    pub(crate) fn token(&self, words: &str) -> String {
        let made = self.owner(&format!("token create {words}"));
        assert_eq!((made.code, made.out.lines().count(), made.err.as_str()), (0, 1, ""));
        made.out.trim().into()
    }

    /// The events of an action's receipts, which are the witness of what the server has done.
    fn events_of(&self, action: &Value) -> String {
        let receipts = self.owner("log --json").answers();
        let own = receipts.iter().filter(|receipt| receipt["action"] == *action);
        Vec::from_iter(own.map(|receipt| receipt["event"].as_str().unwrap())).join(" ")
    }

    /// Runs a command through the server, in a home folder that has no journal.
    fn through(&self, server: &Server, token: &str, args: &[&str], input: &str) -> Ran {
        let mut command = self.project.command(args);
        feed(
            command.env("HARNESS_SERVER", &server.url).env("HARNESS_TOKEN", token).spawn().unwrap(),
            input.as_bytes(),
        )
    }
}

impl Server {
    fn request(&self, method: Method, path: &str, token: Option<&str>) -> RequestBuilder {
        token.into_iter().fold(
            self.client.request(method, format!("{}{path}", self.url)),
            RequestBuilder::bearer_auth,
        )
    }

    /// The status and the body of the reply. A body that is no JSON comes as a string.
    fn send(request: RequestBuilder) -> (u16, Value) {
        let response = request.send().unwrap();
        let (status, text) = (response.status().as_u16(), response.text().unwrap());
        (status, serde_json::from_str(&text).unwrap_or(text.into()))
    }

    fn get(&self, path: &str, token: Option<&str>) -> (u16, Value) {
        Self::send(self.request(Method::GET, path, token))
    }

    fn post(&self, token: &str, op: &str, body: Value) -> (u16, Value) {
        Self::send(
            self.request(Method::POST, &format!("/v1/{op}"), Some(token)).body(body.to_string()),
        )
    }

    /// The `ok` or the `go` of an op that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, token: &str, op: &str, body: Value) -> Value {
        let (status, reply) = self.post(token, op, body);
        assert_eq!(status, 200, "{reply}");
        reply.get("go").unwrap_or(&reply["ok"]).clone()
    }

    #[track_caller]
    pub(crate) fn call(&self, token: &str, tool: &str, args: Value) -> Value {
        self.ok(token, "call", call(tool, args))
    }

    /// Sends a call that must ask, and returns its action's id.
    #[track_caller]
    fn ask(&self, token: &str, tool: &str, args: Value) -> Value {
        let reply = self.call(token, tool, args);
        assert_eq!(reply["stopped"]["kind"], "pending", "{reply}");
        reply["stopped"]["action"].clone()
    }

    fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    fn wait(mut self) -> ExitStatus {
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn call(tool: &str, args: Value) -> Value {
    json!({"run": {"name": "r"}, "call": {"name": tool, "args": args}, "client": "one"})
}

/// The keys that name the attempt of this `go`, with `more`.
pub(crate) fn of(go: &Value, mut more: Value) -> Value {
    assert!(go["attempt"].is_string(), "{go}");
    (more["action"], more["attempt"]) = (go["action"].clone(), go["attempt"].clone());
    more
}

/// Asks until there is an answer. A server's own work announces nothing that a test could wait on.
#[track_caller]
fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let end = Instant::now() + Duration::from_secs(60);
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(Instant::now() < end, "it never happened"),
        }
        std::thread::sleep(Duration::from_millis(25));
    }
}
