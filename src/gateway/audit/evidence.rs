//! Gathers all that the journal has about one action. The approver's page shows it, and checks edits by it.

use serde_json::{Map, Value};

use super::receipts::{Receipt, read};
use crate::gateway::api::{Error, Reply};
use crate::gateway::driver::{Entry, Gateway};
use crate::gateway::journal::notes::{Note, Setting};
use crate::gateway::journal::receipt_row::{Body, ReceiptRow};
use crate::gateway::journal::{Durability, decode};
use crate::gateway::lifecycle::Contents;
use crate::toolkit::json;

/// All that the journal has about one action.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Evidence {
    /// The action's receipts in its run, the oldest first. Archived ones are missing.
    pub receipts: Vec<Receipt>,
    /// Its arguments and its result.
    pub contents: Contents,
    /// What the guards told the approver about their asks, such as where a value came from.
    pub explanation: Vec<String>,
    /// The setting under which it was requested, and the text of that policy. `None` for an action of
    /// journal version 1, and for a gateway that was given no policy's text.
    pub setting: Option<(Setting, String)>,
    /// The facts that last came with its call. `None` if the journal could not keep them.
    pub facts: Option<Map<String, Value>>,
    /// The other runs whose labels counted for its call.
    pub sharers: Vec<String>,
}

impl Gateway {
    /// Reads all receipts of the action's run in order to find its own, so it is slow in a very long run.
    #[doc(hidden)]
    pub fn evidence(&self, entry: &Entry) -> Reply<Evidence> {
        let gateway = self.clone().tenant(entry.tenant());
        let (id, run) = (entry.id().to_owned(), entry.run().to_owned());
        Reply::new(async move {
            let (mut evidence, mut setting, mut after) = (Evidence::default(), None, 0);
            loop {
                let page = gateway.rows(Some(&run), after).await?;
                let Some(last) = page.last() else { break };
                after = last.seq;
                for row in page.iter().filter(|row| row.header.contains(&id)) {
                    setting = evidence.take_in(&id, row)?.or(setting);
                }
            }
            let stored = gateway.step(Durability::Unsynced, move |lifecycle| {
                let setting = setting.as_deref().map(|id| lifecycle.setting(id)).transpose()?;
                Ok((lifecycle.contents(&id)?, setting.flatten()))
            });
            (evidence.contents, evidence.setting) = stored.await?;
            Ok(evidence)
        })
    }
}

impl Evidence {
    /// Adds a receipt if it is this action's. Returns the id of the setting that it names, if it names one.
    fn take_in(&mut self, action: &str, row: &ReceiptRow) -> Result<Option<String>, Error> {
        let receipt = read(row)?;
        if receipt.action.as_deref() != Some(action) {
            return Ok(None);
        }
        self.receipts.push(receipt);
        let facts_in = |text: &str| json::read(text).ok()?.as_object().cloned();
        match row.body.as_deref().map(decode::<Body>).transpose()?.and_then(|body| body.note) {
            Some(Note::Sent(sent)) => {
                let facts = facts_in(sent.facts.as_deref().unwrap_or("{}"));
                (self.facts, self.sharers) =
                    (facts.filter(|_| sent.gap.is_none()), sent.shares_labels);
                return Ok(Some(sent.setting));
            }
            Some(Note::Facts(facts)) => self.facts = facts_in(&facts),
            Some(Note::Explained(sentences)) => self.explanation = sentences,
            _ => {}
        }
        Ok(None)
    }
}
