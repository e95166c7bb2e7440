//! Who reaches what: every route with every kind of credential, and what a request's body cannot claim.

use std::collections::BTreeSet;

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, COOKIE, ORIGIN, SET_COOKIE};
use serde_json::{Value, json};

use super::{Server, Team, call, of};

/// The columns of [`ROUTES`]. The first three work in the tenant `acme`, where the test's actions are.
const CALLERS: [&str; 10] = [
    "agent",
    "approver",
    "viewer",
    "other-agent",
    "agent-of-globex",
    "approver-of-globex",
    "viewer-of-all",
    "revoked",
    "made-up",
    "none",
];

/// Each route, its body or query, and the status for each caller. `PENDING`, `RUNNING` and `UNKNOWN` stand
/// for a new action of the first agent in that state. Those who are refused go first, and the agent last.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, [u16; 10])] = &[
    ("POST /v1/hello", r#"{"version": 1}"#,                                   [200, 200, 403, 200, 200, 200, 403, 401, 401, 401]),
    ("POST /v1/call", r#"{"run": RUN, "call": CALL}"#,                        [200, 403, 403, 409, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/submit", r#"{"run": RUN, "calls": []}"#,                       [200, 403, 403, 409, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/registered", r#"{"run": RUN, "steps": ["a"]}"#,                [200, 403, 403, 409, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/said", r#"{"run": RUN, "text": "a"}"#,                         [200, 403, 403, 409, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/history", r#"{"run": RUN}"#,                                   [200, 403, 403, 200, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/validate", r#"{"call": CALL, "schema": {}}"#,                  [200, 403, 403, 200, 200, 403, 403, 401, 401, 401]),
    ("POST /v1/release", r#"{"run": RUN, "call": CALL}"#,                     [200, 403, 403, 409, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/report", r#"{"run": RUN}"#,                                    [200, 403, 403, 409, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/commit", r#"{"action": "RUNNING"}"#,                           [200, 403, 403, 404, 404, 403, 403, 401, 401, 401]),
    ("POST /v1/renew", r#"{"action": "RUNNING"}"#,                            [200, 403, 403, 404, 404, 403, 403, 401, 401, 401]),
    ("POST /v1/finish", r#"{"action": "RUNNING", "result": 1}"#,              [200, 403, 403, 404, 404, 403, 403, 401, 401, 401]),
    ("POST /v1/abandon", r#"{"action": "RUNNING"}"#,                          [200, 403, 403, 404, 404, 403, 403, 401, 401, 401]),
    ("POST /v1/reconcile", r#"{"action": "UNKNOWN", "finding": "absent"}"#,   [200, 403, 403, 404, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/pending", "{}",                                                [200, 200, 403, 200, 200, 200, 403, 401, 401, 401]),
    ("POST /v1/inbox", "{}",                                                  [200, 200, 403, 200, 200, 200, 403, 401, 401, 401]),
    ("POST /v1/find", r#"{"action": "PENDING"}"#,                             [200, 200, 403, 404, 404, 404, 403, 401, 401, 401]),
    ("POST /v1/receipts", r#"{"run": RUN}"#,                                  [200, 200, 403, 404, 403, 403, 403, 401, 401, 401]),
    ("POST /v1/cancel", r#"{"action": "PENDING"}"#,                           [200, 200, 403, 404, 404, 404, 403, 401, 401, 401]),
    ("POST /v1/approve", r#"{"action": "PENDING"}"#,                          [403, 200, 403, 403, 403, 404, 403, 401, 401, 401]),
    ("POST /v1/reject", r#"{"action": "PENDING"}"#,                           [403, 200, 403, 403, 403, 404, 403, 401, 401, 401]),
    ("POST /v1/resolve", r#"{"action": "UNKNOWN", "finding": "committed"}"#,  [403, 200, 403, 403, 403, 404, 403, 401, 401, 401]),
    ("POST /mcp/{name}", r#"{"jsonrpc": "2.0", "method": "ping"}"#,           [400, 403, 403, 400, 400, 403, 403, 401, 401, 401]),
    ("GET /mcp/{name}", "",                                                   [405, 403, 403, 405, 405, 403, 403, 401, 401, 401]),
    ("GET /metrics", "",                                                      [403, 403, 403, 403, 403, 403, 200, 401, 401, 401]),
    ("GET /healthz", "",                                                      [200; 10]),
    ("GET /openapi.json", "",                                                 [200; 10]),
    ("GET /assets/src/app.js", "",                                            [200; 10]),
    ("GET /", "",                                                             [403, 200, 200, 403, 403, 200, 200, 401, 401, 401]),
    ("POST /auth/token", "",                                                  [403, 200, 200, 403, 403, 200, 200, 401, 401, 401]),
    ("POST /auth/sign-out", "",                                               [403; 10]),
    ("GET /auth/start", "",                                                   [404; 10]),
    ("GET /auth/callback", "",                                                [404; 10]),
    ("GET /api/state", "",                                                    [403, 200, 200, 403, 403, 200, 200, 401, 401, 401]),
    ("GET /api/overview", "",                                                 [403, 200, 200, 403, 403, 200, 200, 401, 401, 401]),
    ("GET /api/search", "q=refund",                                           [403, 200, 200, 403, 403, 200, 200, 401, 401, 401]),
    ("GET /api/runs", "",                                                     [403, 200, 200, 403, 403, 200, 200, 401, 401, 401]),
    ("GET /api/objections", "",                                               [403, 200, 200, 403, 403, 200, 200, 401, 401, 401]),
    ("GET /api/card", "id=PENDING",                                           [403, 200, 200, 403, 403, 400, 200, 401, 401, 401]),
    ("GET /api/record", "id=PENDING",                                         [403, 200, 200, 403, 403, 400, 200, 401, 401, 401]),
    ("GET /api/timeline", "id=acme-run&tenant=acme",                          [403, 200, 200, 403, 403, 409, 200, 401, 401, 401]),
    ("POST /api/edit", r#"{"id": "PENDING", "args": "{}"}"#,                  [403, 200, 403, 403, 403, 400, 403, 401, 401, 401]),
    ("POST /api/answer", r#"{"verb": "reject_all", "ids": ["PENDING"], "reason": ""}"#, [403, 200, 403, 403, 403, 400, 403, 401, 401, 401]),
];

#[test]
fn each_route_takes_only_the_credentials_that_it_is_for() {
    let team = Team::new("");
    let server = team.start();
    let made = [
        "agent --as agent --tenant acme --may reconcile",
        "approver --as approver --tenant acme",
        "viewer --as viewer --tenant acme",
        "other-agent --as agent --tenant acme --may reconcile",
        "agent-of-globex --as agent --tenant globex",
        "approver-of-globex --as approver --tenant globex",
        "viewer-of-all --as viewer",
        "revoked --as approver",
    ];
    let mut tokens = Vec::from_iter(made.map(|words| Some(team.token(words))));
    tokens.extend([Some(format!("harness_{}", "0".repeat(64))), None]);
    assert_eq!(server.get("/api/state", tokens[7].as_deref()).0, 200);
    assert_eq!(team.owner("token revoke revoked").code, 0);

    let (agent, run) =
        (tokens[0].as_deref().unwrap(), json!({"name": "acme-run", "tenant": "acme"}));
    for (number, (route, body, expected)) in ROUTES.iter().enumerate() {
        // Each has a scope of its own, so that no unknown outcome makes a later call ask.
        let start = |tool| {
            let run = json!({"name": format!("acme-{number}"), "scope": number.to_string()});
            server.ok(
                agent,
                "call",
                json!({"run": run, "call": {"name": tool, "args": {"memo": "acme-only"}}}),
            )
        };
        let action = match ["PENDING", "RUNNING", "UNKNOWN"]
            .into_iter()
            .find(|state| body.contains(state))
        {
            Some("PENDING") => start("refund")["stopped"]["action"].clone(),
            Some("RUNNING") => start("pay")["action"].clone(),
            Some(_) => {
                server.ok(agent, "finish", of(&start("pay"), json!({"unknown": "lost"})))["stopped"]
                    ["action"]
                    .clone()
            }
            None => server.ok(agent, "submit", json!({"run": run, "calls": []})),
        };
        let id = action.as_str().unwrap_or_default();
        let body = body.replace("PENDING", id).replace("RUNNING", id).replace("UNKNOWN", id);
        let body = body
            .replace("RUN", &run.to_string())
            .replace("CALL", r#"{"name": "look", "args": {}}"#);
        let mut order = Vec::from_iter((0..CALLERS.len()).rev());
        order.sort_by_key(|column| expected[*column] == 200);
        let mut before = Some(server.get(&format!("/api/record?id={id}"), tokens[6].as_deref()));
        for column in order {
            // No refused request has changed the action.
            if expected[column] == 200
                && let Some(before) = before.take()
            {
                assert_eq!(
                    server.get(&format!("/api/record?id={id}"), tokens[6].as_deref()),
                    before,
                    "{route}"
                );
            }
            let request = match route.split_once(' ').unwrap() {
                ("GET", path) => server.request(
                    Method::GET,
                    &format!("{path}?{body}"),
                    tokens[column].as_deref(),
                ),
                (_, path) => {
                    server.request(Method::POST, path, tokens[column].as_deref()).body(body.clone())
                }
            };
            let (status, reply) = Server::send(request.header(CONTENT_TYPE, "application/json"));
            assert_eq!(status, expected[column], "{route} by {}: {reply}", CALLERS[column]);
            let may_read = [0, 1, 2, 6].contains(&column);
            assert!(
                may_read || !reply.to_string().contains("acme-only"),
                "{route} by {}: {reply}",
                CALLERS[column]
            );
        }
    }

    // A route that is added must get a row above.
    let document = server.get("/openapi.json", None).1;
    let tried =
        BTreeSet::from_iter(ROUTES.iter().map(|(route, ..)| route.split_once(' ').unwrap().1));
    let of_page = include_str!("../../../src/frontends/ui/api.rs").split(".route(\"").skip(1);
    let of_page = of_page.map(|rest| format!("/api{}", rest.split('"').next().unwrap()));
    for path in document["paths"].as_object().unwrap().keys().cloned().chain(of_page) {
        assert!(tried.contains(path.as_str()), "{path} is not in the table");
    }
}

#[test]
fn a_body_cannot_claim_a_name_a_role_or_a_tenant() {
    let team = Team::with_policy(
        "version = 1\ntools.refund = { role = 'billing', decision = 'ask', approver = 'manager' }",
        "",
    );
    let server = team.start();
    let (agent, clerk) = (
        team.token("bot --as agent --role billing --tenant acme"),
        team.token("clerk --as approver"),
    );
    let send = |run: Value| {
        server.post(&agent, "call", json!({"run": run, "call": {"name": "refund", "args": {}}}))
    };

    assert_eq!(
        send(json!({"name": "a", "principal": {"name": "ada", "roles": ["billing", "root"]}})).0,
        403
    );
    assert_eq!(send(json!({"name": "a", "tenant": "globex"})).0, 403);
    // A principal that is named holds only the roles that are named with it.
    assert_eq!(
        send(json!({"name": "b", "principal": {"name": "ada"}})).1["ok"]["stopped"]["kind"],
        "denied"
    );
    let action = send(json!({"name": "c", "tenant": ""})).1["ok"]["stopped"]["action"].clone();
    let entry = server.ok(&clerk, "find", json!({"action": action}));
    assert_eq!((&entry["principal"], &entry["tenant"]), (&json!("bot"), &json!("acme")));

    for by in [json!({"name": "boss"}), json!({"name": "clerk", "roles": ["manager"]})] {
        assert_eq!(server.post(&clerk, "approve", json!({"action": action, "by": by})).0, 403);
    }
    assert_eq!(server.post(&clerk, "approve", json!({"action": action})).0, 409);
    assert_eq!(team.events_of(&action), "requested pending refused");
}

#[test]
fn an_agent_cannot_use_another_agents_approval_or_grant() {
    let team = Team::new("");
    let server = team.start();
    let (one, two, ada) = (
        team.token("one --as agent"),
        team.token("two --as agent"),
        team.token("ada --as approver"),
    );
    let body = |run, scope: &str| json!({"run": {"name": run, "scope": scope, "principal": {"name": "bob"}}, "call": {"name": "refund", "args": {}}});
    let action = server.ok(&one, "call", body("a", "shop"))["stopped"]["action"].clone();
    assert_eq!(
        team.owner(&format!("approve {} --for 1h --principal ada", action.as_str().unwrap())).code,
        0
    );

    for (run, scope) in [("b", "shop"), ("c", "token one/shop"), ("d", "../token one/shop")] {
        assert_eq!(server.ok(&two, "call", body(run, scope))["stopped"]["kind"], "pending");
    }
    assert_eq!(server.ok(&one, "call", body("a", "shop"))["action"], action);
    assert_eq!(server.ok(&two, "pending", json!({})).as_array().unwrap().len(), 3);
    assert_eq!(server.ok(&one, "pending", json!({})), json!([]));
    assert_eq!(server.ok(&ada, "pending", json!({})).as_array().unwrap().len(), 3);
}

#[test]
fn one_program_serves_many_tenants_only_if_its_token_says_so() {
    let team = Team::new("");
    let server = team.start();
    let (plain, choosing) =
        (team.token("plain --as agent"), team.token("saas --as agent --may choose-tenant"));
    let in_tenant = |tenant| json!({"run": {"name": "r", "tenant": tenant}, "call": {"name": "pay", "args": {}, "key": "order-7"}});
    assert_eq!(server.post(&plain, "call", in_tenant("acme")).0, 403);
    let [acme, globex] =
        ["acme", "globex"].map(|tenant| server.ok(&choosing, "call", in_tenant(tenant)));
    assert_ne!(acme["key"], globex["key"]);
    assert_eq!(server.post(&choosing, "finish", of(&acme, json!({"tenant": "globex"}))).0, 404);
    assert_eq!(server.ok(&choosing, "finish", of(&acme, json!({"result": 1})))["result"], 1);
}

/// Signs in with a token, and returns the cookie as a browser would send it.
fn sign_in(server: &Server, token: &str) -> String {
    let response = server.request(Method::POST, "/auth/token", Some(token)).send().unwrap();
    let cookie = response.headers()[SET_COOKIE].to_str().unwrap();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    cookie.split(';').next().unwrap().into()
}

#[test]
fn a_session_works_on_every_server_and_only_from_the_page_itself() {
    let team = Team::new("");
    let (first, second) = (team.start(), team.start());
    let cookie = sign_in(&first, &team.token("ada --as approver"));
    let pause = |origin: Option<&str>| {
        let request = second.request(Method::POST, "/api/answer", None).header(COOKIE, &cookie);
        let request =
            origin.into_iter().fold(request, |request, origin| request.header(ORIGIN, origin));
        Server::send(request.header(CONTENT_TYPE, "application/json").body(r#"{"verb": "pause"}"#))
            .0
    };
    for origin in [None, Some("null"), Some("https://evil.example"), Some(first.url.as_str())] {
        assert_eq!(pause(origin), 403, "{origin:?}");
    }
    assert!(!team.owner("log").out.contains("paused"));
    assert_eq!(pause(Some(&second.url)), 200);
    assert!(team.owner("log").out.contains("paused"));
    // The protocol's routes take no cookie at all.
    assert_eq!(
        Server::send(second.request(Method::POST, "/v1/pending", None).header(COOKIE, &cookie)).0,
        401
    );

    let state =
        || Server::send(first.request(Method::GET, "/api/state", None).header(COOKIE, &cookie)).0;
    assert_eq!(state(), 200);
    let sign_out = second
        .request(Method::POST, "/auth/sign-out", None)
        .header(COOKIE, &cookie)
        .header(ORIGIN, &second.url);
    assert_eq!((Server::send(sign_out).0, state()), (200, 401));
}

#[test]
fn a_session_ends_with_its_time_or_with_its_token() {
    let team = Team::new("");
    let server = team.start();
    let state = |server: &Server, cookie: &str| {
        Server::send(server.request(Method::GET, "/api/state", None).header(COOKIE, cookie)).0
    };
    let cookie = sign_in(&server, &team.token("ada --as approver"));
    assert_eq!(state(&server, &cookie), 200);
    team.owner("token revoke ada");
    // A new token of the same name does not bring it back.
    let again = team.token("ada --as approver");
    assert_eq!(state(&server, &cookie), 401);

    team.project.write("project/server.toml", "version = 1\nlimits.session = '200ms'");
    let server = team.start();
    let cookie = sign_in(&server, &again);
    super::eventually(|| (state(&server, &cookie) == 401).then_some(()));
}

#[test]
fn a_token_is_stored_as_a_hash_and_can_be_rotated_or_expire() {
    let team = Team::new("");
    let server = team.start();
    let works = |token: &str| server.post(token, "hello", json!({"version": 1})).0 == 200;
    let first = team.token("bot --as agent");
    let action = server.ask(&first, "refund", json!({}));
    let second = team.owner("token rotate bot").out.trim().to_owned();
    assert!(works(&first) && works(&second));
    let third = team.owner("token rotate bot --keep 0s").out.trim().to_owned();
    assert!(works(&third) && !works(&first) && !works(&second));
    assert_eq!(server.ask(&third, "refund", json!({})), action);

    let brief = team.token("brief --as agent --expires 1ms");
    assert!(!works(&brief) && !works(team.owner("token rotate brief").out.trim()));
    assert_eq!(team.owner("token create BOT --as approver").code, 2);
    let listed = team.owner("token list").out;
    assert!(listed.starts_with("bot as agent\nbrief as agent, expired "), "{listed}");
    for file in ["journal.db", "journal.db-wal", "server.log"] {
        let stored =
            String::from_utf8_lossy(&std::fs::read(team.project.at(file)).unwrap()).into_owned();
        assert!(
            [&first, &second, &third]
                .iter()
                .all(|token| !stored.contains(token.strip_prefix("harness_").unwrap())),
            "{file}"
        );
    }
    assert!(team.owner("log").out.contains("token_created"));
}

#[test]
fn a_call_that_waits_gets_no_go_once_its_token_is_revoked() {
    let team = Team::new("");
    let server = team.start();
    let (agent, ada) = (team.token("bot --as agent"), team.token("ada --as approver"));
    let mut waiting = call("refund", json!({}));
    waiting["wait_ms"] = 40_000.into();
    std::thread::scope(|scope| {
        let reply = scope.spawn(|| server.post(&agent, "call", waiting));
        let action = super::eventually(|| {
            server.ok(&ada, "pending", json!({})).get(0).map(|entry| entry["id"].clone())
        });
        team.owner("token revoke bot");
        server.ok(&ada, "approve", json!({"action": action}));
        assert_eq!(reply.join().unwrap().0, 401);
        assert_eq!(server.ok(&ada, "find", json!({"action": action}))["state"], "ready");
    });
}

#[test]
fn the_page_shows_no_secret_to_a_viewer_and_no_file_of_the_server_to_anybody() {
    let policy = "version = 1\ntools.refund = { secret = 'card' }\ntools.write_file.decision = 'ask'\n\
                  rules = [{ name = 'large', tools = ['refund'], decision = 'ask' }]";
    let team = Team::with_policy(policy, "");
    let server = team.start();
    let (agent, ada, eve) = (
        team.token("bot --as agent"),
        team.token("ada --as approver"),
        team.token("eve --as viewer"),
    );
    let page = |route: &str, action: &Value, token: &str| {
        server
            .get(&format!("/api/{route}?id={}", action.as_str().unwrap()), Some(token))
            .1
            .to_string()
    };

    let refund = server.ask(&agent, "refund", json!({"card": "4111-secret"}));
    assert!(page("card", &refund, &ada).contains("4111-secret"));
    let entry = server.ok(&ada, "find", json!({"action": refund}));
    for route in ["card", "record", "state", "overview"] {
        let hashes = [&entry["digest"], &entry["revision"]].map(Value::to_string);
        assert!(hashes.iter().all(|hash| !page(route, &refund, &eve).contains(hash)), "{route}");
        assert!(!page(route, &refund, &eve).contains("4111-secret"), "{route}");
    }
    team.project.write("project/notes.txt", "the server's own words\n");
    let mut write = call(
        "write_file",
        json!({"path": team.project.at("project/notes.txt"), "content": "new\n"}),
    );
    write["run"]["name"] = "other".into();
    let write = server.ok(&agent, "call", write)["stopped"]["action"].clone();
    let card = page("card", &write, &ada);
    assert!(card.contains("notes.txt") && !card.contains("own words"), "{card}");
}

#[test]
fn a_business_key_gives_another_agent_the_result_and_never_the_approval() {
    let team =
        Team::with_policy("version = 1\ntools.refund = { decision = 'ask', key = 'order' }", "");
    let server = team.start();
    let [production, staging, ada] =
        ["production --as agent", "staging --as agent", "ada --as approver"]
            .map(|it| team.token(it));
    let by_staging = || {
        server.ok(
            &staging,
            "call",
            json!({"run": {"name": "s"}, "call": {"name": "refund", "args": {"order": 7}}}),
        )
    };
    let action = server.ask(&production, "refund", json!({"order": 7}));
    server.ok(&ada, "approve", json!({"action": action}));
    assert_eq!(by_staging()["stopped"]["kind"], "running");
    let go = server.call(&production, "refund", json!({"order": 7}));
    server.ok(&production, "finish", of(&go, json!({"result": "refunded"})));
    assert_eq!(by_staging()["replayed"], true);
}
