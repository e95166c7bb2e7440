//! The end of an attempt: its tool returns, or its caller gives up.

use super::machine::{Details, Lifecycle, stopped};
use crate::gateway::api::{Error, State, Stopped};
use crate::gateway::guards::ToolResult;
use crate::gateway::journal::notes::Note;
use crate::gateway::journal::{ActionRecord, List, Part};

/// How a tool ended.
#[derive(Clone, Debug)]
pub(crate) enum ToolEnd {
    /// The result as JSON, or `None` if it cannot be stored.
    Succeeded(Option<String>),
    Errored(String),
    /// The tool failed in a way that leaves its effect in doubt.
    Unknown(String),
}

impl Lifecycle<'_> {
    /// Records how a tool ended. If the attempt had already lost the action, as to a cancel, the result
    /// does not count, and this returns what its caller is told. Repeating this step changes nothing.
    ///
    /// `result` is what the guards will be told. The receipt keeps it for a replay.
    pub(crate) fn finish(
        &mut self,
        id: &str,
        attempt: &str,
        end: &ToolEnd,
        result: Option<&ToolResult>,
    ) -> Result<Option<Stopped>, Error> {
        let mut action = self.stored(id)?;
        if action.state == State::Claimed {
            self.refresh(&mut action)?;
        }
        let dispatched = action.dispatched.as_deref() == Some(attempt);
        let (state, why) = match end {
            ToolEnd::Succeeded(_) if !dispatched && !action.reads => {
                (State::Succeeded, "its tool never took the commit token")
            }
            ToolEnd::Succeeded(_) => (State::Succeeded, ""),
            ToolEnd::Errored(why) => (State::Errored, why.as_str()),
            ToolEnd::Unknown(why) => (State::Unknown, why.as_str()),
        };
        // An attempt that had the commit token knows best what happened, so its late result settles an
        // unknown action. A late success even overrules a wrong finding of "absent", unless another
        // attempt has been dispatched since.
        let settles_the_doubt = action.state == State::Unknown && state != State::Unknown
            || action.state.is_before_commit() && state == State::Succeeded;
        if action.is_claimed_by(attempt) || dispatched && settles_the_doubt {
            let note =
                result.map(|it| Note::Result { hash: it.hash.clone(), succeeded: it.succeeded });
            self.enter(&mut action, state, Details { note, ..Details::why(why) })?;
        } else if !dispatched || action.state != state {
            self.receipt(
                "late_result",
                &action,
                Details::why(format!("an attempt ended as {state}")),
            )?;
            return Ok(Some(stopped(&action)));
        }
        if let (ToolEnd::Succeeded(Some(result)), false) = (end, action.erased) {
            self.tx.put_payload(id, Part::Result, Some(result))?;
        }
        Ok(None)
    }

    /// Gives up an attempt's claim. `started` says whether its tool was ever handed the commit token.
    ///
    /// The action is searched for by the attempt's id, because the attempt may have been dropped before
    /// it learned which action it had claimed.
    pub(crate) fn abandon(
        &mut self,
        family: &str,
        attempt: &str,
        started: bool,
        timed_out: bool,
    ) -> Result<Option<Stopped>, Error> {
        let open = self.tx.open_actions(List::Family(family))?;
        // The journal may have granted the token while the reply was lost, so that the tool never
        // started. The action then looks dispatched, or even unknown, and is not.
        let had_unused_token =
            |dispatched: &Option<String>| !started && dispatched.as_deref() == Some(attempt);
        let own_action = open.into_iter().find(|action| {
            action.is_claimed_by(attempt)
                || action.state == State::Unknown && had_unused_token(&action.dispatched)
        });
        let Some(mut action) = own_action else { return Ok(None) };
        if had_unused_token(&action.dispatched) {
            action.dispatched = None;
        }
        let (state, why) = match (started && action.state == State::Committing, timed_out) {
            (true, true) => (State::Unknown, "it timed out after its effect could begin"),
            (true, false) => {
                (State::Unknown, "its caller stopped waiting after its effect could begin")
            }
            (false, true) => (State::TimedOut, "it timed out"),
            (false, false) => (State::Ready, "its caller gave it up before any effect"),
        };
        self.enter(&mut action, state, Details::why(why))?;
        Ok(Some(stopped(&action)))
    }

    /// Records whether the action's end has reached its caller. Once it has, an equal call is a new action.
    pub(crate) fn delivered(&mut self, id: &str, delivered: bool) -> Result<(), Error> {
        let action = self.stored(id)?;
        if action.undelivered != delivered {
            return Ok(());
        }
        self.tx.put_action(&ActionRecord { undelivered: !delivered, ..action })
    }
}
