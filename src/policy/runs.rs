//! The guards on whole runs: checking them as they are written, and which front end can keep which.

#![cfg_attr(not(feature = "gateway"), allow(dead_code))]

use std::ops::Range;

use super::file::{At, File, Words};
use super::index::Index;
use super::text::Source;
use super::tools::validate_argument;
use super::{Compiled, PolicyError};

/// How much of a run a front end sees. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Sees {
    /// Calls, as a hook does.
    Calls,
    /// Their results, as a proxy does.
    Results,
    /// The model's turns, as a loop does.
    Turns,
    /// What a person says, and when.
    Speech,
}

/// Finds the entries of `[[budgets]]` and `[[pins]]` that concern a tool.
pub(crate) struct RunGuards {
    budgets: Index,
    pins: Index,
}

impl RunGuards {
    pub(super) fn new(source: &Source, file: &File) -> Result<Self, PolicyError> {
        if let Some((span, problem)) = mistakes(file).next() {
            return Err(source.error(&span, problem));
        }
        let summed = file.budgets.iter().flat_map(|budget| budget.per.iter().chain([&budget.sum]));
        summed
            .chain(file.pins.iter().map(|pin| &pin.argument))
            .try_for_each(|argument| validate_argument(source, argument))?;
        let index = |lists: Vec<&Words>| {
            Index::new(
                source,
                lists
                    .into_iter()
                    .enumerate()
                    .flat_map(|(n, tools)| tools.iter().map(move |tool| (tool, n))),
            )
        };
        index(file.agents.values().flat_map(|agent| &agent.tools).collect())?;
        Ok(Self {
            budgets: index(file.budgets.iter().map(|budget| &budget.tools.value).collect())?,
            pins: index(file.pins.iter().map(|pin| &pin.tools.value).collect())?,
        })
    }

    pub(crate) fn budgets_of(&self, tool: &str) -> Vec<usize> {
        self.budgets.find(tool).into_owned()
    }

    pub(crate) fn pins_of(&self, tool: &str) -> Vec<usize> {
        self.pins.find(tool).into_owned()
    }
}

fn mistakes(file: &File) -> impl Iterator<Item = (Range<usize>, &'static str)> {
    let mut found = Vec::new();
    let mut unless = |holds: bool, span: &Range<usize>, problem| {
        found.extend((!holds).then(|| (span.clone(), problem)))
    };
    let is_amount = |amount: &f64| amount.is_finite() && *amount >= 0.0;
    let is_name = |name: &str| {
        !name.trim().is_empty() && name.len() <= 100 && !name.contains(char::is_control)
    };
    for amount in file.limits.cost.iter().chain(file.budgets.iter().map(|budget| &budget.max)) {
        unless(is_amount(&amount.value), &amount.span, "write a number that is not negative");
    }
    let named = file.budgets.iter().map(|budget| (&budget.name, &budget.tools));
    for (name, tools) in named.chain(file.pins.iter().map(|pin| (&pin.name, &pin.tools))) {
        unless(is_name(&name.value), &name.span, "write a short name, on one line");
        unless(!tools.value.is_empty(), &tools.span, "with no tools this can never match");
    }
    for budget in &file.budgets {
        let mut namesakes =
            file.budgets.iter().filter(|other| other.name.value == budget.name.value);
        let terms = |budget: &super::file::Budget| {
            (budget.max.value, budget.window.map(|window| window.0), budget.per.is_some())
        };
        unless(
            namesakes.all(|other| terms(other) == terms(budget)),
            &budget.name.span,
            "budgets of one name share one sum, so they must agree in `max`, `window` and having a `per`",
        );
    }
    let arguments = file.budgets.iter().flat_map(|budget| budget.per.iter().chain([&budget.sum]));
    for argument in arguments.chain(file.pins.iter().map(|pin| &pin.argument)) {
        unless(!argument.value.ends_with('?'), &argument.span, "this argument cannot be optional");
    }
    for pin in &file.pins {
        let is_verified = file
            .pins
            .iter()
            .any(|other| other.name.value == pin.name.value && other.verified_by.is_some());
        unless(
            is_verified,
            &pin.name.span,
            "no entry of this name has `verified_by`, so its tools could never run",
        );
    }
    if let Some(At { value: loops, span }) = &file.loops {
        let can_tell = |nth: Option<u32>| !matches!(nth, Some(1 | 2));
        unless(
            can_tell(loops.repeat) && can_tell(loops.cycle),
            span,
            "it takes two results to see a loop, so `repeat` and `cycle` start at 3; 0 is never",
        );
    }
    for (name, table) in &file.tools {
        if let Some(after) = &table.after {
            unless(
                !after.value.all().contains(&name.value),
                &after.span,
                "a tool that must follow itself could never run",
            );
        }
        if let Some(At { value: words, span }) = &table.read_back {
            unless(
                words.contains('{') && words.matches('{').count() == words.matches('}').count(),
                span,
                "write what the person hears, with each detail as in \"Send {amount} to {name}?\"",
            );
        }
    }
    for tool in file.single_tools() {
        unless(
            !super::index::is_glob(&tool.value) && is_name(&tool.value),
            &tool.span,
            "name one tool, with no wildcard",
        );
    }
    for (name, agent) in &file.agents {
        let is_plain = name.value.len() <= 40
            && name.value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        unless(
            is_plain && !name.value.is_empty(),
            &name.span,
            "an agent's name has up to 40 letters, digits, `_` and `-`",
        );
        for other in agent.hands_to.iter().chain(&agent.delegates_to) {
            unless(
                file.agents.keys().any(|name| name.value == other.value),
                &other.span,
                "there is no agent of this name",
            );
        }
        agent.price.iter().for_each(|price| {
            unless(
                price.value.iter().all(is_amount),
                &price.span,
                "write numbers that are not negative",
            )
        });
    }
    file.servers.values().for_each(|command| {
        unless(!command.value.is_empty(), &command.span, "write the words of the server's command")
    });
    found.into_iter()
}

impl File {
    /// Each place outside `[tools]` where a tool is named, and where a slip would switch a guard off.
    pub(super) fn tool_names(&self) -> Vec<At<String>> {
        let lists = self
            .rules
            .iter()
            .map(|rule| &rule.tools)
            .chain(self.budgets.iter().map(|budget| &budget.tools));
        let lists = lists.chain(self.pins.iter().map(|pin| &pin.tools));
        lists.flat_map(|list| list.value.iter().cloned()).chain(self.single_tools()).collect()
    }

    fn single_tools(&self) -> impl Iterator<Item = At<String>> {
        let after = self.tools.values().flat_map(|table| &table.after);
        let after = after.flat_map(|names| {
            names
                .value
                .all()
                .iter()
                .map(|name| At { value: name.clone(), span: names.span.clone() })
        });
        after.chain(self.pins.iter().filter_map(|pin| pin.verified_by.clone()))
    }
}

impl Compiled {
    /// Fails on a guard that such a front end would not keep, rather than ignore it. `None` is a boundary.
    pub(crate) fn refuse_beyond(&self, sees: Option<Sees>) -> Result<(), PolicyError> {
        let File { limits, budgets, pins, loops, tools, .. } = &self.file;
        let is_on = |loops: &&At<super::file::Loops>| {
            [loops.value.repeat, loops.value.cycle, loops.value.stall]
                .iter()
                .any(|nth| *nth > Some(0))
        };
        let guards = [
            (Sees::Calls, "limits.calls", limits.calls.as_ref().map(|at| &at.span)),
            (Sees::Calls, "limits.seconds", limits.seconds.as_ref().map(|at| &at.span)),
            (Sees::Calls, "budgets", budgets.first().map(|budget| &budget.name.span)),
            (Sees::Results, "loops", loops.as_ref().filter(is_on).map(|at| &at.span)),
            (Sees::Results, "pins", pins.first().map(|pin| &pin.name.span)),
            (
                Sees::Results,
                "after",
                tools.values().find_map(|table| Some(&table.after.as_ref()?.span)),
            ),
            (Sees::Turns, "limits.steps", limits.steps.as_ref().map(|at| &at.span)),
            (Sees::Turns, "limits.tokens", limits.tokens.as_ref().map(|at| &at.span)),
            (Sees::Turns, "limits.cost", limits.cost.as_ref().map(|at| &at.span)),
            (
                Sees::Speech,
                "read_back",
                tools.values().find_map(|table| Some(&table.read_back.as_ref()?.span)),
            ),
        ];
        let unkept = guards.into_iter().find_map(|(needs, key, span)| {
            Some((needs, key, span?)).filter(|_| Some(needs) > sees)
        });
        let Some((needs, key, span)) = unkept else { return Ok(()) };
        let why = match needs {
            _ if sees.is_none() => "a boundary sees single calls",
            Sees::Calls | Sees::Results => "no results are seen here",
            Sees::Turns => "the model's turns are not seen here",
            Sees::Speech => "there is no person to speak to, as on a terminal",
        };
        Err(self
            .source
            .error(span, format!("`{key}` is set, but {why}, so this front end cannot keep it")))
    }
}
