"""Taking an agent, or a sub-agent, from its briefing to its answer."""

from __future__ import annotations

import asyncio
import logging
from contextlib import nullcontext
from dataclasses import dataclass

from pydantic import TypeAdapter
from pydantic_core import to_json

from fourfold.errors import ConflictError, ReplayError, StoreError
from fourfold.history import (
    AssistantMessage,
    History,
    ToolResults,
    ToolSpec,
    ToolSpecs,
    UserMessage,
)
from fourfold.messages import Briefing, RunStarted, Think
from fourfold.result import changes_made, work_so_far
from fourfold.runtime import boundary
from fourfold.runtime.compaction import compact
from fourfold.runtime.context import Context
from fourfold.runtime.conversation import Turn, extend
from fourfold.runtime.halts import Abandoned, Stop
from fourfold.runtime.kit import Kit
from fourfold.runtime.store import Release, RunKey, State, Store
from fourfold.runtime.turns import solve_with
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


async def begin(ctx: Context, kit: Kit, start: RunStarted, turns: list[Turn]) -> Opening:
    """Give the context its agent, and a history that ends with the task."""
    if turns and start.history:
        raise ConflictError("history= seeds a new conversation, and this one already has turns")
    ctx.kit, ctx.tools, ctx.output = kit, kit.tools, kit.output
    store, specs = ctx.run.journal.store, kit.tools.specs

    async def brief() -> Briefing:
        if kit.saved != (store, specs):
            await store.swap("tools", specs.digest, None, to_json(specs.specs))
            kit.saved = (store, specs)
        unchanged = turns and turns[-1].source == kit.source
        system = turns[-1].system if unchanged else await kit.system_prompt(ctx.deps)
        return Briefing(system=encodable(system), source=kit.source, tools=specs.digest)

    briefing = await boundary.remember(ctx.child(), Briefing, brief)
    system = briefing.system
    if ctx.run.mode == "replay":  # It is there to notice changes, where a resume outlasts them.
        system = system if briefing.source == kit.source else await kit.system_prompt(ctx.deps)
        if any(isinstance(tools, Toolset) for tools in kit.declared):
            ctx.tools = _with_stand_ins(kit.tools, await _stored_tools(store, briefing))
            specs = ctx.tools.specs
    elif briefing.tools != specs.digest:
        specs = ToolSpecs(await _stored_tools(store, briefing))
    ctx.history = History(system=system, tools=specs)
    for index, turn in enumerate(turns, 1):
        extend(ctx.history, turn)
        if index % 100 == 0:
            await asyncio.sleep(0)
    opening = Opening(briefing, ctx.history.digest, len(ctx.history))
    if turns:
        ctx.run.ledger.inherit(turns[-1].unknown)
        ctx.run.crowded = turns[-1].crowded
        ctx.run.conversation_size = ctx.history.size - len(system) - specs.size
    ctx.pose(UserMessage(text=start.task, media=start.media), start.history)
    return opening


async def _stored_tools(store: Store, briefing: Briefing) -> list[ToolSpec]:
    stored = await store.document("tools", briefing.tools)
    return TypeAdapter(list[ToolSpec]).validate_json(stored or "[]")


def _with_stand_ins(tools: Toolbox, stored: list[ToolSpec]) -> Toolbox:
    """Offline there is no server to list its tools, so they are taken as the run saw them."""
    absent = [spec for spec in stored if tools.real_name(spec.name) not in tools]
    stand_ins = [Tool(**spec.model_dump(), fn=lambda **_: None, effect="read") for spec in absent]
    return Toolbox([*tools.values(), *stand_ins])


async def solve(ctx: Context) -> str:
    if ctx.run.crowded and not ctx.agent:
        await compact(ctx, ctx.history, required=False)
        ctx.run.crowded = False
    return await solve_with(ctx, ctx.kit.strategy)


async def partial_answer(ctx: Context, stop: Stop) -> str:
    """Never empty: what the strategy had, or the model's closing words, or a plain report."""
    if stop.output.strip():
        return stop.output
    work = work_so_far(ctx.run.journal.events)
    if stop.reason in ("step_limit", "tool_call_limit") and ctx.run.mode != "abandon":
        closing = ctx.branch()
        closing.closing = True
        prompt = (
            f"{stop.detail} No more tools can be called. Give the best answer that you can, "
            f"and say what is still unknown or undone.\n{await ctx.remember(work)}"
        )
        try:
            thought = await closing.ask(Think(history=ctx.history.fork(prompt), use_tools=False))
        except (Abandoned, ReplayError, StoreError):
            raise
        except Exception as error:  # The report below is still worth having.
            ctx.run.log(logging.WARNING, "closing.failed", error=type(error).__name__)
        else:
            if thought.text.strip() and not thought.calls:
                return thought.text
    return f"{stop.detail}\nWork so far:\n{work}" if work else stop.detail


def seal(ctx: Context, opening: Opening, state: State, output: str) -> Release:
    """The run's turn of its conversation. It always ends with words from the assistant."""
    history = ctx.history
    resets = history.rewrites > 0
    added = history.messages[0 if resets else opening.length :]
    last = added[-1]
    if state in ("cancelled", "error"):
        has_calls = any(isinstance(message, ToolResults) for message in added)
        work = "" if has_calls else work_so_far(ctx.run.journal.events)
        output = "\n".join(filter(None, (output, "[interrupted]", work)))
    said = AssistantMessage(text=output or "(no answer)", is_report=state != "completed")
    if not isinstance(last, AssistantMessage):
        added.append(said)
    elif last.text != output:  # An answer that was not accepted.
        added[-1] = said
    base = History(system=history.system, tools=history.tools).digest if resets else opening.base
    briefing = opening.briefing
    turn = Turn(
        system=briefing.system,
        source=briefing.source,
        base=base,
        messages=tuple(added),
        unknown=tuple(sorted(ctx.run.ledger.unknown | ctx.run.ledger.inherited)),
        crowded=ctx.run.crowded and not resets,
    )
    return Release(state, turn.model_dump_json().encode(), resets)


async def delegate(ctx: Context, kit: Kit, task: str) -> str:
    """Run another agent inside this run: same budget, journal, trace and cancellation."""
    if ctx.depth >= ctx.limits.depth:
        raise ToolError(f"Sub-agents may be nested {ctx.limits.depth} deep at most.")
    child = ctx.branch(anew=True)
    child.agent, child.depth = kit.name, ctx.depth + 1
    child.labels, child.quiet = (*ctx.labels, kit.name), True
    ctx.run.journal.audience.sub_agents[kit.name] = kit.bus
    tracing = ctx.run.tracing
    span = tracing and tracing.agent(kit.name, kit.strategy_name, task, ctx.conversation)
    try:
        with tracing.current(span) if tracing and span else nullcontext():
            await begin(child, kit, RunStarted(task=encodable(task)), [])
            answer = await solve(child)
            if tracing and span:
                tracing.answer(span, answer)
            return answer
    except Stop as stop:
        if stop.spent:
            raise Stop(stop.reason, stop.detail) from None
        own = [event for event in ctx.events if event.meta.path.startswith(f"{child.path}.")]
        told = (f"{kit.name} did not finish. {stop.detail}", stop.output, changes_made(own))
        raise ToolError("\n".join(filter(None, told))) from None
