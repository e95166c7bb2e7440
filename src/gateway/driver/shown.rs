//! Tells the guards what the model is about to be shown, before it is handed over.
//!
//! A tool's text can reach the model in several ways: as a result or an error, as a replay, as the
//! reason why an action is unknown, or through a host that runs the tool itself. Each comes here.

use std::sync::Arc;

use serde_json::Value;

use super::{Gateway, Run};
use crate::gateway::api::{Error, Reply, ResultRules, Tool, digest};
use crate::gateway::guards::provenance::provided_parts;
use crate::gateway::guards::{self, GuardedCall, Shown};
use crate::gateway::journal::Durability;
use crate::gateway::journal::notes::{Note, Output};
use crate::gateway::lifecycle::{Lifecycle, SharedSettings, ToolEnd};
use crate::harness::Call;

/// The largest result that is parsed for the guards. A larger one is only kept as the start of its text.
const MAX_PARSED_BYTES: usize = 4 << 20;

/// A call whose output some guard watches, with what that output is.
pub(in crate::gateway) struct Showing {
    call: Call,
    tool: Tool,
    settings: Arc<SharedSettings>,
    pub shown: Shown,
    /// Set for an output that a replay cannot find in an action's stored result.
    note: Option<Output>,
}

impl Gateway {
    /// Whether some guard must be told of this call's output.
    pub(super) fn watches_output(&self, call: &Call, tool: &Tool) -> bool {
        let guarded = guarded(call, tool, &self.settings.shared);
        guards::ALL.iter().any(|guard| guard.watches_output(&guarded))
    }

    /// What the guards must be told before this call's output is handed over. `None` if none of them
    /// watches it.
    pub(in crate::gateway) fn showing(
        &self,
        call: &Call,
        tool: &Tool,
        action: Option<&str>,
    ) -> Option<Showing> {
        if !self.watches_output(call, tool) {
            return None;
        }
        let shown = Shown {
            action: action.map(Into::into),
            tool: call.name().into(),
            call: flattened(call.name().into(), &self.masked(call), false, 120),
            call_hash: digest::of_list(&[call.name().into()], &call.args().to_string()),
            text: None,
            data: Vec::new(),
            is_replay: false,
        };
        let settings = self.settings.shared.clone();
        Some(Showing { call: call.clone(), tool: tool.clone(), settings, shown, note: None })
    }

    /// An output's text, and the JSON in it if it reports a success.
    fn contents(&self, end: &ToolEnd) -> (String, Vec<Value>) {
        let text_of = |value: &Value| flattened(String::new(), value, true, Shown::MAX_TEXT_BYTES);
        let json = match end {
            ToolEnd::Succeeded(None) => return Default::default(),
            ToolEnd::Succeeded(Some(json)) if json.len() <= MAX_PARSED_BYTES => json,
            ToolEnd::Succeeded(Some(text)) | ToolEnd::Errored(text) | ToolEnd::Unknown(text) => {
                let end = text.floor_char_boundary(Shown::MAX_TEXT_BYTES);
                return (text.split_at(end).0.into(), Vec::new());
            }
        };
        if self.settings.result_reader.is_none() {
            let result = parsed_if_json(serde_json::from_str(json).unwrap_or_default());
            return (text_of(&result), vec![result]);
        }
        match self.open_envelope(json) {
            Some(Ok(result)) => (text_of(&without_mcp_fields(&result)), in_mcp_result(result)),
            Some(Err(failure)) => (text_of(&without_mcp_fields(&failure)), Vec::new()),
            None => Default::default(),
        }
    }

    /// What [`Gateway::results`] makes of a result. `None` if there is no such reader, or it panics.
    pub(super) fn open_envelope(&self, json: &str) -> Option<Result<Value, Value>> {
        let read = self.settings.result_reader.as_ref()?;
        let envelope = serde_json::from_str(json).unwrap_or_default();
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(envelope))).ok()
    }
}

impl Showing {
    /// Adds the output, where that is known.
    pub fn with_output(mut self, gateway: &Gateway, end: &ToolEnd) -> Self {
        let (text, data) = gateway.contents(end);
        // A tool may echo a secret argument, and this text is quoted in the asks of other calls.
        let text = gateway.without_secrets_of(&self.call, &text);
        (self.shown.text, self.shown.data) = (Some(text), data);
        self
    }

    /// Takes the data of a success from the MCP result that its text was made of, if there is one.
    pub fn with_mcp_result(mut self, gateway: &Gateway, result: Option<&Value>) -> Self {
        // A failure has no data, and neither has a result that is too large.
        if let Some(result) = result.filter(|_| !self.shown.data.is_empty()) {
            self.shown.data = in_mcp_result(result.clone());
            return self.noted(gateway);
        }
        self
    }

    /// Has the output kept for a replay, if it teaches the guards anything. Call this last.
    pub fn noted(mut self, gateway: &Gateway) -> Self {
        let provided = provided_parts(&self.tool.guard_settings, &self.shown.data);
        self.note = Some(Output {
            setting: self.settings.setting_id.clone(),
            tool: self.shown.tool.clone(),
            cwd: self.call.cwd().map(|cwd| cwd.to_string_lossy().into()),
            args: gateway.masked(&self.call).to_string(),
            data: provided.iter().map(Value::to_string).collect(),
            is_replay: self.shown.is_replay,
        });
        self
    }

    /// Tells the guards, inside a step. That step must be synced.
    pub fn record(&self, lifecycle: &mut Lifecycle, run: &str) -> Result<(), Error> {
        let receipts = lifecycle.receipts_written();
        lifecycle.show(run, &guarded(&self.call, &self.tool, &self.settings), &self.shown)?;
        let has_labelled = lifecycle.receipts_written() > receipts;
        match self.note.as_ref().filter(|note| has_labelled || !note.data.is_empty()) {
            Some(note) => lifecycle.note("shown", run, Note::Output(Box::new(note.clone()))),
            None => Ok(()),
        }
    }
}

impl Run {
    /// Reports the result of a call that was [released](Self::release) to a host. `Err` is the text of
    /// the tool's error.
    #[doc(hidden)]
    pub fn report_output(&self, call: Call, output: Result<&Value, &str>) -> Reply<()> {
        let tool = self.gateway.labelled_tool_of(&call);
        let Some(showing) = self.gateway.showing(&call, &tool, None) else {
            return self.show(None);
        };
        // The host has given the model all of the output, but the journal only gets it masked.
        let rules = ResultRules::of(&tool, call.args()).without_max_words();
        let end = match output {
            Ok(result) => ToolEnd::Succeeded(self.gateway.to_stored(result, &rules).into_json()),
            Err(error) => {
                let masked = rules.error(error, &call.args().to_string());
                ToolEnd::Errored(masked.unwrap_or_else(|| error.into()))
            }
        };
        self.show(Some(showing.with_output(&self.gateway, &end).noted(&self.gateway)))
    }

    /// Tells the guards in a step of its own, if there is anything to tell.
    pub(super) fn show(&self, showing: Option<Showing>) -> Reply<()> {
        let Some(showing) = showing else { return Reply::new(async { Ok(()) }) };
        let run = self.name().to_owned();
        self.gateway.step(Durability::Synced, move |lifecycle| showing.record(lifecycle, &run))
    }
}

fn guarded<'a>(call: &'a Call, tool: &'a Tool, settings: &'a SharedSettings) -> GuardedCall<'a> {
    GuardedCall {
        args: call.args(),
        facts: &call.facts,
        tool,
        gateway_settings: &settings.guards,
        has_no_turns: false,
        namespace: settings.namespace.as_deref(),
    }
}

/// Many tools return their JSON as text.
fn parsed_if_json(value: Value) -> Value {
    let parsed = value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    parsed.filter(|parsed| parsed.is_object() || parsed.is_array()).unwrap_or(value)
}

/// What an MCP result says, as a person would quote it: without the protocol's own fields, the data of
/// images, or structured content that only repeats a text.
fn without_mcp_fields(result: &Value) -> Value {
    let Some(blocks) = result.get("content").and_then(Value::as_array) else {
        return result.clone();
    };
    let readable =
        blocks.iter().filter(|it| it.get("data").or(it.pointer("/resource/blob")).is_none());
    let mut parts: Vec<_> = readable
        .map(|block| block.get("text").or(block.pointer("/resource/text")).unwrap_or(block))
        .collect();
    let only_repeats = |structured: &&Value| {
        structured.as_object().is_some_and(|fields| fields.values().all(|it| parts.contains(&it)))
    };
    let structured = result.get("structuredContent").filter(|it| !only_repeats(it));
    parts.extend(structured);
    parts.into_iter().cloned().collect()
}

/// The ways to read an MCP result, so that a pointer means the same as for the tool without MCP.
fn in_mcp_result(mut result: Value) -> Vec<Value> {
    if let Some(structured) = result.get_mut("structuredContent").filter(|it| !it.is_null()) {
        // A server must wrap a list in an object, and by custom does that under the key `result`.
        let unwrapped = structured.get("result").cloned().map(parsed_if_json);
        return unwrapped.into_iter().chain([structured.take()]).collect();
    }
    let blocks = result.get("content").and_then(Value::as_array).into_iter().flatten();
    let texts = blocks.filter_map(|block| block.get("text").or(block.pointer("/resource/text")));
    let texts: Vec<_> = texts.cloned().map(parsed_if_json).collect();
    // Some servers send a list as one block for each item.
    let as_a_list = Value::from(texts.clone());
    texts.into_iter().chain([as_a_list]).collect()
}

/// Appends the texts and numbers in a value to `text`, up to a length of `most` bytes.
fn flattened(mut text: String, value: &Value, with_keys: bool, most: usize) -> String {
    let mut pending = vec![(None, value)];
    while let Some((key, value)) = pending.pop().filter(|_| text.len() < most) {
        if let Some(key) = key.filter(|_| with_keys) {
            text.extend([" ", key, ":"]);
        }
        match value {
            Value::Array(items) => pending.extend(items.iter().rev().map(|item| (None, item))),
            Value::Object(fields) => {
                pending.extend(fields.iter().rev().map(|(key, value)| (Some(key.as_str()), value)));
            }
            // JSON inside a text has its line breaks as `\n`, which would run into the next word.
            Value::String(part) if part.starts_with(['{', '[']) && with_keys => {
                text.extend([" ", &part.replace("\\n", " ").replace("\\\"", "\"")]);
            }
            Value::String(part) => {
                text.extend([" ", part.split_at(part.floor_char_boundary(most)).0])
            }
            Value::Null => {}
            other => text += &format!(" {other}"),
        }
    }
    text.split_at(text.floor_char_boundary(most)).0.trim_start().into()
}
