//! Takes one call of the client through the gateway. Each request gets at most one reply.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use agent_boundary::gateway::{self, Action, Finding, Gateway, Principal, Run, State, StoppedKind};
use agent_boundary::harness::{Decision, Ruling, visible};
use agent_boundary::support::labels::TOOL_CHANGE_FACT;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::exchange::Exchange;
use super::failure::CallFailure;
use super::live_policy::Loaded;
use super::outline;
use super::relay::{Arrival, Relay};
use super::request::Request;
use super::settings::Team;
use super::shared_labels;
use crate::support::allow_lines;
use crate::support::output::{awaiting_approval, undecided};

/// How often the client is told that its call still waits for a person.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// What a replay says over HTTP, where the first reply may have arrived after all.
const REPLAYED: &str =
    "This call was not run again. What follows is the result of an equal one before it.";

/// One call, from its first request to its last reply.
struct GuardedCall {
    relay: Rc<Relay>,
    exchange: Exchange,
    /// Whether the call has been sent to the server.
    forwarded: Cell<bool>,
    /// Whether the next pass may try the short way, on which a read is decided and started in one transaction.
    may_be_quick: Cell<bool>,
    /// How many progress notifications the client has had for this call.
    progress_sent: Cell<u32>,
}

/// Handles a new call in a task of its own.
pub(super) fn start(relay: Rc<Relay>, request: Request) {
    relay.running.send_modify(|calls| *calls += 1);
    tokio::task::spawn_local(async move {
        let mut next = Some(request);
        while let Some(request) = next {
            next = handle(relay.clone(), request).await;
        }
        relay.running.send_modify(|calls| *calls -= 1);
    });
}

/// Returns the equal call with which the client started over, if that is how this one ended.
async fn handle(relay: Rc<Relay>, request: Request) -> Option<Request> {
    let request = Rc::new(request);
    let guarded = GuardedCall {
        exchange: Exchange::new(relay.clone(), request.clone()),
        relay,
        forwarded: false.into(),
        may_be_quick: true.into(),
        progress_sent: 0.into(),
    };
    let until = Instant::now() + guarded.relay.policy.settings.wait;
    loop {
        match guarded.run(&request, until).await {
            Ok(Ended::Outdated | Ended::MustWait) => {}
            Ok(Ended::Answered) => break,
            Err(refusal) => {
                guarded.exchange.answer(|request| request.refusal(refusal)).await;
                break;
            }
        }
    }
    guarded.exchange.successor.take()
}

/// How one pass of a call through the gateway ended, if it was not refused.
enum Ended {
    Answered,
    /// The policy changed, or the client left, while the call waited. The call must be submitted again
    /// under the new conditions. It then joins the action that it already has.
    Outdated,
    /// A read could not start at once. It must be submitted, so that it has an action while it waits.
    MustWait,
}

impl GuardedCall {
    /// Submits the call, waits up to `until` for any approval, runs it and replies. `Err` is the text of a
    /// refusal, which the caller must send.
    async fn run(&self, request: &Rc<Request>, until: Instant) -> Result<Ended, String> {
        let (settings, tool) = (&self.relay.policy.settings, request.call.name());
        // Whether this is a repeat of an equal write depends on whether that one's reply has arrived.
        let is_settled =
            |writes: &Vec<Rc<Request>>| !writes.iter().any(|write| write.is_same_call(request));
        let _ = self.relay.in_transit.subscribe().wait_for(is_settled).await;
        let lock = self.relay.submit_lock.lock().await;
        if self.relay.policy.needs_listing(request.call.name()) {
            self.relay.list_tools(&request.message).await;
        }
        let current = self.relay.policy.current().await.map_err(|failure| undecided(&failure))?;
        let had_left = *self.relay.client_has_left.borrow();
        let wait =
            if had_left { Duration::ZERO } else { until.saturating_duration_since(Instant::now()) };
        let Loaded { policy, gateway, .. } = &current;
        if let Some(key) = policy.key_that_needs_own_run(tool).filter(|_| settings.is_shared()) {
            return Err(format!(
                "Not run: the policy has `{key}` for this tool, so its calls need a run of their own. Ask the user to add \
                 ?run=NAME to the server's address, with a name for this conversation."
            ));
        }
        let mut run = current.run.clone().waiting(wait);
        // A team's server cannot see the notes of a hook, and must not take a client's word for another's run.
        if settings.team.is_none() {
            run = shared_labels::in_conversation(run, policy, &request.message);
        }
        let principal = settings.principal.clone();
        let is_write = !policy.only_reads(request.call.name());
        if settings.dry_run && is_write {
            let ruling =
                policy.decide(request.call.clone().with_fact("principal", json!(principal)));
            return Err(dry_run(&run, request, &ruling).await);
        }
        // Claude Code gives its hook this same id. So if the user already said yes to the hook's question,
        // the gateway does not ask again.
        let call_id =
            request.message.pointer("/params/_meta/claudecode~1toolUseId").and_then(Value::as_str);
        let schema = self.relay.policy.schema_of(request.call.name());
        let change = self
            .relay
            .policy
            .change_of(tool, policy)
            .await
            .map_err(|failure| undecided(&failure))?;
        let call = change
            .iter()
            .fold(request.call.clone(), |call, it| call.with_fact(TOOL_CHANGE_FACT, it.fact()));
        let mut sent = gateway::Request::new(call).minted();
        // Whoever said yes to a hook has not seen a change of the tool.
        if change.is_none() && settings.team.is_none() {
            sent = sent.relayed(call_id);
        }
        // Equal calls of unrelated clients are no loop.
        if settings.is_shared() {
            sent = sent.may_repeat();
        }
        let sent = sent.schema(schema);
        // A call that a rule asks about is always submitted, since that is where a yes at the hook is carried over.
        let is_quick = self.may_be_quick.take()
            && !is_write
            && !self.relay.is_cancelled(&request.key)
            && !run.rules_would_ask(&sent);
        let forward = async |action: Action| {
            self.forwarded.set(true);
            // Under a policy that only observes, nobody has been asked. If storing fails, the next call asks again.
            if let Some(change) = change.as_ref().filter(|_| !policy.only_observes()) {
                let _ = self.relay.policy.pins.accept(change, action.id()).await;
            }
            self.exchange.forward(action, request.clone(), is_write).await
        };
        let (action, outcome) = if is_quick {
            drop(lock);
            let outcome = run.clone().waiting(Duration::ZERO).run_async(sent, forward).await;
            let stopped = outcome.as_ref().err();
            if stopped.is_some_and(|it| it.waits()) && !self.forwarded.get() {
                return Ok(Ended::MustWait);
            }
            (stopped.and_then(|it| it.action()).unwrap_or_default().to_owned(), outcome)
        } else {
            let tickets = run.submit(0, [sent]).await;
            let ticket = tickets.map_err(|error| undecided(&error))?.pop().ok_or("Not run.")?;
            drop(lock);
            let action = ticket.id().unwrap_or_default().to_owned();
            let outcome = tokio::select! {
                biased;
                () = self.report_progress_until_cancelled(request) => {
                    let _ = gateway.cancel_action(&action, &principal).await;
                    return Err("Not run: the client cancelled it.".into());
                }
                () = self.outdated(&current, had_left) => return Ok(Ended::Outdated),
                outcome = ticket.run_async(forward) => outcome,
            };
            (action, outcome)
        };
        let unsent = self.exchange.unsent.take();
        if unsent.is_some() && is_write {
            record_absence(gateway, &action, policy.has_key(tool)).await;
        }
        let (line, notice, is_replay) = match outcome {
            _ if let Some(line) = unsent => (line, None, false),
            Ok(Ok(output)) => {
                let may_be_meant_anew = output.replayed && settings.team.is_some();
                let notice = output.notice().or(may_be_meant_anew.then(|| REPLAYED.into()));
                (output.value, notice, output.replayed)
            }
            Ok(Err(CallFailure::Error { line: Some(line), .. })) => (line, None, false),
            // The client has had all the replies that there are, so an equal call after this is a new one.
            Ok(Err(failure)) => {
                let _ = run.delivered(&action).await;
                return Err(failure.to_string());
            }
            Err(stopped) => {
                // Nobody waits for this action any more, so it must stop holding the run's other writes.
                if matches!(stopped.kind(), StoppedKind::Pending | StoppedKind::Held) {
                    let _ = run.withdraw(&action).await;
                }
                // The refusal tells the client how this action ended, so an equal call after it is a new one.
                if matches!(stopped.kind(), StoppedKind::NoResult | StoppedKind::Errored) {
                    let _ = run.delivered(&action).await;
                }
                let is_liftable =
                    matches!(stopped.kind(), StoppedKind::Pending | StoppedKind::Denied);
                let allow_line = stopped
                    .rule()
                    .filter(|_| is_liftable && settings.team.is_none())
                    .and_then(|rule| {
                        let call = request.call.clone().with_fact("principal", json!(principal));
                        allow_lines::for_call(policy, (&call, rule), &self.relay.policy.global)
                    });
                let refusal = format!("{stopped} {}", allow_lines::for_the_model(allow_line));
                return Err(match (stopped.kind(), &settings.team) {
                    (StoppedKind::Pending, Some(Team { inbox, .. })) => {
                        format!(
                            "{refusal}Tell the user that <{inbox}?call={action}> is where it can be answered."
                        )
                    }
                    (StoppedKind::Pending, None) => {
                        awaiting_approval(refusal.trim_end(), &action, run.tenant())
                    }
                    _ => refusal.trim_end().into(),
                });
            }
        };
        let reply = |request: &Request| self.reply(request, line, notice, is_replay);
        // Keep new calls out until the write is marked as delivered. Otherwise an equal write, sent the moment
        // that this reply arrives, would be taken for a retry and get this result replayed.
        let lock = if is_write { Some(self.relay.submit_lock.lock().await) } else { None };
        match self.exchange.answer(reply).await.filter(|_| is_write) {
            None => {}
            Some(Arrival::Likely(arrival)) => {
                self.relay.in_transit.send_modify(|writes| writes.push(request.clone()));
                drop(lock);
                // A client that closes each connection at once looks like one that is cut off. So a replay that was
                // sent counts as delivered, or that client could never make the same write again.
                if arrival.await.is_some_and(|has_arrived| has_arrived || is_replay) {
                    let _ = run.delivered(&action).await;
                }
                self.relay
                    .in_transit
                    .send_modify(|writes| writes.retain(|it| !Rc::ptr_eq(it, request)));
            }
            Some(Arrival::Certain) => _ = run.delivered(&action).await,
        }
        Ok(Ended::Answered)
    }

    /// Completes if the policy is edited or the client leaves, before the call is sent to the server.
    ///
    /// This future needs no waker. A biased `select!` polls it before each poll of the ticket, so a waiting
    /// call never proceeds under a policy that has since been edited.
    async fn outdated(&self, current: &Loaded, had_left: bool) {
        let relay = &self.relay;
        let changed =
            || *relay.client_has_left.borrow() != had_left || relay.policy.is_outdated(current);
        poll_fn(
            |_| if !self.forwarded.get() && changed() { Poll::Ready(()) } else { Poll::Pending },
        )
        .await
    }

    /// The line to send to the client. It is the server's own line, byte for byte, unless the result must be
    /// shortened, needs a notice, or is a replay and so needs this request's id.
    fn reply(
        &self,
        request: &Request,
        line: String,
        notice: Option<String>,
        is_replay: bool,
    ) -> String {
        let changed = is_replay || notice.is_some();
        let parsed = (changed || self.relay.policy.settings.max_result.is_some())
            .then(|| outline::parse(&line).ok());
        let Some(mut reply) = parsed.flatten() else { return line };
        reply.extend(request.message.get("id").map(|id| ("id".into(), id.clone())));
        let mut cut = false;
        if let Some(result) = reply.get_mut("result") {
            let arguments = request.call.args().as_object().into_iter().flatten();
            let query: Vec<_> = arguments.filter_map(|(_, value)| value.as_str()).collect();
            cut = self.relay.limit_result(result, &query.join(" "), &line);
            if let Some((content, notice)) =
                result.get_mut("content").and_then(Value::as_array_mut).zip(notice)
            {
                content.insert(0, json!({"type": "text", "text": notice}));
            }
        }
        if changed || cut { Value::from(reply).to_string() } else { line }
    }

    /// Sends progress notifications while the call waits, so that the client does not time out.
    /// Returns only if the client cancels the call before it is sent to the server.
    async fn report_progress_until_cancelled(&self, request: &Request) {
        while timeout(PROGRESS_EVERY, self.relay.cancelled(&request.key)).await.is_err()
            && !self.forwarded.get()
        {
            let progress_sent = self.progress_sent.replace(self.progress_sent.get() + 1) + 1;
            if let Some(token) = request.message.pointer("/params/_meta/progressToken") {
                // MCP requires progress to increase. Ours stays tiny, so that the server's own can follow it.
                let message = match &self.relay.policy.settings.team {
                    Some(Team { inbox, .. }) => format!("Waiting for a person: {inbox}"),
                    None => format!(
                        "Waiting for a person: {} pending",
                        self.relay.policy.global.harness()
                    ),
                };
                let params = json!({"progressToken": token, "progress": f64::from(progress_sent) / 1e6, "message": message});
                self.relay.send_to_client(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}).to_string()).await;
            }
        }
        if self.forwarded.get() {
            std::future::pending().await
        }
    }
}

/// What the client is told of a write under `--dry-run`. `ruling` is what the rules alone say of it.
async fn dry_run(run: &Run, request: &Request, ruling: &Ruling) -> String {
    let stopped = run.rehearse(gateway::Request::new(request.call.clone())).await.err();
    let would = match stopped.as_ref().map(gateway::Stopped::kind) {
        None => "run",
        Some(StoppedKind::Pending) => "ask a person about",
        Some(StoppedKind::Held | StoppedKind::Running) => "hold",
        Some(StoppedKind::NoResult | StoppedKind::Errored) => "replay the earlier result of",
        Some(StoppedKind::Unavailable) => "be unable to decide",
        Some(_) => "deny",
    };
    let mut text = format!("Dry run, nothing changed. Would {would}: {ruling}");
    // The ruling has the rules' own reasons. Add the gateway's if it is not among them.
    if let Some(stopped) = stopped
        && ruling.decision() != Decision::Deny
        && ruling.objections().iter().all(|objection| Some(objection.rule()) != stopped.rule())
    {
        let rule = stopped.rule().map(|rule| format!("{rule}: ")).unwrap_or_default();
        text += &format!("\n  {rule}{}", visible(stopped.reason()));
    }
    text
}

/// Frees the business key of a write that never reached the server, and settles it if its tool takes every error for an
/// unknown outcome. Otherwise a server that was down for a moment would leave a person an order to resolve for each call.
async fn record_absence(gateway: &Gateway, action: &str, has_key: bool) {
    if let Ok(entry) = gateway.find(action).await
        && (has_key || entry.state() == State::Unknown)
    {
        let proxy =
            entry.approver_role().into_iter().fold(Principal::new("harness"), Principal::role);
        let _ = gateway.resolve(&entry, proxy.because("it was not sent"), Finding::Absent).await;
    }
}
