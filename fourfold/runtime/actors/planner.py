"""The planner decides what to do next: one turn, a whole plan, or a strategy."""

from __future__ import annotations

from fourfold.errors import ContextOverflowError
from fourfold.messages import ChooseStrategy, MakePlan, PlanDraft, Think, Thought
from fourfold.plans import read_plan
from fourfold.runtime.actors.role import Role
from fourfold.runtime.context import Context
from fourfold.support.values import encodable, json_in, shorten

_PLAN = """\
Do not answer yet. Plan the work that remains for the task above, and reply with JSON alone:
{"steps": [{"step_id": "a", "action": "...", "params": {}, "dependencies": []}]}
- Where a step is one tool call with arguments that you know, `action` is the tool's name and \
`params` are its arguments. Prefer such steps.
- Otherwise `action` is an instruction to a worker who has the same tools, and sees only the task \
and the results of the step's dependencies.
- "${steps.a.output}" in a parameter stands for the result of step a, and \
"${steps.a.output.name}" for one of its fields.
- Steps run at the same time unless one depends on another.
- Plan no step for writing the answer. If nothing remains to be done, give {"steps": []}.
The tools are: """
_CHOOSE = (
    "Choose how an agent should work on the task: the cheapest option that is enough. "
    'Reply with JSON alone: {"reason": "<one sentence>", "strategy": "<the name>"}'
)
_SCHEMA = {
    "type": "object",
    "properties": {
        "steps": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {
                    "step_id": {"type": "string"},
                    "action": {"type": "string"},
                    "params": {"type": "object"},
                    "dependencies": {"type": "array", "items": {"type": "string"}},
                },
                "required": ["step_id", "action", "params", "dependencies"],
            },
        }
    },
    "required": ["steps"],
}


class Planner(Role):
    async def think(self, request: Think, ctx: Context) -> Thought:
        return await self._think(request, ctx)

    async def plan(self, request: MakePlan, ctx: Context) -> PlanDraft:
        prompt = f"{request.progress}\n\n{_PLAN}{ctx.tools.names}.".strip()
        history = request.history.fork(prompt)
        thought = await self._think(
            Think(
                history=history,
                use_tools=False,
                answer_schema=_SCHEMA,
                may_compact=request.may_compact,
            ),
            ctx,
        )
        if thought.stop in ("refusal", "crowded", "overflow"):
            return PlanDraft(stop=thought.stop, text=thought.text)
        try:
            if thought.stop == "truncated":
                raise ValueError("it was cut off; make it shorter")
            return PlanDraft(steps=read_plan(thought.text, request.finished), text=thought.text)
        except ValueError as error:
            return PlanDraft(problem=encodable(str(error)), text=thought.text)

    async def choose(self, request: ChooseStrategy, ctx: Context) -> tuple[str, str] | None:
        options = "\n".join(f"{name}: {use}" for name, use in request.options.items())
        sections = {"options": options, "task": shorten(request.task, 8000)}
        try:
            reply = await self._consult(ctx, _CHOOSE, sections, model=request.model)
        except ContextOverflowError:
            return None
        for said in json_in(reply.message.text):
            if isinstance(said, dict) and said.get("strategy") in list(request.options):
                return said["strategy"], encodable(shorten(str(said.get("reason", "")), 500))
        return None
