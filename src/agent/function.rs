//! A tool that the loop can call.

use std::error::Error;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::channel::oneshot;
use serde_json::{Value, json};

use super::Declaration;
use crate::gateway::Action;

/// A tool's own failure, which the model reads. If it is an [`Unknown`], the run waits for a person.
pub type ToolError = Box<dyn Error + Send + Sync>;

/// The error of a tool that cannot tell whether its effect happened, as after a network timeout.
#[derive(Clone, Debug)]
pub struct Unknown(pub String);

/// A tool's declaration and its code.
#[derive(Clone)]
pub struct Function {
    pub(super) declaration: Declaration,
    pub(super) body: Arc<dyn Fn(Action) -> Result<String, ToolError> + Send + Sync>,
    /// Set once its server has ended, so that no call is charged which could not be sent.
    pub(super) down: Arc<AtomicBool>,
}

/// A tool's error, once keys are out of its text.
#[derive(Debug)]
pub(super) struct Failure {
    pub(super) text: String,
    pub(super) is_unknown: bool,
}

impl Function {
    /// `schema` is the JSON Schema of its arguments, for the model. Whether it reads or writes, and
    /// all else about it, is for the gateway or the policy to say.
    pub fn new<F>(name: &str, description: &str, schema: Value, body: F) -> Self
    where
        F: Fn(Action) -> Result<String, ToolError> + Send + Sync + 'static,
    {
        Self {
            declaration: Declaration { name: name.into(), description: description.into(), schema },
            body: Arc::new(body),
            down: Arc::default(),
        }
    }

    /// From a declaration as MCP writes it.
    pub(crate) fn declared<F>(tool: &Value, body: F) -> Option<Self>
    where
        F: Fn(Action) -> Result<String, ToolError> + Send + Sync + 'static,
    {
        let text = |key| tool.get(key).and_then(Value::as_str);
        let schema = tool.get("inputSchema").cloned().unwrap_or(json!({"type": "object"}));
        Some(Self::new(text("name")?, text("description").unwrap_or_default(), schema, body))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    pub(super) fn is_down(&self) -> bool {
        self.down.load(SeqCst)
    }

    /// On a thread of its own, so that a deadline or a cancel ends the wait for one that blocks.
    pub(super) async fn call(
        &self,
        action: Action,
        clean: impl Fn(String) -> String,
    ) -> Result<String, Failure> {
        let (body, (send, ended), span) =
            (self.body.clone(), oneshot::channel(), tracing::Span::current());
        let work = move || {
            send.send(span.in_scope(|| catch_unwind(AssertUnwindSafe(|| body(action))))).is_ok()
        };
        let _ = std::thread::Builder::new().stack_size(8 << 20).spawn(work);
        match ended.await.unwrap_or_else(|_| Ok(Err("it could not be started".into()))) {
            Ok(Ok(output)) => Ok(clean(output)),
            Ok(Err(error)) => Err(Failure {
                text: clean(format!("{error:#}")),
                is_unknown: error.is::<Unknown>(),
            }),
            // The gateway knows what a panic means for the effect.
            Err(panic) => resume_unwind(panic),
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.name()).finish()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Unknown {}
