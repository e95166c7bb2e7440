//! Sends a command's requests to a server (`harness serve --listen`), in place of opening a journal.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use agent_boundary::policy::Loader;
use reqwest::blocking::Client;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::redirect::Policy;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::failure::Failure;
use super::http::{check_encrypted, is_loopback, root_cause, with_advice};
use super::quoting::shell_option;

/// There is no option for the token, because other users can read a command line.
const TOKEN_VARIABLE: &str = "HARNESS_TOKEN";

#[derive(clap::Args, Clone, Default)]
pub(crate) struct RemoteOptions {
    /// A server to use in place of a journal, with the token in HARNESS_TOKEN
    #[arg(long = "server", global = true, value_name = "URL", env = "HARNESS_SERVER")]
    pub(crate) server_url: Option<String>,
    /// A file that holds the token for --server
    #[arg(long, global = true, value_name = "FILE", env = "HARNESS_TOKEN_FILE")]
    pub(crate) token_file: Option<std::ffi::OsString>,
}

impl RemoteOptions {
    /// The server's address. An empty value counts as unset.
    pub(crate) fn url(&self) -> Option<&str> {
        self.server_url.as_deref().filter(|url| !url.is_empty())
    }

    pub(crate) fn named_token_file(&self) -> Option<PathBuf> {
        self.token_file.as_ref().filter(|file| !file.is_empty()).map(Into::into)
    }

    /// The options that another command needs to reach the same server, each after a space. One that the
    /// environment already gives is left out.
    pub(crate) fn options_to_repeat(&self) -> String {
        let token_file = self.named_token_file().map(|file| file.display().to_string());
        let options = [
            ("--server", "HARNESS_SERVER", self.url()),
            ("--token-file", "HARNESS_TOKEN_FILE", token_file.as_deref()),
        ];
        let typed = options.into_iter().filter_map(|(option, variable, value)| {
            let value = value.filter(|value| env::var(variable).as_deref() != Ok(value))?;
            Some(format!(" {}", shell_option(option, value)))
        });
        typed.collect()
    }

    /// Has the policy deny the token's file, as if `paths.deny` listed it.
    pub(crate) fn hiding_token(&self, loader: Loader) -> Loader {
        self.named_token_file().into_iter().fold(loader, Loader::secret_file)
    }

    /// Fails if a server is named for a command that needs the journal itself. Working on the local one would
    /// mislead: a pause would hold nothing, and a list would look empty.
    pub(crate) fn refuse(&self, command: &str) -> Result<(), Failure> {
        match self.url() {
            None => Ok(()),
            Some(_) => Err(Failure::Input(format!(
                "`harness {command}` does not work through a server, and --server or HARNESS_SERVER names \
                 one. Run it on the server's machine, with --journal or with an empty HARNESS_SERVER"
            ))),
        }
    }

    /// The named server, if there is one. Its requests reach only `tenant`, if that is given.
    pub(crate) fn connect(&self, tenant: Option<&str>) -> Result<Option<Remote>, Failure> {
        let Some(url) = self.url() else { return Ok(None) };
        let unusable = |why: String| Failure::about("--server", why);
        let mut url = Url::parse(url)
            .map_err(|_| unusable("write an address such as https://harness.example.com".into()))?;
        // An address that is copied from the browser ends with a place in the page.
        url.set_fragment(None);
        check_encrypted(&url).map_err(unusable)?;
        let mut client =
            Client::builder().redirect(Policy::none()).timeout(Duration::from_secs(60));
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        // Reading the system's certificates would take longer than all the rest of a hook.
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|error| unusable(root_cause(error)))?;
        Ok(Some(Remote {
            client,
            url,
            authorization: self.authorization()?,
            tenant: tenant.map(Into::into),
        }))
    }

    fn authorization(&self) -> Result<HeaderValue, Failure> {
        let token = match self.named_token_file() {
            Some(file) => {
                fs::read_to_string(&file).map_err(|error| Failure::about(&file, error))?
            }
            None => env::var(TOKEN_VARIABLE).unwrap_or_default(),
        };
        let token = token.trim_start_matches('\u{feff}').trim();
        let value =
            HeaderValue::from_str(&format!("Bearer {token}")).ok().filter(|_| !token.is_empty());
        let mut value = value.ok_or_else(|| {
            Failure::Input(format!(
                "a server needs a token; set {TOKEN_VARIABLE}, or give --token-file"
            ))
        })?;
        value.set_sensitive(true);
        Ok(value)
    }
}

/// A server, with the token for it.
pub(crate) struct Remote {
    client: Client,
    url: Url,
    authorization: HeaderValue,
    tenant: Option<String>,
}

/// A reply to an op other than `call`.
#[derive(Deserialize)]
pub(crate) struct Reply<T> {
    pub ok: Option<T>,
    pub error: Option<ServerError>,
    /// Set while the server's policy only observes.
    pub warning: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct ServerError {
    pub kind: String,
    message: String,
}

impl Remote {
    /// Sends one op, and returns the `ok` of its reply.
    pub(crate) fn request<T: DeserializeOwned>(&self, op: &str, body: Value) -> Result<T, Failure> {
        self.send(op, body)?.into_result()
    }

    /// [`request`](Self::request) for a person, who is told on stderr if the policy only observes.
    pub(crate) fn request_and_warn<T: DeserializeOwned>(
        &self,
        op: &str,
        body: Value,
    ) -> Result<T, Failure> {
        let reply = self.send(op, body)?;
        if let Some(warning) = &reply.warning {
            writeln!(io::stderr(), "harness: {}", agent_boundary::harness::visible(warning))?;
        }
        reply.into_result()
    }

    pub(crate) fn send<T: DeserializeOwned>(
        &self,
        op: &str,
        mut body: Value,
    ) -> Result<Reply<T>, Failure> {
        if let Some((fields, tenant)) = body.as_object_mut().zip(self.tenant.as_deref()) {
            fields.insert("tenant".into(), tenant.into());
        }
        let failed = |why: String| {
            Failure::Input(format!(
                "the server at {}: {why}",
                self.url.origin().ascii_serialization()
            ))
        };
        let request =
            self.client.post(format!("{}/v1/{op}", self.url.as_str().trim_end_matches('/')));
        let request = request
            .header(AUTHORIZATION, &self.authorization)
            .header(CONTENT_TYPE, "application/json");
        let response =
            request.body(body.to_string()).send().map_err(|error| failed(with_advice(error)))?;
        let status = response.status();
        let text = response.bytes().map_err(|error| failed(root_cause(error)))?;
        serde_json::from_slice(&text)
            .map_err(|_| failed(format!("it answered {status}, and not as `harness serve` does")))
    }
}

impl<T> Reply<T> {
    pub(crate) fn into_result(self) -> Result<T, Failure> {
        match (self.ok, self.error) {
            (Some(ok), None) => Ok(ok),
            (_, Some(ServerError { kind, message }))
                if kind == "refused" || kind == "forbidden" =>
            {
                Err(Failure::Refused(message))
            }
            (_, Some(error)) => Err(Failure::Input(error.message)),
            (None, None) => Err(Failure::Input("the server's reply is empty".into())),
        }
    }
}
