"""Starts a server, has an agent ask for a refund through it, and waits until you approve that.

    python3 examples/team/demo.py             you approve in the browser
    python3 examples/team/demo.py --approve   `harness approve` does

It needs Python 3.10 and `harness` on the PATH. All that it stores is in a temporary folder.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# With the package installed, your own program needs no such line.
sys.path.insert(0, str(HERE.parents[1] / "python"))

from agent_boundary import Boundary, Pending, Rejected, Tool

HARNESS = os.environ.get("HARNESS_BIN", "harness")


def refund(order: int, cents: int) -> str:
    return f"refunded {cents} cents of order {order}"


def play(url: str, agents_token: str, managers_token: str) -> None:
    # The agent's side. It has the server's address and its own token, and no policy or journal.
    boundary = Boundary(url=url, token=agents_token)
    try:
        boundary.guard()(refund)(order=7, cents=2500)
    except Pending as pending:
        print(f"The refund waits. Open {url}/#/inbox?call={pending.action}")
        print(f"and sign in with the manager's token: {managers_token}", flush=True)
        if "--approve" in sys.argv:
            approve = [HARNESS, "approve", str(pending.action), "--server", url]
            subprocess.run(approve, env={**os.environ, "HARNESS_TOKEN": managers_token}, check=True)
    try:
        print(boundary.guard(Tool(wait=3600))(refund)(order=7, cents=2500))
    except Rejected as rejected:
        print(rejected)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # The operator's side: one command for the server, and one for each token.
        harness = [
            HARNESS,
            "--policy",
            str(HERE / "harness.toml"),
            "--journal",
            f"{folder}/journal.db",
        ]
        serve = [*harness, "--json", "serve", "--listen", "127.0.0.1:0"]

        def token(words: str) -> str:
            return subprocess.check_output(
                [*harness, "token", "create", *words.split()], text=True
            ).strip()

        with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout
                url = json.loads(server.stdout.readline())["url"]
                play(
                    url, token("support-bot --as agent"), token("ada --as approver --role manager")
                )
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
