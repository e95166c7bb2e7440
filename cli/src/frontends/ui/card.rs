//! Actions and receipts as the page shows them. A card is the full view of one action.
//!
//! Hidden characters are spelled out in all text that a model or a user could have written.

use agent_boundary::gateway::{Entry, Grant, Origin, Receipt};
use agent_boundary::harness::visible;
use serde_json::{Value, json};

use super::diff;
use super::hidden_characters::marked;
use crate::support::approver::display::grant_json;
use crate::support::output::{escaped, gist, short_first};
use crate::support::tenants;

/// An action's row in the inbox.
pub(super) fn heading(entry: &Entry) -> Value {
    let json = json!({
        "id": entry.id(), "revision": entry.revision(), "state": entry.state(),
        "tool": visible(entry.call().name()), "gist": gist(entry.call().args()),
        "run": run_title(entry.tenant(), entry.run()), "at": entry.requested_at(),
    });
    tenants::with_key(json, entry.tenant())
}

/// A run's name as the page shows it, with its tenant if it has one.
pub(super) fn run_title(tenant: &str, run: &str) -> String {
    visible(run) + &tenants::suffix(tenant)
}

/// A grant's row. `for_tenant` is the text that follows what it covers.
pub(super) fn grant(grant: &Grant) -> Value {
    let mut json = grant_json(grant);
    if let Some(fields) = json.as_object_mut() {
        fields.insert("for_tenant".into(), tenants::suffix(grant.tenant()).into());
    }
    json
}

/// An action's card: everything that a person needs in order to answer.
pub(super) fn whole(entry: &Entry) -> Value {
    let call = entry.call();
    let asks = entry.asks();
    let argument = |(name, value): (&String, &Value)| {
        let text = value.as_str().map_or_else(|| format!("{value:#}"), Into::into);
        json!({"name": visible(name), "value": marked(&text), "is_text": value.is_string(), "lines": text.lines().count()})
    };
    let editable: Vec<_> =
        format!("{:#}", call.args()).lines().map(|line| escaped(line.into())).collect();
    json!({
        "heading": heading(entry), "digest": entry.digest(), "scope": visible(entry.scope()), "requester": visible(entry.requester()),
        "cwd": call.cwd().map(|cwd| visible(&cwd.to_string_lossy())), "reason": visible(entry.reason()),
        "asks": asks.iter().map(|ask| [visible(ask.rule()), visible(ask.reason())]).collect::<Vec<_>>(),
        "origins": entry.origins().iter().map(origin).collect::<Value>(),
        "links": entry.links().iter().map(|(link, to)| [visible(link), visible(to)]).collect::<Vec<_>>(),
        "arguments": short_first(call.args()).map(argument).collect::<Value>(),
        "editable": editable.join("\n"), "grantable": entry.grantable(), "diff": diff::of(call),
    })
}

/// Where a value came from. The page highlights the second of the excerpt's three parts.
fn origin(origin: &Origin) -> Value {
    json!({
        "argument": visible(&origin.argument), "value": marked(&origin.value),
        "call": origin.call.as_deref().map(visible), "action": origin.action,
        "excerpt": origin.excerpt_in_parts().map(|parts| parts.map(marked)),
    })
}

/// A receipt in a run's timeline.
pub(super) fn receipt(receipt: &Receipt) -> Value {
    let text = |text: &Option<String>| text.as_deref().map(visible);
    json!({
        "seq": receipt.seq, "at": receipt.at, "event": receipt.event, "action": receipt.action,
        "tool": text(&receipt.tool), "actor": text(&receipt.actor), "rule": text(&receipt.rule),
        "reason": visible(&receipt.reason), "gist": receipt.args.as_ref().map(gist),
        "observed": receipt.observed,
    })
}
