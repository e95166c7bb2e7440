//! One event as a request of Standard Webhooks (standardwebhooks.com).

use std::time::SystemTime;

use agent_boundary::gateway::Entry;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use sha2::Sha256;

use super::queue::Queued;
use crate::frontends::serve::http::config::Webhook;
use crate::frontends::serve::http::server::Server;
use crate::support::output::time;

/// With longer arguments a body could pass the 20 KB that the standard advises.
const MAX_ARGUMENT_BYTES: usize = 12_000;
const MAX_TOOL_CHARACTERS: usize = 200;

pub(super) fn request(
    server: &Server,
    webhook: &Webhook,
    event: &Queued,
    entry: Option<Entry>,
) -> RequestBuilder {
    let body = body(server, event, entry.as_ref()).to_string();
    // A receipt's number alone would repeat in another journal that sends to the same receiver.
    let id = format!("msg_{}_{}", event.action, event.seq);
    let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let sign = |key: &Vec<u8>| {
        let signed = Hmac::<Sha256>::new_from_slice(key)
            .ok()?
            .chain_update(format!("{id}.{timestamp}.{body}"));
        Some(format!("v1,{}", BASE64_STANDARD.encode(signed.finalize().into_bytes())))
    };
    let signatures =
        Vec::from_iter(webhook.secret.iter().flat_map(|keys| &keys.0).filter_map(sign));
    let request = server.client.post(webhook.url.0.clone());
    request
        .header("webhook-signature", signatures.join(" "))
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .body(body)
}

/// No reason is sent, since a rule's or a person's words may quote a secret.
fn body(server: &Server, event: &Queued, entry: Option<&Entry>) -> Value {
    let Queued { action, run, tenant, tool, actor, rule, seq, .. } = event;
    let args =
        entry.map(Entry::redacted_args).filter(|args| args.to_string().len() <= MAX_ARGUMENT_BYTES);
    json!({
        "type": format!("action.{}", json!(event.event).as_str().unwrap_or_default()),
        "timestamp": time(event.at),
        "data": {
            "action": action, "run": run, "tenant": tenant, "link": server.link(Some(action)), "seq": seq,
            "tool": tool.as_ref().map(|tool| format!("{tool:.MAX_TOOL_CHARACTERS$}")), "by": actor, "rule": rule,
            "state": entry.map(Entry::state), "principal": entry.map(Entry::requester),
            "agent": entry.and_then(Entry::agent), "args": args,
        },
    })
}
