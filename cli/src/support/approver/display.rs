//! Actions and grants, as JSON and as text for a terminal.

use std::io::{self, Write};

use agent_boundary::gateway::{Entry, Grant, Origin, State};
use agent_boundary::harness::visible;
use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

use crate::support::output::{gist, short_first, time};
use crate::support::{GlobalOptions, tenants};

/// An action as `pending --json` prints it.
pub(crate) fn entry_json(entry: &Entry) -> Value {
    entry.to_json()
}

/// [`entry_json`] with the fields that a program needs in order to answer: the idempotency `key`,
/// the `revision` to send back with its answer, and whether the arguments were `edited`.
pub(crate) fn detailed_entry_json(entry: &Entry) -> Value {
    let mut json = entry_json(entry);
    if let Some(fields) = json.as_object_mut() {
        fields.insert("key".into(), json!(entry.key()));
        fields.insert("revision".into(), json!(entry.revision()));
        fields.insert("edited".into(), json!(entry.is_edited()));
    }
    json
}

/// Confirms an answer, as in `Approved 3fa9…: Bash git push`. `entry` is the action after the answer.
pub(crate) fn print_answered(verb: &str, entry: &Entry, global: &GlobalOptions) -> io::Result<()> {
    let call = entry.call();
    let hint = match entry.state() {
        State::Ready => {
            ". If the agent no longer waits for it, resume it, or have it send the call again."
        }
        _ => "",
    };
    let tenant = tenants::suffix(entry.tenant());
    let text =
        format!("{verb} {}{tenant}: {} {}{hint}", entry.id(), call.name(), gist(call.args()));
    global.print(&entry_json(entry), &text)
}

/// Writes an action for a person: its arguments in full, why it waits, and the commands that answer it.
/// `allow_line` is the command after which such calls would not wait.
pub(crate) fn describe(
    out: &mut impl Write,
    entry: &Entry,
    allow_line: Option<&str>,
) -> io::Result<()> {
    let id = entry.id();
    let bold = Style::new().bold();
    let dim = Style::new().dimmed();
    let (harness, tenant) = (tenants::harness(entry.tenant()), tenants::suffix(entry.tenant()));
    let origin = visible(&format!("{} in {}", entry.requester(), entry.run())) + &tenant;
    writeln!(
        out,
        "{bold}{id}  {}{bold:#}  {dim}{origin}, {}{dim:#}",
        entry.state(),
        time(entry.requested_at())
    )?;
    writeln!(out, "  {}", visible(entry.call().name()))?;
    for (name, value) in short_first(entry.call().args()) {
        let Some(text) = value.as_str().filter(|text| text.contains('\n')) else {
            writeln!(out, "    {}", visible(&format!("{name}: {value}")))?;
            continue;
        };
        writeln!(out, "    {}:", visible(name))?;
        for line in text.split('\n') {
            writeln!(out, "    │ {}", visible(line))?;
        }
    }
    for (link, to) in entry.links() {
        writeln!(out, "  {}", visible(&format!("{link} is a link to {to}")))?;
    }
    if let Some(cwd) = entry.call().cwd() {
        writeln!(out, "  from {}", visible(&cwd.to_string_lossy()))?;
    }
    let role = role_option(entry).map(|option| format!(" {option}")).unwrap_or_default();
    if matches!(entry.state(), State::Unknown | State::Errored) {
        writeln!(out, "  {}", visible(entry.reason()))?;
        if entry.state() == State::Errored {
            writeln!(
                out,
                "  Each call with the same key gets this error, until it is found absent."
            )?;
        }
        return writeln!(out, "  {dim}{harness} resolve {id} committed|absent{role}{dim:#}\n");
    }
    for ask in entry.asks() {
        writeln!(out, "  {}", visible(&format!("{}: {}", ask.rule(), ask.reason())))?;
    }
    for origin in entry.origins() {
        describe_origin(out, &origin)?;
    }
    writeln!(out, "  {dim}{harness} approve {id}{role}   or   {harness} reject {id}{dim:#}")?;
    if let Some(covers) = entry.grantable() {
        writeln!(out, "  {dim}with --for run or --for 1h, also each later {covers}{dim:#}")?;
    }
    if let Some(line) = allow_line {
        writeln!(out, "  {dim}to allow such calls from now on: {line}{dim:#}")?;
    }
    writeln!(out)
}

/// Writes where a value came from. A stranger wrote the excerpt, so it stands behind a bar on a line of
/// its own, where it cannot pass for our words.
fn describe_origin(out: &mut impl Write, origin: &Origin) -> io::Result<()> {
    let Origin { argument, value, action, call, .. } = origin;
    let doubt = format!("{} in `{argument}` is from no trusted source.", json!(value));
    writeln!(out, "  {}", visible(&doubt))?;
    let Some(parts) = origin.excerpt_in_parts() else {
        return writeln!(out, "    Its origin was not found, which does not make it safe.");
    };
    let place = match (call, action) {
        (Some(call), Some(action)) => format!("the result of `{call}` ({action})"),
        (Some(call), None) => format!("the result of `{call}`"),
        (None, _) => "pasted text".into(),
    };
    writeln!(out, "    It first appeared in {}:", visible(&place))?;
    let red = AnsiColor::Red.on_default().bold();
    // The marks are for output without colours.
    match parts.map(visible) {
        [before, value, after] if value.is_empty() => writeln!(out, "    │ {before}{after}"),
        [before, value, after] => writeln!(out, "    │ {before}{red}»{value}«{red:#}{after}"),
    }
}

/// The option by which a person says that they hold the role which this action needs, if it needs one.
pub(super) fn role_option(entry: &Entry) -> Option<String> {
    let role = visible(entry.approver_role()?);
    let quoted = shlex::try_quote(&role).map_or_else(|_| role.clone(), Into::into);
    Some(format!("--role {quoted}"))
}

pub(crate) fn grant_json(grant: &Grant) -> Value {
    let json = json!({
        "id": grant.id(), "covers": grant.covers(), "run": grant.run().map(visible),
        "until": time(grant.until()), "approver": visible(grant.approver()),
    });
    tenants::with_key(json, grant.tenant())
}

/// A grant as one line for a person.
pub(crate) fn grant_line(grant: &Grant) -> String {
    let run = grant.run().map(|run| format!(", in the run {run}")).unwrap_or_default();
    let id = grant.id();
    let until = time(grant.until());
    let tenant = tenants::suffix(grant.tenant());
    format!("{id}{tenant}  {}{run}, until {until}, by {}", grant.covers(), grant.approver())
}
