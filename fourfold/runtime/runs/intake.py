"""Screening what a user sends, before the store has any of it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from fourfold.errors import FourfoldError
from fourfold.history import UserMessage
from fourfold.messages import Meta, Observation, RunStarted, Screened
from fourfold.runtime.actions.guardrails import screen
from fourfold.runtime.agent_parts import AgentParts
from fourfold.runtime.boundary.journal import EventLog, Journal, read_events
from fourfold.runtime.boundary.position import ActiveRun
from fourfold.runtime.boundary.stops import Refused, Stop
from fourfold.runtime.bus.listeners import Audience
from fourfold.runtime.bus.routing import Bus
from fourfold.runtime.context import Context
from fourfold.runtime.runs import claims
from fourfold.runtime.runs.briefing import earlier_turns, take_seat
from fourfold.stores import MemoryStore, RunKey, Store

_NOBODY = Bus((), (), {})


class MessageRefusedError(FourfoldError, Refused):
    """An input guardrail refused a message that was sent into a run."""


async def screened_start(
    parts: AgentParts, store: Store, key: RunKey, start: RunStarted, deps: Any
) -> RunStarted:
    """With what the input guardrails leave of the task, and of the user's words in its history."""
    if not parts.screens_input:
        return start
    holder = await _keeper(parts, store, key, start)
    earlier = [m.text for m in start.history if isinstance(m, UserMessage) and m.by == "user"]
    *rest, task = await _screen_all(parts, holder, key, start, deps, [*earlier, start.task])
    left = dict(zip(earlier, rest, strict=True))
    history = [
        message.but(text=left[message.text].text or "[A message was removed.]")
        if isinstance(message, UserMessage) and message.text in left
        else message
        for message in start.history
    ]
    media = () if task.outcome == "refused" else start.media
    # OpenSearch's requests have the task once more, as the parameter `question`.
    parameters = {k: task.text if v == start.task else v for k, v in start.parameters.items()}
    return start.but(
        task=task.text,
        media=media,
        history=tuple(history),
        parameters=parameters,
        screened=task.but(text=""),
    )


async def screened_message(
    parts: AgentParts, store: Store, key: RunKey, start: RunStarted, deps: Any, text: str
) -> str:
    holder = await _keeper(parts, store, key, start)
    for event in await read_events(store, key) if parts.team else ():
        if isinstance(event, Observation) and event.handed_to in parts.team:
            holder = event.handed_to
    (screened,) = await _screen_all(parts, holder, key, start, deps, [text])
    if screened.outcome == "refused":
        raise MessageRefusedError(screened.reason)
    return screened.text


async def _keeper(parts: AgentParts, store: Store, key: RunKey, start: RunStarted) -> str:
    """The agent with which earlier turns have left the conversation."""
    turns = await earlier_turns(store, key, start.conversation) if parts.team else []
    return turns[-1].agent if turns else ""


async def _screen_all(
    parts: AgentParts, holder: str, key: RunKey, start: RunStarted, deps: Any, texts: Sequence[str]
) -> list[Screened]:
    """In a run of their own that nobody sees, so that a guardrail has a whole context. The last
    one's `meta` has what they all took, and names the agent that has the conversation."""
    guardrails = [*parts.input_guardrails]
    if holder != parts.name and holder in parts.team:
        known = [guardrail.fn for guardrail in guardrails]
        guardrails += [g for g in parts.team[holder].input_guardrails if g.fn not in known]
    store, scratch, began = MemoryStore(), RunStarted(task=""), time.perf_counter()
    await claims.create(store, key, scratch, holder="")
    journal = Journal(store, key, 1, EventLog([scratch]), Audience(_NOBODY), lambda: None)
    ctx: Context = Context(
        ActiveRun(journal, None, None, parts.find_tool), deps, start.conversation
    )
    ctx.parameters, ctx.task = start.parameters, texts[-1]
    take_seat(ctx, parts, parts.tools, parts.limits, None)
    try:
        done = [await screen(ctx, "input", guardrails, text) for text in texts]
    except FourfoldError:
        raise
    except Stop as stop:
        return [Screened(stage="input", outcome="refused", reason=stop.detail) for _ in texts]
    except Exception as error:
        raise FourfoldError(f"an input guardrail raised {type(error).__name__}") from error
    usage = journal.state.usage if journal.state.usage.requests else None
    meta = Meta(agent=holder, seconds=round(time.perf_counter() - began, 6), usage=usage)
    return [*done[:-1], done[-1].but(meta=meta)]
