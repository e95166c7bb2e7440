//! Times one decision on a call whose arguments are already parsed, against Cedar and plain closures.
//!
//! Each tool has one rule: a glob on a path, a limit on a number, or an allowed host. Half of the calls
//! are denied, and every contender must deny the same ones.

use std::collections::HashMap;
use std::hint::black_box;

use agent_boundary::harness::{Call, Decision};
use agent_boundary::policy::Policy;
use benches::{Contender, race, row};
use cedar_policy as cedar;
use serde_json::{Value, json};

const CALLS: usize = 600;
const ROUNDS: usize = 31;

/// A tool's name, the call's arguments, and whether the call should be allowed.
type Case = (String, Value, bool);

fn main() {
    for rules in [10, 100, 1000] {
        let calls = calls(rules);
        let (ours, floor, (all, each)) = (ours(rules), floor(rules), cedar_sets(rules));
        let [ours, floor, best] = race(
            ROUNDS,
            [
                contender(&calls, ROUNDS, allows(&ours)),
                contender(&calls, ROUNDS, |tool, args| floor[tool](&args)),
                contender(&calls, ROUNDS, cedar_decider(rules, |tool| &each[tool])),
            ],
        )
        .map(|seconds| seconds / CALLS as f64);
        let [usual] = race(3, [contender(&calls, 3, cedar_decider(rules, |_| &all))]);
        let path = format!("Decision, {rules} rules");
        row(&path, ours, ("Cedar, a set per tool", best), Some(0.2));
        row(&path, ours, ("Cedar, one set", usual / CALLS as f64), None);
        row(&path, ours, ("closures", floor), Some(2.5));
    }
    let (calls, policies) = (calls(10), [10, 1000].map(ours));
    let contenders = policies.each_ref().map(|policy| contender(&calls, ROUNDS, allows(policy)));
    let [few, many] = race(ROUNDS, contenders).map(|seconds| seconds / CALLS as f64);
    row("The same calls under 1000 rules", many, ("under 10", few), Some(1.5));
}

/// Makes `CALLS` calls, spread over this many tools.
fn calls(tools: usize) -> Vec<Case> {
    (0..CALLS).map(|n| case(n / 2 * 7 % tools, n % 2 == 0)).collect()
}

fn allows(policy: &Policy) -> impl Fn(&str, Value) -> bool {
    |tool, args| policy.decide(Call::new(tool, args)).decision() == Decision::Allow
}

/// Makes a contender that decides all the calls in each round. A decision consumes its arguments, so
/// every round's copies are made here, before the clock starts.
fn contender<'a>(
    calls: &[Case],
    rounds: usize,
    decide: impl Fn(&str, Value) -> bool + 'a,
) -> Contender<'a> {
    let mut copies = vec![calls.to_vec(); rounds + 1];
    Box::new(move || {
        for (tool, args, is_allowed) in copies.pop().unwrap() {
            assert_eq!(decide(&tool, black_box(args)), is_allowed, "{tool}");
        }
    })
}

fn case(n: usize, is_allowed: bool) -> Case {
    let args = match (n % 3, is_allowed) {
        (0, true) => json!({"path": format!("/work/{n}/notes.txt"), "mode": "append"}),
        (0, false) => json!({"path": "/etc/passwd", "mode": "append"}),
        (1, _) => json!({"amount": if is_allowed { 40 } else { 4000 }, "customer": "c-17"}),
        (_, true) => json!({"url": format!("https://api{n}.example.test/v1/items?page=2")}),
        (_, false) => json!({"url": "https://elsewhere.test/v1/items?page=2"}),
    };
    (format!("tool_{n}"), args, is_allowed)
}

fn ours(rules: usize) -> Policy {
    let hosts: Vec<_> = (2..rules).step_by(3).map(|n| format!("api{n}.example.test")).collect();
    let mut text = format!("version = 1\nhosts.allow = {hosts:?}\n");
    for n in 0..rules {
        let deny = |when| {
            format!(
                "[[rules]]\nname = 'r{n}'\ntools = ['tool_{n}']\nwhen = \"{when}\"\ndecision = 'deny'\n"
            )
        };
        text += &format!("[tools.tool_{n}]\n");
        text += &match n % 3 {
            0 => {
                deny(format!("!(args.path.startsWith('/work/{n}/') && args.path.endsWith('.txt'))"))
            }
            1 => deny("args.amount > 100".into()),
            _ => "urls = 'url'\n".into(),
        };
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Policy::load(&file).unwrap()
}

type Closure = Box<dyn Fn(&Value) -> bool>;

/// Writes each tool's rule as a plain closure, as the baseline without any policy engine.
fn floor(rules: usize) -> HashMap<String, Closure> {
    let rule = |n: usize| -> Closure {
        let glob = globset::Glob::new(&format!("/work/{n}/*.txt")).unwrap().compile_matcher();
        let host = format!("api{n}.example.test");
        match n % 3 {
            0 => {
                Box::new(move |args| args["path"].as_str().is_some_and(|path| glob.is_match(path)))
            }
            1 => Box::new(|args| args["amount"].as_i64().is_some_and(|amount| amount <= 100)),
            _ => Box::new(move |args| host_of(args).as_ref() == Some(&host)),
        }
    };
    (0..rules).map(|n| (format!("tool_{n}"), rule(n))).collect()
}

fn host_of(args: &Value) -> Option<String> {
    Some(url::Url::parse(args["url"].as_str()?).ok()?.host_str()?.into())
}

/// Writes the rules for Cedar in two ways: as one policy set, and as a set for each tool.
fn cedar_sets(rules: usize) -> (cedar::PolicySet, HashMap<String, cedar::PolicySet>) {
    let text = |n: usize| {
        let when = match n % 3 {
            0 => format!("context.path like \"/work/{n}/*.txt\""),
            1 => "context.amount <= 100".into(),
            _ => format!("context.host == \"api{n}.example.test\""),
        };
        format!("permit(principal, action == Action::\"tool_{n}\", resource) when {{ {when} }};")
    };
    let each = (0..rules).map(|n| (format!("tool_{n}"), text(n).parse().unwrap()));
    (String::from_iter((0..rules).map(text)).parse().unwrap(), each.collect())
}

/// Decides with Cedar in the fastest way that we found: entity ids are parsed beforehand, and the
/// context is built without Cedar's JSON reader. Cedar cannot parse a URL, so this code does that.
fn cedar_decider<'a>(
    rules: usize,
    set: impl Fn(&str) -> &'a cedar::PolicySet,
) -> impl Fn(&str, Value) -> bool {
    let id = |text: &str| text.parse::<cedar::EntityUid>().unwrap();
    let actions: HashMap<_, _> =
        (0..rules).map(|n| (format!("tool_{n}"), id(&format!("Action::\"tool_{n}\"")))).collect();
    let (agent, authorizer, entities) =
        (id("Agent::\"agent\""), cedar::Authorizer::new(), cedar::Entities::empty());
    move |tool, args| {
        let host = host_of(&args).map(|host| ("host".to_owned(), host.into()));
        let Value::Object(args) = args else { unreachable!() };
        let context = cedar::Context::from_pairs(args.into_iter().chain(host).map(
            |(name, value)| match value {
                Value::String(text) => (name, cedar::RestrictedExpression::new_string(text)),
                number => (name, cedar::RestrictedExpression::new_long(number.as_i64().unwrap())),
            },
        ))
        .unwrap();
        let request =
            cedar::Request::new(agent.clone(), actions[tool].clone(), agent.clone(), context, None);
        authorizer.is_authorized(&request.unwrap(), set(tool), &entities).decision()
            == cedar::Decision::Allow
    }
}
