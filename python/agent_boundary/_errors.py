"""The package's exceptions, and which of the engine's replies raises which."""

from typing import Any


class BoundaryError(Exception):
    """The base class of this package's exceptions."""


class ObserveModeWarning(UserWarning):
    """The policy has `mode = "observe"`, so calls that it would ask about or deny do run."""


class Refused(BoundaryError):
    """A person's answer was not accepted. For example, it came too late or from the requester."""


class Stopped(BoundaryError):
    """A guarded call ended without a result. Show `str(error)` to the model: it explains why."""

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
        """The id of the call's action, if it has one. `Boundary.approve` and the like take it."""
        self.rule = rule
        self.reason = reason or text
        self.stuck = stuck
        """True if the same call has been refused so often that the agent's loop should end."""


class Denied(Stopped):
    """A rule, a role, a limit or a read-only run forbids the call."""


class Malformed(Denied):
    """The call's arguments cannot be read, or cannot be written exactly as JSON."""


class Rejected(Stopped):
    """A person rejected the call."""


class Waiting(Stopped):
    """The call has no result yet, but may get one. Make the same call again later."""


class Pending(Waiting):
    """The call waits for a person's approval."""


class Held(Waiting):
    """The call waits for another call's approval, or for a pause to end."""


class Running(Waiting):
    """Another caller is running the same action right now."""


class OutcomeUnknown(Stopped):
    """The call may have taken effect. It will not run again until its outcome is settled."""


class Expired(Stopped):
    """Nobody answered the call in time, or its approval was not used in time."""


class Cancelled(Stopped):
    """The call was cancelled before its effect began."""


class TimedOut(Stopped):
    """The call timed out before its effect began."""


class Conflict(Stopped):
    """The call's idempotency key already belongs to a different call."""


class Errored(Stopped):
    """The call ran earlier and failed. This exception carries the error that was recorded then.

    It also stands in for an exception of the present call whose text the policy has masked or cut.
    """


class AlreadyDone(Stopped):
    """The call succeeded earlier, but its result was not stored and so cannot be replayed.

    It is also raised for a result that the policy masks or cuts, if its type cannot hold the outcome.
    """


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


# The kinds of `error`. All but the first of each come only from a server.
UNAVAILABLE_KINDS = ("unavailable", "unauthenticated", "too_many")
INVALID_KINDS = ("invalid", "too_large")


def unwrap(reply: dict[str, Any]) -> Any:
    """Returns a reply's `ok` value. For an error or a stopped call, raises its exception."""
    if "error" in reply:
        kind, message = reply["error"]["kind"], reply["error"]["message"]
        if kind in UNAVAILABLE_KINDS:
            raise Unavailable(f"Not run: {message}", reason=message)
        raise (BoundaryError if kind in INVALID_KINDS else Refused)(message)
    answer = reply["ok"]
    if isinstance(answer, dict) and (why := answer.get("stopped")):
        stopped = _KINDS.get(why["kind"], Stopped)
        raise stopped(
            why["text"], why["action"], rule=why["rule"], reason=why["reason"], stuck=why["stuck"]
        )
    return answer
