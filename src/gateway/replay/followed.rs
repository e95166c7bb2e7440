//! What a replay holds about a call between its request and its end.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::findings::{Replayed, Unjudged, is_about_sources};
use crate::gateway::api::{Cause, Request};
use crate::gateway::driver::Gateway;
use crate::gateway::journal::Objects;
use crate::gateway::lifecycle::Evaluation;

pub(super) struct Followed {
    /// The number of the request's receipt.
    pub seq: u64,
    pub course: Course,
    /// What will be reported. Its `now` is only final once the copy has ended.
    pub found: Replayed,
    /// `None` if the call has no copy on the scratch journal, or no longer.
    pub copy: Option<ScratchCopy>,
    /// The action that now has this call's business key, if the call is a repeat of that one.
    pub repeats: Option<String>,
    /// Whether the record lacks some of the person's words, which may have vouched for its values.
    pub lacks_words: bool,
    /// Whether the record lacks calls that may have drawn on one of its budgets.
    pub lacks_spending: bool,
    pub is_in_window: bool,
    /// Whether it has had its turn, as a call that waited or was refused. See `batches.rs`.
    pub is_tried: bool,
}

/// How far the recorded call has got.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Course {
    Requested,
    /// It waits for a person.
    Pending,
    /// It waits for something else, or its outcome is unknown.
    SetAside,
    /// It has been approved or has started, so it runs before the later calls of its batch.
    UnderWay,
    /// The rules, a guard or an earlier rejection ended it.
    Refused,
    Ended,
}

impl Followed {
    /// Takes back a change that may only come from what the record lacks.
    pub fn doubt_what_the_record_cannot_show(&mut self) {
        let Replayed { was, now: Ok(now), .. } = &self.found else { return };
        let [old_rule, new_rule] = [was, now].map(|it| it.rule.as_deref().unwrap_or_default());
        if self.lacks_words && now.decision > was.decision && is_about_sources(new_rule) {
            self.found.now = Err(Unjudged::Masked);
        } else if self.lacks_spending
            && now.decision < was.decision
            && old_rule.starts_with("budgets.")
        {
            self.found.now = Err(Unjudged::MissingSpending);
        }
    }

    /// Whether the later calls of its batch would wait for it.
    pub fn is_in_the_way(&self) -> bool {
        matches!(self.course, Course::Requested | Course::Pending | Course::UnderWay)
    }

    /// Whether the record gives no moment at which this call ran, although the new rules may let it.
    pub fn is_to_try(&self) -> bool {
        !self.is_tried && matches!(self.course, Course::Pending | Course::Refused)
    }
}

/// What it takes to judge a call's copy again.
pub(super) struct ScratchCopy {
    pub gateway: Gateway,
    pub request: Request,
    pub evaluation: Arc<Evaluation>,
    /// The run and the facts about it on which the evaluation rests. `None` if it must be made anew.
    pub rests_on: Option<(String, Map<String, Value>)>,
    /// The hash of an approver's edit, once that has replaced the request.
    pub edit_hash: Option<String>,
}

/// How a recorded call started. These are the states that it entered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Claimed,
    Committing,
    Released,
    Delegated,
}

impl ScratchCopy {
    /// Adds a denial that only the front end could find, as the new policy would treat it.
    pub fn add_denial(&mut self, rule: &str) {
        let (evaluation, why) = (Arc::make_mut(&mut self.evaluation), Cause::new(rule, ""));
        match evaluation.settings.observes {
            true => evaluation.observed.insert(0, (Objects::Deny, why)),
            false => _ = evaluation.deny.get_or_insert(why),
        }
    }

    pub fn resend_with(&mut self, facts: Map<String, Value>) {
        if self.request.call.facts != facts {
            (self.request.call.facts, self.rests_on) = (facts, None);
        }
    }
}
