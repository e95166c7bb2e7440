//! Feeds libFuzzer's input to the parser that the variable `FUZZ` names. Any panic counts as a bug,
//! even one that the product would catch. The input is only parsed, and never executed.

#![no_main]
// Only a part of each file below is used.
#![allow(dead_code, unexpected_cfgs)]

mod results;
mod stored;

// The parsers that are private to the library or the command, and what they import.
#[path = "../../cli/src/frontends/serve/http/config.rs"]
mod config;
#[path = "../../src/sandbox/process/egress/request.rs"]
mod egress;
#[path = "../../cli/src/support/error_lines.rs"]
mod error_lines;
#[path = "../../cli/src/frontends/mcp/frames.rs"]
mod frames;
#[path = "../../cli/src/support/undo/git_index.rs"]
mod git_index;
#[path = "../../src/gateway/journal/libpq/keys.rs"]
mod keys;
#[path = "../../cli/src/frontends/mcp/outline.rs"]
mod outline;
#[path = "../../src/gateway/journal/database/packing.rs"]
mod packing;
#[path = "../../src/gateway/journal/libpq/url.rs"]
mod postgres_url;
#[path = "../../cli/src/frontends/serve/replies.rs"]
mod replies;
#[path = "../../cli/src/frontends/serve/size.rs"]
mod size;
#[path = "../../cli/src/support/policy_edit/splice.rs"]
mod splice;
#[path = "../../cli/src/frontends/serve/wire.rs"]
mod wire;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use agent_boundary::harness::{Boundary, Call, ToolCall};
use agent_boundary::policy::{Loader, Policy};
use agent_boundary::proof::Gate;
use serde_json::{Value, json};
use tempfile::TempDir;

/// What `config`, `frames`, `outline` and `wire` import from the command.
#[path = "../../cli/src/support"]
mod support {
    pub(crate) mod async_lines;
    pub(crate) mod failure;
    pub(crate) mod http;
    pub(crate) mod json_size;

    pub(crate) use failure::Failure;

    /// Small, so that the path for a frame past the limit is reached too.
    pub(crate) const MAX_INPUT_BYTES: usize = 1024;
}

/// What `packing` imports from the library.
mod gateway {
    pub(crate) mod api {
        pub(crate) struct Error;

        impl Error {
            pub(crate) fn damaged(_: &str) -> Self {
                Self
            }
        }

        pub(crate) mod digest {
            pub(crate) use hex::encode as hex;
        }
    }
}

static TARGET: LazyLock<String> = LazyLock::new(|| env::var("FUZZ").unwrap());
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::with_prefix_in("fuzz", ".").unwrap());
static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let starter = concat!(
        "version = 1\npresets = ['claude', 'codex', 'gemini', 'filesystem', 'fetch']\n",
        include_str!("../../cli/src/commands/init/starter/commands.toml"),
        "\n[paths]\nwrite = ['.']\ndeny = ['.env']\n[hosts]\nallow = ['*.example.test']",
    );
    Policy::load(saved("starter.toml", starter.as_bytes())).unwrap()
});

/// A policy under which a coding agent's lines run in the sandbox.
static SANDBOXED: LazyLock<Policy> = LazyLock::new(|| {
    let text = "version = 1\npresets = ['claude']\npaths = { write = ['.'], deny = ['.env'], outside = 'ask' }\n\
                commands = { sandboxed = 'allow', ask = ['git push'], ask_without_undo = ['rm'] }\nsandbox.shell = true";
    Loader::default()
        .sandboxing_shell(|| true)
        .load(saved("sandboxed.toml", text.as_bytes()))
        .unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    match TARGET.as_str() {
        "calls" => call(&text),
        "policy" => {
            drop(Policy::load(saved("harness.toml", input)).map_err(|error| error.to_string()))
        }
        "shell" => drop(POLICY.explain(&Call::new("Bash", json!({"command": text})))),
        "frames" => {
            let mut rest = input;
            while futures::executor::block_on(frames::next(&mut rest)).is_some() {}
        }
        "hook" => drop(ToolCall::from_hook(&text).map(|(call, _)| POLICY.decide(call).to_string())),
        "scenarios" => {
            let gate =
                Gate::new(saved("harness.toml", b"version = 1"), [saved("scenarios.jsonl", input)]);
            // No scenario has an empty name, so this parses the file and then fails without running any.
            gate.scenario("").run().unwrap_err().to_string();
        }
        "sandboxed" => drop(SANDBOXED.lift(&Call::new("Bash", json!({"command": text})))),
        "requests" => {
            let request = wire::Request::parse(input, None).ok();
            drop(request.and_then(|request| request.call).map(wire::CallSpec::request));
        }
        // With the key `file`, in any spelling, the server would read whichever file the input names.
        "server" if text.contains("file") || text.contains('\\') => {}
        "server" => {
            drop(config::Config::read(&saved("server.toml", input)).err().map(|it| it.to_string()))
        }
        "masks" => results::masks(&text),
        "provenance" => results::provenance(&text),
        "archives" => stored::archive(input),
        "records" => stored::packed_record(input, &text),
        "edits" => stored::policy_edit(&text),
        "index" => drop(git_index::entries(input)),
        "errors" => drop(Vec::from_iter(error_lines::symptoms(&text))),
        "postgres" => drop(postgres_url::pairs(&text)),
        "egress" => {
            if let Ok(Ok(request)) = egress::Request::read(input)
                && let Ok(url) = url::Url::parse(&request.url)
            {
                request.for_the_server(&url);
            }
        }
        other => panic!("there is no target {other}"),
    }
});

/// Parses the text as a provider's tool call, and as a call's arguments. Arguments that the boundary
/// accepts must come out the same when they are printed and parsed again.
fn call(text: &str) {
    let _ = ToolCall::parse(text).map(|call| call.error(call.call()));
    if let Ok(permit) = Boundary::new().admit(Call::parse("tool", text)) {
        let again: Value = Call::parse("tool", &permit.args().to_string()).args().clone();
        assert!(again == *permit.args() || again == json!({}), "{again}");
    }
}

fn saved(name: &str, content: &[u8]) -> PathBuf {
    let file = FOLDER.path().join(name);
    // Remove the old file first. Some file systems flush a file to disk when it is truncated and
    // rewritten, which would slow the fuzzer down.
    let _ = fs::remove_file(&file);
    fs::write(&file, content).map(|()| file).unwrap()
}
