"""Guards the tool calls of a LangGraph agent. See `Guard`."""

import copy
import json
from collections.abc import Callable, Coroutine
from dataclasses import asdict
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, NS_SEP
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, GraphRecursionError
from langgraph.func import task
from langgraph.managed.is_last_step import RemainingStepsManager
from langgraph.types import interrupt

from ._action import Action
from ._boundary import Run
from ._call import Call
from ._client import RunClient
from ._conversation import Conversation
from ._errors import OutcomeUnknown, Stopped, Waiting
from ._records import Entry, from_message
from ._waiter import AsyncWaiter, SyncWaiter, WaiterType, run_sync
from ._wrapping import Wrapper, with_edit_notice

__all__ = ["Guard"]

_Shown = dict[str, Any]
"""A pending call as a checkpoint keeps it: its `Entry`, and why its last approval was `refused`."""

_DECISIONS = ["approve", "edit", "reject"]
_HOW = (
    'Resume with {"decisions": […]}, one for each request: {"type": "approve"}, {"type": "reject"} '
    'or {"type": "edit", "edited_action": {"args": {…}}}. Anything else decides nothing.'
)


_MAX_GRAPH_STEPS = 500
"""The most graph steps in one invocation, if the program sets no limit. A turn takes at least 3."""

_UNSET_RECURSION_LIMITS = (9_999, 10_007)
"""The values that `recursion_limit` has if nobody sets it: in `create_agent`, and in any graph."""


class _Failed(Exception):
    """Carries the `ToolMessage` that LangGraph made of a tool's error, so that the call is recorded
    as failed. The journal stores this class's name with the error, so do not rename it."""

    def __str__(self) -> str:
        # The engine masks this text, so it must be what the model would read, with no added quoting.
        content = self.args[0].content
        return content if isinstance(content, str) else json.dumps(content, default=repr)


class Guard(Wrapper, AgentMiddleware[Any, Any, Any]):
    """Middleware that sends each tool call of an agent through a boundary.

    A call that needs a person pauses the graph with `interrupt`. Resume it with decisions in
    LangChain's own human-in-the-loop format. Each LangGraph thread is a run, unless the agent is
    invoked inside `with boundary.run(NAME):`. Put the guard last in the list of middleware, so that
    no other middleware changes a call after it has been checked.

    LangGraph lets an agent take thousands of turns. So unless you set `recursion_limit` or use
    `ModelCallLimitMiddleware`, the guard raises `GraphRecursionError` as a `recursion_limit` of
    500 would, which is after at most 167 turns.

    In this example, `model` is a chat model that calls `refund(cents=2500)` and then repeats the
    tool's result. The `harness.toml` is:

        version = 1
        tools.refund.decision = "ask"

    >>> from langchain.agents import create_agent
    >>> from langgraph.checkpoint.memory import InMemorySaver
    >>> from langgraph.types import Command
    >>> from agent_boundary import Boundary
    >>> from agent_boundary.langgraph import Guard
    >>> def refund(cents: int) -> str:
    ...     '''Refunds the order.'''
    ...     return f"refunded {cents}"
    >>> guard = Guard(Boundary())
    >>> agent = create_agent(model, [refund], middleware=[guard], checkpointer=InMemorySaver())
    >>> thread = {"configurable": {"thread_id": "ticket-7"}}
    >>> paused = agent.invoke({"messages": [("user", "Refund my order.")]}, thread)
    >>> [request] = paused["__interrupt__"][0].value["action_requests"]
    >>> request["name"], request["args"]
    ('refund', {'cents': 2500})
    >>> result = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    >>> result["messages"][-1].content
    'refunded 2500'
    """

    def before_agent(self, state: Any, runtime: Any = None) -> None:
        """Reports the new prompt as the person's words, and any history from another run."""
        run_sync(self._report(SyncWaiter, self._thread_run(), partial(_read_input, state)))

    async def abefore_agent(self, state: Any, runtime: Any = None) -> None:
        await self._report(AsyncWaiter, self._thread_run(), partial(_read_input, state))

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        """Refuses a turn that is past the default limit, or that has a tool the guard cannot see."""
        self._check_model_call(request)
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        self._check_model_call(request)
        return await handler(request)

    def after_model(self, state: Any, runtime: Any = None) -> None:
        """Registers the calls of the model's last turn, and pauses while any of them is pending."""
        run_sync(self._register_turn(SyncWaiter, state))

    async def aafter_model(self, state: Any, runtime: Any = None) -> None:
        await self._register_turn(AsyncWaiter, state)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        """Runs one tool call if the engine allows it. The model gets a refusal as an error."""

        def handle(checked: Any) -> Any:
            return _raise_if_error(handler(checked))

        async def run_call() -> Any:
            read = partial(_read_turn, request.state)
            async with self._inside_tool(SyncWaiter, self._thread_run(), read):
                if request.tool_call["name"] in self._unguarded:
                    return handler(request)
                return await self._run_call(SyncWaiter, request, handle)

        return run_sync(run_call())

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        async def handle(checked: Any) -> Any:
            return _raise_if_error(await handler(checked))

        read = partial(_read_turn, request.state)
        async with self._inside_tool(AsyncWaiter, self._thread_run(), read):
            if request.tool_call["name"] in self._unguarded:
                return await handler(request)
            return await self._run_call(AsyncWaiter, request, handle)

    def _check_model_call(self, request: Any) -> None:
        # The next step is counted too. If `after_model` were the one to stop the graph, the last
        # turn's calls would have no results, and providers refuse such a conversation.
        _limit_steps(request.state, ahead=1)
        declared = [tool for tool in request.tools if isinstance(tool, dict)]
        for tool in request.tools:
            if not isinstance(tool, dict):
                self._schemas[tool.name] = partial(_schema_of, tool)
        self._refuse_unnamed(
            (name for tool in declared for name in _built_in_names(tool)),
            "They are built into the model's provider, and their calls do not reach the guard. "
            "Use a tool of your own, or list them in `unguarded`",
        )

    async def _register_turn(self, waiter_type: WaiterType, state: Any) -> None:
        client = self._thread_client(waiter_type)
        turn = _last_turn(state)
        if turn.tool_calls:
            _limit_steps(state)
        await self._report(waiter_type, self._thread_run(), partial(_read_turn, state))
        guarded = [call for call in turn.tool_calls if call["name"] not in self._unguarded]
        calls = [self._to_call(tool_call, turn) for tool_call in guarded]
        entries = await client.submit(calls)
        # A tool with a `wait` blocks until a person answers, so the graph need not pause for it.
        if all(call.tool.wait for call in calls):
            return

        async def first_list() -> list[_Shown]:
            return _pending(entries, {})

        async def next_list(shown: list[_Shown], resumed: Any) -> list[_Shown]:
            refusals = await self._record_decisions(client, shown, resumed)
            return _pending(await client.submit(calls), refusals)

        # On a resume, LangGraph runs this node again from its start, and replays every earlier
        # resume value. So each list is made in a task, whose result is checkpointed. Otherwise a
        # decision could land on the wrong call, since the list shrinks when somebody answers
        # elsewhere. And an approval that was refused would be recorded again, in the name of
        # whoever resumes the graph next.
        shown = await _checkpointed(waiter_type, first_list)
        while shown:
            resumed = interrupt(_question(shown))
            shown = await _checkpointed(waiter_type, partial(next_list, shown, resumed))

    async def _record_decisions(
        self, client: RunClient, shown: list[_Shown], resumed: Any
    ) -> dict[str, str | None]:
        """Records the decisions that resumed the graph. Returns why any was refused, by action."""
        decisions = resumed.get("decisions", []) if isinstance(resumed, dict) else []
        # Ignore a malformed resume value, so that the graph pauses again. LangGraph stores the
        # value and replays it on every later resume, so an exception here would recur forever.
        if not isinstance(decisions, list) or len(decisions) != len(shown):
            return {}
        refusals = {}
        for fields, decision in zip(shown, decisions, strict=True):
            entry = from_message(Entry, fields)
            answer = partial(self._record_answer, client, entry)
            match decision:
                case {"type": "approve"}:
                    refusals[entry.id] = await answer(approves=True)
                case {"type": "reject"}:
                    await answer(approves=False, reason=str(decision.get("message", "")))
                case {"type": "edit", "edited_action": {"args": dict(args), **edited}}:
                    # An edit may change only the arguments. Naming another tool rejects the call.
                    is_same_tool = edited.get("name", entry.tool) == entry.tool
                    refusals[entry.id] = await answer(approves=is_same_tool, edit=args)
        return refusals

    async def _run_call(
        self, waiter_type: WaiterType, request: Any, handle: Callable[[Any], Any]
    ) -> Any:
        tool_call = request.tool_call
        client = self._thread_client(waiter_type)
        call = self._to_call(tool_call, _last_turn(request.state))

        def run_tool(action: Action) -> Any:
            return handle(request.override(tool_call={**tool_call, "args": action.args}))

        def message(content: Any, status: str) -> ToolMessage:
            return ToolMessage(
                content, tool_call_id=tool_call["id"], name=tool_call["name"], status=status
            )

        schema = request.tool and _schema_of(request.tool)
        if schema and (refusal := await self._schema_refusal(client, call, schema)):
            return message(refusal, "error")
        # A graph can be resumed at this node. If the run cannot be opened here, this raises and the
        # checkpoint stays, whereas a refusal would send the model on without the call.
        await client.submit([call])
        while True:
            try:
                success = await client.call(call, run_tool)
            except (Waiting, OutcomeUnknown) as stopped:
                # This pause asks for no decision. Any resume value makes the call try again.
                interrupt(
                    {"action_requests": [], "waiting": stopped.action, "reason": str(stopped)}
                )
                continue
            except Stopped as stopped:
                return message(str(stopped), "error")
            except _Failed as failed:
                return failed.args[0]
            result = success.result
            if success.replayed:
                content = result if isinstance(result, list) else str(result)
                return message(with_edit_notice(success, content), "success")
            if isinstance(result, ToolMessage):
                result.content = with_edit_notice(success, result.content)
            return result

    def _thread_client(self, waiter_type: WaiterType) -> RunClient:
        return self._thread_run()._client(waiter_type)

    def _thread_run(self) -> Run:
        return self._run(get_config().get("configurable", {}).get("thread_id"))

    def _to_call(self, tool_call: Any, turn: AIMessage) -> Call:
        call = self._call(tool_call["name"], tool_call["args"], tool_call["id"], turn.id)
        call.content_of = lambda result: getattr(result, "content", result)
        call.with_content = _with_content
        call.pause_errors = (GraphBubbleUp,)
        return call


async def _checkpointed(
    waiter_type: WaiterType, make: Callable[[], Coroutine[Any, Any, list[_Shown]]]
) -> Any:
    """Runs `make` as a task, so that a resumed graph gets its result without running it again.

    Keep the task's name: users see it in their streams, and saved checkpoints depend on it.
    """

    def make_sync() -> list[_Shown]:
        return run_sync(make())

    async def make_async() -> list[_Shown]:
        return await make()

    as_task: Any = task(name="_shown")
    if waiter_type is SyncWaiter:
        return as_task(make_sync)().result()
    return await as_task(make_async)()


def _pending(entries: list[Entry | None], refusals: dict[str, str | None]) -> list[_Shown]:
    pending = (entry for entry in entries if entry and entry.state == "pending")
    return [{**asdict(entry), "refused": refusals.get(entry.id)} for entry in pending]


def _question(shown: list[_Shown]) -> dict[str, Any]:
    """Returns the value of the interrupt that asks about these calls."""
    requests = []
    for call in shown:
        request = {"id": call["id"], "name": call["tool"], "args": call["args"]}
        request["description"] = call["reason"]
        if origins := call.get("origins"):
            request["origins"] = list(origins)
        if why := call.get("refused"):
            request |= {"refused": why, "description": f"{why} {call['reason']}"}
        requests.append(request)
    configs = [{"action_name": call["tool"], "allowed_decisions": _DECISIONS} for call in shown]
    return {"action_requests": requests, "review_configs": configs, "how": _HOW}


def _schema_of(tool: Any) -> Any:
    return convert_to_openai_tool(tool)["function"].get("parameters")


def _built_in_names(tool: dict[str, Any]) -> list[str]:
    """Returns the names of the provider's own tools in a tool that is given as a dict.

    OpenAI and Anthropic write these with a `type`, and Google with the tool's name as the key. The
    schema of an ordinary function has none: the agent runs its calls, and the guard checks them.
    """
    if "type" in tool:
        # A tool search only finds tools of the agent's own.
        is_checked = tool["type"] in ("function", "custom", "object")
        is_checked = is_checked or str(tool["type"]).startswith("tool_search")
        return [] if is_checked else [tool.get("name", tool["type"])]
    is_function = tool.keys() & {"name", "title", "toolSpec", "function_declarations", "cachePoint"}
    return [] if is_function else list(tool)


def _limit_steps(state: Any, ahead: int = 0) -> None:
    """Raises if this step, or the one that is `ahead` of it, is past the default limit.

    It counts the graph's steps and not the messages, which other middleware may trim or summarise.
    """
    config = get_config()
    limit = config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
    has_call_limit = isinstance(state, dict) and "thread_model_call_count" in state
    if limit not in _UNSET_RECURSION_LIMITS or has_call_limit:
        return
    # LangGraph's public way to the steps that are left is a key in the state, which is the user's.
    left = RemainingStepsManager.get(config["configurable"][CONFIG_KEY_SCRATCHPAD])
    # The guard's own `before_agent` takes one step, which does not count.
    if limit - left + ahead - 1 > _MAX_GRAPH_STEPS:
        raise GraphRecursionError(
            f"The agent has not finished after {_MAX_GRAPH_STEPS} steps of its graph, the "
            "guard's default limit. To allow more, set `recursion_limit` in the config."
        )


def _messages(state: Any) -> Any:
    """Returns the messages in a graph's state, which is a dict, an object or a plain list."""
    return state["messages"] if isinstance(state, dict) else getattr(state, "messages", state)


def _last_turn(state: Any) -> AIMessage:
    """Returns the model's last message."""
    turns = (message for message in reversed(_messages(state)) if isinstance(message, AIMessage))
    return next(turns, AIMessage(""))


def _read_input(state: Any) -> Conversation:
    """Reads the messages with which an invocation begins."""
    messages, found = _messages(state), _read_history(state, owns_summaries=False)
    for message in filter(_is_from_person, messages):
        for block in message.content_blocks:
            if block["type"] != "text":
                found.add_outside_text(block)
    # The input of a nested graph comes from another node, and so perhaps from a model.
    if NS_SEP in get_config().get("configurable", {}).get("checkpoint_ns", ""):
        return found
    # Tools and middleware can add human messages too. So after the first turn, only the last is new.
    is_first = all(isinstance(message, HumanMessage | SystemMessage) for message in messages)
    for message in filter(_is_from_person, messages if is_first else messages[-1:]):
        found.words += _texts(message)
    return found


def _read_turn(state: Any) -> Conversation:
    """Reads the messages after a turn of the model."""
    turn, found = _last_turn(state), _read_history(state, owns_summaries=True)
    for call in [*turn.tool_calls, *turn.invalid_tool_calls]:
        found.add_call(call["name"], call["id"])
    found.answers = _texts(turn)
    return found


def _read_history(state: Any, *, owns_summaries: bool) -> Conversation:
    found = Conversation()
    tools: dict[str | None, str | None] = {}
    for message in _messages(state):
        if isinstance(message, AIMessage):
            calls = [*message.tool_calls, *message.invalid_tool_calls]
            tools |= {call["id"]: call["name"] for call in calls}
            for block in message.content_blocks:
                if block["type"] == "server_tool_result":
                    found.add_outside_text(block)
        elif isinstance(message, ToolMessage):
            tool = tools.get(message.tool_call_id, message.name)
            found.add_result(tool, message.tool_call_id, message.content)
        elif isinstance(message, HumanMessage) and "lc_source" in message.additional_kwargs:
            found.add_summary(message.content, is_own=owns_summaries)
    return found


def _is_from_person(message: Any) -> bool:
    """Middleware marks what it adds with `lc_source`, and agents sign their reports with a `name`."""
    is_human = isinstance(message, HumanMessage)
    return is_human and not message.name and "lc_source" not in message.additional_kwargs


def _texts(message: Any) -> list[str]:
    return [block["text"] for block in message.content_blocks if block["type"] == "text"]


def _with_content(result: Any, content: Any) -> Any:
    if not hasattr(result, "content"):
        return content
    message = copy.copy(result)
    message.content = content
    return message


def _raise_if_error(result: Any) -> Any:
    if isinstance(result, ToolMessage) and result.status == "error":
        raise _Failed(result)
    return result
