//! Prepares the notes from which a replay decides a call again. See `journal/notes.rs`.

use serde_json::Value;

use super::Gateway;
use crate::gateway::api::{Request, Tool, digest, pointer};
use crate::gateway::guards::loops::Loops;
use crate::gateway::guards::provenance::settings::SharesLabels;
use crate::gateway::journal::notes::{Gap, Sent, Setting};
use crate::gateway::lifecycle::Evaluation;
use crate::harness::Call;
use crate::support::masking::Secrets;

/// The most that the journal keeps of one call's facts.
const MAX_FACTS_BYTES: usize = 64 << 10;

impl Gateway {
    /// Changes the setting that the journal keeps of this gateway, and with it the setting's id.
    pub(crate) fn describe(self, change: impl FnOnce(&mut Setting)) -> Self {
        self.set_shared(|shared| {
            change(&mut shared.setting);
            let text = serde_json::to_string(&shared.setting).unwrap_or_default();
            shared.setting_id = digest::short(text);
        })
    }
}

/// How the call of this evaluation was sent.
pub(super) fn sent(request: &Request, evaluation: &Evaluation) -> Sent {
    let Evaluation { call, tool, settings, malformed, .. } = evaluation;
    let mut rewritten = Vec::new();
    if !malformed && !std::ptr::eq(request.call.args(), call.args()) {
        find_rewritten(request.call.args(), call.args(), &mut String::new(), &mut rewritten);
    }
    if !tool.secret.is_empty() && !rewritten.is_empty() {
        let mut public = call.args().clone();
        for secret in &tool.secret {
            pointer::for_each_mut(&mut public, secret, &mut |value| *value = Value::Null);
        }
        rewritten.retain(|(at, _)| public.pointer(at).is_some_and(Value::is_string));
    }
    let sharers = settings.guards.of_type().map(|SharesLabels(family)| family.clone());
    Sent {
        setting: settings.setting_id.clone(),
        cwd: evaluation.stored.cwd.clone(),
        rewritten,
        gap: evaluation.facts.as_ref().err().copied(),
        facts: evaluation.facts.clone().unwrap_or_default(),
        key: request.business_key.as_ref().map(digest::sha256),
        shares_labels: sharers.collect(),
        has_secrets: !tool.secret.is_empty(),
        malformed: *malformed,
        has_no_turns: request.has_no_turns,
        is_incidental: request.is_incidental,
        stores_mcp_as_text: request.stores_mcp_as_text,
        may_repeat: request.guard_settings.of_type::<Loops>().next().is_some(),
        ..Sent::default()
    }
}

/// The host's facts as JSON, if there are any, or why the journal cannot keep them.
pub(super) fn facts_as_text(call: &Call, tool: &Tool) -> Result<Option<String>, Gap> {
    if call.facts.is_empty() {
        return Ok(None);
    }
    let text = digest::canonical(&call.facts.clone().into()).ok();
    let text = text.filter(|text| text.len() <= MAX_FACTS_BYTES).ok_or(Gap::LargeFacts)?;
    let mut secrets = Secrets::default();
    for secret in tool.secret.iter().flat_map(|secret| pointer::values(call.args(), secret)) {
        secrets.add_argument(secret);
    }
    let repeats_a_secret = secrets.hide_in(&text, "") != text;
    if repeats_a_secret { Err(Gap::Masked) } else { Ok(Some(text)) }
}

/// Collects each text that differs, with its pointer. Rules only ever replace one text by another.
fn find_rewritten(
    sent: &Value,
    resolved: &Value,
    at: &mut String,
    found: &mut Vec<(String, String)>,
) {
    let mut descend = |name: &str, sent, resolved| {
        let length = at.len();
        at.extend(["/", &name.replace('~', "~0").replace('/', "~1")]);
        find_rewritten(sent, resolved, at, found);
        at.truncate(length);
    };
    match (sent, resolved) {
        (Value::Object(sent), Value::Object(resolved)) => {
            for (name, sent) in sent {
                descend(name, sent, resolved.get(name).unwrap_or(sent));
            }
        }
        (Value::Array(sent), Value::Array(resolved)) => {
            for (index, (sent, resolved)) in sent.iter().zip(resolved).enumerate() {
                descend(&index.to_string(), sent, resolved);
            }
        }
        (Value::String(text), _) if sent != resolved => found.push((at.clone(), text.clone())),
        _ => {}
    }
}
