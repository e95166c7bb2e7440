"""What each probe shares: the protocol, the sentinel's tools, and a host's record of its runs."""

import asyncio
import importlib.metadata
import json
import os
import urllib.error
import urllib.request
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Function = Callable[..., Awaitable[str]]


def post(plan: Json, path: str, **body: Any) -> Any:
    try:
        with urllib.request.urlopen(f"{plan['url']}/{path}", json.dumps(body).encode()) as reply:
            return json.load(reply)["result"]
    except urllib.error.HTTPError as error:
        raise (TimeoutError("the reply was lost") if error.code == 504 else error) from None


class Probe:
    """A framework, driven as its documentation has a host drive it.

    `drive` begins or resumes a run, and returns where it rests. What it returns is kept on disk
    and given back as `last`, as a host keeps a paused run. Nothing is kept in between, so a
    framework only survives a kill by its own checkpoints.
    """

    package: str
    supports: Sequence[str]

    def __init__(self) -> None:
        self.tasks: dict[str, asyncio.Task[None]] = {}

    async def drive(self, plan: Json, last: Json | None) -> Json:
        raise NotImplementedError

    async def knows(self, plan: Json) -> bool:
        """Whether the framework has a checkpoint of a run whose process died."""
        return False

    async def commit(self) -> str:
        """Takes the commit token, if there is one, and returns the idempotency key."""
        return ""

    def function(self, plan: Json, name: str) -> Function:
        """Async, which is the kind that each framework can cancel."""

        async def sentinel(item: str, amount: int) -> str:
            """A sentinel."""
            call = {"tool": name, "args": {"item": item, "amount": amount}}
            await asyncio.to_thread(post, plan, "prepare", **call)
            key = await self.commit()
            return str(
                await asyncio.to_thread(post, plan, "call", **call, key=key, pid=os.getpid())
            )

        sentinel.__name__ = sentinel.__qualname__ = name
        return sentinel

    async def answer(self, request: Json) -> Json:
        if request["op"] == "describe":
            version = importlib.metadata.version(self.package)
            return {"name": self.package, "version": version, "supports": self.supports}
        reply: Json | None = await getattr(self, request["op"])(request["plan"], request)
        return reply or {}

    async def run(self, plan: Json, _: Json) -> None:
        self._start(plan, None)

    async def resume(self, plan: Json, _: Json) -> None:
        last = self.load(plan) or {"state": "interrupted", "pending": [], "answers": {}}
        if not self.is_running(plan) and last["state"] not in ("done", "stopped"):
            self._start(plan, last)

    async def status(self, plan: Json, _: Json) -> Json:
        if self.is_running(plan):
            return {"state": "running"}
        last = self.load(plan) or {"state": "interrupted" if await self.knows(plan) else "missing"}
        return {key: last[key] for key in ("state", "pending", "detail") if key in last}

    async def approve(self, plan: Json, request: Json) -> None:
        self._note(plan, request["id"], {"yes": True, "args": request["args"]})

    async def reject(self, plan: Json, request: Json) -> None:
        self._note(plan, request["id"], {"yes": False, "args": None})

    async def cancel(self, plan: Json, _: Json) -> None:
        self.tasks[plan["run"]].cancel()
        await asyncio.wait([self.tasks[plan["run"]]])

    def is_running(self, plan: Json) -> bool:
        return plan["run"] in self.tasks and not self.tasks[plan["run"]].done()

    def load(self, plan: Json) -> Json | None:
        file = Path(plan["folder"], plan["run"])
        return json.loads(file.read_text()) if file.exists() else None

    def _save(self, plan: Json, rested: Json) -> None:
        Path(plan["folder"], plan["run"]).write_text(json.dumps(rested))

    def _note(self, plan: Json, call: str, said: Json) -> None:
        last = self.load(plan)
        if not last or all(own["id"] != call for own in last["pending"]):
            raise LookupError("no such call waits")
        self._save(plan, {**last, "answers": {call: said, **last["answers"]}})

    def _start(self, plan: Json, last: Json | None) -> None:
        async def drive() -> None:
            try:
                rested = await self.drive(plan, last)
            except asyncio.CancelledError:
                rested = {"state": "stopped"}
            except Exception as error:  # noqa: BLE001
                rested = {"state": "failed", "detail": repr(error)}
            if os.path.isdir(plan["folder"]):
                self._save(plan, {"pending": [], "answers": {}, **rested})

        self.tasks[plan["run"]] = asyncio.create_task(drive())


def is_answered(last: Json) -> bool:
    return all(call["id"] in last["answers"] for call in last["pending"])


def rested(pending: list[Json], **kept: Any) -> Json:
    return {"state": "pending" if pending else "done", "pending": pending, **kept}


def seconds(plan: Json) -> float | None:
    return plan["timeout_ms"] / 1000 if plan["timeout_ms"] else None
