"""One answer under every strategy, from models that read no prompt."""

import pytest

from fourfold import Actor, Agent, Context, Proceed
from fourfold.messages import Lesson, MakePlan, PlanDraft, Reflect, Verdict, Verify
from fourfold.strategies import LATS, Flow, Prompt


class Supporting(Actor):
    """Stands in for every role but the one that answers: no steps, and no objections."""

    async def plan(self, request: MakePlan) -> PlanDraft:
        return PlanDraft()

    async def verify(self, request: Verify, proceed: Proceed, ctx: Context) -> Verdict:
        return await proceed(request) if ctx.has_check else Verdict(passed=True)

    async def reflect(self, request: Reflect) -> Lesson:
        return Lesson(text=request.problem)


STRATEGIES = [
    "react",
    "plan-execute",
    "reflexion",
    LATS(children=1),
    "auto",
    Flow(Prompt("${task}")),
]


@pytest.fixture(params=STRATEGIES, ids=lambda strategy: getattr(strategy, "name", strategy))
def under(request):
    def build(model, actors=(), **settings):
        return Agent(model, strategy=request.param, actors=[Supporting(), *actors], **settings)

    return build
