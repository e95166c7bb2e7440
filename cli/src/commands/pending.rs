//! `harness pending`: lists the actions that wait for a person.

use std::io::{self, Write};

use agent_boundary::gateway::Entry;
use agent_boundary::policy::Loader;
use serde_json::{Value, json};

use crate::support::approver::display::{EntryView, describe, entry_json};
use crate::support::output::terminal_safe;
use crate::support::remote::Remote;
use crate::support::{Failure, GlobalOptions, allow_lines, gateways, sandbox};

pub(crate) fn run(global: &GlobalOptions) -> Result<(), Failure> {
    let listed = match global.server()? {
        Some(server) => list_of_server(&server, global)?,
        None => list_of_journal(global)?,
    };
    if listed == 0 && !global.json {
        writeln!(anstream::stdout(), "Nothing waits for you.")?;
    }
    Ok(())
}

/// Prints the entries, and returns how many there were.
fn list_of_server(server: &Remote, global: &GlobalOptions) -> Result<usize, Failure> {
    let entries: Vec<Value> = server.request_and_warn("inbox", json!({}))?;
    let options = global.remote.options_to_repeat();
    for entry in &entries {
        match global.json {
            true => writeln!(anstream::stdout(), "{}", terminal_safe(entry))?,
            false => {
                describe(&mut anstream::stdout(), &EntryView::from_server(entry)?, &options, None)?
            }
        }
    }
    Ok(entries.len())
}

fn list_of_journal(global: &GlobalOptions) -> Result<usize, Failure> {
    let gateway = gateways::for_approver(global)?;
    let as_json = global.json;
    // The policy only serves advice, so a mistake in it must not hide what waits.
    let loader = Loader::default().sandboxing_shell(|| sandbox::lack().is_none());
    let policy = if as_json { None } else { global.load_policy(loader).ok() };
    let global = global.clone();
    let print = move |entry: Entry| match as_json {
        true => writeln!(anstream::stdout(), "{}", terminal_safe(&entry_json(&entry))),
        false => {
            let line = policy.as_ref().and_then(|it| allow_lines::for_entry(it, &entry, &global));
            describe(&mut anstream::stdout(), &EntryView::of(&entry), "", line.as_deref())
        }
    };
    let printed = gateway.map_inbox(print).wait()?;
    Ok(printed.into_iter().collect::<io::Result<Vec<()>>>()?.len())
}
