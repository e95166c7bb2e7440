//! Visits every command and redirect in a line's syntax tree, and tracks the working directory.
//!
//! A command is judged even if it could never run, as in `exit; rm x`. Most methods take the
//! folders that the shell may be in before a construct, and return those after it.

use brush_parser::ast::{
    self, AndOr, AssignmentName, AssignmentValue, BinaryPredicate,
    CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, ExtendedTestExpr,
    IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, SeparatorOperator, UnaryPredicate,
};
use brush_parser::{Parser, ParserOptions};

use super::state::{Shell, Writing};
use super::working_dirs::{Flow, WorkingDirs};
use crate::harness::Decision;
use crate::policy::evaluate::PathUse;
use crate::policy::shell::commands::Reading;
use crate::policy::shell::syntax::{
    CLOSE, Lifted, OPEN, Word, check_complexity, display_command, is_listed, lift,
};

/// The longest line that is judged. It is twice the 128 KiB that Linux allows for one argument, and
/// so for the line in `sh -c`.
const MAX_LINE_BYTES: usize = 256 << 10;
/// The most that a line and the lines that it runs in turn, as with `eval`, may have together. Their
/// syntax trees are in memory at the same time, and take hundreds of bytes for each byte of text.
const MAX_PARSED_BYTES: usize = 2 * MAX_LINE_BYTES;

impl Shell<'_, '_> {
    /// Judges a shell line from its raw text.
    pub(super) fn script(&mut self, line: &str, dirs: &WorkingDirs) -> Flow {
        if line.len() > MAX_LINE_BYTES {
            let kib = MAX_LINE_BYTES >> 10;
            self.deny_unreadable(&format!(
                "it is longer than {kib} KiB; write long text with a file tool"
            ));
            return Flow::stay(dirs);
        }
        let before = self.evaluation.matches.len();
        let flow = match lift(line) {
            Ok(lifted) => self.parse_and_walk(&lifted, dirs),
            Err(why) => {
                self.deny_unreadable(&why);
                Flow::stay(dirs)
            }
        };
        self.skim_if_unreadable(line, before, dirs);
        flow
    }

    /// Parses a line that has been lifted, and judges its commands.
    pub(super) fn parse_and_walk(&mut self, lifted: &Lifted, dirs: &WorkingDirs) -> Flow {
        if !self.spend(0, lifted.text.len()) {
            return Flow::stay(dirs);
        }
        if self.parsed_bytes + lifted.text.len() > MAX_PARSED_BYTES {
            let kib = MAX_PARSED_BYTES >> 10;
            self.deny_unreadable(&format!("with the lines inside it, it is longer than {kib} KiB"));
            return Flow::stay(dirs);
        }
        let parse =
            |()| Parser::new(lifted.text.as_bytes(), &ParserOptions::default()).parse_program();
        match check_complexity(&lifted.text).map(parse) {
            Ok(Ok(program)) => {
                let items = program.complete_commands.into_iter().flat_map(|list| list.0);
                self.parsed_bytes += lifted.text.len();
                let flow = self.list(&CompoundList(items.collect()), lifted, dirs);
                self.parsed_bytes -= lifted.text.len();
                return flow;
            }
            Ok(Err(brush_parser::ParseError::ParsingAtEndOfInput)) => {
                self.deny_unreadable("it ends too early")
            }
            Ok(Err(_)) => self.deny_unreadable("it has a syntax error"),
            Err(why) => self.deny_unreadable(why),
        }
        Flow::stay(dirs)
    }

    /// Judges a list of commands, which are joined by `;`, `&`, `&&`, `||` or line breaks.
    fn list(&mut self, list: &CompoundList, lifted: &Lifted, dirs: &WorkingDirs) -> Flow {
        let mut flow = Flow::stay(dirs);
        let outer = self.variables.clone();
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let before = flow.either();
            // A command that cannot be reached is judged all the same, from the folders in which
            // its chain of `&&` and `||` began.
            let reached = |dirs: WorkingDirs| {
                if dirs == WorkingDirs::UNREACHED { before.clone() } else { dirs }
            };
            flow = self.pipeline(&chain.first, lifted, &reached(before.clone()));
            if matches!(separator, SeparatorOperator::Sequence) {
                self.learn(&chain.first, lifted);
            }
            for link in &chain.additional {
                flow = match link {
                    AndOr::And(next) => {
                        let next = self.pipeline(next, lifted, &reached(flow.ok));
                        Flow { ok: next.ok, failed: flow.failed.or(next.failed) }
                    }
                    AndOr::Or(next) if flow.failed == WorkingDirs::UNREACHED => {
                        self.pipeline(next, lifted, &before);
                        flow
                    }
                    AndOr::Or(next) => {
                        let next = self.pipeline(next, lifted, &flow.failed);
                        Flow { ok: flow.ok.or(next.ok), failed: next.failed }
                    }
                };
            }
            // A chain that ends in `&` runs in a subshell, so its `cd` does not last.
            if matches!(separator, SeparatorOperator::Async) {
                flow = Flow::stay(&before);
            }
        }
        self.variables.back_to(&outer);
        flow
    }

    /// If the pipeline is a single plain assignment, such as `LOG=/tmp/a`, records the variable's value.
    fn learn(&mut self, pipeline: &ast::Pipeline, lifted: &Lifted) {
        if let [
            ast::Command::Simple(ast::SimpleCommand {
                prefix: Some(prefix),
                word_or_name: None,
                suffix: None,
            }),
        ] = pipeline.seq.as_slice()
            && let [Item::AssignmentWord(assignment @ ast::Assignment { append: false, .. }, _)] =
                prefix.0.as_slice()
            && let (AssignmentName::VariableName(name), AssignmentValue::Scalar(value)) =
                (&assignment.name, &assignment.value)
        {
            let (value, _) = self.unquoted(&value.value, lifted);
            self.variables.learn(name, &value);
        }
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline, lifted: &Lifted, dirs: &WorkingDirs) -> Flow {
        let mut last = Flow::stay(dirs);
        for command in &pipeline.seq {
            last = self.any_command(command, lifted, dirs);
        }
        match pipeline.seq.len() {
            1 if pipeline.bang => Flow { ok: last.failed, failed: last.ok },
            1 => last,
            // After `ls | cd src`, zsh is in `src`. bash is not, because it runs the last command
            // of a pipe in a subshell. Allow for both.
            _ => Flow::stay(&last.either().or(dirs.clone())),
        }
    }

    /// Judges one command of a pipeline: a simple command, a block, a `[[ … ]]` test or a function
    /// definition.
    fn any_command(&mut self, command: &ast::Command, lifted: &Lifted, dirs: &WorkingDirs) -> Flow {
        self.evaluation.current_command = None;
        if self.is_over_limit() {
            return Flow::stay(dirs);
        }
        let (flow, redirects) = match command {
            ast::Command::Simple(simple) => return self.simple(simple, lifted, dirs),
            ast::Command::Compound(compound, redirects) => {
                (self.compound(compound, lifted, dirs), redirects)
            }
            ast::Command::ExtendedTest(test, redirects) => {
                self.test(&test.expr, lifted, dirs);
                (Flow::stay(dirs), redirects)
            }
            ast::Command::Function(function) => {
                self.ask_about_unknown("where a function runs, and what it stands in for,");
                self.variables.forget_all();
                self.compound(&function.body.0, lifted, dirs);
                (Flow::stay(dirs), &function.body.1)
            }
        };
        self.evaluation.current_command = None;
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect, lifted, dirs);
        }
        // If a redirect fails, the shell skips the block, and any `cd` in it.
        if redirects.is_some() {
            Flow { failed: flow.failed.or(dirs.clone()), ..flow }
        } else {
            flow
        }
    }

    /// Judges a block: `{ … }`, `( … )`, `(( … ))`, a loop, `case`, `if` or `coproc`.
    fn compound(
        &mut self,
        compound: &CompoundCommand,
        lifted: &Lifted,
        dirs: &WorkingDirs,
    ) -> Flow {
        let after = match compound {
            CompoundCommand::BraceGroup(group) => return self.list(&group.list, lifted, dirs),
            CompoundCommand::Subshell(subshell) => {
                self.list(&subshell.list, lifted, dirs);
                dirs.clone()
            }
            CompoundCommand::Coprocess(coprocess) => {
                if let Some(name) = &coprocess.name {
                    self.judge_variable(&name.value, false);
                }
                self.any_command(&coprocess.body, lifted, dirs);
                dirs.clone()
            }
            CompoundCommand::Arithmetic(arithmetic) => {
                // Real arithmetic was lifted, so its inside is a marker. Anything else is a pair of
                // subshells such as `( (rm x) )`, which the parser mistook for arithmetic and a
                // shell would run.
                if !arithmetic.expr.value.trim().starts_with(OPEN)
                    || !arithmetic.expr.value.trim().ends_with(CLOSE)
                {
                    self.deny_unreadable("write nested subshells with a `;` before the last `)`");
                }
                self.expand_text(&arithmetic.expr.value, lifted, dirs);
                dirs.clone()
            }
            CompoundCommand::ArithmeticForClause(each) => {
                if let Some(parts) = &each.initializer {
                    self.expand_text(&parts.value, lifted, dirs);
                }
                self.unbounded_loop(&[&each.body.list], lifted, dirs)
            }
            CompoundCommand::ForClause(each) => self.for_loop(each, lifted, dirs),
            CompoundCommand::WhileClause(each) | CompoundCommand::UntilClause(each) => {
                self.unbounded_loop(&[&each.0, &each.1.list], lifted, dirs)
            }
            CompoundCommand::CaseClause(case) => {
                let patterns = case.cases.iter().flat_map(|item| &item.patterns);
                for word in patterns.chain([&case.value]) {
                    self.expand_text(&word.value, lifted, dirs);
                }
                // A branch may be skipped, or fall through into the next one.
                let mut after = dirs.clone();
                for body in case.cases.iter().filter_map(|item| item.cmd.as_ref()) {
                    after = self.list(body, lifted, &after).either().or(after);
                }
                after
            }
            CompoundCommand::IfClause(choice) => {
                let elses = choice
                    .elses
                    .iter()
                    .flatten()
                    .map(|other| (other.condition.as_ref(), &other.body));
                // `undecided` is where the shell may be while every condition so far has failed.
                // `after` is where it may be once one of the branches has run.
                let mut undecided = dirs.clone();
                let mut after = WorkingDirs::UNREACHED;
                for (condition, body) in
                    [(Some(&choice.condition), &choice.then)].into_iter().chain(elses)
                {
                    let here = if undecided == WorkingDirs::UNREACHED { dirs } else { &undecided };
                    let tested = condition
                        .map_or(Flow { ok: here.clone(), failed: WorkingDirs::UNREACHED }, |c| {
                            self.list(c, lifted, here)
                        });
                    let entered =
                        if tested.ok == WorkingDirs::UNREACHED { dirs } else { &tested.ok };
                    after = after.or(self.list(body, lifted, entered).either());
                    undecided = tested.failed;
                }
                after.or(undecided)
            }
        };
        Flow::stay(&after)
    }

    /// Judges a `for` loop. If it has at most 200 values and all are known, as in `for f in a b`,
    /// the body is judged once for each value. Otherwise the variable counts as unknown.
    fn for_loop(
        &mut self,
        each: &ast::ForClauseCommand,
        lifted: &Lifted,
        dirs: &WorkingDirs,
    ) -> WorkingDirs {
        let values: Vec<_> = each
            .values
            .iter()
            .flatten()
            .flat_map(|value| self.expand_words(&value.value, lifted, dirs))
            .collect();
        self.judge_variable(&each.variable_name, false);
        // `break` and `continue` can end a round at any command, so the rounds cannot be followed
        // one by one.
        let jumps = lifted.text.contains("break") || lifted.text.contains("continue");
        if jumps || values.is_empty() || values.len() > 200 || !values.iter().all(Word::is_known) {
            return self.unbounded_loop(&[&each.body.list], lifted, dirs);
        }
        let mut after = dirs.clone();
        for value in &values {
            self.variables.learn(&each.variable_name, value);
            after = self.list(&each.body.list, lifted, &after).either().or(after);
        }
        self.variables.forget(&each.variable_name);
        after
    }

    /// Judges a loop with an unknown number of rounds. `lists` is its condition, if any, and its body.
    ///
    /// If one round changes the folder or a known variable, later rounds start from another state.
    /// The loop is then judged a second time, with no known variables, and in an unknown folder if
    /// that changed.
    fn unbounded_loop(
        &mut self,
        lists: &[&CompoundList],
        lifted: &Lifted,
        dirs: &WorkingDirs,
    ) -> WorkingDirs {
        let known = self.variables.clone();
        let round = |shell: &mut Self, dirs: &WorkingDirs| {
            let mut after = dirs.clone();
            for list in lists {
                after = shell.list(list, lifted, &after).either();
            }
            after
        };
        let after = if round(self, dirs).or(dirs.clone()) == *dirs {
            dirs.clone()
        } else {
            WorkingDirs::UNKNOWN
        };
        if after != *dirs || self.variables != known {
            self.variables.forget_all();
            round(self, &after);
        }
        after
    }

    /// Judges the inside of `[[ … ]]`. A file test such as `-f PATH` must be in a readable folder.
    fn test(&mut self, test: &ExtendedTestExpr, lifted: &Lifted, dirs: &WorkingDirs) {
        use BinaryPredicate as P;
        let (words, evaluated) = match test {
            ExtendedTestExpr::And(a, b) | ExtendedTestExpr::Or(a, b) => {
                self.test(a, lifted, dirs);
                return self.test(b, lifted, dirs);
            }
            ExtendedTestExpr::Not(test) | ExtendedTestExpr::Parenthesized(test) => {
                return self.test(test, lifted, dirs);
            }
            ExtendedTestExpr::UnaryTest(is, word)
                if !is_listed("-n -z -v -o -R -t", &is.to_string()) =>
            {
                let path = self.expand_text(&word.value, lifted, dirs);
                return self.judge_path_as(
                    &path.text,
                    PathUse::Read,
                    Reading::Never,
                    Decision::Ask,
                    dirs,
                );
            }
            ExtendedTestExpr::UnaryTest(is, word) => {
                (vec![word], matches!(is, UnaryPredicate::ShellVariableIsSetAndAssigned))
            }
            ExtendedTestExpr::BinaryTest(is, a, b) => (
                vec![a, b],
                matches!(
                    is,
                    P::ArithmeticEqualTo
                        | P::ArithmeticNotEqualTo
                        | P::ArithmeticLessThan
                        | P::ArithmeticLessThanOrEqualTo
                        | P::ArithmeticGreaterThan
                        | P::ArithmeticGreaterThanOrEqualTo
                ),
            ),
        };
        for word in words {
            // The operands of `-eq`, `-v` and their like are evaluated, and a value such as
            // `a[$(rm x)]` then runs a command. Only a plain number is safe.
            if self.expand_text(&word.value, lifted, dirs).text.parse::<i64>().is_err() && evaluated
            {
                self.ask_about_unknown("what a test evaluates");
            }
        }
    }

    /// Judges a simple command with its assignments and redirects, such as `CI=1 make all > log`.
    fn simple(&mut self, simple: &ast::SimpleCommand, lifted: &Lifted, dirs: &WorkingDirs) -> Flow {
        let mut variables = Vec::new();
        let mut words = Vec::new();
        let mut redirects = Vec::new();
        let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0).map(|item| (item, true));
        let name = simple.word_or_name.clone().map(Item::Word);
        let rest = name
            .iter()
            .chain(simple.suffix.iter().flat_map(|suffix| &suffix.0))
            .map(|item| (item, false));
        for (item, in_front) in prefix.chain(rest) {
            match item {
                Item::IoRedirect(redirect) => redirects.push(redirect),
                Item::AssignmentWord(assignment, _) if in_front => {
                    variables.push(self.assignment(assignment, lifted, dirs))
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    words.extend(self.expand_words(&word.value, lifted, dirs))
                }
                Item::ProcessSubstitution(_, inner) => {
                    self.list(&inner.list, lifted, dirs);
                    // For `<(…)` the program receives a path like this one.
                    words.push(Word::new("/dev/fd/63"));
                }
            }
        }
        self.variables.forget_after(&words);
        let mut input = None;
        for redirect in &redirects {
            self.evaluation.current_command =
                Some(display_command(&words)).filter(|shown| !shown.is_empty());
            input = self.redirect(redirect, lifted, dirs).or(input);
        }
        self.evaluation.current_command =
            Some(display_command(&words)).filter(|shown| !shown.is_empty());
        // In `IFS= read line`, the variable only affects how `read` splits its input, which is harmless.
        variables.retain(|variable| {
            variable != "IFS" || words.first().is_none_or(|name| name.text != "read")
        });
        for variable in &variables {
            self.judge_variable(variable, !words.is_empty());
        }
        let flow = self.judge_command(&words, input.as_ref(), dirs, false);
        self.evaluation.current_command = None;
        // If a redirect fails, the shell skips the command, which may be a `cd`. These three cannot
        // fail.
        let may_fail = |redirect: &&IoRedirect| {
            let text = redirect.to_string().replace(' ', "");
            ![">/dev/null", ">&1", ">&2"].iter().any(|sure| text.ends_with(sure))
        };
        if redirects.iter().any(may_fail) {
            Flow { failed: flow.failed.or(dirs.clone()), ..flow }
        } else {
            flow
        }
    }

    /// Judges the expansions in an assignment, and returns the variable's name. An array subscript
    /// is evaluated as arithmetic, so it must be a plain number.
    fn assignment(
        &mut self,
        assignment: &ast::Assignment,
        lifted: &Lifted,
        dirs: &WorkingDirs,
    ) -> String {
        let (values, mut subscripts): (Vec<_>, Vec<_>) = match &assignment.value {
            AssignmentValue::Scalar(value) => (vec![value], Vec::new()),
            AssignmentValue::Array(items) => {
                let keys = items.iter().filter_map(|(key, _)| key.as_ref().map(|key| &key.value));
                (items.iter().map(|(_, value)| value).collect(), keys.collect())
            }
        };
        let name = match &assignment.name {
            AssignmentName::VariableName(name) => name,
            AssignmentName::ArrayElementName(name, subscript) => {
                subscripts.push(subscript);
                name
            }
        };
        self.deny_if_tenants_variable(name);
        // An empty array has no value to count.
        self.spend(usize::from(values.is_empty()), name.len());
        for value in values {
            let value = self.expand_text(&value.value, lifted, dirs);
            self.leave_if_switched_off(name, &value.text);
        }
        for subscript in subscripts {
            if self.expand_text(subscript, lifted, dirs).text.parse::<u64>().is_err() {
                self.ask_about_unknown("what a subscript evaluates");
            }
        }
        name.clone()
    }

    /// Judges a redirect as a read or a write. For a heredoc or a here-string it returns the text,
    /// which is the command's stdin.
    fn redirect(
        &mut self,
        redirect: &IoRedirect,
        lifted: &Lifted,
        dirs: &WorkingDirs,
    ) -> Option<Word> {
        let (target, usage) = match redirect {
            IoRedirect::HereString(_, text) => {
                return Some(self.expand_text(&text.value, lifted, dirs));
            }
            // Lifting turns each heredoc into a here-string. If the parser still finds one, the two
            // have read the line differently.
            IoRedirect::HereDocument(..) => {
                self.deny_unreadable("its heredoc is ambiguous");
                return None;
            }
            IoRedirect::OutputAndError(target, _) => (target, PathUse::Write),
            IoRedirect::File(_, kind, target) => {
                let reads =
                    matches!(kind, IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput);
                match target {
                    IoFileRedirectTarget::Fd(_) => {
                        self.spend(1, 0);
                        return None;
                    }
                    IoFileRedirectTarget::ProcessSubstitution(_, inner) => {
                        self.nested(|shell| shell.list(&inner.list, lifted, dirs));
                        return None;
                    }
                    IoFileRedirectTarget::Duplicate(fd)
                        if fd.value.trim_end_matches('-').bytes().all(|b| b.is_ascii_digit()) =>
                    {
                        self.spend(1, 0);
                        return None;
                    }
                    IoFileRedirectTarget::Duplicate(target)
                    | IoFileRedirectTarget::Filename(target) => {
                        (target, if reads { PathUse::Read } else { PathUse::Write })
                    }
                }
            }
        };
        // In `> *.log`, some shells expand the glob and others create a file of that very name.
        // Judge both.
        let as_written = self.expand_text(&target.value, lifted, dirs);
        let globbed = if as_written.text.contains(['*', '?', '[', '{', '(']) {
            self.expand_words(&target.value, lifted, dirs)
        } else {
            Vec::new()
        };
        self.writing = Writing::File;
        if as_written.text != "/dev/null" {
            self.does_more();
        }
        for word in globbed.iter().chain([&as_written]) {
            let current_command = self.evaluation.current_command.clone();
            let arrow = if usage == PathUse::Read { '<' } else { '>' };
            self.evaluation.current_command = Some(
                format!("{} {arrow} {word}", current_command.as_deref().unwrap_or_default())
                    .trim()
                    .into(),
            );
            // Like a file tool, a redirect may not overwrite a denied file. One that creates it asks.
            let reading =
                if usage == PathUse::Read { Reading::Surely } else { Reading::IfItExists };
            self.judge_path_as(&word.text, usage, reading, Decision::Deny, dirs);
            self.evaluation.current_command = current_command;
        }
        None
    }
}
