//! Finds out whose a bearer token is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agent_boundary::gateway::{Error, Gateway, Principal};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use tokio::sync::Mutex;

use crate::frontends::serve::replies::{Fault, FaultKind};
use crate::support::tokens::{self, CACHED_FOR, Identity};

/// A copy of the journal's tokens, so that a request need not read them.
#[derive(Default)]
pub(super) struct Tokens {
    copy: std::sync::Mutex<Option<Arc<TableCopy>>>,
    /// Held while the journal is read, so that a flood of wrong tokens costs one read at a time.
    reading: Mutex<()>,
}

struct TableCopy {
    /// When the reading began. Any change that was made before then is in this copy.
    begun: Instant,
    /// Each secret's holder by its hash, and when that secret expires.
    holders: HashMap<String, (Arc<Identity>, Option<Instant>)>,
}

impl Tokens {
    /// The holder of the request's bearer token.
    pub(super) async fn authenticate(
        &self,
        headers: &HeaderMap,
        gateway: &Gateway,
    ) -> Result<Arc<Identity>, Fault> {
        let unauthenticated = |why| Fault::new(FaultKind::Unauthenticated, why);
        let secret = bearer(headers)
            .ok_or_else(|| unauthenticated("send a token, as `Authorization: Bearer TOKEN`"))?;
        let holder = self.holder_of(&tokens::hash(secret), gateway).await?;
        holder.ok_or_else(|| unauthenticated("the token is unknown, expired or revoked"))
    }

    /// The holder of the secret with this hash, if that secret counts now.
    pub(super) async fn holder_of(
        &self,
        hash: &str,
        gateway: &Gateway,
    ) -> Result<Option<Arc<Identity>>, Error> {
        let asked = Instant::now();
        let mut copy = self.recent(gateway).await?;
        // The token may have been made a moment ago.
        if !copy.holders.contains_key(hash) {
            copy = self.copy_that(|copy| copy.begun >= asked, gateway).await?;
        }
        let found =
            copy.holders.get(hash).filter(|(_, expires)| expires.is_none_or(|end| asked < end));
        Ok(found.map(|(identity, _)| identity.clone()))
    }

    /// Fails unless the journal has answered within the last second.
    pub(super) async fn check_journal(&self, gateway: &Gateway) -> Result<(), Error> {
        self.recent(gateway).await.map(drop)
    }

    async fn recent(&self, gateway: &Gateway) -> Result<Arc<TableCopy>, Error> {
        let asked = Instant::now();
        self.copy_that(|copy| copy.begun + Duration::from_millis(CACHED_FOR) > asked, gateway).await
    }

    async fn copy_that(
        &self,
        is_fresh: impl Fn(&TableCopy) -> bool,
        gateway: &Gateway,
    ) -> Result<Arc<TableCopy>, Error> {
        let kept =
            || agent_boundary::support::lock(&self.copy).clone().filter(|copy| is_fresh(copy));
        if let Some(copy) = kept() {
            return Ok(copy);
        }
        let _turn = self.reading.lock().await;
        if let Some(copy) = kept() {
            return Ok(copy);
        }
        let begun = Instant::now();
        let (all, now) = tokens::all(gateway).await?;
        let mut holders = HashMap::new();
        for token in all.into_values() {
            let identity = Arc::new(token.identity);
            for secret in token.secrets {
                let left = secret.expires.map(|end| Duration::from_millis(end.saturating_sub(now)));
                holders.insert(
                    secret.hash,
                    (identity.clone(), left.and_then(|left| begun.checked_add(left))),
                );
            }
        }
        // An expired secret must not count for a request that came just before this reading.
        holders.retain(|_, (_, expires)| expires.is_none_or(|end| end > begun));
        let copy = Arc::new(TableCopy { begun, holders });
        *agent_boundary::support::lock(&self.copy) = Some(copy.clone());
        Ok(copy)
    }
}

/// The secret in the request's `Authorization` header.
pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

/// The name and the roles under which the gateway knows this caller.
pub(super) fn principal(identity: &Identity) -> Principal {
    identity.roles.iter().fold(Principal::new(&identity.name), Principal::role)
}
