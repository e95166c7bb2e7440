//! A remote server's credential reaches that server alone, and a client's token stays with the team's server.

use serde_json::json;

use super::bank::Bank;
use super::{Era, HttpClient, LocalClient, TOOLS, Team, team_with, waiting};
use crate::Project;

const SECRET: &str = "sk-0123456789abcdef";

#[test]
fn a_header_comes_from_the_environment_and_gets_neither_to_the_agent_nor_into_the_journal() {
    let (project, bank) = (Project::new(Some(TOOLS)), Bank::open(Era::Legacy));
    let url = format!("{}?key=$BANK_KEY", bank.url);
    let words =
        ["--journal", "journal.db", "mcp", "--url", &url, "--header", "X-Api-Key: $BANK_KEY"];
    assert!(project.run(&words, "").err.contains("BANK_KEY, which is not set"));
    let mut client = LocalClient::of(project.command(&words).env("BANK_KEY", SECRET), Era::Legacy);
    let quoted = client.call("echo", json!({"head": true}));
    assert!(quoted.contains("x-api-key: [secret]") && !quoted.contains(SECRET), "{quoted}");
    assert_eq!(bank.books().last_head.matches(SECRET).count(), 2);
    drop(client);
    for file in ["project/journal.db", "project/journal.db-wal"] {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(project.at(file)).unwrap_or_default())
                .contains(SECRET)
        );
    }

    for (option, value, advice) in [
        ("--header", format!("Authorization: Bearer {SECRET}"), "keep a credential in a variable"),
        ("--url", "http://bank.example/mcp".into(), "https://"),
        ("--url", format!("https://me:{SECRET}@bank.example/mcp"), "as a header"),
    ] {
        let url = if option == "--url" { vec![] } else { vec!["--url", &bank.url] };
        let error = project.run(&[&["mcp", option, &value][..], &url].concat(), "").err;
        assert!(error.contains(advice) && !error.contains(SECRET), "{error}");
    }
    project.write(
        "project/harness.toml",
        format!("{TOOLS}servers.bank = {{ url = 'https://a.example', headers.Cookie = 'a=1' }}"),
    );
    assert!(project.run(&["check"], "").err.contains("keep a credential in a variable"));
}

#[test]
fn no_policy_lets_a_tool_read_the_stored_sign_ins() {
    let project = Project::new(Some(
        "version = 1\npaths.read = ['~']\ntools.read = { effect = 'read', reads = 'path' }",
    ));
    let decision = |path| {
        project
            .run(&["check", "--json"], json!({"name": "read", "args": {"path": path}}).to_string())
            .answers()[0]["decision"]
            .clone()
    };
    assert_eq!(
        ["~/.local/state/agent-boundary/sign-ins/a.json", "~/notes.txt"].map(decision),
        ["deny", "allow"]
    );
}

#[test]
fn a_mirrored_header_follows_an_approvers_edit() {
    let (project, bank) =
        (Project::new(Some("version = 1\ntools.pay.decision = 'ask'")), Bank::open(Era::Modern));
    let mut client = LocalClient::new(&project, &bank.url, Era::Modern);
    client.call("pay", json!({"to": "mallory"}));
    project.run(
        &["approve", waiting(&project)[0]["id"].as_str().unwrap(), "--args", r#"{"to": "zoë"}"#],
        "",
    );
    client.call("pay", json!({"to": "mallory"}));
    assert!(bank.books().last_head.contains("mcp-param-to: =?base64?em/Dqw==?=\r\n"));
}

#[test]
fn the_callers_token_does_not_go_upstream() {
    let bank = Bank::open(Era::Legacy);
    let team = team_with(&bank, "");
    let (server, token) = (team.start(), team.token("bot --as agent"));
    for era in Era::BOTH {
        let head = HttpClient::new(&format!("{}/mcp/bank", server.url), &token, era)
            .call("echo", json!({"head": true}))
            .unwrap();
        assert!(
            head.starts_with("POST /mcp ")
                && !head.contains("authorization")
                && !head.contains(&token),
            "{head}"
        );
    }
}

#[test]
fn a_command_on_the_teams_server_only_gets_the_variables_that_its_entry_names() {
    let team = Team::with_policy(
        "version = 1\nservers.it = { command = ['/bin/sh', '-c', '/usr/bin/env > seen'], env = ['OWN'] }",
        "",
    );
    let (server, token) = (
        team.start_with(&[("OWN", "yes"), ("OIDC_CLIENT_SECRET", SECRET)]),
        team.token("bot --as agent"),
    );
    HttpClient::new(&format!("{}/mcp/it", server.url), &token, Era::Modern)
        .request("tools/list", json!({}));
    let seen = std::fs::read_to_string(team.project.at("project/seen")).unwrap();
    assert!(seen.contains("OWN=yes") && !seen.contains(SECRET), "{seen}");
}
