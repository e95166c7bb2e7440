//! Works out what the sandbox has stopped, from the error messages of the command.
//!
//! The kernel tells nobody when it refuses a file, so a message is all that there is. It is never taken
//! on trust: a path or a port is only reported if the sandbox really closes it.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use agent_boundary::harness::Access;
use agent_boundary::policy::Addition;
use agent_boundary::sandbox::{Closed, Limit, Sandbox};
use serde_json::json;

use super::error_lines::{Symptom, symptoms};
use super::refusal_log::{RefusalLog, Stop};

/// How many files and ports are reported for one command.
const MAX_STOPS: usize = 5;

/// Reports what the sandbox stopped. Relative paths in `errors` may start from any of `folders`.
pub(crate) fn report(
    sandbox: &Sandbox,
    (errors, folders): (&[String], &[&Path]),
    limits: &[Limit],
    log: &RefusalLog,
) {
    let mut seen = BTreeSet::new();
    let of_line =
        |line: &String| symptoms(line).find_map(|symptom| stop_in(sandbox, line, symptom, folders));
    let stops = errors.iter().filter_map(of_line).filter(|stop| seen.insert(stop.text.clone()));
    for stop in stops.take(MAX_STOPS).chain(limits.iter().map(|limit| at_limit(*limit))) {
        log.report(&stop);
    }
    if shows(errors, Symptom::NoNetwork) {
        log.tell("the sandbox only reaches `hosts.allow`, and a program that ignores `https_proxy` only the entries without `*`");
    }
    let above = folders.iter().flat_map(|folder| folder.ancestors().skip(1));
    let mut repositories =
        above.filter(|folder| shows(errors, Symptom::NoRepository) && folder.join(".git").exists());
    if let Some(top) = repositories.next().filter(|top| sandbox.closes(top, Access::Read).is_some())
    {
        log.tell(&format!(
            "the repository {} is outside the sandbox. Do not work around that, as git would take its other files for deleted. Ask the user to move harness.toml there",
            top.display()
        ));
    }
}

/// Whether the command found a port taken.
pub(crate) fn met_a_taken_port(errors: &[String]) -> bool {
    shows(errors, Symptom::PortTaken)
}

fn shows(errors: &[String], wanted: Symptom) -> bool {
    errors.iter().flat_map(|line| symptoms(line)).any(|symptom| symptom == wanted)
}

fn stop_in(sandbox: &Sandbox, line: &str, symptom: Symptom, folders: &[&Path]) -> Option<Stop> {
    if symptom == Symptom::NoServer {
        return closed_port(sandbox, line);
    }
    // A message starts with the name of the program, so the words nearest to its end are tried first.
    let names = quoted(line).chain(words(line).rev().filter(|word| word.contains(['/', '.'])));
    let paths = names.take(12).flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    let program = (symptom == Symptom::Missing).then(|| missing_program(line)).flatten();
    program.into_iter().chain(paths).find_map(|path| {
        let closed = match symptom {
            Symptom::Unreadable => {
                sandbox.closes(&path, Access::Read).filter(|why| !matches!(why, Closed::Outside(_)))
            }
            Symptom::Unwritable => sandbox.closes(&path, Access::Write),
            // A file cannot be created in a folder that the command does not see.
            Symptom::Missing => sandbox.closes(&path, Access::Read).or_else(|| {
                sandbox.closes(path.parent()?, Access::Read)?;
                sandbox.closes(&path, Access::Write)
            }),
            _ => None,
        };
        Some(closed_path(&path, closed?, symptom == Symptom::Missing, folders.last()?))
    })
}

fn quoted(line: &str) -> impl Iterator<Item = &str> {
    let parts: Vec<_> = line.split(['\'', '"', '‘', '’', '`']).skip(1).step_by(2).collect();
    parts.into_iter().rev().filter(|part| !part.is_empty())
}

fn words(line: &str) -> impl DoubleEndedIterator<Item = &str> {
    let words = line.split(|c: char| c.is_whitespace() || ":,;()[]'\"‘’`".contains(c));
    words.filter(|word| !word.is_empty())
}

/// For a shell's "NAME: command not found", the file that `PATH` leads to on the machine.
fn missing_program(line: &str) -> Option<PathBuf> {
    let start = line.strip_suffix("command not found").or(line.strip_suffix("not found"))?;
    let name = words(start).next_back()?;
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    folders
        .into_iter()
        .map(|folder| folder.join(name))
        .find(|file| file.is_absolute() && file.is_file())
}

/// `is_unseen` says that the command did not find the path, so that it may have meant to read or to write.
/// `start` is the folder in which the command started.
fn closed_path(path: &Path, closed: Closed, is_unseen: bool, start: &Path) -> Stop {
    let real = path.parent().zip(path.file_name());
    let real = real.and_then(|(folder, name)| Some(folder.canonicalize().ok()?.join(name)));
    let path = real.as_deref().unwrap_or(path);
    let allow_arguments = match closed {
        // A path that is only readable is no use to a command that meant to create it.
        Closed::Outside(access) if !is_unseen || path.exists() => {
            let access = if is_unseen { Access::Read } else { access };
            let addition = Addition::for_path(path, access, start, env::home_dir().as_deref());
            addition.ok().and_then(|addition| addition.allow_arguments(start))
        }
        _ => None,
    };
    let path = path.to_string_lossy();
    let outside =
        "Ask the user to allow it, or name it in the command so that they can approve it.";
    let (rule, key, reason, advice) = match closed {
        Closed::Denied(pattern) => (
            "paths.deny",
            "paths.deny",
            format!("it matches the denied pattern `{pattern}`"),
            "Do not look for another way to it. Ask the user for what you need from it.",
        ),
        Closed::ReadOnly(pattern) => (
            "paths.read_only",
            "paths.read_only",
            format!("it may only be read, by the pattern `{pattern}`"),
            Stop::ASK_FOR_THE_OUTSIDE,
        ),
        Closed::Protected => (
            "self-protection",
            "self-protection",
            "it belongs to the guards or to a coding agent's settings".into(),
            "Only a person may change it. Ask the user.",
        ),
        Closed::NoWrites => (
            "read-only",
            "--read-only",
            "this command may only write to $TMPDIR".into(),
            "Leave the file as it is, and tell the user what you would change.",
        ),
        Closed::Outside(Access::Read) => {
            ("paths", "sandbox.read", "it is outside the readable folders".into(), outside)
        }
        Closed::Outside(_) if is_unseen => (
            "paths",
            "sandbox.read` and `sandbox.write",
            "its folder is not in the sandbox".into(),
            outside,
        ),
        Closed::Outside(_) => {
            ("paths", "sandbox.write", "it is outside the writable folders".into(), outside)
        }
    };
    let text = format!("the sandbox refused {path}: {reason} (see `{key}`)");
    Stop { tool: "open", args: json!({"path": path}), rule, reason, text, advice, allow_arguments }
}

/// A connection to `localhost` that found no server inside, although the machine has one on that port.
fn closed_port(sandbox: &Sandbox, line: &str) -> Option<Stop> {
    let mut after_host =
        words(line).skip_while(|word| !word.contains("localhost") && !word.contains("127.0.0.1"));
    let port = after_host.find_map(|word| word.trim_start_matches("port=").parse().ok())?;
    let reason =
        "the sandbox has a `localhost` of its own, and the machine's is not an allowed host";
    sandbox.closes_port(port).then(|| Stop::connection(&format!("localhost:{port}"), reason))
}

fn at_limit(limit: Limit) -> Stop {
    let (name, rule) = match limit {
        Limit::Memory => ("memory", "sandbox.memory"),
        Limit::Processes => ("processes", "sandbox.processes"),
    };
    Stop {
        tool: "limit",
        args: json!({"of": name}),
        rule,
        reason: limit.to_string(),
        text: format!("{limit} (see `{rule}`)"),
        advice: "Do less at once, or ask the user to raise it.",
        allow_arguments: None,
    }
}
