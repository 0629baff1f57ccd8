"""Seating an agent in a run, with the prompt, tools and limits that it began with."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter
from pydantic_core import to_json

from fourfold.history import (
    RELAY,
    History,
    ToolSpec,
    ToolSpecs,
    UserMessage,
)
from fourfold.messages import Briefing, Inherited, RunStarted, Think
from fourfold.runtime.agent_parts import AgentParts
from fourfold.runtime.boundary.ask import remember
from fourfold.runtime.boundary.call_lock import CallLock
from fourfold.runtime.boundary.position import Seat
from fourfold.runtime.context import Context
from fourfold.runtime.turns.conversation import Turn, extend
from fourfold.runtime.turns.paging import read_result
from fourfold.runtime.turns.tool_search import search_for_tools
from fourfold.state.budget import Limits
from fourfold.stores.base import RunKey, Store
from fourfold.support.values import encodable
from fourfold.tools import Tool, Toolset
from fourfold.tools.callback import Callback
from fourfold.tools.toolbox import Toolbox


@dataclass
class Opening:
    """The agent that has the conversation, and where this run's part of it begins."""

    ctx: Context
    parts: AgentParts
    start: RunStarted
    turns: list[Turn]
    base: str
    length: int


async def earlier_turns(store: Store, key: RunKey, conversation: str | None) -> list[Turn]:
    if conversation is None:
        return []
    turns: list[Turn] = []
    for stored in await store.turns(key.agent, key.owner, conversation, key.run_id):
        turn = Turn.model_validate_json(stored)
        turns.append(turn.after(turns[-1]) if turns else turn)
        if len(turns) % 100 == 0:
            await asyncio.sleep(0)
    return turns


async def begin(
    ctx: Context,
    parts: AgentParts,
    start: RunStarted,
    turns: list[Turn],
    caller: Seat | None = None,
    *,
    first: Context | None = None,
) -> Opening:
    """Seat the agent as it was when the run began, with a history that ends with the task.

    After a hand-off, `first` is the context of the agent that the conversation came to first.
    """
    run, tools = ctx.run, parts.tools
    store, specs = run.journal.store, tools.specs
    limits = parts.limits.under(caller.limits, is_nested=not first) if caller else parts.limits

    async def brief() -> Briefing:
        if parts.saved != (store, specs):
            await store.swap("tools", specs.digest, None, to_json(specs.all))
            parts.saved = (store, specs)
        system = await parts.system_prompt(ctx.deps)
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
    if run.state.limits and not caller:
        limits = limits.with_budget_of(Limits(**run.state.limits))
    if run.mode == "replay":  # It is there to notice changes, where a resume outlasts them.
        system = system if briefing.source == parts.source else await parts.system_prompt(ctx.deps)
        if any(isinstance(declared, Toolset) for declared in parts.declared):
            tools = _with_stand_ins(tools, await stored_tools(store, briefing))
            specs = tools.specs
    elif briefing.tools != specs.digest:
        specs = ToolSpecs(await stored_tools(store, briefing))
        tools = tools.only(specs, read_result, search_for_tools)
    take_seat(ctx, parts, tools, limits, caller)
    if first:
        ctx.output = first.output or parts.output
        ctx.seat.guardrails = _merged(parts.output_guardrails, first.seat.guardrails)
    ctx.history = History(system=system, tools=specs)
    for index, turn in enumerate(turns, 1):
        extend(ctx.history, turn)
        if index % 100 == 0:
            await asyncio.sleep(0)
    kept = turns if parts.team or first else []
    opening = Opening(ctx, parts, start, kept, ctx.history.digest, len(ctx.history))
    if turns:
        await _inherit(ctx, turns[-1])
        run.conversation_size = ctx.history.size - len(system) - specs.size
    ctx.pose(UserMessage(text=start.task, media=start.media), start.history)
    return opening


def take_seat(
    ctx: Context, parts: AgentParts, tools: Toolbox, limits: Limits, caller: Seat | None
) -> None:
    ctx.tools, ctx.output = tools, parts.output
    ctx.seat = Seat(
        name=parts.name,
        agent=ctx.agent,
        path=ctx.path,
        depth_of_labels=len(ctx.labels),
        bus=parts.bus,
        model=parts.model,
        tools=tools,
        has_check=parts.has_check,
        has_reflector=parts.has_reflector,
        thinker=parts.bus.route(Think).actor.model or parts.model,
        starts_early=parts.starts_early,
        retries=parts.retries,
        guardrails=parts.output_guardrails,
        limits=limits,
        callers=(caller, *caller.callers) if caller else (),
        lock=CallLock(limits.concurrency),
    )


def _merged(own: Sequence[Callback], firsts: Sequence[Callback]) -> list[Callback]:
    """A guardrail that both agents have runs once."""
    return [*[g for g in own if all(g.fn != other.fn for other in firsts)], *firsts]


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
    absent = [s for s in stored if tools.real_name(s.name) not in tools and s.name != RELAY]
    stand_ins = [Tool(**spec.definition, fn=lambda **_: None, effect="read") for spec in absent]
    whole = Toolbox([*tools.values(), *stand_ins])
    if any(spec.deferred for spec in stored):
        whole.specs = ToolSpecs(stored)
    return whole
