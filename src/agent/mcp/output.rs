//! Turns an MCP tool's result into the text that the model reads.

use std::time::Duration;

use serde_json::{Value, json};

use crate::agent::{ToolError, Unknown};
use crate::gateway::{ResultRules, sha256};

/// Why a request to the server has no result.
pub(super) enum NoResult {
    /// The request was never sent, or the server answered with an error.
    Declined(String),
    /// The request was sent, and no usable reply came. It may have taken effect.
    Lost,
    /// The same over HTTP, for this reason.
    Broken(String),
    /// No reply came within this time. The request may have taken effect, or may still do so.
    TimedOut(Duration),
}

impl NoResult {
    pub(super) fn server_has_ended() -> Self {
        Self::Declined("the server has ended".into())
    }
}

/// Masks a result while it still has its structure. The gateway only gets the text, from which the
/// structured part may be missing, and with it the field that a pointer names.
pub(super) fn masked(result: Value, rules: &ResultRules) -> Value {
    if rules.masks.is_empty() {
        return result;
    }
    let mut reply = json!({"result": result});
    if let Some(masked) = rules.mcp_message(&reply.to_string(), |_, _, _| None) {
        reply = serde_json::from_str(&masked).unwrap_or_default();
    }
    reply.get_mut("result").map(Value::take).unwrap_or_default()
}

pub(super) fn output(reply: Result<Value, NoResult>) -> Result<String, ToolError> {
    let result = reply.map_err(|failure| match failure {
        NoResult::Declined(why) => ToolError::from(why),
        NoResult::Lost => Unknown("the server ended, or its reply could not be read".into()).into(),
        NoResult::Broken(why) => Unknown(why).into(),
        NoResult::TimedOut(time) => {
            Unknown(format!("the server did not answer within {} s", time.as_secs_f64())).into()
        }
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
        // The model only gets a label for an image or other binary content. The label has a hash, so that the
        // loop guard sees a changed screenshot as a new result.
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

/// Whether the text already contains every value of the structured result. Most servers send the same
/// data in both forms, and the model should not read it twice.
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
