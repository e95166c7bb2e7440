//! Times all that the starter adds to one shell call of a coding agent: the hook, the sandbox and undo.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::commands::{harness, send_to_the_hook, succeed};
use crate::exec::bubblewrap;
use crate::{race, row, scratch};

pub fn run() {
    for (files, name, rounds) in [(1_000, "1,000", 101), (100_000, "100,000", 21)] {
        let folder = scratch();
        let (top, project) = (folder.path(), folder.path().join("project"));
        succeed(harness(top).arg("init"));
        make_repository(top, files);
        // The first copy of the files is made once for a project, and is not what a call costs.
        succeed(harness(top).args(["undo", "--prepare"]));

        let (mut peer, mut status) = (bubblewrap(harness(top), &project), in_project(top, "git"));
        status.arg("status");
        let event = |name: &str, line: &str| {
            let input = json!({"command": line});
            let fields = json!({"tool_name": "Bash", "tool_input": input, "tool_use_id": "call", "tool_response": {}});
            send_to_the_hook(top, name, fields)
        };
        let rewritten = RefCell::new(String::new());
        let before = || {
            let reply: Value = serde_json::from_slice(&event("PreToolUse", "true")).unwrap();
            let command = &reply["hookSpecificOutput"]["updatedInput"]["command"];
            rewritten.replace(command.as_str().unwrap().into());
        };
        let shell = |line: &str| succeed(in_project(top, "bash").args(["-c", line]));
        let [plain, bwrap, git, hook, line, report] = race(
            rounds,
            [
                Box::new(|| shell("true")),
                Box::new(|| succeed(&mut peer)),
                Box::new(|| succeed(&mut status)),
                Box::new(before),
                Box::new(|| shell(&rewritten.borrow())),
                Box::new(|| drop(event("PostToolUse", &rewritten.borrow()))),
            ],
        );
        send_to_the_hook(top, "SessionEnd", json!({}));
        let floor = ("bubblewrap and `git status`", bwrap + git);
        row(&format!("A shell call, {name} files"), hook + line + report - plain, floor, Some(3.0));
        row("Of that, the two hooks", hook + report, floor, None);
        row("Of that, the sandbox and two snapshots", line - plain, floor, None);
    }
}

fn in_project(top: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(top.join("project")).env("HOME", top.join("home"));
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// A packed repository with 25 files in each folder, and one denied file.
fn make_repository(top: &Path, files: u32) {
    for number in 0..files {
        let folder = top.join(format!("project/src/{}/{}", number / 1000, number / 25));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{number}.txt")), format!("File {number}.\n").repeat(40))
            .unwrap();
    }
    // Files that were changed in the same second as the index are read again, by git and by us.
    let commit = "find src -type f -exec touch -d yesterday {} + && git init -q && git add -A && \
        git -c user.name=Bench -c user.email=bench@example.test -c gc.auto=0 commit -qm first && git gc -q";
    succeed(in_project(top, "bash").args(["-c", commit]));
    fs::write(top.join("project/.env"), "").unwrap();
}
