//! `--tenant` in the commands, and `tenant` in `serve`. `behaviours/tenants.rs` has what every front end keeps.

use std::fs;

use serde_json::{Value, json};

use crate::hook::POLICY;
use crate::serve_client::Client;
use crate::{Project, Ran, feed};

impl Project {
    /// Sends Codex's hook a shell line, which is the same call each time.
    fn line_in(&self, tenant: &str, line: &str) -> Ran {
        let input = json!({"session_id": "s1", "cwd": self.at("project"), "hook_event_name": "PreToolUse",
                           "tool_name": "Bash", "tool_input": {"command": line}});
        self.run(&["hook", "codex", &format!("--tenant={tenant}")], input.to_string())
    }

    fn words(&self, words: &str) -> Ran {
        self.run(&Vec::from_iter(words.split(' ')), "")
    }

    /// Runs a printed command line as a person would, in a shell that names another tenant.
    fn paste(&self, line: &str) -> Ran {
        let line = line.replacen("harness", "\"$0\"", 1);
        let mut shell = self.command_of("/bin/sh", &["-c", &line, env!("CARGO_BIN_EXE_harness")]);
        feed(shell.env("HARNESS_TENANT", "another").spawn().unwrap(), b"")
    }
}

fn tenants(ran: &Ran) -> Value {
    ran.answers().iter().map(|item| item["tenant"].clone()).collect()
}

/// The first command in backticks that has this word.
#[track_caller]
fn printed<'a>(text: &'a str, word: &str) -> &'a str {
    text.split('`').find(|part| part.starts_with("harness ") && part.contains(word)).expect(text)
}

#[test]
fn the_owner_lists_every_tenant_and_a_tenant_only_its_own() {
    let project = Project::new(Some(POLICY));
    ["acme", "globex", ""].into_iter().for_each(|tenant| drop(project.line_in(tenant, "make")));
    assert_eq!(tenants(&project.words("pending --json")), json!(["acme", "globex", null]));
    assert_eq!(tenants(&project.words("pending --json --tenant acme")), json!(["acme"]));
    assert_eq!(tenants(&project.words("pending --json --tenant=")), json!([null]));
    let listed = project.words("pending").out;
    assert!(listed.contains("codex:s1 (tenant acme),") && listed.contains("codex:s1,"), "{listed}");
    assert!(project.words("log").out.contains("codex:s1 (tenant globex)"));
    for words in ["log", "log codex:s1", "status", "status codex:s1"] {
        let ran = project.words(&format!("{words} --tenant acme --json"));
        assert!(ran.out.contains("acme") && !ran.out.contains("globex"), "{ran:?}");
    }
    assert!(!project.words("log codex:s1").out.contains("tenant"));

    let ids = ["acme", "globex"].map(|tenant| {
        let entries = project.words(&format!("pending --json --tenant {tenant}")).answers();
        entries[0]["id"].as_str().unwrap().to_owned()
    });
    for verb in ["approve", "reject"] {
        let ran = project.words(&format!("{verb} {:.6} --tenant acme", ids[1]));
        assert!(ran.code != 0 && ran.err.contains("no action"), "{ran:?}");
    }
    assert_eq!(project.words(&format!("approve {:.6} --for 1h", ids[0])).code, 0);
    assert_eq!(tenants(&project.words("grants --json")), json!(["acme"]));
    assert_eq!(tenants(&project.words("grants --json --tenant globex")), json!([]));
    let passes = |line| ["acme", "globex", ""].map(|it| project.line_in(it, line).is_silent_pass());
    // The first call uses the approval, and the second the grant.
    assert_eq!([passes("make"), passes("make")], [[true, false, false]; 2]);
    assert_eq!(project.words("cancel codex:s1 --tenant globex").code, 0);
    assert_eq!(passes("ls"), [true, false, true]);
    assert_eq!(project.words("cancel codex:s1").code, 0);
    assert_eq!(passes("ls"), [true, false, false]);
}

#[test]
fn a_printed_command_works_for_a_tenant_of_any_name() {
    let project = Project::new(Some(POLICY));
    for tenant in ["acme", "-x", "O'Neil & Sons $HOME", "株式会社"] {
        let refusal = project.line_in(tenant, "make").err;
        assert_eq!(project.paste(printed(&refusal, "approve")).code, 0, "{refusal}");
        assert!(project.line_in(tenant, "make").is_silent_pass());
    }
    for tenant in [" ", "a\nb", &"a".repeat(501)] {
        assert_eq!(project.line_in(tenant, "ls").code, 2);
    }
    let paused = project.words("pause --tenant=").out;
    assert!(!project.line_in("", "ls").is_silent_pass());
    assert!(project.words("unpause").out.contains("except in the tenants that have a pause"));
    assert_eq!(project.paste(printed(&paused, "unpause")).code, 0);
    assert!(project.line_in("", "ls").is_silent_pass());
}

#[test]
fn an_installed_hook_keeps_its_tenant() {
    let project = Project::new(Some(POLICY));
    assert_eq!(project.words("hook claude --install --tenant acme").code, 0);
    let settings = fs::read_to_string(project.at("project/.claude/settings.local.json")).unwrap();
    let settings: Value = settings.parse().unwrap();
    let command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let mut host = project.command_of("/bin/sh", &["-c", command]);
    let host = host.env("HARNESS_TENANT", "globex").spawn().unwrap();
    assert!(feed(host, project.hook_input("claude", "ls").as_bytes()).is_silent_pass());
    let log = project.words("log").out;
    assert!(log.contains("(tenant acme)") && !log.contains("globex"), "{log}");
    let doctor = project.words("doctor");
    assert!(doctor.code == 0 && doctor.out.contains("in the tenant acme"), "{doctor:?}");
}

#[test]
fn a_command_that_cannot_keep_to_a_tenant_refuses_it() {
    let project = Project::new(Some(POLICY));
    project.line_in("globex", "ls");
    let with_variable = |words: &str| {
        let mut command = project.command(&Vec::from_iter(words.split(' ')));
        feed(command.env("HARNESS_TENANT", "acme").spawn().unwrap(), b"")
    };
    let is_refused = |ran: Ran| ran.code == 2 && ran.err.contains("without --tenant");
    for words in ["archive --older-than 0s old.jsonl", "log --verify", "journal migrate"] {
        assert!(is_refused(project.words(&format!("--tenant acme {words}"))), "{words}");
        assert!(is_refused(with_variable(words)), "{words}");
    }
    assert!(!project.at("project/old.jsonl").exists());
    for words in ["allow command make", "schema"] {
        assert!(is_refused(project.words(&format!("{words} --tenant acme"))), "{words}");
        assert_eq!(with_variable(words).code, 0, "{words}");
    }
}

#[test]
fn check_and_replay_decide_by_the_tenant() {
    let project = Project::new(Some(POLICY));
    ["acme", "globex", ""].into_iter().for_each(|tenant| drop(project.line_in(tenant, "ls")));
    let rule = "[[rules]]\nname = 'paying'\ntools = ['Bash']\nwhen = 'run.tenant != \"acme\"'\ndecision = 'deny'";
    project.write("project/harness.toml", format!("{POLICY}\n{rule}"));
    let call = r#"{"name": "Bash", "args": {"command": "ls"}, "facts": {"run.tenant": "acme"}}"#;
    assert_eq!(project.run(&["check", "--json", "--tenant", "acme"], call).decisions(), "allow");
    assert_eq!(project.run(&["check", "--json"], call).decisions(), "deny");

    let changed = |more: &str| tenants(&project.words(&format!("replay --json{more}")));
    assert_eq!(changed(""), json!(["globex", null]));
    assert_eq!(changed(" codex:s1"), json!([null]));
    assert_eq!(changed(" codex:s1 --tenant globex"), json!(["globex"]));
    assert_eq!(project.words("replay --tenant acme").code, 0);
    assert_eq!(project.words("replay codex:s1 --tenant initech").code, 2);
}

#[test]
fn suggest_counts_one_tenants_approvals_and_every_tenants_rejections() {
    let project = Project::new(Some(POLICY));
    for (tenant, line, verb) in [
        ("acme", "terraform plan", "approve"),
        ("acme", "helm list", "approve"),
        ("globex", "helm list", "reject"),
        ("globex", "kubectl version", "approve"),
    ] {
        let refusal = project.line_in(tenant, line).err;
        assert_eq!(project.paste(&printed(&refusal, "approve").replace("approve", verb)).code, 0);
        assert_eq!(project.line_in(tenant, line).is_silent_pass(), verb == "approve");
    }
    let entries = |words| {
        Value::from_iter(project.words(words).answers().iter().map(|it| it["entry"].clone()))
    };
    assert_eq!(entries("suggest --json --tenant acme"), json!(["terraform plan"]));
    assert_eq!(entries("suggest --json").as_array().unwrap().len(), 2);
}

#[test]
fn the_owner_resumes_each_ready_run_in_its_own_tenant() {
    const SERVER: &str = r#"while read -r line; do
        id=${line#*\"id\":}; id=${id%%,*}
        case $line in
        *'"initialize"'*) result='{}' ;;
        *'"tools/list"'*) result='{"tools":[{"name":"pay"}]}' ;;
        *'"tools/call"'*) echo "$HARNESS_TENANT" >> ledger; result='{"content":[]}' ;;
        *) continue ;;
        esac
        echo "{\"id\":$id,\"result\":$result}"
    done"#;
    let project = Project::new(Some("version = 1\ntools.pay.decision = 'ask'"));
    project.write("project/server.sh", SERVER);
    project.write("project/script", "{\"name\": \"pay\", \"args\": {}}\n\"Done.\"\n");
    let [first, ..] = ["acme", "globex", "initech"].map(|tenant| {
        project.words(&format!(
            "run r Pay. --tenant {tenant} --model script:script -- /bin/sh server.sh"
        ))
    });
    let unfinished = tenants(&project.words("status --json"));
    assert_eq!(unfinished, json!(["acme", "globex", "initech"]));
    for entry in project.words("pending --json").answers() {
        project.words(&format!("approve {}", entry["id"].as_str().unwrap()));
    }
    let ledger = || fs::read_to_string(project.at("project/ledger")).unwrap();
    assert_eq!(project.paste(printed(&first.out, "resume")).code, 0);
    assert_eq!(ledger(), "acme\n");
    assert_eq!(project.words("resume --ready").code, 0);
    assert_eq!(ledger(), "acme\nglobex\ninitech\n");
}

fn call(id: u64, tenant: Option<&str>, cents: u64, facts: Value) -> Value {
    json!({"id": id, "op": "call", "run": {"name": "r", "tenant": tenant, "barrier": "per-action"},
           "call": {"name": "pay", "args": {"cents": cents}, "facts": facts}})
}

#[test]
fn a_request_to_serve_reaches_only_the_tenant_that_it_or_the_engine_names() {
    let project = Project::new(Some("version = 1\ntools.pay.decision = 'ask'"));
    let mut owner = Client::start(project.command(&["serve"]));
    let mut acme = Client::start(project.command(&["serve", "--tenant", "acme"]));
    let theirs = owner.ask(call(1, Some("globex"), 5, json!({})))["ok"]["stopped"]["action"].take();
    let ours = acme.ask(call(1, None, 5, json!({})))["ok"]["stopped"]["action"].take();
    assert_eq!(acme.ask(call(2, Some("globex"), 5, json!({})))["error"]["kind"], "refused");
    let listed = |client: &mut Client, tenant: Option<&str>| {
        let reply = client.ask(json!({"id": 3, "op": "pending", "tenant": tenant}));
        reply["ok"].as_array().map(|all| Value::from_iter(all.iter().map(|it| it["id"].clone())))
    };
    assert_eq!(listed(&mut owner, None), Some(json!([theirs, ours])));
    assert_eq!(listed(&mut owner, Some("acme")), Some(json!([ours])));
    assert_eq!(listed(&mut acme, None), Some(json!([ours])));
    assert_eq!(listed(&mut acme, Some("globex")), None);
    for op in ["find", "approve", "reject", "cancel", "resolve", "reconcile"] {
        let mut request = json!({"id": 4, "op": op, "action": theirs, "finding": "absent"});
        assert_eq!(acme.ask(&request)["error"]["kind"], "not_found", "{op}");
        request["tenant"] = "acme".into();
        assert_eq!(owner.ask(&request)["error"]["kind"], "not_found", "{op}");
    }
    let mut cancel = json!({"id": 5, "op": "cancel", "tenant": "acme", "run": {"name": "r", "tenant": "globex"}});
    assert_eq!(owner.ask(&cancel)["error"]["kind"], "invalid");
    cancel["run"] = json!({"name": "r"});
    assert_eq!(owner.ask(&cancel)["ok"], json!([]));
    assert_eq!(listed(&mut owner, None), Some(json!([theirs])));
}

#[test]
fn a_budget_per_fact_is_replayed_with_the_recorded_facts() {
    let budget = "version = 1\ntools.pay.mask = 'emails'\n[[budgets]]\nname = 'cash'\ntools = ['pay']\n\
                  sum = 'cents'\nmax = 10\nper_fact = 'customer'";
    let project = Project::new(Some(budget));
    let mut engine = Client::start(project.command(&["serve"]));
    let mut pays = |cents, facts| {
        let has_run = engine.ask(call(1, None, cents, facts)).get("go").is_some();
        has_run
            .then(|| engine.ask(json!({"id": 2, "op": "finish", "of": 1, "result": cents})))
            .is_some()
    };
    let paid =
        [(8, "a"), (7, "b"), (6, "a")].map(|(cents, it)| pays(cents, json!({"customer": it})));
    assert_eq!(paid, [true, true, false]);
    assert!(project.words("replay").out.starts_with("Nothing would change, in 3 calls."));

    // A mask keeps these facts out of the journal, so a replay cannot know whose budget was spent.
    assert!(pays(9, json!({"customer": "c", "mail": "c@example.com"})));
    assert!(!pays(5, json!({"customer": "c"})));
    let replay = project.words("replay");
    assert!(replay.code == 0 && replay.out.contains("lack their facts"), "{replay:?}");

    project.write(
        "project/harness.toml",
        budget.replace("per_fact = 'customer'", "per_principal = true"),
    );
    assert_eq!(project.words("replay --json").answers()[0]["args"], json!({"cents": 7}));
    project.write("project/harness.toml", budget);
    let lines = [json!({"customer": "a"}), json!({})]
        .map(|facts| format!("{}\n", json!({"name": "pay", "args": {"cents": 1}, "facts": facts})));
    assert_eq!(project.run(&["check", "--json"], lines.concat()).decisions(), "allow deny");
}
