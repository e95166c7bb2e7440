//! The options that a run was started with. They are kept in the journal, so that `harness resume`
//! needs only the run's name.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use agent_boundary::agent::{Function, McpServer, Provider, Team};
use agent_boundary::gateway::{Gateway, Journal, Principal, Progress, RunOptions, Status};
use agent_boundary::harness::visible;
use agent_boundary::policy::{Loader, Policy, Sees};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::options::LoopOptions;
use super::policy_watch::PolicyWatch;
use super::terminal;
use crate::support::gateways;
use crate::support::locations;
use crate::support::mcp::address::Address;
use crate::support::mcp::process::ServerProcess;
use crate::support::observing::Announcer;
use crate::support::refusal_log::RefusalLog;
use crate::support::{Failure, GlobalOptions};

/// How long an editor may take between emptying the policy's file and writing it again.
const TIME_TO_SAVE: Duration = Duration::from_millis(500);

/// A run's stored options. Do not rename the fields: journals hold them as JSON keys.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Setup {
    policy: PathBuf,
    folder: PathBuf,
    model: Option<String>,
    max_steps: Option<u64>,
    context: Option<usize>,
    max_output: Option<u64>,
    tool_timeout: Option<u32>,
    sandbox: bool,
    server: Vec<String>,
}

/// Whether a run is new, or goes on.
pub(crate) enum Start<'a> {
    Task(&'a str),
    /// The run is resumed, in the scope that it was begun in.
    Resume {
        scope: &'a str,
    },
}

/// What is built from one version of the policy. The team has no tools yet.
struct Loaded {
    file: Arc<PolicyWatch>,
    policy: Policy,
    journal: Journal,
    gateway: Gateway,
    team: Team,
}

/// The tools of a run's MCP servers. Dropping this ends the servers.
#[derive(Default)]
struct Servers {
    tools: Vec<Function>,
    processes: Vec<ServerProcess>,
}

impl Setup {
    pub(crate) fn new(global: &GlobalOptions) -> Result<Self, Failure> {
        Ok(Self {
            policy: global.absolute_policy_file()?,
            folder: locations::current_folder()?,
            ..Self::default()
        })
    }

    /// The setup of an existing run. `None` if `harness run` did not start that run.
    pub(crate) fn stored(status: &Status) -> Option<Self> {
        serde_json::from_value(status.setup.clone()).ok()
    }

    /// The run's scope. It has the name of the policy's folder and not its path, so that it is the same
    /// on every machine that has the project checked out.
    pub(crate) fn scope(&self) -> String {
        format!(
            "run {}",
            self.policy
                .parent()
                .and_then(|folder| folder.file_name())
                .unwrap_or_default()
                .display()
        )
    }

    /// Adapts a stored setup for resuming here.
    ///
    /// A local journal is trusted, and only `--policy` overrides it. Other people can write to a Postgres
    /// journal, so no command, path or policy is taken from one: they could make this machine run anything.
    pub(crate) fn for_this_machine(
        self,
        options: &LoopOptions,
        global: &GlobalOptions,
    ) -> Result<Self, Failure> {
        if !locations::is_url(&global.journal_address()?) {
            return Ok(Self {
                policy: global
                    .named_policy()
                    .as_deref()
                    .map_or(Ok(self.policy.clone()), locations::absolute)?,
                ..self
            });
        }
        let here = Self::new(global)?;
        let problem = if here.scope() != self.scope() {
            "it belongs to a project of another name; resume it in that project's folder"
        } else if !self.server.is_empty() && options.server.is_empty() {
            "a server's command is not taken from a shared journal; give it again after --, or put it in [servers]"
        } else if options.model.is_none()
            && self.model.as_ref().is_some_and(|model| model.starts_with("script:"))
        {
            "a script is not taken from a shared journal; give --model again"
        } else {
            return Ok(Self { policy: here.policy, folder: here.folder, ..self });
        };
        Err(Failure::Input(problem.into()))
    }

    /// Overrides the stored options with those that were given on the command line.
    pub(crate) fn with(self, options: &LoopOptions) -> Result<Self, Failure> {
        let server: Option<Vec<_>> =
            options.server.iter().map(|word| word.to_str().map(String::from)).collect();
        let server = server
            .ok_or_else(|| Failure::Input("a word of the server's command is not UTF-8".into()))?;
        let script = options
            .model
            .as_deref()
            .and_then(|model| model.strip_prefix("script:"))
            .filter(|file| !file.is_empty());
        let script = script.map(|file| locations::absolute(file.as_ref())).transpose()?;
        Ok(Self {
            model: script
                .map(|file| format!("script:{}", file.display()))
                .or(options.model.clone())
                .or(self.model),
            max_steps: options.max_steps.or(self.max_steps),
            context: options.context.or(self.context),
            max_output: options.max_output.or(self.max_output),
            tool_timeout: options.tool_timeout.or(self.tool_timeout),
            sandbox: options.sandbox || self.sandbox,
            server: if server.is_empty() { self.server } else { server },
            ..self
        })
    }

    /// Starts the MCP servers, and drives the run until it ends or must wait.
    ///
    /// An edit of the policy interrupts the run between two calls. It is then resumed under the new
    /// policy, with the same servers.
    pub(crate) fn drive(
        &self,
        run: &str,
        principal: &Principal,
        start: Start,
        options: &LoopOptions,
        global: &GlobalOptions,
    ) -> Result<Status, Failure> {
        let mut global =
            GlobalOptions { policy: Some(self.policy.clone().into()), ..global.clone() };
        if let Some(file) = global.named_journal().filter(|address| !locations::is_url(address)) {
            global.journal = Some(locations::absolute(&file)?.into());
        }
        let (mut task, scope) = match start {
            Start::Task(task) => (Some(task), self.scope()),
            Start::Resume { scope } => (None, scope.into()),
        };
        let run_options = |policy: &Policy| {
            let run_options = policy.run_options(run).scope(&scope);
            match self.max_steps {
                Some(steps) => run_options.max_steps(steps),
                None => run_options,
            }
        };
        let mut loaded = self.load(options, &global)?;
        let latest_options = Arc::new(Mutex::new(run_options(&loaded.policy)));
        let servers = self.start_servers(&loaded, &latest_options, principal, options, &global)?;
        let announcer = Announcer::default();
        loop {
            let Loaded { file, policy, team, .. } = loaded;
            announcer.loaded(&policy);
            *latest_options.lock().unwrap_or_else(PoisonError::into_inner) = run_options(&policy);
            let offered = servers.tools.iter().filter(|tool| !policy.always_denies(tool.name()));
            let team = team.tools(offered.cloned());
            let status = match task.take() {
                Some(task) => team.run(run_options(&policy), principal.clone(), task)?,
                None => team.resume(run_options(&policy))?,
            };
            if status.progress != Progress::Interrupted || !file.edit_was_seen() {
                return Ok(status);
            }
            let _ = writeln!(
                io::stderr(),
                "The policy was edited, so it is loaded again. If that fails, correct it and run \
                 `{} resume {}`.",
                global.harness(),
                visible(run)
            );
            loaded = self.load(options, &global).or_else(|_| {
                thread::sleep(TIME_TO_SAVE);
                self.load(options, &global)
            })?;
        }
    }

    fn load(&self, options: &LoopOptions, global: &GlobalOptions) -> Result<Loaded, Failure> {
        let file = Arc::new(PolicyWatch::as_it_is(&self.policy));
        let policy = global.load_policy_in(&self.folder, Loader::default())?;
        let person = terminal::Keyboard::attached();
        // Read-backs need someone to answer them. Without a terminal, a policy that has one is refused.
        let sees = if person.is_some() { Sees::Speech } else { Sees::Turns };
        let journal = global.open_or_create_journal()?;
        let gateway = gateways::for_front_end(&policy, sees, journal.clone(), global)?;
        let mut team = Team::from_policy(&policy, gateway.clone(), self.model.as_deref())?;
        if let Some(person) = person {
            team = team.person(person);
        }
        if let Some(tokens) = self.context {
            team = team.context(tokens);
        }
        if let Some(tokens) = self.max_output {
            team = team.max_output_tokens(tokens);
        }
        let watched = file.clone();
        team = team
            .until(move || watched.is_edited())
            .waiting(Duration::from_secs(options.wait.into()))
            .setup(json!(self))
            .on_event(terminal::progress(global.json));
        Ok(Loaded { file, policy, journal, gateway, team })
    }

    fn start_servers(
        &self,
        Loaded { policy, journal, gateway, .. }: &Loaded,
        latest_options: &Arc<Mutex<RunOptions>>,
        principal: &Principal,
        options: &LoopOptions,
        global: &GlobalOptions,
    ) -> Result<Servers, Failure> {
        // A server from `[servers]` starts in the policy's folder. The one given after `--` starts in the
        // folder in which the run began.
        let mut wanted = Vec::new();
        for (_, entry) in policy.servers() {
            wanted.push((
                Address::of(&entry)?,
                entry.command,
                self.policy.parent().unwrap_or(&self.folder),
            ));
        }
        wanted
            .extend((!self.server.is_empty()).then(|| (None, self.server.clone(), &*self.folder)));
        let addresses = wanted.iter().filter_map(|(address, ..)| address.as_ref());
        let credentials = Vec::from_iter(addresses.flat_map(|it| it.secret_variables.clone()));
        let mut servers = Servers::default();
        let mut missing_tools = policy.guarded_tools();
        for (address, words, folder) in wanted {
            let name = address.as_ref().map(Address::origin).or(words.first().cloned());
            let words: Vec<_> = words.iter().map(Into::into).collect();
            let (server, input, output) = if let Some(address) = address {
                ServerProcess::start_remote(address)?
            } else if self.sandbox {
                let latest_options = latest_options.clone();
                let refusals = RefusalLog::for_unopened_run(
                    gateway.clone(),
                    journal,
                    policy,
                    move || latest_options.lock().unwrap_or_else(PoisonError::into_inner).clone(),
                    principal.clone(),
                )?;
                ServerProcess::start_sandboxed(
                    options
                        .sandbox_options
                        .command(policy, &words, false, refusals)?
                        .current_dir(folder),
                )?
            } else {
                ServerProcess::start(&words, |command| {
                    // The providers' API keys are for the loop, and a remote server's are for that
                    // server. This one could put them into a result.
                    for key in
                        Provider::KEYS.iter().copied().chain(credentials.iter().map(String::as_str))
                    {
                        command.env_remove(key);
                    }
                    global.pass_tenant_to(command);
                    command.current_dir(folder);
                })?
            };
            servers.processes.push(server);
            let mut listed = McpServer::connect(input, output)
                .map_err(|error| Failure::about(name.unwrap_or_default(), error))?;
            if let Some(seconds) = self.tool_timeout {
                listed = listed.timeout(Duration::from_secs(seconds.into()));
            }
            for tool in listed.tools() {
                missing_tools.remove(tool.name());
                servers.tools.push(tool);
            }
        }
        if policy.pins_tools() && !global.json {
            writeln!(
                io::stderr(),
                "warning: only the MCP proxy keeps `mcp.pin_tools`, so a changed tool does not ask here"
            )?;
        }
        if servers.processes.is_empty() {
            writeln!(
                io::stderr(),
                "warning: it has no tools; name an MCP server after --, or in [servers]"
            )?;
        } else if !missing_tools.is_empty() && !global.json {
            let names = visible(&Vec::from_iter(missing_tools).join(", "));
            writeln!(io::stderr(), "warning: the policy guards tools that no server has: {names}")?;
        }
        Ok(servers)
    }
}
