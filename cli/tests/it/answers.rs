//! The approver's commands. Most tests check an answer by what the agent's next call is told.

use std::io::{BufRead, BufReader};

use agent_boundary::gateway::{Gateway, Journal, Tool};
use agent_boundary::harness::{Boundary, Call};
use serde_json::json;

use crate::Project;
use crate::hook::POLICY;

/// Makes this shell command pending through the Codex hook, and returns its action's id.
fn waiting(project: &Project, command: &str) -> String {
    project.hook("codex", command).block("codex");
    project.run(&["pending", "--json"], "").answers().pop().unwrap()["id"].as_str().unwrap().into()
}

#[test]
fn pending_shows_the_whole_call_as_text() {
    let project = Project::new(Some(POLICY));
    assert_eq!(project.run(&["pending"], "").out, "Nothing waits for you.\n");
    let command = format!("make '\u{1b}[2J\u{202e}{}' last", "x".repeat(5000));
    waiting(&project, &command);
    let (text, json) = (project.run(&["pending"], ""), project.run(&["pending", "--json"], ""));
    assert!(text.out.contains(r"\u{202e}xxx") && text.out.contains("' last\""));
    let entry = &json.answers()[0];
    assert_eq!(
        [&entry["run"], &entry["tool"], &entry["state"], &entry["args"]["command"]],
        ["codex:s1", "Bash", "pending", &command]
    );
    assert!(
        !(text.out + &json.out + &project.run(&["log"], "").out).contains(['\x1b', '\u{202e}'])
    );
    assert_eq!(project.run(&["pending", "--journal", "mistyped.db"], "").code, 2);
}

#[test]
fn a_no_reaches_the_model_even_under_a_broken_policy_and_stays_a_no() {
    let project = Project::new(Some(POLICY));
    let id = waiting(&project, "make");
    let code = |args: &[&str]| project.run(args, "").code;
    assert_eq!(
        [
            code(&["approve", &id, "--principal", "agent"]),
            code(&["approve", "zz"]),
            code(&["approve", &id, "--args", "{a"])
        ],
        [1, 2, 2]
    );
    project.write("project/harness.toml", "broken");
    assert_eq!(code(&["reject", id.split_at(5).0, "--reason", "use cargo"]), 0);
    project.write("project/harness.toml", POLICY);
    assert_eq!(code(&["approve", &id]), 1);
    assert!(project.hook("codex", "make").block("codex").contains("use cargo"));
}

#[test]
fn a_pause_holds_writes_and_a_cancel_ends_one_conversation() {
    let project = Project::new(Some(POLICY));
    project.run(&["pause"], "");
    assert!(project.hook("claude", "ls").block("claude").contains("paused"));
    assert!(project.hook("claude", "make").block("claude").contains("paused"));
    project.run(&["unpause"], "");
    assert!(project.hook("claude", "make").out.contains("\"ask\""));
    assert!(project.hook("claude", "ls").is_silent_pass());
    assert_eq!(
        [["cancel", "claude:s1"], ["cancel", "mistyped"]].map(|args| project.run(&args, "").code),
        [0, 2]
    );
    assert!(project.hook("claude", "ls").block("claude").contains("cancelled"));
    assert!(project.hook("codex", "ls").is_silent_pass());
}

#[test]
fn a_program_on_the_library_is_answered_from_the_command() {
    let project = Project::new(None);
    let rules = Boundary::new().rule("all", |_| agent_boundary::harness::Verdict::ask("always"));
    let gateway = Gateway::new(rules, Journal::sqlite(project.at("project/j.db")))
        .tool("pay", Tool::write().errors_are_ambiguous());
    let run = gateway.open("r", "agent").wait().unwrap();
    let mut paid = Vec::new();
    let mut pay = |reply: Result<(), &'static str>| {
        run.run(Call::new("pay", json!({"cents": 500})), |action| {
            reply.map(|()| paid.push(action.args().clone()))
        })
    };
    let answer = |args: &[&str]| {
        assert_eq!(project.run(&[args, &["--journal", "j.db"]].concat(), "").code, 0)
    };
    let id = pay(Ok(())).unwrap_err().action().unwrap().to_owned();
    answer(&["approve", &id, "--args", r#"{"cents": 9007199254740993}"#]);
    pay(Err("timeout")).unwrap_err();
    assert!(project.run(&["pending", "--journal", "j.db"], "").out.contains("harness resolve"));
    pay(Ok(())).unwrap_err();
    answer(&["resolve", &id, "absent"]);
    pay(Ok(())).unwrap().unwrap();
    assert_eq!(paid, [json!({"cents": 9007199254740993u64})]);
}

#[test]
fn the_log_filters_follows_and_verifies() {
    let project = Project::new(Some(POLICY));
    for (host, command) in [("claude", "ls"), ("claude", "rm a"), ("gemini", "rm b")] {
        project.hook(host, command);
    }
    let count =
        |args: &[&str]| project.run(&[&["log", "--json"], args].concat(), "").answers().len();
    assert_eq!(
        [
            count(&["--decision", "deny"]),
            count(&["claude:s1", "--decision", "deny"]),
            count(&["--tool", "run_shell_command"])
        ],
        [2, 1, 2]
    );
    assert_eq!(project.run(&["log", "mistyped"], "").code, 2);

    let mut follower = project.command(&["log", "--follow", "--decision", "ask"]).spawn().unwrap();
    waiting(&project, "make");
    let line = BufReader::new(follower.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    follower.kill().and_then(|()| follower.wait()).unwrap();
    assert!(line.contains("pending") && line.contains("`make`"), "{line}");

    let head = project.run(&["log", "--verify", "--json"], "").answers()[0]["head"]
        .as_str()
        .unwrap()
        .to_owned();
    let journal =
        rusqlite::Connection::open(project.at("home/.local/state/agent-boundary/journal.db"))
            .unwrap();
    journal.execute_batch("DELETE FROM sealed_receipts WHERE seq > 3").unwrap();
    assert_eq!(
        [&["log", "--verify"][..], &["log", "--verify", "--head", &head]]
            .map(|args| project.run(args, "").code),
        [0, 1]
    );
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn a_hook_and_a_person_meet_in_postgres() {
    let server = std::env::var("TEST_POSTGRES").expect("run this through .ci/postgres");
    let mut psql = std::process::Command::new("psql");
    assert!(
        psql.args([&format!("{server}/postgres"), "-Xqc", "CREATE DATABASE command"])
            .status()
            .unwrap()
            .success()
    );
    let (project, journal) = (Project::new(Some(POLICY)), format!("{server}/command"));
    let run =
        |args: &[&str], input: &str| project.run(&[args, &["--journal", &journal]].concat(), input);
    let call = project.hook_input("codex", "make");
    run(&["hook", "codex"], &call).block("codex");
    let waiting = run(&["pending", "--json"], "").answers();
    assert_eq!(run(&["approve", waiting[0]["id"].as_str().unwrap()], "").code, 0);
    assert!(run(&["hook", "codex"], &call).is_silent_pass());
    assert_eq!(run(&["log", "--verify"], "").code, 0);
    assert!(
        !run(&["doctor"], "").out.contains("://")
            && run(&["hook", "codex", "--install"], "").code == 2
    );
}
