//! Applies an action's masks to what the state machine keeps and says of its arguments.
//!
//! The masks are stored with the action, because any process may be the one that ends it, even one
//! that has no policy. Results and errors arrive masked: the driver does that.

use super::answers::Snapshot;
use super::machine::Lifecycle;
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::{ActionRecord, AskTopic, Part, StoredCall};
use crate::harness::boundary::About;
use crate::support::masks::{Mask, Masker};
use crate::toolkit::json;

impl Lifecycle<'_> {
    /// Masks reasons that may quote the action's request or its edit.
    pub(super) fn mask_reasons<'r>(
        &mut self,
        action: &ActionRecord,
        reasons: impl IntoIterator<Item = &'r mut String>,
    ) -> Result<(), Error> {
        let mut reasons = reasons.into_iter().filter(|reason| !reason.is_empty()).peekable();
        if action.masks.is_empty() || reasons.peek().is_none() {
            return Ok(());
        }
        let calls = self.stored_calls(action)?;
        let arguments: Vec<_> = calls.iter().map(|(_, call)| call.args.as_str()).collect();
        let masker = Masker::new(&action.masks);
        let masker = masker.quoting(&arguments);
        reasons.for_each(|reason| masker.apply_to(reason));
        Ok(())
    }

    /// Masks the stored arguments of an action that has ended. Keys, replays and conflicts only compare
    /// the hashes in its record, so nothing needs them whole any more.
    pub(super) fn mask_stored_arguments(&mut self, action: &mut ActionRecord) -> Result<(), Error> {
        if action.masks.is_empty() {
            return Ok(());
        }
        let calls = self.stored_calls(action)?;
        for (_, call) in &calls {
            mask_topics(&mut action.topics, call, &action.masks);
        }
        for (part, mut call) in calls {
            if mask_call(&mut call, &action.masks) {
                self.tx.put_payload(&action.id, part, Some(&call.encode()?))?;
            }
        }
        Ok(())
    }

    /// The action's request, and its edit if it has one.
    pub(super) fn stored_calls(
        &mut self,
        action: &ActionRecord,
    ) -> Result<Vec<(Part, StoredCall)>, Error> {
        let mut calls = Vec::new();
        for part in [Part::Call, Part::Edit] {
            if let Some(stored) = self.tx.payload(&action.id, part)? {
                calls.push((part, StoredCall::decode(&stored)?));
            }
        }
        Ok(calls)
    }
}

impl Snapshot {
    /// This action as a notification shows it. It cannot be approved, since its call is not the stored one.
    pub(super) fn masked(mut self) -> Self {
        if !self.action.masks.is_empty() {
            mask_topics(&mut self.action.topics, &self.call, &self.action.masks);
            // What a guard keeps for the approver, such as an ask's origins, quotes the arguments.
            let masker = Masker::new(&self.action.masks);
            let masker = masker.quoting(&[&self.call.args]);
            self.action.guard_data.values_mut().for_each(|json| masker.apply_to(json));
            mask_call(&mut self.call, &self.action.masks);
        }
        self
    }
}

/// Masks canonical arguments, and keeps them canonical. Returns whether they changed.
pub(super) fn mask_arguments(arguments: &mut String, masks: &[Mask]) -> bool {
    if masks.is_empty() {
        return false;
    }
    let Some(masked) = Masker::new(masks).json(arguments) else { return false };
    // Markers can make the arguments larger than the journal reads back. None of them is kept then.
    let canonical = json::read_flawed(&masked).and_then(|(value, _)| digest::canonical(&value));
    *arguments = canonical.unwrap_or_else(|_| "{}".into());
    true
}

/// Returns whether the call changed. The paths of its symlinks are copies of its arguments.
pub(crate) fn mask_call(call: &mut StoredCall, masks: &[Mask]) -> bool {
    let links = call.links.clone();
    if !links.is_empty() {
        let masker = Masker::new(masks);
        let masker = masker.quoting(&[&call.args]);
        for (link, target) in &mut call.links {
            masker.apply_to(link);
            masker.apply_to(target);
        }
    }
    mask_arguments(&mut call.args, masks) || call.links != links
}

/// A topic quotes a folder, a command or a host from the arguments. One that shows a masked value is
/// dropped for "this call", which no grant covers.
fn mask_topics(topics: &mut [AskTopic], call: &StoredCall, masks: &[Mask]) {
    if topics.is_empty() {
        return;
    }
    let masker = Masker::new(masks);
    let masker = masker.quoting(&[&call.args]);
    for topic in topics {
        if let About::Reading(text)
        | About::Writing(text)
        | About::Command(text)
        | About::Host(text) = &topic.about
            && masker.text(text).is_some()
        {
            topic.about = About::ThisCall;
        }
    }
}
