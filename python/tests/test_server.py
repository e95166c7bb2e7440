"""`Boundary(url=…, token=…)` against real servers, some of them behind a relay that loses replies."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_boundary import (
    AlreadyDone,
    Boundary,
    Cancelled,
    Denied,
    Finding,
    Malformed,
    ObserveModeWarning,
    OutcomeUnknown,
    Pending,
    Refused,
    Running,
    TimedOut,
    Tool,
    Unavailable,
    current_action,
)
from agent_boundary._engine import binary

POLICY = """version = 1
default = "allow"
rules = [{ name = "large", tools = ["pay"], when = "args.cents > 100", decision = "ask" }]
tools.look = { effect = "read", mask = "emails" }
tools.admin.role = "root"
"""


class Team:
    def __init__(self, folder):
        self.folder, self.servers = folder, []
        (folder / "harness.toml").write_text(POLICY)
        (folder / "server.toml").write_text(
            "version = 1\nlimits = { lease = '2s', body_bytes = 100000 }"
        )
        self.url = self.start()

    def start(self, *options, address="127.0.0.1:0"):
        command = [
            binary(),
            "--json",
            "serve",
            "--listen",
            address,
            "--config",
            "server.toml",
            *options,
        ]
        self.servers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        return json.loads(self.servers[-1].stdout.readline())["url"]

    def kill(self):
        for server in self.servers:
            server.kill()
            server.communicate()
        self.servers.clear()

    def token(self, words):
        return subprocess.check_output([binary(), "token", "create", *words.split()], text=True)

    def boundary(self, words="bot --as agent", url=None):
        return Boundary(url=url or self.url, token=self.token(words))


@pytest.fixture
def team(project):
    team = Team(project)
    yield team
    team.kill()


def eventually(look):
    end = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return found


def paying(boundary, ledger, tool=None):
    @boundary.guard(tool)
    def pay(cents):
        if tool and tool.fenced:
            current_action().commit()
        ledger.add("pay", cents)
        return f"paid {cents}"

    return pay


def test_an_agent_cannot_approve_and_an_approver_cannot_call(team, ledger):
    agent, ada = team.boundary("bot --as agent --tenant acme"), team.boundary("ada --as approver")
    pay = paying(agent, ledger)
    assert pay(5) == "paid 5"
    with pytest.raises(Pending):
        pay(500)
    [entry] = agent.pending()
    with pytest.raises(Refused, match="token of an approver"):
        agent.approve(entry, by="ada")
    with pytest.raises(Refused, match="leave out `by`"):
        ada.approve(entry, by="somebody else")
    with pytest.raises(Denied, match="token of an agent"):
        paying(ada, ledger)(1)
    with agent.run("r", principal="eve", roles=["root"]), pytest.raises(Denied, match="`root`"):
        pay(2)

    ada.approve(entry, args={"cents": 50})
    assert (pay(500), entry.tenant) == ("paid 50", "acme")
    assert ledger.lines() == ["pay 5", "pay 50"]
    assert [it.actor for it in ada.receipts() if it.event == "approved"] == ["ada"]
    assert agent.guard(name="look")(lambda: "ask bob@example.com")() == "ask [masked: emails]"


def test_an_approval_holds_for_a_worker_in_another_folder(
    team, ledger, tmp_path_factory, monkeypatch
):
    token, ada = team.token("bot --as agent"), team.boundary("ada --as approver")
    with pytest.raises(Pending):
        paying(Boundary(url=team.url, token=token), ledger)(500)
    ada.approve(ada.pending()[0])
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    monkeypatch.setenv("HARNESS_SERVER", team.url)
    monkeypatch.setenv("HARNESS_TOKEN", token)
    assert paying(Boundary(), ledger)(500) == "paid 500"


def test_a_waiting_call_outlasts_a_restart_of_its_server(team, ledger):
    agent, ada = team.boundary(), team.boundary("ada --as approver")
    with ThreadPoolExecutor() as pool:
        paid = pool.submit(paying(agent, ledger, Tool(wait=60)), 500)
        [entry] = eventually(ada.pending)
        team.servers[0].terminate()
        assert team.servers[0].wait() == 0
        team.start(address=team.url.removeprefix("http://"))
        ada.approve(entry)
        assert paid.result() == "paid 500"
    assert ledger.lines() == ["pay 500"]


def test_a_slow_tool_keeps_its_lease_and_reports_to_the_server_that_replaces_its_own(team):
    agent, ada = team.boundary(), team.boundary("ada --as approver")

    @agent.guard()
    def ship():
        # By the time that this other call's lease has ended, ours would have too.
        call = {
            "op": "call",
            "run": {"name": "other", "tenant": ""},
            "call": {"name": "look", "args": {}},
        }
        go = agent._engine._http.post(call.pop("op"), call, 60)["go"]
        eventually(lambda: ada.find(go["action"]).state == "ready")
        assert ada.find(current_action().id).state == "committing"
        team.kill()
        threading.Thread(
            target=team.start, kwargs={"address": team.url.removeprefix("http://")}
        ).start()
        return current_action().id

    assert ada.find(ship()).state == "succeeded"


def test_a_killed_program_leaves_an_unknown_outcome_that_only_a_permitted_lookup_settles(
    team, ledger
):
    tokens = [team.token("bot --as agent"), team.token("checker --as agent --may reconcile")]
    ada = team.boundary("ada --as approver")
    program = f"""import os, sys, agent_boundary
@agent_boundary.Boundary(url={team.url!r}, token=sys.argv[1]).guard()
def pay(cents):
    os.kill(os.getpid(), 9)
pay(5)"""
    tool = Tool(wait=30, lookup=lambda _: Finding("committed", "found"))
    for token in tokens:
        assert subprocess.run([sys.executable, "-c", program, token], check=False).returncode == -9
    refused, permitted = (
        paying(Boundary(url=team.url, token=token), ledger, tool) for token in tokens
    )
    # Neither pays again while the dead program's lease lasts.
    with pytest.raises(OutcomeUnknown, match="--may reconcile"):
        refused(5)
    assert (permitted(5), ledger.lines(), len(ada.pending())) == ("found", [], 1)


class Relay:
    """Passes requests on to a server, and hangs up in place of the first reply to `op`."""

    def __init__(self, url, op):
        self.target, self.op = ("127.0.0.1", int(url.rpartition(":")[2])), f"/v1/{op} ".encode()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            client, server, is_cut = (
                self.listener.accept()[0],
                socket.create_connection(self.target),
                [],
            )
            threading.Thread(
                target=self.upstream, args=(client, server, is_cut), daemon=True
            ).start()
            threading.Thread(
                target=self.downstream, args=(client, server, is_cut), daemon=True
            ).start()

    def upstream(self, client, server, is_cut):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                if self.op and self.op in data:
                    self.op = None
                    is_cut.append(True)
                server.sendall(data)

    def downstream(self, client, server, is_cut):
        with contextlib.suppress(OSError):
            while (data := server.recv(65536)) and not is_cut:
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("op", ["commit", "finish"])
def test_a_lost_reply_after_the_go_is_asked_for_again(team, ledger, op):
    relay = Relay(team.url, op)
    assert paying(team.boundary(url=relay.url), ledger, Tool(fenced=True))(5) == "paid 5"
    assert (ledger.lines(), relay.op) == (["pay 5"], None)


def test_a_lost_go_runs_nothing_and_a_fenced_call_can_be_made_again(team, ledger):
    agent = team.boundary(url=Relay(team.url, "call").url)
    with pytest.raises(Unavailable, match="reply was lost"):
        paying(agent, ledger, Tool(fenced=True))(5)
    assert ledger.lines() == []
    assert paying(agent, ledger, Tool(fenced=True))(5) == "paid 5"


def test_after_a_lost_go_an_unfenced_call_is_not_started_a_second_time(team, ledger):
    pay = paying(team.boundary(url=Relay(team.url, "call").url), ledger)
    with pytest.raises(Unavailable):
        pay(5)
    with pytest.raises((Running, OutcomeUnknown)):
        pay(5)
    assert ledger.lines() == []


def test_a_cancel_or_a_timeout_stops_an_async_tool_and_a_late_result_still_counts(team, ledger):
    agent, ada = team.boundary(), team.boundary("ada --as approver")

    async def hang():
        await asyncio.Event().wait()

    async def cancelled():
        with agent.run("r"):
            running = asyncio.create_task(agent.guard(Tool(fenced=True))(hang)())
            await asyncio.to_thread(
                eventually, lambda: any(it.event == "claimed" for it in ada.receipts())
            )
            ada.cancel("r")
            await running

    with pytest.raises(Cancelled):
        asyncio.run(cancelled())
    with pytest.raises(TimedOut):
        asyncio.run(agent.guard(Tool(fenced=True, timeout=0.2))(hang)())

    @agent.guard(Tool(timeout=0.1))
    def slow():
        eventually(lambda: ada.find(current_action().id).state == "unknown")
        return "late"

    assert (slow(), ada.pending()) == ("late", [])


def test_a_retry_right_after_giving_a_write_up_does_not_run_it_again(team, ledger):
    agent = team.boundary()

    async def give_up_and_retry(number):
        has_begun = asyncio.Event()

        @agent.guard(name=f"send_{number}")
        async def send():
            ledger.add("send", number)
            if not has_begun.is_set():
                has_begun.set()
                await asyncio.Event().wait()

        first = asyncio.create_task(send())
        await has_begun.wait()
        first.cancel()
        await asyncio.wait([first])
        with pytest.raises((Running, OutcomeUnknown)):
            await send()

    for number in range(20):
        asyncio.run(give_up_and_retry(number))
    assert len(ledger.lines()) == 20


def test_an_interrupted_write_is_unknown_at_once(team):
    agent = team.boundary()

    @agent.guard()
    def ship():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ship()
    assert "stopped waiting" in eventually(agent.pending)[0].reason


def test_what_is_past_the_body_limit_loses_no_effect(team, ledger):
    agent = team.boundary()
    with pytest.raises(Malformed, match="limit of 100000 bytes"):
        paying(agent, ledger)("x" * 20_000_000)
    export = agent.guard(Tool(key=lambda _: "export"), name="export")(lambda: "x" * 20_000_000)
    assert len(export()) == 20_000_000
    with pytest.raises(AlreadyDone):
        export()


def test_threads_and_a_forked_child_share_a_boundary(team, ledger):
    pay = paying(team.boundary(), ledger)
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(pay, [7] * 32)) == ["paid 7"] * 32
    if not (child := os.fork()):
        os._exit(pay(8) != "paid 8")
    assert (pay(9), os.waitpid(child, 0)[1], len(ledger.lines())) == ("paid 9", 0, 34)


def test_an_observing_server_warns_once(team, ledger, recwarn):
    (team.folder / "harness.toml").write_text("mode = 'observe'\n" + POLICY)
    pay = paying(team.boundary(), ledger)
    assert [pay(cents) for cents in (500, 600, 700)] == ["paid 500", "paid 600", "paid 700"]
    assert [warning.category for warning in recwarn].count(ObserveModeWarning) == 1


def test_tls_takes_a_renewed_certificate_and_the_client_checks_it(team, ledger, monkeypatch):
    def certify(trusted_as):
        words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
        words += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out chain.pem"
        subprocess.run(words.split(), check=True, capture_output=True)
        (team.folder / trusted_as).write_text((team.folder / "chain.pem").read_text())

    def pay_trusting(file):
        monkeypatch.setenv("SSL_CERT_FILE", file)
        return paying(Boundary(url=url, token=token), ledger)(5)

    certify("first.pem")
    url, token = (
        team.start("--tls-cert", "chain.pem", "--tls-key", "key.pem"),
        team.token("bot --as agent"),
    )
    assert url.startswith("https://") and pay_trusting("first.pem") == "paid 5"
    certify("second.pem")
    assert pay_trusting("second.pem") == "paid 5"
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        pay_trusting("first.pem")


def test_mistaken_arguments_are_refused_before_anything_is_sent(project):
    with pytest.raises(ValueError, match="https://"):
        Boundary(url="http://harness.invalid", token="t")
    with pytest.raises(ValueError, match="needs a token"):
        Boundary(url="https://harness.invalid")
    with pytest.raises(TypeError, match="not both"):
        Boundary("harness.toml", url="https://harness.invalid", token="t")
    with pytest.raises(TypeError, match="needs the `url`"):
        Boundary(token="t")
