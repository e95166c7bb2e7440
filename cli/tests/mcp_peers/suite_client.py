"""The client that the conformance suite starts. It only speaks stdio, so `harness mcp --url` is what is judged.

suite_client.py URL            plays the scenario that the environment names
suite_client.py browse URL     stands in for a person's browser, and follows the redirects
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

if sys.argv[1] == "browse":
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[2])
    sys.exit()

SCENARIO, VERSION = (
    os.environ["MCP_CONFORMANCE_SCENARIO"],
    os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"],
)
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
IS_MODERN, NAME = VERSION >= "2026", {"name": "suite", "version": "1"}
CAPABILITIES = {"elicitation": {}, "roots": {}, "sampling": {}}
META = {"protocolVersion": VERSION, "clientCapabilities": CAPABILITIES, "clientInfo": NAME}
ids = itertools.count(1)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=proxy.stdin, flush=True)


def filled_in(question):
    fields = question["params"]["requestedSchema"]["properties"].items()
    return {"action": "accept", "content": {name: it.get("default", True) for name, it in fields}}


def request(method, **params):
    if IS_MODERN:
        params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in META.items()}
    send(id=next(ids), method=method, params=params)
    for message in map(json.loads, proxy.stdout):
        if "method" not in message:
            print(method, message, file=sys.stderr)
            return message.get("result") or {}
        if "id" in message:
            send(id=message["id"], result=filled_in(message))
    sys.exit("the proxy has ended")


def call(name, arguments):
    result = request("tools/call", name=name, arguments=arguments)
    if result.get("resultType") == "input_required":
        request("tools/call", name="test_mrtr_unrelated", arguments={})
        answers = {key: filled_in(it) for key, it in result["inputRequests"].items()}
        state = {key: value for key, value in result.items() if key == "requestState"}
        request("tools/call", name=name, arguments=arguments, inputResponses=answers, **state)


def play():
    if not IS_MODERN:
        if not request(
            "initialize", protocolVersion=VERSION, capabilities=CAPABILITIES, clientInfo=NAME
        ):
            return
        send(method="notifications/initialized")
    tools = request("tools/list").get("tools", [])
    samples = {"number": 2, "integer": 2, "boolean": True, "string": "a"}
    for tool in [] if "toolCalls" in CONTEXT or SCENARIO.startswith("json-schema") else tools:
        properties = tool["inputSchema"].get("properties", {}).items()
        call(tool["name"], {name: samples.get(it.get("type")) for name, it in properties})
    for given in CONTEXT.get("toolCalls", []):
        call(**given)
    if SCENARIO == "json-schema-2020-12-preservation":
        call(tools[1]["name"], {"schema": tools[0]["inputSchema"]})
    if SCENARIO == "http-standard-headers":
        request("resources/read", uri=request("resources/list")["resources"][0]["uri"])
        request("prompts/get", name=request("prompts/list")["prompts"][0]["name"])


with tempfile.TemporaryDirectory() as home:
    Path(home, "harness.toml").write_text("version = 1\ndefault = 'allow'\npaths.read = ['/']")
    client_id = CONTEXT.get("client_id", "https://conformance-test.local/client-metadata.json")
    variables = {
        "HOME": home,
        "BROWSER": f"{sys.executable} {Path(__file__).resolve()} browse",
        "HARNESS_OAUTH_CLIENT_SECRET": CONTEXT.get("client_secret", ""),
    }
    command = [os.environ["HARNESS_BIN"], "mcp", "--url", sys.argv[1], "--client-id", client_id]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=home, env=variables, text=True, **pipes) as proxy:
        play()
