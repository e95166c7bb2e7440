//! The server that a hook calls, and whether it can serve that hook.

use std::collections::BTreeSet;

use agent_boundary::gateway::Principal;
use serde::Deserialize;
use serde_json::json;

use super::hosts::Host;
use crate::support::provenance_use::ProvenanceUse;
use crate::support::remote::Remote;
use crate::support::tokens::Kind;
use crate::support::{Failure, GlobalOptions};

/// A server, with what it has said about the hook's token and about its own policy.
pub(super) struct Server {
    pub remote: Remote,
    pub hello: Hello,
}

#[derive(Deserialize)]
pub(super) struct Hello {
    pub token: Holder,
    pub provenance: ProvenanceUse,
    hooks: ForHooks,
}

#[derive(Deserialize)]
pub(super) struct Holder {
    #[serde(flatten)]
    pub principal: Principal,
    #[serde(rename = "as")]
    kind: Kind,
    pub tenant: Option<String>,
}

#[derive(Deserialize)]
struct ForHooks {
    /// The hosts whose tools the server's policy describes.
    hosts: BTreeSet<String>,
    /// Why the server refuses every call of a hook, if it does.
    problem: Option<String>,
}

impl Server {
    /// Greets the server that `--server` names, if it names one.
    pub(super) fn greet(global: &GlobalOptions) -> Result<Option<Box<Self>>, Failure> {
        let greet = |remote: Remote| {
            Ok(Box::new(Self { hello: remote.request("hello", json!({"version": 1}))?, remote }))
        };
        global.server()?.map(greet).transpose()
    }

    /// Fails if every call of this host's hook would be stopped. Otherwise returns the token's name.
    pub(super) fn check_for(&self, host: Host) -> Result<&str, Failure> {
        let Hello { token, hooks, .. } = &self.hello;
        let problem = if token.kind != Kind::Agent {
            "a hook needs an agent's token, and this one is a person's".into()
        } else if let Some(problem) = &hooks.problem {
            problem.clone()
        } else if !hooks.hosts.contains(host.name()) {
            format!(
                "the server's policy does not describe this host's tools; add \"{}\" to its `presets`",
                host.name()
            )
        } else {
            return Ok(&token.principal.name);
        };
        Err(Failure::Input(problem))
    }
}
