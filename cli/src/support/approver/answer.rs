//! Gives an approver's answer to one action.

use agent_boundary::gateway::{self, Entry, Finding, Gateway, Grant, Signed, State, Term};
use agent_boundary::harness::{Boundary, Call};
use serde_json::Value;

use super::display::{EntryView, role_option};
use crate::support::principals::ApproverOptions;
use crate::support::remote::Remote;
use crate::support::{Failure, GlobalOptions};

/// What a person says about one action.
pub(crate) enum Answer {
    Approve,
    /// Approve these arguments in place of the requested ones.
    ApproveEdited(Value),
    /// Approve the action, and also later calls like it for this term.
    Grant(Term),
    Reject,
    /// Settle an unknown outcome.
    Resolve(Finding),
    Cancel,
}

/// What the person saw when they answered. A field that is `None` is not compared.
#[derive(Default)]
pub(crate) struct Shown {
    /// The digest of the call.
    pub(crate) digest: Option<String>,
    /// The action's revision, which differs if, for example, another rule has asked since.
    pub(crate) revision: Option<String>,
}

/// An answer that the journal has recorded.
pub(crate) struct Answered {
    /// The action's full id.
    pub(crate) action: String,
    /// The grant that an [`Answer::Grant`] made.
    pub(crate) grant: Option<Grant>,
}

/// Why an answer was not recorded.
pub(crate) enum AnswerError {
    /// The action is not as it was shown. `state` is its present state.
    Changed {
        action: String,
        state: State,
    },
    Gateway(gateway::Error),
}

/// Finds the action whose id starts with `id`, checks that it is still as it was `shown`, and
/// records the answer.
///
/// `answer` is the result of parsing the person's input. A parse error is returned only after those
/// two checks, because correcting an edit is pointless if its action is gone or has changed.
pub(crate) async fn give<E: From<AnswerError>>(
    gateway: &Gateway,
    id: &str,
    shown: &Shown,
    answer: Result<Answer, E>,
    by: Signed,
) -> Result<Answered, E> {
    let entry = gateway.find(id).await.map_err(AnswerError::Gateway)?;
    let action = entry.id().to_owned();
    if !shown.matches(&entry) {
        return Err(AnswerError::Changed { action, state: entry.state() }.into());
    }
    let answer = answer?;
    let grant = record(gateway, &entry, answer, by).await.map_err(AnswerError::Gateway)?;
    Ok(Answered { action, grant })
}

/// [`give`] for a command such as `harness approve ID`. It blocks, and compares nothing, since a
/// command does not know what its user last saw.
pub(crate) fn give_blocking(
    gateway: &Gateway,
    id: &str,
    answer: Result<Answer, Failure>,
    by: Signed,
) -> Result<Answered, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let answered = runtime.block_on(give(gateway, id, &Shown::default(), answer, by));
    // The gateway says which role is missing. Only a command knows how a person can name one.
    if let Err(Failure::Refused(why)) = &answered
        && let Ok(entry) = gateway.find(id).wait()
        && let Some(role) =
            entry.approver_role().filter(|role| why.ends_with(&format!("the role `{role}`")))
    {
        let option = role_option(role);
        return Err(Failure::Refused(format!(
            "{why}. If you hold it, add `{option}` to the command"
        )));
    }
    answered
}

/// Has a server record an answer, and confirms it with `verb`. `keys` are the request's own keys.
pub(crate) fn give_through(
    server: &Remote,
    (op, verb): (&str, &str),
    keys: Value,
    by: &ApproverOptions,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let entry: Value = server.request(op, by.add_to_request(keys)?)?;
    Ok(global.print(&entry, &EntryView::from_server(&entry)?.answered(verb))?)
}

/// Parses edited arguments. `source` names the input in an error message, such as `--args`.
///
/// The text gets the same strict parsing as a model's arguments, so a repeated key is not silently
/// dropped, and a large integer is not rounded.
pub(crate) fn parse_arguments(source: &str, text: &str) -> Result<Value, Failure> {
    match Boundary::new().admit(Call::parse("", text)) {
        Ok(_) if text.trim().is_empty() => {
            Err(Failure::about(source, "it is empty; write {} for no arguments"))
        }
        Ok(call) => Ok(call.args().clone()),
        Err(denied) => Err(Failure::about(source, denied.reason())),
    }
}

/// Parses how long a grant lasts: `run`, or a duration such as `15m`.
pub(crate) fn parse_term(text: &str) -> Result<Term, String> {
    if text == "run" {
        return Ok(Term::Run);
    }
    match humantime::parse_duration(text) {
        Ok(time) if !time.is_zero() => Ok(Term::Time(time)),
        _ => Err("write `run`, or a time such as 15m, 8h or 7d".into()),
    }
}

impl Shown {
    pub(crate) fn matches(&self, entry: &Entry) -> bool {
        self.digest.as_ref().is_none_or(|digest| digest == entry.digest())
            && self.revision.as_ref().is_none_or(|revision| *revision == entry.revision())
    }
}

impl From<AnswerError> for Failure {
    fn from(error: AnswerError) -> Self {
        match error {
            AnswerError::Changed { state, .. } => {
                Self::Refused(format!("it has changed since it was shown, and is {state} now"))
            }
            AnswerError::Gateway(error) => error.into(),
        }
    }
}

async fn record(
    gateway: &Gateway,
    entry: &Entry,
    answer: Answer,
    by: Signed,
) -> Result<Option<Grant>, gateway::Error> {
    match answer {
        Answer::Grant(term) => return gateway.grant(entry, by, term).await.map(Some),
        Answer::Approve => gateway.approve(entry, by).await?,
        Answer::ApproveEdited(args) => gateway.approve_edited(entry, by, args).await?,
        Answer::Reject => gateway.reject(entry, by).await?,
        Answer::Resolve(finding) => gateway.resolve(entry, by, finding).await?,
        Answer::Cancel => gateway.cancel_action(entry.id(), by).await?,
    }
    Ok(None)
}
