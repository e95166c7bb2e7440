//! A call on its way into the gateway, with the key by which a repeat of it is recognised.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{GuardSettings, digest};
use crate::harness::Call;

/// A call with its idempotency key. Where the default key will do, pass a plain [`Call`] instead.
///
/// # Examples
///
/// ```
/// use agent_boundary::gateway::{Gateway, Journal, Request};
/// use agent_boundary::harness::{Boundary, Call};
///
/// let gateway = Gateway::new(Boundary::new(), Journal::memory());
/// let mut payments = 0;
/// for worker in ["first try", "second try"] {
///     let refund = Request::new(Call::parse("refund", r#"{"order": 7}"#)).key("refund-order-7");
///     gateway.open(worker, "support-bot").wait()?.run(refund, |_| {
///         payments += 1;
///         Ok::<_, String>(())
///     })??;
/// }
/// assert_eq!(payments, 1); // The second run got the stored result.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) call: Call,
    pub(crate) business_key: Option<String>,
    /// The key to use if there is no business key. With `None`, that is the call's turn and position.
    pub(crate) fallback_key: Option<Key>,
    /// Whether the caller asked for a [`minted`](Self::minted) key, and so sees no turns.
    pub(crate) has_no_turns: bool,
    /// Whether the call only organises the agent's work, as taking a note does. Such a call is a read,
    /// does not count toward the run's limit on calls, and is never what another call must come after.
    pub(crate) is_incidental: bool,
    /// Whether the stored result is an MCP result turned into text. That text may look like JSON which
    /// the server never sent as its data, so a replay of it provides no values.
    pub(crate) stores_mcp_as_text: bool,
    pub(crate) fenced: bool,
    pub(crate) timeout: Option<Duration>,
    /// The position, in the same batch, of the call that this one is part of.
    pub(crate) parent: Option<usize>,
    pub(crate) relayed: Option<RelayedCall>,
    pub(crate) schema: Option<Arc<Value>>,
    pub(crate) lease: Option<LeaseTerms>,
    pub(crate) guard_settings: GuardSettings,
}

impl Request {
    /// A request with the default key: the tool's business key if it declares one, or else the
    /// call's run, turn and position.
    pub fn new(call: Call) -> Self {
        Self {
            call,
            business_key: None,
            fallback_key: None,
            has_no_turns: false,
            is_incidental: false,
            stores_mcp_as_text: false,
            fenced: false,
            timeout: None,
            parent: None,
            relayed: None,
            schema: None,
            lease: None,
            guard_settings: GuardSettings::default(),
        }
    }

    /// Gives the JSON Schema of the tool's arguments. If the call asks, the journal keeps the schema, so that
    /// an approver's edit can be checked against it. The call itself is not checked.
    #[doc(hidden)]
    #[must_use]
    pub fn schema(self, schema: Option<Value>) -> Self {
        Self { schema: schema.map(Arc::new), ..self }
    }

    /// Gives the call a business key, such as `refund-ticket-7`. There is one effect per key, across
    /// runs and machines.
    #[must_use]
    pub fn key(self, business_key: impl Into<String>) -> Self {
        Self { business_key: Some(business_key.into()), ..self }
    }

    /// Gives the call a random key, for a front end that sees no turns, such as the proxy.
    ///
    /// An equal call in the same scope counts as a repeat of this one until the caller reports that
    /// the result was [`delivered`](crate::gateway::Run::delivered). After that it is a new action.
    #[must_use]
    pub fn minted(self) -> Self {
        Self { fallback_key: Some(Key::Minted), has_no_turns: true, ..self }
    }

    /// Names the call's place in its run, for a caller that cannot number turns. A call that is sent
    /// again under this name, alone or in a batch, is the same action.
    #[must_use]
    pub fn step(self, name: impl AsRef<str>) -> Self {
        Self { fallback_key: Some(Key::Step(digest::sha256(name.as_ref()))), ..self }
    }

    /// Makes the call a new action, for a caller that never replays a run.
    ///
    /// There are two exceptions, in which it counts as a repeat of an equal call in its scope: that
    /// call was told to come again later, or its outcome is unknown.
    #[must_use]
    pub fn unnumbered(self) -> Self {
        Self { fallback_key: Some(Key::Unnumbered), ..self }
    }

    /// Treats the tool as [`fenced`](crate::gateway::Tool::fenced) for this one call.
    #[must_use]
    pub fn fenced(self) -> Self {
        Self { fenced: true, ..self }
    }

    /// Sets a [`timeout`](crate::gateway::Tool::timeout) for this one call. If the tool has one too,
    /// the shorter applies.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Marks a call at the proxy that may have passed a host's hook first, so that the person is
    /// not asked twice. An approval that was given for the hook counts here, once.
    ///
    /// The gateway never sees a yes at the host's own prompt. So that only counts if the hook and the
    /// proxy give the same `call_id`.
    #[must_use]
    #[doc(hidden)]
    pub fn relayed(self, call_id: Option<&str>) -> Self {
        let relayed = digest::canonical(self.call.args()).ok().map(|args| RelayedCall {
            args,
            call_id: call_id.map(Into::into),
            server_tool_names: None,
        });
        Self { relayed, ..self }
    }

    /// The hook's side of [`relayed`](Self::relayed). A host has its own name for an MCP server's
    /// tool, so `server_tool_names` lists each name that the tool could have at the proxy, with `_`
    /// in place of punctuation.
    #[must_use]
    #[doc(hidden)]
    pub fn relayed_to(
        self,
        call_id: Option<&str>,
        server_tool_names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let mut request = self.relayed(call_id);
        if let Some(relayed) = &mut request.relayed {
            relayed.server_tool_names =
                Some(server_tool_names.into_iter().map(Into::into).collect());
        }
        request
    }

    /// Makes the call part of the call at an earlier `position` of the same batch. This call waits
    /// while that one is pending. If that one is rejected, denied, cancelled or expired, so is this.
    #[must_use]
    pub fn child_of(self, position: usize) -> Self {
        Self { parent: Some(position), ..self }
    }
}

impl From<Call> for Request {
    fn from(call: Call) -> Self {
        Self::new(call)
    }
}

/// What a caller on another machine asks of its lease. See `driver/remote.rs`.
#[derive(Clone, Debug)]
pub(crate) struct LeaseTerms {
    pub millis: u64,
    /// The client's name for its own process.
    pub client: Option<String>,
    pub may_repeat: bool,
}

/// How a call finds its action when it is sent again.
#[derive(Clone, Debug)]
pub(crate) enum Key {
    /// By the number of its turn in the run, and its position in that turn.
    Turn(u64, usize),
    /// By the hash of the name that was given to [`Request::step`].
    Step(String),
    /// By a name that is the same in every run.
    Business(String),
    /// By its digest, as [`Request::unnumbered`] describes.
    Unnumbered,
    /// By its digest, as [`Request::minted`] describes.
    Minted,
}

/// What the hook and the proxy both know of a call that passes one and then the other.
#[derive(Clone, Debug)]
pub(crate) struct RelayedCall {
    /// The arguments as the model sent them, in canonical JSON. The checked arguments would not
    /// match, because each front end's rules may rewrite a path in their own way.
    pub args: String,
    /// The host's id for the call, if it gave one.
    pub call_id: Option<String>,
    /// At the hook, the names that the tool could have at its MCP server. Empty at the proxy.
    pub server_tool_names: Option<Vec<String>>,
}
