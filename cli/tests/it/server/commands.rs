//! The commands that take `--server`.

use serde_json::json;

use super::{Team, of};

#[test]
fn a_person_lists_answers_and_reads_through_the_server() {
    let team = Team::new("");
    let server = team.start();
    let (agent, ada) =
        (team.token("bot --as agent"), team.token("ada --as approver --role manager"));
    let run = |args: &[&str]| team.through(&server, &ada, args, "");
    assert_eq!(run(&["pending"]).out, "Nothing waits for you.\n");
    let [wire, refund] =
        ["wire", "refund"].map(|tool| server.ask(&agent, tool, json!({"memo": "a\u{1b}[2Jb"})));
    let [wire, refund] = [wire.as_str().unwrap(), refund.as_str().unwrap()];
    let lost = server.call(&agent, "pay", json!({}));
    server.ok(&agent, "abandon", of(&lost, json!({})));

    let listed = run(&["pending"]).out;
    assert!(
        listed.contains(&format!("harness approve {wire}   or"))
            && listed.contains("role `manager`"),
        "{listed}"
    );
    assert!(!listed.contains('\u{1b}') && !listed.contains("--for"), "{listed}");
    assert_eq!(run(&["pending", "--json"]).answers().len(), 3);
    let typed = format!("{}/", server.url);
    let listed = run(&["pending", "--server", &typed]).out;
    assert!(listed.contains(&format!("harness --server {typed} approve {wire}")), "{listed}");

    assert_eq!(run(&["approve", wire, "--principal", "boss"]).code, 2);
    assert!(
        run(&[
            "approve",
            wire.get(..6).unwrap(),
            "--args",
            r#"{"memo": "b"}"#,
            "--reason",
            "checked"
        ])
        .out
        .starts_with("Approved")
    );
    assert!(run(&["reject", refund]).out.starts_with("Rejected"));
    assert_eq!(run(&["approve", refund]).code, 1);
    assert!(
        run(&["resolve", lost["action"].as_str().unwrap(), "committed"])
            .out
            .starts_with("Resolved")
    );
    assert_eq!(
        server.call(&agent, "wire", json!({"memo": "a\u{1b}[2Jb"}))["args"],
        json!({"memo": "b"})
    );
    assert!(run(&["cancel", "r"]).out.contains("This had already begun"));

    for args in ["log", "log r --json", "log --decision ask --tool wire"] {
        assert_eq!(run(&Vec::from_iter(args.split(' '))), team.owner(args));
    }
    assert!(run(&["log"]).out.contains("(by ada) checked"));
    assert_eq!(run(&["log", "other"]).code, 2);
    assert!(!team.project.at("home/.local").exists(), "a local journal was made");
}

#[test]
fn a_command_never_falls_back_to_a_local_journal() {
    let team = Team::new("");
    let server = team.start();
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    for args in [
        "pause",
        "grants",
        "status",
        "log --verify",
        "token list",
        "ui",
        "serve",
        "mcp -- true",
        "replay",
    ] {
        let ran = team.through(&server, &ada, &Vec::from_iter(args.split(' ')), "");
        assert!(
            ran.code == 2 && ran.err.contains("does not work through a server"),
            "{args}: {ran:?}"
        );
    }
    let action = server.ask(&agent, "refund", json!({}));
    let by_agent = team.through(&server, &agent, &["approve", action.as_str().unwrap()], "");
    assert!(
        by_agent.code == 1 && by_agent.err.contains("takes the token of an approver"),
        "{by_agent:?}"
    );
    assert!(team.through(&server, "", &["pending"], "").err.contains("set HARNESS_TOKEN"));
    assert!(
        team.through(&server, "wrong", &["pending"], "")
            .err
            .contains("unknown, expired or revoked")
    );
    // The address is refused before any connection is made.
    assert!(
        team.through(&server, &ada, &["pending", "--server", "http://harness.invalid"], "")
            .err
            .contains("https://")
    );
    assert_eq!(
        team.through(&server, "", &["pending", "--json", "--journal", &team.journal], "")
            .answers()
            .len(),
        1
    );

    team.project.write("home/token", format!("\u{feff}{ada}\r\n"));
    let file = team.project.at("home/token");
    assert_eq!(
        team.through(
            &server,
            "",
            &["pending", "--json", "--token-file", file.to_str().unwrap()],
            ""
        )
        .answers()
        .len(),
        1
    );
    assert!(!team.project.at("home/.local").exists(), "a local journal was made");
}
