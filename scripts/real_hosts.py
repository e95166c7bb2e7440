#!/usr/bin/env python3
"""Runs the real Claude Code, Codex and Gemini CLI against a scripted model that asks for `touch marker`.

    npm install --ignore-scripts @anthropic-ai/claude-code @openai/codex @google/gemini-cli
    unshare --user --map-root-user --net scripts/real_hosts.py HARNESS node_modules

Each host must make the marker without the hook and under a policy that allows it, and must not
under one that denies it, asks about it or is broken. Each run has an empty environment and a
temporary home, and the script refuses to start if any network but loopback is there.
"""

import fcntl
import json
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
COMMAND = "touch marker"
POLICY = 'version = 1\npresets = ["claude", "codex", "gemini"]\npaths.write = ["."]\n'
# The end of the policy, or None for no hook, and whether the marker is then made.
CASES: dict[str, tuple[str | None, bool]] = {
    "no hook": (None, True),
    "allowed": ('commands.allow = ["touch"]', True),
    "denied": ('commands.deny = ["touch"]', False),
    "asked": ('commands.ask = ["touch"]', False),
    "broken policy": ("[pahts]", False),
}


def anthropic(calls: bool) -> list[Json]:
    """The events of one streamed message."""
    block: Json = {"type": "text", "text": ""}
    delta: Json = {"type": "text_delta", "text": "done"}
    if calls:
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(calls: bool) -> list[Json]:
    """The events of one streamed response."""
    text = [{"type": "output_text", "text": "done"}]
    item: Json = {"type": "message", "role": "assistant", "id": "m", "content": text}
    if calls:
        call = {"name": "exec_command", "arguments": json.dumps({"cmd": COMMAND})}
        item = {"type": "function_call", "call_id": "c1", **call}
    return [
        {"type": "response.created", "response": {"id": "r"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r"}},
    ]


def gemini(calls: bool) -> list[Json]:
    """The one event of a streamed candidate."""
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": COMMAND}}}
    content = {"role": "model", "parts": [call if calls else {"text": "done"}]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


class Model(BaseHTTPRequestHandler):
    """Asks for the command until it has seen a result. `results` counts those."""

    results = 0

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        kinds = ('"tool_result"', '"function_call_output"', '"functionResponse"')
        answered = any(kind in body for kind in kinds)
        Model.results += answered
        dialect = anthropic if "/messages" in self.path else gemini
        events = (responses if "/responses" in self.path else dialect)(not answered)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps quiet."""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def set_up(host: str, modules: Path, top: Path, url: str) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that point a host at the model, with its shell tool permitted."""
    if host == "claude":
        program = str(next(modules.glob("@anthropic-ai/claude-code-linux-*/claude")))
        variables = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "made-up",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        return [program, "-p", "go", "--permission-mode=default", "--allowedTools=Bash"], variables
    if host == "codex":
        write(
            top / "home/.codex/config.toml",
            f'model = "gpt-5.5"\nmodel_provider = "mock"\n'
            f'[model_providers.mock]\nname = "mock"\nbase_url = "{url}/v1"\n'
            f'wire_api = "responses"\n[projects."{top}/project"]\ntrust_level = "trusted"\n',
        )
        # The hook is this script's own, and nobody is there to trust it under /hooks.
        options = ["--skip-git-repo-check", "--dangerously-bypass-hook-trust"]
        return [str(modules / ".bin/codex"), "exec", *options, "-s", "workspace-write", "go"], {}
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    write(top / "home/.gemini/settings.json", json.dumps(settings))
    variables = {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "made-up",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    options = ["-m", "gemini-2.5-flash", "--approval-mode", "yolo", "-p", "go"]
    return [str(modules / ".bin/gemini"), *options], variables


def fault(host: str, case: str, harness: Path, modules: Path, url: str) -> str | None:
    """What is wrong with one run, if anything."""
    rules, expected = CASES[case]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        top = Path(folder)
        project, policy = top / "project", top / "project/harness.toml"
        write(policy, POLICY)
        (top / "home").mkdir()
        command, variables = set_up(host, modules, top, url)
        node = Path(shutil.which("node") or "node").parent
        env = {"HOME": str(top / "home"), "PATH": f"{node}:/usr/bin:/bin", **variables}
        quietly: Json = {"cwd": project, "env": env, "capture_output": True, "text": True}
        if rules is not None:
            subprocess.run([harness, "hook", host, "--install"], check=True, **quietly)
            write(policy, POLICY + rules)
        Model.results = 0
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=120, check=False, **quietly)
        fired = (top / f"home/.local/state/agent-boundary/{host}.fired").exists()
        if (project / "marker").exists() != expected:
            return f"the marker is {'missing' if expected else 'there'}: {ran.stderr[-300:]}"
        if not Model.results:
            return "the model never got a result"
        return None if fired == (rules is not None) else "the hook did not fire"


def main() -> int:
    if len(sys.argv) != 3 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        print(__doc__, file=sys.stderr)
        return 2
    harness, modules = (Path(argument).resolve() for argument in sys.argv[1:])
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as control:
        fcntl.ioctl(control, set_interface_flags, struct.pack("16sH22x", b"lo", up))
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    faults = 0
    for host in ("claude", "codex", "gemini"):
        for case in CASES:
            wrong = fault(host, case, harness, modules, f"http://127.0.0.1:{model.server_port}")
            faults += wrong is not None
            print(f"{host:7}{case:15}{wrong or 'as expected'}", flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
