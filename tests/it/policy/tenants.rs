//! What a policy says about tenants, and about whose account a budget keeps.

use agent_boundary::harness::{Call, Decision};
use serde_json::json;

use super::{load_bytes, policy, shell};
use crate::support::Tree;

#[test]
fn a_rule_on_the_tenant_is_no_rule_on_labels() {
    let rule = "default = 'allow'\n[[rules]]\nname = 'trial'\ntools = ['pay']\ndecision = 'deny'\n\
                when = 'run.tenant == \"trial\"'\nmatch = [{ run.tenant = 'trial' }]\nnot_match = [{}]";
    let tree = Tree::new();
    let policy = policy(&tree, rule);
    let decision = |tenant| {
        policy.decide(Call::new("pay", json!({})).with_fact("run.tenant", tenant)).decision()
    };
    assert_eq!(["trial", "acme"].map(decision), [Decision::Deny, Decision::Allow]);
    assert!(!policy.acts_on_labels() && policy.key_that_needs_own_run("pay").is_none());
}

#[test]
fn an_agent_cannot_choose_a_tenant_or_become_the_owner() {
    let tree = Tree::new();
    let policy = policy(&tree, "default = 'allow'\ntools.shell.command = 'command'");
    // Each line, and whether it is denied to an agent without a tenant and to one with a tenant.
    for (line, expected) in [
        ("harness --tenant globex run r task", [true, true]),
        ("harness log --tenant=globex", [true, true]),
        ("harness exec --tenant globex -- ls", [true, true]),
        ("cargo run --bin harness -- --tenant globex pending", [true, true]),
        ("HARNESS_TENANT=globex claude -p hello", [true, true]),
        ("export HARNESS_TENANT=globex", [true, true]),
        ("env HARNESS_TENANT=globex codex", [true, true]),
        ("harness log", [false, true]),
        ("harness --json cancel r", [false, true]),
        ("harness check --tenant globex calls.jsonl", [false, false]),
        ("harness exec -- deploy run --tenant globex", [false, false]),
        ("grep HARNESS_TENANT=globex notes", [false, false]),
    ] {
        let is_denied = |tenant| {
            let ruling = policy.decide(shell(line).with_fact("run.tenant", tenant));
            let first = ruling.objections().first();
            first
                .is_some_and(|it| it.rule() == "self-protection" && it.decision() == Decision::Deny)
        };
        assert_eq!(["", "acme"].map(is_denied), expected, "{line}");
    }
}

#[test]
fn a_budget_has_one_kind_of_account() {
    let tree = Tree::new();
    let budget =
        |per| format!("[[budgets]]\nname = 'cash'\ntools = ['pay']\nsum = 'n'\nmax = 1\n{per}\n");
    for (budgets, mistake) in [
        (budget("per = 'a'\nper_fact = 'a'"), "only one of"),
        (budget("per_principal = true\nper_fact = 'a'"), "only one of"),
        (budget("per = 'a'") + &budget("per_fact = 'a'"), "must agree"),
        (budget("per_fact = ''"), "the name of a fact"),
    ] {
        let error = load_bytes(&tree, format!("version = 1\n{budgets}").as_bytes()).unwrap_err();
        assert!(error.to_string().contains(mistake), "{error}");
    }
}
