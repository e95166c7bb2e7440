import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import agent_boundary as ab
from agent_boundary import Boundary, Tool, current_action

PAY = """
@boundary.guard(Tool(wait=%d))
def pay(cents):
    print('paying', cents)
    sys.stdin.readline()
try:
    pay(%d)
except Stopped as stopped:
    print(type(stopped).__name__)
"""


def kill_the_engine(boundary):
    engine = boundary._engine.connection().process
    engine.kill()
    engine.wait()


def waiting(boundary):
    while not (entries := boundary.pending()):
        pass
    return entries[0]


def test_an_approval_outlives_its_process_and_is_used_once(boundary, process):
    first = process(PAY % (60, 200))
    entry = waiting(boundary)
    first.kill()
    while first.poll() is None:
        pass
    boundary.approve(entry)
    assert process(PAY % (60, 200)).communicate("\n")[0] == "paying 200\n"
    assert process(PAY % (0, 200)).communicate("\n")[0] == "Pending\n"


@pytest.mark.parametrize("forks", [False, True])
def test_a_program_killed_in_its_tool_leaves_the_outcome_unknown(boundary, process, forks):
    fork = "boundary.pending()\nif not os.fork():\n    os.close(1); sys.stdin.read(); os._exit(0)\n"
    first = process(fork * forks + PAY % (0, 5))
    assert first.stdout.readline() == "paying 5\n"
    first.send_signal(signal.SIGKILL)
    assert waiting(boundary).state == "unknown"
    assert process(PAY % (0, 5)).communicate("\n")[0] == "OutcomeUnknown\n"


def test_an_engine_that_dies_allows_nothing_and_loses_nothing(boundary, ledger):
    @boundary.guard(Tool(fenced=True))
    def send(dies):
        if dies == "before":
            kill_the_engine(boundary)
        current_action().commit()
        ledger.add(dies)
        kill_the_engine(boundary)
        return 1 / (dies == "after")

    pytest.raises(ab.Unavailable, send, "before")
    assert send("after") == 1 and boundary.pending() == []
    for _ in range(2):
        pytest.raises(ab.OutcomeUnknown, send, "and fails")
    assert ledger.lines() == ["after", "and fails"]

    with ThreadPoolExecutor() as pool:
        pay = boundary.guard(Tool(wait=60), name="pay")(lambda cents: ledger.add(cents))
        paying = pool.submit(pay, 200)
        while len(boundary.pending()) < 2:
            pass
        kill_the_engine(boundary)
        pytest.raises(ab.Unavailable, paying.result)
    boundary.approve(boundary.pending()[1])
    pay(200)
    assert ledger.lines()[2:] == ["200"]


def test_without_a_policy_a_journal_or_an_engine_nothing_runs(boundary, ledger, monkeypatch):
    Path("broken.toml").write_text("version = 1\ndefalt = 'allow'")
    broken = {"broken.toml:2": Boundary("broken.toml"), "journal": Boundary(journal="work")}
    monkeypatch.setenv("HARNESS_BIN", "/no/such/harness")
    for said, own in {**broken, "cannot be started": Boundary()}.items():
        with pytest.raises(ab.Unavailable, match=said):
            own.guard()(lambda: ledger.add("ran"))()
    assert ledger.lines() == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_share_a_boundary_and_each_key_has_one_effect(boundary, ledger):
    ship = boundary.guard(Tool(wait=60), name="ship")(lambda order: ledger.add(order) or order)
    count = boundary.guard(name="count")(lambda: ledger.add("equal") or os.urandom(4).hex())

    def work(_=None):
        return all(ship(order) == order and count() for order in range(20))

    with ThreadPoolExecutor(4) as pool:
        threads, children = pool.map(work, range(4)), []
        for _ in range(4):
            if not (child := os.fork()):
                try:
                    os._exit(not work())
                finally:
                    os._exit(2)
            children.append(child)
        assert all(threads) and [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    assert sorted(ledger.lines()) == sorted([*map(str, range(20)), *["equal"] * 160])


def test_the_fixture_passes_a_sound_adapter_and_fails_another(harness_verify):
    own = [ab._engine.binary(), "verify", "--serve"]
    assert harness_verify(own, cases=["hold"])[0]["verdict"] == "pass"
    idle = """import sys\nfor _ in sys.stdin: print('{"name":"","version":"","supports":[]}')"""
    with pytest.raises(pytest.fail.Exception, match="hold: skip"):
        harness_verify([sys.executable, "-uc", idle], cases=["hold"])
