//! The values here are put together at run time, so that this file holds nothing to mask.

use std::path::Path;

use serde_json::{Value, json};

use super::{Mask, Masker};

fn random(length: usize) -> String {
    "q7Zk2Wm9Xc4Rb8Tn".chars().cycle().take(length).collect()
}

fn card() -> String {
    ["4111", "1111", "1111", "1111"].concat()
}

fn iban() -> String {
    ["DE89", "3704", "0044", "0532", "0130", "00"].concat()
}

fn token() -> String {
    format!("ghp_{}", random(36))
}

fn in_groups(number: &str, separator: &str) -> String {
    let groups = number.as_bytes().chunks(4).map(|group| str::from_utf8(group).unwrap());
    groups.collect::<Vec<_>>().join(separator)
}

fn pointer(pointer: &str) -> Mask {
    Mask::Pointer(pointer.into())
}

/// Masks JSON, and checks that the outcome is JSON in which nothing is left to mask.
#[track_caller]
fn masked_json(masks: &[Mask], json: &str) -> String {
    let masker = Masker::new(masks);
    let masked = masker.json(json).unwrap_or(json.into());
    serde_json::from_str::<serde::de::IgnoredAny>(&masked).unwrap();
    assert_eq!(masker.json(&masked), None, "masking {masked} again changes it");
    masked
}

#[track_caller]
fn masked_value(masks: &[Mask], value: Value) -> Value {
    serde_json::from_str(&masked_json(masks, &value.to_string())).unwrap()
}

#[track_caller]
fn masked(text: &str) -> String {
    masked_value(&Mask::BUILT_IN, text.into()).as_str().unwrap().into()
}

#[test]
fn each_form_of_secret_is_masked_whole() {
    let upper = |length| random(length).to_uppercase();
    let hex = "0f9a".repeat(16);
    let prefixed = [
        ("AKIA", upper(16)),
        ("ghs_", random(36)),
        ("github_pat_", format!("{}_{}", random(22), random(59))),
        ("glpat-", random(20)),
        ("xoxb-", format!("1234-5678-{}", random(24))),
        ("hooks.slack.com/services/", format!("T01/B02/{}", random(24))),
        ("sk_live_", random(24)),
        ("whsec_", random(32)),
        ("sk-ant-", format!("api03-{}-{}", random(40), random(50))),
        ("sk-", random(48)),
        ("AIza", random(35)),
        ("GOCSPX-", random(28)),
        ("npm_", random(36)),
        ("pypi-Ag", random(70)),
        ("SG.", format!("{}.{}", random(22), random(43))),
        ("dop_v1_", hex),
        ("hvs.", random(24)),
        ("AGE-SECRET-KEY-1", upper(58)),
        ("eyJ", format!("{}.eyJ{}.{}", random(17), random(30), random(43))),
    ];
    for (prefix, rest) in prefixed {
        assert_eq!(masked(&format!("use {prefix}{rest}.")), "use [masked: secrets].", "{prefix}");
    }
    for (before, after) in [
        ("AWS_SECRET_ACCESS_KEY=", "\n"),
        ("DEPLOY_TOKEN=", ""),
        ("password: '", "'"),
        ("Authorization: Bearer ", ""),
        ("postgres://app:", "@localhost/db"),
    ] {
        let text = format!("{before}{}{after}", random(24));
        assert_eq!(masked(&text), format!("{before}[masked: secrets]{after}"));
    }
    assert_eq!(
        masked_value(
            &[Mask::Secrets],
            json!({"apiKey": random(20), "next_page_token": random(20)})
        ),
        json!({"apiKey": "[masked: secrets]", "next_page_token": random(20)})
    );
}

#[test]
fn a_private_key_is_masked_also_with_line_numbers_or_without_its_end() {
    let edge = |word| format!("-----{word} RSA PRIVATE KEY-----");
    let (begin, end, line) = (edge("BEGIN"), edge("END"), random(64));
    for between in ["\n", "\\n", "\n  12\t", "\n-"] {
        let key = [&begin, &line, &line, "AbC=", &end].join(between);
        assert_eq!(masked(&format!("a {key} b")), "a [masked: secrets] b");
    }
    assert_eq!(masked(&format!("{begin}\n{line}\n{line}\n(cut)")), "[masked: secrets]\n(cut)");
    let mention = format!("if line == '{begin}' or line == '{end}':");
    assert_eq!(masked(&mention), mention);
    assert_eq!(masked(&format!("{begin} {}", token())), format!("{begin} [masked: secrets]"));
}

#[test]
fn cards_and_ibans_need_their_checksums() {
    let amex = ["3782", "822463", "10005"];
    for number in
        [card(), in_groups(&card(), " "), in_groups(&card(), "-"), amex.join(" "), amex.concat()]
    {
        assert_eq!(masked(&format!("7 {number} 12/29")), "7 [masked: cards] 12/29");
        let wrong = format!("{}2", number.get(..number.len() - 1).unwrap());
        assert_eq!(masked(&wrong), wrong);
    }
    let british = ["GB82", "WEST", "1234", "5698", "7654", "32"].concat();
    for number in [iban(), in_groups(&iban(), " "), iban().to_lowercase(), british] {
        assert_eq!(masked(&format!("to {number} TODAY")), "to [masked: ibans] TODAY");
        let wrong = number.replacen('8', "7", 1);
        assert_eq!(masked(&wrong), wrong);
    }
    assert_eq!(masked(&format!("{0} {0},card_{0}", card())).matches("[masked: cards]").count(), 3);
}

/// Digits that start so, and have this length and the check digit of a card.
fn with_check_digit(start: &str, length: usize) -> String {
    let sum = |number: &String| -> u32 {
        let digits = number.chars().rev().map(|digit| digit.to_digit(10).unwrap());
        digits.zip([1, 2].into_iter().cycle()).map(|(a, b)| a * b % 10 + a * b / 10).sum()
    };
    let mut numbers = (0..10).map(|last| format!("{start:7<0$}{last}", length - 1));
    numbers.find(|number| sum(number) % 10 == 0).unwrap()
}

#[test]
fn a_card_needs_a_length_and_a_grouping_that_its_network_issues() {
    let long_visa = with_check_digit("4012", 19);
    for number in [
        with_check_digit("3056", 14),
        with_check_digit("6250", 19),
        in_groups(&long_visa, " "),
        format!("{}.0", card()),
        format!("{}.", card()),
    ] {
        assert!(masked(&number).starts_with("[masked: cards]"), "{number}");
    }
    for number in [
        long_visa,
        with_check_digit("4012", 14),
        with_check_digit("5900", 16),
        in_groups(&card(), " ").replacen(' ', "-", 1),
        format!("{}.5", card()),
        format!("{}.05", card()),
    ] {
        assert_eq!(masked(&number), number);
    }
}

#[test]
fn sixteen_small_hex_digits_are_an_id_and_no_iban() {
    let belgian = ["be68", "5390", "0754", "7034"].concat();
    assert_eq!(masked(&belgian), belgian);
    // This one has the letter `g`, which is the first that is no hex digit.
    let lettered = (2..99).map(|check| format!("be{check:02}53900754703g"));
    assert_eq!(lettered.filter(|number| masked(number) != *number).count(), 1);
    let spanish = ["es91", "2100", "0418", "4502", "0005", "1332"].concat();
    for number in [belgian.to_uppercase(), in_groups(&belgian, " "), spanish] {
        assert_eq!(masked(&number), "[masked: ibans]");
    }
}

#[test]
fn a_named_value_with_few_digits_is_a_secret_only_if_its_case_keeps_changing() {
    let is_masked = |value: String| masked(&format!("password={value}")).contains("masked");
    assert!(is_masked("qZkWm".repeat(4) + "7"));
    assert!(!is_masked("qZkWm".repeat(4)) && !is_masked("qZkWm".repeat(3) + "7"));
    assert!(!is_masked("MyLongPlaceholderValue7".into()));
}

#[test]
fn a_key_without_its_end_stops_where_its_lines_do() {
    let (begin, line) = (format!("-----{} PRIVATE KEY-----", "BEGIN"), random(64));
    let gap = |bytes| " ".repeat(bytes);
    let key = |bytes| format!("{}{begin}\n{line}{}{line}", gap(400), gap(bytes));
    assert_eq!(masked(&key(100)).trim(), "[masked: secrets]");
    assert!(masked(&key(101)).ends_with(&line) && masked(&key(150)).ends_with(&line));
    assert!(
        masked(&key(1)).contains("masked")
            && !masked(&format!("{begin}{}{line}", gap(300))).contains("masked")
    );
}

#[test]
fn a_value_under_a_pointer_is_looked_for_elsewhere_unless_it_is_blank_short_or_huge() {
    for (value, is_looked_for) in [
        ("x".repeat(4096), true),
        ("x".repeat(4097), false),
        ("x".repeat(5000), false),
        ("abc".into(), false),
        ("     ".into(), false),
    ] {
        let masked = masked_value(&[pointer("/a")], json!({"a": value, "b": value}));
        assert_eq!(masked["b"] != value, is_looked_for, "{value:.10}");
    }
}

#[test]
fn a_known_value_is_masked_as_a_key_and_as_a_number_unless_it_is_a_plain_word() {
    let result = r#"{"a":["my_name","id-1",123456],"my_name":1,"id-1":123456}"#;
    let rest = r#""my_name":1,"[masked: /a/*]":"[masked: /a/*]"}"#;
    assert!(masked_json(&[pointer("/a/*")], result).ends_with(rest));
}

#[test]
fn many_strings_with_json_in_them_are_all_masked() {
    let rows = |value: &str| json!(vec![json!({"pin": value}).to_string(); 20]);
    assert_eq!(masked_value(&[pointer("/pin")], rows("1")), rows("[masked: /pin]"));
    let named =
        |value: &str| json!(vec![json!({"pin": value}).to_string().replace("41", "\\u00341"); 20]);
    assert_eq!(masked_value(&[Mask::Cards], named(&card())), named("[masked: cards]"));
}

#[test]
fn a_pointer_reaches_a_list_in_a_text_that_has_no_object() {
    assert_eq!(masked_value(&[pointer("/0/0")], "[[1, 2]]".into()), r#"[["[masked: /0/0]", 2]]"#);
}

#[test]
fn a_users_expression_sees_the_escapes_and_the_json_as_they_are_written() {
    let masks = [Mask::pattern("own", r#"a%20b|"pin": \d+"#).unwrap()];
    assert_eq!(masked_value(&masks, "a%20b".into()), "[masked: own]");
    assert_eq!(masked_value(&masks, r#"{"pin": 1}"#.into()), "{[masked: own]}");
}

#[test]
fn matches_that_only_touch_keep_their_own_markers() {
    let masks = [("a", "x+"), ("b", "y+")].map(|(name, regex)| Mask::pattern(name, regex).unwrap());
    assert_eq!(masked_value(&masks, "xxyy".into()), "[masked: a][masked: b]");
}

#[test]
fn a_users_kind_has_a_name_and_an_expression_within_their_limits() {
    let is_valid = |name, regex| Mask::pattern(&"n".repeat(name), &"x".repeat(regex)).is_ok();
    assert!(is_valid(40, 4096));
    assert!(!is_valid(0, 1) && !is_valid(41, 1) && !is_valid(50, 1) && !is_valid(1, 4097));
    let mut masks = vec![Mask::Cards];
    assert!(
        !Mask::add_all(&mut masks, &[Mask::Cards]) && Mask::add_all(&mut masks, &[Mask::Ibans])
    );
}

#[test]
fn an_address_is_masked_without_the_words_around_it() {
    assert_eq!(masked("<o'neil+x@mail.example.co.uk>."), "<[masked: emails]>.");
    assert_eq!(masked("请写信给jörg@example.de谢谢"), "请写信给[masked: emails]谢谢");
}

#[test]
fn lookalikes_are_left_alone() {
    for text in [
        format!("0.{}", card()),
        format!("{}.25", card()),
        format!("a{0} {0}f 9{0} {0}9", card()),
        format!("X{0} {0}0", iban()),
        format!("task-{}", random(40)),
        format!("sha256 = \"{}\"", "0f9a".repeat(16)),
        "1767225600000008 20261229215004 550e8400-4111-1111-1111-111111111111".into(),
        "password = settings.oauth2_password; secret = load_s3_v4_key(x)".into(),
        "API_KEY=your-api-key-here postgres://user:password@localhost".into(),
        "git@github.com:a/b.git logo@2x.png react@18.2.0 @types/node".into(),
    ] {
        assert_eq!(masked(&text), text);
    }
}

#[test]
fn an_escape_in_front_of_a_value_does_not_hide_it() {
    for escape in ["\\n", "\\u0022", "%20", "%3D", "\u{1b}[1;31m"] {
        assert_eq!(masked(&format!("x{escape}{}", card())), format!("x{escape}[masked: cards]"));
        let key = format!("x{escape}sk-{}", random(48));
        assert_eq!(masked(&key), format!("x{escape}[masked: secrets]"));
    }
}

#[test]
fn json_keeps_all_that_is_not_masked() {
    let json = format!(r#"{{ "z": 1.10, "n": {}, "big": 1e999, "a": "\u00e9" }}"#, card());
    let expected = r#"{ "z": 1.10, "n": "[masked: cards]", "big": 1e999, "a": "\u00e9" }"#;
    assert_eq!(masked_json(&Mask::BUILT_IN, &json), expected);
}

#[test]
fn masked_keys_stay_apart() {
    assert_eq!(
        masked_value(&[Mask::Emails], json!({"a@example.com": 1, "b@example.com": 2})),
        json!({"[masked: emails]": 1, "[masked: emails] (2)": 2})
    );
}

#[test]
fn escapes_hide_nothing_at_any_depth_of_packing() {
    let mut json = r#"{"to":"\ud83d ada\u0040example.com"}"#.to_owned();
    for _ in 0..5 {
        let masked = masked_json(&[Mask::Emails], &json);
        assert!(masked.contains("[masked: emails]") && !masked.contains("ada"), "{masked}");
        json = json!({"text": format!("Found: {json}")}).to_string();
    }
}

#[test]
fn overlapping_matches_leave_nothing_of_either() {
    let masks = [Mask::pattern("a", "abcd").unwrap(), Mask::pattern("b", "cdef|mask").unwrap()];
    assert_eq!(masked_value(&masks, "abcdef abcd".into()), "[masked: a] [masked: a]");
    let imitation = format!("[masked: {}]", card());
    assert_eq!(masked(&imitation), "[masked: [masked: cards]]");
}

#[test]
fn a_pointer_masks_any_value_but_null() {
    let masks = [pointer("/rows/*/pin"), pointer("/a~1b/1")];
    let rows =
        json!([{"pin": 7}, {"pin": {"x": [1]}, "n": 7}, {"pin": null}, {"deep": {"pin": 1}}]);
    let pin = "[masked: /rows/*/pin]";
    assert_eq!(
        masked_value(&masks, json!({"rows": rows, "a/b": [[0], true, 2], "pin": 7})),
        json!({
            "rows": [{"pin": pin}, {"pin": pin, "n": 7}, {"pin": null}, {"deep": {"pin": 1}}],
            "a/b": [[0], "[masked: /a~1b/1]", 2], "pin": 7,
        })
    );
}

#[test]
fn a_pointer_reaches_json_in_text() {
    for (text, expected) in [
        (r#"{"pin": 1}"#, r#"{"pin": #}"#),
        ("{\"pin\":1}\n{\"p\\u0069n\":2,\"pin\":3}", "{\"pin\":#}\n{\"p\\u0069n\":#,\"pin\":#}"),
        (r#"Error [7]: {"x": NaN, "pin": 1} failed"#, r#"Error [7]: {"x": NaN, "pin": #} failed"#),
        (r#"{"pin": "12"#, r#"{"pin": #"#),
    ] {
        let expected = expected.replace('#', "\"[masked: /pin]\"");
        assert_eq!(masked_value(&[pointer("/pin")], json!([text])), json!([expected]));
    }
    let twice = |pin: &str| format!("Got {} here", Value::from(json!({"pin": pin}).to_string()));
    assert_eq!(masked_value(&[pointer("/pin")], twice("1").into()), twice("[masked: /pin]"));
    let through = masked_value(&[pointer("/body/pin")], json!({"body": r#"{"pin":1}"#}));
    assert_eq!(through, json!({"body": r#"{"pin":"[masked: /body/pin]"}"#}));
}

#[test]
fn what_a_pointer_masks_is_masked_in_the_rest_of_the_result() {
    assert_eq!(
        masked_value(
            &[pointer("/pin")],
            json!({"a": "4711, not 147110", "pin": "4711", "n": 4711})
        ),
        json!({"a": "[masked: /pin], not 147110", "pin": "[masked: /pin]", "n": 4711})
    );
}

#[test]
fn an_mcp_message_keeps_what_the_protocol_needs() {
    let message = |secret: &str, ssn: &str| {
        json!({"id": token(), "result": {
            "requestState": token(),
            "content": [{"type": "image", "data": token()}, {"type": "text", "text": format!("{ssn} {secret}")}],
            "structuredContent": {"id": ssn, "data": secret},
        }})
    };
    let masker = Masker::new(&[Mask::Secrets, pointer("/id")]);
    let masked = masker.mcp_message(&message(&token(), "078-05").to_string()).unwrap();
    assert_eq!(masked, message("[masked: secrets]", "[masked: /id]").to_string());
}

#[test]
fn a_reason_loses_what_it_quotes_of_the_arguments_even_in_part() {
    let masker = Masker::new(&[Mask::Secrets, pointer("/cvv"), pointer("/name")]);
    let arguments = json!({"cvv": 123, "name": "A \"B\"", "note": token()}).to_string();
    let reason = format!(r#"123 of 1234, "A \"B\"", "{:.12}…" and so on…"#, token());
    assert_eq!(
        masker.quoting(&[&arguments]).text(&reason).unwrap(),
        r#"[masked: /cvv] of 1234, "[masked: /name]", "[masked: secrets]…" and so on…"#
    );
}

#[test]
fn a_stored_pattern_that_does_not_compile_masks_everything() {
    let broken = [Mask::Pattern { name: "new".into(), regex: "(".into() }];
    assert_eq!(masked_value(&broken, json!(["a"])), json!(["[masked: new]"]));
}

/// In quadratic time each of these would take many minutes, and recursion would overflow the stack.
#[test]
fn long_hostile_texts_are_got_through() {
    let masks = [&Mask::BUILT_IN[..], &[pointer("/*/*/x")]].concat();
    let begin = ["-----BEGIN ", "PRIVATE KEY-----"].concat();
    for piece in
        ["[", "{\"", "[\"\\", "4111 ", "a@", "[\\", "\\\\\"[\\", "eyJ-", "secret=", "\\n", &begin]
    {
        let text = format!("\"{}{}", piece.repeat((1 << 18) / piece.len()), token());
        let masked = Masker::new(&masks).json(&Value::from(text).to_string()).unwrap();
        assert!(!masked.contains(&token()), "{piece}");
    }
}

#[test]
fn any_mixture_of_json_and_text_stays_valid_and_loses_its_card() {
    let pieces =
        ["{", "}", "[", "]", "\"", "\\", ":", ",", " ", "\n", "é", "\\u", "\"x\"", "null", "…"];
    let masks = [Mask::Cards, pointer("/x"), pointer("/*/x")];
    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..5000 {
        let mut noise = || -> String {
            (0..random.usize(..10)).map(|_| random.choice(pieces).unwrap()).collect()
        };
        let text = format!("{} {} {}", noise(), card(), noise());
        let masked = Masker::new(&masks).json(&json!({"text": text}).to_string()).unwrap();
        serde_json::from_str::<Value>(&masked).unwrap();
        assert!(!masked.contains(&card()), "{text:?} became {masked}");
    }
}

/// `emails` is left out, because the docs and the tests are full of example addresses.
#[test]
fn no_file_of_this_repository_has_a_secret_a_card_or_an_iban() {
    fn check(path: &Path, masker: &Masker, checked: &mut Vec<String>) {
        let name = path.file_name().unwrap().to_string_lossy().into_owned();
        if let Ok(entries) = std::fs::read_dir(path) {
            let is_hidden = name.starts_with('.') && ![".ci", ".cargo"].contains(&name.as_str());
            if !is_hidden && !["target", "node_modules"].contains(&name.as_str()) {
                entries.for_each(|entry| check(&entry.unwrap().path(), masker, checked));
            }
        } else if let Ok(text) = std::fs::read_to_string(path) {
            let masked = masker.quoting(&[]).text(&text).unwrap_or(text.clone());
            let changed = text.lines().zip(masked.lines()).find(|(before, after)| before != after);
            assert_eq!(changed, None, "in {path:?}");
            checked.push(name);
        }
    }
    let (masker, mut checked) =
        (Masker::new(&[Mask::Secrets, Mask::Cards, Mask::Ibans]), Vec::new());
    for entry in std::fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap() {
        check(&entry.unwrap().path(), &masker, &mut checked);
    }
    assert!(checked.len() > 100 && checked.contains(&"Cargo.lock".into()), "{checked:?}");
}
