//! Tests budgets whose account is a fact or the principal, which the model cannot choose.

use agent_boundary::gateway::{Budget, Gateway, Request, StoppedKind, Tool};
use agent_boundary::harness::Call;
use serde_json::{Value, json};

use super::{LONG, Site, call, done, kind};

on_each_journal!(
    a_fact_chooses_the_account_and_no_argument_does,
    the_principal_chooses_the_account_and_no_fact_or_argument_does,
    an_edited_call_draws_on_the_account_of_its_facts,
);

fn cash(max: f64) -> Budget {
    Budget::new("cash", "amount", max).window(LONG)
}

fn gateway(site: &Site, budget: Budget) -> Gateway {
    site.gateway().tool("pay", Tool::write().budget(budget))
}

fn a_fact_chooses_the_account_and_no_argument_does(site: &Site) {
    let run = gateway(site, cash(10.0).per_fact("/user/id")).open("r", "agent").wait().unwrap();
    let pay = |to: &str, id: Value| {
        let call = Call::new("pay", json!({"to": to, "amount": 8, "user": {"id": to}}));
        run.run(call.with_fact("user", json!({"id": id})), site.tool())
    };
    done(pay("a", json!("x")));
    assert_eq!(pay("b", json!("x")).unwrap_err().rule(), Some("budgets.cash"));
    done(pay("c", json!("X")));
    done(pay("d", json!(7)));
    for unreadable in [Value::Null, json!(" "), json!(true), json!(["y", "z"])] {
        let denied = pay("e", unreadable).unwrap_err();
        assert!(denied.reason().contains("must supply the fact `user/id`"), "{denied}");
    }
    assert_eq!(site.effects(), ["a", "c", "d"]);
}

fn the_principal_chooses_the_account_and_no_fact_or_argument_does(site: &Site) {
    let gateway = gateway(site, cash(10.0).per_principal())
        .tool("tip", Tool::write().budget(cash(10.0).per("principal")));
    let pay = |tool, to: &str, principal: &str, claimed: &str| {
        let run = gateway.open(to, principal).wait().unwrap();
        let call = Call::new(tool, json!({"to": to, "amount": 8, "principal": claimed}));
        run.run(call.with_fact("principal", json!({"name": claimed})), site.tool()).is_ok()
    };
    // An argument of that name is only an argument, and cannot drain a principal's account.
    assert!(pay("tip", "a", "eve", "ada") && pay("tip", "b", "eve", "PRINCIPAL ada"));
    assert!(pay("pay", "c", "ada", "ada") && !pay("pay", "d", "Ada", "bob"));
    assert!(pay("pay", "e", "bob", "ada"));
    assert_eq!(site.effects(), ["a", "b", "c", "e"]);
}

fn an_edited_call_draws_on_the_account_of_its_facts(site: &Site) {
    let gateway = gateway(site, cash(500.0).per_fact("user"));
    let pay = |to, amount, user: &str| {
        let request = Request::new(call("pay", to, amount).with_fact("user", user)).step(to);
        gateway.open(to, "agent").wait().unwrap().run(request, site.tool())
    };
    assert_eq!(kind(pay("a", 200, "x")), StoppedKind::Pending);
    let (operator, entries) = site.inbox();
    let edit = json!({"to": "edited", "amount": 450, "user": "y"});
    operator.approve_edited(&entries[0], "boss", edit).wait().unwrap();
    done(pay("a", 200, "x"));
    assert_eq!(kind(pay("b", 60, "x")), StoppedKind::Denied);
    done(pay("c", 60, "y"));
    assert_eq!(site.effects(), ["edited", "c"]);
}
