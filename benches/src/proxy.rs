//! Times a small read through `harness mcp`, against the same read from the server alone.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::commands::{harness, succeed};
use crate::{given, memory, peak_memory, race, row, scratch, verdict};

const FILES: usize = 100;

pub fn run() {
    let folder = scratch();
    let (top, project) = (folder.path(), folder.path().join("project"));
    let in_front = |words: &[&str]| {
        let mut command = harness(top);
        command.args(words).args(["--", "node"]).arg(given("BENCH_SERVER")).arg(&project);
        command
    };
    succeed(in_front(&["init"]).stderr(Stdio::null()));
    let starter = fs::read_to_string(project.join("harness.toml")).unwrap();
    let with_provenance = starter
        .replace("# labels = [\"private\"]", "labels = [\"untrusted\"]")
        .replace("write_file = { decision = \"ask\",", "write_file = { from.path = \"user\",");
    assert!(with_provenance.contains("from.path") && with_provenance.contains("\nlabels"));
    fs::write(project.join("provenance.toml"), with_provenance).unwrap();
    // Read different files, because the proxy would deny one repeated read as a loop.
    let files: Vec<_> = (0..FILES).map(|n| project.join(format!("{n}.txt"))).collect();
    for file in &files {
        fs::write(file, format!("The text of {}.", file.display())).unwrap();
    }

    let server = |line: &str| {
        Client::new(Command::new("sh").args(["-c", line]).arg(given("BENCH_SERVER")).arg(&project))
    };
    let mut clients = [
        server(r#"exec node "$0" "$1""#),
        server(r#"cat | node "$0" "$1" | cat"#),
        Client::new(&mut in_front(&["mcp"])),
        Client::new(&mut in_front(&["mcp", "--policy", "provenance.toml"])),
    ];
    let contenders = clients
        .each_mut()
        .map(|client| Box::new(|| files.iter().for_each(|file| client.read(file))) as Box<_>);
    let [alone, relayed, ours, labelled] = race(41, contenders).map(|all| all / FILES as f64);
    let alone = ("the server alone", alone);
    row("`mcp`, a small read", ours, alone, Some(1.3));
    row("The same with provenance", labelled, alone, Some(1.3));
    row("The same through `cat` in each direction", relayed, alone, None);

    let proxy = clients[2].0.id();
    let peak = peak_memory(proxy).unwrap();
    println!("| `mcp`, memory | {peak:.1} MB | | | ≤ 15 MB | {} |", verdict(peak <= 15.0));
    let own = memory(proxy, "RssAnon:").unwrap();
    println!("| Of that, what no other process shares | {own:.1} MB | | | | |");
}

/// A minimal MCP client: the server's process, and its stdout.
struct Client(Child, BufReader<ChildStdout>);

impl Client {
    fn new(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut client = Self(child, output);
        let about = json!({"name": "bench", "version": "1"});
        client.ask(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": about}),
        );
        client
    }

    fn ask(&mut self, method: &str, params: Value) -> String {
        let request =
            json!({"jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": params});
        self.0.stdin.as_ref().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut reply = String::new();
        self.1.read_line(&mut reply).unwrap();
        reply
    }

    fn read(&mut self, path: &Path) {
        let reply =
            self.ask("tools/call", json!({"name": "read_text_file", "arguments": {"path": path}}));
        assert!(reply.contains("The text of"), "{reply}");
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}
