"""Running a plan's steps, each the moment that its dependencies are done."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from functools import partial

from fourfold.history import ToolCall
from fourfold.messages import Act, Observation, PlanStep, StepChanged, StepStatus, Work
from fourfold.plans import order, output_reference
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.state.wording import describe_call
from fourfold.strategies.plan_execute.board import Board
from fourfold.strategies.react import ReAct
from fourfold.support.values import shorten
from fourfold.templates import as_text, fill, fill_text, placeholders

_USES_SHOWN = 10
_GIVES_UP = re.compile(
    r"^[\W_]*(?:(?i:(?:status\W+|(?:step|task) )?failed)[*_`\]) ]*(?:[:：]|[.!]?$|[-–—] )|FAILED\b)"  # noqa: RUF001
    r"|\bFAILED[*_` ]*:",
    re.MULTILINE,
)


async def execute(
    ctx: Context, board: Board, steps: list[PlanStep], revision: int, at_most: int, turns: int
) -> list[str]:
    """Run up to `at_most` steps, and start none after a failure. Returns the failures."""
    by_id = {step.step_id: step for step in steps}
    graph, ready = order(steps, board.finished), deque[str]()
    failures: list[str] = []
    changes = await ctx.changes_so_far() if revision else ""
    uses = _uses(ctx, steps)

    async def run(step: PlanStep, at: Context) -> Observation:
        changed = partial(StepChanged, revision=revision, step_id=step.step_id)
        with at.branch(f"step {step.step_id}") as scope:
            await scope.publish(changed(status="running"))
            seen = await _outcome(scope, board, step, changes, uses.get(step.step_id, ()), turns)
            status: StepStatus = "failed" if seen.is_error else "done"
            status = "held" if seen.status == "held" else status
            await scope.publish(changed(status=status, output=shorten(seen.content, 500)))
            return seen

    async with ctx.concurrently() as group:
        while True:
            ready += graph.get_ready()
            while ready and at_most and not failures and len(group) < ctx.limits.concurrency:
                name = ready.popleft()
                group.start(name, partial(run, by_id[name]))
                at_most, board.started = at_most - 1, board.started + 1
            if not group:
                break
            name, seen = await group.next()
            board.outcomes[name] = seen
            if seen.is_error:
                failures.append(f"Step {name} did not succeed: {shorten(seen.content, 4000)}")
            else:
                graph.done(name)
    board.close(steps)
    return failures


def _uses(ctx: Context, steps: list[PlanStep]) -> dict[str, list[str]]:
    """By step: what its worker must know of the calls that take its reply."""
    uses: dict[str, list[str]] = {}
    for step in steps:
        call = describe_call(ToolCall(name=step.action, arguments=step.params), 1000)
        for name in dict.fromkeys(placeholders([step.action, step.params])):
            source, path = output_reference(name) or ("", [])
            told = uses.setdefault(source, [])
            if path and len(told) < _USES_SHOWN:
                told.append(f"Reply with JSON alone, because ${{{name}}} is read from it.")
            if ctx.tools.was_offered(step.action) and len(told) < _USES_SHOWN:
                told.append(f"Your reply is pasted, word for word, for ${{{name}}} in: {call}")
    return uses


async def _outcome(
    ctx: Context, board: Board, step: PlanStep, changes: str, uses: Sequence[str], turns: int
) -> Observation:
    call = ToolCall(name=step.action)
    try:
        params = fill(step.params, board.lookup)
        action = fill_text(step.action, board.lookup)
    except ValueError as error:
        return Observation(call=call, status="failed", text=str(error))
    try:
        if ctx.tools.was_offered(step.action):
            call = ToolCall(name=step.action, arguments=params, id=step.step_id)
            return await ctx.ask(Act(call=call, again=board.was_held(call)))
        results, media = board.results(step.dependencies)
        parts = (
            "The task above has been planned in steps, and you do one of them, no more.",
            results and f"Results of earlier steps:\n{results}",
            changes,
            f"Your step: {action}\n{as_text(params) if params else ''}".strip(),
            "Your last reply is this step's result, and no answer to the user. Give it without a "
            "plan or a preamble. If the step cannot be done, begin your reply with FAILED:",
            *uses,
        )
        with ctx.worker("\n\n".join(filter(None, parts)), media) as worker:
            return await _instructed(worker, call, turns)
    except Stop as stop:
        if stop.final or (stop.reason == "guard" and ctx.tools.was_offered(step.action)):
            raise
        return Observation(call=call, status="failed", text=stop.detail)


async def _instructed(ctx: Context, call: ToolCall, turns: int) -> Observation:
    checks: dict[str, Observation] = {}

    def watch(observations: list[Observation]) -> None:
        checks.update({seen.call.name: seen for seen in observations if seen.verification})

    text = await ReAct(max_turns=turns)(ctx, Work, watch)
    notes = [note for seen in checks.values() if seen.is_error for note in seen.notes]
    failed = _GIVES_UP.search(text) or any(seen.is_error for seen in checks.values())
    return Observation(
        call=call, text=text, status="failed" if failed else "ok", notes=tuple(notes)
    )
