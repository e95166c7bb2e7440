//! What the allowlists share: naming the argument that holds a path or a URL.

use std::error::Error;
use std::fmt;

use serde_json::Value;

/// `name`, `/json/pointer`, or either with a `?` after it if the argument may be left out.
#[derive(Clone, Debug)]
pub(crate) struct Argument {
    name: String,
    optional: bool,
}

impl Argument {
    pub(crate) fn new(declared: &str) -> Self {
        let name = declared.strip_suffix('?').unwrap_or(declared);
        Self { name: name.into(), optional: name != declared }
    }

    /// The argument's string, or each string of its list. `None` if it is optional and left out.
    pub(crate) fn strings<'a>(
        &self,
        args: &'a mut Value,
    ) -> Result<Option<Vec<&'a mut String>>, String> {
        let name = &self.name;
        let value = if name.starts_with('/') { args.pointer_mut(name) } else { args.get_mut(name) };
        // Models often fill in an optional argument with an empty value.
        let empty = |value: &Value| value == "" || value.as_array().is_some_and(Vec::is_empty);
        let items = match value.filter(|value| !(value.is_null() || self.optional && empty(value)))
        {
            None if self.optional => return Ok(None),
            None => return Err(format!("argument `{name}` is missing")),
            Some(Value::Array(items)) => items.as_mut_slice(),
            Some(single) => std::slice::from_mut(single),
        };
        let strings = items.iter_mut().map(|item| match item {
            Value::String(text) => Ok(text),
            _ => Err(format!("argument `{name}` must be a string or a list of strings")),
        });
        strings.collect::<Result<_, _>>().map(Some)
    }
}

/// An allowlist entry that cannot be read, or could never match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidEntry {
    entry: String,
    pub(crate) problem: String,
}

impl InvalidEntry {
    pub(crate) fn new(entry: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { entry: entry.to_string(), problem: problem.to_string() }
    }
}

impl fmt::Display for InvalidEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the entry {:?} cannot be used: {}", self.entry, self.problem)
    }
}

impl Error for InvalidEntry {}
