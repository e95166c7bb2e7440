"""What a model is shown besides the results of guarded calls, and which of it the person wrote."""

import contextlib
import hashlib
import json
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ._engine import Message

MAX_TEXT_LENGTH = 256 << 10
"""The engine keeps no more than this of one text."""

_QUOTE_LENGTHS = range(8, 201)
"""A text is recognised by its start. A very short one would turn up in a prompt by chance."""

Family = tuple[str, str]
"""A top-level run: its tenant and its name."""

_not_the_users: deque[tuple[Family, str]] = deque(maxlen=4096)
"""The latest texts that a model wrote or that were called untrusted: their run, and their start."""

_busy_runs: list[Family] = []
"""The top-level run of each tool that a guard is running, in any thread."""


@dataclass
class Conversation:
    """What a wrapper has found in its framework's messages."""

    words: list[str] = field(default_factory=list)
    """The texts of the new prompt."""
    answers: list[str] = field(default_factory=list)
    """The texts that the model has just written."""
    own: list[str] = field(default_factory=list)
    """The ids of the parts that arise in this run."""
    shown: list[tuple[str, str | None, Any]] = field(default_factory=list)
    """The id, the tool and the content of each part that labels the run, unless it arose there."""

    def add_call(self, tool: str | None, call_id: str | None) -> None:
        """Adds a call that the model makes in this run, so that its result is no surprise later."""
        self.own.append(_id_of([tool, call_id]))

    def add_result(self, tool: str | None, call_id: str | None, content: Any) -> None:
        self.shown.append((_id_of([tool, call_id]), tool, content))

    def add_outside_text(self, content: Any) -> None:
        """Adds an attachment, or what a tool of the model's provider has found."""
        self.shown.append((_id_of(content), None, content))

    def add_summary(self, content: Any, *, is_own: bool) -> None:
        """Adds a summary of earlier messages. One from another run may repeat what that run read."""
        if is_own:
            self.own.append(_id_of(content))
        else:
            self.add_outside_text(content)


def part_message(part_id: str, tool: str | None, content: Any) -> Message:
    """Returns an element of `shown` in a `history` request. Its text only serves to find origins."""
    text = content if isinstance(content, str) else repr(content)
    return {"id": part_id, "tool": tool and sendable(tool), "text": sendable(text[: 64 << 10])}


def sendable(text: str) -> str:
    """Replaces any lone surrogate, which the engine could not read as JSON."""
    return text.encode(errors="replace").decode()


def disown(run: Family, text: str) -> None:
    """Notes a text that is not the person's, in case the program passes it on in a prompt."""
    start = text.strip()[: _QUOTE_LENGTHS[-1]]
    if len(start) in _QUOTE_LENGTHS:
        _not_the_users.append((run, start))


def quotes_disowned_text(run: Family, prompt: str) -> bool:
    return any(family == run and start in prompt for family, start in _not_the_users.copy())


@contextlib.contextmanager
def busy(run: Family) -> Iterator[None]:
    """Marks a run as running a tool. A prompt that arrives meanwhile may be a sub-agent's task."""
    _busy_runs.append(run)
    try:
        yield
    finally:
        _busy_runs.remove(run)


def is_busy(run: Family) -> bool:
    return run in _busy_runs


def _id_of(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, default=repr).encode()).hexdigest()[:32]
