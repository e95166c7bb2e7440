//! From the file to what decides calls. Whatever could never match is an error here, with its line.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::file::{At, File, Words};
use super::protect::Protected;
use super::rules::{Rules, check_tool_names};
use super::runs::RunGuards;
use super::shell::Commands;
use super::text::Source;
use super::tools::Tools;
use super::{Loader, Mistakes, PolicyError};
use crate::harness::path_walk::locate;
use crate::harness::{Decision, HostAllowlist, InvalidEntry, PathAllowlist};

/// Stands for the system's scratch space in a list of folders.
const SCRATCH: &str = "$TMPDIR";

pub(crate) struct Compiled {
    pub(crate) source: Source,
    pub(crate) file: File,
    pub(crate) tools: Tools,
    pub(crate) base: PathBuf,
    pub(super) home: Option<PathBuf>,
    pub(super) default: Decision,
    pub(crate) paths: PathAllowlist,
    pub(crate) hosts: HostAllowlist,
    pub(super) commands: Commands,
    pub(super) rules: Rules,
    #[cfg_attr(not(feature = "gateway"), allow(dead_code))]
    pub(crate) run_guards: RunGuards,
    pub(crate) protected: Protected,
    pub(super) mistakes: Option<Mistakes>,
    /// The rules that the file's author wrote, as refusals name them.
    pub(super) rule_names: BTreeSet<String>,
}

impl Compiled {
    pub(super) fn new(source: Source, loader: Loader) -> Result<Self, PolicyError> {
        let file: File = source.toml()?;
        let unusable =
            |error| PolicyError::about(&source.path, format!("its folder cannot be used: {error}"));
        let policy = std::path::absolute(&source.path).map_err(unusable)?;
        let base = loader.project.unwrap_or_else(|| policy.parent().unwrap_or(&policy).into());
        let base =
            std::path::absolute(base).and_then(|base| locate(&base)).map_err(unusable)?.target;
        let home = loader.home.or_else(std::env::home_dir);
        validate_settings(&source, &file)?;
        let mut compiled = Self {
            tools: Tools::new(&source, &file, loader.claimed_reads)?,
            default: file.default.as_ref().map_or(Decision::Ask, |default| default.value.into()),
            paths: paths(&source, &file, &base, home.as_deref())?,
            hosts: hosts(&source, &file.hosts.allow)?,
            commands: Commands::new(&source, &file.commands, home.as_deref())?,
            rules: Rules::new(&source, &file.rules)?,
            run_guards: RunGuards::new(&source, &file)?,
            protected: Protected::new(&policy, &loader.journals, home.as_deref()),
            mistakes: loader.mistakes,
            rule_names: BTreeSet::new(),
            source,
            file,
            base,
            home,
        };
        check_tool_names(&compiled)?;
        compiled.rule_names = compiled.written_rules();
        Ok(compiled)
    }

    /// The line of a list's first entry.
    pub(super) fn line_of(&self, entries: &Words) -> Option<usize> {
        entries.first().map(|entry| self.source.line(&entry.span))
    }

    fn written_rules(&self) -> BTreeSet<String> {
        let File { default, paths, hosts, commands, rules, .. } = &self.file;
        let lists = [
            ("default", default.is_some() && self.default != Decision::Allow),
            ("paths", !paths.read.is_empty() || !paths.write.is_empty()),
            ("paths.deny", !paths.deny.is_empty()),
            ("paths.read_only", !paths.read_only.is_empty()),
            ("hosts", !hosts.allow.is_empty()),
            ("commands.ask", !commands.ask.is_empty()),
            ("commands.deny", !commands.deny.is_empty()),
        ];
        let lists = lists.into_iter().filter(|(_, written)| *written).map(|(name, _)| name.into());
        let objecting = self
            .tools
            .all
            .iter()
            .filter(|tool| tool.decision() > Decision::Allow || tool.table.role.is_some());
        let named = rules.iter().map(|rule| rule.name.value.clone());
        lists.chain(objecting.map(|tool| tool.rule.clone())).chain(named).collect()
    }
}

fn paths(
    source: &Source,
    file: &File,
    base: &Path,
    home: Option<&Path>,
) -> Result<PathAllowlist, PolicyError> {
    let mut paths = PathAllowlist::new(base)
        .map_err(|error| PolicyError::about(&source.path, error.problem))?;
    if let Some(home) = home {
        paths = paths.home(home);
    }
    let invalid =
        |entry: &At<String>, error: InvalidEntry| source.error(&entry.span, error.to_string());
    let all = [&file.paths.read, &file.paths.write]
        .into_iter()
        .flatten()
        .filter(|entry| entry.value != SCRATCH);
    if let Some(entry) = all
        .chain(
            [&file.paths.deny, &file.paths.read_only, &file.sandbox.read, &file.sandbox.write]
                .into_iter()
                .flatten(),
        )
        .find(|entry| entry.value.starts_with('$'))
    {
        return Err(source.error(&entry.span, format!("variables are not expanded, other than the folder {SCRATCH}; the home folder is `~`")));
    }
    for entry in &file.paths.deny {
        paths = paths.deny(&entry.value).map_err(|error| invalid(entry, error))?;
    }
    for entry in &file.paths.read_only {
        paths = paths.read_only(&entry.value).map_err(|error| invalid(entry, error))?;
    }
    for entry in file.sandbox.read.iter().chain(&file.sandbox.write) {
        PathAllowlist::check_folder(entry.value.trim().as_ref())
            .map_err(|error| invalid(entry, error))?;
    }
    let lists = [(&file.paths.read, false), (&file.paths.write, true)];
    for (entry, write) in
        lists.into_iter().flat_map(|(list, write)| list.iter().map(move |entry| (entry, write)))
    {
        let scratch = entry.value == SCRATCH;
        for folder in if scratch {
            vec![std::env::temp_dir(), "/tmp".into()]
        } else {
            vec![entry.value.trim().into()]
        } {
            let at = paths.locate(&folder.to_string_lossy(), None).ok();
            if let Some(pattern) = at.as_ref().and_then(|at| paths.denying(at)) {
                return Err(source.error(
                    &entry.span,
                    format!("this can never match: `{pattern}` denies all of it"),
                ));
            }
            // Scratch space is shared: a project or a home inside it keeps its neighbours to itself.
            for own in [Some(base), home].into_iter().flatten().filter(|_| scratch) {
                let (Some(at), Ok(own)) = (&at, locate(own)) else { continue };
                let top =
                    own.target.strip_prefix(&at.target).ok().and_then(|rest| rest.iter().next());
                paths.exceptions.extend(top.map(|top| (at.target.clone(), at.target.join(top))));
            }
            paths.scratch.extend(scratch.then_some(paths.folders.len()));
            paths = if write { paths.write(folder) } else { paths.read(folder) }
                .map_err(|error| invalid(entry, error))?;
        }
    }
    Ok(paths)
}

fn hosts(source: &Source, entries: &Words) -> Result<HostAllowlist, PolicyError> {
    for entry in entries {
        HostAllowlist::new([&entry.value])
            .map_err(|error| source.error(&entry.span, error.to_string()))?;
    }
    HostAllowlist::new(entries.iter().map(|entry| &entry.value))
        .map_err(|error| source.error(&(0..0), error.problem))
}

fn validate_settings(source: &Source, file: &File) -> Result<(), PolicyError> {
    let sandbox = &file.sandbox;
    let empty = [&sandbox.env, &sandbox.read, &sandbox.write]
        .into_iter()
        .flatten()
        .find(|entry| entry.value.trim().is_empty());
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let names = |entry: &At<String>| {
        is_name(entry.value.trim().strip_suffix('*').unwrap_or(entry.value.trim()))
    };
    if let Some(entry) = sandbox.env.iter().find(|entry| !names(entry)) {
        return Err(source.error(
            &entry.span,
            "write a variable's name alone, such as \"RUST_LOG\" or \"CARGO_*\"",
        ));
    }
    let silent = file
        .approvals
        .notify
        .as_ref()
        .filter(|notify| notify.value.all().concat().trim().is_empty());
    match empty.map(|entry| &entry.span).or(silent.map(|notify| &notify.span)) {
        Some(span) => Err(source.error(span, "this is empty; fill it in or remove it")),
        None => Ok(()),
    }
}
