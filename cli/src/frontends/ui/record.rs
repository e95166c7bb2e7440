//! What an entry of a timeline opens to: the evidence about one action. Secret arguments are redacted in it.

use agent_boundary::gateway::{Entry, Evidence};
use agent_boundary::harness::visible;
use serde_json::{Value, json};

use super::card::{arguments, named_value, receipt};
use super::hidden_characters::marked;
use super::page::Page;
use crate::support::undo::display::{self, deed};
use crate::support::undo::history::Record;
use crate::support::{Failure, GlobalOptions};

/// How many of a call's changed files get a diff. The rest are only listed.
const MAX_DIFFS: usize = 50;

pub(super) async fn of(page: &Page, id: &str) -> Result<Value, Failure> {
    let entry = page.reader().find(id).await?;
    let gateway = page.reader().tenant(entry.tenant());
    let Evidence { receipts, contents, explanation, .. } = gateway.evidence(&entry).await?;
    let labels = gateway.labels_of(entry.run()).await?;
    // The undo record may have to look at a whole project, which must not hold up the inbox.
    let (global, own) = (page.global.in_tenant(entry.tenant()), entry.clone());
    let is_on_server = page.is_on_server;
    let look = move || if is_on_server { Ok(None) } else { changed_files(&own, &global) };
    let files = tokio::task::spawn_blocking(look).await;
    let files = files.map_err(|error| Failure::Input(error.to_string())).flatten();
    Ok(json!({
        "state": entry.state(), "requester": visible(entry.requester()), "is_erased": contents.is_erased,
        "cwd": entry.call().cwd().map(|cwd| visible(&cwd.to_string_lossy())),
        "receipts": receipts.iter().map(receipt).collect::<Value>(),
        "arguments": arguments(&contents.requested), "edit": contents.edit.as_ref().map(arguments),
        "result": contents.result.as_deref().map(result),
        "labels": labels.iter().map(|label| visible(label)).collect::<Value>(),
        "origins": explanation.iter().map(|sentence| marked(sentence)).collect::<Value>(),
        "files": files.as_ref().ok(), "files_problem": files.as_ref().err().map(Failure::to_string),
    }))
}

/// A stored result. The proxy stores its server's whole reply as text, and that envelope is taken off.
fn result(stored: &str) -> Value {
    let stored: Value = serde_json::from_str(stored).unwrap_or_else(|_| stored.into());
    let reply = stored.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let reply = reply.filter(|reply| reply.get("jsonrpc").is_some());
    let inner = reply.as_ref().and_then(|reply| reply.get("result").or(reply.get("error")));
    named_value("As the tool returned it", inner.unwrap_or(&stored))
}

/// The files that `[undo]` saw this call change. `None` if it has no record of the call.
fn changed_files(entry: &Entry, global: &GlobalOptions) -> Result<Option<Vec<Value>>, Failure> {
    let Some(record) = Record::find(Some(entry.run()), global)? else { return Ok(None) };
    let calls = record.calls(entry.run())?;
    let Some(call) = calls.iter().find(|call| call.action == entry.id()) else { return Ok(None) };
    // A file may hold a secret argument that the call wrote to it.
    let most_diffs = if *entry.redacted_args() == *entry.call().args() { MAX_DIFFS } else { 0 };
    let mut files = Vec::new();
    for change in display::net(&call.changes) {
        let has_diff = files.len() < most_diffs;
        let diff = has_diff.then(|| record.store.transact(|tx| display::diff(tx, &change)));
        files.push(json!({
            "path": visible(&display::name(&record.store.project, &change.path)), "change": deed(&change),
            "diff": diff.transpose()?.flatten().as_deref().map(marked), "is_only_listed": !has_diff,
        }));
    }
    Ok(Some(files))
}
