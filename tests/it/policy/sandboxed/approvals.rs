//! How far an approval or a grant reaches for a line that widens the sandbox or leaves it.

use std::fs;

use agent_boundary::gateway::{Gateway, Journal, Run, Term};
use agent_boundary::policy::Policy;

use super::{POLICY, bash, sandboxed, tree, write};

fn open(policy: &Policy) -> (Gateway, Run) {
    let gateway = policy.gateway(Journal::memory()).unwrap();
    let run = gateway.open(policy.run_options("r"), "agent").wait().unwrap();
    (gateway, run)
}

/// Whether a hook would let the line run, with nobody at the host's prompt.
fn passes(run: &Run, line: &str) -> bool {
    run.release(bash(line), false).wait().is_ok()
}

fn text() -> String {
    format!("approvals.barrier = 'per-action'\n{POLICY}")
}

#[test]
fn a_grant_takes_nothing_else_outside() {
    let tree = tree();
    write(&tree, "project/nested/.git/HEAD");
    write(&tree, "project/bare.git/HEAD");
    // Under this default, only the ask about the outside stands in the way.
    let policy = sandboxed(&tree, &format!("default = 'allow'\n{}", text()));
    let (gateway, run) = open(&policy);
    assert!(!passes(&run, "git push origin a; python3 x.py"));
    gateway.grant(&gateway.pending().wait().unwrap()[0], "boss", Term::Run).wait().unwrap();

    for line in ["git push", &tree.fill("cd {T}/project && git push -u origin b 2>&1")] {
        assert!(passes(&run, line), "{line}");
    }
    for line in [
        "git push; python3 x.py",
        "git push | cat",
        "git push $(./x)",
        "git push > src/lib.rs",
        "GIT_SSH=./x git push",
        "./git push",
        "git -c core.sshCommand=./x push",
        "git -C nested push",
        "git push bare",
        "git push; gh pr create",
        "HARNESS_SANDBOX=off git push",
    ] {
        assert!(!passes(&run, line), "{line}");
    }
}

/// Whether a grant for this line covers it a second time.
fn is_granted(policy: &Policy, line: &str) -> bool {
    let (gateway, run) = open(policy);
    assert!(!passes(&run, line), "{line}");
    let waiting = gateway.pending().wait().unwrap();
    gateway.grant(&waiting[0], "boss", Term::Run).wait().is_ok()
        && passes(&run, line)
        && passes(&run, line)
}

#[test]
fn a_grant_ends_once_git_could_run_the_agents_code() {
    let config = "project/.git/config";
    for (file, content, why) in [
        ("project/.git/commondir", "../copy", "commondir"),
        ("project/HEAD", "ref: refs/heads/a", "HEAD"),
        ("project/.git/remotes/a", "URL: copy", ".git/remotes"),
        ("project/.git/hooks/pre-push", "npm test", "pre-push"),
        (config, "[core]\n\thooksPath = .husky/_ # husky", ".husky/_"),
        (config, "[Core] HOOKSPATH = \"~/ca\\\nche/h\"", "hooks in"),
        ("home/.gitconfig", "[core]\nhooksPath = .githooks", ".githooks"),
        (config, "[include]\npath = ../shared", "settings in"),
        (config, "[include]\npath = config", "too many"),
        (config, "[extensions]\nworktreeConfig", "config.worktree"),
        (config, "[core]\nsshCommand = sh ./ssh.sh", "core.sshcommand"),
        (config, "[remote \"a\"]\nurl = ../elsewhere", "remote.url"),
        ("project/.gitmodules", "", "submodule.recurse"),
    ] {
        let tree = tree();
        let harmless = "[core]\nhooksPath = ~/tools\n# hooksPath = a\nsshCommand = ssh -i ~/h.txt\n\
                        [remote \"origin\"]\nurl = git@a.test:b/c\n\
                        [submodule]\nrecurse = true\n[commit]\ntemplate = ./message";
        fs::write(tree.at(config), harmless).unwrap();
        let policy = sandboxed(&tree, &text());
        let (gateway, run) = open(&policy);
        assert!(!passes(&run, "git push origin a"));
        gateway.grant(&gateway.pending().wait().unwrap()[0], "boss", Term::Run).wait().unwrap();
        assert!(passes(&run, "git push"));

        write(&tree, file);
        fs::write(tree.at(file), content).unwrap();
        assert!(!passes(&run, "git push"), "{content}");
        let ruling = policy.decide(bash("git push"));
        let said = ruling.objections()[0].reason().split_once("No grant covers it").unwrap().1;
        assert!(said.contains(why), "{ruling}");
        assert!(!is_granted(&policy, "gh pr create") && is_granted(&policy, "gh pr view"));
    }
}

#[test]
fn a_grant_holds_beside_submodules_that_a_push_leaves_alone_and_never_for_another_repository() {
    let tree = tree();
    write(&tree, "project/.gitmodules");
    let policy = sandboxed(&tree, &text());
    for (setting, expected) in [("no", true), ("check", true), ("on-demand", false)] {
        let settings = format!("[push]\nrecurseSubmodules = {setting}");
        fs::write(tree.at("project/.git/config"), settings).unwrap();
        assert_eq!(is_granted(&policy, "git push"), expected, "{setting}");
    }
    write(&tree, "project/.git/config");
    write(&tree, "project/copy.git/HEAD");
    for line in ["git push file:copy", "git push src", "git push copy"] {
        assert!(!is_granted(&policy, line), "{line}");
    }
}

#[test]
fn a_grant_holds_in_a_linked_worktree_but_not_in_a_repository_that_the_agent_can_write() {
    let tree = tree();
    let open_hooks = text().replace(", \".git/hooks\"", "");
    assert!(!is_granted(&sandboxed(&tree, &open_hooks), "git push"));
    let policy = sandboxed(&tree, &text());
    write(&tree, ".git/HEAD");
    assert!(!is_granted(&policy, "git push"));

    fs::remove_dir_all(tree.at("project/.git")).unwrap();
    for (main, expected) in [("outside", true), ("project/copy", false)] {
        let own = format!("{main}/.git/worktrees/a");
        write(&tree, &format!("{own}/HEAD"));
        fs::write(tree.at(&format!("{own}/commondir")), "../..\n").unwrap();
        fs::write(tree.at("project/.git"), format!("gitdir: ../{own}\n")).unwrap();
        assert_eq!(is_granted(&policy, "git push"), expected, "{main}");
    }
}

#[test]
fn no_grant_covers_a_program_that_runs_the_projects_code() {
    let tree = tree();
    write(&tree, "project/nested/.git/HEAD");
    let policy = sandboxed(&tree, &text());
    for line in ["docker ps", "kubectl get pods", "gh pr create"] {
        assert!(is_granted(&policy, line), "{line}");
    }
    for line in [
        "npm publish",
        "cargo publish",
        "cd nested && git push",
        "git --git-dir=nested/.git push",
        "git push --recurse-submodules=on-demand",
        "docker compose up",
        "docker run image",
        "kubectl get pods --kubeconfig a",
        "gh extension install .",
    ] {
        assert!(!is_granted(&policy, line), "{line}");
    }
}

#[test]
fn a_grant_for_a_folder_does_not_open_the_folder_above_it() {
    let tree = tree();
    write(&tree, "outside/a/b.txt");
    let policy = sandboxed(&tree, &text());
    let (gateway, run) = open(&policy);
    assert!(!passes(&run, "cp -r src ../outside/a"));
    gateway.grant(&gateway.pending().wait().unwrap()[0], "boss", Term::Run).wait().unwrap();
    assert!(passes(&run, "touch ../outside/a/c.txt"));
    assert!(!passes(&run, "rm -r ../outside/a"));
}

#[test]
fn an_approval_does_not_follow_a_symlink_that_has_changed_since() {
    let tree = tree();
    let policy = sandboxed(&tree, &text());
    for (target, is_approved) in [("../outside/secret.txt", true), ("../home/h.txt", false)] {
        let (gateway, run) = open(&policy);
        tree.link("project/link", "../outside/secret.txt");
        assert!(!passes(&run, "cat link"));
        gateway.approve(&gateway.pending().wait().unwrap()[0], "boss").wait().unwrap();
        fs::remove_file(tree.at("project/link")).unwrap();
        tree.link("project/link", target);

        assert_eq!(passes(&run, "cat link"), is_approved, "{target}");
        let waiting = gateway.pending().wait().unwrap();
        assert_eq!(waiting.iter().any(|it| it.asks()[0].reason().contains("h.txt")), !is_approved);
        fs::remove_file(tree.at("project/link")).unwrap();
    }
}
