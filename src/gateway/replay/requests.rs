//! Starts to follow a call: puts it together as it was sent, and submits a copy on the scratch journal.

use super::findings::{Answered, Decided, Replayed, Unjudged};
use super::followed::{Course, Followed};
use super::player::{HAS_LOST_FACTS, HAS_MASKED_WORDS, Player, WAS_UNTRUSTED};
use super::recording::Event;
use crate::gateway::api::Error;
use crate::gateway::guards::budgets::{longest_window, needs_facts};
use crate::gateway::guards::provenance::labels;
use crate::gateway::journal::Transaction;
use crate::gateway::journal::notes::{Gap, Note, Sent};
use crate::gateway::journal::receipt_row::{Body, Header};
use crate::gateway::journal::tables::Text;
use crate::harness::{Call, Decision};
use crate::support::labels::UNTRUSTED;
use crate::toolkit::json;

impl Player<'_> {
    /// Takes in the receipt `requested`.
    pub fn request(&mut self, id: &str, event: &Event) -> Result<(), Error> {
        let Event { header, body: Body { args, note, digest, .. }, is_erased, stored } = event;
        let sent = if let Some(Note::Sent(sent)) = note { Some(&**sent) } else { None };
        let Header { seq, at, .. } = *header;
        let as_sent = |args: &str| as_sent(header.tool.as_deref().unwrap_or_default(), args, sent);
        let mut call = Box::new(Followed {
            seq,
            course: Course::Requested,
            found: Replayed {
                action: id.into(),
                run: header.run.clone(),
                tenant: header.tenant.clone(),
                at,
                setting: sent.map(|sent| sent.setting.clone()),
                call: as_sent(args.as_deref().unwrap_or("{}")),
                was: Decided::ALLOWED,
                now: Err(if *is_erased { Unjudged::Erased } else { Unjudged::Version1 }),
                answer: Answered::None,
                follows_untrusted_text: false,
            },
            copy: None,
            repeats: None,
            lacks_words: false,
            lacks_spending: false,
            is_in_window: self.window.contains(header),
            is_tried: false,
        });
        if let Some(sent) = sent {
            let whole =
                stored.as_ref().map_or_else(|| call.found.call.clone(), |it| as_sent(&it.args));
            self.make_copy(&mut call, whole, sent, digest.as_deref().unwrap_or_default())?;
        }
        if matches!(
            call.found.now,
            Err(Unjudged::Erased | Unjudged::MissingHistory | Unjudged::Version1)
        ) {
            self.last_gaps.insert(header.tenant.clone(), at);
        }
        self.open_batch.push_back(id.into());
        self.followed.insert(id.into(), call);
        Ok(())
    }

    /// Submits the call, with its secrets, on the scratch journal. One that cannot be judged may still get
    /// a copy, because it counts for budgets and labels.
    fn make_copy(
        &mut self,
        call: &mut Followed,
        whole: Call,
        sent: &Sent,
        digest: &str,
    ) -> Result<(), Error> {
        let found = &mut call.found;
        let gateway = self.gateways.get(sent.setting.as_str()).cloned();
        let run = self.scratch.run(&found.run)?;
        found.now = match sent.gap {
            _ if gateway.is_none() => Err(Unjudged::NoGateway),
            Some(Gap::Sandbox) => Err(Unjudged::Sandbox),
            _ if run.is_none() => Err(Unjudged::MissingHistory),
            Some(Gap::Masked) => Err(Unjudged::Masked),
            Some(Gap::LargeFacts) => Err(Unjudged::LargeFacts),
            None => Ok(Decided::ALLOWED),
        };
        let (Some(gateway), Some(run), false) = (gateway, run, found.now == Err(Unjudged::Sandbox))
        else {
            return Ok(());
        };
        let (copy, placed) = self.submit(&found.action, &run, gateway, (whole, sent, digest))?;
        let settings = &copy.evaluation.settings.guards;
        found.follows_untrusted_text =
            WAS_UNTRUSTED.of(&run.family).get(&mut self.scratch)?.is_some()
                || self
                    .as_provenance_guard(&run.name, |it| labels::has(it, settings, UNTRUSTED))?;
        call.lacks_words = HAS_MASKED_WORDS.of(&run.family).get(&mut self.scratch)?.is_some();
        let guarded = copy.evaluation.for_guards();
        let lost_facts = HAS_LOST_FACTS.of(&run.family);
        if needs_facts(&guarded) && sent.gap.is_some() && sent.facts.is_none() {
            self.last_gaps.insert(found.tenant.clone(), found.at);
            lost_facts.set(&mut self.scratch, &Text::default())?;
        }
        let last_gap = self.last_gaps.get(&found.tenant).copied().max(self.archived_until);
        let reaches = |gap| longest_window(&guarded) > found.at.saturating_sub(gap);
        call.lacks_spending = last_gap.is_some_and(reaches)
            || needs_facts(&guarded) && lost_facts.get(&mut self.scratch)?.is_some();
        found.call.facts.clone_from(&copy.evaluation.call.facts);
        match (placed, &mut found.now) {
            (Ok(id), _) if id == found.action => call.copy = Some(copy),
            (Ok(other), _) => call.repeats = Some(other),
            (Err(stopped), Ok(now)) => now.raise(Decision::Deny, stopped.rule().unwrap_or("key")),
            (Err(_), Err(_)) => {}
        }
        self.look_at_copy(call)
    }
}

/// A call from its resolved arguments, and from the note on how it was sent.
fn as_sent(tool: &str, args: &str, sent: Option<&Sent>) -> Call {
    let Some(sent) = sent else { return Call::parse(tool, args) };
    if sent.malformed {
        return Call::malformed(tool, "its arguments could not be read");
    }
    let mut args = json::read(args).unwrap_or_default();
    for (pointer, text) in &sent.rewritten {
        if let Some(argument) = args.pointer_mut(pointer) {
            *argument = text.as_str().into();
        }
    }
    let mut call = Call::new(tool, args);
    call.facts = sent.facts.as_deref().map(facts_from).unwrap_or_default();
    match &sent.cwd {
        Some(cwd) => call.with_cwd(cwd),
        None => call,
    }
}

pub(super) fn facts_from(text: &str) -> serde_json::Map<String, serde_json::Value> {
    match json::read(text) {
        Ok(serde_json::Value::Object(facts)) => facts,
        _ => serde_json::Map::new(),
    }
}
