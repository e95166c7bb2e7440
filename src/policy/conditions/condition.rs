//! A rule's `when`: a CEL condition that is compiled once, and evaluated on each call.

use std::sync::OnceLock;

use cel::common::ast::IdedExpr;
use cel::common::types::CelString;
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, ExecutionError, Program};
use serde_json::{Map, Value};

use super::compile::{MAX_DEPTH, Reads, compile};
use super::cost::{TOO_COSTLY, within_limit};
use super::direct::Direct;
use super::metering::{depth, metered};
use super::stack::on_stack_of;
use super::values::{ENV, convert, object};
use crate::harness::Call;
use crate::support::labels::{LABELS_FACT, TENANT_FACT};
use crate::support::masks::Mask;

/// The variables that a condition may use.
const VARIABLES: [&str; 5] = ["args", "tool", "facts", "principal", "run"];

pub(crate) struct Condition {
    program: Program,
    direct: Option<Direct>,
    /// The program with its steps counted, if its work can grow faster than the call does.
    metered: Option<IdedExpr>,
    /// The charges make the tree deeper than [`MAX_DEPTH`], so it may not fit the caller's stack.
    is_deep: bool,
    /// The names that a metered program looks up, such as `facts` and `args.items`.
    names: Vec<String>,
    reads: Reads,
}

impl Condition {
    /// Compiles a condition. One that reads no variable and is false can never match, which is an error.
    pub(crate) fn new(text: &str, kinds: &[Mask]) -> Result<Self, String> {
        let (program, reads) = compile(text, &VARIABLES)?;
        let mut metered = metered(program.expression(), kinds)?;
        let is_deep = metered.as_mut().map_or(0, depth) > MAX_DEPTH;
        let mut names = Vec::new();
        if metered.is_some() {
            names.extend(VARIABLES.map(String::from));
            names.extend(reads.arguments.iter().map(|name| format!("args.{name}")));
        }
        let direct = Direct::of(program.expression());
        let condition = Self { program, direct, metered, is_deep, names, reads };
        let Reads { whole, arguments, tenant, .. } = &condition.reads;
        if whole.is_empty() && arguments.is_empty() && !tenant {
            let always = condition.holds(&Call::new("", Value::Null))?;
            return always.then_some(condition).ok_or_else(|| "this can never match".into());
        }
        Ok(condition)
    }

    /// Whether the condition depends on what the call's run has seen.
    pub(crate) fn reads_run(&self) -> bool {
        self.reads.whole.contains("run")
    }

    /// Whether the condition depends on the call's arguments or its facts.
    pub(crate) fn reads_call(&self) -> bool {
        let Reads { whole, arguments, .. } = &self.reads;
        !arguments.is_empty() || whole.contains("args") || whole.contains("facts")
    }

    /// Whether the condition is true for the call. An error says why it cannot be evaluated.
    pub(crate) fn holds(&self, call: &Call) -> Result<bool, String> {
        if let Some(holds) = self.direct.as_ref().and_then(|direct| direct.holds(call)) {
            return Ok(holds);
        }
        if !self.is_deep {
            return self.evaluate(call);
        }
        on_stack_of(16 << 20, || self.evaluate(call))
            .map_err(|error| error.to_string())?
            .unwrap_or_else(|_| Err("it panicked".into()))
    }

    fn evaluate(&self, call: &Call) -> Result<bool, String> {
        let principal = self.reads.whole.contains("principal").then(|| principal(&call.facts));
        let run = (self.reads_run() || self.reads.tenant).then(|| run(&call.facts));
        let kept = self.names.iter().map(|name| (name.as_str(), OnceLock::new())).collect();
        let variables = Variables {
            call,
            reads: &self.reads,
            principal: principal.as_ref(),
            run: run.as_ref(),
            kept,
        };
        let mut context = Context::with_env(ENV.clone());
        context.set_variable_resolver(&variables);
        let result = match &self.metered {
            Some(metered) => within_limit(|| context.resolve(metered)).ok_or(TOO_COSTLY)?,
            None => self.program.execute(&context),
        };
        match result {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(other) => Err(format!("it gives a {}, not true or false", other.type_of())),
            Err(ExecutionError::NoSuchKey(key)) => Err(format!("`{key}` is missing")),
            Err(error) => {
                let kind = |name| {
                    Some(format!(
                        "`{name}` is {}",
                        convert(call.args().get(name)?).get_type().name()
                    ))
                };
                let kinds: Vec<_> = self.reads.arguments.iter().filter_map(kind).collect();
                Err(format!("{} ({})", error.to_string().replace('\n', " "), kinds.join(", "))
                    .replace(" ()", ""))
            }
        }
    }
}

/// Gives the CEL library the values of one call. It converts only what the condition reads, since
/// an argument may be a whole file. The library looks up `args.NAME` first, and `args` only if that
/// fails.
struct Variables<'a> {
    call: &'a Call,
    reads: &'a Reads,
    principal: Option<&'a Value>,
    run: Option<&'a Value>,
    /// Values that are converted only once, because a loop may read them in every round.
    kept: Vec<(&'a str, OnceLock<Converted<'a>>)>,
}

/// The value of a name, or `None` if it has none.
type Converted<'a> = Option<Box<dyn Val + 'a>>;

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        Some(match self.kept.iter().find(|(name, _)| *name == variable) {
            Some((_, kept)) => {
                CowVal::Borrowed(kept.get_or_init(|| self.convert(variable)).as_deref()?)
            }
            None => CowVal::Owned(self.convert(variable)?),
        })
    }
}

impl<'a> Variables<'a> {
    fn convert(&self, variable: &str) -> Converted<'a> {
        let Self { call, reads, principal, run, .. } = *self;
        let args = call.args();
        Some(match variable {
            "args" if reads.whole.contains("args") => convert(args),
            "args" => {
                object(reads.arguments.iter().filter_map(|name| Some((name, args.get(name)?))))
            }
            "tool" => Box::new(CelString::from(call.name())),
            "facts" => object(call.facts.iter()),
            "principal" => convert(principal?),
            "run" => convert(run?),
            // For `args.a.b` the library first looks up that whole name. An argument whose key is
            // "a.b" must not answer, or it could pose as the field `b` of the argument `a`.
            _ => convert(
                args.get(variable.strip_prefix("args.").filter(|name| !name.contains('.'))?)?,
            ),
        })
    }
}

/// What a call's facts say about its run. Outside a gateway, it has no labels, and its tenant has the empty name.
fn run(facts: &Map<String, Value>) -> Value {
    serde_json::json!({
        "labels": facts.get(LABELS_FACT).unwrap_or(&Value::Array(Vec::new())),
        "tenant": facts.get(TENANT_FACT).unwrap_or(&"".into()),
    })
}

/// The principal in a call's facts. If the host set none, it is `agent`, with no roles.
pub(crate) fn principal(facts: &Map<String, Value>) -> Value {
    facts
        .get("principal")
        .cloned()
        .unwrap_or_else(|| serde_json::json!({"name": "agent", "roles": []}))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;

    fn random_condition(random: &mut Rng, depth: u32) -> String {
        let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
        let field = pick(&["args.a", "args.b", "facts.a"]);
        let literals =
            ["0", "-1", "100", "9223372036854775807", "''", "'a'", "'ab'", "'é'", "'100'"];
        let (literal, other) = (pick(&literals), pick(&literals));
        let operator = pick(&["==", "!=", "<", "<=", ">", ">="]);
        let function = pick(&["startsWith", "endsWith", "contains"]);
        let kind = random.u32(..if depth == 0 { 6 } else { 12 });
        let mut inner = || random_condition(random, depth - 1);
        match kind {
            0 => field.into(),
            1 => format!("has({field})"),
            2 => format!("{field}.{function}({literal})"),
            3 => format!("{field} in [{literal}, {other}]"),
            4 | 5 => format!("{field} {operator} {literal}"),
            6 | 7 => format!("!({})", inner()),
            8 | 9 => format!("({}) && ({})", inner(), inner()),
            _ => format!("({}) || ({})", inner(), inner()),
        }
    }

    #[test]
    fn a_direct_answer_is_the_one_that_cel_gives() {
        let values = json!([0, -1, 100, 101, i64::MAX, u64::MAX, 100.0, 0.5, "", "a", "ab", "b", "é", "😀", "100",
                            true, false, null, ["a"], {"a": 1}]);
        let (mut random, mut answers) = (Rng::with_seed(24), [0, 0]);
        for _ in 0..300 {
            let text = random_condition(&mut random, 2);
            let compile = || Condition::new(&text, &[]).unwrap();
            let condition = on_stack_of(128 << 20, compile).unwrap().unwrap();
            for _ in 0..100 {
                // One position is past the end, and leaves the field out.
                let mut field =
                    |name: &str| Some((name.into(), values.get(random.usize(..21))?.clone()));
                let args = Map::from_iter(["a", "b"].into_iter().filter_map(&mut field));
                let mut call = Call::new("t", args.into());
                call.facts.extend(field("a"));
                if let Some(holds) = condition.direct.as_ref().and_then(|it| it.holds(&call)) {
                    assert_eq!(condition.evaluate(&call), Ok(holds), "{text} on {call:?}");
                    answers[usize::from(holds)] += 1;
                }
            }
        }
        assert!(answers.iter().all(|count| *count > 500), "{answers:?}");
    }
}
