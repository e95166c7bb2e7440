//! Which front end can enforce which guard on a run.
//!
//! A hook never sees a result, for example, so it cannot detect a loop. It refuses a policy with
//! `[loops]`, because the author would otherwise rely on a guard that does nothing.

use std::ops::Range;

use super::file::{At, File, Loops, PolicyError, Table};
use super::rules::Compiled;

/// How much of a run a front end can observe, which decides the guards that it can enforce.
///
/// Each level includes the ones before it. For example, `[loops]` compares results, so it needs at
/// least [`Sees::Results`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Sees {
    /// The front end sees each call but not its result, as a hook does.
    Calls,
    /// The front end also sees each result, as a proxy does.
    Results,
    /// The front end also sees the model's turns and their tokens, as an agent loop does.
    Turns,
    /// The front end also hears what a person says, and when.
    Speech,
}

impl Compiled {
    /// Fails if the file has a guard that needs more than the front end `sees`. `None` stands for a
    /// plain `Boundary`, which has no journal and so enforces no guard on a run.
    pub(crate) fn refuse_beyond(&self, sees: Option<Sees>) -> Result<(), PolicyError> {
        let unkept = self.guards_on_runs().find(|(needs, ..)| Some(*needs) > sees);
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

    /// Each guard on a run that the file has: what it needs to see, its key, and its position.
    pub(super) fn guards_on_runs(
        &self,
    ) -> impl Iterator<Item = (Sees, &'static str, &Range<usize>)> {
        let File { limits, budgets, pins, loops, tools, .. } = &self.file;
        let is_on = |loops: &&At<Loops>| {
            [loops.value.repeat, loops.value.cycle, loops.value.stall]
                .iter()
                .any(|nth| *nth > Some(0))
        };
        let requirement = tools.values().flat_map(Table::requirements).next();
        let mut rules = self.file.rules.iter().zip(&self.rules.all);
        let rule_on_run =
            rules.find_map(|(written, rule)| written.when.as_ref().filter(|_| rule.reads_run()));
        let guards = [
            (Sees::Calls, "limits.calls", limits.calls.as_ref().map(|at| &at.span)),
            (Sees::Calls, "limits.seconds", limits.seconds.as_ref().map(|at| &at.span)),
            (Sees::Calls, "budgets", budgets.first().map(|budget| &budget.name.span)),
            (
                Sees::Calls,
                "approvals",
                tools.values().find_map(|table| Some(&table.approvals.as_ref()?.span)),
            ),
            (Sees::Calls, "from", requirement.map(|(_, sources)| &sources.span)),
            (Sees::Calls, "run.labels", rule_on_run.map(|when| &when.span)),
            (Sees::Results, "loops", loops.as_ref().filter(is_on).map(|at| &at.span)),
            (Sees::Results, "pins", pins.first().map(|pin| &pin.name.span)),
            (
                Sees::Results,
                "after",
                tools.values().find_map(|table| Some(&table.after.as_ref()?.span)),
            ),
            // A hook keeps the part of `mask` that is about arguments. `harness doctor` says that it
            // cannot mask results.
            (
                Sees::Calls,
                "mask",
                tools.values().find_map(|table| Some(&table.mask.as_ref()?.span)),
            ),
            (
                Sees::Results,
                "max_words",
                tools.values().find_map(|table| Some(&table.max_words.as_ref()?.span)),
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
        guards.into_iter().filter_map(|(needs, key, span)| Some((needs, key, span?)))
    }
}
