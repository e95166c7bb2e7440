//! Splits the work between a server's policy and that of a hook which calls the server.
//!
//! Only the hook can see the project's files, and only the server has the journal. Each refuses a policy
//! with a key that is the other's to keep, so that no guard is ever skipped.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

use super::evaluate::client::{ClientObjection, ClientVerdict, ResolvedArgument};
use super::file::arguments::declarations;
use super::file::{At, File, Names, PolicyError, Table};
use super::loaded::Policy;
use super::rules::Compiled;
use crate::harness::boundary::RuleSet;
use crate::harness::{Call, Decision, Objection};
use crate::support::labels::UNTRUSTED;

impl Compiled {
    /// Fails if the file has a rule about files or commands, which a server could not judge.
    pub(super) fn refuse_local_rules(&self) -> Result<(), PolicyError> {
        let File { paths, commands, sandbox, undo, tools, .. } = &self.file;
        let listed = [
            ("paths", [&paths.read, &paths.write, &paths.deny, &paths.read_only, &paths.untrusted]),
            (
                "commands",
                [
                    &commands.allow,
                    &commands.ask,
                    &commands.ask_without_undo,
                    &commands.deny,
                    &commands.env,
                ],
            ),
        ];
        let in_lists = listed.into_iter().find_map(|(table, lists)| {
            Some((format!("[{table}]"), span_of(lists.into_iter().flatten().next())?))
        });
        let in_tables = tools.iter().find_map(|(name, table)| {
            let local = declarations(table).into_iter().filter(|(kind, _)| kind.is_local());
            let span = local.filter_map(|(_, names)| span_of(names.as_ref())).next();
            Some((
                format!("this key of [tools.{}]", name.value),
                span.or(span_of(table.folder.as_ref()))?,
            ))
        });
        let switches = [
            ("`paths.agent_state`", paths.agent_state),
            ("`sandbox.shell`", sandbox.shell),
            ("[undo]", undo.is_some()),
        ];
        let problem = |what: &str| {
            format!(
                "{what} is about the files on the agent's machine, which a server cannot see. Keep it in that \
                 machine's harness.toml, where `harness hook --server` judges it"
            )
        };
        match (in_lists.or(in_tables), switches.into_iter().find(|(_, is_on)| *is_on)) {
            (Some((what, span)), _) => Err(self.source.error(span, problem(&what))),
            (None, Some((what, _))) => Err(PolicyError::about(&self.source.path, problem(what))),
            (None, None) => Ok(()),
        }
    }
}

impl Policy {
    /// Fails if the file has a key that takes a journal, which a hook that calls a server does not have.
    #[doc(hidden)]
    pub fn refuse_rules_for_server(&self) -> Result<(), PolicyError> {
        let Compiled { file, source, .. } = &*self.compiled;
        // A tool's masks travel with its verdict.
        let on_runs = self.compiled.guards_on_runs().filter(|(_, key, _)| *key != "mask");
        let of_tools = file.tools.iter().flat_map(|(name, table)| {
            [
                ("key", span_of(table.key.as_ref())),
                ("ignore", span_of(table.ignore.as_ref())),
                ("approver", span_of(table.approver.as_ref())),
                ("provides", table.provides.as_ref().map(|_| &name.span)),
                ("on_error", table.on_error.map(|_| &name.span)),
            ]
        });
        let of_approvals = [
            ("approvals.expire", span_of(file.approvals.expire.as_ref())),
            ("approvals.notify", span_of(file.approvals.notify.as_ref())),
        ];
        let others = of_tools.chain(of_approvals).filter_map(|(key, span)| Some((key, span?)));
        match on_runs.map(|(_, key, span)| (key, span)).chain(others).next() {
            Some((key, span)) => Err(source.error(
                span,
                format!("`{key}` needs the journal, which only the server has; move it to the server's policy"),
            )),
            None => Ok(()),
        }
    }

    /// Judges a call here, and returns the verdict for a server, which takes it as the fact `harness.client`.
    #[doc(hidden)]
    pub fn verdict_for_server(&self, call: &Call) -> Value {
        let (policy, mut rewrites) = (&self.compiled, Vec::new());
        if call.intent.flaw.is_none() {
            policy.resolve(call, &mut rewrites, &mut Vec::new());
        }
        // This comes second, since the sandbox is opened by what the latest look at the disk has found.
        let ruling = self.decide(call.clone());
        let resolved = rewrites.into_iter().filter_map(|it| {
            let sent = call.args().pointer(&it.pointer)?.as_str()?.into();
            Some(ResolvedArgument {
                pointer: it.pointer,
                sent,
                text: it.text,
                link_target: it.link_target,
            })
        });
        let objection = |it: &Objection| ClientObjection {
            rule: it.rule().into(),
            reason: it.reason().into(),
            denies: it.decision() == Decision::Deny,
            observed: it.observed,
            about: it.about.clone(),
            leads: it.leads,
        };
        let tables = policy.tools.named(call.name());
        let names = |key: fn(&Table) -> &Option<Names>| -> BTreeSet<String> {
            let all =
                tables.iter().flat_map(|tool| key(&tool.table)).flat_map(|names| names.value.all());
            all.map(|name| name.trim_end_matches('?').into()).collect()
        };
        let mut labels = names(|table| &table.labels);
        labels.extend(
            (policy.untrusted.is_some() && policy.reads_untrusted(call)).then(|| UNTRUSTED.into()),
        );
        let verdict = ClientVerdict {
            objections: ruling.objections.iter().chain(&ruling.observed).map(objection).collect(),
            resolved: resolved.collect(),
            labels: labels.into_iter().collect(),
            masks: policy.masks.of_tables(tables.iter().map(|tool| &tool.table)),
            secret: names(|table| &table.secret).into_iter().collect(),
        };
        // A verdict that is null cannot be read, so the server would deny the call.
        serde_json::to_value(verdict).unwrap_or_default()
    }
}

fn span_of<T>(written: Option<&At<T>>) -> Option<&Range<usize>> {
    written.map(|it| &it.span)
}
