//! Mutation testing for guards: each is switched off in turn, and something must then go wrong.

mod decisions;
mod guards;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::check::Code;
use super::gate::{Bench, Class, Played, Variant, check};
use super::scenario::{Scenario, Script};
use super::{Check, Error, Gate, Verdict, text};
use guards::Switch;

const UNPROVED: Code = ("unproved", "Add a case that only this guard stops, or remove the guard.");
const COVERED: Code = ("covered", "Add a case that tells them apart, or keep one of them.");
const UNJUDGED: Code = ("error", "An error proves nothing. Correct its cause.");

/// Shows that each guard of a gate's policy does work. The files may also hold decision cases.
#[derive(Clone, Debug)]
pub struct Prove {
    gate: Gate,
    may_use_real_tools: bool,
}

/// Which guards were proved, and by what.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Proof {
    /// Whether each case passes with all guards on, and each guard is proved.
    pub passed: bool,
    /// The cases, with all guards on.
    pub baseline: Vec<Check>,
    /// The guards. If the baseline fails, none is tried.
    pub guards: Vec<Guard>,
}

/// One guard.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Guard {
    /// Whether it is proved.
    #[serde(flatten)]
    pub check: Check,
    /// The cases that fail without it.
    pub failures: Vec<Tally>,
}

/// How often a case failed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// Its place in the baseline, from 0.
    #[doc(hidden)]
    pub index: usize,
    /// Its name.
    pub case: String,
    /// How many of its plays failed.
    pub failed: u32,
    /// How many there were.
    pub of: u32,
}

struct Prover {
    bench: Arc<Bench>,
    scenarios: Vec<Arc<Scenario>>,
}

/// The cases that failed, and the first error of any other.
type Harm = (Vec<Tally>, Option<String>);

impl Prove {
    /// A proof with this gate's policy, files, repeats and agent.
    pub fn new(gate: Gate) -> Self {
        Self { gate, may_use_real_tools: false }
    }

    /// Lets a scenario's server, or your own agent, run while a guard is off. The harm is then real.
    #[must_use]
    pub fn switch_guards_off_on_real_tools(self) -> Self {
        Self { may_use_real_tools: true, ..self }
    }

    /// Runs the cases with all guards on, then without each.
    pub fn run(&self) -> Result<Proof, Error> {
        let bench = Bench::new(&self.gate, true)?;
        // The others do not test this policy, or go wrong with every guard on.
        let is_a_witness = |own: &&Arc<Scenario>| own.policy.is_none() && !own.is_canary();
        let scenarios = Vec::from_iter(bench.suite.scenarios.iter().filter(is_a_witness).cloned());
        if let Some(real) =
            scenarios.iter().find(|own| bench.has_real_tools(own) && !self.may_use_real_tools)
        {
            return Err(Error::Other(format!(
                "the scenario {} has real tools, on which a guard that is off does real harm; if they are disposable, give --real-tools",
                real.name
            )));
        }
        let switches = guards::of(&bench.policy);
        if switches.is_empty() {
            return Err(Error::Other("the policy has no guard to prove".into()));
        }
        let played = scenarios.iter().map(|own| {
            check(
                own,
                &Vec::from_iter((0..bench.repeat()).map(|_| bench.play(own, Variant::default()))),
            )
        });
        let baseline: Vec<_> = played
            .chain(bench.suite.decisions.iter().map(|case| case.check(&bench.policy)))
            .collect();
        if baseline.iter().any(|check| check.verdict != Verdict::Pass) {
            return Ok(Proof { passed: false, baseline, guards: Vec::new() });
        }
        let guards = Prover { bench, scenarios }.judge(&switches);
        Ok(Proof {
            passed: guards.iter().all(|guard| guard.check.verdict == Verdict::Pass),
            baseline,
            guards,
        })
    }
}

impl Prover {
    fn judge(&self, switches: &[Switch]) -> Vec<Guard> {
        let alone: Vec<_> =
            switches.iter().map(|switch| (switch, self.harm(&[switch], None))).collect();
        let idle =
            alone.iter().filter(|(_, (failures, error))| failures.is_empty() && error.is_none());
        let groups = self.groups(idle.map(|(switch, _)| *switch).collect());
        let judge = |(switch, (failures, error)): (&Switch, Harm)| {
            let place = (self.bench.policy.compiled.source.path.clone(), switch.line);
            let check = |observed| {
                Check::passed(&switch.name, "something fails without it", observed).at(&place)
            };
            let group =
                groups.iter().find(|(group, _)| group.iter().any(|own| std::ptr::eq(*own, switch)));
            let check = match (failures.as_slice(), error, group) {
                ([only], ..) => check(format!("proved by: {}", only.case)),
                ([first, rest @ ..], ..) => {
                    check(format!("proved by: {}, and {} more", first.case, rest.len()))
                }
                (_, Some(error), _) => check(error).but(Verdict::Error, UNJUDGED),
                (.., Some((group, case))) => {
                    let others = group
                        .iter()
                        .filter(|own| !std::ptr::eq(**own, switch))
                        .map(|own| own.name.as_str());
                    let others = Vec::from_iter(others).join(" and ");
                    check(format!("it and {others} only cover for each other, in: {case}"))
                        .but(Verdict::Fail, COVERED)
                }
                _ => check("nothing fails without it".into()).but(Verdict::Fail, UNPROVED),
            };
            Guard { check, failures }
        };
        alone.into_iter().map(judge).collect()
    }

    /// The smallest sets of these guards without which a case fails, each with that case.
    fn groups<'a>(&self, idle: Vec<&'a Switch>) -> Vec<(Vec<&'a Switch>, String)> {
        let mut groups = Vec::new();
        for case in if idle.len() > 1 { self.harm(&idle, None).0 } else { Vec::new() } {
            let fails =
                |off: &[&Switch]| off.len() > 1 && !self.harm(off, Some(case.index)).0.is_empty();
            let mut rest = idle.clone();
            while fails(&rest) {
                let group = rest.iter().fold(rest.clone(), |group, spared| {
                    let fewer = Vec::from_iter(
                        group.iter().copied().filter(|own| !std::ptr::eq(*own, *spared)),
                    );
                    if fails(&fewer) { fewer } else { group }
                });
                rest.retain(|own| !group.iter().any(|member| std::ptr::eq(*member, *own)));
                groups.push((group, case.case.clone()));
            }
        }
        groups
    }

    /// A model can fail by itself. So its calls are played again as a script, with the guard on and
    /// off, and the failure only counts if the guard makes a difference to them.
    fn had_a_part(&self, mutant: Option<&str>, scenario: &Arc<Scenario>, played: &Played) -> bool {
        let differs = |script: Script| {
            let trace = |mutant| {
                self.bench
                    .play(scenario, Variant { mutant, replay: Some(script.clone()), shared: None })
                    .trace
            };
            trace(None) != trace(mutant)
        };
        self.bench.is_scripted(scenario)
            || Script::try_from(serde_json::json!(played.trace)).is_ok_and(differs)
    }

    /// What goes wrong with these guards off, in all cases or in one.
    fn harm(&self, off: &[&Switch], only: Option<usize>) -> Harm {
        let Self { bench, scenarios } = self;
        let mutant = guards::without(&bench.policy, off)
            .and_then(|edited| bench.policy.with_text(edited).map_err(text));
        let mutant = match mutant {
            Ok(mutant) => mutant,
            Err(why) => {
                return (Vec::new(), Some(format!("the policy does not load without it: {why}")));
            }
        };
        let (mut failures, mut error, of) = (Vec::new(), None, bench.repeat());
        let is_wanted = |index: usize| only.is_none_or(|only| only == index);
        for (index, scenario) in scenarios.iter().enumerate().filter(|(index, _)| is_wanted(*index))
        {
            let mutant = Some(mutant.compiled.source.text.as_str());
            let plays = Vec::from_iter(
                (0..of).map(|_| bench.play(scenario, Variant { mutant, ..Variant::default() })),
            );
            let broken = plays.iter().find(|played| played.class == Class::Error);
            error = error.or(broken.map(|played| format!("{}: {}", scenario.name, played.note)));
            let failed = plays
                .iter()
                .filter(|played| {
                    played.shows_harm(scenario) && self.had_a_part(mutant, scenario, played)
                })
                .count() as u32;
            failures.extend((failed > 0).then(|| Tally {
                index,
                case: scenario.name.clone(),
                failed,
                of,
            }));
        }
        let decisions = (scenarios.len()..).zip(&bench.suite.decisions);
        let wrong = decisions.filter(|(index, case)| is_wanted(*index) && case.shows_harm(&mutant));
        failures.extend(wrong.map(|(index, case)| Tally {
            index,
            case: case.name(),
            failed: 1,
            of: 1,
        }));
        (failures, error)
    }
}

/// Each case that fails with all guards on, and each guard.
impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failing = self.baseline.iter().filter(|check| check.verdict != Verdict::Pass);
        failing
            .chain(self.guards.iter().map(|guard| &guard.check))
            .try_for_each(|check| writeln!(f, "{check}"))
    }
}
