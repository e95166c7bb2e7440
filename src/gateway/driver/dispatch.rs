//! Runs a claimed action's tool and records how it ended, even if the caller goes away meanwhile.

use std::any::{Any, type_name};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{Either, FutureExt, select};
use futures_timer::Delay;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::action::{Action, Attempt};
use super::results::{Stored, masked_edit, result_rules};
use super::waiting::{FIRST_PAUSE, Wait};
use super::{Gateway, Run};
use crate::gateway::api::{
    Error, Go, Outcome, Output, Reply, State, Stopped, StoppedKind, block_on, digest, edit_notice,
};
use crate::gateway::guards::ToolResult;
use crate::gateway::journal::{Durability, StoredCall, random};
use crate::gateway::lifecycle::{Clearance, Runner, ToolEnd};
use crate::harness::boundary::panicked;
use crate::toolkit::json;

/// The driver's side of an attempt. If it is dropped while it may hold a claim, it gives the claim up.
pub(super) struct Dispatch {
    attempt: Arc<Attempt>,
    gateway: Gateway,
    /// True for as long as the journal may hold a claim for this attempt.
    pub(super) claimed: bool,
}

impl Dispatch {
    pub(super) fn new(run: Run, gateway: Gateway) -> Result<Self, Error> {
        Ok(Self { attempt: Arc::new(Attempt::new(run, random()?)), gateway, claimed: false })
    }

    /// The dispatch of an attempt whose tool has run on another machine.
    pub(super) fn resumed(attempt: Attempt) -> Self {
        Self { gateway: attempt.run.gateway.clone(), attempt: Arc::new(attempt), claimed: false }
    }

    /// Leaves the claim to a client, which holds it by a lease from now on.
    pub(super) fn hand_to_client(mut self, clearance: Clearance) -> Go {
        self.claimed = false;
        let Clearance { id, key, millis_left, evaluation, .. } = clearance;
        Go {
            action: id,
            attempt: self.attempt.id.clone(),
            key,
            call: evaluation.call.clone(),
            time_left: millis_left.map(Duration::from_millis),
            has_result_rules: !result_rules(&evaluation).is_empty(),
            is_result_read: self.gateway.watches_output(&evaluation.call, &evaluation.tool),
        }
    }

    pub(super) fn runner(&self) -> Runner {
        Runner::Attempt(self.attempt.id.clone())
    }

    /// Runs the tool until it ends, its deadline passes, or its action is stopped from outside.
    pub(super) async fn run<Work, T, E>(
        mut self,
        clearance: Clearance,
        tool: impl FnOnce(Action) -> Work,
    ) -> Outcome<T, E>
    where
        Work: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned,
        E: Display + 'static,
    {
        let attempt = self.attempt.clone();
        if clearance.state == State::Committing {
            attempt.start();
        }
        let (call, id, key) =
            (clearance.evaluation.call.clone(), clearance.id.clone(), clearance.key.clone());
        let result_rules = result_rules(&clearance.evaluation);
        let action = Action { call, id, key, attempt: attempt.clone(), result_rules };
        let work = AssertUnwindSafe(async { tool(action).await }).catch_unwind();
        let ended = match select(
            pin!(work),
            pin!(interruption(&attempt, &clearance, Instant::now())),
        )
        .await
        {
            Either::Left((ended, _)) => Ok(ended),
            Either::Right((stopped, _)) => Err(stopped),
        };
        let committed = attempt.close() && !clearance.evaluation.tool.reads;
        match (ended, attempt.refusal.get()) {
            (Err(None), _) => Err(self.time_out(&clearance.id, committed).await),
            (Err(Some(stopped)), _) => Err(stopped),
            (Ok(_), Some(refusal)) => {
                let _ = self.abandon(false).await;
                Err(refusal.clone())
            }
            (Ok(ended), None) => self.finish(clearance, ended, committed).await,
        }
    }

    /// Records how the tool ended, and returns what the caller is told. `committed` says whether a
    /// write had the commit token.
    pub(super) async fn finish<T: Serialize + DeserializeOwned, E: Display + 'static>(
        mut self,
        clearance: Clearance,
        ended: Result<Result<T, E>, Box<dyn Any + Send>>,
        committed: bool,
    ) -> Outcome<T, E> {
        let (end, outcome) = self.classify(&clearance, ended, committed);
        let Clearance { id, evaluation, .. } = clearance;
        if matches!(end, ToolEnd::Succeeded(_)) && !committed && !evaluation.tool.reads {
            let tool = evaluation.call.name();
            tracing::warn!(target: "agent_boundary", tool, "a fenced tool succeeded without its commit token");
        }
        let in_doubt = matches!(end, ToolEnd::Unknown(_));
        let may_need_a_person = committed && !matches!(end, ToolEnd::Succeeded(_));
        let showing = self.gateway.showing(&evaluation.call, &evaluation.tool, Some(&id));
        let showing = showing.map(|showing| showing.with_output(&self.gateway, &end));
        let showing =
            showing.map(|it| it.with_mcp_result(&self.gateway, self.attempt.mcp_result.get()));
        let is_watched = showing.is_some();
        let durability = match evaluation.tool.reads && !is_watched {
            true => Durability::UnsyncedWithRetries,
            false => Durability::SyncedWithRetries,
        };
        let result = self.gateway.result_for_guards(&id, &end);
        let (action, attempt) = (id.clone(), self.attempt.id.clone());
        let run = self.attempt.run.name().to_owned();
        self.claimed = false;
        let recorded = self.gateway.step(durability, move |lifecycle| {
            let stopped = lifecycle.finish(&action, &attempt, &end, result.as_ref())?;
            if let (None, Some(result)) = (&stopped, &result) {
                lifecycle.learn(&action, &evaluation, result)?;
            }
            showing.iter().try_for_each(|showing| showing.record(lifecycle, &run))?;
            Ok(stopped)
        });
        let recorded = recorded.await;
        if may_need_a_person {
            self.gateway.notify(&id).await;
        }
        match recorded {
            // A tool that had the commit token may have had its effect, so its caller is never told
            // "cancelled". It hears the result, or that the outcome is unknown.
            Ok(Some(stopped)) if !committed => Err(stopped),
            // The journal goes on trying to record the result. The caller is told to send the call
            // again, so the action is marked for that call to find.
            Err(error) if !in_doubt => {
                let action = id.clone();
                drop(
                    self.gateway
                        .step(durability, move |lifecycle| lifecycle.delivered(&action, false)),
                );
                Err(Stopped::new(StoppedKind::Unrecorded, &id, error.message))
            }
            // The tool's own words may not reach the model before the guards know of them.
            Err(error) if is_watched => Err(Stopped::new(StoppedKind::Unknown, &id, error.message)),
            _ => outcome,
        }
    }

    /// Turns a tool's return value, error or panic into what is recorded and what the caller is told.
    fn classify<T: Serialize + DeserializeOwned, E: Display + 'static>(
        &self,
        clearance: &Clearance,
        ended: Result<Result<T, E>, Box<dyn Any + Send>>,
        committed: bool,
    ) -> (ToolEnd, Outcome<T, E>) {
        let Clearance { id, evaluation, .. } = clearance;
        let edited =
            clearance.edited.then(|| masked_edit(&evaluation.call, &evaluation.tool.masks));
        let rules = result_rules(evaluation);
        // The proxy has cut an error already. A second cut would replace the server's reply by plain text.
        let error_rules = match self.gateway.settings.shorten_mcp_reply {
            Some(_) => rules.clone().without_max_words(),
            None => rules.clone(),
        };
        let changed = |why: &str| error_rules.error(why, &evaluation.stored.args);
        let unknown = |why: String| {
            let why = changed(&why).unwrap_or(why);
            (ToolEnd::Unknown(why.clone()), Err(Stopped::new(StoppedKind::Unknown, id, why)))
        };
        let errored = |mut why: String| {
            if let Some(call) = &edited {
                why = format!("{why}. {}", edit_notice(call));
            }
            (ToolEnd::Errored(why.clone()), Err(Stopped::new(StoppedKind::Errored, id, why)))
        };
        let doubt = |error: &E| match evaluation.tool.errors_are_ambiguous {
            true => Some(format!("{error:#}")),
            false => self.gateway.doubt(error),
        };
        match ended {
            Ok(Ok(value)) => {
                let stored = self.gateway.to_stored(&value, &rules);
                let withheld = |why: &str| {
                    Stopped::new(
                        StoppedKind::NoResult,
                        id,
                        format!("its result is withheld, because {why}"),
                    )
                };
                let value = match &stored {
                    Stored::Unchanged(_) => Ok(value),
                    Stored::Changed(json) => read_result(json).map_err(|error| {
                        withheld(&format!(
                            "its type cannot hold it once it is masked or cut: {error}"
                        ))
                    }),
                    Stored::Withheld(why) => Err(withheld(why)),
                };
                let output =
                    |value| Ok(Output { value, action: id.clone(), replayed: false, edited });
                (ToolEnd::Succeeded(stored.into_json()), value.map(output))
            }
            Ok(Err(error)) => {
                if let Some(why) = committed.then(|| doubt(&error)).flatten() {
                    return unknown(why);
                }
                // The tool's own error type can carry neither a masked text nor the notice that the call
                // was edited. Such an error is returned as text in a `Stopped`.
                let why = format!("{error:#}");
                match changed(&why) {
                    Some(why) => errored(why),
                    None if clearance.edited => errored(why),
                    None => (ToolEnd::Errored(why), Ok(Err(error))),
                }
            }
            Err(panic) if committed => unknown(panicked("the tool", &*panic)),
            Err(panic) => {
                let why = panicked("the tool", &*panic);
                errored(changed(&why).unwrap_or(why))
            }
        }
    }

    /// Records that the tool's deadline has passed, and returns what the caller is told.
    async fn time_out(mut self, id: &str, committed: bool) -> Stopped {
        match (self.abandon(true).await, committed) {
            (_, true) => {
                self.gateway.notify(id).await;
                Stopped::new(StoppedKind::Unknown, id, "it timed out after its effect could begin")
            }
            (Ok(Some(stopped)), _) => stopped,
            // The attempt had already lost its claim. Another attempt may still commit, so the caller
            // is told the action's present state, and not "timed out".
            (Ok(None), _) => {
                let lost = Stopped::new(StoppedKind::Running, id, "its claim was lost");
                ask_if_interrupted(&self.attempt, id)
                    .await
                    .unwrap_or_else(|error| Some(error.into()))
                    .unwrap_or(lost)
            }
            (Err(error), _) => error.into(),
        }
    }

    /// Gives up the attempt's claim. Returns `None` if it had none.
    fn abandon(&mut self, timed_out: bool) -> Reply<Option<Stopped>> {
        self.claimed = false;
        let Attempt { run, id, .. } = &*self.attempt;
        let (family, id, started) = (run.record.family.clone(), id.clone(), self.attempt.close());
        run.gateway.step(Durability::SyncedWithRetries, move |lifecycle| {
            lifecycle.abandon(&family, &id, started, timed_out)
        })
    }
}

impl Gateway {
    /// Why this error leaves the effect in doubt, if it does.
    fn doubt<E: Display + 'static>(&self, error: &E) -> Option<String> {
        let classifiers = &self.settings.error_classifiers;
        let classify = AssertUnwindSafe(|| classifiers.iter().find_map(|classify| classify(error)));
        match catch_unwind(classify).unwrap_or(Some(true)) {
            Some(ambiguous) => ambiguous.then(|| format!("{error:#}")),
            None if classifiers.is_empty() => None,
            None => Some(format!("{error:#} (no `ambiguous` closure takes {})", type_name::<E>())),
        }
    }

    /// What the guards are told of a tool's end. They are told nothing if the outcome is unknown.
    fn result_for_guards(&self, action: &str, end: &ToolEnd) -> Option<ToolResult> {
        let result =
            |text: &str, succeeded| Some(ToolResult { hash: digest::sha256(text), succeeded });
        match (end, &self.settings.result_reader) {
            (ToolEnd::Unknown(_), _) => None,
            (ToolEnd::Errored(why), _) => result(why, false),
            // A result that was too large to store is hashed as the action's id, so it always counts as
            // new. If results come in envelopes, it might hold an error, so it is not a success.
            (ToolEnd::Succeeded(None), reader) => result(action, reader.is_none()),
            (ToolEnd::Succeeded(Some(json)), None) => result(json, true),
            (ToolEnd::Succeeded(Some(json)), Some(_)) => {
                match self.open_envelope(json).unwrap_or_else(|| Err(action.into())) {
                    Ok(contents) => result(&contents.to_string(), true),
                    Err(failure) => result(&failure.to_string(), false),
                }
            }
        }
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        if !self.claimed {
            return;
        }
        let abandoned = self.abandon(false);
        // The outcome may be unknown now, and no caller is left whose task could notify a person.
        if self.attempt.has_started() && self.gateway.settings.notifier.is_some() {
            let gateway = self.gateway.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                if let Ok(Some(Stopped { action: Some(action), .. })) = abandoned.wait() {
                    block_on(gateway.notify(&action));
                }
            });
        }
    }
}

/// Asks the journal whether the attempt has lost its claim, and if so what its caller is told.
fn ask_if_interrupted(attempt: &Attempt, action: &str) -> Reply<Option<Stopped>> {
    let (action, id) = (action.to_owned(), attempt.id.clone());
    attempt
        .run
        .gateway
        .step(Durability::Synced, move |lifecycle| lifecycle.interruption(&action, &id))
}

/// Completes when the driver should stop waiting for the tool: with `Some` if the action was stopped
/// from outside, or with `None` at its deadline.
async fn interruption(attempt: &Attempt, clearance: &Clearance, since: Instant) -> Option<Stopped> {
    let left =
        clearance.millis_left.map(|ms| Duration::from_millis(ms).saturating_sub(since.elapsed()));
    let watch = async {
        // Most tools have ended by then, and so never cost a look.
        if !attempt.has_started() {
            Delay::new(FIRST_PAUSE).await;
        }
        let mut wait = Wait::new(&attempt.run, Duration::MAX);
        while !attempt.has_started() && wait.for_news_of([clearance.id.as_str()]).await {
            // The caller may only be told that the action was stopped if the tool does not have the
            // commit token and can no longer get it. `close` makes sure of both.
            if let Ok(Some(stopped)) = ask_if_interrupted(attempt, &clearance.id).await
                && !attempt.close()
            {
                return Some(stopped);
            }
        }
        std::future::pending().await
    };
    match left {
        Some(left) => match select(pin!(watch), Delay::new(left)).await {
            Either::Left((stopped, _)) => stopped,
            Either::Right(_) => None,
        },
        None => watch.await,
    }
}

/// The output of an action that has run before, from its stored result.
pub(super) fn replay<T: DeserializeOwned>(
    action: String,
    result: Option<String>,
    edit: Option<StoredCall>,
) -> Result<Output<T>, Stopped> {
    let value = read_result(result.as_deref().unwrap_or("null")).map_err(|error| {
        let why = result.map_or("its result is not stored".into(), |_| {
            format!("its result cannot be read: {error}")
        });
        Stopped::new(StoppedKind::NoResult, &action, why)
    })?;
    Ok(Output { value, action, replayed: true, edited: edit.map(|edit| edit.call()).transpose()? })
}

fn read_result<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    // Two readers are tried. Ours keeps every float exactly, but refuses integers beyond 64 bits,
    // which serde_json can read straight into a 128-bit field.
    // Ours also builds every value, which can take a hundred times the text's memory. So it skips a
    // large result if serde_json keeps floats exactly too, as it does with the feature `schemas`.
    let needs_ours = !cfg!(feature = "schemas") || text.len() <= 1 << 20;
    let exact = needs_ours.then(|| serde_json::from_value(json::read(text).ok()?).ok()).flatten();
    exact.map_or_else(|| serde_json::from_str(text), Ok)
}
