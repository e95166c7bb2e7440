//! Asks a server for its tools, and drafts their `[tools]` tables for a person to check.

use std::ffi::OsString;
use std::time::Duration;

use agent_boundary::harness::visible;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::frames::{self, Frame};
use super::guard::claims_to_only_read;
use super::server::Server;
use crate::Failure;

/// A server that `npx` must first download is slow to start.
const PATIENCE: Duration = Duration::from_secs(120);

const HEADING: &str = "# Drafted from the server's own list. That a tool only reads is the server's claim, and which\n\
                       # arguments hold paths, URLs or commands is guessed from their names. Check both.\n[tools]\n";

pub(crate) fn tables(command: &[OsString]) -> Result<String, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let tools = runtime.block_on(async {
        let (server, input, output) = Server::start(command)?;
        let listed = tokio::time::timeout(
            PATIENCE,
            Session { input, output: BufReader::new(output) }.tools(),
        )
        .await;
        server.stop().await;
        let listed = listed.unwrap_or_else(|_| Err("it did not answer in two minutes".into()));
        listed.map_err(|why| Failure::Input(format!("the server did not list its tools: {why}")))
    })?;
    let mut lines: Vec<_> = tools.iter().filter_map(table).collect();
    lines.sort();
    lines.dedup_by(|a, b| a.0 == b.0);
    Ok(lines
        .into_iter()
        .fold(HEADING.into(), |text, (name, keys)| format!("{text}{name} = {{ {keys} }}\n")))
}

struct Session {
    input: Sender,
    output: BufReader<Receiver>,
}

impl Session {
    async fn tools(mut self) -> Result<Vec<Value>, String> {
        let client = json!({"name": "harness", "version": env!("CARGO_PKG_VERSION")});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        let mut params = serde_json::Map::new();
        if self.ask("initialize", hello).await.is_ok() {
            self.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
        } else {
            // The stateless revision has no handshake, and says the same in each request.
            let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
            params.insert("_meta".into(), meta);
        }
        let mut tools = Vec::new();
        loop {
            let page = self.ask("tools/list", params.clone().into()).await?;
            tools
                .extend(page.get("tools").and_then(Value::as_array).into_iter().flatten().cloned());
            let Some(cursor) = page.get("nextCursor").filter(|cursor| cursor.is_string()) else {
                return Ok(tools);
            };
            params.insert("cursor".into(), cursor.clone());
        }
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Value, String> {
        let id = json!(format!("{method} {}", params.get("cursor").unwrap_or(&Value::Null)));
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await?;
        loop {
            if let Frame::Message(_, mut reply) =
                frames::next(&mut self.output).await.ok_or("it has ended")?
                && reply.get("id") == Some(&id)
            {
                return reply.remove("result").ok_or_else(|| {
                    format!("it answered {}", reply.remove("error").unwrap_or_default())
                });
            }
        }
    }

    async fn send(&mut self, message: Value) -> Result<(), String> {
        self.input
            .write_all(format!("{message}\n").as_bytes())
            .await
            .map_err(|_| "it has ended".into())
    }
}

/// A tool's key and the keys of its table. A name that would read as a glob is left to `default`.
fn table(tool: &Value) -> Option<(String, String)> {
    let is_plain = |name: &str| {
        !name.is_empty()
            && name.trim() == name
            && visible(name) == name
            && !name.contains(['*', '?', '[', '{', '\\', '"'])
    };
    let name = tool.get("name")?.as_str().filter(|name| is_plain(name))?;
    let reads = claims_to_only_read(tool);
    let required = tool.pointer("/inputSchema/required").and_then(Value::as_array);
    let properties = tool.pointer("/inputSchema/properties").and_then(Value::as_object);
    let named = |endings: &[&str]| {
        let is_text = |schema: &Value| {
            ["/type", "/items/type"]
                .iter()
                .any(|at| schema.pointer(at).is_some_and(|kind| kind == "string"))
        };
        let fits = |name: &str| {
            is_plain(name)
                && !name.starts_with('/')
                && endings
                    .iter()
                    .any(|end| name.to_lowercase().trim_end_matches('s').ends_with(end))
        };
        let found =
            properties.into_iter().flatten().filter(|(name, schema)| fits(name) && is_text(schema));
        let optional = |name: &String| {
            if required.is_some_and(|required| required.iter().any(|r| r == name)) {
                ""
            } else {
                "?"
            }
        };
        found
            .map(|(name, _)| format!("\"{name}{}\"", optional(name)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let guesses = [
        (
            if reads { "reads" } else { "writes" },
            named(&[
                "path",
                "file",
                "filename",
                "dir",
                "directory",
                "folder",
                "source",
                "destination",
            ]),
        ),
        ("urls", named(&["url"])),
        ("command", named(&["command", "cmd"])),
    ];
    let guessed = guesses
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(key, names)| format!(", {key} = [{names}]"));
    let standing = if reads { "effect = \"read\"" } else { "decision = \"ask\"" };
    let bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    Some((
        if bare { name.into() } else { format!("\"{name}\"") },
        guessed.fold(standing.into(), |keys: String, key| keys + &key),
    ))
}
