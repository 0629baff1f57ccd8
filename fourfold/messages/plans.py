"""Messages of the strategies that plan, search and choose."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from fourfold.history import History
from fourfold.messages.base import Event, ModelQuestion
from fourfold.models.base import Model
from fourfold.support.values import Frozen, Json, canonical, digest


class PlanStep(Frozen):
    step_id: str
    action: str
    """A tool's name, or else an instruction."""
    params: Json = Field(default_factory=dict)
    dependencies: tuple[str, ...] = ()


class PlanDraft(Event):
    """The planner's proposal, not yet checked."""

    wire_name = "plan_draft"
    steps: tuple[PlanStep, ...] = ()
    problem: str = ""
    """Why no steps could be read from `text`."""
    text: str = ""
    answer: str = ""
    """The final answer, from a planner that needs no step."""
    stop: Literal["done", "refusal", "crowded", "overflow"] = "done"


class MakePlan(ModelQuestion[PlanDraft]):
    """To the planner: the steps that remain, for the task that ends this history."""

    wire_name = "make_plan"
    history: History
    finished: tuple[str, ...] = ()
    """The ids of the steps that are done, which new steps may depend on."""
    progress: str = ""
    """Where the last plan stands, and what was wrong with the last draft."""
    is_redraft: bool = False
    may_compact: bool = False

    def fingerprint(self) -> str:
        return digest(self.wire_name, self.history.digest, self.progress)


class PlanAdopted(Event):
    wire_name = "plan_adopted"
    revision: int
    steps: tuple[PlanStep, ...] = ()
    fallback: str = ""
    """If no draft was valid, the last problem. The task then runs as one ReAct step."""


StepStatus = Literal["pending", "running", "done", "failed", "held", "skipped"]


class StepChanged(Event):
    wire_name = "step_changed"
    revision: int
    step_id: str
    status: StepStatus
    output: str = ""
    """The beginning of the result or the error."""


class TreeNode(Frozen):
    id: int
    parent: int | None
    action: str
    """The calls that led here, or the answer."""
    observation: str = ""
    value: float
    visits: int
    samples: int = 1
    """How many identical samples were merged into it."""
    passed: bool | None = None
    """For an answer, the verdict."""


class SearchTree(Event):
    wire_name = "search_tree"
    nodes: tuple[TreeNode, ...]
    chosen: tuple[int, ...]
    """The best path, from the root."""


class StrategyChosen(Event):
    wire_name = "strategy_chosen"
    strategy: str
    reason: str
    by: Literal["rules", "model", "escalation"] = "rules"


class ChooseStrategy(ModelQuestion[tuple[str, str] | None]):
    """To the planner: the name of one of the options and the reason, or None if it cannot say."""

    wire_name = "choose_strategy"
    task: str
    options: dict[str, str]
    model: Model | None = None

    def fingerprint(self) -> str:
        return digest(self.wire_name, self.task, canonical(sorted(self.options)))
