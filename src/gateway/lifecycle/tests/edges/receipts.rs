//! What a receipt says, and what erasing leaves.

use super::*;

#[test]
fn a_receipt_names_the_run_and_the_call_that_it_is_about() {
    let mut fixture = Fixture::new();
    let id = fixture.run("a", small(1).key("k"), "").id;
    fixture.send("b", small(1).key("k"));
    fixture.send("b", small(2).key("k"));
    let (replayed, conflict) = (fixture.receipt(&id, "replayed"), fixture.receipt(&id, "conflict"));
    assert_eq!([&replayed["run"], &replayed["tool"], &conflict["run"]], ["b", "pay", "b"]);
    assert_eq!(conflict["args"], r#"{"n":2}"#);
    let id = fixture.send("a", large(3)).id;
    fixture.approve_edited(&id, small(4));
    assert_eq!(fixture.receipt(&id, "approved")["args"], r#"{"n":4}"#);
}

#[test]
fn a_reason_loses_each_part_of_a_secret_and_nothing_else() {
    let mut fixture = Fixture::with(|gateway| gateway.tool("pay", Tool::write().secret(["card"])));
    for (said, shown) in [
        ("abcdef and 4711", "[secret] and [secret]"),
        ("abcdefabcdef", "[secret]"),
        ("cut at abcde…", "cut at [secret]"),
        ("cut at abc…", "cut at abc…"),
        (r#"cut at "" or wxyz…"#, r#"cut at "" or wxyz…"#),
    ] {
        let id = fixture
            .send("a", call("pay", json!({"deny": said, "card": ["abcdef", {"pin": 4711}, ""]})))
            .id;
        assert_eq!(fixture.receipt(&id, "denied")["reason"], shown);
    }
}

#[test]
fn an_erased_action_still_keeps_an_equal_call_from_running_unless_it_had_no_effect() {
    let mut fixture = Fixture::new();
    let paid = fixture.run("a", small(1).minted(), "").id;
    fixture.run("a", small(2), "");
    let edited = fixture.send("a", large(3)).id;
    fixture.approve_edited(&edited, small(4));
    fixture.lifecycle().stop(&edited, State::Rejected, "boss", "no").unwrap().unwrap();
    fixture.lifecycle().begin_erasing("a", &"boss".into()).unwrap().unwrap();
    let (_, ids) = fixture.lifecycle().actions_of("a", "").unwrap();
    fixture.lifecycle().erase_actions(&ids).unwrap();
    assert_eq!(fixture.snapshot(&edited).call.args, "{}");
    let kinds = [small(1), small(2), large(3)].map(|call| fixture.send("b", call.minted()).stopped);
    assert_eq!(kinds, [Some(StoppedKind::NoResult), None, Some(StoppedKind::Pending)]);
    assert_eq!(
        crate::gateway::lifecycle::machine::stopped(&fixture.snapshot(&paid).action).reason(),
        "its details were erased"
    );
}
