//! Evaluates the most usual conditions straight on a call's JSON, with no conversion to CEL's values.
//!
//! That covers comparing an argument or a fact with a literal, and `&&`, `||` and `!` of such tests. This
//! answers only if each value that it looks at is there, and has the literal's own type. Everything else,
//! and so every error, is left to the CEL library. A test checks that the two agree.

use std::cmp::Ordering;

use cel::common::ast::{CallExpr, Expr, IdedExpr, LiteralValue, operators};
use serde_json::Value;

use crate::harness::Call;

/// A condition that needs no CEL library for an ordinary call.
pub(super) enum Direct {
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
    Not(Box<Self>),
    /// The field is true.
    Flag(Field),
    /// The function says which orders of the field and the literal count as a match.
    Compare(Field, Literal, fn(Ordering) -> bool),
    /// A function such as `startsWith`, on the field and the text.
    Search(Field, String, fn(&str, &str) -> bool),
    OneOf(Field, Vec<Literal>),
}

/// `args.NAME` or `facts.NAME`.
pub(super) enum Field {
    Argument(String),
    Fact(String),
}

pub(super) enum Literal {
    Integer(i64),
    Text(String),
}

impl Direct {
    /// Returns `None` if any part of the condition is of another kind.
    pub(super) fn of(node: &IdedExpr) -> Option<Self> {
        let Expr::Call(CallExpr { func_name, target, args }) = &node.expr else {
            return Field::of(node).map(Self::Flag);
        };
        let boxed = |node| Self::of(node).map(Box::new);
        Some(match (func_name.as_str(), target, args.as_slice()) {
            (operators::LOGICAL_AND, None, [left, right]) => Self::And(boxed(left)?, boxed(right)?),
            (operators::LOGICAL_OR, None, [left, right]) => Self::Or(boxed(left)?, boxed(right)?),
            (operators::LOGICAL_NOT, None, [inner]) => Self::Not(boxed(inner)?),
            (operators::IN, None, [field, IdedExpr { expr: Expr::List(list), .. }])
                if list.optional_indices.is_empty() =>
            {
                let literals: Option<_> = list.elements.iter().map(Literal::of).collect();
                Self::OneOf(Field::of(field)?, literals?)
            }
            (operator, None, [field, literal]) => {
                Self::Compare(Field::of(field)?, Literal::of(literal)?, comparison(operator)?)
            }
            (function, Some(field), [literal]) => {
                let Literal::Text(text) = Literal::of(literal)? else { return None };
                Self::Search(Field::of(field)?, text, search(function)?)
            }
            _ => return None,
        })
    }

    /// Whether the condition is true for the call, or `None` if the CEL library must say.
    pub(super) fn holds(&self, call: &Call) -> Option<bool> {
        Some(match self {
            Self::And(left, right) => left.holds(call)? && right.holds(call)?,
            Self::Or(left, right) => left.holds(call)? || right.holds(call)?,
            Self::Not(inner) => !inner.holds(call)?,
            Self::Flag(field) => field.of_call(call)?.as_bool()?,
            Self::Compare(field, literal, matches) => matches(literal.order(field.of_call(call)?)?),
            Self::Search(field, text, finds) => finds(field.of_call(call)?.as_str()?, text),
            Self::OneOf(field, literals) => {
                let value = field.of_call(call)?;
                for literal in literals {
                    if literal.order(value)?.is_eq() {
                        return Some(true);
                    }
                }
                false
            }
        })
    }
}

impl Field {
    fn of(node: &IdedExpr) -> Option<Self> {
        let Expr::Select(select) = &node.expr else { return None };
        // `test` marks `has(args.NAME)`, and a name in backquotes can have a dot.
        let is_plain = !select.test && !select.field.contains('.');
        match &select.operand.expr {
            Expr::Ident(name) if is_plain && name == "args" => {
                Some(Self::Argument(select.field.clone()))
            }
            Expr::Ident(name) if is_plain && name == "facts" => {
                Some(Self::Fact(select.field.clone()))
            }
            _ => None,
        }
    }

    fn of_call<'a>(&self, call: &'a Call) -> Option<&'a Value> {
        match self {
            Self::Argument(name) => call.args().get(name),
            Self::Fact(name) => call.facts.get(name),
        }
    }
}

impl Literal {
    fn of(node: &IdedExpr) -> Option<Self> {
        match &node.expr {
            Expr::Literal(LiteralValue::Int(number)) => Some(Self::Integer(*number.inner())),
            Expr::Literal(LiteralValue::String(text)) => Some(Self::Text(text.inner().into())),
            _ => None,
        }
    }

    /// How the value compares with this, if it is of the same type.
    fn order(&self, value: &Value) -> Option<Ordering> {
        match self {
            Self::Integer(number) => Some(value.as_i64()?.cmp(number)),
            Self::Text(text) => Some(value.as_str()?.cmp(text)),
        }
    }
}

fn comparison(operator: &str) -> Option<fn(Ordering) -> bool> {
    Some(match operator {
        operators::EQUALS => Ordering::is_eq,
        operators::NOT_EQUALS => Ordering::is_ne,
        operators::LESS => Ordering::is_lt,
        operators::LESS_EQUALS => Ordering::is_le,
        operators::GREATER => Ordering::is_gt,
        operators::GREATER_EQUALS => Ordering::is_ge,
        _ => return None,
    })
}

fn search(function: &str) -> Option<fn(&str, &str) -> bool> {
    Some(match function {
        "startsWith" => |text, part| text.starts_with(part),
        "endsWith" => |text, part| text.ends_with(part),
        "contains" => |text, part| text.contains(part),
        _ => return None,
    })
}
