//! What a policy does with a run's history. A hook only reports what the policy has a use for, and learns that
//! from its server if it has one.

use std::collections::BTreeSet;

use agent_boundary::policy::Policy;
use serde::{Deserialize, Serialize};

/// Each field is what the policy's method of the same name returns.
#[derive(Deserialize, Serialize)]
pub(crate) struct ProvenanceUse {
    pub acts_on_labels: bool,
    pub checks_sources: bool,
    pub trusts_users_words: bool,
    pub labels: BTreeSet<String>,
}

impl ProvenanceUse {
    pub(crate) fn of(policy: &Policy) -> Self {
        Self {
            acts_on_labels: policy.acts_on_labels(),
            checks_sources: policy.checks_sources(),
            trusts_users_words: policy.trusts_users_words(),
            labels: policy.labels().into_iter().map(Into::into).collect(),
        }
    }
}
