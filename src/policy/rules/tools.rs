//! The `[tools]` tables, merged with those of the presets.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::index::Index;
use crate::harness::argument::Argument;
use crate::harness::{Call, Decision};
use crate::policy::file::arguments::{ArgumentKind, declarations};
use crate::policy::file::validate::validate_table;
use crate::policy::file::{
    At, Effect, File, OneOrMore, PolicyError, Preset, Source, Table, is_glob,
};
use crate::policy::presets::text_of;

/// Words in a tool's name which suggest that it can move or remove a whole folder.
const REMOVING: [&str; 12] = [
    "move", "mv", "rename", "delete", "del", "remove", "rm", "rmdir", "trash", "unlink", "wipe",
    "purge",
];

/// One `[tools]` table, ready for use.
pub(crate) struct ToolTable {
    /// `tools.NAME`, the rule name under which this table asks or denies.
    pub(crate) rule: String,
    /// The line of the table, or that of the preset which it came from.
    pub(crate) line: usize,
    pub(crate) table: Table,
    /// The arguments that hold paths, URLs or shell lines.
    pub(crate) arguments: Vec<(ArgumentKind, Argument)>,
    /// The argument that holds the tool's working directory.
    pub(crate) folder: Option<Argument>,
    /// Whether the tool may move or remove a whole folder. That is assumed if it has several
    /// `writes`, as `move_file` has with its source and its destination.
    pub(crate) removes: bool,
    /// The preset that the table came from, even if the file changes some of its keys.
    pub(crate) preset: Option<Preset>,
    /// False for a table such as `"*" = { labels = "untrusted" }`, which says what to do with results
    /// and does not thereby allow every tool. `default` still applies beside it.
    pub(crate) names_tools: bool,
    /// Whether the file has a table of this name.
    pub(crate) is_in_file: bool,
    from_preset: bool,
}

impl ToolTable {
    /// The table's `decision`. Without one it allows, unless it has `approvals`: whoever writes only
    /// `approvals = 2` does not expect the tool to run unasked.
    pub(crate) fn decision(&self) -> Decision {
        let unwritten =
            if self.table.approvals.is_some() { Decision::Ask } else { Decision::Allow };
        self.table.decision.as_ref().map_or(unwritten, |decision| decision.value.into())
    }

    /// Each argument of the table's `from` and `links_from`.
    pub(crate) fn required_sources(&self, source: &Source) -> Vec<RequiredSources> {
        let mut found = Vec::new();
        for (key, arguments) in [("from", &self.table.from), ("links_from", &self.table.links_from)]
        {
            for (argument, sources) in arguments.iter().flatten() {
                found.push(RequiredSources {
                    rule: format!("{}.{key}", self.rule),
                    argument: argument.trim_end_matches('?').into(),
                    is_about_links: key == "links_from",
                    sources: sources.value.all().into(),
                    line: source.line(&sources.span),
                });
            }
        }
        found
    }
}

/// Where one argument must come from, once the run is untrusted.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RequiredSources {
    /// The name of the ask, such as `tools.send_email.from`.
    pub rule: String,
    /// The argument's name or pointer.
    pub argument: String,
    /// Whether the links in the argument are checked, and not its value.
    pub is_about_links: bool,
    /// The sources, of which one is enough.
    pub sources: Vec<String>,
    /// The line of the file.
    pub line: usize,
}

pub(crate) struct Tools {
    pub(crate) all: Vec<ToolTable>,
    /// Finds the positions in `all` of the tables for a tool.
    index: Index,
    /// With the `gemini` preset, the table from [`gemini_mcp_table`].
    gemini_mcp: Option<ToolTable>,
    /// The tools given to `Loader::only_reads`. Their server says that they only read, and the user
    /// trusts it.
    pub(crate) claimed_reads: BTreeSet<String>,
}

impl Tools {
    pub(crate) fn new(
        source: &Source,
        file: &File,
        claimed_reads: BTreeSet<String>,
    ) -> Result<Self, PolicyError> {
        for table in file.tools.values() {
            validate_table(source, table)?;
        }
        // Each item is a table's name, the table, its preset, and whether it is built in, as a
        // preset's tables are.
        let mut tables: Vec<(At<String>, Table, Option<Preset>, bool)> = Vec::new();
        for preset in &file.presets {
            let text = format!("version = 1\n{}", text_of(preset.value));
            for (name, table) in Source::new("preset".as_ref(), text).toml::<File>()?.tools {
                // If the file has a table with the same name, its keys override the preset's.
                let (name, table) = match file.tools.iter().find(|(own, _)| own.value == name.value)
                {
                    Some((own, changes)) => (own.clone(), overlay(changes.clone(), table)),
                    None => (At { span: preset.span.clone(), ..name }, table),
                };
                tables.push((name, table, Some(preset.value), true));
            }
        }
        // When an MCP client reads a `file:` resource, the proxy presents that as a call of the
        // tool `resources/read`. This built-in table makes `[paths]` apply to it.
        let uri = Some(At { value: OneOrMore::One("uri".into()), span: 0..0 });
        let resources = Table { effect: Some(Effect::Read), reads: uri, ..Table::default() };
        tables.push((At { value: "resources/read".into(), span: 0..0 }, resources, None, true));
        for (name, table) in &file.tools {
            if !tables
                .iter()
                .take_while(|(.., from_preset)| *from_preset)
                .any(|(other, ..)| other == name)
            {
                tables.push((name.clone(), table.clone(), None, false));
            }
        }
        let index = Index::new(source, tables.iter().enumerate().map(|(n, (name, ..))| (name, n)))?;
        let describe = |(name, table, preset, from_preset): (At<String>, Table, _, bool)| {
            let declared = declarations(&table).into_iter().flat_map(|(kind, names)| {
                names
                    .iter()
                    .flat_map(|names| names.value.all())
                    .map(move |name| (kind, Argument::new(name)))
            });
            ToolTable {
                rule: format!("tools.{}", name.value),
                line: source.line(&name.span),
                arguments: declared.collect(),
                folder: table.folder.as_ref().map(|folder| Argument::new(&folder.value)),
                removes: table.writes.as_ref().is_some_and(|writes| writes.value.all().len() > 1),
                names_tools: !is_glob(&name.value) || !only_describes_results(&table),
                table,
                preset,
                is_in_file: !from_preset || file.tools.keys().any(|own| own.value == name.value),
                from_preset,
            }
        };
        let gemini = file.presets.iter().find(|preset| matches!(preset.value, Preset::Gemini));
        let gemini_mcp = gemini.map(|preset| {
            let name = At { value: "mcp_*".into(), span: preset.span.clone() };
            describe((name, gemini_mcp_table(), Some(preset.value), true))
        });
        let all = tables.into_iter().map(describe).collect();
        Ok(Self { all, index, gemini_mcp, claimed_reads })
    }

    /// Whether a table names this tool. If none does, `default` decides it.
    pub(crate) fn has_table(&self, tool: &str) -> bool {
        self.index.find(tool).iter().filter_map(|n| self.all.get(*n)).any(|tool| tool.names_tools)
    }

    /// Every table that describes this tool. All of them apply.
    pub(crate) fn named(&self, tool: &str) -> Vec<&ToolTable> {
        // Claude Code and Codex write `mcp__`, and add no argument.
        let is_geminis = tool.starts_with("mcp_") && !tool.starts_with("mcp__");
        let added = self.gemini_mcp.as_ref().filter(|_| is_geminis);
        self.index.find(tool).iter().filter_map(|n| self.all.get(*n)).chain(added).collect()
    }

    /// Whether a table or the tool's server says that the tool only reads, and no table says that
    /// it writes. A table with `writes`, `patch` or `command` and no `effect` says that it writes.
    pub(crate) fn only_reads(&self, tool: &str) -> bool {
        let effect = |table: &Table| {
            let acts = table.writes.is_some() || table.patch.is_some() || table.command.is_some();
            table.effect.or(acts.then_some(Effect::Write))
        };
        let effects: Vec<_> =
            self.named(tool).iter().filter_map(|tool| effect(&tool.table)).collect();
        (!effects.is_empty() || self.claimed_reads.contains(tool))
            && !effects.contains(&Effect::Write)
    }

    /// The tables that apply to one call.
    ///
    /// Two presets may use one name for different tools: `read_file` takes `path` in the `filesystem`
    /// preset and `file_path` in `gemini`. Only the presets whose arguments the call has are then kept.
    pub(crate) fn for_call(&self, call: &Call) -> SmallVec<[&ToolTable; 4]> {
        let positions = self.index.find_for(call);
        let mut tables: SmallVec<[&ToolTable; 4]> =
            positions.iter().filter_map(|n| self.all.get(*n)).collect();
        if tables.iter().filter(|table| table.from_preset).count() > 1 {
            let given = |argument: &Argument| call.args().get(&argument.name).is_some();
            let fits =
                |table: &ToolTable| table.arguments.iter().any(|(_, argument)| given(argument));
            if tables.iter().any(|table| table.from_preset && fits(table)) {
                tables.retain(|table| !table.from_preset || fits(table));
            }
        }
        tables
    }
}

/// Whether one of the words in a name such as `deleteFile` or `move_file` is in [`REMOVING`].
pub(crate) fn sounds_like_removing(tool: &str) -> bool {
    let spaced: String = tool
        .chars()
        .flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_lowercase()))
        .collect();
    spaced.split(|c: char| !c.is_alphabetic()).any(|word| REMOVING.contains(&word))
}

/// Gemini CLI adds `wait_for_previous` to the tools of MCP servers too. This table is not in the
/// preset's file, because a table there would allow every tool that it matches.
fn gemini_mcp_table() -> Table {
    let ignore = At { value: OneOrMore::One("wait_for_previous".into()), span: 0..0 };
    Table { ignore: Some(ignore), ..Table::default() }
}

/// Whether a table has a key about results, and no other. Every key is listed, so that whoever adds one
/// must say which kind it is.
fn only_describes_results(table: &Table) -> bool {
    let Table {
        labels,
        provides,
        mask,
        max_words,
        effect: None,
        decision: None,
        reads: None,
        writes: None,
        urls: None,
        command: None,
        folder: None,
        globs: None,
        filters: None,
        urls_in: None,
        patch: None,
        key: None,
        ignore: None,
        secret: None,
        on_error: None,
        role: None,
        approver: None,
        approvals: None,
        after: None,
        read_back: None,
        may_repeat: None,
        from: None,
        links_from: None,
    } = table
    else {
        return false;
    };
    labels.is_some() || provides.is_some() || mask.is_some() || max_words.is_some()
}

/// Merges two tables. A key that `own` sets wins over the same key of `preset`, except that their labels
/// add up: labelling a web fetch `private` must not make it trusted.
fn overlay(mut own: Table, preset: Table) -> Table {
    if let (Some(labels), Some(more)) = (&mut own.labels, &preset.labels) {
        labels.value = OneOrMore::More([labels.value.all(), more.value.all()].concat());
    }
    macro_rules! keys {
        ($($key:ident),+) => { Table { $($key: own.$key.or(preset.$key)),+ } };
    }
    keys!(
        effect, decision, reads, writes, urls, command, folder, globs, filters, urls_in, patch,
        key, ignore, secret, on_error, role, approver, approvals, after, read_back, may_repeat,
        labels, provides, from, links_from, mask, max_words
    )
}
