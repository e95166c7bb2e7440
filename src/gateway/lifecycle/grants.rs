//! Grants: a person's yes to the call that they were shown, and to later calls like it.

use std::path::Path;

use super::answers::{Snapshot, why_may_not_answer};
use super::machine::{Details, Lifecycle, Refusable};
use crate::gateway::api::{Cause, Error, ErrorKind, Signed, State, Term, millis};
use crate::gateway::journal::{ActionRecord, AskTopic, GrantRecord, List, RunRecord};
use crate::harness::boundary::About;
use crate::harness::visible;

impl Lifecycle<'_> {
    /// Approves the action that was shown, and stores a grant for the topics that it asked about.
    pub(crate) fn grant(
        &mut self,
        seen: &Snapshot,
        by: &Signed,
        term: Term,
    ) -> Refusable<GrantRecord> {
        let action = self.current(&seen.action.id)?;
        let topics: Vec<_> =
            seen.action.topics.iter().filter(|topic| topic.can_be_granted()).cloned().collect();
        let refusal = match action.state {
            State::Pending if topics.is_empty() => {
                Some("what it asks about holds for this call alone; approve it once".into())
            }
            State::Pending if action.approvals.is_some() => {
                Some("each such call needs several people; approve it once".into())
            }
            State::Pending => None,
            state => Some(format!("it is {state}, not pending")),
        };
        if let Some(why) = refusal {
            return self.refuse_answer(&action, &by.person.name, why);
        }
        if let Err(refused) = self.approve(seen, by, None)? {
            return Ok(Err(refused));
        }
        let (run, lasts) = match term {
            Term::Run => (Some(action.run.clone()), action.expire_after),
            Term::Time(time) => (None, millis(time)),
        };
        let grant = GrantRecord {
            id: action.id.clone(),
            tenant: action.tenant.clone(),
            approver: by.person.clone(),
            requester: action.requester.clone(),
            scope: action.scope.clone(),
            project: action.project.clone(),
            tool: action.tool.clone(),
            topics,
            run,
            until: self.now + lasts,
        };
        // Grants that have ended are removed here, so that the table does not grow without end.
        for earlier in self.tx.grants()? {
            if !self.still_counts(&earlier)? {
                self.tx.put_grant(&earlier.id, None)?;
            }
        }
        self.tx.put_grant(&grant.id, Some(&grant))?;
        let mut description = describe_grant(&grant.tool, &grant.topics);
        if let Some(run) = &grant.run {
            description += &format!(", in the run {run}");
        }
        self.receipt("granted", &action, Details::by(&by.person.name, description))?;
        // Other actions that are pending now may be covered by the new grant too.
        for listed in
            self.tx.open_actions(List::Pending { scope: &grant.scope, tool: &grant.tool })?
        {
            let mut other = self.current(&listed.id)?;
            let run = self.run(&other.run)?;
            if other.state == State::Pending && self.cover_by_grants(&run, &mut other)? {
                self.enter(&mut other, State::Ready, Details::default())?;
            }
        }
        Ok(Ok(grant))
    }

    /// The grants that still count, in the order in which they end.
    pub(crate) fn grants(&mut self) -> Result<Vec<GrantRecord>, Error> {
        let mut standing = Vec::new();
        for grant in self.tx.grants_of_all_tenants()? {
            if self.turn_to(&grant.tenant) && self.still_counts(&grant)? {
                standing.push(grant);
            }
        }
        standing.sort_by_key(|grant| grant.until);
        Ok(standing)
    }

    pub(crate) fn revoke(&mut self, id: &str, by: &Signed) -> Result<(), Error> {
        let action = self.find(id)?.action;
        if !self.tx.grants()?.iter().any(|grant| grant.id == action.id) {
            return Err(Error::new(ErrorKind::NotFound, format!("there is no grant {id}")));
        }
        self.tx.put_grant(&action.id, None)?;
        self.receipt("revoked", &action, Details::signed(by))
    }

    /// Whether grants cover every topic that the action asks about. If so, the action records which
    /// grants those are, and each gets a receipt.
    pub(super) fn cover_by_grants(
        &mut self,
        run: &RunRecord,
        action: &mut ActionRecord,
    ) -> Result<bool, Error> {
        let lineage = self.lineage(&run.name)?;
        let mut similar = self.tx.grants()?;
        similar.retain(|grant| {
            (&grant.requester, &grant.scope, &grant.project, &grant.tool)
                == (&run.principal.name, &run.scope, &action.project, &action.tool)
                && action.approvals.is_none()
                && why_may_not_answer(&grant.approver, action).is_none()
                && grant.run.as_ref().is_none_or(|name| lineage.iter().any(|run| run.name == *name))
        });
        let mut grants = Vec::new();
        for grant in similar {
            if self.still_counts(&grant)? {
                grants.push(grant);
            }
        }
        grants.sort_by_key(|grant| grant.until);
        let covering =
            |topic| grants.iter().find(|g| g.topics.iter().any(|own| covers(own, topic)));
        let used: Option<Vec<_>> = action.topics.iter().map(covering).collect();
        let Some(used) = used.filter(|used| !used.is_empty()) else {
            action.grants.clear();
            return Ok(false);
        };
        for grant in used {
            if !action.grants.contains(&grant.id) {
                action.grants.push(grant.id.clone());
                let rule = action.asks.first().map_or("", |ask| &ask.rule);
                let why = Cause::new(rule, format!("under the grant {}", grant.id));
                let details = Details::by(&grant.approver.name, why);
                self.receipt("covered", action, details)?;
                self.tx.put_action(action)?;
            }
        }
        Ok(true)
    }

    fn still_counts(&mut self, grant: &GrantRecord) -> Result<bool, Error> {
        let ended = grant.run.as_ref().map(|run| self.end_of_run(run)).transpose()?.flatten();
        Ok(self.now < grant.until && ended.is_none())
    }
}

/// Whether a grant for one topic answers an ask about another. A folder covers the folders inside it,
/// and writing covers reading.
fn covers(granted: &AskTopic, wanted: &AskTopic) -> bool {
    granted.rule == wanted.rule
        && match (&granted.about, &wanted.about) {
            (About::Writing(folder), About::Writing(path) | About::Reading(path))
            | (About::Reading(folder), About::Reading(path)) => Path::new(path).starts_with(folder),
            (one, other) => one == other && granted.can_be_granted(),
        }
}

/// What a grant for these topics covers, in words for a person.
pub(crate) fn describe_grant(tool: &str, topics: &[AskTopic]) -> String {
    let mut parts = Vec::new();
    for AskTopic { rule, about } in topics {
        let part = match about {
            About::ThisCall | About::History => continue,
            About::Tool => format!("with any arguments (rule `{rule}`)"),
            About::Reading(folder) => format!("reading in {folder}"),
            About::Writing(folder) => format!("writing in {folder}"),
            About::Command(words) => format!("running `{words} …`"),
            About::Host(host) => format!("reaching {host}"),
        };
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    visible(&format!("{tool} {}", parts.join(" and ")))
}
