//! Finds the action for a call: the one under its key, an equal one that is still open, or a new one.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::answers::ID_DIGITS;
use super::evaluation::{Evaluation, Submission};
use super::machine::{Details, Lifecycle, stopped};
use crate::gateway::api::{Error, Key, State, Stopped, StoppedKind, Usage, digest};
use crate::gateway::journal::notes::{Note, Sent};
use crate::gateway::journal::{ActionRecord, KeyKind, List, Part, RunRecord};

/// The id of a call's action, or why the call was refused without getting one.
type Placed = Result<String, Stopped>;

/// The id and the state of a submitted call's action, or why the call has none.
type Submitted = Result<(String, State), Stopped>;

/// Counts the actions that this process has created, for [`ActionRecord::serial`].
static SERIAL: AtomicU32 = AtomicU32::new(0);

/// What is known from the earlier calls of a batch.
#[derive(Default)]
pub(super) struct Siblings {
    /// Their actions. Two equal calls in one turn are two actions, so a call joins none of these.
    actions: HashSet<String>,
    /// The searches for an equal action that found none. A batch of many equal calls does not repeat them.
    fruitless: HashSet<(String, Reach)>,
}

/// Which equal open actions a call may be a repeat of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reach {
    /// Those whose effect is in doubt, and those whose end its own family is owed.
    Family,
    /// Also those whose end another family is owed.
    Awaited,
    /// Also all others, except running reads.
    Open,
}

impl Lifecycle<'_> {
    /// Registers all calls of a batch in one transaction. So if one needs approval, the barrier is
    /// up before any of its siblings can run.
    pub(crate) fn submit(
        &mut self,
        run: &str,
        batch: &[Submission],
    ) -> Result<Vec<Submitted>, Error> {
        let run = self.run(run)?;
        let (mut placed, mut siblings) = (Vec::<Placed>::new(), Siblings::default());
        for submission in batch {
            let parent = match submission.parent.and_then(|position| placed.get(position)) {
                Some(Ok(parent)) => Some(parent.clone()),
                Some(Err(parent_was_refused)) => {
                    placed.push(Err(parent_was_refused.clone()));
                    continue;
                }
                None => run.parent_action.clone(),
            };
            let action = self.place(&run, submission, parent, &mut siblings)?;
            siblings.actions.extend(action.clone());
            placed.push(action);
        }
        let mut submitted = Vec::new();
        for action in placed {
            submitted.push(match action {
                Ok(id) => Ok((id.clone(), self.update_hold(&run, &id)?)),
                Err(stopped) => Err(stopped),
            });
        }
        Ok(submitted)
    }

    /// Whether a call has been sent in this run under each of these steps. Nothing is written.
    pub(crate) fn has_steps(&mut self, run: &str, steps: &[String]) -> Result<Vec<bool>, Error> {
        let run = self.run(run)?;
        let has =
            |step: &String| Ok(self.under_key(KeyKind::Turn, &key_of_step(&run, step))?.is_some());
        steps.iter().map(has).collect()
    }

    /// Holds or frees an action now that its whole batch is known, and returns its state.
    fn update_hold(&mut self, run: &RunRecord, id: &str) -> Result<State, Error> {
        let mut action = self.current(id)?;
        // A guard's hold is left alone, because the guards are not asked in this step.
        let was_held = action.state == State::Held && !stopped(&action).waits_for_its_caller();
        if (was_held || action.state == State::Ready) && action.run == run.name {
            let is_held = self.hold_if_blocked(run, &mut action)?;
            if was_held && !is_held {
                self.enter(&mut action, State::Ready, Details::default())?;
            }
        }
        Ok(action.state)
    }

    /// Finds or creates the action for one call.
    pub(super) fn place(
        &mut self,
        run: &RunRecord,
        submission: &Submission,
        parent: Option<String>,
        siblings: &mut Siblings,
    ) -> Result<Placed, Error> {
        if let Some(refusal) = self.refuse_if_erased(run)? {
            return Ok(Err(refusal));
        }
        let Some(step) = &submission.step else {
            return self.place_by_key(run, submission, parent, siblings);
        };
        // A call with a business key is filed under its step as well. An action that ends without
        // effect frees its business key, but a resumed run must still find that action, and not
        // make a new one.
        let under_step = key_of_step(run, step);
        if let Some(id) = self.under_key(KeyKind::Turn, &under_step)? {
            let evaluation = &submission.evaluation;
            return match self.action_under_key(&id)? {
                Ok(action) if action.content_hash == evaluation.content_hash => {
                    self.join(run, action, evaluation)
                }
                Ok(action) => self.conflict(run, action, evaluation),
                Err(archived) => Ok(Err(archived)),
            };
        }
        let placed = self.place_by_key(run, submission, parent, siblings)?;
        if let Ok(id) = &placed {
            self.file_under_key(KeyKind::Turn, &under_step, Some(id))?;
        }
        Ok(placed)
    }

    pub(super) fn place_by_key(
        &mut self,
        run: &RunRecord,
        submission: &Submission,
        parent: Option<String>,
        siblings: &mut Siblings,
    ) -> Result<Placed, Error> {
        let Submission { key, evaluation, .. } = submission;
        let (kind, text) = match key {
            Key::Turn(turn, position) => {
                (KeyKind::Turn, format!("{}-{turn}-{position}", run.nonce))
            }
            Key::Step(step) => (KeyKind::Turn, key_of_step(run, step)),
            Key::Unnumbered => (KeyKind::Turn, self.tx.random()?),
            Key::Business(name) if run.tenant.is_empty() => (KeyKind::Business, name.clone()),
            // Tools pass the key on to other services, which must not take two tenants' calls for one.
            Key::Business(name) => {
                let tenant_and_name = [run.tenant.as_str().into(), name.as_str().into()];
                (KeyKind::Business, digest::of_list(&tenant_and_name, "null"))
            }
            Key::Minted => (KeyKind::Minted, self.tx.random()?),
        };
        // Nobody can send a random key again, so those are not looked up.
        let is_filed = !matches!(key, Key::Unnumbered | Key::Minted);
        if is_filed && let Some(id) = self.under_key(kind, &text)? {
            let action = match self.action_under_key(&id)? {
                Ok(action) => action,
                Err(archived) => return Ok(Err(archived)),
            };
            let is_same_call = match kind {
                KeyKind::Business => action.content_hash == evaluation.content_hash,
                _ => action.digest == evaluation.digest,
            };
            // A business key guards an effect, so an action that had none frees its key. But a
            // caller that is still owed that action's end, such as a rejection, must hear it first.
            let key_is_free = kind == KeyKind::Business && action.came_to_nothing();
            if is_same_call && (!key_is_free || action.undelivered) {
                return self.join(run, action, evaluation);
            }
            if !key_is_free {
                return self.conflict(run, action, evaluation);
            }
        }
        let placed = match self.equal_open_action(run, key, evaluation, siblings)? {
            Some(action) if is_with_another_client(&action, evaluation) => {
                let why = "an equal call is running in another client, which may have crashed";
                Err(Stopped::without_action(StoppedKind::Running, why.into()))
            }
            Some(action) => self.join(run, action, evaluation)?,
            None => {
                let id = if is_filed { self.id_from_key(kind, &text)? } else { None };
                Ok(self.create(run, id, (kind, text.clone()), parent, submission)?)
            }
        };
        if is_filed && let Ok(id) = &placed {
            self.file_under_key(kind, &text, Some(id))?;
        }
        Ok(placed)
    }

    /// The action that a key leads to. If it is another run's, which this run had joined, it may
    /// have been archived since.
    fn action_under_key(&mut self, id: &str) -> Result<Result<ActionRecord, Stopped>, Error> {
        let Some(mut action) = self.tx.action(id)? else {
            return Ok(Err(Stopped::new(StoppedKind::NoResult, id, "it was archived")));
        };
        self.refresh(&mut action).map(|()| Ok(action))
    }

    /// An open action that this call is a repeat of, although its key is new. A model that is told
    /// "pending" or "unknown" sends the call again in a later turn, and so under another key.
    fn equal_open_action(
        &mut self,
        run: &RunRecord,
        key: &Key,
        evaluation: &Evaluation,
        siblings: &mut Siblings,
    ) -> Result<Option<ActionRecord>, Error> {
        let digest = &evaluation.digest;
        let reach = match key {
            Key::Business(_) => return Ok(None),
            Key::Turn(..) | Key::Step(_) => Reach::Family,
            Key::Unnumbered => Reach::Awaited,
            Key::Minted => Reach::Open,
        };
        if siblings.fruitless.contains(&(digest.clone(), reach)) {
            return Ok(None);
        }
        let candidates = match reach {
            // Other runs' equal calls that simply wait or run are not read, so they hold nobody up.
            Reach::Family => {
                let mut equal =
                    self.tx.open_actions(List::EqualIn { family: &run.family, digest })?;
                equal.extend(self.tx.open_actions(List::Unsettled(digest))?);
                equal.extend(self.orphans()?.into_iter().filter(|it| it.digest == *digest));
                equal
            }
            Reach::Awaited | Reach::Open => self.tx.open_actions(List::Equal(digest))?,
        };
        for listed in candidates.iter().filter(|listed| !siblings.actions.contains(&listed.id)) {
            let action = self.current(&listed.id)?;
            let is_awaited =
                action.undelivered && (action.family == run.family || reach == Reach::Awaited);
            // The second case is an action that was found absent, and has not run again yet.
            let is_unsettled = action.state == State::Unknown
                || action.state.is_unclaimed() && action.dispatched.is_some();
            let is_running_read = action.reads && action.state == State::Claimed;
            let is_open = reach == Reach::Open && action.is_open() && !is_running_read;
            if is_awaited || is_unsettled || is_open || is_with_another_client(&action, evaluation)
            {
                return Ok(Some(action));
            }
        }
        siblings.fruitless.insert((digest.clone(), reach));
        Ok(None)
    }

    /// Treats the call as a repeat of this action, which may be another run's.
    fn join(
        &mut self,
        run: &RunRecord,
        mut action: ActionRecord,
        evaluation: &Evaluation,
    ) -> Result<Placed, Error> {
        if action.withdrawn {
            action.withdrawn = false;
            self.tx.put_action(&action)?;
        }
        if action.run == run.name {
            self.apply_verdict(run, &mut action, evaluation, false)?;
            return Ok(Ok(action.id));
        }
        // A rule often denies a call just because it has run, as in "this order is already
        // refunded". That must not keep the principal who made the call from its result. Anybody
        // else only gets the result if the rules would let them make the call.
        let refusal = match run.principal.name == action.requester {
            true => self.unauthorised(run, evaluation)?,
            false => self.forbidden(run, evaluation)?,
        };
        if let Some(why) = refusal {
            return self.turn_run_away(run, &action, StoppedKind::Denied, why).map(Err);
        }
        let mut top = self.run(&run.family)?;
        if action.state.is_unclaimed()
            && action.family != run.family
            && !top.joined.contains(&action.id)
        {
            top.joined.push(action.id.clone());
            self.tx.put_run(&top)?;
        }
        Ok(Ok(action.id))
    }

    /// Refuses a call whose key belongs to `action`, which is a different call.
    fn conflict(
        &mut self,
        run: &RunRecord,
        mut action: ActionRecord,
        evaluation: &Evaluation,
    ) -> Result<Placed, Error> {
        let advice = match action.key_kind {
            KeyKind::Business => "only that very call may be sent under it",
            _ => "a resumed run must repeat its earlier calls, and other work needs a new run",
        };
        let why = format!(
            "its key belongs to a different call of {} (action {}, {}); {advice}",
            action.tool, action.id, action.state
        );
        // The receipt must describe the refused call and mask its secrets, so this copy of the action
        // takes on that call's details. The copy is not stored.
        action.tool.clone_from(&evaluation.stored.tool);
        action.digest.clone_from(&evaluation.digest);
        action.secret.clone_from(&evaluation.tool.secret);
        action.masks.clone_from(&evaluation.tool.masks);
        let details = Details {
            call: Some(&evaluation.stored),
            run: Some(&run.name),
            ..Details::by(&run.principal.name, why.clone())
        };
        self.receipt("conflict", &action, details)?;
        Ok(Err(Stopped::new(StoppedKind::Conflict, &action.id, why)))
    }

    /// Creates an action and applies the verdict to it. Returns its id, also if it was denied. Without
    /// an `id`, it gets a random one.
    pub(super) fn create(
        &mut self,
        run: &RunRecord,
        id: Option<String>,
        (key_kind, key): (KeyKind, String),
        parent: Option<String>,
        Submission { evaluation, sent, .. }: &Submission,
    ) -> Result<String, Error> {
        let id = match id {
            Some(id) => id,
            None => self.tx.random()?.chars().take(ID_DIGITS).collect(),
        };
        let mut action = ActionRecord {
            id,
            tenant: run.tenant.clone(),
            state: State::Ready,
            key,
            key_kind,
            key_arguments_hash: evaluation.key_arguments_hash.clone(),
            scope: run.scope.clone(),
            run: run.name.clone(),
            family: run.family.clone(),
            requester: run.principal.name.clone(),
            agent: run.agent.clone(),
            parent,
            tool: evaluation.stored.tool.clone(),
            digest: evaluation.digest.clone(),
            content_hash: evaluation.content_hash.clone(),
            exact_hash: evaluation.exact_hash.clone(),
            reads: evaluation.tool.reads,
            incidental: evaluation.is_incidental,
            secret: evaluation.tool.secret.clone(),
            masks: evaluation.tool.masks.clone(),
            approver_role: evaluation.tool.approver.clone(),
            approvals: evaluation.tool.approvals,
            project: evaluation.settings.project.clone(),
            malformed: evaluation.malformed,
            submitted: self.now,
            serial: Some(SERIAL.fetch_add(1, Relaxed)),
            expire_after: evaluation.settings.expire_after,
            ..ActionRecord::default()
        };
        self.tx.put_action(&action)?;
        self.tx.put_payload(&action.id, Part::Call, Some(&evaluation.stored.encode()?))?;
        let continues_batch = std::mem::replace(&mut self.has_created, true);
        let sent = Sent { parent: action.parent.clone(), continues_batch, ..sent.clone() };
        let details = Details {
            call: Some(&evaluation.stored),
            note: Some(Note::Sent(Box::new(sent))),
            ..Details::by(&run.principal.name, "")
        };
        self.receipt("requested", &action, details)?;

        // If the run or the parent action is over, this ends the action before it is counted against
        // a limit or put before a person.
        self.refresh(&mut action)?;
        if action.state != State::Ready {
            return Ok(action.id);
        }
        let one_call = Usage { calls: 1, ..Usage::default() };
        let refusal =
            match (self.forbidden(run, evaluation)?, self.rejection(&action, &run.family)?) {
                (Some(why), _) => Some((State::Denied, why)),
                (_, Some(why)) => Some((State::Rejected, why)),
                _ if action.incidental => None,
                _ => match self.charge(&run.name, one_call)? {
                    Some(over) => self
                        .unless_observed(&mut action, evaluation, over.why)?
                        .map(|why| (State::Denied, why)),
                    None => None,
                },
            };
        if let Some((state, why)) = refusal {
            return self.refuse_and_count(&mut action, evaluation, state, why).map(|()| action.id);
        }
        self.apply_verdict(run, &mut action, evaluation, true)?;
        if action.state == State::Ready {
            self.tx.put_action(&action)?;
        }
        Ok(action.id)
    }
}

/// Whether another client runs this write under a lease. Until that lease ends, nobody can tell a client that
/// has crashed, and now sends its call again, from a second one that wants a second effect. So the call must
/// neither join the action nor become a new one.
fn is_with_another_client(action: &ActionRecord, evaluation: &Evaluation) -> bool {
    let held = action.claim.as_ref().and_then(|claim| claim.lease.as_ref());
    let Some((held, wanted)) = held.zip(evaluation.lease.as_ref()) else { return false };
    let is_same_client = held.client.is_some() && held.client == wanted.client;
    action.state == State::Committing && !action.undelivered && !is_same_client
}

fn key_of_step(run: &RunRecord, step: &str) -> String {
    format!("{}-{step}", run.nonce)
}
