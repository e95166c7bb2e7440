//! What the gateway needs to know about a tool.

use std::time::Duration;

/// How a tool behaves. An argument is named by its key, or by a JSON Pointer such as `/card/number`.
#[derive(Clone, Debug, Default)]
pub struct Tool {
    pub(super) reads: bool,
    pub(super) fenced: bool,
    pub(super) errors_are_ambiguous: bool,
    pub(super) key: Vec<String>,
    pub(super) ignore: Vec<String>,
    pub(super) secret: Vec<String>,
    pub(super) role: Option<String>,
    pub(super) approver: Option<String>,
    pub(super) timeout: Option<Duration>,
}

impl Tool {
    /// A tool with effects. It is committing from its start, unless it is [`fenced`](Self::fenced).
    pub fn write() -> Self {
        Self::default()
    }

    /// A tool with no effect. No barrier or pause holds it, and it waits for no disk sync.
    pub fn read() -> Self {
        Self { reads: true, ..Self::default() }
    }

    /// Promises that the tool has no effect before [`Action::commit`](super::Action::commit)
    /// succeeds. Until then it can be cancelled, and is simply run again after a crash.
    #[must_use]
    pub fn fenced(self) -> Self {
        Self { fenced: true, ..self }
    }

    /// Treats each of its errors as leaving the effect in doubt.
    #[must_use]
    pub fn errors_are_ambiguous(self) -> Self {
        Self { errors_are_ambiguous: true, ..self }
    }

    /// The arguments that form its business key: one effect per value, across runs and machines.
    #[must_use]
    pub fn key(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: pointers(arguments), ..self }
    }

    /// The arguments that make no other call of it, such as a description.
    #[must_use]
    pub fn ignore(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { ignore: pointers(arguments), ..self }
    }

    /// The arguments that are masked in receipts. An approver still sees them.
    #[must_use]
    pub fn secret(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { secret: pointers(arguments), ..self }
    }

    /// The role that a run's principal needs to call it.
    #[must_use]
    pub fn role(self, role: impl Into<String>) -> Self {
        Self { role: Some(role.into()), ..self }
    }

    /// The role that a person needs to approve or resolve a call of it.
    #[must_use]
    pub fn approver(self, role: impl Into<String>) -> Self {
        Self { approver: Some(role.into()), ..self }
    }

    /// How long it may take once it starts. Waiting for an approval does not count.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

fn pointers(arguments: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let pointer = |name: String| match name.starts_with('/') {
        true => name,
        false => format!("/{}", name.replace('~', "~0").replace('/', "~1")),
    };
    arguments.into_iter().map(|name| pointer(name.into())).collect()
}

/// Calls `change` on each value that a pointer names. `*` stands for each item of a list.
pub(super) fn visit(
    value: &mut serde_json::Value,
    pointer: &str,
    change: &mut dyn FnMut(&mut serde_json::Value),
) {
    let star =
        pointer.split_once("/*").filter(|(_, rest)| rest.is_empty() || rest.starts_with('/'));
    match star {
        None => value.pointer_mut(pointer).into_iter().for_each(change),
        Some((list, rest)) => {
            let items = value.pointer_mut(list).and_then(|list| list.as_array_mut());
            items.into_iter().flatten().for_each(|item| visit(item, rest, change));
        }
    }
}
