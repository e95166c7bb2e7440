//! Keeps an action's row, its places in the lists and its payloads in step.

use super::View;
use crate::gateway::api::Error;
use crate::gateway::journal::database::address::{Address, Kind, text_of};
use crate::gateway::journal::database::stored_action::{LONGEST_INLINE, Place, StoredAction};
use crate::gateway::journal::tenants::qualified;
use crate::gateway::journal::{ActionRecord, List, Part};

impl View<'_> {
    pub(super) fn stored_action(&mut self, id: &str) -> Result<&mut Option<StoredAction>, Error> {
        if !self.actions.contains_key(id) {
            let row = self.draft.read(Kind::Action.at(id))?;
            let mut action = row.map(|row| StoredAction::decode(&row)).transpose()?;
            action.iter_mut().for_each(|action| self.expect_what_belongs_to(action));
            self.actions.insert(id.into(), action);
        }
        Ok(self.actions.entry(id.into()).or_default())
    }

    /// Loads these actions from a distant store in one round trip. All that belongs to them then
    /// comes in one more.
    pub(super) fn fetch_together(&mut self, ids: &[String]) {
        if self.draft.store.is_distant() {
            ids.iter().for_each(|id| self.draft.expect(|| Kind::Action.at(id)));
            // An action that cannot be read gives its error when the step gets to it.
            let _ = ids.iter().try_for_each(|id| self.stored_action(id).map(drop));
        }
    }

    fn expect_what_belongs_to(&mut self, action: &mut StoredAction) {
        let ActionRecord { id, tenant, run, parent, edited, .. } = &action.record;
        self.draft.expect(|| Kind::Run.at(&qualified(tenant, run)));
        parent.iter().for_each(|parent| self.draft.expect(|| Kind::Action.at(parent)));
        let (id, part) = (id.clone(), if *edited { Part::Edit } else { Part::Call });
        match action.place(part) {
            Place::Apart => self.draft.expect(|| payload_at(&id, part)),
            Place::SharedAfter(_) => self.draft.expect(|| Kind::Arguments.at(&id)),
            Place::Absent | Place::Inline(_) => {}
        }
    }

    /// Stores an action's record, or with `None` removes its row.
    pub(super) fn replace_record(
        &mut self,
        id: &str,
        new: Option<&ActionRecord>,
    ) -> Result<(), Error> {
        let stored = self.stored_action(id)?;
        let old = match (stored.as_mut(), new) {
            (Some(stored), Some(new)) => Some(std::mem::replace(&mut stored.record, new.clone())),
            _ => std::mem::replace(stored, new.cloned().map(StoredAction::new)).map(|it| it.record),
        };
        self.changed_actions.insert(id.into());

        let lists = |action| Vec::from_iter(Option::into_iter(action).flat_map(List::all_of));
        let (before, after) = (lists(old.as_ref()), lists(new));
        let member = |list: &List, action: &ActionRecord| {
            Kind::Member.under(&list.name(&action.tenant), &list.entry_of(action))
        };
        // An entry is removed as the old record made it, since a lease's entry changes with the record.
        for (list, old) in
            before.iter().filter(|list| !after.contains(list)).zip(old.iter().cycle())
        {
            self.draft.write(member(list, old), None)?;
        }
        for (list, new) in
            after.iter().filter(|list| !before.contains(list)).zip(new.iter().cycle())
        {
            self.draft.write(member(list, new), Some(Vec::new()))?;
        }
        Ok(())
    }

    fn place(&mut self, id: &str, part: Part) -> Result<Option<&mut Place>, Error> {
        Ok(self.stored_action(id)?.as_mut().map(|action| action.place(part)))
    }

    pub(super) fn read_payload(&mut self, id: &str, part: Part) -> Result<Option<String>, Error> {
        match self.place(id, part)?.cloned() {
            None | Some(Place::Absent) => Ok(None),
            Some(Place::Inline(text)) => Ok(Some(text)),
            Some(Place::Apart) => self.draft.text(payload_at(id, part)),
            Some(Place::SharedAfter(line)) => {
                let arguments = self.draft.read(Kind::Arguments.at(id))?;
                arguments.map(|arguments| Ok(line + text_of(&arguments)?)).transpose()
            }
        }
    }

    pub(super) fn write_payload(
        &mut self,
        id: &str,
        part: Part,
        text: Option<&str>,
    ) -> Result<(), Error> {
        let new = match text {
            None => Place::Absent,
            Some(text) if text.len() <= LONGEST_INLINE && !text.contains('\0') => {
                Place::Inline(text.into())
            }
            Some(_) => Place::Apart,
        };
        let missing = || Error::damaged(format!("a payload has no action {id}"));
        let old = std::mem::replace(self.place(id, part)?.ok_or_else(missing)?, new.clone());
        self.changed_actions.insert(id.into());
        match (old, new) {
            (_, Place::Apart) => self.draft.write(payload_at(id, part), text.map(Into::into)),
            (Place::Apart, _) => self.draft.write(payload_at(id, part), None),
            _ => Ok(()),
        }
    }

    /// If this step is about to store a long call with these very arguments, it lets the call refer to
    /// the receipt's copy instead. Returns whether it did.
    pub(super) fn share_arguments(&mut self, id: &str, arguments: &str) -> Result<bool, Error> {
        let first_line = |call: &[u8]| {
            let line = call.strip_suffix(arguments.as_bytes()).filter(|line| line.ends_with(b"\n"));
            line.and_then(|line| String::from_utf8(line.into()).ok())
        };
        let call =
            self.draft.take_write_if(&payload_at(id, Part::Call), |it| first_line(it).is_some());
        let Some((line, place)) =
            call.and_then(|it| first_line(&it)).zip(self.place(id, Part::Call)?)
        else {
            return Ok(false);
        };
        *place = Place::SharedAfter(line);
        Ok(true)
    }

    /// Removes a receipt's arguments. An action that still refers to them gets them as its own.
    pub(super) fn release_arguments(&mut self, id: &str, arguments: &str) -> Result<(), Error> {
        if let Some(Place::SharedAfter(line)) = self.place(id, Part::Call)?.cloned() {
            self.write_payload(id, Part::Call, Some(&(line + arguments)))?;
        }
        self.draft.write(Kind::Arguments.at(id), None)
    }
}

fn payload_at(id: &str, part: Part) -> Address {
    let name = match part {
        Part::Call => "call",
        Part::Edit => "edit",
        Part::Result => "result",
    };
    Kind::Payload.under(id, name)
}
