//! Applies a tool's masks and its `max_words`, on each way by which its words reach the journal or the
//! caller: a result, an error, a late result, a lookup's finding and a replay.
//!
//! This is done before the state machine or a guard is told of them, so neither ever has the original.

use serde::Serialize;
use serde_json::Value;

use super::Gateway;
use crate::gateway::api::{Finding, Request, ResultRules, Shorten, Stopped, StoppedKind};
use crate::gateway::journal::StoredCall;
use crate::gateway::lifecycle::{Admitted, Evaluation, Snapshot, mask_call};
use crate::harness::Call;
use crate::support::masks::{Mask, Masker};
use crate::toolkit::json::{self, MAX_CALL_BYTES};

/// A tool's result, in the form in which it may be stored.
pub(super) enum Stored {
    /// The rules left it as it was, so the caller may have the tool's own value. `None` if there are no
    /// rules, and it cannot be stored.
    Unchanged(Option<String>),
    /// The caller may only have this JSON.
    Changed(String),
    /// The rules could not be applied, for this reason. Nobody may have it.
    Withheld(&'static str),
}

impl Stored {
    pub fn into_json(self) -> Option<String> {
        match self {
            Self::Unchanged(json) => json,
            Self::Changed(json) => Some(json),
            Self::Withheld(_) => None,
        }
    }
}

impl Gateway {
    /// Says that each result is a string with a reply of an MCP server, whose own ids must not be
    /// masked. `shorten` cuts such a reply for `max_words`.
    #[doc(hidden)]
    #[must_use]
    pub fn mcp_replies(self, shorten: Shorten) -> Self {
        self.set(|settings| settings.shorten_mcp_reply = Some(shorten))
    }

    /// The rules that now hold for a call's result. See [`result_rules`].
    fn present_rules(&self, call: &Call, is_incidental: bool) -> ResultRules {
        match is_incidental {
            true => ResultRules::default(),
            false => ResultRules::of(&self.tool_of(call), call.args()),
        }
    }

    pub(super) fn to_stored(&self, result: &impl Serialize, rules: &ResultRules) -> Stored {
        let fits = |json: &String| json.len() <= MAX_CALL_BYTES;
        let too_large = Stored::Withheld("it is larger than the limit of 64 MiB");
        // The text is kept until it is recorded, and may have grown to twice the room that it needs.
        match serde_json::to_string(result).map(|json| json.into_boxed_str().into_string()) {
            json if rules.is_empty() => Stored::Unchanged(json.ok().filter(fits)),
            Err(_) => Stored::Withheld("it cannot be written as JSON, and so cannot be checked"),
            Ok(json) if !fits(&json) => too_large,
            Ok(json) => match self.apply_to_result(&json, rules) {
                None => Stored::Unchanged(Some(json)),
                Some(changed) if fits(&changed) => Stored::Changed(changed),
                Some(_) => too_large,
            },
        }
    }

    /// Masks a stored result or error under the present rules, since a mask may have been added after it
    /// was stored. Masking it a second time changes nothing.
    pub(super) fn mask_replay(&self, admitted: &mut Result<Admitted, Stopped>, request: &Request) {
        let rules = || self.present_rules(&request.call, request.is_incidental).without_max_words();
        match admitted {
            Ok(Admitted::Replay { result: Some(json), .. }) => {
                if let Some(masked) = self.apply_to_result(json, &rules()) {
                    *json = masked;
                }
            }
            Err(stopped)
                if matches!(stopped.kind(), StoppedKind::Errored | StoppedKind::Unknown) =>
            {
                if let Some(masked) = rules().error(stopped.reason(), "null") {
                    stopped.why.reason = masked;
                }
            }
            _ => {}
        }
    }

    /// A finding whose result and words may be stored. The action's own masks count too, because a
    /// person may resolve it through a gateway that has no policy.
    pub(super) fn masked_finding(&self, seen: &Snapshot, call: &Call, finding: Finding) -> Finding {
        let mut rules = self.present_rules(call, false);
        Mask::add_all(&mut rules.masks, &seen.action.masks);
        let words = |text: String| rules.error(&text, &seen.call.args).unwrap_or(text);
        match finding {
            finding if rules.is_empty() => finding,
            Finding::Committed(Some(result)) => {
                let json = self.to_stored(&result, &rules).into_json();
                Finding::Committed(json.and_then(|json| json::read(&json).ok()))
            }
            Finding::Conflicting(what) => Finding::Conflicting(words(what)),
            Finding::Unavailable(why) => Finding::Unavailable(words(why)),
            Finding::Committed(None) | Finding::Absent => finding,
        }
    }

    fn apply_to_result(&self, json: &str, rules: &ResultRules) -> Option<String> {
        if rules.is_empty() {
            return None;
        }
        let as_reply = |shorten| Some((shorten, serde_json::from_str::<String>(json).ok()?));
        match self.settings.shorten_mcp_reply.and_then(as_reply) {
            Some((shorten, reply)) if reply.starts_with('{') => {
                Some(Value::from(rules.mcp_message(&reply, shorten)?).to_string())
            }
            _ => rules.json(json),
        }
    }
}

/// The rules for a call's result. The supervised loop's own tools have none: they only return what the
/// model wrote, or what has been masked before.
pub(super) fn result_rules(evaluation: &Evaluation) -> ResultRules {
    match evaluation.is_incidental {
        true => ResultRules::default(),
        false => ResultRules::of(&evaluation.tool, evaluation.call.args()),
    }
}

/// Arguments as they may be shown.
pub(super) fn masked_arguments(arguments: Value, masks: &[Mask]) -> Value {
    if masks.is_empty() {
        return arguments;
    }
    match Masker::new(masks).json(&arguments.to_string()) {
        Some(masked) => json::read_flawed(&masked).map(|(value, _)| value).unwrap_or_default(),
        None => arguments,
    }
}

/// Masks the reasons of the rules' asks and of their denial, which may quote the arguments.
pub(super) fn mask_objections(Evaluation { tool, stored, deny, asks, .. }: &mut Evaluation) {
    if tool.masks.is_empty() || deny.is_none() && asks.is_empty() {
        return;
    }
    let masker = Masker::new(&tool.masks);
    let masker = masker.quoting(&[&stored.args]);
    for cause in deny.iter_mut().chain(asks) {
        masker.apply_to(&mut cause.reason);
    }
}

/// An approver's edit as the model is told of it. That is how a replay finds it stored.
pub(super) fn masked_edit(call: &Call, masks: &[Mask]) -> Call {
    let mut stored = match StoredCall::of(call) {
        Ok(stored) if !masks.is_empty() => stored,
        _ => return call.clone(),
    };
    mask_call(&mut stored, masks);
    stored.call().unwrap_or_else(|_| Call::new(call.name(), Value::Null))
}
