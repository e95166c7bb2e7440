//! Unknown outcomes: asks a person about a write that may be an unknown one in other words.
//!
//! When the reply to a payment is lost, the gateway will not run that call again. A model that is
//! told so tends to send it with a small change, such as another note. That is a new action, and it
//! would pay twice. So while an outcome is unknown, other writes of the same tool ask.

use super::{Ask, Context, Guard, GuardedAction, GuardedCall};
use crate::gateway::api::{Cause, Error};
use crate::gateway::journal::tables::Definition;
use crate::gateway::journal::{ActionRecord, KeyKind};
use crate::harness::boundary::About;

/// The gateway's setting that turns this guard on.
#[derive(Debug)]
pub(crate) struct AskAfterUnknown;

pub(super) struct UnknownOutcomeGuard;

impl Guard for UnknownOutcomeGuard {
    fn name(&self) -> &'static str {
        "unknown-outcome"
    }

    fn tables(&self) -> &'static [Definition] {
        &[]
    }

    fn ask(
        &self,
        context: &mut Context,
        action: &mut GuardedAction,
        call: &GuardedCall,
        is_new: bool,
    ) -> Result<Vec<Ask>, Error> {
        // An action that already existed is not the model's reaction to an unknown outcome. Without
        // turns that cannot be told, since a call that comes later may join such an action.
        let may_be_a_reaction = is_new || call.has_no_turns;
        if call.setting::<AskAfterUnknown>().is_none() || call.tool.reads || !may_be_a_reaction {
            return Ok(Vec::new());
        }
        let family = context.family;
        let may_be_the_same = |other: &ActionRecord| {
            // A caller with turns keeps one conversation in one family, where two business keys are
            // two intents. Behind the proxy, a conversation may go on in a new run after a restart,
            // so the whole scope counts.
            let have_business_keys = [other.key_kind, action.key_kind] == [KeyKind::Business; 2];
            call.has_no_turns || other.family == family && !have_business_keys
        };
        let Some(unknown) = context.find_unknown(action, may_be_the_same)? else {
            return Ok(Vec::new());
        };
        let args = context.masked_args(&unknown)?;
        let reason =
            format!("action {} may already have taken effect: {} {args}", unknown.id, unknown.tool);
        Ok(vec![Ask { cause: Cause::new(self.name(), reason), about: About::ThisCall }])
    }
}
