"""A tool call, and its form in the engine's protocol (see docs/serve.md)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ._engine import Message
from ._errors import Denied, Malformed
from ._tool import Tool
from ._values import encode


@dataclass
class Call:
    name: str
    args: dict[str, Any] | str
    """A string is the JSON text that a model wrote, which need not be valid."""
    tool: Tool
    step: str | None = None
    """A name for the call's place in its run. Sent again under this name, it is the same action."""
    parent: int | None = None
    """The position of this call's parent among the calls that are submitted together."""
    may_repeat: bool = False
    """Exempts the call from the check for loops."""
    content_of: Callable[[Any], Any] = lambda result: result
    """Returns the part of the tool's result that the model reads. The journal stores that part."""
    with_content: Callable[[Any, Any], Any] = lambda _result, content: content
    """Puts that part back into the result, after the engine has masked or cut it."""
    pause_errors: tuple[type[Exception], ...] = ()
    """The exceptions by which a framework pauses a tool. They are not recorded as failures."""
    schema: Any = None
    """The JSON Schema against which the approver's page checks an edit of the arguments."""
    _cached_spec: Message = field(default_factory=dict)

    def spec(self, cwd: str | None) -> Message:
        """Returns the protocol's `call` object, or raises `Denied` if it cannot be built.

        It is built once, so that sending it again does not run the tool's `key` and `facts` again.
        """
        if self._cached_spec:
            return self._cached_spec
        try:
            args = encode(self.args)
        except (TypeError, ValueError, RecursionError) as error:
            raise Malformed(f"Not run: its arguments cannot be read: {error}.") from error
        spec = {"name": self.name, "args": args, "cwd": cwd, "fenced": self.tool.fenced}
        if self.tool.timeout is not None:
            spec["timeout_ms"] = math.ceil(self.tool.timeout * 1000)
        try:
            if self.tool.key:
                # Unlike `str(key)`, this raises for a key that is not a string, such as `None`.
                spec["key"] = str.__str__(self.tool.key(args))
            if self.tool.facts:
                spec["facts"] = encode(dict(self.tool.facts(args)))
        except Exception as error:
            raise Denied(f"Not run: its key or its facts failed: {error!r}.") from error
        self._cached_spec = {
            **spec,
            "step": self.step,
            "parent": self.parent,
            "may_repeat": self.may_repeat,
            "schema": self.schema,
        }
        return self._cached_spec
