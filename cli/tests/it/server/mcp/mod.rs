//! MCP over HTTP: `harness mcp --url` in front of a remote server, and `/mcp/NAME` on a team's server.
//! The official suite and clients test it in `.ci/real-mcp`.

mod bank;
mod credentials;
mod cutter;
mod lost_replies;
mod pins;
mod sessions;

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command};

use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::Team;
use crate::Project;

const TOOLS: &str = "version = 1\ntools = { pay = {}, echo.effect = 'read' }\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Era {
    Legacy,
    Modern,
}

impl Era {
    const BOTH: [Self; 2] = [Self::Legacy, Self::Modern];

    fn request(self, id: u32, method: &str, mut params: Value) -> Value {
        if self == Self::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }
}

fn handshake() -> Value {
    json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}})
}

/// The text of a tool's result, or else the whole reply.
fn text_of(reply: &Value) -> String {
    let blocks = reply["result"]["content"].as_array();
    blocks.map_or(reply.to_string(), |blocks| {
        blocks.iter().map(|it| it["text"].as_str().unwrap()).collect()
    })
}

/// A client of `harness mcp --url`. Each of its requests has a new id.
struct LocalClient {
    proxy: Child,
    replies: Lines<BufReader<ChildStdout>>,
    era: Era,
    last_id: u32,
}

impl LocalClient {
    fn new(project: &Project, url: &str, era: Era) -> Self {
        Self::of(&mut project.command(&["mcp", "--wait", "0", "--url", url]), era)
    }

    fn of(command: &mut Command, era: Era) -> Self {
        let mut proxy = command.spawn().unwrap();
        let replies = BufReader::new(proxy.stdout.take().unwrap()).lines();
        let mut client = Self { proxy, replies, era, last_id: 0 };
        if era == Era::Legacy {
            client.request("initialize", handshake());
        }
        client
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        writeln!(
            self.proxy.stdin.as_ref().unwrap(),
            "{}",
            self.era.request(self.last_id, method, params)
        )
        .unwrap();
        let mut messages =
            self.replies.by_ref().map(|line| line.unwrap().parse::<Value>().unwrap());
        messages.find(|message| message["id"] == self.last_id).unwrap()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> String {
        text_of(&self.request("tools/call", json!({"name": tool, "arguments": arguments})))
    }
}

impl Drop for LocalClient {
    fn drop(&mut self) {
        let _ = self.proxy.kill().and_then(|()| self.proxy.wait());
    }
}

/// A client over HTTP, which keeps its connection. Each of its requests has a new id.
#[derive(Clone)]
struct HttpClient {
    client: Client,
    url: String,
    token: String,
    era: Era,
    session: Option<String>,
    last_id: u32,
}

impl HttpClient {
    fn new(url: &str, token: &str, era: Era) -> Self {
        Self::sharing(
            Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            url,
            token,
            era,
        )
    }

    fn sharing(client: Client, url: &str, token: &str, era: Era) -> Self {
        let mut new =
            Self { client, url: url.into(), token: token.into(), era, session: None, last_id: 0 };
        if era == Era::Legacy {
            new.request("initialize", handshake()).unwrap();
        }
        new
    }

    /// The status, and the messages of the response. `None` if it broke off.
    fn request(&mut self, method: &str, params: Value) -> Option<(u16, Vec<Value>)> {
        self.last_id += 1;
        let mut request = self.client.post(&self.url).bearer_auth(&self.token);
        request =
            self.session.iter().fold(request, |request, id| request.header("Mcp-Session-Id", id));
        if self.era == Era::Modern {
            request =
                request.header("MCP-Protocol-Version", "2026-07-28").header("Mcp-Method", method);
            request = params["name"]
                .as_str()
                .into_iter()
                .fold(request, |request, name| request.header("Mcp-Name", name));
        }
        let response =
            request.body(self.era.request(self.last_id, method, params).to_string()).send().ok()?;
        if let Some(id) = response.headers().get("Mcp-Session-Id") {
            self.session = Some(id.to_str().unwrap().into());
        }
        let (status, text) = (response.status().as_u16(), response.text().ok()?);
        if let Ok(message) = text.parse() {
            return Some((status, vec![message]));
        }
        Some((
            status,
            text.lines()
                .filter_map(|line| line.trim_start_matches("data: ").parse().ok())
                .collect(),
        ))
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Option<String> {
        Some(text_of(
            self.request("tools/call", json!({"name": tool, "arguments": arguments}))?.1.last()?,
        ))
    }
}

fn team_with(bank: &bank::Bank, config: &str) -> Team {
    Team::with_policy(&format!("{TOOLS}servers.bank.url = '{}'", bank.url), config)
}

/// The actions that wait for a person.
fn waiting(project: &Project) -> Vec<Value> {
    project.run(&["pending", "--json"], "").answers()
}
