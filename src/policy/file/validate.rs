//! Checks of values that TOML and serde accept but that make no sense, such as a negative budget.

use std::ops::Range;

use super::arguments::declarations;
use super::error::PolicyError;
use super::keys::{Budget, Effect, File, Sandboxed, Table};
use super::located::At;
use super::source::Source;
use super::tool_names::is_glob;

/// Checks the entries of `[sandbox]`, `commands.sandboxed` and `approvals.notify`.
pub(crate) fn validate_settings(source: &Source, file: &File) -> Result<(), PolicyError> {
    let sandbox = &file.sandbox;
    let empty = [&sandbox.env, &sandbox.read, &sandbox.write]
        .into_iter()
        .flatten()
        .find(|entry| entry.value.trim().is_empty());
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let names = |entry: &At<String>| {
        is_name(entry.value.trim().strip_suffix('*').unwrap_or(entry.value.trim()))
    };
    if let Some(entry) = sandbox.env.iter().find(|entry| !names(entry)) {
        return Err(source.error(
            &entry.span,
            "write a variable's name alone, such as \"RUST_LOG\" or \"CARGO_*\"",
        ));
    }
    if let Some(At { value: Sandboxed::Allow, span }) = &file.commands.sandboxed
        && !sandbox.shell
    {
        let problem =
            "no line runs in the sandbox; write `shell = true` under [sandbox], or remove this";
        return Err(source.error(span, problem));
    }
    let silent = file
        .approvals
        .notify
        .as_ref()
        .filter(|notify| notify.value.all().concat().trim().is_empty());
    match empty.map(|entry| &entry.span).or(silent.map(|notify| &notify.span)) {
        Some(span) => Err(source.error(span, "this is empty; fill it in or remove it")),
        None => Ok(()),
    }
}

/// Checks one `[tools]` table.
pub(crate) fn validate_table(source: &Source, table: &Table) -> Result<(), PolicyError> {
    let declared = declarations(table).map(|(_, names)| names);
    for names in declared.into_iter().chain([&table.key, &table.ignore, &table.secret]).flatten() {
        for name in names.value.all() {
            validate_argument(source, &At { value: name.clone(), span: names.span.clone() })?;
        }
    }
    if let Some(folder) = &table.folder {
        validate_argument(source, folder)?;
    }
    if let Some(role) = [&table.role, &table.approver]
        .into_iter()
        .flatten()
        .find(|role| role.value.trim().is_empty())
    {
        return Err(source.error(&role.span, "nobody holds a role with no name"));
    }
    if let (Some(Effect::Read), Some(writes)) =
        (table.effect, table.writes.as_ref().or(table.patch.as_ref()))
        && !writes.value.all().is_empty()
    {
        return Err(
            source.error(&writes.span, "a tool that writes cannot have `effect = \"read\"`")
        );
    }
    Ok(())
}

/// Checks the name of an argument. A common mistake is `args.path`, as in CEL, in place of `path`.
pub(crate) fn validate_argument(source: &Source, argument: &At<String>) -> Result<(), PolicyError> {
    let name = argument.value.trim_end_matches('?');
    if name.is_empty() || name.trim() != name || name.starts_with("args.") {
        let problem = "write an argument's bare name, such as \"path\", or a pointer such as \"/options/path\"";
        return Err(source.error(&argument.span, problem));
    }
    Ok(())
}

/// The mistakes in the settings for whole runs: limits, budgets, pins, loops, `after`, `read_back`,
/// agents and servers. Each is a position in the file and a message.
pub(crate) fn run_setting_mistakes(
    file: &File,
) -> impl Iterator<Item = (Range<usize>, &'static str)> {
    let mut found = Vec::new();
    let mut require = |holds: bool, span: &Range<usize>, problem| {
        if !holds {
            found.push((span.clone(), problem));
        }
    };
    let is_amount = |amount: &f64| amount.is_finite() && *amount >= 0.0;
    let is_name = |name: &str| {
        !name.trim().is_empty() && name.len() <= 100 && !name.contains(char::is_control)
    };
    for amount in file.limits.cost.iter().chain(file.budgets.iter().map(|budget| &budget.max)) {
        require(is_amount(&amount.value), &amount.span, "write a number that is not negative");
    }
    let named = file.budgets.iter().map(|budget| (&budget.name, &budget.tools));
    for (name, tools) in named.chain(file.pins.iter().map(|pin| (&pin.name, &pin.tools))) {
        require(is_name(&name.value), &name.span, "write a short name, on one line");
        require(!tools.value.is_empty(), &tools.span, "with no tools this can never match");
    }
    for budget in &file.budgets {
        let mut namesakes =
            file.budgets.iter().filter(|other| other.name.value == budget.name.value);
        let kinds_of_per =
            |it: &Budget| [it.per.is_some(), it.per_fact.is_some(), it.per_principal];
        let terms = |budget: &Budget| {
            (budget.max.value, budget.window.map(|window| window.0), kinds_of_per(budget))
        };
        require(
            kinds_of_per(budget).iter().filter(|is_set| **is_set).count() < 2,
            &budget.name.span,
            "a budget may have only one of `per`, `per_fact` and `per_principal`",
        );
        if let Some(fact) = &budget.per_fact {
            let is_plain = is_name(&fact.value) && !fact.value.ends_with('?');
            require(is_plain, &fact.span, "write the name of a fact, which cannot be optional");
        }
        require(
            namesakes.all(|other| terms(other) == terms(budget)),
            &budget.name.span,
            "budgets of one name share one sum, so they must agree in `max`, `window` and having a `per`, `per_fact` or `per_principal`",
        );
    }
    let arguments = file.budgets.iter().flat_map(|budget| budget.per.iter().chain([&budget.sum]));
    for argument in arguments.chain(file.pins.iter().map(|pin| &pin.argument)) {
        require(!argument.value.ends_with('?'), &argument.span, "this argument cannot be optional");
    }
    for pin in &file.pins {
        let is_verified = file
            .pins
            .iter()
            .any(|other| other.name.value == pin.name.value && other.verified_by.is_some());
        require(
            is_verified,
            &pin.name.span,
            "no entry of this name has `verified_by`, so its tools could never run",
        );
    }
    if let Some(At { value: loops, span }) = &file.loops {
        let can_tell = |nth: Option<u32>| !matches!(nth, Some(1 | 2));
        require(
            can_tell(loops.repeat) && can_tell(loops.cycle),
            span,
            "it takes two results to see a loop, so `repeat` and `cycle` start at 3; 0 is never",
        );
    }
    for (name, table) in &file.tools {
        if let Some(after) = &table.after {
            require(
                !after.value.all().contains(&name.value),
                &after.span,
                "a tool that must follow itself could never run",
            );
        }
        if let Some(At { value: words, span }) = &table.read_back {
            require(
                words.contains('{') && words.matches('{').count() == words.matches('}').count(),
                span,
                "write what the person hears, with each detail as in \"Send {amount} to {name}?\"",
            );
        }
    }
    for tool in file.single_tools() {
        require(
            !is_glob(&tool.value) && is_name(&tool.value),
            &tool.span,
            "name one tool, with no wildcard",
        );
    }
    for (name, agent) in &file.agents {
        let is_plain = name.value.len() <= 40
            && name.value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        require(
            is_plain && !name.value.is_empty(),
            &name.span,
            "an agent's name has up to 40 letters, digits, `_` and `-`",
        );
        for other in agent.hands_to.iter().chain(&agent.delegates_to) {
            require(
                file.agents.keys().any(|name| name.value == other.value),
                &other.span,
                "there is no agent of this name",
            );
        }
        if let Some(price) = &agent.price {
            require(
                price.value.iter().all(is_amount),
                &price.span,
                "write numbers that are not negative",
            );
        }
    }
    for server in file.servers.values() {
        if let Some(mistake) = server.value.entry().mistake() {
            require(false, &server.span, mistake);
        }
    }
    found.into_iter()
}
