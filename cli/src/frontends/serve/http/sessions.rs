//! The sessions of people who have signed in to the page. They are in the journal, so every server knows them.

use std::sync::Arc;
use std::time::Duration;

use agent_boundary::gateway::Error;
use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HOST, ORIGIN};
use cookie::{Cookie, SameSite};
use serde::{Deserialize, Serialize};

use super::server::Server;
use crate::support::Failure;
use crate::support::tokens::{self, Identity};

/// The server's table of sessions, by the hash of each cookie's value.
const TABLE: &str = "sessions";
const SESSION_COOKIE: &str = "harness-session";

/// A person's oldest session ends when they begin one more than this.
const MAX_SESSIONS_PER_PERSON: usize = 20;

/// The field names are a stored format.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Session {
    identity: Identity,
    until: u64,
    /// The hash of the token with which the person signed in, if they used one. The session ends with it.
    token: Option<String>,
}

/// Begins a session, and returns the value of the `Set-Cookie` header that gives it to the browser.
pub(super) async fn begin(
    server: &Server,
    identity: Identity,
    token: Option<String>,
) -> Result<String, Failure> {
    let (secret, lasts) = (tokens::random_secret()?, server.config.limits.session.0);
    let hash = tokens::hash(&secret);
    let begun = server.gateway().server_tables(false, move |tables| {
        let mut sessions = Vec::from_iter(tables.all::<Session>(TABLE)?);
        sessions.sort_by_key(|(_, session)| std::cmp::Reverse(session.until));
        let mut own = 1;
        for (hash, session) in sessions {
            let is_own = session.identity.name == identity.name;
            own += usize::from(is_own);
            if session.until <= tables.now() || is_own && own > MAX_SESSIONS_PER_PERSON {
                tables.remove(TABLE, &hash)?;
            }
        }
        let until = tables.now() + lasts.as_millis() as u64;
        tables.set(
            TABLE,
            &hash,
            &Session { identity: identity.clone(), until, token: token.clone() },
        )?;
        let roles = Vec::from_iter(identity.roles.iter().map(String::as_str)).join(", ");
        tables.record(
            "signed_in",
            &identity.name,
            &format!("as {}, with the roles [{roles}]", identity.kind.name()),
        )
    });
    begun.await?;
    Ok(set_cookie(server, SESSION_COOKIE, &secret, lasts))
}

/// The person whose session the request's cookie names, if that session still counts.
pub(super) async fn person(
    server: &Server,
    headers: &HeaderMap,
) -> Result<Option<Arc<Identity>>, Error> {
    let Some(secret) = read_cookie(server, headers, SESSION_COOKIE) else { return Ok(None) };
    let (gateway, hash) = (server.gateway(), tokens::hash(&secret));
    let found = gateway.server_tables(false, move |tables| {
        Ok(tables.get::<Session>(TABLE, &hash)?.filter(|session| tables.now() < session.until))
    });
    match found.await? {
        Some(Session { token: Some(token), .. }) => server.tokens.holder_of(&token, &gateway).await,
        other => Ok(other.map(|session| Arc::new(session.identity))),
    }
}

/// Ends the request's session, and returns the value of the `Set-Cookie` header that removes its cookie.
pub(super) async fn end(server: &Server, headers: &HeaderMap) -> Result<String, Error> {
    if let Some(secret) = read_cookie(server, headers, SESSION_COOKIE) {
        let hash = tokens::hash(&secret);
        let ended = server.gateway().server_tables(true, move |tables| {
            match tables.get::<Session>(TABLE, &hash)? {
                Some(_) => tables.remove(TABLE, &hash),
                None => Ok(()),
            }
        });
        ended.await?;
    }
    Ok(set_cookie(server, SESSION_COOKIE, "", Duration::ZERO))
}

/// Whether the page itself has sent this request. A browser sends the cookie with another site's request too,
/// but it names that site in `Origin`, which no script can change.
pub(super) fn is_from_own_page(server: &Server, headers: &HeaderMap) -> bool {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let as_addressed = header(HOST).map(|host| format!("{}://{host}", server.public_url.scheme()));
    header(ORIGIN).is_some_and(|origin| {
        origin == server.public_url.origin().ascii_serialization()
            || Some(origin) == as_addressed.as_deref()
    })
}

/// With `Lax`, a link in a chat or a mail opens the page signed in.
pub(super) fn set_cookie(server: &Server, name: &str, value: &str, lasts: Duration) -> String {
    let cookie = Cookie::build((full_name(server, name), value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax);
    cookie.secure(is_secure(server)).max_age(lasts.try_into().unwrap_or_default()).to_string()
}

pub(super) fn read_cookie(server: &Server, headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers
        .get_all(COOKIE)
        .into_iter()
        .map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned());
    let name = full_name(server, name);
    lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().into())
}

/// A browser lets no other host, not even one of the same domain, set a cookie that has this prefix.
fn full_name(server: &Server, name: &str) -> String {
    format!("{}{name}", if is_secure(server) { "__Host-" } else { "" })
}

fn is_secure(server: &Server) -> bool {
    server.public_url.scheme() == "https"
}
