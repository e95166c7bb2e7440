"""Starts the processes that these tests need, all on loopback. `.ci/real-mcp` runs the tests."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest


class Desk:
    """A folder with a policy and a journal. Whatever it starts ends with the test."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.env = {"HOME": str(folder), "PATH": os.environ["PATH"]}

    def start(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stdin": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        return process

    def harness(self, *words):
        command = [os.environ["HARNESS_BIN"], *words]
        return subprocess.check_output(command, cwd=self.folder, env=self.env, text=True)

    def write_policy(self, text):
        (self.folder / "harness.toml").write_text(f"version = 1\n{text}")

    def serve(self):
        """Starts a team's server. Returns its URL, and an agent's token."""
        server = self.start(os.environ["HARNESS_BIN"], "--json", "serve", "--listen", "127.0.0.1:0")
        url = json.loads(server.stdout.readline())["url"]
        return url, self.harness("token", "create", "bot", "--as", "agent").strip()


@pytest.fixture
def desk(tmp_path):
    with ExitStack() as stack:
        yield Desk(tmp_path, stack)
