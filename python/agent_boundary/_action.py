"""The running call, as its own tool sees it."""

from contextvars import ContextVar
from typing import Any

from ._engine import Connection, Message
from ._errors import BoundaryError, Cancelled, Refused, unwrap
from ._server import Server
from ._waiter import AsyncWaiter, SyncWaiter, Waiter, run_sync

running_action: ContextVar["Action"] = ContextVar("action")


class Action:
    """A call that the engine has allowed to start. Its tool gets it from `current_action()`."""

    def __init__(self, connection: Connection | Server, request: int, go: Message) -> None:
        self.id: str = go["action"]
        self.key: str = go["key"]
        """The idempotency key, to pass on to the service that the tool calls. It stays the same
        when the action is tried again."""
        self.args: dict[str, Any] = go["args"]
        """The arguments that the rules checked: paths are resolved, and an approver's edit is
        applied."""
        self._has_result_rules: bool = go.get("result_rules", False)
        self._is_result_read: bool = go.get("reads_result", False)
        self._attempt: str | None = go.get("attempt")
        self._connection = connection
        self._request_id = request
        self._has_token = False

    def commit(self) -> None:
        """Takes the commit token, which is the engine's permission for the effect to begin.

        A fenced tool must have no effect before this returns. If the call has been cancelled or
        has timed out, this raises a `Stopped`.
        """
        run_sync(self._commit(SyncWaiter()))

    async def acommit(self) -> None:
        """Does what `commit` does, without blocking the event loop."""
        await self._commit(AsyncWaiter())

    async def _commit(self, waiter: Waiter) -> None:
        self._connection.send({"op": "commit", "of": self._request_id}, waiter.put)
        try:
            unwrap(await waiter.get())
            self._has_token = True
        except Refused as ended:
            raise Cancelled(f"Not run: {ended}.", self.id) from None


def current_action() -> Action:
    """Returns the action of the guarded tool that is running. Raises `BoundaryError` elsewhere.

    A thread that the tool starts cannot call this, so pass the action to that thread.

    With this `harness.toml`, the tool below sends its idempotency key along with the mail:

        version = 1
        tools.send_mail.decision = "allow"

    >>> from agent_boundary import Boundary, Tool, current_action
    >>> boundary = Boundary()
    >>> outbox = {}
    >>> @boundary.guard(Tool(fenced=True))
    ... def send_mail(to: str) -> str:
    ...     action = current_action()
    ...     action.commit()  # Up to here, a cancel or a timeout stops the call.
    ...     outbox[action.key] = to
    ...     return action.id
    >>> entry = boundary.find(send_mail("ada@example.com"))
    >>> entry.state, outbox[entry.key]
    ('succeeded', 'ada@example.com')
    """
    if action := running_action.get(None):
        return action
    raise BoundaryError("this is not a guarded tool; hand the action to a thread that you start")
