//! How one journal keeps its tenants' names apart.

/// No tenant's name contains this, because names have no control characters.
const SEPARATOR: char = '\u{1f}';

/// The key under which a tenant's run or row is stored. The tenant with the empty name has its names
/// as they are, so it owns all that was stored before there were tenants.
pub(crate) fn qualified(tenant: &str, name: &str) -> String {
    match tenant.is_empty() && !name.contains(SEPARATOR) {
        true => name.into(),
        false => format!("{tenant}{SEPARATOR}{name}"),
    }
}

/// The tenant and the name from which [`qualified`] made this key.
pub(super) fn split(key: &str) -> (&str, &str) {
    key.split_once(SEPARATOR).unwrap_or(("", key))
}

/// The key of a tenant's pause, or with `None` that of the pause which holds every tenant.
pub(crate) fn pause_key(tenant: Option<&str>) -> String {
    tenant.map_or(String::new(), |tenant| format!("tenant {tenant}"))
}

/// The tenant from which [`pause_key`] made this key.
pub(crate) fn paused_tenant(key: &str) -> Option<&str> {
    key.strip_prefix("tenant ")
}

#[test]
fn no_name_leads_into_another_tenant() {
    let theirs = qualified("acme", "ticket-7");
    assert_eq!(split(&theirs), ("acme", "ticket-7"));
    assert_eq!(split(&qualified("", &theirs)), ("", theirs.as_str()));
    assert_eq!(qualified("", "ticket-7"), "ticket-7");
}
