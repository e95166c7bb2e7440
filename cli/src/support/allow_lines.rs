//! Words the `harness allow …` lines that would lift a refusal or an ask.

use agent_boundary::gateway::Entry;
use agent_boundary::harness::{Call, visible};
use agent_boundary::policy::{Addition, Lift, Policy};
use agent_boundary::support::labels::TENANT_FACT;

use super::GlobalOptions;
use super::locations::POLICY;
use super::quoting::shell_option;

/// A call that needs more entries than this is better approved than allowed.
const MAX_LINES: usize = 3;

/// The rules that can object for want of an entry. For any other, the call need not be judged again.
const LIFTABLE_RULES: [&str; 3] = ["default", "hosts", "paths"];

/// One shell line after which the policy would allow a call to which `rule` has objected. `None` if no
/// narrow entries would be enough.
pub(crate) fn for_call(
    policy: &Policy,
    (call, rule): (&Call, &str),
    global: &GlobalOptions,
) -> Option<String> {
    let lift = LIFTABLE_RULES
        .contains(&rule)
        .then(|| policy.lift(&call.clone().with_fact(TENANT_FACT, global.tenant_name())))?;
    line(policy, &lift, global).filter(|_| lift.rules.iter().any(|lifted| lifted == rule))
}

/// Like [`for_call`], for a call that waits in the journal. That may be another project's.
pub(crate) fn for_entry(policy: &Policy, entry: &Entry, global: &GlobalOptions) -> Option<String> {
    let folder = entry.call().cwd()?.canonicalize().ok()?;
    let asks = entry.asks();
    let is_liftable = asks.iter().all(|ask| LIFTABLE_RULES.contains(&ask.rule()));
    if !is_liftable || !folder.starts_with(policy.project()) {
        return None;
    }
    for_call(policy, (entry.call(), asks.first()?.rule()), &global.in_tenant(entry.tenant()))
}

/// The sentence in which a model passes such a line on. It ends with a space, so that another can follow.
pub(crate) fn for_the_model(line: Option<String>) -> String {
    line.map(|line| format!("To allow such calls from now on, the user can run `{line}`. "))
        .unwrap_or_default()
}

fn line(policy: &Policy, lift: &Lift, global: &GlobalOptions) -> Option<String> {
    if lift.obstacle.is_some() || !(1..=MAX_LINES).contains(&lift.additions.len()) {
        return None;
    }
    // The person's own shell would not find a policy that the front end was given by name.
    let file = global.named_policy().and_then(|file| file.canonicalize().ok());
    let usual = policy.project().join(POLICY).canonicalize().ok();
    let option = match file.filter(|file| Some(file) != usual.as_ref()) {
        Some(file) => format!(" {}", shell_option("--policy", file.to_str()?)),
        None => String::new(),
    };
    let one = |addition: &Addition| {
        Some(format!("harness {}{option}", addition.allow_arguments(policy.project())?))
    };
    let lines: Option<Vec<_>> = lift.additions.iter().map(one).collect();
    Some(visible(&lines?.join(" && ")))
}
