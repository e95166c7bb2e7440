//! `harness undo`, `changes` and `status`. The tests play the host: they send the hook a call, change
//! the files themselves, and report the result. What came back is judged from the files.

mod conflicts;
mod coverage;
mod crashes;
mod deletions;
mod files;
mod git;
mod moves;
mod placeholders;
mod random;
mod reading;
mod record;
mod tenants;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::{Project, Ran, feed};

const POLICY: &str = "version = 1\ndefault = 'allow'\npresets = ['claude', 'codex', 'gemini']\n\
    paths = { write = ['.'], deny = ['.env', '*.pem'] }\n\
    commands = { ask = ['deploy'], deny = ['sudo'] }\n[undo]\n";

/// Each path's type, mode and bytes.
type Tree = BTreeMap<PathBuf, (char, u32, Vec<u8>)>;

fn project() -> Project {
    Project::new(Some(POLICY))
}

/// A project whose files are committed.
fn repository(setup: &str) -> Project {
    let project = project();
    project.write(
        "home/.gitconfig",
        "[user]\nname = t\nemail = t@example.com\n[maintenance]\nauto = false",
    );
    project.sh(&format!(
        "echo .env >.gitignore; git init -qb main; {setup}\ngit add .; git commit -qm one"
    ));
    project
}

/// One call of Claude Code's, which the hook has heard of or is yet to.
struct HostCall<'a> {
    project: &'a Project,
    input: Value,
}

impl HostCall<'_> {
    fn event(&self, name: &str) -> String {
        let mut input = self.input.clone();
        input["hook_event_name"] = name.into();
        input.to_string()
    }

    fn send(&self, event: &str) -> Ran {
        self.project.run(&["hook", "claude"], self.event(event))
    }

    #[track_caller]
    fn begin(self) -> Self {
        let ran = self.send("PreToolUse");
        assert!(ran.code == 0 && ran.err.is_empty(), "{ran:?}");
        self
    }

    #[track_caller]
    fn end(self) {
        let ran = self.send("PostToolUse");
        assert!(ran.is_silent_pass(), "{ran:?}");
    }
}

impl Project {
    fn host_call(&self, conversation: &str, tool: &str, args: Value) -> HostCall<'_> {
        static CALLS: AtomicU32 = AtomicU32::new(0);
        let input = json!({
            "session_id": conversation, "cwd": self.at("project"), "tool_name": tool, "tool_input": args,
            "tool_use_id": format!("toolu_{}", CALLS.fetch_add(1, Ordering::Relaxed)),
        });
        HostCall { project: self, input }
    }

    fn shell_call(&self, conversation: &str, line: &str) -> HostCall<'_> {
        self.host_call(conversation, "Bash", json!({"command": line}))
    }

    /// Runs a script as one call of the run `claude:s1`. The policy sees only `./script`.
    #[track_caller]
    fn agent(&self, script: &str) {
        let call = self.shell_call("s1", "./script").begin();
        self.sh(script);
        call.end();
    }

    /// Runs a script outside any call, as the person would, and returns its output.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut shell = self.command_of("/bin/sh", &["-ec", script]);
        let ran = feed(shell.env("PATH", std::env::var_os("PATH").unwrap()).spawn().unwrap(), b"");
        assert_eq!(ran.code, 0, "{script}: {ran:?}");
        ran.out
    }

    /// Runs `harness undo --yes`, and expects this exit status.
    #[track_caller]
    fn undo(&self, args: &[&str], code: i32) -> String {
        let ran = self.run(&[&["undo", "--yes"], args].concat(), "");
        assert!(ran.code == code && ran.err.is_empty(), "{ran:?}");
        ran.out
    }

    fn file_text(&self, name: &str) -> String {
        fs::read_to_string(self.at("project").join(name)).unwrap()
    }

    fn has(&self, name: &str) -> bool {
        self.at("project").join(name).symlink_metadata().is_ok()
    }

    fn tree(&self) -> Tree {
        tree(&self.at("project"))
    }

    #[track_caller]
    fn assert_tree(&self, expected: &Tree) {
        let found = self.tree();
        let differs = |path: &&PathBuf| found.get(*path) != expected.get(*path);
        let different: Vec<_> = found.keys().chain(expected.keys()).filter(differs).collect();
        assert!(different.is_empty(), "{different:#?}");
    }

    fn record_folder(&self) -> PathBuf {
        self.at("home/.local/state/agent-boundary/journal.db-undo")
    }

    /// Whether any file of the record holds this text.
    fn record_holds(&self, text: &str) -> bool {
        let files = tree(&self.record_folder()).into_values();
        files.into_iter().any(|(.., bytes)| String::from_utf8_lossy(&bytes).contains(text))
    }
}

fn tree(root: &Path) -> Tree {
    let (mut tree, mut paths) = (Tree::new(), vec![root.to_owned()]);
    while let Some(path) = paths.pop() {
        let status = path.symlink_metadata().unwrap();
        let (kind, bytes) = if status.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            ('d', Vec::new())
        } else if status.is_symlink() {
            ('l', fs::read_link(&path).unwrap().into_os_string().into_vec())
        } else if status.is_file() {
            ('f', fs::read(&path).unwrap())
        } else {
            ('?', Vec::new())
        };
        let name = path.strip_prefix(root).unwrap().into();
        tree.insert(name, (kind, status.permissions().mode() & 0o7777, bytes));
    }
    tree
}

/// The name of the run by which an undo says that it can be undone.
#[track_caller]
fn undo_named_in(output: &str) -> &str {
    output.rsplit(['`', ' ']).find(|word| word.starts_with("undo:")).expect(output)
}
