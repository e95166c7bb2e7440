//! The lines that run outside the sandbox.

use agent_boundary::harness::Decision;
use agent_boundary::policy::Confinement;

use super::{POLICY, assert_lines, bash, sandboxed, tree};

#[test]
fn a_line_that_needs_the_outside_always_asks_and_says_so_first() {
    let tree = tree();
    let rule = "[[rules]]\nname = 'a-rule'\ntools = ['Bash']\ndecision = 'ask'";
    let open = "version = 1\ndefault = 'allow'\npresets = ['claude']\nsandbox.shell = true\npaths.write = ['.']";
    for policy in [sandboxed(&tree, &format!("{POLICY}{rule}")), sandboxed(&tree, open)] {
        for line in [
            "git push",
            "ls && timeout 5 git -C src push origin",
            "echo $(gh pr view)",
            "sudo ls --help",
            "ssh host ls",
            "/usr/bin/docker run image --help",
            "python3 -m twine upload a.whl",
            "npm i -g tool",
            "cargo install tool",
            "git clone git@github.com:a/b",
            "psql postgres://db.test/a",
            "git remote add origin x",
            "cd src && git config user.name Ann",
            "git config --global user.name Ann",
            "git branch -m a b",
            "git branch -M main",
            "git branch -c a b",
            "git branch -u origin/a",
            "git branch --set-upstream-to=origin/a",
            "git switch --track origin/a",
            "git checkout -t origin/a",
            "git pull --set-upstream origin a",
            "echo > .claude/skills/a.md",
            "git status && cd src && git config user.name Ann",
            "git init t && git config user.name Ann",
            "tool init; cd src && git config user.name Ann",
            "HARNESS_SANDBOX=off ls",
            "cd src && export HARNESS_SANDBOX=off; ls",
        ] {
            let ruling = policy.decide(bash(line));
            assert_eq!(ruling.decision(), Decision::Ask, "{line}");
            assert!(
                ruling.objections()[0].reason().contains("run outside the sandbox"),
                "{ruling}"
            );
            assert_eq!(policy.confinement(&bash(line)), Some(Confinement::Outside), "{line}");
        }
    }
}

#[test]
fn the_home_folder_is_never_opened_for_writing() {
    let tree = tree();
    let policy = sandboxed(&tree, POLICY);
    for line in
        ["mkdir ~/out", "mkdir -p ../out/a", "rm ~/h.txt", "mv src ~/b", "git worktree add ~/wt"]
    {
        let ruling = policy.decide(bash(line));
        assert_eq!(ruling.decision(), Decision::Ask, "{line}");
        assert!(ruling.objections()[0].reason().contains("never opened"), "{ruling}");
        assert_eq!(policy.confinement(&bash(line)), Some(Confinement::Outside), "{line}");
    }
}

#[test]
fn a_line_that_works_inside_stays_there() {
    let policy = sandboxed(&tree(), POLICY);
    for line in [
        "docker --version; docker compose version; which gh; command -v sudo",
        "git push --help; gh pr create --help",
        "echo git push HARNESS_SANDBOX=off",
        "git commit -m 'sudo docker'",
        "git remote -v; git config user.name; git config --get-regexp a b",
        "git fetch origin main:main",
        "git branch -d a; git branch -D a; git branch -vv; git switch -c a; git switch a",
        "git checkout -m a; git checkout --no-track -b a origin/a",
        "mkdir t && cd t && git init && git config user.name Ann",
        "cd $(mktemp -d) && git remote add origin x",
        "npm publish --dry-run; npm ls -g; cargo install --root tools tool",
        "./target/debug/service start",
        "git init src && ls && cd src && git config user.name Ann",
        "echo > /dev/tcp/127.0.0.1/80",
        "tool s3://bucket/a 'https://a.test is down' 'https://*.a.test'",
        "HARNESS_SANDBOX=on OTHER=off ls",
    ] {
        assert_eq!(policy.decide(bash(line)).decision(), Decision::Allow, "{line}");
        assert!(matches!(policy.confinement(&bash(line)), Some(Confinement::Inside(_))), "{line}");
    }
}

#[test]
fn outside_the_whole_line_is_judged_as_without_a_sandbox() {
    let tree = tree();
    assert_lines(
        &sandboxed(&tree, &format!("default = 'deny'\n{POLICY}")),
        "allow              | python3 x.py
         deny default       | git push; python3 x.py
         deny default       | HARNESS_SANDBOX=off python3 x.py
         ask sandbox.shell  | HARNESS_SANDBOX=off ls
         deny commands.deny | git push -f",
    );
    let policy = sandboxed(&tree, POLICY);
    assert_eq!(policy.confinement(&bash("echo > /dev/tcp/a.test/80")), Some(Confinement::Outside));
}

#[test]
fn a_line_that_cannot_be_parsed_is_still_denied_for_a_command_behind_a_keyword_or_a_variable() {
    assert_lines(
        &sandboxed(&tree(), POLICY),
        "allow         | exec {fd}>out; if A=1 ls; then ls; fi
         deny commands | exec {fd}>out; if mkfs a; then ls; fi
         deny commands | exec {fd}>out; A=1 mkfs a",
    );
}
