//! Two tenants send the same calls, in runs of the same name where the front end takes one.

use serde_json::{Value, json};

use super::bank::Bank;
use super::pay;

impl Bank {
    /// Sends the calls in this tenant, and returns how many of them had their effect.
    fn paid_in(&self, tenant: Option<&'static str>, calls: &[Value]) -> usize {
        let before = self.ledger().len();
        self.tenant.set(tenant);
        self.send(calls);
        self.tenant.set(None);
        self.ledger().len() - before
    }

    /// The same policy must decide every recorded call as it did.
    #[track_caller]
    fn assert_replays(&self) {
        let replay = crate::feed(self.command(&["replay"]).spawn().unwrap(), b"");
        assert!(replay.out.starts_with("Nothing would change, in"), "{replay:?}");
        assert!(!replay.out.contains("Not judged"), "{replay:?}");
    }
}

const ACME: Option<&str> = Some("acme");
const GLOBEX: Option<&str> = Some("globex");

pub(super) fn each_tenant_has_its_own_keys(bank: &Bank) {
    let paid = [ACME, ACME, GLOBEX, None, GLOBEX].map(|it| bank.paid_in(it, &[pay(7, 5)]));
    assert_eq!(paid, [1, 0, 1, 1, 0]);
    bank.assert_replays();
}

pub(super) fn each_tenant_has_its_own_budget(bank: &Bank) {
    assert_eq!(bank.paid_in(ACME, &[pay(1, 8)]), 1);
    assert_eq!(bank.paid_in(GLOBEX, &[pay(2, 8)]), 1);
    assert_eq!(bank.paid_in(ACME, &[pay(3, 8)]), 0);
    assert_eq!(bank.paid_in(None, &[pay(4, 8)]), 1);
    bank.assert_replays();
}

/// The call has an argument of the fact's name, which must not stand in for it.
pub(super) fn a_budget_per_fact_denies_a_call_without_the_fact(bank: &Bank) {
    let said = bank.send(&[pay(1, 5)]);
    assert!(bank.ledger().is_empty() && said.contains("must supply the fact `order`"), "{said}");
}

pub(super) fn an_answer_is_for_one_tenant(bank: &Bank) {
    let calls = [pay(1, 5)];
    let [acmes, globexs, waiting] = [ACME, GLOBEX, Some("initech")].map(|tenant| {
        assert_eq!(bank.paid_in(tenant, &calls), 0);
        let notified = bank.next_notification();
        assert_eq!(notified["tenant"], json!(tenant));
        notified["id"].as_str().unwrap().to_owned()
    });
    bank.harness(&["reject", &globexs]);
    bank.harness(&["approve", &acmes, "--tenant", "acme"]);
    let paid = [Some("initech"), GLOBEX, ACME].map(|tenant| bank.paid_in(tenant, &calls));
    assert_eq!(paid, [0, 0, 1]);
    let pending = bank.harness(&["pending"]);
    assert_eq!(Vec::from_iter(pending.iter().map(|entry| &entry["id"])), [&json!(waiting)]);
    bank.assert_replays();
}

pub(super) fn a_pause_holds_its_own_tenant(bank: &Bank) {
    assert_eq!(bank.paid_in(ACME, &[pay(2, 5)]), 1);
    bank.harness(&["pause", "--tenant", "acme"]);
    bank.harness(&["unpause"]);
    assert_eq!([ACME, GLOBEX, None].map(|it| bank.paid_in(it, &[pay(1, 5)])), [0, 1, 1]);
    bank.harness(&["pause"]);
    bank.harness(&["unpause", "--tenant", "acme"]);
    assert_eq!([ACME, GLOBEX].map(|it| bank.paid_in(it, &[pay(1, 5)])), [0, 0]);
    bank.harness(&["unpause"]);
    assert_eq!(bank.paid_in(ACME, &[pay(1, 5)]), 1);
}

pub(super) fn each_tenant_has_its_own_labels(bank: &Bank) {
    bank.paid_in(ACME, &[json!({"page": "bill"})]);
    let to_a_stranger = [json!({"to": "eve@evil.example"})];
    assert_eq!([GLOBEX, None, ACME].map(|it| bank.paid_in(it, &to_a_stranger)), [1, 1, 0]);
    bank.assert_replays();
}

pub(super) fn a_rule_reads_the_tenant(bank: &Bank) {
    assert_eq!([ACME, GLOBEX, None].map(|it| bank.paid_in(it, &[pay(1, 5)])), [1, 0, 1]);
    bank.assert_replays();
}
