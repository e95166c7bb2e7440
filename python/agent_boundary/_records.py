"""Plain data: the journal's actions and receipts, and the finding of a lookup."""

from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """A value that no trusted source has, and the untrusted text in which it first appeared.

    A model or a stranger wrote all of this. Show it to the person as plain text, and never to the
    model.
    """

    argument: str
    value: str
    action: str | None
    """The id of the action whose result had the value."""
    tool: str | None
    """That action's tool. `None` if the text came from outside any tool, or if none has the value."""
    call: str | None
    """That action's call in a few words, such as `read_file bill.txt`."""
    excerpt: str | None
    """The value with the words around it. `None` if no text that the run has kept has it."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A snapshot of an action, which is the journal's record of one call.

    Approving an entry approves exactly what it shows. If the action has changed since the entry was
    read, the approval is refused.
    """

    id: str
    state: str
    run: str
    tool: str
    args: dict[str, Any]
    reason: str
    key: str
    """The idempotency key, which the tool gets as `Action.key`."""
    edited: bool
    """True if `args` are an approver's edit, and not the arguments that were requested."""
    revision: str
    """Changes whenever an answer to the action would mean something else."""
    origins: tuple[Origin, ...] = ()
    """If the action waits because of `from` or `links_from`, where its values came from."""
    tenant: str = ""
    """The tenant of the action's run. It is empty if the run names none."""


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """One entry of the journal's audit log: who asked for, decided or did what, and when."""

    seq: int
    at: int
    """Milliseconds since 1970."""
    event: str
    run: str
    action: str | None
    tool: str | None
    actor: str | None
    rule: str | None
    reason: str
    args: Any
    observed: str | None = None
    """For the event `observed`: `ask` or `deny`, which is what the rule would have done."""
    tenant: str = ""
    """The run's tenant. It is empty if the run names none."""


@dataclass(frozen=True)
class Finding:
    """What a lookup or a person found out about a call whose outcome is unknown.

    - `committed`: the effect happened.
    - `absent`: the effect did not happen *and no longer can*, so the call may run again.
    - `conflicting`: the evidence does not fit the call. The outcome stays unknown.
    - `unavailable`: nothing could be found out. The outcome stays unknown.
    """

    kind: Literal["committed", "absent", "conflicting", "unavailable"]
    result: Any = None
    """For `committed`, the value that the call returns when it is made again."""
    _: KW_ONLY
    reason: str = ""


def from_message(kind: type[T], sent: dict[str, Any]) -> T:
    """Builds the dataclass `kind` from an object that the engine sent, ignoring any other keys."""
    if kind is Entry:
        # An entry in a checkpoint of an earlier release has no origins.
        origins = tuple(from_message(Origin, origin) for origin in sent.get("origins", ()))
        sent = {"tenant": "", **sent, "origins": origins}
    elif kind is Receipt:
        sent = {"observed": None, "tenant": "", **sent}
    return kind(**{field.name: sent[field.name] for field in fields(kind)})  # type: ignore[arg-type]
