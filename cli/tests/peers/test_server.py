"""A real server, judged by other people's tools. `.ci/server` installs them, and runs this."""

import base64
import json
import os
import queue
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from standardwebhooks import Webhook, WebhookVerificationError

HARNESS = os.environ["HARNESS_BIN"]
POLICY = """version = 1
approvals.barrier = "per-action"
tools.pay = {}
tools.refund = { decision = "ask", secret = "card" }
rules = [{ name = "trial", tools = ["pay"], decision = "deny", observe = true }]
"""
OLD, NEW, OTHER = ("whsec_" + base64.b64encode(bytes([n]) * 32).decode() for n in range(3))


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received[self.path].put((dict(self.headers), body))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Team:
    def __init__(self, folder, receiver):
        self.folder, self.received = folder, receiver.received
        hooks = f"http://127.0.0.1:{receiver.server_port}"
        (folder / "harness.toml").write_text(POLICY)
        (folder / "server.toml").write_text(f"""version = 1
            limits.requests_per_second = 100000
            webhooks = [
              {{ name = "worker", url = "{hooks}/worker", secret = "{NEW} {OLD}" }},
              {{ name = "channel", url = "{hooks}/slack", format = "slack" }},
            ]""")
        listen = "--json serve --listen 127.0.0.1:0 --config server.toml"
        self.server = subprocess.Popen(self.command(listen), cwd=folder, stdout=subprocess.PIPE)
        self.url = json.loads(self.server.stdout.readline())["url"]
        self.agent = self.token("bot --as agent --may reconcile,choose-tenant")

    def command(self, words):
        return [HARNESS, "--journal", "journal.db", *words.split()]

    def token(self, words):
        return subprocess.check_output(
            self.command(f"token create {words}"), cwd=self.folder, text=True
        ).strip()

    def request(self, path, token, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Authorization": f"Bearer {token}"}
        )
        with urllib.request.urlopen(request) as reply:
            return reply.read()

    def submit(self, calls, run="r"):
        calls = [
            {"name": name, "args": args, "step": str(n)} for n, (name, args) in enumerate(calls)
        ]
        body = {"run": {"name": run}, "calls": calls}
        return json.loads(self.request("/v1/submit", self.agent, body))["ok"]


@pytest.fixture
def team(tmp_path):
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    receiver.received = {"/worker": queue.Queue(), "/slack": queue.Queue()}
    threading.Thread(target=receiver.serve_forever, args=[0.01]).start()
    team = Team(tmp_path, receiver)
    yield team
    has_lasted = team.server.poll() is None
    team.server.kill()
    team.server.communicate()
    receiver.shutdown()
    assert has_lasted


def test_the_standardwebhooks_library_takes_a_webhook_under_either_secret_and_no_other(team):
    [entry] = team.submit([("refund", {"note": "grüße 😀 \u2028", "pad": "x" * 11_000})])
    headers, body = team.received["/worker"].get(timeout=60)
    for secret in (OLD, NEW):
        assert Webhook(secret).verify(body, headers)["data"]["action"] == entry["id"]
    for secret, sent in [(OTHER, body), (NEW, body.replace(b"pending", b"approve"))]:
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(sent, headers)
    assert "." not in headers["webhook-id"] and len(body) < 20_000


def check_for_slack(message):
    assert 1 <= len(message["blocks"]) <= 50
    for sent in message["blocks"]:
        block = Block.parse(sent)
        block.validate_json()
        # The SDK drops a block or a key that it does not know.
        assert block.to_dict() == sent


@pytest.mark.parametrize("filler", ["x", "😀", "\u202e", "\n", "<&>"])
def test_the_largest_slack_messages_keep_to_the_limits_of_slacks_sdk(team, filler):
    wide = {f"{n}{filler * 300}": filler * 2000 for n in range(12)}
    calls = [(f"{n}{filler * 500}", wide) for n in range(3)] + [
        ("refund", {"n": n}) for n in range(57)
    ]
    team.submit(calls, run="😀" * 120)
    message = json.loads(team.received["/slack"].get(timeout=60)[1])
    assert message["text"] == "60 calls need a person"
    check_for_slack(message)
    longest = max(
        len(it["text"]["text"].encode("utf-16-le")) // 2 for it in message["blocks"] if "text" in it
    )
    assert 1000 < longest <= 3000

    message["blocks"][1]["text"]["text"] = "x" * 3001
    with pytest.raises(SlackObjectFormationError):
        check_for_slack(message)


def test_promtool_finds_no_fault_in_the_metrics(team):
    monitor, ada = team.token("monitor --as viewer"), team.token("ada --as approver")
    entries = team.submit([("refund", {}), ('a"b\\c\nd', {})])
    team.request("/v1/reject", ada, {"action": entries[0]["id"]})
    go = json.loads(
        team.request(
            "/v1/call", team.agent, {"run": {"name": "r"}, "call": {"name": "pay", "args": {}}}
        )
    )["go"]
    team.request("/v1/abandon", team.agent, {"action": go["action"]})
    text = team.request("/metrics", monitor)

    def promtool(text):
        return subprocess.run(
            ["promtool", "check", "metrics"], input=text, capture_output=True, check=False
        )

    checked = promtool(text)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    assert promtool(text + b"no metric\n").returncode != 0
    for family in [
        "decisions_total",
        "observed_total",
        "answers_total",
        "outcomes_total",
        "waiting",
        "http_request_duration_seconds_bucket",
        "webhook_backlog",
    ]:
        assert f"\nharness_{family}{{".encode() in text


@pytest.mark.parametrize("kind", ["agent", "approver"])
def test_schemathesis_finds_no_server_error_and_no_undescribed_reply(team, kind):
    token = team.agent if kind == "agent" else team.token("ada --as approver")
    with urllib.request.urlopen(team.url + "/openapi.json") as reply:
        paths = json.load(reply)["paths"]
    own = [
        path for path, it in paths.items() if kind in it.get("post", {}).get("description", kind)
    ]
    # With real ids and names, requests get past "not found".
    ids = [entry["id"] for entry in team.submit([("refund", {"n": n}) for n in range(20)])]
    (team.folder / "schemathesis.toml").write_text(f"""
        dictionaries.actions.values = {json.dumps(ids)}
        dictionaries.runs.values = ["r", "s"]
        dictionaries.tools.values = ["pay", "refund"]
        [parameters]
        "body.action" = {{ dictionary = "actions", probability = 0.7 }}
        "body.run.name" = {{ dictionary = "runs", probability = 0.7 }}
        "body.call.name" = {{ dictionary = "tools", probability = 0.7 }}
        "body.wait_ms" = 1
        """)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
    command = [
        os.path.join(os.path.dirname(sys.executable), "schemathesis"),
        "run",
        team.url + "/openapi.json",
    ]
    command += ["--header", f"Authorization: Bearer {token}", "--checks", checks, "--seed", "21"]
    command += [
        "--phases",
        os.environ.get("PHASES", "fuzzing"),
        "--max-examples",
        os.environ.get("EXAMPLES", "15"),
    ]
    command += [word for path in own for word in ("--include-path", path)]
    ran = subprocess.run(command, cwd=team.folder, capture_output=True, text=True, check=False)
    print(ran.stdout[-3000:])
    assert ran.returncode == 0, ran.stdout + ran.stderr
