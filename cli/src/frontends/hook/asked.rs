//! Finds out that the person said yes at the host's own prompt, which no host tells a hook.
//!
//! A host only reports the result of a call that it has run. So the hook notes each call that it leaves to
//! the prompt, and takes a result of that call for a yes. `harness suggest` counts those as approvals.

use crate::support::notes::ASKED_CALLS;

/// Notes that the host will ask about the call with this id. A failure only costs a suggestion.
pub(super) fn note(tenant: &str, run: &str, call_id: &str, action: &str) {
    let key = key(run, call_id);
    let _ = ASKED_CALLS.of(tenant).write(&key, &format!("{key}{action}"));
}

/// The action of the call with this id, if the host has asked about it. It is only returned once.
pub(super) fn take(tenant: &str, run: &str, call_id: &str) -> Option<String> {
    let (notes, key) = (ASKED_CALLS.of(tenant), key(run, call_id));
    // Two keys can share a note's name, so the note repeats its key.
    let action = notes.read(&key)?.strip_prefix(&key)?.to_owned();
    notes.remove(&key).then_some(action)
}

fn key(run: &str, call_id: &str) -> String {
    format!("{run:?} {call_id:?} ")
}
