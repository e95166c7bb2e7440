//! What the gateway needs to know about a tool.

use std::time::Duration;

use super::{GuardSettings, Mask, Setting, pointer};
use crate::support::masks;

/// Describes a tool to the gateway: whether it has effects, what its key is, and who may call it.
///
/// Name an argument by its key, such as `order`, or by a JSON Pointer, such as `/card/number`.
///
/// # Examples
///
/// ```
/// use agent_boundary::gateway::{Gateway, Journal, Tool};
/// use agent_boundary::harness::{Boundary, Call};
///
/// // One refund per order, and only after the order was looked up in the same run.
/// let gateway = Gateway::new(Boundary::new(), Journal::memory())
///     .tool("find_order", Tool::read())
///     .tool("refund", Tool::write().key(["order"]).after("find_order"));
/// let run = gateway.open("ticket-7", "support-bot").wait()?;
/// let call = |tool| run.run(Call::parse(tool, r#"{"order": 7}"#), |_| Ok::<_, String>(()));
///
/// assert_eq!(call("refund").unwrap_err().reason(), "find_order must succeed first");
/// call("find_order")??;
/// assert!(!call("refund")??.replayed);
/// assert!(call("refund")??.replayed);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Tool {
    pub(crate) reads: bool,
    pub(crate) fenced: bool,
    pub(crate) errors_are_ambiguous: bool,
    pub(crate) key: Vec<String>,
    pub(crate) ignore: Vec<String>,
    pub(crate) secret: Vec<String>,
    pub(crate) masks: Vec<masks::Mask>,
    pub(crate) max_words: Option<usize>,
    pub(crate) role: Option<String>,
    pub(crate) approver: Option<String>,
    pub(crate) approvals: Option<u8>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) guard_settings: GuardSettings,
}

impl Tool {
    /// A tool with effects. Unless it is [`fenced`](Self::fenced), the gateway assumes that its effect
    /// may begin as soon as it starts.
    pub fn write() -> Self {
        Self::default()
    }

    /// A tool with no effect. Its calls go on during a pause or while a sibling waits for approval, and
    /// they wait for no disk sync.
    pub fn read() -> Self {
        Self { reads: true, ..Self::default() }
    }

    /// Promises that the tool has no effect before [`Action::commit`](crate::gateway::Action::commit)
    /// succeeds. Until then it can be cancelled, and is simply run again after a crash.
    #[must_use]
    pub fn fenced(self) -> Self {
        Self { fenced: true, ..self }
    }

    /// Treats every error of the tool as an unknown outcome: the effect may have happened anyway.
    #[must_use]
    pub fn errors_are_ambiguous(self) -> Self {
        Self { errors_are_ambiguous: true, ..self }
    }

    /// Names the arguments that form the tool's business key. There is one effect per value, across
    /// runs and machines.
    #[must_use]
    pub fn key(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: pointers(arguments), ..self }
    }

    /// Names arguments that do not count when two calls are compared, such as a free-text description.
    #[must_use]
    pub fn ignore(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { ignore: pointers(arguments), ..self }
    }

    /// Names the arguments that are masked in receipts. An approver still sees them.
    #[must_use]
    pub fn secret(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { secret: pointers(arguments), ..self }
    }

    /// Masks this in the tool's results and errors, before they are stored or returned. Receipts, reasons,
    /// notifications and traces show the arguments masked too. Call it once for each mask.
    ///
    /// A result is masked as JSON, and read back into its type. If that type cannot hold the marker, as
    /// a `u64` cannot, the caller gets [`NoResult`](super::StoppedKind::NoResult). An error whose text
    /// was masked comes as [`Errored`](super::StoppedKind::Errored), and not in its own type.
    #[must_use]
    pub fn mask(mut self, mask: Mask) -> Self {
        masks::Mask::add_all(&mut self.masks, &[mask.0]);
        self
    }

    /// Cuts the tool's results and errors to about this many words, with the
    /// [`Distiller`](crate::harness::Distiller). Of several limits the lowest counts. A result that was
    /// cut is read back into its type, as one that was [masked](Self::mask) is.
    #[must_use]
    pub fn max_words(self, words: usize) -> Self {
        Self { max_words: self.max_words.into_iter().chain([words]).min(), ..self }
    }

    /// Sets the role that a run's principal needs in order to call the tool.
    #[must_use]
    pub fn role(self, role: impl Into<String>) -> Self {
        Self { role: Some(role.into()), ..self }
    }

    /// Sets the role that a person needs in order to approve or resolve a call of the tool.
    #[must_use]
    pub fn approver(self, role: impl Into<String>) -> Self {
        Self { approver: Some(role.into()), ..self }
    }

    /// Sets how many different people must approve a call of the tool that asks. Of several numbers the
    /// highest counts. With more than one, no grant covers a call, and no host's own prompt answers it.
    #[must_use]
    pub fn approvals(self, people: u8) -> Self {
        Self { approvals: self.approvals.max(Some(people).filter(|people| *people > 1)), ..self }
    }

    /// Sets how long the tool may take once it has started. Waiting for an approval does not count.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Adds a guard's setting. Each guard's own file has the public method that calls this.
    pub(crate) fn with_setting(mut self, setting: impl Setting) -> Self {
        self.guard_settings.add(setting);
        self
    }
}

fn pointers(arguments: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    arguments.into_iter().map(|name| pointer::to_argument(&name.into())).collect()
}
