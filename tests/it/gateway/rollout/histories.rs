//! Replays of histories that are not simply one call after another, and of those that are not whole.

use std::time::Duration;

use agent_boundary::gateway::replay::{Answered, Recording, Replayed, Unjudged, Window};
use agent_boundary::gateway::{
    Budget, Error, Finding, Gateway, Journal, Mask, Request, RunOptions, StoppedKind, Term, Tool,
};
use agent_boundary::harness::{Boundary, Call, Decision, Verdict};
use serde_json::json;

use super::replay;
use crate::gateway::{Site, call, rules, with_tools};

on_each_journal!(
    what_people_answered_is_reported_and_changes_nothing,
    an_unknown_outcome_asks_again_until_it_is_resolved,
    a_part_of_a_call_that_is_now_denied_is_denied_with_it,
    calls_that_are_not_whole_are_not_judged_and_still_count,
    a_change_that_may_come_from_a_gap_in_the_record_is_not_reported,
    only_the_values_that_a_reported_result_provides_are_kept,
    a_reader_sees_the_journal_as_it_was_and_cannot_write,
);

fn history(site: &Site, gateway: &Gateway) -> Vec<Replayed> {
    replay(site.journal().read_only(), gateway)
}

/// Each call's argument `to`, with its two decisions.
fn decisions(calls: &[Replayed]) -> Vec<String> {
    let line = |call: &Replayed| {
        let now = call.now.as_ref().map(|now| now.decision);
        format!(
            "{} {:?} {now:?}",
            call.call.args()["to"].as_str().unwrap_or("?"),
            call.was.decision
        )
    };
    calls.iter().map(line).collect()
}

fn what_people_answered_is_reported_and_changes_nothing(site: &Site) {
    let (gateway, run) = (site.gateway(), site.run("r"));
    let send = |to: &str| run.run(Request::new(call("pay", to, 100)).step(to), site.tool());
    let entry = |to| gateway.find(send(to).unwrap_err().action().unwrap()).wait().unwrap();
    gateway.approve(&entry("approved"), "boss").wait().unwrap();
    send("approved").unwrap().unwrap();
    gateway.reject(&entry("rejected"), "boss").wait().unwrap();
    for to in ["at the host", "accepted"] {
        let (action, _) = run.release_action(call("pay", to, 100), true).wait().unwrap();
        if to == "accepted" {
            run.accepted_at_host(&action).wait().unwrap();
        }
    }
    gateway.grant(&entry("granting"), "boss", Term::Run).wait().unwrap();
    send("granting").unwrap().unwrap();
    send("covered").unwrap().unwrap();
    gateway.cancel("r", "boss").wait().unwrap();
    assert_eq!(send("too late").unwrap_err().kind(), StoppedKind::Cancelled);

    let calls = history(site, &gateway);
    assert!(calls.iter().all(|call| call.now == Ok(call.was.clone())), "{calls:#?}");
    use Answered::*;
    let answers: Vec<_> = calls.iter().map(|call| call.answer).collect();
    assert_eq!(answers, [Approved, Rejected, AtHost, Approved, Approved, Granted, None]);
}

fn an_unknown_outcome_asks_again_until_it_is_resolved(site: &Site) {
    let gateway =
        site.gateway().tool("pay", Tool::write().errors_are_ambiguous()).ask_after_unknown();
    let run = gateway.open("r", "agent").wait().unwrap();
    let send = |to: &str, result: Result<(), &'static str>| {
        run.run(Request::new(call("pay", to, 1)).step(to), |_| result).map(drop)
    };
    let lost = send("lost", Err("no reply")).unwrap_err();
    let reworded = send("reworded", Ok(())).unwrap_err();
    let entry = |id: Option<&str>| gateway.find(id.unwrap()).wait().unwrap();
    gateway.reject(&entry(reworded.action()), "boss").wait().unwrap();
    gateway.resolve(&entry(lost.action()), "boss", Finding::Absent).wait().unwrap();
    send("lost", Ok(())).unwrap();
    send("later", Ok(())).unwrap();

    let same = ["reworded Ask Ok(Ask)", "lost Allow Ok(Allow)", "later Allow Ok(Allow)"];
    assert_eq!(decisions(&history(site, &gateway)), same);
    assert_eq!(decisions(&history(site, &site.gateway()))[0], "reworded Ask Ok(Allow)");
}

fn a_part_of_a_call_that_is_now_denied_is_denied_with_it(site: &Site) {
    let batch =
        [Request::new(call("ship", "whole", 1)), Request::new(call("pay", "part", 1)).child_of(0)];
    for ticket in site.run("r").submit(0, batch).wait().unwrap() {
        ticket.run(site.tool()).unwrap().unwrap();
    }
    let no_shipping = rules().rule("no-shipping", |call| match call.name() {
        "ship" => Verdict::deny("not today"),
        _ => Verdict::Allow,
    });
    let calls = history(site, &with_tools(no_shipping, Journal::memory()));
    assert_eq!(decisions(&calls), ["whole Allow Ok(Deny)", "part Allow Ok(Deny)"]);
}

fn calls_that_are_not_whole_are_not_judged_and_still_count(site: &Site) {
    let pay = |most| {
        Tool::write()
            .mask(Mask::emails())
            .secret(["pin"])
            .budget(Budget::new("spent", "amount", most))
    };
    let gateway = site.gateway().tool("pay", pay(100.0));
    let open = |name| gateway.open(RunOptions::new(name), "agent").wait().unwrap();
    open("archived").run(call("pay", "old", 1), site.tool()).unwrap().unwrap();
    let folder = tempfile::tempdir().unwrap();
    open("long").run(call("pay", "early", 1).with_fact("n", 0), site.tool()).unwrap().unwrap();
    let waits =
        open("long").run(Request::new(call("other", "waits", 100)).unnumbered(), site.tool());
    gateway.archive(Duration::ZERO, folder.path().join("archive"), "boss").unwrap().unwrap();
    gateway
        .reject(&gateway.find(waits.unwrap_err().action().unwrap()).wait().unwrap(), "boss")
        .wait()
        .unwrap();
    open("long")
        .run(Request::new(call("pay", "late", 1)).unnumbered(), site.tool())
        .unwrap()
        .unwrap();
    open("gone").run(call("pay", "erased", 1), site.tool()).unwrap().unwrap();
    gateway.erase("gone", "boss").wait().unwrap();
    let run = open("r");
    for sent in [
        call("pay", "ann@example.com", 10),
        call("pay", "masked fact", 10).with_fact("cc", "bob@example.com"),
        call("pay", "large facts", 10).with_fact("history", "x".repeat(70_000)),
        Call::new("pay", json!({"to": "whole", "amount": 10, "pin": "4711"})),
    ] {
        run.run(sent, site.tool()).unwrap().unwrap();
    }
    run.record_denial(call("connect", "outside", 0), "sandbox", "no").wait().unwrap();

    let needs_the_pin = Boundary::new().rule("pin", |call| match call.args()["pin"] == "4711" {
        true => Verdict::Allow,
        false => Verdict::deny("the pin is wrong"),
    });
    let under = |most| {
        history(
            site,
            &Gateway::new(needs_the_pin.clone(), Journal::memory()).tool("pay", pay(most)),
        )
    };
    let calls = under(100.0);
    let found: Vec<_> = calls.iter().map(|call| call.now.clone().map(|now| now.decision)).collect();
    use Unjudged::*;
    let unjudged = [MissingHistory, Erased, Masked, Masked, LargeFacts].map(Err);
    assert_eq!(found, [&unjudged[..], &[Ok(Decision::Allow), Err(Sandbox)]].concat());
    assert!(!format!("{calls:?}").contains("\"4711\""));
    assert_eq!(site.receipts_with("@example.com"), 0);
    assert_eq!(under(35.0)[5].now.clone().unwrap().rule.as_deref(), Some("budgets.spent"));
}

fn a_change_that_may_come_from_a_gap_in_the_record_is_not_reported(site: &Site) {
    let daily = Budget::new("spent", "amount", 10.0).window(Duration::from_secs(86_400));
    let gateway = site
        .gateway()
        .tool("pay", Tool::write().budget(daily).secret(["pin"]))
        .tool("send", Tool::write().value_from("to", ["user"]))
        .tool("look", Tool::read().mask(Mask::emails()));
    let open = |name| gateway.open(name, "agent").wait().unwrap();
    open("gone").run(call("pay", "first", 8), site.tool()).unwrap().unwrap();
    gateway.erase("gone", "boss").wait().unwrap();
    let run = open("r");
    run.run(call("pay", "second", 8), site.tool()).unwrap_err();
    run.pasted("a page").wait().unwrap();
    run.said("Write to ann@example.com, and to zed@example.com.").wait().unwrap();
    run.run(call("send", "ann@example.com", 0), site.tool()).unwrap().unwrap();
    let with_pin = Call::new("pay", json!({"to": "third", "amount": 1, "pin": "open sesame"}));
    run.run(with_pin.with_fact("given", "open sesame"), site.tool()).unwrap().unwrap();

    let found: Vec<_> = history(site, &gateway).into_iter().map(|call| call.now).collect();
    use Unjudged::*;
    assert_eq!(found, [Erased, MissingSpending, Masked, Masked].map(Err));
    assert_eq!(["zed@", "sesame", "third"].map(|text| site.receipts_with(text)), [0, 0, 1]);
}

fn only_the_values_that_a_reported_result_provides_are_kept(site: &Site) {
    let gateway = site
        .gateway()
        .tool("look", Tool::read().provides("people", "/staff/*/email"))
        .tool("send", Tool::write().value_from("to", ["people"]));
    let run = gateway.open("r", "agent").wait().unwrap();
    run.pasted("a page").wait().unwrap();
    let staff = json!({"staff": [{"email": "ann", "salary": "a fortune"}]});
    run.report_output(Call::parse("look", "{}"), Ok(&staff)).wait().unwrap();
    for to in ["ann", "eve"] {
        run.release(call("send", to, 0), true).wait().unwrap();
    }
    assert_eq!(decisions(&history(site, &gateway)), ["ann Allow Ok(Allow)", "eve Ask Ok(Ask)"]);
    assert_eq!(["fortune", "eve"].map(|text| site.receipts_with(text).min(1)), [0, 1]);
}

fn a_reader_sees_the_journal_as_it_was_and_cannot_write(site: &Site) {
    let run = site.run("r");
    run.run(call("pay", "before", 1), site.tool()).unwrap().unwrap();
    let recording = Recording::open(site.journal().read_only()).unwrap();
    let gateways = recording.settings().keys().map(|id| (id.clone(), site.gateway())).collect();
    let mut calls = Vec::new();
    let write_meanwhile = |replayed| {
        run.run(call("pay", "meanwhile", 1), site.tool()).unwrap().unwrap();
        calls.push(replayed);
        Ok::<_, Error>(())
    };
    recording.replay(&Window::default(), &gateways, write_meanwhile).unwrap();
    assert_eq!(decisions(&calls), ["before Allow Ok(Allow)"]);
    assert_eq!(site.effects(), ["before", "meanwhile"]);
    assert!(
        Gateway::new(Boundary::new(), site.journal().read_only()).pause("boss").wait().is_err()
    );
}

#[test]
fn a_replay_needs_no_write_lock() {
    let site = Site::sqlite();
    site.run("r").run(call("pay", "a", 1), site.tool()).unwrap().unwrap();
    let writer = rusqlite::Connection::open(&site.address).unwrap();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(decisions(&history(&site, &site.gateway())), ["a Allow Ok(Allow)"]);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn on_postgres_a_replay_needs_no_lock_and_no_right_but_to_select() {
    let site = Site::postgres();
    site.run("r").run(call("pay", "a", 1), site.tool()).unwrap().unwrap();
    let login = format!("reader_{}", std::process::id());
    site.sql(&format!(
        "CREATE ROLE {login} LOGIN PASSWORD 'reads'; GRANT USAGE ON SCHEMA agent_boundary TO {login};
         GRANT SELECT ON ALL TABLES IN SCHEMA agent_boundary TO {login};
         REVOKE EXECUTE ON FUNCTION pg_advisory_xact_lock(bigint) FROM PUBLIC"
    ));
    let (_, server) = site.address.split_once('@').unwrap();
    let reader = || Journal::postgres(&format!("postgres://{login}:reads@{server}"));
    assert_eq!(decisions(&replay(reader().read_only(), &site.gateway())), ["a Allow Ok(Allow)"]);
}
