//! How a tenant is named in what the commands print, and in the state that they keep outside the journal.
//!
//! The tenant with the empty name has no mark anywhere. So it owns all that was there before tenants were.

use agent_boundary::harness::visible;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::quoting::shell_option;

/// The variable that names a tenant where `--tenant` does not.
pub(crate) const VARIABLE: &str = "HARNESS_TENANT";

/// Checks a name as the gateway will, so that a mistake is reported before any work begins.
pub(super) fn parse(name: &str) -> Result<String, &'static str> {
    let is_blank = !name.is_empty() && name.trim().is_empty();
    match is_blank || name.len() > 500 || name.contains(char::is_control) {
        true => Err("write up to 500 bytes of text, without control characters"),
        false => Ok(name.into()),
    }
}

/// How a command line for this tenant starts: `harness --tenant acme`, or just `harness`.
pub(crate) fn harness(tenant: &str) -> String {
    if tenant.is_empty() { "harness".into() } else { format!("harness {}", option(tenant)) }
}

/// The option that names this tenant, quoted for a shell.
pub(crate) fn option(tenant: &str) -> String {
    shell_option("--tenant", tenant)
}

/// What follows a run's name, or a grant, in a listing: ` (tenant acme)`, or nothing.
pub(crate) fn suffix(tenant: &str) -> String {
    if tenant.is_empty() { String::new() } else { format!(" (tenant {})", visible(tenant)) }
}

/// Adds the key `tenant` to an object, unless the name is empty.
pub(crate) fn with_key(mut json: Value, tenant: &str) -> Value {
    json.as_object_mut().into_iter().for_each(|fields| add_key(fields, tenant));
    json
}

pub(crate) fn add_key(fields: &mut Map<String, Value>, tenant: &str) {
    if !tenant.is_empty() {
        fields.insert("tenant".into(), tenant.into());
    }
}

/// What ends the name of a tenant's file or note: `@` and 32 hex digits, or nothing. A weaker hash
/// would not do, because a customer may choose its own tenant's name.
pub(crate) fn mark(tenant: &str) -> String {
    match tenant.is_empty() {
        true => String::new(),
        false => format!("@{:.32}", hex::encode(Sha256::digest(tenant))),
    }
}
