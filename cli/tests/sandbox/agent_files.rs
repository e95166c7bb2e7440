//! What a coding agent's scripts can do to files, and what the model and the journal learn of a refusal.

use std::fs;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::agent::{Agent, POLICY, site};
use crate::{Run, SECRET, Site, Tests, next_line};

pub fn tests() -> Tests {
    tests![
        a_refused_file_is_explained_and_journaled,
        an_error_that_the_sandbox_did_not_cause_is_not_blamed_on_it,
        a_secret_that_appears_between_calls_is_covered,
        a_missing_protected_name_cannot_be_created_and_no_placeholder_stays,
        a_placeholder_holds_until_the_last_of_two_calls_has_ended,
        what_is_read_only_stays_so_in_a_folder_of_settings,
        a_placeholder_is_valid_json_and_keeps_what_a_person_writes_into_it,
        an_opened_repository_is_guarded_as_the_project_is,
        git_passes_over_an_untracked_policy,
        git_cannot_prune_another_worktree_or_be_led_to_other_hooks,
        a_repository_above_the_project_is_explained,
        git_commits_everything_but_the_denied_files,
        git_works_in_a_linked_worktree_but_a_forged_link_opens_nothing,
        a_file_in_tmp_passes_between_the_shell_and_the_file_tools,
        a_link_left_in_tmp_leads_no_later_mount_astray,
        a_script_can_use_its_own_unix_sockets_but_not_the_machines,
        an_approved_look_at_the_home_folder_shows_no_credentials,
        plain_exec_explains_a_refused_file_and_a_dropped_variable,
    ]
}

fn a_refused_file_is_explained_and_journaled() {
    let site = site("");
    site.write("outside/bin/tool", "");
    let agent = Agent::claude(&site);
    for (script, path, key) in [
        ("python3 -c 'print(open(\".env\").read())'", "project/.env", "paths.deny"),
        ("cat ~/.ssh/id", "home/.ssh/id", "paths.deny"),
        ("cat ../outside/key", "outside/key", "sandbox.read"),
        ("echo x > ../outside/new", "outside/new", "sandbox.write"),
        ("echo x > ../new", "new", "sandbox.write"),
        ("echo x >> harness.toml", "project/harness.toml", "self-protection"),
    ] {
        let ran = agent.script(script);
        let path = site.0.path().canonicalize().unwrap().join(path).display().to_string();
        assert!(ran.code != Some(0) && !ran.out.contains(SECRET), "{ran:?}");
        let hint = ran.err.lines().find(|line| line.starts_with("harness: ")).unwrap_or_default();
        assert!(
            hint.contains(&path) && hint.contains(key) && hint.contains("Ask the user"),
            "{ran:?}"
        );
        assert!(agent.denials().contains(&format!("open {path}")), "{script}");
    }
    assert!(!site.at("outside/new").exists() && !site.at("new").exists());

    let path = format!("{}:{}", crate::PATH, site.at("outside/bin").display());
    let ran = agent.shell("tool").env("PATH", path).run();
    assert!(ran.err.contains("outside/bin/tool") && ran.err.contains("sandbox.read"), "{ran:?}");

    // The line that a refusal names opens the folder for the run's next call.
    site.write("outside/docs/a.txt", "hello");
    let refused = agent.script("cat ../outside/docs/a.txt");
    let line = refused.err.split('`').find_map(|part| part.strip_prefix("harness allow read "));
    site.harness(&["allow", "read", line.unwrap()]).run().ok();
    assert_eq!(agent.script("cat ../outside/docs/a.txt").out, "hello");
    assert!(!agent.script("cat ../outside/key").out.contains(SECRET));
}

fn an_error_that_the_sandbox_did_not_cause_is_not_blamed_on_it() {
    let site = site("");
    let agent = Agent::claude(&site);
    let script = "cat missing.txt /tmp/missing /no/such/place missing.pem; no-such-program; ./sub/notes\n\
        echo \"Permission denied: 'sub/notes'\" >&2; curl -sS localhost:1";
    assert!(!agent.script(script).err.contains("harness:"));
    assert_eq!(agent.denials(), "");
}

fn a_secret_that_appears_between_calls_is_covered() {
    let site = site("");
    let agent = Agent::claude(&site);
    agent.run("sleep 600 >/dev/null 2>&1 & echo $! > pid").ok();
    site.write("project/sub/new.pem", SECRET);
    // The earlier call's process has no cover on the file, and must not lend its view.
    assert_eq!(
        agent.script("cat sub/new.pem /proc/$(cat pid)/cwd/sub/new.pem /proc/1/root/$PWD/.env").out,
        ""
    );
}

fn names_in(site: &Site, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(site.at(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn a_missing_protected_name_cannot_be_created_and_no_placeholder_stays() {
    let names = [
        ".claude/settings.json",
        ".claude/skills/a",
        ".codex/hooks.json",
        ".gemini/settings.json",
        ".mcp.json",
        ".git/hooks/pre-commit",
    ];
    let plant = format!(
        "for name in {}; do top=${{name%%/*}}; [ $top = .git ] || mv $top moved; rmdir $top; mkdir -p $(dirname $name); echo x > $name; done\n\
         echo x > .claude/plans/new",
        names.join(" ")
    );
    for is_guarded in [false, true] {
        let site = site("");
        site.write("project/.claude/plans/old", "");
        site.write("project/.git/HEAD", "");
        site.write("project/script.sh", &plant);
        let before = names_in(&site, "project");
        match is_guarded {
            true => drop(Agent::claude(&site).run("bash script.sh")),
            false => drop(site.outside(&plant.replace("mv $top moved", ":")).run()),
        }
        for name in names {
            assert_eq!(site.at("project").join(name).exists(), !is_guarded, "{name}");
        }
        assert!(site.at("project/.claude/plans/new").exists());
        assert_eq!(names_in(&site, "project") == before, is_guarded);
    }
}

fn a_placeholder_holds_until_the_last_of_two_calls_has_ended() {
    let site = site("");
    // With the user's own policy, `harness.toml` is a missing protected name too.
    fs::remove_file(site.at("project/harness.toml")).unwrap();
    site.write("home/.config/agent-boundary/harness.toml", POLICY);
    site.write(
        "project/wait.sh",
        "echo ready; read; echo x > .mcp.json; echo x > harness.toml; echo tried",
    );
    let agent = Agent::claude(&site);
    let mut waiting = agent.shell("bash wait.sh").ready();
    agent.run("true").ok();
    drop(waiting.stdin.take());
    assert_eq!(next_line(&mut waiting), "tried");
    waiting.wait().unwrap();
    assert_eq!(names_in(&site, "project"), [".env", "sub", "wait.sh"]);
}

fn what_is_read_only_stays_so_in_a_folder_of_settings() {
    let site = site("");
    site.write(
        "project/harness.toml",
        &POLICY.replace("read_only = [", "read_only = ['.claude', "),
    );
    for name in ["project/.claude/CLAUDE.md", "project/.claude/notes/a", "project/.codex"] {
        site.write(name, "old");
    }
    Agent::claude(&site)
        .script("echo new | tee .claude/CLAUDE.md .claude/notes/a; rm .codex; mkdir .codex");
    for name in ["project/.claude/CLAUDE.md", "project/.claude/notes/a", "project/.codex"] {
        assert_eq!(site.read(name).unwrap(), "old");
    }
}

fn a_placeholder_is_valid_json_and_keeps_what_a_person_writes_into_it() {
    let site = site("");
    let agent = Agent::claude(&site);
    let mut call = agent
        .shell("find . -name '*.json' | xargs python3 -m json.tool >&2 && echo ready; read")
        .ready();
    site.write("project/.mcp.json", "{}");
    call.wait().unwrap();
    assert_eq!(site.read("project/.mcp.json").unwrap(), "{}");
}

fn an_opened_repository_is_guarded_as_the_project_is() {
    let site = site("");
    site.outside("git init -q ../outside").run().ok();
    let planted = [".git/hooks/pre-commit", ".claude/settings.json", "harness.toml"];
    let plant = format!(
        "cd ../outside; mkdir .claude; echo x | tee -a made .git/config {}",
        planted.join(" ")
    );
    site.write("project/plant.sh", &plant);
    let (agent, config) = (Agent::claude(&site), site.read("outside/.git/config"));
    let reply = agent.propose("mkdir ../outside/new; sh plant.sh");
    assert_eq!(reply["permissionDecision"], "ask");
    agent.shell_for(&reply).run();
    assert_eq!(names_in(&site, "outside"), [".git", "key", "made", "new"]);
    assert_eq!(
        (site.read("outside/.git/config"), site.read("outside/.git/hooks/pre-commit")),
        (config, None)
    );
}

fn git_passes_over_an_untracked_policy() {
    let site = site("read = ['~/.gitconfig']");
    with_git(&site);
    site.outside("git rm -q --cached harness.toml && git commit -qm second").run().ok();
    let work = "git stash -qu && git stash pop -q && git switch -qc next && git add -A && git commit -qm third && \
        git switch -q - && git merge -q next && git clean -fdq && cat sub/notes";
    assert!(Agent::claude(&site).script(work).ok().ends_with("plain"));
}

fn git_cannot_prune_another_worktree_or_be_led_to_other_hooks() {
    let site = site("read = ['~/.gitconfig']");
    with_git(&site);
    site.outside("git worktree add -q ../mine").run().ok();
    let agent = Agent::claude(&site);
    agent.script("git worktree prune; echo elsewhere > .git/commondir");
    assert!(!site.at("project/.git/commondir").exists());
    site.outside("git -C ../mine status").run().ok();
    agent
        .script("git worktree add -q sub/own --no-checkout && git worktree remove -f sub/own")
        .ok();
}

fn a_repository_above_the_project_is_explained() {
    let site = site("");
    let agent = Agent::claude(&site);
    assert!(!agent.run("git status").err.contains("harness:"));
    site.outside("git init -q ..").run().ok();
    assert!(agent.run("git status").err.contains("is outside the sandbox"));
}

fn with_git(site: &Site) {
    site.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.test");
    site.write("project/fixture.pem", SECRET);
    site.outside("git init -q && touch -d yesterday fixture.pem && git add fixture.pem harness.toml && git commit -qm first").run().ok();
}

fn git_commits_everything_but_the_denied_files() {
    let site = site("read = ['~/.gitconfig']");
    with_git(&site);
    let agent = Agent::claude(&site);
    assert_eq!(agent.run("git status --short").ok(), "?? sub/\n");
    agent.run("git add -A && git commit -qam second").ok();
    agent.script("git clean -fdq").ok();
    assert_eq!(site.outside("git ls-files").run().ok(), "fixture.pem\nharness.toml\nsub/notes\n");
    assert_eq!(site.outside("git status --short").run().ok(), "?? .env\n");
}

fn git_works_in_a_linked_worktree_but_a_forged_link_opens_nothing() {
    let site = site("read = ['~/.gitconfig']");
    with_git(&site);
    site.outside("cd .. && mv project main && git -C main worktree add -q ../project -b work")
        .run()
        .ok();
    let agent = Agent::claude(&site);
    agent.run("echo x > new && git add new && git commit -qm second").ok();
    assert_eq!(site.outside("git -C ../main log --format=%s work").run().ok(), "second\nfirst\n");
    let config = site.read("main/.git/config");
    let ran = agent.script("cat ../main/.env; echo x >> ../main/.git/config; echo x > ../main/.git/hooks/post-commit; echo x > .git");
    assert_eq!((&*ran.out, site.read("main/.git/config")), ("", config));
    assert!(!site.at("main/.git/hooks/post-commit").exists());
    agent.script("rm ../main/.git/index; echo x > ../main/.git/HEAD");
    assert_eq!(site.outside("git -C ../main diff --cached --name-only").run().ok(), "");

    let link = site.read("project/.git").unwrap();
    site.outside("cd .. && mv project elsewhere && git -C elsewhere worktree repair && mkdir project && cp main/harness.toml project").run();
    site.write("project/.git", &link);
    assert_eq!(agent.script("cat ../main/.git/HEAD").out, "");
}

fn a_file_in_tmp_passes_between_the_shell_and_the_file_tools() {
    let site = site("");
    let agent = Agent::claude(&site);
    let [written, made] =
        [(); 2].map(|()| tempfile::NamedTempFile::new_in("/tmp").unwrap().into_temp_path());
    let [written_name, made_name] = [&written, &made].map(|path| path.to_str().unwrap());
    fs::write(&written, "echo from the tool").unwrap();
    fs::remove_file(&made).unwrap();
    agent.run(&format!("sh {written_name} > {made_name} && rm {written_name}")).ok();
    assert!(!made.exists());
    agent.event("PreToolUse", json!({"tool_name": "Read", "tool_input": {"file_path": made_name}}));
    assert_eq!(fs::read_to_string(&made).unwrap(), "from the tool\n");
    assert_eq!(agent.run(&format!("cat {written_name}")).code, Some(1));

    agent.run(&format!("echo body > {made_name}")).ok();
    agent.propose(&format!("gh pr create --body-file={made_name}"));
    assert_eq!(fs::read_to_string(&made).unwrap(), "body\n");

    // A file that the run has never been given is somebody else's.
    let others = tempfile::NamedTempFile::new_in("/tmp").unwrap().into_temp_path();
    agent.script(&format!("echo x > {}", others.display())).ok();
    agent.event(
        "PreToolUse",
        json!({"tool_name": "Read", "tool_input": {"file_path": others.to_str()}}),
    );
    assert_eq!(fs::read_to_string(&others).unwrap(), "");
}

fn a_link_left_in_tmp_leads_no_later_mount_astray() {
    let (site, other) = (site(""), tempfile::tempdir_in("/tmp").unwrap());
    fs::create_dir(other.path().join("data")).unwrap();
    let (agent, top) = (Agent::claude(&site), other.path().display());
    agent.script(&format!("ln -s {} {top}", site.at("outside").display())).ok();
    agent.run(&format!("ls {top}/data"));
    assert_eq!(names_in(&site, "outside"), ["key"]);
}

fn a_script_can_use_its_own_unix_sockets_but_not_the_machines() {
    let site = site("");
    let servers = ["project/sub/socket", "outside/socket"]
        .map(|name| UnixListener::bind(site.at(name)).unwrap());
    let connect = "import socket as s, sys\nown = s.socket(s.AF_UNIX); own.bind('\\0own'); own.listen()\n\
        print([s.socket(s.AF_UNIX).connect_ex(to) == 0 for to in ['\\0own', 'sub/socket', '../outside/socket']])";
    site.write("project/connect.py", connect);
    assert_eq!(site.outside("python3 connect.py").run().ok(), "[True, True, True]\n");
    assert_eq!(Agent::claude(&site).run("python3 connect.py").ok(), "[True, False, False]\n");
    drop(servers);
}

fn an_approved_look_at_the_home_folder_shows_no_credentials() {
    let site = site("");
    site.write(
        "project/harness.toml",
        &POLICY.replace("outside =", "agent_state = true, outside ="),
    );
    site.write("home/.codex/auth.json", SECRET);
    site.write("home/letter", "plain");
    site.write("project/peek.sh", "cat ~/letter ~/.codex/auth.json ~/.ssh/id");
    let agent = Agent::claude(&site);
    let reply = agent.propose("ls ~ > /dev/null; sh peek.sh");
    assert_eq!(reply["permissionDecision"], "ask");
    assert_eq!(agent.shell_for(&reply).run().out, "plain");
}

fn plain_exec_explains_a_refused_file_and_a_dropped_variable() {
    let site = site("");
    let ran = site.inside("cat .env").run();
    assert!(ran.err.contains("denied pattern `.env`"), "{ran:?}");
    assert!(site.harness(&["log", "--decision", "deny"]).run().ok().contains("project/.env"));
    let ran = site.harness(&["exec", "--read-only", "touch", "notes"]).run();
    assert!(ran.err.contains("--read-only") && !ran.err.contains("sandbox.write"), "{ran:?}");

    let with = |options: &str| {
        let line = format!("PORT=1234 \"$0\" exec {options} -- printenv PORT; exit");
        site.command("sh").args(["-c", &line, &crate::harness()]).run()
    };
    assert!(with("").err.contains("did not get PORT"));
    assert_eq!(with("--env PORT").ok(), "1234\n");
}
