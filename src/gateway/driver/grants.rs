//! Grants: standing approvals, for a person who would otherwise be asked the same thing all day.

use super::{Entry, Gateway};
use crate::gateway::api::{Reply, Signed, Term};
use crate::gateway::journal::{Durability, GrantRecord};
use crate::gateway::lifecycle::describe_grant;

/// A standing approval. It answers later asks, but never overrides a deny or a rejection.
#[derive(Clone, Debug)]
pub struct Grant(GrantRecord);

impl Grant {
    /// The grant's id, which is the id of the action on which it was given.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The tenant in which the grant applies.
    pub fn tenant(&self) -> &str {
        &self.0.tenant
    }

    /// The name of the person who gave the grant.
    pub fn approver(&self) -> &str {
        &self.0.approver.name
    }

    /// The calls that the grant covers, in words.
    pub fn covers(&self) -> String {
        describe_grant(&self.0.tool, &self.0.topics)
    }

    /// The only run in which the grant applies, if it was given for one run.
    pub fn run(&self) -> Option<&str> {
        self.0.run.as_deref()
    }

    /// The principal whose calls the grant covers, and the scope that they must be in.
    #[doc(hidden)]
    pub fn holder(&self) -> (&str, &str) {
        (&self.0.requester, &self.0.scope)
    }

    /// When the grant ends at the latest, in milliseconds since 1970.
    pub fn until(&self) -> u64 {
        self.0.until
    }
}

impl Gateway {
    /// Approves a pending action, and later calls like it for the length of `term`.
    ///
    /// A later call is covered if it has the same tool and principal, and asks about nothing beyond this
    /// action's folder, command or host. Other pending actions that are covered become ready too.
    pub fn grant(&self, entry: &Entry, approver: impl Into<Signed>, term: Term) -> Reply<Grant> {
        let snapshot = entry.snapshot.clone();
        self.answer(approver, move |lifecycle, by| {
            Ok(lifecycle.grant(&snapshot, by, term)?.map(Grant))
        })
    }

    /// The grants that still count.
    pub fn grants(&self) -> Reply<Vec<Grant>> {
        self.step(Durability::Unsynced, |lifecycle| {
            Ok(lifecycle.grants()?.into_iter().map(Grant).collect())
        })
    }

    /// Ends the grant with this id, or with the only id that starts so. A call that the grant covered
    /// asks again, unless its tool has started.
    pub fn revoke(&self, id: &str, person: impl Into<Signed>) -> Reply<()> {
        let id = id.to_owned();
        self.answer(person, move |lifecycle, by| lifecycle.revoke(&id, by).map(Ok))
    }
}
