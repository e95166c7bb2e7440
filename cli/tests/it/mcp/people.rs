//! What reaches a person, and what their answer then does, at the proxy and at the hook.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::{Value, json};

use super::endings::is_error;
use super::{POLICY, Proxy, waiting};
use crate::{Project, Ran};

/// A project whose `notify` runs `first`, and then passes its input to the returned iterator.
fn notifying(first: &str) -> (Project, impl Iterator<Item = Value> + use<>) {
    let tools = "wire.on_error = 'unknown'\nrefund.key = 'order'";
    let policy = format!("{POLICY}\n{tools}\n[approvals]\nnotify = '{first} /bin/cat > heard'");
    let project = Project::new(Some(&policy));
    let fifo = project.at("project/heard");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    // Opening it for writing too keeps the reader from seeing an end between two commands.
    let pipe = File::options().read(true).write(true).open(fifo).unwrap();
    (
        project,
        BufReader::new(pipe).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()),
    )
}

fn hook(project: &Project, session: &str, tool: &str, input: Value) -> Ran {
    let call = json!({"session_id": session, "cwd": project.at("project"), "tool_name": tool, "tool_input": input});
    project.run(&["hook", "codex"], call.to_string())
}

fn fails(proxy: &mut Proxy, id: u32, tool: &str, arguments: Value) {
    proxy.call(id, tool, arguments);
    assert_eq!(proxy.server_gets()["id"], id);
    proxy.reply(is_error(id));
    proxy.refusal(id);
}

#[test]
fn a_failed_notification_is_recorded_and_tried_again_after_the_hook_has_exited() {
    let (project, mut heard) = notifying("test -e tried || { : > tried; exit 3; };");
    let journal = project.at("elsewhere.db");
    let journal = ["--journal", journal.to_str().unwrap()];
    let call = json!({"session_id": "s", "tool_name": "pay", "tool_input": {}}).to_string();
    assert_eq!(project.run(&[&["hook", "codex"], &journal[..]].concat(), call).code, 2);
    assert_eq!(heard.next().unwrap()["state"], "pending");
    let mut receipts = project.run(&[&["log", "--json"], &journal[..]].concat(), "").answers();
    receipts.retain(|receipt| receipt["event"] == "notify_failed");
    assert_eq!(receipts.len(), 1);
    assert!(receipts[0]["reason"].as_str().unwrap().contains("status: 3 (try 1 of 4)"));
}

#[test]
fn an_unknown_outcome_is_announced_once_even_if_the_proxy_was_killed() {
    let (project, mut heard) = notifying("");
    let mut proxy = Proxy::start(&project, &[]);
    fails(&mut proxy, 1, "note", json!({"an": "ordinary error"}));
    fails(&mut proxy, 2, "wire", json!({}));
    let entry = heard.next().unwrap();
    assert_eq!([&entry["tool"], &entry["state"]], ["wire", "unknown"]);
    proxy.call(3, "wire", json!({}));
    proxy.refusal(3);

    proxy.call(4, "note", json!({}));
    proxy.server_gets();
    drop(proxy);
    let _restarted = Proxy::start(&project, &[]);
    let entry = heard.next().unwrap();
    assert_eq!([&entry["tool"], &entry["state"]], ["note", "unknown"]);
}

#[test]
fn an_error_under_a_business_key_is_announced_and_listed_until_it_is_resolved() {
    let (project, mut heard) = notifying("");
    let mut proxy = Proxy::start(&project, &[]);
    for (id, finding) in [(10, "absent"), (20, "committed")] {
        let order = json!({"order": id});
        fails(&mut proxy, id, "refund", order.clone());
        let (action, state) = waiting(&project);
        assert_eq!([&heard.next().unwrap()["id"], &json!(state)], [action.as_str(), "errored"]);
        assert!(project.run(&["pending"], "").out.contains(&format!("harness resolve {action}")));
        proxy.call(id + 1, "refund", order.clone());
        assert!(proxy.refusal(id + 1).contains("bank timeout"));

        assert_eq!(project.run(&["resolve", &action, finding], "").code, 0);
        assert_eq!(project.run(&["pending", "--json"], "").out, "");
        proxy.call(id + 2, "refund", order);
        if finding == "absent" { _ = proxy.serves(id + 2) } else { _ = proxy.refusal(id + 2) }
    }
}

#[test]
fn the_command_that_pending_prints_works_for_a_call_that_needs_a_role() {
    for (role, option) in [("manager", "--role manager"), ("-lead", "--role=-lead")] {
        let project = Project::new(Some(&format!("{POLICY}\npay.approver = '{role}'")));
        hook(&project, "s", "pay", json!({}));
        let bare = project.run(&["approve", &waiting(&project).0], "");
        assert!(bare.code == 1 && bare.err.contains(&format!("add `{option}`")), "{bare:?}");

        let listing = project.run(&["pending"], "").out;
        let printed = listing.split_once("harness ").unwrap().1.split_once("   or").unwrap().0;
        assert_eq!(project.run(&printed.split(' ').collect::<Vec<_>>(), "").code, 0, "{printed}");
        assert_eq!(hook(&project, "s", "pay", json!({})).code, 0);
    }
}

#[test]
fn behind_a_hook_an_approved_edit_runs_once_when_the_model_sends_it() {
    let policy = format!("{POLICY}\nsave = {{ decision = 'ask', writes = 'path' }}");
    for (tool, name) in [("pay", "to"), ("save", "path")] {
        for sends_the_original_first in [true, false] {
            let project = Project::new(Some(&policy));
            let send = |value: &str| hook(&project, "s", tool, json!({name: value}));
            assert_eq!(send("a").code, 2);
            let edit = json!({name: "b"}).to_string();
            project.run(&["approve", &waiting(&project).0, "--args", &edit], "");
            for _ in 0..2 * usize::from(sends_the_original_first) {
                assert!(send("a").err.contains("wants this call instead"));
            }
            assert!(send("c").err.contains("pending"));
            assert_eq!(send("b").code, 0);
            assert!(send("b").err.contains("pending"));
            assert!(send("a").err.contains("pending"));
        }
    }
}

#[test]
fn an_edit_that_the_policy_denies_is_not_released() {
    let policy = format!("{POLICY}\nsave = {{ decision = 'ask', writes = 'path' }}");
    let project = Project::new(Some(&policy));
    hook(&project, "s", "save", json!({"path": "a"}));
    project.run(&["approve", &waiting(&project).0, "--args", r#"{"path": ".env"}"#], "");
    let ran = hook(&project, "s", "save", json!({"path": ".env"}));
    assert!(ran.code == 2 && ran.err.contains("paths.deny"), "{ran:?}");
}
