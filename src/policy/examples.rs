//! Tests each entry of `[[rules]]` on its `match` and `not_match` examples when the policy is loaded.

use serde_json::json;

use super::file::PolicyError;
use super::loaded::Policy;
use crate::harness::Call;
use crate::support::labels::{LABELS_FACT, TENANT_FACT};

/// Fails at the first example on which its rule does not behave as the file says.
pub(crate) fn try_examples(policy: &Policy) -> Result<(), PolicyError> {
    let compiled = &policy.compiled;
    for (n, (written, rule)) in compiled.file.rules.iter().zip(&compiled.rules.all).enumerate() {
        let positive = written.must_match.iter().map(|example| (example, true));
        for (at, expected) in
            positive.chain(written.not_match.iter().map(|example| (example, false)))
        {
            let example = &at.value;
            let tool =
                example.name.as_ref().or(written.tools.value.first().map(|tool| &tool.value));
            let mut call =
                Call::new(tool.cloned().unwrap_or_default(), example.args.clone().into());
            call.facts.clone_from(&example.facts);
            if let Some(principal) = &example.principal {
                call = call.with_fact(
                    "principal",
                    json!({"name": principal.name, "roles": principal.roles}),
                );
            }
            if rule.reads_run() {
                call = call.with_fact(LABELS_FACT, example.run.labels.clone());
            }
            call = call.with_fact(TENANT_FACT, example.run.tenant.as_str());
            let concerned = compiled.rules.index.find_for(&call).contains(&n);
            // `decide` makes the call's paths absolute, which is how a rule sees a real call.
            let problem = match rule.holds(policy.decide(call).call()) {
                Err(why) if concerned => format!("cannot be evaluated on this example: {why}"),
                holds if (concerned && holds == Ok(true)) == expected => continue,
                _ if expected => "does not match this example".into(),
                _ => "matches this example, and must not".into(),
            };
            return Err(compiled
                .source
                .error(&at.span, format!("the rule `{}` {problem}", written.name.value)));
        }
    }
    Ok(())
}
