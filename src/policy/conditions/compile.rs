//! Parses CEL, and finds mistakes in it that the library would only report when a call arrives,
//! such as a misspelt variable or function.

use std::collections::BTreeSet;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr};
use cel::{Context, ExecutionError, Program};

use super::detects::DETECTS;
use super::values::ENV;
use crate::policy::file::suggestion;

/// The names of CEL's own types and namespaces. They look like variables in the syntax tree.
const CEL_NAMES: [&str; 16] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
    "math",
    "strings",
    "lists",
    "base64",
    "optional",
    "google",
];

/// The functions that are suggested when a condition calls one that does not exist.
const COMMON_FUNCTIONS: [&str; 13] = [
    "detects",
    "startsWith",
    "endsWith",
    "contains",
    "matches",
    "size",
    "lowerAscii",
    "upperAscii",
    "exists",
    "all",
    "double",
    "split",
    "trim",
];

/// The longest expression. The parser and the evaluator may each recurse once per operator, so this
/// bounds the stack that they need.
const MAX_BYTES: usize = 4096;

/// How deep the syntax tree of an expression may be.
pub(super) const MAX_DEPTH: usize = 32;

/// The variables that an expression reads. Only those are converted to CEL for a call.
#[derive(Default)]
pub(crate) struct Reads {
    /// The variables that the expression is allowed to use.
    variables: &'static [&'static str],
    /// The variables that the expression uses. `args` is only here if it is used as a whole, as in
    /// `size(args)`, and not for `args.NAME`.
    pub(crate) whole: BTreeSet<String>,
    /// Each NAME that the expression reads as `args.NAME`.
    pub(crate) arguments: BTreeSet<String>,
    /// Whether the expression reads `run.tenant`. That does not put `run` into `whole`, because a run's
    /// tenant never changes, and so a rule on it does not depend on what the run has seen.
    pub(crate) tenant: bool,
}

/// Compiles an expression that may use `variables`, and finds out which of them it reads.
pub(crate) fn compile(
    text: &str,
    variables: &'static [&'static str],
) -> Result<(Program, Reads), String> {
    if text.len() > MAX_BYTES {
        return Err(format!("a condition may have {MAX_BYTES} bytes at most; split it into rules"));
    }
    let program = ENV.compile(text).map_err(|errors| match errors.errors.first() {
        Some(error) => format!(
            "this is not valid CEL, at its character {}: {}",
            error.pos.1,
            simplify_parse_error(&error.msg)
        ),
        None => "this is not valid CEL".into(),
    })?;
    let mut reads = Reads { variables, ..Reads::default() };
    reads.collect(program.expression(), &mut Vec::new(), 0)?;
    Ok((program, reads))
}

impl Reads {
    /// Records the variables that `node` reads, and fails at the first mistake in it. `bound` holds
    /// the loop variables in scope, such as `x` in `list.all(x, x > 0)`.
    fn collect(
        &mut self,
        node: &IdedExpr,
        bound: &mut Vec<String>,
        depth: usize,
    ) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("a condition may be nested {MAX_DEPTH} deep at most"));
        }
        let variables = self.variables;
        // Whether a node is the policy's variable `name`, and not a loop variable that hides it.
        let free = |node: &IdedExpr, name: &str| matches!(&node.expr, Expr::Ident(n) if n == name && !bound.contains(n) && variables.contains(&name));
        let outer = bound.len();
        let children: Vec<&IdedExpr> = match &node.expr {
            Expr::Select(select) if free(&select.operand, "args") => {
                self.arguments.insert(select.field.clone());
                return Ok(());
            }
            Expr::Select(select)
                if free(&select.operand, "principal")
                    && !["name", "roles"].contains(&&*select.field) =>
            {
                return Err(format!(
                    "a principal has a `name` and `roles`, but no `{}`",
                    select.field
                ));
            }
            Expr::Select(select) if free(&select.operand, "run") && select.field == "tenant" => {
                self.tenant = true;
                return Ok(());
            }
            Expr::Select(select) if free(&select.operand, "run") && select.field != "labels" => {
                return Err(format!(
                    "a run has `labels` and a `tenant`, but no `{}`",
                    select.field
                ));
            }
            Expr::Ident(name) if bound.contains(name) || CEL_NAMES.contains(&name.as_str()) => {
                Vec::new()
            }
            Expr::Ident(name) if self.variables.contains(&name.as_str()) => {
                self.whole.insert(name.clone());
                return Ok(());
            }
            Expr::Ident(name) => {
                let hint =
                    suggestion(name, variables.iter().copied()).unwrap_or_else(|| match variables
                        .contains(&"args")
                    {
                        true => format!("; an argument is `args.{name}`, and text needs quotes"),
                        false => format!("; here there are only `{}`", variables.join("`, `")),
                    });
                return Err(format!("there is no variable `{name}`{hint}"));
            }
            Expr::Select(select) if free(&select.operand, "tool") => {
                return Err("`tool` is the tool's name itself".into());
            }
            Expr::Select(select) => vec![&select.operand],
            Expr::Call(call)
                if ["_==_", "_!=_"].contains(&&*call.func_name) && compares_roles_to_text(call) =>
            {
                return Err(
                    "`principal.roles` is a list, so write `'name' in principal.roles`".into()
                );
            }
            Expr::Call(call) if !is_declared(call) => {
                // The name is right in `args.m.exists(key, value, test)`, but that form does not exist.
                let hint = match COMMON_FUNCTIONS.contains(&call.func_name.as_str()) {
                    true => " that takes these arguments".into(),
                    false => suggestion(&call.func_name, COMMON_FUNCTIONS).unwrap_or_default(),
                };
                return Err(format!("there is no function `{}`{hint}", call.func_name));
            }
            Expr::Call(call) if call.func_name == "matches" && has_a_bad_pattern(call) => {
                return Err(
                    "`matches` takes a regular expression, and this is none; any text is `.*`"
                        .into(),
                );
            }
            Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Map(map) => {
                let pairs = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                });
                pairs.flatten().collect()
            }
            Expr::Comprehension(each) => {
                self.collect(&each.iter_range, bound, depth + 1)?;
                bound.extend(
                    [&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned(),
                );
                vec![&each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
            }
            Expr::Struct(_) => return Err("a policy has no message types".into()),
            Expr::Literal(_) | Expr::Unspecified => Vec::new(),
        };
        for child in children {
            self.collect(child, bound, depth + 1)?;
        }
        bound.truncate(outer);
        Ok(())
    }
}

/// Shortens the parser's message by dropping its list of expected tokens. For a common mistake,
/// such as `and` for `&&`, it adds what to write.
fn simplify_parse_error(message: &str) -> String {
    let complaint = message.split(" expecting").next().unwrap_or(message);
    let hints = [
        ("'= ", "equality is `==`"),
        ("'and'", "write `&&`"),
        ("'or'", "write `||`"),
        ("'not'", "write `!(…)`"),
    ];
    let hint = hints.into_iter().find(|(found, _)| complaint.contains(found));
    hint.map_or_else(|| complaint.into(), |(_, hint)| format!("{complaint}; {hint}"))
}

/// Whether this compares `principal.roles` with a literal. A list never equals a string, so the
/// comparison would always give the same answer.
fn compares_roles_to_text(call: &CallExpr) -> bool {
    let roles = |side: &IdedExpr| matches!(&side.expr, Expr::Select(s) if s.field == "roles" && matches!(&s.operand.expr, Expr::Ident(n) if n == "principal"));
    call.args.iter().any(roles)
        && call.args.iter().any(|side| matches!(side.expr, Expr::Literal(_)))
}

/// Whether this call of `matches` has a literal pattern that is not a valid regular expression. To
/// find out, the pattern is matched against itself.
fn has_a_bad_pattern(call: &CallExpr) -> bool {
    let Some(pattern) = call.args.last().filter(|pattern| matches!(pattern.expr, Expr::Literal(_)))
    else {
        return false;
    };
    let probe = CallExpr {
        func_name: "matches".into(),
        target: Some(Box::new(pattern.clone())),
        args: vec![pattern.clone()],
    };
    Context::with_env(ENV.clone()).resolve(&IdedExpr { id: 0, expr: Expr::Call(probe) }).is_err()
}

/// Whether the called function exists. The library cannot list its functions, so this calls it with
/// `null` for each argument, and looks for an "undeclared reference" error.
fn is_declared(call: &CallExpr) -> bool {
    // The form of a call of `detects` is checked later, with a better message.
    if !call.func_name.starts_with(char::is_alphabetic) || call.func_name == DETECTS {
        return true;
    }
    let null = || IdedExpr { id: 0, expr: Expr::Literal(cel::common::ast::LiteralValue::Null) };
    let namespace = |target: &IdedExpr| matches!(&target.expr, Expr::Ident(name) if CEL_NAMES.contains(&name.as_str()));
    let target = call
        .target
        .as_ref()
        .map(|target| if namespace(target) { target.clone() } else { Box::new(null()) });
    let args = call.args.iter().map(|_| null()).collect();
    let probe = IdedExpr {
        id: 0,
        expr: Expr::Call(CallExpr { func_name: call.func_name.clone(), target, args }),
    };
    !matches!(
        Context::with_env(ENV.clone()).resolve(&probe),
        Err(ExecutionError::UndeclaredReference(_))
    )
}
