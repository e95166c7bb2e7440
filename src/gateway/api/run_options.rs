//! The settings with which a run is opened.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Which other calls must wait while a call waits for a person's approval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Barrier {
    /// Every write waits, in the run, in its parent runs, and in all their child runs.
    #[default]
    RunWide,
    /// No other call waits.
    PerAction,
}

/// A run's name and settings. Where the defaults will do, pass a plain name instead.
///
/// # Examples
///
/// ```
/// use agent_boundary::gateway::{Gateway, Journal, RunOptions};
/// use agent_boundary::harness::{Boundary, Call};
///
/// let gateway = Gateway::new(Boundary::new(), Journal::memory());
/// let run = gateway.open(RunOptions::new("ticket-7").max_calls(1), "support-bot").wait()?;
/// let send = |text| run.run(Call::parse("send", text), |_| Ok::<_, String>(()));
///
/// assert!(send(r#"{"to": "ada"}"#).is_ok());
/// assert_eq!(send(r#"{"to": "bob"}"#).unwrap_err().rule(), Some("limits.calls"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct RunOptions {
    pub(crate) name: String,
    pub(crate) tenant: Option<String>,
    pub(crate) scope: String,
    pub(crate) agent: Option<String>,
    pub(crate) barrier: Barrier,
    pub(crate) read_only: bool,
    pub(crate) limits: Limits,
    pub(crate) timeout: Option<Duration>,
}

impl RunOptions {
    /// The defaults, for a run of this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            tenant: None,
            scope: String::new(),
            agent: None,
            barrier: Barrier::default(),
            read_only: false,
            limits: Limits::default(),
            timeout: None,
        }
    }

    /// Puts the run in a tenant, such as one for each customer. Each tenant has its own run names,
    /// business keys, budgets, grants, inbox and pause. A child run has its parent's tenant.
    ///
    /// Take the name from the host's own records, and never from a model. `docs/tenants.md` has more.
    #[must_use]
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Puts the run in a scope, such as one per project. Equal calls that wait in one scope are one
    /// request, even across runs. Runs that name no scope share one, and a child run has its parent's.
    #[must_use]
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self { scope: scope.into(), ..self }
    }

    /// Binds the run to the token with which a server's client opens it. A child run has its parent's.
    #[doc(hidden)]
    #[must_use]
    pub fn agent(self, token: impl Into<String>) -> Self {
        Self { agent: Some(token.into()), ..self }
    }

    /// Sets which other calls wait while one call waits for approval. A child run has its parent's.
    #[must_use]
    pub fn barrier(self, barrier: Barrier) -> Self {
        Self { barrier, ..self }
    }

    #[cfg(feature = "agent")]
    pub(crate) fn limits_cost(&self) -> bool {
        self.limits.cost.is_some()
    }

    /// Denies every write, also in child runs. Opening the run again without this does not undo it.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Limits the calls of the run and its child runs together. Replays, retries and refused calls
    /// do not count.
    #[must_use]
    pub fn max_calls(self, calls: u64) -> Self {
        Self { limits: Limits { calls: Some(calls), ..self.limits }, ..self }
    }

    /// Limits the model's turns in the run and its child runs together. The gateway does not see the
    /// model, so the host must report each turn with [`Run::reserve`](crate::gateway::Run::reserve).
    /// If this is called twice, the lower limit applies.
    #[must_use]
    pub fn max_steps(self, steps: u64) -> Self {
        let steps = self.limits.steps.map_or(steps, |earlier| earlier.min(steps));
        Self { limits: Limits { steps: Some(steps), ..self.limits }, ..self }
    }

    /// Limits the tokens of the turns that the host reports, as for [`max_steps`](Self::max_steps).
    #[must_use]
    pub fn max_tokens(self, tokens: u64) -> Self {
        Self { limits: Limits { tokens: Some(tokens), ..self.limits }, ..self }
    }

    /// Limits the cost of the turns that the host reports. A limit of NaN allows no turn at all.
    #[must_use]
    pub fn max_cost(self, cost: f64) -> Self {
        let cost = if cost.is_nan() { -1.0 } else { cost.clamp(-1.0, 1e300) };
        Self { limits: Limits { cost: Some(cost), ..self.limits }, ..self }
    }

    /// Limits how long the run and its child runs may go on, counted from when it was first opened.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

impl From<&str> for RunOptions {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for RunOptions {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// The most that a run and its child runs may use. The field names are a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    pub steps: Option<u64>,
    pub calls: Option<u64>,
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
}

impl Limits {
    /// These limits, with the `earlier` value for each one that is not set.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            steps: self.steps.or(earlier.steps),
            calls: self.calls.or(earlier.calls),
            tokens: self.tokens.or(earlier.tokens),
            cost: self.cost.or(earlier.cost),
        }
    }
}
