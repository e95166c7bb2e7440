//! Times the commands `harness hook`, `harness mcp` and `harness exec`, each as a real process.

use std::fs;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use agent_boundary::policy::Policy;
use serde_json::{Value, json};

use crate::{given, peak_memory, race, row, scratch, verdict};

/// Prepares a `harness` command that runs in `top/project`, with its home and journal in `top`.
pub fn harness(top: &Path) -> Command {
    fs::create_dir_all(top.join("project"))
        .and_then(|()| fs::create_dir_all(top.join("home")))
        .unwrap();
    let mut command = Command::new(given("HARNESS_BIN"));
    command
        .current_dir(top.join("project"))
        .env("HOME", top.join("home"))
        .env_remove("XDG_STATE_HOME");
    command
        .env("HARNESS_JOURNAL", top.join("journal.db"))
        .stdout(Stdio::null())
        .stdin(Stdio::null());
    command
}

pub fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Sends one tool call to the hook, and asserts that the project's policy allows it.
pub fn call_the_hook(top: &Path, tool: &str, input: Value) {
    let reply =
        send_to_the_hook(top, "PreToolUse", json!({"tool_name": tool, "tool_input": input}));
    assert!(!String::from_utf8(reply).unwrap().contains("permissionDecisionReason"));
}

/// Sends the hook an event with these further fields, and returns its reply.
pub fn send_to_the_hook(top: &Path, name: &str, mut event: Value) -> Vec<u8> {
    (event["session_id"], event["hook_event_name"]) = ("s".into(), name.into());
    let mut hook = harness(top)
        .args(["hook", "claude"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    hook.stdin.take().unwrap().write_all(event.to_string().as_bytes()).unwrap();
    let ended = hook.wait_with_output().unwrap();
    assert!(ended.status.success());
    ended.stdout
}

pub fn hook() {
    let folder = scratch();
    let (top, empty) = (folder.path(), std::env::current_exe().unwrap().with_file_name("empty"));
    succeed(harness(top).arg("init"));
    // Once a line has run, the hook need not test the kernel again. That is the usual case.
    let first = send_to_the_hook(
        top,
        "PreToolUse",
        json!({"tool_name": "Bash", "tool_input": {"command": "true"}}),
    );
    let first: Value = serde_json::from_slice(&first).unwrap();
    let line = first["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap();
    succeed(Command::new("bash").args(["-c", line]).env("HOME", top.join("home")));
    let [floor, read, shell] = race(
        300,
        [
            Box::new(|| succeed(&mut Command::new(&empty))),
            Box::new(|| call_the_hook(top, "Read", json!({"file_path": "src/lib.rs"}))),
            Box::new(|| call_the_hook(top, "Bash", json!({"command": "git status --short"}))),
        ],
    );
    row("`hook`, a read", read, ("an empty program", floor), Some(3.0));
    row("`hook`, a shell line", shell, ("an empty program", floor), Some(3.0));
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
}

impl Drop for Client {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

pub fn mcp() {
    let folder = scratch();
    let (mut proxy, project) = (harness(folder.path()), folder.path().join("project"));
    fs::write(
        project.join("harness.toml"),
        "version = 1\npresets = ['filesystem']\npaths.write = ['.']",
    )
    .unwrap();
    // Read different files, because the proxy would deny one repeated read as a loop.
    let files: Vec<_> = (0..100).map(|n| project.join(format!("{n}.txt"))).collect();
    files
        .iter()
        .for_each(|file| fs::write(file, format!("The text of {}.", file.display())).unwrap());
    let mut direct = Client::new(Command::new("node").arg(given("BENCH_SERVER")).arg(&project));
    let mut guarded =
        Client::new(proxy.args(["mcp", "--", "node"]).arg(given("BENCH_SERVER")).arg(&project));
    let read_all = |client: &mut Client| {
        for path in &files {
            let reply = client
                .ask("tools/call", json!({"name": "read_text_file", "arguments": {"path": path}}));
            assert!(reply.contains("The text of"), "{reply}");
        }
    };
    let [plain, ours] =
        race(41, [Box::new(|| read_all(&mut direct)), Box::new(|| read_all(&mut guarded))]);
    row("`mcp`, a small read", ours / 100.0, ("the server alone", plain / 100.0), Some(1.3));
    let memory = peak_memory(guarded.0.id()).unwrap();
    println!("| `mcp`, memory | {memory:.1} MB | | | ≤ 15 MB | {} |", verdict(memory <= 15.0));
    let own = crate::memory(guarded.0.id(), "RssAnon:").unwrap();
    println!("| Of that, what no other process shares | {own:.1} MB | | | | |");
}

pub fn exec() {
    let folder = scratch();
    let (mut ours, project) = (harness(folder.path()), folder.path().join("project"));
    fs::write(
        project.join("harness.toml"),
        "version = 1\npaths.write = ['.']\npaths.deny = ['.env']",
    )
    .unwrap();
    fs::write(project.join(".env"), "").unwrap();
    ours.args(["exec", "--", "true"]);
    let mut peer = bubblewrap(harness(folder.path()), &project);
    let sandbox = Policy::load(project.join("harness.toml")).unwrap().sandbox().unwrap();
    let in_process = || assert!(sandbox.command("true").current_dir(&project).run().is_ok());
    let [theirs, command, small] = race(
        200,
        [Box::new(|| succeed(&mut peer)), Box::new(|| succeed(&mut ours)), Box::new(in_process)],
    );
    row("`exec -- true`", command, ("bubblewrap", theirs), Some(1.0));
    row("The same as a library call", small, ("bubblewrap", theirs), None);
    let ballast = black_box(vec![1u8; 500 << 20]);
    let [_, _, large] = race(
        200,
        [Box::new(|| succeed(&mut peer)), Box::new(|| succeed(&mut ours)), Box::new(in_process)],
    );
    row("That call from a 500 MB parent", large, ("a small parent", small), Some(1.2));
    drop(ballast);
}

/// Builds a bubblewrap command with the mounts that our sandbox has, so that both do the same work.
pub fn bubblewrap(mut ours: Command, project: &Path) -> Command {
    let inside = ours.args(["exec", "--", "cat", "/proc/self/mountinfo"]).stdout(Stdio::piped());
    let mounts = String::from_utf8(inside.output().unwrap().stdout).unwrap();
    let places = mounts.lines().map(|line| line.split(' ').nth(4).unwrap());
    let system: Vec<_> = places
        .filter(|at| ["/usr", "/etc/", "/sys/"].iter().any(|top| at.starts_with(top)))
        .collect();
    assert!(system.contains(&"/etc/passwd"), "{mounts}");
    let mut peer = Command::new("bwrap");
    let own = "--unshare-all --die-with-parent --new-session --clearenv --proc /proc --dev /dev --tmpfs /tmp \
               --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64";
    peer.args(own.split_whitespace()).args(system.into_iter().flat_map(|at| ["--ro-bind", at, at]));
    peer.arg("--bind").args([project, project]);
    peer.arg("--ro-bind").args([project.join("harness.toml"), project.join("harness.toml")]);
    peer.args(["--ro-bind", "/dev/null"]).arg(project.join(".env")).arg("/bin/true");
    peer
}
