//! Tests of the policy file, through the library's public API.

mod built_in;
mod cost;
mod file;
mod gateway;
mod host_arguments;
mod masks;
#[cfg(all(unix, feature = "gateway"))]
mod notify;
mod observe;
mod outside;
mod provenance;
mod rules;
mod sandboxed;
mod shadowed;
mod shell;
mod tenants;
mod tools;
#[cfg(feature = "gateway")]
mod untrusted;

use std::fs;

use agent_boundary::harness::{Call, Decision};
use agent_boundary::policy::{Loader, Policy, PolicyError};
use serde_json::{Value, json};

use crate::support::{Tree, assert_cases};

const CASES_POLICY: &str = include_str!("../../cases/harness.toml");

/// A loader whose home folder and journal are inside the test's temporary tree.
fn loader(tree: &Tree) -> Loader {
    Loader::default()
        .home(tree.at("home"))
        .journal(tree.at("home/.local/state/agent-boundary/journal.db"))
}

fn load_bytes(tree: &Tree, bytes: &[u8]) -> Result<Policy, PolicyError> {
    fs::write(tree.at("project/harness.toml"), bytes).unwrap();
    loader(tree).load(tree.at("project/harness.toml"))
}

/// Loads `text` as the project's policy, with `version = 1` put in front of it.
fn policy(tree: &Tree, text: &str) -> Policy {
    load_bytes(tree, format!("version = 1\n{text}").as_bytes()).unwrap()
}

/// Loads `tests/cases/harness.toml`.
fn cases_policy(tree: &Tree) -> Policy {
    load_bytes(tree, CASES_POLICY.as_bytes()).unwrap()
}

/// The policy's answer to a call: `allow`, or the decision and its first rule, as in `deny paths`.
fn says(policy: &Policy, tool: &str, args: Value) -> String {
    let ruling = policy.decide(Call::new(tool, args));
    match (ruling.decision(), ruling.objections().first()) {
        (Decision::Ask, Some(first)) => format!("ask {}", first.rule()),
        (Decision::Deny, Some(first)) => format!("deny {}", first.rule()),
        _ => "allow".into(),
    }
}

/// A call of the tool `shell`, which the tests' policies declare as taking a shell line.
fn shell(line: &str) -> Call {
    Call::new("shell", json!({"command": line}))
}

#[test]
fn the_shared_cases_hold() {
    let tree = Tree::new();
    let boundary = cases_policy(&tree).boundary().unwrap();
    for name in ["calls", "commands", "hosts", "paths"] {
        let cases =
            fs::read_to_string(format!("{}/tests/cases/{name}.jsonl", env!("CARGO_MANIFEST_DIR")));
        assert_cases(&boundary, &tree.fill(&cases.unwrap()));
    }
}
