//! Judges a line that runs `harness` itself.

use super::state::Shell;
use crate::harness::Decision;
use crate::policy::rules::Match;
use crate::policy::shell::commands::{Command, Operands};
use crate::policy::shell::syntax::{UNKNOWN, Word, is_listed};

/// The subcommands of `harness` that only a person may run. With them an agent could approve its
/// own calls, or change its guards, its audit log or what the person has edited since.
const HUMAN_ONLY_SUBCOMMANDS: &str = "approve resolve unpause grants ui serve init hook erase archive journal notify undo allow token";

/// The other subcommands that read or write the journal. Without `--tenant` they reach every tenant, so
/// a tenant's agent may not run them.
const JOURNAL_SUBCOMMANDS: &str =
    "pending log status changes replay suggest doctor reject cancel pause run resume mcp";

/// The options of `harness exec` that belong to the call which the hook writes. With them an agent
/// could run a line with the rights that a person gave to another call.
const HOOKS_OPTIONS: &str = "--action --worker --keep";

impl Shell<'_, '_> {
    /// Denies a command that runs one of the [`HUMAN_ONLY_SUBCOMMANDS`], such as `harness approve`, or
    /// that has one of the [`HOOKS_OPTIONS`].
    ///
    /// `harness` is also looked for among the arguments of a program that might launch it, as in
    /// `cargo run --bin harness -- approve`. In `cargo test harness approve` the words only select
    /// tests.
    pub(super) fn deny_human_only(&mut self, command: &Command, words: &[Word], is_wrapper: bool) {
        if is_listed("env export declare typeset sudo", command.name.program()) {
            for (variable, _) in words.iter().filter_map(|word| word.text.split_once('=')) {
                self.deny_if_tenants_variable(variable);
            }
        }
        let launches = matches!(command.program.operands, Operands::Unknown | Operands::Script)
            && !is_wrapper
            && command.operands.first().is_none_or(|first| first.word.text != "test");
        let is_harness = |word: &Word| {
            let name = word.program().rsplit('=').next().unwrap_or_default();
            is_listed(
                "harness agent-boundary-cli agent-boundary agent_boundary",
                name.strip_prefix("-p").unwrap_or(name),
            )
        };
        // A name that is only known at run time could be `harness` too.
        let first = words.iter().position(is_harness).filter(|at| *at == 0 || launches);
        let unknown = (!command.name.is_known()).then_some(0);
        if let Some(option) = first.or(unknown).and_then(|at| hooks_option(words.get(at..)?)) {
            let reason = format!(
                "only the hook may run `harness exec {option}`; send the command itself, and the hook puts it in the sandbox"
            );
            self.evaluation.note(Match::new("self-protection", Decision::Deny, reason));
        }
        let Some(at) = first else { return };
        let after = words.get(at..).and_then(<[Word]>::split_first).map(|(name, rest)| {
            (name, rest.iter().filter(|w| w.text != "--").cloned().collect::<Vec<_>>())
        });
        let Some((name, rest)) = after else { return };
        let inner = Command::new(name, &rest);
        let subcommand = inner.operands.iter().find(|operand| {
            !operand.may_be_a_value || is_listed(HUMAN_ONLY_SUBCOMMANDS, &operand.word.text)
        });
        if let Some(subcommand) =
            subcommand.filter(|operand| is_listed(HUMAN_ONLY_SUBCOMMANDS, &operand.word.text))
        {
            let reason = format!("only a person may run `harness {}`", subcommand.word);
            self.evaluation.note(Match::new("self-protection", Decision::Deny, reason));
        }
        // The usual ask about a computed word is only observed in that mode.
        if self.evaluation.policy.observes() && subcommand.is_some_and(|it| !it.word.is_known()) {
            let reason = "its subcommand is only known at run time, and may be one that only a person may run";
            self.evaluation.note(Match::new("self-protection", Decision::Ask, reason));
        }
        // `harness check` only decides, so it may be asked about any tenant.
        let is_check = possible_subcommands(&inner).last().is_some_and(|word| word.text == "check");
        if names_a_tenant(words.get(at + 1..).unwrap_or_default()) && !is_check {
            self.deny_choice_of_tenant();
        } else if self.evaluation.has_tenant && may_use_the_journal(&inner) {
            let reason =
                "this `harness` command would reach other tenants, so only a person may run it";
            self.evaluation.note(Match::new("self-protection", Decision::Deny, reason));
        }
        if may_write_suggestions(&inner, &rest) {
            let reason = "only a person may run `harness suggest --write`; without that option, and with no computed word, it only shows the edits";
            self.evaluation.note(Match::new("self-protection", Decision::Deny, reason));
        }
    }

    /// Denies setting the variable that names a tenant. An agent that this line starts would get that
    /// tenant from its hook.
    pub(super) fn deny_if_tenants_variable(&mut self, variable: &str) {
        if variable == "HARNESS_TENANT" {
            self.deny_choice_of_tenant();
        }
    }

    fn deny_choice_of_tenant(&mut self) {
        let reason = "only a person may choose a tenant";
        self.evaluation.note(Match::new("self-protection", Decision::Deny, reason));
    }
}

/// Whether these arguments give `--tenant` to `harness` itself, and not to a command after `--`. A
/// launcher such as `cargo run` has a `--` of its own in front of them.
fn names_a_tenant(arguments: &[Word]) -> bool {
    let words = arguments.iter().map(|word| word.text.as_str()).skip_while(|word| *word == "--");
    words.take_while(|word| *word != "--").any(|word| word.split('=').next() == Some("--tenant"))
}

/// Whether the subcommand is, or could turn out to be, one of the [`JOURNAL_SUBCOMMANDS`].
fn may_use_the_journal(harness: &Command) -> bool {
    possible_subcommands(harness)
        .any(|word| !word.is_known() || is_listed(JOURNAL_SUBCOMMANDS, &word.text))
}

/// The operands up to the first that cannot be an option's value.
fn possible_subcommands<'a>(harness: &'a Command) -> impl Iterator<Item = &'a Word> {
    let mut may_be_the_subcommand = true;
    let candidates = harness.operands.iter().take_while(move |operand| {
        std::mem::replace(&mut may_be_the_subcommand, operand.may_be_a_value)
    });
    candidates.map(|operand| operand.word)
}

/// Whether `harness` with these arguments is, or could turn out to be, `harness suggest --write`.
fn may_write_suggestions(harness: &Command, arguments: &[Word]) -> bool {
    // A glob is computed too, because an earlier command of the line can create a file named `--write`.
    let could_be = |word: &Word, wanted: &str| match word.text.split_once([UNKNOWN, '*', '?', '['])
    {
        Some((start, _)) => word.splits || wanted.starts_with(start),
        None => word.text == wanted,
    };
    let names_the_option = arguments.iter().any(|word| word.text == "--write");
    possible_subcommands(harness).any(|subcommand| match subcommand.text.as_str() {
        "suggest" => arguments.iter().any(|word| could_be(word, "--write")),
        _ => names_the_option && could_be(subcommand, "suggest"),
    })
}

/// The first of the [`HOOKS_OPTIONS`] that these words give to `exec` itself, and not to its command.
fn hooks_option(words: &[Word]) -> Option<&str> {
    let from_exec = words.iter().map(|word| word.text.as_str()).skip_while(|word| *word != "exec");
    let mut names =
        from_exec.take_while(|word| *word != "--").filter_map(|it| it.split('=').next());
    names.find(|name| is_listed(HOOKS_OPTIONS, name))
}

/// Whether the command is `harness exec` with the project's own sandbox. That only takes rights away
/// from the command inside it, so it needs no entry in `allow`.
pub(super) fn is_plain_exec(command: &Command) -> bool {
    command.name.text == "harness"
        && command.significant_words.first().is_some_and(|first| first.text == "exec")
        && command
            .options
            .iter()
            .all(|option| is_listed("-- --read-only --timeout --max-output --status", &option.name))
}
