//! Writes the receipt of each step, with the action's secrets masked.

use super::machine::{Details, Lifecycle};
use super::masked::mask_arguments;
use super::noting::mask_note;
use crate::gateway::api::{Error, digest, pointer};
use crate::gateway::guards::explain_asks;
use crate::gateway::journal::notes::Note;
use crate::gateway::journal::receipt_row::{Body, Header};
use crate::gateway::journal::{ActionRecord, StoredCall};
use crate::support::masking::Secrets;
use crate::toolkit::json;

/// What a receipt shows in place of a secret.
pub(crate) const MASK: &str = "[secret]";

impl Lifecycle<'_> {
    /// Writes a receipt about an action.
    pub(super) fn receipt(
        &mut self,
        event: &str,
        action: &ActionRecord,
        details: Details,
    ) -> Result<(), Error> {
        if !self.tx.keeps_receipts() {
            return Ok(());
        }
        let mut body = Body {
            note: details.note,
            digest: Some(action.digest.clone()),
            args: details.call.map(|call| call.args.clone()),
            ..Body::new(details.why.reason)
        };
        if matches!(event, "pending" | "approved") && body.note.is_none() {
            body.note = self.explanation(action)?.map(Note::Explained);
        }
        if !action.secret.is_empty() {
            self.mask_body(action, &mut body)?;
        }
        self.mask_reasons(action, reasons_in(&mut body))?;
        let has_masked = body.args.as_mut().is_some_and(|args| mask_arguments(args, &action.masks));
        mask_note(&mut body.note, &action.masks, has_masked);
        let header = Header {
            run: details.run.unwrap_or(&action.run).into(),
            action: Some(action.id.clone()),
            tool: Some(action.tool.clone()),
            actor: details.actor.map(Into::into),
            rule: Some(details.why.rule).filter(|rule| !rule.is_empty()),
            observed: details.observed,
            ..Header::new(event)
        };
        self.append(header, body)
    }

    /// Writes a receipt about a run. With an empty name, it is about the whole journal.
    pub(super) fn run_receipt(
        &mut self,
        event: &str,
        run: &str,
        details: Details,
    ) -> Result<(), Error> {
        if !self.tx.keeps_receipts() {
            return Ok(());
        }
        let header = Header {
            run: run.into(),
            actor: details.actor.map(Into::into),
            rule: Some(details.why.rule).filter(|rule| !rule.is_empty()),
            ..Header::new(event)
        };
        self.append(header, Body { note: details.note, ..Body::new(details.why.reason) })
    }

    /// What the guards tell the approver about their asks, if anything. It may quote a mere part of an argument,
    /// which no search for a whole secret would find. So it is left out if the call has anything to hide.
    fn explanation(&mut self, action: &ActionRecord) -> Result<Option<Vec<String>>, Error> {
        let sentences = explain_asks(action)?;
        if sentences.is_empty() {
            return Ok(None);
        }
        for (_, call) in self.stored_calls(action)? {
            if redacted(action, &call)? != call.args {
                return Ok(Some(vec![
                    "Not kept, because the call has secret or masked arguments".into(),
                ]));
            }
        }
        Ok(Some(sentences))
    }

    /// An action's arguments as its receipts show them.
    pub(super) fn masked_args(&mut self, action: &ActionRecord) -> Result<String, Error> {
        redacted(action, &self.effective_call(action)?)
    }

    /// Masks the secret arguments, and each place where a reason quotes one.
    fn mask_body(&mut self, action: &ActionRecord, body: &mut Body) -> Result<(), Error> {
        let mut secrets = self.secrets_of(action)?;
        if let Some(args) = &mut body.args {
            *args = mask_args(args, &action.secret, &mut secrets)?;
        }
        reasons_in(body).for_each(|reason| *reason = secrets.hide_in(reason, MASK));
        // The reason quotes arguments that could not be parsed, so the secrets in them cannot be
        // found. None of it is kept.
        if action.malformed {
            body.reason = "the arguments cannot be read".into();
        }
        Ok(())
    }

    /// The values of the secret arguments. A text may quote the request or the edit, so both count.
    pub(super) fn secrets_of(&mut self, action: &ActionRecord) -> Result<Secrets, Error> {
        let mut secrets = Secrets::default();
        for (_, StoredCall { mut args, .. }) in self.stored_calls(action)? {
            mask_args(&args, &action.secret, &mut secrets)?;
            // A mask may have replaced a part of a secret in the text. The rest must still go.
            if mask_arguments(&mut args, &action.masks) {
                mask_args(&args, &action.secret, &mut secrets)?;
            }
        }
        Ok(secrets)
    }

    fn append(&mut self, header: Header, body: Body) -> Result<(), Error> {
        self.receipts_written += 1;
        let (tenant, policy) = (self.tx.tenant().into(), self.policy.into());
        self.tx.append(Header { tenant, policy, ..header }, body)
    }
}

/// The arguments of an action's request or edit, as its receipts show them.
pub(crate) fn redacted(action: &ActionRecord, call: &StoredCall) -> Result<String, Error> {
    let mut args = mask_args(&call.args, &action.secret, &mut Secrets::default())?;
    mask_arguments(&mut args, &action.masks);
    Ok(args)
}

/// The texts of a receipt that may quote arguments.
fn reasons_in(body: &mut Body) -> impl Iterator<Item = &mut String> {
    let explanation = match &mut body.note {
        Some(Note::Explained(sentences)) => sentences.as_mut_slice(),
        _ => &mut [],
    };
    explanation.iter_mut().chain([&mut body.reason])
}

/// Returns the arguments with [`MASK`] at each of the `pointers`, and adds what stood there to `found`.
fn mask_args(args: &str, pointers: &[String], found: &mut Secrets) -> Result<String, Error> {
    let mut args = json::read(args).map_err(Error::damaged)?;
    for secret in pointers {
        pointer::for_each_mut(&mut args, secret, &mut |value| {
            found.add_argument(&std::mem::replace(value, MASK.into()))
        });
    }
    digest::canonical(&args).map_err(Error::damaged)
}
