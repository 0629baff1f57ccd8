"""The bodies of the API under /v1."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from fourfold.messages import Decided, Reason
from fourfold.state.result import Result
from fourfold.stores import RunRecord, State
from fourfold.support.values import Json
from fourfold.tools.tool import Approver

Mode = Annotated[
    Literal["wait", "detach", "stream"],
    Field(description="Answer when the run ends or pauses, at once, or with its events."),
]
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}$")]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class _Body(_Closed):
    mode: Mode = "wait"


class Start(_Body):
    task: str | None = None
    """For a declared agent, this is the parameter `question`."""
    parameters: Json = Field(default_factory=dict)
    conversation: str | None = None
    """Runs with the same one share their history."""
    run_id: Id | None = None
    """Sending an id again makes no second run, so a request can be retried safely."""


class Message(_Closed):
    text: str
    message_id: Id | None = None
    """Sending an id again adds no second message, so a request can be retried safely."""


class Decide(_Body):
    owner: Annotated[str, Field(min_length=1)] | None = None
    """Whose run it is. An approver needs it where several users have a run with this id."""


class Approve(Decide):
    arguments: Json | None = None
    """In place of all of the call's. They are validated first, and the model is told."""


class Answer(Decide):
    result: Any
    """The call's result: text, or any JSON value."""


class Deny(Decide):
    reason: str = ""
    """The model is told."""


class Settle(Decide):
    happened: bool
    """Whether the interrupted write was applied. If it was not, it is made now."""


class Problem(BaseModel):
    detail: str


class AgentSummary(BaseModel):
    id: str
    name: str
    type: str = Field(description='A definition\'s type, or "python".')


class Agents(BaseModel):
    agents: list[AgentSummary]


class RunSummary(BaseModel):
    run_id: str
    agent: str
    conversation: str | None
    status: State

    @classmethod
    def of(cls, record: RunRecord, **more: Any) -> Self:
        key, conversation = record.key, record.conversation
        return cls(
            run_id=key.run_id,
            agent=key.agent,
            conversation=conversation,
            status=record.state,
            **more,
        )


class ListedRun(RunSummary):
    task: str = Field(description="Its beginning.")
    created: float
    updated: float


class Runs(BaseModel):
    runs: list[ListedRun]


class PendingApproval(BaseModel):
    id: str
    kind: Literal["approval", "unknown_outcome", "external"]
    tool: str = Field(description="Empty for a hidden agent, as are the arguments.")
    arguments: Json
    approver: Approver = Field(description='"owner" if a plain user may allow it in their run.')


class WaitingCall(PendingApproval):
    """All that an approver sees of a run."""

    run_id: str
    owner: str
    agent: str
    asked: float
    editable: list[str] | None = Field(description="The arguments that may change. Null for all.")
    parameters: Json = Field(description="Those of the request that also go into the call.")


class WaitingCalls(BaseModel):
    approvals: list[WaitingCall]
    next_offset: int | None = Field(description="Null on the last page.")


class Decision(BaseModel):
    id: str
    yes: bool
    by: str
    reason: str
    edited: Json | None = Field(
        default=None,
        description="The arguments, if the person changed them.",
        exclude_if=lambda arguments: arguments is None,
    )

    @classmethod
    def of(cls, decided: Decided, **more: Any) -> Self:
        fields = decided.model_dump(include={"id", "yes", "by", "reason"})
        return cls.model_validate(more | fields | {"edited": decided.arguments})


class DecidedCall(WaitingCall, Decision):
    pass


class Run(RunSummary):
    reason: Reason | None = None
    detail: str = ""
    output: Any = None
    answered_by: str | None = Field(default=None, description="After a hand-off, another agent.")
    unheard: list[str] = Field(default=[], description="Messages that it ended without reading.")
    usage: Json | None = None
    approvals: list[PendingApproval] = []
    decisions: list[Decision] = []
    steps: list[Json] = []
    writes: list[Json] = []

    @classmethod
    def ended(cls, agent: str, conversation: str | None, result: Result[Any]) -> Self:
        fields = result.to_dict() | {"agent": agent, "conversation": conversation}
        fields["answered_by"] = result.agent or agent
        fields["decisions"] = [Decision.of(decided) for decided in result.all(Decided)]
        if result.reason == "error":  # As listings have it: unlike a failed run, it can go on.
            fields["status"] = "error"
        return cls.model_validate(fields)
