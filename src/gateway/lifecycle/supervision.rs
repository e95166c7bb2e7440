//! A run that a supervised loop drives: which process owns it, where it stands, and what it has saved.

// Without the feature `agent` nothing drives a run, and only `status` and `unfinished` are used.
#![cfg_attr(not(feature = "agent"), allow(dead_code))]

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::machine::{Details, Lifecycle, Refusable};
use super::tables::{CHECKPOINTS, NOTES, OUTPUTS, SUPERVISED, Supervised, UNFINISHED};
use crate::gateway::api::{Error, ErrorKind, Progress, State, Status};
use crate::gateway::journal::tables::{RunMap, Text};

/// The kinds of text that a supervised loop saves in the journal.
#[derive(Clone, Debug)]
pub(crate) enum LoopData {
    /// The checkpoints of the run with this name, which is the leased run or one of its children.
    Checkpoints(String),
    /// The model's notes. The leased run and its children share them.
    Notes,
    /// The whole text of results that were cut short. These are shared too.
    Outputs,
}

impl LoopData {
    /// The name of a run's first checkpoint. Later ones count up with as many digits, so they sort.
    pub(crate) const FIRST_CHECKPOINT: &str = "0000000000";

    /// The table for this kind of text, and the run that it is stored under.
    fn location<'a>(&'a self, leased_run: &'a str) -> (RunMap<Text>, &'a str) {
        match self {
            Self::Checkpoints(run) => (CHECKPOINTS, run),
            Self::Notes => (NOTES, leased_run),
            Self::Outputs => (OUTPUTS, leased_run),
        }
    }
}

impl Lifecycle<'_> {
    pub(crate) fn status(&mut self, name: &str) -> Result<Status, Error> {
        let lineage = self.lineage(name)?;
        let run = self.run(name)?;
        let supervised = SUPERVISED.of(name).get(self.tx)?;
        let progress = match (&supervised, self.end_of_run(name)?) {
            (Some(Supervised { progress: done @ Progress::Done { .. }, .. }), _) => done.clone(),
            (_, Some((state, why))) => {
                let rule = match state {
                    State::Cancelled => "cancelled".into(),
                    State::TimedOut => "limits.seconds".into(),
                    _ => why.rule,
                };
                Progress::Stopped { rule, reason: why.reason }
            }
            (Some(Supervised { owner: Some((owner, _)), .. }), _)
                if !self.tx.is_alive(owner)? =>
            {
                Progress::Interrupted
            }
            (Some(supervised), _) => supervised.progress.clone(),
            (None, _) => Progress::Open,
        };
        let is_ready = match &progress {
            Progress::Pending { actions } => self.can_go_on(actions)?,
            other => *other == Progress::Interrupted,
        };
        let now = self.now;
        Ok(Status {
            agent: run.agent.clone(),
            tokens_left: lineage
                .iter()
                .filter_map(|run| Some(run.limits.tokens?.saturating_sub(run.used.tokens)))
                .min(),
            cost_left: lineage
                .iter()
                .filter_map(|run| Some(run.limits.cost? - run.used.cost))
                .reduce(f64::min),
            time_left: lineage
                .iter()
                .filter_map(|run| Some(Duration::from_millis(run.deadline?.saturating_sub(now))))
                .min(),
            has_step_limit: run.limits.steps.is_some(),
            setup: supervised.map(|supervised| supervised.setup).unwrap_or_default(),
            run: run.name,
            tenant: run.tenant,
            principal: run.principal,
            scope: run.scope,
            used: run.used,
            progress,
            is_ready,
        })
    }

    /// The supervised runs that are neither done nor stopped. A run that was stopped from outside is
    /// dropped from the index here.
    pub(crate) fn unfinished(&mut self) -> Result<Vec<Status>, Error> {
        let mut found = Vec::new();
        for (tenant, name) in UNFINISHED.runs(self.tx)? {
            if !self.turn_to(&tenant) {
                continue;
            }
            let status = self.status(&name)?;
            match status.progress {
                Progress::Stopped { .. } => UNFINISHED.of(&name).remove(self.tx)?,
                _ => found.push(status),
            }
        }
        Ok(found)
    }

    /// Whether a run that waits for these actions would get further if it were resumed. The loop runs its
    /// calls in order, so only the first action matters.
    fn can_go_on(&mut self, actions: &[String]) -> Result<bool, Error> {
        let Some(first) = actions.first() else { return Ok(true) };
        let action = self.current(first)?;
        let run = self.run(&action.run)?;
        Ok(match action.state {
            State::Pending | State::Unknown | State::Claimed | State::Committing => false,
            State::Held | State::Ready => self.reason_to_hold(&run, &action)?.is_none(),
            _ => true,
        })
    }

    /// Makes this process the one that drives the run, and returns the lease's token. A new run is
    /// given its `beginning`: its setup and its first checkpoint. Without that, the run is resumed.
    pub(crate) fn lease(
        &mut self,
        name: &str,
        beginning: Option<&(Value, String)>,
    ) -> Refusable<String> {
        let refuse =
            |why: &str| Ok(Err(Error::new(ErrorKind::Refused, format!("the run {name} {why}"))));
        let status = self.status(name)?;
        let (setup, event) = match (beginning, status.progress) {
            (_, Progress::Running) => return refuse("is running in another place"),
            (Some((setup, first)), Progress::Open) => {
                CHECKPOINTS
                    .at(name, LoopData::FIRST_CHECKPOINT)
                    .set(self.tx, &Text(first.clone()))?;
                (setup.clone(), "run_started")
            }
            (None, Progress::Interrupted | Progress::Pending { .. } | Progress::Failed { .. }) => {
                (status.setup, "run_resumed")
            }
            (_, progress) => return refuse(&format!("is {progress}")),
        };
        let token = self.tx.random()?;
        let owner = Some((self.tx.owner()?, token.clone()));
        SUPERVISED
            .of(name)
            .set(self.tx, &Supervised { progress: Progress::Running, owner, setup })?;
        UNFINISHED.of(name).set(self.tx, &Text::default())?;
        self.run_receipt(event, name, Details::default())?;
        Ok(Ok(token))
    }

    /// Gives up a lease, and records where the run stands. If the run was stopped meanwhile, as by a
    /// cancel, that is recorded instead. A lease that has been lost changes nothing.
    pub(crate) fn leave(
        &mut self,
        run: &str,
        token: &str,
        progress: &Progress,
    ) -> Result<Status, Error> {
        if let Some(supervised) = self.leased(run, token)? {
            let progress = match self.status(run)?.progress {
                stopped @ Progress::Stopped { .. } => stopped,
                _ => progress.clone(),
            };
            if let Progress::Done { .. } | Progress::Stopped { .. } = progress {
                UNFINISHED.of(run).remove(self.tx)?;
            }
            self.run_receipt("run_left", run, Details::why(progress.to_string()))?;
            SUPERVISED.of(run).set(self.tx, &Supervised { progress, owner: None, ..supervised })?;
        }
        self.status(run)
    }

    /// Saves a text for the loop. It is refused if another process has taken over the run.
    pub(crate) fn save_loop_data(
        &mut self,
        run: &str,
        token: &str,
        kind: &LoopData,
        name: &str,
        text: &str,
    ) -> Refusable<()> {
        if self.leased(run, token)?.is_none() {
            let why = format!("the run {run} has another owner now");
            return Ok(Err(Error::new(ErrorKind::Refused, why)));
        }
        let (table, run) = kind.location(run);
        table.at(run, name).set(self.tx, &Text(text.into())).map(Ok)
    }

    pub(crate) fn loop_data(
        &mut self,
        run: &str,
        kind: &LoopData,
        name: &str,
    ) -> Result<Option<String>, Error> {
        let (table, run) = kind.location(run);
        Ok(table.at(run, name).get(self.tx)?.map(|Text(text)| text))
    }

    pub(crate) fn all_loop_data(
        &mut self,
        run: &str,
        kind: &LoopData,
    ) -> Result<BTreeMap<String, String>, Error> {
        let (table, run) = kind.location(run);
        Ok(table.all(self.tx, run)?.into_iter().map(|(name, Text(text))| (name, text)).collect())
    }

    /// The run's state, if the lease with this token is still the current one.
    fn leased(&mut self, run: &str, token: &str) -> Result<Option<Supervised>, Error> {
        let supervised = SUPERVISED.of(run).get(self.tx)?;
        Ok(supervised.filter(|state| state.owner.as_ref().is_some_and(|(_, own)| own == token)))
    }
}
