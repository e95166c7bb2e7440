"""Takes a call through the engine: asks for permission, runs the tool and reports how it ended.

This module only carries messages. The engine makes every decision.
"""

import concurrent.futures
import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._action import Action, running_action
from ._call import Call
from ._conversation import MAX_TEXT_LENGTH, sendable
from ._engine import Engine, Message
from ._errors import (
    INVALID_KINDS,
    UNAVAILABLE_KINDS,
    AlreadyDone,
    BoundaryError,
    Denied,
    Errored,
    Malformed,
    OutcomeUnknown,
    Refused,
    Stopped,
    Unavailable,
    Waiting,
    unwrap,
)
from ._records import Entry, Finding, from_message
from ._results import from_engine, to_engine, withheld
from ._server import Server
from ._tool import Tool
from ._values import UNSTORED, storable
from ._waiter import Interrupted, WaiterType

_MAX_CHECKED_ERROR_LENGTH = 1 << 20
"""The longest text of an exception that is sent to the engine to be masked."""


@dataclass
class Success:
    """The result of a call that succeeded."""

    result: Any
    replayed: bool
    """True if the result comes from the journal, and the tool did not run this time."""
    notice: str | None
    """A sentence for the model, if a person edited the call before it ran."""


@dataclass
class RunClient:
    """Sends the requests of one run to the engine, from either sync or async code."""

    engine: Engine | Server
    run: Message
    """The protocol's `run` object."""
    waiter_type: WaiterType
    cwd: str | None
    """The folder of the run's calls, if it is not the current one."""

    async def request(self, op: str, **keys: Any) -> Any:
        """Sends a request that has a single reply, and returns that reply's `ok` value.

        The request reaches only the run's tenant. A framework's checkpoint may hold the id of another
        tenant's action, if both gave their conversations the same name.
        """
        waiter = self.waiter_type()
        connection = await waiter.connect(self.engine)
        connection.send({"op": op, "tenant": self.run["tenant"], **keys}, waiter.put)
        return unwrap(await waiter.get())

    def spec_of(self, call: Call) -> Message:
        """Returns the protocol's `call` object, by default with the current folder as its `cwd`.

        A server gets no default, since its clients run in many folders and share their approvals.
        """
        return call.spec(self.cwd if self.cwd or self.engine.is_remote else os.getcwd())

    async def said(self, text: str, *, untrusted: bool = False) -> None:
        # Words that are too long vouch for nothing, since a cut could make one value of another.
        if untrusted or len(text) <= MAX_TEXT_LENGTH:
            text = sendable(text[:MAX_TEXT_LENGTH])
            await self.request("said", run=self.run, text=text, untrusted=untrusted)

    async def submit(self, calls: list[Call]) -> list[Entry | None]:
        """Registers the calls of one turn together, so that a pending one can hold the others.

        Returns an entry for each call. Submitting again only reads the entries anew. `None` stands
        for a call that was refused before it got an action; `call` raises the reason later.
        """
        specs = {}
        for position, call in enumerate(calls):
            with contextlib.suppress(Denied):
                specs[position] = self.spec_of(call)
        replies = await self.request("submit", run=self.run, calls=list(specs.values()))
        entries = {
            position: from_message(Entry, reply)
            for position, reply in zip(specs, replies, strict=True)
            if reply
        }
        return [entries.get(position) for position in range(len(calls))]

    async def call(self, call: Call, run_tool: Callable[[Action], Any]) -> Success:
        """Runs the tool if the engine allows it. Raises a `Stopped`, or the tool's own exception.

        If the outcome is unknown and the tool's lookup settles it, the call is sent once more.
        The engine then replays the result that was found, or runs the tool if it had no effect.
        """
        try:
            return await self._attempt(call, run_tool)
        except OutcomeUnknown as unknown:
            if not (call.tool.lookup and unknown.action):
                raise
            found = await self.reconcile(unknown.action, call.tool)
            if found.kind not in ("committed", "absent"):
                unknown.args = (f"{unknown} Its lookup: {found.kind}. {found.reason}",)
                raise
        return await self._attempt(call, run_tool)

    async def reconcile(self, action: str, tool: Tool) -> Finding:
        """Runs the tool's lookup for an unknown action, and records the finding in the journal."""
        if not (lookup := tool.lookup):
            return Finding("unavailable", reason="its tool has no lookup")
        try:
            entry = from_message(Entry, await self.request("find", action=action))
            if entry.state != "unknown":
                return Finding("unavailable", reason=f"it is {entry.state}")
            found = await self._look_up(lambda: lookup(entry), tool.lookup_timeout)
            await self.request(
                "reconcile", action=action, revision=entry.revision, **finding_keys(found)
            )
        except Unavailable as error:
            return Finding("unavailable", reason=error.reason)
        except Refused as refused:
            # A server's token may lack the right to reconcile.
            return Finding("unavailable", reason=str(refused))
        return found

    async def _look_up(self, lookup: Callable[[], object], timeout: float) -> Finding:
        """Runs the user's lookup. If that fails or hangs, the finding is `unavailable`."""
        try:
            found = await self.waiter_type().run_with_timeout(timeout, lookup)
            if not isinstance(found, Finding):
                raise TypeError("a lookup returns a Finding, and is only async for an async tool")
        except (TimeoutError, concurrent.futures.TimeoutError):
            return Finding("unavailable", reason=f"it timed out after {timeout} s")
        except Exception as error:  # noqa: BLE001
            return Finding("unavailable", reason=repr(error))
        return found

    async def _attempt(self, call: Call, run_tool: Callable[[Action], Any]) -> Success:
        """Plays one exchange of the protocol: `call`, `go`, the tool, `finish`, the last reply."""
        waiter = self.waiter_type()
        request = {"op": "call", "run": self.run, "call": self.spec_of(call)}
        connection = await waiter.connect(self.engine)
        connection.show_warning()
        request_id = connection.send({**request, "wait_ms": int(call.tool.wait * 1000)}, waiter.put)
        try:
            reply = await waiter.get()
            if "go" not in reply:
                return _replay_or_raise(reply)
            action = Action(connection, request_id, reply["go"])
            result = failure = None
            context_token = running_action.set(action)
            try:
                result = await waiter.run_tool(lambda: run_tool(action))
                outcome = {"result": to_engine(call, action, result)}
            except Interrupted:
                # The engine has already ended the call, so there is nothing to report.
                outcome = {}
            except Exception as error:
                # The tool has paused and has not failed, so the call is abandoned below.
                if isinstance(error, (Waiting, *call.pause_errors)):
                    raise
                failure = error
                outcome = _failure_outcome(error, call.tool, action)
            finally:
                running_action.reset(context_token)
            if outcome:
                connection.send({"op": "finish", "of": request_id, **outcome})
            reply = await waiter.get()
        except BaseException:
            connection.send({"op": "abandon", "of": request_id})
            raise
        # A traceback prints an exception's cause, and the tool's own exception is not masked.
        cause = None if action._has_result_rules else failure
        try:
            answer = unwrap(reply)
        except (OutcomeUnknown, Unavailable) as stopped:
            if "result" in outcome and await self._record_late_result(action, outcome["result"]):
                if action._has_result_rules:
                    raise withheld(action, "it came late, and only the journal has it") from None
                return Success(result, replayed=False, notice=None)
            # A fenced tool that never got the commit token has certainly had no effect.
            if isinstance(stopped, Unavailable) and call.tool.fenced and not action._has_token:
                raise
            raise _as_unknown(stopped, action) from cause
        except Stopped as stopped:
            raise stopped from cause
        if failure:
            if action._has_result_rules and answer["errored"] != _describe(failure):
                raise Errored(f"Error: {answer['errored']}", action.id, reason=answer["errored"])
            raise failure
        result = from_engine(call, action, result, outcome.get("result"), answer["result"])
        return Success(result, replayed=False, notice=answer["notice"])

    async def _record_late_result(self, action: Action, result: Any) -> bool:
        """Settles an action whose tool succeeded after its timeout, or after the engine died.

        Returns whether the journal then shows the action as succeeded.
        """
        with contextlib.suppress(BoundaryError):
            if action._attempt:
                await self.request(
                    "finish", action=action.id, attempt=action._attempt, result=result
                )
                return True
            entry = await self.request(
                "reconcile", action=action.id, finding="committed", result=result
            )
            return bool(entry["state"] == "succeeded")
        return False


def finding_keys(finding: Finding) -> Message:
    """Returns the keys that carry a finding in a `reconcile` or a `resolve` request."""
    return {"finding": finding.kind, "result": storable(finding.result), "reason": finding.reason}


def _replay_or_raise(reply: Message) -> Success:
    """Reads a last reply that came without a `go`. It holds a stored result or a refusal."""
    if (error := reply.get("error")) and error["kind"] not in UNAVAILABLE_KINDS:
        refusal = Malformed if error["kind"] in INVALID_KINDS else Denied
        raise refusal(f"Not run: {error['message']}.", reason=error["message"])
    answer = unwrap(reply)
    if isinstance(answer["result"], dict) and UNSTORED in answer["result"]:
        text = (
            "Already done, and not run again: its result is not plain JSON, so it was not stored."
        )
        raise AlreadyDone(text, answer["action"])
    return Success(answer["result"], replayed=True, notice=answer["notice"])


def _failure_outcome(error: Exception, tool: Tool, action: Action) -> Message:
    """Describes a tool's exception for `finish`: as a definite `error`, or as `unknown`."""
    try:
        # If the tool made a guarded call whose outcome is unknown, then its own is unknown too.
        is_ambiguous = isinstance(error, OutcomeUnknown) or tool.ambiguous(error)
    except Exception:  # noqa: BLE001
        is_ambiguous = True
    text = _describe(error)
    if not action._has_result_rules:
        text = text[:10_000]
    elif len(text) > _MAX_CHECKED_ERROR_LENGTH:
        # Cutting it here could leave half of a secret, which no mask would find.
        text = f"{type(error).__name__}: its text is too long to be checked"
    return {"unknown" if is_ambiguous else "error": text}


def _describe(error: Exception) -> str:
    return sendable(f"{type(error).__name__}: {error}")


def _as_unknown(stopped: Stopped, action: Action) -> OutcomeUnknown:
    """Turns `Unavailable`, which says that nothing ran, into the truth for a tool that did run."""
    if isinstance(stopped, OutcomeUnknown):
        return stopped
    text = (
        f"Outcome unknown: {stopped.reason} It may have taken effect, so do not try it another way."
    )
    return OutcomeUnknown(text, action.id, reason=stopped.reason)
