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
    PartialOutput,
    Request,
    RunEnded,
    TextDelta,
    TextDiscarded,
    Thought,
    Verdict,
)
from fourfold.models import Usage
from fourfold.runtime.actors import Executor, Planner, Reflector, Verifier
from fourfold.runtime.agent_parts import DEFAULT_RULES
from fourfold.runtime.boundary.stops import Refused, Stop
from fourfold.runtime.bus.routing import Actor, Proceed
from fourfold.runtime.context import Context
from fourfold.runtime.runs.stream import Stream
from fourfold.state.budget import Limits
from fourfold.state.guard import Guard
from fourfold.state.result import Result
from fourfold.support.lifecycle import LoopLocal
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
    "LoopLocal",
    "Media",
    "ModelError",
    "Observation",
    "PartialOutput",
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
