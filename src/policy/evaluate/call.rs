//! Judges one call by its tool's tables and by the arguments that they declare.

use std::path::{Path, PathBuf};

use super::arguments::Arguments;
use super::evaluation::Evaluation;
use super::paths::PathUse;
use crate::harness::argument::{Argument, excerpt};
use crate::harness::boundary::{About, Rewrite, RuleSet};
use crate::harness::{Call, Decision, Objection, Refused};
use crate::policy::conditions::principal;
use crate::policy::file::arguments::ArgumentKind;
use crate::policy::presets::host_of;
use crate::policy::rules::{Addition, Compiled, Match, ToolTable, sounds_like_removing};
use crate::policy::shell;
use crate::support::built_in::is_built_in;
use crate::support::labels::{TENANT_FACT, TOOL_CHANGE_FACT};

/// A boundary runs a policy in two steps. `resolve` judges the call as it was sent, and says how to
/// make its paths absolute. `judge` then runs the `[[rules]]` on the rewritten call.
impl RuleSet for Compiled {
    fn names(&self) -> Vec<&str> {
        self.rule_names.iter().map(String::as_str).collect()
    }

    fn resolve(
        &self,
        as_sent: &Call,
        rewrites: &mut Vec<Rewrite>,
        objections: &mut Vec<Objection>,
    ) {
        let mut evaluation = Evaluation::new(self, false);
        evaluation.examine(as_sent, rewrites);
        if let Some((sandbox, found)) = self.sandboxed_shell.as_ref().zip(evaluation.confinement) {
            sandbox.remember(as_sent, found);
        }
        self.mark_observed(&mut evaluation.matches);
        objections.extend(evaluation.matches.into_iter().map(Match::into_objection));
    }

    fn judge(&self, resolved: &Call, objections: &mut Vec<Objection>) {
        self.rules.for_each_objection(resolved, |_, objection| objections.push(objection.clone()));
    }
}

impl Evaluation<'_> {
    /// Applies everything except the `[[rules]]`, which run later, on the rewritten call. The
    /// checked form of each path and URL is added to `rewrites`.
    pub(crate) fn examine(&mut self, call: &Call, rewrites: &mut Vec<Rewrite>) {
        let mut tables = self.policy.tools.for_call(call);
        tables.retain(|tool| tool.names_tools);
        // One of the supervised loop's own tools, such as `remember`, is permitted by the agent's
        // settings, and takes no path, URL or command. So only a table's decision and role apply.
        if is_built_in(call) {
            for tool in tables {
                self.judge_table(tool, call, &[About::Tool]);
            }
            return;
        }
        self.apply_client_verdict(call, rewrites);
        if self.policy.file.mcp.pin_tools
            && let Ok((digest, difference)) = call.fact::<(&str, &str)>(TOOL_CHANGE_FACT)
        {
            // An approval covers a rule by its name. With the digest in that, it does not cover a further change.
            self.note(Match::new(
                &format!("mcp.pin_tools:{digest}"),
                Decision::Ask,
                difference.to_owned(),
            ));
        }
        if let Some(mistakes) = self.policy.schema_check.as_ref().and_then(|check| check(call)) {
            self.note(Match::new("schema", Decision::Deny, mistakes));
        }
        let is_trusted_read = self.policy.default == Decision::Ask
            && self.policy.tools.claimed_reads.contains(call.name());
        if tables.is_empty() && !is_trusted_read {
            let name = excerpt(call.name());
            let verdict =
                Match::new("", Decision::Ask, format!("the policy does not name the tool {name}"));
            let verdict = self.with_remedy(verdict, || Ok(vec![Addition::for_tool(call)?]));
            let bare = call.name().chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            self.note_default(
                verdict.about(About::Tool).fix(format!(
                    "add the line [tools.{}]",
                    if bare { call.name() } else { &name }
                )),
            );
        }
        self.targets = tables.iter().any(|tool| tool.decision() == Decision::Ask).then(Vec::new);
        let host = tables.iter().find_map(|tool| host_of(tool.preset?));
        if let Some(effect) = host.and_then(|host| host.undescribed_effect(call))
            && !tables.iter().any(|tool| tool.is_in_file)
        {
            let verdict = Match::new("", Decision::Ask, format!("{} {effect}", call.name()));
            self.note_default(verdict.fix(format!("add the line [tools.{}]", call.name())));
        }
        self.is_agents_shell = tables.iter().any(|tool| is_agents_shell(tool));
        self.has_tenant = call.facts.get(TENANT_FACT).is_some_and(|tenant| tenant != "");
        let mut arguments = Arguments {
            call,
            host,
            rewrites: Vec::new(),
            other_meanings: Vec::new(),
            shell_starts: Vec::new(),
        };
        for &tool in &tables {
            self.judge_arguments(tool, &mut arguments);
        }
        if let Some(line) = agents_line(call).filter(|_| !arguments.shell_starts.is_empty()) {
            shell::examine_agents_line(self, line, &arguments.shell_starts);
        }
        if let Err(Refused(why)) = self.judge_other_meanings(&arguments) {
            self.note(Match::new("arguments", Decision::Deny, why));
        }
        rewrites.append(&mut arguments.rewrites);
        // If no target was found, a grant may cover the whole tool only if it declares no path, URL
        // or command at all.
        let mut targets = self.targets.take();
        if let Some(targets) = targets.as_mut().filter(|targets| targets.is_empty()) {
            let declares = tables.iter().any(|tool| !tool.arguments.is_empty());
            targets.push(if declares { About::ThisCall } else { About::Tool });
        }
        for tool in tables {
            self.judge_table(tool, call, targets.as_deref().unwrap_or_default());
        }
    }

    /// Applies a table's `decision` and its `role`. `targets` is what a grant for its ask would cover.
    fn judge_table(&mut self, tool: &ToolTable, call: &Call, targets: &[About]) {
        let decision = tool.decision();
        let verdict = |decision, reason: String| Match {
            about: targets.into(),
            ..Match::new(&tool.rule, decision, reason).at(tool.line)
        };
        let fix_decision = || format!("under [{}], write decision = \"allow\"", tool.rule);
        match decision {
            Decision::Allow if !self.explaining || missing_role(tool, call).is_some() => {}
            Decision::Allow => self.note(verdict(decision, "the policy names this tool".into())),
            Decision::Ask => self.note(
                verdict(decision, format!("each call of {} needs a person", call.name()))
                    .fix(fix_decision()),
            ),
            Decision::Deny => self.note(
                verdict(decision, format!("{} may not be used", call.name())).fix(fix_decision()),
            ),
        }
        if let Some(role) = missing_role(tool, call) {
            let reason = format!("{} needs the role `{role}`", call.name());
            let denial = Match::new(&tool.rule, Decision::Deny, reason).at(tool.line);
            let denial = Match { is_never_observed: true, ..denial };
            self.note(denial.fix(format!("run with --role {role}")));
        }
    }

    /// Judges each argument that one table declares.
    fn judge_arguments(&mut self, tool: &ToolTable, arguments: &mut Arguments) {
        let call = arguments.call;
        let mut refusals = Vec::new();
        let folders = self.resolve_folder(tool, arguments).unwrap_or_else(|refused| {
            refusals.push(refused);
            Vec::new()
        });
        for (kind, argument) in &tool.arguments {
            // Relative paths start from the `folder` argument. That argument itself starts from
            // the call's working directory.
            let own = tool.folder.as_ref().is_some_and(|folder| folder.name == argument.name);
            let mut folders = folders.iter().filter(|_| !own).map(PathBuf::as_path);
            let cwd = folders.next().or(call.cwd());
            refusals.extend(self.judge_argument(tool, *kind, argument, arguments, cwd).err());
            // An argument has one checked form, which is the one from the first folder.
            let checked = arguments.rewrites.len();
            for cwd in folders.map(Some) {
                refusals.extend(self.judge_argument(tool, *kind, argument, arguments, cwd).err());
            }
            arguments.rewrites.truncate(checked);
        }
        for Refused(why) in refusals {
            self.note(Match::new("arguments", Decision::Deny, why).at(tool.line));
        }
    }

    /// Resolves the tool's `folder` argument: first as it is written, and then in each other way
    /// that the host may read it. The list is empty if the call gives no folder.
    fn resolve_folder(
        &self,
        tool: &ToolTable,
        arguments: &Arguments,
    ) -> Result<Vec<PathBuf>, Refused> {
        let folder = tool.folder.as_ref().filter(|_| !self.policy.is_on_server);
        let (Some(argument), call) = (folder, arguments.call) else { return Ok(Vec::new()) };
        let text = match argument.strings(call.args())?.as_slice() {
            [None] => return Ok(Vec::new()),
            [Some((_, text))] => *text,
            _ => return Err(Refused("a call can have only one folder".into())),
        };
        let own = self.policy.paths.locate(text, call.cwd())?;
        let others = match arguments.host {
            Some(host) => {
                self.other_places((host, call), (&argument.name, text), call.cwd(), &own)?
            }
            None => Vec::new(),
        };
        Ok([own.target].into_iter().chain(others.into_iter().map(|(_, at)| at.target)).collect())
    }

    /// Judges one declared argument. An error means that it is missing or malformed.
    fn judge_argument(
        &mut self,
        tool: &ToolTable,
        kind: ArgumentKind,
        argument: &Argument,
        arguments: &mut Arguments,
        cwd: Option<&Path>,
    ) -> Result<(), Refused> {
        let call = arguments.call;
        let strings = || argument.strings(call.args()).map(|found| found.into_iter().flatten());
        match kind {
            _ if self.policy.is_on_server && kind.is_local() => {
                Self::leave_to_client(call, &argument.name)
            }
            ArgumentKind::Reads => self.judge_paths(arguments, argument, PathUse::Read, cwd),
            ArgumentKind::Writes => {
                let removes = tool.removes || sounds_like_removing(call.name());
                let usage = if removes { PathUse::Remove } else { PathUse::Write };
                self.judge_paths(arguments, argument, usage, cwd)
            }
            ArgumentKind::Command => {
                let lines: Vec<_> = strings()?.map(|(_, line)| line).collect();
                if lines.is_empty() && !argument.optional {
                    return Err(Refused(format!("argument `{}` is empty", argument.name)));
                }
                let start = self.start(cwd);
                let is_the_line = self.is_agents_shell && argument.name == "command";
                if is_the_line && agents_line(call).is_some() {
                    if !arguments.shell_starts.contains(&start) {
                        arguments.shell_starts.push(start);
                    }
                } else if is_the_line && self.policy.shell_is_sandboxed && !lines.is_empty() {
                    return Err(Refused("argument `command` must be one string".into()));
                } else {
                    shell::examine(self, lines, &start);
                }
                Ok(())
            }
            ArgumentKind::Patch => {
                strings()?.try_for_each(|(_, text)| self.judge_patch(call, text, cwd))
            }
            ArgumentKind::Filters => {
                strings()?.try_for_each(|(_, text)| self.judge_filters(arguments, text, cwd))
            }
            ArgumentKind::Globs => {
                strings()?.try_for_each(|(_, text)| self.judge_glob(arguments.host, text, cwd))
            }
            ArgumentKind::Urls | ArgumentKind::UrlsIn => {
                for found in strings()? {
                    self.judge_urls(arguments, kind, found);
                }
                Ok(())
            }
        }
    }
}

/// Whether the table is that of a coding agent's own shell tool, such as Claude Code's `Bash`.
fn is_agents_shell(tool: &ToolTable) -> bool {
    let is_the_line = |(kind, argument): &(ArgumentKind, Argument)| {
        *kind == ArgumentKind::Command && argument.name == "command"
    };
    tool.preset.and_then(host_of).is_some()
        && ["tools.Bash", "tools.Monitor", "tools.run_shell_command"].contains(&tool.rule.as_str())
        && tool.arguments.iter().any(is_the_line)
}

/// The line in a call of such a tool.
fn agents_line(call: &Call) -> Option<&str> {
    call.args().get("command")?.as_str()
}

/// The table's `role`, if it has one that the call's principal does not hold.
fn missing_role<'a>(tool: &'a ToolTable, call: &Call) -> Option<&'a str> {
    let role = tool.table.role.as_ref()?.value.as_str();
    let principal = principal(&call.facts);
    let roles = principal.get("roles").and_then(|roles| roles.as_array());
    let is_held = roles.is_some_and(|roles| roles.iter().any(|held| held == role));
    (!is_held).then_some(role)
}
