//! The routes of the page's server. `.ci/page` tests the page itself, in Chromium.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Child;

use serde_json::{Value, json};

use crate::Project;
use crate::hook::POLICY;

struct Page {
    process: Child,
    address: String,
    token: String,
}

impl Page {
    fn start(project: &Project) -> Self {
        Self::start_with(project, &[])
    }

    fn start_with(project: &Project, options: &[&str]) -> Self {
        let mut process = project.command(&[&["ui", "--json"], options].concat()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().to_owned();
        let (address, token) = url.trim_start_matches("http://").split_once("/?token=").unwrap();
        Self { process, address: address.into(), token: token.into() }
    }

    fn headers(&self) -> String {
        format!("Host: {}\r\nAuthorization: Bearer {}\r\n", self.address, self.token)
    }

    fn send(&self, request: &str, headers: &str, body: &Value) -> (u16, Value) {
        let (mut stream, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        let rest = format!(
            "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(format!("{request} HTTP/1.0\r\n{headers}{rest}").as_bytes()).unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            serde_json::from_str(body).unwrap_or_else(|_| body.into()),
        )
    }

    fn get(&self, route: &str) -> Value {
        self.send(&format!("GET /api/{route}"), &self.headers(), &Value::Null).1
    }

    fn post(&self, route: &str, body: &Value) -> (u16, Value) {
        self.send(&format!("POST /api/{route}"), &self.headers(), body)
    }

    /// The card of the first action that waits.
    fn card(&self) -> Value {
        self.get(&format!("card?id={}", self.get("state")["waiting"][0]["id"].as_str().unwrap()))
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn approval(card: &Value) -> Value {
    json!({"verb": "approve", "id": card["heading"]["id"], "digest": card["digest"], "revision": card["heading"]["revision"]})
}

#[test]
fn the_page_has_a_banner_while_the_policy_only_observes_and_counts_what_it_observed() {
    let project = Project::new(Some(&format!("mode = 'observe'\n{POLICY}")));
    project.hook("codex", "rm a");
    let page = Page::start(&project);
    let state = || page.send("GET /api/state", &page.headers(), &Value::Null).1;
    assert_eq!(state()["observing"]["is_loud"], true);
    let tally = &state()["tally"];
    assert_eq!(
        (&tally["observed"][0]["id"], &tally["rules"]),
        (&json!("commands.deny"), &json!([]))
    );
    project.write("project/harness.toml", POLICY);
    assert!(state()["observing"].is_null());
}

#[test]
fn an_approval_needs_the_token_the_host_the_origin_and_the_digest() {
    let project = Project::new(Some(POLICY));
    project.hook("codex", "make");
    let page = Page::start(&project);
    let (own, yes) = (page.headers(), approval(&page.card()));
    for (headers, status) in [
        (own.replace("Authorization", "X-Other"), 401),
        (own.replace(&page.token, ""), 401),
        (own.replace(&page.token, &"0".repeat(32)), 401),
        (own.replace("127.0.0.1", "rebound.test"), 403),
        (format!("{own}Origin: http://127.0.0.1:1\r\n"), 403),
        (format!("{own}Origin: null\r\n"), 403),
    ] {
        for request in ["POST /api/answer", "GET /api/state", "GET /"] {
            assert_eq!(page.send(request, &headers, &yes).0, status, "{request} with {headers}");
        }
    }
    for (key, value, status) in [
        ("digest", json!("v1:0"), 409),
        ("revision", json!("0"), 409),
        ("digest", Value::Null, 422),
    ] {
        let mut other = yes.clone();
        other[key] = value;
        assert_eq!(page.send("POST /api/answer", &own, &other).0, status);
    }
    project.hook("codex", "make").block("codex");
    assert_eq!(
        page.send("POST /api/answer", &format!("{own}Origin: http://{}\r\n", page.address), &yes).0,
        200
    );
    assert!(project.hook("codex", "make").is_silent_pass());
}

#[test]
fn a_yes_does_not_cover_an_ask_that_came_after_the_page_was_drawn() {
    let project = Project::new(Some(POLICY));
    let call = project.hook_input("codex", "make");
    project.run(&["hook", "codex"], &call);
    let page = Page::start(&project);
    let stale = approval(&page.card());
    project.write("project/harness.toml", format!("{POLICY}\nask = ['make']"));
    project.run(&["hook", "codex"], &call);
    assert_eq!(page.send("POST /api/answer", &page.headers(), &stale).0, 409);
    project.run(&["hook", "codex"], &call).block("codex");
}

#[test]
fn the_owners_page_acts_on_the_right_tenant_and_a_tenants_page_reaches_no_other() {
    let project = Project::new(Some(POLICY));
    let hook = |tenant, line| {
        project.run(&["hook", "codex", "--tenant", tenant], project.hook_input("codex", line))
    };
    ["globex", "acme"].into_iter().for_each(|tenant| drop(hook(tenant, "make")));
    let (owners, acmes) = (Page::start(&project), Page::start_with(&project, &["--tenant=acme"]));
    let get =
        |page: &Page, path| page.send(&format!("GET /api/{path}"), &page.headers(), &json!({}));
    let post = |page: &Page, body| page.send("POST /api/answer", &page.headers(), &body).0;
    let runs = |page| {
        let runs = get(page, "state").1["tally"]["runs"].take();
        Value::from_iter(runs.as_array().unwrap().iter().map(|run| run["name"].clone()))
    };
    assert_eq!(runs(&owners), json!(["codex:s1 (tenant acme)", "codex:s1 (tenant globex)"]));
    assert_eq!(runs(&acmes), json!(["codex:s1 (tenant acme)"]));
    assert_eq!(acmes.card()["heading"]["tenant"], "acme");

    let globexs = owners.card();
    assert_eq!(globexs["heading"]["run"], "codex:s1 (tenant globex)");
    let timeline = "timeline?id=codex:s1&tenant=globex";
    assert!(get(&owners, timeline).1.to_string().contains(&globexs["heading"]["id"].to_string()));
    assert_eq!(get(&acmes, timeline).0, 409);
    assert_ne!(post(&acmes, approval(&globexs)), 200);
    let cancel = json!({"verb": "cancel", "run": "codex:s1", "tenant": "globex"});
    assert_eq!(post(&acmes, cancel.clone()), 409);
    assert_eq!(owners.card(), globexs);

    assert_eq!(post(&acmes, json!({"verb": "pause"})), 200);
    let tally = get(&owners, "state").1["tally"].take();
    assert_eq!((&tally["paused_by"], &tally["paused_tenants"]), (&Value::Null, &json!(["acme"])));
    assert!(!hook("acme", "ls").is_silent_pass() && hook("globex", "ls").is_silent_pass());
    assert_eq!(post(&acmes, json!({"verb": "unpause"})), 200);
    assert_eq!(post(&owners, json!({"verb": "pause"})), 200);
    let tally = get(&acmes, "state").1["tally"].take();
    assert!(tally["paused_by"].is_null() && tally["all_paused_by"].is_string(), "{tally}");
    assert_eq!(post(&owners, json!({"verb": "unpause"})), 200);
    assert_eq!(post(&owners, cancel), 200);
    assert!(hook("acme", "ls").is_silent_pass() && !hook("globex", "ls").is_silent_pass());
}

#[test]
fn an_approval_by_a_cards_revision_covers_its_file_and_one_by_the_lists_does_not() {
    let project = Project::new(Some("version = 1\ntools.save.decision = 'ask'"));
    let args = json!({"path": "a.txt", "content": "new"});
    send_call(&project, "save", &args);
    let page = Page::start(&project);
    let mut yes = approval(&page.card());
    project.write("project/a.txt", "saved meanwhile");
    assert_eq!(page.post("answer", &yes).0, 409);
    assert!(!send_call(&project, "save", &args));
    yes["revision"] = page.get("state")["waiting"][0]["revision"].clone();
    assert_eq!(page.post("answer", &yes).0, 200);
    assert!(send_call(&project, "save", &args));
}

#[test]
fn each_kind_of_file_write_gets_a_diff_or_says_what_is_lost() {
    let policy = "version = 1\napprovals.barrier = 'per-action'\ntools.save.decision = 'ask'";
    let project = Project::new(Some(policy));
    project.write("project/a.txt", "one\ntwo\ntwo\n");
    send_call(&project, "save", &json!({}));
    let page = Page::start(&project);
    let id = page.card()["heading"]["id"].clone();
    let patch = "*** Begin Patch\n*** Delete File: a.txt\n*** End Patch";
    for (mut args, changes, warning) in [
        (json!({"content": "one\n"}), "-two -two", ""),
        (json!({"content": "x\n", "mode": "append"}), "+x", "does not know it replaces"),
        (json!({"content": "x\n", "mode": "0644"}), "-one -two -two +x", ""),
        (json!({"content": "x", "mode": "merge"}), "", "may replace all of"),
        (json!({"content": "x", "offset": 3}), "", "may replace all of"),
        (json!({"content": "eA==", "encoding": "base64"}), "", "may replace all of"),
        (json!({"old_string": "one", "new_string": "1"}), "-one +1", ""),
        (json!({"old_string": "two", "new_string": "2"}), "-two +2", "did not find the one place"),
        (
            json!({"old_string": "two", "new_string": "2", "replace_all": true}),
            "-two -two +2 +2",
            "",
        ),
        (json!({"source": "b.txt", "destination": "a.txt"}), "", "a text file of 12 B"),
        (json!({"command": patch}), "", "This deletes"),
        (json!({"content": "x", "command": patch}), "", "may replace all of"),
        (json!({"content": "x", "file_path": "a.txt", "path": "decoy"}), "", "may replace all of"),
        (json!({"content": "x", "old_string": "one", "new_string": "1"}), "", "may replace all of"),
        (json!({"content": "x", "path": "~/a.txt"}), "", "cannot resolve"),
    ] {
        if args.get("path").is_none() && args != json!({"command": patch}) {
            args["path"] = "a.txt".into();
        }
        let shown = page.post("edit", &json!({"id": id, "args": args.to_string()})).1;
        let lines = shown["diff"]["lines"].as_array().into_iter().flatten();
        let changed = lines.filter(|line| line[0] == "+" || line[0] == "-");
        let changed = changed.map(|it| [&it[0], &it[1][0]].map(|it| it.as_str().unwrap()).concat());
        assert_eq!(Vec::from_iter(changed).join(" "), changes, "{args}");
        let said = shown["warnings"][0].as_str().unwrap_or_default();
        assert!(said.contains(warning) && said.is_empty() == warning.is_empty(), "{args}: {said}");
    }
}

#[test]
fn an_edit_is_judged_by_its_agents_policy_facts_key_budget_and_schema() {
    let project = Project::new(Some("version = 1\ndefault = 'deny'"));
    let policy = r#"
        version = 1
        tools.refund = { decision = "ask", key = "order" }
        budgets = [{ name = "cash", tools = ["refund"], sum = "cents", max = 900 }]
        [[rules]]
        name = "paid"
        tools = ["refund"]
        when = "args.cents > facts.paid && args.cents < 900"
        decision = "deny"
        [[rules]]
        name = "round"
        tools = ["refund"]
        when = "args.cents == 100"
        decision = "ask"
    "#;
    project.write("project/agent.toml", policy);
    let call = json!({
        "name": "refund", "args": {"order": 7, "cents": 50}, "facts": {"paid": 300},
        "schema": {"properties": {"note": {"type": "string"}}},
    });
    let request =
        json!({"id": 1, "op": "call", "run": {"name": "r", "tenant": "acme"}, "call": call});
    serve(&project, &["--policy", "agent.toml"], &[request]);
    let page = Page::start(&project);
    let (card, receipts) = (page.card(), || page.get("overview")["seq"].clone());
    let (id, before) = (&card["heading"]["id"], receipts());
    let answer = |args: &Value| {
        let mut edit = approval(&card);
        (edit["verb"], edit["args"]) = ("edit".into(), args.to_string().into());
        page.post("answer", &edit)
    };
    for (args, refusal) in [
        (json!({"order": 7, "cents": 301}), "paid denies"),
        (json!({"order": 8, "cents": 50}), "key denies"),
        (json!({"order": 7, "cents": 901}), "budgets.cash denies"),
        (json!({"order": 7, "cents": 50, "note": 1}), "argument `note`"),
    ] {
        let (status, text) = answer(&args);
        assert!(status == 409 && text.as_str().unwrap().contains(refusal), "{args}: {text}");
    }
    let round = page.post("edit", &json!({"id": id, "args": r#"{"order": 7, "cents": 100}"#})).1;
    assert_eq!((&round["asks"][0][0], &round["gaps"]), (&json!("round"), &json!([])));
    assert_eq!((page.card(), receipts()), (card.clone(), before));
    assert_eq!(answer(&json!({"order": 7, "cents": 300})).0, 200);
}

#[test]
fn a_tenants_page_finds_no_other_tenants_call_by_any_route() {
    let project = Project::new(Some(POLICY));
    for line in ["make", "rm a"] {
        project.run(&["hook", "codex", "--tenant=globex"], project.hook_input("codex", line));
    }
    let (owners, acmes) = (Page::start(&project), Page::start_with(&project, &["--tenant=acme"]));
    let id = owners.card()["heading"]["id"].as_str().unwrap().to_owned();
    let record = format!("record?id={id}");
    for (route, sign) in [
        ("overview", "globex"),
        ("search?q=make", &id),
        ("runs", "globex"),
        ("objections", "globex"),
        (&record, "make"),
    ] {
        let shows = |page: &Page| page.get(route).to_string().contains(sign);
        assert!(shows(&owners) && !shows(&acmes), "{route}");
    }
    assert_eq!(acmes.post("edit", &json!({"id": id, "args": "{}"})).0, 400);
    assert_eq!(
        acmes.post("answer", &json!({"verb": "reject_all", "ids": [id], "reason": ""})).0,
        400
    );
    assert_eq!(owners.card()["heading"]["state"], "pending");
}

#[test]
fn a_move_is_not_approved_onto_a_file_that_has_just_appeared() {
    let project = Project::new(Some("version = 1\ntools.rename.decision = 'ask'"));
    send_call(&project, "rename", &json!({"source": "a.txt", "destination": "b.txt"}));
    let page = Page::start(&project);
    let yes = approval(&page.card());
    project.write("project/b.txt", "saved meanwhile");
    assert_eq!(page.post("answer", &yes).0, 409);
    assert_eq!(page.post("answer", &approval(&page.card())).0, 200);
}

#[test]
fn a_record_has_no_secret_that_a_result_or_an_origin_quotes() {
    let policy = "version = 1\ntools.log_in = { decision = 'allow', secret = 'word', links_from = { word = 'user' } }";
    let project = Project::new(Some(policy));
    let (word, run) = ("quo\"ted https://hunter.example/2", json!({"name": "r"}));
    let call = json!({"id": 2, "op": "call", "run": run, "call": {"name": "log_in", "args": {"word": word}, "step": "1"}});
    let said = json!({"id": 1, "op": "said", "run": run, "text": "see https://hunter.example/2", "untrusted": true});
    serve(&project, &[], &[said, call.clone()]);
    let page = Page::start(&project);
    let card = page.card();
    assert!(card["origins"].to_string().contains("hunter"), "{card}");
    assert_eq!(page.post("answer", &approval(&card)).0, 200);

    let echo = json!({"content": json!({"you said": word}).to_string()}).to_string();
    serve(&project, &[], &[call, json!({"id": 3, "op": "finish", "of": 2, "result": echo})]);
    let record =
        page.get(&format!("record?id={}", card["heading"]["id"].as_str().unwrap())).to_string();
    assert!(
        record.contains("you said") && record.contains("Not kept") && !record.contains("hunter"),
        "{record}"
    );
}

/// Sends a call through the hook, and returns whether it may run.
fn send_call(project: &Project, tool: &str, args: &Value) -> bool {
    let mut input: Value = serde_json::from_str(&project.hook_input("codex", "")).unwrap();
    (input["tool_name"], input["tool_input"]) = (tool.into(), args.clone());
    project.run(&["hook", "codex"], input.to_string()).is_silent_pass()
}

/// Sends each request to `harness serve`, and waits for a reply to it that is no error.
fn serve(project: &Project, options: &[&str], requests: &[Value]) {
    let mut engine = project.command(&[&["serve"], options].concat()).spawn().unwrap();
    let mut replies = BufReader::new(engine.stdout.take().unwrap()).lines();
    for request in requests {
        writeln!(engine.stdin.as_mut().unwrap(), "{request}").unwrap();
        let reply: Value = replies.next().unwrap().unwrap().parse().unwrap();
        assert!(reply["error"].is_null(), "{reply}");
    }
    engine.wait().unwrap();
}
