//! `harness pending`: lists the actions that wait for a person, the oldest first.

use std::io::{self, Write};
use std::sync::Arc;

use agent_boundary::gateway::{Entry, State};
use agent_boundary::policy::Loader;

use crate::support::approver::display::{describe, entry_json};
use crate::support::output::terminal_safe;
use crate::support::{Failure, GlobalOptions, allow_lines, gateways, sandbox};

/// The journal hands the entries over in any order, so their text is kept until all have been read. Together
/// they may not fit in memory, so no more than this is kept.
const MAX_KEPT_BYTES: usize = 64 << 20;

enum Listed {
    Text(Vec<u8>),
    /// The id and the state of an action that is read again when its turn comes.
    Later(String, State),
}

pub(crate) fn run(global: &GlobalOptions) -> Result<(), Failure> {
    let gateway = gateways::for_approver(global)?;
    let as_json = global.json;
    // The policy only serves advice, so a mistake in it must not hide what waits.
    let loader = Loader::default().sandboxing_shell(|| sandbox::lack().is_none());
    let policy = if as_json { None } else { global.load_policy(loader).ok() };
    let global = global.clone();
    let write = Arc::new(move |mut out: &mut dyn Write, entry: &Entry| match as_json {
        true => writeln!(out, "{}", terminal_safe(&entry_json(entry))),
        false => {
            let line = policy.as_ref().and_then(|it| allow_lines::for_entry(it, entry, &global));
            describe(&mut out, entry, line.as_deref())
        }
    });
    let (write_ahead, mut room) = (write.clone(), MAX_KEPT_BYTES);
    let keep = move |entry: Entry| -> io::Result<Listed> {
        let mut text = Vec::new();
        if room > 0 {
            write_ahead(&mut text, &entry)?;
        }
        room = room.saturating_sub(text.len());
        Ok(if room > 0 {
            Listed::Text(text)
        } else {
            Listed::Later(entry.id().into(), entry.state())
        })
    };
    let (listed, out) = (gateway.map_inbox(keep).wait()?, &mut anstream::stdout());
    if listed.is_empty() && !as_json {
        writeln!(out, "Nothing waits for you.")?;
    }
    for item in listed {
        match item? {
            Listed::Text(text) => out.write_all(&text)?,
            Listed::Later(id, state) => {
                let entry = gateway.find(&id).wait()?;
                // Somebody may have answered it meanwhile.
                if entry.state() == state {
                    write(out, &entry)?;
                }
            }
        }
    }
    Ok(())
}
