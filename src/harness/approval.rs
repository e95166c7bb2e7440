//! The host's side of an ask: approval flags, and approvers that answer on the spot.

use std::future::Future;
use std::sync::Arc;

use futures::future::{FutureExt, ready};

use super::boundary::{Answer, Boundary, Call, Ruling};

/// The handle through which a person's answers arrive. Keep it out of every tool's reach.
///
/// An answer covers one exact call: the same tool, arguments and folder. The latest answer stands.
#[derive(Clone, Debug)]
pub struct Approvals {
    boundary: Boundary,
}

impl Approvals {
    /// Lets this call past an ask, once, however often it is approved before then. A deny stands.
    pub fn approve(&self, call: &Call) {
        self.record(call, Answer::Approve);
    }

    /// Refuses this call from now on, without asking anyone again. The model reads the reason.
    pub fn reject(&self, call: &Call, reason: impl Into<String>) {
        self.record(call, Answer::Reject(reason.into()));
    }

    fn record(&self, call: &Call, answer: Answer) {
        // Answers are looked up by the resolved call, so `a.txt` and `./a.txt` share theirs.
        // One that is resolved already is what a person saw, wherever its path leads by now.
        let resolved =
            if call.resolved { call.clone() } else { self.boundary.evaluate(call.clone()).call };
        self.boundary.memory().answers.insert(resolved.intent, answer);
    }
}

impl Boundary {
    /// The handle for approving and rejecting calls. Take it after adding the rules.
    pub fn approvals(&self) -> Approvals {
        Approvals { boundary: self.clone() }
    }

    /// Asks `approver` whenever a call needs an approval and has no answer yet.
    ///
    /// It runs on the caller's thread, under `run_async` too. If it panics, the call is denied.
    /// After a yes, the rules are evaluated again.
    #[must_use]
    pub fn approver(self, approver: impl Fn(&Ruling) -> Answer + Send + Sync + 'static) -> Self {
        self.async_approver(move |ruling| ready(approver(&ruling)))
    }

    /// [`approver`](Self::approver) for an answer that is awaited. It needs `run_async`: the sync
    /// wrapper refuses a call whose answer is not ready at once.
    #[must_use]
    pub fn async_approver<F, Pending>(mut self, approver: F) -> Self
    where
        F: Fn(Ruling) -> Pending + Send + Sync + 'static,
        Pending: Future<Output = Answer> + Send + 'static,
    {
        self.approver = Some(Arc::new(move |ruling| approver(ruling).boxed()));
        self
    }
}
