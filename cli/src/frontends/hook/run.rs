//! A conversation's run: in the journal, or on the server that `--server` names.
//!
//! With a server there are two policies. The project's own is judged here, where its files are, and that
//! verdict goes along with each call. The server adds its own rules, and keeps the journal.

use agent_boundary::gateway::{ErrorKind, Gateway, Handover, Principal, Request, Run, StoppedKind};
use agent_boundary::harness::Call;
use agent_boundary::policy::Policy;
use agent_boundary::support::labels::{CLIENT_RULE_PREFIX, TENANT_FACT};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::hosts::{self, Host};
use super::server::{Hello, Server};
use super::{conversation, responses::Response};
use crate::support::provenance_use::ProvenanceUse;
use crate::support::{Failure, GlobalOptions, gateways};

/// What keeps the runs.
pub(super) enum Keeper {
    Journal(Gateway),
    Server(Box<Server>),
}

/// The run of one conversation. It is opened when it is first used.
pub(super) struct ConversationRun<'a> {
    pub keeper: Keeper,
    pub host: Host,
    pub conversation: &'a str,
    pub principal: Principal,
    pub policy: &'a Policy,
    pub global: &'a GlobalOptions,
}

/// What has become of a call. Without `stopped`, it is handed to the host.
#[derive(Default, Deserialize)]
pub(super) struct Decision {
    #[serde(default)]
    pub action: String,
    /// What the host must put to its user first.
    pub ask: Option<Ask>,
    pub stopped: Option<Stop>,
    /// Whether the server's policy only observes.
    #[serde(skip)]
    pub server_observes: bool,
}

#[derive(Deserialize)]
pub(super) struct Ask {
    pub rule: String,
    pub reason: String,
}

#[derive(Deserialize)]
pub(super) struct Stop {
    pub kind: String,
    pub action: Option<String>,
    pub rule: Option<String>,
    pub text: String,
}

/// The name that a rule has in the project's own policy. `None` for a rule of the server's.
pub(super) fn own_rule<'a>(rule: &'a str, keeper: &Keeper) -> Option<&'a str> {
    match keeper {
        Keeper::Journal(_) => Some(rule),
        Keeper::Server(_) => rule.strip_prefix(CLIENT_RULE_PREFIX),
    }
}

/// What the policy that keeps the runs does with their history.
pub(super) fn provenance_use(server: Option<&Server>, policy: &Policy) -> ProvenanceUse {
    let own = ProvenanceUse::of(policy);
    let Some(Server { hello: Hello { provenance, .. }, .. }) = server else { return own };
    ProvenanceUse { labels: &own.labels | &provenance.labels, ..*provenance }
}

impl ConversationRun<'_> {
    pub(super) fn name(&self) -> String {
        self.host.run_name(self.conversation)
    }

    pub(super) fn is_on_server(&self) -> bool {
        matches!(self.keeper, Keeper::Server(_))
    }

    /// Decides a call, and uses up its approval. `call_id` is the host's id for it.
    pub(super) fn release(
        &self,
        call: Call,
        call_id: Option<&str>,
        can_ask: bool,
    ) -> Result<Decision, Failure> {
        let gateway = match &self.keeper {
            Keeper::Journal(gateway) => gateway,
            Keeper::Server(server) => {
                let reply = server
                    .remote
                    .send("release", self.about_call(server, &call, json!({"can_ask": can_ask})))?;
                let server_observes = reply.warning.is_some();
                let decision: Decision = reply.into_result()?;
                return match decision.stopped.is_none() && decision.action.is_empty() {
                    true => Err(Failure::Input("the server's reply has no decision".into())),
                    false => Ok(Decision { server_observes, ..decision }),
                };
            }
        };
        // An MCP tool may be guarded by the proxy too. Marking its call lets one approval count for both.
        let request = match hosts::server_tool_names(call.name()) {
            Some(names) => Request::new(call).relayed_to(call_id, names),
            None => Request::new(call),
        };
        match self.open(gateway)?.release_action(request, can_ask).wait() {
            Ok((action, Handover::Released)) => Ok(Decision { action, ..Decision::default() }),
            Ok((action, Handover::Delegated(ask))) => {
                let ask = Some(Ask { rule: ask.rule().into(), reason: ask.reason().into() });
                Ok(Decision { action, ask, ..Decision::default() })
            }
            Ok((_, other)) => Err(Failure::Input(format!("it cannot be handed over as {other:?}"))),
            Err(stopped) => {
                let stop = Stop {
                    kind: kind_name(stopped.kind()),
                    action: stopped.action().map(Into::into),
                    rule: stopped.rule().map(Into::into),
                    text: stopped.to_string(),
                };
                Ok(Decision { stopped: Some(stop), ..Decision::default() })
            }
        }
    }

    /// Whether the run has been opened before.
    pub(super) fn exists(&self) -> Result<bool, Failure> {
        match &self.keeper {
            Keeper::Journal(gateway) => match gateway.status(&self.name()).wait() {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
                status => Ok(status.map(|_| true)?),
            },
            // No receipt has such a number, so the page is empty.
            Keeper::Server(server) => match server
                .remote
                .send::<IgnoredAny>("receipts", self.about(server, json!({"after": 1u64 << 53})))?
            {
                reply if reply.error.as_ref().is_some_and(|error| error.kind == "not_found") => {
                    Ok(false)
                }
                reply => reply.into_result().map(|_| true),
            },
        }
    }

    /// Opens the run, and gives it these labels.
    pub(super) fn label(&self, labels: &[&str]) -> Result<(), Failure> {
        match &self.keeper {
            Keeper::Journal(gateway) if labels.is_empty() => self.open(gateway).map(drop),
            Keeper::Journal(gateway) => {
                Ok(self.open(gateway)?.label(labels.iter().copied()).wait()?)
            }
            Keeper::Server(server) => {
                tell(server, "report", self.about(server, json!({"labels": labels})))
            }
        }
    }

    /// Reports the person's words, or text that `is_pasted` from elsewhere.
    pub(super) fn said(&self, text: &str, is_pasted: bool) -> Result<(), Failure> {
        match &self.keeper {
            Keeper::Journal(gateway) if is_pasted => Ok(self.open(gateway)?.pasted(text).wait()?),
            Keeper::Journal(gateway) => Ok(self.open(gateway)?.said(text).wait()?),
            Keeper::Server(server) => tell(
                server,
                "said",
                self.about(server, json!({"text": text, "untrusted": is_pasted})),
            ),
        }
    }

    /// Reports what the host has shown its model for this call.
    pub(super) fn report_output(
        &self,
        call: Call,
        Response { output, is_mcp }: Response,
    ) -> Result<(), Failure> {
        match &self.keeper {
            Keeper::Journal(gateway) => {
                let gateway = if is_mcp {
                    gateways::reading_mcp_replies(gateway.clone())
                } else {
                    gateway.clone()
                };
                Ok(self
                    .open(&gateway)?
                    .report_output(call, output.as_ref().map_err(String::as_str))
                    .wait()?)
            }
            Keeper::Server(server) => {
                let keys = json!({"result": output.as_ref().ok(), "error": output.as_ref().err(), "is_mcp": is_mcp});
                tell(server, "report", self.about_call(server, &call, keys))
            }
        }
    }

    /// Reports that the person said yes at the host's own prompt. Only `harness suggest` reads that, and it
    /// does not work through a server.
    pub(super) fn accepted_at_host(&self, action: &str) -> Result<(), Failure> {
        match &self.keeper {
            Keeper::Journal(gateway) => Ok(self.open(gateway)?.accepted_at_host(action).wait()?),
            Keeper::Server(_) => Ok(()),
        }
    }

    /// Call this when the process is about to exit.
    pub(super) fn leave(self) {
        if let Keeper::Journal(gateway) = self.keeper {
            self.global.skip_closing_journal(gateway);
        }
    }

    fn open(&self, gateway: &Gateway) -> Result<Run, Failure> {
        let options = conversation::run_options(self.host, self.conversation, self.policy);
        Ok(gateway.open(options, &self.principal).wait()?)
    }

    /// Whom the server takes the calls to be for. Without `--principal` and `--role`, that is the token's holder.
    fn principal_on<'a>(&'a self, server: &'a Server) -> &'a Principal {
        if self.principal == Principal::new("agent") {
            &server.hello.token.principal
        } else {
            &self.principal
        }
    }

    /// A request with these keys, about this run.
    fn about(&self, server: &Server, mut keys: Value) -> Value {
        let (scope, principal) = (conversation::scope(self.host), self.principal_on(server));
        let run = json!({"name": self.name(), "scope": scope, "barrier": "per-action", "principal": principal});
        keys.as_object_mut().map(|fields| fields.insert("run".into(), run));
        keys
    }

    /// The same with a call, and with what the project's own policy says about it. That policy's rules see the
    /// same principal and tenant as the server's.
    fn about_call(&self, server: &Server, call: &Call, mut keys: Value) -> Value {
        let tenant = server.hello.token.tenant.as_deref().unwrap_or(self.global.tenant_name());
        let judged = call.clone().with_fact("principal", json!(self.principal_on(server)));
        let verdict = self.policy.verdict_for_server(&judged.with_fact(TENANT_FACT, tenant));
        let call = json!({"name": call.name(), "args": call.args(), "cwd": call.cwd()});
        if let Some(fields) = keys.as_object_mut() {
            fields.extend([("call".into(), call), ("verdict".into(), verdict)]);
        }
        self.about(server, keys)
    }
}

fn tell(server: &Server, op: &str, request: Value) -> Result<(), Failure> {
    server.remote.request::<IgnoredAny>(op, request).map(drop)
}

/// The kind as the protocol spells it.
fn kind_name(kind: StoppedKind) -> String {
    json!(kind).as_str().unwrap_or_default().into()
}
