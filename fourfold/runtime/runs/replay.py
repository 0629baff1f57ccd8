"""Replay as a test: today's code against a stored run, with no model and no tools."""

from __future__ import annotations

from typing import Any

from fourfold.errors import ReplayError
from fourfold.messages import RunEnded, RunStarted
from fourfold.runtime.agent_parts import Given
from fourfold.runtime.boundary.journal import EventLog, Journal
from fourfold.runtime.boundary.matching import is_replayed
from fourfold.runtime.boundary.position import ActiveRun
from fourfold.runtime.boundary.stops import Abandoned, Stop
from fourfold.runtime.bus.listeners import Audience
from fourfold.runtime.context import Context
from fourfold.runtime.runs.briefing import begin, earlier_turns
from fourfold.runtime.runs.ending import partial_answer
from fourfold.runtime.runs.registry import RunRegistry
from fourfold.runtime.runs.solve import solve
from fourfold.stores.base import RunKey
from fourfold.support.values import shorten


async def replay(registry: RunRegistry, key: RunKey, deps: Any) -> None:
    """Raise `ReplayError` at the first difference. Nothing is written."""
    record = await registry.record(key)
    events = EventLog(await registry.store.read(key))
    start, end = events[0], events[-1]
    assert isinstance(start, RunStarted)
    journal = Journal(
        registry.store, key, record.epoch, events, Audience(registry.parts.bus), lambda: None
    )
    journal.stop()
    run = ActiveRun(journal, registry.guard, None, registry.parts.find_tool, "replay")
    run.recorded = await journal.load()
    ctx: Context = Context(run, deps, start.conversation)
    ctx.parameters = start.parameters
    # A run that was cut short has no reply to its last requests, and that is no difference.
    ending = end if isinstance(end, RunEnded) and end.reason != "time_limit" else None
    ending = ending if record.state in ("completed", "stopped", "failed") else None
    try:
        turns = await earlier_turns(registry.store, key, start.conversation)
        parts = registry.parts.for_run(start.setup, Given(), drains=False)
        opening = await begin(ctx, parts, start, turns)
        try:
            outcome = ("answered", await solve(opening))
        except Stop as stop:
            await partial_answer(opening.ctx, stop)
            outcome = (stop.reason, stop.output)
    except Abandoned as beyond:
        if ending:
            raise ReplayError(f"run {key.run_id} differs: {beyond}") from None
        return
    if index := next((i for path, i in run.recorded.items() if not is_replayed(run, path)), None):
        skipped = events[index]
        raise ReplayError(
            f"run {key.run_id} differs at event {skipped.seq}: the code now ends "
            f"without asking for this {skipped.wire_name}"
        )
    if ending and outcome not in ((ending.reason, ending.output), (ending.reason, "")):
        raise ReplayError(
            f"run {key.run_id} differs at event {ending.seq}: it now ends with {outcome[0]} "
            f"{shorten(outcome[1], 200)!r}, not {ending.reason} {shorten(ending.output, 200)!r}"
        )
