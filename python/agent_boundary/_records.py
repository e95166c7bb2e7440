"""What the journal and a lookup say."""

from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """An action as it was read. An answer to this covers exactly what it shows."""

    id: str
    state: str
    run: str
    tool: str
    args: dict[str, Any]
    reason: str
    key: str
    """What its tool gets as an idempotency key."""
    edited: bool
    revision: str


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """One event of the journal's hash chain."""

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


@dataclass(frozen=True)
class Finding:
    """What became of an effect. `absent` means that it did not happen *and no longer can*."""

    kind: Literal["committed", "absent", "conflicting", "unavailable"]
    result: Any = None
    """For `committed`: what the call then returns."""
    _: KW_ONLY
    reason: str = ""


def record(kind: type[T], sent: dict[str, Any]) -> T:
    return kind(**{field.name: sent[field.name] for field in fields(kind)})  # type: ignore[arg-type]
