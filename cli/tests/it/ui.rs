//! Which requests the page's server accepts. `.ci/real-mcp` tests the page itself, in Chromium.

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
            serde_json::from_str(body).unwrap_or_default(),
        )
    }

    /// The card of the first action that waits.
    fn card(&self) -> Value {
        let get =
            |path: &str| self.send(&format!("GET /api/{path}"), &self.headers(), &Value::Null).1;
        get(&format!("card?id={}", get("state")["waiting"][0]["id"].as_str().unwrap()))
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
