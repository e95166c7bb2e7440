//! Budgets: a ceiling on the sum of an argument over many calls, such as 500 in refunds a day.
//!
//! A call's amount is reserved before its tool starts, so that two calls at once cannot both take
//! the last of a budget. It is given back only if the call certainly had no effect.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Check, Context, Guard, GuardedAction, GuardedCall};
use crate::gateway::api::{Cause, Error, Tool, digest, millis, pointer};
use crate::gateway::journal::ActionRecord;
use crate::gateway::journal::tables::{ActionValue, Definition, SharedMap};

/// A ceiling on the sum of an argument. Tools whose budgets have the same name share one sum.
///
/// # Examples
///
/// ```
/// use agent_boundary::gateway::{Budget, Gateway, Journal, Tool};
/// use agent_boundary::harness::{Boundary, Call};
/// use serde_json::json;
///
/// let gateway = Gateway::new(Boundary::new(), Journal::memory())
///     .tool("refund", Tool::write().budget(Budget::new("refunds", "amount", 500.0)));
/// let run = gateway.open("ticket-7", "support-bot").wait()?;
/// let refund = |amount: u32| {
///     run.run(Call::new("refund", json!({"amount": amount})), |_| Ok::<_, String>(()))
/// };
///
/// assert!(refund(300).is_ok());
/// assert_eq!(refund(250).unwrap_err().reason(), "it would take 250, and 200 of 500 is left");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Budget {
    name: String,
    sum: String,
    max: f64,
    per: Option<Per>,
    window: Option<Duration>,
}

/// What chooses the account from which a call takes its amount. The texts are JSON Pointers.
#[derive(Clone, Debug)]
enum Per {
    Argument(String),
    Fact(String),
    Principal,
}

impl Budget {
    /// Lets the argument `sum` add up to `max` at most, in a run and its child runs together.
    pub fn new(name: impl Into<String>, sum: &str, max: f64) -> Self {
        Self { name: name.into(), sum: pointer::to_argument(sum), max, per: None, window: None }
    }

    /// Keeps a separate sum for each value of this argument, such as each customer. Upper and lower
    /// case count as the same value.
    ///
    /// The model writes the arguments, so it can get a fresh sum by naming another customer. To rule that
    /// out, use [`per_fact`](Self::per_fact) or [`per_principal`](Self::per_principal) instead.
    #[must_use]
    pub fn per(self, argument: &str) -> Self {
        Self { per: Some(Per::Argument(pointer::to_argument(argument))), ..self }
    }

    /// Keeps a separate sum for each value of this [fact](crate::harness::Call::with_fact), which the
    /// host supplies. A call without the fact is denied. This replaces any earlier `per`.
    #[must_use]
    pub fn per_fact(self, fact: &str) -> Self {
        Self { per: Some(Per::Fact(pointer::to_argument(fact))), ..self }
    }

    /// Keeps a separate sum for each [principal](crate::gateway::Principal) that a run acts for. A run has
    /// only one, so this is of use with a [`window`](Self::window). This replaces any earlier `per`.
    #[must_use]
    pub fn per_principal(self) -> Self {
        Self { per: Some(Per::Principal), ..self }
    }

    /// Adds up the calls of all the tenant's runs over this sliding window, and not of one run.
    #[must_use]
    pub fn window(self, window: Duration) -> Self {
        Self { window: Some(window), ..self }
    }
}

impl Tool {
    /// Makes each call take its amount from a budget before it runs. The amount is given back only
    /// if the call certainly had no effect.
    #[must_use]
    pub fn budget(self, budget: Budget) -> Self {
        self.with_setting(budget)
    }
}

/// An amount in billionths. It is an integer so that 0.1 and 0.2 add up to exactly 0.3.
type Amount = u128;
const ONE: Amount = 1_000_000_000;

/// A window is divided into this many buckets, so that what is stored does not grow with the number
/// of calls. In return, an amount counts for up to a hundredth of the window too long.
const BUCKETS_PER_WINDOW: u64 = 100;

/// The amounts that were taken, by the time at which their bucket ends. A budget without a window
/// has only the bucket 0.
type Buckets = BTreeMap<u64, Amount>;

/// What has been taken from each account of each budget. Erasing a run leaves this, because the
/// money was still spent.
const SPENT: SharedMap<Buckets> = SharedMap::new("budget");
/// What an action has taken, so that exactly that can be given back.
const RESERVED: ActionValue<Vec<Reservation>> = ActionValue::new("budgets");

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Reservation {
    section: String,
    account: String,
    bucket: u64,
    amount: Amount,
}

/// What one call would take from one budget.
struct Draw<'a> {
    budget: &'a Budget,
    /// The hash of what [`Budget::account_of`] gives for the call.
    account: String,
    amount: Amount,
}

pub(super) struct BudgetGuard;

impl Guard for BudgetGuard {
    fn name(&self) -> &'static str {
        "budgets"
    }

    fn tables(&self) -> &'static [Definition] {
        &[SPENT.definition, RESERVED.definition]
    }

    fn check_arguments(&self, call: &GuardedCall) -> Result<(), Cause> {
        draws(call).map(drop)
    }

    fn check_without_history(&self, call: &GuardedCall) -> Result<(), Cause> {
        let draws = draws(call)?;
        draws.iter().try_for_each(|draw| draw.fits(0, &draws))
    }

    fn check(
        &self,
        context: &mut Context,
        _: &ActionRecord,
        call: &GuardedCall,
    ) -> Result<Check, Error> {
        let draws = match draws(call) {
            Ok(draws) => draws,
            Err(unreadable) => return Ok(Check::Deny(unreadable)),
        };
        for draw in &draws {
            let spent = total(draw.buckets_in_window(context)?.into_values());
            if let Err(overdrawn) = draw.fits(spent, &draws) {
                return Ok(Check::Deny(overdrawn));
            }
        }
        Ok(Check::Pass)
    }

    fn on_start(
        &self,
        context: &mut Context,
        action: &mut GuardedAction,
        call: &GuardedCall,
    ) -> Result<(), Error> {
        let mut reserved = action.take(&RESERVED)?.unwrap_or_default();
        for draw in draws(call).unwrap_or_default() {
            let section = draw.section(context.family);
            let bucket = draw.bucket_at(context.now());
            let mut buckets = draw.buckets_in_window(context)?;
            let in_bucket = buckets.entry(bucket).or_default();
            *in_bucket = in_bucket.saturating_add(draw.amount);
            context.set(SPENT.in_section(&section, &draw.account), &buckets)?;
            reserved.push(Reservation {
                section,
                account: draw.account,
                bucket,
                amount: draw.amount,
            });
        }
        if reserved.is_empty() { Ok(()) } else { action.save(&RESERVED, &reserved) }
    }

    fn on_no_effect(&self, context: &mut Context, action: &mut GuardedAction) -> Result<(), Error> {
        for reservation in action.take(&RESERVED)?.unwrap_or_default() {
            let account = || SPENT.in_section(&reservation.section, &reservation.account);
            let mut buckets = context.get(account())?.unwrap_or_default();
            if let Some(spent) = buckets.get_mut(&reservation.bucket) {
                *spent = spent.saturating_sub(reservation.amount);
            }
            context.set(account(), &buckets)?;
        }
        Ok(())
    }

    fn ends_supervised_run(&self, denial: &Cause) -> Option<Cause> {
        denial.rule.starts_with("budgets.").then(|| denial.clone())
    }
}

impl Draw<'_> {
    /// Fails if the account, from which `spent` has been taken, has too little left for this call.
    fn fits(&self, spent: Amount, draws_of_call: &[Self]) -> Result<(), Cause> {
        // One call may take from the same account through two of its arguments.
        let same_account = draws_of_call
            .iter()
            .filter(|other| other.budget.name == self.budget.name && other.account == self.account);
        let wanted = total(same_account.map(|draw| draw.amount));
        let max = amount(&self.budget.max.into()).unwrap_or_default();
        if spent.saturating_add(wanted) <= max {
            return Ok(());
        }
        let [wanted, left, max] = [wanted, max.saturating_sub(spent), max].map(as_decimal);
        let reason = format!("it would take {wanted}, and {left} of {max} is left");
        Err(Cause::new(&format!("budgets.{}", self.budget.name), reason))
    }

    /// The first part of this budget's keys in [`SPENT`]. All runs share a budget that has a window.
    /// Each family has its own copy of any other, so the family's name is then part of the key.
    fn section(&self, family: &str) -> String {
        match self.budget.window {
            Some(_) => format!("{:?}", self.budget.name),
            None => format!("{:?} in {family}", self.budget.name),
        }
    }

    /// The bucket into which an amount goes that is taken at this time.
    fn bucket_at(&self, now: u64) -> u64 {
        let Some(window) = self.budget.window.map(millis) else { return 0 };
        (now + 1).next_multiple_of(window.div_ceil(BUCKETS_PER_WINDOW).max(1))
    }

    /// The account's buckets, without those that have left the window.
    fn buckets_in_window(&self, context: &mut Context) -> Result<Buckets, Error> {
        let account = SPENT.in_section(&self.section(context.family), &self.account);
        let mut buckets = context.get(account)?.unwrap_or_default();
        if let Some(window) = self.budget.window.map(millis) {
            buckets.retain(|end, _| end + window > context.now());
        }
        Ok(buckets)
    }
}

/// The longest window of the call's budgets, in milliseconds. It is 0 if none has one.
#[cfg(feature = "sqlite")]
pub(crate) fn longest_window(call: &GuardedCall) -> u64 {
    call.settings().filter_map(|budget: &Budget| budget.window).max().map_or(0, millis)
}

/// Whether a fact chooses the account in one of the call's budgets.
#[cfg(feature = "sqlite")]
pub(crate) fn needs_facts(call: &GuardedCall) -> bool {
    call.settings().any(|budget: &Budget| matches!(budget.per, Some(Per::Fact(_))))
}

impl Budget {
    /// The name of the account from which this call takes its amount.
    ///
    /// An argument's value is put in lower case, and the other kinds start with a word in upper case. So
    /// if budgets of one name differ in their `per`, no argument can name a principal's or a fact's account.
    fn account_of(&self, call: &GuardedCall) -> Result<String, Cause> {
        match &self.per {
            None => Ok(String::new()),
            Some(Per::Argument(argument)) => pointer::identifier(call.args, argument)
                .map(|value| value.to_lowercase())
                .ok_or_else(|| self.argument_must_be(argument, "one name or number")),
            Some(Per::Fact(fact)) => {
                let value = pointer::identifier(&call.facts.clone().into(), fact);
                value.map(|value| format!("FACT {value}")).ok_or_else(|| self.lacks_fact(fact))
            }
            // The gateway sets this fact itself, over any that the host gave.
            Some(Per::Principal) => {
                let name = call.facts.get("principal").and_then(|it| it.get("name")?.as_str());
                let name = name.ok_or_else(|| self.lacks_fact("principal"))?;
                Ok(format!("PRINCIPAL {}", name.trim().to_lowercase()))
            }
        }
    }

    fn argument_must_be(&self, argument: &str, what: &str) -> Cause {
        let (name, argument) = (&self.name, pointer::shown(argument));
        let reason = format!("for the budget `{name}`, argument `{argument}` must be {what}");
        Cause::new("arguments", reason)
    }

    /// This is not reported under the rule `arguments`, because no other arguments would help.
    fn lacks_fact(&self, fact: &str) -> Cause {
        let (name, fact) = (&self.name, pointer::shown(fact));
        let reason = format!(
            "for the budget `{name}`, the host must supply the fact `{fact}`, as one name or number"
        );
        Cause::new(&format!("budgets.{name}"), reason)
    }
}

/// What the call would take from each budget of its tool.
fn draws<'a>(call: &'a GuardedCall) -> Result<Vec<Draw<'a>>, Cause> {
    let draw = |budget: &'a Budget| {
        let amounts: Option<Vec<_>> =
            pointer::values(call.args, &budget.sum).into_iter().map(amount).collect();
        let amounts = amounts
            .filter(|amounts| !amounts.is_empty())
            .ok_or_else(|| budget.argument_must_be(&budget.sum, "a number that is not negative"))?;
        let account = call.in_namespace(digest::sha256(budget.account_of(call)?));
        Ok(Draw { budget, account, amount: total(amounts) })
    };
    call.settings().map(draw).collect()
}

/// A JSON number as an [`Amount`]. `None` if it is negative or not a number. A tiny positive number
/// counts as one billionth, so that no call is free.
fn amount(value: &Value) -> Option<Amount> {
    if let Some(whole) = value.as_u64() {
        return Some(Amount::from(whole) * ONE);
    }
    let number = value.as_f64().filter(|number| *number >= 0.0)?;
    let rounded = (number * ONE as f64).round() as Amount;
    Some(if number > 0.0 { rounded.max(1) } else { 0 })
}

fn total(amounts: impl IntoIterator<Item = Amount>) -> Amount {
    amounts.into_iter().fold(0, Amount::saturating_add)
}

fn as_decimal(amount: Amount) -> String {
    let digits = format!("{}.{:09}", amount / ONE, amount % ONE);
    digits.trim_end_matches('0').trim_end_matches('.').into()
}
