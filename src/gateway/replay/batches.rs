//! Decides when to try a call that waited or was refused then, and that may run now.
//!
//! The record has no moment at which such a call started. It would have started right after its request,
//! but not before the earlier calls of its batch had run: "verify the patient" must have its result
//! before "send the refill" is judged.

use std::collections::VecDeque;

use super::player::Player;
use super::recording::Event;
use crate::gateway::api::Error;
use crate::gateway::journal::Transaction;
use crate::gateway::journal::notes::Note;

impl Player<'_> {
    /// Whether this is the call that was requested last, and nothing else has happened since.
    pub fn is_latest(&self, id: &str) -> bool {
        self.open_batch.back().is_some_and(|latest| latest == id)
    }

    /// Whether this receipt was written while the open batch was submitted.
    pub fn belongs_to_the_open_batch(&self, Event { header, body, .. }: &Event) -> bool {
        match (header.event.as_str(), &body.note) {
            (_, Some(Note::Sent(sent))) => sent.continues_batch,
            ("pending" | "observed" | "covered" | "denied" | "rejected", _) => {
                header.action.as_ref().is_some_and(|id| self.is_latest(id))
            }
            // A call of the batch got no action of its own.
            ("conflict" | "refused", _) => true,
            _ => false,
        }
    }

    pub fn close_batch(&mut self) -> Result<(), Error> {
        let has_one_to_try =
            self.open_batch.iter().any(|id| self.followed.get(id).is_some_and(|it| it.is_to_try()));
        if !has_one_to_try {
            self.open_batch.clear();
            return Ok(());
        }
        let batch = std::mem::take(&mut self.open_batch);
        self.go_through(batch)
    }

    /// Goes on with the batch that waited for this call, if one did.
    pub fn resume_batch_behind(&mut self, id: &str) -> Result<(), Error> {
        self.batches_behind.remove(id).map_or(Ok(()), |rest| self.go_through(rest))
    }

    /// Tries the batch's calls in order, up to one that the others would wait for.
    fn go_through(&mut self, mut batch: VecDeque<String>) -> Result<(), Error> {
        while let Some(id) = batch.pop_front() {
            let Some(mut call) = self.followed.remove(&id) else { continue };
            self.scratch.set_tenant(&call.found.tenant);
            let is_in_the_way = call.is_in_the_way() && !batch.is_empty();
            self.try_once(&mut call)?;
            self.keep_or_report(call)?;
            if is_in_the_way {
                self.batches_behind.insert(id, batch);
                break;
            }
        }
        Ok(())
    }
}
