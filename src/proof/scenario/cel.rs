//! A scenario's expressions, each kind with the variables that it may use.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::policy::Expression;

macro_rules! kinds {
    ($($kind:ident: $($variable:ident)+;)+) => {$(
        #[derive(Clone, Deserialize)]
        #[serde(try_from = "String")]
        pub(in crate::proof) struct $kind(Arc<Expression>);

        impl TryFrom<String> for $kind {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                Expression::new(&text, &[$(stringify!($variable)),+]).map(|own| Self(own.into()))
            }
        }

        impl $kind {
            pub(in crate::proof) fn on(&self, $($variable: &Value),+) -> Result<Value, String> {
                self.0.evaluate(&[$((stringify!($variable), $variable)),+])
            }
        }
    )+};
}

// The outcome cannot name `answer`, so no verdict can rest on the agent's words.
kinds! {
    OfWorld: state files calls before now;
    OfAnswer: answer;
    OfCall: tool args;
    OfTool: state args now;
    OfHeard: last heard;
}

/// The truth of an expression's value.
pub(in crate::proof) fn truth(value: Result<Value, String>) -> Result<bool, String> {
    value?.as_bool().ok_or_else(|| "it gives neither true nor false".into())
}
