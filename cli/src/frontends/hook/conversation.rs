//! Gives a conversation its run, and keeps it in the project in which it started.
//!
//! Claude Code runs the hook in whatever folder its shell has moved to. If the project followed that
//! folder, `cd ~/ref` would make `~/ref` writable, or bring another `harness.toml` into force.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use agent_boundary::gateway::{Barrier, RunOptions};
use agent_boundary::harness::Call;
use agent_boundary::policy::Policy;
use serde_json::Value;

use super::hosts::Host;
use crate::support::{Failure, GlobalOptions, locations, notes, tenants, whole_file};

/// A conversation's first folder is forgotten once it has made no call for this long.
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// The options of the conversation's run. The calls of its sub-agents are part of that run.
pub(super) fn run_options(host: Host, conversation: &str, policy: &Policy) -> RunOptions {
    let options = policy.run_options(host.run_name(conversation));
    options.scope(scope(host)).barrier(Barrier::PerAction)
}

pub(super) fn scope(host: Host) -> String {
    format!("hook {}", host.name())
}

/// The call, with the folder that the input's other `fields` name.
pub(super) fn in_its_folder(call: Call, fields: &Value) -> Call {
    match fields.get("cwd").and_then(Value::as_str).filter(|cwd| !cwd.is_empty()) {
        Some(cwd) => call.with_cwd(cwd),
        None => call,
    }
}

/// Moves this process to the folder in which the conversation started. The policy, the project and
/// any relative path in the hook's options are then found from there.
pub(super) fn enter_first_folder(
    host: Host,
    conversation: &str,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    // A project's policy, named by its absolute path, means the same in every folder.
    let policy = global.named_policy();
    if policy.is_some_and(|policy| policy.is_absolute() && !locations::is_user_policy(&policy)) {
        return Ok(());
    }
    let folder = match host.stated_project() {
        Some(folder) => folder,
        None => first_seen(host, conversation, global.tenant_name())?,
    };
    env::set_current_dir(&folder).map_err(|error| {
        let problem = format!(
            "this conversation started there, but it cannot be entered ({error}); start a new one"
        );
        Failure::about(&folder, problem)
    })
}

/// The folder in which the hook first ran for this conversation. A file in the state folder holds it.
fn first_seen(host: Host, conversation: &str, tenant: &str) -> Result<PathBuf, Failure> {
    let advice = "set XDG_STATE_HOME to a writable folder, or give the hook a project's policy by its absolute path";
    let folder = locations::conversations().ok_or_else(|| {
        Failure::Input(format!(
            "there is no home folder to note this conversation's project in; {advice}"
        ))
    })?;
    let record = folder.join(file_name(host, conversation, tenant));
    let failed = |error| {
        Failure::about(
            &record,
            format!("this conversation's project cannot be noted ({error}); {advice}"),
        )
    };
    if !record.exists() {
        notes::forget_older_than(KEPT_FOR, &folder);
        let here = locations::current_folder()?.into_os_string().into_vec();
        match whole_file::create(&record, &here, whole_file::PRIVATE) {
            // Another call of this conversation came first, and its folder counts.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created.map_err(failed)?,
        }
    }
    let _ = fs::File::open(&record).and_then(|file| file.set_modified(SystemTime::now()));
    Ok(OsString::from_vec(fs::read(&record).map_err(failed)?).into())
}

/// Hosts name a conversation by a UUID. Any other name is escaped, and cut to fit a file's name.
pub(super) fn file_name(host: Host, conversation: &str, tenant: &str) -> String {
    let escape = |byte: u8| match byte {
        b'0'..=b'9' | b'a'..=b'z' | b'-' => char::from(byte).to_string(),
        _ => format!("%{byte:02x}"),
    };
    let escaped: String = conversation.bytes().take(200).map(escape).collect();
    format!("{}-{escaped:.200}{}", host.name(), tenants::mark(tenant))
}
