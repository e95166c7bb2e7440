//! Finds out, for `harness doctor`, whether a host's hook really guards this policy's project.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agent_boundary::policy::{Loader, Policy, Sees};
use serde_json::Value;

use super::hosts::Host;
use super::install::{self, Handler};
use super::server::Server;
use super::shell::{RunFolder, host_sandbox};
use super::switches::{self, Switch};
use super::trial::HookCommand;
use super::{program, stamp};
use crate::support::quoting::shell_option;
use crate::support::{Failure, GlobalOptions, locations, tenants};

/// A hook that is installed and works.
pub(crate) struct Working {
    pub(crate) file: PathBuf,
    /// What the trial showed, and then what the hook does not cover.
    pub(crate) remarks: Vec<String>,
    /// The options that name its policy and its journal.
    pub(crate) options: GlobalOptions,
}

/// `None` if the host has no hook for this policy. An error says why the one that it has is no guard.
pub(crate) fn check(host: Host, global: &GlobalOptions) -> Result<Option<Working>, Failure> {
    let Ok(policy) = global.absolute_policy_file() else { return Ok(None) };
    let is_users = locations::is_user_policy(&policy);
    let project = match policy.parent().filter(|_| !is_users) {
        Some(folder) => folder.to_owned(),
        None => locations::current_folder()?,
    };
    let tenant = global.tenant_name().into();
    let setup = Setup { host, global, policy, project, is_users, tenant };
    let own = install::settings_file(host, &setup.policy)?;
    // A hook that was written by hand may be in another file that the host reads.
    let shared = (!is_users).then(|| setup.project.join(host.shared_project_settings()));
    for file in [Some(own.clone()), shared, host.user_settings()].into_iter().flatten() {
        let handlers = match install::handlers(host, &file, host.event()) {
            Err(_) if file != own => continue,
            handlers => handlers?,
        };
        for handler in handlers {
            if file == own || setup.may_be_for_this_policy(&handler) {
                // Any advice to install the hook again must keep it in its tenant.
                let installed = HookCommand::parse(&handler.command).ok();
                let tenant = installed.and_then(|command| command.options.global.tenant);
                let tenant = tenant.unwrap_or(setup.tenant);
                return Setup { tenant, ..setup }.examine(&file, &handler).map(Some);
            }
        }
    }
    setup.refuse_stranded(&own).map(|()| None)
}

struct Setup<'a> {
    host: Host,
    global: &'a GlobalOptions,
    policy: PathBuf,
    /// The folder in which the host is taken to start.
    project: PathBuf,
    /// Whether the policy is the user's own, and not a project's.
    is_users: bool,
    tenant: String,
}

impl Setup<'_> {
    fn examine(&self, file: &Path, handler: &Handler) -> Result<Working, Failure> {
        let (host, global) = (self.host, self.global);
        let problem = |why: String| Failure::about(file, why);
        let outdated = |why: String| problem(format!("{why}; {}", self.advice()));
        global.check_policy(Sees::Calls)?;
        if let Some(why) = flaw_in_entry(handler) {
            return Err(outdated(why));
        }
        let command = HookCommand::parse(&handler.command).map_err(outdated)?;
        let deadline = Duration::from_secs(command.options.deadline.into());
        if let Some(timeout) = host.fails_open_after(&handler.fields).filter(|it| *it <= deadline) {
            return Err(outdated(format!(
                "its `timeout` lets the tool run after {timeout:?}, but the hook may take {deadline:?} to block it"
            )));
        }
        let is_trusted = self.is_users && host.user_settings().is_some_and(|users| users == file);
        let program = command.program(&self.project, is_trusted).map_err(outdated)?;
        if let Some(other) = self.other_policy(&command) {
            return Err(outdated(format!("it uses another policy, {}", other.display())));
        }
        let policy = global.load_policy(Loader::default())?;
        let lack = install::missing_preset(host, global);
        let shown = command
            .try_out(host, &program, &self.project, (&self.policy, &policy))
            .map_err(|why| match &lack {
                Some(lack) => problem(format!("{why}; {lack}")),
                None => outdated(why),
            })?;

        let mut remarks = vec![shown.to_owned()];
        remarks.extend(lack);
        remarks.extend(install::unmasked_results(global));
        remarks.extend(host_sandbox::warning(host, global));
        if policy.wants_sandboxed_shell() && RunFolder::any_dropped_rewrite(host) {
            remarks.push("the host has run a shell line outside the sandbox, so that run's later lines ask as they would without one. Upgrade the host, and remove any other hook that rewrites shell calls".into());
        }
        match switches::read(host, &self.project, file, handler) {
            Switch::On => {}
            Switch::Unasked(_) | Switch::Untrusted(_) if self.has_fired_since_change(file) => {}
            Switch::Unasked(why) => remarks.push(why),
            Switch::Untrusted(why) | Switch::Off(why) => {
                return Err(problem(format!("the host does not run it: {why}")));
            }
        }
        let journal = command.options.global.journal_name()?;
        if let Some(url) = command.options.global.remote.url() {
            policy.refuse_rules_for_server()?;
            remarks.push(self.try_server(url, &command, is_trusted)?);
        } else if journal != global.journal_name()? {
            remarks.push(format!("it writes to another journal, {journal}, which was not checked"));
        }
        if !self.tenant.is_empty() {
            remarks.push(format!("its runs are in the tenant {}", self.tenant));
        }
        remarks.extend(self.gaps(file, handler)?);
        remarks.extend(self.missing_reports(file, &policy)?);
        let options =
            GlobalOptions { policy: Some(self.policy.clone().into()), ..command.options.global };
        Ok(Working { file: file.into(), remarks, options })
    }

    /// Fails if the hook's server would stop every call.
    ///
    /// Settings that came with a clone could name any server and any file. So the token is only sent if the
    /// user has written the settings, or has named the same server.
    fn try_server(
        &self,
        url: &str,
        command: &HookCommand,
        is_trusted: bool,
    ) -> Result<String, Failure> {
        if !is_trusted && self.global.remote.url() != Some(url) {
            let option = shell_option("--server", url);
            return Ok(format!(
                "warning: each call also needs its server, which was not checked; if you trust it with the token, run `harness doctor {option}`"
            ));
        }
        let server = Server::greet(&command.options.global)?;
        let name = server.as_ref().map(|server| server.check_for(self.host)).transpose()?;
        Ok(format!("the server {url} takes its calls, as {}", name.unwrap_or_default()))
    }

    /// The events that the policy needs for its labels and sources, and that never reach the hook.
    fn missing_reports(&self, file: &Path, policy: &Policy) -> Result<Vec<String>, Failure> {
        let mut missing = Vec::new();
        for (event, report) in self.host.reports().iter().filter(|(_, it)| it.is_needed_by(policy))
        {
            let cure = match install::handlers(self.host, file, event)?.first() {
                None => self.advice(),
                Some(handler) => match switches::read(self.host, &self.project, file, handler) {
                    Switch::On | Switch::Unasked(_) => continue,
                    Switch::Untrusted(why) | Switch::Off(why) => why,
                },
            };
            let loss = report.loss(policy);
            missing
                .push(format!("the policy needs the event {event}, without which {loss}; {cure}"));
        }
        if self.host == Host::Codex && policy.acts_on_labels() {
            missing.push("Codex runs no hook for its web search, so that labels nothing".into());
        }
        Ok(missing)
    }

    /// The calls that this hook does not see, or cannot decide properly.
    fn gaps(&self, file: &Path, handler: &Handler) -> Result<Vec<String>, Failure> {
        let mut gaps = Vec::new();
        for event in self.host.events() {
            if install::handlers(self.host, file, event)?.is_empty() {
                gaps.push(format!("it is not installed for the event {event}; {}", self.advice()));
            }
        }
        let is_used = |folder| env::home_dir().is_some_and(|home| home.join(folder).is_dir());
        match self.host {
            Host::Claude => {
                if is_used(".cursor") {
                    gaps.push("Cursor also runs the hooks in this file, and all its calls are then blocked".into());
                }
                if is_used(".copilot") {
                    gaps.push("Copilot CLI also runs the hooks in this file, and its calls are then judged as Claude Code's".into());
                }
            }
            Host::Codex => gaps.push(
                "Codex runs no hook for what it types into a running command (`write_stdin`)"
                    .into(),
            ),
            Host::Gemini if handler.fields.pointer("/env/HARNESS_JOURNAL").is_none() => {
                let gap = "in GitHub Actions, Gemini CLI hides HARNESS_JOURNAL from it";
                gaps.push(format!("{gap}; {}", self.advice()));
            }
            Host::Gemini => {}
        }
        Ok(gaps)
    }

    /// The policy that the command names, unless it is this one.
    fn other_policy(&self, command: &HookCommand) -> Option<PathBuf> {
        let used = match command.options.global.named_policy() {
            Some(named) => self.project.join(named),
            None if self.is_users => return None,
            None => self.project.join(locations::POLICY),
        };
        Some(used).filter(|used| !program::is_same_file(used, &self.policy))
    }

    fn may_be_for_this_policy(&self, handler: &Handler) -> bool {
        let command = HookCommand::parse(&handler.command).ok();
        command.is_none_or(|command| self.other_policy(&command).is_none())
    }

    fn has_fired_since_change(&self, file: &Path) -> bool {
        let changed = file.metadata().and_then(|file| file.modified());
        stamp::read(self.host).is_some_and(|(fired, policy)| {
            self.policy == *policy && changed.is_ok_and(|changed| changed < fired)
        })
    }

    /// Fails if the hook is in the host's usual folder, while a variable sends the host to `own`.
    fn refuse_stranded(&self, own: &Path) -> Result<(), Failure> {
        let usual = env::home_dir().map(|home| home.join(self.host.shared_project_settings()));
        let has_hook = |file: &PathBuf| {
            install::handlers(self.host, file, self.host.event()).is_ok_and(|all| !all.is_empty())
        };
        let Some(usual) = usual.filter(|usual| self.is_users && has_hook(usual)) else {
            return Ok(());
        };
        let problem = format!("the hook is there, but the host reads {}", own.display());
        Err(Failure::about(usual, format!("{problem}; {}", self.advice())))
    }

    fn advice(&self) -> String {
        format!("run `{} hook {} --install`", tenants::harness(&self.tenant), self.host.name())
    }
}

/// Why the host would not let this entry stop every call, whatever its command does.
fn flaw_in_entry(handler: &Handler) -> Option<String> {
    let field = |name| handler.fields.get(name).unwrap_or(&Value::Null);
    if !matches!(handler.matcher.as_str(), "" | "*" | ".*") {
        Some(format!("it only runs for tools that match `{}`", handler.matcher))
    } else if !field("if").is_null() {
        Some("its `if` limits it to some calls".into())
    } else if field("type") != "command" {
        Some("its `type` is not \"command\"".into())
    } else if field("async") == true || field("asyncRewake") == true {
        Some("it is `async`, so the host does not wait for its decision".into())
    } else {
        None
    }
}
