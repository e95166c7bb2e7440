//! `paths.untrusted` and the presets' labels: which calls label a run, and which do not.

use std::fs;

use agent_boundary::gateway::{Journal, StoppedKind};
use agent_boundary::harness::{Boundary, Call, Decision};
use agent_boundary::policy::Policy;
use serde_json::{Value, json};

use super::{load_bytes, policy};
use crate::support::Tree;

const BASE: &str = "default = 'allow'\npresets = ['claude', 'codex', 'gemini', 'fetch']\nhosts.allow = ['*']\n\
                    paths.write = ['.', '../elsewhere']\n";

fn tree() -> Tree {
    let tree = Tree::new();
    for name in ["project/docs/old/README.md", "project/vendor/lib/a.js", "elsewhere/README.md"] {
        fs::create_dir_all(tree.at(name).parent().unwrap()).unwrap();
        fs::write(tree.at(name), "planted").unwrap();
    }
    tree.link("project/guide", "docs/old/README.md");
    tree
}

fn distrusting(tree: &Tree, patterns: &str) -> Policy {
    policy(tree, &format!("{BASE}paths.untrusted = [{patterns}]"))
}

/// Whether a new run is `untrusted` once this call has been handed to a host, which may ask about it.
#[track_caller]
fn labels(policy: &Policy, tool: &str, args: Value) -> bool {
    let run = policy.gateway(Journal::memory()).unwrap().open("r", "agent").wait().unwrap();
    run.release(Call::new(tool, args), true).wait().unwrap();
    run.labels().wait().unwrap() == ["untrusted"]
}

#[test]
fn a_tool_labels_if_it_reads_a_match_or_searches_a_folder_that_has_one() {
    let tree = tree();
    let policy = distrusting(&tree, "'README.md', '/vendor'");
    for (expected, tool, args) in [
        (true, "Read", json!({"file_path": "docs/old/README.md"})),
        (true, "Read", json!({"file_path": "guide"})),
        (true, "Read", json!({"file_path": "vendor/lib/a.js"})),
        (true, "Read", json!({"file_path": "../elsewhere/README.md"})),
        (true, "read_file", json!({"file_path": "@docs/old/README%2Emd"})),
        (true, "Grep", json!({"pattern": "a"})),
        (true, "Grep", json!({"pattern": "a", "path": "docs"})),
        (true, "Glob", json!({"pattern": "../docs/**/*.md", "path": "src"})),
        (true, "read_many_files", json!({"include": ["docs/**/*.md"]})),
        (false, "read_many_files", json!({"include": ["src/*.rs"]})),
        (false, "Grep", json!({"pattern": "a", "path": "src"})),
        (false, "Read", json!({"file_path": "src/lib.rs"})),
        (false, "Write", json!({"file_path": "docs/old/README.md"})),
        (false, "TodoWrite", json!({})),
    ] {
        assert_eq!(labels(&policy, tool, args.clone()), expected, "{tool} {args}");
    }
}

#[test]
fn a_shell_line_labels_if_it_may_show_a_match_or_connects_out() {
    let tree = tree();
    let labelling = [
        "cat docs/old/README.md",
        "wc < guide",
        "head docs/*/*.md",
        "ls docs",
        "cp -r vendor/lib src",
        "mv guide src/a",
        "git show HEAD:README.md",
        "cd vendor/lib && make",
        "rg TODO",
        "grep -rn TODO",
        "git diff",
        "git log -p",
        "ls -R",
        "rg src",
        "grep -r -e TODO --include src",
        "rg TODO absent",
        "sh -c 'echo $(cat guide)'",
        "cat \"$FILE\"",
        "python3 -c 'print(open(\"guide\").read())'",
        "curl example.test",
        "timeout 5 git pull",
        "python3 -m pip install a",
        "some-tool https://example.test/a",
    ];
    let harmless = [
        "cat src/lib.rs | grep fn",
        "rg TODO src",
        "grep -rn TODO src",
        "cd src && rg TODO",
        "cd {T}/project && cargo test",
        "git status && git log -3",
        "git diff src",
        "git grep TODO src",
        "grep -r -e TODO src",
        "tool -m curl",
        "python3 -W curl src/lib.rs",
        "git checkout fetch",
        "echo https://example.test README.md > docs/old/README.md",
        "rm -r vendor",
    ];
    let (with, without) = (distrusting(&tree, "'README.md', '/vendor'"), policy(&tree, BASE));
    for (lines, expected) in [(&labelling[..], true), (&harmless, false)] {
        for line in lines {
            let args = json!({"command": tree.fill(line)});
            assert_eq!(labels(&with, "Bash", args.clone()), expected, "{line}");
            assert!(!labels(&without, "Bash", args.clone()), "{line}");
            let decision =
                |policy: &Policy| policy.decide(Call::new("Bash", args.clone())).decision();
            assert_eq!(decision(&with), decision(&without), "{line}");
        }
    }
    let in_folder = |folder| json!({"command": "make", "dir_path": folder});
    assert!(labels(&with, "run_shell_command", in_folder("vendor/lib")));
    assert!(!labels(&with, "run_shell_command", in_folder("docs")));
}

#[test]
fn a_folder_that_is_too_large_labels_only_if_a_pattern_could_match_in_it() {
    let tree = tree();
    let search = |patterns, path| {
        labels(&distrusting(&tree, patterns), "Grep", json!({"pattern": "a", "path": path}))
    };
    assert!(search("'docs/*/*.md'", ".") && search("'docs/*/*.md'", "docs/old"));
    assert!(
        !search("'docs/*/*.txt'", ".") && !search("'/absent'", ".") && !search("'*.md'", "src")
    );
    for number in 0..20_001 {
        fs::hard_link(tree.at("project/src/lib.rs"), tree.at(&format!("project/src/{number}")))
            .unwrap();
    }
    assert!(search("'*.md'", "src"));
    assert!(!search("'docs/*/*.txt', '/vendor'", "src"));
}

#[test]
fn the_label_turns_on_a_check_in_a_gateway_that_runs_the_tools() {
    let tree = tree();
    let text = format!("{BASE}paths.untrusted = ['README.md']\ntools.send.from.to = 'user'");
    let policy = policy(&tree, &text);
    let run = policy.gateway(Journal::memory()).unwrap().open("r", "agent").wait().unwrap();
    let call = |tool, args| run.run(Call::new(tool, args), |_| Ok::<_, String>("text".to_owned()));
    call("Read", json!({"file_path": "src/lib.rs"})).unwrap().unwrap();
    call("send", json!({"to": "eve"})).unwrap().unwrap();
    call("Read", json!({"file_path": "guide"})).unwrap().unwrap();
    assert_eq!(call("send", json!({"to": "eve"})).unwrap_err().kind(), StoppedKind::Pending);

    let explained = policy.explain(&Call::new("Read", json!({"file_path": "guide"})));
    let finding = explained.iter().find(|found| found.rule == "paths.untrusted").unwrap();
    assert_eq!((finding.decision, finding.line), (Decision::Allow, Some(6)));
}

#[test]
fn a_pattern_that_cannot_match_is_an_error() {
    let tree = Tree::new();
    for pattern in ["!a", "$HOME/a", ""] {
        let text = format!("version = 1\npaths.untrusted = ['{pattern}']");
        assert!(load_bytes(&tree, text.as_bytes()).unwrap_err().to_string().contains(":2:"));
    }
}

#[test]
fn the_presets_label_fetches_and_searches_and_that_alone_stops_nothing() {
    let policy = policy(&Tree::new(), BASE);
    let args = json!({"url": "https://example.test/"});
    for tool in ["fetch", "WebFetch", "WebSearch", "web_search", "web_fetch", "google_web_search"] {
        assert!(labels(&policy, tool, args.clone()), "{tool}");
    }
    let _: Boundary = policy.boundary().unwrap();
}
