//! The bodies of the replies of `harness serve`, on stdio and over HTTP. Their doc comments are also the
//! descriptions in `/openapi.json`.

// Some of this is only sent over HTTP.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

use std::fmt::Display;
use std::ops::Not;

use agent_boundary::gateway::{self, ErrorKind, Output, Stopped, StoppedKind};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// Lets the client run the tool.
#[derive(Serialize, JsonSchema)]
pub(super) struct Go<'a> {
    pub action: &'a str,
    /// The arguments to run the tool with.
    pub args: &'a Value,
    /// The idempotency key, to pass on to the service that the tool calls.
    pub key: &'a str,
    /// The tool has a `mask` or `max_words`, so the client may only pass on what the last reply has.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub result_rules: bool,
    /// The tool has `labels` or `provides`, so the client should report all that the model will read.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reads_result: bool,
    #[serde(flatten)]
    pub lease: Option<Lease<'a>>,
}

/// What a `go` over HTTP has in addition.
#[derive(Serialize, JsonSchema)]
pub(super) struct Lease<'a> {
    /// Send this with each further request about the call.
    pub attempt: &'a str,
    /// The claim ends after this long, unless it is renewed.
    pub lease_ms: u128,
    /// The time until the call's deadline, if it has one.
    pub timeout_ms: Option<u128>,
}

/// The last reply to a call.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Ending {
    /// The tool succeeded, now or in an earlier attempt.
    Done {
        result: Box<RawValue>,
        action: String,
        replayed: bool,
        /// A sentence for the model, if a person edited the call.
        notice: Option<String>,
    },
    /// The tool's error is recorded.
    Errored { errored: String },
    /// The gateway stopped the call.
    Stopped { stopped: Stop },
}

/// Why a call was stopped.
#[derive(Serialize, JsonSchema)]
pub(super) struct Stop {
    action: Option<String>,
    /// Such as `denied`, `pending` or `unknown`.
    #[schemars(with = "String")]
    kind: StoppedKind,
    reason: String,
    rule: Option<String>,
    /// True if the run has had this same call refused too often, so that your loop should end.
    stuck: bool,
    /// What the model should read.
    text: String,
}

impl Ending {
    pub(super) fn done(output: Output<Box<RawValue>>) -> Self {
        let notice = output.notice();
        Self::Done {
            result: output.value,
            action: output.action,
            replayed: output.replayed,
            notice,
        }
    }

    /// Any `advice` is added to the text.
    pub(super) fn stopped(stopped: &Stopped, advice: Option<String>) -> Self {
        let stopped = Stop {
            action: stopped.action().map(Into::into),
            kind: stopped.kind(),
            reason: stopped.reason().into(),
            rule: stopped.rule().map(Into::into),
            stuck: stopped.stuck().is_some(),
            text: advice
                .map_or_else(|| stopped.to_string(), |advice| format!("{stopped} {advice}.")),
        };
        Self::Stopped { stopped }
    }

    pub(super) fn errored(failure: impl Display) -> Self {
        Self::Errored { errored: failure.to_string() }
    }
}

/// Why a request failed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub(super) struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ErrorKind")]
pub(super) enum FaultKind {
    Invalid,
    Refused,
    NotFound,
    Unavailable,
    // These only occur over HTTP.
    Unauthenticated,
    Forbidden,
    TooLarge,
    TooMany,
}

impl Fault {
    pub(super) fn new(kind: FaultKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(FaultKind::Invalid, message)
    }

    pub(super) fn refused(message: impl Display) -> Self {
        Self::new(FaultKind::Refused, message)
    }

    pub(super) fn unavailable(message: impl Display) -> Self {
        Self::new(FaultKind::Unavailable, message)
    }

    pub(super) fn forbidden(message: impl Display) -> Self {
        Self::new(FaultKind::Forbidden, message)
    }
}

impl From<gateway::Error> for Fault {
    fn from(error: gateway::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::invalid(error),
            ErrorKind::Refused => Self::refused(error),
            ErrorKind::NotFound => Self::new(FaultKind::NotFound, error),
            _ => Self::unavailable(error),
        }
    }
}
