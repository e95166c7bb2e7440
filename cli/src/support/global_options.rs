//! The options that every command takes, and the policy and the journal that they name.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::visible;
use agent_boundary::policy::{Loader, Policy, Sees};
use agent_boundary::support::placeholder::is_placeholder;
use clap::Args;
use serde_json::Value;

use super::failure::Failure;
use super::locations::{
    POLICY, absolute, current_folder, default_journal, is_url, is_user_policy, user_policy,
};
use super::output::terminal_safe;
use super::remote::{Remote, RemoteOptions};
use super::tenants;

#[derive(Args, Clone)]
pub(crate) struct GlobalOptions {
    /// The policy. By default the nearest harness.toml, else ~/.config/agent-boundary/harness.toml
    #[arg(long, global = true, value_name = "FILE", env = "HARNESS_POLICY")]
    pub(crate) policy: Option<OsString>,
    /// The journal: a file, or a postgres:// URL. By default ~/.local/state/agent-boundary/journal.db
    #[arg(
        long,
        global = true,
        value_name = "PATH|URL",
        env = "HARNESS_JOURNAL",
        hide_env_values = true
    )]
    pub(crate) journal: Option<OsString>,
    /// Work in this tenant, and see no other. Without it, listings, ids and a pause cover all tenants
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        env = tenants::VARIABLE,
        value_parser = tenants::parse
    )]
    pub(crate) tenant: Option<String>,
    /// Print JSON Lines
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) remote: RemoteOptions,
}

impl GlobalOptions {
    /// The tenant in which a run's name is meant. Without `--tenant` that is the one with the empty name.
    pub(crate) fn tenant_name(&self) -> &str {
        self.tenant.as_deref().unwrap_or_default()
    }

    /// Confines a gateway to the named tenant. Unlike for the other options, an empty value does not count
    /// as unset. Otherwise `--tenant "$CUSTOMER"` would show every tenant whenever the variable is missing.
    pub(crate) fn confine(&self, gateway: Gateway) -> Gateway {
        self.tenant.as_deref().into_iter().fold(gateway, Gateway::tenant)
    }

    /// The server that `--server` names, confined to `--tenant`.
    pub(crate) fn server(&self) -> Result<Option<Remote>, Failure> {
        self.remote.connect(self.tenant.as_deref())
    }

    /// These options for one of the runs that a listing has found, which may be in any tenant.
    pub(crate) fn in_tenant(&self, tenant: &str) -> Self {
        let is_same = tenant == self.tenant_name();
        Self {
            tenant: if is_same { self.tenant.clone() } else { Some(tenant.into()) },
            ..self.clone()
        }
    }

    /// How a follow-up command starts, so that it finds the same tenant's runs.
    pub(crate) fn harness(&self) -> String {
        tenants::harness(self.tenant_name())
    }

    /// Tells a child process the tenant. It would otherwise inherit a variable that `--tenant` has overridden.
    pub(crate) fn pass_tenant_to(&self, command: &mut Command) {
        command.envs(self.tenant.iter().map(|tenant| (tenants::VARIABLE, tenant)));
    }

    /// The policy that `--policy` or `HARNESS_POLICY` names. An empty value counts as unset.
    pub(crate) fn named_policy(&self) -> Option<PathBuf> {
        self.policy.as_ref().filter(|path| !path.is_empty()).map(Into::into)
    }

    /// The policy to use: the named one, else the nearest `harness.toml` at or above the current
    /// folder, else the user's own.
    pub(crate) fn policy_file(&self) -> Result<PathBuf, Failure> {
        let here = current_folder()?;
        // A broken symlink counts as a policy. Skipping it would silently apply a different policy.
        let is_there = |file: &PathBuf| file.symlink_metadata().is_ok() && !is_placeholder(file);
        let nearest = || {
            here.ancestors().map(|folder| folder.join(POLICY)).chain(user_policy()).find(is_there)
        };
        let none = || {
            Failure::Input(format!(
                "there is no {POLICY} here or above; run `harness init`, or give --policy FILE"
            ))
        };
        self.named_policy().or_else(nearest).ok_or_else(none)
    }

    pub(crate) fn absolute_policy_file(&self) -> Result<PathBuf, Failure> {
        absolute(&self.policy_file()?)
    }

    /// Fails if the policy does not load, or has a guard that a front end which `sees` this much cannot keep.
    pub(crate) fn check_policy(&self, sees: Sees) -> Result<(), Failure> {
        Ok(self.load_policy(Loader::default())?.gateway_for(sees, Journal::memory()).map(drop)?)
    }

    /// The journal's name, for display. A URL may hold a password, so it is shown as "Postgres".
    pub(crate) fn journal_name(&self) -> Result<String, Failure> {
        let address = self.journal_address()?;
        Ok(if is_url(&address) { "Postgres".into() } else { address.display().to_string() })
    }

    pub(crate) fn load_policy(&self, loader: Loader) -> Result<Policy, Failure> {
        self.load_policy_in(&current_folder()?, loader)
    }

    /// Loads the policy for work in the folder `here`.
    ///
    /// A project's policy applies to the folder that it is in. The user's own policy is in no project,
    /// so it applies to the git repository around `here`, or else to `here` itself.
    pub(crate) fn load_policy_in(
        &self,
        here: &Path,
        mut loader: Loader,
    ) -> Result<Policy, Failure> {
        let file = self.policy_file()?;
        if is_user_policy(&file) {
            loader = loader.project(
                here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(here),
            );
        }
        // Self-protection keeps the agent away from the default journal, and from a named one.
        let named = self.named_journal().filter(|path| !is_url(path));
        for journal in default_journal().into_iter().chain(named) {
            loader = loader.journal(journal);
        }
        Ok(loader.load(file)?)
    }

    /// The file or URL that `--journal` or `HARNESS_JOURNAL` names. An empty value counts as unset.
    pub(crate) fn named_journal(&self) -> Option<PathBuf> {
        self.journal.as_ref().filter(|path| !path.is_empty()).map(Into::into)
    }

    /// The journal's file or URL.
    pub(crate) fn journal_address(&self) -> Result<PathBuf, Failure> {
        let unknown = || {
            Failure::Input("there is no home folder to keep the journal in; give --journal".into())
        };
        self.named_journal().or_else(default_journal).ok_or_else(unknown)
    }

    /// Opens the journal, and creates it if it is missing. Front ends use this.
    pub(crate) fn open_or_create_journal(&self) -> Result<Journal, Failure> {
        let address = self.journal_address()?;
        Ok(if is_url(&address) {
            Journal::postgres(&address.to_string_lossy())
        } else {
            Journal::sqlite(address)
        })
    }

    /// Opens the journal for a command that a person may run before any agent has, such as `pause`. An
    /// empty database gets a journal. A file that the user named must exist, since it may be mistyped.
    pub(crate) fn open_journal(&self) -> Result<Journal, Failure> {
        match self.named_journal() {
            Some(file) if !is_url(&file) => Ok(Journal::sqlite_existing(file)),
            _ => self.open_or_create_journal(),
        }
    }

    /// Opens the journal, and never creates one, not even the default one.
    pub(crate) fn open_existing_journal(&self) -> Result<Journal, Failure> {
        let address = self.journal_address()?;
        if is_url(&address) {
            Ok(Journal::postgres_existing(&address.to_string_lossy()))
        } else {
            Ok(Journal::sqlite_existing(address))
        }
    }

    /// Starts to open the journal on its own thread, and returns at once. The hook and `exec` start anew
    /// for every call, and save time by loading the policy meanwhile.
    pub(crate) fn start_opening_journal(&self) -> Result<Journal, Failure> {
        let journal = self.open_or_create_journal()?.inline_reads();
        drop(journal.connect());
        Ok(journal)
    }

    /// Leaks `holder`, the last value that keeps the journal open, in a process that is about to exit.
    ///
    /// Closing SQLite checkpoints its write-ahead log, which costs three more syncs. Skipping that is
    /// just as safe, but the next process must read the log. So once the log reaches 256 KiB, `holder`
    /// is dropped as usual.
    pub(crate) fn skip_closing_journal(&self, holder: impl Sized) {
        let log = self.journal_address().ok().map(|file| format!("{}-wal", file.display()));
        if log.and_then(|log| std::fs::metadata(log).ok()).is_some_and(|log| log.len() < 256 << 10)
        {
            std::mem::forget(holder);
        }
    }

    /// Prints one line: `json` under `--json`, and otherwise `text`. Hidden characters are escaped in both.
    pub(crate) fn print(&self, json: &Value, text: &str) -> io::Result<()> {
        writeln!(io::stdout(), "{}", if self.json { terminal_safe(json) } else { visible(text) })
    }
}
