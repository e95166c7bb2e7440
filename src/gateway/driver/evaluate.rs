//! The work before a transaction: running the rules on a call, and computing its hashes and its key.

use std::sync::Arc;

use serde_json::{Value, json};

use super::results::{mask_objections, masked_arguments};
use super::{Gateway, noting};
use crate::gateway::api::{
    Cause, Key, Principal, Request, ResultRules, Tool, check_name, digest, pointer,
};
use crate::gateway::guards;
use crate::gateway::journal::notes::Sent;
use crate::gateway::journal::{AskTopic, Objects, StoredCall};
use crate::gateway::lifecycle::{Evaluation, MASK, Submission};
use crate::harness::boundary::About;
use crate::harness::{Call, Decision, Objection};
use crate::support::masking::Secrets;

impl Gateway {
    /// The description of the tool that this call is for.
    pub(crate) fn tool_of(&self, call: &Call) -> Tool {
        match self.settings.tools.get(call.name()) {
            Some(tool) => tool.clone(),
            None => (self.settings.other_tools)(call),
        }
    }

    /// The rules for this call's output, if its tool has masks.
    #[doc(hidden)]
    pub fn masks_of(&self, call: &Call) -> Option<ResultRules> {
        Some(ResultRules::of(&self.tool_of(call), call.args()))
            .filter(|rules| !rules.masks.is_empty())
    }

    /// The tool's description with what the request adds to it for this one call.
    pub(super) fn tool_for(&self, call: &Call, request: &Request) -> Tool {
        let mut tool = self.labelled_tool_of(call);
        tool.reads |= request.is_incidental;
        tool.fenced |= request.fenced;
        tool.timeout = tool.timeout.into_iter().chain(request.timeout).min();
        tool.guard_settings.add_all(&request.guard_settings);
        tool
    }

    /// A call's arguments, with the secret ones masked and the tool's masks applied.
    pub(crate) fn masked(&self, call: &Call) -> Value {
        let args = self.for_each_secret(call, &mut |value| *value = MASK.into());
        masked_arguments(args, &self.tool_of(call).masks)
    }

    /// The text with a mask wherever it quotes one of the call's secret arguments.
    pub(super) fn without_secrets_of(&self, call: &Call, text: &str) -> String {
        let mut secrets = Secrets::default();
        self.for_each_secret(call, &mut |value| secrets.add_argument(value));
        secrets.hide_in(text, MASK)
    }

    /// The text of each secret argument, so that a report can mask it wherever it is quoted.
    #[cfg(feature = "proof")]
    pub(crate) fn secrets_in(&self, call: &Call) -> Vec<String> {
        let mut found = Vec::new();
        self.for_each_secret(call, &mut |value| {
            found.push(value.as_str().map_or_else(|| value.to_string(), Into::into))
        });
        found
    }

    /// Returns a copy of the arguments, after calling `change` on each secret one.
    fn for_each_secret(&self, call: &Call, change: &mut impl FnMut(&mut Value)) -> Value {
        let mut args = call.args().clone();
        for secret in &self.tool_of(call).secret {
            pointer::for_each_mut(&mut args, secret, change);
        }
        args
    }

    /// Runs the rules on `call`, which is the request's own call or the one that is stored for it.
    pub(in crate::gateway) fn evaluate(
        &self,
        call: Call,
        request: &Request,
        scope: &str,
        principal: &Principal,
    ) -> Evaluation {
        let tool = self.tool_for(&call, request);
        let ruling = self.settings.boundary.evaluate(call.with_fact("principal", json!(principal)));
        let (call, objections, observed) = (ruling.call, ruling.objections, ruling.observed);
        let stored = match StoredCall::of(&call) {
            Ok(stored) => stored,
            Err(flaw) => {
                return self.evaluate(
                    Call::malformed(call.name(), &flaw),
                    request,
                    scope,
                    principal,
                );
            }
        };
        // What the hashes compare, if that is not simply the arguments. Unreadable arguments are
        // stored as `{}`, so their flaw is hashed instead. Otherwise they would pass for a valid call
        // that has no arguments.
        let replacement = match &call.intent.flaw {
            Some(flaw) => Some(Value::from(flaw.as_str()).to_string()),
            None if tool.ignore.is_empty() => None,
            None => digest::canonical(&without(call.args(), &tool.ignore)).ok(),
        };
        let compared = replacement.as_ref().unwrap_or(&stored.args);
        let with_decision = |decision| objections.iter().filter(move |o| o.decision() == decision);
        let exact_hash = stored.exact_hash();
        let mut evaluation = Evaluation {
            deny: with_decision(Decision::Deny).next().map(Cause::from),
            asks: with_decision(Decision::Ask).map(Cause::from).collect(),
            first_ask_is_exact: with_decision(Decision::Ask).next().is_some_and(|ask| ask.leads),
            topics: with_decision(Decision::Ask).flat_map(topics_of).collect(),
            observed: observed.iter().map(|it| (how_it_objects(it), Cause::from(it))).collect(),
            malformed: call.intent.flaw.is_some(),
            digest: digest::of_action(
                scope,
                &principal.name,
                call.name(),
                stored.cwd.as_deref(),
                compared,
            ),
            content_hash: digest::of_list(&[call.name().into()], compared),
            evaluated_hash: exact_hash.clone(),
            exact_hash,
            key_arguments_hash: None,
            host_call: None,
            facts: noting::facts_as_text(&request.call, &tool),
            schema: request.schema.clone(),
            lease: request.lease.clone(),
            has_no_turns: request.has_no_turns,
            is_incidental: request.is_incidental,
            settings: self.settings.shared.clone(),
            call,
            stored,
            tool,
        };
        if let Ok(Some(hash)) = key_from_arguments(&evaluation.call, &evaluation.tool) {
            evaluation.key_arguments_hash = Some(evaluation.for_guards().in_namespace(hash));
        }
        if evaluation.deny.is_none() {
            let call = evaluation.for_guards();
            let unreadable = guards::ALL.iter().filter_map(|it| it.check_arguments(&call).err());
            let (observed, enforced): (Vec<_>, _) =
                unreadable.partition(|why| self.only_observes(why));
            evaluation.observed.splice(..0, observed.into_iter().map(|why| (Objects::Deny, why)));
            evaluation.deny = enforced.into_iter().next();
        }
        mask_objections(&mut evaluation);
        evaluation
    }
}

impl Evaluation {
    /// Gives the call its key, and the note on how it was sent.
    pub(crate) fn with_key(self, request: &Request, turn: u64, position: usize) -> Submission {
        Submission { sent: noting::sent(request, &self), ..self.keyed(request, turn, position) }
    }

    /// Gives the call its key. A business key comes first, the request's before the tool's. Without
    /// one, it is the key that the request asked for, or else the call's turn and position.
    pub(crate) fn keyed(mut self, request: &Request, turn: u64, position: usize) -> Submission {
        let fallback = request.fallback_key.clone().unwrap_or(Key::Turn(turn, position));
        let business_key = match self.business_key(request) {
            Ok(_) if request.parent.is_some_and(|parent| parent >= position) => {
                Err("its parent must come earlier in the same batch".into())
            }
            other => other,
        };
        let (key, step) = match (business_key, fallback) {
            (Ok(Some(key)), Key::Step(step)) => (Key::Business(key), Some(step)),
            (Ok(Some(key)), _) => (Key::Business(key), None),
            (Ok(None), fallback) => (fallback, None),
            (Err(why), fallback) => {
                self.deny.get_or_insert(Cause::new("key", why));
                (fallback, None)
            }
        };
        let (parent, evaluation) = (request.parent, Arc::new(self));
        Submission { key, step, parent, sent: Sent::default(), evaluation }
    }

    /// The call's business key if it has one, or why the key that it should have cannot be made.
    fn business_key(&self, request: &Request) -> Result<Option<String>, String> {
        match (&request.business_key, &self.key_arguments_hash) {
            _ if self.malformed => Ok(None),
            (Some(key), _) => {
                check_name("a business key", key).map_err(|error| error.message)?;
                Ok(Some(key.clone()))
            }
            (None, Some(hash)) => Ok(Some(hash.clone())),
            // The tool has no key arguments, or one is missing. This tells which.
            (None, None) => key_from_arguments(&self.call, &self.tool),
        }
    }
}

fn how_it_objects(objection: &Objection) -> Objects {
    if objection.decision() == Decision::Deny { Objects::Deny } else { Objects::Ask }
}

/// What an ask is about. If its rule does not say, it is about the tool with any arguments.
fn topics_of(ask: &Objection) -> impl Iterator<Item = AskTopic> {
    let about = if ask.about.is_empty() { vec![About::Tool] } else { ask.about.clone() };
    about.into_iter().map(|about| AskTopic { rule: ask.rule().into(), about })
}

/// The business key that the tool's key arguments form, or `None` if the tool declares none.
pub(super) fn key_from_arguments(call: &Call, tool: &Tool) -> Result<Option<String>, String> {
    if tool.key.is_empty() {
        return Ok(None);
    }
    let mut parts = vec![Value::from(call.name())];
    for argument in &tool.key {
        let part = match call.args().pointer(argument).unwrap_or(&Value::Null) {
            value @ (Value::String(_) | Value::Number(_) | Value::Null) => {
                pointer::normalized(value)
            }
            other => Some(digest::canonical(other)?),
        };
        let name = pointer::shown(argument);
        let missing = || format!("argument `{name}` is missing, and says which action this is");
        parts.push(part.ok_or_else(missing)?.into());
    }
    // The key is a hash, because it is shown to people and passed on to other services, and its
    // arguments may be secret.
    Ok(Some(digest::of_list(&parts, "null")))
}

/// A copy of the arguments without those at the `ignored` pointers.
fn without(args: &Value, ignored: &[String]) -> Value {
    let mut args = args.clone();
    for (parent, name) in ignored.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
        let name = name.replace("~1", "/").replace("~0", "~");
        pointer::for_each_mut(&mut args, parent, &mut |parent| {
            parent.as_object_mut().map(|fields| fields.remove(&name));
        });
    }
    args
}
