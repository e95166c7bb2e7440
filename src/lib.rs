//! Rules for an AI agent's tool calls, enforced in code at the one place that every call passes.
//!
//! Start with [`harness::Boundary`]. The README and `docs/` are the manual.

#[cfg(feature = "agent")]
pub mod agent;
pub mod fake_agent;
#[cfg(feature = "gateway")]
pub mod gateway;
pub mod harness;
#[cfg(any(feature = "policy", feature = "sandbox"))]
mod journal_files;
#[cfg(feature = "gateway")]
mod lines;
#[cfg(feature = "policy")]
pub mod policy;
#[cfg(all(feature = "policy", feature = "gateway"))]
mod policy_gateway;
#[cfg(all(feature = "policy", feature = "sandbox"))]
mod policy_sandbox;
#[cfg(all(feature = "proof", unix))]
pub mod proof;
#[cfg(feature = "sandbox")]
pub mod sandbox;
#[cfg(feature = "tokens")]
pub mod tokens;
#[cfg(feature = "tower")]
pub mod tower;

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/rules.md")]
#[doc = include_str!("../docs/allowlists.md")]
#[doc = include_str!("../docs/context.md")]
#[doc = include_str!("../docs/proving.md")]
#[doc = include_str!("../docs/gateway.md")]
#[doc = include_str!("../docs/journals.md")]
#[doc = include_str!("../docs/policy.md")]
#[doc = include_str!("../docs/sandbox.md")]
#[doc = include_str!("../docs/agent.md")]
#[doc = include_str!("../docs/frameworks.md")]
#[doc = include_str!("../tests/must_not_compile.md")]
struct Manual;
