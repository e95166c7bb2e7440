//! The part of the migration to version 2 that SQL cannot do: putting the open actions into their lists.

use super::store::{Connection, columns};
use crate::gateway::api::Error;
use crate::gateway::journal::{ActionRecord, List};

/// A row of the table `lists`: the list's name, and the action's entry.
pub(in crate::gateway::journal) type Member = [String; 2];

/// The rows that the open actions of a version 1 journal need. Finished actions are not even read.
pub(in crate::gateway::journal) fn members(db: &mut dyn Connection) -> Result<Vec<Member>, Error> {
    let mut members = Vec::new();
    for row in
        db.query("SELECT state, record FROM agent_boundary.actions WHERE is_open = 1", &[])?
    {
        let [state, record] = columns(row)?.map(|cell| cell.text().map(Option::unwrap_or_default));
        let state = serde_json::from_value(state?.into()).map_err(Error::damaged)?;
        let action = ActionRecord::decode(state, &record?)?;
        let member = |list: List| [list.name(""), list.entry_of(&action)];
        members.extend(List::all_of(&action).map(member));
    }
    members.sort_unstable();
    Ok(members)
}
