//! Tests what only a Postgres journal has: logins, leases, TLS and restarts of the server.

use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use agent_boundary::gateway::StoppedKind::{
    Held, Pending, Rejected, Running, Unavailable, Unknown, Unrecorded,
};
use agent_boundary::gateway::{ErrorKind, Journal, Login};

use super::processes::{Watched, assert_each_paid_once, pay_all, stand_at};
use super::{LONG, NOTHING, SERVER, Site, done, kind, large, psql, rules, small, with_tools};

/// The message with which opening a run on this journal fails.
fn failure(journal: Journal) -> String {
    with_tools(rules(), journal).open("r", "agent").wait().unwrap_err().to_string()
}

/// Stops, starts or restarts the test server, with a `pg_ctl` command such as `stop -m immediate`.
fn control_server(command: &str) {
    let control = std::env::var("TEST_POSTGRES_CONTROL").unwrap();
    assert!(
        Command::new("sh")
            .args(["-c", &format!("{control} {command}")])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn an_agents_login_cannot_approve_by_any_route() {
    let site = Site::postgres();
    let [agent, person] =
        [("agent", Login::Agent), ("person", Login::Approver)].map(|(name, login)| {
            let role = format!("{name}_{}", std::process::id());
            site.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'made-up'"));
            site.journal().grant(&role, login).wait().unwrap();
            format!("postgres://{role}:made-up@{}", site.address.split_once('@').unwrap().1)
        });
    let [as_agent, as_person] =
        [&agent, &person].map(|url| with_tools(rules(), Journal::postgres(url)));
    let run = as_agent.open("r", "agent").wait().unwrap();
    let tickets = run.submit(0, [large("yes"), large("no")]).wait().unwrap();
    let [yes, no] = [0, 1].map(|n| as_agent.find(tickets[n].id().unwrap()).wait().unwrap());

    assert_eq!(as_agent.approve(&yes, "boss").wait().unwrap_err().kind(), ErrorKind::Refused);
    Journal::postgres(&agent).grant("public", Login::Approver).wait().unwrap_err();
    for forbidden in [
        "INSERT INTO approvals VALUES ('x', '{}')",
        "INSERT INTO grants VALUES ('x', '{}')",
        "DELETE FROM receipts",
        "DELETE FROM sealed_receipts",
        "DELETE FROM unsealed_receipts",
        "UPDATE unsealed_receipts SET bodies = ''",
        "INSERT INTO sealed_receipts SELECT * FROM sealed_receipts",
        "UPDATE arguments SET body = ''",
        "DELETE FROM arguments",
        "DELETE FROM pauses",
    ] {
        assert!(psql(&agent, forbidden).unwrap_err().contains("permission denied"));
    }
    let empty_seal = psql(&agent, "SELECT seal(0, '{1}', '{1}', '{1}', ARRAY[''::bytea])");
    assert!(empty_seal.unwrap_err().contains("a hash of 32 bytes"));
    psql(&agent, "UPDATE actions SET state = 'ready'").unwrap();
    assert_eq!([0, 1].map(|n| kind(tickets[n].run(site.tool()))), [Pending; 2]);

    for entry in [&yes, &no] {
        as_person.approve(entry, "boss").wait().unwrap();
    }
    as_person.reject(&no, "boss").wait().unwrap();
    psql(&agent, "UPDATE actions SET state = 'ready'").unwrap_err();
    psql(&agent, "DELETE FROM marks").unwrap_err();
    as_person.pause("boss").wait().unwrap();
    as_agent.unpause("boss").wait().unwrap_err();
    assert_eq!([0, 1].map(|n| kind(tickets[n].run(site.tool()))), [Held, Rejected]);
    as_person.unpause("boss").wait().unwrap();
    done(tickets[0].run(site.tool()));
    assert_eq!(site.effects(), ["yes"]);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn a_crash_of_the_server_in_mid_run_loses_nothing() {
    let _alone = SERVER.write().unwrap_or_else(|poisoned| poisoned.into_inner());
    let site = Site::postgres_alone();
    if site.role.is_some() {
        return pay_all(&site, 300);
    }
    // The workers' leases must outlast a restart of the server, or they would count as dead.
    let mut workers = [(); 2].map(|()| Watched::start(&site, "long lease"));
    for _ in 0..3 {
        for _ in 0..40 {
            workers[0].next();
        }
        assert!(site.effects().len() < 300, "the run is over already");
        control_server("restart -m immediate");
    }
    for worker in workers {
        worker.finish();
    }
    assert_each_paid_once(&site, 300);

    let run = site.run("outage");
    assert_eq!(kind(run.run(large("approved"), site.tool())), Pending);
    site.approve_all();
    let outcome = run.run(large("approved"), |action| {
        control_server("stop -m immediate");
        site.tool()(action)
    });
    let during = kind(run.run(small("during"), site.tool()));
    control_server("start");
    assert_eq!([kind(outcome), during], [Unrecorded, Unavailable]);
    assert_eq!(done(run.run(large("approved"), site.tool())), ("paid approved".into(), true));
    assert_eq!(site.effects()[300..], ["approved"]);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn a_silent_owner_loses_its_lease_and_its_late_result_still_counts() {
    let site = Site::postgres();
    if site.role.is_some() {
        let outcome = site.run("r").run(small("a"), |action| {
            stand_at("the effect");
            site.tool()(action)
        });
        return drop(done(outcome));
    }
    let mut owner = Watched::start(&site, "pay");
    owner.next();
    let retry = |wait| site.run("r").waiting(wait).run(small("a"), site.tool());
    assert_eq!(kind(retry(Duration::from_secs(3))), Running, "a living owner renews its lease");
    owner.signal("-STOP");
    let while_frozen = retry(LONG);
    owner.signal("-CONT");
    assert_eq!(kind(while_frozen), Unknown);
    assert_eq!(site.effects(), NOTHING);
    owner.finish();
    assert_eq!(done(retry(LONG)), ("paid a".into(), true));
    assert_eq!(site.effects(), ["a"]);
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn tls_verifies_the_servers_certificate_and_name() {
    let site = Site::postgres();
    let trusted =
        format!("?sslmode=verify-full&sslrootcert={}", std::env::var("TEST_POSTGRES_CA").unwrap());
    let by_name = site.address.replace("127.0.0.1", "localhost");
    let run = with_tools(rules(), Journal::postgres(&format!("{by_name}{trusted}")))
        .open("r", "agent")
        .wait()
        .unwrap();
    done(run.run(small("a"), site.tool()));
    let encrypted = "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
                     WHERE ssl AND datname = current_database() AND pid <> pg_backend_pid()";
    assert_eq!(psql(&site.address, encrypted).unwrap().trim(), "1");
    for refused in [format!("{by_name}?sslmode=require"), format!("{}{trusted}", site.address)] {
        let error = failure(Journal::postgres(&refused));
        assert!(error.contains("certificate"), "{error}");
    }
}

#[test]
#[ignore = "needs a server: run .ci/postgres"]
fn a_newer_or_foreign_schema_is_refused_untouched() {
    let site = Site::postgres();
    site.sql("CREATE SCHEMA agent_boundary; CREATE TABLE customers (name TEXT)");
    assert!(failure(site.journal()).contains("another program"));
    let tables = "SELECT count(*) FROM pg_tables WHERE schemaname = 'agent_boundary'";
    assert_eq!(psql(&site.address, tables).unwrap().trim(), "1");

    site.sql("DROP TABLE customers");
    let run = site.run("r");
    site.sql("UPDATE version SET version = version + 1");
    assert!(failure(site.journal()).contains("upgrade"));
    assert_eq!(kind(run.run(small("a"), site.tool())), Unavailable);
    assert_eq!(site.effects(), NOTHING);
}

#[test]
fn a_server_that_never_answers_or_a_bad_url_is_an_error_without_the_password() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me:made-up@{}/db", silent.local_addr().unwrap());
    for (url, cause) in [
        (url.clone(), "did not answer"),
        (format!("{url}?sslmode=maybe"), "sslmode"),
        (format!("{url}?sslrootcert=missing.pem"), "missing.pem"),
        (url.replace("postgres:", "mysql:"), "postgres://"),
    ] {
        let error = failure(Journal::postgres(&url).patience(Duration::from_millis(50)));
        assert!(error.contains(cause) && !error.contains("made-up"), "{error}");
    }
}
