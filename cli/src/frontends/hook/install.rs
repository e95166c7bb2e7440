//! Adds the hook to a host's settings file, or removes it, and keeps everything else in that file.
//!
//! All hosts use this shape, in which an event has groups, and a group has handlers:
//! `{"hooks": {EVENT: [{"matcher": …, "hooks": [{"command": …}]}]}}`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use agent_boundary::harness::visible;
use agent_boundary::policy::{Loader, Sees};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::hosts::Host;
use super::server::Server;
use super::settings::{Json, parse, read_text, read_value};
use super::shell::host_sandbox;
use super::{git_ignore, program};
use crate::support::principals::RequesterOptions;
use crate::support::{Failure, GlobalOptions};
use crate::support::{locations, observing, whole_file};

/// A handler in a host's settings that runs `harness hook`.
pub(super) struct Handler {
    pub(super) event: &'static str,
    pub(super) command: String,
    /// Its group's `matcher`, or empty text if there is none.
    pub(super) matcher: String,
    /// The position of its group, and its own position in that group.
    pub(super) place: (usize, usize),
    pub(super) fields: Value,
}

/// Installs a hook that makes its calls for `requester`. With `None`, removes the hook.
pub(crate) fn run(
    host: Host,
    requester: Option<&RequesterOptions>,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let policy = match global.absolute_policy_file() {
        // A hook whose policy was deleted blocks every call, so uninstalling must work without one.
        Err(_) if requester.is_none() => locations::absolute(locations::POLICY.as_ref())?,
        policy => policy?,
    };
    let file = settings_file(host, &policy)?;
    let before = parse(&file, &read_text(&file)?)?;
    let command =
        requester.map(|requester| hook_command(host, &policy, requester, global)).transpose()?;
    let unexpected = || {
        Failure::about(
            &file,
            "its `hooks` are not in the host's usual shape, so it is left as it is",
        )
    };
    let (mut after, mut others) = (before.clone(), before.clone());
    let reports = host.reports().iter().map(|(event, report)| (*event, Some(*report)));
    for (event, report) in host.events().into_iter().map(|event| (event, None)).chain(reports) {
        let group = command.as_ref().map(|command| match report {
            None => Json::deserialize(host.settings_entry(command)),
            Some(report) => Json::deserialize(host.report_entry(command, report)),
        });
        let group = group.transpose().map_err(io::Error::from)?;
        after = with_hook_group(after, host, event, group).ok_or_else(unexpected)?;
        others = with_hook_group(others, host, event, None).ok_or_else(unexpected)?;
    }
    if after != before {
        let text = serde_json::to_string_pretty(&after).map_err(io::Error::from)? + "\n";
        whole_file::replace(&file, text.as_bytes(), whole_file::PRIVATE)
            .map_err(|error| Failure::about(&file, error))?;
    }
    let mut warnings = Vec::from_iter(requester.and_then(|_| missing_preset(host, global)));
    warnings.extend(requester.and_then(|_| unmasked_results(global)));
    warnings.extend(requester.and_then(|_| host_sandbox::warning(host, global)));
    if !locations::is_user_policy(&policy) {
        let is_personal = host.project_settings() != host.shared_project_settings()
            || others == Json::Object(IndexMap::new());
        warnings.extend(match requester {
            Some(_) => keep_out_of_git(&file, is_personal),
            None => git_ignore::remove(&file)
                .err()
                .map(|error| Failure::about(&file, error).to_string()),
        });
    }
    for warning in warnings {
        writeln!(io::stderr(), "warning: {}", visible(&warning))?;
    }
    if let Some(policy) = requester.and_then(|_| global.load_policy(Loader::default()).ok()) {
        observing::warn(&policy);
    }
    let name = file.to_string_lossy();
    let text = if global.json {
        json!({"settings": name, "installed": requester.is_some()}).to_string()
    } else if requester.is_some() {
        format!("The hook is in {}. {}", visible(&name), host.advice_after_install())
    } else {
        format!("The hook is not in {} any more.", visible(&name))
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Has git ignore a project's settings file. One that `is_personal` holds nothing that a team would
/// want to commit. Returns a warning if git will still see the hook's paths.
fn keep_out_of_git(file: &Path, is_personal: bool) -> Option<String> {
    let why = if git_ignore::is_tracked(file) {
        "git already tracks it".into()
    } else if is_personal {
        format!("git could not be told to ignore it: {}", git_ignore::add(file).err()?)
    } else {
        "it has other settings, so git was not told to ignore it".into()
    };
    Some(format!(
        "do not commit the hook in {}, which has this machine's paths; {why}",
        file.display()
    ))
}

/// The settings file that belongs to a policy: the user's own file for the user's own policy,
/// and otherwise the one in the policy's folder.
pub(super) fn settings_file(host: Host, policy: &Path) -> Result<PathBuf, Failure> {
    let file = if locations::is_user_policy(policy) {
        host.user_settings()
    } else {
        policy.parent().map(|project| project.join(host.project_settings()))
    };
    file.ok_or_else(|| Failure::Input("there is no home folder".into()))
}

/// A warning if the policy has a `mask`. A hook accepts that for the sake of its own log, and nobody
/// should think that it does more.
pub(super) fn unmasked_results(global: &GlobalOptions) -> Option<String> {
    let policy = global.load_policy(Loader::default()).ok()?;
    let covered = match policy.wants_sandboxed_shell() {
        true => "sandboxed shell lines, the journal and notifications",
        false => "the journal and notifications",
    };
    let warning = format!(
        "a hook cannot change results, so the model reads them unmasked: `mask` only covers {covered} \
         here. To mask an MCP server's results, run it behind `harness mcp`"
    );
    (!policy.every_mask().is_empty()).then_some(warning)
}

/// A warning if the policy lacks the host's preset. Without the preset, the host's tools fall under
/// the policy's `default`, which in the starter asks about every call.
pub(super) fn missing_preset(host: Host, global: &GlobalOptions) -> Option<String> {
    let policy = global.load_policy(Loader::default()).ok()?;
    if host.is_described_by(&policy) {
        return None;
    }
    Some(format!(
        "the policy does not describe this host's tools; add \"{}\" to its `presets`",
        host.name()
    ))
}

/// Our handlers for one event in a settings file.
pub(super) fn handlers(
    host: Host,
    file: &Path,
    event: &'static str,
) -> Result<Vec<Handler>, Failure> {
    let settings = read_value(host, file)?;
    let list = |value: Option<&Value>| value.and_then(Value::as_array).cloned().unwrap_or_default();
    let text = |value: &Value, key| value.get(key).and_then(Value::as_str).unwrap_or("").to_owned();
    let mut ours = Vec::new();
    for (row, group) in list(settings.pointer(&format!("/hooks/{event}"))).iter().enumerate() {
        for (column, fields) in list(group.get("hooks")).into_iter().enumerate() {
            let (command, matcher) = (text(&fields, "command"), text(group, "matcher"));
            if runs_the_hook(&command, host) {
                ours.push(Handler { event, command, matcher, place: (row, column), fields });
            }
        }
    }
    Ok(ours)
}

/// The command to add to the settings. It names this program, the policy and any journal file by
/// absolute paths, so that it works from any folder.
fn hook_command(
    host: Host,
    policy: &Path,
    requester: &RequesterOptions,
    global: &GlobalOptions,
) -> Result<String, Failure> {
    // A hook whose policy does not load would block every call.
    global.check_policy(Sees::Calls)?;
    let program = program::lasting_path()?;
    let mut words: Vec<PathBuf> =
        vec![program, "hook".into(), host.name().into(), "--policy".into(), policy.into()];
    match global.named_journal().filter(|_| global.remote.url().is_none()) {
        Some(url) if locations::is_url(&url) => {
            let problem = "a journal's URL may hold a password, so it is not written to settings; unset it here, and set HARNESS_JOURNAL for the host";
            return Err(Failure::Input(problem.into()));
        }
        Some(file) => words.extend(["--journal".into(), locations::absolute(&file)?]),
        None => {}
    }
    if let Some(url) = global.remote.url() {
        words.extend([
            "--server".into(),
            url.into(),
            "--token-file".into(),
            checked_token_file(host, global)?,
        ]);
    }
    words.extend(global.tenant.iter().map(|tenant| format!("--tenant={tenant}").into()));
    if requester.principal != "agent" {
        words.push(format!("--principal={}", requester.principal).into());
    }
    words.extend(requester.roles.iter().map(|role| format!("--role={role}").into()));
    let words: Option<Vec<_>> = words.iter().map(|word| word.to_str()).collect();
    let command = words.and_then(|words| shlex::try_join(words).ok());
    command.ok_or_else(|| Failure::Input("a path in the hook's command is not UTF-8".into()))
}

/// The file with the hook's token, once the server has shown that it can serve the hook.
///
/// A token in the host's environment would reach every command that the model runs, and so would one in
/// the project.
fn checked_token_file(host: Host, global: &GlobalOptions) -> Result<PathBuf, Failure> {
    let policy = global.load_policy(Loader::default())?;
    policy.refuse_rules_for_server()?;
    let advice =
        "keep the hook's token in a file outside the project, and name it with --token-file";
    let file = global.remote.named_token_file().ok_or_else(|| Failure::Input(advice.into()))?;
    if file
        .canonicalize()
        .map_err(|error| Failure::about(&file, error))?
        .starts_with(policy.project())
    {
        return Err(Failure::about(&file, format!("the agent could read it here; {advice}")));
    }
    Server::greet(global)?.map(|server| server.check_for(host).map(drop)).transpose()?;
    locations::absolute(&file)
}

/// Removes any earlier hook of ours from the settings, and then adds `group` if there is one.
/// Returns `None` if the settings do not have the expected shape.
fn with_hook_group(
    mut settings: Json,
    host: Host,
    event: &str,
    group: Option<Json>,
) -> Option<Json> {
    let untouched = settings.clone();
    let Json::Object(top) = &mut settings else { return None };
    let Json::Object(events) = top.entry("hooks".into()).or_insert(Json::Object(IndexMap::new()))
    else {
        return None;
    };
    let Json::List(groups) = events.entry(event.into()).or_insert(Json::List(Vec::new())) else {
        return None;
    };
    let mut found = false;
    groups.retain_mut(|group| {
        let Json::Object(group) = group else { return true };
        let Some(Json::List(handlers)) = group.get_mut("hooks") else { return true };
        let removed = handlers.extract_if(.., |handler| is_ours(handler, host)).count() > 0;
        found |= removed;
        !(removed && handlers.is_empty())
    });
    if !found && group.is_none() {
        return Some(untouched);
    }
    groups.extend(group);
    if groups.is_empty() {
        events.shift_remove(event);
    }
    if events.is_empty() {
        top.shift_remove("hooks");
    }
    Some(settings)
}

/// Whether this handler runs `harness hook HOST`.
fn is_ours(handler: &Json, host: Host) -> bool {
    let Json::Object(handler) = handler else { return false };
    let Some(Json::Other(Value::String(command))) = handler.get("command") else { return false };
    runs_the_hook(command, host)
}

fn runs_the_hook(command: &str, host: Host) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let is_harness = |word: &str| {
        Path::new(word).ends_with("harness") || program::is_this_program(word.as_ref())
    };
    matches!(words.as_slice(), [program, hook, name, ..] if is_harness(program) && hook == "hook" && name == host.name())
}
