//! Notices when a server changes a tool, or adds one, after its tools were first seen.
//!
//! A description is text that the model obeys, and a policy is written for the schemas of that day. So under
//! `mcp.pin_tools` the journal keeps the first list, and each later definition that a person has accepted.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use agent_boundary::gateway::{Error, Gateway, Journal};
use agent_boundary::harness::Boundary;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use similar::{ChangeTag, DiffOp, TextDiff};

use crate::support::output::shortened;
use crate::support::tokens::hash;

/// How many accepted definitions of one tool are kept besides its first.
const MAX_ACCEPTED: usize = 8;
/// This is more than that, so a full queue always holds a definition that asks.
const MAX_UNCHECKED: usize = 32;
const MAX_DIFFERENCE_CHARS: usize = 4000;
/// How many unchanged words and spaces are shown on each side of a change in a text.
const CONTEXT: usize = 12;

/// The tools of a server by their names.
type List = BTreeMap<String, Value>;

pub(crate) struct Pins {
    gateway: Gateway,
    table: &'static str,
    server: String,
    tenant: String,
    /// Each tool's definitions that this relay has passed on, and that are not known to be accepted, in their order.
    /// They outlast a new list. Otherwise a server could show the model one text, and then show us the old one.
    /// A tool without any has been listed, and all that was shown of it is accepted.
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
    /// `server` says which server this is. A team's pins are in a table that an agent's login cannot change.
    pub(crate) fn new(server: &str, is_of_team: bool, tenant: &str, journal: Journal) -> Self {
        Self {
            gateway: Gateway::new(Boundary::new(), journal),
            table: if is_of_team { "pins" } else { "proxy pins" },
            server: server.into(),
            tenant: tenant.into(),
            unchecked: RefCell::default(),
            seen: RefCell::default(),
            has_first_list: Cell::new(false),
        }
    }

    /// Notes a tool of a `tools/list` result.
    pub(super) fn see(&self, tool: &Value) {
        let (name, definition) = definition_of(tool);
        let mut unchecked = self.unchecked.borrow_mut();
        let versions = unchecked.entry(name).or_default();
        if self.seen.borrow_mut().insert(hash(&definition.to_string())) {
            versions.truncate(MAX_UNCHECKED - 1);
            versions.push(definition);
        }
    }

    /// Pins these tools, in place of any first list. `harness init` does this with those that it drafts a policy from.
    pub(crate) fn pin_anew(&self, tools: &[Value]) -> Result<(), Error> {
        let (table, key, list) = (
            self.table,
            self.key_of_first_list(),
            List::from_iter(tools.iter().map(definition_of)),
        );
        self.gateway.server_tables(true, move |tables| tables.set(table, &key, &list)).wait()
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
            Some((name.clone(), versions.first()?.clone()))
        };
        let (table, key, list) = (
            self.table,
            self.key_of_first_list(),
            List::from_iter(self.unchecked.borrow().iter().filter_map(first)),
        );
        let recorded = self.gateway.server_tables(true, move |tables| {
            match tables.get::<IgnoredAny>(table, &key)? {
                Some(_) => Ok(()),
                None => tables.set(table, &key, &list),
            }
        });
        recorded.await.map(|()| self.has_first_list.set(true))
    }

    /// The first definition of this tool that a person has yet to accept.
    pub(super) async fn change_of(&self, tool: &str) -> Result<Option<Change>, Error> {
        if self.unchecked.borrow().get(tool).is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let (table, name, first, later) =
            (self.table, tool.to_owned(), self.key_of_first_list(), self.key_of_accepted(tool));
        let accepted = self.gateway.server_tables(false, move |tables| {
            let first = tables.get::<List>(table, &first)?.and_then(|mut list| list.remove(&name));
            Ok(Vec::from_iter(
                first
                    .into_iter()
                    .chain(tables.get::<Vec<Value>>(table, &later)?.unwrap_or_default()),
            ))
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
            (self.table, self.key_of_accepted(&change.tool), change.definition.clone());
        let reason = format!("by the approval of action {action}");
        let stored = self.gateway.server_tables(true, move |tables| {
            let mut accepted: Vec<Value> = tables.get(table, &key)?.unwrap_or_default();
            accepted.retain(|earlier| *earlier != definition);
            accepted.drain(..accepted.len().saturating_sub(MAX_ACCEPTED - 1));
            accepted.push(definition.clone());
            tables.set(table, &key, &accepted)?;
            tables.record("tool_accepted", "harness", &reason)
        });
        stored.await
    }

    fn key_of_first_list(&self) -> String {
        hash(&self.server)
    }

    fn key_of_accepted(&self, tool: &str) -> String {
        hash(&json!([self.server, self.tenant, tool]).to_string())
    }
}

/// A listed tool's name, and what is pinned of it.
fn definition_of(tool: &Value) -> (String, Value) {
    let mut definition = tool.clone();
    if let Some(keys) = definition.as_object_mut() {
        // A model is not shown these, and they often change.
        keys.retain(|key, _| key != "_meta" && key != "icons");
    }
    definition.sort_all_objects();
    (tool.get("name").and_then(Value::as_str).unwrap_or_default().into(), definition)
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
            lines.extend(
                changed_passages(old, new)
                    .iter()
                    .map(|[old, new]| format!("{path}: {old} → {new}")),
            );
        }
        (Some(old), Some(new)) => lines.push(format!("{path}: {old} → {new}")),
        (None, Some(new)) => lines.push(format!("+ {path} {new}").replace("+  ", "")),
        (_, None) => lines.push(format!("- {path}")),
    }
}

/// Each passage that differs, with a few words around it, as it was and as it is.
fn changed_passages(old: &str, new: &str) -> Vec<[Value; 2]> {
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_words(old, new);
    let passage = |group: &[DiffOp], left_out: ChangeTag| {
        let words =
            group.iter().flat_map(|op| diff.iter_changes(op)).filter(|word| word.tag() != left_out);
        Value::from(String::from_iter(words.map(|word| word.value())))
    };
    diff.grouped_ops(CONTEXT)
        .iter()
        .map(|group| [ChangeTag::Insert, ChangeTag::Delete].map(|tag| passage(group, tag)))
        .collect()
}
