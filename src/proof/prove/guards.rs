//! Lists the guards that a policy's file spells out, and how to switch each of them off.

use std::collections::BTreeSet;
use std::ops::Range;

use toml_edit::Array;

use super::edit::{Change, Edit};
use crate::policy::Policy;
use crate::policy::file::{At, Choice, Names, NamesByKey, OnError, OneOrMore, Words};

/// A limit so high that no run reaches it.
const UNREACHABLE: i64 = 1_000_000_000;

/// One guard of a policy, with the edits that switch it off.
pub(super) struct Switch {
    /// The guard's name in reports, such as `rules.only-junk` or `paths.deny ".env"`.
    pub(super) name: String,
    /// The line of the policy's file on which the guard is written.
    pub(super) line: usize,
    pub(super) edits: Vec<Edit>,
    /// Whether it is a rule with `observe = true`, which is as good as off already.
    pub(super) is_observed: bool,
}

/// Every setting in the policy's file that can deny, hold or stop a call or mask its result, in the order of the file.
/// Presets and built-in defaults are not listed, because the file's author did not write them.
pub(super) fn switches(policy: &Policy) -> Vec<Switch> {
    let file = &policy.compiled.file;
    let mut list = SwitchList { policy, switches: Vec::new() };
    list.add_decision(&["default"], file.default.as_ref());
    list.add_folders(&file.paths.read, &file.paths.write);
    list.add_hosts(&file.hosts.allow);
    list.add_each_entry(&["paths", "deny"], &file.paths.deny);
    list.add_each_entry(&["paths", "read_only"], &file.paths.read_only);
    list.add_each_entry(&["paths", "untrusted"], &file.paths.untrusted);
    list.add_each_entry(&["commands", "ask"], &file.commands.ask);
    list.add_each_entry(&["commands", "deny"], &file.commands.deny);
    list.add_named_tables("rules", file.rules.iter().map(|rule| &rule.name));
    list.add_named_tables("budgets", file.budgets.iter().map(|budget| &budget.name));
    list.add_named_tables("pins", file.pins.iter().map(|pin| &pin.name));
    list.add_tools();
    list.add_limits();
    for (name, agent) in &file.agents {
        if agent.read_only {
            list.add_key(&["agents", &name.value, "read_only"], &name.span, Change::Remove);
        }
    }
    let observed = Vec::from_iter(policy.observed_rules().iter().map(|it| format!("rules.{it}")));
    for switch in &mut list.switches {
        switch.is_observed = observed.contains(&switch.name);
    }
    list.switches.sort_by_key(|switch| switch.line);
    list.switches
}

/// The switches found so far. In its methods, `keys` is the path to a key of the file, and `span`
/// is where in the file's text the guard is written.
struct SwitchList<'a> {
    policy: &'a Policy,
    switches: Vec<Switch>,
}

impl SwitchList<'_> {
    /// Adds the guards of each `[tools.NAME]` table.
    fn add_tools(&mut self) {
        for (name, table) in &self.policy.compiled.file.tools {
            let keys = |key| ["tools", name.value.as_str(), key];
            let earlier = self.switches.len();
            self.add_decision(&keys("decision"), table.decision.as_ref());
            // Without a `decision`, this key is what makes the tool ask.
            let asking = table.approvals.as_ref().filter(|_| table.decision.is_none());
            self.add_if_set(&keys("approvals"), asking, Change::Remove);
            if table.on_error == Some(OnError::Unknown) {
                self.add_key(&keys("on_error"), &name.span, Change::Remove);
            }
            self.add_if_set(&keys("key"), table.key.as_ref(), Change::Remove);
            self.add_if_set(&keys("role"), table.role.as_ref(), Change::Remove);
            self.add_if_set(&keys("approver"), table.approver.as_ref(), Change::Remove);
            self.add_if_set(&keys("read_back"), table.read_back.as_ref(), Change::Remove);
            self.add_each_name(&keys("after"), table.after.as_ref(), Change::Remove);
            self.add_each_argument(&keys("from"), table.from.as_ref());
            self.add_each_argument(&keys("links_from"), table.links_from.as_ref());
            // What is left of the table may name no tool, as a glob with only `labels` does. Its calls
            // would then fall to the policy's default, which is a change of another guard.
            for switch in
                self.switches.iter_mut().skip(earlier).filter(|_| table.decision.is_none())
            {
                let keys = keys("decision").map(Into::into).into();
                switch.edits.insert(0, Edit { keys, change: Change::Set("allow".into()) });
            }
            // An empty list stays behind. Without the key, `"*" = { mask = … }` would allow every tool.
            self.add_each_name(
                &keys("mask"),
                table.mask.as_ref(),
                Change::Set(Array::new().into()),
            );
        }
    }

    /// Adds one guard for each name of a key that takes a name or a list. `if_one` switches a lone name off.
    fn add_each_name(&mut self, keys: &[&str], names: Option<&Names>, if_one: Change) {
        match names {
            Some(At { value: OneOrMore::More(names), span }) => {
                let entry = |name: &String| At { value: name.clone(), span: span.clone() };
                self.add_each_entry(keys, &names.iter().map(entry).collect());
            }
            one => self.add_if_set(keys, one, if_one),
        }
    }

    /// Adds one guard for each argument of a `from` or a `links_from`.
    fn add_each_argument(&mut self, keys: &[&str], arguments: Option<&NamesByKey>) {
        for (argument, sources) in arguments.into_iter().flatten() {
            let name = match arguments.map(NamesByKey::len) {
                Some(1) => keys.join("."),
                _ => format!("{} {argument:?}", keys.join(".")),
            };
            self.add(name, &sources.span, &[keys, &[argument]].concat(), [Change::Remove]);
        }
    }

    /// Adds the keys of `[limits]` and `[loops]`, and `approvals.expire`.
    fn add_limits(&mut self) {
        let file = &self.policy.compiled.file;
        let limits = &file.limits;
        // Removing `steps` or `repeats` would only bring its default back, so they are raised.
        let raise = || Change::Set(UNREACHABLE.into());
        self.add_if_set(&["limits", "steps"], limits.steps.as_ref(), raise());
        self.add_if_set(&["limits", "repeats"], limits.repeats.as_ref(), raise());
        self.add_if_set(&["limits", "calls"], limits.calls.as_ref(), Change::Remove);
        self.add_if_set(&["limits", "seconds"], limits.seconds.as_ref(), Change::Remove);
        self.add_if_set(&["limits", "tokens"], limits.tokens.as_ref(), Change::Remove);
        self.add_if_set(&["limits", "cost"], limits.cost.as_ref(), Change::Remove);
        let thousand_years = Change::Set("365000d".into());
        self.add_if_set(&["approvals", "expire"], file.approvals.expire.as_ref(), thousand_years);
        if let Some(At { value: loops, span }) = &file.loops {
            let checks = [("repeat", loops.repeat), ("cycle", loops.cycle), ("stall", loops.stall)];
            for (key, threshold) in checks {
                // A threshold of 0 switches a loop check off.
                if threshold > Some(0) {
                    self.add_key(&["loops", key], span, Change::Set(0.into()));
                }
            }
        }
    }

    /// `paths.read` and `paths.write` make two guards. The guard `paths` refuses a path outside all
    /// the folders. The guard `paths.write` refuses a write to a folder that may only be read.
    fn add_folders(&mut self, read: &Words, write: &Words) {
        let keys = ["paths", "write"];
        let all = || read.iter().chain(write);
        if let Some(first) = all().next()
            && all().all(|folder| folder.value != "/")
        {
            self.add("paths".into(), &first.span, &keys, [Change::Append(vec!["/".into()])]);
        }
        let is_writable =
            |folder: &At<String>| write.iter().any(|other| other.value == folder.value);
        let read_only: Vec<_> = read.iter().filter(|folder| !is_writable(folder)).collect();
        let make_writable =
            Change::Append(read_only.iter().map(|folder| folder.value.clone()).collect());
        self.add_if_set(&keys, read_only.first().copied(), make_writable);
    }

    /// The host allowlist is one guard, unless it allows every host already.
    fn add_hosts(&mut self, allowed: &Words) {
        if allowed.iter().all(|host| host.value != "*") {
            self.add_if_set(&["hosts", "allow"], allowed.first(), Change::Append(vec!["*".into()]));
        }
    }

    /// A `default` or a tool's `decision` is a guard unless it is `allow`.
    fn add_decision(&mut self, keys: &[&str], choice: Option<&At<Choice>>) {
        let objecting = choice.filter(|choice| !matches!(choice.value, Choice::Allow));
        self.add_if_set(keys, objecting, Change::Set("allow".into()));
    }

    /// Adds one guard for each entry of a list, such as `paths.deny`.
    fn add_each_entry(&mut self, keys: &[&str], list: &Words) {
        for (index, entry) in list.iter().enumerate() {
            let name = format!("{} {:?}", keys.join("."), entry.value);
            self.add(name, &entry.span, keys, [Change::RemoveEntry(index)]);
        }
    }

    /// Adds one guard for each name in an array of tables, such as `[[rules]]`. Tables that share a
    /// name are one guard, and are removed together.
    fn add_named_tables<'a>(
        &mut self,
        key: &str,
        names: impl Iterator<Item = &'a At<String>> + Clone,
    ) {
        let mut seen = BTreeSet::new();
        for name in names.clone().filter(|name| seen.insert(&name.value)) {
            let same_name =
                names.clone().enumerate().filter(|(_, other)| other.value == name.value);
            let removals = same_name.map(|(index, _)| Change::RemoveEntry(index));
            self.add(format!("{key}.{}", name.value), &name.span, &[key], removals);
        }
    }

    /// Adds a guard for an optional key, if the file sets it.
    fn add_if_set<T>(&mut self, keys: &[&str], setting: Option<&At<T>>, change: Change) {
        if let Some(setting) = setting {
            self.add_key(keys, &setting.span, change);
        }
    }

    /// Adds a guard that is named after its key, as in `limits.steps`.
    fn add_key(&mut self, keys: &[&str], span: &Range<usize>, change: Change) {
        self.add(keys.join("."), span, keys, [change]);
    }

    fn add(
        &mut self,
        name: String,
        span: &Range<usize>,
        keys: &[&str],
        changes: impl IntoIterator<Item = Change>,
    ) {
        let edit = |change| Edit { keys: keys.iter().map(|key| (*key).into()).collect(), change };
        let line = self.policy.compiled.source.line(span);
        let edits = changes.into_iter().map(edit).collect();
        self.switches.push(Switch { name, line, edits, is_observed: false });
    }
}
