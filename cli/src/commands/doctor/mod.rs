//! `harness doctor`: shows the policy, the journal and the hooks that are really in use.
//!
//! Each installed hook is run on two calls. A host can still skip a hook that works, so each hook's
//! line also says when the host last ran it.

mod unshared_labels;

use std::io::{self, Write};

use agent_boundary::harness::visible;
use agent_boundary::policy::{Loader, Policy, Sees};
use serde_json::json;

use crate::frontends::hook::checkup::{self, Working};
use crate::frontends::hook::hosts::Host;
use crate::frontends::hook::stamp;
use crate::support::output::terminal_safe;
use crate::support::{Failure, GlobalOptions, gateways, observing, repository, sandbox};

/// Returns whether no check found a problem.
pub(crate) fn run(global: &GlobalOptions) -> Result<bool, Failure> {
    let mut checks = vec![("policy".to_owned(), policy(global))];
    checks.extend(mode(global).map(|found| ("mode".into(), Ok(found))));
    checks.push(("journal".into(), journal(global)));
    checks.extend(sandboxed_shell(global).map(|found| ("sandbox".into(), Ok(found))));
    let hooks = Host::ALL.map(|host| (host, checkup::check(host, global)));
    let has_no_hook = hooks.iter().all(|(_, found)| matches!(found, Ok(None)));
    let mut warnings = Vec::new();
    for (host, found) in hooks {
        let options = found.iter().flatten().map(|working| &working.options).next();
        warnings.extend(unshared_labels::warnings(host, options, global));
        checks
            .push((format!("hook {}", host.name()), found.map(|found| hook(host, found, global))));
    }
    checks.extend(warnings.iter().map(|text| ("labels".into(), Ok(format!("warning: {text}")))));
    if let Some(host) = described_host(global).filter(|_| has_no_hook) {
        let problem = format!(
            "the policy is for a coding agent, but no hook enforces it; run `{} hook {} --install`",
            global.harness(),
            host.name()
        );
        checks.push(("guard".into(), Err(Failure::Input(problem))));
    }
    for (what, found) in &checks {
        let detail = found.as_ref().map_or_else(Failure::to_string, String::clone);
        match global.json {
            true => writeln!(
                io::stdout(),
                "{}",
                terminal_safe(&json!({"check": what, "ok": found.is_ok(), "detail": detail}))
            )?,
            false => writeln!(
                io::stdout(),
                "{what:13}{}{}",
                if found.is_ok() { "" } else { "PROBLEM: " },
                visible(&detail)
            )?,
        }
    }
    Ok(checks.iter().all(|(_, found)| found.is_ok()))
}

fn policy(global: &GlobalOptions) -> Result<String, Failure> {
    global.check_policy(Sees::Speech)?;
    Ok(global.absolute_policy_file()?.display().to_string())
}

/// `None` if all of the policy is enforced. Observing is its author's choice, and so is no problem.
fn mode(global: &GlobalOptions) -> Option<String> {
    let policy = global.load_policy(Loader::default()).ok()?;
    let warning =
        || format!("warning: {} To enforce it, remove `mode = \"observe\"`.", observing::NOTICE);
    policy.only_observes().then(warning).or_else(|| observing::of_rules(&policy))
}

fn journal(global: &GlobalOptions) -> Result<String, Failure> {
    let gateway = gateways::for_approver_on(global.open_journal()?, global);
    let waiting = gateway.map_inbox(drop).wait()?.len();
    Ok(format!("{}; waiting for a person: {waiting}", global.journal_name()?))
}

/// `None` unless the policy sets `sandbox.shell`. A machine that cannot enforce it is still guarded, by asks.
fn sandboxed_shell(global: &GlobalOptions) -> Option<String> {
    let policy =
        global.load_policy(Loader::default()).ok().filter(Policy::wants_sandboxed_shell)?;
    Some(match sandbox::lack() {
        None => match repository::subfolder_warning(policy.project()) {
            Some(warning) => format!("warning: shell lines run in it, but {warning}"),
            None => "shell lines run in it".into(),
        },
        Some(lack) => format!(
            "warning: this machine cannot enforce it, because {lack}. Shell lines run outside, and ask unless `commands.allow` lists them"
        ),
    })
}

/// A coding agent whose tools the policy describes. A policy for the proxy or for Python has none.
fn described_host(global: &GlobalOptions) -> Option<Host> {
    let policy = global.load_policy(Loader::default()).ok()?;
    Host::ALL.into_iter().find(|host| policy.has_preset(host.name()))
}

fn hook(host: Host, found: Option<Working>, global: &GlobalOptions) -> String {
    let fired = match stamp::read(host) {
        None => "has never fired".into(),
        Some((when, policy)) => {
            let is_this = global.absolute_policy_file().is_ok_and(|own| own == *policy);
            let under =
                if is_this { String::new() } else { format!(", under another policy ({policy})") };
            format!("last fired {}{under}", humantime::format_rfc3339_seconds(when))
        }
    };
    match found {
        Some(Working { file, remarks, .. }) => {
            format!("in {}; {fired}; {}", file.display(), remarks.join("; "))
        }
        None => format!("not installed for this policy; {fired}"),
    }
}
