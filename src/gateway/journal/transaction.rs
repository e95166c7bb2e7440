//! Everything that a step of the state machine can read and write.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::receipt_row::{Body, Header, ReceiptRow};
use super::tenants::{pause_key, qualified};
use super::{ActionRecord, Approval, GrantRecord, List, RunRecord, migrations};
use crate::gateway::api::{Error, digest, millis};

/// About how much stored text one page of a listing may hold. Parsed JSON can take a hundred times the
/// memory of its text. An item that is larger than this still gets a page.
pub(crate) const PAGE_BYTES: usize = 1 << 20;

/// One transaction. Its step may reason as if it were the only one: what it writes is stored only if
/// all that it has read still holds at that moment. Otherwise the step is run again.
///
/// Runs, actions, lists, grants, pauses and tables are those of the present [`tenant`](Self::tenant),
/// unless a method says otherwise.
pub(crate) trait Transaction {
    /// The time in milliseconds since 1970. A step that had to wait long for a lock is run again, so
    /// that it never acts on a stale time.
    fn now(&self) -> u64;
    /// 32 hex digits that nobody can guess.
    fn random(&mut self) -> Result<String, Error> {
        random()
    }
    /// False for a replay's scratch journal, for which no receipt is even made.
    fn keeps_receipts(&self) -> bool {
        true
    }
    /// The version that the journal had before this connection migrated it.
    fn version_when_opened(&self) -> i64 {
        migrations::VERSION
    }
    /// The name under which this process holds claims.
    fn owner(&mut self) -> Result<String, Error>;
    /// Whether the process with that name is still alive.
    fn is_alive(&mut self, owner: &str) -> Result<bool, Error>;

    fn tenant(&self) -> &str;
    fn set_tenant(&mut self, tenant: &str);

    fn run(&mut self, name: &str) -> Result<Option<RunRecord>, Error> {
        let key = qualified(self.tenant(), name);
        self.run_under(&key)
    }
    /// The run of any tenant that has this [`qualified`] name.
    fn run_under(&mut self, key: &str) -> Result<Option<RunRecord>, Error>;
    /// Every run whose name starts with `name` and a slash.
    fn runs_below(&mut self, name: &str) -> Result<Vec<RunRecord>, Error>;
    fn put_run(&mut self, run: &RunRecord) -> Result<(), Error>;

    fn action(&mut self, id: &str) -> Result<Option<ActionRecord>, Error> {
        Ok(self.action_of_any_tenant(id)?.filter(|action| action.tenant == self.tenant()))
    }
    fn action_of_any_tenant(&mut self, id: &str) -> Result<Option<ActionRecord>, Error>;
    /// Says that these actions are about to be read, so that a distant store can fetch them together.
    fn expect_actions(&mut self, _ids: &[String]) {}
    /// Up to `most` ids of any tenant's actions that sort after `id`, in that order. This is not checked
    /// again at the commit, so nothing may depend on an id being absent.
    fn ids_after(&mut self, id: &str, most: usize) -> Result<Vec<String>, Error>;
    fn put_action(&mut self, action: &ActionRecord) -> Result<(), Error>;
    /// Removes an action's record, its payloads and its approval.
    fn drop_action(&mut self, id: &str) -> Result<(), Error>;

    /// The [entries](List::entry_of) of a list, which are mostly ids.
    fn listed(&mut self, list: List) -> Result<Vec<String>, Error>;
    /// The first of those that sorts after `after`.
    fn next_listed(&mut self, list: List, after: &str) -> Result<Option<String>, Error> {
        Ok(self.listed(list)?.into_iter().filter(|id| id.as_str() > after).min())
    }
    /// The actions in a list, the oldest first.
    fn open_actions(&mut self, list: List) -> Result<Vec<ActionRecord>, Error> {
        let ids = self.listed(list)?;
        self.expect_actions(&ids);
        let actions = ids.iter().filter_map(|id| self.action(id).transpose());
        let mut actions = actions.collect::<Result<Vec<_>, _>>()?;
        actions.sort_by_key(ActionRecord::age_order);
        Ok(actions)
    }
    /// The ids of any tenant's actions that are stored as committing although their process is gone.
    /// Each becomes unknown when it is next brought up to date.
    fn orphans(&mut self) -> Result<Vec<String>, Error>;

    fn payload(&mut self, action: &str, part: Part) -> Result<Option<String>, Error>;
    /// Stores a payload, or with `None` removes it. The action's record must have been stored.
    fn put_payload(&mut self, action: &str, part: Part, text: Option<&str>) -> Result<(), Error>;
    fn approval(&mut self, action: &str) -> Result<Option<Approval>, Error>;
    fn put_approval(&mut self, action: &str, approval: &Approval) -> Result<(), Error>;

    fn grants(&mut self) -> Result<Vec<GrantRecord>, Error> {
        let all = self.grants_of_all_tenants()?.into_iter();
        Ok(all.filter(|grant| grant.tenant == self.tenant()).collect())
    }
    fn grants_of_all_tenants(&mut self) -> Result<Vec<GrantRecord>, Error>;
    /// Stores a grant, or with `None` removes it.
    fn put_grant(&mut self, id: &str, grant: Option<&GrantRecord>) -> Result<(), Error>;

    /// Marks are the key-value store under `tables.rs`. Use them through that file's types, which keep
    /// the tenants apart.
    fn mark(&mut self, holder: &str, name: &str) -> Result<Option<String>, Error>;
    /// All values of one holder, by name.
    fn marks(&mut self, holder: &str) -> Result<BTreeMap<String, String>, Error>;
    /// Stores a value, or with `None` removes it.
    fn put_mark(&mut self, holder: &str, name: &str, value: Option<&str>) -> Result<(), Error>;

    /// The name of the person who paused the writes of this tenant or of all, if they are paused.
    fn paused(&mut self) -> Result<Option<String>, Error> {
        let mut pauses = self.pauses()?;
        Ok([None, Some(self.tenant())].into_iter().find_map(|it| pauses.remove(&pause_key(it))))
    }
    /// Who began each pause, by its [`pause_key`].
    fn pauses(&mut self) -> Result<BTreeMap<String, String>, Error>;
    /// Begins a pause, or with `None` ends it.
    fn put_pause(&mut self, key: &str, by: Option<&str>) -> Result<(), Error>;

    /// Wakes the callers that wait for news on this topic, once the transaction has been committed.
    fn wake(&mut self, _topic: &str) {}

    /// Adds a receipt. The store fills in its number, its time, its salt and its hashes.
    fn append(&mut self, header: Header, body: Body) -> Result<(), Error>;
    /// The number of the chain's last receipt.
    fn chain_length(&mut self) -> Result<u64, Error>;
    /// About `most` receipts that follow the one numbered `after`. A database also ends the page at
    /// [`PAGE_BYTES`], so only an empty page means that there are no more.
    fn receipts(&mut self, of: Whose, after: u64, most: usize) -> Result<Vec<ReceiptRow>, Error>;
    /// Erases the bodies of one page of a run's receipts, between the numbers `after` and `until`.
    /// Returns the `after` for the next page, or `None` at the end.
    fn erase_receipts(&mut self, run: &str, after: u64, until: u64) -> Result<Option<u64>, Error>;
    /// Removes one page of the receipts numbered up to `until`. Call it until it returns `false`.
    fn drop_receipts(&mut self, until: u64) -> Result<bool, Error>;
    /// Asks the store to remove erased data from its own files, such as a write-ahead log, once this
    /// transaction has been committed.
    fn scrub(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Runs statements that only Postgres understands.
    #[cfg(feature = "postgres")]
    fn administer(&mut self, _role: &str, _statements: &str) -> Result<(), Error> {
        Err(no_logins())
    }
}

/// Which receipts to read.
#[derive(Clone, Copy)]
pub(crate) enum Whose<'a> {
    AllTenants,
    Tenant,
    Run(&'a str),
}

impl Whose<'_> {
    /// Whether a step in the tenant `reader` means the receipts of this tenant's run.
    pub(super) fn includes(self, reader: &str, tenant: &str, run: &str) -> bool {
        match self {
            Self::AllTenants => true,
            Self::Tenant => tenant == reader,
            Self::Run(name) => tenant == reader && run == name,
        }
    }
}

/// The texts that belong to an action. They can be erased while its record stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    /// The call as it was requested.
    Call,
    /// The call that an approver put in its place.
    Edit,
    /// The tool's result, as JSON.
    Result,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Call, Self::Edit, Self::Result];
}

/// 32 random hex digits from the operating system.
pub(crate) fn random() -> Result<String, Error> {
    let mut bytes = [0; 16];
    fill_randomly(&mut bytes).map(|()| digest::hex(&bytes))
}

pub(super) fn fill_randomly(bytes: &mut [u8]) -> Result<(), Error> {
    getrandom::fill(bytes).map_err(|error| Error::unavailable(format!("no randomness: {error}")))
}

#[cfg(feature = "postgres")]
pub(super) fn no_logins() -> Error {
    Error::new(crate::gateway::api::ErrorKind::Invalid, "only a Postgres journal has logins")
}

pub(super) fn system_time() -> u64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
