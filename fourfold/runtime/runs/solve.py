"""Taking an agent, or a sub-agent, from its briefing to its answer."""

from __future__ import annotations

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, replace

from pydantic import TypeAdapter
from pydantic_core import to_json

from fourfold.history import (
    History,
    ToolSpec,
    ToolSpecs,
    UserMessage,
)
from fourfold.messages import Briefing, Inherited, RunStarted
from fourfold.runtime.agent_parts import AgentParts
from fourfold.runtime.boundary.ask import remember
from fourfold.runtime.boundary.call_lock import CallLock
from fourfold.runtime.boundary.position import Seat
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.compaction import compact
from fourfold.runtime.turns.conversation import Turn, extend
from fourfold.runtime.turns.paging import read_result
from fourfold.runtime.turns.think_act import solve_with
from fourfold.state.budget import Limits
from fourfold.state.wording import changes_made
from fourfold.stores.base import RunKey, Store
from fourfold.support.values import encodable
from fourfold.tools import Tool, ToolError, Toolset
from fourfold.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Opening:
    """Where this run's part of the conversation begins."""

    briefing: Briefing
    base: str
    length: int


async def earlier_turns(store: Store, key: RunKey, conversation: str | None) -> list[Turn]:
    if conversation is None:
        return []
    turns = []
    for stored in await store.turns(key.agent, key.owner, conversation, key.run_id):
        turns.append(Turn.model_validate_json(stored))
        if len(turns) % 100 == 0:
            await asyncio.sleep(0)
    return turns


async def begin(
    ctx: Context,
    parts: AgentParts,
    start: RunStarted,
    turns: list[Turn],
    caller: Seat | None = None,
) -> Opening:
    """Seat the agent as it was when the run began, with a history that ends with the task."""
    run, tools = ctx.run, parts.tools
    store, specs = run.journal.store, tools.specs
    limits = parts.limits.under(caller.limits) if caller else parts.limits

    async def brief() -> Briefing:
        if parts.saved != (store, specs):
            await store.swap("tools", specs.digest, None, to_json(specs.specs))
            parts.saved = (store, specs)
        unchanged = turns and turns[-1].source == parts.source
        system = turns[-1].system if unchanged else await parts.system_prompt(ctx.deps)
        return Briefing(
            system=encodable(system),
            source=parts.source,
            tools=specs.digest,
            limits=vars(limits),
        )

    briefing = await remember(ctx.child(), Briefing, brief)
    system = briefing.system
    if briefing.limits is None and caller:  # In format 1 a sub-agent had its caller's.
        limits = replace(caller.limits, depth=limits.depth)
    elif briefing.limits and briefing.limits != vars(limits):
        limits = Limits(**briefing.limits)
    if run.mode == "replay":  # It is there to notice changes, where a resume outlasts them.
        system = system if briefing.source == parts.source else await parts.system_prompt(ctx.deps)
        if any(isinstance(declared, Toolset) for declared in parts.declared):
            tools = _with_stand_ins(tools, await stored_tools(store, briefing))
            specs = tools.specs
    elif briefing.tools != specs.digest:
        specs = ToolSpecs(await stored_tools(store, briefing))
        tools = tools.only(specs, read_result)
    ctx.tools, ctx.output = tools, parts.output
    ctx.seat = Seat(
        name=parts.name,
        path=ctx.path,
        bus=parts.bus,
        model=parts.model,
        tools=tools,
        has_check=parts.has_check,
        limits=limits,
        callers=(caller, *caller.callers) if caller else (),
        lock=CallLock(limits.concurrency),
    )
    ctx.history = History(system=system, tools=specs)
    for index, turn in enumerate(turns, 1):
        extend(ctx.history, turn)
        if index % 100 == 0:
            await asyncio.sleep(0)
    opening = Opening(briefing, ctx.history.digest, len(ctx.history))
    if turns:
        await _inherit(ctx, turns[-1])
        run.conversation_size = ctx.history.size - len(system) - specs.size
    ctx.pose(UserMessage(text=start.task, media=start.media), start.history)
    return opening


async def _inherit(ctx: Context, last: Turn) -> None:
    ctx.run.crowded = last.crowded
    new = [start for start in last.open_writes() if not ctx.run.state.writes.of(start.key)]
    if new and ctx.run.mode != "replay":
        await ctx.record(Inherited(actions=tuple(new)))


async def stored_tools(store: Store, briefing: Briefing) -> list[ToolSpec]:
    stored = await store.document("tools", briefing.tools)
    return TypeAdapter(list[ToolSpec]).validate_json(stored or "[]")


def _with_stand_ins(tools: Toolbox, stored: list[ToolSpec]) -> Toolbox:
    """Offline there is no server to list its tools, so they are taken as the run saw them."""
    absent = [spec for spec in stored if tools.real_name(spec.name) not in tools]
    stand_ins = [Tool(**spec.model_dump(), fn=lambda **_: None, effect="read") for spec in absent]
    return Toolbox([*tools.values(), *stand_ins])


async def solve(ctx: Context, parts: AgentParts) -> str:
    if ctx.run.crowded and not ctx.agent:
        await compact(ctx, ctx.history, required=False)
        ctx.run.crowded = False
    return await solve_with(ctx, parts.strategy)


def time_left(ctx: Context) -> float | None:
    state, seconds = ctx.run.state, ctx.limits.seconds
    return seconds and max(0, seconds - state.seconds + state.spending[ctx.seat.path].began)


def out_of_time(ctx: Context, said: str = "") -> Stop:
    detail = f"The limit of {ctx.limits.seconds:g} s was reached."
    return Stop("time_limit", detail, output=said, scope=ctx.seat.path)


async def delegate(ctx: Context, parts: AgentParts, task: str) -> str:
    """Run another agent inside this run, within both its own limits and its caller's."""
    if not ctx.limits.depth:
        raise ToolError(f"Sub-agents may be nested {len(ctx.seat.callers)} deep at most.")
    child = ctx.branch(anew=True)
    child.agent, child.spent = parts.name, None
    child.labels, child.quiet = (*ctx.labels, parts.name), True
    ctx.run.journal.audience.sub_agents[parts.name] = parts.bus
    tracing = ctx.run.tracing
    span = tracing and tracing.agent(parts.name, parts.strategy_name, task, ctx.conversation)
    try:
        with tracing.current(span) if tracing and span else nullcontext():
            await begin(child, parts, RunStarted(task=encodable(task)), [], ctx.seat)
            clock = asyncio.timeout(time_left(child) if ctx.run.mode == "live" else None)
            try:
                async with clock:
                    answer = await solve(child, parts)
            except TimeoutError:
                if not clock.expired():
                    raise
                raise out_of_time(child) from None
            if tracing and span:
                tracing.answer(span, answer)
            return answer
    except Stop as stop:
        if stop.spent and stop.scope != child.path:
            raise Stop(stop.reason, stop.detail, scope=stop.scope) from None
        changes = changes_made(ctx.run.state.writes, child.path)
        told = (f"{parts.name} did not finish. {stop.detail}", stop.output, changes)
        raise ToolError("\n".join(filter(None, told))) from None
