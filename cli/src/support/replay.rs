//! Decides the journal's calls again under a policy, for `harness replay` and `harness suggest`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agent_boundary::gateway::replay::{Recording, Replayed, Setting, Unjudged, Window};
use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::Decision;
use agent_boundary::policy::{Loader, Policy};
use agent_boundary::policy_replay::FrontEnd;

use super::locations::{absolute, current_folder};
use super::{Failure, GlobalOptions, gateways, undo};

// Which of the journal's calls to look at.
#[derive(clap::Args, Clone)]
pub(crate) struct Selection {
    /// Only this run and its child runs
    run: Option<String>,
    /// Only the calls of this last stretch of time, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Only the calls that were made in this project's folder. By default the project that you are in,
    /// or every project of a --journal that does not have yours
    #[arg(long = "project", value_name = "FOLDER")]
    projects: Vec<PathBuf>,
    #[arg(skip)]
    is_for_edits: bool,
}

/// What a replay has looked at.
#[derive(Default)]
pub(crate) struct Summary {
    pub(crate) judged: u64,
    /// How many calls could not be judged, for each reason.
    pub(crate) unjudged: BTreeMap<Unjudged, u64>,
    /// How many calls were left out because they are another project's.
    pub(crate) of_other_projects: u64,
    /// The folders of the projects whose calls were judged.
    pub(crate) projects: BTreeSet<String>,
    /// How many of the judged calls each policy had decided, by its hash.
    pub(crate) policies: BTreeMap<String, u64>,
}

/// Passes each selected call to `each`, with the policy in `text` as that call's front end would have
/// loaded it. A call that cannot be judged comes with the policy as it loads here.
pub(crate) fn replay(
    global: &GlobalOptions,
    selection: &Selection,
    text: &str,
    mut each: impl FnMut(&Replayed, &Policy) -> Result<(), Failure>,
) -> Result<Summary, Failure> {
    let project = global.load_policy(Loader::default())?.project().to_owned();
    let own = Loader::default().project(project).load_text(global.policy_file()?, text)?;
    let recording = open(global)?;
    let front_ends: BTreeMap<_, _> = recording
        .settings()
        .iter()
        .filter_map(|(id, setting)| Some((id.as_str(), (front_end_of(setting)?, setting))))
        .collect();
    let recorded = front_ends.values().map(|(front_end, _)| Path::new(&front_end.project));
    let wanted = selection.wanted_projects(recorded.collect(), own.project(), global)?;

    // Each edit of a policy makes a new setting, but few of them differ in how the policy was loaded.
    let mut loaded = BTreeMap::new();
    let mut gateways = BTreeMap::new();
    for (id, (front_end, setting)) in &front_ends {
        if wanted.contains(Path::new(&front_end.project))
            && let Ok((_, gateway)) =
                loaded.entry(front_end).or_insert_with(|| load(front_end, text, global))
        {
            let gateway = match setting.has_envelopes {
                true => gateways::reading_mcp_replies(gateway.clone()),
                false => gateway.clone(),
            };
            gateways.insert(id.to_string(), gateway);
        }
    }

    let mut summary = Summary::default();
    recording.replay(&selection.window(global), &gateways, |mut call| {
        let recorded = call.setting.as_deref().and_then(|id| front_ends.get(id));
        let policy = match recorded.map(|(front_end, _)| loaded.get(front_end)) {
            None => &own,
            Some(Some(Ok((policy, _)))) => policy,
            Some(Some(Err(problem))) => return Err(Failure::Input(problem.clone())),
            Some(None) => {
                summary.of_other_projects += 1;
                return Ok(());
            }
        };
        // Such a call has usually deleted the very files that it asked about.
        let asked_about_files =
            call.was.rule.as_deref() == Some("undo") && policy.undo_kept_for().is_some();
        if asked_about_files && call.now.as_ref().is_ok_and(|now| now.decision == Decision::Allow) {
            call.now = Err(Unjudged::FilesGone);
        }
        summary.count(&call, recorded);
        each(&call, policy)
    })?;
    Ok(summary)
}

/// The journal's history. Opening it changes nothing, and holds up no agent.
pub(crate) fn open(global: &GlobalOptions) -> Result<Recording, Failure> {
    if global.named_journal().is_none() && !global.journal_address()?.exists() {
        let problem =
            "no calls are recorded yet; let a guarded agent work first, or give --journal";
        return Err(Failure::Input(problem.into()));
    }
    Ok(Recording::open(global.open_existing_journal()?.read_only())?)
}

fn front_end_of(setting: &Setting) -> Option<FrontEnd> {
    serde_json::from_value(setting.front_end.clone()).ok()
}

/// Loads the policy as this front end would. The error only matters if one of its calls is selected.
fn load(
    front_end: &FrontEnd,
    text: &str,
    global: &GlobalOptions,
) -> Result<(Policy, Gateway), String> {
    let mut loader = front_end.loader();
    if front_end.is_hook {
        let global = global.clone();
        loader = loader.unrecorded(move |project, target, how| {
            undo::unrecorded(project, target, how, None, &global)
        });
    }
    let loaded = loader.load_text(&front_end.file, text).and_then(|policy| {
        let gateway = policy.gateway_for(front_end.sees(), Journal::memory())?;
        Ok((policy, gateway))
    });
    let who = if front_end.is_hook { "the hook" } else { "the agent" };
    loaded.map_err(|error| {
        format!("{who} in {} would refuse this policy: {error}", front_end.project)
    })
}

impl Selection {
    /// The selection from which a policy may be edited. It has every call that a person rejected, in any
    /// run, in any tenant and at any time, because all tenants share the policy. It has another project's calls only if `--project` names it.
    pub(crate) fn for_edits(&self) -> Self {
        Self { is_for_edits: true, ..self.clone() }
    }

    fn window(&self, global: &GlobalOptions) -> Window {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let since = self.since.map_or(Duration::ZERO, |since| now.saturating_sub(since));
        Window {
            tenant: global.tenant.clone(),
            run: self.run.clone(),
            since: since.as_millis() as u64,
            has_all_rejections: self.is_for_edits,
        }
    }

    /// Those of the `recorded` projects whose calls are to be judged. One journal often serves many
    /// projects, and one project's policy says nothing about another's calls.
    fn wanted_projects<'a>(
        &self,
        recorded: BTreeSet<&'a Path>,
        of_policy: &Path,
        global: &GlobalOptions,
    ) -> Result<BTreeSet<&'a Path>, Failure> {
        let unknown = |folder: &Path| {
            let listed = recorded.iter().take(20).map(|folder| folder.display().to_string());
            let listed = Vec::from_iter(listed).join(", ");
            let advice = format!(
                "the journal has no calls of this project; give --project with one of: {listed}"
            );
            Failure::about(folder, advice)
        };
        if !self.projects.is_empty() {
            let find = |folder: &PathBuf| {
                let folder = folder.canonicalize().or_else(|_| absolute(folder))?;
                recorded.get(folder.as_path()).copied().ok_or_else(|| unknown(&folder))
            };
            return self.projects.iter().map(find).collect();
        }
        if self.run.is_some() && !self.is_for_edits || recorded.is_empty() {
            return Ok(recorded);
        }
        // A policy that is only being tried may lie anywhere, so the current folder counts too.
        let here = current_folder()?;
        match [of_policy].into_iter().chain(here.ancestors()).find_map(|it| recorded.get(it)) {
            Some(own) => Ok([*own].into()),
            None if global.named_journal().is_some() && !self.is_for_edits => Ok(recorded),
            None => Err(unknown(of_policy)),
        }
    }
}

impl Summary {
    fn count(&mut self, call: &Replayed, recorded: Option<&(FrontEnd, &Setting)>) {
        if let Err(why) = call.now {
            *self.unjudged.entry(why).or_default() += 1;
            return;
        }
        self.judged += 1;
        if let Some((front_end, setting)) = recorded {
            self.projects.insert(front_end.project.clone());
            *self.policies.entry(setting.policy.clone()).or_default() += 1;
        }
    }
}
