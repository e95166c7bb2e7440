//! A worker's and the person's side of the HTTP protocol, as docs/server.md describes it.

use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use agent_boundary::gateway::{Finding, StoppedKind};
use serde_json::{Value, json};

use crate::Config;
use crate::person::{self, Inbox};
use crate::tickets::{TENANTS, run_name, tenant_name};
use crate::worker::{self, Payment, Sent, pause};

struct Client {
    http: ureq::Agent,
    addresses: Vec<String>,
    authorization: String,
}

pub fn run_worker(config: &Config, number: u64) -> ExitCode {
    let client = &Client::new(config, "agent");
    worker::work(config, number, |_| move |payment: &Payment| client.send(payment))
}

pub fn run_person(config: &Config) -> ! {
    person::run(
        config,
        &Vec::from_iter(
            (0..TENANTS).map(|tenant| Client::new(config, &format!("person-{tenant}"))),
        ),
    )
}

impl Client {
    fn new(config: &Config, holder: &str) -> Self {
        let read = |name: &str| fs::read_to_string(config.folder.join(name)).unwrap();
        let http = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections_per_host(8);
        Self {
            http: http
                .max_idle_connections(16)
                .timeout_global(Some(Duration::from_secs(60)))
                .build()
                .into(),
            addresses: read("servers").split(' ').map(Into::into).collect(),
            authorization: format!("Bearer {}", read(&format!("token-of-{holder}"))),
        }
    }

    /// Sends a request to either server. `None` if the reply was lost, or the journal is unavailable.
    fn post(&self, op: &str, body: &Value) -> Option<Value> {
        let url = format!("http://{}/v1/{op}", fastrand::choice(&self.addresses)?);
        let mut response = self
            .http
            .post(url)
            .header("authorization", &self.authorization)
            .send(body.to_string())
            .ok()?;
        let reply: Value =
            serde_json::from_str(&response.body_mut().read_to_string().ok()?).unwrap();
        assert!([200, 409, 503].contains(&response.status().as_u16()), "{op} {body}: {reply}");
        Some(reply).filter(|_| response.status() != 503)
    }

    /// A request that names its attempt can be sent again until it gets through.
    fn insist(&self, op: &str, body: &Value) -> Value {
        loop {
            match self.post(op, body) {
                Some(reply) => return reply["ok"].clone(),
                None => pause(),
            }
        }
    }

    fn send(&self, payment: &Payment) -> Sent {
        let (call, batch) = (payment.call(), payment.batch);
        let run = json!({"name": run_name(batch), "tenant": tenant_name(batch % TENANTS)});
        let request =
            json!({"run": run, "call": {"name": call.name(), "args": call.args(), "fenced": true}});
        let Some(reply) = self.post("call", &request) else {
            return Sent::Open("Unavailable".into(), None);
        };
        let ending =
            reply.get("go").map_or_else(|| reply["ok"].clone(), |go| self.run_tool(payment, go));
        let Some(stopped) = ending.get("stopped") else {
            return Sent::Paid(ending["result"].as_u64().unwrap());
        };
        let kind = KINDS.into_iter().find(|kind| json!(kind) == stopped["kind"]).unwrap();
        if kind == StoppedKind::Unknown {
            self.reconcile(payment, &stopped["action"]);
        }
        match kind {
            StoppedKind::Denied | StoppedKind::Rejected | StoppedKind::Cancelled => {
                Sent::Refused(format!("{kind:?}"))
            }
            _ => Sent::Open(format!("{kind:?}"), stopped["action"].as_str().map(Into::into)),
        }
    }

    /// Returns the call's last reply.
    fn run_tool(&self, payment: &Payment, go: &Value) -> Value {
        let (action, mut names) = (
            go["action"].as_str().unwrap(),
            json!({"action": go["action"], "attempt": go["attempt"]}),
        );
        payment.prepare(action, go["key"].as_str().unwrap(), || {
            self.post("renew", &names);
            pause();
        });
        let token = self.insist("commit", &names);
        if token != json!({}) {
            // The token may have been given in a reply that was lost.
            names["started"] = false.into();
            self.insist("abandon", &names);
            return token;
        }
        names["result"] = payment.take_effect(action).into();
        self.insist("finish", &names)
    }

    fn reconcile(&self, payment: &Payment, action: &Value) {
        let Some(entry) = self.post("find", &json!({"action": action})) else { return };
        let (finding, result) = match payment.receiver.look_up(payment.ticket) {
            Finding::Committed(result) => ("committed", result),
            Finding::Absent => ("absent", None),
            _ => return,
        };
        self.post("reconcile", &json!({"action": action, "revision": entry["ok"]["revision"], "finding": finding, "result": result}));
    }
}

/// Any other kind is a fault of the servers.
const KINDS: [StoppedKind; 9] = [
    StoppedKind::Denied,
    StoppedKind::Rejected,
    StoppedKind::Cancelled,
    StoppedKind::Pending,
    StoppedKind::Held,
    StoppedKind::Running,
    StoppedKind::Unknown,
    StoppedKind::Unavailable,
    StoppedKind::Unrecorded,
];

impl Inbox for Client {
    fn pending(&self) -> Vec<(String, u64)> {
        let reply = self.post("pending", &json!({})).unwrap_or_default();
        let pending = reply["ok"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|entry| entry["state"] == "pending");
        pending
            .map(|entry| {
                (entry["id"].as_str().unwrap().into(), entry["args"]["order"].as_u64().unwrap())
            })
            .collect()
    }

    fn answer(&self, verb: &str, action: &str) -> bool {
        self.post(verb, &json!({"action": action})).is_some_and(|reply| reply.get("ok").is_some())
    }

    fn cancel(&self, run: &str) -> Option<Vec<String>> {
        let reply = self.post("cancel", &json!({"run": {"name": run}}))?;
        Some(
            reply["ok"]
                .as_array()?
                .iter()
                .map(|entry| entry["id"].as_str().unwrap().into())
                .collect(),
        )
    }
}
