//! The `[[rules]]`: finding those that concern a call, and holding each to its own examples.

use std::collections::HashSet;
use std::thread;

use serde_json::json;

use super::condition::Condition;
use super::error::suggestion;
use super::file::{self, Objects};
use super::index::{Index, is_glob};
use super::text::Source;
use super::{Compiled, Match, Policy, PolicyError};
use crate::harness::boundary::About;
use crate::harness::boundary::panicked;
use crate::harness::{Call, Decision, Objection};

/// The names under which the policy's other parts object.
const RESERVED: [&str; 14] = [
    "arguments",
    "budgets",
    "commands",
    "default",
    "hosts",
    "limits",
    "loops",
    "order",
    "paths",
    "pins",
    "read-back",
    "schema",
    "self-protection",
    "tools",
];

pub(super) struct Rules {
    all: Vec<Rule>,
    index: Index,
}

struct Rule {
    when: Option<Condition>,
    says: Match,
    /// The same, ready for a ruling.
    objection: Objection,
}

impl Rules {
    pub(super) fn new(source: &Source, written: &[file::Rule]) -> Result<Self, PolicyError> {
        let mut names = HashSet::new();
        let compile =
            |rule: &'_ file::Rule| {
                let name = &rule.name.value;
                if name.trim().is_empty()
                    || name.contains(char::is_control)
                    || !names.insert(name.clone())
                {
                    return Err(source
                        .error(&rule.name.span, "each rule needs a name of its own, on one line"));
                }
                if name.split('.').next().is_some_and(|start| RESERVED.contains(&start)) {
                    return Err(source
                        .error(&rule.name.span, "refusals already use this name; choose another"));
                }
                if rule.tools.value.is_empty() {
                    return Err(source.error(
                        &rule.tools.span,
                        "a rule with no tools can never match; \"*\" is every tool",
                    ));
                }
                let when = rule.when.as_ref().map(|when| {
                    Condition::new(&when.value).map_err(|why| source.error(&when.span, why))
                });
                let decision =
                    if let Objects::Ask = rule.decision { Decision::Ask } else { Decision::Deny };
                let condition = || {
                    rule.when.as_ref().map_or("it covers this tool".into(), |when| {
                        format!("{} holds", when.value.trim())
                    })
                };
                let reason = rule
                    .reason
                    .clone()
                    .filter(|reason| !reason.trim().is_empty())
                    .unwrap_or_else(condition);
                let says = Match::new(name, decision, reason)
                    .at(source.line(&rule.name.span))
                    .about(About::Tool);
                Ok(Rule {
                    when: when.transpose()?,
                    objection: says.clone().into_objection(),
                    says: says.fix(format!("narrow or remove the rule `{name}`")),
                })
            };
        let all = if written.is_empty() {
            Vec::new()
        } else {
            with_room(source, || written.iter().map(compile).collect())?
        };
        let tools = written
            .iter()
            .enumerate()
            .flat_map(|(n, rule)| rule.tools.value.iter().map(move |tool| (tool, n)));
        Ok(Self { all, index: Index::new(source, tools)? })
    }
}

/// The CEL parser can need more stack than the caller's thread has. Only what it touches is used.
pub(crate) fn with_room<T: Send>(
    source: &Source,
    work: impl FnOnce() -> Result<T, PolicyError> + Send,
) -> Result<T, PolicyError> {
    let failed =
        |why| PolicyError::about(&source.path, format!("its rules cannot be compiled: {why}"));
    thread::scope(|scope| {
        let compiling = thread::Builder::new().stack_size(128 << 20).spawn_scoped(scope, work);
        compiling
            .map_err(|error| failed(error.to_string()))?
            .join()
            .map_err(|panic| failed(panicked("the parser", &*panic)))?
    })
}

impl Rule {
    fn holds(&self, call: &Call) -> Result<bool, String> {
        self.when.as_ref().map_or(Ok(true), |when| when.holds(call))
    }
}

impl Rules {
    /// Hands over what each rule that concerns the call says against it.
    pub(super) fn against(&self, call: &Call, mut note: impl FnMut(&Match, &Objection)) {
        for rule in self.index.find(call.name()).iter().filter_map(|n| self.all.get(*n)) {
            match rule.holds(call) {
                Ok(false) => {}
                Ok(true) => note(&rule.says, &rule.objection),
                Err(why) => {
                    let reason = format!("its condition cannot be evaluated: {why}");
                    let fix = "correct the call; or test an optional value with has(…), and calculate with double(…)";
                    let said = Match { decision: Decision::Deny, reason, ..rule.says.clone() };
                    note(&said.clone().fix(fix), &said.into_objection());
                }
            }
        }
    }
}

/// A misspelt tool would switch its rule off without a word.
pub(super) fn check_tool_names(policy: &Compiled) -> Result<(), PolicyError> {
    let unnamed = |tool: &&file::At<String>| {
        !is_glob(&tool.value) && policy.tools.named(&tool.value).is_empty()
    };
    for tool in
        &policy.file.tool_names().into_iter().filter(|tool| unnamed(&tool)).collect::<Vec<_>>()
    {
        let named = || policy.tools.all.iter().filter_map(|tool| tool.rule.strip_prefix("tools."));
        let numbered = tool.value.contains(|c: char| c.is_ascii_digit());
        let one_slip = |name: &str| {
            name.len() > 4
                && !numbered
                && strsim::damerau_levenshtein(&name.to_lowercase(), &tool.value.to_lowercase())
                    <= 1
        };
        if policy.default == Decision::Deny || named().any(one_slip) {
            let hint = suggestion(&tool.value, named()).unwrap_or_else(|| ".".into());
            let problem = format!(
                "no table names the tool `{0}`{hint} If it is meant, add [tools.{0}]",
                tool.value
            );
            return Err(policy.source.error(&tool.span, problem));
        }
    }
    Ok(())
}

pub(super) fn try_examples(policy: &Policy) -> Result<(), PolicyError> {
    let compiled = &policy.compiled;
    for (n, (written, rule)) in compiled.file.rules.iter().zip(&compiled.rules.all).enumerate() {
        let positive = written.must_match.iter().map(|example| (example, true));
        for (at, expected) in
            positive.chain(written.not_match.iter().map(|example| (example, false)))
        {
            let example = &at.value;
            let tool =
                example.name.as_ref().or(written.tools.value.first().map(|tool| &tool.value));
            let mut call =
                Call::new(tool.cloned().unwrap_or_default(), example.args.clone().into());
            call.facts.clone_from(&example.facts);
            if let Some(principal) = &example.principal {
                call = call.with_fact(
                    "principal",
                    json!({"name": principal.name, "roles": principal.roles}),
                );
            }
            let concerned = compiled.rules.index.find(call.name()).contains(&n);
            let problem = match rule.holds(policy.decide(call).call()) {
                Err(why) if concerned => format!("cannot be evaluated on this example: {why}"),
                holds if (concerned && holds == Ok(true)) == expected => continue,
                _ if expected => "does not match this example".into(),
                _ => "matches this example, and must not".into(),
            };
            return Err(compiled
                .source
                .error(&at.span, format!("the rule `{}` {problem}", written.name.value)));
        }
    }
    Ok(())
}
