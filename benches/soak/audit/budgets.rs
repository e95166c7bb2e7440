//! No account pays more than it has, and none refuses a credit before it has run out.

use std::collections::BTreeMap;

use super::Seen;
use crate::Config;
use crate::tickets::{CREDITS_PER_ACCOUNT, account_of, tenant_of};

#[derive(Default)]
struct Account {
    paid: u64,
    /// The credits that may have held a reservation at some time. One that was given back later
    /// still explains why another credit was denied meanwhile.
    may_have_reserved: u64,
    has_denied: bool,
}

pub(super) fn check(config: &Config, seen: &Seen, faults: &mut Vec<String>) {
    let mut accounts: BTreeMap<_, Account> = BTreeMap::new();
    for ticket in 0..config.tickets {
        let Some(number) = account_of(ticket) else { continue };
        let account = accounts.entry((tenant_of(ticket), number)).or_default();
        let has = |kind| seen.has(kind, ticket);
        account.paid += u64::from(has("effect"));
        account.may_have_reserved += u64::from(has("preparing") || has("told-Cancelled"));
        account.has_denied |= has("told-Denied");
    }
    for ((tenant, number), account) in accounts {
        let paid = format!("account {number} of tenant {tenant} paid {}", account.paid);
        if account.paid > CREDITS_PER_ACCOUNT {
            faults.push(format!("{paid}: overspent"));
        }
        if account.has_denied && account.may_have_reserved < CREDITS_PER_ACCOUNT {
            faults.push(format!("{paid}: denied with budget left"));
        }
    }
}
