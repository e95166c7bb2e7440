//! The state of a `harness serve` process: the present version of its policy, with the gateway that was
//! built from it and the runs that it has opened.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use agent_boundary::gateway::{Gateway, Journal, Principal, Run, RunOptions};
use agent_boundary::policy::{Loader, Policy, Sees};
use tokio::sync::Mutex;

use super::moved;
use super::wire::{self, Fault, RunSpec, ToolFailure};
use crate::support::gateways;
use crate::support::live_policy::{PolicyFile, PolicyText};
use crate::support::observing::Announcer;
use crate::support::principals::RequesterOptions;
use crate::support::{Failure, GlobalOptions};

/// The cache of open runs is emptied at this size. Opening a run again is cheap, so the protocol needs no
/// op that closes one.
const MAX_OPEN_RUNS: usize = 1024;

pub(super) struct Engine {
    global: GlobalOptions,
    file: PolicyFile,
    journal: Journal,
    /// The principal of a run that names none.
    principal: Principal,
    /// The scope of a run that names none.
    scope: String,
    /// The last version of the policy that loaded.
    loaded: RefCell<Rc<Loaded>>,
    /// Why the file did not load when it was last there, if it did not.
    mistake: RefCell<Option<String>>,
    announcer: Announcer,
    /// Held by an op that reads stored calls. Its request is small, but what it reads may not be, so
    /// such ops take turns.
    pub(super) reading: Mutex<()>,
}

/// One version of the policy, with all that was built from it.
pub(super) struct Loaded {
    pub(super) policy: Policy,
    gateway: Gateway,
    /// The content of the policy's file when it was loaded.
    text: Option<PolicyText>,
    runs: RefCell<HashMap<String, Run>>,
}

impl Engine {
    pub(super) fn new(
        requester: &RequesterOptions,
        global: &GlobalOptions,
    ) -> Result<Self, Failure> {
        let mut pinned = global.clone();
        let file = PolicyFile::pin(&mut pinned)?;
        // If the file cannot be read, the loader says why.
        let text = file.text_if_there().unwrap_or_default();
        let policy = global.load_policy(Loader::default())?;
        let journal = global.open_or_create_journal()?.inline_reads();
        let engine = Self {
            announcer: Announcer::default(),
            loaded: RefCell::new(Loaded::new(policy, text, &journal, global)?),
            mistake: RefCell::default(),
            reading: Mutex::default(),
            principal: requester.principal(),
            scope: moved::default_scope(file.path()),
            global: pinned,
            file,
            journal,
        };
        engine.announce_mode();
        Ok(engine)
    }

    /// Says so if the policy has just begun to only observe. A client may have no way to show our stderr,
    /// so it is told too.
    fn announce_mode(&self) {
        if self.announcer.loaded(&self.loaded.borrow().policy) {
            wire::warn_of_observing();
        }
    }

    /// The policy as its file says now, or the reason why no call may be judged.
    ///
    /// Removing the file changes nothing, because a deployment may delete the folder of a program that is
    /// still running. The last policy stays in force, and so does the last mistake.
    pub(super) fn current(&self) -> Result<Rc<Loaded>, Fault> {
        let text = self.file.text_if_there();
        let text = text.map_err(|error| Failure::about(self.file.path(), error));
        if let Some(text) = text.transpose() {
            let reloaded = text.and_then(|text| self.reload(text));
            self.mistake.replace(reloaded.err().map(|failure| failure.to_string()));
        }
        match self.mistake.borrow().as_ref() {
            Some(mistake) => Err(Fault::unavailable(mistake)),
            None => Ok(self.loaded.borrow().clone()),
        }
    }

    fn reload(&self, text: PolicyText) -> Result<(), Failure> {
        if self.loaded.borrow().text.as_ref() != Some(&text) {
            let policy = self.global.load_policy(Loader::default())?;
            self.loaded.replace(Loaded::new(policy, Some(text), &self.journal, &self.global)?);
            self.announce_mode();
        }
        Ok(())
    }

    /// Whether a call that was judged under `loaded` must be judged again.
    pub(super) fn is_outdated(&self, loaded: &Rc<Loaded>) -> bool {
        !self.current().is_ok_and(|current| Rc::ptr_eq(&current, loaded))
    }

    /// The gateway for the ops that judge no call. While the file is broken, it is that of the last policy
    /// which loaded, since a mistake in the policy must not keep a person from rejecting a call.
    pub(super) fn gateway(&self, tenant: Option<&str>) -> Gateway {
        let loaded = self.current().unwrap_or_else(|_| self.loaded.borrow().clone());
        tenant.into_iter().fold(loaded.gateway.clone(), Gateway::tenant)
    }

    /// Opens the run that a request describes. If that lists `children`, returns the last child's run.
    pub(super) async fn open(&self, loaded: &Loaded, spec: &RunSpec) -> Result<Run, Fault> {
        let key = format!("{spec:?}");
        if let Some(run) = loaded.runs.borrow().get(&key) {
            return Ok(run.clone());
        }
        let restricted =
            |options: RunOptions, read_only| if read_only { options.read_only() } else { options };
        let scope = spec.scope.as_ref().unwrap_or(&self.scope);
        let mut options = loaded.policy.run_options(&spec.name).scope(scope);
        if let Some(barrier) = spec.barrier {
            options = options.barrier(barrier);
        }
        let options = restricted(options, spec.read_only);
        let principal = spec.principal.as_ref().unwrap_or(&self.principal);
        let gateway = loaded.gateway_of(spec);
        let mut run = match gateway.open(options, principal).await {
            Ok(run) => run,
            Err(error) => {
                let advice = moved::run_advice(&gateway, &spec.name, scope, principal).await;
                return Err(advice.map_or_else(|| error.into(), Fault::refused));
            }
        };
        for child in &spec.children {
            run = run.delegate(restricted(RunOptions::new(&child.name), child.read_only)).await?;
        }
        let mut runs = loaded.runs.borrow_mut();
        if runs.len() >= MAX_OPEN_RUNS {
            runs.clear();
        }
        Ok(runs.entry(key).or_insert(run).clone())
    }
}

impl Loaded {
    /// The gateway that sees this run's tenant, and no other.
    pub(super) fn gateway_of(&self, run: &RunSpec) -> Gateway {
        self.gateway.clone().tenant(run.tenant.as_deref().unwrap_or_default())
    }

    /// Refuses a call in a shared run if the policy ties its tool to the history of one piece of work.
    pub(super) fn admit(&self, run: &RunSpec, tool: &str) -> Result<(), Fault> {
        let key = run.shared.then(|| self.policy.key_that_needs_own_run(tool)).flatten();
        let Some(key) = key else { return Ok(()) };
        Err(Fault::refused(format!(
            "the policy has `{key}` for the tool `{tool}`, so it must be called in a named run (in \
             Python, inside `with boundary.run(NAME):`). Outside one, the words and labels of one \
             user's work would count for another's"
        )))
    }

    fn new(
        policy: Policy,
        text: Option<PolicyText>,
        journal: &Journal,
        global: &GlobalOptions,
    ) -> Result<Rc<Self>, Failure> {
        let gateway = gateways::for_front_end(&policy, Sees::Results, journal.clone(), global)?;
        let gateway = gateway.ambiguous(ToolFailure::is_unknown);
        Ok(Rc::new(Self { policy, gateway, text, runs: RefCell::default() }))
    }
}
