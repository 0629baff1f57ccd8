"""Events about a run as a whole."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from fourfold.history import ChatMessage, Media, ToolSpec
from fourfold.messages.base import Event
from fourfold.models.base import Usage
from fourfold.support.values import Frozen, Json
from fourfold.tools.tool import Approver

FORMAT = 2
Status = Literal["completed", "stopped", "failed", "waiting", "cancelled"]
Reason = Literal[
    "answered",
    "step_limit",
    "tool_call_limit",
    "token_limit",
    "cost_limit",
    "time_limit",
    "guard",
    "truncated",
    "context_overflow",
    "plan_failed",
    "out_of_turns",
    "refusal",
    "refused",
    "invalid_output",
    "verification",
    "tool_failed",
    "error",
    "approval",
    "unknown_outcome",
    "external",
    "cancelled",
    "caller_left",
    "abandoned",
]


class Screened(Event):
    """What guardrails made of a text."""

    wire_name = "screened"
    stage: Literal["input", "output"]
    outcome: Literal["passed", "rewritten", "refused"]
    by: str = ""
    """The guardrail that refused it, or that changed it last."""
    reason: str = ""
    text: str = ""
    """What is left of it, unless another entry has that."""


class Setup(Frozen):
    """What a run was given in place of its agent's own, as far as that can be stored."""

    model: str | None = None
    limits: Json | None = None
    tools: tuple[str, ...] | None = None
    """The names of the agent's own tools and toolsets that it keeps."""
    external: tuple[ToolSpec, ...] = ()
    unchecked: tuple[str, ...] = ()
    """The names of those external tools that take any arguments."""
    borrowed: tuple[str, ...] = ()
    """The names of other tools, which must be passed again on resume."""


class RunStarted(Event):
    wire_name = "run_started"
    task: str
    media: tuple[Media, ...] = ()
    strategy: str = ""
    conversation: str | None = None
    history: tuple[ChatMessage, ...] = ()
    parameters: Json = Field(default_factory=dict)
    setup: Setup | None = None
    screened: Screened | None = None
    has_deps: bool = False
    detached: bool = False
    """Nobody waits for it, so it must not depend on its caller coming back."""
    scheduled: bool = False
    """It was handed to a fleet, so having no holder does not mean that its process died."""
    trace: str = ""
    """Then, the W3C traceparent of the submitter's span."""


class RunEntered(Event):
    """A process began to work on the run: once at first, and again on each resume."""

    wire_name = "run_entered"
    terse = True
    trace: str = ""
    """The W3C traceparent of this part's span."""
    format: int = 1
    """Of the entries that follow."""
    limits: Json | None = None
    """New limits, from here on."""
    revived: bool = False
    """A person asked for it to go on, although it was cancelled or set aside."""


class Suspended(Event):
    """The process let the run go in good order, for another to go on with."""

    wire_name = "suspended"


class Briefing(Event):
    """The system prompt, tools and limits that an agent keeps for the whole run."""

    wire_name = "briefing"
    terse = True
    system: str
    source: str
    """A digest of the instructions and rules as the code gives them."""
    tools: str
    """A digest of the tools, under which the store keeps them."""
    limits: Json | None = None


class RunEnded(Event):
    """The last event of a run, and of each stretch of one that pauses."""

    wire_name = "run_ended"
    status: Status
    reason: Reason
    detail: str = ""
    output: str = ""
    usage: Usage
    agent: str = ""
    """The one that had the conversation last."""
    unheard: tuple[str, ...] = ()
    """The messages that were sent into the run, and that it ended without."""


class Received(Event):
    """A message that the user sent into the run."""

    wire_name = "received"
    text: str
    slot: int


class PartialOutput(Event):
    """The typed answer so far, as plain JSON values. Only live."""

    wire_name = "partial_output"
    value: Any


class TextDelta(Event):
    """A piece of the answer, or of what the model says on its way there. Only live."""

    wire_name = "text_delta"
    terse = True
    text: str
    is_report: bool = False
    """The text is no model's, but the report of a run that has no answer."""


class ReasoningDelta(Event):
    wire_name = "reasoning_delta"
    terse = True
    text: str


class TextDiscarded(Event):
    """The last `length` characters of text are void: a retry or another trial replaces them."""

    wire_name = "text_discarded"
    terse = True
    length: int


class ReasoningDiscarded(Event):
    """The last `length` characters of reasoning are void: the request is sent again."""

    wire_name = "reasoning_discarded"
    terse = True
    length: int


class EventsDropped(Event):
    """Sent to a subscriber that fell behind, in place of the events that it missed."""

    wire_name = "events_dropped"
    count: int


class Approval(Event):
    """A call that waits for a person: for consent, its outcome or its result."""

    wire_name = "approval"
    id: str
    tool: str
    arguments: Json
    kind: Literal["approval", "unknown_outcome", "external"] = "approval"
    approver: Approver = "approver"
    """Who may say yes in the service."""
    editable: tuple[str, ...] | None = None
    """The arguments that a person may change, if not all."""


class Decided(Event):
    """A person's answer to an `Approval`, as the run took it up."""

    wire_name = "decided"
    terse = True
    id: str
    yes: bool
    reason: str = ""
    by: str = ""
    arguments: Json | None = None
    """If the person changed them."""
    result: Any = None
    """For a tool that is answered from outside."""


class Noted(Event):
    """A value that replay must reproduce: the time, a branch's turn, a reply that is no event."""

    wire_name = "noted"
    terse = True
    value: Any = None


class Halted(Event):
    """A request that ended in a stop rather than a reply."""

    wire_name = "halted"
    status: Status
    reason: Reason
    detail: str
    output: str = ""
    scope: str = ""
    """For a sub-agent's own limit, the sub-agent's path."""
