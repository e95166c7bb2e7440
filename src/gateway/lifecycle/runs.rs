//! Runs: opening them, what a child inherits, and ending them.

use serde_json::json;

use super::machine::{Details, Lifecycle, Refusable};
use crate::gateway::api::{
    Cause, Error, ErrorKind, Principal, RunOptions, Signed, State, Usage, millis,
};
use crate::gateway::journal::news::family_topic;
use crate::gateway::journal::notes::Note;
use crate::gateway::journal::{ActionRecord, List, RunRecord};

/// The most runs that a lineage may have.
const MAX_DEPTH: usize = 32;

impl Lifecycle<'_> {
    /// Opens a new run, or resumes the one of this name. A child run has a `parent` run, and also a
    /// `parent_action` if a tool opened it.
    pub(crate) fn open(
        &mut self,
        options: &RunOptions,
        principal: &Principal,
        parent: Option<&str>,
        parent_action: Option<&str>,
    ) -> Refusable<RunRecord> {
        let above = parent.map(|parent| self.lineage(parent)).transpose()?.unwrap_or_default();
        if above.len() >= MAX_DEPTH {
            let why = format!("delegation may go {MAX_DEPTH} levels deep at most");
            return Ok(Err(Error::new(ErrorKind::Refused, why)));
        }
        let name = &options.name;
        let earlier = self.tx.run(name)?;
        let opened = earlier.as_ref().map_or(self.now, |earlier| earlier.opened);
        let run = RunRecord {
            name: name.clone(),
            tenant: self.tx.tenant().into(),
            nonce: self.tx.random()?,
            scope: above.first().map_or(&options.scope, |parent| &parent.scope).clone(),
            principal: principal.clone(),
            agent: above.first().map_or(&options.agent, |parent| &parent.agent).clone(),
            parent: parent.map(Into::into),
            family: above.last().map_or(name, |top| &top.name).clone(),
            parent_action: parent_action
                .map(Into::into)
                .or_else(|| above.first()?.parent_action.clone()),
            barrier: options.barrier,
            read_only: options.read_only,
            limits: options.limits,
            used: Usage::default(),
            halted: None,
            opened,
            deadline: options.timeout.map(|timeout| opened + millis(timeout)),
            cancelled: false,
            joined: Vec::new(),
        };
        let Some(earlier) = earlier else {
            self.tx.put_run(&run)?;
            let note = Some(Note::Run(Box::new(run.clone())));
            self.run_receipt("opened", name, Details { note, ..Details::by(&principal.name, "") })?;
            if let Some(parent) = parent {
                self.run_receipt("child", parent, Details::why(name.as_str()))?;
            }
            return Ok(Ok(run));
        };
        self.resume(earlier, &run)
    }

    /// Opens an existing run again, with the settings that are `wanted` now.
    fn resume(&mut self, earlier: RunRecord, wanted: &RunRecord) -> Refusable<RunRecord> {
        let RunRecord { name, principal, .. } = wanted;
        // A run's history grants things, such as approvals and pins. So nobody else may take it over.
        let differences = [
            (earlier.agent != wanted.agent, "by another program".into()),
            (
                earlier.principal != *principal,
                format!("for {}, with the roles held then", earlier.principal.name),
            ),
            (earlier.scope != wanted.scope, format!("in the scope `{}`", earlier.scope)),
            (earlier.parent != wanted.parent, "under another parent".into()),
        ];
        if let Some((_, how)) = differences.into_iter().find(|(differs, _)| *differs) {
            let why = format!(
                "the run {name} was opened {how}, and stays bound to that; use another name"
            );
            self.run_receipt("refused", name, Details::by(&principal.name, why.clone()))?;
            return Ok(Err(Error::new(ErrorKind::Refused, why)));
        }
        // A run that has timed out stays timed out, whatever timeout it is given now.
        let timed_out = earlier.deadline.filter(|deadline| self.now >= *deadline);
        let resumed = RunRecord {
            barrier: wanted.barrier,
            read_only: earlier.read_only || wanted.read_only,
            limits: wanted.limits.or(earlier.limits),
            deadline: timed_out.or(wanted.deadline).or(earlier.deadline),
            ..earlier.clone()
        };
        let settings = |r: &RunRecord| {
            let RunRecord { barrier, read_only, limits, deadline, .. } = r;
            json!({"barrier": barrier, "read_only": read_only, "limits": limits, "deadline": deadline})
        };
        if settings(&resumed) != settings(&earlier) {
            self.tx.put_run(&resumed)?;
            let note = Some(Note::Run(Box::new(resumed.clone())));
            let details = Details::by(&principal.name, settings(&resumed).to_string());
            self.run_receipt("run_changed", name, Details { note, ..details })?;
        }
        Ok(Ok(resumed))
    }

    /// Ends a run and all runs below it. Their actions end when they are next read. Returns those for
    /// which that is too late, because they already have the commit token.
    pub(crate) fn cancel(&mut self, name: &str, by: &Signed) -> Result<Vec<ActionRecord>, Error> {
        let mut run = self.run(name)?;
        if !std::mem::replace(&mut run.cancelled, true) {
            self.tx.put_run(&run)?;
            self.tx.wake(&family_topic(&run.tenant, &run.family));
            self.run_receipt("run_cancelled", name, Details::signed(by))?;
        }
        let mut too_late = Vec::new();
        for listed in self.tx.open_actions(List::Family(&run.family))? {
            let action = self.current(&listed.id)?;
            if action.state.is_in_doubt()
                && self.lineage(&action.run)?.iter().any(|r| r.name == name)
            {
                too_late.push(action);
            }
        }
        Ok(too_late)
    }

    /// Stops a run for good in the name of a limit or a guard, unless it is over already.
    pub(crate) fn halt(&mut self, name: &str, why: Cause) -> Result<(), Error> {
        if self.end_of_run(name)?.is_some() {
            return Ok(());
        }
        let run = RunRecord { halted: Some(why.clone()), ..self.run(name)? };
        self.tx.put_run(&run)?;
        self.tx.wake(&family_topic(&run.tenant, &run.family));
        self.run_receipt("run_stopped", name, Details::why(why))
    }

    pub(crate) fn run(&mut self, name: &str) -> Result<RunRecord, Error> {
        let missing = || Error::new(ErrorKind::NotFound, format!("there is no run {name}"));
        self.tx.run(name)?.ok_or_else(missing)
    }

    /// The run, then its parent, and so on up to the top-level run.
    pub(super) fn lineage(&mut self, name: &str) -> Result<Vec<RunRecord>, Error> {
        let mut lineage = vec![self.run(name)?];
        while let Some(parent) = lineage.last().and_then(|run| run.parent.clone()) {
            if lineage.len() > MAX_DEPTH {
                return Err(Error::damaged(format!("the run {name} is its own ancestor")));
            }
            lineage.push(self.run(&parent)?);
        }
        Ok(lineage)
    }

    /// If this run or one above it is over: the state in which its actions end, and why.
    pub(super) fn end_of_run(&mut self, name: &str) -> Result<Option<(State, Cause)>, Error> {
        let now = self.now;
        Ok(self.lineage(name)?.iter().find_map(|run| match run.deadline {
            _ if run.halted.is_some() => run.halted.clone().map(|why| (State::Denied, why)),
            _ if run.cancelled => {
                Some((State::Cancelled, format!("the run `{}` was cancelled", run.name).into()))
            }
            Some(deadline) if now >= deadline => {
                Some((State::TimedOut, format!("the run `{}` timed out", run.name).into()))
            }
            _ => None,
        }))
    }
}
