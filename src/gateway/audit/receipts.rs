//! Reads the receipts: the audit log of all that was asked for, decided and done.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Head;
use crate::gateway::api::{Error, Reply};
use crate::gateway::driver::Gateway;
use crate::gateway::journal::receipt_row::{Body, Header, ReceiptRow};
use crate::gateway::journal::{Durability, Whose, decode};
use crate::toolkit::json;

/// How many receipts are read in one transaction.
const PAGE: usize = 256;

/// One event in the audit log. `docs/lifecycle.md` lists the events.
///
/// # Examples
///
/// ```
/// use agent_boundary::gateway::{Gateway, Journal};
/// use agent_boundary::harness::{Boundary, Call};
///
/// let gateway = Gateway::new(Boundary::new(), Journal::memory());
/// let run = gateway.open("ticket-7", "support-bot").wait()?;
/// run.run(Call::parse("pay", "{}"), |_| Ok::<_, String>(()))??;
///
/// let receipts = gateway.receipts(Some("ticket-7"), 0).wait()?;
/// let events: Vec<_> = receipts.iter().map(|receipt| receipt.event.as_str()).collect();
/// assert_eq!(events, ["opened", "requested", "committing", "succeeded"]);
/// assert_eq!(gateway.verify(None).wait()?.receipts(), 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Receipt {
    /// The receipt's number in the chain, counted from 1.
    pub seq: u64,
    /// The time, in milliseconds since 1970. It is never earlier than that of the receipt before.
    pub at: u64,
    /// What happened.
    pub event: String,
    /// The run's name. It is empty for an event of the whole journal, such as a pause.
    pub run: String,
    /// The run's tenant. It is empty if the run names none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    /// The action's id.
    pub action: Option<String>,
    /// The action's tool.
    pub tool: Option<String>,
    /// Who did it. `None` if it was the rules, the clock or the tool.
    pub actor: Option<String>,
    /// The rule that asked or denied.
    pub rule: Option<String>,
    /// For the event `observed`: `ask` or `deny`, which is what the rule would have done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<String>,
    /// The reason that the rule or the person gave. It may be empty.
    pub reason: String,
    /// The action's digest.
    pub digest: Option<String>,
    /// The arguments of a request or of an edit, with secrets masked.
    pub args: Option<Value>,
    /// The hash of the policy under which the receipt was written.
    pub policy: String,
}

impl Gateway {
    /// A page of the receipts that follow the one numbered `after`, of one run or of all runs. Start
    /// with 0. A page of large receipts is short, and only an empty page is the end.
    pub fn receipts(&self, run: Option<&str>, after: u64) -> Reply<Vec<Receipt>> {
        let page = self.rows(run, after);
        Reply::new(async { page.await?.iter().map(read).collect() })
    }

    /// [`receipts`](Self::receipts) of all runs, without their reasons, digests and arguments.
    #[doc(hidden)]
    pub fn receipt_headers(&self, after: u64) -> Reply<Vec<Receipt>> {
        let page = self.rows(None, after);
        let header = |row| read(&ReceiptRow { body: None, ..row });
        Reply::new(async move { page.await?.into_iter().map(header).collect() })
    }

    /// How many receipts the chain has.
    #[doc(hidden)]
    pub fn receipt_count(&self) -> Reply<u64> {
        self.journal.transact(Durability::Unsynced, |tx| tx.chain_length())
    }

    /// What [`receipts`](Self::receipts) returns, as it is stored.
    pub(super) fn rows(&self, run: Option<&str>, after: u64) -> Reply<Vec<ReceiptRow>> {
        let (run, tenant) = (run.map(String::from), self.tenant.clone());
        // Rows before the first head may be left over from archiving, or planted. `verify` does not
        // check them, so they are never shown.
        self.journal.transact(Durability::Unsynced, move |tx| {
            let after = after.max(Head::first(tx)?.receipts());
            tx.set_tenant(tenant.as_deref().unwrap_or_default());
            let of_all_runs = if tenant.is_some() { Whose::Tenant } else { Whose::AllTenants };
            tx.receipts(run.as_deref().map_or(of_all_runs, Whose::Run), after, PAGE)
        })
    }

    /// Where the journal's own part of the chain starts. That is the head at which the latest archive
    /// ends, or a head of 0 receipts if there is no archive.
    pub fn first_head(&self) -> Reply<Head> {
        self.journal.transact(Durability::Unsynced, Head::first)
    }

    /// The next page of all receipts, as they are stored.
    pub(super) fn page(&self, after: u64) -> Reply<Vec<ReceiptRow>> {
        self.journal
            .transact(Durability::Unsynced, move |tx| tx.receipts(Whose::AllTenants, after, PAGE))
    }
}

pub(super) fn read(row: &ReceiptRow) -> Result<Receipt, Error> {
    let Header { seq, at, event, run, tenant, action, tool, actor, rule, observed, policy, .. } =
        decode(&row.header)?;
    let Body { reason, digest, args, .. } =
        row.body.as_deref().map(decode).transpose()?.unwrap_or_default();
    let args = args.map(|args| json::read(&args).map_err(Error::damaged)).transpose()?;
    let observed = observed.map(|decision| decision.name().into());
    Ok(Receipt {
        seq,
        at,
        event,
        run,
        tenant,
        action,
        tool,
        actor,
        rule,
        observed,
        reason,
        digest,
        args,
        policy,
    })
}
