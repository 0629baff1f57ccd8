"""Taking an agent, or a sub-agent, from its briefing to its answer."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from fourfold.errors import ReplayError
from fourfold.history import UserMessage
from fourfold.messages import Noted, RunStarted
from fourfold.messages.base import is_within
from fourfold.runtime.actions import guardrails
from fourfold.runtime.agent_parts import AgentParts
from fourfold.runtime.boundary.ask import interject
from fourfold.runtime.boundary.matching import check_approved_calls_reached
from fourfold.runtime.boundary.stops import Abandoned, HandedOff, Stop
from fourfold.runtime.context import Context
from fourfold.runtime.runs.briefing import Opening, begin
from fourfold.runtime.turns import inbox
from fourfold.runtime.turns.answering import followed_up, solve_with
from fourfold.runtime.turns.clearing import clear
from fourfold.runtime.turns.compaction import compact
from fourfold.runtime.turns.record import record
from fourfold.state.wording import changes_made
from fourfold.support.values import encodable
from fourfold.tools import ToolError

MAX_HAND_OFFS = 100


async def solve(opening: Opening) -> str:
    """Take an agent to its answer. After a hand-off, `opening` is the other agent's."""
    first, parts = opening.ctx, opening.parts
    if opening.start.screened:
        guardrails.text_of(opening.start.screened)
    keeper = opening.turns[-1].agent if opening.turns else ""
    heir = keeper if keeper in parts.team and keeper != parts.name else None
    for number in range(MAX_HAND_OFFS + 1):
        try:
            if heir is None:
                return await _answer(opening.ctx, parts)
            return await _hand_over(opening, first, parts.team[heir], number, parts)
        except HandedOff as handed:
            heir = handed.observation.handed_to
            if heir not in parts.team:
                raise ReplayError(
                    f"the run was handed to {heir}, which is no longer there"
                ) from None
    raise Stop("guard", f"The conversation was handed on {MAX_HAND_OFFS} times, with no answer.")


async def _answer(ctx: Context, parts: AgentParts) -> str:
    if ctx.run.crowded and ctx.hears:
        if not await clear(ctx, ctx.history, ctx.seat.thinker, must=True):
            await compact(ctx, ctx.history, required=False)
        ctx.run.crowded = False
    answer = await screened(ctx, await solve_with(ctx, parts.strategy))
    while ctx.hears and await interject(ctx, "more", Noted, partial(_unheard, ctx)):
        answer = await screened(ctx, await followed_up(ctx, parts.strategy, answer))
    if ctx.hears and ctx.run.mode == "abandon" and await _unheard(ctx):
        raise Abandoned  # It is replayed only to be closed, so it can answer no more.
    return answer


async def _unheard(ctx: Context) -> Noted | None:
    """Whether the user has said more. If not, it is too late from now on."""
    await check_approved_calls_reached(ctx)
    is_all_heard = ctx.run.heard == len(ctx.run.state.messages) and await inbox.close(ctx)
    return None if is_all_heard else Noted()


async def screened(ctx: Context, answer: str) -> str:
    """A model's reply has been through the guardrails, but a strategy may make up its own."""
    if not ctx.seat.guardrails or hash(answer) in ctx.seat.passed:
        return answer
    answer = await guardrails.passed(ctx, "output", ctx.seat.guardrails, answer)
    ctx.seat.passed.add(hash(answer))
    return answer


async def _hand_over(
    opening: Opening, first: Context, heir: AgentParts, number: int, firsts: AgentParts
) -> str:
    ctx, giver = first.named(f"handoff{number}"), opening.parts.name
    ctx.attempt_id, ctx.labels = ctx.path, (*first.labels, heir.name)
    ctx.agent = first.agent if heir is firsts else heir.name
    start = opening.start
    with _span(ctx, heir, start.task) as span:
        is_screened = start.screened and start.screened.meta.agent == heir.name
        if heir is not firsts and heir.input_guardrails and not is_screened:
            task = await guardrails.passed(
                first.named(f"task{number}"), "input", heir.input_guardrails, start.task
            )
            start = start.but(task=task)
        taken = await begin(ctx, heir, start, opening.turns, first.seat, first=first)
        vars(opening).update(vars(taken), start=opening.start)
        if number:
            work = await record(first.named(f"record{number}"))
            note = f"{giver} has handed the conversation to you, {heir.name}. So far:\n{work.text}"
            ctx.history.append(UserMessage(text=note, media=work.media, by="runtime"))
        return span(await _in_time(ctx, _answer(ctx, heir)))


async def delegate(ctx: Context, parts: AgentParts, task: str) -> str:
    """Run another agent inside this run, within both its own limits and its caller's."""
    if not ctx.limits.depth:
        raise ToolError(f"Sub-agents may be nested {len(ctx.seat.callers)} deep at most.")
    child, task = ctx.branch(anew=True), encodable(task)
    child.agent, child.spent = parts.name, None
    child.labels, child.quiet = (*ctx.labels, parts.name), True
    child.answers, child.hears = True, False
    try:
        if parts.input_guardrails:
            task = await guardrails.passed(ctx, "input", parts.input_guardrails, task)
        with _span(child, parts, task) as span:
            opening = await begin(child, parts, RunStarted(task=task), [], ctx.seat)
            return span(await _in_time(child, solve(opening)))
    except Stop as stop:
        if stop.spent and not is_within(stop.scope, child.path):
            raise Stop(stop.reason, stop.detail, scope=stop.scope) from None
        changes = changes_made(ctx.run.state.writes, child.path)
        told = (f"{parts.name} did not finish. {stop.detail}", stop.output, changes)
        raise ToolError("\n".join(filter(None, told))) from None


@contextmanager
def _span(ctx: Context, parts: AgentParts, task: str) -> Iterator[Callable[[str], str]]:
    """Another agent's part of the run. Pass its answer through what this gives."""
    if ctx.agent:
        ctx.run.journal.audience.sub_agents[ctx.agent] = parts.bus
    if not (tracing := ctx.run.tracing):
        yield str
        return
    with tracing.current(
        tracing.agent(parts.name, parts.strategy_name, task, ctx.conversation)
    ) as span:
        yield partial(tracing.answer, span)


async def _in_time(ctx: Context, work: Awaitable[str]) -> str:
    clock = asyncio.timeout(time_left(ctx) if ctx.run.mode == "live" else None)
    try:
        async with clock:
            return await work
    except TimeoutError:
        if not clock.expired():
            raise
        raise out_of_time(ctx) from None


def time_left(ctx: Context) -> float | None:
    state, seconds = ctx.run.state, ctx.limits.seconds
    return seconds and max(0, seconds - state.seconds + state.spending[ctx.seat.path].began)


def out_of_time(ctx: Context, said: str = "") -> Stop:
    detail = f"The limit of {ctx.limits.seconds:g} s was reached."
    return Stop("time_limit", detail, output=said, scope=ctx.seat.path)
