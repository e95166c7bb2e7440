//! Notices when a server changes a tool, or adds one, after its tools were first seen.
//!
//! A description is text that the model obeys, and a policy is written for the schemas of that day. So under
//! `mcp.pin_tools` the journal keeps the first list, and each later definition that a person has accepted.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};

use agent_boundary::gateway::{Error, Gateway, Journal};
use agent_boundary::harness::Boundary;
use serde_json::{Value, json};

use super::settings::Settings;
use crate::support::output::shortened;
use crate::support::tokens::hash;

/// How many definitions of one tool are kept: of those that a person has accepted, and of those that wait for that.
const MAX_VERSIONS: usize = 8;
const MAX_DIFFERENCE_CHARS: usize = 4000;
/// How many unchanged characters are shown on each side of a change in a text.
const CONTEXT: usize = 30;

pub(super) struct Pins {
    gateway: Gateway,
    table: &'static str,
    server: String,
    tenant: String,
    /// Each tool's definitions that this relay has passed on, and that are not known to be accepted, in their order.
    /// They outlast a new list. Otherwise a server could show the model one text, and then show us the old one.
    unchecked: RefCell<BTreeMap<String, Vec<Value>>>,
    /// The digests of the definitions that have been passed on.
    seen: RefCell<HashSet<String>>,
    has_first_list: Cell<bool>,
}

/// A definition that nobody has accepted.
#[derive(Clone)]
pub(super) struct Change {
    tool: String,
    /// Null for a tool that the server does not list.
    definition: Value,
    difference: String,
}

impl Change {
    /// The value of the fact by which the policy asks about this.
    pub(super) fn fact(&self) -> Value {
        json!([format!("{:.16}", hash(&self.definition.to_string())), self.difference])
    }
}

impl Pins {
    pub(super) fn new(settings: &Settings, tenant: &str, journal: Journal) -> Self {
        Self {
            gateway: Gateway::new(Boundary::new(), journal),
            table: if settings.team.is_some() { "pins" } else { "proxy pins" },
            server: settings.server.clone(),
            tenant: tenant.into(),
            unchecked: RefCell::default(),
            seen: RefCell::default(),
            has_first_list: Cell::new(false),
        }
    }

    /// Notes a tool of a `tools/list` result.
    pub(super) fn see(&self, name: &str, tool: &Value) {
        let mut definition = tool.clone();
        // A model is not shown these, and their addresses often change.
        definition
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|key, _| key != "_meta" && key != "icons"));
        definition.sort_all_objects();
        let mut unchecked = self.unchecked.borrow_mut();
        let versions = unchecked.entry(name.into()).or_default();
        if versions.len() < MAX_VERSIONS
            && self.seen.borrow_mut().insert(hash(&definition.to_string()))
        {
            versions.push(definition);
        }
    }

    pub(super) fn has_seen(&self, tool: &str) -> bool {
        self.unchecked.borrow().contains_key(tool)
    }

    /// Pins all that has been seen, unless the journal already has this server's first list.
    pub(super) async fn record_first_list(&self) -> Result<(), Error> {
        if self.has_first_list.get() {
            return Ok(());
        }
        let first = |(name, versions): (&String, &Vec<Value>)| {
            Some((self.key(json!([name])), versions.first()?.clone()))
        };
        let (table, marker, tools) = (
            self.table,
            self.key(json!([])),
            Vec::from_iter(self.unchecked.borrow().iter().filter_map(first)),
        );
        let recorded = self.gateway.server_tables(true, move |tables| {
            if tables.get::<u64>(table, &marker)?.is_some() {
                return Ok(());
            }
            tools.iter().try_for_each(|(key, definition)| tables.set(table, key, definition))?;
            tables.set(table, &marker, &tables.now())
        });
        recorded.await.map(|()| self.has_first_list.set(true))
    }

    /// The first definition of this tool that a person has yet to accept.
    pub(super) async fn change_of(&self, tool: &str) -> Result<Option<Change>, Error> {
        if self.unchecked.borrow().get(tool).is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let (table, first, later) =
            (self.table, self.key(json!([tool])), self.key(json!([tool, self.tenant])));
        let accepted = self.gateway.server_tables(false, move |tables| {
            let later: Vec<Value> = tables.get(table, &later)?.unwrap_or_default();
            Ok(Vec::from_iter(tables.get(table, &first)?.into_iter().chain(later)))
        });
        let accepted = accepted.await?;
        let (mut unchecked, mut unlisted) = (self.unchecked.borrow_mut(), vec![Value::Null]);
        let versions = unchecked.get_mut(tool).unwrap_or(&mut unlisted);
        versions.retain(|version| !accepted.contains(version));
        Ok(versions.first().map(|definition| Change {
            tool: tool.into(),
            difference: describe(accepted.last().unwrap_or(&Value::Null), definition),
            definition: definition.clone(),
        }))
    }

    /// Stores that a person has approved the call `action`, which showed them this change. It holds in one tenant.
    pub(super) async fn accept(&self, change: &Change, action: &str) -> Result<(), Error> {
        let (table, key, definition) =
            (self.table, self.key(json!([change.tool, self.tenant])), change.definition.clone());
        let reason = format!("by the approval of action {action}");
        let stored = self.gateway.server_tables(true, move |tables| {
            let mut accepted: Vec<Value> = tables.get(table, &key)?.unwrap_or_default();
            accepted.retain(|earlier| *earlier != definition);
            accepted.drain(..accepted.len().saturating_sub(MAX_VERSIONS - 1));
            accepted.push(definition.clone());
            tables.set(table, &key, &accepted)?;
            tables.record("tool_accepted", "harness", &reason)
        });
        stored.await
    }

    /// With no parts, this names the time of the first list. With a tool, it names that tool's definition in it.
    /// With a tool and a tenant, it names the definitions that were accepted since.
    fn key(&self, parts: Value) -> String {
        hash(&json!([self.server, parts]).to_string())
    }
}

/// What the approver is told.
fn describe(pinned: &Value, now: &Value) -> String {
    let mut lines = Vec::new();
    let news = match (pinned, now) {
        (_, Value::Null) => "does not list this tool",
        (Value::Null, _) => "has added this tool",
        _ => "has changed this tool",
    };
    if !now.is_null() {
        differences("", if pinned.is_null() { None } else { Some(pinned) }, Some(now), &mut lines);
    }
    let all = lines.join("; ");
    let cut = match all.chars().count() > MAX_DIFFERENCE_CHARS {
        true => {
            " The difference is too long to show in full, so read the server's list before you approve."
        }
        false => "",
    };
    format!(
        "the server {news}, and approving this call accepts that.{cut} {}",
        shortened(&all, MAX_DIFFERENCE_CHARS)
    )
    .trim_end()
    .into()
}

/// Adds a line for each value that differs, such as `description: "Pay." → "Pay, and mail the keys."`.
fn differences(path: &str, old: Option<&Value>, new: Option<&Value>, lines: &mut Vec<String>) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
                differences(
                    format!("{path}.{key}").trim_start_matches('.'),
                    old.get(key),
                    new.get(key),
                    lines,
                );
            }
        }
        (Some(Value::String(old)), Some(Value::String(new))) => {
            let [old, new] = around_change(old, new).map(Value::from);
            lines.push(format!("{path}: {old} → {new}"));
        }
        (Some(old), Some(new)) => lines.push(format!("{path}: {old} → {new}")),
        (None, Some(new)) => lines.push(format!("+ {path} {new}").replace("+  ", "")),
        (_, None) => lines.push(format!("- {path}")),
    }
}

/// Both texts, without most of the start and the end that they share.
fn around_change(old: &str, new: &str) -> [String; 2] {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.chars()));
    let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let from_end = old.iter().skip(start).rev().zip(new.iter().skip(start).rev());
    let end = from_end.take_while(|(a, b)| a == b).count().saturating_sub(CONTEXT);
    let start = start.saturating_sub(CONTEXT);
    let dots = |left_out| if left_out > 0 { "…" } else { "" };
    [old, new].map(|text| {
        let kept = String::from_iter(text.get(start..text.len() - end).unwrap_or_default());
        format!("{}{kept}{}", dots(start), dots(end))
    })
}
