"""Guards the tool calls of a PydanticAI agent. See `Guard`."""

from functools import cached_property, partial
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, CallToolsNode, ToolApproved, ToolDenied
from pydantic_ai._run_context import get_current_run_context
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    BaseToolReturnPart,
    CachePoint,
    CompactionPart,
    ModelResponse,
    NativeToolReturnPart,
    RetryPromptPart,
    SystemPromptPart,
    TextContent,
    TextPart,
    UserPromptPart,
)

from ._action import Action
from ._call import Call
from ._client import RunClient
from ._conversation import Conversation
from ._errors import OutcomeUnknown, Stopped, Waiting
from ._values import encode
from ._waiter import AsyncWaiter
from ._wrapping import Wrapper, with_edit_notice

__all__ = ["Guard"]

_LOCAL_TOOL_KINDS = ("function", "unapproved")
"""The kinds of tool that the agent runs itself, unlike an output tool or an external one."""

_CHECKED_NATIVE_KINDS = ("computer", "memory", "tool_search")
"""The native tools that only describe or find tools of the agent's own, whose calls are checked."""


class Guard(Wrapper, AbstractCapability[Any]):
    """A capability that sends each tool call of an agent through a boundary.

    If a call needs a person, the agent returns `DeferredToolRequests`. Run it again with the
    answers as `DeferredToolResults`. Each conversation is a run, unless the agent runs inside
    `with boundary.run(NAME):`.

    In this example, `model` is a model that calls `refund(cents=2500)` and then repeats the tool's
    result. The `harness.toml` is:

        version = 1
        tools.refund.decision = "ask"

    >>> from pydantic_ai import Agent, DeferredToolRequests
    >>> from agent_boundary import Boundary
    >>> from agent_boundary.pydantic_ai import Guard
    >>> def refund(cents: int) -> str:
    ...     return f"refunded {cents}"
    >>> agent = Agent(
    ...     model,
    ...     tools=[refund],
    ...     capabilities=[Guard(Boundary())],
    ...     output_type=[str, DeferredToolRequests],
    ... )
    >>> paused = agent.run_sync("Refund my order.")
    >>> [request] = paused.output.approvals
    >>> answers = paused.output.build_results(approvals={request.tool_call_id: True})
    >>> agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=answers).output
    'refunded 2500'
    """

    @cached_property
    def _refusals(self) -> dict[str | None, str]:
        """For each action whose approval was just refused, why. Its next request reports that."""
        return {}

    async def for_run(self, ctx: Any) -> "Guard":
        """Reports the new prompt as the person's words, and any history from another run."""
        # This hook comes before the agent has a context of its own, so any context is an outer agent's.
        is_nested = get_current_run_context() is not None
        read = partial(_read_input, ctx, is_nested)
        await self._report(AsyncWaiter, self._run(ctx.conversation_id), read)
        return self

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        """Reports a turn here as well, because a streamed last turn reaches no `CallToolsNode`."""
        read = partial(_read_turn, ctx, response)
        await self._report(AsyncWaiter, self._run(ctx.conversation_id), read)
        return response

    async def wrap_output_process(
        self, ctx: Any, *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """Treats an agent that an output function hands off to as a sub-agent."""
        if not output_context.has_function:
            return await handler(output)
        async with self._inside_tool(AsyncWaiter, self._run(ctx.conversation_id)):
            return await handler(output)

    async def prepare_model_request(self, ctx: Any, request_context: Any) -> Any:
        """Refuses to offer the model a tool that its provider would run."""
        parameters = request_context.model_request_parameters
        if parameters.native_tools:
            # If this model lacks a native tool, PydanticAI may use a local one, which is checked.
            settings = request_context.model_settings
            _, sent = request_context.model.prepare_request(settings, parameters)
            self._refuse_unnamed(
                (tool.kind for tool in sent.native_tools if tool.kind not in _CHECKED_NATIVE_KINDS),
                "The model's provider runs them. Use a local tool, or list them in `unguarded`",
            )
        return request_context

    async def before_output_process(self, ctx: Any, *, output_context: Any, output: Any) -> Any:
        """Refuses an output function that the model calls like a tool, unless it is decorated."""
        # A function without a schema only gets the text of the model's final answer.
        takes_arguments = output_context.tool_call or output_context.object_def
        if output_context.has_function and takes_arguments:
            # PydanticAI does not say which function of a union it will run.
            name = output_context.function_name or "output"
            self._refuse_unnamed(
                {name} - self._boundary._decorated,
                "Decorate an output function with `@boundary.guard()`, or list it in `unguarded`",
            )
        return output

    async def before_node_run(self, ctx: Any, *, node: Any) -> Any:
        """Registers a turn's calls before any runs, and records the answers of a resume."""
        if not isinstance(node, CallToolsNode):
            return node
        read = partial(_read_turn, ctx, node.model_response)
        await self._report(AsyncWaiter, self._run(ctx.conversation_id), read)
        for name, tool in (ctx.tool_manager and ctx.tool_manager.tools or {}).items():
            self._schemas[name] = tool.tool_def.parameters_json_schema.copy
        answers = node.tool_call_results or {}
        client = self._conversation_client(ctx)
        parts = [part for part in node.model_response.tool_calls if self._is_guarded(ctx, part)]
        # On a resume, PydanticAI marks the calls that already have their result as "skip".
        parts = [part for part in parts if answers.get(part.tool_call_id) != "skip"]
        calls = [self._to_call(part, node.model_response) for part in parts]
        for part, entry in zip(parts, await client.submit(calls), strict=True):
            if not entry:
                continue
            answer = answers.get(part.tool_call_id)
            if isinstance(answer, ToolDenied):
                await self._record_answer(client, entry, approves=False, reason=answer.message)
            # If somebody has edited the call elsewhere, the request still shows the old arguments.
            # An approval then counts only if it brings arguments of its own.
            elif isinstance(answer, ToolApproved) and (answer.override_args or not entry.edited):
                edit = encode(answer.override_args)
                if why := await self._record_answer(client, entry, approves=True, edit=edit):
                    self._refusals[entry.id] = why
        return node

    async def on_tool_validate_error(
        self, ctx: Any, *, call: Any, error: Exception, **_: Any
    ) -> Any:
        """Cancels the action of a call whose arguments PydanticAI has refused."""
        client = self._conversation_client(ctx)
        original = self._original_call(ctx, call)
        await self._cancel_invalid(client, [original] if original else [])
        raise error

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, args: Any, handler: Any, **_: Any
    ) -> Any:
        """Runs one tool call if the engine allows it. The model gets a refusal as the result."""
        async with self._inside_tool(AsyncWaiter, self._run(ctx.conversation_id)):
            if call.tool_name in self._unguarded:
                return await handler(args)
            return await self._run_call(ctx, call, args, handler)

    async def _run_call(self, ctx: Any, call: Any, args: Any, handler: Any) -> Any:
        # A call that another tool's code makes has no original in a turn of the model.
        original = self._original_call(ctx, call) or self._to_call(call, None)
        tool = ctx.tool_manager.tools[call.tool_name]
        client = self._conversation_client(ctx)

        schema = tool.tool_def.parameters_json_schema
        if refusal := await self._schema_refusal(client, original, schema):
            return refusal

        async def run_tool(action: Action) -> Any:
            if action.args == call.args_as_dict():
                return await handler(args)
            return await handler(tool.args_validator.validate_python(action.args))

        try:
            success = await client.call(original, run_tool)
        except (Waiting, OutcomeUnknown) as stopped:
            metadata: dict[str, Any] = {
                "action": stopped.action,
                "kind": type(stopped).__name__,
                "reason": stopped.reason,
            }
            if why := self._refusals.pop(stopped.action, None):
                metadata |= {"refused": why, "reason": f"{why} {stopped.reason}"}
            entry = await client.request("find", action=stopped.action) if stopped.action else {}
            if origins := entry.get("origins"):
                metadata["origins"] = origins
            raise ApprovalRequired(metadata) from stopped
        except Stopped as stopped:
            return str(stopped)
        return with_edit_notice(success, success.result)

    def _conversation_client(self, ctx: Any) -> RunClient:
        return self._client(AsyncWaiter, ctx.conversation_id)

    def _is_guarded(self, ctx: Any, part: Any) -> bool:
        if part.tool_name in self._unguarded:
            return False
        tools = ctx.tool_manager and ctx.tool_manager.tools
        # On a resume the tools are not listed yet. Each deferred call is then taken to be guarded.
        if not tools:
            return True
        return part.tool_name in tools and tools[part.tool_name].tool_def.kind in _LOCAL_TOOL_KINDS

    def _original_call(self, ctx: Any, call: Any) -> Call | None:
        """Finds `call` in the model's last turn. Returns `None` unless it is there and guarded.

        After an approver's edit, PydanticAI passes the edited call to the hooks. The journal knows
        the action by the call that the model made.
        """
        turns = [message for message in ctx.messages if isinstance(message, ModelResponse)]
        if not turns:
            return None
        for part in turns[-1].tool_calls:
            if part.tool_call_id == call.tool_call_id:
                return self._to_call(part, turns[-1]) if self._is_guarded(ctx, part) else None
        return None

    def _to_call(self, part: Any, turn: Any) -> Call:
        when = turn and turn.timestamp.timestamp()
        call = self._call(part.tool_name, part.args_as_dict(), part.tool_call_id, when)
        call.pause_errors = (ApprovalRequired, CallDeferred)
        return call


def _read_input(ctx: Any, is_nested: bool) -> Conversation:
    """Reads the prompt and the history with which an agent begins."""
    found = _read_history(ctx.messages, owns_summaries=False)
    prompts = [ctx.prompt] if ctx.prompt is not None else []
    for message in ctx.messages:
        for prompt in _prompts(message):
            _add_attachments(found, prompt)
    if not prompts and ctx.messages:
        # An adapter for a chat interface puts the new prompt at the end of the history.
        prompts = _prompts(ctx.messages[-1])
    for prompt in prompts:
        _add_attachments(found, prompt)
        # Text that has metadata or a structure is the program's, and not the person's.
        for item in [] if is_nested else _items(prompt):
            if isinstance(item, str):
                found.words.append(item)
            elif type(item) is TextContent and item.metadata is None:
                found.words.append(item.content)
    return found


def _read_turn(ctx: Any, turn: ModelResponse) -> Conversation:
    """Reads the messages after a turn of the model."""
    found = _read_history([*ctx.messages, turn], owns_summaries=True)
    for call in turn.tool_calls:
        found.add_call(call.tool_name, call.tool_call_id)
    found.answers = [part.content for part in turn.parts if isinstance(part, TextPart)]
    return found


def _read_history(messages: list[Any], *, owns_summaries: bool) -> Conversation:
    found = Conversation()
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, NativeToolReturnPart):
            if part.tool_name not in _CHECKED_NATIVE_KINDS:
                found.add_result(part.tool_name, part.tool_call_id, part.content)
        elif isinstance(part, BaseToolReturnPart | RetryPromptPart) and part.tool_name:
            found.add_result(part.tool_name, part.tool_call_id, part.content)
        elif isinstance(part, CompactionPart):
            found.add_summary([part.id, part.content], is_own=owns_summaries)
    return found


def _prompts(message: Any) -> list[Any]:
    """Returns a request's prompts, unless it has results too. A tool can add a prompt to those."""
    if not all(isinstance(part, UserPromptPart | SystemPromptPart) for part in message.parts):
        return []
    return [part.content for part in message.parts if isinstance(part, UserPromptPart)]


def _items(prompt: Any) -> Any:
    return [prompt] if isinstance(prompt, str) else prompt


def _add_attachments(found: Conversation, prompt: Any) -> None:
    for item in _items(prompt):
        if not isinstance(item, str | TextContent | CachePoint):
            found.add_outside_text(item)
