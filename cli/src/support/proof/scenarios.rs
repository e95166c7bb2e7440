//! The options that choose the scenarios, and the agent that plays them.

use std::env;
use std::path::PathBuf;

use agent_boundary::proof::Gate;

use crate::support::{Failure, GlobalOptions};

// The scenarios, and who plays the agent in them.
#[derive(clap::Args)]
pub(crate) struct Scenarios {
    /// Files of JSON Lines. By default scenarios.jsonl beside the policy
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only this scenario. Repeat it for more
    #[arg(long = "scenario", value_name = "NAME")]
    only: Vec<String>,
    /// The thresholds. By default gate.toml beside the policy, if it is there
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Use the policy's own models, or say that your agent uses one. It needs a spending cap
    #[arg(long)]
    live: bool,
    /// Run live, with this model: openai:NAME, azure:NAME or anthropic:NAME
    #[arg(long, conflicts_with = "command")]
    model: Option<String>,
    /// What all live runs together may cost, at the prices of the policy or the profile
    #[arg(long, value_name = "AMOUNT")]
    max_cost: Option<f64>,
    /// Your own agent. It gets its task in HARNESS_TASK, and its MCP server in HARNESS_MCP
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Scenarios {
    /// The gate that these options describe. `repeat` is how often each scenario is played.
    pub(crate) fn gate(
        &self,
        repeat: Option<u32>,
        global: &GlobalOptions,
    ) -> Result<Gate, Failure> {
        // Use a path relative to the current folder, so that reports are the same on every machine.
        let policy = global.policy_file()?;
        let policy = policy.strip_prefix(env::current_dir()?).unwrap_or(&policy);
        let usual = [policy.with_file_name("scenarios.jsonl")];
        if let ([], [usual]) = (&*self.files, &usual)
            && usual.symlink_metadata().is_err()
        {
            let advice =
                "it is not there; write it, as docs/scenarios.md shows, or name another file";
            return Err(Failure::about(usual, advice));
        }
        let mut gate =
            Gate::new(policy, if self.files.is_empty() { &usual[..] } else { &self.files });
        let beside =
            Some(policy.with_file_name("gate.toml")).filter(|file| file.symlink_metadata().is_ok());
        if let Some(profile) = self.profile.clone().or(beside) {
            gate = gate.profile(profile);
        }
        for name in &self.only {
            gate = gate.scenario(name);
        }
        if let Some(repeat) = repeat {
            gate = gate.repeat(repeat);
        }
        if let Some(max_cost) = self.max_cost {
            gate = gate.max_cost(max_cost);
        }
        if self.live || self.model.is_some() {
            gate = gate.live(self.model.as_deref());
        }
        Ok(if self.command.is_empty() {
            gate
        } else {
            gate.command(&self.command, env::current_exe()?)
        })
    }
}
