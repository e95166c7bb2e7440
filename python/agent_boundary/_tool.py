"""What the policy cannot know about a tool, since it lies in its code."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._records import Entry, Finding

_LOST = re.compile("Timeout|Connection|Disconnected|BrokenPipe|ReadError|WriteError|RemoteProtocol")


def looks_lost(error: BaseException) -> bool:
    """Goes by names, since the HTTP libraries share no base class for a reply that never came."""
    causes, seen = [error], set()
    while causes:
        if not isinstance(own := causes.pop(), BaseException) or id(own) in seen:
            continue
        seen.add(id(own))
        if isinstance(own, ConnectionRefusedError):
            continue
        # urllib keeps its cause in `reason`, and a task group in `exceptions`.
        group = getattr(own, "exceptions", ())
        causes += [own.__cause__, own.__context__, getattr(own, "reason", None)]  # type: ignore[list-item]
        causes += group if isinstance(group, tuple) else ()
        if any(_LOST.search(kind.__name__) for kind in type(own).__mro__):
            return True
    return False


@dataclass(frozen=True, kw_only=True)
class Tool:
    """How a tool behaves. Each callable gets the call's arguments as JSON values, if not said."""

    fenced: bool = False
    """It has no effect before `current_action().commit()`, so until then it can be stopped."""
    timeout: float | None = None
    """Seconds from its start."""
    wait: float = 0
    """Seconds that a call waits for a person before it raises `Pending` or `Held`."""
    key: Callable[[dict[str, Any]], str] | None = None
    """Its business key: one effect per value, across runs and machines."""
    facts: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    """What the host knows about the call, for the rules."""
    ambiguous: Callable[[BaseException], bool] = looks_lost
    """Whether an error leaves the effect in doubt. By default, timeouts and lost connections."""
    lookup: Callable[[Entry], Finding | Awaitable[Finding]] | None = None
    """Asks the receiver what became of an unknown action."""
    lookup_timeout: float = 10

    def __post_init__(self) -> None:
        spans = [self.wait, self.lookup_timeout, 1 if self.timeout is None else self.timeout]
        if not all(0 <= seconds <= 4_000_000 for seconds in spans):
            raise ValueError("a time must be between 0 and 4,000,000 seconds")
