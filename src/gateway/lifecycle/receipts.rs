//! Writes the receipt of each step, with the action's secrets masked.

use super::machine::{Details, Lifecycle};
use super::masked::mask_arguments;
use super::noting::mask_note;
use crate::gateway::api::{Error, digest, pointer};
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
        if !action.secret.is_empty() {
            self.mask_body(action, &mut body)?;
        }
        self.mask_reasons(action, [&mut body.reason])?;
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

    /// An action's arguments as its receipts show them.
    pub(super) fn masked_args(&mut self, action: &ActionRecord) -> Result<String, Error> {
        let mut args =
            mask_args(&self.effective_call(action)?.args, &action.secret, &mut Secrets::default())?;
        mask_arguments(&mut args, &action.masks);
        Ok(args)
    }

    /// Masks the secret arguments, and each place where the reason quotes one. A reason may quote
    /// the request or the edit, so the secrets of both are looked for.
    fn mask_body(&mut self, action: &ActionRecord, body: &mut Body) -> Result<(), Error> {
        let mut secrets = Secrets::default();
        for (_, StoredCall { mut args, .. }) in self.stored_calls(action)? {
            mask_args(&args, &action.secret, &mut secrets)?;
            // A mask may have replaced a part of a secret in the reason. The rest must still go.
            if mask_arguments(&mut args, &action.masks) {
                mask_args(&args, &action.secret, &mut secrets)?;
            }
        }
        if let Some(args) = &mut body.args {
            *args = mask_args(args, &action.secret, &mut secrets)?;
        }
        body.reason = match action.malformed {
            // The reason quotes arguments that could not be parsed, so the secrets in them cannot be
            // found. None of it is kept.
            true => "the arguments cannot be read".into(),
            false => secrets.hide_in(&body.reason, MASK),
        };
        Ok(())
    }

    fn append(&mut self, header: Header, body: Body) -> Result<(), Error> {
        self.receipts_written += 1;
        let (tenant, policy) = (self.tx.tenant().into(), self.policy.into());
        self.tx.append(Header { tenant, policy, ..header }, body)
    }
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
