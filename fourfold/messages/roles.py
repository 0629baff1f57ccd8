"""What strategies ask of the four actors, and what they answer."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field
from pydantic_core import from_json

from fourfold.history import AssistantMessage, History, Media, ToolCall, ToolResult
from fourfold.messages.base import Event, ModelQuestion, Request
from fourfold.models.base import Model
from fourfold.support.values import Json, canonical, digest
from fourfold.tools.tool import Effect


class Thought(Event):
    """A model's turn: calls to make, or else the answer."""

    wire_name = "thought"
    terse = True
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Literal["done", "pause", "truncated", "invalid", "refusal", "crowded", "overflow"] = (
        "done"
    )
    """"crowded": not sent, because the context window is nearly full. "overflow": too long."""
    problem: str = ""
    reasoning: str = ""
    origin: str = ""
    native: Any = None
    screened: bool = False
    """The text has been through the output guardrails."""
    unsigned: bool = False
    """They changed it, so the thinking that came with it is gone."""

    @property
    def message(self) -> AssistantMessage:
        return AssistantMessage(
            text=self.text, calls=self.calls, origin=self.origin, native=self.native
        )


class Think(ModelQuestion[Thought]):
    """To the planner: the next turn of this history."""

    wire_name = "think"
    history: History
    use_tools: bool = True
    answer_schema: Json | None = None
    model: Model | None = None
    """In place of the role's own."""
    may_compact: bool = False
    """The asker can compact the history, so a nearly full window is worth reporting."""
    aside: bool = False
    """The last message is a question that no later request will hold."""

    def fingerprint(self) -> str:
        return digest(self.wire_name, self.history.digest, str(self.use_tools))


class Work(Think):
    """To the executor: the next turn on one step of a plan."""

    wire_name = "work"


class ActionStarted(Event):
    """The tool is about to run. For a write, this is the intent that recovery looks for."""

    wire_name = "action_started"
    terse = True
    call: ToolCall
    key: str = ""
    effect: Effect
    declared: bool = False
    """The tool says that it changes something, so the result lists the call among its writes."""
    asked: ToolCall | None = None
    """The call as it was asked for, if an interceptor changed it."""
    meaning: str = ""
    """A digest of the validated arguments, which outlasts a change of the tool's defaults."""
    aliases: tuple[str, ...] = ()
    """If an interceptor changed the call, such digests of its other forms."""
    idempotency_key: str = ""
    """Only where a later turn takes the call over."""


Verification = Literal["verified", "failed", "unverified"]
Outcome = Literal["ok", "failed", "unknown", "not_run"]


class ActionEnded(Event):
    """What a call that may change something really did, whatever the model is then told.

    It has no text, since an interceptor may yet redact that. Another one follows when a check
    or a person settles an unknown outcome.
    """

    wire_name = "action_ended"
    terse = True
    key: str
    outcome: Outcome
    verification: Verification | None = None


class Inherited(Event):
    """The calls of the conversation's earlier turns whose outcome is still unknown."""

    wire_name = "inherited"
    actions: tuple[ActionStarted, ...]


class Observation(Event):
    """What came of a call."""

    wire_name = "observation"
    terse = True
    call: ToolCall
    text: str = ""
    """The whole result, or the error."""
    status: Literal["ok", "failed", "unknown", "held", "refused", "denied"] = "ok"
    """"unknown": it may or may not have been applied. The last three give no result."""
    in_doubt: bool = False
    """An idempotent call that failed may still have been applied."""
    is_json: bool = False
    media: tuple[Media, ...] = ()
    error_type: str = ""
    key: str = ""
    """Equal for identical calls. The guard counts by it."""
    effect: Effect | None = None
    """None where the call reached no tool."""
    verification: Verification | None = None
    guard: Literal["nudged", "warned", "refused", "reflected"] | None = None
    notes: tuple[str, ...] = ()
    """What the verifier and the guard add for the model."""
    earlier: Observation | None = None
    """For a held write, what it gave when it ran."""
    handed_to: str = ""
    """The agent that now has the conversation."""

    @property
    def value(self) -> Any:
        """The result as the tool returned it, in JSON's types."""
        return from_json(self.text) if self.is_json else self.text

    @property
    def is_error(self) -> bool:
        return self.status != "ok" or self.verification == "failed"

    @property
    def content(self) -> str:
        """The text and the notes."""
        return "\n\n".join((self.text, *self.notes)) if self.notes else self.text


class Act(Request[Observation]):
    """To the executor: make this call."""

    wire_name = "act"
    call: ToolCall
    again: bool = False
    """The asker knows that an earlier attempt made this write, so it is not held."""

    def fingerprint(self) -> str:
        return digest(self.wire_name, self.call.name, canonical(self.call.arguments))

    def with_arguments(self, **arguments: Any) -> Act:
        """The same call with some arguments changed, for an interceptor to pass on."""
        changed = {"arguments": self.call.arguments | arguments}
        return self.model_copy(update={"call": self.call.model_copy(update=changed)})


class Verdict(Event):
    """What a check found."""

    wire_name = "verdict"
    passed: bool
    reason: str = ""
    score: float | None = None
    """From 0 to 1. It ranks attempts that did not pass."""
    conclusive: bool = True
    """False when the check itself broke, or the judge could not be understood."""


class Confirm(Request[Verdict]):
    """To the verifier: read back whether this call was applied."""

    wire_name = "confirm"
    journaled = False  # The world may have changed since; the observation records the verdict.
    call: ToolCall


class Verify(ModelQuestion[Verdict]):
    """To the verifier: does this answer do the task?"""

    wire_name = "verify"
    task: str
    answer: str
    trajectory: str = ""

    def identity(self) -> str:
        return digest(self.wire_name, self.answer)


class Appraise(ModelQuestion[Verdict]):
    """To the verifier: score how promising this unfinished work is."""

    wire_name = "appraise"
    task: str
    trajectory: str
    """The calls and results of one path. It ends with the step to score."""
    lessons: tuple[str, ...] = ()


class Lesson(Event):
    wire_name = "lesson"
    text: str


class Reflect(ModelQuestion[Lesson]):
    """To the reflector: what should be done differently?"""

    wire_name = "reflect"
    task: str
    trajectory: str = ""
    """Left empty, the reflector is shown all that has happened."""
    problem: str


class Summary(Event):
    """Stands in for a long history. The journal keeps the originals."""

    wire_name = "summary"
    text: str = ""
    too_long: bool = False


class Cleared(Event):
    """Old results of reads have been taken out of a history. If it names none, the provider has."""

    wire_name = "cleared"
    terse = True
    entries: dict[str, int] = Field(default_factory=dict)
    """By call id: the entry that has the result."""
    earlier: tuple[ToolResult, ...] = ()
    """Those from earlier turns of the conversation, which no other entry has."""


class Summarize(ModelQuestion[Summary]):
    """To the reflector: condense this transcript."""

    wire_name = "summarize"
    task: str
    transcript: str
    required: bool = False
    """The run cannot go on without it, so an outage should raise."""
