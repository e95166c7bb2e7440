//! The state of judging one call: the matches that have been found so far.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use super::inside::{Inside, Need};
use crate::harness::boundary::About;
use crate::harness::{Decision, Objection, Ruling};
use crate::policy::rules::{
    Addition, Compiled, Confinement, Deleting, Match, SandboxedShell, TooWide,
};

/// How many matches are kept for each rule and decision. A call can name thousands of paths, and
/// nobody would read a reason for each.
const MAX_MATCHES: usize = 20;

/// Collects what the parts of a policy say about one call.
pub(crate) struct Evaluation<'a> {
    pub(crate) policy: &'a Compiled,
    /// True for `Policy::explain`, which also wants the matches that allow the call.
    pub(crate) explaining: bool,
    /// The shell command that is being judged, if any. Each reason starts with it, so that the
    /// reader knows which command of a long line is meant.
    pub(crate) current_command: Option<String>,
    /// How many directory entries the call's globs have read so far. `globs.rs` limits that.
    pub(crate) names_seen: usize,
    /// How many entries have been read in the folders that the call moves. `folders.rs` limits that.
    pub(super) names_searched: usize,
    /// The folders, commands and hosts that the call uses. They are only collected if its tool has
    /// `decision = "ask"`, so that a grant can cover just those and not the whole tool.
    pub(crate) targets: Option<Vec<About>>,
    pub(crate) untrusted: Watch,
    pub(crate) matches: Vec<Match>,
    /// The paths that `undo.rs` has asked about, each with what is not recorded there.
    pub(super) looked_at: BTreeMap<(PathBuf, Deleting), Option<String>>,
    /// Whether the call is one of a coding agent's own shell tool.
    pub(crate) is_agents_shell: bool,
    /// Whether the call's run names a tenant.
    pub(crate) has_tenant: bool,
    /// Set while a line is judged as one that runs in the sandbox.
    pub(crate) inside: Option<Inside>,
    /// Where the call runs, once it has been judged. `None` if the sandbox does not apply to it.
    pub(crate) confinement: Option<Confinement>,
}

/// How far the look for untrusted text has come.
#[derive(Default)]
pub(crate) enum Watch {
    /// Nobody asks, as when a call is only decided.
    #[default]
    Off,
    /// Nothing has been found, in this many directory entries.
    Looking(usize),
    /// The first finding, for `Policy::explain`. One is enough, so nothing more is searched.
    Found(Match),
}

impl<'a> Evaluation<'a> {
    pub(crate) fn new(policy: &'a Compiled, explaining: bool) -> Self {
        Self {
            policy,
            explaining,
            current_command: None,
            names_seen: 0,
            names_searched: 0,
            targets: None,
            untrusted: Watch::Off,
            matches: Vec::new(),
            looked_at: BTreeMap::new(),
            is_agents_shell: false,
            has_tenant: false,
            inside: None,
            confinement: None,
        }
    }

    /// The sandbox, while a line is judged as one that runs in it.
    pub(crate) fn sandbox(&self) -> Option<&'a SandboxedShell> {
        self.policy.sandboxed_shell.as_ref().filter(|_| self.inside.is_some())
    }

    /// Whether what the line does not show is left to the kernel, by `sandboxed = "allow"`.
    pub(crate) fn relies_on_sandbox(&self) -> bool {
        self.sandbox().is_some_and(|sandbox| sandbox.allows_lines)
    }

    /// Notes what the sandbox must be widened by, if the line's ask about it is approved.
    pub(crate) fn need(&mut self, need: Need) {
        if let Some(inside) = &mut self.inside {
            inside.need_asked(need);
        }
    }

    /// Gives a match the narrow entries that would end it, and makes the first of them its fix. Only an
    /// explanation needs them, so `find` is not called while a call is only decided.
    pub(crate) fn with_remedy(
        &self,
        mut verdict: Match,
        find: impl FnOnce() -> Result<Vec<Addition>, TooWide>,
    ) -> Match {
        if !self.explaining {
            return verdict;
        }
        let remedy = find();
        if let Some(first) = remedy.iter().flatten().next()
            && let (table, Some(key)) = first.list.place()
        {
            verdict = verdict.adding(table, key, &first.entry);
            if let Some((fix, words)) =
                verdict.fix.as_mut().zip(first.allow_arguments(&self.policy.base))
            {
                *fix += &format!(", or run `harness {words}`");
            }
        }
        Match { remedy: Some(remedy), ..verdict }
    }

    /// Records a match, unless it is a duplicate or nobody needs it.
    pub(crate) fn note(&mut self, mut verdict: Match) {
        if let Some(current_command) =
            self.current_command.as_ref().map(|current_command| format!("`{current_command}`"))
            && !verdict.reason.starts_with(&current_command)
        {
            verdict.reason = format!("{current_command}: {}", verdict.reason);
        }
        if !self.explaining && verdict.decision == Decision::Allow
            || self.matches.contains(&verdict)
        {
            return;
        }
        let mut alike = self
            .matches
            .iter_mut()
            .filter(|other| other.rule == verdict.rule && other.decision == verdict.decision);
        match alike.nth(MAX_MATCHES - 1) {
            // This match is dropped, so the approver will never see it. A grant for the ones that
            // are shown must not approve it too, so the last of them is tied to this one call.
            Some(last) => last.about = vec![About::ThisCall],
            None => self.matches.push(verdict),
        }
    }

    /// Adds a folder, command or host to [`Self::targets`], if those are being collected. Past the
    /// limit it adds `ThisCall`, which no grant covers.
    pub(crate) fn add_target(&mut self, about: impl FnOnce() -> About) {
        if let Some(targets) = &mut self.targets {
            let about = if targets.len() < MAX_MATCHES { about() } else { About::ThisCall };
            if !targets.contains(&about) {
                targets.push(about);
            }
        }
    }

    /// Records a match for a tool, command or variable that the file does not name. The match's own
    /// rule and decision are replaced by `default` and the file's default decision.
    pub(crate) fn note_default(&mut self, verdict: Match) {
        if self.relies_on_sandbox() {
            return;
        }
        let line =
            self.policy.file.default.as_ref().map(|default| self.policy.source.line(&default.span));
        let fix = verdict.fix.filter(|_| self.policy.default != Decision::Allow);
        self.note(Match {
            rule: "default".into(),
            decision: self.policy.default,
            line,
            fix,
            ..verdict
        });
    }

    /// The matches, the strictest first. Objections in `ruling` that came from the boundary itself,
    /// such as one to malformed arguments, are added.
    pub(crate) fn sorted(mut self, ruling: &Ruling) -> Vec<Match> {
        if let Watch::Found(finding) = self.untrusted {
            self.matches.push(finding);
        }
        for objection in ruling.objections() {
            if !self.matches.iter().any(|verdict| verdict.rule == objection.rule()) {
                self.matches.push(Match::new(
                    objection.rule(),
                    objection.decision(),
                    objection.reason(),
                ));
            }
        }
        // `Objection::new` shortens a long reason. Pass each one through it, so that an explanation
        // reads the same as the ruling.
        for verdict in &mut self.matches {
            verdict.reason =
                Objection::new("", verdict.decision, std::mem::take(&mut verdict.reason)).reason;
        }
        self.matches.sort_by(|a, b| {
            (Reverse(a.decision), !a.leads, &a.rule, &a.reason).cmp(&(
                Reverse(b.decision),
                !b.leads,
                &b.rule,
                &b.reason,
            ))
        });
        self.matches
    }

    /// Runs `look`, and drops each match that it adds unless its rule is one of `rules`.
    ///
    /// This is for guesses. A word that may or may not be a path is held to `paths.deny`, for
    /// example, but need not lie in an allowed folder. A guess does not widen the sandbox either.
    pub(crate) fn keep_only(&mut self, rules: &[&str], look: impl FnOnce(&mut Self)) {
        let before = self.matches.len();
        let inside = self.inside.as_mut().map(std::mem::take);
        look(self);
        self.inside = inside;
        let added = self.matches.split_off(before);
        self.matches
            .extend(added.into_iter().filter(|verdict| rules.contains(&verdict.rule.as_str())));
    }
}
