//! Tests the guards on a run: limits, budgets, loops, pins, order and read-backs.

use std::time::Duration;

use agent_boundary::gateway::{
    Budget, Finding, Loops, Moment, Outcome, Run, RunOptions, Tool, Usage,
};
use agent_boundary::harness::Call;
use serde_json::{Value, json};

use super::{LONG, Site, call, done, large, small};

on_each_journal!(
    a_sum_is_shared_by_children_kept_across_a_resume_and_exact,
    a_window_is_shared_by_runs_that_race_and_lets_go_in_time,
    only_a_call_that_had_no_effect_gives_its_amount_back,
    steps_and_tokens_are_shared_and_nothing_runs_after_their_limit,
    loops_are_told_from_work_by_the_results,
    the_first_verified_subject_binds_the_run_and_order_needs_a_success,
    only_a_later_yes_to_these_details_counts_and_only_once,
);

/// The name of the rule that stopped the call, "no rule" if something else stopped it, or an empty
/// string if it was not stopped.
fn rule<T, E>(outcome: Outcome<T, E>) -> String {
    outcome.err().map(|stopped| stopped.rule().unwrap_or("no rule").into()).unwrap_or_default()
}

/// Opens a run on a gateway that has these further tools.
fn open_with_tools(site: &Site, tools: &[(&str, Tool)], run: &str) -> Run {
    let gateway =
        tools.iter().fold(site.gateway(), |gateway, (name, tool)| gateway.tool(name, tool.clone()));
    gateway.open(run, "agent").wait().unwrap()
}

fn pay(to: &str, amount: impl Into<Value>) -> Call {
    Call::new("pay", json!({"to": to, "amount": amount.into()}))
}

fn a_sum_is_shared_by_children_kept_across_a_resume_and_exact(site: &Site) {
    let tools = [("pay", Tool::write().budget(Budget::new("cash", "amount", 0.6)))];
    let run = open_with_tools(site, &tools, "r");
    done(run.run(pay("a", 0.1), site.tool()));
    done(run.delegate("child").wait().unwrap().run(pay("b", 0.2), site.tool()));
    let resumed = open_with_tools(site, &tools, "r");
    assert!(done(resumed.run(pay("a", 0.1), site.tool())).1, "a replay draws nothing");
    for amount in [json!(0.31), json!(-5), json!("0.1"), Value::Null, json!(1e300)] {
        let expected = if amount.is_f64() { "budgets.cash" } else { "arguments" };
        assert_eq!(rule(resumed.run(pay("x", amount), site.tool())), expected);
    }
    done(resumed.run(pay("c", 0.3), site.tool()));
    assert_eq!(rule(resumed.run(pay("x", 1e-30), site.tool())), "budgets.cash");
    done(open_with_tools(site, &tools, "other").run(pay("d", 0.6), site.tool()));
    assert_eq!(site.effects(), ["a", "b", "c", "d"]);
}

fn a_window_is_shared_by_runs_that_race_and_lets_go_in_time(site: &Site) {
    let daily = |window| {
        [(
            "pay",
            Tool::write().budget(Budget::new("daily", "amount", 50.0).per("to").window(window)),
        )]
    };
    open_with_tools(site, &[], "first");
    std::thread::scope(|scope| {
        for (n, to) in ["c1", "C1", " c1"].into_iter().cycle().take(8).enumerate() {
            scope.spawn(move || {
                open_with_tools(site, &daily(LONG), &format!("r{n}")).run(pay(to, 20), site.tool())
            });
        }
    });
    assert_eq!(site.effects().len(), 2);
    let run = open_with_tools(site, &daily(LONG), "last");
    assert_eq!(
        [pay("c2", 50), pay("c1", 10), pay("c1", 1), pay("", 1)]
            .map(|call| rule(run.run(call, site.tool()))),
        ["", "", "budgets.daily", "arguments"]
    );
    assert_eq!(
        rule(run.run(large("c3"), site.tool())),
        "budgets.daily",
        "no person is asked in vain"
    );

    let brief = open_with_tools(site, &daily(Duration::from_millis(300)), "brief");
    done(brief.run(pay("c4", 50), site.tool()));
    assert!((0..100_000).any(|_| brief.run(pay("c4", 50), site.tool()).is_ok()));
}

fn only_a_call_that_had_no_effect_gives_its_amount_back(site: &Site) {
    let budget = Budget::new("cash", "amount", 50.0);
    let run = open_with_tools(
        site,
        &[
            ("fenced", Tool::write().fenced().budget(budget.clone())),
            ("pay", Tool::write().errors_are_ambiguous().budget(budget)),
        ],
        "r",
    );
    let _ = run.run(call("fenced", "x", 50), |_| Err::<(), _>("before its token"));
    let lost = run.run(pay("lost", 30), |_| Err::<(), _>("timeout")).unwrap_err();
    assert_eq!(rule(run.run(call("fenced", "x", 30), site.tool())), "budgets.cash");
    let operator = site.gateway();
    operator
        .resolve(&operator.find(lost.action().unwrap()).wait().unwrap(), "boss", Finding::Absent)
        .wait()
        .unwrap();
    done(run.run(pay("lost", 30), site.tool()));
    done(run.run(call("fenced", "rest", 20), site.tool()));
    assert_eq!(site.effects(), ["lost", "rest"]);
}

fn steps_and_tokens_are_shared_and_nothing_runs_after_their_limit(site: &Site) {
    let options = |name| RunOptions::new(name).max_steps(3).max_tokens(100).max_cost(1.0);
    for (name, last, limit) in [
        ("a", Usage::step(0, 0.0), "steps"),
        ("b", Usage::step(71, 0.0), "tokens"),
        ("c", Usage::step(0, 0.6), "cost"),
        ("d", Usage::step(0, f64::NAN), "cost"),
    ] {
        let run = site.run(options(name));
        let wanted = Usage::step(90, 0.5);
        let child = run.delegate("child").wait().unwrap();
        assert!(child.reserve(wanted).wait().unwrap());
        child.settle(wanted, Usage::step(30, 0.5), "").wait().unwrap();
        if limit == "steps" {
            for _ in 0..2 {
                assert!(run.reserve(last).wait().unwrap());
            }
        }
        let early = run.submit(0, [small("x")]).wait().unwrap();
        assert!(!site.run(name).reserve(last).wait().unwrap());
        let raised = site.run(RunOptions::new(name).max_steps(99).max_tokens(999).max_cost(9.0));
        assert!(!raised.reserve(Usage::step(0, 0.0)).wait().unwrap());
        assert_eq!(
            [rule(early[0].run(site.tool())), rule(child.run(small("x"), site.tool()))],
            [(); 2].map(|()| format!("limits.{limit}"))
        );
    }
    assert!(site.effects().is_empty());
}

fn loops_are_told_from_work_by_the_results(site: &Site) {
    let many = |step: &dyn Fn(u32) -> String| (0..12).map(step).collect::<Vec<_>>().join(" ");
    // A case starts with its calls, each written as `TOOL:ARGUMENT:RESULT`. Then come the index of the
    // first call that must be denied and the rule that denies it, or `None` if all must pass.
    let cases = [
        (many(&|n| format!("look:job:{n}%")), None),
        (many(&|_| "look:job:busy".into()), Some((4, "loops.repeat"))),
        (many(&|_| "poll:job:busy".into()), None),
        (many(&|_| "pay:a:ok".into()), Some((4, "loops.repeat"))),
        (many(&|n| format!("look:page{n}:text{n}")), None),
        (many(&|n| format!("look:account{n}:owes{n} look:policy:same pay:account{n}:ok")), None),
        (many(&|n| format!("pay:account{n}:ok")), None),
        (many(&|n| format!("pay:edit{n}:ok look:tests:red")), None),
        (many(&|_| "look:x:1 look:y:2".into()), Some((5, "loops.cycle"))),
        (many(&|_| "look:x:1 look:y:2 pay:z:3".into()), Some((8, "loops.cycle"))),
        (many(&|n| format!("look:query{n}:nothing")), Some((9, "loops.stall"))),
        ((0..9).map(|n| format!("look:account{n}:none ")).collect::<String>() + "pay:a:ok", None),
        (many(&|n| format!("pay:try{n}:error")), Some((9, "loops.stall"))),
    ];
    for (n, (steps, expected)) in cases.into_iter().enumerate() {
        for (loops, batch) in
            [(Loops::default(), false), (Loops::default(), true), (Loops::OFF, false)]
        {
            let gateway = site.gateway().tool("poll", Tool::read().may_repeat()).loops(loops);
            let run = gateway.open(format!("{n} {batch} {loops:?}"), "agent").wait().unwrap();
            let steps: Vec<Vec<_>> =
                steps.split(' ').map(|step| step.split(':').collect()).collect();
            let calls = || steps.iter().map(|step| call(step[0], step[1], 1));
            let tickets = if batch { run.submit(0, calls()).wait().unwrap() } else { Vec::new() };
            let rules = calls().zip(&steps).enumerate().map(|(at, (call, step))| {
                let tool = |_| if step[2] == "error" { Err("no") } else { Ok(step[2].to_owned()) };
                (at, rule(if batch { tickets[at].run(tool) } else { run.run(call, tool) }))
            });
            let first = rules.into_iter().find(|(_, rule)| !rule.is_empty());
            assert_eq!(
                first,
                expected.filter(|_| loops != Loops::OFF).map(|(at, rule)| (at, rule.into())),
                "case {n}"
            );
        }
    }
}

fn the_first_verified_subject_binds_the_run_and_order_needs_a_success(site: &Site) {
    let tools = [
        ("verify", Tool::read().verifies("patient", "to")),
        ("pay", Tool::write().pinned("patient", "to").after("look")),
    ];
    let run = open_with_tools(site, &tools, "r");
    let verify = |to| call("verify", to, 1);
    let (works, fails) = (|_| Ok::<_, &str>(String::new()), |_| Err::<String, _>("no match"));
    let _ = run.run(verify("b"), fails);
    assert_eq!(rule(run.run(small("b"), site.tool())), "pins.patient");
    let rival = run.run(verify("a"), |_| Ok::<_, &str>(rule(run.run(verify("b"), works))));
    assert_eq!(done(rival).0, "pins.patient");
    let _ = run.run(call("look", "x", 1), fails);
    assert_eq!(rule(run.run(small("a"), site.tool())), "order");

    let child = open_with_tools(site, &tools, "r").delegate("child").wait().unwrap();
    let batch = child
        .submit(0, [call("look", "x", 2), small("a"), small("b"), verify("b"), verify("a")])
        .wait()
        .unwrap();
    assert_eq!(
        batch.iter().map(|ticket| rule(ticket.run(site.tool()))).collect::<Vec<_>>(),
        ["", "", "pins.patient", "pins.patient", ""]
    );
    assert_eq!(rule(open_with_tools(site, &tools, "next").run(verify("b"), works)), "");
    let keyed =
        [("pay", Tool::write().key(["to"])), ("fenced", Tool::write().fenced().after("pay"))];
    for name in ["once", "replayed"] {
        let run = open_with_tools(site, &keyed, name);
        done(run.run(small("k"), site.tool()));
        done(run.run(call("fenced", name, 1), site.tool()));
    }
    assert_eq!(site.effects(), ["x", "a", "a", "k", "once", "replayed"]);
}

fn only_a_later_yes_to_these_details_counts_and_only_once(site: &Site) {
    let run =
        open_with_tools(site, &[("pay", Tool::write().read_back("Pay {amount} to {to}?"))], "r")
            .waiting(LONG);
    let at = |turn, millis| Moment { turn, millis };
    let read_back = || {
        let held = run.run(small("a"), site.tool()).unwrap_err();
        run.read_back(held.action().unwrap(), at(2, 5000)).wait().unwrap();
    };
    assert!(!run.heard(true, at(1, 1000)).wait().unwrap());
    for (is_yes, began) in
        [(true, at(1, 1000)), (true, at(3, 4999)), (true, at(2, 6000)), (false, at(3, 6000))]
    {
        read_back();
        assert!(!run.heard(is_yes, began).wait().unwrap());
        assert!(!run.heard(true, at(9, 9000)).wait().unwrap(), "the details must be read again");
    }
    read_back();
    assert!(
        run.heard(true, at(3, 6000)).wait().unwrap()
            && !run.heard(false, at(3, 7000)).wait().unwrap()
    );
    read_back();
    assert!(run.heard(true, at(3, 5001)).wait().unwrap());
    let rules =
        [call("pay", "a", 2), small("a"), small("a")].map(|call| rule(run.run(call, site.tool())));
    assert_eq!(
        (rules, site.effects()),
        (["read-back", "", "read-back"].map(String::from), vec!["a".into()])
    );
}

#[test]
fn two_budgets_of_one_call_are_counted_apart_and_a_refusal_gives_the_amounts() {
    let site = Site::sqlite();
    let budget = |name| Budget::new(name, "amount", 10.5);
    let run = open_with_tools(
        &site,
        &[("pay", Tool::write().budget(budget("a")).budget(budget("b")))],
        "r",
    );
    done(run.run(pay("first", 10.5), site.tool()));
    done(run.run(pay("free", 0.0), site.tool()));
    let refusal = run.run(pay("x", 1.25), site.tool()).unwrap_err();
    assert!(refusal.reason().contains("it would take 1.25, and 0 of 10.5 is left"), "{refusal}");
    assert_eq!(site.effects(), ["first", "free"]);
}
