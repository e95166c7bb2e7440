//! What each kind of database login may do in the journal.

use super::Postgres;
use crate::gateway::api::{Error, ErrorKind, Reply};
use crate::gateway::journal::database::store::Parameter;
use crate::gateway::journal::{Durability, Journal};

/// What a database login may do in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Login {
    /// The login can make calls, reject, cancel, revoke and pause. It cannot approve, end a pause or
    /// change a receipt.
    Agent,
    /// The login can do all that an agent's can, and can also approve, grant and end a pause.
    Approver,
}

impl Journal {
    /// Gives an existing Postgres role the rights of this kind of login, and takes away any others
    /// that it has in the journal. Only the journal's owner can do this.
    pub fn grant(&self, role: &str, login: Login) -> Reply<()> {
        let name = role.to_owned();
        let role = format!("\"{}\"", role.replace('"', "\"\""));
        let mut statements = format!(
            "REVOKE ALL ON ALL TABLES IN SCHEMA agent_boundary FROM {role};
             GRANT USAGE ON SCHEMA agent_boundary TO {role};
             GRANT SELECT ON ALL TABLES IN SCHEMA agent_boundary TO {role};
             GRANT INSERT ON unsealed_receipts, arguments, pauses TO {role};
             GRANT USAGE ON SEQUENCE steps TO {role};
             GRANT EXECUTE ON FUNCTION seal TO {role};
             GRANT DELETE ON grants TO {role};
             GRANT INSERT, UPDATE ON runs, actions TO {role};
             GRANT INSERT, UPDATE, DELETE ON payloads, lists, marks, owners TO {role};"
        );
        if login == Login::Approver {
            statements += &format!(
                "GRANT INSERT, UPDATE ON approvals, grants TO {role}; GRANT DELETE ON pauses TO {role};"
            );
        }
        self.transact(Durability::Synced, move |tx| tx.administer(&name, &statements))
    }
}

impl Postgres {
    /// Runs the statements that give `role` its rights. The caller has begun a transaction.
    pub(super) fn give_rights(&mut self, role: &str, statements: &str) -> Result<(), Error> {
        // Ownership is checked first, because Postgres only warns when a login makes a grant that it
        // has no right to make.
        if !self.is_owner()? {
            return Err(Error::new(ErrorKind::Refused, "only the journal's owner can grant"));
        }
        let sql = "SELECT pg_has_role(r.oid, relowner, 'MEMBER')::int::bigint FROM pg_roles r, pg_class c \
                   WHERE rolname = $1::name AND c.oid = 'version'::regclass";
        let refuse = |why: &str| Err(Error::new(ErrorKind::Invalid, format!("`{role}` {why}")));
        let rows = self.link.query(sql, &[Parameter::Text(role)])?;
        match rows.iter().flatten().next().map(|is_member| is_member.integer()) {
            // `public` is Postgres's name for all roles together.
            None if role != "public" => {
                refuse("is no role of this server; create it first, with CREATE ROLE")
            }
            // The statements would take the owner's own rights away, and would not limit a superuser.
            Some(1) => refuse("has the rights of the journal's owner; use a login of its own"),
            _ => Ok(self.link.run_script(&format!("{statements} COMMIT")).map(drop)?),
        }
    }
}
