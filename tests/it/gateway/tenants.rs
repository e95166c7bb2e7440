//! Tests that two tenants share nothing, although their runs, keys and calls are the same.

use std::time::Duration;

use agent_boundary::gateway::{
    Budget, ErrorKind, Gateway, Request, Run, RunOptions, StoppedKind, Term, Tool,
};
use agent_boundary::harness::{Boundary, Verdict};

use super::{LONG, NOTHING, Site, call, done, kind, large, small};

on_each_journal!(
    a_turn_and_a_business_key_are_replayed_only_in_their_tenant,
    a_service_gets_another_key_from_each_tenant,
    a_budget_is_shared_by_a_tenants_runs_and_their_children_alone,
    an_approval_a_grant_and_a_rejection_count_in_one_tenant,
    a_confined_gateway_finds_nothing_of_another_tenant,
    a_tenants_pause_and_the_owners_are_separate,
    labels_a_cancel_and_an_erase_stay_in_their_tenant,
    an_unknown_outcome_makes_only_its_own_tenant_ask,
    no_fact_of_a_call_changes_the_tenant_that_rules_see,
);

fn open(gateway: &Gateway, tenant: &str, run: &str) -> Run {
    gateway.open(RunOptions::new(run).tenant(tenant), "agent").wait().unwrap()
}

/// The run `r` of this tenant, through a new gateway.
fn run(site: &Site, tenant: &str) -> Run {
    open(&site.gateway(), tenant, "r")
}

fn a_turn_and_a_business_key_are_replayed_only_in_their_tenant(site: &Site) {
    let replays = ["acme", "globex", "", "acme", ""].map(|tenant| {
        let keyed = Request::new(small("keyed")).key("order-7");
        let run = run(site, tenant);
        [done(run.run(small("first"), site.tool())).1, done(run.run(keyed, site.tool())).1]
    });
    assert_eq!(replays, [[false; 2], [false; 2], [false; 2], [true; 2], [true; 2]]);
    assert_eq!(site.effects(), ["first", "keyed"].repeat(3));
}

fn a_service_gets_another_key_from_each_tenant(site: &Site) {
    let keys = ["acme", "globex", ""].map(|tenant| {
        let keyed = Request::new(small("a")).key("order-7");
        done(run(site, tenant).run(keyed, |action| Ok::<_, String>(action.key().to_owned()))).0
    });
    assert!(keys[0] != keys[1] && keys[0] != keys[2] && keys[2] == "order-7", "{keys:?}");
}

fn a_budget_is_shared_by_a_tenants_runs_and_their_children_alone(site: &Site) {
    let budget = Budget::new("cash", "amount", 10.0).window(LONG);
    let gateway = site.gateway().tool("pay", Tool::write().budget(budget));
    for tenant in ["acme", "globex", ""] {
        done(open(&gateway, tenant, "r").run(call("pay", "first", 8), site.tool()));
        let child = open(&gateway, tenant, "other").delegate("child").wait().unwrap();
        assert_eq!(child.tenant(), tenant);
        assert_eq!(kind(child.run(call("pay", "second", 8), site.tool())), StoppedKind::Denied);
    }
    let escape = open(&gateway, "acme", "r").delegate(RunOptions::new("child").tenant("initech"));
    assert_eq!(escape.wait().unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(site.effects(), ["first"; 3]);
}

fn an_approval_a_grant_and_a_rejection_count_in_one_tenant(site: &Site) {
    let send = |tenant, to| {
        let outcome = run(site, tenant).run(Request::new(large(to)).unnumbered(), site.tool());
        outcome.err().map(|stopped| stopped.kind())
    };
    let (tenants, waits) = (["acme", "globex", "initech"], Some(StoppedKind::Pending));
    assert_eq!(tenants.map(|tenant| send(tenant, "a")), [waits; 3]);
    let (owner, entries) = site.inbox();
    let of = |tenant| entries.iter().find(|entry| entry.tenant() == tenant).unwrap();
    owner.grant(of("acme"), "boss", Term::Time(LONG)).wait().unwrap();
    owner.reject(of("globex"), "boss").wait().unwrap();
    assert_eq!(tenants.map(|it| send(it, "a")), [None, Some(StoppedKind::Rejected), waits]);
    assert_eq!(["acme", "globex", ""].map(|tenant| send(tenant, "b")), [None, waits, waits]);
    assert_eq!(site.effects(), ["a", "b"]);
}

fn a_confined_gateway_finds_nothing_of_another_tenant(site: &Site) {
    let theirs = open(&site.gateway(), "globex", "theirs");
    assert_eq!(kind(theirs.run(large("granted"), site.tool())), StoppedKind::Pending);
    let (owner, entries) = site.inbox();
    let grant = owner.grant(&entries[0], "boss", Term::Run).wait().unwrap();
    assert_eq!(kind(run(site, "globex").run(large("a"), site.tool())), StoppedKind::Pending);
    let entry = site.inbox().1.remove(0);
    for tenant in ["acme", ""] {
        let confined = site.gateway().tenant(tenant);
        assert!(confined.inbox().wait().unwrap().is_empty());
        assert!(confined.grants().wait().unwrap().is_empty());
        assert!(confined.receipts(None, 0).wait().unwrap().is_empty());
        assert!(confined.receipts(Some("r"), 0).wait().unwrap().is_empty());
        for attempt in [
            confined.find(entry.id()).wait().map(drop),
            confined.find(&entry.id()[..6]).wait().map(drop),
            confined.approve(&entry, "boss").wait(),
            confined.reject(&entry, "boss").wait(),
            confined.grant(&entry, "boss", Term::Run).wait().map(drop),
            confined.cancel_action(entry.id(), "boss").wait(),
            confined.revoke(grant.id(), "boss").wait(),
            confined.status("r").wait().map(drop),
            confined.cancel("r", "boss").wait().map(drop),
            confined.erase("r", "boss").wait().map(drop),
        ] {
            assert_eq!(attempt.unwrap_err().kind(), ErrorKind::NotFound);
        }
        assert!(confined.open(RunOptions::new("r").tenant("globex"), "agent").wait().is_err());
        let archived = confined.archive(Duration::ZERO, site.ledger.with_extension("old"), "boss");
        assert_eq!(archived.unwrap_err().kind(), ErrorKind::Refused);
    }
    assert_eq!(kind(run(site, "globex").run(large("a"), site.tool())), StoppedKind::Pending);
    assert_eq!(site.effects(), NOTHING);
    site.gateway().tenant("globex").approve(&entry, "boss").wait().unwrap();
    done(run(site, "globex").run(large("a"), site.tool()));
    assert_eq!(site.effects(), ["a"]);
}

fn a_tenants_pause_and_the_owners_are_separate(site: &Site) {
    let (owner, acme) = (site.gateway(), site.gateway().tenant("acme"));
    let passing = |name| {
        let passes = |it: &&str| open(&owner, it, name).run(small(name), site.tool()).is_ok();
        Vec::from_iter(["acme", "globex"].into_iter().filter(passes))
    };
    acme.pause("boss").wait().and(owner.unpause("boss").wait()).unwrap();
    assert_eq!(passing("a"), ["globex"]);
    owner.pause("boss").wait().and(acme.unpause("boss").wait()).unwrap();
    assert_eq!(passing("b"), NOTHING);
    owner.unpause("boss").wait().unwrap();
    assert_eq!(passing("c"), ["acme", "globex"]);
    assert_eq!(site.effects(), ["a", "c", "c"]);
}

fn labels_a_cancel_and_an_erase_stay_in_their_tenant(site: &Site) {
    let tenants = ["acme", "globex", "initech", ""];
    let runs = tenants.map(|tenant| run(site, tenant));
    runs.iter().for_each(|run| drop(done(run.run(small("first"), site.tool()))));
    runs[0].label(["untrusted"]).wait().unwrap();
    assert_eq!(runs.each_ref().map(|run| run.labels().wait().unwrap().len()), [1, 0, 0, 0]);
    site.gateway().tenant("globex").erase("r", "boss").wait().unwrap();
    site.gateway().cancel("r", "boss").wait().unwrap();
    let passes = runs.map(|run| run.run(small("second"), site.tool()).is_ok());
    assert_eq!(passes, [true, false, true, false]);
    assert_eq!(site.effects().len(), 6);
    let has_arguments = |tenant| {
        let receipts = site.gateway().tenant(tenant).receipts(Some("r"), 0).wait().unwrap();
        receipts.iter().any(|it| it.args.as_ref().is_some_and(|args| args["to"] == "first"))
    };
    assert_eq!(tenants.map(has_arguments), [true, false, true, true]);
    site.gateway().verify(None).wait().unwrap();
}

fn an_unknown_outcome_makes_only_its_own_tenant_ask(site: &Site) {
    let gateway = site.gateway().ask_after_unknown().ambiguous(|_: &String| true);
    let [acme, globex] = ["acme", "globex"].map(|tenant| open(&gateway, tenant, "r"));
    let lost = acme.run(small("lost"), |_| Err::<(), _>(String::from("no reply")));
    assert_eq!(kind(lost), StoppedKind::Unknown);
    assert!(acme.run(small("reworded"), site.tool()).is_err());
    done(globex.run(small("theirs"), site.tool()));
    assert_eq!(site.effects(), ["theirs"]);
}

fn no_fact_of_a_call_changes_the_tenant_that_rules_see(site: &Site) {
    let rules = Boundary::new().rule("paying", |call| match call.fact::<&str>("run.tenant") {
        Ok("acme") => Verdict::Allow,
        _ => Verdict::deny("that is not in the plan"),
    });
    let gateway = Gateway::new(rules, site.journal());
    for (tenant, claimed) in [("globex", "acme"), ("", "acme"), ("acme", "globex")] {
        let call = small(&format!("in {tenant}")).with_fact("run.tenant", claimed);
        drop(open(&gateway, tenant, "r").run(call, site.tool()));
    }
    assert_eq!(site.effects(), ["in acme"]);
}
