//! What all requests of a server share.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use agent_boundary::gateway::Gateway;
use agent_boundary::harness::visible;
use reqwest::redirect::Policy;
use tokio::sync::watch;
use url::Url;

use super::config::Config;
use super::credentials::Tokens;
use super::limits::Allowances;
use super::metrics::{counts, requests::Requests};
use super::webhooks::queue;
use crate::frontends::serve::engine::{Engine, Place};
use crate::frontends::serve::in_flight::InFlight;
use crate::support::http::root_cause;
use crate::support::{Failure, GlobalOptions};

/// How long a webhook's receiver or the sign-in provider may take.
pub(super) const OUTGOING_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Server {
    pub engine: Engine,
    pub config: Config,
    pub public_url: Url,
    pub tokens: Tokens,
    pub allowances: Allowances,
    pub in_flight: InFlight,
    pub requests: Requests,
    /// For webhooks and for signing in.
    pub client: reqwest::Client,
    is_stopping: watch::Sender<bool>,
}

impl Server {
    pub(super) fn new(
        config: Config,
        public_url: Url,
        global: &GlobalOptions,
    ) -> Result<Self, Failure> {
        let mut client =
            reqwest::Client::builder().redirect(Policy::none()).timeout(OUTGOING_TIMEOUT);
        // A machine without certificates can still run a server that sends nothing over TLS.
        let targets = config
            .webhooks
            .iter()
            .map(|it| &it.url)
            .chain(config.sign_in.iter().map(|it| &it.issuer));
        if targets.into_iter().all(|target| target.0.scheme() == "http") {
            client = client.no_proxy().tls_certs_only([]);
        }
        let client =
            client.user_agent(concat!("agent-boundary/", env!("CARGO_PKG_VERSION"))).build();
        Ok(Self {
            engine: Engine::new(Place::Server, global)?,
            tokens: Tokens::default(),
            allowances: Allowances::new(&config.limits),
            in_flight: InFlight::default(),
            requests: Requests::new().map_err(|error| Failure::about("the metrics", error))?,
            client: client.map_err(|error| Failure::about("the HTTP client", root_cause(error)))?,
            is_stopping: watch::Sender::new(false),
            config,
            public_url,
        })
    }

    /// Gives the metrics and each new webhook their cursor at the end of the receipts. This comes before the
    /// first request, so that they miss nothing. It also shows at once if the journal cannot be written.
    pub(super) async fn prepare_journal(&self) -> Result<(), Failure> {
        let gateway = self.gateway();
        let end = gateway.receipt_count().await?;
        let names = Vec::from_iter(self.config.webhooks.iter().map(|webhook| webhook.name.clone()));
        let prepared = gateway.server_tables(true, move |tables| {
            counts::start_at(tables, end)?;
            names.iter().try_for_each(|name| queue::start_at(tables, name, end))
        });
        Ok(prepared.await?)
    }

    /// The gateway of the journal's owner, for the server's own work. It judges no call.
    pub(super) fn gateway(&self) -> Gateway {
        self.engine.last_loaded().gateway.clone()
    }

    /// The page's address for one call, or else for the inbox.
    pub(super) fn link(&self, action: Option<&str>) -> String {
        let call = action.map(|id| format!("?call={id}")).unwrap_or_default();
        format!("{}#/inbox{call}", self.public_url)
    }

    pub(super) fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    pub(super) fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    /// Completes once the server has been told to stop.
    pub(super) async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }
}

/// Writes one line to the server's log, which is stderr.
pub(super) fn log(line: impl Display) {
    let _ = writeln!(io::stderr(), "harness: {}", visible(&line.to_string()));
}

/// Logs when some repeated work starts to fail and when it works again, and not every try in between.
pub(super) struct Trouble {
    work: String,
    last: Option<String>,
}

impl Trouble {
    pub(super) fn about(work: impl Into<String>) -> Self {
        Self { work: work.into(), last: None }
    }

    pub(super) fn report<T>(&mut self, outcome: &Result<T, impl Display>) {
        let now = outcome.as_ref().err().map(ToString::to_string);
        if now != self.last {
            log(format_args!("{}: {}", self.work, now.as_deref().unwrap_or("it works again")));
        }
        self.last = now;
    }
}
