"""Guards the tool calls of an agent of the OpenAI Agents SDK. See `Guard`."""

import copy
import hashlib
import json
import uuid
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

from agents import Agent, AgentHooks, FunctionTool, Handoff, ItemHelpers, RunState
from agents.handoffs import get_conversation_history_wrappers
from agents.sandbox import SandboxAgent
from agents.sandbox.capabilities import Capability, Memory, Skills
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ._action import Action
from ._call import Call
from ._conversation import Conversation
from ._errors import BoundaryError, Pending, Stopped
from ._records import Entry
from ._waiter import AsyncWaiter
from ._wrapping import Wrapper, with_edit_notice

__all__ = ["Guard"]

_MARK = "_agent_boundary"
"""The attribute that marks a tool's `on_invoke_tool` as guarded."""

_UNGUARDED_MARK = "_agent_boundary_unguarded"
"""The attribute that marks the `on_invoke_tool` of a tool that `unguarded` names."""

_TURN_MARK = "_agent_boundary_has_turn"
"""The attribute that marks the context of a `Runner.run` in which a model has taken a turn."""

_WAITING_STATES = ("pending", "held", "unknown")
"""The states of an action for which the SDK must pause."""

State = TypeVar("State", bound=RunState[Any, Any])


class Guard(Wrapper):
    """Sends each function tool's call through a boundary.

    A call that needs a person becomes one of the SDK's interruptions. Run the agent inside
    `with boundary.run(NAME):`, and pass its state through `resume` before you continue it.

    In this example, `model` is a model that calls `refund(cents=2500)` and then repeats the tool's
    result. The `harness.toml` is:

        version = 1
        tools.refund.decision = "ask"

    >>> import asyncio
    >>> from agents import Agent, Runner, function_tool
    >>> from agent_boundary import Boundary
    >>> from agent_boundary.openai_agents import Guard
    >>> @function_tool
    ... def refund(cents: int) -> str:
    ...     return f"refunded {cents}"
    >>> boundary = Boundary()
    >>> guard = Guard(boundary)
    >>> agent = guard.attach(Agent("support", model=model, tools=[refund]))
    >>> async def main() -> str:
    ...     with boundary.run("ticket-7"):
    ...         paused = await Runner.run(agent, "Refund my order.")
    ...         state = paused.to_state()
    ...         state.approve(paused.interruptions[0])
    ...         result = await Runner.run(agent, await guard.resume(state))
    ...     return result.final_output
    >>> asyncio.run(main())
    'refunded 2500'
    """

    def attach(self, agent: Agent[Any]) -> Agent[Any]:
        """Guards this agent in place, and every agent that it hands off to or uses as a tool."""
        reached = _reachable(agent)
        for current in reached:
            current.tools = [self._attached(tool) for tool in current.tools]
            if not isinstance(current.hooks, _Hooks):
                current.hooks = _Hooks(self, current.hooks)
        for current in reached:
            self._require_all_guarded(current)
        return agent

    async def resume(self, state: State) -> State:
        """Prepares a paused run's state for `Runner.run`, and returns it.

        The state's approvals and rejections are recorded in the journal. Calls that were answered
        elsewhere, as with `harness approve`, stop being interruptions.

        If the engine refuses an approval, as when the approver lacks a role, the call stays an
        interruption, so the run pauses again. A warning says why, and so does `refusal`.
        """
        client = self._client(AsyncWaiter)
        items = [item for item in state.get_interruptions() if _is_guarded(item.agent, item.name)]
        await self._report(AsyncWaiter, self._run(), partial(_read_state, state))
        calls = [self._to_call(item) for item in items]
        refusals = []
        for item, entry in zip(items, await client.submit(calls), strict=True):
            self._refusals.pop(self._refusal_key(item), None)
            approves, reason = _decision(state, item)
            # If somebody has edited the call elsewhere, the item still shows the old arguments.
            # Approving the item must not approve the new ones.
            if not entry or approves is None or (approves and entry.edited):
                continue
            if why := await self._record_answer(client, entry, approves=approves, reason=reason):
                self._refusals[self._refusal_key(item)] = why
                refusals.append(f"{item.name}, action {entry.id}: {why}")
        answered = list(zip(items, await client.submit(calls), strict=True))
        # The SDK cannot pause once it has passed a call to its tool. So the state may only approve
        # a call that need not wait, or one in doubt, for which the tool's lookup has to run.
        passed = [
            item
            for item, entry in answered
            if _decision(state, item)[0] is not False
            and (not _is_waiting(entry) or (_is_unknown(entry) and _decision(state, item)[0]))
        ]
        for item in items:
            _withdraw_approval(state, item)
        for item in passed:
            # This approval only makes the SDK pass the call to the guarded tool. There the engine
            # still decides, so a call that was rejected elsewhere does not run.
            state.approve(item)
        for refusal in refusals:
            warnings.warn(refusal, stacklevel=2)
        return state

    def refusal(self, interruption: Any) -> str | None:
        """Says why the last `resume` could not record this interruption's approval, if it could not.

        Call it inside the run's `with` block.
        """
        return self._refusals.get(self._refusal_key(interruption))

    @cached_property
    def _refusals(self) -> dict[tuple[str, str], str]:
        return {}

    def _refusal_key(self, item: Any) -> tuple[str, str]:
        return json.dumps(self._client(AsyncWaiter).run), item.call_id

    def _attached(self, tool: Any) -> Any:
        """Returns the tool that takes this one's place in an agent."""
        if not isinstance(tool, FunctionTool) or _sub_agent(tool) or _is_marked(tool):
            return tool
        if tool.name not in self._unguarded:
            return self._guarded_copy(tool)
        return tool if hasattr(tool.on_invoke_tool, _UNGUARDED_MARK) else self._unguarded_copy(tool)

    def _unguarded_copy(self, original: Any) -> Any:
        """Returns a tool that is not checked, but in which any agent counts as a sub-agent."""

        async def invoke(context: Any, arguments: str) -> Any:
            async with self._inside_tool(AsyncWaiter, self._run()):
                return await original.on_invoke_tool(context, arguments)

        unguarded = copy.copy(original)
        unguarded.on_invoke_tool = invoke
        setattr(invoke, _UNGUARDED_MARK, True)
        return unguarded

    def _require_all_guarded(self, agent: Any) -> None:
        """Raises if the agent has an unguarded tool, server or handoff that `unguarded` omits."""
        names = [tool.name for tool in agent.tools if not _is_marked(tool) and not _sub_agent(tool)]
        names += [server.name for server in agent.mcp_servers]
        names += [other.agent_name for other in agent.handoffs if not isinstance(other, Agent)]
        others = _next_agents(agent)
        names += [other.name for other in others if not isinstance(other.hooks, _Hooks)]
        self._refuse_unnamed(
            names,
            "`attach` again after adding a tool or an agent; guard any other kind where it runs, "
            "and list it in `unguarded`",
        )
        if isinstance(agent, SandboxAgent):
            self._refuse_unnamed(
                (capability.type for capability in agent.capabilities if _has_tools(capability)),
                f"They are capabilities of the SandboxAgent {agent.name!r}, whose tools work on "
                "the sandbox's files, which the rules cannot see. Remove them from "
                "`capabilities`, or rely on the sandbox and list them in `unguarded`",
            )

    async def _require_own_list_guarded(self, agent: Any, context: Any) -> None:
        """Checks the tools of an agent whose class adds some of its own in `get_all_tools`."""
        if type(agent).get_all_tools in (Agent.get_all_tools, SandboxAgent.get_all_tools):
            return
        from_servers = {tool.name for tool in await agent.get_mcp_tools(context)}
        tools = [tool for tool in await agent.get_all_tools(context) if not _is_marked(tool)]
        self._refuse_unnamed(
            {tool.name for tool in tools if tool not in agent.tools} - from_servers,
            "`get_all_tools` adds them. Put them in the agent's `tools` before `attach`, or list "
            "them in `unguarded`",
        )

    def _guarded_copy(self, original: Any) -> Any:
        # By default the SDK turns a tool's exception into an ordinary result, which the journal
        # would record as a success. This copy raises, and `invoke` applies the handler afterwards.
        raising = set_function_tool_failure_error_function(copy.copy(original), None)
        if original.needs_approval:
            raise BoundaryError(f"{original.name}: move `needs_approval` into the policy")
        self._schemas[original.name] = lambda: original.params_json_schema

        async def needs_approval(_: Any, args: dict[str, Any], call_id: str) -> bool:
            call = self._call(original.name, args, call_id)
            [entry] = await self._client(AsyncWaiter).submit([call])
            return _is_waiting(entry) and not call.tool.wait

        async def invoke(context: Any, arguments: str) -> Any:
            async with self._inside_tool(AsyncWaiter, self._run()):
                return await run_call(context, arguments)

        async def run_call(context: Any, arguments: str) -> Any:
            def run_tool(action: Action) -> Any:
                return raising.on_invoke_tool(context, json.dumps(action.args))

            call = self._call(original.name, _parsed(arguments), context.tool_call_id)
            client = self._client(AsyncWaiter)
            if refusal := await self._schema_refusal(client, call, original.params_json_schema):
                return refusal
            try:
                success = await client.call(call, run_tool)
            except Stopped as stopped:
                if isinstance(stopped, Pending) and not call.tool.wait:
                    warnings.warn(f"{stopped} Did the state pass `guard.resume`?", stacklevel=1)
                return str(stopped)
            except Exception as error:
                text = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=original, context=context, error=error
                )
                if text is None:
                    raise
                return text
            return with_edit_notice(success, success.result)

        guarded = copy.copy(original)
        guarded.on_invoke_tool = invoke
        guarded.needs_approval = needs_approval
        setattr(invoke, _MARK, True)
        return guarded

    def _to_call(self, item: Any) -> Call:
        """Converts a function call in the model's output, or the interruption for one."""
        return self._call(item.name, _parsed(item.arguments), item.call_id)


class _Hooks(AgentHooks[Any]):
    """Registers each turn's calls before the SDK starts any. The user's hooks get every event."""

    def __init__(self, guard: Guard, user_hooks: Any) -> None:
        self._guard = guard
        self._user_hooks = user_hooks or AgentHooks()
        for name in set(dir(AgentHooks)) - {"on_llm_start", "on_llm_end"}:
            if name.startswith("on_"):
                setattr(self, name, getattr(self._user_hooks, name))

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: Any, input_items: Any
    ) -> None:
        await self._report(partial(_read_input, context, input_items))
        await self._user_hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        self._guard._require_all_guarded(agent)
        await self._guard._require_own_list_guarded(agent, context)
        setattr(context, _TURN_MARK, True)
        await self._report(partial(_read_turn, agent, response))
        items = [item for item in response.output if item.type == "function_call"]
        items = [item for item in items if _is_guarded(agent, item.name)]
        client = self._guard._client(AsyncWaiter)
        while True:
            calls = [self._guard._to_call(item) for item in items]
            submitted = zip(items, calls, await client.submit(calls), strict=True)
            reused = [item for item, call, entry in submitted if _has_reused_id(call, entry)]
            if not reused:
                break
            # Under its old id, such a call would replay the earlier result and not run.
            for item in reused:
                item.call_id = f"call_{uuid.uuid4().hex}"
            await self._report(partial(_read_turn, agent, response))
        await self._user_hooks.on_llm_end(context, agent, response)

    async def _report(self, read: Callable[[], Conversation]) -> None:
        await self._guard._report(AsyncWaiter, self._guard._run(), read)


def _read_input(context: Any, items: list[Any]) -> Conversation:
    """Reads what a model is about to be sent."""
    # After a handoff, and in an agent that is used as a tool, a model may have written the input.
    has_turns = context.usage.requests or hasattr(context, _TURN_MARK)
    is_first = not has_turns and not isinstance(context, ToolContext)
    found = _read_history(items, owns_summaries=not is_first)
    if is_first:
        for part in (part for item in items for part in _user_parts(item)):
            if part.get("type") != "input_text":
                found.add_outside_text(part)
        # A filter may have added a message of its own to what the program passed in.
        sent = _new_prompt(items)
        found.words = [text for text in _new_prompt(context.turn_input) if text in sent]
    return found


def _read_turn(agent: Any, response: Any) -> Conversation:
    """Reads a turn of the model."""
    items = [item.model_dump(exclude_unset=True) | {"type": item.type} for item in response.output]
    found = _read_history(items, owns_summaries=True)
    for item in items:
        if item["type"] == "function_call" and not _is_on_mcp_server(agent, item["name"]):
            found.add_call(item["name"], item["call_id"])
    found.answers = list(filter(None, map(ItemHelpers.extract_last_text, response.output)))
    return found


def _read_state(state: Any) -> Conversation:
    """Reads a paused run, whose calls go on before any model is asked. Its parts are private."""
    items, paused = [], state.get_interruptions()
    nested = filter(None, map(state._find_nested_approval_state, paused))
    for each in [state, *(nested_state for nested_state, _ in nested)]:
        items += ItemHelpers.input_to_new_input_list(each._original_input)
        made = [item for item in each._generated_items if item.type != "tool_approval_item"]
        items += [item.to_input_item() for item in made]
    found = _read_history(items, owns_summaries=False)
    for item in paused:
        if _is_guarded(item.agent, item.name):
            found.add_call(item.name, item.call_id)
    return found


def _read_history(items: list[Any], *, owns_summaries: bool) -> Conversation:
    found = Conversation()
    tools: dict[str | None, str | None] = {}
    for item in items:
        kind, call_id = str(item.get("type")), item.get("call_id")
        if kind.startswith("tool_search"):
            continue
        if kind.endswith("_call_output"):
            found.add_result(tools.get(call_id), call_id, item.get("output"))
        elif kind.endswith("_call") and call_id:
            tools[call_id] = item.get("name")
        elif kind.endswith("_call"):
            # The provider ran this tool, and its result is part of the same item.
            found.add_result(kind, item.get("id"), item)
        elif kind == "compaction":
            found.add_summary(item.get("encrypted_content"), is_own=owns_summaries)
        elif item.get("role") == "assistant" and _is_handoff_summary(item.get("content")):
            found.add_summary(item["content"], is_own=owns_summaries)
    return found


def _is_handoff_summary(content: Any) -> bool:
    return isinstance(content, str) and get_conversation_history_wrappers()[0] in content


def _new_prompt(items: list[Any]) -> list[str]:
    """Returns the texts of the last message, or of all messages if the model has had no turn yet."""
    is_first = all(item.get("role") in ("user", "system", "developer") for item in items)
    parts = (part for item in (items if is_first else items[-1:]) for part in _user_parts(item))
    return [part["text"] for part in parts if part.get("type") == "input_text"]


def _user_parts(item: Any) -> Any:
    content = item.get("content", []) if item.get("role") == "user" else []
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content


def _is_on_mcp_server(agent: Any, tool: str) -> bool:
    """Says whether a call goes to one of the agent's MCP servers, whose results no guard sees."""
    names = [own.name for own in agent.tools]
    for other in agent.handoffs:
        is_agent = isinstance(other, Agent)
        names.append(Handoff.default_tool_name(other) if is_agent else other.tool_name)
    return bool(agent.mcp_servers) and tool not in names


def _has_reused_id(call: Call, entry: Entry | None) -> bool:
    """Says whether the provider gave a new call the id of an earlier, equal call.

    The sign is that the call's action has already finished, and was found by the call's step. An
    action that was found by a business key is meant to be replayed.
    """
    if not entry or entry.state not in ("succeeded", "errored"):
        return False
    return entry.key.endswith(hashlib.sha256(str(call.step).encode()).hexdigest())


def _parsed(arguments: Any) -> Any:
    """Parses a model's JSON arguments. Anything but an object is left as text for the engine."""
    try:
        args = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments
    return args if isinstance(args, dict) else arguments


def _is_waiting(entry: Entry | None) -> bool:
    return entry is not None and entry.state in _WAITING_STATES


def _is_unknown(entry: Entry | None) -> bool:
    return entry is not None and entry.state == "unknown"


def _is_guarded(agent: Any, name: str | None) -> bool:
    return any(_is_marked(tool) for tool in agent.tools if tool.name == name)


def _is_marked(tool: Any) -> bool:
    return hasattr(getattr(tool, "on_invoke_tool", None), _MARK)


def _sub_agent(tool: Any) -> Any:
    """Returns the agent behind a tool that `Agent.as_tool` made, and `None` for any other tool."""
    return getattr(tool, "_agent_instance", None)


def _next_agents(agent: Any) -> list[Any]:
    """Returns the agents that this one hands off to or uses as tools."""
    handed_to = [other for other in agent.handoffs if isinstance(other, Agent)]
    return handed_to + list(filter(None, map(_sub_agent, agent.tools)))


def _reachable(agent: Any) -> list[Any]:
    """Returns this agent and every agent that it can lead to, each once."""
    to_visit, seen = [agent], {}
    while to_visit:
        current = to_visit.pop()
        if id(current) not in seen:
            seen[id(current)] = current
            to_visit += _next_agents(current)
    return list(seen.values())


def _has_tools(capability: Any) -> bool:
    """Says whether a `SandboxAgent`'s capability lets a model call tools.

    The tools themselves cannot be listed here, because they are only made once a sandbox runs.
    """
    if type(capability) is Skills:
        return capability.lazy_from is not None
    # To write its memories, the SDK runs agents of its own, which have a shell.
    if isinstance(capability, Memory) and capability.generate is not None:
        return True
    return type(capability).tools is not Capability.tools


def _withdraw_approval(state: Any, item: Any) -> None:
    """Removes the state's approval of an interruption, for which the SDK has no public way.

    An `always_approve` goes too. With it, the SDK would not pause for the tool's later calls, and
    the engine would still not run them without an approval.
    """
    state, item = state._find_nested_approval_state(item) or (state, item)
    for record in state._context._approvals.values():
        if item.call_id in record.approved:
            record.approved.remove(item.call_id)
            if record.default_decision:
                record.default_decision = None


def _decision(state: Any, item: Any) -> tuple[bool | None, str]:
    """Returns whether the state approves an interruption (`None` if undecided), and any reason.

    This uses private parts of the SDK, which has no public way to read a decision from a state.
    """
    state, item = state._find_nested_approval_state(item) or (state, item)
    about = {"tool_name": item.name, "call_id": item.call_id, "existing_pending": item}
    context = state._context
    return context.get_approval_status(**about), context.get_rejection_message(**about) or ""
