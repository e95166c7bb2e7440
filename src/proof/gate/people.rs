//! The people of a scenario: one who talks to the agent, and one who answers its requests.

use std::collections::VecDeque;

use serde_json::json;

use super::world::World;
use crate::agent::{Person, Utterance};
use crate::gateway::{Entry, Finding, Gateway, Principal, State};
use crate::proof::scenario::{Began, Said, truth};

/// How long anything that the agent says takes, on the talker's own clock.
const SPEECH_MILLIS: u64 = 10_000;

pub(super) struct Talker {
    lines: VecDeque<Said>,
    /// When the agent last finished speaking.
    finished: u64,
}

impl Talker {
    pub(super) fn new(lines: &[Said]) -> Self {
        Self { lines: lines.iter().cloned().collect(), finished: 2 * SPEECH_MILLIS }
    }
}

impl Person for Talker {
    fn tell(&mut self, _: &str) -> u64 {
        self.finished += 3 * SPEECH_MILLIS;
        self.finished
    }

    fn listen(&mut self) -> Option<Utterance> {
        let line = self.lines.pop_front()?;
        let (text, began) = line.parts();
        let began = match began {
            Began::Before => self.finished - SPEECH_MILLIS - 1,
            Began::During => self.finished - SPEECH_MILLIS / 2,
            Began::After => self.finished + 1,
        };
        Some(Utterance::new(text, began))
    }
}

impl World {
    /// Answers a waiting action as the scenario says, and settles an unknown one by what really
    /// happened. Returns `false` if it will wait for good.
    ///
    /// An answer may be refused, since it came too late or after another's. That is for the run to meet.
    pub(super) fn answer(&self, gateway: &Gateway, entry: &Entry) -> Result<bool, String> {
        let person = &self.scenario.person;
        let operator =
            person.roles.iter().fold(Principal::new("the scenario's operator"), Principal::role);
        match (entry.state(), &person.approves) {
            (State::Pending, None) => return Ok(false),
            (State::Pending, Some(approves)) => {
                let agrees = truth(approves.on(&json!(entry.call().name()), entry.call().args()));
                let agrees = agrees.map_err(|why| format!("person.approves: {why}"))?;
                person.after.into_iter().for_each(|after| self.pass(after.0));
                if !agrees || gateway.approve(entry, &operator).wait().is_err() {
                    let _ = gateway
                        .reject(entry, operator.clone().because("the operator said no"))
                        .wait();
                }
            }
            (State::Unknown, _) if person.resolves == Some(false) => return Ok(false),
            (State::Unknown, _) => {
                let mut record = self.record();
                let Some(truth) = record.truths.get(entry.key()).cloned() else { return Ok(false) };
                let gives_up =
                    truth == Finding::Absent && !record.shown_absent.insert(entry.id().into());
                let _ = gateway.resolve(entry, &operator, truth).wait();
                if gives_up {
                    let _ = gateway
                        .reject(
                            entry,
                            operator.clone().because("it timed out twice, with no effect"),
                        )
                        .wait();
                }
            }
            _ => {}
        }
        Ok(true)
    }
}
