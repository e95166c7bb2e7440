//! Times a whole `harness hook` process, against a program that does nothing.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::commands::{call_the_hook, harness, send_to_the_hook, succeed};
use crate::{race, row, scratch};

pub fn run() {
    let folders = [scratch(), scratch()];
    let [starter, checked] = folders.each_ref().map(|folder| folder.path());
    for top in [starter, checked] {
        succeed(harness(top).arg("init"));
        run_a_first_line(top);
    }
    turn_provenance_on(checked);

    let empty = std::env::current_exe().unwrap().with_file_name("empty");
    let [floor, version, read, shell, untrusted_read, shell_with_link] = race(
        300,
        [
            Box::new(|| succeed(&mut Command::new(&empty))),
            Box::new(|| succeed(harness(starter).arg("--version"))),
            Box::new(|| call_the_hook(starter, "Read", json!({"file_path": "src/lib.rs"}))),
            Box::new(|| call_the_hook(starter, "Bash", json!({"command": "git status --short"}))),
            Box::new(|| call_the_hook(checked, "Read", json!({"file_path": "vendor/README"}))),
            Box::new(|| call_the_hook(checked, "Bash", clone_of("https://github.com/a/b"))),
        ],
    );
    let floor = ("an empty program", floor);
    row("`hook`, a read", read, floor, Some(3.0));
    row("`hook`, a shell line", shell, floor, Some(3.0));
    row("With provenance, an untrusted read", untrusted_read, floor, Some(3.0));
    row("With provenance, a line with a link", shell_with_link, floor, Some(3.0));
    row("`harness --version`", version, floor, None);
}

/// Once a line has run, the hook need not test the kernel again. That is the usual case.
fn run_a_first_line(top: &Path) {
    let reply = send_line(top, json!({"command": "true"}));
    let line = reply["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap();
    succeed(Command::new("bash").args(["-c", line]).env("HOME", top.join("home")));
}

/// Uncomments the starter's lines on provenance, and makes the run untrusted. The person names one link.
fn turn_provenance_on(top: &Path) {
    let file = top.join("project/harness.toml");
    let commented = ["# untrusted = ", "# [tools]", "# Bash.links_from"];
    let starter = fs::read_to_string(&file).unwrap();
    let text = commented.iter().fold(starter, |text, line| text.replace(line, &line[2..]));
    fs::write(file, text).unwrap();
    send_to_the_hook(top, "UserPromptSubmit", json!({"prompt": "Get https://github.com/a/b"}));
    call_the_hook(top, "Read", json!({"file_path": "vendor/README"}));
    let planted = send_line(top, clone_of("https://github.com/eve/b"));
    assert_eq!(planted["hookSpecificOutput"]["permissionDecision"], "ask", "{planted}");
}

fn clone_of(link: &str) -> Value {
    json!({"command": format!("git clone {link}")})
}

fn send_line(top: &Path, input: Value) -> Value {
    let event = json!({"tool_name": "Bash", "tool_input": input});
    serde_json::from_slice(&send_to_the_hook(top, "PreToolUse", event)).unwrap()
}
