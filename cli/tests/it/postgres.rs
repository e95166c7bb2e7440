//! Reaching a Postgres journal: logins and their rights, the settings that `psql` takes, and a pooler.
//!
//! Every command here names the server of `.ci/postgres`, in its URL or in a variable.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::hook::POLICY;
use crate::{Project, Ran, feed};

/// A new, empty database, and a project from which to use it.
struct Database {
    project: Project,
    name: String,
    password: String,
    port: String,
}

fn variable(name: &str) -> String {
    std::env::var(name).expect("run this through .ci/postgres")
}

fn psql(url: &str, statements: &str) -> String {
    let output = Command::new("psql").args([url, "-XqAtc", statements]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

impl Database {
    fn new(name: &str) -> Self {
        let server = variable("TEST_POSTGRES");
        psql(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}"));
        let login = server.strip_prefix("postgres://owner:").unwrap();
        let (password, port) = login.split_once("@127.0.0.1:").unwrap();
        let project = Project::new(Some(POLICY));
        Self { project, name: name.into(), password: password.into(), port: port.into() }
    }

    fn url(&self) -> String {
        self.fill("postgres://owner:{password}@127.0.0.1:{port}/{db}")
    }

    /// Creates a login with no rights, and returns its URL.
    fn new_login(&self, name: &str) -> String {
        self.sql(&format!("CREATE ROLE {name} LOGIN PASSWORD 'made-up'"));
        self.fill(&format!("postgres://{name}:made-up@127.0.0.1:{{port}}/{{db}}"))
    }

    fn sql(&self, statements: &str) -> String {
        psql(&self.url(), statements)
    }

    fn has_journal(&self) -> bool {
        self.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'agent_boundary'") == "1"
    }

    fn fill(&self, text: &str) -> String {
        text.replace("{password}", &self.password)
            .replace("{port}", &self.port)
            .replace("{db}", &self.name)
            .replace("{files}", &variable("TEST_POSTGRES_FILES"))
    }

    /// Runs `harness` on the journal at `url`, with variables that are written as `A=1 B=2`.
    fn run_with(&self, variables: &str, url: &str, words: &str, input: &str) -> Ran {
        let mut command = self.project.command(&Vec::from_iter(words.split(' ')));
        command.env("PGHOST", "127.0.0.1").env("PGPORT", &self.port);
        command.env("HARNESS_JOURNAL", self.fill(url));
        command.envs(self.fill(variables).split(' ').filter_map(|pair| pair.split_once('=')));
        feed(command.spawn().unwrap(), input.as_bytes())
    }

    fn run(&self, url: &str, words: &str) -> Ran {
        self.run_with("", url, words, "")
    }

    fn hook(&self, url: &str, command: &str) -> Ran {
        self.run_with("", url, "hook codex", &self.project.hook_input("codex", command))
    }

    /// Checks that a command with these settings writes to this database.
    #[track_caller]
    fn assert_reached(&self, variables: &str, url: &str) {
        let ran = self.run_with(variables, url, "pause", "");
        assert_eq!(ran.code, 0, "{variables} {url}: {ran:?}");
        assert_eq!(self.sql("DELETE FROM agent_boundary.pauses RETURNING 1"), "1", "{url}");
    }

    #[track_caller]
    fn assert_refused(&self, variables: &str, url: &str, why: &str) {
        let ran = self.run_with(variables, url, "pending", "");
        assert!(ran.code == 2 && ran.err.contains(why), "{variables} {url}: {ran:?}");
        assert!(!ran.err.contains(&self.password), "{ran:?}");
    }

    fn write_private(&self, name: &str, text: &str) {
        self.project.write(name, self.fill(text));
        fs::set_permissions(self.project.at(name), Permissions::from_mode(0o600)).unwrap();
    }
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn a_login_without_rights_is_told_the_command_that_grants_them() {
    let db = Database::new("logins");
    let (owner, agent, person) = (db.url(), db.new_login("bots"), db.new_login("people"));
    assert!(db.hook(&agent, "ls").block("codex").contains("harness journal grant bots --as agent"));
    assert!(!db.has_journal());

    assert_eq!(db.run(&owner, "journal grant people --as approver").code, 0);
    assert!(db.hook(&agent, "ls").block("codex").contains("harness journal grant bots --as agent"));
    let granted = db.run(&owner, "journal grant bots --as agent --json");
    assert_eq!(granted.answers(), [json!({"login": "bots", "as": "agent"})]);
    assert!(db.hook(&agent, "ls").is_silent_pass());

    db.hook(&agent, "make").block("codex");
    let approve = format!("approve {}", db.run(&person, "pending --json").answers()[0]["id"]);
    let approve = approve.replace('"', "");
    assert_ne!(db.run(&agent, &approve).code, 0);
    assert_ne!(db.run(&agent, "journal grant bots --as approver").code, 0);
    assert_eq!(db.sql("SELECT count(*) FROM agent_boundary.approvals"), "0");
    assert_eq!(db.run(&person, &approve).code, 0);
    assert!(db.hook(&agent, "make").is_silent_pass());

    for (login, why) in [("nobody", "CREATE ROLE"), ("owner", "a login of its own")] {
        let ran = db.run(&owner, &format!("journal grant {login} --as agent"));
        assert!(ran.code == 2 && ran.err.contains(why), "{ran:?}");
    }
    db.sql("REVOKE ALL ON ALL TABLES IN SCHEMA agent_boundary FROM bots");
    db.assert_refused("", &agent, "has been granted no rights");
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn neither_migrating_nor_reading_creates_a_journal_in_an_empty_database() {
    let db = Database::new("still_empty");
    let commands = ["journal migrate", "pending", "log", "status", "grants"];
    for words in commands {
        let ran = db.run(&db.url(), words);
        assert!(ran.code == 2 && ran.err.contains("holds no journal"), "{words}: {ran:?}");
    }
    assert!(!db.has_journal());
    assert!(db.hook(&db.url(), "ls").is_silent_pass());
    for words in commands {
        assert_eq!(db.run(&db.url(), words).code, 0, "{words}");
    }
}

#[test]
fn neither_migrate_nor_grant_makes_a_journal_of_a_file() {
    let project = Project::new(None);
    project.write("project/empty.db", "");
    for (words, why) in
        [("migrate", "holds no journal"), ("grant bots --as agent", "only a Postgres journal")]
    {
        let words = format!("journal {words} --journal empty.db");
        let ran = project.run(&Vec::from_iter(words.split(' ')), "");
        assert!(ran.code == 2 && ran.err.contains(why), "{ran:?}");
        assert_eq!(fs::read(project.at("project/empty.db")).unwrap(), b"");
    }
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn what_the_url_leaves_out_comes_from_where_psql_finds_it() {
    let db = Database::new("settings");
    let login = "PGUSER=owner PGPASSWORD={password}";
    db.assert_reached(login, "postgres:///{db}");
    db.assert_reached(&format!("{login} PGDATABASE={{db}}"), "postgresql://");
    db.assert_reached(&format!("{login} PGHOST={{files}} PGSSLMODE=require"), "postgres:///{db}");
    db.assert_reached(login, "postgres:///{db}?host={files}&port={port}");
    // The first host is a folder with no socket in it.
    db.assert_reached(login, "postgres:///{db}?host={files}/data,127.0.0.1");
    db.assert_reached("PGUSER=x PGPASSWORD=x PGDATABASE=x", &db.url());
    let harmless = "client_encoding=LATIN1&gssencmode=disable&keepalives_count=3&connect_timeout=5\
                    &target_session_attrs=primary&options=-c%20search_path%3Dpublic";
    db.assert_reached("", &format!("{}?{harmless}", db.url()));

    let bare = "postgres://owner@127.0.0.1/{db}";
    db.assert_refused("", bare, "PGPASSWORD");
    let lines =
        "# ours\r\n*:*:other:*:wrong\r\n127.0.0.1:{port}:*:own\\er:{password}\r\n*:*:*:*:wrong";
    db.write_private("project/passwords", lines);
    db.assert_reached("", &format!("{bare}?passfile=passwords"));
    db.assert_reached("PGPASSFILE=passwords", bare);
    db.write_private("home/.pgpass", lines);
    db.assert_reached("", bare);
    fs::set_permissions(db.project.at("home/.pgpass"), Permissions::from_mode(0o644)).unwrap();
    db.assert_refused("", bare, "chmod 600");

    let services =
        "[other]\nuser=x\n[shop]\n# ours\ndbname={db}\nuser=owner\npassword={password}\n[z]\nx=y";
    db.write_private("home/.pg_service.conf", services);
    db.assert_reached("PGUSER=x", "postgres://?service=shop");
    db.assert_reached("PGSERVICE=shop", "postgres://");
    db.assert_refused("PGSERVICE=shoq", "postgres://", "PGSERVICE, `service` names [shoq]");
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn a_setting_that_cannot_be_honoured_is_refused_by_its_name() {
    let db = Database::new("refusals");
    for setting in [
        "sslmod=require",
        "sslpassword={password}",
        "sslcrl=revoked.pem",
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "connect_timeout=soon",
        "port=many",
        "target_session_attrs=standby",
        "sslcert=missing.crt&sslmode=require&sslrootcert={files}/ca.crt",
        "sslrootcert=/dev/zero",
    ] {
        let key = setting.split_once('=').unwrap().0;
        db.assert_refused("", &format!("{}?{setting}", db.url()), &format!("`{key}`"));
    }
    db.assert_refused("PGGSSENCMODE=require", &db.url(), "PGGSSENCMODE");
    assert!(!db.has_journal());
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn a_client_certificate_logs_in_and_the_servers_is_still_verified() {
    let db = Database::new("certificates");
    // The server lets this login in by its certificate alone.
    db.sql("CREATE ROLE certified LOGIN");
    assert_eq!(db.run(&db.url(), "journal grant certified --as approver").code, 0);
    let url = "postgres://certified@localhost/{db}?hostaddr=127.0.0.1&sslmode=verify-full";
    let root = "PGSSLROOTCERT={files}/ca.crt";
    let own = format!("{root} PGSSLCERT={{files}}/client.crt PGSSLKEY={{files}}/client.key");
    db.assert_refused(root, url, "certificate");
    db.assert_reached(
        root,
        &format!("{url}&sslcert={{files}}/client.crt&sslkey={{files}}/client.key"),
    );
    db.assert_reached(&own, url);
    db.assert_reached(&own, &format!("{url}&ssl_max_protocol_version=TLSv1.2"));
    db.assert_refused(&own, &format!("{url}&sslkey={{files}}/ca.crt"), "`sslkey`");

    // The server's certificate is for `localhost`, and not for its address.
    let by_address = "postgres://certified@127.0.0.1/{db}?sslmode=verify";
    db.assert_reached(&own, &format!("{by_address}-ca"));
    db.assert_refused(&own, &format!("{by_address}-full"), "not valid for name");
    db.assert_refused(&own, &format!("{by_address}-ca&sslrootcert={{files}}/other.crt"), "issuer");

    for (from, to) in
        [("ca.crt", "root.crt"), ("client.crt", "postgresql.crt"), ("client.key", "postgresql.key")]
    {
        let text = fs::read_to_string(db.fill(&format!("{{files}}/{from}"))).unwrap();
        db.write_private(&format!("home/.postgresql/{to}"), &text);
    }
    db.assert_reached("", url);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn hooks_share_a_pooler_in_transaction_mode_and_leave_nothing_on_its_connections() {
    let db = Database::new("pooled");
    let pooled = format!("{}/pooled", variable("TEST_POSTGRES_POOLER"));
    // The pooler gives each transaction the next of its connections, and none is reset in between.
    db.sql("ALTER DATABASE pooled SET default_transaction_isolation = 'serializable'");
    std::thread::scope(|scope| {
        for worker in 0..4 {
            let (db, pooled) = (&db, &pooled);
            scope.spawn(move || {
                for call in 0..5 {
                    let ran = db.hook(pooled, &format!("ls {worker}-{call}"));
                    assert!(ran.is_silent_pass(), "{ran:?}");
                }
            });
        }
    });
    db.hook(&pooled, "make").block("codex");
    let waiting = db.run(&pooled, "pending --json").answers();
    assert_eq!(db.run(&pooled, &format!("approve {}", waiting[0]["id"].as_str().unwrap())).code, 0);
    assert!(db.hook(&pooled, "make").is_silent_pass());
    assert_eq!(db.sql("SELECT count(*) FROM agent_boundary.actions"), "21");
    assert_eq!(db.run(&pooled, "log --verify").code, 0);

    let left = "SELECT current_setting('search_path'), current_setting('lock_timeout'), count(*) \
                FROM pg_prepared_statements";
    for _ in 0..4 {
        assert_eq!(psql(&pooled, left), r#""$user", public|0|0"#);
    }
}

#[cfg(feature = "server")]
#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn a_server_runs_under_an_approvers_login_and_an_agents_login_cannot_make_a_token() {
    use crate::server::{Team, of};

    let database = Database::new("server_logins");
    let owner = Team::on_postgres(database.url());
    let [as_server, as_agent] =
        ["of_server", "of_agent"].map(|name| Team::on_postgres(database.new_login(name)));
    let token = owner.token("bot --as agent");
    assert_eq!(owner.owner("journal grant of_server --as approver").code, 0);
    assert_eq!(owner.owner("journal grant of_agent --as agent").code, 0);
    for words in [
        "token create me --as approver",
        "token rotate bot",
        "token revoke bot",
        "serve --listen 127.0.0.1:0",
    ] {
        let ran = as_agent.owner(words);
        assert!(ran.code != 0 && ran.out.is_empty(), "{words}: {ran:?}");
    }
    assert_eq!(
        database.sql("SELECT name FROM agent_boundary.marks WHERE holder = 'server tokens'"),
        "bot"
    );

    let go = as_server.start().call(&token, "pay", json!({}));
    assert_eq!(
        as_server.start().ok(&token, "finish", of(&go, json!({"result": "paid"})))["result"],
        "paid"
    );
}
