"""What the wrappers for frameworks share."""

import contextlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from ._boundary import Boundary, answer
from ._call import Call, Channel, Done
from ._errors import BoundaryError, Refused
from ._records import Entry
from ._tool import Tool
from ._ways import Way


class Wrapper:
    def __init__(
        self,
        boundary: Boundary,
        *,
        tools: Mapping[str, Tool] | None = None,
        unguarded: Collection[str] = (),
        approver: str | None = None,
        approver_roles: Collection[str] = (),
    ) -> None:
        """`tools` says how they behave, by name. `unguarded` names those that only run a
        sub-agent, which has its own guard. Answers that arrive the framework's way are the
        `approver`'s, by default the system's user."""
        self._boundary, self._described = boundary, dict(tools or {})
        self._unguarded, self._approver = set(unguarded), (approver, approver_roles)

    def _channel(self, way: Way, conversation: object) -> Channel:
        run = self._boundary._entered()
        if not run and not conversation:
            raise BoundaryError("name the run, as in `with boundary.run('ticket-7'):`")
        return (run or self._boundary.run(str(conversation)))._channel(way)

    def _call(self, name: str, args: dict[str, Any] | str, *place: object) -> Call:
        """`place` tells this call from an equal one. A provider's id alone may be used again."""
        step = json.dumps([name, args, *map(str, place)], sort_keys=True, default=repr)
        return Call(name, args, self._described.get(name, Tool()), step)

    async def _answer(
        self, channel: Channel, entry: Entry, is_yes: bool, args: Any = None, reason: str = ""
    ) -> None:
        """An answer that is refused changes nothing, so the call pauses again or says why not."""
        request = answer(entry, *self._approver, reason)
        with contextlib.suppress(Refused):
            if not is_yes:
                await channel.ask("reject", **request)
            elif entry.state == "pending":
                await channel.ask("approve", **request, args=args)


def noted(done: Done, content: Any) -> Any:
    """A tool's output, which starts by saying so if a person edited the call."""
    if not done.notice:
        return content
    return [done.notice, *content] if isinstance(content, list) else f"{done.notice}\n{content}"
