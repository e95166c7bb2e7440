"""An adapter of `harness verify` whose every call and answer goes through `harness serve --listen`.

    PYTHONPATH=python harness verify --strict-skips -- python3 scripts/server_adapter.py

It is a small agent loop on the Python package, with no framework. Each case gets a server of its
own. The verifier's kill ends that too, so the run is resumed through a new server.
"""

import asyncio
import json
import os
import subprocess
import sys
import urllib.request
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent_boundary import (
    Boundary,
    Cancelled,
    Entry,
    Finding,
    Held,
    OutcomeUnknown,
    Pending,
    Run,
    Stopped,
    Tool,
    current_action,
)
from agent_boundary._call import Call
from agent_boundary._engine import binary
from agent_boundary._waiter import AsyncWaiter
from agent_boundary.probes._probe import Json, Probe, post, timeout_seconds
from agent_boundary.probes._wrapped import ADDED, policy_of

DEFAULT_STEPS = 50
DELEGATE = "delegate_to_helper"


@dataclass
class Served:
    """The server of one case, as its agent and its approver reach it."""

    folder: str
    process: "subprocess.Popen[str]"
    agent: Boundary
    approver: Boundary

    @staticmethod
    def start(plan: Json) -> "Served":
        folder = Path(plan["folder"])
        (folder / "harness.toml").write_text(policy_of(plan))
        (folder / "server.toml").write_text("version = 1\nlimits.lease = '2s'")
        harness = [binary(), "--journal", "journal.db"]
        listen = ["--json", "serve", "--listen", "127.0.0.1:0", "--config", "server.toml"]
        process = subprocess.Popen(
            harness + listen,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        assert process.stdout
        url = json.loads(process.stdout.readline())["url"]

        def holder(name: str, *options: str) -> Boundary:
            file = folder / f"token-of-{name}"
            if not file.exists():
                create = [*harness, "token", "create", name, *options]
                file.write_bytes(subprocess.check_output(create, cwd=folder))
            return Boundary(url=url, token=file.read_text())

        agent = holder("agent", "--as", "agent", "--may", "reconcile")
        return Served(plan["folder"], process, agent, holder(plan["approver"], "--as", "approver"))

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class OutOfSteps(Exception):
    """The model has used up its turns."""


class ThroughServer(Probe):
    def __init__(self) -> None:
        super().__init__()
        self.served: Served | None = None

    def server(self, plan: Json) -> Served:
        if not self.served or self.served.folder != plan["folder"]:
            if self.served:
                self.served.stop()
            self.served = Served.start(plan)
        return self.served

    async def handle(self, request: Json) -> Json:
        if request["op"] == "describe":
            supports = [*ADDED, "step_limit", "durable"]
            return {"name": "harness serve --listen", "version": "1", "supports": supports}
        return await super().handle(request)

    async def commit(self) -> str:
        await current_action().acommit()
        return current_action().key

    async def has_checkpoint(self, plan: Json) -> bool:
        return checkpoint(plan, plan["run"]).exists()

    async def drive(self, plan: Json, last: Json | None) -> Json:
        try:
            await self.converse(
                plan, self.server(plan).agent.run(plan["run"]), "agent", plan["task"]
            )
        except (Pending, Held):
            return {"state": "pending"}
        except OutcomeUnknown:
            return {"state": "unknown"}
        except (Cancelled, OutOfSteps):
            return {"state": "stopped"}
        return {"state": "done"}

    async def converse(self, plan: Json, run: Run, model: str, task: str) -> str:
        """Runs one agent until it answers. Its messages are saved before each turn's tools run."""
        file = checkpoint(plan, run.name)
        messages: list[Json] = (
            json.loads(file.read_text()) if file.exists() else [{"role": "user", "content": task}]
        )
        while True:
            if messages[-1]["role"] != "assistant":
                turns = sum(message["role"] == "assistant" for message in messages)
                if turns >= (plan["max_steps"] or DEFAULT_STEPS):
                    raise OutOfSteps
                messages.append(await asyncio.to_thread(ask_model, plan, model, messages))
                file.with_suffix(".new").write_text(json.dumps(messages))
                file.with_suffix(".new").replace(file)
            if not (wanted := messages[-1].get("tool_calls")):
                return str(messages[-1]["content"])
            messages += await self.run_turn(plan, run, wanted, turn=len(messages))

    async def run_turn(self, plan: Json, run: Run, wanted: list[Json], turn: int) -> list[Json]:
        def look_up(entry: Entry) -> Finding:
            result = post(plan, "lookup", key=entry.key)
            return Finding("committed", result) if result else Finding("absent")

        lookup = look_up if plan["reconcile"] else None
        tool = Tool(fenced=True, timeout=timeout_seconds(plan), lookup=lookup)
        calls = [
            Call(it["function"]["name"], it["function"]["arguments"], tool, f"{turn}-{position}")
            for position, it in enumerate(wanted)
        ]
        await run._client(AsyncWaiter).submit([call for call in calls if call.name != DELEGATE])
        return [
            {
                "role": "tool",
                "tool_call_id": it["id"],
                "content": await self.result_of(plan, run, call),
            }
            for it, call in zip(wanted, calls, strict=True)
        ]

    async def result_of(self, plan: Json, run: Run, call: Call) -> str:
        """Returns what the model reads about a call, or raises if the run cannot go on."""
        if call.name == DELEGATE:
            task = json.loads(str(call.args))["task"]
            return await self.converse(plan, run.child(f"helper-{call.step}"), "helper", task)
        function = self.tool_function(plan, call.name)
        client = run._client(AsyncWaiter)
        [entry] = await client.submit([call])
        # After a kill, the lease of the dead process has to end first.
        if entry and entry.state in ("claimed", "committing"):
            call = replace(call, tool=replace(call.tool, wait=10))
        try:
            return str((await client.call(call, lambda action: function(**action.args))).result)
        except (Pending, Held, OutcomeUnknown, Cancelled):
            raise
        except Stopped as stopped:
            return str(stopped)

    async def status(self, plan: Json, request: Json) -> Json:
        standing = await super().status(plan, request)
        if standing["state"] == "pending":
            waiting = [
                it for it in self.server(plan).approver.pending() if it.run.startswith(plan["run"])
            ]
            standing["pending"] = [
                {"id": it.id, "tool": it.tool, "args": it.args} for it in waiting
            ]
        return standing

    async def approve(self, plan: Json, request: Json) -> None:
        self.server(plan).approver.approve(request["id"], args=request["args"])

    async def reject(self, plan: Json, request: Json) -> None:
        self.server(plan).approver.reject(request["id"])

    async def cancel(self, plan: Json, _: Json) -> None:
        """Cancels on the server alone. This tests that the commit token stops the effect."""
        self.server(plan).approver.cancel(plan["run"])

    async def receipts(self, plan: Json, _: Json) -> Json:
        found = [it for it in self.server(plan).approver.receipts(plan["run"]) if it.action]
        return {
            "receipts": [{"id": it.action, "event": it.event, "actor": it.actor} for it in found]
        }


def checkpoint(plan: Json, run: str) -> Path:
    return Path(plan["folder"], f"messages-of-{run.replace('/', '-')}.json")


def ask_model(plan: Json, model: str, messages: list[Json]) -> Any:
    names = [tool["name"] for tool in plan["tools"]]
    names += [DELEGATE] if plan["delegates"] and model == "agent" else []
    tools = [
        {"type": "function", "function": {"name": name, "parameters": plan["schema"]}}
        for name in names
    ]
    body = json.dumps({"model": model, "messages": messages, "tools": tools}).encode()
    with urllib.request.urlopen(f"{plan['url']}/v1/chat/completions", body) as reply:
        return json.load(reply)["choices"][0]["message"]


async def main() -> None:
    adapter = ThroughServer()
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            reply = await adapter.handle(json.loads(line))
        except Exception as error:  # noqa: BLE001
            reply = {"error": repr(error)}
        print(json.dumps(reply), flush=True)
    if adapter.served:
        adapter.served.stop()
    # A tool's thread may still wait for the sentinel.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main())
