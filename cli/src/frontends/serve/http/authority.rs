//! Holds a request to its credential. After this, the shared ops can believe every key of the request.

use agent_boundary::gateway::Principal;
use agent_boundary::support::labels::CLIENT_FACT;

use super::credentials::principal;
use super::op_table::OpRow;
use crate::frontends::serve::replies::Fault;
use crate::frontends::serve::wire::{Op, Request, RunSpec};
use crate::support::tokens::{Identity, Kind, Permission};

/// Fails unless this kind of caller may send the op at all.
pub(super) fn check_kind(caller: &Identity, row: &OpRow) -> Result<(), Fault> {
    if !row.who.contains(&caller.kind) {
        let who = Vec::from_iter(row.who.iter().map(|kind| kind.name())).join(" or an ");
        let (name, kind) = (&caller.name, caller.kind.name());
        return Err(Fault::forbidden(format!(
            "that takes the token of an {who} (op `{}`), and {name} has one as {kind}",
            row.name
        )));
    }
    if row.op == Op::Reconcile && !caller.may.contains(&Permission::Reconcile) {
        return Err(Fault::forbidden(format!(
            "the token of {} was not made with `--may reconcile`",
            caller.name
        )));
    }
    Ok(())
}

/// Fills in what the credential fixes, and fails if the request claims anything else. To overwrite such a
/// claim in silence would let its sender believe that it had counted.
pub(super) fn confine(request: &mut Request, caller: &Identity) -> Result<(), Fault> {
    request.settle_tenant(None)?;
    if let Some(own) = &caller.tenant {
        // The empty name is that of a run which names no tenant. Here such a run is in the token's.
        request.tenant.take_if(|named| named.is_empty());
        request.run.iter_mut().for_each(|run| run.tenant = None);
        let only = || {
            Fault::forbidden(format!(
                "the token of {} is for the tenant {own:?} alone",
                caller.name
            ))
        };
        request.settle_tenant(Some(own)).map_err(|_| only())?;
    }
    if request
        .by
        .as_ref()
        .is_some_and(|by| by.name != caller.name || !by.roles.is_subset(&caller.roles))
    {
        return Err(Fault::forbidden(format!(
            "the token says that you are {}, and with which roles; leave out `by`",
            caller.name
        )));
    }
    request.by = Some(principal(caller));
    if caller.kind != Kind::Agent {
        return Ok(());
    }
    request.agent = Some(caller.name.clone());
    // Outside a hook an approver's edit runs at once, and nobody would have judged its paths.
    let mut calls = request.call.iter().chain(request.calls.iter().flatten());
    if calls.any(|call| call.facts.contains_key(CLIENT_FACT)) {
        return Err(Fault::invalid(format!("the fact `{CLIENT_FACT}` is reserved")));
    }
    request.run.iter_mut().try_for_each(|run| bind_run(run, caller))
}

fn bind_run(run: &mut RunSpec, agent: &Identity) -> Result<(), Fault> {
    let Principal { roles, .. } = run.principal.get_or_insert_with(|| principal(agent));
    if let Some(role) = roles.difference(&agent.roles).next() {
        return Err(Fault::forbidden(format!(
            "the token of {} does not hold the role `{role}`",
            agent.name
        )));
    }
    // Equal calls and grants are shared within a scope, so no two tokens may have one. A name has no slash.
    let own = format!("token {}", agent.name);
    run.scope =
        Some(run.scope.as_ref().map_or_else(|| own.clone(), |scope| format!("{own}/{scope}")));
    run.agent = Some(agent.name.clone());
    Ok(())
}
