//! [`Loader`]: reads a policy file, compiles it and tests its examples.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::examples::try_examples;
use super::file::{PolicyError, Source};
use super::loaded::Policy;
use super::rules::{Compiled, Deleting, LoadOptions};
#[cfg(feature = "schemas")]
use super::schemas::Schemas;
use crate::harness::Boundary;

/// Loads a policy with options: the project folder, the home folder, the journals to protect and
/// the tools' schemas. If you need none of them, use [`Policy::load`].
///
/// # Examples
///
/// This policy is stored in one folder, and applies to another:
///
/// ```
/// use agent_boundary::harness::{Call, Decision};
/// use agent_boundary::policy::Loader;
/// use serde_json::json;
///
/// let (settings, project) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// let file = settings.path().join("harness.toml");
/// std::fs::write(&file, r#"
///     version = 1
///     paths.write = ["."]
///     tools.write_file.writes = "path"
/// "#)?;
/// let policy = Loader::default()
///     .project(project.path())
///     .journal(project.path().join("journal.db"))
///     .load(&file)?;
///
/// let write = |path: &str| policy.decide(Call::new("write_file", json!({"path": path})));
/// assert_eq!(write("notes.txt").decision(), Decision::Allow);
/// assert_eq!(write("journal.db").objections()[0].rule(), "self-protection");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Loader {
    options: LoadOptions,
}

impl Loader {
    /// Sets the project folder. The policy's relative paths start there, and so do those of a call
    /// that has no `cwd`. The default is the folder of the policy file.
    #[must_use]
    pub fn project(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.project = Some(folder.into());
        self
    }

    /// Sets what `~` means. The default is the user's home folder.
    #[must_use]
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.home = Some(folder.into());
        self
    }

    /// Adds a journal's file to self-protection, so that no call may change it.
    #[must_use]
    pub fn journal(mut self, file: impl Into<PathBuf>) -> Self {
        self.options.journals.push(file.into());
        self
    }

    /// Denies this file as if `paths.deny` had it. A hook does that with its token for a server.
    #[must_use]
    #[doc(hidden)]
    pub fn secret_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.options.secret_files.push(file.into());
        self
    }

    /// Treats this tool as one that only reads, unless a table says otherwise. The proxy uses this
    /// when the user trusts a server's own description of its tools.
    ///
    /// Under `default = "ask"` the tool is then allowed without a table. Its arguments are only
    /// checked if it does have a table.
    #[must_use]
    #[doc(hidden)]
    pub fn only_reads(mut self, tool: impl Into<String>) -> Self {
        self.options.claimed_reads.insert(tool.into());
        self
    }

    /// Says that this front end runs a coding agent's shell calls in the sandbox if `sandbox.shell` is
    /// set. `is_available` is only called then, and says whether this machine enforces all of it.
    #[must_use]
    #[doc(hidden)]
    pub fn sandboxing_shell(
        mut self,
        is_available: impl FnOnce() -> bool + Send + Sync + 'static,
    ) -> Self {
        self.options.has_sandbox = Some(Box::new(is_available));
        self
    }

    /// Says what `[undo]` does not record. `describe` gets the project, a path in it, and what a shell
    /// line deletes there. If it returns a phrase, such as "data/big.db, which git ignores", the line asks.
    #[must_use]
    #[doc(hidden)]
    pub fn unrecorded(
        mut self,
        describe: impl Fn(&Path, &Path, Deleting) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.options.unrecorded = Some(Box::new(describe));
        self
    }

    /// Loads the policy for a server, whose clients run the tools on their own machines. A rule about files or
    /// commands is then an error. A preset's paths and shell lines are left to the client, and a call that
    /// comes without its client's verdict on them is denied.
    #[must_use]
    #[doc(hidden)]
    pub fn on_server(mut self) -> Self {
        self.options.is_on_server = true;
        self
    }

    /// Checks each call's arguments against its tool's schema. A call that does not fit is denied,
    /// and so is a call of a tool that `schemas` does not list.
    #[cfg(feature = "schemas")]
    #[must_use]
    pub fn schemas(mut self, schemas: Schemas) -> Self {
        self.options.schema_check = Some(Box::new(move |call| schemas.mistakes(call)));
        self
    }

    /// Reads and compiles a policy, and tests each rule on its examples.
    pub fn load(self, file: impl AsRef<Path>) -> Result<Policy, PolicyError> {
        self.compile(Source::read(file.as_ref(), 4 << 20)?)
    }

    /// Like [`load`](Self::load), as if `file` held this text. The file need not exist.
    #[doc(hidden)]
    pub fn load_text(self, file: impl AsRef<Path>, text: &str) -> Result<Policy, PolicyError> {
        self.compile(Source::new(file.as_ref(), text.into()))
    }

    fn compile(self, source: Source) -> Result<Policy, PolicyError> {
        let compiled = Arc::new(Compiled::new(source, self.options)?);
        if compiled.is_on_server {
            compiled.refuse_local_rules()?;
        }
        let mut rules = Boundary::new();
        if let Some(repeats) = &compiled.file.limits.repeats {
            rules = rules.max_repeats(repeats.value.get());
        }
        Arc::make_mut(&mut rules.rules).sets.push(compiled.clone());
        let policy = Policy { compiled, rules };
        try_examples(&policy)?;
        Ok(policy)
    }
}

impl Policy {
    /// Reads a policy whose relative paths start from the folder of its file. [`Loader`] has
    /// further options.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Loader::default().load(file)
    }

    /// The text of the file, with `\n` for each line's end.
    #[doc(hidden)]
    pub fn text(&self) -> &str {
        &self.compiled.source.text
    }

    /// Compiles `text` as if it were the content of this policy's file. `harness prove` uses this
    /// to try the policy with one guard switched off. The options of the original loader are not
    /// kept.
    #[cfg(feature = "proof")]
    pub(crate) fn with_text(&self, text: String) -> Result<Self, PolicyError> {
        Loader::default().compile(Source::new(&self.compiled.source.path, text))
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("project", &self.options.project).finish_non_exhaustive()
    }
}
