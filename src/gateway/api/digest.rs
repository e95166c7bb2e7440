//! Canonical JSON, in which equal values have equal text, and the hashes that are built on it.
//!
//! These hashes are stored, so their input may never change. `tests/fixtures/digests-v1.jsonl`
//! has test vectors.

use std::fmt::Write;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::toolkit::json::{MAX_CALL_BYTES, MAX_CALL_DEPTH};

/// Writes compact JSON with keys sorted by their bytes, integers in full and floats as in `1.5e0`.
/// It fails on a value that is too large or too deeply nested for our reader to read it back.
pub(crate) fn canonical(value: &Value) -> Result<String, String> {
    let mut text = String::new();
    write(value, 0, &mut text)?;
    if text.len() > MAX_CALL_BYTES {
        return Err(format!("it is larger than the limit of {} MiB", MAX_CALL_BYTES >> 20));
    }
    // The text is kept for as long as its call, and may have grown to twice the room that it needs.
    text.shrink_to_fit();
    Ok(text)
}

fn write(value: &Value, depth: usize, text: &mut String) -> Result<(), String> {
    let comma = |index: usize| if index == 0 { "" } else { "," };
    match value {
        Value::Array(_) | Value::Object(_) if depth >= MAX_CALL_DEPTH => {
            return Err(format!("it is nested deeper than the limit of {MAX_CALL_DEPTH} levels"));
        }
        Value::Array(items) => {
            text.push('[');
            for (index, item) in items.iter().enumerate() {
                text.push_str(comma(index));
                write(item, depth + 1, text)?;
            }
            text.push(']');
        }
        Value::Object(fields) => {
            // The keys are sorted here, because another crate in the build may have turned on
            // serde_json's `preserve_order`.
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(key, _)| *key);
            text.push('{');
            for (index, (key, field)) in fields.into_iter().enumerate() {
                let _ = write!(text, "{}{}:", comma(index), Value::from(key.as_str()));
                write(field, depth + 1, text)?;
            }
            text.push('}');
        }
        // Floats are written by hand, because serde_json's spelling has changed between releases.
        Value::Number(n) if n.is_f64() => _ = write!(text, "{:e}", n.as_f64().unwrap_or_default()),
        _ => _ = write!(text, "{value}"),
    }
    Ok(())
}

/// An action's digest. The prefix `v1:` is the version of this hash's format.
pub(crate) fn of_action(
    scope: &str,
    principal: &str,
    tool: &str,
    cwd: Option<&str>,
    args: &str,
) -> String {
    format!("v1:{}", of_list(&[scope.into(), principal.into(), tool.into(), cwd.into()], args))
}

/// The hash of a JSON list of `fields`, with canonical `args` as its last item.
pub(crate) fn of_list(fields: &[Value], args: &str) -> String {
    let mut start = String::from("[");
    for field in fields {
        let _ = write!(start, "{field},");
    }
    hex(&Sha256::new().chain_update(start).chain_update(args).chain_update("]").finalize())
}

pub(crate) fn sha256(text: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(text))
}

/// The first 16 hex digits of [`sha256`].
pub(crate) fn short(text: impl AsRef<[u8]>) -> String {
    hex(Sha256::digest(text).split_at(8).0)
}

/// Hex digits for these bytes. `hex::encode` is avoided because it builds its text one character at
/// a time, which takes longer than computing the hash.
pub(crate) fn hex(bytes: &[u8]) -> String {
    let mut digits = vec![0; bytes.len() * 2];
    let _ = hex::encode_to_slice(bytes, &mut digits);
    String::from_utf8(digits).unwrap_or_default()
}
