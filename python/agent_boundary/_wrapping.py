"""The code that the `Guard` classes for LangGraph, the OpenAI Agents SDK and PydanticAI share."""

import contextlib
import hashlib
import json
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from ._action import running_action
from ._boundary import Boundary, Run, answer_keys
from ._call import Call
from ._client import RunClient, Success
from ._conversation import (
    Conversation,
    Family,
    busy,
    disown,
    is_busy,
    part_message,
    quotes_disowned_text,
)
from ._errors import BoundaryError, Refused, Stopped
from ._records import Entry
from ._tool import Tool
from ._waiter import WaiterType

_MAX_STEP_LENGTH = 1 << 20
"""A longer step is sent as its hash. It repeats the arguments, and would halve their size limit."""

_PARTS_PER_REQUEST = 100
"""So many parts of a conversation always fit into one request."""

_MAX_REPORTED = 50_000
"""At this size a guard forgets which parts it has reported. That only makes it send them again."""

_outer_run: ContextVar[Run | None] = ContextVar("outer_run", default=None)
"""The run whose tool we are in. An agent that starts here is a sub-agent."""


class Wrapper:
    """The base class of each framework's `Guard`."""

    def __init__(
        self,
        boundary: Boundary,
        *,
        tools: Mapping[str, Tool] | None = None,
        unguarded: Collection[str] = (),
        approver: str | None = None,
        approver_roles: Collection[str] = (),
        trust_prompts: bool = True,
    ) -> None:
        """Guards a framework's tool calls with `boundary`.

        `tools` gives a `Tool`, by name, for each tool that needs more than the defaults.
        `unguarded` names tools that are not checked. Use it for a tool that only runs a sub-agent,
        which has a guard of its own, and for a tool that the guard cannot check and would refuse,
        such as one that the model's provider runs. Answers that come through the framework are
        recorded in the name of `approver`; the default is the operating system's user.

        The guard passes each new prompt to `Run.said`. Set `trust_prompts` to false if the prompts
        are not a person's own words, as when they hold a stranger's mail or another model's output.
        """
        self._boundary = boundary
        self._described = dict(tools or {})
        self._unguarded = set(unguarded)
        self._approver = approver
        self._approver_roles = approver_roles
        self._trusts_prompts = trust_prompts
        # For each tool that the model has been offered, a function that returns its JSON Schema.
        self._schemas: dict[str, Callable[[], Any]] = {}
        # The parts of conversations that the engine knows, each with its top-level run.
        self._reported: set[tuple[Family, str]] = set()

    def _client(self, waiter_type: WaiterType, conversation: object = None) -> RunClient:
        return self._run(conversation)._client(waiter_type)

    def _run(self, conversation: object = None) -> Run:
        """Returns the entered run, or else the run named after `conversation`."""
        run = self._boundary._run_of_call()
        if not run and not conversation:
            raise BoundaryError("name the run, as in `with boundary.run('ticket-7'):`")
        return run or self._boundary.run(str(conversation))

    async def _report(
        self, waiter_type: WaiterType, run: Run, read: Callable[[], Conversation]
    ) -> bool:
        """Tells the engine what `read` finds, if the policy reads labels. Returns whether it does."""
        client, family = run._client(waiter_type), run._family
        if not (await client.request("history", run=client.run))["reads_labels"]:
            return False
        if (outer := _outer_run.get()) and outer._family != family:
            raise BoundaryError(
                f"the run {run._top_name!r} is inside a tool of the run {outer._top_name!r}, and "
                "would not share its labels. Run a sub-agent with the same boundary, in "
                "`run.child(NAME)`"
            )
        found = read()
        own = [part for part in found.own if (family, part) not in self._reported]
        shown = [part for part in found.shown if (family, part[0]) not in self._reported]
        if own:
            await client.request("history", run=client.run, own=own)
        for start in range(0, len(shown), _PARTS_PER_REQUEST):
            parts = [part_message(*part) for part in shown[start : start + _PARTS_PER_REQUEST]]
            await client.request("history", run=client.run, shown=parts)
        if len(self._reported) > _MAX_REPORTED:
            self._reported.clear()
        self._reported.update((family, part) for part in [*own, *(part[0] for part in shown)])
        for answer in found.answers:
            disown(family, answer)
        if self._trusts_prompts and not _is_sub_agent(run):
            for text in found.words:
                if not quotes_disowned_text(family, text):
                    await client.said(text)
        return True

    @contextlib.asynccontextmanager
    async def _inside_tool(
        self, waiter_type: WaiterType, run: Run, read: Callable[[], Conversation] = Conversation
    ) -> AsyncIterator[None]:
        """Surrounds a tool. If the policy reads labels, an agent that the tool starts joins `run`."""
        reads_labels = await self._report(waiter_type, run, read)
        token = _outer_run.set(run)
        try:
            with busy(run._family), run if reads_labels else contextlib.nullcontext():
                yield
        finally:
            _outer_run.reset(token)

    def _call(self, name: str, args: dict[str, Any] | str, *ids: object) -> Call:
        """Builds a call that finds the same action again when the framework resumes.

        `ids` tell the call apart from an equal one, as the ids of the call and of its turn do. The
        name and the arguments count too, because a provider may reuse a call's id.
        """
        step = json.dumps([name, args, *map(str, ids)], sort_keys=True, default=repr)
        if len(step) > _MAX_STEP_LENGTH:
            step = hashlib.sha256(step.encode()).hexdigest()
        schema = self._schemas[name]() if name in self._schemas else None
        return Call(name, args, self._described.get(name, Tool()), step, schema=schema)

    def _refuse_unnamed(self, names: Iterable[str], advice: str) -> None:
        """Raises if the guard cannot check these tools, and `unguarded` does not name them all."""
        if unnamed := sorted(set(names) - self._unguarded):
            raise BoundaryError(f"{unnamed} would run unguarded. {advice}")

    async def _record_answer(
        self, client: RunClient, entry: Entry, *, approves: bool, edit: Any = None, reason: str = ""
    ) -> str | None:
        """Records an answer that came through the framework. `edit` holds any edited arguments.

        If the engine refuses an approval and the call still waits, as when the approver lacks a
        role, this returns why, and the caller must pause again. If somebody else answered first,
        it returns `None`, and the call ends as they decided.
        """
        keys = answer_keys(entry, self._approver, self._approver_roles, reason)
        if approves and entry.state == "pending":
            try:
                await client.request("approve", **keys, args=edit)
            except Refused as refused:
                if (await client.request("find", action=entry.id))["state"] == "pending":
                    return f"The approval was refused: {refused}. The call still waits."
        if approves and edit is not None:
            # A person who edits a call has not agreed to the original. So unless the edit is what
            # would run, the call is rejected.
            approves = (await client.request("find", action=entry.id))["args"] == edit
            keys["reason"] = "the edit could not be applied, so the call was not run"
        if not approves:
            with contextlib.suppress(Refused):
                if client.engine.is_remote:
                    # An agent's token cannot answer, but it can take its own call back.
                    await client.request("cancel", action=entry.id, reason=keys["reason"])
                else:
                    await client.request("reject", **keys)
        return None

    async def _schema_refusal(self, client: RunClient, call: Call, schema: Any) -> str | None:
        """Returns a refusal for the model if the call's arguments do not fit the tool's schema.

        Otherwise the rules could check the string "7", and the framework then convert it to 7.
        """
        try:
            spec = client.spec_of(call)
            reply = await client.request("validate", call=spec, schema=_lenient(schema))
        except Stopped as stopped:
            return str(stopped)
        if not reply["mistakes"]:
            return None
        await self._cancel_invalid(client, [call])
        return f"Not run: {reply['mistakes']}."

    async def _cancel_invalid(self, client: RunClient, calls: list[Call]) -> None:
        """Cancels calls that will never reach their tool, and would hold the run forever."""
        for entry in filter(None, await client.submit(calls)):
            with contextlib.suppress(Refused):
                await client.request("cancel", action=entry.id, reason="Its arguments are invalid.")


def _is_sub_agent(run: Run) -> bool:
    """Says whether a prompt that arrives now may be a task that a model wrote."""
    is_in_a_tool = _outer_run.get() or running_action.get(None) or is_busy(run._family)
    return bool(is_in_a_tool) or run.name != run._top_name


def _lenient(schema: Any) -> Any:
    """Returns the schema without its bans on missing and on extra arguments.

    The framework deals with those itself, for example by filling in a default.
    """
    if isinstance(schema, list):
        return list(map(_lenient, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        key: _lenient(part)
        for key, part in schema.items()
        if key not in ("required", "additionalProperties") or isinstance(part, dict)
    }


def with_edit_notice(success: Success, content: Any) -> Any:
    """Returns a tool's output for the model. If a person edited the call, a notice comes first."""
    if not success.notice:
        return content
    if isinstance(content, list):
        return [success.notice, *content]
    return f"{success.notice}\n{content}"
