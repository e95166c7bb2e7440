//! The JSON routes under `/api`. `docs/page.md` lists the stable ones, and `cli/page/src/replies.d.ts` has their types.

use agent_boundary::gateway::{self, Gateway};
use agent_boundary::harness::visible;
use axum::extract::Query;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::page::{Reply, Visitor};
use super::{answers, card, edit, inbox, objections, record, tally};
use crate::support::{Failure, tenants};

/// Each request must have a [`Visitor`] attached.
pub(crate) fn routes() -> Router {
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
async fn state(Extension(visitor): Extension<Visitor>) -> Reply {
    let page = &visitor.page;
    let gateway = page.reader();
    let waiting = gateway.map_inbox(|entry| card::heading(&entry)).await?;
    let reply = common_fields(&visitor, &gateway).await?;
    let tally = page.tally.lock().await;
    let lists = json!({
        "runs": tally.runs("", tally::USUAL_RUNS).1,
        "rules": tally.denials.by_rule(), "observed": tally.observed.by_rule(),
    });
    let tally = joined(tally.status(page.global.tenant.clone()), lists);
    Ok(for_visitor(joined(reply, json!({"waiting": waiting, "tally": tally})), &visitor))
}

/// What every view shows, and how the inbox has changed since the version `after`.
async fn overview(Extension(visitor): Extension<Visitor>, Query(lookup): Query<Lookup>) -> Reply {
    let page = &visitor.page;
    let gateway = page.reader();
    let reply = common_fields(&visitor, &gateway).await?;
    let status = page.tally.lock().await.status(page.global.tenant.clone());
    let inbox = page.inbox.lock().await.changes(&gateway, lookup.after).await?;
    Ok(for_visitor(
        joined(
            joined(reply, status),
            json!({
                "inbox": inbox, "missing": page.missing_journal(), "tenant": page.global.tenant_name(),
                "is_on_server": page.is_on_server, "is_viewer": visitor.is_viewer,
            }),
        ),
        &visitor,
    ))
}

/// Reads the new receipts, and returns the fields that [`state`] and [`overview`] share.
async fn common_fields(
    Visitor { page, person, .. }: &Visitor,
    gateway: &Gateway,
) -> Result<Value, Failure> {
    let journal =
        if page.is_on_server { "of the server".into() } else { page.global.journal_name()? };
    let (mut tally, mut inbox) = (page.tally.lock().await, page.inbox.lock().await);
    tally.catch_up(gateway, |receipt| inbox.hear_of(receipt)).await?;
    let grants: Value = gateway.grants().await?.iter().map(card::grant).collect();
    Ok(json!({
        "grants": grants, "observing": page.mode.lock().await.banner(&page.global),
        "person": visible(&person.name), "journal": visible(&journal),
        "for_tenant": tenants::suffix(page.global.tenant_name()),
    }))
}

async fn search(
    Extension(Visitor { page, .. }): Extension<Visitor>,
    Query(lookup): Query<Lookup>,
) -> Reply {
    Ok(Json(inbox::search(&page.reader(), &lookup.q).await?.into()))
}

/// An action's card, or null if it still has the revision `unless`.
async fn whole_card(Extension(visitor): Extension<Visitor>, Query(lookup): Query<Lookup>) -> Reply {
    let gateway = visitor.page.reader();
    let entry = gateway.find(&lookup.id).await?;
    let write = visitor.page.file_write(entry.call());
    if !visitor.is_viewer && lookup.unless == Some(card::revision(&entry, write.as_ref())) {
        return Ok(Json(Value::Null));
    }
    let receipts = match entry.state() {
        gateway::State::Pending => Vec::new(),
        _ => gateway.evidence(&entry).await?.receipts,
    };
    let card = card::whole(&entry, write.as_ref(), &visitor.person, &receipts);
    let changes = visitor.is_viewer.then(|| card::changes_for_viewer(&entry));
    Ok(for_visitor(joined(card, changes.unwrap_or_default()), &visitor))
}

async fn runs(
    Extension(Visitor { page, .. }): Extension<Visitor>,
    Query(lookup): Query<Lookup>,
) -> Reply {
    let most = lookup.most.unwrap_or(tally::USUAL_RUNS);
    let (total, runs) = page.tally.lock().await.runs(&lookup.q, most);
    Ok(Json(json!({"total": total, "runs": runs})))
}

/// The next page of a run's receipts.
async fn timeline(
    Extension(Visitor { page, .. }): Extension<Visitor>,
    Query(lookup): Query<Lookup>,
) -> Reply {
    let gateway = page.for_run(page.reader(), lookup.tenant.as_deref())?;
    let receipts = gateway.receipts(Some(&lookup.id), lookup.after).await?;
    Ok(Json(receipts.iter().map(card::receipt).collect()))
}

async fn whole_record(
    Extension(Visitor { page, .. }): Extension<Visitor>,
    Query(lookup): Query<Lookup>,
) -> Reply {
    Ok(Json(record::of(&page, &lookup.id).await?))
}

async fn list_objections(
    Extension(Visitor { page, .. }): Extension<Visitor>,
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
async fn check_edit(
    Extension(Visitor { page, .. }): Extension<Visitor>,
    Json(edit): Json<Edit>,
) -> Reply {
    let entry = page.reader().find(&edit.id).await?;
    Ok(Json(edit::check(&page, &entry, &edit.args).await?.preview(&page)))
}

fn for_visitor(mut reply: Value, visitor: &Visitor) -> Json<Value> {
    if visitor.is_viewer {
        card::remove_hashes(&mut reply);
    }
    Json(reply)
}

/// One object with the fields of both.
fn joined(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}
