//! Tests what the gateway guarantees. Most tests run on both SQLite and Postgres.
//!
//! Each tool appends a line to a ledger file when it has its effect. The gateway knows nothing of
//! that file, so the tests count what really happened, and not what the gateway reports.
//!
//! This file holds the shared helpers. Each other file tests one topic.

/// Turns each function that takes a [`Site`] into two tests, one on SQLite and one on Postgres. The
/// Postgres tests are ignored unless they are run through `.ci/postgres`, which starts a server.
macro_rules! on_each_journal {
    ($($test:ident),+ $(,)?) => {
        mod on_sqlite {
            $(#[test]
            fn $test() {
                super::$test(&crate::gateway::Site::sqlite());
            })+
        }
        mod on_postgres {
            $(#[test]
            #[ignore = "needs a server: run .ci/postgres"]
            fn $test() {
                super::$test(&crate::gateway::Site::postgres());
            })+
        }
    };
}

mod accounts;
mod approvals;
mod delegation;
mod example;
mod fences;
mod grants;
mod guards;
mod minted;
mod postgres;
mod processes;
mod provenance;
mod receipts;
mod replay;
mod retention;
mod rollout;
mod sharing;
mod sqlite;
mod supervised;
mod tenants;
mod unknown;
mod upkeep;

use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{RwLock, RwLockReadGuard};
use std::time::Duration;

use agent_boundary::gateway::{
    Action, Entry, Gateway, Journal, Outcome, Run, RunOptions, Stopped, StoppedKind, Tool,
};
use agent_boundary::harness::{Boundary, Call, Verdict};
use serde_json::json;

use crate::support::{Ledger, append, child, child_input};

/// A timeout that a passing test never reaches, even on a slow machine.
pub const LONG: Duration = Duration::from_secs(60);

/// Each Postgres test holds this lock for reading. The test that restarts the server holds it for
/// writing, so that it runs alone.
static SERVER: RwLock<()> = RwLock::new(());

/// One test's own journal, and the ledger file in which its tools record their effects.
///
/// A test starts a child process by running itself again. The child's `Site` then has the same
/// journal and ledger as the parent's.
pub struct Site {
    pub address: String,
    ledger: PathBuf,
    /// In a child process, the text that tells it what to do. `None` in the parent.
    pub role: Option<String>,
    _folder: Option<Ledger>,
    _server: Option<RwLockReadGuard<'static, ()>>,
}

impl Site {
    pub fn sqlite() -> Self {
        Self::new(|folder| folder.path().with_file_name("journal.db").to_str().unwrap().into())
    }

    pub fn postgres() -> Self {
        let shared = Some(SERVER.read().unwrap_or_else(|poisoned| poisoned.into_inner()));
        Self { _server: shared, ..Self::postgres_alone() }
    }

    /// Creates a new database without taking the [`SERVER`] lock, which the caller must hold.
    fn postgres_alone() -> Self {
        static DATABASES: AtomicUsize = AtomicUsize::new(0);
        Self::new(|_| {
            let server = std::env::var("TEST_POSTGRES").expect("run this through .ci/postgres");
            let name = format!("test_{}_{}", std::process::id(), DATABASES.fetch_add(1, SeqCst));
            psql(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}")).unwrap();
            format!("{server}/{name}")
        })
    }

    fn new(address: impl FnOnce(&Ledger) -> String) -> Self {
        if let Some(input) = child_input() {
            let (address, ledger, role) = serde_json::from_str(&input).unwrap();
            return Self { address, ledger, role, _folder: None, _server: None };
        }
        let folder = Ledger::new();
        Self {
            address: address(&folder),
            ledger: folder.path(),
            role: None,
            _folder: Some(folder),
            _server: None,
        }
    }

    /// Opens a new connection to the journal, as another process would.
    pub fn journal(&self) -> Journal {
        match self.address.starts_with("postgres://") {
            true if self.role.as_deref() == Some("long lease") => {
                Journal::postgres(&self.address).lease(LONG)
            }
            true => Journal::postgres(&self.address).lease(Duration::from_secs(2)),
            false => Journal::sqlite(&self.address),
        }
    }

    pub fn gateway(&self) -> Gateway {
        with_tools(rules(), self.journal())
    }

    /// Opens this run through a new gateway, as an agent does after a restart.
    pub fn run(&self, run: impl Into<RunOptions>) -> Run {
        self.gateway().open(run, "agent").wait().unwrap()
    }

    /// Returns an approver's own gateway, and the pending and unknown actions that they see in it.
    pub fn inbox(&self) -> (Gateway, Vec<Entry>) {
        let operator = Gateway::new(Boundary::new(), self.journal());
        (operator.clone(), operator.pending().wait().unwrap())
    }

    pub fn approve_all(&self) {
        let (operator, entries) = self.inbox();
        assert!(!entries.is_empty());
        for entry in &entries {
            operator.approve(entry, "boss").wait().unwrap();
        }
    }

    /// The tool that most tests use. It takes the commit token, and then appends the call's argument
    /// `to` to the ledger.
    pub fn tool(&self) -> impl Fn(Action) -> Result<String, Stopped> + Clone + Send + 'static {
        let ledger = self.ledger.clone();
        move |action| {
            let commit = action.commit().wait()?;
            let to: &str = commit.arg("to").unwrap();
            append(&ledger, to);
            Ok(format!("paid {to}"))
        }
    }

    /// The lines of the ledger: one for each effect that really happened, in order.
    pub fn effects(&self) -> Vec<String> {
        fs::read_to_string(&self.ledger).unwrap_or_default().lines().map(Into::into).collect()
    }

    /// A command that runs the current test again in a child process, with this `role`.
    pub fn child(&self, role: &str) -> Command {
        child(&json!([self.address, self.ledger, role]).to_string())
    }

    /// Runs a query whose result is one number.
    pub fn count(&self, query: &str) -> i64 {
        if self.address.starts_with("postgres://") {
            return psql(&self.address, query).unwrap().trim().parse().unwrap();
        }
        let connection = rusqlite::Connection::open(&self.address).unwrap();
        connection.query_row(query, [], |row| row.get(0)).unwrap()
    }

    /// How many rows of receipts have this text in them. The journal packs them, but leaves such text whole.
    pub fn receipts_with(&self, text: &str) -> i64 {
        self.gateway().verify(None).wait().unwrap();
        let has = |column: &str| match self.address.starts_with("postgres://") {
            true => format!("position('{text}' IN {column}) > 0"),
            false => format!("instr({column}, CAST('{text}' AS BLOB)) > 0"),
        };
        let rows = "sealed_receipts LEFT JOIN arguments ON action = arguments_of";
        self.count(&format!(
            "SELECT count(*) FROM {rows} WHERE {} OR {}",
            has("bodies"),
            has("body")
        ))
    }

    /// Runs SQL directly on the journal's database, for example to tamper with a receipt.
    pub fn sql(&self, statements: &str) {
        match self.address.starts_with("postgres://") {
            true => drop(psql(&self.address, statements).unwrap()),
            false => rusqlite::Connection::open(&self.address)
                .unwrap()
                .execute_batch(statements)
                .unwrap(),
        }
    }
}

/// Runs SQL through `psql`. Returns its stdout, or its stderr if it fails.
pub fn psql(url: &str, statements: &str) -> Result<String, String> {
    let mut psql = Command::new("psql");
    psql.env("PGOPTIONS", "-c search_path=agent_boundary").args([url, "-XqAt", "-c", statements]);
    let output = psql.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// One rule, which asks about an `amount` of 100 or more, and denies one of 10,000 or more.
pub fn rules() -> Boundary {
    Boundary::new().rule("amount", |call| match call.args()["amount"].as_u64() {
        Some(10_000..) => Verdict::deny("that goes through finance"),
        Some(100..) => Verdict::ask("it is large"),
        _ => Verdict::Allow,
    })
}

/// A gateway on which `look` is a read and `fenced` is a fenced write. Any other tool, such as
/// `pay`, is a plain write.
pub fn with_tools(rules: Boundary, journal: Journal) -> Gateway {
    Gateway::new(rules, journal).tool("look", Tool::read()).tool("fenced", Tool::write().fenced())
}

pub fn call(tool: &str, to: &str, amount: u64) -> Call {
    Call::new(tool, json!({"to": to, "amount": amount}))
}

/// A payment that [`rules`] allows.
pub fn small(to: &str) -> Call {
    call("pay", to, 1)
}

/// A payment that needs approval under [`rules`].
pub fn large(to: &str) -> Call {
    call("pay", to, 500)
}

/// Why the gateway stopped the call. Panics if it did not.
#[track_caller]
pub fn kind<T: Debug, E: Debug>(outcome: Outcome<T, E>) -> StoppedKind {
    outcome.unwrap_err().kind()
}

/// The text of a call's result, and whether it was replayed. Panics unless the call succeeded.
#[track_caller]
pub fn done<E: Debug>(outcome: Outcome<String, E>) -> (String, bool) {
    let output = outcome.unwrap().unwrap();
    (output.to_string(), output.replayed)
}

/// An empty ledger, to compare with [`Site::effects`].
pub const NOTHING: [&str; 0] = [];
