//! From a `postgres://` URL to a connection, with TLS unless the server is this machine.

use std::error::Error as _;
use std::net::IpAddr;
use std::path::Path;

use futures::future::{BoxFuture, ready};
use futures::{FutureExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::config::{LoadBalanceHosts, SslMode, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Client, Config, Connection, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::keys::{Handling, KEYS};
use super::settings::Settings;
use super::{passwords, tls};
use crate::gateway::api::Error;

/// A client, and the task that carries its traffic.
type Connected = (Client, BoxFuture<'static, ()>);

pub(in crate::gateway::journal) struct Server {
    /// The server's name for error messages. It holds no password.
    pub name: String,
    settings: Settings,
    /// What is the same for all hosts.
    config: Config,
    hosts: Vec<Host>,
}

/// Why no host could be reached.
pub(in crate::gateway::journal) enum ConnectError {
    Driver(tokio_postgres::Error),
    /// A message that says which setting to change.
    Explained(String),
}

/// One of the hosts that are tried in turn. Each has its own password, and its own need for TLS.
struct Host {
    /// A name, an address, or the folder of a Unix socket.
    name: String,
    /// Where to connect, in place of looking the name up.
    address: Option<IpAddr>,
    port: u16,
}

impl Server {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let settings = Settings::read(url).map_err(Error::unavailable)?;
        let config = shared_config(&settings).map_err(Error::unavailable)?;
        let hosts = hosts(&settings).map_err(Error::unavailable)?;
        let first = hosts.first().filter(|host| !host.is_socket());
        let name = format!("Postgres on {}", first.map_or("this machine", |host| &host.name));
        Ok(Self { name, settings, config, hosts })
    }

    /// Connects to the first host that accepts. If none does, the error is the last one's.
    /// `hear` is called with the text of each notification.
    pub async fn connect(
        &self,
        hear: impl Fn(&str) + Clone + Send + 'static,
    ) -> Result<Connected, ConnectError> {
        let mut hosts = Vec::from_iter(&self.hosts);
        if self.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            hosts.sort_by_cached_key(|_| getrandom::u32().unwrap_or_default());
        }
        let mut failure = ConnectError::Explained("it has no host".into());
        for host in hosts {
            match self.connect_to(host, hear.clone()).await {
                Ok(connected) => return Ok(connected),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connect_to(
        &self,
        host: &Host,
        hear: impl Fn(&str) + Send + 'static,
    ) -> Result<Connected, ConnectError> {
        let mut config = self.config.clone();
        config.host(&host.name).port(host.port).ssl_mode(self.ssl_mode(host));
        if let Some(address) = host.address {
            config.hostaddr(address);
        }
        let password = self.password(host);
        if let Ok(password) = &password {
            config.password(password);
        }
        let connected = if config.get_ssl_mode() == SslMode::Disable {
            config.connect(NoTls).await.map(|(client, task)| (client, traffic(task, hear)))
        } else {
            let tls = tls::client_config(&self.settings).map_err(ConnectError::Explained)?;
            let connected = config.connect(MakeRustlsConnect::new(tls)).await;
            connected.map(|(client, task)| (client, traffic(task, hear)))
        };
        connected.map_err(|error| explain(error, password.err()))
    }

    fn ssl_mode(&self, host: &Host) -> SslMode {
        let is_set = |key| self.settings.get(key).is_some();
        let default =
            if self.settings.get("requiressl") == Some("1") { "require" } else { "prefer" };
        match self.settings.get("sslmode").unwrap_or(default) {
            // Postgres has no TLS on a Unix socket, and libpq ignores the mode there too.
            _ if host.is_socket() => SslMode::Disable,
            "disable" => SslMode::Disable,
            "allow" | "prefer" if host.is_loopback() && !self.settings.is_in_url("sslrootcert") => {
                let has_certificates = is_set("sslrootcert") || is_set("sslcert");
                if has_certificates { SslMode::Prefer } else { SslMode::Disable }
            }
            _ => SslMode::Require,
        }
    }

    /// The password for this host, or why there is none.
    fn password(&self, host: &Host) -> Result<Vec<u8>, String> {
        if let Some(password) = self.settings.password() {
            return Ok(password.into());
        }
        // In a password file, `localhost` also stands for the default socket.
        let name = if host.name == default_host() { "localhost" } else { &host.name };
        let user = self.config.get_user().unwrap_or_default();
        let database = self.config.get_dbname().unwrap_or(user);
        passwords::look_up(&self.settings, [name, &host.port.to_string(), database, user])
    }
}

impl Host {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    fn is_loopback(&self) -> bool {
        (self.name == "localhost" || self.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
            && self.address.is_none_or(|ip| ip.is_loopback())
    }
}

fn traffic<S, T>(
    mut connection: Connection<S, T>,
    hear: impl Fn(&str) + Send + 'static,
) -> BoxFuture<'static, ()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let messages = stream::poll_fn(move |context| connection.poll_message(context));
    let each = move |message| {
        if let AsyncMessage::Notification(notification) = message {
            hear(notification.payload());
        }
        ready(Ok(()))
    };
    messages.try_for_each(each).map(drop).boxed()
}

/// Adds what to do to the two failures whose cause lies in the settings. The driver gives these no
/// code, so they are known by their text.
fn explain(error: tokio_postgres::Error, why_no_password: Option<String>) -> ConnectError {
    let cause = error.source().map(ToString::to_string).unwrap_or_default();
    ConnectError::Explained(match why_no_password {
        Some(why) if cause == "password missing" => format!("it wants a password; {why}"),
        _ if cause.contains("UnknownIssuer") => format!(
            "{cause}; its certificate is always verified, so name its issuer's file in `sslrootcert`"
        ),
        _ => return ConnectError::Driver(error),
    })
}

fn shared_config(settings: &Settings) -> Result<Config, String> {
    // The driver reads these values itself. They are added one by one, so that an error has a key.
    let mut text = String::new();
    let mut config = Config::new();
    for (key, _, handling) in KEYS {
        if let (Handling::Driver(name), Some(value)) = (handling, settings.get(key)) {
            text += &format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
            config = text.parse().map_err(|_| settings.mistake(key, "has an invalid value"))?;
        }
    }
    let user = settings.get("user").map(String::from).or_else(|| whoami::username().ok());
    config.user(user.ok_or("name a user in its Postgres URL, or in PGUSER")?);
    if let Some(database) = settings.get("dbname") {
        config.dbname(database);
    }
    if let Some(name) =
        settings.get("application_name").or(settings.get("fallback_application_name"))
    {
        config.application_name(name);
    }
    if settings.get("target_session_attrs").is_some_and(|wanted| wanted != "any") {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    Ok(config)
}

/// Pairs up the comma-separated lists `host`, `hostaddr` and `port`. A single port is for all hosts.
fn hosts(settings: &Settings) -> Result<Vec<Host>, String> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"]
        .map(|key| settings.get(key).map_or(Vec::new(), |list| list.split(',').collect()));
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(settings.mistake("hostaddr", "must have one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(settings.mistake("port", "must have one number, or one for each host"));
    }
    let mut hosts = Vec::new();
    for index in 0..count {
        let [name, address, port] =
            [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                .map(|entry| entry.copied().filter(|entry| !entry.is_empty()));
        // This is an abstract socket to libpq. More often it is the rest of a password.
        if name.is_some_and(|name| name.contains('@') && !name.starts_with('/')) {
            return Err(settings.mistake("host", "has an `@`; in a password, write that as %40"));
        }
        hosts.push(Host {
            name: name.or(address).unwrap_or(default_host()).into(),
            address: address
                .map(str::parse)
                .transpose()
                .map_err(|_| settings.mistake("hostaddr", "must be an IP address"))?,
            port: port
                .map_or(Ok(5432), str::parse)
                .map_err(|_| settings.mistake("port", "must be a number up to 65535"))?,
        });
    }
    Ok(hosts)
}

/// The folder in which Linux distributions put the server's socket, or else Postgres's own choice.
fn default_host() -> &'static str {
    const PACKAGED: &str = "/var/run/postgresql";
    match cfg!(unix) {
        true if Path::new(PACKAGED).is_dir() => PACKAGED,
        true => "/tmp",
        false => "localhost",
    }
}
