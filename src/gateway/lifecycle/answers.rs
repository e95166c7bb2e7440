//! What a person or a lookup says about an action: approve, reject, cancel or resolve.

use super::machine::{Details, Lifecycle, Refusable};
use super::tables::KEYED_ERRORS;
use crate::gateway::api::{Cause, Error, ErrorKind, Finding, Principal, Signed, State, digest};
use crate::gateway::journal::{ActionRecord, Approval, KeyKind, Part, StoredCall};

/// How many hex digits an action's id has.
pub(super) const ID_DIGITS: usize = 16;

/// An action and its call, as they were shown to somebody. An answer is given to a snapshot, and is
/// refused if the action has changed since.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub action: ActionRecord,
    pub call: StoredCall,
    /// The names of those who have approved a pending call that needs more people.
    pub approved_by: Vec<String>,
}

impl Lifecycle<'_> {
    /// The only action whose id starts with `prefix`.
    pub(crate) fn find(&mut self, prefix: &str) -> Result<Snapshot, Error> {
        let prefix = prefix.trim().to_ascii_lowercase();
        let well_formed = !prefix.is_empty() && prefix.bytes().all(|b| b.is_ascii_hexdigit());
        let ids = if well_formed { self.ids_starting_with(&prefix)? } else { Vec::new() };
        match ids.as_slice() {
            [id] => self.current(id).and_then(|action| self.snapshot(action)),
            [] => Err(Error::new(
                ErrorKind::NotFound,
                format!("no action's id starts with {prefix:?}"),
            )),
            _ => Err(Error::new(
                ErrorKind::Invalid,
                format!("several ids start with {prefix}; give more of it"),
            )),
        }
    }

    /// The ids of up to two actions that start so. Two are enough to show that a prefix is ambiguous.
    fn ids_starting_with(&mut self, prefix: &str) -> Result<Vec<String>, Error> {
        let mut found = Vec::from_iter(self.reach(prefix)?.map(|action| action.id));
        // Nearly always the first two ids decide. More are only read to get past other tenants' actions.
        let (mut after, mut most) = (prefix.to_owned(), 2);
        while found.len() < 2 && prefix.len() < ID_DIGITS {
            let mut ids = self.tx.ids_after(&after, most)?;
            ids.retain(|id| id.starts_with(prefix));
            self.tx.expect_actions(&ids);
            for id in &ids {
                found.extend(self.reach(id)?.map(|action| action.id));
            }
            let Some(last) = ids.get(most - 1) else { break };
            (after, most) = (last.clone(), 256);
        }
        Ok(found)
    }

    pub(crate) fn snapshot(&mut self, action: ActionRecord) -> Result<Snapshot, Error> {
        let approvers = match action.state {
            State::Pending if action.approvals.is_some() => self.approvers(&action)?,
            _ => Vec::new(),
        };
        let approved_by = approvers.into_iter().map(|person| person.name).collect();
        Ok(Snapshot { call: self.effective_call(&action)?, action, approved_by })
    }

    /// The people whose approval still counts: it is for this exact call and for every ask, and they may
    /// answer for the action.
    pub(super) fn approvers(&mut self, action: &ActionRecord) -> Result<Vec<Principal>, Error> {
        let is_for_this_call = |approval: &Approval| {
            approval.exact_hash == action.exact_hash
                && action.asks.iter().all(|ask| approval.rules.contains(&ask.rule))
                // Asks are only ever added, and several can share a rule.
                && action.asks.len() <= approval.rules.len()
        };
        let approval = self.tx.approval(&action.id)?.filter(is_for_this_call);
        let people =
            approval.into_iter().flat_map(|it| it.earlier.into_iter().chain([it.approver]));
        Ok(people.filter(|person| person.lacks(&action.approver_role).is_none()).collect())
    }

    /// Approves the call that was shown, or `edit` in its place. If the call needs several people, it stays
    /// pending until the last of them has approved it.
    pub(crate) fn approve(
        &mut self,
        seen: &Snapshot,
        by: &Signed,
        edit: Option<&StoredCall>,
    ) -> Refusable<()> {
        let approver = &by.person;
        let mut action = self.current(&seen.action.id)?;
        let exact = edit.unwrap_or(&seen.call).exact_hash();
        if let Some(why) = why_may_not_answer(approver, &action) {
            return self.refuse_answer(&action, &approver.name, why);
        }
        if action.state != State::Pending {
            // Giving the same approval twice, as in a double click, changes nothing and is not an error.
            // An action that has ended is shown with its arguments masked, so its record has the hash.
            let is_masked = edit.is_none() && seen.action.state.has_ended();
            let exact = if is_masked { seen.action.exact_hash.clone() } else { exact };
            let is_same_approval =
                self.tx.approval(&action.id)?.is_some_and(|earlier| earlier.exact_hash == exact);
            if is_same_approval
                && !action.state.ended_without_effect()
                && action.state != State::Unknown
            {
                return Ok(Ok(()));
            }
            return self.refuse_answer(
                &action,
                &approver.name,
                format!("it is {}, not pending", action.state),
            );
        }
        if (&seen.call.exact_hash(), &seen.action.asks, &seen.action.topics)
            != (&action.exact_hash, &action.asks, &action.topics)
        {
            return self.refuse_answer(
                &action,
                &approver.name,
                "it has changed since it was shown".into(),
            );
        }
        let edit = edit.filter(|_| exact != action.exact_hash);
        // Nobody who approved before has seen an edit.
        let counts_earlier = action.approvals.is_some() && edit.is_none();
        let mut earlier = if counts_earlier { self.approvers(&action)? } else { Vec::new() };
        let needed = action.approvals_needed();
        if let Some(why) =
            why_not_again(approver, earlier.iter().map(|person| &person.name), needed)
        {
            return self.refuse_answer(&action, &approver.name, why);
        }
        earlier.retain(|person| why_may_not_answer(person, &action).is_none());
        let is_last = earlier.len() + 1 >= needed;
        let rules = action.asks.iter().map(|ask| ask.rule.clone()).collect();
        self.tx.put_approval(
            &action.id,
            &Approval { approver: approver.clone(), exact_hash: exact.clone(), rules, earlier },
        )?;
        if let Some(call) = edit {
            self.tx.put_payload(&action.id, Part::Edit, Some(&call.encode()?))?;
            action.exact_hash = exact;
            action.edited = true;
            self.remember_edit(&action, call)?;
        }
        if !is_last {
            self.tx.put_action(&action)?;
            let details = Details { call: edit, ..Details::signed(by) };
            return self.receipt("approved_in_part", &action, details).map(Ok);
        }
        action.expires = Some(self.now + action.expire_after);
        // The last approval's receipt has the edit, also if an earlier approver made it.
        let edit = edit.or((counts_earlier && action.edited).then_some(&seen.call));
        let details = Details { call: edit, ..Details::signed(by) };
        self.receipt("approved", &action, details)?;
        self.enter(&mut action, State::Ready, Details::default()).map(Ok)
    }

    /// Ends an action as rejected or cancelled, unless its effect may have begun. Saying no needs no role,
    /// and even the requester may do it.
    pub(crate) fn stop(
        &mut self,
        id: &str,
        state: State,
        actor: &str,
        reason: &str,
    ) -> Refusable<()> {
        let mut action = self.current(id)?;
        if action.state == state {
            return Ok(Ok(()));
        }
        if !action.state.is_before_commit() {
            return self.refuse_answer(&action, actor, format!("it is {} already", action.state));
        }
        let rule = action.asks.first().map_or("approver", |ask| &ask.rule);
        let why = Cause::new(if state == State::Rejected { rule } else { "" }, reason);
        self.enter(&mut action, state, Details::by(actor, why))?;
        if state == State::Rejected {
            self.remember_rejection(&action, &action.family)?;
        }
        Ok(Ok(()))
    }

    /// Applies a finding to an unknown action. `by` is the person, or `None` for the reconciler. The
    /// finding only counts for the attempt in the snapshot, and not for a later one.
    pub(crate) fn settle(
        &mut self,
        seen: &Snapshot,
        finding: &Finding,
        by: Option<&Signed>,
    ) -> Refusable<()> {
        let mut action = self.current(&seen.action.id)?;
        let person = by.map(|by| &by.person);
        let actor = person.map_or("reconciler", |person| &person.name);
        let comment = by.map_or("", |by| &by.reason);
        if let Some(why) = person.and_then(|person| why_may_not_answer(person, &action)) {
            return self.refuse_answer(&action, actor, why);
        }
        // A tool's error does not prove that nothing happened, so the action keeps its business key.
        // A person who has checked can free that key, or confirm that it must stay. The reconciler cannot.
        if action.state == State::Errored
            && matches!(finding, Finding::Absent | Finding::Committed(_))
            && by.is_some()
            && self.under_key(KeyKind::Business, &action.key)?.as_ref() == Some(&action.id)
        {
            KEYED_ERRORS.at(&action.id).remove(self.tx)?;
            let mut event = "found_committed";
            if *finding == Finding::Absent {
                self.file_under_key(KeyKind::Business, &action.key, None)?;
                event = "found_absent";
            }
            return self.receipt(event, &action, Details::by(actor, comment)).map(Ok);
        }
        if action.state != State::Unknown {
            return self.refuse_answer(
                &action,
                actor,
                format!("it is {}, not unknown", action.state),
            );
        }
        if seen.action.state != State::Unknown || seen.action.dispatched != action.dispatched {
            return self.refuse_answer(
                &action,
                actor,
                "it has been dispatched since it was shown".into(),
            );
        }
        let (event, state, why) = match finding {
            Finding::Committed(_) => ("found_committed", State::Succeeded, String::new()),
            Finding::Absent => ("found_absent", State::Ready, String::new()),
            Finding::Conflicting(what) => (
                "found_conflicting",
                State::Unknown,
                format!("the lookup found something else: {what}"),
            ),
            Finding::Unavailable(why) => {
                ("found_unavailable", State::Unknown, format!("the lookup has no answer: {why}"))
            }
        };
        self.receipt(event, &action, Details::by(actor, format!("{why} {comment}").trim()))?;
        if let Finding::Committed(Some(result)) = finding
            && let Ok(result) = digest::canonical(result)
        {
            self.tx.put_payload(&action.id, Part::Result, Some(&result))?;
        }
        // The approval was used before it expired. An action that was found absent gets a new period
        // in which to run again, or it could expire at once.
        action.expires = action.expires.map(|_| self.now + action.expire_after);
        if state == State::Unknown {
            action.why = why.into();
            return self.tx.put_action(&action).map(Ok);
        }
        if state == State::Succeeded {
            self.record_success(&action)?;
        }
        self.enter(&mut action, state, Details::default()).map(Ok)
    }

    /// Refuses an answer, and writes a receipt that says why.
    pub(super) fn refuse_answer<T>(
        &mut self,
        action: &ActionRecord,
        actor: &str,
        why: String,
    ) -> Refusable<T> {
        self.receipt("refused", action, Details::by(actor, why.clone()))?;
        Ok(Err(Error::new(ErrorKind::Refused, format!("action {}: {why}", action.id))))
    }
}

/// Why this person may not approve or resolve this action, if they may not.
pub(crate) fn why_may_not_answer(person: &Principal, action: &ActionRecord) -> Option<String> {
    if person.is(&action.requester) && !may_answer_for_self(action) {
        return Some(format!("{} requested it, so somebody else must answer", person.name));
    }
    let role = person.lacks(&action.approver_role)?;
    Some(format!("{} does not hold the role `{role}`", person.name))
}

/// Whether the person for whom a call was made may answer it. Behind a server the agent holds a credential
/// of its own, so a person who confirms their agent's call is not the agent approving itself. A tool that
/// names an approver always needs somebody else.
pub(super) fn may_answer_for_self(action: &ActionRecord) -> bool {
    action.agent.is_some() && action.approver_role.is_none()
}

/// Why this person's approval would add nothing to those of the people who have approved, if it would not.
pub(crate) fn why_not_again<'a>(
    person: &Principal,
    mut approved_by: impl Iterator<Item = &'a String>,
    needed: usize,
) -> Option<String> {
    let why = || format!("{} has approved it, and it needs {needed} different people", person.name);
    approved_by.any(|name| person.is(name)).then(why)
}
