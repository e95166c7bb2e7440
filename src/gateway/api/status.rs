//! Where a run stands.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Principal, Usage};
use crate::harness::visible;

/// A run as the journal had it when it was read.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "agent"), allow(dead_code))]
#[non_exhaustive]
pub struct Status {
    /// The run's name.
    pub run: String,
    /// The run's [tenant](crate::gateway::RunOptions::tenant). It is empty if the run names none.
    pub tenant: String,
    /// The user that the run acts for.
    pub principal: Principal,
    /// The run's [scope](crate::gateway::RunOptions::scope).
    pub scope: String,
    /// The name of the token with which a server's client opened the run.
    #[doc(hidden)]
    pub agent: Option<String>,
    /// Whether the run is running, waiting or over.
    pub progress: Progress,
    /// What the run and its child runs have used.
    pub used: Usage,
    /// Whether resuming the run would get further: the answer that it waited for has come, or the
    /// process that drove it is gone.
    pub is_ready: bool,
    /// What the program that began the run stored, so that another process can resume it.
    #[doc(hidden)]
    pub setup: Value,
    /// This and the next two are what is left of the tightest limit, in this run or one above it.
    pub(crate) tokens_left: Option<u64>,
    pub(crate) cost_left: Option<f64>,
    pub(crate) time_left: Option<Duration>,
    pub(crate) has_step_limit: bool,
}

/// Whether a run is running, waiting or over. `Done` and `Stopped` are final.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Progress {
    /// No supervised loop drives the run, so the journal cannot know whether it is still in use.
    Open,
    /// A living process drives the run.
    Running,
    /// The process that drove the run is gone. The run can be resumed.
    Interrupted,
    /// The run waits for a person.
    Pending {
        /// The ids of the actions that wait.
        actions: Vec<String>,
    },
    /// The model could not be asked, or a tool's server has ended. The run can be resumed.
    Failed {
        /// What went wrong.
        reason: String,
    },
    /// The model has given its final answer. That says nothing about what it really did.
    Done {
        /// The model's final answer.
        answer: String,
    },
    /// A limit, a budget, a loop check or a person ended the run.
    Stopped {
        /// What ended the run, such as `limits.steps`, `loops.cycle` or `cancelled`.
        rule: String,
        /// The explanation, for a person.
        reason: String,
    },
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&visible(&match self {
            Self::Open => "open".into(),
            Self::Running => "running".into(),
            Self::Interrupted => "interrupted: the process that ran it is gone".into(),
            Self::Pending { actions } => format!("pending: {}", actions.join(", ")),
            Self::Failed { reason } => format!("failed: {reason}"),
            Self::Done { .. } => "done".into(),
            Self::Stopped { rule, reason } => format!("stopped by `{rule}`: {reason}"),
        }))
    }
}
