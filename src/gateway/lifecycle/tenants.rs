//! Which tenant a step acts in. It reads and writes only that tenant's runs, actions and tables.

use super::machine::Lifecycle;
use crate::gateway::api::Error;
use crate::gateway::journal::ActionRecord;

impl Lifecycle<'_> {
    /// Makes the step act in this tenant, and not in the one with the empty name.
    pub(crate) fn for_tenant(self, tenant: &str) -> Self {
        self.tx.set_tenant(tenant);
        self
    }

    /// Makes the step one of the journal's owner, who reaches the actions of every tenant.
    pub(crate) fn for_owner(self) -> Self {
        Self { is_owner: true, ..self }
    }

    /// Whether the step may act in this tenant. If so, it does from now on.
    pub(super) fn turn_to(&mut self, tenant: &str) -> bool {
        if self.is_owner {
            self.tx.set_tenant(tenant);
        }
        self.tx.tenant() == tenant
    }

    /// The action as it is stored, if this step may reach it. The step goes on in the action's tenant.
    pub(super) fn reach(&mut self, id: &str) -> Result<Option<ActionRecord>, Error> {
        Ok(self.tx.action_of_any_tenant(id)?.filter(|action| self.turn_to(&action.tenant)))
    }
}
