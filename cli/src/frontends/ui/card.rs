//! Actions and receipts as the page shows them. A card is the full view of one action.
//!
//! Hidden characters are spelled out in all text that a model or a user could have written.

use agent_boundary::gateway::{Entry, Grant, Origin, Principal, Receipt};
use agent_boundary::harness::visible;
use serde_json::{Value, json};

use super::file_write::FileWrite;
use super::hidden_characters::marked;
use crate::support::approver::display::grant_json;
use crate::support::output::{escaped, gist_with_its_end, short_first};
use crate::support::tenants;

/// An action's row in the inbox. Whoever glances at the list must not read a secret argument there.
pub(super) fn heading(entry: &Entry) -> Value {
    heading_at(entry, &entry.revision())
}

fn heading_at(entry: &Entry, revision: &str) -> Value {
    let json = json!({
        "id": entry.id(), "revision": revision, "state": entry.state(),
        "tool": visible(entry.call().name()), "gist": gist_with_its_end(&entry.redacted_args()),
        "run": run_title(entry.tenant(), entry.run()), "run_id": entry.run(), "at": entry.requested_at(),
        "rules": Value::from_iter(entry.asks().iter().map(|ask| visible(ask.rule()))),
    });
    tenants::with_key(json, entry.tenant())
}

/// A card's revision is the action's own. If the card shows a file, a dot and that file's stamp follow. Last
/// comes a `+` for each approval so far, which redraws the card and makes no answer out of date.
pub(super) fn revision(entry: &Entry, write: Option<&FileWrite>) -> String {
    let stamp = write.map(|write| format!(".{}", write.stamp())).unwrap_or_default();
    entry.revision() + &stamp + &"+".repeat(entry.approved_by().len())
}

/// The action's revision and the file's stamp in what [`revision`] returned.
pub(super) fn split_revision(revision: &str) -> (&str, Option<&str>) {
    let revision = revision.trim_end_matches('+');
    revision.split_once('.').map_or((revision, None), |(own, stamp)| (own, Some(stamp)))
}

/// A run's name as the page shows it, with its tenant if it has one.
pub(super) fn run_title(tenant: &str, run: &str) -> String {
    visible(run) + &tenants::suffix(tenant)
}

/// A grant's row. `for_tenant` is the text that follows what it covers.
pub(super) fn grant(grant: &Grant) -> Value {
    let (mut json, (requester, scope)) = (grant_json(grant), grant.holder());
    if let Some(fields) = json.as_object_mut() {
        fields.insert("for_tenant".into(), tenants::suffix(grant.tenant()).into());
        fields.insert("requester".into(), visible(requester).into());
        fields.insert("scope".into(), visible(scope).into());
    }
    json
}

/// An action's card: everything that `person` needs in order to answer. `receipts` tell what has
/// become of an action that is no longer pending.
pub(super) fn whole(
    entry: &Entry,
    write: Option<&FileWrite>,
    person: &Principal,
    receipts: &[Receipt],
) -> Value {
    let call = entry.call();
    let asks = entry.asks();
    let editable: Vec<_> =
        format!("{:#}", call.args()).lines().map(|line| escaped(line.into())).collect();
    let shown = write.map(FileWrite::show).unwrap_or_default();
    json!({
        "heading": heading_at(entry, &revision(entry, write)), "digest": entry.digest(),
        "scope": visible(entry.scope()), "requester": visible(entry.requester()),
        "cwd": call.cwd().map(|cwd| visible(&cwd.to_string_lossy())), "reason": visible(entry.reason()),
        "asks": asks.iter().map(|ask| [visible(ask.rule()), visible(ask.reason())]).collect::<Vec<_>>(),
        "origins": entry.origins().iter().map(origin).collect::<Value>(),
        "links": entry.links().iter().map(|(link, to)| [visible(link), visible(to)]).collect::<Vec<_>>(),
        "arguments": arguments(call.args()), "editable": editable.join("\n"), "is_edited": entry.is_edited(),
        "grantable": entry.grantable(), "diff": shown.diff, "warnings": shown.warnings,
        "expires": entry.expires_at(), "may_not_answer": entry.why_not_by(person).as_deref().map(visible),
        "approvals": entry.approvals_needed(),
        "approved_by": entry.approved_by().iter().map(|name| visible(name)).collect::<Value>(),
        "receipts": receipts.iter().map(receipt).collect::<Value>(),
    })
}

/// The fields of a card that differ for somebody who may only read. They get the arguments as the receipts
/// have them. If that hides anything, they also get none of the texts that may quote it.
pub(super) fn changes_for_viewer(entry: &Entry) -> Value {
    let (redacted, why_not) = (entry.redacted_args(), "you may only view");
    if *redacted == *entry.call().args() {
        return json!({"may_not_answer": why_not});
    }
    let hidden = "Its reason is hidden from a viewer, since it may quote a secret.";
    let asks =
        Value::from_iter(entry.asks().iter().map(|ask| json!([visible(ask.rule()), hidden])));
    json!({
        "may_not_answer": why_not, "arguments": arguments(&redacted), "editable": "", "asks": asks, "reason": "",
        "origins": [], "links": [], "grantable": null,
    })
}

/// Each argument in full, the short ones first.
pub(super) fn arguments(args: &Value) -> Value {
    short_first(args).map(|(name, value)| named_value(name, value)).collect()
}

/// A string is shown as it reads, and any other value as indented JSON.
pub(super) fn named_value(name: &str, value: &Value) -> Value {
    let text = value.as_str().map_or_else(|| format!("{value:#}"), Into::into);
    json!({"name": visible(name), "value": marked(&text), "is_text": value.is_string(), "lines": text.lines().count()})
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
        "reason": visible(&receipt.reason), "gist": receipt.args.as_ref().map(gist_with_its_end),
        "observed": receipt.observed, "policy": visible(&receipt.policy),
        "child": (receipt.event == "child").then_some(&receipt.reason),
    })
}

/// Takes the hashes of calls out of a reply to a viewer, who could try guesses of a short secret against them.
pub(super) fn remove_hashes(reply: &mut Value) {
    match reply {
        Value::Array(items) => items.iter_mut().for_each(remove_hashes),
        Value::Object(fields) => {
            for (key, field) in fields {
                match key.as_str() {
                    "digest" | "revision" => *field = "".into(),
                    _ => remove_hashes(field),
                }
            }
        }
        _ => {}
    }
}
