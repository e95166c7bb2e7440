//! `harness.toml`: rules that are stated once, reviewed like code, and compiled into the core's own.
//!
//! `docs/policy.md` is the reference of the file.

mod compile;
mod condition;
mod error;
#[cfg(feature = "proof")]
mod expression;
pub(crate) mod file;
mod files;
mod index;
mod inquiry;
mod patch;
pub(crate) mod protect;
mod rules;
mod runs;
#[cfg(feature = "schemas")]
mod schemas;
mod shell;
mod text;
pub(crate) mod tools;
mod values;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use error::PolicyError;
pub use inquiry::Match;
pub use runs::Sees;
#[cfg(feature = "schemas")]
pub use schemas::Schemas;

use crate::harness::boundary::{Rewrite, RuleSet};
use crate::harness::{Boundary, Call, Decision, Objection, Ruling};
pub(crate) use compile::Compiled;
use inquiry::Inquiry;
#[cfg(feature = "proof")]
pub(crate) use {error::reworded, expression::Expression, rules::with_room, text::Source};

/// A loaded policy file. Clones are cheap.
#[derive(Clone)]
pub struct Policy {
    pub(crate) compiled: Arc<Compiled>,
    pub(crate) rules: Boundary,
}

/// Where a policy applies, if not in the folder of its file, and what it checks beside its rules.
#[derive(Default)]
pub struct Loader {
    project: Option<PathBuf>,
    home: Option<PathBuf>,
    journals: Vec<PathBuf>,
    mistakes: Option<Mistakes>,
    claimed_reads: BTreeSet<String>,
}

/// Says what is wrong with a call's arguments, if anything.
type Mistakes = Box<dyn Fn(&Call) -> Option<String> + Send + Sync>;

impl Loader {
    /// Sets the folder from which the policy's relative entries, and calls with no `cwd`, start.
    #[must_use]
    pub fn project(self, folder: impl Into<PathBuf>) -> Self {
        Self { project: Some(folder.into()), ..self }
    }

    /// Sets what `~` means. The default is the user's home folder.
    #[must_use]
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Names a journal's file, which no call may then change.
    #[must_use]
    pub fn journal(mut self, file: impl Into<PathBuf>) -> Self {
        self.journals.push(file.into());
        self
    }

    /// Believes that this tool only reads, unless a table says otherwise. Under `default = "ask"`
    /// it then needs no table, and its arguments are only checked if it has one.
    #[must_use]
    #[doc(hidden)]
    pub fn only_reads(mut self, tool: impl Into<String>) -> Self {
        self.claimed_reads.insert(tool.into());
        self
    }

    /// Holds each call's arguments to its tool's schema. A tool with none is denied.
    #[cfg(feature = "schemas")]
    #[must_use]
    pub fn schemas(self, schemas: Schemas) -> Self {
        Self { mistakes: Some(Box::new(move |call| schemas.mistakes(call))), ..self }
    }

    /// Reads and compiles a policy, and tries each rule on its examples.
    pub fn load(self, file: impl AsRef<Path>) -> Result<Policy, PolicyError> {
        self.compile(text::Source::read(file.as_ref(), 4 << 20)?)
    }

    fn compile(self, source: text::Source) -> Result<Policy, PolicyError> {
        let compiled = Arc::new(Compiled::new(source, self)?);
        let mut rules = Boundary::new();
        if let Some(repeats) = &compiled.file.limits.repeats {
            rules = rules.max_repeats(repeats.value.get());
        }
        Arc::make_mut(&mut rules.rules).sets.push(compiled.clone());
        let policy = Policy { compiled, rules };
        rules::try_examples(&policy).map(|()| policy)
    }
}

impl Policy {
    /// Reads a policy that applies in the folder of its file. [`Loader`] has further choices.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Loader::default().load(file)
    }

    /// A boundary with the policy's rules, to which you can add your own.
    ///
    /// It is an error if the file has a guard on whole runs, which a boundary would not keep.
    pub fn boundary(&self) -> Result<Boundary, PolicyError> {
        self.compiled.refuse_beyond(None)?;
        Ok(self.rules.fresh())
    }

    /// The policy that its file would be with this text.
    #[cfg(feature = "proof")]
    pub(crate) fn with_text(&self, text: String) -> Result<Self, PolicyError> {
        Loader::default().compile(Source::new(&self.compiled.source.path, text))
    }

    /// What the policy says about one call. Nothing is run, counted or recorded.
    pub fn decide(&self, call: Call) -> Ruling {
        self.rules.evaluate(call)
    }

    /// Everything in the file that has a say on this call, the strictest first.
    pub fn explain(&self, call: &Call) -> Vec<Match> {
        let ruling = self.decide(call.clone());
        let mut inquiry = Inquiry::new(&self.compiled, true);
        if call.intent.flaw.is_none() {
            inquiry.examine(call, &mut Vec::new());
            self.compiled.rules.against(ruling.call(), |said, _| inquiry.note(said.clone()));
        }
        inquiry.sorted(&ruling)
    }

    /// Whether each call of this tool is denied, whatever its arguments, by its table or by default.
    #[doc(hidden)]
    pub fn always_denies(&self, tool: &str) -> bool {
        let tables = self.compiled.tools.named(tool);
        tables.iter().any(|tool| tool.decision() == Decision::Deny)
            || tables.is_empty() && self.compiled.default == Decision::Deny
    }

    /// Whether a table says that this tool only reads, and none says otherwise.
    #[doc(hidden)]
    pub fn only_reads(&self, tool: &str) -> bool {
        self.compiled.tools.only_reads(tool)
    }

    /// Whether `hosts.allow` has an entry.
    #[doc(hidden)]
    pub fn lists_hosts(&self) -> bool {
        !self.compiled.hosts.is_empty()
    }

    /// The tools that the file's own guards name one by one. One that does not exist is likely a slip.
    #[doc(hidden)]
    pub fn guarded_tools(&self) -> BTreeSet<String> {
        let file = &self.compiled.file;
        let guards = |table: &file::Table| {
            table.decision.is_some()
                || table.role.is_some()
                || table.after.is_some()
                || table.read_back.is_some()
        };
        let tables =
            file.tools.iter().filter(|(_, table)| guards(table)).map(|(name, _)| name.clone());
        tables
            .chain(file.tool_names())
            .map(|name| name.value)
            .filter(|name| !index::is_glob(name))
            .collect()
    }

    /// The name and the command of each of `[servers]`.
    #[doc(hidden)]
    pub fn servers(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.compiled
            .file
            .servers
            .iter()
            .map(|(name, command)| (name.as_str(), command.value.as_slice()))
    }

    /// `limits.seconds`.
    #[doc(hidden)]
    pub fn time_limit(&self) -> Option<Duration> {
        self.compiled
            .file
            .limits
            .seconds
            .as_ref()
            .map(|seconds| Duration::from_secs(seconds.value.get()))
    }

    /// The words of `approvals.notify`. One that was written as a line is given to `sh -c`.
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

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("project", &self.project).finish_non_exhaustive()
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Policy").field(&self.compiled.source.path).finish()
    }
}

impl RuleSet for Compiled {
    fn names(&self) -> Vec<&str> {
        self.rule_names.iter().map(String::as_str).collect()
    }

    fn resolve(&self, as_sent: &Call, rewrites: &mut Vec<Rewrite>, said: &mut Vec<Objection>) {
        let mut inquiry = Inquiry::new(self, false);
        inquiry.examine(as_sent, rewrites);
        said.extend(inquiry.matches.into_iter().map(Match::into_objection));
    }

    fn judge(&self, resolved: &Call, said: &mut Vec<Objection>) {
        self.rules.against(resolved, |_, objection| said.push(objection.clone()));
    }
}
