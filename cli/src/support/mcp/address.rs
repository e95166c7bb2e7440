//! Where a remote MCP server is, and what is sent to it besides the messages.

use std::collections::BTreeSet;
use std::env;
use std::time::Duration;

use agent_boundary::policy::McpEntry;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::secrets::Secrets;
use crate::support::http::check_encrypted;
use crate::support::{Failure, tokens};

#[derive(clap::Args)]
#[command(next_help_heading = "A remote server")]
pub(crate) struct UrlOptions {
    /// The address of a server that speaks Streamable HTTP, in place of a command
    #[arg(long, value_name = "URL", conflicts_with = "server")]
    pub(crate) url: Option<String>,
    /// A header for that server, such as 'Authorization: Bearer $TOKEN'. The variable is read by harness
    #[arg(long, value_name = "NAME: VALUE", requires = "url", value_parser = parse_header)]
    header: Vec<(String, String)>,
    /// For OAuth: the id of a client that you have registered, or the URL of its metadata document
    #[arg(long, value_name = "ID", requires = "url")]
    client_id: Option<String>,
    /// For OAuth: the port of the redirect address http://127.0.0.1:PORT/callback. By default any free one
    #[arg(long, value_name = "PORT", requires = "url")]
    callback_port: Option<u16>,
    /// How long the server may be silent about a request. The default is 300
    #[arg(long, value_name = "SECONDS", requires = "url")]
    timeout: Option<u32>,
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write NAME: VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl UrlOptions {
    /// `None` without `--url`. A person has started this process, so it may open their browser.
    pub(crate) fn address(&self) -> Result<Option<Address>, Failure> {
        let mut entry = McpEntry::default();
        entry.url.clone_from(&self.url);
        entry.headers = self.header.iter().cloned().collect();
        (entry.client_id, entry.timeout) = (self.client_id.clone(), self.timeout);
        let callback_port = Some(self.callback_port.unwrap_or(0));
        Ok(Address::of(&entry)?.map(|address| Address { callback_port, ..address }))
    }
}

/// A remote server, with its variables filled in.
#[derive(Clone)]
pub(crate) struct Address {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) client_id: Option<String>,
    /// `None` where nobody could sign in with a browser.
    pub(super) callback_port: Option<u16>,
    pub(super) timeout: Duration,
    /// The values that must not get from the server to the agent or the journal.
    pub(super) secrets: Secrets,
    /// The names of the variables that hold those.
    pub(crate) secret_variables: BTreeSet<String>,
    /// The URL as it was written. With its variables filled in, it would change whenever a key in it does.
    written: String,
}

impl Address {
    /// `None` for an entry with a command.
    pub(crate) fn of(entry: &McpEntry) -> Result<Option<Self>, Failure> {
        let Some(written) = &entry.url else { return Ok(None) };
        entry.mistake().map_or(Ok(()), |mistake| Err(Failure::Input(mistake.into())))?;
        let (secrets, mut secret_variables) = (Secrets::default(), BTreeSet::new());
        let mut expand = |text: &str, is_secret: bool| {
            let filled = shellexpand::env_with_context(text, |name| {
                let value = env::var(name)
                    .ok()
                    .filter(|value| !value.trim().is_empty())
                    .ok_or("is not set")?;
                if is_secret {
                    secret_variables.insert(name.to_owned());
                    secrets.add(&value);
                }
                Ok::<_, &str>(Some(value.trim().to_owned()))
            });
            let unset = |error: shellexpand::LookupError<&str>| {
                Failure::Input(format!(
                    "the MCP server needs the variable {}, which {}",
                    error.var_name, error.cause
                ))
            };
            filled.map(String::from).map_err(unset)
        };
        let unusable = |why: String| Failure::about("the MCP server's URL", why);
        let url = Url::parse(&expand(written, true)?)
            .map_err(|_| unusable("write an address such as https://example.com/mcp".into()))?;
        check_encrypted(&url).map_err(unusable)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(unusable("give the login as a header, and not in the address".into()));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in &entry.headers {
            let value =
                HeaderValue::try_from(expand(value, McpEntry::is_secret_header(name))?).ok();
            let (header, mut value) =
                HeaderName::try_from(name).ok().zip(value).ok_or_else(|| {
                    Failure::Input(format!(
                        "the header {name:?} has a character that HTTP does not allow"
                    ))
                })?;
            value.set_sensitive(true);
            headers.insert(header, value);
        }
        Ok(Some(Self {
            url,
            headers,
            client_id: entry.client_id.clone(),
            callback_port: None,
            timeout: Duration::from_secs(entry.timeout.unwrap_or(300).into()),
            secrets,
            secret_variables,
            written: written.clone(),
        }))
    }

    /// Tells this server from any other, and shows nothing of its URL but the origin.
    pub(crate) fn fingerprint(&self) -> String {
        format!("{} {:.16}", self.origin(), tokens::hash(&self.written))
    }

    /// The server's name in a message. The rest of its URL may hold a key.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}
