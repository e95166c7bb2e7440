//! Reads what the journal keeps about one action, for a person who judges it or audits it.

use serde_json::Value;

use super::evaluation::Evaluation;
use super::machine::Lifecycle;
use super::receipts::{MASK, redacted};
use super::tables::{POLICY_TEXTS, SCHEMA_ID, SCHEMAS, SETTINGS};
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::notes::Setting;
use crate::gateway::journal::tables::Text;
use crate::gateway::journal::{ActionRecord, Part};
use crate::support::masking::Secrets;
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
        let schema = SCHEMA_ID.get(&action)?.map(|Text(id)| SCHEMAS.at(&id).get(self.tx));
        let mut contents = Contents {
            result: result
                .map(|it| if action.secret.is_empty() { it } else { without(&secrets, &it) }),
            is_erased: action.erased,
            schema: schema.transpose()?.flatten(),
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

    /// Stores the schema that came with a call which asks, once, and names it in the action.
    pub(super) fn keep_schema(
        &mut self,
        action: &mut ActionRecord,
        evaluation: &Evaluation,
    ) -> Result<(), Error> {
        let Some(schema) = &evaluation.schema else { return Ok(()) };
        let id = digest::short(schema.to_string());
        if SCHEMAS.at(&id).get(self.tx)?.is_none() {
            SCHEMAS.at(&id).set(self.tx, schema)?;
        }
        SCHEMA_ID.set(action, &Text(id))
    }
}

/// A text with each secret redacted. A result is JSON whose strings often hold JSON again, and each level
/// escapes a secret once more. So each is parsed, and searched as it reads.
fn without(secrets: &Secrets, text: &str) -> String {
    fn redact(secrets: &Secrets, value: &mut Value) {
        match value {
            Value::String(text) => *text = without(secrets, text),
            Value::Array(items) => items.iter_mut().for_each(|item| redact(secrets, item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| redact(secrets, field)),
            _ => {}
        }
    }
    let Ok(parsed) = serde_json::from_str::<Value>(text) else {
        return secrets.hide_in(text, MASK);
    };
    let mut redacted = parsed.clone();
    redact(secrets, &mut redacted);
    secrets.hide_in(&if redacted == parsed { text.into() } else { redacted.to_string() }, MASK)
}
