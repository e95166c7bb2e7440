//! The denials, or the objections that were only observed. They are kept in memory, so that they can be
//! narrowed to a run or a time without reading the receipts again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use agent_boundary::gateway::Receipt;
use agent_boundary::harness::visible;
use serde::Deserialize;
use serde_json::{Value, json};

use super::card::run_title;

/// How many of a rule's latest objections `/api/state` has.
const EXAMPLES: usize = 20;

#[derive(Default)]
pub(super) struct Objections {
    /// The oldest first.
    all: Vec<Objection>,
    /// Most texts repeat, and are stored once.
    texts: HashSet<Arc<str>>,
}

struct Objection {
    seq: u64,
    at: u64,
    action: Option<String>,
    tenant: Arc<str>,
    run: Arc<str>,
    rule: Arc<str>,
    tool: Option<Arc<str>>,
    reason: Arc<str>,
    /// `ask` or `deny`, if the objection was only observed.
    observed: Option<Arc<str>>,
}

/// The query string of `/api/objections`. Times are in milliseconds since 1970.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    pub(super) observed: bool,
    tenant: Option<String>,
    run: Option<String>,
    rule: Option<String>,
    since: u64,
    until: Option<u64>,
    most: Option<usize>,
}

impl Objections {
    pub(super) fn add(&mut self, receipt: &Receipt, rule: &str) {
        let mut shared = |text: &str| {
            self.texts.get(text).cloned().unwrap_or_else(|| {
                let text = Arc::<str>::from(text);
                self.texts.insert(text.clone());
                text
            })
        };
        self.all.push(Objection {
            seq: receipt.seq,
            at: receipt.at,
            action: receipt.action.clone(),
            tenant: shared(&receipt.tenant),
            run: shared(&receipt.run),
            rule: shared(&visible(rule)),
            tool: receipt.tool.as_deref().map(|tool| shared(&visible(tool))),
            reason: shared(&visible(&receipt.reason)),
            observed: receipt.observed.as_deref().map(shared),
        });
    }

    /// Forgets the reasons of a run that was erased, since they may quote its arguments.
    pub(super) fn erase(&mut self, tenant: &str, run: &str) {
        for objection in self.all.iter_mut().filter(|it| *it.tenant == *tenant && *it.run == *run) {
            self.texts.remove(&std::mem::take(&mut objection.reason));
        }
    }

    /// The latest `entries` that the filter selects, and their `total`. For the chart and the menu, `rules`
    /// ignores the filter's rule, and `runs` its rule and its run.
    pub(super) fn list(&self, filter: &Filter) -> Value {
        let fits =
            |wanted: &Option<String>, text: &str| wanted.as_ref().is_none_or(|it| it == text);
        let times = filter.since..filter.until.unwrap_or(u64::MAX);
        let mut selected = Vec::from_iter(self.all.iter().filter(|it| times.contains(&it.at)));
        let runs = BTreeSet::from_iter(selected.iter().map(|it| (&*it.tenant, &*it.run)));
        let runs = runs.into_iter().map(
            |(tenant, run)| json!({"id": run, "tenant": tenant, "name": run_title(tenant, run)}),
        );
        selected.retain(|it| fits(&filter.tenant, &it.tenant) && fits(&filter.run, &it.run));
        let rules = busiest_first(selected.iter().copied());
        let rules = rules.iter().map(|(rule, all)| json!({"id": rule, "count": all.len()}));
        selected.retain(|it| fits(&filter.rule, &it.rule));
        let entries = selected.iter().rev().take(filter.most.unwrap_or(50)).map(|it| it.to_json());
        json!({
            "total": selected.len(), "entries": entries.collect::<Value>(),
            "rules": rules.collect::<Value>(), "runs": runs.collect::<Value>(),
        })
    }

    /// Each rule with its count and its latest objections, as `/api/state` has them.
    pub(super) fn by_rule(&self) -> Value {
        let rule = |(rule, all): (&str, Vec<&Objection>)| {
            let latest = Value::from_iter(all.iter().rev().take(EXAMPLES).map(|it| it.to_json()));
            json!({"id": rule, "denials": {"count": all.len(), "latest": latest}})
        };
        busiest_first(self.all.iter()).into_iter().map(rule).collect()
    }
}

impl Objection {
    fn to_json(&self) -> Value {
        json!({
            "seq": self.seq, "at": self.at, "action": self.action, "rule": *self.rule,
            "tool": self.tool.as_deref(), "reason": *self.reason, "observed": self.observed.as_deref(),
            "run": run_title(&self.tenant, &self.run), "run_id": *self.run, "tenant": *self.tenant,
        })
    }
}

fn busiest_first<'a>(
    objections: impl Iterator<Item = &'a Objection>,
) -> Vec<(&'a str, Vec<&'a Objection>)> {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for objection in objections {
        rules.entry(&*objection.rule).or_default().push(objection);
    }
    let mut rules = Vec::from_iter(rules);
    rules.sort_by_key(|(_, all)| Reverse(all.len()));
    rules
}
