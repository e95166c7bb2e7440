//! The policy and the run that the proxy's calls go through. Both are rebuilt when the policy's file is
//! edited, and when the server's list of tools changes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::env;

use agent_boundary::gateway::{Gateway, Journal, ResultRules, Run, RunOptions};
use agent_boundary::policy::{Loader, Policy, Schemas, Sees};
use agent_boundary::sandbox::Command;
use serde_json::{Value, json};

use super::failure::CallFailure;
use super::options::ProxyOptions;
use super::{max_result, outline, shared_labels};
use crate::support::gateways;
use crate::support::live_policy::{PolicyFile, PolicyText};
use crate::support::observing::Announcer;
use crate::support::refusal_log::RefusalLog;
use crate::support::{Failure, GlobalOptions};

/// The MCP method that reads a resource. The policy sees such a request as a call of a tool of this name.
pub(super) const READ_RESOURCE: &str = "resources/read";

pub(super) struct LivePolicy {
    pub(super) options: ProxyOptions,
    pub(super) global: GlobalOptions,
    file: PolicyFile,
    journal: Journal,
    run: String,
    /// Identifies this policy, server and folder, so that a restarted proxy finds its pending calls again.
    scope: String,
    /// The server's own description of each tool.
    tools: RefCell<BTreeMap<String, Value>>,
    listing: Cell<Listing>,
    /// `None` if the policy must be loaded again.
    loaded: RefCell<Option<Loaded>>,
    /// The masks of all tools, in the last version of the policy that could be loaded.
    every_mask: RefCell<ResultRules>,
    announcer: Announcer,
}

/// How much of the server's list of tools is known.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Listing {
    /// The list has not been fetched, has more pages, or is out of date.
    #[default]
    Incomplete,
    Complete,
    /// The server gives no list, so arguments are not checked against any schema.
    Unavailable,
}

/// One version of the policy, with the gateway and the run that were built from it.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) policy: Policy,
    pub(super) gateway: Gateway,
    pub(super) run: Run,
    /// The content of the policy's file when it was loaded.
    text: PolicyText,
}

impl LivePolicy {
    pub(super) fn new(options: ProxyOptions, mut global: GlobalOptions) -> Result<Self, Failure> {
        let file = PolicyFile::pin(&mut global)?;
        let run = options.run.clone().unwrap_or_else(|| gateways::new_run_name("mcp"));
        let server: Vec<_> = options.server.iter().map(|word| word.to_string_lossy()).collect();
        let scope =
            json!([file.path().to_string_lossy(), server, env::current_dir()?.to_string_lossy()])
                .to_string();

        Ok(Self {
            journal: global.open_or_create_journal()?.inline_reads(),
            options,
            global,
            file,
            run,
            scope,
            tools: RefCell::default(),
            listing: Cell::default(),
            loaded: RefCell::default(),
            every_mask: RefCell::default(),
            announcer: Announcer::default(),
        })
    }

    /// The policy as its file says now.
    pub(super) async fn current(&self) -> Result<Loaded, Failure> {
        let text = self.file.text().map_err(|error| Failure::about(self.file.path(), error))?;
        if let Some(current) = self.loaded.borrow().as_ref().filter(|current| current.text == text)
        {
            return Ok(current.clone());
        }
        let policy = self.policy()?;
        let gateway =
            gateways::for_front_end(&policy, Sees::Results, self.journal.clone(), &self.global)?;
        let gateway = gateway.ambiguous(CallFailure::is_ambiguous).results(tool_outcome);
        let gateway = gateway.mcp_replies(max_result::fit_message);
        self.every_mask.replace(policy.every_mask());
        let options = |name: &str| self.run_options(&policy, name);
        let (place, principal) = ((&*self.run, &*self.scope), self.options.requester.principal());
        let run = shared_labels::open_run((&policy, &gateway), place, options, principal).await?;
        self.announcer.loaded(&policy);
        let current = Loaded { policy, gateway, run, text };
        self.loaded.replace(Some(current.clone()));
        Ok(current)
    }

    /// The server's command in the sandbox of this version of the policy. A later edit of the policy does
    /// not change the sandbox.
    pub(super) fn sandboxed_server(&self, loaded: &Loaded) -> Result<Command, Failure> {
        let ProxyOptions { sandbox_options, server, read_only, .. } = &self.options;
        let refusals = RefusalLog::for_open_run(loaded.run.clone());
        sandbox_options.command(&loaded.policy, server, *read_only, refusals)
    }

    pub(super) fn every_mask(&self) -> ResultRules {
        self.every_mask.borrow().clone()
    }

    fn run_options(&self, policy: &Policy, name: &str) -> RunOptions {
        let options = policy.run_options(name).scope(&self.scope);
        if self.options.read_only { options.read_only() } else { options }
    }

    /// Whether the policy's file has changed since `current` was loaded, or can no longer be read.
    pub(super) fn is_outdated(&self, current: &Loaded) -> bool {
        !self.file.text().is_ok_and(|text| text == current.text)
    }

    /// Loads the policy, with the server's schemas if its whole list of tools is known.
    fn policy(&self) -> Result<Policy, Failure> {
        let mut loader = self.loader();
        if self.listing.get() == Listing::Complete {
            let tools = self.tools.borrow();
            let schema = |tool: &Value| tool.get("inputSchema").cloned().unwrap_or(true.into());
            let schemas = tools.iter().map(|(name, tool)| (name.as_str(), schema(tool)));
            let schemas = schemas.chain([(READ_RESOURCE, true.into())]);
            let list = schemas.map(|(name, schema)| json!({"name": name, "inputSchema": schema}));
            loader = loader.schemas(Schemas::from_value(&list.collect())?);
        }
        self.global.load_policy(loader)
    }

    /// A loader that, under `--trust-annotations`, believes the server about which tools only read.
    fn loader(&self) -> Loader {
        let mut loader = Loader::default();
        for (name, tool) in self.tools.borrow().iter() {
            if self.options.trust_annotations && claims_to_only_read(tool) {
                loader = loader.only_reads(name);
            }
        }
        loader
    }

    /// Records one page of a `tools/list` result, and removes from it the tools that could never be called.
    /// Returns whether it removed any.
    pub(super) fn learn_tools(&self, page: &mut Value) -> bool {
        let is_last = page.get("nextCursor").is_none_or(Value::is_null);
        let Some(tools) = page.get_mut("tools").and_then(Value::as_array_mut) else {
            self.set_listing(Listing::Unavailable);
            return false;
        };
        let name =
            |tool: &Value| tool.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        for mut tool in tools.iter().cloned() {
            // An invalid schema is the server's mistake. Drop the schema, so that the tool can still be called.
            if Schemas::from_value(&json!([tool])).is_err()
                && let Some(tool) = tool.as_object_mut()
            {
                tool.remove("inputSchema");
            }
            self.tools.borrow_mut().insert(name(&tool), tool);
        }
        self.set_listing(if is_last { Listing::Complete } else { Listing::Incomplete });
        let Ok(policy) = self.global.load_policy(self.loader()) else { return false };
        let before = tools.len();
        tools.retain(|tool| {
            !policy.always_denies(&name(tool))
                && (!self.options.read_only || policy.only_reads(&name(tool)))
        });
        tools.len() != before
    }

    /// The server's own schema for this tool's arguments.
    pub(super) fn schema_of(&self, tool: &str) -> Option<Value> {
        self.tools.borrow().get(tool)?.get("inputSchema").cloned()
    }

    /// Whether the server must be asked for its list before this tool's call can be judged.
    pub(super) fn needs_listing(&self, tool: &str) -> bool {
        // A server may add a tool without sending `list_changed`, so an unknown name is worth a new look.
        let is_new = || !self.tools.borrow().contains_key(tool);
        let listing = self.listing.get();
        tool != READ_RESOURCE
            && (listing == Listing::Incomplete || listing == Listing::Complete && is_new())
    }

    pub(super) fn forget_tools(&self) {
        self.tools.take();
        self.set_listing(Listing::Incomplete);
    }

    /// Also drops the loaded policy, since that was built with the earlier list.
    pub(super) fn set_listing(&self, listing: Listing) {
        self.listing.set(listing);
        self.loaded.take();
    }
}

pub(crate) fn claims_to_only_read(tool: &Value) -> bool {
    tool.pointer("/annotations/readOnlyHint") == Some(&true.into())
}

/// What the gateway's guards see of a server's reply: `Ok` with the result if the tool succeeded, and
/// otherwise `Err`. A reply that only hands out a task id is not a success yet.
///
/// The reply's `id` and `_meta` are left out. They differ each time, which would hide from the loop
/// check that a tool keeps returning the same thing.
fn tool_outcome(line: Value) -> Result<Value, Value> {
    let mut reply = outline::parse(line.as_str().unwrap_or_default()).unwrap_or_default();
    let Some(mut result) = reply.remove("result") else {
        return Err(reply.remove("error").unwrap_or_default());
    };
    if let Some(result) = result.as_object_mut() {
        result.remove("_meta");
    }
    let is_task =
        result.get("content").is_none() && result.get("task").or(result.get("taskId")).is_some();
    if is_task || result.get("isError").is_some_and(|failed| failed == true) {
        Err(result)
    } else {
        Ok(result)
    }
}
