//! Tests that the audit log says who did what and why, that tampering with it is detected, and that
//! secret arguments are masked in it.

use std::sync::Mutex;

use agent_boundary::gateway::{ErrorKind, Gateway, Head, Receipt, Tool};
use agent_boundary::harness::{Call, Verdict};
use serde_json::json;

use super::{Site, call, done, large, rules, small, with_tools};

on_each_journal!(
    every_request_decision_and_outcome_has_a_receipt,
    verifying_names_an_edited_removed_or_reordered_receipt,
    a_cut_off_or_rewritten_end_shows_against_a_saved_head,
    secrets_are_masked_in_receipts_and_traces_and_reach_the_tool,
);

/// Reads every page of the receipts of one run, or with `None` of all runs.
pub fn all(gateway: &Gateway, run: Option<&str>) -> Vec<Receipt> {
    let mut receipts: Vec<Receipt> = Vec::new();
    loop {
        let page =
            gateway.receipts(run, receipts.last().map_or(0, |last| last.seq)).wait().unwrap();
        if page.is_empty() {
            return receipts;
        }
        receipts.extend(page);
    }
}

fn every_request_decision_and_outcome_has_a_receipt(site: &Site) {
    let gateway = site.gateway().policy_text("abc");
    let run = gateway.open("r", "agent").wait().unwrap();
    run.run(call("pay", "a", 50_000), site.tool()).unwrap_err();
    run.run(large("b"), site.tool()).unwrap_err();
    let entry = gateway.pending().wait().unwrap().remove(0);
    gateway.approve(&entry, "agent").wait().unwrap_err();
    gateway.approve(&entry, "boss").wait().unwrap();
    done(run.run(large("b"), site.tool()));
    let again = gateway.open("r", "agent").wait().unwrap();
    again.run(small("other"), site.tool()).unwrap_err();
    done(again.run(large("b"), site.tool()));
    done(site.run("unrelated").run(small("c"), site.tool()));

    let receipts = all(&gateway, Some("r"));
    let line = |r: &Receipt| {
        [Some(&r.event), r.actor.as_ref(), r.rule.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        receipts.iter().map(line).collect::<Vec<_>>().join(", "),
        "opened agent, requested agent, denied amount, requested agent, pending amount, refused agent, \
         approved boss, ready, committing, succeeded, conflict agent, replayed agent"
    );
    assert_eq!(receipts[2].reason, "that goes through finance");
    assert_eq!(receipts[3].args.as_ref(), Some(large("b").args()));
    assert!(
        receipts[3..10].iter().all(|receipt| receipt.digest.as_deref() == Some(entry.digest()))
    );
    assert!(receipts.iter().all(|receipt| receipt.policy.starts_with("ba7816bf8f01cfea")));
    assert!(receipts.is_sorted_by_key(|receipt| receipt.at) && receipts[0].at > 1_700_000_000_000);
}

fn verifying_names_an_edited_removed_or_reordered_receipt(site: &Site) {
    let run = site.run("r");
    for n in 0..100 {
        done(run.run(small(&n.to_string()), site.tool()));
    }
    assert_eq!(site.gateway().verify(None).wait().unwrap().receipts(), 301);
    site.sql("CREATE TABLE copy AS SELECT * FROM sealed_receipts");
    // Receipt 1 has a row. After it, each call has one row for two receipts, and one for the third.
    let copied =
        |column, from| format!("{column} = (SELECT {column} FROM copy WHERE seq = {from})");
    let set = |change: &str, seq| format!("UPDATE sealed_receipts SET {change} WHERE seq = {seq}");
    for (tampering, found) in [
        (set(&copied("headers", 6), 3), "one of the receipts 2 to 3 was edited"),
        (set(&copied("bodies", 4), 298), "298 was edited"),
        (set(&copied("hash", 4), 7), "7 was edited"),
        (set("bodies = headers", 7), "7 was edited"),
        (set("headers = hash", 7), "7 was edited"),
        (set("bodies = NULL", 4), "4 was edited"),
        (set("at = at + 1", 4), "4 was edited"),
        (set("run = 0", 4), "4 was edited"),
        ("DELETE FROM sealed_receipts WHERE seq = 258".into(), "257 was removed"),
        ("DELETE FROM sealed_receipts WHERE seq = 1".into(), "1 was removed"),
        (
            "UPDATE sealed_receipts SET seq = -seq WHERE seq IN (4, 7); \
             UPDATE sealed_receipts SET seq = 11 + seq WHERE seq < 0"
                .into(),
            "4 was edited",
        ),
    ] {
        site.sql(&tampering);
        let error = site.gateway().verify(None).wait().unwrap_err();
        assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains(found), "{error}");
        site.sql("DELETE FROM sealed_receipts; INSERT INTO sealed_receipts SELECT * FROM copy");
    }
}

fn a_cut_off_or_rewritten_end_shows_against_a_saved_head(site: &Site) {
    let gateway = site.gateway();
    let run = site.run("r");
    done(run.run(small("a"), site.tool()));
    let saved = format!("{}\r\n", gateway.verify(None).wait().unwrap());
    let against_saved =
        || gateway.verify(Some(saved.parse().unwrap())).wait().map_err(|error| error.to_string());
    done(run.run(small("b"), site.tool()));
    against_saved().unwrap();

    site.sql("DELETE FROM sealed_receipts WHERE seq > 1");
    gateway.verify(None).wait().unwrap();
    assert!(against_saved().unwrap_err().contains("once had 4"));
    done(run.run(small("c"), site.tool()));
    assert!(against_saved().unwrap_err().contains("rewritten"));
    assert!("4:abc".parse::<Head>().is_err());
}

fn secrets_are_masked_in_receipts_and_traces_and_reach_the_tool(site: &Site) {
    const CARD: &str = "4111-\"1111\"";
    if site.role.is_none() {
        let traces = site.child("pay").output().unwrap();
        let traces = String::from_utf8(traces.stderr).unwrap();
        let receipts = serde_json::to_string(&all(&site.gateway(), None)).unwrap();
        assert!(
            traces.contains(r#"decision="ask""#) && receipts.contains("[secret] was declined"),
            "{traces}{receipts}"
        );
        assert!(
            !traces.contains("4111-")
                && !receipts.contains("4111-")
                && !receipts.contains("4[secret]"),
            "{traces}{receipts}"
        );
        return assert_eq!(site.effects(), [CARD]);
    }
    tracing_subscriber::fmt().with_writer(Mutex::new(std::io::stderr())).init();
    let rules = rules().try_rule("quoting", |call| match call.args()["amount"] == 1 {
        true => Ok(call.arg::<u64>("to").map(|_| Verdict::Allow)?),
        false => Ok(Verdict::Allow),
    });
    let gateway = with_tools(rules, site.journal())
        .tool("pay", Tool::write().secret(["to", "/cards/*/number"]));
    let run = gateway.open("r", "agent").wait().unwrap();
    assert!(run.run(small(CARD), site.tool()).unwrap_err().reason().contains("4111-"));
    run.run(Call::parse("pay", r#"{"to": "4111-1111"#), site.tool()).unwrap_err();
    let pay = Call::new(
        "pay",
        json!({"amount": 500, "to": CARD, "cards": [{"number": 1}, {"number": "4111-2"}]}),
    );
    run.run(pay.clone(), site.tool()).unwrap_err();
    site.approve_all();
    run.run(pay, |action| {
        site.tool()(action).map(|_| Err::<(), _>(format!("{CARD} was declined"))).unwrap()
    })
    .unwrap()
    .unwrap_err();
}
