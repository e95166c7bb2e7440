import os
import subprocess
import sys

import pytest

from agent_boundary import Boundary

POLICY = """version = 1
default = "allow"
paths = { write = ["work"] }
rules = [
  { name = "large", tools = ["pay"], when = "args.cents > 100", decision = "ask" },
  { name = "huge", tools = ["pay"], when = "args.cents > 10000", decision = "deny" },
  { name = "paid", tools = ["refund"], when = "args.cents > facts.paid", decision = "deny" },
]
[tools]
save.writes = "path"
look.effect = "read"
admin.role = "root"
ship.key = "order"
"""


class Ledger:
    """The witness: a file that only the tools write."""

    def add(self, *words):
        with open("ledger", "a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def lines(self):
        if not os.path.exists("ledger"):
            return []
        with open("ledger") as file:
            return file.read().splitlines()


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def boundary(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    (tmp_path / "harness.toml").write_text(POLICY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HARNESS_JOURNAL", str(tmp_path / "journal.db"))
    own = Boundary()
    yield own
    own.close()


@pytest.fixture
def process(boundary):
    """Starts another program on the same policy and journal."""
    started = []

    def start(code):
        head = "import os, sys\nfrom agent_boundary import *\nboundary = Boundary()\n"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-uc", head + code], **pipes))
        return started[-1]

    yield start
    for own in started:
        own.kill()
        own.communicate()
