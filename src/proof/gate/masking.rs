//! Keeps secrets, and whatever would differ on the next play, out of reports.

use serde_json::Value;

use super::world::{Record, World};
use crate::harness::Call;

impl World {
    /// Learns the values of this call's secret arguments, to mask them wherever else they turn up.
    pub(super) fn note_secrets(&self, call: &Call) {
        self.record().secrets.extend(self.gateway.secrets_in(call));
    }

    pub(super) fn masked_text(&self, text: &str, record: &Record) -> String {
        let top = self.project.parent().unwrap_or(&self.project).to_string_lossy();
        let text =
            text.replace(&format!("{top}/project"), "{project}").replace(&*top, "{project}/..");
        let spellings = |secret: &String| {
            let quoted = Value::from(secret.as_str()).to_string();
            [secret.clone(), quoted.get(1..quoted.len() - 1).unwrap_or_default().into()]
        };
        let mut secrets = Vec::from_iter(
            record.secrets.iter().flat_map(spellings).filter(|secret| !secret.is_empty()),
        );
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.iter().fold(text, |text, secret| text.replace(secret, "***"))
    }

    /// Long texts are cut too, after they are masked.
    pub(super) fn masked(&self, value: &Value, record: &Record) -> Value {
        let mask = |text: &str| format!("{:.500}", self.masked_text(text, record));
        match value {
            Value::String(text) => mask(text).into(),
            Value::Number(number) if mask(&number.to_string()).contains('*') => "***".into(),
            Value::Array(items) => items.iter().map(|item| self.masked(item, record)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(name, field)| (mask(name), self.masked(field, record)))
                .collect(),
            other => other.clone(),
        }
    }
}
