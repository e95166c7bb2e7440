//! The file of `--config`: how people sign in, where webhooks go, and the limits.
//!
//! It is apart from the policy, because it names secrets, is read only at the start, and decides no call.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use url::Url;

use crate::support::Failure;
use crate::support::http::check_encrypted;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Config {
    #[serde(rename = "version")]
    _version: Version,
    pub sign_in: Option<SignIn>,
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
    #[serde(default)]
    pub limits: Limits,
}

/// An OpenID Connect provider, and what its claims mean here.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SignIn {
    pub issuer: Address,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    /// Scopes to ask for besides `openid`, `email` and `profile`.
    #[serde(default)]
    pub scopes: Vec<String>,
    pub name_claim: Option<String>,
    pub roles_claim: Option<String>,
    pub tenant_claim: Option<String>,
    /// The roles of which a person needs one in order to answer. `*` is anybody who can sign in.
    pub approvers: BTreeSet<String>,
    /// The same for those who may only read.
    #[serde(default)]
    pub viewers: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Webhook {
    /// The journal keeps the webhook's cursor and its queue under this name.
    pub name: String,
    pub url: Address,
    #[serde(default)]
    pub format: Format,
    pub secret: Option<SigningKeys>,
    events: Option<BTreeSet<Event>>,
    /// The only tenant that it hears of.
    pub tenant: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    #[default]
    Standard,
    Slack,
}

/// What a webhook is sent for. The names are also a stored format.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    Pending,
    Unknown,
    ApprovedInPart,
    Approved,
    Rejected,
    Expired,
    Cancelled,
    Resolved,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limits {
    pub body_bytes: usize,
    pub connections: NonZeroU32,
    /// This and the next are for each token or person.
    pub requests_per_second: NonZeroU32,
    pub requests_at_once: NonZeroU32,
    pub lease: Span,
    pub session: Span,
    /// For each token.
    pub mcp_sessions: NonZeroU32,
    pub mcp_idle: Span,
}

impl Default for Limits {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            body_bytes: 16 << 20,
            connections: count(2048),
            requests_per_second: count(500),
            requests_at_once: count(256),
            lease: Span(Duration::from_secs(30)),
            session: Span(Duration::from_secs(12 * 60 * 60)),
            mcp_sessions: count(256),
            mcp_idle: Span(Duration::from_secs(60 * 60)),
        }
    }
}

impl Config {
    pub(super) fn read(file: &Path) -> Result<Self, Failure> {
        let text = fs::read_to_string(file).map_err(|error| Failure::about(file, error))?;
        let config: Self = toml::from_str(&text).map_err(|error| {
            // The error's own text quotes the line, which may hold a secret.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            Failure::about(
                format!("{}:{}", file.display(), before.matches('\n').count() + 1),
                error.message(),
            )
        })?;
        config.mistake().map_or(Ok(config), |mistake| Err(Failure::about(file, mistake)))
    }

    fn mistake(&self) -> Option<String> {
        let mut names = BTreeSet::new();
        for Webhook { name, format, secret, events, .. } in &self.webhooks {
            let is_plain =
                name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            let mistake = match format {
                _ if !is_plain || !(1..=64).contains(&name.len()) => {
                    "needs a name of up to 64 letters, digits, `_` and `-`"
                }
                _ if !names.insert(name) => "has the name of another",
                _ if events.as_ref().is_some_and(BTreeSet::is_empty) => {
                    "has no `events`; list some, or leave the key out"
                }
                Format::Standard if secret.is_none() => {
                    "needs a `secret`; make one with `echo whsec_$(openssl rand -base64 32)`"
                }
                Format::Slack if secret.is_some() => {
                    "is for Slack, which takes no `secret`; its URL is the secret"
                }
                _ => continue,
            };
            return Some(format!("the webhook {name:?} {mistake}"));
        }
        let is_possible =
            (1024..=crate::support::MAX_INPUT_BYTES).contains(&self.limits.body_bytes);
        (!is_possible).then(|| "`limits.body_bytes` must be between 1 KiB and 64 MiB".into())
    }
}

impl Webhook {
    /// A program hears of everything by default. A channel only hears of what needs a person.
    pub(super) fn wants(&self, event: Event) -> bool {
        match &self.events {
            Some(events) => events.contains(&event),
            None => {
                self.format == Format::Standard || matches!(event, Event::Pending | Event::Unknown)
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "u32")]
struct Version;

impl TryFrom<u32> for Version {
    type Error = &'static str;

    fn try_from(version: u32) -> Result<Self, Self::Error> {
        (version == 1).then_some(Self).ok_or("this release reads version 1; upgrade agent-boundary")
    }
}

/// A value that may stand in the file, in a variable or in a file of its own.
#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a text, { env = \"NAME\" } or { file = \"PATH\" }"
)]
enum Source {
    Text(String),
    Variable { env: String },
    File { file: PathBuf },
}

#[derive(Deserialize)]
#[serde(try_from = "Source")]
pub(super) struct Secret(pub String);

impl TryFrom<Source> for Secret {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        let text = match source {
            Source::Text(text) => text,
            Source::Variable { env } => {
                env::var(&env).map_err(|_| format!("the variable {env} is not set"))?
            }
            Source::File { file } => {
                fs::read_to_string(&file).map_err(|error| format!("{}: {error}", file.display()))?
            }
        };
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err("this is empty".into()),
            text => Ok(Self(text.into())),
        }
    }
}

/// An address to which the server sends secrets or calls.
#[derive(Deserialize)]
#[serde(try_from = "Secret")]
pub(super) struct Address(pub Url);

impl TryFrom<Secret> for Address {
    type Error = String;

    fn try_from(Secret(text): Secret) -> Result<Self, String> {
        let url = Url::parse(&text).map_err(|error| format!("this is no URL: {error}"))?;
        check_encrypted(&url).map(|()| Self(url))
    }
}

/// The keys with which a webhook is signed. There are several while one replaces another.
#[derive(Deserialize)]
#[serde(try_from = "Secret")]
pub(super) struct SigningKeys(pub Vec<Vec<u8>>);

impl TryFrom<Secret> for SigningKeys {
    type Error = &'static str;

    fn try_from(Secret(text): Secret) -> Result<Self, Self::Error> {
        let key = |word: &str| {
            BASE64_STANDARD
                .decode(word.strip_prefix("whsec_")?)
                .ok()
                .filter(|key| (24..=64).contains(&key.len()))
        };
        let keys: Option<_> = text.split_whitespace().map(key).collect();
        keys.map(Self).ok_or("write `whsec_` and the base64 of 24 to 64 random bytes")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let possible = Duration::from_millis(100)..=Duration::from_secs(90 * 24 * 60 * 60);
        let span = humantime::parse_duration(&text).ok().filter(|span| possible.contains(span));
        span.map(Self).ok_or("write a time between 100ms and 90d, such as 30s or 12h")
    }
}
