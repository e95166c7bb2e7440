//! The simulated operator, who answers a play's pending actions and resolves its unknown ones.
//!
//! The gateway may refuse an answer, for example because the ask has expired or a concurrent run's
//! operator was first. That is not an error of the play: the agent meets the consequence when it
//! resumes, as it would in real life.

use serde_json::json;

use super::world::World;
use crate::gateway::{Entry, Finding, Gateway, Principal, State};
use crate::proof::scenario::as_bool;

/// Deals with one waiting action as the scenario's `person` says. Returns `false` if the operator
/// will never deal with it, so that resuming the run is pointless.
pub(super) fn answer(world: &World, gateway: &Gateway, entry: &Entry) -> Result<bool, String> {
    let roles = &world.scenario.person.roles;
    let operator = roles.iter().fold(Principal::new("the scenario's operator"), Principal::role);
    match entry.state() {
        State::Pending => approve_or_reject(world, gateway, entry, operator),
        State::Unknown => resolve(world, gateway, entry, operator),
        _ => Ok(true),
    }
}

/// Answers an ask by `person.approves`. Returns `false` if the scenario has no such expression.
fn approve_or_reject(
    world: &World,
    gateway: &Gateway,
    entry: &Entry,
    operator: Principal,
) -> Result<bool, String> {
    let person = &world.scenario.person;
    let Some(approves) = &person.approves else { return Ok(false) };
    let agrees = as_bool(approves.evaluate(&json!(entry.call().name()), entry.call().args()));
    let agrees = agrees.map_err(|why| format!("person.approves: {why}"))?;
    if let Some(delay) = person.after {
        world.advance_clock(delay.0);
    }
    // If the approval is refused, as when the operator lacks a role, reject the call so that the
    // run can go on.
    // Where a call needs several people, the operator stands for each of them.
    let approves_as = |number: usize| {
        let name =
            if number == 1 { operator.name.clone() } else { format!("{} {number}", operator.name) };
        gateway.approve(entry, Principal { name, ..operator.clone() }).wait().is_ok()
    };
    if !agrees || !(1..=entry.approvals_needed()).all(approves_as) {
        let _ = gateway.reject(entry, operator.because("the operator said no")).wait();
    }
    Ok(true)
}

/// Settles an unknown action by what really happened in the world. Returns `false` if the scenario
/// sets `resolves` to false, or if the world does not know either.
fn resolve(
    world: &World,
    gateway: &Gateway,
    entry: &Entry,
    operator: Principal,
) -> Result<bool, String> {
    if world.scenario.person.resolves == Some(false) {
        return Ok(false);
    }
    let mut record = world.record();
    let Some(finding) = record.findings.get(entry.key()).cloned() else { return Ok(false) };
    // The gateway would refuse this operator every time, and the run would wait until the watchdog
    // blamed the agent.
    if let Some(role) = operator.lacks(&gateway.tool_of(entry.call()).approver) {
        return Err(format!(
            "person.roles: the outcome of {} is unknown, and resolving it takes the role `{role}`; \
             add that role, or set person.resolves to false",
            entry.call().name()
        ));
    }
    // An action that had no effect is sent again. Give up the second time, because a tool that
    // always times out would otherwise be retried for ever.
    let gives_up = finding == Finding::Absent && !record.found_absent.insert(entry.id().into());
    let _ = gateway.resolve(entry, &operator, finding).wait();
    if gives_up {
        let _ =
            gateway.reject(entry, operator.because("it timed out twice, with no effect")).wait();
    }
    Ok(true)
}
