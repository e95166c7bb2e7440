//! What the state machine stores beside runs and actions. A guard's tables are in its own file.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::gateway::api::{Cause, Progress};
use crate::gateway::guards;
use crate::gateway::journal::notes::Setting;
use crate::gateway::journal::tables::{ActionValue, Definition, RunMap, RunValue, SharedMap, Text};

/// Declares tables and lists them in `OWN_TABLES`, so that an erase cannot miss a new one.
macro_rules! tables {
    ($($(#[$doc:meta])* $visibility:vis const $name:ident: $kind:ty = $table:expr;)+) => {
        $($(#[$doc])* $visibility const $name: $kind = $table;)+
        const OWN_TABLES: &[Definition] = &[$($name.definition),+];
    };
}

tables! {
    /// The id of the action under a key that is made of a run and a turn or a step. See `keys.rs`.
    pub(super) const TURN_KEYS: SharedMap<Text> = SharedMap::new("turn keys");
    /// The same for a business key. The value is empty if a person has freed the key.
    pub(super) const BUSINESS_KEYS: SharedMap<Text> = SharedMap::new("business keys");
    /// The ids of the errored actions that keep a business key, and that no person has resolved yet.
    /// The values are empty.
    pub(super) const KEYED_ERRORS: SharedMap<Text> = SharedMap::for_all_tenants("keyed errors");
    /// The id of each action that an approver has edited, by the digest of the edit.
    pub(super) const EDITS: SharedMap<Text> = SharedMap::new("edits");
    /// Each rejection, by the call's content hash. The section is `in FAMILY` or `under KEY`. An
    /// erase leaves these, and on Postgres a trigger keeps any login from removing one.
    pub(super) const REJECTIONS: SharedMap<Cause> = SharedMap::new("rejections");
    /// How often each call, by its content hash, has been refused in a family.
    pub(super) const REFUSALS: RunMap<u32> = RunMap::new("refusals in");
    /// The names of the tools that have succeeded in a family. The values are empty.
    pub(super) const SUCCESSES: RunMap<Text> = RunMap::new("successes in");
    /// The calls that a hook has let through, and that may reach the proxy next.
    pub(super) const HOOK_CALLS: SharedMap<HookCall> = SharedMap::new("relayed calls");
    /// Each setting under which a gateway has opened a run, by its id.
    pub(crate) const SETTINGS: SharedMap<Setting> = SharedMap::for_all_tenants("settings");
    /// The text of each of those policies, by its hash.
    pub(crate) const POLICY_TEXTS: SharedMap<Text> = SharedMap::for_all_tenants("policy texts");
    /// Each JSON Schema that came with a call which asked, by its hash.
    pub(super) const SCHEMAS: SharedMap<Value> = SharedMap::new("schemas");
    /// The hash of the schema that came with this action's call.
    pub(super) const SCHEMA_ID: ActionValue<Text> = ActionValue::new("schema");
    /// Under the empty key, the head at which the latest archive ends.
    pub(crate) const ARCHIVED_HEAD: SharedMap<Text> = SharedMap::for_all_tenants("archived");

    /// The state of each run that a supervised loop has begun.
    pub(super) const SUPERVISED: RunValue<Supervised> = RunValue::new("supervised runs");
    /// An index of the supervised runs that are not over, so that `resume --ready` need not read
    /// every run there ever was. The values are empty.
    pub(super) const UNFINISHED: RunValue<Text> = RunValue::new("unfinished runs");
    /// A supervised run's checkpoints, by their numbers.
    pub(super) const CHECKPOINTS: RunMap<Text> = RunMap::new("log of");
    /// The notes that a supervised run's model has taken, by name.
    pub(super) const NOTES: RunMap<Text> = RunMap::new("notes of");
    /// The whole text of each tool result that was cut short for the model, by id.
    pub(super) const OUTPUTS: RunMap<Text> = RunMap::new("outputs of");
}

/// The tables of the state machine and of every guard.
pub(super) fn all() -> impl Iterator<Item = Definition> {
    OWN_TABLES.iter().chain(guards::ALL.iter().flat_map(|guard| guard.tables())).copied()
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HookCall {
    /// The id of the hook's action.
    pub action: String,
    pub call_id: Option<String>,
    /// When the hook let the call through.
    pub at: u64,
    /// The names that the tool could have at the proxy. Version 1 did not store them.
    pub server_tool_names: Option<Vec<String>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Supervised {
    pub progress: Progress,
    /// While a process drives the run: that process, and the token of its lease. The token is needed
    /// because one process may take and lose the lease more than once.
    pub owner: Option<(String, String)>,
    /// What the program that began the run needs in order to resume it.
    pub setup: Value,
}

#[test]
fn no_two_tables_or_guards_can_be_taken_for_each_other() {
    let names: Vec<_> = all().map(|table| table.name).collect();
    for (at, name) in names.iter().enumerate() {
        assert!(!names[..at].contains(name), "two tables are named `{name}`");
    }
    // A map's rows are stored under its name, a space and a run's name.
    for map in all().filter(|table| table.has_sections()) {
        let clash = names.iter().find(|name| name.starts_with(&format!("{} ", map.name)));
        assert_eq!(clash, None, "its name starts with that of the table `{}`", map.name);
    }
    let guards: std::collections::BTreeSet<_> = guards::ALL.iter().map(|g| g.name()).collect();
    assert_eq!(guards.len(), guards::ALL.len());
}
