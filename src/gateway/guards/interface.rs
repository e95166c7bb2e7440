//! The interface between the state machine and a guard on a run.

use std::ops::Deref;

use serde_json::{Map, Value};

use super::Context;
use crate::gateway::api::{Cause, Error, GuardSettings, Setting, Tool, digest};
use crate::gateway::journal::ActionRecord;
use crate::gateway::journal::tables::{ActionValue, Definition, Storable};
use crate::harness::boundary::About;

/// A check of a call against the history of its run.
///
/// The methods are listed in the order of an action's life. Implement those that you need.
///
/// Every guard sees every call, so first look for your setting in the [`GuardedCall`], and return
/// early if it is not there. A method that takes a [`Context`] runs inside a transaction, which may
/// be rolled back and run again. So keep all state in the journal, and do no I/O. If such a method
/// returns `Err`, the transaction fails and the tool does not run.
pub(crate) trait Guard: Sync {
    /// The guard's name. An ask of the guard appears under this rule name.
    fn name(&self) -> &'static str;

    /// The tables in which the guard stores its state, as in `&[PINNED.definition]`. It can use no
    /// others. Erasing a run goes through this list, and `journal/tables.rs` says what it removes.
    fn tables(&self) -> &'static [Definition];

    /// Adds facts about the run for the rules to read. If they change between a call's verdict and the
    /// step that applies it, the rules are run again. `settings` are the gateway's.
    fn add_facts(
        &self,
        _context: &mut Context,
        _settings: &GuardSettings,
        _facts: &mut Map<String, Value>,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Denies a call whose arguments the guard cannot read. This runs together with the rules,
    /// before any transaction.
    fn check_arguments(&self, _call: &GuardedCall) -> Result<(), Cause> {
        Ok(())
    }

    /// Denies a call that [`check`](Self::check) would deny whatever the run's history is. Only
    /// `harness check`, which has no journal, asks this.
    fn check_without_history(&self, _call: &GuardedCall) -> Result<(), Cause> {
        Ok(())
    }

    /// Returns each reason why a person must approve the call. No grant covers such an ask.
    ///
    /// This runs for an action that the rules do not deny and whose tool has not started. It runs first
    /// when the action is created, and again each time that the same call is sent again. `is_new` is
    /// true only the first time. Once the guard has asked, the action needs an approval even if the
    /// guard stops asking.
    fn ask(
        &self,
        _context: &mut Context,
        _action: &mut GuardedAction,
        _call: &GuardedCall,
        _is_new: bool,
    ) -> Result<Vec<Ask>, Error> {
        Ok(Vec::new())
    }

    /// Sentences about the guard's ask that are for the person alone, and so not in its reason. They go
    /// to a host that asks its own user. Leave out their full stops.
    fn explain_ask(&self, _action: &ActionRecord) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// Decides whether the call may run now.
    ///
    /// This runs just before the tool would start, in the same transaction as
    /// [`on_start`](Self::on_start). It also runs while the action is pending, so that nobody is
    /// asked about a call that would be denied anyway. So it may run many times for one action:
    /// count things in `on_start`, and not here.
    fn check(
        &self,
        _context: &mut Context,
        _action: &ActionRecord,
        _call: &GuardedCall,
    ) -> Result<Check, Error> {
        Ok(Check::Pass)
    }

    /// The tool is about to start, or the call is being handed to a host that runs it. Reserve
    /// whatever the call uses up. A replay does not come here, but each new attempt does.
    fn on_start(
        &self,
        _context: &mut Context,
        _action: &mut GuardedAction,
        _call: &GuardedCall,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// The action is certain to have had no effect so far, so give back what `on_start` reserved.
    ///
    /// This also runs for an action that never started, and it may run more than once. So save the
    /// reservation on the action in `on_start`, and [`take`](GuardedAction::take) it here.
    fn on_no_effect(
        &self,
        _context: &mut Context,
        _action: &mut GuardedAction,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// The action is known to have succeeded: its tool said so, or it was found committed, or its
    /// result was replayed into this run from another. This may run more than once for one action.
    fn on_success(&self, _context: &mut Context, _action: &ActionRecord) -> Result<(), Error> {
        Ok(())
    }

    /// The tool has returned a result or an error. This may run more than once for one action. It
    /// never runs behind a hook, which does not see results.
    fn on_result(
        &self,
        _context: &mut Context,
        _action: &ActionRecord,
        _call: &GuardedCall,
        _result: &ToolResult,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Whether [`on_shown`](Self::on_shown) must run for this call. That costs a disk sync.
    fn watches_output(&self, _call: &GuardedCall) -> bool {
        false
    }

    /// The call's output is about to reach the model of [`Context::run`], and what this stores is on disk
    /// before it does. Unlike [`on_result`](Self::on_result), this also runs for a replay, for an unknown
    /// outcome, and behind a hook. It may run more than once for one action.
    fn on_shown(
        &self,
        _context: &mut Context,
        _call: &GuardedCall,
        _shown: &Shown,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// One of the family's actions has been moved to an archive, so drop any copies of results.
    fn on_archive(&self, _context: &mut Context) -> Result<(), Error> {
        Ok(())
    }

    /// The host has reported that the person said something in the run.
    fn on_person_spoke(&self, _context: &mut Context) -> Result<(), Error> {
        Ok(())
    }

    /// If `denial` is this guard's and should also end a supervised run, returns the cause to record
    /// for the run. Otherwise the model is only told of the denial, and goes on.
    #[cfg_attr(not(feature = "agent"), allow(dead_code))]
    fn ends_supervised_run(&self, _denial: &Cause) -> Option<Cause> {
        None
    }
}

/// A guard's reason why a person must approve a call.
#[derive(Debug)]
pub(crate) struct Ask {
    pub cause: Cause,
    /// With `ThisCall`, one approval answers the rule whatever its reason later becomes. With
    /// `History`, each reason is an ask of its own, which an earlier approval does not answer.
    pub about: About,
}

/// What [`Guard::check`] says about a call.
#[derive(Debug)]
pub(crate) enum Check {
    Pass,
    /// The call must wait until its own caller has done something, such as a read-back. The cause
    /// must name a rule.
    Hold(Cause),
    /// The action ends as denied. The model reads the reason.
    Deny(Cause),
}

/// A call as a guard sees it, with the settings that apply to it.
pub(crate) struct GuardedCall<'a> {
    /// The arguments as the tool would get them.
    pub args: &'a Value,
    /// The facts that the rules saw: the host's, the run's and `principal`. No model wrote them.
    pub facts: &'a Map<String, Value>,
    /// The tool's description, with the request's own settings added.
    pub tool: &'a Tool,
    pub gateway_settings: &'a GuardSettings,
    /// Whether the caller sees no turns, as the proxy does not.
    pub has_no_turns: bool,
    /// See [`in_namespace`](Self::in_namespace).
    pub namespace: Option<&'a str>,
}

impl GuardedCall<'_> {
    /// Each setting of the type `T`: first the gateway's, then the tool's, then the request's.
    pub fn settings<T: Setting>(&self) -> impl Iterator<Item = &T> {
        self.gateway_settings.of_type().chain(self.tool.guard_settings.of_type())
    }

    /// The last setting of the type `T`, for a setting that replaces any earlier one.
    pub fn setting<T: Setting>(&self) -> Option<&T> {
        self.settings().last()
    }

    /// Makes a hash that all runs share, such as a business key, particular to the gateway's
    /// namespace. A load test gives each scenario a namespace, so that many can share one journal.
    pub fn in_namespace(&self, hash: String) -> String {
        match self.namespace {
            Some(namespace) => digest::sha256(hash + namespace),
            None => hash,
        }
    }
}

/// An action that a guard can read, and on which it can save values of its own. It cannot change
/// anything else, since only the state machine may do that.
pub(crate) struct GuardedAction<'a>(&'a mut ActionRecord);

impl<'a> GuardedAction<'a> {
    pub fn new(action: &'a mut ActionRecord) -> Self {
        Self(action)
    }

    pub fn save<T: Storable>(&mut self, table: &ActionValue<T>, value: &T) -> Result<(), Error> {
        table.set(self.0, value)
    }

    /// Removes the saved value and returns it.
    pub fn take<T: Storable>(&mut self, table: &ActionValue<T>) -> Result<Option<T>, Error> {
        self.0.guard_data.remove(table.definition.name).map(T::from_text).transpose()
    }
}

impl Deref for GuardedAction<'_> {
    type Target = ActionRecord;

    fn deref(&self) -> &ActionRecord {
        self.0
    }
}

/// A call's output, on its way to the model.
pub(crate) struct Shown {
    /// `None` if a host reports the output, since it knows nothing of actions.
    pub action: Option<String>,
    pub tool: String,
    /// The call in a few words, with its secrets masked.
    pub call: String,
    /// A hash that is equal for equal calls.
    pub call_hash: String,
    /// The start of the result's or the error's text. `None` if the output is not known yet.
    pub text: Option<String>,
    /// Each way to read a successful result as JSON. Empty for anything else.
    pub data: Vec<Value>,
    pub is_replay: bool,
}

impl Shown {
    pub const MAX_TEXT_BYTES: usize = 256 << 10;
}

/// What a tool returned, as far as a guard needs to know it.
#[derive(Clone, Debug)]
pub(crate) struct ToolResult {
    /// The hash of the result or the error. Equal hashes mean that the call brought nothing new.
    pub hash: String,
    /// False for an error, and for a result that reports one, such as MCP's `isError`.
    pub succeeded: bool,
}
