//! What a replay must know of the front end that loaded a policy, to load another policy just as it did.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::gateway::Gateway;
use crate::policy::{Compiled, Loader, Sees};

/// How a front end loaded its policy. The field names are a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[non_exhaustive]
pub struct FrontEnd {
    /// The policy's file.
    pub file: String,
    /// The project folder.
    pub project: String,
    home: Option<String>,
    journals: Vec<String>,
    claimed_reads: BTreeSet<String>,
    /// Whether it is a coding agent's hook, which sees calls alone.
    pub is_hook: bool,
    /// Whether shell calls ran in the sandbox. `None` if the policy did not ask for that.
    had_sandbox: Option<bool>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_server: bool,
}

impl FrontEnd {
    /// A loader with the options that the front end had.
    pub fn loader(&self) -> Loader {
        // If a new policy turns the sandbox on, the hook's machine is taken to have it.
        let has_sandbox = self.had_sandbox.unwrap_or(self.is_hook);
        let loader = Loader::default().project(&self.project).sandboxing_shell(move || has_sandbox);
        let loader = if self.is_server { loader.on_server() } else { loader };
        let loader = self.home.iter().fold(loader, Loader::home);
        let loader = self.journals.iter().fold(loader, Loader::journal);
        self.claimed_reads.iter().fold(loader, Loader::only_reads)
    }

    /// How much of a run the front end sees, as far as a replay depends on that.
    pub fn sees(&self) -> Sees {
        if self.is_hook { Sees::Calls } else { Sees::Speech }
    }
}

/// Has the journal keep how this gateway's policy was loaded.
pub(super) fn described(gateway: Gateway, policy: &Compiled, sees: Sees) -> Gateway {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let file = std::path::absolute(&policy.source.path).unwrap_or_default();
    let front_end = FrontEnd {
        file: text(&file),
        project: text(&policy.base),
        home: policy.home.as_deref().map(text),
        journals: policy.protected.journals.iter().map(PathBuf::as_path).map(text).collect(),
        claimed_reads: policy.tools.claimed_reads.clone(),
        is_hook: sees == Sees::Calls,
        is_server: policy.is_on_server,
        had_sandbox: policy.file.sandbox.shell.then_some(policy.shell_is_sandboxed),
    };
    let limits = &policy.file.limits;
    gateway.describe(|setting| {
        setting.front_end = serde_json::to_value(front_end).unwrap_or_default();
        setting.max_calls = limits.calls.as_ref().map(|calls| calls.value.get());
        setting.timeout = limits.seconds.as_ref().map(|it| it.value.get().saturating_mul(1000));
    })
}
