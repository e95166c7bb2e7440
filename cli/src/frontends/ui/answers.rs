//! `POST /api/answer`: records what the person has decided.

use agent_boundary::gateway::{self, Entry, Finding, Gateway, Signed};
use agent_boundary::harness::Call;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;

use super::page::{Page, Reply, Visitor};
use super::{card, edit};
use crate::support::approver::answer::{self, Answer, Shown};
use crate::support::{Failure, gateways};

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
#[serde(expecting = "data did not match any variant of untagged enum Answer")]
pub(super) enum Body {
    Revoke {
        id: String,
    },
    Cancel {
        run: String,
        tenant: Option<String>,
    },
    /// The page names each call, so that one which arrives meanwhile is not rejected unseen.
    RejectAll {
        ids: Vec<String>,
        reason: String,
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
pub(super) enum ActionVerb {
    Approve,
    /// The arguments come as JSON text, because JavaScript would round large integers if it parsed them.
    Edit {
        args: String,
        /// The stamp of the file against which the edit was shown, which need not be the request's file.
        stamp: Option<String>,
    },
    Grant {
        term: String,
    },
    Reject {
        reason: String,
    },
    Committed {
        #[serde(default)]
        reason: String,
    },
    Absent {
        #[serde(default)]
        reason: String,
    },
}

/// The reply counts the calls that a cancel or a rejection came too late for.
pub(super) async fn record(
    Extension(Visitor { page, person, .. }): Extension<Visitor>,
    Json(body): Json<Body>,
) -> Reply {
    // The policy is loaded again, so that the receipt names the policy that is in force now.
    let gateway = gateways::for_approver_on(page.journal.clone(), &page.global);
    let person = &person;
    let mut too_late = 0;
    match body {
        Body::Revoke { id } => gateway.revoke(&id, person).await?,
        Body::Cancel { run, tenant } => {
            too_late = page.for_run(gateway, tenant.as_deref())?.cancel(&run, person).await?.len();
        }
        Body::RejectAll { ids, reason } => {
            too_late = reject_all(&gateway, &ids, &person.clone().because(reason)).await?;
        }
        Body::Pause => gateway.pause(person).await?,
        Body::Unpause => gateway.unpause(person).await?,
        Body::Action { id, digest, revision, verb } => {
            let (revision, stamp) = card::split_revision(&revision);
            let shown = Shown { digest: Some(digest), revision: Some(revision.into()) };
            let answer = verb.checked(&page, &gateway.find(&id).await?, stamp).await;
            let by = person.clone().because(verb.reason());
            answer::give(&gateway, &id, &shown, answer, by).await?;
        }
    }
    Ok(Json(json!({"too_late": too_late})))
}

impl ActionVerb {
    /// The answer, unless it is a yes to something that the person has not seen or that could not run.
    async fn checked(
        &self,
        page: &Page,
        entry: &Entry,
        stamp: Option<&str>,
    ) -> Result<Answer, Failure> {
        if matches!(self, Self::Approve | Self::Edit { .. } | Self::Grant { .. }) {
            refuse_if_file_changed(page, entry.call(), stamp)?;
        }
        // Finding that an errored call took effect changes neither its state nor its revision.
        if matches!(self, Self::Absent { .. }) && entry.state() == gateway::State::Errored {
            let receipts = page.reader().evidence(entry).await?.receipts;
            if receipts.iter().any(|receipt| receipt.event == "found_committed") {
                return Err(Failure::Refused("somebody has found that it did happen".into()));
            }
        }
        Ok(match self {
            Self::Approve => Answer::Approve,
            Self::Edit { args, stamp } => {
                let edited = edit::check(page, entry, args).await?;
                refuse_if_file_changed(page, &edited.resolved, stamp.as_deref())?;
                Answer::ApproveEdited(edited.args)
            }
            Self::Grant { term } => {
                Answer::Grant(answer::parse_term(term).map_err(Failure::Input)?)
            }
            Self::Reject { .. } => Answer::Reject,
            Self::Committed { .. } => Answer::Resolve(Finding::Committed(None)),
            Self::Absent { .. } => Answer::Resolve(Finding::Absent),
        })
    }

    /// The page asks for no reason with an approval.
    fn reason(&self) -> &str {
        match self {
            Self::Reject { reason } | Self::Committed { reason } | Self::Absent { reason } => {
                reason
            }
            _ => "",
        }
    }
}

/// A program that answers from the list alone has seen no file, and sends no stamp.
fn refuse_if_file_changed(page: &Page, call: &Call, stamp: Option<&str>) -> Result<(), Failure> {
    match stamp.is_none() || page.file_write(call).map(|write| write.stamp()).as_deref() == stamp {
        true => Ok(()),
        false => Err(Failure::Refused("the file has changed since it was shown".into())),
    }
}

/// Rejects those of the actions that are still pending, and returns how many others there were.
async fn reject_all(gateway: &Gateway, ids: &[String], by: &Signed) -> Result<usize, Failure> {
    let mut rejected = 0;
    // Steps that are queued together share a transaction, and so a disk sync.
    for ids in ids.chunks(128) {
        let mut rejections = Vec::new();
        for found in Vec::from_iter(ids.iter().map(|id| gateway.find(id))) {
            let entry = Some(found.await?).filter(|it| it.state() == gateway::State::Pending);
            rejections.extend(entry.map(|entry| (gateway.reject(&entry, by.clone()), entry)));
        }
        for (rejection, entry) in rejections {
            match rejection.await {
                Ok(()) => rejected += 1,
                // It has expired or started in this very moment.
                Err(_) if gateway.find(entry.id()).await?.state() != gateway::State::Pending => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(ids.len() - rejected)
}
