//! Order, pins and loops: what counts as having happened in a run.

use super::*;
use crate::gateway::{Loops, Moment};

fn ordered(first: &str) -> Fixture {
    Fixture::with(|gateway| gateway.tool("pay", Tool::write().after(first)))
}

fn check() -> Request {
    call("check", json!({}))
}

#[test]
fn a_request_may_wait_for_what_is_under_way_but_nothing_runs_ahead_of_it() {
    let mut fixture = ordered("check");
    fixture.send("a", check());
    assert_eq!(fixture.send("a", small(1)).rule, "order");
    assert_eq!(fixture.send("a", large(2)).stopped, Some(StoppedKind::Pending));
    fixture.send("b", check());
    fixture.crash();
    for id in fixture.lifecycle().may_need_a_person().unwrap() {
        fixture.lifecycle().if_waiting(&id).unwrap();
    }
    assert_eq!(fixture.send("b", large(3)).rule, "order");
}

#[test]
fn only_a_success_counts_and_only_where_it_was_heard() {
    for (result, rule) in [("fine", ""), ("error", "order")] {
        let mut fixture = ordered("check");
        fixture.run("a", check().key("k"), result);
        assert_eq!(
            [fixture.send("a", small(1)).rule, fixture.send("b", small(2)).rule],
            [rule, "order"]
        );
        assert!(fixture.send("b", check().key("k")).is_replay);
        assert_eq!(fixture.send("b", small(3)).rule, rule);
    }
    for (finding, rule) in [(Finding::Committed(None), ""), (Finding::Absent, "order")] {
        let mut fixture = ordered("check");
        let id = fixture.send("a", check()).id;
        fixture.crash();
        fixture.resolve(&id, finding);
        assert_eq!(fixture.send("a", small(1)).rule, rule);
    }
    for (length, rule) in [(500, ""), (501, "order")] {
        let mut fixture = ordered(&"x".repeat(length));
        fixture.run("a", call(&"x".repeat(length), json!({})), "");
        assert_eq!(fixture.send("a", small(1)).rule, rule);
    }
}

#[test]
fn a_subject_is_only_a_rival_while_it_is_being_verified() {
    let mut fixture =
        Fixture::with(|gateway| gateway.tool("verify", Tool::read().verifies("patient", "id")));
    let verify = |id| call("verify", json!({"id": id}));
    fixture.submit("a", [verify(3)]);
    fixture.send("a", call("look", json!({})));
    assert_eq!([1, 1, 2].map(|id| fixture.send("a", verify(id)).rule), ["", "", "pins.patient"]);
}

#[test]
fn a_replayed_verification_binds_the_run_that_hears_it() {
    let mut fixture =
        Fixture::with(|gateway| gateway.tool("pay", Tool::write().verifies("account", "n")));
    let id = fixture.run("a", small(1).key("k"), "").id;
    fixture.send("b", small(1).key("k"));
    assert_eq!(fixture.receipt(&id, "pinned")["run"], "b");
}

/// Runs a sequence of calls, and lists which the loop guard denied, as in "repeat at 4".
///
/// In each word, the first letter names the call and the rest is its result. A capital letter is a write.
/// After the result `!` the person speaks.
fn refusals(loops: Loops, words: &str) -> String {
    let (mut fixture, mut refused) = (Fixture::with(|gateway| gateway.loops(loops)), Vec::new());
    for (word, nth) in words.split(' ').zip(1..) {
        let (name, result) = word.split_at(1);
        let tool = if name == name.to_uppercase() { "pay" } else { "look" };
        match fixture
            .run("a", call(tool, json!({"name": name})), result)
            .rule
            .strip_prefix("loops.")
        {
            Some(rule) => refused.push(format!("{rule} at {nth}")),
            None if result == "!" => {
                _ = read_back::heard(
                    &mut fixture.lifecycle(),
                    "a",
                    false,
                    Moment { turn: 0, millis: 0 },
                )
            }
            None => {}
        }
    }
    refused.join(", ")
}

#[test]
fn each_kind_of_loop_is_refused_at_its_own_number_and_not_when_that_is_zero() {
    let (repeat, cycle, stall) = (Loops::OFF.repeat(4), Loops::OFF.cycle(3), Loops::OFF.stall(3));
    for (loops, words, expected) in [
        (repeat, "a1 a1 a1 a1 b1", "repeat at 4"),
        (repeat, "a1 a2 a3 a4 a5", ""),
        (repeat, "a1 b1 a1 b1 a1 b1 a1 c1 d1", ""),
        (repeat, "a! a! a! a! a!", ""),
        (cycle, "a1 b2 a1 b2 a1 b2 c3", "cycle at 6"),
        (cycle, "a1 a1 a1 a1 a1 a1", ""),
        (stall, "a1 b1 c1 d1 e1 f1", "stall at 5"),
        (stall, "a1 b2 c3 d4 e5 f6", ""),
        (stall, "A1 B1 C1 D1 E1 F1", ""),
        (stall, "a1 b1 c1 d1 E1", ""),
        (stall, "Aerror Berror Cerror Derror Eerror", "stall at 5"),
        (stall, "a1 b1 Cerror Derror Eerror Ferror g1", ""),
        (stall, "Aerror berror Cerror Derror eerror", "stall at 5"),
    ] {
        assert_eq!(refusals(loops, words), expected, "{words}");
    }
}
