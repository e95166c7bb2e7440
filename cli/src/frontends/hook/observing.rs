//! Tells the person, through the host, that the policy only observes.
//!
//! All three hosts show a reply's `systemMessage` to the person, and keep it from the model. The key
//! decides nothing, so the host's own prompt appears as it would without the hook.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::notes::TOLD_OF_OBSERVING;
use crate::support::observing::NOTICE;

/// A conversation can last for days, and its first message scrolls away.
const REPEAT_AFTER: Duration = Duration::from_secs(60 * 60);

/// Adds the notice to the reply about a call of this run, unless the person has seen it lately.
pub(super) fn with_notice(
    reply: Option<Value>,
    tenant: &str,
    run: &str,
    policy_observes: bool,
) -> Option<Value> {
    let told = TOLD_OF_OBSERVING.of(tenant);
    if !policy_observes {
        // If an edit turns the mode on again, the next call must say so.
        told.remove(run);
        return reply;
    }
    if told.age(run).is_some_and(|age| age < REPEAT_AFTER) {
        return reply;
    }
    // If the note cannot be written, the notice is only repeated.
    let _ = told.write(run, "told");
    let mut reply = reply.unwrap_or_else(|| json!({}));
    if let Some(fields) = reply.as_object_mut() {
        fields.insert("systemMessage".into(), format!("harness: {NOTICE}").into());
    }
    Some(reply)
}
