//! The gateway's handle and its settings.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::Value;

use super::Entry;
use crate::gateway::api::{
    Error, Finding, Principal, Reply, Setting, Shorten, Tool, check_name, digest, millis,
};
use crate::gateway::guards::loops::Loops;
use crate::gateway::guards::unknown_outcome::AskAfterUnknown;
use crate::gateway::journal::{Durability, InlineSteps, Journal};
use crate::gateway::lifecycle::{Lifecycle, SharedSettings};
use crate::harness::{Boundary, Call, Verdict};
use crate::support::masks::Mask;

/// A boundary whose decisions, approvals and results outlive the process. Clones are cheap.
///
/// # Examples
///
/// ```
/// use agent_boundary::gateway::{Gateway, Journal, StoppedKind};
/// use agent_boundary::harness::{Boundary, Call, Verdict};
///
/// let rules = Boundary::new().rule("refunds", |_| Verdict::ask("money leaves"));
/// let gateway = Gateway::new(rules, Journal::memory());
/// let run = gateway.open("ticket-7", "support-bot").wait()?;
/// let refund = || run.run(Call::parse("refund", "{}"), |_| Ok::<_, String>("refunded".to_owned()));
///
/// assert_eq!(refund().unwrap_err().kind(), StoppedKind::Pending);
///
/// // A person answers, usually from another process that has opened the same journal.
/// let waiting = gateway.pending().wait()?;
/// gateway.approve(&waiting[0], "manager").wait()?;
///
/// assert_eq!(refund()??.value, "refunded");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Gateway {
    pub(in crate::gateway) journal: Journal,
    pub(super) settings: Arc<Settings>,
    /// The only tenant that this gateway sees. `None` for the owner's gateway, which sees them all.
    pub(in crate::gateway) tenant: Option<Arc<str>>,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub boundary: Boundary,
    pub tools: BTreeMap<String, Tool>,
    /// Describes the tool of a call for which `tools` has no entry.
    pub other_tools: Arc<dyn Fn(&Call) -> Tool + Send + Sync>,
    /// The masks of all the tools that `other_tools` can describe.
    pub other_masks: Vec<Mask>,
    /// Says whether a call reads untrusted text although its tool has no such label.
    pub reads_untrusted: Option<Arc<CallTest>>,
    pub error_classifiers: Vec<Arc<ErrorClassifier>>,
    pub reconciler: Option<Reconciler>,
    /// The person in whose name the answers of the boundary's own approver are recorded.
    pub approver: Principal,
    pub on_pending: Option<Arc<Listener>>,
    pub notifier: Option<Arc<Notifier>>,
    pub result_reader: Option<Arc<ResultReader>>,
    /// Set if the results are replies of an MCP server. See [`Gateway::mcp_replies`].
    pub shorten_mcp_reply: Option<Shorten>,
    pub traces_arguments: bool,
    pub shared: Arc<SharedSettings>,
}

/// See [`Gateway::results`].
type ResultReader = dyn Fn(Value) -> Result<Value, Value> + Send + Sync;
type CallTest = dyn Fn(&Call) -> bool + Send + Sync;
type Listener = dyn Fn(&Entry) + Send + Sync;
type Notifier = dyn Fn(&Gateway, &Entry) + Send + Sync;
/// Says whether an error leaves the effect in doubt, or `None` if it is not of this closure's type.
type ErrorClassifier = dyn Fn(&dyn Any) -> Option<bool> + Send + Sync;

/// The user's lookup for unknown actions, and how long it may take.
#[derive(Clone)]
pub(super) struct Reconciler {
    pub limit: Duration,
    pub look_up: Arc<dyn Fn(Entry) -> BoxFuture<'static, Finding> + Send + Sync>,
}

impl Gateway {
    /// A gateway with this boundary's rules and approver. Every tool counts as a write until
    /// [`tool`](Self::tool) says otherwise.
    ///
    /// Give answers through [`approve`](Self::approve) and [`reject`](Self::reject). A gateway does
    /// not use the approvals and counts that the boundary keeps in memory.
    pub fn new(mut boundary: Boundary, journal: Journal) -> Self {
        // These would never be turned on, because a gateway admits no call through its boundary.
        if !boundary.rules.history_judges.is_empty() || !boundary.rules.labels.is_empty() {
            let reason = "a gateway cannot keep `label_tool` or `require_source`; \
                          use `Tool::labels` and `Tool::value_from`";
            boundary = boundary.rule("provenance", move |_| Verdict::deny(reason));
        }
        let policy = digest::sha256(Vec::from_iter(boundary.rules.names()).join("\n"));
        let shared = SharedSettings {
            expire_after: millis(Duration::from_secs(24 * 60 * 60)),
            max_repeats: boundary.max_repeats,
            ..SharedSettings::default()
        };
        let settings = Settings {
            boundary,
            tools: BTreeMap::new(),
            other_tools: Arc::new(|_| Tool::write()),
            other_masks: Vec::new(),
            reads_untrusted: None,
            error_classifiers: Vec::new(),
            reconciler: None,
            approver: Principal::system_user(),
            on_pending: None,
            notifier: None,
            result_reader: None,
            shorten_mcp_reply: None,
            traces_arguments: false,
            shared: Arc::new(shared),
        };
        Self { journal, settings: Arc::new(settings), tenant: None }
            .describe(|setting| setting.policy = policy)
    }

    /// Confines this gateway to one tenant. It then opens its runs there, and sees nothing of any other.
    ///
    /// A gateway that is not confined is that of the journal's owner. It lists, finds and answers the
    /// actions of every tenant, and its pause holds them all. By a run's name it means a run of the
    /// tenant with the empty name.
    #[must_use]
    pub fn tenant(self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Describes the tool of this name.
    #[must_use]
    pub fn tool(self, name: &str, tool: Tool) -> Self {
        self.set(|settings| _ = settings.tools.insert(name.into(), tool))
    }

    /// Sets the text whose hash each receipt carries, so that an auditor can tell which rules were in
    /// force. Give it your policy file, or your code's revision. The default is the names of the
    /// rules, because a closure cannot be hashed.
    ///
    /// The journal keeps each such text, once.
    #[must_use]
    pub fn policy_text(self, text: &str) -> Self {
        self.set_shared(|shared| shared.policy_text = Some(text.into()))
            .describe(|setting| setting.policy = digest::sha256(text))
    }

    /// Sets how long a request may wait for an answer, and how long an approval may then wait to be
    /// used. The default is a day.
    #[must_use]
    pub fn expire(self, after: Duration) -> Self {
        self.set_shared(|shared| shared.expire_after = millis(after))
    }

    /// Sets the name under which the answers of [`Boundary::approver`] are recorded. The default is
    /// the operating system's user.
    #[must_use]
    pub fn approver_name(self, approver: impl Into<Principal>) -> Self {
        self.set(|settings| settings.approver = approver.into())
    }

    /// Calls `listener` the first time that a caller is told that its action waits for a person.
    ///
    /// It runs in that caller's task, so it should only pass the news on. If the process crashes at
    /// that moment, the listener is not called again.
    #[must_use]
    pub fn on_pending(self, listener: impl Fn(&Entry) + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.on_pending = Some(Arc::new(listener)))
    }

    /// Asks a person about a write while another call of the same tool has an unknown outcome,
    /// because a model that may not repeat a call tends to reword it. `docs/runs.md` says which calls
    /// ask. A gateway that is made from a policy file always does this.
    #[must_use]
    pub fn ask_after_unknown(self) -> Self {
        self.with_guard_setting(AskAfterUnknown)
    }

    /// Sets the thresholds at which a run counts as stuck in a loop. The next call of the loop is
    /// then denied.
    #[must_use]
    pub fn loops(self, loops: Loops) -> Self {
        self.with_guard_setting(loops)
    }

    /// Tells the guards how to read results that come in an envelope, such as a JSON-RPC reply.
    ///
    /// `read` returns the contents without the parts that always differ, such as a request id, so
    /// that equal results can be recognised. It returns them as `Err` if they report a failure. Such
    /// a result then verifies no subject and satisfies no `after`.
    #[doc(hidden)]
    #[must_use]
    pub fn results(
        self,
        read: impl Fn(Value) -> Result<Value, Value> + Send + Sync + 'static,
    ) -> Self {
        self.set(|settings| settings.result_reader = Some(Arc::new(read)))
            .describe(|setting| setting.has_envelopes = true)
    }

    /// Adds each call's arguments to its tracing span, after the tool's `secret` and `mask` were applied.
    #[must_use]
    pub fn trace_arguments(self) -> Self {
        self.set(|settings| settings.traces_arguments = true)
    }

    /// Says which of a tool's errors leave its effect in doubt, as a network timeout does. Such an
    /// error makes the action unknown.
    ///
    /// Give one closure for each error type. Once you have given any, an error of a type without a
    /// closure counts as ambiguous, and so does an error on which its closure panics.
    #[must_use]
    pub fn ambiguous<E: 'static>(self, test: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        let classify = move |error: &dyn Any| error.downcast_ref().map(&test);
        self.set(|settings| settings.error_classifiers.push(Arc::new(classify)))
    }

    /// Describes the tool of each call that [`tool`](Self::tool) does not cover.
    #[cfg(feature = "policy")]
    pub(crate) fn other_tools(
        self,
        masks: Vec<Mask>,
        describe: impl Fn(&Call) -> Tool + Send + Sync + 'static,
    ) -> Self {
        self.set(|settings| {
            (settings.other_masks, settings.other_tools) = (masks, Arc::new(describe))
        })
    }

    /// The masks of all tools, for a text that belongs to none of them.
    pub(super) fn every_mask(&self) -> Vec<Mask> {
        let mut masks = self.settings.other_masks.clone();
        self.settings.tools.values().for_each(|tool| _ = Mask::add_all(&mut masks, &tool.masks));
        masks
    }

    /// Adds rules to the gateway's boundary.
    #[cfg(feature = "agent")]
    pub(crate) fn with_rules(self, add: impl FnOnce(Boundary) -> Boundary) -> Self {
        self.set(|settings| settings.boundary = add(settings.boundary.clone()))
    }

    /// This gateway with its guards and its tools, and no rules.
    pub(in crate::gateway) fn without_rules(self) -> Self {
        self.set(|settings| settings.boundary = Boundary::new())
    }

    #[cfg(feature = "sqlite")]
    pub(in crate::gateway) fn shared(&self) -> &SharedSettings {
        &self.settings.shared
    }

    /// Names the project folder. A grant only covers calls of the same project, which matters where
    /// several projects share a scope, as they do behind a hook.
    #[cfg(feature = "policy")]
    pub(crate) fn project(self, folder: String) -> Self {
        self.set_shared(|shared| shared.project = folder)
    }

    /// Makes the guards on a run, and its limit on calls, record what they would have stopped.
    #[cfg(feature = "policy")]
    pub(crate) fn observing(self) -> Self {
        self.set_shared(|shared| shared.observes = true)
    }

    /// Keeps this gateway's business keys and budgets apart from those of other gateways on the same
    /// journal. A load test runs many copies of one scenario this way.
    #[cfg(feature = "proof")]
    pub(crate) fn in_namespace(self, namespace: &str) -> Self {
        self.set_shared(|shared| shared.namespace = Some(namespace.into()))
    }

    /// Adds a guard's setting for every call. [`Tool::with_setting`] adds one for a single tool.
    pub(in crate::gateway) fn with_guard_setting(self, setting: impl Setting) -> Self {
        self.set_shared(|shared| shared.guards.add(setting))
    }

    pub(super) fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    pub(super) fn set_shared(self, change: impl FnOnce(&mut SharedSettings)) -> Self {
        self.set(|settings| change(Arc::make_mut(&mut settings.shared)))
    }

    /// This gateway for a caller that blocks on each step anyway. Its steps run on the caller's own
    /// thread whenever the journal is idle, which is faster.
    pub(super) fn blocking(mut self) -> Self {
        self.journal.inline = InlineSteps::All;
        self
    }

    /// Runs one step of the state machine in a transaction. The step is queued at once, even if the
    /// reply is never awaited.
    pub(in crate::gateway) fn step<T: Send + 'static>(
        &self,
        durability: Durability,
        step: impl Fn(&mut Lifecycle) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        let (shared, tenant) = (self.settings.shared.clone(), self.tenant.clone());
        self.journal.transact(durability, move |tx| {
            let lifecycle = Lifecycle::new(tx, &shared.setting.policy);
            step(&mut match tenant.as_deref() {
                None => lifecycle.for_owner(),
                Some("") => lifecycle,
                Some(name) => {
                    check_name("a tenant's name", name).map(|()| lifecycle.for_tenant(name))?
                }
            })
        })
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("boundary", &self.settings.boundary).finish_non_exhaustive()
    }
}
