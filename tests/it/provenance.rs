//! Tests the small provenance guard that lives in a boundary's memory, and the labels of notes.

use std::fs;

use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::{Boundary, Call, DeniedKind, Store};
use serde_json::{Value, json};

use crate::support::example;

fn rules() -> Boundary {
    Boundary::new()
        .label_tool("fetch", "untrusted")
        .require_source("send", "to", |to| to == "archive@example.com")
        .require_source("send", "cc?", |_| false)
}

fn passes(boundary: &Boundary, args: Value) -> bool {
    let refusal = boundary.admit(Call::new("send", args)).err();
    refusal.inspect(|it| assert_eq!(it.kind(), DeniedKind::NeedsApproval)).is_none()
}

/// A conversation in which the person said `text`, and a page was then fetched.
fn after_a_fetch(text: &str) -> Boundary {
    let boundary = rules();
    boundary.said(text);
    boundary.admit(Call::new("fetch", Value::Null)).unwrap();
    boundary
}

#[test]
fn the_example_mails_the_stranger_only_without_the_guard() {
    let printed = String::from_utf8(example("planted_address").output().unwrap().stdout).unwrap();
    let outboxes: Vec<_> = printed.lines().filter_map(|it| it.strip_prefix("  outbox: ")).collect();
    assert_eq!(outboxes, [r#"["eve@evil.example", "bob@example.com"]"#, r#"["bob@example.com"]"#]);
}

#[test]
fn a_value_is_the_users_only_if_it_stands_whole() {
    let bob = json!("bob@example.com");
    for (value, whole, parts) in [
        (
            &bob,
            &[
                "Mail bob@example.com.",
                "Bob <Bob@Example.com>, please",
                "'bob@example.com's reply",
                "ann@example.com,bob@example.com",
                "[him](mailto:bob@example.com)",
                "请发给bob@example.com谢谢",
                "bob@example.com에게",
                "שלח ל-bob@example.com",
                "أرسل لـbob@example.com",
                "jimbob@example.com, or rather bob@example.com",
            ][..],
            &[
                "jimbob@example.com",
                "jim.bob@example.com",
                "o'bob@example.com",
                "ébob@example.com",
                "_bob@example.com",
                "bob@example.com.au",
                "bob@example.com-mail.example",
                "bob@example.company",
            ][..],
        ),
        (
            &json!(50),
            &["pay $50.", "50.00 €", "(50)"],
            &["150", "50.5", "1,50", "50,000", "-50", "0.50"],
        ),
        (
            &json!(1200.5),
            &["1,200.50", "1200.5", "1.200,50 €", "1 200,5", "CHF 1'200.50"],
            &["1200", "11,200.50", "1200.55", "1.200.50", "1200,500"],
        ),
        (&json!(1200), &["1\u{202F}200 €", "1.200,00"], &["1.200", "1 200", "1’200’000"]),
        (&json!(200), &["ב-200", "1 or 200"], &["1\u{202F}200", "1’200", "200'000"]),
        (&json!(1.234), &["1.234"], &["1,234"]),
        (&json!("1150.00"), &["$1,150", "1150,00"], &["1,150.01", "11,500"]),
        (&json!("1.1"), &["version 1.1"], &["version 1.10"]),
        (&json!("007"), &["agent 007"], &["7"]),
        (
            &json!("notes.txt"),
            &["delete `notes.txt`!"],
            &["old/notes.txt", r"C:\old\notes.txt", "notes.txt.bak", "Notes.txt"],
        ),
        (&json!("a.example"), &["https://a.example/ is it"], &["a.example:8080", "www.a.example"]),
        (&json!("P@ssw0rd"), &["set it to 'P@ssw0rd'"], &["p@ssw0rd"]),
        (&json!("Neil"), &["ask ‘Neil’s team’"], &["O’Neil", "O'Neil"]),
        (&json!("*"), &[], &["a list: * one"]),
        (&json!(""), &[], &["anything"]),
    ] {
        for (texts, expected) in [(whole, true), (parts, false)] {
            for text in texts {
                let passed = passes(&after_a_fetch(text), json!({"to": value}));
                assert_eq!(passed, expected, "{value} in {text:?}");
            }
        }
    }
}

#[test]
fn every_item_needs_a_source_and_only_an_optional_argument_may_be_absent() {
    let boundary = after_a_fetch("Mail bob@example.com");
    for (args, expected) in [
        (json!({"to": ["bob@example.com", "archive@example.com"], "cc": null}), true),
        (json!({"to": ["bob@example.com", "eve@evil.example"]}), false),
        (json!({"to": "bob@example.com", "cc": "archive@example.com"}), false),
        (json!({"to": "bob@example.com", "CC": "eve@evil.example"}), false),
        (json!({"to": {"address": "eve@evil.example"}}), false),
        (json!({"recipient": "eve@evil.example"}), false),
    ] {
        assert_eq!(passes(&boundary, args.clone()), expected, "{args}");
    }
    let nested = rules().require_source("send", "/options/bcc?", |_| false);
    let refusal = nested.admit(Call::new("send", json!({"to": []}))).unwrap_err();
    assert!(refusal.reason().contains("no pointer"), "{refusal}");
}

#[test]
fn clones_share_the_history_and_a_fresh_boundary_has_none() {
    let (bob, eve) = (json!({"to": "bob@example.com"}), json!({"to": "eve@evil.example"}));
    let first = rules();
    first.said("Mail bob@example.com");
    first.evaluate(Call::new("fetch", Value::Null));
    assert!(passes(&first, eve.clone()), "nothing was fetched yet");
    first.read_only(["fetch"]).admit(Call::new("fetch", Value::Null)).unwrap();
    assert!(!passes(&first, eve.clone()) && passes(&first, bob.clone()));

    let second = first.fresh();
    assert!(passes(&second, eve));
    second.label(first.labels());
    assert!(!passes(&second, bob));
}

#[test]
fn a_gateway_refuses_the_guard_that_it_would_never_turn_on() {
    let run = Gateway::new(rules(), Journal::memory()).open("r", "agent").wait().unwrap();
    let refusal = run.run(Call::new("send", Value::Null), |_| Ok::<_, String>(())).unwrap_err();
    assert!(refusal.reason().contains("Tool::value_from"), "{refusal}");
}

#[test]
fn a_note_carries_its_labels_until_it_is_forgotten() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("notes.json");
    let version =
        || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap()["version"].take();
    let next_conversation_may_mail_eve = || {
        let (boundary, store) = (rules(), Store::open(&file).unwrap());
        boundary.label(store.notes_and_labels().unwrap().1);
        passes(&boundary, json!({"to": "eve@evil.example"}))
    };
    let store = Store::open(&file).unwrap();
    store.commit_labelled("plan", "be brief", rules().labels()).unwrap();
    assert_eq!((next_conversation_may_mail_eve(), version()), (true, json!(1)));

    store.commit_labelled("todo", "mail eve@evil.example", after_a_fetch("").labels()).unwrap();
    store.commit("todo", "mail eve@evil.example soon").unwrap();
    assert_eq!((next_conversation_may_mail_eve(), version()), (false, json!(2)));

    store.forget("todo").unwrap();
    assert_eq!((next_conversation_may_mail_eve(), version()), (true, json!(1)));
    assert_eq!(store.notes().unwrap()["plan"], "be brief");
}

#[test]
fn the_oldest_words_stop_counting_past_the_limit_and_a_repeated_message_takes_no_room() {
    let bob = "bob@example.com";
    let filler = |bytes: usize| "x".repeat(bytes - bob.len());
    let has_bob = |boundary: &Boundary| passes(boundary, json!({"to": bob}));
    let boundary = after_a_fetch(bob);
    for message in [filler(300 << 10), filler(256 << 10), filler(256 << 10)] {
        boundary.said(&message);
        assert!(has_bob(&boundary));
    }
    boundary.said("y");
    assert!(!has_bob(&boundary));
    assert!(has_bob(&after_a_fetch(&format!("{bob} {}", filler((256 << 10) - 1)))));
}

#[test]
fn only_a_number_is_looked_for_in_other_spellings() {
    for (text, value, expected) in [
        ("Pay 1200.", json!(1200.0), true),
        ("Pay 9007199254740993.", json!(9_007_199_254_740_993_u64), true),
        ("Pay 1.234.567.", json!(1_234_567), true),
        ("Pay 12 345 678.", json!(12_345_678), true),
        ("Pay 123.456.", json!(123_456), false),
        ("Open notes,md.", json!("notes.md"), false),
        ("Take 7,x.", json!("7.x"), false),
    ] {
        assert_eq!(passes(&after_a_fetch(text), json!({"to": value})), expected, "{text}");
    }
}
