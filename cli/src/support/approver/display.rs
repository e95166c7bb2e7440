//! Actions and grants, as JSON and as text for a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use agent_boundary::gateway::{Entry, Grant, Origin, State};
use agent_boundary::harness::{Objection, visible};
use anstyle::{AnsiColor, Style};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::output::{gist, short_first, time};
use crate::support::quoting::shell_option;
use crate::support::{Failure, GlobalOptions, tenants};

/// An action as `pending --json` prints it.
pub(crate) fn entry_json(entry: &Entry) -> Value {
    entry.to_json()
}

/// [`entry_json`] with the fields that a program needs in order to answer: the idempotency `key`,
/// the `revision` to send back with its answer, whether the arguments were `edited`, and any role
/// that its `approver` needs.
pub(crate) fn detailed_entry_json(entry: &Entry) -> Value {
    let mut json = entry_json(entry);
    if let Some(fields) = json.as_object_mut() {
        fields.insert("key".into(), json!(entry.key()));
        fields.insert("revision".into(), json!(entry.revision()));
        fields.insert("edited".into(), json!(entry.is_edited()));
        fields.extend(entry.approver_role().map(|role| ("approver".into(), role.into())));
    }
    json
}

/// What a person is shown of an action. A server's reply has the same keys.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Entry", description = "One action.")]
pub(crate) struct EntryView<'a> {
    id: String,
    #[schemars(with = "String")]
    state: State,
    run: String,
    #[serde(default)]
    tenant: String,
    principal: String,
    /// When it was requested, in RFC 3339.
    requested: String,
    tool: String,
    #[schemars(with = "Value")]
    args: Cow<'a, Value>,
    cwd: Option<String>,
    /// Each path argument that is a symlink, and its target.
    links: Vec<(String, String)>,
    /// Why it is in its state.
    reason: String,
    asks: Vec<Ask>,
    /// Where each value came from that no trusted source has.
    #[schemars(with = "Vec<Value>")]
    origins: Vec<Origin>,
    /// What a grant would cover.
    grantable: Option<String>,
    /// The role that a person needs in order to answer.
    approver: Option<String>,
    /// How many different people must approve, if that is more than one.
    approvals: Option<usize>,
    #[serde(default)]
    approved_by: Vec<String>,
    /// Send this back with an answer, so that it only counts for what you saw.
    revision: Option<String>,
}

/// One rule's ask.
#[derive(Deserialize, JsonSchema)]
struct Ask {
    rule: String,
    reason: String,
}

impl<'a> EntryView<'a> {
    pub(crate) fn of(entry: &'a Entry) -> Self {
        let ask = |ask: &Objection| Ask { rule: ask.rule().into(), reason: ask.reason().into() };
        Self {
            id: entry.id().into(),
            state: entry.state(),
            run: entry.run().into(),
            tenant: entry.tenant().into(),
            principal: entry.requester().into(),
            requested: time(entry.requested_at()),
            tool: entry.call().name().into(),
            args: Cow::Borrowed(entry.call().args()),
            cwd: entry.call().cwd().map(|cwd| cwd.to_string_lossy().into()),
            links: entry.links().into(),
            reason: entry.reason().into(),
            asks: entry.asks().iter().map(ask).collect(),
            origins: entry.origins(),
            grantable: entry.grantable(),
            approver: entry.approver_role().map(Into::into),
            approvals: Some(entry.approvals_needed()).filter(|needed| *needed > 1),
            approved_by: entry.approved_by().into(),
            revision: None,
        }
    }

    /// Reads an entry of a server's reply.
    pub(crate) fn from_server(entry: &Value) -> Result<Self, Failure> {
        Self::deserialize(entry).map_err(|error| Failure::about("the server's reply", error))
    }

    /// Whether it came from a server, where a token holds the roles, and only the page gives grants.
    fn is_from_server(&self) -> bool {
        self.revision.is_some()
    }

    /// The confirmation of an answer, as in `Approved 3fa9…: Bash git push`.
    pub(crate) fn answered(&self, verb: &str) -> String {
        let hint = match (self.state, self.approvals_so_far()) {
            (State::Ready, _) => {
                ". If the agent no longer waits for it, resume it, or have it send the call again."
                    .into()
            }
            (_, Some(so_far)) => format!(". {so_far}"),
            (State::Succeeded, _) if verb == "Approved" => ". It has already run.".into(),
            _ => String::new(),
        };
        let Self { id, tool, .. } = self;
        format!("{verb} {id}{}: {tool} {}{hint}", tenants::suffix(&self.tenant), gist(&self.args))
    }

    fn approvals_so_far(&self) -> Option<String> {
        let needed = self.approvals.filter(|_| self.state == State::Pending)?;
        Some(match self.approved_by.join(" and ").as_str() {
            "" => format!("It needs {needed} different people to approve it."),
            names => {
                format!("It needs {needed} different people, and has been approved by {names}.")
            }
        })
    }
}

/// Writes an action for a person: its arguments in full, why it waits, and the commands that answer it.
/// `allow_line` is the command after which such calls would not wait. `server_options` are those that
/// the printed commands need to reach the same server, each after a space.
pub(crate) fn describe(
    out: &mut impl Write,
    entry: &EntryView,
    server_options: &str,
    allow_line: Option<&str>,
) -> io::Result<()> {
    let EntryView { id, state, requested, .. } = entry;
    let id = visible(id);
    let bold = Style::new().bold();
    let dim = Style::new().dimmed();
    let harness = tenants::harness(&entry.tenant) + server_options;
    let tenant = tenants::suffix(&entry.tenant);
    let origin = visible(&format!("{} in {}", entry.principal, entry.run)) + &tenant;
    writeln!(out, "{bold}{id}  {state}{bold:#}  {dim}{origin}, {}{dim:#}", visible(requested))?;
    writeln!(out, "  {}", visible(&entry.tool))?;
    for (name, value) in short_first(&entry.args) {
        let Some(text) = value.as_str().filter(|text| text.contains('\n')) else {
            writeln!(out, "    {}", visible(&format!("{name}: {value}")))?;
            continue;
        };
        writeln!(out, "    {}:", visible(name))?;
        for line in text.split('\n') {
            writeln!(out, "    │ {}", visible(line))?;
        }
    }
    for (link, to) in &entry.links {
        writeln!(out, "  {}", visible(&format!("{link} is a link to {to}")))?;
    }
    if let Some(cwd) = &entry.cwd {
        writeln!(out, "  from {}", visible(cwd))?;
    }
    let role = match &entry.approver {
        Some(role) if entry.is_from_server() => {
            writeln!(
                out,
                "  Only somebody with the role `{}` can approve or resolve it.",
                visible(role)
            )?;
            String::new()
        }
        Some(role) => format!(" {}", role_option(role)),
        None => String::new(),
    };
    if matches!(state, State::Unknown | State::Errored) {
        writeln!(out, "  {}", visible(&entry.reason))?;
        if *state == State::Errored {
            writeln!(
                out,
                "  Each call with the same key gets this error, until it is found absent."
            )?;
        }
        return writeln!(out, "  {dim}{harness} resolve {id} committed|absent{role}{dim:#}\n");
    }
    for Ask { rule, reason } in &entry.asks {
        writeln!(out, "  {}", visible(&format!("{rule}: {reason}")))?;
    }
    for origin in &entry.origins {
        describe_origin(out, origin)?;
    }
    if let Some(so_far) = entry.approvals_so_far() {
        writeln!(out, "  {}", visible(&so_far))?;
    }
    writeln!(out, "  {dim}{harness} approve {id}{role}   or   {harness} reject {id}{dim:#}")?;
    if let Some(covers) = entry.grantable.as_ref().filter(|_| !entry.is_from_server()) {
        writeln!(out, "  {dim}with --for run or --for 1h, also each later {covers}{dim:#}")?;
    }
    if let Some(line) = allow_line {
        writeln!(out, "  {dim}to allow such calls from now on: {line}{dim:#}")?;
    }
    writeln!(out)
}

/// Confirms an answer. `entry` is the action after the answer.
pub(crate) fn print_answered(verb: &str, entry: &Entry, global: &GlobalOptions) -> io::Result<()> {
    global.print(&entry_json(entry), &EntryView::of(entry).answered(verb))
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

/// The option by which a person says that they hold this role.
pub(super) fn role_option(role: &str) -> String {
    shell_option("--role", role)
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
