//! What all requests of the page share.

use agent_boundary::gateway::{Gateway, Journal, Principal};
use agent_boundary::harness::{Boundary, visible};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::sync::Mutex;

use super::inbox::Inbox;
use super::mode::Mode;
use super::tally::Tally;
use crate::support::locations::is_url;
use crate::support::{Failure, GlobalOptions, gateways};

pub(super) type Reply = Result<Json<Value>, Failure>;

pub(super) struct Page {
    pub(super) global: GlobalOptions,
    pub(super) journal: Journal,
    gateway: Gateway,
    /// The approver in whose name the page answers.
    pub(super) person: Principal,
    pub(super) tally: Mutex<Tally>,
    pub(super) inbox: Mutex<Inbox>,
    pub(super) mode: Mutex<Mode>,
}

impl Page {
    pub(super) fn open(global: &GlobalOptions, person: Principal) -> Result<Self, Failure> {
        let journal = global.open_journal()?;
        let gateway = gateways::for_approver_on(journal.clone(), global);
        let (tally, inbox, mode) = Default::default();
        let page = Self { global: global.clone(), journal, gateway, person, tally, inbox, mode };
        // Read once now, so that a journal which cannot be opened is reported in the terminal.
        page.reader().grants().wait()?;
        Ok(page)
    }

    /// What to tell the person if they named a file that no agent has made yet. The page waits for the file,
    /// and never makes it: an empty journal under a mistyped name would look as if nothing waited.
    pub(super) fn missing_journal(&self) -> Option<String> {
        let file = self.global.named_journal().filter(|file| !is_url(file))?;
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
