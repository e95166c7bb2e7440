//! The environment variables that a command gets. They are an allowlist, because any other variable
//! may hold a secret such as an API key.

use std::ffi::OsString;

use crate::sandbox::Sandbox;

const ALWAYS_PASSED: [&str; 14] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TZ",
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "COLUMNS",
    "LINES",
];

impl Sandbox {
    /// Whether a command gets our variable of this name.
    #[doc(hidden)]
    pub fn passes_variable(&self, name: &str) -> bool {
        let fits = |entry: &str| {
            entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start))
        };
        let mut entries =
            ALWAYS_PASSED.into_iter().chain(self.variables.iter().map(String::as_str));
        // Never pass the journal's URL on, even if it is listed: it may hold a database password.
        name != "HARNESS_JOURNAL" && name != "HARNESS_TOKEN" && entries.any(fits)
    }
}

/// Those of our own variables that a command gets: the usual ones, and the listed ones.
pub(super) fn kept(sandbox: &Sandbox) -> Vec<(OsString, OsString)> {
    let is_kept = |name: &OsString| name.to_str().is_some_and(|name| sandbox.passes_variable(name));
    std::env::vars_os().filter(|(name, _)| is_kept(name)).collect()
}

/// The variables that tell HTTP clients to use the proxy on `port`. With `own_loopback`, they skip
/// the proxy for `localhost`, and so reach the servers that the command itself starts.
pub(super) fn proxy(port: u16, own_loopback: bool) -> Vec<(String, String)> {
    let address = format!("http://127.0.0.1:{port}");
    let direct = if own_loopback { "localhost,127.0.0.1,::1" } else { "" };
    let settings = [
        ("http_proxy", &*address),
        ("https_proxy", &address),
        ("all_proxy", &address),
        ("no_proxy", direct),
    ];
    let both_cases = |(name, value): (&str, &str)| {
        [name.into(), name.to_uppercase()].map(|name| (name, value.into()))
    };
    settings
        .into_iter()
        .flat_map(both_cases)
        .chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
        .collect()
}
