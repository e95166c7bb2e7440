//! What `/metrics` counts. promtool checks its format in `.ci/server`.

use serde_json::json;

use super::{Server, Team, call, of};

fn scrape(server: &Server, token: &str) -> String {
    server.get("/metrics", Some(token)).1.as_str().unwrap().into()
}

#[test]
fn every_server_reports_the_same_totals_also_after_a_kill() {
    let team = Team::new("");
    let first = team.start();
    let [agent, ada, monitor] = ["bot --as agent", "ada --as approver", "monitor --as viewer"]
        .map(|words| team.token(words));
    let mut fenced = call("pay", json!({}));
    fenced["call"]["fenced"] = true.into();
    let go = first.ok(&agent, "call", fenced);
    assert!(
        scrape(&first, &monitor)
            .contains(r#"harness_http_request_duration_seconds_count{route="/v1/call"} 1"#)
    );
    first.ok(&agent, "commit", of(&go, json!({})));
    first.ok(&agent, "finish", of(&go, json!({"unknown": "the bank is silent"})));
    first.call(&agent, "drop_table", json!({}));
    let [refund, _] = [1, 2].map(|order| first.ask(&agent, "refund", json!({"order": order})));
    first.ok(&ada, "reject", json!({"action": refund}));
    drop(first);

    for server in [team.start(), team.start()] {
        let text = scrape(&server, &monitor);
        for line in [
            r#"harness_decisions_total{decision="allow",rule="",tool="pay"} 1"#,
            r#"harness_decisions_total{decision="ask",rule="tools.refund",tool="refund"} 2"#,
            r#"harness_decisions_total{decision="deny",rule="tools.drop_table",tool="drop_table"} 1"#,
            r#"harness_answers_total{answer="rejected",tool="refund"} 1"#,
            r#"harness_outcomes_total{outcome="unknown",tool="pay"} 1"#,
            r#"harness_waiting{state="pending"} 1"#,
            r#"harness_waiting{state="unknown"} 1"#,
            "harness_uncounted_receipts 0",
        ] {
            assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
        }
        assert!(!text.contains("harness_waiting_oldest_seconds{state=\"pending\"} 0\n"));
    }
}

#[test]
fn invented_tools_and_paths_make_a_bounded_number_of_series() {
    let team =
        Team::with_policy("version = 1\nmode = 'observe'\ndefault = 'deny'\ntools.pay = {}", "");
    let server = team.start();
    let [agent, monitor] = ["bot --as agent", "monitor --as viewer"].map(|words| team.token(words));
    let calls = Vec::from_iter(
        (0..300).map(|n| json!({"name": format!("x\"\n{n}"), "args": {}, "step": n.to_string()})),
    );
    server.ok(&agent, "submit", json!({"run": {"name": "r"}, "calls": calls}));
    server.call(&agent, "pay", json!({}));
    (0..3).for_each(|n| assert_eq!(server.get(&format!("/invented-{n}"), None).0, 404));

    let text = scrape(&server, &monitor);
    assert_eq!(text.lines().filter(|line| line.starts_with("harness_observed_total")).count(), 201);
    assert!(
        text.contains(
            r#"harness_observed_total{decision="deny",rule="(other)",tool="(other)"} 100"#
        ),
        "{text}"
    );
    assert!(
        text.contains(r#"tool="pay"} 1"#)
            && text.contains("harness_policy_observing 1")
            && !text.contains("invented")
    );
}
