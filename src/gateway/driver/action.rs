//! What a tool holds while it runs, and how it asks for the commit token.

use std::ops::Deref;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::Run;
use super::waiting::Wait;
use crate::gateway::api::{Reply, ResultRules, RunOptions, Stopped, StoppedKind};
use crate::gateway::journal::Durability;
use crate::gateway::lifecycle::ToolEnd;
use crate::harness::Call;

/// What a tool gets: the checked call, with its idempotency key. It derefs to the [`Call`].
///
/// Only the gateway can make one, and it cannot be cloned. It can be moved to another thread.
///
/// # Examples
///
/// A fenced tool that is cancelled while it prepares never has its effect:
///
/// ```
/// use agent_boundary::gateway::{Action, Gateway, Journal, Stopped, StoppedKind, Tool};
/// use agent_boundary::harness::{Boundary, Call};
///
/// let gateway = Gateway::new(Boundary::new(), Journal::memory()).tool("pay", Tool::write().fenced());
/// let run = gateway.open("ticket-7", "support-bot").wait()?;
/// let mut payments = Vec::new();
///
/// let outcome = run.run(Call::parse("pay", "{}"), |action: Action| {
///     gateway.cancel("ticket-7", "operator").wait().unwrap(); // This could come from anywhere.
///     let token = action.commit().wait()?;
///     payments.push(token.key().to_owned());
///     Ok::<_, Stopped>(())
/// });
///
/// assert_eq!(outcome.unwrap_err().kind(), StoppedKind::Cancelled);
/// assert!(payments.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Action {
    pub(super) call: Call,
    pub(super) id: String,
    pub(super) key: String,
    pub(super) attempt: Arc<Attempt>,
    pub(super) result_rules: ResultRules,
}

/// The commit token: the journal has recorded that the effect may begin, and no cancel came first.
#[derive(Debug)]
pub struct Commit(Action);

impl Action {
    /// The action's idempotency key. It is the same in every attempt, so pass it on to the service that
    /// the tool calls.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The action's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The masks and the limit that the gateway applies to this call's result.
    #[doc(hidden)]
    pub fn result_rules(&self) -> &ResultRules {
        &self.result_rules
    }

    /// Takes the commit token. A [`fenced`](crate::gateway::Tool::fenced) tool must have no effect
    /// before this succeeds, and none at all if it fails. Any other write has the token from its start.
    ///
    /// On an error, just return from the tool. The gateway reports the cause, whatever the tool returns.
    /// If the reply is dropped, no token is handed out.
    pub fn commit(self) -> Reply<Commit, Stopped> {
        Reply::new(async move {
            match self.attempt.commit(&self.id).await {
                Ok(()) => Ok(Commit(self)),
                Err(stopped) => Err(self.attempt.refusal.get_or_init(|| stopped).clone()),
            }
        })
    }

    /// Records the result of a write that succeeded after its tool had given up waiting for it. If the
    /// action is still unknown, that settles it, and a repeat of its call gets this result.
    #[doc(hidden)]
    pub fn succeeded_late(&self, result: &impl serde::Serialize) -> Reply<()> {
        let result = self.attempt.run.gateway.to_stored(result, &self.result_rules);
        let end = ToolEnd::Succeeded(result.into_json());
        let (action, attempt) = (self.id.clone(), self.attempt.id.clone());
        self.attempt.run.gateway.step(Durability::SyncedWithRetries, move |lifecycle| {
            lifecycle.finish(&action, &attempt, &end, None).map(drop)
        })
    }

    /// Gives the run the tool's [`labels`](crate::gateway::Tool::labels) now. A tool that streams its
    /// output to the model must wait for this before it sends the first part.
    pub fn reveals_output(&self) -> Reply<()> {
        let run = &self.attempt.run;
        let tool = run.gateway.labelled_tool_of(&self.call);
        let showing = run.gateway.showing(&self.call, &tool, Some(&self.id));
        run.show(showing.map(|showing| showing.noted(&run.gateway)))
    }

    /// Whether a guard reads this call's result, for its labels or for the values that it provides.
    #[doc(hidden)]
    pub fn is_result_read(&self) -> bool {
        let gateway = &self.attempt.run.gateway;
        gateway.watches_output(&self.call, &gateway.tool_of(&self.call))
    }

    /// Reports the MCP result that the tool is about to return as text. Pointers are then read in that
    /// result, as they are behind the proxy, and not in the text.
    #[cfg(feature = "agent")]
    pub(crate) fn received_mcp_result(&self, result: &serde_json::Value) {
        if self.is_result_read() {
            self.attempt.mcp_result.get_or_init(|| result.clone());
        }
    }

    /// [`Run::delegate`] from inside a tool. The child run is named `PARENT/ACTION/NAME`. Its calls end
    /// too if this action is rejected, cancelled or timed out before it has the commit token.
    pub fn delegate(&self, child: impl Into<RunOptions>) -> Reply<Run> {
        self.attempt.run.open_child(child.into(), Some(self.id.clone()))
    }
}

impl Deref for Action {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

impl Deref for Commit {
    type Target = Action;

    fn deref(&self) -> &Action {
        &self.0
    }
}

// The phases of an attempt. It goes from PREPARING to STARTED if the tool gets the commit token, or
// to CLOSED if the driver gives up first. It never leaves either.
const PREPARING: u8 = 0;
const STARTED: u8 = 1;
const CLOSED: u8 = 2;

/// One try at running an action's tool. The driver and the tool share it.
///
/// The journal decides whether a commit or a cancel came first. `phase` decides a second race, inside
/// this process: between the commit and the driver giving up, as at a timeout. That one must be
/// decided even while the journal cannot be reached.
#[derive(Debug)]
pub(super) struct Attempt {
    pub(super) run: Run,
    pub(super) id: String,
    phase: AtomicU8,
    /// Why the commit token was refused, if it was. The caller is told this, and not the tool's error.
    pub(super) refusal: OnceLock<Stopped>,
    /// The MCP result from which the tool made its text, if it reported one.
    pub(super) mcp_result: OnceLock<serde_json::Value>,
}

impl Attempt {
    pub(super) fn new(run: Run, id: String) -> Self {
        let (refusal, mcp_result) = Default::default();
        Self { run, id, phase: AtomicU8::new(PREPARING), refusal, mcp_result }
    }

    /// Lets the effect begin, unless the attempt was closed first. Returns whether it may.
    pub(super) fn start(&self) -> bool {
        self.phase.compare_exchange(PREPARING, STARTED, SeqCst, SeqCst) != Err(CLOSED)
    }

    /// Refuses the commit token from now on. Returns whether the tool had already got it.
    pub(super) fn close(&self) -> bool {
        self.phase.compare_exchange(PREPARING, CLOSED, SeqCst, SeqCst) == Err(STARTED)
    }

    pub(super) fn has_started(&self) -> bool {
        self.phase.load(SeqCst) == STARTED
    }

    async fn commit(&self, action: &str) -> Result<(), Stopped> {
        let mut wait = Wait::new(&self.run, self.run.wait);
        while self.phase.load(SeqCst) == PREPARING {
            let (action, attempt) = (action.to_owned(), self.id.clone());
            match self
                .run
                .gateway
                .step(Durability::Synced, move |lifecycle| lifecycle.commit(&action, &attempt))
                .await?
            {
                Ok(()) => break,
                Err(held) if held.kind() == StoppedKind::Held && wait.after(&held).await => {}
                Err(stopped) => return Err(stopped),
            }
        }
        let gone =
            || Stopped::new(StoppedKind::Cancelled, action, "its caller no longer waits for it");
        self.start().then_some(()).ok_or_else(gone)
    }
}
