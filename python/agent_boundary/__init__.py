"""Rules for an AI agent's tool calls. Start with `Boundary`.

The package starts `harness serve`, called the engine, as a child process. The engine makes every
decision, and the tools run in your process.

For an agent framework, use the `Guard` of `agent_boundary.langgraph`,
`agent_boundary.openai_agents` or `agent_boundary.pydantic_ai`.
"""

# The private modules. Each imports only those above it.
#
#   _errors      the exceptions, and which reply raises which
#   _records     `Entry`, `Origin`, `Receipt` and `Finding`
#   _tool        `Tool`
#   _values      Python values as JSON, and back
#   _signature   a function's arguments as named arguments, and back
#   _engine      the child process and its pipes
#   _http        single requests to a server
#   _server      a server in the place of the child process
#   _conversation  what a model is shown besides results, and which of it the person wrote
#   _waiter      waiting for the engine, in sync and in async code
#   _action      `Action` and `current_action`
#   _call        a call, in the form that the engine reads
#   _client      the exchange with the engine that runs one call
#   _boundary    `Boundary` and `Run`
#   _wrapping    the base class of the three `Guard` classes
#
# A pickle names the module of each class in it, so a public class must stay in its module.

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
    ObserveModeWarning,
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
from ._records import Entry, Finding, Origin, Receipt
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
    "ObserveModeWarning",
    "Origin",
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
