//! Groups the calls that would be decided otherwise, by rule. It keeps a few examples of each group.

use std::collections::BTreeMap;

use agent_boundary::gateway::replay::{Decided, Replayed};
use agent_boundary::gateway::{Mask, ResultRules, Tool};
use agent_boundary::harness::{Decision, visible};
use serde_json::Value;

use crate::support::output::{gist, shortened};
use crate::support::tenants;

const MAX_EXAMPLES: usize = 5;

#[derive(Default)]
pub(super) struct Changes {
    groups: BTreeMap<Change, Calls>,
    /// How many calls pass only because a rule that objects to them is observed.
    pub still_observed: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Change {
    pub direction: Direction,
    pub rule: String,
    pub was: Decision,
    pub now: Decision,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    Stricter,
    Looser,
    /// The call gets the same decision, and only what is observed about it differs.
    Observed,
}

#[derive(Default)]
pub(super) struct Calls {
    pub count: u64,
    /// The first calls that differ from each other: each one's action, and the call in a few words.
    pub examples: Vec<(String, String)>,
}

impl Changes {
    /// Counts the call, if its decision would change.
    pub fn add(&mut self, call: &Replayed, now: &Decided) {
        self.still_observed += u64::from(now.decision == Decision::Allow && now.observed.is_some());
        let Some(change) = Change::between(&call.was, now) else { return };
        let calls = self.groups.entry(change).or_default();
        calls.count += 1;
        if calls.examples.len() < MAX_EXAMPLES {
            let title =
                format!("{} {}", visible(call.call.name()), gist(&without_keys(call.call.args())));
            let title = shortened(&title, 80) + &tenants::suffix(&call.tenant);
            if calls.examples.iter().all(|(_, earlier)| *earlier != title) {
                calls.examples.push((call.action.clone(), title));
            }
        }
    }

    /// The groups that go in this direction, the largest first.
    pub fn going(&self, direction: Direction) -> Vec<(&Change, &Calls)> {
        let mut groups =
            Vec::from_iter(self.groups.iter().filter(|(it, _)| it.direction == direction));
        groups.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.count));
        groups
    }

    /// How many calls would have another fate.
    pub fn count_enforced(&self) -> u64 {
        let enforced =
            self.groups.iter().filter(|(change, _)| change.direction != Direction::Observed);
        enforced.map(|(_, calls)| calls.count).sum()
    }
}

impl Change {
    fn between(was: &Decided, now: &Decided) -> Option<Self> {
        if was.decision != now.decision {
            let is_stricter = now.decision > was.decision;
            return Some(Self {
                direction: if is_stricter { Direction::Stricter } else { Direction::Looser },
                rule: deciding_rule(was, now).into(),
                was: was.decision,
                now: now.decision,
            });
        }
        let [before, after] = [was, now].map(|it| it.observed.as_ref().map(|(how, _)| *how));
        let (_, rule) =
            if after > before { now.observed.as_ref()? } else { was.observed.as_ref()? };
        (before != after && now.decision != Decision::Deny).then(|| Self {
            direction: Direction::Observed,
            rule: rule.clone(),
            was: before.unwrap_or(Decision::Allow),
            now: after.unwrap_or(Decision::Allow),
        })
    }
}

/// The rule of the stricter decision, which is the one that has been added or lifted.
pub(super) fn deciding_rule<'a>(was: &'a Decided, now: &'a Decided) -> &'a str {
    let stricter = if now.decision > was.decision { now } else { was };
    stricter.rule.as_deref().unwrap_or_default()
}

/// Arguments without the keys and tokens in them, since a report is often shown in CI.
pub(super) fn without_keys(args: &Value) -> Value {
    let rules = ResultRules::of(&Tool::read().mask(Mask::secrets()), &Value::Null);
    rules
        .json(&args.to_string())
        .map_or_else(|| args.clone(), |json| json.parse().unwrap_or_default())
}
