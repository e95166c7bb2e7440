//! Reads what the journal keeps about one action, for a person who judges it or audits it.

use serde_json::Value;

use super::evaluation::Evaluation;
use super::machine::Lifecycle;
use super::receipts::{MASK, redacted};
use super::tables::{POLICY_TEXTS, SCHEMAS, SETTINGS};
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::notes::Setting;
use crate::gateway::journal::tables::{Slot, Text};
use crate::gateway::journal::{ActionRecord, Part};
use crate::toolkit::json;

/// What is stored with an action, with its secret arguments redacted wherever they are quoted.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Contents {
    /// The arguments as they were requested.
    pub requested: Value,
    /// The arguments that an approver put in their place.
    pub edit: Option<Value>,
    /// What the tool returned, as JSON text, if that is stored.
    pub result: Option<String>,
    /// Whether all of this was erased with its run.
    pub is_erased: bool,
    /// The JSON Schema of the tool's arguments, if a front end gave it when a call asked.
    pub schema: Option<Value>,
}

impl Lifecycle<'_> {
    pub(crate) fn contents(&mut self, id: &str) -> Result<Contents, Error> {
        let action = self.stored(id)?;
        let secrets = self.secrets_of(&action)?;
        let result = self.tx.payload(id, Part::Result)?;
        let mut contents = Contents {
            result: result.map(|result| secrets.hide_in(&result, MASK)),
            is_erased: action.erased,
            schema: schema_of(&action).get(self.tx)?,
            ..Contents::default()
        };
        for (part, call) in self.stored_calls(&action)? {
            let args = json::read(&redacted(&action, &call)?).map_err(Error::damaged)?;
            match part {
                Part::Edit => contents.edit = Some(args),
                _ => contents.requested = args,
            }
        }
        Ok(contents)
    }

    /// The setting with this id, and the text of its policy.
    pub(crate) fn setting(&mut self, id: &str) -> Result<Option<(Setting, String)>, Error> {
        let Some(setting) = SETTINGS.at(id).get(self.tx)? else { return Ok(None) };
        let text = POLICY_TEXTS.at(&setting.policy).get(self.tx)?;
        Ok(text.map(|Text(text)| (setting, text)))
    }

    /// Stores the schema that came with a call which asks. A call that simply runs needs none.
    pub(super) fn keep_schema(
        &mut self,
        action: &ActionRecord,
        evaluation: &Evaluation,
    ) -> Result<(), Error> {
        let (slot, Some(schema)) = (schema_of(action), &evaluation.schema) else { return Ok(()) };
        let is_kept = slot.get(self.tx)?.as_ref() == Some(schema);
        if is_kept { Ok(()) } else { slot.set(self.tx, schema) }
    }
}

fn schema_of(action: &ActionRecord) -> Slot<Value> {
    SCHEMAS
        .at(&digest::of_list(&[action.scope.as_str().into(), action.tool.as_str().into()], "null"))
}
