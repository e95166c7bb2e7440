//! One shell line of a coding agent: how it is handed over, and what the host gets back.

use std::fs;

use serde_json::json;

use crate::agent::{Agent, POLICY, rewritten, site};
use crate::network::server;
use crate::{Run, SECRET, Tests, harness};

pub fn tests() -> Tests {
    tests![
        each_host_gets_the_lines_own_status_and_streams,
        the_hosts_shell_ends_up_in_the_lines_last_folder,
        a_rewritten_call_runs_once_and_is_denied_if_the_model_sends_it,
        no_line_can_get_out_of_the_loops_that_show_it_to_the_host,
        an_ask_shows_the_line_and_still_runs_it_inside,
        an_approval_widens_the_sandbox_by_just_what_it_names,
        a_line_runs_outside_only_if_its_ask_says_so,
        allow_is_only_answered_under_sandboxed_allow,
        asks_go_to_the_inbox_if_the_policy_says_so_or_nobody_is_at_the_prompt,
        a_host_that_drops_the_rewrite_gets_asks_as_before,
        inside_the_hosts_own_sandbox_nothing_runs_and_the_model_reads_why,
        output_is_masked_even_when_it_comes_in_pieces_or_the_line_fails,
        a_line_does_not_start_if_the_project_cannot_be_recorded,
        the_result_of_a_rewritten_line_still_provides_values,
        harness_exec_inside_the_sandbox_runs_its_command_there,
    ]
}

fn each_host_gets_the_lines_own_status_and_streams() {
    let site = site("");
    for host in ["claude", "codex", "gemini"] {
        let agent = Agent { site: &site, host, conversation: "one", tenant: "" };
        let ran = agent.run("echo out; echo err >&2; echo once >> count; exit 7");
        assert_eq!((ran.code, &*ran.out, &*ran.err), (Some(7), "out\n", "err\n"), "{host}");
        assert_eq!(agent.run("cat <<'E'\n$a \\\ndone\nE").ok(), "$a \\\ndone\n");
        assert_eq!(agent.run("shopt -s extglob\necho sub/!(other)").ok(), "sub/notes\n");
        assert_eq!(agent.run("# only a comment").ok(), "");
        assert_eq!(agent.run("head -c 3000000 /dev/zero >&2").err.len(), 3_000_000);
    }
    assert_eq!(site.read("project/count").unwrap(), "once\n".repeat(3));
}

fn the_hosts_shell_ends_up_in_the_lines_last_folder() {
    let site = site("");
    let agent = Agent::claude(&site);
    // Claude Code runs a command like this. The run's own `/tmp` does not exist for the host.
    for (line, folder) in
        [("cd sub", "project/sub"), ("true", "project"), ("cd $(mktemp -d)", "project")]
    {
        let reply = agent.propose(line);
        let host = ["-c", "eval \"$0\" && pwd -P", rewritten(&reply)];
        let ran = site.command("bash").args(host).run();
        assert_eq!(ran.err.contains("the next line starts in"), line.contains("mktemp"), "{ran:?}");
        let printed = ran.ok();
        assert_eq!(printed.trim(), site.at(folder).canonicalize().unwrap().to_str().unwrap());
    }
}

fn a_rewritten_call_runs_once_and_is_denied_if_the_model_sends_it() {
    let site = site("");
    let agent = Agent::claude(&site);
    let reply = agent.propose("echo ran >> count");
    assert_eq!(agent.propose(rewritten(&reply))["permissionDecision"], "deny");

    // The line that the host is shown is not the one that runs.
    let altered = rewritten(&reply).replace("echo ran", "echo altered");
    let racing: Vec<_> =
        (0..6).map(|_| site.command("bash").args(["-c", &altered]).spawn().unwrap()).collect();
    let mut codes: Vec<_> =
        racing.into_iter().map(|it| it.wait_with_output().unwrap().status.code()).collect();
    codes.sort();
    assert_eq!(codes, [0, 125, 125, 125, 125, 125].map(Some));
    assert_eq!(site.read("project/count").unwrap(), "ran\n");
}

fn no_line_can_get_out_of_the_loops_that_show_it_to_the_host() {
    let site = site("");
    let agent = Agent::claude(&site);
    for escape in [
        "done; touch escaped; while false; do :",
        "do\\\nne; done; touch escaped; for a in; do for b in; do :",
    ] {
        // To the hook this is text. The host's shell is then made to read it as code, as a different shell might.
        let line = format!("cat <<'END'\n{escape}\nEND");
        let command =
            rewritten(&agent.propose(&line)).replace("cat <<'END'", "").replace("\nEND", "");
        site.command("bash").args(["-c", &command]).run();
        assert!(!site.at("project/escaped").exists(), "{command}");
    }
}

fn an_ask_shows_the_line_and_still_runs_it_inside() {
    let site = site("");
    site.write("project/peek.sh", "cat .env");
    let agent = Agent::claude(&site);
    let reply = agent.propose("touch asked; sh peek.sh");
    assert_eq!(reply["permissionDecision"], "ask");
    assert!(
        reply["permissionDecisionReason"].as_str().unwrap().contains("`touch asked; sh peek.sh`")
    );
    assert_eq!(agent.shell_for(&reply).run().out, "");
    assert!(site.at("project/asked").exists());
}

fn an_approval_widens_the_sandbox_by_just_what_it_names() {
    let site = site("");
    site.write("outside/other", "other");
    site.write("project/more.sh", "cat ../outside/other; echo x > ../outside/planted");
    let agent = Agent::claude(&site);
    let reply = agent.propose("cat ../outside/key > ../outside/copy; sh more.sh");
    assert_eq!(reply["permissionDecision"], "ask");
    assert_eq!(agent.shell_for(&reply).run().out, "");
    assert_eq!(site.read("outside/copy").unwrap(), SECRET);
    assert!(!site.at("outside/planted").exists());
    assert_eq!(agent.script("cat ../outside/key").out, "");

    // A name must lead to a listed address, so the address is listed and the name is left to the approval.
    let (port, heard) = server();
    site.write("project/harness.toml", &format!("{POLICY}[hosts]\nallow = ['127.0.0.1:{port}']"));
    site.write("project/other.sh", &format!("curl -fsS http://other.localhost:{port}/"));
    let fetch = format!("curl -fsS http://app.localhost:{port}/; sh other.sh");
    agent.shell_for(&agent.propose(&fetch)).run();
    assert!(heard.try_iter().all(|head| !head.contains("other.localhost")));
}

fn a_line_runs_outside_only_if_its_ask_says_so() {
    let site = site("");
    let agent = Agent::claude(&site);
    for line in ["git push", "HARNESS_SANDBOX=off python3 fetch.py"] {
        let reply = agent.propose(line);
        assert_eq!(
            (&reply["permissionDecision"], reply.get("updatedInput")),
            (&json!("ask"), None)
        );
        assert!(reply["permissionDecisionReason"].as_str().unwrap().contains("outside"), "{reply}");
    }
}

fn allow_is_only_answered_under_sandboxed_allow() {
    let site = site("");
    site.write("project/harness.toml", &POLICY.replace("sandboxed = 'allow'", "allow = ['sh']"));
    site.write("project/peek.sh", "cat .env");
    for (host, decision) in [("claude", None), ("codex", Some(&json!("allow"))), ("gemini", None)] {
        let agent = Agent { site: &site, host, conversation: "one", tenant: "" };
        let reply = agent.propose("sh peek.sh");
        assert_eq!(reply.get("permissionDecision"), decision, "{reply}");
        let ran = agent.shell_for(&reply).run();
        assert_eq!((ran.code, &*ran.out), (Some(1), ""));
    }
    assert_eq!(Agent::claude(&site).propose("unlisted")["permissionDecision"], "ask");
}

fn asks_go_to_the_inbox_if_the_policy_says_so_or_nobody_is_at_the_prompt() {
    for (more, mode) in
        [("[approvals]\nprompt = 'inbox'", "default"), ("", "bypassPermissions"), ("", "dontAsk")]
    {
        let site = site(more);
        let agent = Agent::claude(&site);
        let input = json!({"command": "touch asked", "description": "kept"});
        let call = json!({"tool_name": "Bash", "tool_input": input, "permission_mode": mode});
        let send = || agent.event("PreToolUse", call.clone())["hookSpecificOutput"].clone();
        assert_eq!(send()["permissionDecision"], "deny");
        let waiting: serde_json::Value =
            serde_json::from_str(&site.harness(&["pending", "--json"]).run().ok()).unwrap();
        site.harness(&["approve", waiting["id"].as_str().unwrap()]).run().ok();
        agent.shell_for(&send()).run().ok();
        assert!(site.at("project/asked").exists());
    }
}

fn a_host_that_drops_the_rewrite_gets_asks_as_before() {
    let site = site("");
    let agent = Agent::claude(&site);
    let report = |line: &str| {
        let input = json!({"command": line});
        let fields = json!({"tool_name": "Bash", "tool_input": input, "tool_use_id": "call", "tool_response": {}});
        agent.event("PostToolUse", fields)
    };
    let reply = agent.propose("python3 -c 1");
    agent.shell_for(&reply).run().ok();
    report(rewritten(&reply));
    assert_eq!(agent.propose("python3 -c 2")["permissionDecision"], "allow");
    report("python3 -c 2");
    let reply = agent.propose("python3 -c 3");
    assert_eq!((&reply["permissionDecision"], reply.get("updatedInput")), (&json!("ask"), None));
    site.harness(&["hook", "claude", "--install"]).run().ok();
    assert!(
        site.harness(&["doctor"]).run().out.contains("has run a shell line outside the sandbox")
    );
}

fn inside_the_hosts_own_sandbox_nothing_runs_and_the_model_reads_why() {
    let site = site("");
    let agent = Agent { site: &site, host: "codex", conversation: "one", tenant: "" };
    let reply = agent.propose("touch ran");
    // Our own sandbox stands in for the host's: it shows the home folder, but only for reading.
    let folder = std::path::Path::new(&harness()).parent().unwrap().to_owned();
    site.write(
        "host.toml",
        &format!("version = 1\npaths = {{ write = ['project'], read = ['home', {folder:?}] }}"),
    );
    let ran = site
        .harness(&["exec", "--policy", "../host.toml", "--", "bash", "-c", rewritten(&reply)])
        .run();
    assert!(ran.code == Some(125) && ran.err.contains("turn that one off"), "{ran:?}");
    assert!(!site.at("project/ran").exists());

    let warns =
        || site.harness(&["hook", "codex", "--install"]).run().err.contains("danger-full-access");
    assert!(warns());
    site.write("home/.codex/config.toml", "sandbox_mode = 'danger-full-access'");
    assert!(!warns());
}

fn output_is_masked_even_when_it_comes_in_pieces_or_the_line_fails() {
    // The key and the card are put together here, so that no scan of this file takes them for real ones.
    let kind = "PRIVATE KEY-----";
    let key = format!("-----BEGIN {kind}\nMIIB{}\n-----END {kind}\n", "Qk".repeat(20));
    let script = "printf 'card 4242 4242 '; sleep 0.2; printf '4242 4242 \\377\\n'\n\
        head -2 key.txt >&2; sleep 0.2; tail -1 key.txt >&2; printf last; exit 3";
    for (more, is_masked) in [("[tools]\n'*' = { mask = ['cards', 'secrets'] }", true), ("", false)]
    {
        let site = site(more);
        site.write("project/key.txt", &key);
        let ran = Agent::claude(&site).script(script);
        let card = if is_masked { "[masked: cards]".into() } else { ["4242"; 4].join(" ") };
        assert_eq!((ran.code, ran.out), (Some(3), format!("card {card} \u{fffd}\nlast")));
        assert_eq!(ran.err.contains("MIIB"), !is_masked, "{}", ran.err);
    }
}

fn a_line_does_not_start_if_the_project_cannot_be_recorded() {
    let site = site("[undo]");
    let agent = Agent::claude(&site);
    agent.run("touch first").ok();
    let records = site.at("home/.local/state/agent-boundary/journal.db-undo");
    let files = fs::read_dir(records).unwrap().map(|entry| entry.unwrap().path());
    let lock =
        files.into_iter().find(|file| file.extension().is_some_and(|it| it == "lock")).unwrap();
    fs::remove_file(&lock).and_then(|()| fs::create_dir(&lock)).unwrap();
    let ran = agent.run("touch second");
    assert!(ran.code == Some(125) && ran.err.contains("journal.db-undo"), "{ran:?}");
    assert!(!site.at("project/second").exists());
}

fn the_result_of_a_rewritten_line_still_provides_values() {
    let site = site("");
    let agent = Agent::claude(&site);
    agent.run("true").ok();
    let tools = "[tools]\nBash = { labels = 'untrusted', provides = { people = '' } }\nsend = { from = { to = 'people' } }";
    site.write("project/harness.toml", &format!("{POLICY}{tools}"));
    let reply = agent.propose("printf ada");
    let response = json!({"stdout": agent.shell_for(&reply).run().ok(), "stderr": ""});
    let ran = json!({"tool_name": "Bash", "tool_input": reply["updatedInput"], "tool_response": response});
    agent.event("PostToolUse", ran);
    let asks = |to| {
        !agent.event("PreToolUse", json!({"tool_name": "send", "tool_input": {"to": to}})).is_null()
    };
    assert_eq!([asks("ada"), asks("eve")], [false, true]);
}

fn harness_exec_inside_the_sandbox_runs_its_command_there() {
    let site = site("");
    fs::hard_link(harness(), site.at("project/harness"))
        .or_else(|_| fs::copy(harness(), site.at("project/harness")).map(drop))
        .unwrap();
    let agent = Agent::claude(&site);
    let ran = agent.script("./harness exec -- cat sub/notes .env");
    assert_eq!((ran.code, &*ran.out), (Some(1), "plain"));
    assert_eq!(agent.script("./harness exec --read-only -- touch made").code, Some(125));
}
