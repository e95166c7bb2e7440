//! What a hook has judged on its own machine, and how a server's policy applies that.
//!
//! A server cannot look at its clients' files. So the hook judges paths and shell lines under the project's
//! own policy, and sends the verdict with the call, as a fact. A verdict can only add objections.

use serde::{Deserialize, Serialize};

use super::evaluation::Evaluation;
use crate::harness::boundary::{About, Rewrite};
use crate::harness::{Call, Decision, Refused};
use crate::policy::rules::{Compiled, Match};
use crate::support::labels::{CLIENT_FACT, CLIENT_RULE_PREFIX};
use crate::support::masks::Mask;

/// The field names are part of the server's protocol, and are stored for a replay.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClientVerdict {
    pub objections: Vec<ClientObjection>,
    pub resolved: Vec<ResolvedArgument>,
    /// These three are what the client's policy has for the tool, under the keys of the same names.
    pub labels: Vec<String>,
    pub masks: Vec<Mask>,
    pub secret: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientObjection {
    pub rule: String,
    pub reason: String,
    /// Whether it is a denial, and not an ask.
    pub denies: bool,
    pub observed: bool,
    pub about: Vec<About>,
    /// See `Objection::leads`.
    pub leads: bool,
}

/// A path or a URL in its checked form.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResolvedArgument {
    pub pointer: String,
    pub sent: String,
    pub text: String,
    pub link_target: Option<String>,
}

impl Compiled {
    /// The verdict that came with this call. `None` if none did, or if this is no server's policy.
    pub(crate) fn client_verdict(
        &self,
        call: &Call,
    ) -> Option<Result<ClientVerdict, serde_json::Error>> {
        call.facts.get(CLIENT_FACT).filter(|_| self.is_on_server).map(ClientVerdict::deserialize)
    }
}

impl Evaluation<'_> {
    /// Adds the objections and the resolved paths of the call's client.
    pub(super) fn apply_client_verdict(&mut self, call: &Call, rewrites: &mut Vec<Rewrite>) {
        let verdict = match self.policy.client_verdict(call) {
            None => return,
            Some(Ok(verdict)) => verdict,
            Some(Err(error)) => {
                let why = format!("the client's verdict cannot be read: {error}");
                return self.note(Match::new("arguments", Decision::Deny, why));
            }
        };
        for ClientObjection { rule, reason, denies, observed, about, leads } in verdict.objections {
            let decision = if denies { Decision::Deny } else { Decision::Ask };
            self.note(Match {
                about,
                leads,
                is_observed: observed,
                // The server's mode must not lift what the client enforces.
                is_never_observed: true,
                ..Match::new(&format!("{CLIENT_RULE_PREFIX}{rule}"), decision, reason)
            });
        }
        for ResolvedArgument { pointer, sent, text, link_target } in verdict.resolved {
            // The call may be an approver's edit, whose other path must stay as it is.
            if call.args().pointer(&pointer).is_some_and(|now| *now == sent || *now == text) {
                rewrites.push(Rewrite { pointer, text, link_target });
            }
        }
    }

    /// Stands in for judging an argument that only means something on the caller's machine.
    pub(super) fn leave_to_client(call: &Call, argument: &str) -> Result<(), Refused> {
        match call.facts.contains_key(CLIENT_FACT) {
            true => Ok(()),
            false => Err(Refused(format!(
                "argument `{argument}` is about the caller's own files, which a server cannot judge; \
                 send this call through `harness hook --server`"
            ))),
        }
    }
}
