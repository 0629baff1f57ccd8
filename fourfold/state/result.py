"""What a run gives back. Everything in it is read from the run's events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, cast

from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from fourfold.errors import FourfoldError
from fourfold.history import ToolCall
from fourfold.messages import (
    Approval,
    Event,
    Lesson,
    Observation,
    PlanAdopted,
    PlanStep,
    Reason,
    RunEnded,
    SearchTree,
    Status,
    StepChanged,
    StepStatus,
    Thought,
)
from fourfold.models.base import Usage
from fourfold.state.budget import LIMIT_OF
from fourfold.state.fold import RunState
from fourfold.state.writes import Write
from fourfold.support.values import Json

Output = TypeVar("Output", default=str)
EventT = TypeVar("EventT", bound=Event)


@dataclass(frozen=True)
class Step:
    """A thought with one of its calls and what came of it. An answer has only the thought."""

    thought: str
    action: ToolCall | None = None
    observation: Observation | None = None


@dataclass(frozen=True)
class PlannedStep:
    step: PlanStep
    revision: int
    status: StepStatus
    output: str


@dataclass(frozen=True)
class Plan:
    steps: list[PlannedStep]
    """Of every revision. One that a revision dropped is "skipped"."""
    revisions: int
    fallback: str
    """If no valid plan came, the last problem. The task then ran as one ReAct step."""

    @staticmethod
    def of(adopted: Sequence[PlanAdopted], changes: Sequence[StepChanged]) -> Plan:
        latest = {(change.revision, change.step_id): change for change in changes}
        steps = [
            PlannedStep(step, plan.revision, change.status, change.output)
            if (change := latest.get((plan.revision, step.step_id)))
            else PlannedStep(
                step, plan.revision, "pending" if plan is adopted[-1] else "skipped", ""
            )
            for plan in adopted
            for step in plan.steps
        ]
        return Plan(steps, adopted[-1].revision, adopted[-1].fallback)


@dataclass(frozen=True)
class Result(Generic[Output]):
    output: Output | str
    """The answer. Unless the run completed it is text: the best partial answer, or a report."""
    status: Status
    reason: Reason
    detail: str
    """The reason as a sentence."""
    run_id: str
    usage: Usage
    events: Sequence[Event] = field(repr=False)
    agent: str = ""
    """The name of the agent that answered, which after a hand-off is another."""
    unheard: Sequence[str] = ()
    """Messages that were sent into the run and reached no model, because it was cut short."""

    @staticmethod
    def of(events: Sequence[Event], end: RunEnded) -> Result[str]:
        run_id, rest = end.meta.run_id, (end.usage, events, end.agent, end.unheard)
        return Result(end.output, end.status, end.reason, end.detail, run_id, *rest)

    @property
    def value(self) -> Output:
        """The answer as the agent's `output_type`. Raises unless the run completed."""
        if self.status != "completed":
            advice = "Check result.status before you read result.value."
            if self.status == "waiting":
                advice = "Answer each of result.approvals, and then resume the run."
            elif limit := LIMIT_OF.get(self.reason):
                advice = f"To allow more, run it with a higher Limits({limit}=...)."
            error = FourfoldError(
                f"run {self.run_id!r} is {self.status}, and has no answer. {self.detail} {advice}"
            )
            error.result = self
            raise error
        return cast(Output, self.output)

    def all(self, kind: type[EventT]) -> list[EventT]:
        """The run's events of one type, in order."""
        return [event for event in self.events if isinstance(event, kind)]

    @cached_property
    def steps(self) -> list[Step]:
        """A turn's calls are in the order that the model gave, whichever finished first."""
        steps: list[tuple[tuple[int, int], Step]] = []
        asked: dict[tuple[tuple[str, ...], str], tuple[tuple[int, int], str]] = {}
        for event in self.events:
            if isinstance(event, Thought) and (event.text or event.calls):
                said = event.text or event.reasoning
                for index, call in enumerate(event.calls):
                    asked[event.meta.section, call.id] = (event.seq, index), said
                if not event.calls:
                    steps.append(((event.seq, 0), Step(said)))
            elif isinstance(event, Observation):
                place, said = asked.pop((event.meta.section, event.call.id), ((event.seq, 0), ""))
                steps.append((place, Step(said, event.call, event)))
        return [step for _, step in sorted(steps, key=lambda placed: placed[0])]

    @cached_property
    def _state(self) -> RunState:
        return RunState.of(self.events)

    @cached_property
    def writes(self) -> list[Write]:
        return self._state.writes.declared()

    @property
    def approvals(self) -> list[Approval]:
        """What a waiting run waits for."""
        return self._state.approvals.pending if self.status == "waiting" else []

    @property
    def lessons(self) -> list[str]:
        return [lesson.text for lesson in self.all(Lesson)]

    @cached_property
    def plan(self) -> Plan | None:
        """The agent's last plan, with the status of each step."""
        own = [event for event in self.all(PlanAdopted) if not event.meta.agent]
        if not own:
            return None
        start = next(event.seq for event in reversed(own) if event.revision == 0)
        changes = [e for e in self.all(StepChanged) if e.seq > start and not e.meta.agent]
        return Plan.of([event for event in own if event.seq >= start], changes)

    @property
    def tree(self) -> SearchTree | None:
        return next((e for e in reversed(self.all(SearchTree)) if not e.meta.agent), None)

    def to_dict(self) -> Json:
        """The result in JSON's types."""
        steps = [
            {
                "thought": step.thought,
                "action": step.action,
                "observation": step.observation and step.observation.content,
                "status": step.observation and step.observation.status,
            }
            for step in self.steps
        ]
        fields = ("run_id", "status", "reason", "detail", "output", "usage", "writes", "lessons")
        approvals = [approval.model_dump(exclude={"meta"}) for approval in self.approvals]
        found = {name: getattr(self, name) for name in (*fields, "plan", "agent", "unheard")}
        found["tree"] = self.tree and self.tree.model_dump(exclude={"meta"})
        return dict(
            to_jsonable_python(
                found | {"steps": steps, "approvals": approvals}, inf_nan_mode="null"
            )
        )
