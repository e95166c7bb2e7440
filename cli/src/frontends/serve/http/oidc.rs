//! Signs a person in through an OpenID Connect provider: the authorization code flow, with PKCE.
//!
//! The provider's settings and keys are fetched for each sign-in. That is rare, and a change of its keys
//! then needs no care.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use reqwest::RequestBuilder;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::config::SignIn;
use super::server::{Server, log};
use crate::support::http::{check_encrypted, root_cause};
use crate::support::tokens::{Identity, Kind};

pub(super) const CALLBACK: &str = "/auth/callback";
const MAX_REPLY_BYTES: usize = 1 << 20;

type Claims = Map<String, Value>;

/// The secrets of one sign-in. The browser keeps them in a cookie while it is at the provider, so that only
/// the browser which began the sign-in can complete it.
#[derive(Deserialize, Serialize)]
pub(super) struct Attempt {
    pub state: String,
    pub nonce: String,
    pub verifier: String,
    /// The place in the page to come back to, such as `/inbox?call=3fa9`.
    pub place: String,
}

/// What the provider says about itself.
#[derive(Deserialize)]
struct Provider {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Granted {
    id_token: String,
    access_token: Option<String>,
}

/// The provider's address to which the browser is sent.
pub(super) async fn start(
    server: &Server,
    settings: &SignIn,
    attempt: &Attempt,
) -> Result<Url, String> {
    let mut url = discover(server, settings).await?.authorization_endpoint;
    let scopes = ["openid", "email", "profile"]
        .into_iter()
        .chain(settings.scopes.iter().map(String::as_str));
    url.query_pairs_mut()
        .append_pair("response_type", "code")
        .append_pair("client_id", &settings.client_id)
        .append_pair("redirect_uri", &redirect_uri(server))
        .append_pair("scope", &Vec::from_iter(scopes).join(" "))
        .append_pair("state", &attempt.state)
        .append_pair("nonce", &attempt.nonce)
        .append_pair(
            "code_challenge",
            &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.verifier)),
        )
        .append_pair("code_challenge_method", "S256");
    Ok(url)
}

/// Exchanges the code with which the browser has come back for the person's identity.
pub(super) async fn complete(
    server: &Server,
    settings: &SignIn,
    attempt: &Attempt,
    code: &str,
) -> Result<Identity, String> {
    let provider = discover(server, settings).await?;
    let granted: Granted =
        fetch("token", token_request(server, settings, &provider, attempt, code)).await?;
    let keys: Value = fetch("keys", server.client.get(provider.jwks_uri)).await?;
    let mut claims =
        verified_claims(&granted.id_token, &keys, &provider.issuer, &settings.client_id)?;
    if claims.get("nonce").is_none_or(|nonce| *nonce != attempt.nonce) {
        return Err("the ID token is from another sign-in".into());
    }
    // Many providers keep the ID token small, and give the other claims on request.
    let wanted =
        [Some(name_claim(settings)), Some(roles_claim(settings)), settings.tenant_claim.as_deref()];
    if wanted.into_iter().flatten().any(|name| claim(&claims, name).is_none())
        && let Some((endpoint, token)) = provider.userinfo_endpoint.zip(granted.access_token)
    {
        let mut more: Claims =
            fetch("user's details", server.client.get(endpoint).bearer_auth(token)).await?;
        if more.get("sub") != claims.get("sub") {
            return Err("the provider's details are about another user".into());
        }
        more.extend(claims);
        claims = more;
    }
    identity(settings, &claims)
}

/// Logs at the start if nobody could sign in. The server still starts, because its provider may only be down.
pub(super) async fn check_provider(server: Arc<Server>) {
    if let Some(settings) = &server.config.sign_in
        && let Err(why) = discover(&server, settings).await
    {
        log(format_args!("nobody can sign in: {why}"));
    }
}

async fn discover(server: &Server, settings: &SignIn) -> Result<Provider, String> {
    let issuer = settings.issuer.0.as_str().trim_end_matches('/');
    let address = format!("{issuer}/.well-known/openid-configuration");
    let found = fetch(&format!("settings at {address}"), server.client.get(&address)).await;
    let provider: Provider = found.map_err(|why| format!("{why}; check `sign_in.issuer`"))?;
    if provider.issuer.trim_end_matches('/') != issuer {
        return Err(format!(
            "the provider calls itself {}; write that as `sign_in.issuer`",
            provider.issuer
        ));
    }
    let Provider { authorization_endpoint, token_endpoint, jwks_uri, userinfo_endpoint, .. } =
        &provider;
    for url in
        [authorization_endpoint, token_endpoint, jwks_uri].into_iter().chain(userinfo_endpoint)
    {
        check_encrypted(url)
            .map_err(|_| format!("the provider's endpoint {url} is not encrypted"))?;
    }
    Ok(provider)
}

fn token_request(
    server: &Server,
    settings: &SignIn,
    provider: &Provider,
    attempt: &Attempt,
    code: &str,
) -> RequestBuilder {
    let mut request = server.client.post(provider.token_endpoint.clone());
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "authorization_code")
        .append_pair("code", code)
        .append_pair("redirect_uri", &redirect_uri(server))
        .append_pair("code_verifier", &attempt.verifier);
    let methods = provider.token_endpoint_auth_methods_supported.as_ref();
    let takes_basic =
        methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"));
    match &settings.client_secret {
        Some(secret) if takes_basic => {
            // OAuth wants both parts form-encoded before they are joined.
            let encoded =
                |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
            request = request.basic_auth(encoded(&settings.client_id), Some(encoded(&secret.0)));
        }
        secret => {
            form.append_pair("client_id", &settings.client_id)
                .extend_pairs(secret.iter().map(|it| ("client_secret", &it.0)));
        }
    }
    request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.finish())
}

/// The claims of an ID token that one of the provider's keys has signed, for this client, and that has not expired.
fn verified_claims(
    id_token: &str,
    keys: &Value,
    issuer: &str,
    client_id: &str,
) -> Result<Claims, String> {
    let invalid = |why: &dyn std::fmt::Display| format!("the ID token is not valid: {why}");
    let header = jsonwebtoken::decode_header(id_token).map_err(|error| invalid(&error))?;
    // Whoever knows a shared key can sign with it.
    if header.alg.family() == AlgorithmFamily::Hmac {
        return Err(invalid(&"it is not signed with a key of the provider's own"));
    }
    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[issuer]);
    validation.set_audience(&[client_id]);
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    // A key of a type that we cannot read is skipped, since another may have signed.
    let keys = keys
        .get("keys")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(|key| Jwk::deserialize(key).ok());
    let mut outcome = Err(invalid(&"the provider does not list its key"));
    for key in keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid) {
        let decoded = DecodingKey::from_jwk(&key)
            .and_then(|key| jsonwebtoken::decode::<Claims>(id_token, &key, &validation));
        outcome = outcome.or(decoded.map(|token| token.claims).map_err(|error| invalid(&error)));
    }
    let claims = outcome?;
    match claims.get("azp") {
        Some(party) if party != client_id => Err(invalid(&"it was issued to another client")),
        _ => Ok(claims),
    }
}

/// Who the person is here, or why they may not sign in.
fn identity(settings: &SignIn, claims: &Claims) -> Result<Identity, String> {
    let text = |name: &str| {
        let is_name = |text: &&str| {
            !text.trim().is_empty() && text.len() <= 500 && !text.contains(char::is_control)
        };
        let found = claim(claims, name).and_then(Value::as_str).filter(is_name);
        found
            .map(String::from)
            .ok_or_else(|| format!("the provider has sent no usable claim `{name}`"))
    };
    let name = text(name_claim(settings))?;
    // With an address that they have only typed in, anybody could take another's name.
    let is_unverified = claims
        .get("email_verified")
        .is_some_and(|verified| verified == false || verified == "false");
    if name_claim(settings) == "email" && is_unverified {
        return Err(format!("the address {name} is not verified"));
    }
    let roles: BTreeSet<String> = match claim(claims, roles_claim(settings)) {
        Some(Value::Array(roles)) => {
            roles.iter().filter_map(Value::as_str).map(Into::into).collect()
        }
        Some(Value::String(role)) => [role.clone()].into(),
        _ => BTreeSet::new(),
    };
    let is_among =
        |allowed: &BTreeSet<String>| allowed.contains("*") || !allowed.is_disjoint(&roles);
    let kind = match (is_among(&settings.approvers), is_among(&settings.viewers)) {
        (true, _) => Kind::Approver,
        (false, true) => Kind::Viewer,
        (false, false) => return Err(format!("{name} has no role that may approve or view here")),
    };
    let tenant = settings.tenant_claim.as_deref().map(text).transpose()?;
    Ok(Identity { name, kind, roles, tenant, may: BTreeSet::new() })
}

/// The claim of this name, or at this JSON Pointer, such as Keycloak's `/realm_access/roles`.
fn claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    let Some(pointer) = name.strip_prefix('/') else { return claims.get(name) };
    let (first, rest) = pointer.split_at(pointer.find('/').unwrap_or(pointer.len()));
    claims.get(first)?.pointer(rest)
}

fn name_claim(settings: &SignIn) -> &str {
    settings.name_claim.as_deref().unwrap_or("email")
}

fn roles_claim(settings: &SignIn) -> &str {
    settings.roles_claim.as_deref().unwrap_or("groups")
}

fn redirect_uri(server: &Server) -> String {
    server.public_url.origin().ascii_serialization() + CALLBACK
}

async fn fetch<T: DeserializeOwned>(what: &str, request: RequestBuilder) -> Result<T, String> {
    let failed = |why: String| format!("asking the provider for the {what} has failed: {why}");
    let mut response = request
        .header(ACCEPT, "application/json")
        .send()
        .await
        .map_err(|error| failed(root_cause(error)))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| failed(root_cause(error)))? {
        body.extend(chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(failed("its reply is larger than 1 MiB".into()));
        }
    }
    if !response.status().is_success() {
        let error = serde_json::from_slice::<Value>(&body)
            .ok()
            .and_then(|reply| Some(reply.get("error")?.to_string()));
        return Err(failed(format!(
            "it answered {} {:.100}",
            response.status(),
            error.unwrap_or_default()
        )));
    }
    serde_json::from_slice(&body)
        .map_err(|error| failed(format!("its reply cannot be read: {error}")))
}
