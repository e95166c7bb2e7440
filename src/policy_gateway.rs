//! A gateway from a policy file. It lies above both, since neither knows of the other.

use crate::gateway::{Barrier, Gateway, Journal, RunOptions, Tool};
use crate::policy::file::{Holds, Names, OnError, Table};
use crate::policy::{Policy, PolicyError};

impl Policy {
    /// A gateway with the policy's rules, tools and approval settings. Open its runs with
    /// [`run_options`](Self::run_options), which carry the limits and the barrier.
    ///
    /// It is an error if the file sets a limit that a gateway would not keep.
    pub fn gateway(&self, journal: Journal) -> Result<Gateway, PolicyError> {
        let policy = self.compiled.clone();
        policy.refuse_limits(&["limits.calls", "limits.seconds"], "a gateway does not keep it")?;
        let mut gateway = Gateway::new(self.rules.fresh(), journal)
            .policy_text(&policy.source.text)
            .project(policy.base.to_string_lossy().into());
        if let Some(expire) = policy.file.approvals.expire {
            gateway = gateway.expire(expire.0);
        }
        Ok(gateway.other_tools(move |name| {
            describe(
                &policy.tools.named(name).iter().map(|tool| &tool.table).collect::<Vec<_>>(),
                policy.tools.only_reads(name),
            )
        }))
    }

    /// A run of this name under the file's `[limits]` and `approvals.barrier`.
    pub fn run_options(&self, name: impl Into<String>) -> RunOptions {
        let (file, mut options) = (&self.compiled.file, RunOptions::new(name));
        if let Some(calls) = &file.limits.calls {
            options = options.max_calls(calls.value.get());
        }
        options = self.time_limit().into_iter().fold(options, RunOptions::timeout);
        match file.approvals.barrier {
            Some(Holds::PerAction) => options.barrier(Barrier::PerAction),
            Some(Holds::RunWide) | None => options,
        }
    }
}

fn describe(tables: &[&Table], only_reads: bool) -> Tool {
    let names = |key: fn(&Table) -> &Option<Names>| {
        let all = tables.iter().flat_map(|table| key(table)).flat_map(|names| names.value.all());
        let mut names: Vec<_> = all.map(|name| name.trim_end_matches('?').to_owned()).collect();
        names.sort();
        names.dedup();
        names
    };
    let mut tool = if only_reads { Tool::read() } else { Tool::write() };
    tool = tool
        .key(names(|table| &table.key))
        .ignore(names(|table| &table.ignore))
        .secret(names(|table| &table.secret));
    if tables.iter().any(|table| table.on_error == Some(OnError::Unknown)) {
        tool = tool.errors_are_ambiguous();
    }
    match tables.iter().rev().find_map(|table| table.approver.as_ref()) {
        Some(role) => tool.approver(&role.value),
        None => tool,
    }
}
