//! The names about a run's labels and its tenant that the policy and the gateway must agree on.

pub(crate) use crate::toolkit::provenance::{UNTRUSTED, USER};

/// The fact under which rules find the run's labels. In CEL it is the variable `run.labels`.
pub const LABELS_FACT: &str = "run.labels";

/// The fact under which rules find the run's tenant. In CEL it is the variable `run.tenant`.
pub const TENANT_FACT: &str = "run.tenant";
