//! One table of behaviours, run against every front end. Each must keep the behaviour, or refuse
//! the policy that asks for it. None may accept the policy and quietly do less.
//!
//! To add a front end, teach `front_ends.rs` to send calls through it, and add it to each row.

mod bank;
mod front_ends;
mod observing;
mod provenance;
mod tenants;

use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::Boundary;
use serde_json::{Value, json};

use bank::Bank;
use observing::{
    a_loop_is_observed, a_pin_is_observed, an_observed_budget_still_counts,
    an_observed_call_vouches_for_no_value, an_observed_rule_lifts_no_other, an_order_is_observed,
    observed_calls_run_and_are_recorded, observing_lifts_no_key, observing_lifts_no_limit_on_steps,
    observing_lifts_no_mask, observing_lifts_no_pause, observing_lifts_no_rejection,
    observing_lifts_no_role, the_limit_on_calls_is_observed,
};
use provenance::{
    a_planted_address_asks, a_provided_address_passes, a_replay_labels_the_run,
    a_sources_address_passes, an_error_labels_the_run, the_users_address_passes,
};
use tenants::{
    a_budget_per_fact_denies_a_call_without_the_fact, a_pause_holds_its_own_tenant,
    a_rule_reads_the_tenant, an_answer_is_for_one_tenant, each_tenant_has_its_own_budget,
    each_tenant_has_its_own_keys, each_tenant_has_its_own_labels,
};

/// Makes the test that one front end keeps a behaviour. The TypeScript client gets two, one with its
/// local engine and one with a server.
macro_rules! keeps {
    ($behaviour:ident, $policy:literal, typescript) => {
        keeps!($behaviour, $policy, typescript_local, ignore = "run by .ci/typescript");
        keeps!($behaviour, $policy, typescript_remote, ignore = "run by .ci/typescript");
    };
    ($behaviour:ident, $policy:literal, $front_end:ident $(, $attribute:meta)?) => {
        #[test]
        $(#[$attribute])?
        fn $front_end() {
            super::$behaviour(&Bank::new($policy, front_ends::$front_end));
        }
    };
}

/// Makes one test for each behaviour and each front end in its row. A front end after `refused by`
/// must run nothing under the behaviour's policy, and must name the key that it cannot keep.
macro_rules! table {
    ($($behaviour:ident under $policy:literal: $($keeps:ident)+ $(, $key:literal refused by $($refuses:ident)+)?;)+) => {
        $(mod $behaviour {
            use super::{Bank, front_ends};
            $(keeps!($behaviour, $policy, $keeps);)+
            $($(#[test]
            fn $refuses() {
                super::is_refused(&Bank::new($policy, front_ends::$refuses), $key);
            })+)?
        })+
    };
}

table! {
    a_denied_call_does_not_run
        under "[[rules]]\nname = 'large'\ntools = ['pay']\nwhen = 'args.cents > 100'\ndecision = 'deny'":
        rust proxy hook serve python typescript supervised;
    an_error_is_not_logged_as_a_success_and_may_be_retried
        under "": rust proxy hook serve python typescript supervised;
    an_ambiguous_error_is_not_retried_and_a_person_is_told
        under "tools.pay.on_error = 'unknown'": rust proxy serve python typescript supervised, "on_error" refused by hook;
    an_edited_call_runs_once_as_edited
        under "tools.pay.decision = 'ask'": rust proxy hook serve python typescript supervised;
    a_person_is_told_of_a_pending_call
        under "tools.pay.decision = 'ask'": rust proxy hook serve python typescript supervised;
    a_business_key_has_one_effect
        under "tools.pay.key = 'order'": rust proxy hook serve python typescript supervised;
    a_budget_is_kept
        under "[[budgets]]\nname = 'cash'\ntools = ['pay']\nsum = 'cents'\nmax = 10\nwindow = '1h'":
        rust proxy hook serve python typescript supervised;
    a_loop_is_stopped
        under "loops.repeat = 3": rust proxy serve python typescript supervised, "loops" refused by hook;
    // A hook has no result to mask, and `hook_doctor.rs` tests that it says so.
    a_result_and_an_error_are_masked
        under "tools.'*'.mask = 'cards'": rust proxy serve python typescript supervised;
    arguments_are_masked_for_all_but_the_tool_and_the_approver
        under "tools.pay = { decision = 'ask', mask = '/holder' }": rust proxy hook serve python typescript supervised;
    a_long_result_is_cut
        under "tools.pay.max_words = 20": rust proxy serve python typescript supervised, "max_words" refused by hook;
    // A Rust program holds its `Policy` as a value, and decides itself when to load another.
    an_edit_of_the_policy_applies_to_the_next_call
        under "": proxy hook serve python typescript supervised;
    a_planted_address_asks
        under "tools.fetch.labels = 'untrusted'\ntools.pay.from.to = 'user'":
        rust proxy hook serve python typescript supervised;
    a_sources_address_passes
        under "sources.staff = ['*@example.com']\ntools.fetch.labels = 'untrusted'\ntools.pay.from.to = 'staff'":
        rust proxy hook serve python typescript supervised;
    a_provided_address_passes
        under "tools.fetch = { labels = 'untrusted', provides.payees = '/payee' }\ntools.pay.from.to = 'payees'":
        rust proxy serve python typescript supervised;
    // The proxy sees no prompt.
    the_users_address_passes
        under "tools.fetch.labels = 'untrusted'\ntools.pay.from.to = 'user'": rust hook serve python typescript supervised;
    an_error_labels_the_run
        under "tools.fetch.labels = 'untrusted'\ntools.pay.from.to = 'user'":
        rust proxy hook serve python typescript supervised;
    // A hook stores no result, so it has none to replay.
    a_replay_labels_the_run
        under "tools.fetch = { labels = 'untrusted', key = 'page' }\ntools.pay.from.to = 'user'":
        rust proxy serve python typescript supervised;
    each_tenant_has_its_own_keys
        under "tools.pay.key = 'order'": rust proxy hook serve python typescript supervised;
    each_tenant_has_its_own_budget
        under "[[budgets]]\nname = 'cash'\ntools = ['pay']\nsum = 'cents'\nmax = 10\nwindow = '1h'\nper_principal = true":
        rust proxy hook serve python typescript supervised;
    a_budget_per_fact_denies_a_call_without_the_fact
        under "[[budgets]]\nname = 'cash'\ntools = ['pay']\nsum = 'cents'\nmax = 10\nper_fact = 'order'":
        rust proxy hook serve python typescript supervised;
    an_answer_is_for_one_tenant
        under "tools.pay.decision = 'ask'": rust proxy hook serve python typescript supervised;
    a_pause_holds_its_own_tenant under "": rust proxy hook serve python typescript;
    each_tenant_has_its_own_labels
        under "tools.fetch.labels = 'untrusted'\ntools.pay.from.to = 'user'": rust hook serve python typescript;
    a_rule_reads_the_tenant
        under "[[rules]]\nname = 'trial'\ntools = ['pay']\nwhen = 'run.tenant == \"globex\"'\ndecision = 'deny'":
        rust proxy hook serve python typescript supervised;
    observed_calls_run_and_are_recorded
        under "mode = 'observe'\nrules = [\n\
               { name = 'some', tools = ['pay'], when = 'args.cents == 50', decision = 'ask' },\n\
               { name = 'large', tools = ['pay'], when = 'args.cents > 100', decision = 'deny' }]":
        rust proxy hook serve python typescript supervised;
    an_observed_rule_lifts_no_other
        under "[[rules]]\nname = 'large'\ntools = ['pay']\nwhen = 'args.cents > 100'\ndecision = 'deny'\n\
               [[rules]]\nname = 'new'\ntools = ['pay']\nwhen = 'args.cents > 10'\ndecision = 'deny'\nobserve = true":
        rust proxy hook serve python typescript supervised;
    // What follows is the gateway's work alone, so a few front ends stand for all.
    an_observed_budget_still_counts
        under "mode = 'observe'\n[[budgets]]\nname = 'cash'\ntools = ['pay']\nsum = 'cents'\nmax = 10\nwindow = '1h'":
        proxy hook supervised;
    a_pin_is_observed
        under "mode = 'observe'\n[[pins]]\nname = 'order'\nverified_by = 'fetch'\ntools = ['pay']\nargument = 'order'":
        serve supervised, "pins" refused by hook;
    an_order_is_observed under "mode = 'observe'\ntools.pay.after = 'fetch'": proxy supervised;
    a_loop_is_observed under "mode = 'observe'\nloops.repeat = 3": proxy supervised;
    the_limit_on_calls_is_observed under "mode = 'observe'\nlimits.calls = 1": hook serve supervised;
    an_observed_call_vouches_for_no_value
        under "mode = 'observe'\ntools.fetch.labels = 'untrusted'\ntools.pay.from.to = 'user'":
        proxy hook serve supervised;
    observing_lifts_no_role under "mode = 'observe'\ntools.pay.role = 'clerk'": proxy hook supervised;
    observing_lifts_no_rejection under "tools.pay.decision = 'ask'": hook serve;
    observing_lifts_no_pause under "mode = 'observe'": hook serve;
    observing_lifts_no_key under "mode = 'observe'\ntools.pay.key = 'order'": hook serve;
    observing_lifts_no_mask under "mode = 'observe'\ntools.'*'.mask = 'cards'": proxy;
    observing_lifts_no_limit_on_steps under "mode = 'observe'\nlimits.steps = 2": supervised;
}

fn pay(order: u32, cents: u32) -> Value {
    json!({"cents": cents, "order": order})
}

fn is_refused(bank: &Bank, key: &str) {
    let said = bank.send(&[pay(1, 5)]);
    assert!(bank.ledger().is_empty() && said.contains(key), "{said}");
}

fn a_denied_call_does_not_run(bank: &Bank) {
    bank.send(&[pay(1, 500), pay(2, 5)]);
    assert_eq!(bank.ledger(), [pay(2, 5)]);
}

fn an_error_is_not_logged_as_a_success_and_may_be_retried(bank: &Bank) {
    bank.fail_after_paying();
    bank.send(&[pay(1, 5), pay(1, 5)]);
    assert_eq!(bank.ledger(), [pay(1, 5), pay(1, 5)]);
    // A hook only releases a call, and claims nothing about its result.
    let log = bank.harness(&["log"]);
    let ends =
        log.iter().filter(|entry| entry["event"] == "errored" || entry["event"] == "released");
    assert_eq!(ends.count(), 2, "{log:?}");
    assert!(log.iter().all(|entry| entry["event"] != "succeeded"), "{log:?}");
}

fn an_ambiguous_error_is_not_retried_and_a_person_is_told(bank: &Bank) {
    bank.fail_after_paying();
    bank.send(&[pay(1, 5), pay(1, 5)]);
    assert_eq!(bank.ledger(), [pay(1, 5)]);
    let waiting = &bank.harness(&["pending"])[0];
    assert_eq!(waiting["state"], "unknown");
    assert_eq!(bank.next_notification()["id"], waiting["id"]);
}

fn an_edited_call_runs_once_as_edited(bank: &Bank) {
    bank.send(&[pay(1, 500)]);
    let waiting = &bank.harness(&["pending"])[0];
    let (id, edit) = (waiting["id"].as_str().unwrap(), pay(1, 5).to_string());
    bank.harness(&["approve", id, "--args", &edit, "--principal", "boss"]);
    assert!(bank.ledger().is_empty());

    // A hook cannot change a call, so it tells the model what to send. Every other front end has
    // run the edit by then, and takes the second call for a new request.
    bank.send(&[pay(1, 500)]);
    bank.send(&[pay(1, 5), pay(1, 5)]);
    assert_eq!(bank.ledger(), [pay(1, 5)]);
}

fn a_person_is_told_of_a_pending_call(bank: &Bank) {
    bank.send(&[pay(1, 5)]);
    assert_eq!(bank.next_notification()["args"], pay(1, 5));
    assert!(bank.ledger().is_empty());
}

fn a_business_key_has_one_effect(bank: &Bank) {
    bank.send(&[pay(1, 5), json!({"cents": 5})]);
    bank.send(&[pay(1, 5), pay(1, 6), pay(2, 5)]);
    assert_eq!(bank.ledger(), [pay(1, 5), pay(2, 5)]);
}

fn a_budget_is_kept(bank: &Bank) {
    bank.send(&[pay(1, 6)]);
    bank.send(&[pay(2, 4), pay(3, 1)]);
    assert_eq!(bank.ledger(), [pay(1, 6), pay(2, 4)]);
}

fn a_loop_is_stopped(bank: &Bank) {
    bank.send(&[pay(1, 5), pay(2, 5), pay(2, 5), pay(2, 5), pay(2, 5)]);
    assert_eq!(bank.ledger(), [pay(1, 5), pay(2, 5), pay(2, 5)]);
}

fn an_edit_of_the_policy_applies_to_the_next_call(bank: &Bank) {
    bank.edit_policy_at_next_payment(
        "[[rules]]\nname = 'large'\ntools = ['pay']\nwhen = 'args.cents > 100'\ndecision = 'deny'",
    );
    bank.send(&[pay(1, 500), pay(2, 500), pay(3, 5)]);
    assert_eq!(bank.ledger(), [pay(1, 500), pay(3, 5)]);
}

fn a_result_and_an_error_are_masked(bank: &Bank) {
    let card = ["4111", "1111", "1111", "1111"].concat();
    bank.reply_with(&format!("paid with {card}"));
    let of_result = bank.send(&[pay(1, 5)]);
    bank.fail_after_paying();
    bank.reply_with(&format!("{card} is blocked"));
    let of_error = bank.send(&[pay(2, 5)]);

    assert_eq!(bank.ledger(), [pay(1, 5), pay(2, 5)]);
    let journal = bank.journal_bytes();
    for (said, masked) in
        [(of_result, "paid with [masked: cards]"), (of_error, "[masked: cards] is blocked")]
    {
        assert!(said.contains(masked) && !said.contains(&card), "{said}");
        assert!(journal.contains(masked) && !journal.contains(&card));
    }
}

fn arguments_are_masked_for_all_but_the_tool_and_the_approver(bank: &Bank) {
    let (whole, masked) = (json!({"holder": "Lovelace"}), json!({"holder": "[masked: /holder]"}));
    let said = bank.send(std::slice::from_ref(&whole));
    assert_eq!(bank.next_notification()["args"], masked);
    let waiting = &bank.harness(&["pending"])[0];
    assert_eq!(waiting["args"], whole);
    let id = waiting["id"].as_str().unwrap();
    bank.harness(&["approve", id, "--principal", "boss"]);
    let said = said + &bank.send(std::slice::from_ref(&whole));

    assert_eq!(bank.ledger(), [whole]);
    let log = json!(bank.harness(&["log"])).to_string();
    assert!(log.contains("[masked: /holder]") && !(log + &said).contains("Lovelace"));
    let journal = Journal::sqlite(bank.project.at("journal.db"));
    let stored = Gateway::new(Boundary::new(), journal).find(id).wait().unwrap();
    assert_eq!(stored.call().args(), &masked);
}

fn a_long_result_is_cut(bank: &Bank) {
    bank.reply_with(&format!("first {0}middle {0}last", "word ".repeat(100)));
    let seen = bank.send(&[pay(1, 5)]) + &bank.journal_bytes();
    assert!(seen.contains("first word") && seen.contains("word last") && !seen.contains("middle"));
}
