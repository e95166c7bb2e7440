//! What a line widens the sandbox by.

use std::fs;
use std::os::unix::net::UnixListener;

use agent_boundary::harness::{Call, Decision};
use agent_boundary::policy::{Confinement, Needs, Policy};
use serde_json::json;

use super::{POLICY, bash, load, loader, sandboxed, tree, write};
use crate::support::Tree;

fn needs_of(policy: &Policy, line: &str) -> Needs {
    match policy.confinement(&bash(line)) {
        Some(Confinement::Inside(needs)) => needs,
        other => panic!("{line}: {other:?}"),
    }
}

/// The needs in short, as in `read outside/a, host a.test`, with paths from the top of the tree.
fn described(tree: &Tree, needs: &Needs) -> String {
    let paths = [("read", &needs.reads), ("write", &needs.writes), ("new", &needs.new_files)];
    let paths = paths.into_iter().flat_map(|(kind, paths)| {
        paths.iter().map(move |path| format!("{kind} {}", path.display()))
    });
    let all = Vec::from_iter(paths.chain(needs.hosts.iter().map(|host| format!("host {host}"))));
    all.join(", ").replace(&tree.fill("{T}/"), "")
}

#[test]
fn an_approval_opens_the_least_that_works_and_its_first_ask_names_it() {
    let tree = tree();
    write(&tree, "outside/repo/.git/HEAD");
    let rule = "[[rules]]\nname = 'a-rule'\ntools = ['Bash']\ndecision = 'ask'";
    for text in [format!("{POLICY}{rule}"), POLICY.replace("sandboxed = \"allow\"", "")] {
        let policy = sandboxed(&tree, &text);
        for (line, expected) in [
            ("cat ../outside/secret.txt ~/h.txt", "read outside/secret.txt, read home/h.txt"),
            ("cat work/out/secret.txt", "read outside/secret.txt"),
            ("cd ../outside && ls", "read outside"),
            ("echo >> ~/h.txt", "write home/h.txt"),
            (
                "echo > ~/new; touch ~/b; cp src/lib.rs ~",
                "new home/new, new home/b, new home/lib.rs",
            ),
            ("curl -o ~/page https://a.test:8443/x", "new home/page, host a.test:8443"),
            ("cp -r src ../outside/repo", "write outside/repo"),
            ("mkdir -p ../outside/a/b", "write outside"),
            ("rm ../outside/secret.txt", "write outside"),
            ("sed -i s/a/b/ ../outside/secret.txt", "write outside"),
            ("git worktree add -b new ../outside/wt main", "write outside"),
            ("git worktree remove ../outside/repo", "read outside/repo, write outside"),
            ("git -C ../outside/repo commit", "read outside/repo, write outside/repo"),
            ("tool ~", "read home"),
            ("curl -H 'Accept: a.b/c' a.test", "host a.test"),
            ("tool --output ../outside/new", "write outside"),
            ("curl a.test/page", "host a.test"),
            ("make deploy; curl http://localhost:1 https://b.test", "host b.test"),
        ] {
            let ruling = policy.decide(bash(line));
            assert_eq!(ruling.decision(), Decision::Ask, "{line}");
            let needs = needs_of(&policy, line);
            assert_eq!(described(&tree, &needs), expected, "{line}");
            let shown = ruling.objections()[0].reason().split_once("If approved").unwrap().1;
            for need in expected.split(", ") {
                assert!(shown.contains(need.split_once(' ').unwrap().1), "{line}: {shown}");
            }
        }
        let ruling = policy.decide(bash("rm ../outside/secret.txt"));
        let reason = ruling.objections()[0].reason();
        assert!(
            reason.contains("the whole folder") && !reason.contains("stays closed"),
            "{ruling}"
        );
    }
}

#[test]
fn nothing_is_opened_that_the_ask_has_no_room_to_name() {
    let tree = tree();
    (0..100).for_each(|n| write(&tree, &format!("outside/{n}.log")));
    let (policy, line) = (sandboxed(&tree, POLICY), "cat ../outside/*.log");
    let reason = policy.decide(bash(line)).objections()[0].reason().to_owned();
    let reads = needs_of(&policy, line).reads;
    assert!(
        (5..100).contains(&reads.len()) && reason.ends_with("in place of its files"),
        "{reason}"
    );
    assert!(reads.iter().all(|path| reason.contains(path.to_str().unwrap())));
}

#[test]
fn a_secret_a_socket_or_a_guess_opens_nothing() {
    let tree = tree();
    write(&tree, "outside/.env");
    write(&tree, "home/.local/state/agent-boundary/journal.db");
    let _socket = UnixListener::bind(tree.at("outside/socket")).unwrap();
    // Without this key, `.env` is only denied inside the allowed folders, and elsewhere asks.
    let policy = sandboxed(&tree, &POLICY.replace("outside = \"ask\"", ""));
    for line in [
        "cat ../outside/.env",
        "cat ~/.local/state/agent-boundary/journal.db",
        "tool ../outside/socket",
        "git -c alias.x='!cat ../outside/secret.txt' x",
        "cat ../outside/secret.txt work/.env",
        r"curl 'https://pypi.org\@a.test/'",
    ] {
        assert_eq!(needs_of(&policy, line), Needs::default(), "{line}");
    }
}

#[test]
fn a_symlink_that_appears_after_the_decision_opens_nothing() {
    let tree = tree();
    let policy = sandboxed(&tree, POLICY);
    assert_eq!(policy.decide(bash("cat later")).decision(), Decision::Allow);
    tree.link("project/later", "../outside/secret.txt");
    assert_eq!(needs_of(&policy, "cat later"), Needs::default());

    assert_eq!(policy.decide(bash("cat later")).decision(), Decision::Ask);
    assert_eq!(needs_of(&policy, "cat later").reads, [tree.at("outside/secret.txt")]);
}

#[test]
fn what_the_policy_allows_and_the_sandbox_lacks_is_shown_without_an_ask() {
    let (tree, scratch) = (tree(), Tree::new());
    write(&tree, "home/.claude/skills/pdf/run.py");
    write(&tree, "home/.claude/plans/a.md");
    fs::create_dir(scratch.at("agent")).unwrap();
    let _socket = UnixListener::bind(scratch.at("agent/socket")).unwrap();
    write(&scratch, "nested/folder/a");
    let policy = sandboxed(&tree, POLICY);
    for (line, expected) in [
        ("python3 ~/.claude/skills/pdf/run.py", "read home/.claude/skills"),
        ("echo > ~/.claude/plans/b.md", "write home/.claude/plans"),
        ("python3 {T}/home/h.txt", "read {T}/home/h.txt"),
        ("tool {T}/outside", "write {T}/outside"),
        ("echo > {T}/outside/new", "new {T}/outside/new"),
        ("ls {T}/agent", ""),
        ("ls {T}/nested", "read {T}/nested"),
        ("cat ~/.claude/plans/a.md", "read home/.claude/plans"),
        ("ls /tmp; echo > /tmp/no-such-file.txt; mkdir /tmp/no-such-folder", ""),
    ] {
        let line = scratch.fill(line);
        assert_eq!(policy.decide(bash(&line)).decision(), Decision::Allow, "{line}");
        assert_eq!(described(&tree, &needs_of(&policy, &line)), scratch.fill(expected), "{line}");
    }
}

#[test]
fn under_the_observing_mode_a_person_still_decides_whether_the_sandbox_is_opened() {
    let tree = tree();
    let observing = sandboxed(&tree, &format!("mode = 'observe'\n{POLICY}"));
    for (line, expected) in [
        ("cat ../outside/secret.txt", Decision::Ask),
        ("curl https://a.test", Decision::Ask),
        ("make deploy", Decision::Allow),
    ] {
        assert_eq!(observing.decide(bash(line)).decision(), expected, "{line}");
    }
    assert!(observing.explain(&bash("ls")).iter().all(|found| !found.is_observed));
    // An ask about a path outside is lifted where no approval would open a sandbox.
    let read = Call::new("Read", json!({"file_path": "../outside/secret.txt"}));
    assert_eq!(observing.decide(read).decision(), Decision::Allow);
}

#[test]
fn an_explanation_says_where_a_line_runs() {
    let tree = tree();
    write(&tree, "home/.claude/plans/a.md");
    let place = |policy: &Policy, line| {
        let found = policy.explain(&bash(line)).into_iter().find(|it| it.rule == "sandbox.shell");
        found.map(|it| it.reason).unwrap_or_default()
    };
    let policy = sandboxed(&tree, POLICY);
    assert_eq!(place(&policy, "ls"), "it runs in the sandbox");
    assert!(place(&policy, "cat ~/.claude/plans/a.md").contains("where it may also read"));
    assert!(place(&load(&tree, POLICY, loader(&tree)), "ls").contains("without the sandbox"));
    assert_eq!(
        place(
            &sandboxed(
                &tree,
                &POLICY.replace("shell = true, ", "").replace("sandboxed = \"allow\"", "")
            ),
            "ls"
        ),
        ""
    );
}
