//! The user that a run acts for, and the person who answers a request.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A user's name and roles. The gateway authenticates nobody: it believes what the host passes in.
///
/// Rules can read a run's principal as the fact `principal`.
///
/// # Examples
///
/// ```
/// use agent_boundary::gateway::{Gateway, Journal, Principal, Tool};
/// use agent_boundary::harness::{Boundary, Call};
///
/// let gateway = Gateway::new(Boundary::new(), Journal::memory())
///     .tool("refund", Tool::write().role("billing"));
/// let may_refund = |run_name, principal| {
///     let run = gateway.open(run_name, principal).wait().unwrap();
///     run.run(Call::parse("refund", "{}"), |_| Ok::<_, String>(())).is_ok()
/// };
///
/// assert!(may_refund("ticket-7", Principal::new("ada").role("billing")));
/// assert!(!may_refund("ticket-8", Principal::new("bob")));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(expecting = "an object with a `name`")]
#[non_exhaustive]
pub struct Principal {
    /// The user's name.
    pub name: String,
    /// The roles that the user holds. A tool can require one of its caller, or of its approver.
    #[serde(default)]
    pub roles: BTreeSet<String>,
}

impl Principal {
    /// A principal with no roles.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), roles: BTreeSet::new() }
    }

    /// The operating system's user, from `USER`, `LOGNAME` or `USERNAME`. If none is set, `host`.
    pub fn system_user() -> Self {
        let set = |variable| std::env::var(variable).ok().filter(|name| !name.is_empty());
        Self::new(
            ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(set).unwrap_or("host".into()),
        )
    }

    /// Adds a role.
    #[must_use]
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.roles.insert(role.into());
        self
    }

    /// Adds the reason that this person gives for an answer.
    pub fn because(self, reason: impl Into<String>) -> Signed {
        Signed { person: self, reason: reason.into() }
    }

    /// Returns the required role, if there is one and this principal does not hold it.
    pub(crate) fn lacks<'a>(&self, role: &'a Option<String>) -> Option<&'a str> {
        role.as_deref().filter(|role| !self.roles.contains(*role))
    }

    /// Whether this is the person of that name. Case and surrounding spaces are ignored, so that a
    /// requester cannot approve their own call by typing "Ada " for "ada".
    pub(crate) fn is(&self, name: &str) -> bool {
        self.name.trim().to_lowercase() == name.trim().to_lowercase()
    }
}

impl From<&str> for Principal {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Principal {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl From<&Principal> for Principal {
    fn from(principal: &Principal) -> Self {
        principal.clone()
    }
}

/// The person who gives an answer, with their reason. Both go into the receipt. Wherever this is
/// expected, a name or a [`Principal`] will do, with no reason.
#[derive(Clone, Debug)]
pub struct Signed {
    pub(crate) person: Principal,
    pub(crate) reason: String,
}

impl<P: Into<Principal>> From<P> for Signed {
    fn from(person: P) -> Self {
        person.into().because("")
    }
}
