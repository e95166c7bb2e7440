//! `harness check`: prints what the policy says about each call, as a table or as JSON Lines.
//!
//! [`calls`] reads the input.

mod calls;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::{Call, Decision, Objection, visible};
use agent_boundary::policy::{Loader, Match, Policy, RequiredSources, Schemas, Sees, Warning};
use agent_boundary::support::labels::{LABELS_FACT, TENANT_FACT};
use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

use crate::support::output::{decision_name, terminal_safe};
use crate::support::principals::RequesterOptions;
use crate::support::{Failure, GlobalOptions, observing, sandbox, undo};
use calls::Calls;

const EXAMPLES: &str = r#"A call is {"name": …, "args": {…}}, or a tool call as OpenAI, Anthropic or MCP writes it.
Its line may also give "cwd" and "facts".

Examples:
  harness check calls.jsonl
  harness check calls.jsonl --tools tools.json --json
  harness check calls.jsonl --label untrusted
  echo '{"name": "Read", "args": {"file_path": ".env"}}' | harness check --explain

Exit status: 0 all allowed, or only observed; 1 a call asks, is denied or cannot be read; 2 bad usage or policy."#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// One call per line. By default stdin
    file: Option<PathBuf>,
    /// Also check arguments against the JSON Schemas in this list of tools
    #[arg(long, value_name = "SCHEMAS")]
    tools: Option<PathBuf>,
    /// List every rule that matched, with its line, and what would allow a refused call. Also warn of what the policy leaves open
    #[arg(long)]
    explain: bool,
    /// Decide as in a run that has this label, for rules on `run.labels`. May be repeated
    #[arg(long = "label", value_name = "LABEL")]
    labels: Vec<String>,
    #[command(flatten)]
    requester: RequesterOptions,
}

/// What the policy says about one line of the input.
struct Answer {
    line: u64,
    /// `None` if the line is not a call.
    call: Option<Call>,
    decision: Decision,
    /// The rule and its reason, unless the call is allowed.
    objection: Option<(String, String)>,
    /// Whether the objection is the gateway's own, and so is not among the `matches`.
    is_gateways: bool,
    /// The strictest objection that is only recorded, unless the call is denied anyway.
    observed: Option<Objection>,
    /// Whether that objection is the gateway's own.
    observed_is_gateways: bool,
    /// Every rule that matched. `None` without `--explain`.
    matches: Option<Vec<Match>>,
    /// What an untrusted run would also require of the call. Empty without `--explain`.
    required: Vec<RequiredSources>,
}

/// Returns whether every call is allowed.
pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<bool, Failure> {
    // A shell line is decided as the hook would decide it at the start of a run.
    let for_undo = global.clone();
    let mut loader = Loader::default().sandboxing_shell(|| sandbox::lack().is_none()).unrecorded(
        move |project, target, how| undo::unrecorded(project, target, how, None, &for_undo),
    );
    if let Some(file) = &options.tools {
        loader = loader.schemas(Schemas::load(file)?);
    }
    let policy = global.load_policy(loader)?;
    let gateway = policy.gateway_for(Sees::Speech, Journal::memory())?;
    let file = options.file.as_ref().filter(|file| *file != "-");
    let unreadable = |error| Failure::about(file.cloned().unwrap_or("stdin".into()), error);
    let mut calls = match file {
        Some(file) => Calls::new(File::open(file).map_err(unreadable)?),
        None => {
            if io::stdin().is_terminal() {
                writeln!(
                    io::stderr(),
                    r#"The policy is valid. Type calls such as {{"name": "Bash", "args": {{"command": "ls"}}}}, and end with Ctrl-D."#
                )?;
            }
            Calls::new(io::stdin())
        }
    };

    observing::warn(&policy);
    if options.explain {
        policy.warnings().iter().try_for_each(warn)?;
    }

    let principal = json!(options.requester.principal());
    // A run's labels are in alphabetical order, with none twice.
    let labels = BTreeSet::from_iter(&options.labels);
    let as_in_the_run = |call: Call| {
        let call = call.with_fact("principal", principal.clone());
        // A gateway also sets this itself, whatever facts the call comes with.
        let call = call.with_fact(TENANT_FACT, global.tenant_name());
        if labels.is_empty() { call } else { call.with_fact(LABELS_FACT, json!(labels)) }
    };
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(if global.json {
        Box::new(io::stdout())
    } else {
        Box::new(anstream::stdout())
    });
    let (mut allowed, mut asked, mut denied) = (0u64, 0u64, 0u64);
    let mut observed = 0u64;
    while let Some((line, call)) = calls.next().map_err(unreadable)? {
        let answer = Answer::new(&policy, &gateway, line, call.map(as_in_the_run), options.explain);
        match global.json {
            true => answer.write_json(&mut out)?,
            false => answer.write_row(&mut out, allowed + asked + denied == 0)?,
        }
        match answer.decision {
            Decision::Allow => allowed += 1,
            Decision::Ask => asked += 1,
            Decision::Deny => denied += 1,
        }
        observed += u64::from(answer.decision == Decision::Allow && answer.observed.is_some());
        // A program that sends one call and waits must get its answer now.
        if calls.is_drained() {
            out.flush()?;
        }
    }
    out.flush()?;
    match allowed + asked + denied {
        0 => writeln!(io::stderr(), "The policy is valid. There were no calls to check.")?,
        2.. if !global.json => {
            let of_which = match observed {
                0 => String::new(),
                calls => format!(" ({calls} would be stopped)"),
            };
            writeln!(
                io::stderr(),
                "\n{allowed} allowed{of_which}, {asked} to ask, {denied} denied"
            )?
        }
        _ => {}
    }
    Ok(asked + denied == 0)
}

/// Warnings go to stderr, so that stdout has nothing but the answers.
fn warn(Warning { line, problem, fix, .. }: &Warning) -> io::Result<()> {
    let (yellow, dim) = (AnsiColor::Yellow.on_default(), Style::new().dimmed());
    let place = line.map(|line| format!(" {dim}(line {line}){dim:#}")).unwrap_or_default();
    let (problem, fix) = (visible(problem), visible(fix));
    writeln!(
        anstream::stderr(),
        "{yellow}warning{yellow:#}{place}: {problem}\n  {dim}to fix it:{dim:#} {fix}\n"
    )
}

impl Answer {
    fn new(
        policy: &Policy,
        gateway: &Gateway,
        line: u64,
        call: Result<Call, String>,
        explain: bool,
    ) -> Self {
        let matches =
            explain.then(|| call.as_ref().map(|call| policy.explain(call)).unwrap_or_default());
        match call {
            Err(why) => Self {
                line,
                call: None,
                decision: Decision::Deny,
                objection: Some(("call".into(), why)),
                is_gateways: false,
                observed: None,
                observed_is_gateways: false,
                matches,
                required: Vec::new(),
            },
            Ok(call) => {
                let ruling = policy.decide(call.clone());
                let denial = (ruling.decision() != Decision::Deny)
                    .then(|| gateway.denial_in_every_run(&ruling))
                    .flatten();
                let first = denial.as_ref().or(ruling.objections().first());
                let decision = if denial.is_some() { Decision::Deny } else { ruling.decision() };
                let of_rules = policy.observed_in(&ruling).first();
                let of_guards = of_rules
                    .is_none_or(|it| it.decision() != Decision::Deny)
                    .then(|| gateway.observed_in_every_run(&ruling))
                    .flatten();
                let observed =
                    of_guards.as_ref().or(of_rules).filter(|_| decision != Decision::Deny);
                Self {
                    line,
                    observed_is_gateways: observed.is_some() && of_guards.is_some(),
                    observed: observed.cloned(),
                    required: if explain {
                        policy.required_sources(call.name())
                    } else {
                        Vec::new()
                    },
                    call: Some(call),
                    decision,
                    objection: first.map(|first| (first.rule().into(), first.reason().into())),
                    is_gateways: denial.is_some(),
                    matches,
                }
            }
        }
    }

    fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let (rule, reason) = self.objection.clone().unzip();
        let tool = self.call.as_ref().map(Call::name);
        let mut answer = json!({"line": self.line, "tool": tool, "decision": decision_name(self.decision), "rule": rule, "reason": reason});
        let observed = self.observed.as_ref().map(
            |it| json!({"decision": decision_name(it.decision()), "rule": it.rule(), "reason": it.reason()}),
        );
        if let (Some(observed), Some(answer)) = (observed, answer.as_object_mut()) {
            answer.insert("observed".into(), observed);
        }
        if let (Some(matches), Some(answer)) = (&self.matches, answer.as_object_mut()) {
            let one = |m: &Match| {
                let mut one = json!({"rule": m.rule, "decision": decision_name(m.decision), "reason": m.reason, "line": m.line, "fix": m.fix});
                if let Some(fields) = one.as_object_mut().filter(|_| m.is_observed) {
                    fields.insert("observed".into(), true.into());
                }
                one
            };
            let gateways = self.is_gateways.then(|| json!({"rule": rule, "decision": "deny", "reason": reason, "line": null, "fix": null}));
            answer.insert(
                "matches".into(),
                gateways.into_iter().chain(matches.iter().map(one)).collect(),
            );
            if !self.required.is_empty() {
                let one = |it: &RequiredSources| json!({"rule": it.rule, "argument": it.argument, "sources": it.sources, "line": it.line});
                answer.insert("if_untrusted".into(), self.required.iter().map(one).collect());
            }
        }
        writeln!(out, "{}", terminal_safe(&answer))
    }

    /// Writes this answer's part of the table. The `first` answer also writes the header.
    fn write_row(&self, out: &mut impl Write, first: bool) -> io::Result<()> {
        let dim = Style::new().dimmed();
        let bold = Style::new().bold();
        if first {
            writeln!(out, "{dim}LINE  DECISION  {:<20}  CALL{dim:#}", "RULE")?;
        }
        let call = self.call.as_ref().map_or("(not a call)".into(), summary);
        let (rule, reason) =
            self.objection.as_ref().map_or(("", ""), |(rule, reason)| (rule, reason));
        let rule = self.observed.as_ref().filter(|_| rule.is_empty()).map_or(rule, Objection::rule);
        writeln!(
            out,
            "{:>4}  {}  {bold}{:<20}{bold:#}  {call}",
            self.line,
            coloured(self.decision, 8),
            visible(rule)
        )?;
        // A reason is a sentence, so it gets a line of its own.
        let is_listed_below =
            !self.is_gateways && self.matches.as_ref().is_some_and(|all| !all.is_empty());
        if !reason.is_empty() && !is_listed_below {
            writeln!(out, "{:8}{}", "", visible(reason))?;
        }
        let is_unlisted = self.observed_is_gateways || self.matches.is_none();
        if let Some(observed) = self.observed.as_ref().filter(|_| is_unlisted) {
            let (rule, reason) = (visible(observed.rule()), visible(observed.reason()));
            let would = coloured(observed.decision(), 0);
            writeln!(out, "{:8}observed: {rule} would {would}: {reason}", "")?;
        }
        for matched in self.matches.iter().flatten() {
            let place = matched.line.map_or("built in".into(), |line| format!("line {line}"));
            let mark = if matched.is_observed { ", only observed" } else { "" };
            writeln!(
                out,
                "{:8}{} {} {dim}({place}{mark}){dim:#}: {}",
                "",
                coloured(matched.decision, 5),
                visible(&matched.rule),
                visible(&matched.reason)
            )?;
            if let Some(fix) = &matched.fix {
                writeln!(out, "{:14}{dim}to allow it:{dim:#} {}", "", visible(fix))?;
            }
        }
        for RequiredSources { rule, argument, is_about_links, sources, line, .. } in &self.required
        {
            let subject = if *is_about_links { "each link in " } else { "" };
            let sources = match sources.as_slice() {
                [] => "an earlier approval".into(),
                sources => format!("`{}`", sources.join("` or `")),
            };
            let note = format!(
                "in an untrusted run, the call asks unless {subject}`{argument}` comes from {sources}"
            );
            let (rule, note) = (visible(rule), visible(&note));
            writeln!(out, "{:8}note  {rule} {dim}(line {line}){dim:#}: {note}", "")?;
        }
        Ok(())
    }
}

fn coloured(decision: Decision, width: usize) -> String {
    let colour = match decision {
        Decision::Allow => AnsiColor::Green,
        Decision::Ask => AnsiColor::Yellow,
        Decision::Deny => AnsiColor::Red,
    };
    let style = colour.on_default();
    format!("{style}{:width$}{style:#}", decision_name(decision))
}

/// The tool's name and its arguments in 40 characters. A command, path or URL comes first.
fn summary(call: &Call) -> String {
    let mut values: Vec<_> = call.args().as_object().into_iter().flatten().collect();
    values.sort_by_key(|(name, _)| {
        !["command", "cmd", "path", "url"].iter().any(|key| name.contains(key))
    });
    let text = |value: &Value| {
        value.as_str().map_or_else(|| value.to_string(), |text| text.chars().take(41).collect())
    };
    let words: Vec<_> = [call.name().into()]
        .into_iter()
        .chain(values.into_iter().take(8).map(|(_, value)| text(value)))
        .collect();
    let whole = visible(&words.join(" ").chars().take(41).collect::<String>());
    if whole.chars().count() > 40 { format!("{whole:.39}…") } else { whole }
}
