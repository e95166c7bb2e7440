//! The JSON routes under `/api` that the page's script calls.

use std::sync::Arc;

use agent_boundary::gateway::{Finding, Gateway, Journal, Principal};
use agent_boundary::harness::visible;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::card;
use super::mode::Mode;
use super::tally::Tally;
use crate::support::approver::answer::{self, Answer, Shown};
use crate::support::{Failure, GlobalOptions, gateways, tenants};

/// What all requests of the page share. `person` is the approver in whose name it answers.
struct Page {
    global: GlobalOptions,
    journal: Journal,
    gateway: Gateway,
    person: Principal,
    tally: Mutex<Tally>,
    mode: Mutex<Mode>,
}

type Reply = Result<Json<Value>, Failure>;

impl Page {
    /// Narrows a gateway to the tenant of a run that a request names. A tenant's own page reaches no other.
    fn for_run(&self, gateway: Gateway, tenant: Option<&str>) -> Result<Gateway, Failure> {
        let tenant = tenant.unwrap_or(self.global.tenant_name());
        match self.global.tenant.as_ref().is_none_or(|own| own == tenant) {
            true => Ok(gateway.tenant(tenant)),
            false => Err(Failure::Refused("this page is for another tenant".into())),
        }
    }
}

pub(super) fn routes(global: &GlobalOptions, person: Principal) -> Result<Router, Failure> {
    let journal = global.open_journal()?;
    let gateway = gateways::for_approver_on(journal.clone(), global);
    // Read once now, so that a journal which cannot be opened is reported in the terminal.
    gateway.map_inbox(drop).wait()?;
    let (tally, mode) = Default::default();
    let page = Page { global: global.clone(), journal, gateway, person, tally, mode };
    Ok(Router::new()
        .route("/state", get(state))
        .route("/card", get(whole_card))
        .route("/timeline", get(timeline))
        .route("/answer", post(answer))
        .with_state(Arc::new(page)))
}

/// Everything that the page's lists show. The page polls this.
async fn state(State(page): State<Arc<Page>>) -> Reply {
    let waiting = page.gateway.map_inbox(|entry| card::heading(&entry)).await?;
    let grants: Value = page.gateway.grants().await?.iter().map(card::grant).collect();
    let observing = page.mode.lock().await.banner(&page.global);
    let mut tally = page.tally.lock().await;
    tally.catch_up(&page.gateway).await?;
    Ok(Json(json!({
        "waiting": waiting, "grants": grants, "tally": tally.as_json(page.global.tenant.clone()), "observing": observing,
        "person": visible(&page.person.name), "journal": visible(&page.global.journal_name()?),
        "for_tenant": tenants::suffix(page.global.tenant_name()),
    })))
}

/// A query string. `id` names an action or a run, and `after` is the last receipt that the page has.
#[derive(Deserialize)]
struct Lookup {
    id: String,
    /// The run's tenant.
    tenant: Option<String>,
    #[serde(default)]
    after: u64,
}

async fn whole_card(State(page): State<Arc<Page>>, Query(lookup): Query<Lookup>) -> Reply {
    Ok(Json(card::whole(&page.gateway.find(&lookup.id).await?)))
}

/// The next page of a run's receipts.
async fn timeline(State(page): State<Arc<Page>>, Query(lookup): Query<Lookup>) -> Reply {
    let gateway = page.for_run(page.gateway.clone(), lookup.tenant.as_deref())?;
    let receipts = gateway.receipts(Some(&lookup.id), lookup.after).await?;
    Ok(Json(receipts.iter().map(card::receipt).collect()))
}

/// The body of `POST /api/answer`.
#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "lowercase")]
#[serde(expecting = "data did not match any variant of untagged enum Answer")]
enum AnswerBody {
    Revoke {
        id: String,
    },
    Cancel {
        run: String,
        tenant: Option<String>,
    },
    Pause,
    Unpause,
    /// An answer to one action, with the digest and the revision that the page showed.
    #[serde(untagged)]
    Action {
        id: String,
        digest: String,
        revision: String,
        #[serde(flatten)]
        verb: ActionVerb,
    },
}

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "lowercase")]
enum ActionVerb {
    Approve,
    /// The arguments come as JSON text, because JavaScript would round large integers if it parsed them.
    Edit {
        args: String,
    },
    Grant {
        term: String,
    },
    Reject {
        reason: String,
    },
    Committed,
    Absent,
}

/// Records an answer. The reply counts the calls that a cancel came too late to stop.
async fn answer(State(page): State<Arc<Page>>, Json(body): Json<AnswerBody>) -> Reply {
    // The policy is loaded again, so that the receipt names the policy that is in force now.
    let gateway = gateways::for_approver_on(page.journal.clone(), &page.global);
    let person = &page.person;
    let mut too_late = Vec::new();
    match body {
        AnswerBody::Revoke { id } => gateway.revoke(&id, person).await?,
        AnswerBody::Cancel { run, tenant } => {
            too_late = page.for_run(gateway, tenant.as_deref())?.cancel(&run, person).await?;
        }
        AnswerBody::Pause => gateway.pause(person).await?,
        AnswerBody::Unpause => gateway.unpause(person).await?,
        AnswerBody::Action { id, digest, revision, verb } => {
            let shown = Shown { digest: Some(digest), revision: Some(revision) };
            let by = person.clone().because(verb.reason());
            answer::give(&gateway, &id, &shown, verb.parse(), by).await?;
        }
    }
    Ok(Json(json!({"too_late": too_late.len()})))
}

impl ActionVerb {
    fn parse(&self) -> Result<Answer, Failure> {
        Ok(match self {
            Self::Approve => Answer::Approve,
            Self::Edit { args } => answer::parse_edit("the edit", args)?,
            Self::Grant { term } => {
                Answer::Grant(answer::parse_term(term).map_err(Failure::Input)?)
            }
            Self::Reject { .. } => Answer::Reject,
            Self::Committed => Answer::Resolve(Finding::Committed(None)),
            Self::Absent => Answer::Resolve(Finding::Absent),
        })
    }

    /// The page asks for a reason only with a rejection.
    fn reason(&self) -> &str {
        match self {
            Self::Reject { reason } => reason,
            _ => "",
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let is_no = matches!(self, Self::Refused(_));
        (if is_no { StatusCode::CONFLICT } else { StatusCode::BAD_REQUEST }, self.to_string())
            .into_response()
    }
}
