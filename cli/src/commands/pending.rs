//! `harness pending`: lists the actions that wait for a person.

use std::io::{self, Write};

use agent_boundary::gateway::Entry;
use agent_boundary::policy::Loader;

use crate::support::approver::display::{describe, entry_json};
use crate::support::output::terminal_safe;
use crate::support::{Failure, GlobalOptions, allow_lines, gateways, sandbox};

pub(crate) fn run(global: &GlobalOptions) -> Result<(), Failure> {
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
            describe(&mut anstream::stdout(), &entry, line.as_deref())
        }
    };
    let printed = gateway.map_inbox(print).wait()?;
    if printed.is_empty() && !as_json {
        writeln!(anstream::stdout(), "Nothing waits for you.")?;
    }
    Ok(printed.into_iter().collect::<io::Result<()>>()?)
}
