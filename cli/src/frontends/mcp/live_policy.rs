//! The policy and the run that the proxy's calls go through. Both are rebuilt when the policy's file is
//! edited, and when the server's list of tools changes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use agent_boundary::gateway::{Barrier, Gateway, Journal, ResultRules, Run, RunOptions};
use agent_boundary::policy::{Loader, Policy, Schemas, Sees};
use serde_json::{Value, json};

use super::failure::CallFailure;
use super::pins::{Change, Pins};
use super::settings::Settings;
use super::{max_result, outline, shared_labels};
use crate::support::gateways;
use crate::support::live_policy::{PolicyFile, PolicyText};
use crate::support::observing::Announcer;
use crate::support::{Failure, GlobalOptions};

/// The MCP method that reads a resource. The policy sees such a request as a call of a tool of this name.
pub(super) const READ_RESOURCE: &str = "resources/read";

pub(crate) struct LivePolicy {
    pub(super) settings: Settings,
    pub(super) pins: Pins,
    pub(super) global: GlobalOptions,
    file: PolicyFile,
    journal: Journal,
    /// The server's own description of each tool.
    tools: RefCell<BTreeMap<String, Value>>,
    listing: Cell<Listing>,
    /// Whether the policy had `mcp.pin_tools` when the last list came.
    pins_tools: Cell<bool>,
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
    /// `global` must load `file`.
    pub(crate) fn new(
        settings: Settings,
        file: PolicyFile,
        global: GlobalOptions,
        journal: Journal,
    ) -> Self {
        Self {
            pins: Pins::new(
                &settings.server,
                settings.team.is_some(),
                global.tenant_name(),
                journal.clone(),
            ),
            pins_tools: Cell::new(false),
            journal,
            settings,
            global,
            file,
            tools: RefCell::default(),
            listing: Cell::default(),
            loaded: RefCell::default(),
            every_mask: RefCell::default(),
            announcer: Announcer::default(),
        }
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
        let run = shared_labels::open_run((&policy, &gateway), &self.settings, options).await?;
        // A team's server says that itself, once for all its sessions.
        if self.settings.team.is_none() {
            self.announcer.loaded(&policy);
        }
        let current = Loaded { policy, gateway, run, text };
        self.loaded.replace(Some(current.clone()));
        Ok(current)
    }

    pub(super) fn every_mask(&self) -> ResultRules {
        self.every_mask.borrow().clone()
    }

    fn run_options(&self, policy: &Policy, name: &str) -> RunOptions {
        let mut options = policy.run_options(name).scope(&self.settings.scope);
        if let Some(team) = &self.settings.team {
            options = options.agent(&team.agent);
        }
        // One client's pending call must not hold the writes of all the others.
        if self.settings.is_shared() {
            options = options.barrier(Barrier::PerAction);
        }
        if self.settings.read_only { options.read_only() } else { options }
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
            let schema = |tool: &Value| {
                tool.get("inputSchema").cloned().map_or(true.into(), with_null_for_headers)
            };
            let schemas = tools.iter().map(|(name, tool)| (name.as_str(), schema(tool)));
            let schemas = schemas.chain([(READ_RESOURCE, true.into())]);
            let list = schemas.map(|(name, schema)| json!({"name": name, "inputSchema": schema}));
            loader = loader.schemas(Schemas::from_value(&list.collect())?);
        }
        self.global.load_policy(loader)
    }

    /// A loader that, under `--trust-annotations`, believes the server about which tools only read.
    fn loader(&self) -> Loader {
        let mut loader = if self.settings.team.is_some() {
            Loader::default().on_server()
        } else {
            Loader::default()
        };
        for (name, tool) in self.tools.borrow().iter() {
            if self.settings.trust_annotations && claims_to_only_read(tool) {
                loader = loader.only_reads(name);
            }
        }
        loader
    }

    /// Records one page of a `tools/list` result, and removes from it the tools that could never be called.
    /// Returns whether the client must get the page as it is now, in place of the server's own text.
    pub(super) fn learn_tools(&self, page: &mut Value) -> bool {
        let is_last = page.get("nextCursor").is_none_or(Value::is_null);
        let Some(tools) = page.get_mut("tools").and_then(Value::as_array_mut) else {
            self.set_listing(Listing::Unavailable);
            return false;
        };
        let name =
            |tool: &Value| tool.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        let (mut is_news, listing) =
            (false, if is_last { Listing::Complete } else { Listing::Incomplete });
        for mut tool in tools.iter().cloned() {
            self.pins.see(&tool);
            if self.tools.borrow().get(&name(&tool)) == Some(&tool) {
                continue;
            }
            is_news = true;
            // An invalid schema is the server's mistake. Drop the schema, so that the tool can still be called.
            if Schemas::from_value(&json!([tool])).is_err()
                && let Some(tool) = tool.as_object_mut()
            {
                tool.remove("inputSchema");
            }
            self.tools.borrow_mut().insert(name(&tool), tool);
        }
        if is_news || self.listing.get() != listing {
            self.set_listing(listing);
        }
        let Ok(policy) = self.global.load_policy(self.loader()) else { return false };
        let before = tools.len();
        tools.retain(|tool| {
            !policy.always_denies(&name(tool))
                && (!self.settings.read_only || policy.only_reads(&name(tool)))
        });
        let is_filtered = tools.len() != before;
        if let Some(scope) = page.get_mut("cacheScope").filter(|_| is_filtered) {
            *scope = "private".into();
        }
        // With a repeated key, or in a part that was too large to parse, the text could hold what was not pinned.
        self.pins_tools.set(policy.pins_tools());
        is_filtered || policy.pins_tools()
    }

    /// Pins the tools if this is the first time that their whole list has been seen.
    pub(super) async fn pin_first_list(&self) {
        // A call tries again, and is refused if that fails.
        if self.pins_tools.get() && self.listing.get() == Listing::Complete {
            let _ = self.pins.record_first_list().await;
        }
    }

    /// What a person must accept before this tool is called, if the policy pins tools.
    pub(super) async fn change_of(
        &self,
        tool: &str,
        policy: &Policy,
    ) -> Result<Option<Change>, Failure> {
        if !policy.pins_tools() || tool == READ_RESOURCE {
            return Ok(None);
        }
        if self.listing.get() == Listing::Complete {
            self.pins.record_first_list().await?;
        } else if !self.pins.has_seen(tool) {
            return Err(Failure::Input(
                "the server gave no list of its tools, which `mcp.pin_tools` needs".into(),
            ));
        }
        Ok(self.pins.change_of(tool).await?)
    }

    /// The server's own schema for this tool's arguments.
    pub(super) fn schema_of(&self, tool: &str) -> Option<Value> {
        self.tools.borrow().get(tool)?.get("inputSchema").cloned()
    }

    /// Whether the server must be asked for its list before this tool's call can be judged.
    pub(super) fn needs_listing(&self, tool: &str) -> bool {
        // A server may add a tool without sending `list_changed`, so an unknown name is worth a new look.
        let is_new = || !self.tools.borrow().contains_key(tool);
        let is_wanted = match self.listing.get() {
            Listing::Incomplete => true,
            Listing::Complete => is_new(),
            // A remote server may only have been out of reach.
            Listing::Unavailable => self.settings.uses_http,
        };
        tool != READ_RESOURCE && is_wanted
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

/// The protocol lets a client send null for an optional argument that is mirrored in a header, to leave it out.
fn with_null_for_headers(mut schema: Value) -> Value {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for (name, property) in
        schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
    {
        let is_optional_header =
            property.get("x-mcp-header").is_some() && !required.contains(&name.as_str().into());
        if let Some(kind) = property
            .get_mut("type")
            .filter(|kind| is_optional_header && kind.is_string() && *kind != "null")
        {
            *kind = json!([kind, "null"]);
        }
    }
    schema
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
