"""Why a call has no result."""

from typing import Any


class BoundaryError(Exception):
    """Anything that this package raises."""


class Refused(BoundaryError):
    """An answer was not accepted, as when it came too late or from the requester."""


class Stopped(BoundaryError):
    """A call has no result of its tool. `str()` of it is for the model."""

    def __init__(
        self,
        text: str,
        action: str | None = None,
        *,
        rule: str | None = None,
        reason: str = "",
        stuck: bool = False,
    ) -> None:
        super().__init__(text)
        self.action = action
        """The id by which a person answers."""
        self.rule = rule
        self.reason = reason or text
        self.stuck = stuck
        """The same call has been refused so often that the loop should end."""


class Denied(Stopped):
    """A rule, a role, a limit or a read-only run forbids it."""


class Malformed(Denied):
    """Its arguments cannot be read."""


class Rejected(Stopped):
    """A person said no."""


class Waiting(Stopped):
    """It may yet run. Make the same call again later."""


class Pending(Waiting):
    """It waits for a person's approval."""


class Held(Waiting):
    """It waits for another call's approval, or for a pause to end."""


class Running(Waiting):
    """Another caller is running it."""


class OutcomeUnknown(Stopped):
    """It may have taken effect. It does not run again until that is settled."""


class Expired(Stopped):
    """Nobody answered it, or used its approval, in time."""


class Cancelled(Stopped):
    """It was cancelled before its effect began."""


class TimedOut(Stopped):
    """Its time ran out before its effect began."""


class Conflict(Stopped):
    """Its key belongs to a different call."""


class Errored(Stopped):
    """It ran and failed, and this is the recorded error."""


class AlreadyDone(Stopped):
    """It ran earlier, and its result could not be stored."""


class Unavailable(Stopped):
    """The engine, its policy or its journal cannot be used, so nothing ran."""


_KINDS: dict[str, type[Stopped]] = {
    "denied": Denied,
    "malformed": Malformed,
    "rejected": Rejected,
    "pending": Pending,
    "held": Held,
    "running": Running,
    "unknown": OutcomeUnknown,
    "unrecorded": OutcomeUnknown,
    "expired": Expired,
    "cancelled": Cancelled,
    "timed_out": TimedOut,
    "conflict": Conflict,
    "errored": Errored,
    "no_result": AlreadyDone,
    "unavailable": Unavailable,
}


def unwrap(reply: dict[str, Any]) -> Any:
    """The engine's answer, or what it stands for, raised."""
    if "error" in reply:
        kind, message = reply["error"]["kind"], reply["error"]["message"]
        if kind == "unavailable":
            raise Unavailable(f"Not run: {message}", reason=message)
        raise (BoundaryError if kind == "invalid" else Refused)(message)
    answer = reply["ok"]
    if isinstance(answer, dict) and (why := answer.get("stopped")):
        stopped = _KINDS.get(why["kind"], Stopped)
        raise stopped(
            why["text"], why["action"], rule=why["rule"], reason=why["reason"], stuck=why["stuck"]
        )
    return answer
