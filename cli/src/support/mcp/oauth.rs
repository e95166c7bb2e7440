//! Signs in to a remote MCP server by OAuth. rmcp speaks the protocol, and this file decides when to, and
//! brings the person's browser there and back.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use agent_boundary::harness::visible;
use axum::Router;
use axum::extract::RawQuery;
use axum::routing::get;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession, OAuthClientConfig,
    WWWAuthenticateParams,
};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;
use url::{Url, form_urlencoded};

use super::address::Address;
use super::stored_sign_in::StoredSignIn;
use crate::support::http::check_encrypted;

/// There is no option for the secret, because other users can read a command line.
pub(super) const CLIENT_SECRET_VARIABLE: &str = "HARNESS_OAUTH_CLIENT_SECRET";
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(5 * 60);
/// A person who has declined is not sent back to the page by the client's next request.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub(super) struct SignIn {
    address: Address,
    store: StoredSignIn,
    /// Locked during a sign-in, so that several refused requests open one browser tab.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    manager: Option<AuthorizationManager>,
    /// The scopes that the person has been asked to add. A server that goes on wanting them gets an error.
    asked_scopes: BTreeSet<String>,
    /// When and why the last sign-in failed.
    failure: Option<(Instant, String)>,
}

/// A server's refusal of the token that was sent, or of a request without one.
pub(super) struct Refusal {
    pub token: Option<String>,
    /// The response's `WWW-Authenticate`.
    pub challenge: Option<String>,
    /// Whether a new token was already fetched for this request.
    pub is_repeated: bool,
}

impl SignIn {
    pub(super) fn to(address: &Address) -> Option<Self> {
        let store = StoredSignIn::for_server(&address.url)?;
        Some(Self { address: address.clone(), store, state: Mutex::default() })
    }

    /// The token to send, refreshed if it is about to expire. `None` if nobody has signed in.
    pub(super) async fn token(&self) -> Option<String> {
        self.stored_token(&mut *self.state.lock().await).await
    }

    async fn stored_token(&self, state: &mut State) -> Option<String> {
        if state.manager.is_none() && self.store.exists() {
            state.manager = self.restore().await.ok().flatten();
        }
        state.manager.as_ref()?.get_access_token().await.ok()
    }

    /// Gets a better token than the refused one.
    pub(super) async fn renew(
        &self,
        Refusal { token, challenge, is_repeated }: Refusal,
    ) -> Result<(), String> {
        let state = &mut *self.state.lock().await;
        if self.stored_token(state).await.is_some_and(|now| Some(now) != token) {
            return Ok(());
        }
        let wanted = WWWAuthenticateParams::parse(
            challenge.as_deref().unwrap_or_default(),
            &self.address.url,
        );
        let mut scopes = Vec::new();
        if let Some(manager) = &state.manager {
            if wanted.is_insufficient_scope() {
                let more = wanted.scope.unwrap_or_default();
                if !state.asked_scopes.insert(more.clone()) {
                    return Err(format!(
                        "it wants the scope {more:?}, which signing in did not give"
                    ));
                }
                scopes = manager.select_scopes(Some(&more), &[]);
            } else if !is_repeated && manager.refresh_token().await.is_ok() {
                return Ok(());
            }
        }
        let Some(port) = self.address.callback_port else {
            return Err("it wants a sign-in. Whoever runs harness must run `harness mcp --sign-in --url` with its URL, as the same user".into());
        };
        if let Some((_, why)) =
            state.failure.as_ref().filter(|(when, _)| when.elapsed() < PAUSE_AFTER_FAILURE)
        {
            return Err(why.clone());
        }
        let signed_in = self.in_browser(port, challenge, scopes).await;
        let failed = |why| {
            format!(
                "signing in has failed: {why}. If the server takes a key, give it with --header"
            )
        };
        let note = |why: &String| state.failure = Some((Instant::now(), why.clone()));
        state.manager = Some(signed_in.map_err(failed).inspect_err(note)?);
        Ok(())
    }

    async fn new_manager(&self) -> Result<AuthorizationManager, AuthError> {
        let mut manager = AuthorizationManager::new(self.address.url.clone()).await?;
        manager.set_credential_store(self.store.clone());
        Ok(manager)
    }

    async fn restore(&self) -> Result<Option<AuthorizationManager>, AuthError> {
        let mut manager = self.new_manager().await?;
        if !manager.initialize_from_store().await? {
            return Ok(None);
        }
        if let Some((id, secret)) = self.address.client_id.as_ref().zip(client_secret()) {
            manager.configure_client(
                OAuthClientConfig::new(id, self.address.url.as_str()).with_client_secret(secret),
            )?;
        }
        Ok(Some(manager))
    }

    async fn in_browser(
        &self,
        port: u16,
        challenge: Option<String>,
        scopes: Vec<String>,
    ) -> Result<AuthorizationManager, Box<dyn std::error::Error>> {
        let mut manager = self.new_manager().await?;
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await?;
        manager.set_metadata(found.metadata);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let redirect = format!("http://{}/callback", listener.local_addr()?);
        let mut request = AuthorizationRequest::new(&redirect).with_client_name("harness");
        (request.scopes, request.use_initial_scopes) = (scopes, true);
        match self.address.client_id.clone() {
            Some(document) if document.starts_with("https://") => {
                request.client_metadata_url = Some(document)
            }
            Some(id) => (request.client_id, request.client_secret) = (Some(id), client_secret()),
            None => {}
        }
        let session =
            AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        let page = Url::parse(&session.auth_url)?;
        // The server has chosen this address, and a desktop would open one of any scheme.
        check_encrypted(&page).map_err(|_| "the page for it is not at an https:// address")?;
        writeln!(
            io::stderr(),
            "harness: sign in to {} at {}",
            self.address.origin(),
            visible(page.as_str())
        )?;
        open_browser(&page);
        let query = timeout(TIME_TO_SIGN_IN, callback(listener, &page)).await;
        let query = query.ok().flatten().ok_or("nobody signed in within five minutes")?;
        if let Some((_, error)) =
            form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "error")
        {
            return Err(format!("the provider answered {error:.100}").into());
        }
        session.handle_callback_url(&format!("{redirect}?{query}")).await?;
        Ok(session.auth_manager)
    }
}

fn client_secret() -> Option<String> {
    env::var(CLIENT_SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty())
}

/// If no browser starts, the person still has the address on stderr.
fn open_browser(page: &Url) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let words = shlex::split(&env::var("BROWSER").unwrap_or(usual.into())).unwrap_or_default();
    let Some((program, arguments)) = words.split_first() else { return };
    let mut browser = Command::new(program);
    // Our stdin and stdout belong to the MCP client.
    browser
        .args(arguments)
        .arg(page.as_str())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let _ = thread::Builder::new().spawn(move || browser.status());
}

/// The query with which the browser comes back from `page`. Any other request is ignored.
async fn callback(listener: TcpListener, page: &Url) -> Option<String> {
    let state_in = |query: &str| {
        form_urlencoded::parse(query.as_bytes())
            .find(|(key, _)| key == "state")
            .map(|(_, state)| state.into_owned())
    };
    let (state, (found, mut queries)) = (state_in(page.query()?), mpsc::channel(1));
    let come_back = async move |RawQuery(query): RawQuery| match query
        .filter(|query| state_in(query) == state)
    {
        Some(query) if found.try_send(query.clone()).is_ok() => {
            "harness has the answer. You can close this tab."
        }
        _ => "This is not the sign-in that harness waits for.",
    };
    tokio::select! {
        _ = axum::serve(listener, Router::new().route("/callback", get(come_back))).into_future() => None,
        query = queries.recv() => query,
    }
}
