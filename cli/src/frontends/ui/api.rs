//! The JSON routes under `/api`. `docs/page.md` lists the stable ones, and `cli/page/src/replies.d.ts` has their types.

use std::sync::Arc;

use agent_boundary::gateway::{self, Gateway};
use agent_boundary::harness::visible;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::file_write::FileWrite;
use super::page::{Page, Reply};
use super::{answers, card, edit, inbox, objections, record, tally};
use crate::support::{Failure, tenants};

pub(super) fn routes(page: Page) -> Router {
    Router::new()
        .route("/state", get(state))
        .route("/overview", get(overview))
        .route("/search", get(search))
        .route("/card", get(whole_card))
        .route("/runs", get(runs))
        .route("/timeline", get(timeline))
        .route("/record", get(whole_record))
        .route("/objections", get(list_objections))
        .route("/edit", post(check_edit))
        .route("/answer", post(answers::record))
        .with_state(Arc::new(page))
}

/// The keys of all the query strings. A route ignores those that it has no use for.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lookup {
    /// An action's id, or a run's name.
    id: String,
    /// The run's tenant.
    tenant: Option<String>,
    /// The last receipt, or the version of the inbox, that the page has.
    after: u64,
    /// The revision of the card that the page has.
    unless: Option<String>,
    /// Words to search for.
    q: String,
    most: Option<usize>,
}

/// Every list at once, each cut to its start, for other programs. The page itself polls [`overview`].
async fn state(State(page): State<Arc<Page>>) -> Reply {
    let gateway = page.reader();
    let waiting = gateway.map_inbox(|entry| card::heading(&entry)).await?;
    let mut reply = common_fields(&page, &gateway).await?;
    let tally = page.tally.lock().await;
    let lists = json!({
        "runs": tally.runs("", tally::USUAL_RUNS).1,
        "rules": tally.denials.by_rule(), "observed": tally.observed.by_rule(),
    });
    let tally = joined(tally.status(page.global.tenant.clone()), lists);
    reply = joined(reply, json!({"waiting": waiting, "tally": tally}));
    Ok(Json(reply))
}

/// What every view shows, and how the inbox has changed since the version `after`.
async fn overview(State(page): State<Arc<Page>>, Query(lookup): Query<Lookup>) -> Reply {
    let gateway = page.reader();
    let reply = common_fields(&page, &gateway).await?;
    let status = page.tally.lock().await.status(page.global.tenant.clone());
    let inbox = page.inbox.lock().await.changes(&gateway, lookup.after).await?;
    Ok(Json(joined(
        joined(reply, status),
        json!({"inbox": inbox, "missing": page.missing_journal(), "tenant": page.global.tenant_name()}),
    )))
}

/// Reads the new receipts, and returns the fields that [`state`] and [`overview`] share.
async fn common_fields(page: &Page, gateway: &Gateway) -> Result<Value, Failure> {
    let (mut tally, mut inbox) = (page.tally.lock().await, page.inbox.lock().await);
    tally.catch_up(gateway, |receipt| inbox.hear_of(receipt)).await?;
    let grants: Value = gateway.grants().await?.iter().map(card::grant).collect();
    Ok(json!({
        "grants": grants, "observing": page.mode.lock().await.banner(&page.global),
        "person": visible(&page.person.name), "journal": visible(&page.global.journal_name()?),
        "for_tenant": tenants::suffix(page.global.tenant_name()),
    }))
}

async fn search(State(page): State<Arc<Page>>, Query(lookup): Query<Lookup>) -> Reply {
    Ok(Json(inbox::search(&page.reader(), &lookup.q).await?.into()))
}

/// An action's card, or null if it still has the revision `unless`.
async fn whole_card(State(page): State<Arc<Page>>, Query(lookup): Query<Lookup>) -> Reply {
    let gateway = page.reader();
    let entry = gateway.find(&lookup.id).await?;
    let write = FileWrite::of(entry.call());
    if lookup.unless == Some(card::revision(&entry, write.as_ref())) {
        return Ok(Json(Value::Null));
    }
    let receipts = match entry.state() {
        gateway::State::Pending => Vec::new(),
        _ => gateway.evidence(&entry).await?.receipts,
    };
    Ok(Json(card::whole(&entry, write.as_ref(), &page.person, &receipts)))
}

async fn runs(State(page): State<Arc<Page>>, Query(lookup): Query<Lookup>) -> Reply {
    let most = lookup.most.unwrap_or(tally::USUAL_RUNS);
    let (total, runs) = page.tally.lock().await.runs(&lookup.q, most);
    Ok(Json(json!({"total": total, "runs": runs})))
}

/// The next page of a run's receipts.
async fn timeline(State(page): State<Arc<Page>>, Query(lookup): Query<Lookup>) -> Reply {
    let gateway = page.for_run(page.reader(), lookup.tenant.as_deref())?;
    let receipts = gateway.receipts(Some(&lookup.id), lookup.after).await?;
    Ok(Json(receipts.iter().map(card::receipt).collect()))
}

async fn whole_record(State(page): State<Arc<Page>>, Query(lookup): Query<Lookup>) -> Reply {
    Ok(Json(record::of(&page, &lookup.id).await?))
}

async fn list_objections(
    State(page): State<Arc<Page>>,
    Query(filter): Query<objections::Filter>,
) -> Reply {
    let tally = page.tally.lock().await;
    Ok(Json(if filter.observed { &tally.observed } else { &tally.denials }.list(&filter)))
}

/// The body of `POST /api/edit`. `args` is JSON text, because JavaScript would round large integers.
#[derive(Deserialize)]
struct Edit {
    id: String,
    args: String,
}

/// Checks an edit and shows what it would do. It changes nothing.
async fn check_edit(State(page): State<Arc<Page>>, Json(edit): Json<Edit>) -> Reply {
    let entry = page.reader().find(&edit.id).await?;
    Ok(Json(edit::check(&page, &entry, &edit.args).await?.preview()))
}

/// One object with the fields of both.
fn joined(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}
