//! Compiles a policy file into the structures that judge calls. An entry that could never match is
//! reported here as an error, with its line.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::agent_state::AgentState;
use super::allowlists::{hosts, paths};
use super::custom::Rules;
use super::deleting::Unrecorded;
use super::locator::Locator;
use super::masks::Masks;
use super::protect::Protected;
use super::run_guards::RunGuards;
use super::sandboxed_shell::SandboxedShell;
use super::tools::Tools;
use super::untrusted::UntrustedPaths;
use crate::harness::path_walk::{Location, locate};
use crate::harness::{Access, Call, Decision, HostAllowlist, InvalidEntry, PathAllowlist};
use crate::policy::file::provenance::validate_provenance;
use crate::policy::file::validate::validate_settings;
use crate::policy::file::{At, File, Outside, PolicyError, Source, Words, is_glob, suggestion};
use crate::policy::shell::Commands;

/// A policy file, and everything that was built from it.
pub(crate) struct Compiled {
    pub(crate) source: Source,
    pub(crate) file: File,
    pub(crate) tools: Tools,
    /// The project folder, absolute and with symlinks resolved. Relative paths start here.
    pub(crate) base: PathBuf,
    /// What `~` stands for.
    pub(crate) home: Option<PathBuf>,
    /// The decision for a tool or a command that the file does not name.
    pub(crate) default: Decision,
    pub(crate) paths: PathAllowlist,
    /// With `paths.outside = "ask"` or `mode = "observe"`: the same patterns, applied to the whole file
    /// system. A pattern such as `.env` otherwise holds only inside the allowed folders.
    pub(crate) paths_outside: Option<PathAllowlist>,
    /// `None` if `paths.untrusted` has no entry.
    pub(crate) untrusted: Option<UntrustedPaths>,
    pub(crate) hosts: HostAllowlist,
    pub(crate) commands: Commands,
    pub(crate) rules: Rules,
    #[cfg_attr(not(feature = "gateway"), allow(dead_code))]
    pub(crate) run_guards: RunGuards,
    #[cfg_attr(not(feature = "gateway"), allow(dead_code))]
    pub(crate) masks: Masks,
    pub(crate) protected: Protected,
    pub(crate) agent_state: AgentState,
    pub(crate) schema_check: Option<SchemaCheck>,
    /// Whether `sandbox.shell` is set, the front end can keep it, and the machine can enforce it.
    pub(crate) shell_is_sandboxed: bool,
    /// What that sandbox shows. It is only worked out if `shell_is_sandboxed`.
    pub(crate) sandboxed_shell: Option<SandboxedShell>,
    pub(crate) unrecorded: Option<Unrecorded>,
    /// Whether the tools run on other machines, whose files cannot be seen from here.
    pub(crate) is_on_server: bool,
    /// The names of the rules in this file that can ask or deny, such as `paths.deny` or `tools.refund`.
    pub(crate) rule_names: BTreeSet<String>,
}

/// The options that `Loader` collects. Its methods explain them.
#[derive(Default)]
pub(crate) struct LoadOptions {
    pub(crate) project: Option<PathBuf>,
    pub(crate) home: Option<PathBuf>,
    pub(crate) journals: Vec<PathBuf>,
    pub(crate) secret_files: Vec<PathBuf>,
    pub(crate) schema_check: Option<SchemaCheck>,
    pub(crate) claimed_reads: BTreeSet<String>,
    pub(crate) has_sandbox: Option<Box<dyn FnOnce() -> bool + Send + Sync>>,
    pub(crate) unrecorded: Option<Unrecorded>,
    pub(crate) is_on_server: bool,
}

/// Checks a call against its tool's schema, and returns what is wrong with it. This is a closure so
/// that only `Loader` needs the feature `schemas`.
pub(crate) type SchemaCheck = Box<dyn Fn(&Call) -> Option<String> + Send + Sync>;

impl Compiled {
    pub(crate) fn new(source: Source, options: LoadOptions) -> Result<Self, PolicyError> {
        let mut file: File = source.toml()?;
        for secret in &options.secret_files {
            let real = std::path::absolute(secret).and_then(|secret| locate(&secret));
            let real = real.map_err(|error| PolicyError::about(secret, error.to_string()))?.target;
            file.paths
                .deny
                .push(At { value: globset::escape(&real.to_string_lossy()), span: 0..0 });
        }
        let unusable =
            |error| PolicyError::about(&source.path, format!("its folder cannot be used: {error}"));
        let policy = std::path::absolute(&source.path).map_err(unusable)?;
        let base = options.project.unwrap_or_else(|| policy.parent().unwrap_or(&policy).into());
        let base =
            std::path::absolute(base).and_then(|base| locate(&base)).map_err(unusable)?.target;
        let home = options.home.or_else(std::env::home_dir);
        validate_settings(&source, &file)?;
        validate_provenance(&source, &file)?;
        let masks = Masks::new(&source, &file)?;
        let mut locator = Locator::default();
        let mut compiled = Self {
            tools: Tools::new(&source, &file, options.claimed_reads)?,
            default: file.default.as_ref().map_or(Decision::Ask, |default| default.value.into()),
            paths: paths(&source, &file, &base, home.as_deref())?,
            paths_outside: None,
            untrusted: UntrustedPaths::new(&source, &file.paths.untrusted, &base, home.as_deref())?,
            hosts: hosts(&source, &file.hosts.allow)?,
            commands: Commands::new(&source, &file.commands, home.as_deref())?,
            rules: Rules::new(&source, &file, &masks.kinds)?,
            masks,
            run_guards: RunGuards::new(&source, &file)?,
            protected: Protected::new(
                &policy,
                &base,
                &options.journals,
                home.as_deref(),
                &mut locator,
            ),
            agent_state: match file.paths.agent_state {
                true => AgentState::new(home.as_deref(), &mut locator),
                false => AgentState::default(),
            }
            .closing_sign_ins(&options.journals),
            schema_check: options.schema_check,
            shell_is_sandboxed: file.sandbox.shell && options.has_sandbox.is_some_and(|has| has()),
            sandboxed_shell: None,
            unrecorded: options.unrecorded,
            is_on_server: options.is_on_server,
            rule_names: BTreeSet::new(),
            source,
            file,
            base,
            home,
        };
        let invalid = |error: InvalidEntry| PolicyError::about(&policy, error.problem);
        if compiled.file.paths.outside == Outside::Ask || compiled.observes() {
            compiled.paths_outside = Some(compiled.paths.clone().read("/").map_err(invalid)?);
        }
        if compiled.shell_is_sandboxed {
            let shell = SandboxedShell::new(&compiled.file, &compiled.paths);
            compiled.sandboxed_shell = Some(shell.map_err(invalid)?);
        }
        check_tool_names(&compiled)?;
        compiled.rule_names = compiled.written_rules();
        Ok(compiled)
    }

    /// The line of a list's first entry, or `None` if the list is empty.
    pub(crate) fn line_of(&self, entries: &Words) -> Option<usize> {
        entries.first().map(|entry| self.source.line(&entry.span))
    }

    /// Whether `[paths]` lets a tool write this resolved path.
    pub(crate) fn allows_writing(&self, path: &Path) -> bool {
        let at = Location::plain(path.into());
        self.agent_state.widen(&self.paths, &at).permit("", &at, Access::Write).is_ok()
    }

    /// The machine's folders for which the entry `$TMPDIR` stands.
    pub(crate) fn scratch_folders(&self) -> impl Iterator<Item = &Path> {
        let folders = self.paths.scratch.iter().filter_map(|index| self.paths.folders.get(*index));
        folders.map(|(at, _)| at.target.as_path())
    }

    /// Computes [`Self::rule_names`].
    fn written_rules(&self) -> BTreeSet<String> {
        let File { default, paths, hosts, commands, rules, .. } = &self.file;
        let lists = [
            ("default", default.is_some() && self.default != Decision::Allow),
            ("paths", !paths.read.is_empty() || !paths.write.is_empty()),
            ("paths.deny", !paths.deny.is_empty()),
            ("paths.read_only", !paths.read_only.is_empty()),
            ("hosts", !hosts.allow.is_empty()),
            ("commands.ask", !commands.ask.is_empty() || !commands.ask_without_undo.is_empty()),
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

/// Fails if a guard names a tool that has no table, and the name looks like a mistake. A misspelt
/// name would silently switch the guard off.
///
/// The name counts as a mistake if it is one typo away from a table's name, or if `default` is
/// `deny`, under which a tool without a table can never run.
fn check_tool_names(policy: &Compiled) -> Result<(), PolicyError> {
    for tool in policy.file.tool_names() {
        if is_glob(&tool.value) || policy.tools.has_table(&tool.value) {
            continue;
        }
        let named = || policy.tools.all.iter().filter_map(|tool| tool.rule.strip_prefix("tools."));
        // Short names, and numbered ones such as `step1` and `step2`, often differ by one character
        // on purpose.
        let numbered = tool.value.contains(|c: char| c.is_ascii_digit());
        let is_one_typo_away = |name: &str| {
            name.len() > 4
                && !numbered
                && strsim::damerau_levenshtein(&name.to_lowercase(), &tool.value.to_lowercase())
                    <= 1
        };
        if policy.default == Decision::Deny || named().any(is_one_typo_away) {
            let hint = suggestion(&tool.value, named()).unwrap_or_else(|| ".".into());
            let problem = format!(
                "no table names the tool `{0}`{hint} If it is meant, add [tools.{0}]",
                tool.value
            );
            return Err(policy.source.error(&tool.span, problem));
        }
    }
    Ok(())
}
