//! The guards of a policy, and its text without some of them.

use std::collections::BTreeSet;
use std::ops::Range;

use toml_edit::{Array, DocumentMut, Item, Value};

use crate::policy::Policy;
use crate::policy::file::{At, Choice, OnError, OneOrMore, Words};

/// A count that no run reaches.
const NEVER: i64 = 1_000_000_000;

pub(super) struct Switch {
    pub(super) name: String,
    pub(super) line: usize,
    edits: Vec<Edit>,
}

/// A change to what these keys lead to.
struct Edit(Vec<String>, Change);

enum Change {
    Set(Value),
    Append(Vec<String>),
    Remove,
    RemoveEntry(usize),
}

struct Switches<'a> {
    policy: &'a Policy,
    all: Vec<Switch>,
}

impl Switches<'_> {
    fn add(
        &mut self,
        name: String,
        span: &Range<usize>,
        keys: &[&str],
        changes: impl IntoIterator<Item = Change>,
    ) {
        let keys = || keys.iter().map(|key| (*key).into()).collect();
        let edits = changes.into_iter().map(|change| Edit(keys(), change)).collect();
        self.all.push(Switch { name, line: self.policy.compiled.source.line(span), edits });
    }

    fn key(&mut self, keys: &[&str], span: Option<&Range<usize>>, change: Change) {
        if let Some(span) = span {
            self.add(keys.join("."), span, keys, [change]);
        }
    }

    fn entries(&mut self, keys: &[&str], list: &Words) {
        for (n, entry) in list.iter().enumerate() {
            self.add(
                format!("{} {:?}", keys.join("."), entry.value),
                &entry.span,
                keys,
                [Change::RemoveEntry(n)],
            );
        }
    }

    /// The folders refuse twice: what lies outside them all, and a write to one that is only read.
    fn folders(&mut self, read: &Words, write: &Words) {
        let (keys, all) = (["paths", "write"], || read.iter().chain(write));
        if let Some(first) = all().next().filter(|_| all().all(|folder| folder.value != "/")) {
            self.add("paths".into(), &first.span, &keys, [Change::Append(vec!["/".into()])]);
        }
        let only_read =
            || read.iter().filter(|folder| write.iter().all(|own| own.value != folder.value));
        let writable = Change::Append(only_read().map(|folder| folder.value.clone()).collect());
        self.key(&keys, only_read().next().map(|folder| &folder.span), writable);
    }

    /// Entries of one name are one guard.
    fn named<'a>(&mut self, list: &str, names: impl Iterator<Item = &'a At<String>> + Clone) {
        let mut seen = BTreeSet::new();
        for name in names.clone().filter(|name| seen.insert(&name.value)) {
            let own = names.clone().enumerate().filter(|(_, other)| other.value == name.value);
            self.add(
                format!("{list}.{}", name.value),
                &name.span,
                &[list],
                own.map(|(n, _)| Change::RemoveEntry(n)),
            );
        }
    }
}

/// Each thing that the file's author wrote which can refuse, hold or stop, in the order of the file.
pub(super) fn of(policy: &Policy) -> Vec<Switch> {
    let (file, mut found) = (&policy.compiled.file, Switches { policy, all: Vec::new() });
    let refusing = |choice: &Option<At<Choice>>| {
        choice
            .as_ref()
            .filter(|choice| !matches!(choice.value, Choice::Allow))
            .map(|choice| choice.span.clone())
    };
    let set = |value: i64| Change::Set(value.into());
    found.key(&["default"], refusing(&file.default).as_ref(), Change::Set("allow".into()));
    found.folders(&file.paths.read, &file.paths.write);
    let hosts =
        file.hosts.allow.first().filter(|_| file.hosts.allow.iter().all(|host| host.value != "*"));
    found.key(&["hosts", "allow"], hosts.map(|host| &host.span), Change::Append(vec!["*".into()]));
    found.entries(&["paths", "deny"], &file.paths.deny);
    found.entries(&["paths", "read_only"], &file.paths.read_only);
    found.entries(&["commands", "ask"], &file.commands.ask);
    found.entries(&["commands", "deny"], &file.commands.deny);
    found.named("rules", file.rules.iter().map(|rule| &rule.name));
    found.named("budgets", file.budgets.iter().map(|budget| &budget.name));
    found.named("pins", file.pins.iter().map(|pin| &pin.name));
    for (name, table) in &file.tools {
        let keys = |key| ["tools", name.value.as_str(), key];
        found.key(
            &keys("decision"),
            refusing(&table.decision).as_ref(),
            Change::Set("allow".into()),
        );
        let doubts = (table.on_error == Some(OnError::Unknown)).then_some(&name.span);
        found.key(&keys("on_error"), doubts, Change::Remove);
        found.key(&keys("key"), table.key.as_ref().map(|key| &key.span), Change::Remove);
        for (key, written) in
            [("role", &table.role), ("approver", &table.approver), ("read_back", &table.read_back)]
        {
            found.key(&keys(key), written.as_ref().map(|written| &written.span), Change::Remove);
        }
        match table.after.as_ref().map(|after| (&after.value, &after.span)) {
            Some((OneOrMore::More(tools), span)) => {
                let entry = |tool: &String| At { value: tool.clone(), span: span.clone() };
                found.entries(&keys("after"), &tools.iter().map(entry).collect());
            }
            one => found.key(&keys("after"), one.map(|(_, span)| span), Change::Remove),
        }
    }
    let limits = &file.limits;
    // Left out, these two would have their defaults.
    found.key(&["limits", "steps"], limits.steps.as_ref().map(|limit| &limit.span), set(NEVER));
    found.key(&["limits", "repeats"], limits.repeats.as_ref().map(|limit| &limit.span), set(NEVER));
    for (key, limit) in
        [("calls", &limits.calls), ("seconds", &limits.seconds), ("tokens", &limits.tokens)]
    {
        found.key(&["limits", key], limit.as_ref().map(|limit| &limit.span), Change::Remove);
    }
    found.key(&["limits", "cost"], limits.cost.as_ref().map(|limit| &limit.span), Change::Remove);
    let expires = file.approvals.expire.as_ref().map(|expire| &expire.span);
    found.key(&["approvals", "expire"], expires, Change::Set("365000d".into()));
    if let Some(loops) = &file.loops {
        for (key, nth) in [
            ("repeat", loops.value.repeat),
            ("cycle", loops.value.cycle),
            ("stall", loops.value.stall),
        ] {
            found.key(&["loops", key], (nth > Some(0)).then_some(&loops.span), set(0));
        }
    }
    for (name, agent) in &file.agents {
        found.key(
            &["agents", &name.value, "read_only"],
            agent.read_only.then_some(&name.span),
            Change::Remove,
        );
    }
    found.all.sort_by_key(|switch| switch.line);
    found.all
}

/// The policy's text with these guards off.
pub(super) fn without(policy: &Policy, off: &[&Switch]) -> Result<String, String> {
    let mut document: DocumentMut =
        policy.compiled.source.text.parse().map_err(crate::proof::text)?;
    let mut edits: Vec<_> = off.iter().flat_map(|switch| &switch.edits).collect();
    // Later entries go first, so that each number still means its own.
    edits.sort_by_key(
        |Edit(_, change)| if let Change::RemoveEntry(n) = change { usize::MAX - n } else { 0 },
    );
    for edit in edits {
        apply(document.as_item_mut(), edit)
            .ok_or_else(|| format!("{} cannot be changed", edit.0.join(".")))?;
    }
    Ok(document.to_string())
}

fn apply(root: &mut Item, Edit(keys, change): &Edit) -> Option<()> {
    let (key, above) = keys.split_last()?;
    let table = above.iter().try_fold(root, |item, key| item.get_mut(key))?.as_table_like_mut()?;
    match (change, table.entry(key).or_insert(Item::Value(Array::new().into()))) {
        (Change::Append(entries), item) => item.as_array_mut()?.extend(entries),
        (Change::Set(value), item) => *item = Item::Value(value.clone()),
        (Change::RemoveEntry(n), Item::ArrayOfTables(tables)) => _ = tables.remove(*n),
        (Change::RemoveEntry(n), item) => _ = item.as_array_mut()?.remove(*n),
        (Change::Remove, _) => {
            table.remove(key);
            // With its last key, a dotted table would go too, and the tool would be unnamed.
            if table.is_empty() {
                table.set_dotted(false);
            }
        }
    }
    Some(())
}
