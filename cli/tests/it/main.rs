//! Tests of the real `harness` binary. Each runs it in a temporary project with a temporary home folder.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    missing_docs
)]

mod answers;
mod behaviours;
mod check;
mod check_provenance;
mod grants;
mod hook;
mod hook_doctor;
mod hook_files;
mod hook_input;
mod hook_install;
mod hook_provenance;
mod init_provenance;
mod journal;
mod json_process;
#[cfg(target_os = "linux")]
mod large_archives;
mod limits;
mod mcp;
mod observe;
mod origins;
mod postgres;
mod proof;
mod released;
mod replay;
mod retention;
mod rollout;
mod run;
#[cfg(target_os = "linux")]
mod sandboxed_lines;
mod serve;
mod serve_changes;
mod serve_client;
mod serve_limits;
mod serve_provenance;
#[cfg(feature = "server")]
mod server;
mod shell_lines;
mod supervised;
mod tenants;
mod ui;
mod undo;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A temporary folder that holds `project/`, in which commands run, and `home/`.
struct Project(TempDir);

/// The exit status, stdout and stderr of a finished command.
#[derive(Debug, PartialEq)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Project {
    fn new(policy: Option<&str>) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        for name in ["project/src/lib.rs", "project/.env", "home/.ssh/id_rsa"] {
            project.write(name, "");
        }
        if let Some(policy) = policy {
            project.write("project/harness.toml", policy);
        }
        project
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.at(name).parent().unwrap()).unwrap();
        fs::write(self.at(name), text).unwrap();
    }

    fn command(&self, args: &[&str]) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_harness"), args)
    }

    /// Like [`command`](Self::command), in a process with 1 GB of address space.
    fn capped_command(&self, args: &[&str]) -> Command {
        let shell = ["-c", r#"ulimit -v 1000000 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_harness")];
        self.command_of("/bin/sh", &[&shell, args].concat())
    }

    fn command_of(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).env_clear().env("HOME", self.at("home")).current_dir(self.at("project"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        feed(self.command(args).spawn().unwrap(), input.as_ref())
    }

    /// Writes the starter as it is on a machine that cannot enforce the sandbox.
    fn init_without_sandbox(&self) {
        assert_eq!(self.run(&["init"], "").code, 0);
        let starter = fs::read_to_string(self.at("project/harness.toml")).unwrap();
        let is_kept = |line: &&str| {
            !["sandboxed =", "shell =", "[undo]", "keep ="].iter().any(|key| line.starts_with(key))
        };
        self.write(
            "project/harness.toml",
            Vec::from_iter(starter.lines().filter(is_kept)).join("\n"),
        );
    }

    /// What `harness check --json` says about each of these shell command lines.
    fn shell_answers(&self, lines: &[String]) -> Vec<Value> {
        let calls: String = lines
            .iter()
            .map(|line| format!("{}\n", json!({"name": "Bash", "args": {"command": line}})))
            .collect();
        let answers = self.run(&["check", "--json"], calls).answers();
        assert_eq!(answers.len(), lines.len());
        answers
    }
}

/// Writes `input` to the child's stdin, closes that, and waits for the child to exit.
fn feed(mut child: Child, input: &[u8]) -> Ran {
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

impl Ran {
    /// Stdout, parsed as JSON Lines.
    fn answers(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The decisions of `check --json`, as in "allow deny ask".
    fn decisions(&self) -> String {
        self.answers()
            .iter()
            .map(|answer| answer["decision"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    }
}
