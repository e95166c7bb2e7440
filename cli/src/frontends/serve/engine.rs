//! The state of a `harness serve` process: the present version of its policy, with the gateway that was
//! built from it and the runs that it has opened.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use agent_boundary::gateway::{Gateway, Journal, Principal, Run, RunOptions};
use agent_boundary::policy::{Loader, Policy, Sees};
use agent_boundary::support::lock;

use super::replies::Fault;
use super::wire::{Caller, RunSpec, ToolFailure, needed};
use super::{moved, responder};
use crate::support::gateways;
use crate::support::live_policy::{PolicyFile, PolicyText};
use crate::support::observing::Announcer;
use crate::support::{Failure, GlobalOptions};

/// The cache of open runs is emptied at this size. Opening a run again is cheap, so the protocol needs no
/// op that closes one.
const MAX_OPEN_RUNS: usize = 1024;

/// Where the engine runs, as seen from the tools.
pub(super) enum Place {
    /// On their machine, as its client's child process. This is the principal of a run that names none.
    BesideClient(Principal),
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    Server,
}

pub(super) struct Engine {
    global: GlobalOptions,
    file: PolicyFile,
    pub(super) journal: Journal,
    /// Set on stdio while just one call is under way. Its steps then skip the way to the journal's thread and back.
    pub is_alone: Arc<AtomicBool>,
    place: Place,
    /// The scope of a run that names none.
    scope: String,
    policy: Mutex<PolicyState>,
    /// Held on stdio by an op that reads stored calls. Its request is small, but what it reads may not be,
    /// so such ops take turns.
    pub(super) reading: tokio::sync::Mutex<()>,
}

struct PolicyState {
    /// The last version of the policy that loaded.
    loaded: Arc<Loaded>,
    /// Why the file did not load when it was last there, if it did not.
    mistake: Option<String>,
    announcer: Announcer,
}

/// One version of the policy, with all that was built from it.
pub(super) struct Loaded {
    pub(super) policy: Policy,
    pub(super) gateway: Gateway,
    /// The gateway for hooks, or the guard that keeps them from using this policy.
    pub for_hooks: Result<Gateway, String>,
    /// The content of the policy's file when it was loaded.
    text: Option<PolicyText>,
    runs: Mutex<HashMap<String, Run>>,
}

impl Engine {
    pub(super) fn new(place: Place, global: &GlobalOptions) -> Result<Self, Failure> {
        let mut pinned = global.clone();
        let file = PolicyFile::pin(&mut pinned)?;
        // If the file cannot be read, the loader says why.
        let text = file.text_if_there().unwrap_or_default();
        let policy = global.load_policy(place.loader())?;
        let is_alone = Arc::<AtomicBool>::default();
        let journal = global.open_or_create_journal()?.inline_while(is_alone.clone());
        let loaded = Loaded::new(policy, text, &journal, global)?;
        let state = PolicyState { loaded, mistake: None, announcer: Announcer::default() };
        state.announce_mode();
        Ok(Self {
            policy: Mutex::new(state),
            reading: tokio::sync::Mutex::default(),
            scope: moved::default_scope(file.path()),
            global: pinned,
            place,
            file,
            journal,
            is_alone,
        })
    }

    /// The policy as its file says now, or the reason why no call may be judged.
    ///
    /// Removing the file changes nothing, because a deployment may delete the folder of a program that is
    /// still running. The last policy stays in force, and so does the last mistake.
    pub(super) fn current(&self) -> Result<Arc<Loaded>, Fault> {
        let mut state = lock(&self.policy);
        let text = self.file.text_if_there();
        let text = text.map_err(|error| Failure::about(self.file.path(), error));
        if let Some(text) = text.transpose() {
            let mistake = text.and_then(|text| self.reload(&mut state, text)).err();
            let mistake = mistake.map(|failure| failure.to_string());
            // Whoever runs a server does not see the refusals that its clients get.
            if matches!(self.place, Place::Server) && mistake != state.mistake {
                let news = mistake.as_deref().unwrap_or("the policy loads again");
                let _ = writeln!(io::stderr(), "harness: {news}");
            }
            state.mistake = mistake;
        }
        match &state.mistake {
            Some(mistake) => Err(Fault::unavailable(mistake)),
            None => Ok(state.loaded.clone()),
        }
    }

    /// The command's options, with the policy's file fixed.
    #[cfg(feature = "server")]
    pub(super) fn global(&self) -> &GlobalOptions {
        &self.global
    }

    /// The last version of the policy that loaded, without a look at its file.
    pub(super) fn last_loaded(&self) -> Arc<Loaded> {
        lock(&self.policy).loaded.clone()
    }

    /// The present policy or, while its file has a mistake, the last version that loaded. No call may be
    /// judged by this.
    pub(super) fn current_or_last(&self) -> Arc<Loaded> {
        self.current().unwrap_or_else(|_| self.last_loaded())
    }

    fn reload(&self, state: &mut PolicyState, text: PolicyText) -> Result<(), Failure> {
        if state.loaded.text.as_ref() != Some(&text) {
            let policy = self.global.load_policy(self.place.loader())?;
            state.loaded = Loaded::new(policy, Some(text), &self.journal, &self.global)?;
            state.announce_mode();
        }
        Ok(())
    }

    /// Completes if a call that was judged under `loaded` must be judged again, for as long as it `is_watched`.
    ///
    /// This future needs no waker. Put it first in a biased `select!`, which then polls it before each poll of
    /// the call. So a waiting call never proceeds under a policy that has since been edited.
    pub(super) async fn outdated(&self, loaded: &Arc<Loaded>, is_watched: impl Fn() -> bool) {
        let is_current = || self.current().is_ok_and(|current| Arc::ptr_eq(&current, loaded));
        poll_fn(|_| if is_watched() && !is_current() { Poll::Ready(()) } else { Poll::Pending })
            .await
    }

    /// The gateway for the ops that judge no call. While the file is broken, it is that of the last policy
    /// which loaded, since a mistake in the policy must not keep a person from rejecting a call.
    pub(super) fn gateway(&self, tenant: Option<&str>) -> Gateway {
        let loaded = self.current_or_last();
        tenant.into_iter().fold(loaded.gateway.clone(), Gateway::tenant)
    }

    /// The present policy, and under it the run in which this tool is to be called.
    pub(super) async fn open_for_call(
        &self,
        spec: &RunSpec,
        tool: &str,
    ) -> Result<(Arc<Loaded>, Run), Fault> {
        let loaded = self.current()?;
        loaded.admit(spec, tool)?;
        let run = self.open(&loaded, spec).await?;
        Ok((loaded, run))
    }

    /// Opens the run that a request describes. If that lists `children`, returns the last child's run.
    pub(super) async fn open(&self, loaded: &Loaded, spec: &RunSpec) -> Result<Run, Fault> {
        let key = format!("{spec:?}");
        if let Some(run) = lock(&loaded.runs).get(&key) {
            return Ok(run.clone());
        }
        let restricted =
            |options: RunOptions, read_only| if read_only { options.read_only() } else { options };
        let scope = spec.scope.as_ref().unwrap_or(&self.scope);
        let mut options = loaded.policy.run_options(&spec.name).scope(scope);
        if let Some(barrier) = spec.barrier {
            options = options.barrier(barrier);
        }
        let options =
            restricted(spec.agent.iter().fold(options, RunOptions::agent), spec.read_only);
        let principal = match &self.place {
            Place::BesideClient(default) => spec.principal.as_ref().unwrap_or(default),
            Place::Server => needed("principal", spec.principal.as_ref())?,
        };
        let gateway = loaded.gateway_of(spec)?;
        let mut run = match gateway.open(options, principal).await {
            Ok(run) => run,
            Err(error) if spec.agent.is_some() => return Err(error.into()),
            Err(error) => {
                let advice = moved::run_advice(&gateway, &spec.name, scope, principal).await;
                return Err(advice.map_or_else(|| error.into(), Fault::refused));
            }
        };
        for child in &spec.children {
            run = run.delegate(restricted(RunOptions::new(&child.name), child.read_only)).await?;
        }
        let mut runs = lock(&loaded.runs);
        if runs.len() >= MAX_OPEN_RUNS {
            runs.clear();
        }
        Ok(runs.entry(key).or_insert(run).clone())
    }
}

impl Place {
    fn loader(&self) -> Loader {
        match self {
            Self::BesideClient(_) => Loader::default(),
            Self::Server => Loader::default().on_server(),
        }
    }
}

impl PolicyState {
    /// Says so if the policy has just begun to only observe. A client may have no way to show our stderr,
    /// so it is told too.
    fn announce_mode(&self) {
        if self.announcer.loaded(&self.loaded.policy) {
            responder::warn_of_observing();
        }
    }
}

impl Loaded {
    /// The gateway that sees this run's tenant, and no other.
    pub(super) fn gateway_of(&self, run: &RunSpec) -> Result<Gateway, Fault> {
        let for_hooks = || self.for_hooks.clone().map_err(Fault::refused);
        let gateway = match run.caller {
            Caller::Program => self.gateway.clone(),
            Caller::Hook { reports_mcp_reply: false } => for_hooks()?,
            Caller::Hook { reports_mcp_reply: true } => gateways::reading_mcp_replies(for_hooks()?),
        };
        Ok(gateway.tenant(run.tenant.as_deref().unwrap_or_default()))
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
    ) -> Result<Arc<Self>, Failure> {
        let for_front_end = |sees| gateways::for_front_end(&policy, sees, journal.clone(), global);
        let gateway = for_front_end(Sees::Results)?.ambiguous(ToolFailure::is_unknown);
        let for_hooks = for_front_end(Sees::Calls)
            .map_err(|error| format!("a hook cannot use this server: {error}"));
        Ok(Arc::new(Self { policy, gateway, for_hooks, text, runs: Mutex::default() }))
    }
}
