//! The flags of `harness serve --listen`, and the checks that keep tokens off an open network.

use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::net::{TcpListener, lookup_host};
use url::Url;

use super::config::Config;
use super::tls::Certificate;
use crate::support::Failure;
use crate::support::http::check_encrypted;

#[derive(clap::Args)]
#[command(next_help_heading = "A server for a team")]
pub(crate) struct ListenOptions {
    /// Serve HTTP at this address, such as 127.0.0.1:8400. Each caller then needs a token
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["principal", "roles"])]
    pub(crate) listen: Option<String>,
    /// The certificate chain, as PEM. It is read again when it changes
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy in front does the TLS, so listen without it on an address other than loopback
    #[arg(long, requires_all = ["listen", "public_url"])]
    behind_proxy: bool,
    /// The address at which people reach the server, for links and for signing in
    #[arg(long, value_name = "URL", requires = "listen")]
    public_url: Option<Url>,
    /// A file with the settings for signing in, webhooks and limits
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub(super) config: Option<PathBuf>,
}

impl ListenOptions {
    pub(super) fn tls(&self) -> Result<Option<Certificate>, Failure> {
        let files = self.tls_cert.clone().zip(self.tls_key.clone());
        files.map(|(chain, key)| Certificate::read(chain, key)).transpose()
    }

    pub(super) async fn bind(&self, address: &str) -> Result<TcpListener, Failure> {
        let failed = |why: String| Failure::Input(format!("--listen {address}: {why}"));
        let found = lookup_host(address).await.ok().and_then(|mut found| found.next());
        let found = found
            .ok_or_else(|| failed("write a host and a port, such as 127.0.0.1:8400".into()))?;
        if !found.ip().is_loopback() && self.tls_cert.is_none() && !self.behind_proxy {
            return Err(failed(
                "tokens would cross the network in the clear. Give --tls-cert and --tls-key, or --behind-proxy if a \
                 proxy in front does the TLS"
                    .into(),
            ));
        }
        TcpListener::bind(found).await.map_err(|error| failed(error.to_string()))
    }

    /// The address of the page, for a server that is bound to `bound`.
    pub(super) fn public_url(&self, bound: SocketAddr, config: &Config) -> Result<Url, Failure> {
        let unusable = |why: String| Failure::about("--public-url", why);
        if let Some(url) = &self.public_url {
            check_encrypted(url).map_err(unusable)?;
            if self.tls_cert.is_some() && url.scheme() != "https" {
                return Err(unusable("with --tls-cert it must start with https://".into()));
            }
            return match url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization()) {
                true => Ok(url.clone()),
                false => Err(unusable("write only a scheme, a host and a port; the server needs a host name of its own".into())),
            };
        }
        if bound.ip().is_unspecified() && (config.sign_in.is_some() || !config.webhooks.is_empty())
        {
            return Err(unusable(
                "links and signing in need the address at which people reach the server".into(),
            ));
        }
        let scheme = if self.tls_cert.is_some() { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{bound}")).map_err(|error| unusable(error.to_string()))
    }
}
