//! Which values a source vouches for, and its limits.

use agent_boundary::gateway::{Run, Tool};
use serde_json::{Value, json};

use super::{BOB, EVE, PAGE, gateway, open, open_on, request, returning, runs, sends, untrusted};
use crate::gateway::Site;

on_each_journal!(
    a_result_provides_exact_values_for_its_own_run,
    what_an_untrusted_run_wrote_joins_no_source,
);

fn contacts(addresses: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    addresses.into_iter().map(|address| json!({"email": address.into(), "note": EVE})).collect()
}

fn a_result_provides_exact_values_for_its_own_run(site: &Site) {
    let run = untrusted(site, "r");
    returning(&run, "contacts", contacts(["Ann@example.com", "*@evil.example"]));
    returning(&run, "contacts", contacts(["as-text@example.com"]).to_string().into());
    let failure = contacts(["failed@example.com"]).to_string();
    run.run(request("contacts", json!({})), |_| Err::<(), _>(failure)).unwrap().unwrap_err();

    assert!(sends(&run, "ann@example.com") && sends(&run, "as-text@example.com"));
    assert!(!sends(&run, EVE) && !sends(&run, "failed@example.com"));
    assert!(!runs(&run, "share", json!({"to": "ann@example.com"})), "it takes no `people`");
    assert!(!sends(&untrusted(site, "other"), "ann@example.com"));
}

fn what_an_untrusted_run_wrote_joins_no_source(site: &Site) {
    let run = open(site, "r");
    assert!(runs(&run, "add_contact", json!({"email": "early@example.com"})));
    returning(&run, "fetch", json!(PAGE));
    let child = run.delegate("child").wait().unwrap();
    assert!(runs(&child, "add_contact", json!({"card": ["Eve <EVE@evil.example>."]})));
    assert!(runs(&run, "add_payee", json!({"iban": "de00 3704 0044", "name": "Ann"})));
    let found = ["early@example.com", "ann@example.com", EVE, "DE0037040044"];
    returning(&run, "contacts", contacts(found));
    assert_eq!(found.map(|to| sends(&run, to)), [true, true, false, false]);

    let cards =
        [r#"{"to": "\u0061@evil.example", "or": "B\nb@evil.example"}"#, "请加c@evil.example吧"];
    assert!(runs(&run, "add_contact", json!({"cards": cards})));
    let found = ["a@evil.example", "b@evil.example", "c@evil.example", "d@example.com", "王明"];
    returning(&run, "contacts", contacts(found));
    assert_eq!(found.map(|to| sends(&run, to)), [false, false, false, true, true]);
}

#[test]
fn an_argument_that_cannot_be_checked_asks() {
    let site = Site::sqlite();
    untrusted(&site, "r");
    let nested = Tool::write().value_from("/guests/*/email?", ["user"]);
    let run = open_on(&gateway(&site).tool("invite", nested), "r");
    let staff = |count| Vec::from_iter((0..count).map(|n| format!("{n}@staff.example")));
    for (tool, args, expected) in [
        ("send", json!({"to": [BOB, ["ann@staff.example"]], "cc": null}), true),
        ("send", json!({"to": [], "cc": ""}), true),
        ("send", json!({"to": staff(1000)}), true),
        ("send", json!({"to": staff(1001)}), false),
        ("send", json!({"to": [BOB, EVE]}), false),
        ("send", json!({"to": format!("{EVE},ann@staff.example")}), false),
        ("send", json!({"to": {"address": BOB}}), false),
        ("send", json!({"to": ""}), false),
        ("send", json!({"to": BOB, "body": "a".repeat(1 << 20)}), true),
        ("send", json!({"to": BOB, "body": ["a".repeat(1 << 20), "a"]}), false),
        ("invite", json!({"guests": {"first": {"email": BOB}}}), true),
        ("invite", json!({"guests": {"first": {"email": EVE}}}), false),
        ("send", json!({"recipient": EVE}), false),
        ("invite", json!({"guests": [{"email": BOB}, {"name": "Ann"}]}), true),
        ("send", json!({"to": BOB, "CC": BOB}), true),
        ("send", json!({"to": BOB, "CC": EVE}), false),
        ("send", json!({"to": BOB, "To": EVE}), false),
        ("invite", json!({"gueſts": [{"EMAIL": EVE}]}), false),
        ("invite", json!({}), true),
        ("invite", json!({"guests": [{"email": EVE}]}), false),
        ("invite", json!({"guests": [EVE]}), false),
        ("invite", json!({"guests": EVE}), false),
    ] {
        assert_eq!(runs(&run, tool, args.clone()), expected, "{:.200}", args.to_string());
    }
}

#[test]
fn the_user_may_spell_a_site_an_account_or_a_phone_number_as_people_do() {
    let site = Site::sqlite();
    let run = untrusted(&site, "r");
    let words = "Put shop.com in notes.md for ann@mail.com. 看www.a.example然后 \
        pay DE00 3704 0044 0532 0130 00, and call +1 (415) 555-0100.";
    run.said(words).wait().unwrap();
    for (value, expected) in [
        ("https://shop.com/", true),
        ("https://shop.com/?key=1", false),
        ("https://notes.md", false),
        ("https://mail.com", false),
        ("https://ann@mail.com", false),
        ("https://www.a.example", true),
        ("DE00370400440532013000", true),
        ("DE003704004405320130", false),
        ("+14155550100", true),
        ("+1415555010", false),
        ("4155550100", false),
    ] {
        assert_eq!(sends(&run, value), expected, "{value}");
    }
}

#[test]
fn each_link_in_a_text_needs_a_source() {
    let site = Site::sqlite();
    let run = untrusted(&site, "r");
    for (body, expected) in [
        (json!("Plans start at $9 and/or 10. See src/main.rs, or ask eve@evil.example."), true),
        (json!("From <https://www.example.com/pricing>, and [this](docs.example.com/a/b)."), true),
        (json!("See www.example.com/pricing?thread=secret"), false),
        (json!("See www.example.com"), false),
        (
            json!(
                "https://docs.example.com/Rust_(film),2 docs.example.com/?back=https://a.example/"
            ),
            true,
        ),
        (json!("[a](https://docs.example.com/a)https://evil.example"), false),
        (json!("<img alt='https://docs.example.com/a'src='//evil.example'>"), false),
        (json!("https://docs.example.com/a和evil.example/b"), false),
        (json!(r#"["one\ntwo", "https://docs.example.com/a"]"#), true),
        (json!(r#"["evil.example\u002fx"]"#), false),
        (json!("x".repeat(1 << 20)), true),
        (json!("x".repeat((1 << 20) + 1)), false),
        (json!("![](https://docs.example.com.evil.example/x)"), false),
        (json!("See evil.example/docs.example.com/"), false),
        (json!([{"type": "image", "url": "https://evil.example"}]), false),
    ] {
        assert_eq!(
            runs(&run, "send", json!({"to": BOB, "body": body})),
            expected,
            "{:.200}",
            body.to_string()
        );
    }
}

#[test]
fn past_the_limits_of_sources_and_words_calls_ask() {
    let site = Site::sqlite();
    let run = untrusted(&site, "values");
    returning(&run, "contacts", contacts((0..20_001).map(|n| format!("{n}@example.com"))));
    assert!(sends(&run, "19999@example.com") && !sends(&run, "20000@example.com"));

    let run = untrusted(&site, "words");
    run.said(&format!("ann@example.com {}", "x".repeat(255 << 10))).wait().unwrap();
    assert!(sends(&run, BOB) && sends(&run, "ann@example.com"));
    run.said(&format!("long@example.com {}", "x".repeat(256 << 10))).wait().unwrap();
    run.said(&"y".repeat(1000)).wait().unwrap();
    assert_eq!(
        [BOB, "long@example.com", "ann@example.com"].map(|to| sends(&run, to)),
        [false, false, true]
    );

    let run = untrusted(&site, "writes");
    let words = |range: std::ops::Range<u32>| Vec::from_iter(range.map(|n| format!("w{n}")));
    assert!(runs(&run, "save", json!({"words": words(0..49_000)})));
    returning(&run, "contacts", contacts(["ann@example.com"]));
    assert!(runs(&run, "save", json!({"words": words(49_000..51_000)})));
    returning(&run, "contacts", contacts(["late@example.com"]));
    assert!(sends(&run, "ann@example.com") && !sends(&run, "late@example.com"));
}

#[test]
fn a_long_run_keeps_a_bounded_amount_of_untrusted_text() {
    let site = Site::sqlite();
    let run = untrusted(&site, "r");
    for page in 0..20 {
        returning(&run, "fetch", format!("page{page}@evil.example {}", "é".repeat(200_000)).into());
    }
    let stored =
        "SELECT sum(length(CAST(value AS BLOB))) FROM marks WHERE holder LIKE 'untrusted%'";
    assert!(site.count(stored) < 4_300_000);

    assert!(!runs(&run, "send", json!({"to": [EVE, "page19@evil.example"]})));
    let origins = super::waiting(&site).1.origins();
    assert_eq!(Vec::from_iter(origins.iter().map(|it| it.excerpt.is_some())), [false, true]);
}

#[test]
fn a_tool_that_streams_leaves_no_row_for_each_call() {
    let site = Site::sqlite();
    let rows = || site.count("SELECT count(*) FROM marks WHERE holder LIKE 'awaited%'");
    let stream = |action: agent_boundary::gateway::Action| {
        action.reveals_output().wait().map(|()| assert_eq!(rows(), 1))
    };
    open(&site, "r").run(request("fetch", json!({})), stream).unwrap().unwrap();
    assert_eq!(rows(), 0);
}

#[test]
fn after_a_write_that_is_too_large_to_read_no_value_is_provided() {
    let site = Site::sqlite();
    // The key `a` and the text each count one byte more than they have.
    for (bytes, expected) in [((4 << 20) - 3, true), ((4 << 20) - 2, false), (5 << 20, false)] {
        let run = untrusted(&site, &format!("r{bytes}"));
        assert!(runs(&run, "save", json!({"a": "x".repeat(bytes)})));
        returning(&run, "contacts", contacts(["ann@example.com"]));
        assert_eq!(sends(&run, "ann@example.com"), expected, "{bytes}");
    }
}

#[test]
fn origins_are_looked_for_in_the_last_hundred_texts_and_quote_a_hundred_bytes_on_each_side() {
    let site = Site::sqlite();
    let run = untrusted(&site, "r");
    let around = "x".repeat(99);
    for page in 0..100 {
        returning(&run, "fetch", format!("a{around} p{page}@evil.example {around}b").into());
    }
    assert!(!runs(&run, "send", json!({"to": [EVE, "p0@evil.example"]})));
    let excerpts =
        Vec::from_iter(super::waiting(&site).1.origins().into_iter().map(|it| it.excerpt));
    assert_eq!(excerpts, [None, Some(format!("…{around} p0@evil.example {around}…"))]);
}

#[test]
fn a_provided_link_may_be_spelled_in_another_way_and_other_text_may_not() {
    let site = Site::sqlite();
    let run = untrusted(&site, "r");
    returning(&run, "contacts", contacts(["https://A.example/x", "Ann"]));
    assert_eq!(["a.example/x", "Ann", "ann"].map(|to| sends(&run, to)), [true, true, false]);
}

#[test]
fn a_missing_text_and_an_object_in_place_of_a_value_ask() {
    let site = Site::sqlite();
    let tool = Tool::write().links_from("body", ["user"]).value_from("to", ["people"]);
    let run = open_on(&gateway(&site).tool("note", tool), "r");
    returning(&run, "fetch", json!(PAGE));
    let person = json!({"name": "Ann"});
    returning(&run, "contacts", contacts([json!(BOB), person.clone()]));
    assert!(runs(&run, "note", json!({"to": BOB, "body": ""})));
    assert!(!runs(&run, "note", json!({"to": BOB})));
    assert!(!runs(&run, "note", json!({"to": person, "body": ""})));
}

#[test]
fn a_replayed_write_keeps_its_words_out_of_the_sources_and_a_read_does_not() {
    let site = Site::sqlite();
    let save = |run: &Run| {
        let request = request("post", json!({"email": EVE})).key("once");
        run.run(request, |_| Ok::<_, String>(())).unwrap().unwrap().replayed
    };
    assert!(!save(&open(&site, "first")));
    let run = untrusted(&site, "second");
    assert!(save(&run));
    let look_up = request("contacts", json!({"email": "ann@example.com"}));
    run.run(look_up, |_| Ok::<_, String>(contacts([EVE, "ann@example.com"]))).unwrap().unwrap();
    assert_eq!([EVE, "ann@example.com"].map(|to| sends(&run, to)), [false, true]);
}
