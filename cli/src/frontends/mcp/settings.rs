//! What one relay works with, whether it comes from the options of `harness mcp` or from a team's server.

use std::time::Duration;

use agent_boundary::gateway::Principal;

/// The defaults of `--wait` and `--grace`, in seconds.
pub(crate) const WAIT: u32 = 50;
pub(crate) const GRACE: u32 = 30;

/// [`ProxyOptions`](super::options::ProxyOptions) explains the fields that it has too.
pub(crate) struct Settings {
    pub wait: Duration,
    pub grace: Duration,
    pub read_only: bool,
    pub dry_run: bool,
    pub trust_annotations: bool,
    pub max_result: Option<u32>,
    pub principal: Principal,
    pub run: String,
    /// Says whose calls to which server these are, so that a later relay finds its pending and unknown ones again.
    pub scope: String,
    /// Says which server this is, for the pins of its tools.
    pub server: String,
    /// Whether either side is reached over HTTP.
    pub uses_http: bool,
    /// `None` for a proxy on its client's machine.
    pub team: Option<Team>,
}

/// What differs for a client of a team's server.
pub(crate) struct Team {
    /// The name under which the journal has the client's token.
    pub agent: String,
    /// The page on which calls are answered.
    pub inbox: String,
    /// Whether unrelated work goes through this relay, as that of stateless clients which name no run does.
    pub is_shared: bool,
}

impl Settings {
    pub(super) fn is_shared(&self) -> bool {
        self.team.as_ref().is_some_and(|team| team.is_shared)
    }
}
