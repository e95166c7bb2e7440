//! Makes a gateway from a policy file. The policy and the gateway do not know of each other, so this
//! is where each key of the file becomes a setting of the gateway or of a tool.

use std::sync::Arc;

use super::policy_notify::notifying_from_a_thread;
use super::policy_replay::described;
use crate::gateway::{
    Barrier, Budget, Checked, Gateway, Journal, Loops, Mask, Requirement, ResultRules, RunOptions,
    Tool,
};
use crate::harness::{Boundary, Call, Verdict};
use crate::policy::file::{Holds, Names, OnError, Pin, Table};
use crate::policy::{ClientVerdict, Compiled, Policy, PolicyError, Sees, ToolTable};
use crate::support::built_in::is_built_in;

impl Policy {
    /// A gateway with the policy's rules, tools and approval settings. Open its runs with
    /// [`run_options`](Self::run_options), which carry the limits and the barrier.
    ///
    /// It is an error if the file has a guard that needs to see more than calls and their results,
    /// such as a limit on tokens. The gateway could not keep that guard by itself.
    ///
    /// The gateway runs `approvals.notify` on a thread of its own, so the retries of a notification
    /// that fails end with your program.
    pub fn gateway(&self, journal: Journal) -> Result<Gateway, PolicyError> {
        let gateway = self.gateway_for(Sees::Results, journal)?;
        Ok(match self.notify_command() {
            Some(command) => notifying_from_a_thread(gateway, command),
            None => gateway,
        })
    }

    /// Like [`gateway`](Self::gateway), for a front end that sees less or more than calls and their
    /// results. It is an error if the file has a guard that such a front end cannot keep.
    ///
    /// This gateway does not run `approvals.notify`, so a test can use it without disturbing anybody.
    pub fn gateway_for(&self, sees: Sees, journal: Journal) -> Result<Gateway, PolicyError> {
        let policy = self.compiled.clone();
        policy.refuse_beyond(Some(sees))?;
        let mut rules = self.rules.fresh();
        if sees < Sees::Results {
            rules = denying_ambiguous_writes(rules, policy.clone());
        }
        let mut gateway = Gateway::new(rules, journal)
            .ask_after_unknown()
            .loops(loops(&policy))
            .policy_text(&policy.source.text)
            .project(policy.base.to_string_lossy().into());
        gateway = described(gateway, &policy, sees);
        if policy.observes() {
            gateway = gateway.observing();
        }
        if let Some(expire) = &policy.file.approvals.expire {
            gateway = gateway.expire(expire.value.0);
        }
        for (name, globs) in &policy.file.sources {
            gateway = gateway
                .source(&name.value, globs.iter().map(|glob| &glob.value))
                .map_err(|error| policy.source.error(&name.span, error.to_string()))?;
        }
        if policy.rules.all.iter().any(|rule| rule.reads_run()) {
            gateway = gateway.labels_in_rules();
        }
        if policy.untrusted.is_some() {
            let policy = policy.clone();
            gateway = gateway.untrusted_if(move |call| policy.reads_untrusted(call));
        }
        Ok(gateway.other_tools(self.every_mask().masks, move |call| {
            if is_built_in(call) {
                return with_result_rules(built_in_tool(call, &policy), call, &policy);
            }
            let tool = with_result_rules(from_tables(call, &policy), call, &policy);
            let tool =
                policy.client_verdict(call).into_iter().flatten().fold(tool, with_clients_keys);
            with_pins(with_budgets(tool, call, &policy), call, &policy)
        }))
    }

    /// Every mask that any tool has, for a text of which nobody knows which tool wrote it.
    #[doc(hidden)]
    pub fn every_mask(&self) -> ResultRules {
        let masks = self.compiled.masks.of_tables(self.compiled.file.tools.values());
        let tool = masks.into_iter().map(Mask).fold(Tool::read(), Tool::mask);
        ResultRules::of(&tool, &serde_json::Value::Null)
    }

    /// The options for a run of this name, with the file's `[limits]` and `approvals.barrier`.
    pub fn run_options(&self, name: impl Into<String>) -> RunOptions {
        let file = &self.compiled.file;
        let mut options = RunOptions::new(name);
        if let Some(calls) = &file.limits.calls {
            options = options.max_calls(calls.value.get());
        }
        if let Some(steps) = &file.limits.steps {
            options = options.max_steps(steps.value.get());
        }
        if let Some(tokens) = &file.limits.tokens {
            options = options.max_tokens(tokens.value.get());
        }
        if let Some(cost) = &file.limits.cost {
            options = options.max_cost(cost.value);
        }
        if let Some(time) = self.time_limit() {
            options = options.timeout(time);
        }
        match file.approvals.barrier {
            Some(Holds::PerAction) => options.barrier(Barrier::PerAction),
            Some(Holds::RunWide) | None => options,
        }
    }
}

/// A front end that sees no results cannot keep `on_error = "unknown"`: it would let the retry of a
/// failed payment through. Only those tools are denied, and not the whole policy, because a hook
/// often shares its file with a proxy, which knows its tools by other names.
fn denying_ambiguous_writes(rules: Boundary, policy: Arc<Compiled>) -> Boundary {
    let is_ambiguous = |tool: &ToolTable| tool.table.on_error == Some(OnError::Unknown);
    if !policy.tools.all.iter().any(is_ambiguous) {
        return rules;
    }
    rules.rule("tools.on_error", move |call| {
        let tool = call.name();
        if policy.tools.only_reads(tool) || !policy.tools.named(tool).into_iter().any(is_ambiguous) {
            return Verdict::Allow;
        }
        Verdict::deny(
            "`on_error` is set for this tool, but no results are seen here, so this front end cannot keep it",
        )
    })
}

fn loops(policy: &Compiled) -> Loops {
    let mut loops = Loops::default();
    let Some(written) = &policy.file.loops else { return loops };
    if let Some(nth) = written.value.repeat {
        loops = loops.repeat(nth);
    }
    if let Some(nth) = written.value.cycle {
        loops = loops.cycle(nth);
    }
    if let Some(calls) = written.value.stall {
        loops = loops.stall(calls);
    }
    loops
}

/// Describes a call's tool from every `[tools]` table that matches its name. Their lists add up.
fn from_tables(call: &Call, policy: &Compiled) -> Tool {
    let tables = policy.tools.named(call.name());
    let names = |key| names_under(key, &tables);
    let mut tool = if policy.tools.only_reads(call.name()) { Tool::read() } else { Tool::write() };
    tool = tool
        .key(names(|table| &table.key))
        .ignore(names(|table| &table.ignore))
        .secret(names(|table| &table.secret));
    for earlier in names(|table| &table.after) {
        tool = tool.after(earlier);
    }
    for ToolTable { table, .. } in &tables {
        if table.on_error == Some(OnError::Unknown) {
            tool = tool.errors_are_ambiguous();
        }
        if table.may_repeat == Some(true) {
            tool = tool.may_repeat();
        }
        if let Some(words) = &table.read_back {
            tool = tool.read_back(&words.value);
        }
        tool = with_approvers(tool, table);
    }
    let tool = tables.iter().copied().fold(tool, with_provides);
    tables.into_iter().fold(tool, with_provenance)
}

fn with_approvers(tool: Tool, table: &Table) -> Tool {
    let tool = table.approver.iter().map(|role| &role.value).fold(tool, Tool::approver);
    table.approvals.iter().map(|people| people.value.get()).fold(tool, Tool::approvals)
}

fn with_provides(mut tool: Tool, ToolTable { table, .. }: &ToolTable) -> Tool {
    for (source, pointers) in table.provides.iter().flatten() {
        for pointer in pointers.value.all() {
            tool = tool.provides(source, pointer);
        }
    }
    tool
}

/// Adds one table's `labels`, `from` and `links_from`.
fn with_provenance(mut tool: Tool, ToolTable { rule, table, .. }: &ToolTable) -> Tool {
    tool = tool.labels(table.labels.iter().flat_map(|labels| labels.value.all()));
    for (checked, arguments) in
        [(Checked::Values, &table.from), (Checked::Links, &table.links_from)]
    {
        for (argument, sources) in arguments.iter().flatten() {
            let mut requirement = Requirement::new(checked, argument, sources.value.all());
            requirement.table = rule.strip_prefix("tools.").map(Into::into);
            tool = tool.with_setting(requirement);
        }
    }
    tool
}

/// Describes one of the supervised loop's own tools. The loop sets its arguments, so what a policy
/// says about arguments, such as a key or a budget, does not apply. Secrets are the exception: every
/// table that matches can mask one.
fn built_in_tool(call: &Call, policy: &Compiled) -> Tool {
    let secrets = names_under(|table| &table.secret, &policy.tools.named(call.name()));
    let tables = policy.tools.for_call(call);
    let mut tool = Tool::read().secret(secrets);
    for earlier in names_under(|table| &table.after, &tables) {
        tool = tool.after(earlier);
    }
    tool = tables.iter().map(|tool| &tool.table).fold(tool, with_approvers);
    // `provides` is left out, because the results of these tools repeat what a model wrote or read.
    tables.into_iter().fold(tool, with_provenance)
}

/// All names that these tables list under one key. They are sorted, so that a business key does not
/// depend on the order of the tables.
fn names_under(key: fn(&Table) -> &Option<Names>, tables: &[&ToolTable]) -> Vec<String> {
    let all = tables.iter().flat_map(|tool| key(&tool.table)).flat_map(|names| names.value.all());
    let mut names: Vec<_> = all.map(|name| name.trim_end_matches('?').to_owned()).collect();
    names.sort();
    names.dedup();
    names
}

fn with_result_rules(tool: Tool, call: &Call, policy: &Compiled) -> Tool {
    let tables = policy.tools.named(call.name());
    let tables = || tables.iter().map(|tool| &tool.table);
    let tool = policy.masks.of_tables(tables()).into_iter().map(Mask).fold(tool, Tool::mask);
    let limits = tables().flat_map(|table| &table.max_words);
    limits.map(|words| words.value.get() as usize).fold(tool, Tool::max_words)
}

/// Adds what a hook's own policy says about the tool.
fn with_clients_keys(tool: Tool, client: ClientVerdict) -> Tool {
    let mut tool = client.masks.into_iter().map(Mask).fold(tool.labels(client.labels), Tool::mask);
    tool.secret.extend(Tool::read().secret(client.secret).secret);
    tool
}

fn with_budgets(mut tool: Tool, call: &Call, policy: &Compiled) -> Tool {
    let positions = policy.run_guards.budgets_of(call.name()).into_iter();
    for written in positions.filter_map(|position| policy.file.budgets.get(position)) {
        let mut budget = Budget::new(&written.name.value, &written.sum.value, written.max.value);
        if let Some(per) = &written.per {
            budget = budget.per(&per.value);
        } else if let Some(fact) = &written.per_fact {
            budget = budget.per_fact(&fact.value);
        } else if written.per_principal {
            budget = budget.per_principal();
        }
        if let Some(window) = &written.window {
            budget = budget.window(window.0);
        }
        tool = tool.budget(budget);
    }
    tool
}

fn with_pins(mut tool: Tool, call: &Call, policy: &Compiled) -> Tool {
    let pins = &policy.file.pins;
    let listing_this_tool = policy.run_guards.pins_of(call.name());
    let is_verified_by_this_tool =
        |pin: &Pin| pin.verified_by.as_ref().is_some_and(|by| by.value == call.name());
    for (position, pin) in pins.iter().enumerate() {
        // Several entries can share a pin's name, and a glob in one of them may match the tool that
        // verifies another. That tool must not need the subject verified, or it could never run.
        let verifies_this_name = || {
            pins.iter()
                .any(|other| other.name.value == pin.name.value && is_verified_by_this_tool(other))
        };
        if is_verified_by_this_tool(pin) {
            tool = tool.verifies(&pin.name.value, &pin.argument.value);
        } else if listing_this_tool.contains(&position) && !verifies_this_name() {
            tool = tool.pinned(&pin.name.value, &pin.argument.value);
        }
    }
    tool
}
