//! Stores what a replay needs beside the receipts. See `journal/notes.rs`.

use super::evaluation::SharedSettings;
use super::machine::{Details, Lifecycle};
use super::tables::{POLICY_TEXTS, SETTINGS};
use crate::gateway::api::{Error, State};
use crate::gateway::journal::notes::{Gap, Note};
use crate::gateway::journal::tables::Text;
use crate::gateway::journal::{ActionRecord, encode};
use crate::support::masks::{Mask, Masker};

impl Lifecycle<'_> {
    /// Stores a gateway's setting and its policy's text, unless the journal has them.
    pub(crate) fn keep_setting(&mut self, settings: &SharedSettings) -> Result<(), Error> {
        let slot = SETTINGS.at(&settings.setting_id);
        if slot.get(self.tx)?.is_some() {
            return Ok(());
        }
        slot.set(self.tx, &settings.setting)?;
        let Some(text) = &settings.policy_text else { return Ok(()) };
        POLICY_TEXTS.at(&settings.setting.policy).set(self.tx, &Text(text.to_string()))
    }

    /// Writes a receipt that is only there for its note.
    pub(crate) fn note(&mut self, event: &str, run: &str, note: Note) -> Result<(), Error> {
        // Nothing may be stored about an erased run.
        if self.run(run).and_then(|run| self.why_erased(&run))?.is_some() {
            return Ok(());
        }
        self.run_receipt(event, run, Details { note: Some(note), ..Details::default() })
    }

    /// A number that grows with each receipt that this step writes.
    pub(crate) fn receipts_written(&self) -> u64 {
        self.receipts_written
    }

    /// Records that the person said yes at the host's own prompt.
    pub(crate) fn accepted_at_host(&mut self, id: &str) -> Result<(), Error> {
        let action = self.stored(id)?;
        if action.state != State::Delegated || action.erased || action.accepted {
            return Ok(());
        }
        self.receipt("accepted", &action, Details::default())?;
        self.tx.put_action(&ActionRecord { accepted: true, ..action })
    }
}

/// Takes from a call's note whatever its masks forbid keeping. `has_masked` says whether they changed
/// the arguments. The facts and the rewritten texts may then repeat the value, in any form.
pub(super) fn mask_note(note: &mut Option<Note>, masks: &[Mask], has_masked: bool) {
    let has_a_match = |json: &str| Masker::new(masks).json(json).is_some();
    match note {
        _ if masks.is_empty() => {}
        Some(Note::Facts(facts)) if has_a_match(facts) => *note = None,
        Some(Note::Sent(sent)) => {
            let rewritten = Some(&sent.rewritten).filter(|texts| !texts.is_empty());
            let rewritten = rewritten.and_then(|texts| encode(texts).ok());
            if has_masked || sent.facts.iter().chain(&rewritten).any(|json| has_a_match(json)) {
                (sent.facts, sent.rewritten) = (None, Vec::new());
                sent.gap.get_or_insert(Gap::Masked);
            }
        }
        _ => {}
    }
}
