//! The policy and the run that calls go through, kept up with the policy's file and the server's tools.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{env, fs, process};

use agent_boundary::gateway::{Gateway, Journal, Run};
use agent_boundary::policy::{Loader, Policy, Schemas};
use serde_json::{Value, json};

use super::Options;
use crate::{Common, Failure, install, notify};

pub(super) const READ_RESOURCE: &str = "resources/read";

pub(super) struct Guard {
    pub(super) options: Options,
    common: Common,
    file: PathBuf,
    journal: Journal,
    run: String,
    scope: String,
    /// The server's schemas, and whether their last page has been seen.
    schemas: RefCell<(BTreeMap<String, Value>, bool)>,
    loaded: RefCell<Option<(Vec<u8>, Current)>>,
}

#[derive(Clone)]
pub(super) struct Current {
    pub(super) policy: Policy,
    pub(super) gateway: Gateway,
    pub(super) run: Run,
}

impl Guard {
    pub(super) fn new(options: Options, mut common: Common) -> Result<Self, Failure> {
        let file = install::absolute(&common.policy_file()?)?;
        common.policy = Some(file.clone().into());
        let started = humantime::format_rfc3339_millis(SystemTime::now());
        let run = options.run.clone().unwrap_or_else(|| format!("mcp:{started}:{}", process::id()));
        let server: Vec<_> = options.server.iter().map(|word| word.to_string_lossy()).collect();
        let scope = json!([file.to_string_lossy(), server, env::current_dir()?.to_string_lossy()])
            .to_string();
        let (schemas, loaded) = Default::default();
        Ok(Self {
            journal: common.open_journal(true)?,
            options,
            common,
            file,
            run,
            scope,
            schemas,
            loaded,
        })
    }

    /// The file is compared by content, since an edit can keep both its size and its time.
    pub(super) async fn current(&self) -> Result<Current, Failure> {
        let text = fs::read(&self.file).map_err(|error| Failure::about(&self.file, error))?;
        if let Some((_, current)) =
            self.loaded.borrow().as_ref().filter(|(loaded, _)| *loaded == text)
        {
            return Ok(current.clone());
        }
        let policy = self.policy()?;
        let gateway = notify::gateway(&policy, self.journal.clone())?;
        // The server's own errors are replies. An error here means that no reply came.
        let gateway = gateway.ambiguous(|_: &String| true);
        let options = policy.run_options(&self.run).scope(&self.scope);
        let options = if self.options.read_only { options.read_only() } else { options };
        let run = gateway.open(options, self.options.agent.principal()).await?;
        let current = Current {
            policy,
            gateway,
            run: run.waiting(Duration::from_secs(self.options.wait.into())),
        };
        self.loaded.replace(Some((text, current.clone())));
        Ok(current)
    }

    fn policy(&self) -> Result<Policy, Failure> {
        let (mut schemas, whole) = self.schemas.borrow().clone();
        schemas.insert(READ_RESOURCE.into(), true.into());
        let tools: Value = schemas
            .iter()
            .map(|(name, schema)| json!({"name": name, "inputSchema": schema}))
            .collect();
        let schemas = whole.then(|| Schemas::from_value(&tools)).transpose()?;
        self.common.load(schemas.into_iter().fold(Loader::default(), Loader::schemas))
    }

    /// Learns a page of `tools/list`, and takes out what could never be called. Returns whether it did.
    pub(super) fn listed(&self, page: &mut Value) -> bool {
        let whole = page.get("nextCursor").is_none_or(Value::is_null);
        let Some(tools) = page.get_mut("tools").and_then(Value::as_array_mut) else { return false };
        let name =
            |tool: &Value| tool.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        for tool in tools.iter() {
            // A schema that cannot be used is the server's fault, and no reason to refuse its tool.
            let usable =
                tool.get("inputSchema").filter(|_| Schemas::from_value(&json!([tool])).is_ok());
            self.schemas.borrow_mut().0.insert(name(tool), usable.cloned().unwrap_or(true.into()));
        }
        self.schemas_are(whole);
        let (Ok(policy), before) = (self.common.load(Loader::default()), tools.len()) else {
            return false;
        };
        tools.retain(|tool| {
            !policy.always_denies(&name(tool))
                && (!self.options.read_only || policy.only_reads(&name(tool)))
        });
        tools.len() != before
    }

    /// Until the list is whole, and after the server changes it, no schema is held against a call.
    pub(super) fn schemas_are(&self, whole: bool) {
        self.schemas.borrow_mut().1 = whole;
        self.loaded.take();
    }
}
