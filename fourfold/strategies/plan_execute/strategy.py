"""The loop around the plan."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import ClassVar

from fourfold.history import UserMessage
from fourfold.messages import MakePlan, PlanAdopted, PlanStep, Reflect, StepChanged
from fourfold.plans import checked
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.think_act import fitted, think
from fourfold.strategies.plan_execute.board import Board
from fourfold.strategies.plan_execute.steps import execute
from fourfold.strategies.react import ReAct
from fourfold.strategies.settings import at_least
from fourfold.support.values import shorten

_CARRY_ON = "Nothing has failed. Say what the results so far mean for the steps that remain."


@dataclass(frozen=True, kw_only=True)
class PlanExecute:
    name: ClassVar[str] = "plan-execute"
    replans: int = 3
    """Revisions after a failed step."""
    redrafts: int = 2
    """How often an invalid plan goes back to the planner."""
    reflect_each_step: bool = False
    """Run one step at a time, and reflect and revise after each."""
    max_steps: int | None = None
    """Steps run in all."""
    step_turns: int = 20
    """Turns for each step that is an instruction."""

    def __post_init__(self) -> None:
        at_least(self, replans=0, redrafts=0, max_steps=1, step_turns=1)

    async def __call__(self, ctx: Context) -> str:
        board, progress, setbacks = Board(ctx.limits.result_chars), "", 0
        for revision in count():
            try:
                steps = await self._plan(ctx, board, progress)
            except _NoValidPlanError as error:
                return await _as_one_step(ctx, board, revision, str(error))
            await ctx.publish(PlanAdopted(revision=revision, steps=tuple(steps)))
            if not steps:
                break
            room = self.max_steps - board.started if self.max_steps else len(steps)
            with ctx.branch(f"plan {revision + 1}", anew=revision > 0) as scope:
                at_most = min(room, 1) if self.reflect_each_step else room
                failures = await execute(scope, board, steps, revision, at_most, self.step_turns)
            left = [step for step in steps if step.step_id not in board.finished]
            if not left and not self.reflect_each_step:
                break
            if board.started == self.max_steps:
                if not left:
                    break
                raise Stop("out_of_turns", f"The limit of {self.max_steps} plan steps was reached.")
            if failures and (setbacks := setbacks + 1) > self.replans:
                raise Stop("plan_failed", f"The plan still failed after {self.replans} revisions.")
            progress = await _reflect(ctx, board, left, failures)
        results, media = board.results()
        prompt = f"These steps were carried out:\n{results}\n\n" if results else ""
        question = UserMessage(text=f"{prompt}Now give the final answer to the task.", media=media)
        return (await think(ctx, ctx.history.fork(question), use_tools=False)).text

    async def _plan(self, ctx: Context, board: Board, progress: str) -> list[PlanStep]:
        rejection = problem = ""
        for _ in range(self.redrafts + 1):
            request = MakePlan(
                history=ctx.history,
                finished=tuple(board.finished),
                progress=f"{progress}\n\n{rejection}".strip(),
                may_compact=True,
            )
            draft = await fitted(ctx, request)
            try:
                if draft.problem:
                    raise ValueError(draft.problem)
                return checked(draft.steps, board.finished, ctx.tools)
            except ValueError as error:
                problem = str(error)
            rejection = (
                f"Your last plan was:\n{shorten(draft.text, 8000)}\nIt is invalid: {problem}"
            )
        raise _NoValidPlanError(problem)


class _NoValidPlanError(Exception):
    pass


async def _reflect(ctx: Context, board: Board, left: list[PlanStep], failures: list[str]) -> str:
    """What the planner needs to know to revise the plan."""
    results, problem = board.results()[0], "\n".join(failures)
    lesson = await ctx.ask(Reflect(task=ctx.task, trajectory=results, problem=problem or _CARRY_ON))
    sections = {
        "Finished steps, which must not be run again": results,
        "Setbacks": problem,
        "Steps not yet done": "\n".join(shorten(step.model_dump_json(), 2000) for step in left),
        "Advice": lesson.text,
    }
    told = [f"{title}:\n{text}" for title, text in sections.items() if text]
    return "\n\n".join(filter(None, (*told, await ctx.changes_so_far())))


async def _as_one_step(ctx: Context, board: Board, revision: int, problem: str) -> str:
    step = PlanStep(step_id="whole-task", action=shorten(ctx.task, 500))
    await ctx.publish(PlanAdopted(revision=revision, steps=(step,), fallback=problem))
    await ctx.publish(StepChanged(revision=revision, step_id=step.step_id, status="running"))
    results = board.results()[0]
    with await ctx.attempt(f"step {step.step_id}", results and f"Done so far:\n{results}") as whole:
        answer = await ReAct()(whole)
    output = shorten(answer, 500)
    await ctx.publish(
        StepChanged(revision=revision, step_id=step.step_id, status="done", output=output)
    )
    return answer
