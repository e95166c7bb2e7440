//! What all requests of the page share.

use std::sync::Arc;

use agent_boundary::gateway::{Gateway, Journal, Principal};
use agent_boundary::harness::{Boundary, Call, visible};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::sync::Mutex;

use super::file_write::FileWrite;
use super::inbox::Inbox;
use super::mode::Mode;
use super::tally::Tally;
use crate::support::locations::is_url;
use crate::support::{Failure, GlobalOptions, gateways};

pub(super) type Reply = Result<Json<Value>, Failure>;

/// Who has sent a request, and the page that they see. Whatever admits the request attaches this to it.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub(crate) page: Arc<Page>,
    /// The person in whose name the page answers.
    pub(crate) person: Principal,
    /// A viewer reads no secret argument. Whatever admits their requests lets only reading ones through.
    pub(crate) is_viewer: bool,
}

pub(crate) struct Page {
    pub(super) global: GlobalOptions,
    pub(super) journal: Journal,
    gateway: Gateway,
    /// Whether a server shows the page. The agents' files are then on other machines.
    pub(super) is_on_server: bool,
    pub(super) tally: Mutex<Tally>,
    pub(super) inbox: Mutex<Inbox>,
    pub(super) mode: Mutex<Mode>,
}

impl Page {
    pub(super) fn open(global: &GlobalOptions) -> Result<Self, Failure> {
        let page = Self::new(global.open_journal()?, global.clone());
        // Read once now, so that a journal which cannot be opened is reported in the terminal.
        page.reader().grants().wait()?;
        Ok(page)
    }

    /// The page of a server, for those who are confined to `tenant`, or else for those who see all.
    #[cfg(feature = "server")]
    pub(crate) fn on_server(
        journal: Journal,
        global: &GlobalOptions,
        tenant: Option<String>,
    ) -> Self {
        let page = Self::new(journal, GlobalOptions { tenant, ..global.clone() });
        Self { is_on_server: true, inbox: Mutex::new(Inbox::among_servers()), ..page }
    }

    fn new(journal: Journal, global: GlobalOptions) -> Self {
        let gateway = gateways::for_approver_on(journal.clone(), &global);
        let (tally, inbox, mode) = Default::default();
        Self { global, journal, gateway, is_on_server: false, tally, inbox, mode }
    }

    /// What a call would do to a file of this machine. A server must not show its own files in an agent's place.
    pub(super) fn file_write<'a>(&self, call: &'a Call) -> Option<FileWrite<'a>> {
        if self.is_on_server { None } else { FileWrite::of(call) }
    }

    /// What to tell the person if they named a file that no agent has made yet. The page waits for the file,
    /// and never makes it: an empty journal under a mistyped name would look as if nothing waited.
    pub(super) fn missing_journal(&self) -> Option<String> {
        let file =
            self.global.named_journal().filter(|file| !is_url(file) && !self.is_on_server)?;
        let name = visible(&file.to_string_lossy());
        (!file.try_exists().unwrap_or(true)).then(|| {
            format!("There is no journal at {name} yet. It appears with an agent's first call.")
        })
    }

    /// The gateway to read from. Until the journal exists, it is an empty one.
    pub(super) fn reader(&self) -> Gateway {
        match self.missing_journal() {
            Some(_) => Gateway::new(Boundary::new(), Journal::memory()),
            None => self.gateway.clone(),
        }
    }

    /// Narrows a gateway to the tenant of a run that a request names. A tenant's own page reaches no other.
    pub(super) fn for_run(
        &self,
        gateway: Gateway,
        tenant: Option<&str>,
    ) -> Result<Gateway, Failure> {
        let tenant = tenant.unwrap_or(self.global.tenant_name());
        match self.global.tenant.as_ref().is_none_or(|own| own == tenant) {
            true => Ok(gateway.tenant(tenant)),
            false => Err(Failure::Refused("this page is for another tenant".into())),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let is_no = matches!(self, Self::Refused(_));
        (if is_no { StatusCode::CONFLICT } else { StatusCode::BAD_REQUEST }, self.to_string())
            .into_response()
    }
}
