//! A strict JSON reader, which refuses a repeated key and a number that it would have to round.
//!
//! Such JSON can mean one thing to the rules and another to the tool. serde_json checks the grammar
//! and decodes the strings. The value is built here, because serde_json's `Value` silently keeps
//! the last of two equal keys, and turns a long integer into a float.
//!
//! A *flaw* is a fault of this kind in JSON whose grammar is valid. Too deep a nesting and half of
//! a surrogate pair are flaws too, and in a call so are too many values.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Map, Number, Value};

use crate::harness::argument::excerpt;

/// The largest call that is read, in bytes of JSON.
pub(crate) const MAX_CALL_BYTES: usize = 64 << 20;

/// The deepest nesting of lists and objects that is read.
pub(crate) const MAX_CALL_DEPTH: usize = 100;

/// The most values that a call may hold at any depth, and the most objects among them.
///
/// The limit on bytes does not bound a call's memory: `{"a":1}` has 7 bytes, and takes about 700 once
/// it is built, because a map makes room for eleven fields at a time.
const MAX_CALL_VALUES: usize = 500_000;
const MAX_CALL_OBJECTS: usize = 50_000;

/// From 2^53 on, an `f64` cannot hold every integer.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

/// Reads JSON. Invalid JSON and a flaw are both errors.
pub(crate) fn read(text: &str) -> Result<Value, String> {
    let (value, flaw) = read_flawed(text)?;
    flaw.map_or(Ok(value), Err)
}

/// Reads JSON, and returns its first flaw beside the value. Only invalid or oversized JSON is an
/// error. The caller can then still find a flawed call's id, and send the model a refusal.
pub(crate) fn read_flawed(text: &str) -> Result<(Value, Option<String>), String> {
    read_with(text, None)
}

/// [`read_flawed`] for a new call, in which too many values are a flaw. Stored calls and results are
/// read without that limit, so that whatever was once accepted can be read back.
pub(crate) fn read_call(text: &str) -> Result<(Value, Option<String>), String> {
    read_with(text, Some(Count::default()))
}

fn read_with(text: &str, count: Option<Count>) -> Result<(Value, Option<String>), String> {
    if text.len() > MAX_CALL_BYTES {
        return Err(format!("it is larger than the limit of {} MiB", MAX_CALL_BYTES >> 20));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
        match text.trim_start().chars().next() {
            None => "invalid JSON: it is empty".into(),
            Some('`' | '/' | '#') => {
                "invalid JSON: it starts with a code fence or a comment".into()
            }
            Some(_) => format!("invalid JSON: {error}"),
        }
    })?;
    let mut reader = Reader { rest: text, flaw: None, count };
    Ok((reader.value(0), reader.flaw))
}

/// Finds a flaw in a value that another parser built. The original digits are gone, so any float
/// beyond the 64-bit integers counts as rounded. `depth` is how deeply `value` is itself nested.
pub(crate) fn flaw_in(value: &Value, depth: usize) -> Option<String> {
    let overflowed = |n: f64| n >= u64::MAX as f64 || n <= i64::MIN as f64;
    match value {
        Value::Array(_) | Value::Object(_) if depth >= MAX_CALL_DEPTH => Some(too_deep()),
        Value::Array(items) => items.iter().find_map(|item| flaw_in(item, depth + 1)),
        Value::Object(fields) => fields.values().find_map(|field| flaw_in(field, depth + 1)),
        Value::Number(n) if n.is_f64() && n.as_f64().is_some_and(overflowed) => {
            Some(inexact(&n.to_string()))
        }
        _ => None,
    }
}

/// Builds a value from text whose grammar serde_json has already checked, and notes the first flaw.
struct Reader<'a> {
    rest: &'a str,
    flaw: Option<String>,
    /// `None` if any number of values may be read.
    count: Option<Count>,
}

/// How much has been built so far.
#[derive(Clone, Copy, Default)]
struct Count {
    values: usize,
    objects: usize,
}

impl Count {
    /// The limit that has been passed, if any, and what it counts.
    fn excess(self) -> Option<(usize, &'static str)> {
        if self.objects > MAX_CALL_OBJECTS {
            Some((MAX_CALL_OBJECTS, "objects"))
        } else {
            (self.values > MAX_CALL_VALUES).then_some((MAX_CALL_VALUES, "values"))
        }
    }
}

impl Reader<'_> {
    fn value(&mut self, depth: usize) -> Value {
        self.skip_separators();
        self.count_next();
        if self.is_full() && self.rest.starts_with(['[', '{']) {
            self.token::<IgnoredAny>();
            Value::Null
        } else if depth >= MAX_CALL_DEPTH && self.rest.starts_with(['[', '{']) {
            self.token::<IgnoredAny>();
            self.flawed(too_deep())
        } else if self.eat('[') {
            let mut items = Vec::new();
            while !self.eat(']') && !self.rest.is_empty() {
                let item = self.value(depth + 1);
                if !self.is_full() {
                    items.push(item);
                }
            }
            // The list is kept for as long as its call, and may have grown to twice the room that it needs.
            items.shrink_to_fit();
            items.into()
        } else if self.eat('{') {
            let mut fields = Map::new();
            while !self.eat('}') && !self.rest.is_empty() {
                let key = self.string();
                if fields.contains_key(&key) {
                    self.flawed(format!("the key {} is given twice", excerpt(&key)));
                }
                let field = self.value(depth + 1);
                // Past the limit a few fields are still kept. The call's name and id may follow its
                // arguments, and the refusal needs them.
                if !self.is_full() || fields.len() < 64 {
                    fields.insert(key, field);
                }
            }
            fields.into()
        } else if self.rest.starts_with('"') {
            self.string().into()
        } else if self.rest.starts_with(['t', 'f', 'n']) {
            self.token::<Option<bool>>().flatten().into()
        } else {
            self.number()
        }
    }

    /// Counts the value that comes next, and notes a flaw if it is one too many.
    fn count_next(&mut self) {
        let Some(count) = self.count.as_mut().filter(|count| count.excess().is_none()) else {
            return;
        };
        count.values += 1;
        count.objects += usize::from(self.rest.starts_with('{'));
        if let Some((limit, what)) = count.excess() {
            self.flawed(format!(
                "it has more than the limit of {limit} JSON {what}; pass bulk data as one string or in a file"
            ));
        }
    }

    fn is_full(&self) -> bool {
        self.count.is_some_and(|count| count.excess().is_some())
    }

    fn string(&mut self) -> String {
        self.token().unwrap_or_else(|| {
            self.token::<IgnoredAny>();
            self.flawed("a string holds half of a surrogate pair".into());
            String::new()
        })
    }

    fn number(&mut self) -> Value {
        let end = self.rest.find([',', ']', '}']).unwrap_or(self.rest.len());
        let (written, rest) = self.rest.split_at(end);
        self.rest = rest;
        let written = written.trim_end();
        let number = if written.contains(['.', 'e', 'E']) {
            // A large float is kept only if it prints with the digits that were written: `1.989e30`
            // does, and `9007199254740993.0` does not.
            let kept =
                |n: &f64| n.abs() < EXACT_FLOATS || digits(written) == digits(&n.to_string());
            written.parse().ok().filter(kept).and_then(Number::from_f64)
        } else {
            let unsigned = written.parse::<u64>().map(Number::from);
            unsigned.or_else(|_| written.parse::<i64>().map(Number::from)).ok()
        };
        number.map_or_else(|| self.flawed(inexact(written)), Value::Number)
    }

    /// Lets serde_json read the next value as a `T`, and moves past it. On failure nothing moves.
    fn token<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut stream = Deserializer::from_str(self.rest).into_iter();
        let token = stream.next()?.ok()?;
        self.rest = self.rest.get(stream.byte_offset()..)?;
        Some(token)
    }

    /// Moves past `bracket` if it comes next, and says whether it did.
    fn eat(&mut self, bracket: char) -> bool {
        self.skip_separators();
        self.rest.strip_prefix(bracket).map(|rest| self.rest = rest).is_some()
    }

    fn skip_separators(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
    }

    /// Notes `flaw` unless there is an earlier one, and returns null to stand in for the bad value.
    fn flawed(&mut self, flaw: String) -> Value {
        self.flaw.get_or_insert(flaw);
        Value::Null
    }
}

/// A number's significant digits.
fn digits(number: &str) -> String {
    let mantissa = number.chars().take_while(|c| !matches!(c, 'e' | 'E'));
    mantissa.filter(char::is_ascii_digit).collect::<String>().trim_matches('0').into()
}

fn inexact(number: &str) -> String {
    format!("the number {} cannot be kept exactly, so write it as a string", excerpt(number))
}

fn too_deep() -> String {
    format!("it is nested deeper than the limit of {MAX_CALL_DEPTH} levels")
}
