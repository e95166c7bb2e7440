"""Rules for an AI agent's tool calls. Each decision is made by the `harness` engine."""

from ._action import Action, current_action
from ._boundary import Boundary, Run
from ._errors import (
    AlreadyDone,
    BoundaryError,
    Cancelled,
    Conflict,
    Denied,
    Errored,
    Expired,
    Held,
    Malformed,
    OutcomeUnknown,
    Pending,
    Refused,
    Rejected,
    Running,
    Stopped,
    TimedOut,
    Unavailable,
    Waiting,
)
from ._records import Entry, Finding, Receipt
from ._tool import Tool

__all__ = [
    "Action",
    "AlreadyDone",
    "Boundary",
    "BoundaryError",
    "Cancelled",
    "Conflict",
    "Denied",
    "Entry",
    "Errored",
    "Expired",
    "Finding",
    "Held",
    "Malformed",
    "OutcomeUnknown",
    "Pending",
    "Receipt",
    "Refused",
    "Rejected",
    "Run",
    "Running",
    "Stopped",
    "TimedOut",
    "Tool",
    "Unavailable",
    "Waiting",
    "current_action",
]
