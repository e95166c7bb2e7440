//! The headers that repeat parts of a modern request, so that a load balancer need not read its body.
//!
//! They are always worked out from the body that is sent, since the policy or an approver may have changed that.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::protocol::{self, VERSION, VERSION_HEADER};

const MARK: &str = "x-mcp-header";

/// The arguments that a tool's schema marks with `x-mcp-header`: each one's header, and its JSON Pointer.
#[derive(Clone, Default)]
pub(crate) struct Marked(Vec<(HeaderName, String)>);

impl Marked {
    /// `None` if a mark is not valid. Such a tool cannot be called over HTTP.
    pub(crate) fn in_schema(schema: &Value) -> Option<Self> {
        let mut marked = Self::default();
        marked.collect(schema, Some(""))?;
        let names = BTreeSet::from_iter(marked.0.iter().map(|(name, _)| name.as_str()));
        (names.len() == marked.0.len()).then_some(marked)
    }

    /// `pointer` is `None` once the way from the root has had a step other than `properties`.
    fn collect(&mut self, schema: &Value, pointer: Option<&str>) -> Option<()> {
        for item in schema.as_array().into_iter().flatten() {
            self.collect(item, None)?;
        }
        for (key, value) in schema.as_object().into_iter().flatten() {
            match key.as_str() {
                MARK => {
                    let kind = schema.get("type")?.as_str()?;
                    let name = value.as_str().filter(|name| !name.is_empty())?;
                    let pointer =
                        pointer.filter(|_| ["string", "integer", "boolean"].contains(&kind))?;
                    self.0.push((format!("mcp-param-{name}").try_into().ok()?, pointer.into()));
                }
                "properties" => {
                    for (name, property) in value.as_object().into_iter().flatten() {
                        let step = name.replace('~', "~0").replace('/', "~1");
                        self.collect(
                            property,
                            pointer.map(|above| format!("{above}/{step}")).as_deref(),
                        )?;
                    }
                }
                // These hold data, and no schema.
                "const" | "default" | "enum" | "examples" => {}
                _ => self.collect(value, None)?,
            }
        }
        Some(())
    }
}

/// Each header of this message, with the value that it stands for. `None` if the header must be left out.
fn wanted<'a>(message: &'a Value, marked: &Marked) -> Vec<(HeaderName, Option<&'a Value>)> {
    let named_by = match protocol::method(message) {
        "tools/call" | "prompts/get" => Some("/params/name"),
        "resources/read" => Some("/params/uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some("/params/taskId"),
        _ => None,
    };
    let mut headers = vec![
        (HeaderName::from_static(VERSION_HEADER), protocol::meta(message, VERSION)),
        (HeaderName::from_static("mcp-method"), message.get("method")),
    ];
    headers.extend(named_by.map(|at| (HeaderName::from_static("mcp-name"), message.pointer(at))));
    let argument = |pointer| message.pointer("/params/arguments")?.pointer(pointer);
    headers.extend(marked.0.iter().map(|(name, pointer)| (name.clone(), argument(pointer))));
    headers
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

fn base64_part(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// The headers to send with this message.
pub(super) fn for_message(message: &Value, marked: &Marked) -> HeaderMap {
    let header = |(name, value): (HeaderName, Option<&Value>)| {
        let text = as_text(value?)?;
        let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
            && text.trim() == text
            && base64_part(&text).is_none();
        let text =
            if is_plain { text } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
        Some((name, HeaderValue::try_from(text).ok()?))
    };
    wanted(message, marked).into_iter().filter_map(header).collect()
}

/// The first of a client's headers that does not say what its message does.
#[cfg(feature = "server")]
pub(crate) fn mismatch(
    headers: &HeaderMap,
    message: &Value,
    marked: &Marked,
) -> Option<HeaderName> {
    let agrees = |header: &HeaderValue, value: &Value| {
        let sent = header.to_str().ok()?.trim();
        let sent = match base64_part(sent) {
            Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?,
            None => sent.into(),
        };
        // A client may write the number 42 as 42.0.
        Some(sent == as_text(value)? || value.is_number() && sent.parse().ok() == value.as_f64())
    };
    let differs = |(name, value): &(HeaderName, Option<&Value>)| match (
        Vec::from_iter(headers.get_all(name)).as_slice(),
        value.filter(|it| as_text(it).is_some()),
    ) {
        ([], None) => false,
        ([header], Some(value)) => agrees(header, value) != Some(true),
        _ => true,
    };
    wanted(message, marked).into_iter().find(differs).map(|(name, _)| name)
}
