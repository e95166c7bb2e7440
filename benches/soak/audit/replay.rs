//! A replay under the rules that decided the calls changes no decision.

use agent_boundary::gateway::replay::{Recording, Replayed, Window};
use agent_boundary::gateway::{Error, Journal};
use agent_boundary::policy::Policy;

use crate::{Config, worker};

/// Returns the number of calls that were decided again.
pub(super) fn check(config: &Config, faults: &mut Vec<String>) -> u64 {
    let recording = Recording::open(config.journal().read_only()).unwrap();
    let ids = recording.settings().keys();
    let rules = || match config.has_servers() {
        true => Policy::load(config.folder.join("harness.toml"))
            .unwrap()
            .gateway(Journal::memory())
            .unwrap(),
        false => worker::gateway(Journal::memory()),
    };
    let gateways = ids.map(|id| (id.clone(), rules())).collect();
    let mut calls = 0;
    let compare = |Replayed { action, was, now, .. }| {
        calls += 1;
        if now.as_ref() != Ok(&was) {
            faults
                .push(format!("action {action} was {was:?}, and is {now:?}: changed by a replay"));
        }
        Ok::<_, Error>(())
    };
    recording.replay(&Window::default(), &gateways, compare).unwrap();
    calls
}
