//! [`Policy`]: a loaded policy file, and the questions that it answers.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::evaluate::Evaluation;
use super::file::{self, PolicyError};
use super::rules::{Compiled, Match, RequiredSources};
use crate::harness::{Boundary, Call, Decision, Ruling};
use crate::support::labels::{UNTRUSTED, USER};

/// A loaded policy file. Clones are cheap.
///
/// # Examples
///
/// ```
/// use agent_boundary::harness::{Call, Decision};
/// use agent_boundary::policy::Policy;
/// use serde_json::json;
///
/// let project = tempfile::tempdir()?;
/// let file = project.path().join("harness.toml");
/// std::fs::write(&file, r#"
///     version = 1
///     paths = { read = ["."], deny = [".env"] }
///     tools.read_file = { effect = "read", reads = "path" }
/// "#)?;
/// let policy = Policy::load(&file)?;
///
/// let read = |path: &str| Call::new("read_file", json!({"path": path}));
/// assert_eq!(policy.decide(read("notes.txt")).decision(), Decision::Allow);
/// assert_eq!(policy.decide(read(".env")).decision(), Decision::Deny);
///
/// // `explain` names the part of the file that is responsible, and its line.
/// let matches = policy.explain(&read(".env"));
/// assert_eq!((matches[0].rule.as_str(), matches[0].line), ("paths.deny", Some(3)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Policy {
    pub(crate) compiled: Arc<Compiled>,
    /// A boundary that holds `compiled` as its rule set. Callers get fresh copies of it.
    pub(crate) rules: Boundary,
}

impl Policy {
    /// A boundary with the policy's rules, to which you can add your own.
    ///
    /// It is an error if the file has a guard on a run, such as a budget. A boundary sees single
    /// calls and could not enforce it, so use a gateway for such a file.
    pub fn boundary(&self) -> Result<Boundary, PolicyError> {
        self.compiled.refuse_beyond(None)?;
        Ok(self.rules.fresh())
    }

    /// What the policy says about one call. Nothing is run, counted or recorded.
    pub fn decide(&self, call: Call) -> Ruling {
        self.rules.evaluate(call)
    }

    /// Every part of the file that applies to this call, with its verdict. The strictest comes first.
    pub fn explain(&self, call: &Call) -> Vec<Match> {
        let ruling = self.decide(call.clone());
        let mut evaluation = Evaluation::new(&self.compiled, true);
        if call.intent.flaw.is_none() {
            evaluation.watch_for_untrusted();
            evaluation.examine(call, &mut Vec::new());
            self.compiled.mark_observed(&mut evaluation.matches);
            self.compiled
                .rules
                .for_each_objection(ruling.call(), |verdict, _| evaluation.note(verdict.clone()));
        }
        evaluation.sorted(&ruling)
    }

    /// Whether the file has `mode = "observe"`, under which a call that would ask or be denied runs.
    pub fn only_observes(&self) -> bool {
        self.compiled.observes()
    }

    /// The names of the `[[rules]]` that have `observe = true`.
    #[doc(hidden)]
    pub fn observed_rules(&self) -> Vec<&str> {
        let observed = self.compiled.file.rules.iter().filter(|rule| rule.observe);
        observed.map(|rule| rule.name.value.as_str()).collect()
    }

    /// Whether every call of this tool is denied, whatever its arguments. That is so if a table has
    /// `decision = "deny"`, or if no table matches and `default` is `deny`.
    #[doc(hidden)]
    pub fn always_denies(&self, tool: &str) -> bool {
        if self.only_observes() {
            return false;
        }
        let tables = self.compiled.tools.named(tool);
        tables.iter().any(|tool| tool.decision() == Decision::Deny)
            || !self.compiled.tools.has_table(tool) && self.compiled.default == Decision::Deny
    }

    /// Whether a table names this tool. If none does, `default` decides it.
    #[doc(hidden)]
    pub fn names_tool(&self, tool: &str) -> bool {
        self.compiled.tools.has_table(tool)
    }

    /// Whether the tool is declared to only read, by a table or by
    /// [`Loader::only_reads`](super::Loader::only_reads), and no table says that it writes.
    #[doc(hidden)]
    pub fn only_reads(&self, tool: &str) -> bool {
        self.compiled.tools.only_reads(tool)
    }

    /// Whether `presets` lists this name.
    #[doc(hidden)]
    pub fn has_preset(&self, name: &str) -> bool {
        let wanted = serde_json::from_value::<file::Preset>(name.into()).ok();
        self.compiled.file.presets.iter().any(|preset| Some(preset.value) == wanted)
    }

    /// Whether `hosts.allow` has an entry.
    #[doc(hidden)]
    pub fn lists_hosts(&self) -> bool {
        !self.compiled.hosts.is_empty()
    }

    /// The tools that the file's guards mention by their exact names, without those of presets. If
    /// a server offers no tool of such a name, the name is probably a typo.
    #[doc(hidden)]
    pub fn guarded_tools(&self) -> BTreeSet<String> {
        let file = &self.compiled.file;
        let guards = |table: &file::Table| {
            table.decision.is_some()
                || table.role.is_some()
                || table.after.is_some()
                || table.read_back.is_some()
                || table.labels.is_some()
                || table.requirements().next().is_some()
        };
        let tables =
            file.tools.iter().filter(|(_, table)| guards(table)).map(|(name, _)| name.clone());
        tables
            .chain(file.tool_names())
            .map(|name| name.value)
            .filter(|name| !file::is_glob(name))
            .collect()
    }

    /// Whether some argument may come from the source `user`. If none may, a front end has no reason to
    /// store what the person says.
    #[doc(hidden)]
    pub fn trusts_users_words(&self) -> bool {
        let mut required = self.compiled.file.tools.values().flat_map(file::Table::requirements);
        required.any(|(_, sources)| sources.value.all().iter().any(|source| source == USER))
    }

    /// The `from` and `links_from` that apply to this tool in an untrusted run.
    #[doc(hidden)]
    pub fn required_sources(&self, tool: &str) -> Vec<RequiredSources> {
        let tables = self.compiled.tools.named(tool).into_iter();
        tables.flat_map(|table| table.required_sources(&self.compiled.source)).collect()
    }

    /// Whether some tool has `from` or `links_from`. If none has, sources and origins are of no use.
    #[doc(hidden)]
    pub fn checks_sources(&self) -> bool {
        self.compiled.file.tools.values().any(|table| table.requirements().next().is_some())
    }

    /// Whether a run's labels can change a decision. If not, a front end need not keep track of what the
    /// model has been shown.
    #[doc(hidden)]
    pub fn acts_on_labels(&self) -> bool {
        self.checks_sources() || self.compiled.rules.all.iter().any(|rule| rule.reads_run())
    }

    /// Every label that some call can give to a run.
    #[doc(hidden)]
    pub fn labels(&self) -> BTreeSet<&str> {
        let of_tools = self.compiled.tools.all.iter().flat_map(|tool| &tool.table.labels);
        let of_paths = self.compiled.untrusted.as_ref().map(|_| UNTRUSTED);
        of_tools.flat_map(|labels| labels.value.all()).map(String::as_str).chain(of_paths).collect()
    }

    /// Each entry of `[servers]`, with its name.
    #[doc(hidden)]
    pub fn servers(&self) -> impl Iterator<Item = (&str, file::McpEntry)> {
        self.compiled
            .file
            .servers
            .iter()
            .map(|(name, server)| (name.as_str(), server.value.entry()))
    }

    /// Whether this tool's calls have a business key.
    #[doc(hidden)]
    pub fn has_key(&self, tool: &str) -> bool {
        self.compiled.tools.named(tool).iter().any(|tool| tool.table.key.is_some())
    }

    /// Whether `mcp.pin_tools` is set.
    #[doc(hidden)]
    pub fn pins_tools(&self) -> bool {
        self.compiled.file.mcp.pin_tools
    }

    /// How long a run may last, from `limits.seconds`.
    #[doc(hidden)]
    pub fn time_limit(&self) -> Option<Duration> {
        self.compiled
            .file
            .limits
            .seconds
            .as_ref()
            .map(|seconds| Duration::from_secs(seconds.value.get()))
    }

    /// How long a run can be undone. `None` if the file has no `[undo]`.
    #[doc(hidden)]
    pub fn undo_kept_for(&self) -> Option<Duration> {
        let week = Duration::from_secs(7 * 24 * 60 * 60);
        self.compiled.file.undo.as_ref().map(|undo| undo.keep.map_or(week, |keep| keep.0))
    }

    /// Whether `approvals.prompt` sends a hook's asks to the journal.
    #[doc(hidden)]
    pub fn asks_in_the_inbox(&self) -> bool {
        self.compiled.file.approvals.prompt == Some(file::Prompt::Inbox)
    }

    /// The project folder, absolute and with symlinks resolved.
    #[doc(hidden)]
    pub fn project(&self) -> &Path {
        &self.compiled.base
    }

    /// The program and the arguments of `approvals.notify`. If the file gives a single string, that
    /// is run by `/bin/sh -c`.
    #[doc(hidden)]
    pub fn notify_command(&self) -> Option<Vec<String>> {
        self.compiled.file.approvals.notify.as_ref().map(|notify| match &notify.value {
            file::OneOrMore::One(line) => vec!["/bin/sh".into(), "-c".into(), line.clone()],
            file::OneOrMore::More(words) => words.clone(),
        })
    }

    /// The JSON Schema of the file, for editors.
    pub fn json_schema() -> serde_json::Value {
        let settings = schemars::generate::SchemaSettings::draft07();
        settings.into_generator().into_root_schema_for::<file::File>().to_value()
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Policy").field(&self.compiled.source.path).finish()
    }
}
