//! The file by which the hook hands one judged line to `harness exec`, for one start.
//!
//! The rewritten call only names the ticket. So nothing that a host or a model adds to the call can change
//! what runs, or what it may reach.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use agent_boundary::gateway::Principal;
use agent_boundary::harness::Call;
use agent_boundary::policy::Needs;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::folder::RunFolder;
use crate::frontends::hook::hosts::Host;
use crate::support::{Failure, GlobalOptions, locations, whole_file};

/// The ending of a ticket's file, with the version of its format.
const ENDING: &str = "ticket-1";
/// A person may take long to answer the host's prompt. After this time the answer is stale.
const VALID_FOR: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Deserialize, Serialize)]
pub(crate) struct Ticket {
    pub(super) host: Host,
    pub(super) conversation: String,
    pub(super) principal: Principal,
    /// The host's id of the call. Gemini CLI has none.
    pub(super) call_id: Option<String>,
    pub(super) tool: String,
    /// The call's arguments as they were sent. The line is in `command`.
    pub(super) args: Value,
    pub(super) needs: Needs,
    /// The hook's policy, journal and folder. The host's shell may have other variables, and be elsewhere.
    pub(super) policy: OsString,
    pub(super) journal: OsString,
    pub(super) folder: OsString,
    /// The hook's tenant. A variable or an option in the host's shell must not change it.
    #[serde(default)]
    pub(super) tenant: String,
    /// The file with the hook's token for a server, which the line must not read.
    #[serde(default)]
    pub(super) token_file: Option<OsString>,
}

impl Ticket {
    pub(crate) fn new(
        (host, conversation, principal): (Host, &str, Principal),
        (call, call_id): (&Call, Option<&str>),
        needs: Needs,
        global: &GlobalOptions,
    ) -> Result<Self, Failure> {
        let journal = global.journal_address()?;
        let journal =
            if locations::is_url(&journal) { journal } else { locations::absolute(&journal)? };
        Ok(Self {
            host,
            conversation: conversation.into(),
            principal,
            call_id: call_id.map(Into::into),
            tool: call.name().into(),
            args: call.args().clone(),
            needs,
            policy: global.absolute_policy_file()?.into(),
            journal: journal.into(),
            folder: locations::current_folder()?.into(),
            tenant: global.tenant_name().into(),
            token_file: global
                .remote
                .named_token_file()
                .map(|file| locations::absolute(&file))
                .transpose()?
                .map(Into::into),
        })
    }

    pub(crate) fn line(&self) -> &str {
        self.args.get("command").and_then(Value::as_str).unwrap_or_default()
    }

    pub(crate) fn write(&self, run: &RunFolder, action: &str) -> io::Result<()> {
        run.create()?;
        // A ticket that a power cut loses is no loss, so it is not synced as `whole_file` would.
        let mut options = fs::File::options();
        options.write(true).create(true).truncate(true).mode(whole_file::PRIVATE);
        options.open(file_of(run, action))?.write_all(&serde_json::to_vec(self)?)
    }

    /// Reads a ticket and removes it. Of several processes that try, only one succeeds.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(super) fn take(run: &RunFolder, action: &str) -> io::Result<Self> {
        let file = file_of(run, action);
        let (bytes, written) = (fs::read(&file)?, file.metadata()?.modified()?);
        fs::remove_file(file)?;
        if written.elapsed().is_ok_and(|age| age > VALID_FOR) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// Removes the ticket of a call that the host says it has run, and returns whether there was one.
    pub(crate) fn take_unused(run: &RunFolder, call_id: Option<&str>, line: &str) -> bool {
        let files =
            fs::read_dir(run.path()).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_its_ticket = |file: &PathBuf| {
            let ticket =
                fs::read(file).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
            ticket.is_some_and(|ticket| match call_id {
                Some(_) => ticket.call_id.as_deref() == call_id,
                None => ticket.line() == line,
            })
        };
        let mut tickets =
            files.filter(|file| file.extension().is_some_and(|ending| ending == ENDING));
        tickets.find(is_its_ticket).is_some_and(|file| fs::remove_file(file).is_ok())
    }
}

fn file_of(run: &RunFolder, action: &str) -> PathBuf {
    run.path().join(format!("{action}.{ENDING}"))
}
