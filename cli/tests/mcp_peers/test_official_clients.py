"""The official clients call the reference "everything" server, which is on HTTP, through both of our sides."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE, MODULES = Path(__file__).parent, Path(os.environ["TEST_NODE_MODULES"])
POLICY = """mcp.pin_tools = true
sources.cities = ["Chicago"]
tools.echo = { effect = "read", labels = "untrusted", mask = "emails" }
tools.get-sum = { decision = "ask" }
tools.get-structured-content = { from = { location = "cities" } }
"""


@pytest.fixture(scope="module")
def everything():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = MODULES / "@modelcontextprotocol/server-everything/dist/index.js"
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    env = {"PORT": str(port), "PATH": os.environ["PATH"]}
    with subprocess.Popen(
        ["node", program, "streamableHttp"], env=env, text=True, **pipes
    ) as server:
        next(line for line in server.stderr if "listening" in line)
        yield f"http://127.0.0.1:{port}/mcp"
        server.terminate()


@pytest.mark.parametrize("side", ["proxy", "team"])
@pytest.mark.parametrize(("era", "version"), [("legacy", "2025-11-25"), ("modern", "2026-07-28")])
@pytest.mark.parametrize("language", ["python", "typescript"])
def test_approvals_masks_and_provenance(desk, everything, language, era, version, side):
    desk.write_policy(f"{POLICY}servers.all.url = '{everything}'")
    server = [os.environ["HARNESS_BIN"], "mcp", "--url", everything]
    if side == "team":
        url, token = desk.serve()
        server = {"url": f"{url}/mcp/all?run=chat", "token": token}
    program = [sys.executable, HERE / "python_client.py"]
    if language == "typescript":
        program = [
            "node",
            shutil.copy(HERE / "typescript_client.mjs", MODULES.parent / "official_client.mjs"),
        ]
    client = desk.start(*program, era, json.dumps(server))

    def call(*tool_and_arguments, answer=None):
        print(json.dumps(tool_and_arguments), file=client.stdin, flush=True)
        if answer:
            end = time.monotonic() + 30
            while not (waiting := desk.harness("pending", "--json")):
                assert time.monotonic() < end
            desk.harness(answer, json.loads(waiting)["id"])
        return json.loads(client.stdout.readline())

    assert json.loads(client.stdout.readline()) == version
    assert call("get-sum", {"a": 2, "b": 3}, answer="approve") == "The sum of 2 and 3 is 5."
    assert call("get-sum", {"a": 4, "b": 5}, answer="reject").startswith("Not run")
    assert "temperature" in call("get-structured-content", {"location": "New York"})
    assert call("echo", {"message": "ask bob@example.com"}) == "Echo: ask [masked: emails]"
    # The run has now read untrusted text, so only a city of the source passes unasked.
    assert "temperature" in call("get-structured-content", {"location": "Chicago"})
    assert call("get-structured-content", {"location": "Los Angeles"}, answer="reject").startswith(
        "Not run"
    )
    client.stdin.close()
    assert client.wait() == 0
