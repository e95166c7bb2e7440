//! What a server says when it starts, and what it refuses to start with.

use super::{Team, eventually};

#[test]
fn a_first_start_says_how_to_make_a_token_and_that_command_works() {
    let team = Team::new("");
    let server = team.start();
    let line = eventually(|| {
        team.log().lines().find(|line| line.contains("--as agent")).map(String::from)
    });
    let words = shlex::split(&line).unwrap();
    let token = team.project.run(&Vec::from_iter(words[1..].iter().map(String::as_str)), "").out;
    assert_eq!(
        server.ok(token.trim(), "hello", serde_json::json!({"version": 1}))["token"]["name"],
        "my-agent"
    );
}

#[test]
fn it_does_not_start_with_what_it_cannot_keep_safe() {
    let team = Team::new("");
    let refused = |words: &str, message: &str| {
        let ran = team.owner(&format!("serve {words}"));
        assert!(ran.code == 2 && ran.err.contains(message), "{words}: {ran:?}");
        ran.err
    };
    refused("--listen 0.0.0.0:0", "in the clear");
    refused("--listen 0.0.0.0:0 --behind-proxy", "--public-url");
    refused("--listen 127.0.0.1:0 --public-url http://harness.example", "https://");
    refused(
        "--listen 127.0.0.1:0 --public-url https://example.com/harness",
        "a host name of its own",
    );
    refused("--listen 8400", "a host and a port");
    refused(
        "--listen 127.0.0.1:0 --tls-cert harness.toml --tls-key harness.toml",
        "harness.toml: it is no PEM",
    );
    refused("--listen 127.0.0.1:0 --tenant acme", "without --tenant");
    refused("--listen 127.0.0.1:0 --role admin", "cannot be used with");

    let hook = "version = 1\n[[webhooks]]\nname = 'a'\n";
    for (config, message) in [
        (String::new(), "missing field `version`"),
        ("version = 2".into(), "upgrade"),
        ("version = 1\nlimits.lease = 'soon'".into(), "server.toml:2: write a time"),
        (format!("{hook}url = 'https://a.example'"), "needs a `secret`"),
        (
            format!("{hook}url = 'https://a.example'\nsecret = 'whsec_hidden'"),
            "server.toml:5: write `whsec_`",
        ),
        (format!("{hook}url = 'http://a.example/hidden'"), "https://"),
        (format!("{hook}url = {{ env = 'MISSING' }}"), "MISSING is not set"),
    ] {
        team.project.write("project/server.toml", config);
        assert!(!refused("--listen 127.0.0.1:0 --config server.toml", message).contains("hidden"));
    }
    for rule in [
        "paths.read = ['.']",
        "paths.deny = ['.env']",
        "paths.untrusted = ['vendor']",
        "paths.agent_state = true",
        "commands.deny = ['rm']",
        "tools.save.writes = 'path'",
        "tools.run.command = 'line'",
        "sandbox.shell = true",
        "[undo]",
    ] {
        team.project.write("project/harness.toml", format!("version = 1\n{rule}"));
        refused("--listen 127.0.0.1:0", "which a server cannot see");
    }
}

#[test]
fn a_settings_file_reads_the_same_however_it_was_saved() {
    let team = Team::new("");
    team.project.write(
        "project/server.toml",
        "\u{feff}\r\n# Ours\r\nversion = 1\r\n\r\n[limits]\r\nlease = '7s'\r\n",
    );
    let server = team.start();
    assert_eq!(
        server.call(&team.token("bot --as agent"), "pay", serde_json::json!({}))["lease_ms"],
        7000
    );
}
