//! Goes through the receipts in order, and keeps the scratch journal's runs in step with them.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::findings::Replayed;
use super::followed::Followed;
use super::recording::{Event, MARKER, Recording, Window};
use crate::gateway::api::{Barrier, Cause, Error};
use crate::gateway::driver::Gateway;
use crate::gateway::guards::Context;
use crate::gateway::guards::provenance::{ProvenanceGuard, labels, words};
use crate::gateway::journal::notes::{Note, Output, Setting};
use crate::gateway::journal::receipt_row::Header;
use crate::gateway::journal::scratch::Scratch;
use crate::gateway::journal::tables::{RunValue, Text};
use crate::gateway::journal::{RunRecord, Transaction};
use crate::gateway::lifecycle::Lifecycle;
use crate::harness::Call;
use crate::support::labels::UNTRUSTED;
use crate::toolkit::json;

/// The families that the record has labelled `untrusted`, whatever the new rules make of their calls.
pub(super) const WAS_UNTRUSTED: RunValue<Text> = RunValue::new("was untrusted");
/// The families in which the record lacks a part of what the person said.
pub(super) const HAS_MASKED_WORDS: RunValue<Text> = RunValue::new("has masked words");
/// The families in which the record lacks the facts that say which account a call drew on.
pub(super) const HAS_LOST_FACTS: RunValue<Text> = RunValue::new("has lost facts");

impl Recording {
    /// Decides the calls again, and passes each one in the window to `report` once it has ended.
    ///
    /// `gateways` has the rules for each setting's id. Their own journals are not used, and no tool runs.
    pub fn replay<E: From<Error>>(
        &self,
        window: &Window,
        gateways: &BTreeMap<String, Gateway>,
        mut report: impl FnMut(Replayed) -> Result<(), E>,
    ) -> Result<(), E> {
        let tenant = window.tenant.as_deref().unwrap_or_default();
        window.run.iter().try_for_each(|run| self.check_run(tenant, run))?;
        let mut player = Player::new(self, window, gateways);
        self.for_each_event(|event| {
            player.play(event)?;
            player.ended.drain(..).try_for_each(&mut report)
        })?;
        player.finish()?;
        player.ended.drain(..).try_for_each(report)
    }
}

pub(super) struct Player<'a> {
    pub recording: &'a Recording,
    pub window: &'a Window,
    pub gateways: HashMap<&'a str, Gateway>,
    pub scratch: Scratch,
    /// The calls that have not ended, by their ids.
    pub followed: HashMap<String, Box<Followed>>,
    /// The ids of the batch whose requests and first verdicts are being read. A lone call is a batch too.
    pub open_batch: VecDeque<String>,
    /// The rest of each batch that has a call to try, behind the id of the call that must end first.
    pub batches_behind: HashMap<String, VecDeque<String>>,
    /// The time at which the record starts, if earlier receipts are in an archive.
    pub archived_until: Option<u64>,
    /// For each tenant, the time of its latest call whose spending is missing from the scratch journal.
    pub last_gaps: HashMap<String, u64>,
    /// The calls that are ready to be reported.
    pub ended: Vec<Replayed>,
}

impl<'a> Player<'a> {
    fn new(
        recording: &'a Recording,
        window: &'a Window,
        gateways: &'a BTreeMap<String, Gateway>,
    ) -> Self {
        // The record says which actions expired, so none may expire on the scratch journal.
        let forever = std::time::Duration::from_secs(1 << 40);
        let lasting = |(id, it): (&'a String, &Gateway)| (id.as_str(), it.clone().expire(forever));
        Self {
            recording,
            window,
            gateways: gateways.iter().map(lasting).collect(),
            scratch: Scratch::default(),
            followed: HashMap::new(),
            open_batch: VecDeque::new(),
            batches_behind: HashMap::new(),
            archived_until: None,
            last_gaps: HashMap::new(),
            ended: Vec::new(),
        }
    }

    fn play(&mut self, event: &Event) -> Result<(), Error> {
        if !self.belongs_to_the_open_batch(event) {
            self.close_batch()?;
        }
        if self.scratch.now == 0 && event.header.seq > 1 {
            self.archived_until = Some(event.header.at);
        }
        self.scratch.now = event.header.at;
        self.scratch.set_tenant(&event.header.tenant);
        match &event.header.action {
            Some(id) if event.header.event == "requested" => self.request(id, event),
            Some(id) => self.follow(id, event),
            None => self.follow_run(event),
        }
    }

    /// Reports the calls that were still waiting or running when the record ends.
    fn finish(&mut self) -> Result<(), Error> {
        self.close_batch()?;
        let mut open: Vec<_> = self.followed.drain().map(|(_, call)| call).collect();
        open.sort_by_key(|call| call.seq);
        for mut call in open {
            self.scratch.set_tenant(&call.found.tenant);
            self.try_once(&mut call)?;
            self.report(*call)?;
        }
        Ok(())
    }

    /// The state machine, in the tenant of the receipt or the call that is being played.
    pub fn lifecycle(&mut self) -> Lifecycle<'_> {
        let tenant = self.scratch.tenant().to_owned();
        Lifecycle::new(&mut self.scratch, "").for_tenant(&tenant)
    }

    pub fn as_provenance_guard<T>(
        &mut self,
        run: &str,
        step: impl FnOnce(&mut Context) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.lifecycle().as_guard(&ProvenanceGuard, run, step)
    }

    fn follow_run(&mut self, Event { header, body, .. }: &Event) -> Result<(), Error> {
        if let Some(Note::Run(recorded)) = &body.note {
            return self.open_or_change(RunRecord::clone(recorded), header);
        }
        let Some(RunRecord { name: run, family, .. }) = self.scratch.run(&header.run)? else {
            return Ok(());
        };
        if header.event == "labelled" && body.reason.split(',').next() == Some(UNTRUSTED) {
            WAS_UNTRUSTED.of(&family).set(&mut self.scratch, &Text::default())?;
        }
        if matches!(&body.note, Some(Note::Said(text)) if text.contains(MARKER)) {
            HAS_MASKED_WORDS.of(&family).set(&mut self.scratch, &Text::default())?;
        }
        match (header.event.as_str(), &body.note) {
            (_, Some(Note::Said(text))) => {
                self.as_provenance_guard(&run, |it| words::add(it, text, &[]))
            }
            (_, Some(Note::Label(label))) => {
                self.as_provenance_guard(&run, |it| labels::add(it, label, ""))
            }
            (_, Some(Note::Output(output))) => self.show_output(&run, output),
            ("heard", _) => self.lifecycle().person_spoke(&run),
            ("run_stopped", _) => self
                .lifecycle()
                .halt(&run, Cause::new(header.rule.as_deref().unwrap_or_default(), "")),
            _ => Ok(()),
        }
    }

    fn open_or_change(&mut self, mut run: RunRecord, header: &Header) -> Result<(), Error> {
        let earlier = self.scratch.run(&run.name)?;
        let has_its_history = match &run.parent {
            _ if header.event != "opened" => earlier.is_some(),
            Some(parent) => self.scratch.run(parent)?.is_some(),
            None => true,
        };
        if !has_its_history {
            return Ok(());
        }
        if let Some((old, new)) = self.settings_of(&header.policy) {
            // A limit that was the old policy's becomes the new one's. One that a program set stays.
            if run.limits.calls == old.max_calls {
                run.limits.calls = new.max_calls;
            }
            if run.deadline == old.timeout.map(|timeout| run.opened + timeout) {
                run.deadline = new.timeout.map(|timeout| run.opened + timeout);
            }
        }
        let (used, halted) = earlier.map(|it| (it.used, it.halted)).unwrap_or_default();
        self.scratch.put_run(&RunRecord {
            used,
            halted,
            // The record says when each call went on, so nothing may hold one here. It also says which
            // calls a cancel ended, and which action each call is part of.
            barrier: Barrier::PerAction,
            cancelled: false,
            parent_action: None,
            joined: Vec::new(),
            ..run
        })
    }

    /// A recorded setting with this policy, and the setting that takes its place.
    fn settings_of(&self, policy: &str) -> Option<(&Setting, &Setting)> {
        let mut recorded = self.recording.settings().iter().filter(|(_, it)| it.policy == policy);
        recorded
            .find_map(|(id, old)| Some((old, &self.gateways.get(id.as_str())?.shared().setting)))
    }

    fn show_output(&mut self, run: &str, output: &Output) -> Result<(), Error> {
        let Some(gateway) = self.gateways.get(output.setting.as_str()) else { return Ok(()) };
        let mut call = Call::parse(&output.tool, &output.args);
        if let Some(cwd) = &output.cwd {
            call = call.with_cwd(cwd);
        }
        let tool = gateway.labelled_tool_of(&call);
        let Some(mut showing) = gateway.showing(&call, &tool, None) else { return Ok(()) };
        showing.shown.is_replay = output.is_replay;
        showing.shown.data = output.data.iter().filter_map(|data| json::read(data).ok()).collect();
        showing.record(&mut self.lifecycle(), run)
    }
}
