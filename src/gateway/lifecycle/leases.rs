//! The attempts of a server's clients. Their tools run on other machines, so a claim lasts as long as its
//! lease is renewed, and any server on the journal can take the attempt further.

use super::machine::{Lifecycle, stopped};
use crate::gateway::api::{Error, ErrorKind, State, Stopped, StoppedKind};
use crate::gateway::journal::{ActionRecord, List, Part, RunRecord, StoredCall};

/// How a client names the attempt that it was given.
#[derive(Clone, Debug)]
pub(crate) struct AttemptName {
    /// The name of the client's token.
    pub agent: String,
    pub action: String,
    /// Without the attempt's id, the action's latest attempt is meant.
    pub attempt: Option<String>,
}

/// What a server needs in order to record the end of a client's tool.
pub(crate) enum Finishing {
    Open {
        action: Box<ActionRecord>,
        run: Box<RunRecord>,
        call: StoredCall,
        attempt: String,
    },
    /// The success was recorded before, and the client has not heard so.
    Succeeded {
        result: String,
        edit: Option<StoredCall>,
    },
    /// The action has ended in another way.
    Ended(Stopped),
}

impl Lifecycle<'_> {
    /// Hands out the commit token. A repeated request gets it again, if it names its attempt.
    pub(crate) fn commit_remote(&mut self, of: &AttemptName) -> Result<Result<(), Stopped>, Error> {
        let (action, attempt) = self.remote_attempt(of)?;
        // The token may have gone to a later attempt, which this client would then run beside.
        let is_fenced =
            action.claim.as_ref().and_then(|it| it.lease.as_ref()).is_some_and(|it| it.fenced);
        if of.attempt.is_none() && is_fenced && action.state == State::Committing {
            let why = "its commit token has been given out; send `attempt` to ask for it again";
            return Ok(Err(Stopped::new(StoppedKind::Running, &action.id, why)));
        }
        self.commit(&action.id, &attempt)
    }

    /// Lets the lease last for `millis` from now. If the attempt has lost its claim, says what became of it.
    pub(crate) fn renew(
        &mut self,
        of: &AttemptName,
        millis: u64,
    ) -> Result<Result<(), Stopped>, Error> {
        let (mut action, attempt) = self.remote_attempt(of)?;
        self.refresh(&mut action)?;
        let claim = action.claim.as_mut().filter(|claim| claim.attempt == attempt);
        let Some(lease) = claim.and_then(|claim| claim.lease.as_mut()) else {
            return Ok(Err(stopped(&action)));
        };
        lease.until = self.now + millis;
        self.tx.put_action(&action).map(Ok)
    }

    /// Gives the attempt up. `started` is false if the client knows that its tool has had no effect.
    pub(crate) fn abandon_remote(&mut self, of: &AttemptName, started: bool) -> Result<(), Error> {
        let (action, attempt) = self.remote_attempt(of)?;
        // Only the attempt itself can know that it has not started.
        let started = started || of.attempt.is_none();
        self.abandon(&action.family, &attempt, started, false).map(drop)
    }

    /// Reads what is needed for the end of this attempt. It writes nothing.
    pub(crate) fn finishing(&mut self, of: &AttemptName) -> Result<Finishing, Error> {
        let (action, attempt) = self.remote_attempt(of)?;
        // If another attempt has ended the action, this one's end is news, and gets a receipt.
        let is_own_end = action.dispatched.as_ref().is_none_or(|last| *last == attempt);
        if action.erased || is_own_end && action.state == State::Errored {
            return Ok(Finishing::Ended(stopped(&action)));
        }
        // An action that a person has found committed may still lack its result.
        if is_own_end
            && action.state == State::Succeeded
            && let Some(result) = self.tx.payload(&action.id, Part::Result)?
        {
            let edit = action.edited.then(|| self.effective_call(&action)).transpose()?;
            return Ok(Finishing::Succeeded { result, edit });
        }
        let (run, call) = (Box::new(self.run(&action.run)?), self.effective_call(&action)?);
        Ok(Finishing::Open { action: Box::new(action), run, call, attempt })
    }

    /// The ids of any tenant's actions whose lease has ended. Each loses its claim when it is next brought up
    /// to date.
    pub(crate) fn ended_leases(&mut self) -> Result<Vec<String>, Error> {
        let now = format!("{:012x}", self.now);
        let entries = self.tx.listed(List::Leased(0))?;
        let entries = entries.iter().filter_map(|entry| entry.split_once(' '));
        Ok(entries.filter(|(end, _)| **end <= *now).map(|(_, id)| id.into()).collect())
    }

    /// The action as it is stored, and the id of the attempt that the client means.
    fn remote_attempt(&mut self, of: &AttemptName) -> Result<(ActionRecord, String), Error> {
        let belongs_to_client = |action: &ActionRecord| {
            action.agent.as_ref() == Some(&of.agent)
                && action.claim.as_ref().is_none_or(|claim| claim.lease.is_some())
        };
        let missing =
            || Error::new(ErrorKind::NotFound, format!("there is no action {}", of.action));
        let action = self.reach(&of.action)?.filter(belongs_to_client).ok_or_else(missing)?;
        let latest =
            action.claim.as_ref().map(|claim| &claim.attempt).or(action.dispatched.as_ref());
        let attempt = of.attempt.as_ref().or(latest).cloned().unwrap_or_default();
        Ok((action, attempt))
    }
}
