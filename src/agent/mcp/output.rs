//! A tool's result, as the model reads it.

use serde_json::Value;

use super::NoResult;
use crate::agent::{ToolError, Unknown};
use crate::gateway::sha256;

pub(super) fn output(reply: Result<Value, NoResult>) -> Result<String, ToolError> {
    let result = reply.map_err(|failure| match failure {
        NoResult::Declined(why) => ToolError::from(why),
        NoResult::Lost => Unknown("the server ended, or its reply could not be read".into()).into(),
    })?;
    if let Some(kind) = result.get("resultType").filter(|kind| *kind != "complete") {
        return Err(Unknown(format!(
            "the server answered with {kind}, which this loop cannot follow"
        ))
        .into());
    }
    let text = |block: &Value| match block
        .get("text")
        .or(block.pointer("/resource/text"))
        .and_then(Value::as_str)
    {
        Some(text) => text.to_owned(),
        // With a hash, so that a picture which has changed is seen to be new.
        None => format!(
            "[{} {:.8}]",
            block.get("uri").or(block.get("type")).and_then(Value::as_str).unwrap_or("content"),
            sha256(block.to_string())
        ),
    };
    let blocks: Vec<_> =
        result.get("content").and_then(Value::as_array).into_iter().flatten().map(text).collect();
    let mut text = blocks.join("\n");
    if let Some(structured) =
        result.get("structuredContent").filter(|value| text.is_empty() || !says_all(&text, value))
    {
        text = format!("{text}\n{structured}").trim_start().into();
    }
    if result.get("isError").is_some_and(|failed| failed == true) {
        Err(text.into())
    } else {
        Ok(text)
    }
}

/// Whether the text already has all that is in the value, as it does with most servers.
fn says_all(text: &str, value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(|item| says_all(text, item)),
        Value::Object(fields) => {
            fields.contains_key("mimeType") || fields.values().all(|field| says_all(text, field))
        }
        Value::String(own) => text.contains(own) || text.contains(&value.to_string()),
        other => text.contains(&other.to_string()),
    }
}
