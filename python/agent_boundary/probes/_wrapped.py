"""The part of a probe that puts a framework behind our `Guard`, for `--wrapped`.

The verifier's plan becomes a policy, and pending calls and receipts are read from the journal.
"""

import json
from pathlib import Path
from typing import Any

from .. import Boundary, Entry, Finding, Run, Tool, current_action
from ._probe import Json, Probe, post, timeout_seconds

ADDED = [
    "approval",
    "edit",
    "keys",
    "unknown",
    "lookup",
    "cancel",
    "timeout",
    "delegate",
    "receipts",
]
"""The features that the guard gives to any framework."""


class WrappedProbe(Probe):
    """Gives a person's answer through the framework where it can, and else to the journal."""

    native: list[str]
    """The features that the framework has without the guard."""

    _open: tuple[str, Boundary] | None = None
    """The folder of the current case, and the boundary whose policy and journal are in it."""

    def boundary(self, plan: Json) -> Boundary:
        if not self._open or self._open[0] != plan["folder"]:
            policy = Path(plan["folder"], "harness.toml")
            policy.write_text(policy_of(plan))
            if self._open:
                self._open[1].close()
            self._open = plan["folder"], Boundary(policy, policy.with_name("journal.db"))
        return self._open[1]

    def boundary_run(self, plan: Json) -> Run:
        return self.boundary(plan).run(plan["run"])

    def guard_options(self, plan: Json, wait: float = 0) -> dict[str, Any]:
        def look_up(entry: Entry) -> Finding:
            result = post(plan, "lookup", key=entry.key)
            return Finding("committed", result) if result else Finding("absent")

        lookup = look_up if plan["reconcile"] else None
        tool = Tool(fenced=True, timeout=timeout_seconds(plan), wait=wait, lookup=lookup)
        tools = {planned["name"]: tool for planned in plan["tools"]}
        return {"tools": tools, "unguarded": ["delegate_to_helper"], "approver": plan["approver"]}

    async def commit(self) -> str:
        await current_action().acommit()
        return current_action().key

    async def status(self, plan: Json, request: Json) -> Json:
        standing = await super().status(plan, request)
        waiting = [
            entry for entry in self.boundary(plan).pending() if entry.run.startswith(plan["run"])
        ]
        shown = [{"id": entry.id, "tool": entry.tool, "args": entry.args} for entry in waiting]
        if standing["state"] == "pending" and any(entry.state == "unknown" for entry in waiting):
            return {"state": "unknown"}
        # A sub-agent that cannot pause its parent blocks inside its tool call. The framework then
        # looks busy, and only the child run's entry shows that a person is needed.
        if standing["state"] == "pending" or any(entry.run != plan["run"] for entry in waiting):
            return {"state": "pending", "pending": shown}
        return standing

    async def approve(self, plan: Json, request: Json) -> None:
        call = self._framework_call_id(plan, request)
        if call and (not request["args"] or "edit" in self.native):
            await super().approve(plan, {**request, "id": call})
        else:
            self.boundary(plan).approve(request["id"], by=plan["approver"], args=request["args"])

    async def reject(self, plan: Json, request: Json) -> None:
        if call := self._framework_call_id(plan, request):
            await super().reject(plan, {**request, "id": call})
        else:
            self.boundary(plan).reject(request["id"], by=plan["approver"])

    async def cancel(self, plan: Json, _: Json) -> None:
        """Cancels in the journal only. This tests that the commit token alone stops the effect."""
        self.boundary(plan).cancel(plan["run"], by=plan["approver"])

    async def receipts(self, plan: Json, _: Json) -> Json:
        found = [receipt for receipt in self.boundary(plan).receipts(plan["run"]) if receipt.action]
        return {"receipts": [{"id": r.action, "event": r.event, "actor": r.actor} for r in found]}

    def _framework_call_id(self, plan: Json, request: Json) -> str | None:
        """Returns the framework's id for the call being answered, if the framework paused on it."""
        entry = self.boundary(plan).find(request["id"])
        last = self.load(plan)
        if not last or entry.state != "pending" or self.is_running(plan):
            return None
        for call in last["pending"]:
            if (call["tool"], call["args"]) == (entry.tool, entry.args):
                call_id: str = call["id"]
                return call_id
        return None


def wrapped_features(native: list[str]) -> list[str]:
    return list(dict.fromkeys([*ADDED, *native]))


def policy_of(plan: Json) -> str:
    lines = ["version = 1", f"approvals.barrier = {json.dumps(plan['barrier'])}"]
    for tool in plan["tools"]:
        lines += [f"[tools.{tool['name']}]", f"effect = '{'read' if tool['reads'] else 'write'}'"]
        if tool["gated"]:
            lines.append("decision = 'ask'")
        if tool["key"]:
            lines.append(f"key = '{tool['key']}'")
    return "\n".join(lines)
