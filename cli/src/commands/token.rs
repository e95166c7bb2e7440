//! `harness token`: makes, lists and revokes the bearer tokens of a server.

use std::io::{self, Write};
use std::time::Duration;

use agent_boundary::gateway::{Error, Gateway, Principal, ServerTables};
use serde_json::json;

use crate::support::output::time;
use crate::support::tokens::{self, CACHED_FOR, Identity, Kind, Permission, Secret, TABLE, Token};
use crate::support::{Failure, GlobalOptions, gateways, tenants};

const EXAMPLES: &str = "Examples:
  harness token create support-bot --as agent
  harness token create ada@example.com --as approver --role manager
  harness token create prometheus --as viewer";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a token, and print it. It cannot be shown again
    #[command(after_help = EXAMPLES)]
    Create {
        /// Whose it is. Receipts carry this name. For a person, use the name under which they sign in
        #[arg(value_parser = parse_name)]
        name: String,
        /// What its holder is
        #[arg(long = "as", value_name = "KIND")]
        kind: Kind,
        /// A role that its holder has. Repeat it for more
        #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
        roles: Vec<String>,
        /// What an agent may do besides making calls
        #[arg(long, value_name = "WHAT", value_delimiter = ',')]
        may: Vec<Permission>,
        /// Let it end after this long, such as 90d
        #[arg(long, value_name = "DURATION")]
        expires: Option<humantime::Duration>,
    },
    /// List the tokens, without their secrets
    List,
    /// Give a token a new secret, and print it. The old one works for a while, so that nothing has to stop
    Rotate {
        name: String,
        /// How long the old secret still works
        #[arg(long, value_name = "DURATION", default_value = "1h")]
        keep: humantime::Duration,
        /// Let the new secret end after this long. By default it ends when the token would have
        #[arg(long, value_name = "DURATION")]
        expires: Option<humantime::Duration>,
    },
    /// End a token, and the sessions that were begun with it. Once this returns, no server takes it
    Revoke { name: String },
}

pub(crate) fn run(command: &Command, global: &GlobalOptions) -> Result<(), Failure> {
    let gateway = gateways::for_approver_on(global.open_journal()?, global);
    match command {
        Command::Create { name, kind, roles, may, expires } => {
            let tenant = tenant_of(*kind, may, global)?;
            let (roles, may) = (roles.iter().cloned().collect(), may.iter().copied().collect());
            create(
                &gateway,
                Identity { name: name.clone(), kind: *kind, roles, tenant, may },
                *expires,
                global,
            )
        }
        Command::List => list(&gateway, global),
        Command::Rotate { name, keep, expires } => {
            rotate(&gateway, name, (*keep, *expires), global)
        }
        Command::Revoke { name } => {
            change(&gateway, name, "token_revoked", global, |tables, name, _| {
                tables.remove(TABLE, name)
            })?;
            std::thread::sleep(Duration::from_millis(CACHED_FOR));
            Ok(global
                .print(&json!({"name": name, "revoked": true}), &format!("Revoked {name}."))?)
        }
    }
}

fn parse_name(name: &str) -> Result<String, &'static str> {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._-@+".contains(c));
    match is_plain && (1..=200).contains(&name.len()) {
        true => Ok(name.into()),
        false => Err("write up to 200 letters, digits and . _ - @ +"),
    }
}

/// The only tenant that a new token reaches. A person without `--tenant` sees them all, as on the command
/// line. An agent has to be allowed that.
fn tenant_of(
    kind: Kind,
    may: &[Permission],
    global: &GlobalOptions,
) -> Result<Option<String>, Failure> {
    match (kind, may.contains(&Permission::ChooseTenant), &global.tenant) {
        (Kind::Agent, true, None) => Ok(None),
        (Kind::Agent, true, Some(_)) => {
            Err(Failure::Input("give --tenant or --may choose-tenant, and not both".into()))
        }
        (Kind::Agent, false, tenant) => Ok(Some(tenant.clone().unwrap_or_default())),
        (_, _, tenant) if may.is_empty() => Ok(tenant.clone()),
        _ => Err(Failure::Input("--may is only for an agent's token".into())),
    }
}

fn create(
    gateway: &Gateway,
    identity: Identity,
    expires: Option<humantime::Duration>,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let (name, (text, hash)) = (identity.name.clone(), new_secret()?);
    let taken_by = gateway.server_tables(true, move |tables| {
        // The gateway takes names that differ only in case for one person's.
        let taken = tables.all::<Token>(TABLE)?;
        let lowercase = identity.name.to_lowercase();
        if let Some(other) = taken.into_keys().find(|other| other.to_lowercase() == lowercase) {
            return Ok(Some(other));
        }
        let secrets =
            vec![Secret { hash: hash.clone(), expires: expires.map(|it| after(tables, it)) }];
        let token = Token { identity: identity.clone(), created: tables.now(), secrets };
        tables.set(TABLE, &identity.name, &token)?;
        tables
            .record("token_created", &Principal::system_user().name, &describe(&token))
            .map(|()| None)
    });
    match taken_by.wait()? {
        None => print_secret(&name, &text, global),
        Some(name) => Err(Failure::Input(format!(
            "there is a token named {name}; rotate it, revoke it, or choose another name"
        ))),
    }
}

fn rotate(
    gateway: &Gateway,
    name: &str,
    (keep, expires): (humantime::Duration, Option<humantime::Duration>),
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let (text, hash) = new_secret()?;
    change(gateway, name, "token_rotated", global, move |tables, name, mut token| {
        let until = after(tables, keep);
        // A token that was made to expire must not become one that lasts for ever.
        let ends =
            expires.map(|it| after(tables, it)).or(token.secrets.last().and_then(|it| it.expires));
        token.secrets.retain(|old| old.expires.is_none_or(|end| end > tables.now()));
        for old in &mut token.secrets {
            old.expires = Some(old.expires.map_or(until, |end| end.min(until)));
        }
        token.secrets.push(Secret { hash: hash.clone(), expires: ends });
        tables.set(TABLE, name, &token)
    })?;
    print_secret(name, &text, global)
}

/// Changes the token of this name, and writes a receipt for `event`.
fn change(
    gateway: &Gateway,
    name: &str,
    event: &'static str,
    global: &GlobalOptions,
    edit: impl Fn(&mut ServerTables, &str, Token) -> Result<(), Error> + Send + 'static,
) -> Result<(), Failure> {
    let (key, global) = (name.to_owned(), global.clone());
    let was_there = gateway.server_tables(true, move |tables| {
        let Some(token) = tables.get(TABLE, &key)?.filter(|token| is_reached(token, &global))
        else {
            return Ok(false);
        };
        tables.record(event, &Principal::system_user().name, &describe(&token))?;
        edit(tables, &key, token).map(|()| true)
    });
    was_there
        .wait()?
        .then_some(())
        .ok_or_else(|| Failure::Input(format!("there is no token named {name}")))
}

fn list(gateway: &Gateway, global: &GlobalOptions) -> Result<(), Failure> {
    let (all, now) = tokens::all(gateway).wait()?;
    let listed = Vec::from_iter(all.values().filter(|token| is_reached(token, global)));
    for token in &listed {
        let Identity { name, kind, roles, tenant, may } = &token.identity;
        let expires = token.secrets.last().and_then(|secret| secret.expires);
        let earlier = token.secrets.iter().rev().skip(1).filter_map(|secret| secret.expires);
        let old_until = earlier.filter(|end| *end > now).max().map(time);
        let json = json!({
            "name": name, "as": kind, "roles": roles, "tenant": tenant, "may": may,
            "created": time(token.created), "expires": expires.map(time), "old_secret_until": old_until,
        });
        let end = expires
            .map(|end| format!(", {} {}", if end > now { "until" } else { "expired" }, time(end)));
        let old = old_until.map(|end| format!(", an old secret works until {end}"));
        let words = [Some(describe(token)), end, old];
        global.print(&json, &String::from_iter(words.into_iter().flatten()))?;
    }
    if listed.is_empty() && !global.json {
        writeln!(io::stdout(), "There are no tokens.")?;
    }
    Ok(())
}

fn is_reached(token: &Token, global: &GlobalOptions) -> bool {
    global.tenant.is_none() || token.identity.tenant == global.tenant
}

/// The token in a few words, such as `ada as approver (tenant acme), role manager`.
fn describe(Token { identity, .. }: &Token) -> String {
    let place = identity.tenant.as_deref().map_or(" (all tenants)".into(), tenants::suffix);
    let mut text = format!("{} as {}{place}", identity.name, identity.kind.name());
    text.extend(identity.roles.iter().flat_map(|role| [", role ", role]));
    text.extend(identity.may.contains(&Permission::Reconcile).then_some(", may reconcile"));
    text
}

/// A token's text and its hash. The prefix lets a scanner for leaked secrets know it.
fn new_secret() -> Result<(String, String), Failure> {
    let text = format!("harness_{}", tokens::random_secret()?);
    let hash = tokens::hash(&text);
    Ok((text, hash))
}

fn after(tables: &ServerTables, time: humantime::Duration) -> u64 {
    tables.now().saturating_add(time.as_millis().try_into().unwrap_or(u64::MAX))
}

fn print_secret(name: &str, text: &str, global: &GlobalOptions) -> Result<(), Failure> {
    Ok(global.print(&json!({"name": name, "token": text}), text)?)
}
