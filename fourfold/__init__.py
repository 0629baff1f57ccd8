"""An async, event-driven agent runtime that is careful with side effects."""

from fourfold.agent import Agent
from fourfold.errors import (
    ConfigurationError,
    ConflictError,
    FourfoldError,
    ModelError,
    ReplayError,
    StoreError,
    UnknownRunError,
)
from fourfold.history import Media, ToolCall
from fourfold.messages import (
    Act,
    ActionStarted,
    Approval,
    Event,
    Observation,
    Request,
    RunEnded,
    TextDelta,
    TextDiscarded,
    Thought,
    Verdict,
)
from fourfold.models import Usage
from fourfold.result import Result
from fourfold.runtime.actors import Executor, Planner, Reflector, Verifier
from fourfold.runtime.budget import Limits
from fourfold.runtime.bus import Actor, Proceed
from fourfold.runtime.context import Context
from fourfold.runtime.guard import Guard
from fourfold.runtime.halts import Refused, Stop
from fourfold.runtime.kit import DEFAULT_RULES
from fourfold.runtime.run import Stream
from fourfold.telemetry import Telemetry
from fourfold.tools import Tool, ToolContext, ToolError, tool

__all__ = [
    "DEFAULT_RULES",
    "Act",
    "ActionStarted",
    "Actor",
    "Agent",
    "Approval",
    "ConfigurationError",
    "ConflictError",
    "Context",
    "Event",
    "Executor",
    "FourfoldError",
    "Guard",
    "Limits",
    "Media",
    "ModelError",
    "Observation",
    "Planner",
    "Proceed",
    "Reflector",
    "Refused",
    "ReplayError",
    "Request",
    "Result",
    "RunEnded",
    "Stop",
    "StoreError",
    "Stream",
    "Telemetry",
    "TextDelta",
    "TextDiscarded",
    "Thought",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "UnknownRunError",
    "Usage",
    "Verdict",
    "Verifier",
    "tool",
]
