//! What a new connection does first: it finds the journal, and creates or migrates it if it must.

use tokio_postgres::types::Type;

use super::Postgres;
use crate::gateway::api::{Error, millis};
use crate::gateway::journal::database::locks::JOURNAL;
use crate::gateway::journal::database::upgrade;
use crate::gateway::journal::migrations::{
    self, DROP_OLD_INDEXES, FIRST_SCHEMA, SECOND_SCHEMA, VERSION,
};

impl Postgres {
    pub(super) fn set_up(&mut self) -> Result<(), Error> {
        let sql = "SELECT version, agent_boundary.clock(),
                       (current_setting('transaction_isolation') = 'read committed')::int
                   FROM agent_boundary.version";
        // Nearly always the journal is ready, and then this takes no lock.
        let mut found = self.link.run_script(sql).unwrap_or_default();
        if found.first() != Some(&VERSION) {
            if !self.link.is_connected() {
                self.link.connect()?;
            }
            self.create_or_migrate()?;
            if self.timing.only_reads && self.version_when_opened == 1 {
                return Ok(());
            }
            found = self.link.run_script(sql)?;
        }
        let [_, now, reads_committed] = *found else {
            return Err(Error::damaged("it has no version"));
        };
        self.clock.set(now.unsigned_abs());
        self.reads_committed = reads_committed == 1;
        Ok(())
    }

    /// The statements that begin a transaction which locks the whole journal.
    pub(super) fn begin_alone(&self) -> String {
        let patience = millis(self.timing.patience);
        format!(
            "{} SET LOCAL search_path = agent_boundary, pg_temp; SET LOCAL lock_timeout = {patience};
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
             SELECT pg_advisory_xact_lock({JOURNAL});",
            self.begin_holding(),
        )
    }

    fn create_or_migrate(&mut self) -> Result<(), Error> {
        // The query counts the schema, its tables, three tables that are ours, and whether this login
        // can read the version. The last column says whether it could create the journal.
        let found = self.link.run_script(&format!(
            "{begin}
             SELECT count(n.oid), count(c.oid), count(*) FILTER (WHERE relname IN ('version', 'receipts', 'marks')),
                 count(*) FILTER (WHERE relname = 'version'
                     AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')),
                 coalesce(bool_or(has_schema_privilege(n.oid, 'CREATE')),
                     has_database_privilege(current_database(), 'CREATE'))::int
             FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid WHERE nspname = 'agent_boundary'",
            begin = self.begin_alone(),
        ))?;
        match found.as_slice() {
            [_, 0, ..] if !self.may_create => {
                return Err(self.link.unavailable("this database holds no journal"));
            }
            [_, 0, _, _, 0] => {
                return Err(
                    self.needs_grant("cannot create a journal, and this database holds none")
                );
            }
            [schemas, 0, ..] => {
                let schema = if *schemas == 0 { "CREATE SCHEMA agent_boundary;" } else { "" };
                let (tables, more) = (in_dialect(FIRST_SCHEMA), include_str!("version_1.sql"));
                self.link.run_script(&format!(
                    "{schema} {tables} {more} INSERT INTO version VALUES (1)"
                ))?;
                self.migrate()?;
            }
            [_, _, 3, 0, _] => {
                return Err(self.needs_grant("has been granted no rights in the journal"));
            }
            [_, _, 3, ..] => self.version_when_opened = self.migrate()?,
            _ => {
                let why = "its schema agent_boundary holds another program's tables";
                return Err(self.link.unavailable(why));
            }
        }
        Ok(self.link.run_script("COMMIT").map(drop)?)
    }

    /// The error for a login that lacks its rights. It names the command that gives them.
    fn needs_grant(&mut self, problem: &str) -> Error {
        let rows = self.link.query("SELECT current_user::text", &[]).unwrap_or_default();
        let login = rows.into_iter().flatten().find_map(|cell| cell.text().ok()?);
        let login = login.unwrap_or_else(|| "LOGIN".into());
        self.link.unavailable(format!(
            "the login `{login}` {problem}; the owner must run \
             `harness journal grant {login} --as agent`, or `--as approver` for a person"
        ))
    }

    /// Brings the journal to this release's version, and returns the version that it had. The
    /// caller has locked the whole journal.
    fn migrate(&mut self) -> Result<i64, Error> {
        let [found] = *self.link.run_script("SELECT version FROM version")? else {
            return Err(Error::damaged("it has no version"));
        };
        if found == VERSION || found == 1 && self.timing.only_reads {
            return Ok(found);
        }
        if found != 1 || !self.is_owner()? {
            return Err(self.link.unavailable(migrations::mismatch(found)));
        }
        // What is created here must belong to the tables' owner, even if a superuser migrates.
        self.link.run_script(&format!(
            "SELECT set_config('role', pg_get_userbyid(relowner), true) FROM pg_class WHERE oid = 'version'::regclass;
             SET LOCAL enable_seqscan = off; SET LOCAL jit = off; {} {} {}",
            in_dialect(SECOND_SCHEMA),
            include_str!("version_2.sql"),
            include_str!("step.sql"),
        ))?;
        for members in upgrade::members(self)?.chunks(20_000) {
            let column = |n| Vec::from_iter(members.iter().filter_map(|member| member.get(n)));
            let [lists, actions] = [0, 1].map(column);
            let sql = "INSERT INTO lists SELECT * FROM unnest($1, $2)";
            let bound = [&lists, &actions].map(|texts| (texts as _, Type::TEXT_ARRAY));
            self.link.call(["", ""], (sql, bound.into()))?;
        }
        // Version 1 forgot dead processes, and their orphans are now found through them.
        self.link.run_script(&format!(
            "INSERT INTO owners SELECT substr(list, 2), 0 FROM lists WHERE list >= 'c' AND list < 'd' ON CONFLICT DO NOTHING;
             {DROP_OLD_INDEXES} UPDATE version SET version = {VERSION}"
        ))?;
        Ok(found)
    }

    /// Whether this login owns the journal's tables.
    pub(super) fn is_owner(&mut self) -> Result<bool, Error> {
        let sql = "SELECT pg_has_role(relowner, 'USAGE')::int FROM pg_class WHERE oid = 'version'::regclass";
        Ok(self.link.run_script(sql)? == [1])
    }
}

/// Statements that are shared with SQLite, with Postgres's names for their types.
fn in_dialect(statements: &str) -> String {
    statements
        .replace(" WITHOUT ROWID", "")
        .replace("INTEGER", "BIGINT")
        .replace("BLOB", "BYTEA")
        .replace("TEXT", "TEXT COLLATE \"C\"")
}
