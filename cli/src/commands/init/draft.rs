//! Asks a server for its tools, and drafts their `[tools]` tables for a person to check.

use std::collections::BTreeSet;

use agent_boundary::agent::McpServer;
use serde_json::{Map, Value, json};

use super::names::{is_plain, is_plain_argument, toml_key};
use super::provenance;
use crate::frontends::mcp::live_policy::claims_to_only_read;
use crate::support::Failure;
use crate::support::mcp::process::{ServerProcess, Started};

const HEADING: &str = "# Drafted from the server's own list. That a tool only reads is the server's claim, and which\n\
                       # arguments hold paths, URLs or commands is guessed from their names. Check both.\n[tools]\n";

/// What is drafted from a server's list of tools.
pub(crate) struct Draft {
    /// The `[tools]` tables, and the `[sources]` that their comments name.
    pub text: String,
    /// A call that the user is invited to try.
    pub trial: Value,
    /// The tools as the server listed them.
    pub listed: Vec<Value>,
}

/// Asks a server that has just been started, and drafts a table for each of its tools.
pub(crate) fn from_server((server, input, output): Started) -> Result<Draft, Failure> {
    let is_remote = matches!(server, ServerProcess::Remote);
    let listed =
        McpServer::connect(input, output).map_err(|error| Failure::Input(error.to_string()))?;
    let mut tools: Vec<_> = listed
        .declarations()
        .iter()
        .filter_map(|tool| Some((table(tool, is_remote)?, tool)))
        .collect();
    tools.sort_by(|(a, _), (b, _)| a.cmp(b));
    tools.dedup_by(|((a, _), _), ((b, _), _)| a == b);

    let (mut text, mut commented) = (String::from(HEADING), String::new());
    let (mut all_lines, mut sources) = (String::new(), BTreeSet::new());
    for ((name, keys), tool) in tools {
        let line = format!("{name} = {{ {} }}\n", keys.join(", "));
        let comments = provenance::comments(tool, &mut sources);
        // Nothing can be added to an inline table, so a tool with lines to uncomment gets a section.
        match comments.is_empty() {
            true => text += &line,
            false => commented += &format!("\n[tools.{name}]\n{}\n{comments}", keys.join("\n")),
        }
        all_lines += &line;
    }
    if !commented.is_empty() {
        text += &format!("\n{}{commented}{}", provenance::HEADING, provenance::section(&sources));
    }
    Ok(Draft { text, trial: trial(&all_lines), listed: listed.declarations().into() })
}

/// An example call for the first tool in `tables`, with a value for each argument that its table
/// declares. The call is printed inside a shell's single quotes, so tools with odd names are skipped.
fn trial(tables: &str) -> Value {
    let mut tools = tables.lines().filter(|line| !line.starts_with('"') && !line.contains('\''));
    let (name, keys) = tools.find_map(|line| line.split_once(" = {")).unwrap_or(("some_tool", ""));
    let mut args = Map::new();
    for (key, example) in
        [("reads", "a"), ("writes", "a"), ("urls", "https://example.com"), ("command", "ls")]
    {
        let list =
            keys.split_once(&format!("{key} = [")).and_then(|(_, rest)| rest.split(']').next());
        let names = list.into_iter().flat_map(|list| list.split('"').skip(1).step_by(2));
        args.extend(names.map(|name| (name.trim_end_matches('?').into(), example.into())));
    }
    json!({"name": name, "args": args})
}

/// A tool's name as a TOML key, and the lines of its table, such as `effect = "read"`.
///
/// Returns `None` for a name that a policy would read as a glob, or that needs escaping. Such a tool
/// gets no table, so the policy's `default` applies to it.
fn table(tool: &Value, is_remote: bool) -> Option<(String, Vec<String>)> {
    let name = tool.get("name")?.as_str().filter(|name| is_plain(name))?;
    let reads = claims_to_only_read(tool);
    let required = tool.pointer("/inputSchema/required").and_then(Value::as_array);
    let properties = tool.pointer("/inputSchema/properties").and_then(Value::as_object);
    // Lists, in TOML, the string arguments whose names end in one of these words or its plural. An
    // optional argument gets a `?`, as in `"path", "backup_dir?"`.
    let arguments_ending_in = |endings: &[&str]| {
        let is_text = |schema: &Value| {
            ["/type", "/items/type"]
                .iter()
                .any(|at| schema.pointer(at).is_some_and(|kind| kind == "string"))
        };
        let fits = |name: &str| {
            is_plain_argument(name)
                && endings
                    .iter()
                    .any(|end| name.to_lowercase().trim_end_matches('s').ends_with(end))
        };
        let found =
            properties.into_iter().flatten().filter(|(name, schema)| fits(name) && is_text(schema));
        let optional = |name: &String| {
            if required.is_some_and(|required| required.iter().any(|r| r == name)) {
                ""
            } else {
                "?"
            }
        };
        found
            .map(|(name, _)| format!("\"{name}{}\"", optional(name)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let guesses = [
        (
            if reads { "reads" } else { "writes" },
            arguments_ending_in(&[
                "path",
                "file",
                "filename",
                "dir",
                "directory",
                "folder",
                "source",
                "destination",
            ]),
        ),
        ("urls", arguments_ending_in(&["url"])),
        ("command", arguments_ending_in(&["command", "cmd"])),
    ];
    let mut keys =
        vec![String::from(if reads { "effect = \"read\"" } else { "decision = \"ask\"" })];
    for (key, names) in guesses {
        // A remote server's paths and commands are not those of this machine.
        if !names.is_empty() && (!is_remote || key == "urls") {
            keys.push(format!("{key} = [{names}]"));
        }
    }
    Some((toml_key(name), keys))
}

#[test]
fn the_trial_call_has_each_argument_that_its_table_declares() {
    let tables =
        "[tools]\n\"a b\" = { }\nmv = { decision = \"ask\", writes = [\"from\", \"to?\"] }\n";
    assert_eq!(trial(tables), json!({"name": "mv", "args": {"from": "a", "to": "a"}}));
}
