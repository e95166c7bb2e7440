"""The official conformance suite, against `/mcp/NAME` as a server and `harness mcp --url` as a client."""

import json
import os
import re
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

HERE, MODULES = Path(__file__).parent, Path(os.environ["TEST_NODE_MODULES"])
SUITE = MODULES / "@modelcontextprotocol/conformance"
LEGACY, MODERN = "2025-11-25", "2026-07-28"


def required(role, revision):
    """The scenarios that the revision requires of this role."""
    text = (SUITE / f"requirements/{revision}.yaml").read_text()
    section = re.search(
        rf"^{role}:\n(.*?)^\S", re.sub(r" *#.*", "", text), re.DOTALL | re.MULTILINE
    )
    return set(re.findall(r"- (\S+)", section[1]))


def run_suite(folder, role, revision, *options):
    """Each scenario's checks that passed, and the messages of those that failed."""
    command = [
        os.environ["TEST_NODE_22"],
        SUITE / "dist/index.js",
        role,
        "--requirements",
        revision,
    ]
    subprocess.run([*command, "-o", folder, *options], capture_output=True, check=False)
    results = {}
    for file in folder.rglob("checks.json"):
        name = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", str(file.parent.relative_to(folder)))
        checks = json.loads(file.read_text())
        passed = {it["id"] for it in checks if it["status"] == "SUCCESS"}
        failed = [
            f"{it['id']}: {it.get('errorMessage') or it['description']}"
            for it in checks
            if it["status"] == "FAILURE"
        ]
        results[name.removeprefix("server-") if role == "server" else name] = passed, failed
    return results


def failures(results, scenarios):
    return {
        name: results[name][1] for name in scenarios if results[name][1] or not results[name][0]
    }


def adding_token(desk, url, token):
    """The suite cannot send a token. This passes each connection on, and adds one to each request."""

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(
                    re.sub(
                        rb"^[A-Z]+ /mcp/.* HTTP/1.1\r\n",
                        rb"\g<0>Authorization: Bearer " + token.encode() + rb"\r\n",
                        data,
                    )
                )
            sink.shutdown(socket.SHUT_WR)

    class Connection(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(url.rsplit(":")[-1]))) as server:
                for side in (server, self.request):
                    side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=carry, args=(self.request, server), daemon=True).start()
                carry(server, self.request)

    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection)
    relay.daemon_threads = True
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    desk.stack.callback(relay.shutdown)
    return f"http://127.0.0.1:{relay.server_address[1]}"


def fixture_url(desk, era):
    return desk.start(sys.executable, HERE / "fixture.py", era, "http").stdout.readline().strip()


def through_us(desk, revision, era, transport):
    if transport == "http":
        entry = f"{{ url = '{fixture_url(desk, era)}' }}"
    else:
        entry = json.dumps([sys.executable, "-S", str(HERE / "fixture.py"), era, "stdio"])
    desk.write_policy(f"default = 'allow'\nmcp.pin_tools = true\nservers.it = {entry}")
    url = adding_token(desk, *desk.serve())
    return run_suite(desk.folder / "through", "server", revision, "--url", f"{url}/mcp/it")


@pytest.fixture(scope="module")
def baselines():
    return {}


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_a_server_passes_through_us_each_check_that_it_passes_alone(
    desk, baselines, revision, transport
):
    if revision not in baselines:
        baselines[revision] = run_suite(
            desk.folder / "alone", "server", revision, "--url", fixture_url(desk, "both")
        )
    alone, through = baselines[revision], through_us(desk, revision, "both", transport)
    assert failures(alone, required("server", revision)) == {}
    assert failures(through, required("server", revision)) == {}
    # This also covers the scenarios that are not required, such as those about headers.
    lost = {
        name: (passed - through[name][0], through[name][1])
        for name, (passed, _) in alone.items()
        if passed - through[name][0]
    }
    assert lost == {}
    print(f"{revision}, {transport}: {sum(len(passed) for passed, _ in alone.values())} checks")


def test_a_modern_server_passes_the_legacy_suite_through_us(desk):
    assert failures(through_us(desk, LEGACY, "modern", "http"), required("server", LEGACY)) == {}


def test_a_legacy_server_passes_the_modern_suite_through_us(desk):
    # These want the server's own names for its questions, or its own look at a request's capabilities.
    scenarios = {
        it
        for it in required("server", MODERN)
        if not it.startswith("input-required") and it != "server-stateless"
    }
    assert failures(through_us(desk, MODERN, "legacy", "http"), scenarios) == {}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_the_proxy_passes_each_scenario_that_is_required_of_a_client(tmp_path, revision):
    results = run_suite(
        tmp_path, "client", revision, "--command", f"{sys.executable} -S {HERE / 'suite_client.py'}"
    )
    assert failures(results, required("client", revision)) == {}
    print(f"{revision}: {len(required('client', revision))} scenarios")
