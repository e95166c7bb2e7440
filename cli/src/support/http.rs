//! What every outgoing HTTP request must keep to.

use std::error::Error;

use url::{Host, Url};

/// Fails unless what is sent to this address is hidden from the network.
pub(crate) fn check_encrypted(url: &Url) -> Result<(), String> {
    match url.scheme() {
        "https" => Ok(()),
        "http" if is_loopback(url) => Ok(()),
        _ => Err("write an https:// address. Plain http:// is only for this machine".into()),
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Why a request failed, such as "Connection refused". It leaves out the address, which may hold a secret.
pub(crate) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// Why a request failed, and what to do if its cause is one of the usual mistakes with TLS.
pub(crate) fn with_advice(error: reqwest::Error) -> String {
    const ADVICE: [(&str, &str); 4] = [
        (
            "UnknownIssuer",
            "to trust a certificate or an authority of your own, name its file in SSL_CERT_FILE",
        ),
        ("CaUsedAsEndEntity", "make the server's certificate with `basicConstraints=CA:FALSE`"),
        ("InvalidContentType", "that port does not speak TLS, so try http://"),
        ("invalid HTTP version", "that port may speak TLS, so try https://"),
    ];
    let cause = root_cause(error);
    match ADVICE.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, advice)) => format!("{cause}; {advice}"),
        None => cause,
    }
}
