"""Lets one piece of code serve both sync and async callers.

The exchange with the engine is written once, as coroutines that do all their waiting through a
waiter. Each request gets a waiter of its own, which collects the replies to that request.
`AsyncWaiter` waits on the event loop. `SyncWaiter` blocks the thread instead, so a coroutine that
uses it never suspends, and `run_sync` can run that coroutine without an event loop.
"""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from ._engine import Connection, Engine, Message
from ._server import Server

T = TypeVar("T")


class Interrupted(BaseException):
    """The engine ended a call, as on a cancel or a timeout, while its async tool was running."""


class SyncWaiter:
    """Waits by blocking the thread. Its methods are `async` only to match `AsyncWaiter`."""

    def __init__(self) -> None:
        self._inbox: SimpleQueue[Message] = SimpleQueue()

    def put(self, reply: Message) -> None:
        self._inbox.put(reply)

    async def get(self) -> Message:
        return self._inbox.get()

    async def connect(self, engine: Engine | Server) -> Connection | Server:
        return engine.connection()

    async def run_tool(self, tool: Callable[[], Any]) -> Any:
        result = tool()
        if inspect.iscoroutine(result) or inspect.isgenerator(result):
            result.close()
            raise TypeError("its work would run later, unguarded; guard an `async def` itself")
        return result

    async def run_with_timeout(self, seconds: float, function: Callable[[], T]) -> T:
        return _on_a_thread(function).result(seconds)


class AsyncWaiter:
    """Waits on the running event loop. `put` may be called from any thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[Message] = asyncio.Queue()

    def put(self, reply: Message) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, reply)

    async def get(self) -> Message:
        return await self._inbox.get()

    async def connect(self, engine: Engine | Server) -> Connection | Server:
        if running := engine.running():
            return running
        return await asyncio.to_thread(lambda: engine.connection())

    async def run_tool(self, tool: Callable[[], Any]) -> Any:
        """Awaits the tool. Cancels it and raises `Interrupted` if the engine ends the call."""
        tool_task = asyncio.ensure_future(tool())
        last_reply = asyncio.ensure_future(self.get())
        try:
            await asyncio.wait([tool_task, last_reply], return_when=asyncio.FIRST_COMPLETED)
            if last_reply.done():
                # Put the reply back, because the caller reads it next.
                self._inbox.put_nowait(last_reply.result())
                # Only the engine's decision stops a tool. If the engine has died, the reply is an
                # error, and the tool runs on so that its result can still be recorded.
                if "ok" in last_reply.result() and not tool_task.done():
                    raise Interrupted
            return await tool_task
        finally:
            last_reply.cancel()
            tool_task.cancel()
            # Reading the exception keeps asyncio from logging that it was never retrieved.
            tool_task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def run_with_timeout(self, seconds: float, function: Callable[[], T]) -> T:
        """Runs a sync or an async function. It is called on a thread, in case it blocks."""

        async def call() -> Any:
            result = await asyncio.wrap_future(_on_a_thread(function))
            return await result if inspect.isawaitable(result) else result

        return await asyncio.wait_for(call(), seconds)  # type: ignore[no-any-return]


Waiter = SyncWaiter | AsyncWaiter
WaiterType = type[SyncWaiter] | type[AsyncWaiter]


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine to its end in this thread. It must wait only through a `SyncWaiter`."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("a blocking call was suspended")


def _on_a_thread(work: Callable[[], T]) -> "Future[T]":
    """Starts `work` on a daemon thread, so that the process can exit even if `work` hangs."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future
