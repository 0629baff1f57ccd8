"""The loop around the plan."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import ClassVar

from fourfold.history import History, UserMessage
from fourfold.messages import MakePlan, PlanAdopted, PlanDraft, PlanStep, Reflect, StepChanged
from fourfold.plans import checked
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.inbox import listen
from fourfold.runtime.turns.record import Record, record
from fourfold.runtime.turns.think_act import act, fitted, think
from fourfold.strategies.plan_execute.board import Board
from fourfold.strategies.plan_execute.steps import execute
from fourfold.strategies.react import ReAct
from fourfold.strategies.settings import at_least
from fourfold.support.values import shorten
from fourfold.tools.toolbox import Toolbox

_CARRY_ON = "Nothing has failed. Say what the results so far mean for the steps that remain."
_ANSWER = (
    "Say only what the results show, and say plainly what failed or was not done. "
    "Now give the final answer to the task."
)


@dataclass(frozen=True, kw_only=True)
class PlanExecute:
    name: ClassVar[str] = "plan-execute"
    goes_on: ClassVar[bool] = True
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
        board, notes, setbacks = Board(ctx.limits.result_chars), _Notes(ctx), 0
        left: list[PlanStep] = []
        for revision in count():
            await notes.catch_up()
            try:
                drafted, answer = await self._plan(ctx, notes.history, board, left)
            except _NoValidPlanError as error:
                return await _as_one_step(ctx, notes.history, revision, str(error))
            steps = list((await ctx.publish(PlanAdopted(revision=revision, steps=drafted))).steps)
            if answer:
                return answer
            if not steps:
                break
            room = self.max_steps - board.started if self.max_steps else len(steps)
            with ctx.branch(f"plan {revision + 1}", anew=revision > 0) as scope:
                at_most = min(room, 1) if self.reflect_each_step else room
                failures = await execute(scope, board, steps, revision, at_most, self.step_turns)
            left = [step for step in steps if step.step_id not in board.finished]
            if board.started == self.max_steps:
                if not left:
                    break
                raise Stop("out_of_turns", f"The limit of {self.max_steps} plan steps was reached.")
            if not (left or self.reflect_each_step):
                if await listen(ctx, notes.history, "steer"):  # The user may want something else.
                    continue
                break
            if failures and (setbacks := setbacks + 1) > self.replans:
                raise Stop("plan_failed", f"The plan still failed after {self.replans} revisions.")
            await _advise(ctx, failures)
        return await _answer(ctx, notes, left)

    async def _plan(
        self, ctx: Context, history: History, board: Board, left: list[PlanStep]
    ) -> tuple[tuple[PlanStep, ...], str]:
        """The steps that remain, or else perhaps the answer."""
        progress, rejection, problem = _standing(board, left), "", ""
        for redraft in range(self.redrafts + 1):
            request = MakePlan(
                history=history,
                finished=tuple(board.finished),
                progress=f"{progress}\n\n{rejection}".strip(),
                is_redraft=bool(rejection),
                may_compact=True,
            )
            draft = await fitted(ctx, request)
            try:
                if draft.problem or ctx.replays(PlanDraft):
                    raise ValueError(draft.problem)
                steps = tuple(checked(draft.steps, board.finished, ctx.tools))
                return steps, draft.answer if _fits(ctx, draft.answer) else ""
            except ValueError as error:
                problem = str(error)
            if draft.steps and ctx.replays(PlanAdopted) and redraft < self.redrafts:
                return draft.steps, ""  # It was valid before a deploy, and has been begun.
            rejection = (
                f"Your last plan was:\n{shorten(draft.text, 8000)}\nIt is invalid: {problem}"
            )
        raise _NoValidPlanError(problem)


class _NoValidPlanError(Exception):
    pass


class _Notes:
    """The conversation, and then what has happened. It only grows, so each request of the planner
    reads the one before it from the cache."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._told = 0
        self.history = ctx.history.fork()
        self.is_cut = False

    async def news(self) -> Record:
        work = await record(self._ctx, self._told)
        self._told, self.is_cut = work.upto, self.is_cut or "read_result(" in work.text
        return work._replace(text=work.text and f"What has happened:\n{work.text}")

    async def catch_up(self) -> None:
        if (work := await self.news()).text:
            self.history.append(UserMessage(text=work.text, media=work.media, by="runtime"))
        await listen(self._ctx, self.history, "steer")


def _fits(ctx: Context, answer: str) -> bool:
    try:
        if ctx.output:
            ctx.output.parse(answer)
    except ValueError:
        return False
    return True


def _standing(board: Board, left: list[PlanStep]) -> str:
    done = ", ".join(board.finished)
    sections = {
        "Finished steps, which must not be run again": done,
        "Steps not yet done": "\n".join(shorten(step.model_dump_json(), 2000) for step in left),
    }
    return "\n\n".join(f"{title}:\n{text}" for title, text in sections.items() if text)


async def _advise(ctx: Context, failures: list[str]) -> None:
    """The planner sees the whole record, so advice is asked only of a reflector of the user's."""
    if ctx.has_reflector:
        work, problem = (await record(ctx)).text, "\n".join(failures) or _CARRY_ON
        await ctx.ask(Reflect(task=ctx.task, trajectory=work, problem=problem))
    else:
        ctx.skip()
    ctx.skip()


async def _answer(ctx: Context, notes: _Notes, left: list[PlanStep]) -> str:
    work = await notes.news()
    undone = left and f"These steps were not done: {', '.join(step.step_id for step in left)}."
    text = "\n\n".join(filter(None, (work.text, undone or "", _ANSWER)))
    history = notes.history.fork(UserMessage(text=text, media=work.media, by="runtime"))
    is_cut = notes.is_cut
    while (thought := await think(ctx, history, use_tools=is_cut, aside=not is_cut)).calls:
        reader = ctx.branch()  # It may read on in a result, but the plan is over.
        reader.tools = Toolbox(tool for tool in ctx.tools.values() if tool.effect == "read")
        await act(reader, history, thought.calls)
    return thought.text


async def _as_one_step(ctx: Context, history: History, revision: int, problem: str) -> str:
    step = PlanStep(step_id="whole-task", action=shorten(ctx.task, 500))
    await ctx.publish(PlanAdopted(revision=revision, steps=(step,), fallback=problem))
    await ctx.publish(StepChanged(revision=revision, step_id=step.step_id, status="running"))
    with await ctx.attempt(f"step {step.step_id}", history=history) as whole:
        answer = await ReAct()(whole)
    output = shorten(answer, 500)
    await ctx.publish(
        StepChanged(revision=revision, step_id=step.step_id, status="done", output=output)
    )
    return answer
