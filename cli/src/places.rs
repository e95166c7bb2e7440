//! Where the policy and the journal are.

use std::env;
use std::path::{Path, PathBuf};

use agent_boundary::policy::{Loader, Policy};

use crate::{Common, Failure};

pub(crate) const POLICY: &str = "harness.toml";

impl Common {
    /// The policy that was named. An empty variable names none.
    pub(crate) fn named_policy(&self) -> Option<PathBuf> {
        self.policy.as_ref().filter(|path| !path.is_empty()).map(Into::into)
    }

    pub(crate) fn load(&self, mut loader: Loader) -> Result<Policy, Failure> {
        let here =
            env::current_dir().map_err(|error| Failure::about("the current folder", error))?;
        let own = user_folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join(POLICY));
        // A broken link counts as there: skipping it would quietly apply another policy.
        let is_there = |file: &PathBuf| file.symlink_metadata().is_ok();
        let nearest =
            || here.ancestors().map(|folder| folder.join(POLICY)).chain(own.clone()).find(is_there);
        let none = || {
            Failure::Input(format!(
                "there is no {POLICY} here or above; run `harness init`, or give --policy FILE"
            ))
        };
        let file = self.named_policy().or_else(nearest).ok_or_else(none)?;
        if own.is_some_and(|own| same_name(&own, &file)) {
            loader = loader.project(
                here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here),
            );
        }
        let usual =
            user_folder("XDG_STATE_HOME", ".local/state").map(|folder| folder.join("journal.db"));
        let named = self
            .journal
            .as_ref()
            .filter(|path| !path.is_empty() && !path.to_string_lossy().contains("://"));
        Ok(usual
            .into_iter()
            .chain(named.map(Into::into))
            .fold(loader, Loader::journal)
            .load(file)?)
    }
}

fn user_folder(variable: &str, usual: &str) -> Option<PathBuf> {
    let set = env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(set.or_else(|| Some(env::home_dir()?.join(usual)))?.join("agent-boundary"))
}

fn same_name(a: &Path, b: &Path) -> bool {
    let folder = |file: &Path| std::path::absolute(file).ok()?.parent()?.canonicalize().ok();
    a.file_name() == b.file_name() && folder(a).is_some_and(|a| Some(a) == folder(b))
}
