"""What the guard does about a call: refuse it, or add a directive to its result."""

from __future__ import annotations

import logging

from fourfold.history import ToolCall
from fourfold.messages import Observation, Reflect
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.state.wording import describe_call
from fourfold.tools import Tool


async def refuse(
    ctx: Context, tool: Tool | None, key: str, call: ToolCall, why: str
) -> Observation:
    run = ctx.run
    if tool is None:
        why += f" The only tools are: {ctx.tools.names}."
    response = run.state.tally.response(key, run.state.turn)
    run.log(logging.WARNING, f"guard.{response}", tool=tool.name if tool else "unknown")
    if run.metrics:
        run.metrics.guard_tripped(response)
    if response == "refuse":
        return Observation(call=call, status="refused", text=why, guard="refused")
    problem = f"The model kept asking for {describe_call(call)} after it was refused."
    if response == "stop":
        raise Stop("guard", problem)
    lesson = await ctx.ask(Reflect(task=ctx.task, problem=problem))
    notes: tuple[str, ...] = (f"Advice: {lesson.text}",) if lesson.text else ()
    notes += ("If you ask for it again, the run will be stopped.",)
    return Observation(call=call, status="refused", text=why, guard="reflected", notes=notes)


def with_directive(ctx: Context, tool: Tool | None, seen: Observation) -> Observation:
    run = ctx.run
    found = run.guard and run.state.tally.directive(
        run.guard, tool, ctx.attempt_id, run.state.turn, seen
    )
    if not found:
        return seen
    pattern, advice = found
    hint = {"hint": "declare tool(poll=True) if this tool is meant to be polled"}
    run.log(
        logging.WARNING,
        "guard.warned",
        tool=tool.name if tool else "unknown",
        pattern=pattern,
        **hint if pattern == "repeats" else {},
    )
    if run.metrics:
        run.metrics.guard_tripped("warn")
    return seen.but(guard="nudged" if pattern == "empty" else "warned", notes=(*seen.notes, advice))
