//! The names about a run's labels, its tenant and its client that the policy and the gateway must agree on.

pub(crate) use crate::toolkit::provenance::{UNTRUSTED, USER};

/// The fact under which rules find the run's labels. In CEL it is the variable `run.labels`.
pub const LABELS_FACT: &str = "run.labels";

/// The fact under which rules find the run's tenant. In CEL it is the variable `run.tenant`.
pub const TENANT_FACT: &str = "run.tenant";

/// The fact under which a server's policy finds what a hook has judged on its own machine.
pub const CLIENT_FACT: &str = "harness.client";

/// What a server puts in front of the name of each rule in that judgement.
pub const CLIENT_RULE_PREFIX: &str = "local:";

/// The fact by which the proxy says that a call's tool is not as it was pinned. It holds a digest of the tool's
/// new definition, and the difference in words.
pub const TOOL_CHANGE_FACT: &str = "harness.tool_change";
