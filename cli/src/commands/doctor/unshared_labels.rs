//! Finds a reader and a sender that feed one model, but whose runs share no labels. The sender's
//! `from` would then never learn that the reader has shown the model untrusted text.

use std::path::{Path, PathBuf};
use std::{env, fs};

use agent_boundary::policy::Loader;
use clap::Parser;
use serde_json::Value;

use crate::frontends::hook::hosts::Host;
use crate::frontends::hook::settings;
use crate::frontends::mcp::options::ProxyOptions;
use crate::support::{GlobalOptions, locations, tenants};

/// The most warnings for one host. Many servers would make many pairs, which one change often cures.
const MAX_WARNINGS: usize = 5;

/// A hook or a proxy of one host.
struct Guard {
    name: String,
    /// Whether its policy labels a run.
    is_reader: bool,
    /// Whether its policy acts on a run's labels.
    is_sender: bool,
    journal: Option<PathBuf>,
    tenant: String,
    /// A proxy's `--run`.
    run: Option<String>,
    is_hook: bool,
}

/// What follows `harness mcp` in a host's settings.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct ProxyCommand {
    #[command(flatten)]
    global: GlobalOptions,
    #[command(flatten)]
    proxy: ProxyOptions,
}

/// A warning for each such pair among the host's guards. `hook` has the options of its hook, if it has one.
pub(super) fn warnings(
    host: Host,
    hook: Option<&GlobalOptions>,
    global: &GlobalOptions,
) -> Vec<String> {
    let policy = global.absolute_policy_file().ok().filter(|file| !locations::is_user_policy(file));
    let project = policy.and_then(|file| Some(file.parent()?.to_owned()));
    let Some(project) = project.or_else(|| locations::current_folder().ok()) else {
        return Vec::new();
    };
    let hook = hook.and_then(|options| Guard::new("the hook".into(), options, &project));
    let servers = servers(host, &project);
    let proxies = servers.iter().filter_map(|(name, entry)| proxy(name, entry, &project));
    let guards: Vec<_> = hook.into_iter().chain(proxies).collect();
    let mut warnings = Vec::new();
    for reader in guards.iter().filter(|guard| guard.is_reader) {
        for sender in guards.iter().filter(|guard| guard.is_sender && guard.name != reader.name) {
            warnings.extend(reader.cure_for_gap(sender, host).map(|cure| {
                let (host, reader, sender) = (host.name(), &reader.name, &sender.name);
                format!(
                    "in {host}, {sender} acts on labels, but never sees those of {reader}; {cure}"
                )
            }));
        }
    }
    warnings.truncate(MAX_WARNINGS);
    warnings
}

impl Guard {
    /// A hook. `None` if its policy does not load, in which case it lets no call through.
    fn new(name: String, options: &GlobalOptions, project: &Path) -> Option<Self> {
        let policy = options.load_policy_in(project, Loader::default()).ok()?;
        let journal = options.journal_address().ok();
        Some(Self {
            name,
            is_reader: !policy.labels().is_empty(),
            is_sender: policy.acts_on_labels(),
            journal: journal.map(|at| if locations::is_url(&at) { at } else { project.join(at) }),
            tenant: options.tenant_name().into(),
            run: None,
            is_hook: true,
        })
    }

    /// What would make the two share labels. `None` if they do.
    fn cure_for_gap(&self, other: &Self, host: Host) -> Option<&'static str> {
        if self.journal != other.journal {
            Some("give both the same journal")
        } else if self.tenant != other.tenant {
            Some("give both the same tenant")
        } else if host != Host::Gemini || self.run.is_some() && self.run == other.run {
            None
        } else if self.is_hook || other.is_hook {
            Some(
                "Gemini CLI gives no id to join them by, so put that server's `labels` and `from` in the hook's policy instead",
            )
        } else {
            Some("give both the same `--run NAME`")
        }
    }
}

/// The proxy that this entry of a host's settings starts, if it starts one.
fn proxy(name: &str, entry: &Value, project: &Path) -> Option<Guard> {
    let arguments = entry.get("args")?.as_array()?.iter();
    let words: Vec<_> =
        entry.get("command").into_iter().chain(arguments).filter_map(Value::as_str).collect();
    // `harness` may follow a launcher, such as `env`.
    let mut options: Vec<_> = words
        .into_iter()
        .skip_while(|word| !Path::new(word).ends_with("harness"))
        .skip(1)
        .collect();
    options.remove(options.iter().position(|word| *word == "mcp")?);
    let ProxyCommand { mut global, proxy } = ProxyCommand::try_parse_from(&options).ok()?;
    // A flag wins over the entry's variable, and that wins over the one that this process has.
    let from_entry = |flag: &str, variable: &str| {
        let has_flag =
            options.iter().take_while(|word| **word != "--").any(|word| word.starts_with(flag));
        entry.get("env")?.get(variable)?.as_str().filter(|_| !has_flag)
    };
    global.policy = from_entry("--policy", "HARNESS_POLICY").map(Into::into).or(global.policy);
    global.journal = from_entry("--journal", "HARNESS_JOURNAL").map(Into::into).or(global.journal);
    global.tenant = from_entry("--tenant", tenants::VARIABLE).map(Into::into).or(global.tenant);
    global.policy = global.named_policy().map(|file| project.join(file).into());
    let guard = Guard::new(format!("the proxy of `{name}`"), &global, project)?;
    Some(Guard { run: proxy.run, is_hook: false, ..guard })
}

/// The name and the entry of each MCP server that the host starts in this project.
fn servers(host: Host, project: &Path) -> serde_json::Map<String, Value> {
    let user = host.user_folder().unwrap_or_default();
    let json = |file: PathBuf| settings::read_value(host, &file).ok();
    let toml = |file: PathBuf| {
        let text = fs::read_to_string(Some(file).filter(|file| file.is_file())?).ok()?;
        toml::from_str::<Value>(&text).ok()
    };
    // An entry in a later file replaces one of the same name.
    let (key, settings) = match host {
        Host::Claude => {
            let folder = env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(env::home_dir);
            let users = json(folder.unwrap_or_default().join(".claude.json"));
            let local =
                users.as_ref().and_then(|users| users.get("projects")?.get(project.to_str()?));
            let local = local.cloned();
            ("mcpServers", vec![users, json(project.join(".mcp.json")), local])
        }
        Host::Codex => {
            let files = [user.join("config.toml"), project.join(".codex/config.toml")];
            ("mcp_servers", files.map(toml).into())
        }
        Host::Gemini => {
            let files = [user.join("settings.json"), project.join(".gemini/settings.json")];
            ("mcpServers", files.map(json).into())
        }
    };
    let lists = settings.iter().flatten().filter_map(|settings| settings.get(key)?.as_object());
    lists.flat_map(Clone::clone).collect()
}
