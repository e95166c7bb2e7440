//! Sends calls through each front end, as its users do. See [`FrontEnd`](super::bank::FrontEnd).

use agent_boundary::gateway::{Journal, Request};
use agent_boundary::harness::Call;
use agent_boundary::policy::Policy;
use serde_json::{Value, json};

use super::bank::{Bank, tool_for};
use crate::feed;
use crate::json_process::JsonProcess;

pub(super) fn rust(bank: &Bank, calls: &[Value]) -> String {
    let policy = Policy::load(bank.project.at("project/harness.toml")).unwrap();
    let gateway = policy.gateway(Journal::sqlite(bank.project.at("journal.db"))).unwrap();
    let options = policy.run_options(bank.run.get()).tenant(bank.tenant.get().unwrap_or_default());
    let run = gateway.open(options, "agent").wait().unwrap();
    run.said(bank.prompt.get()).wait().unwrap();
    let send = |args: &Value| {
        let request = Request::new(Call::new(tool_for(args), args.clone())).unnumbered();
        format!("{:?}", run.run(request, |action| bank.execute(action.args())))
    };
    calls.iter().map(send).collect()
}

pub(super) fn proxy(bank: &Bank, calls: &[Value]) -> String {
    let args = ["mcp", "--wait", "0", "--", "/bin/sh", "server.sh"];
    let mut proxy = JsonProcess::start(bank.command(&args));
    let mut said = String::new();
    for (id, args) in calls.iter().enumerate() {
        let params = json!({"name": tool_for(args), "arguments": args});
        proxy.send(&json!({"id": id, "jsonrpc": "2.0", "method": "tools/call", "params": params}));
        let mut messages = std::iter::repeat_with(|| proxy.receive());
        said += &messages.find(|message| message["id"] == id).unwrap().to_string();
    }
    proxy.close();
    said
}

pub(super) fn hook(bank: &Bank, calls: &[Value]) -> String {
    let mut said = String::new();
    let prompt = json!({"session_id": bank.run.get(), "cwd": bank.project.at("project"),
                        "hook_event_name": "UserPromptSubmit", "prompt": bank.prompt.get()});
    feed(bank.command(&["hook", "codex"]).spawn().unwrap(), prompt.to_string().as_bytes());
    for args in calls {
        let input = json!({"session_id": bank.run.get(), "cwd": bank.project.at("project"),
                           "hook_event_name": "PreToolUse", "tool_name": tool_for(args), "tool_input": args});
        let hook = bank.command(&["hook", "codex"]).spawn().unwrap();
        let ran = feed(hook, input.to_string().as_bytes());
        if ran.code == 0 {
            let _ = bank.execute(args);
        }
        said += &ran.err;
    }
    said
}

pub(super) fn serve(bank: &Bank, calls: &[Value]) -> String {
    let mut engine = JsonProcess::start(bank.command(&["serve"]));
    let mut said = String::new();
    let run = json!({"name": bank.run.get()});
    engine.send(&json!({"id": 0, "op": "said", "run": run, "text": bank.prompt.get()}));
    engine.receive();
    for (id, args) in (1..).step_by(2).zip(calls) {
        let call = json!({"name": tool_for(args), "args": args});
        engine.send(&json!({"id": id, "op": "call", "run": run, "call": call}));
        let mut reply = engine.receive();
        if let Some(go) = reply.get("go") {
            let (end, text) =
                bank.execute(&go["args"]).map_or_else(|e| ("error", e), |r| ("result", r));
            engine.send(&json!({"id": id + 1, "op": "finish", "of": id, end: text}));
            reply = engine.receive();
        }
        said += &reply.to_string();
    }
    engine.close();
    said
}

pub(super) fn python(bank: &Bank, calls: &[Value]) -> String {
    const PROGRAM: &str = r#"
import json, subprocess, sys
from agent_boundary import Boundary, Stopped

boundary = Boundary()

@boundary.guard()
def pay(**args):
    failed = subprocess.run(["/bin/sh", "pay.sh", json.dumps(args)]).returncode
    if failed:
        raise ValueError(open("reply").read())
    return open("reply").read()

@boundary.guard()
def fetch(**args):
    subprocess.run(["/bin/sh", "fetch.sh", json.dumps(args)], check=True)
    return json.load(open("bill"))

with boundary.run(sys.argv[1]) as run:
    run.said(sys.argv[2])
    for args in json.load(sys.stdin):
        try:
            print((fetch if "page" in args else pay)(**args))
        except (Stopped, ValueError, subprocess.CalledProcessError) as error:
            print(error)
"#;
    let mut python =
        bank.command_of("python3", &["-B", "-c", PROGRAM, bank.run.get(), bank.prompt.get()]);
    python.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/../python"));
    python.env("HARNESS_BIN", env!("CARGO_BIN_EXE_harness"));
    let ran =
        feed(python.spawn().expect("this test needs python3"), json!(calls).to_string().as_bytes());
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.out
}

pub(super) fn typescript_local(bank: &Bank, calls: &[Value]) -> String {
    typescript(bank, calls, "local")
}

pub(super) fn typescript_remote(bank: &Bank, calls: &[Value]) -> String {
    typescript(bank, calls, "server")
}

/// The package must have been built, with `npm ci && npm run build` in its folder.
fn typescript(bank: &Bank, calls: &[Value], engine: &str) -> String {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../typescript/tests/programs/bank.js");
    let mut node = bank.command_of("node", &[program, engine, bank.run.get(), bank.prompt.get()]);
    node.env("HARNESS_BIN", env!("CARGO_BIN_EXE_harness"));
    let ran =
        feed(node.spawn().expect("this test needs node"), json!(calls).to_string().as_bytes());
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.out
}

/// A run that waits is resumed, which is the loop's way to send a call again. Otherwise the calls are
/// the script of a new run.
pub(super) fn supervised(bank: &Bank, calls: &[Value]) -> String {
    let harness = |args: &[&str]| feed(bank.command(args).spawn().unwrap(), b"");
    let unfinished = harness(&["status", "--json"]).answers();
    if let Some(waiting) = unfinished.first() {
        return harness(&["resume", waiting["run"].as_str().unwrap()]).err;
    }
    let turns =
        calls.iter().map(|args| format!("{}\n", json!({"name": tool_for(args), "args": args})));
    bank.project.write("project/script.jsonl", turns.collect::<String>() + "\"Done.\"\n");
    let name = format!("run-{}", harness(&["log", "--json"]).answers().len());
    let model = "script:script.jsonl";
    harness(&["run", &name, bank.prompt.get(), "--model", model, "--", "/bin/sh", "server.sh"]).err
}
