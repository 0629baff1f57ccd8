"""The planner decides what to do next: one turn, a whole plan, or a strategy."""

from __future__ import annotations

from fourfold.errors import ContextOverflowError
from fourfold.messages import ChooseStrategy, MakePlan, PlanDraft, Think, Thought
from fourfold.models.base import Planning
from fourfold.plans import read_answer, read_plan
from fourfold.runtime.actors.plan_prompt import plan_prompt
from fourfold.runtime.actors.role import Role
from fourfold.runtime.context import Context
from fourfold.runtime.turns.tool_search import definitions
from fourfold.support.values import encodable, json_in, shorten

_TOOLS_FOUND = 15
_CHOOSE = (
    "Do not begin yet. Choose how to work on the task: the cheapest option that is enough. "
    'Reply with JSON alone: {"reason": "<one sentence>", "strategy": "<the name>"}'
)


class Planner(Role):
    """Does an agent's thinking and planning. Pass one in `actors=` to give it its own model."""

    async def think(self, request: Think, ctx: Context) -> Thought:
        return await self._think(request, ctx)

    async def plan(self, request: MakePlan, ctx: Context) -> PlanDraft:
        may_answer = not ctx.has_guardrails
        prompt, schema, returns = plan_prompt(ctx.tools, may_answer=may_answer)
        if (offered := request.history.tools).deferred:
            found = await definitions(offered, ctx.task, _TOOLS_FOUND)
            prompt += f"\nA worker can search for any of them. These seem to fit the task:\n{found}"
        asked = Think(
            history=request.history.fork(f"{request.progress}\n\n{prompt}".strip()),
            use_tools=False,
            answer_schema=schema,
            may_compact=request.may_compact,
            aside=True,
        )
        facts = Planning(returns, request.finished, request.progress if request.is_redraft else "")
        thought = await self._think(asked, ctx, shares=not request.is_redraft, planning=facts)
        if thought.stop in ("refusal", "crowded", "overflow"):
            return PlanDraft(stop=thought.stop, text=thought.text)
        try:
            if thought.stop == "truncated":
                raise ValueError("it was cut off; make it shorter")
            if steps := read_plan(thought.text, request.finished):
                return PlanDraft(steps=steps, text=thought.text)
            return PlanDraft(answer=read_answer(thought.text) if may_answer else "")
        except ValueError as error:
            return PlanDraft(problem=encodable(str(error)), text=thought.text)

    async def choose(self, request: ChooseStrategy, ctx: Context) -> tuple[str, str] | None:
        options = "\n".join(f"{name}: {use}" for name, use in request.options.items())
        check = "The answer will be checked." if ctx.has_check else "Nothing checks the answer."
        sections = {"options": options, "check": check}
        try:
            reply = await self._consult(ctx, _CHOOSE, sections, model=request.model)
        except ContextOverflowError:
            return None
        for said in json_in(reply.message.text):
            if isinstance(said, dict) and said.get("strategy") in list(request.options):
                return said["strategy"], encodable(shorten(str(said.get("reason", "")), 500))
        return None
