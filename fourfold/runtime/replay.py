"""Replay as a test: today's code against a stored run, with no model and no tools."""

from __future__ import annotations

from typing import Any

from fourfold.errors import ReplayError
from fourfold.messages import RunEnded, RunStarted
from fourfold.runtime.audience import Audience
from fourfold.runtime.conduct import begin, earlier_turns, partial_answer, solve
from fourfold.runtime.context import Context
from fourfold.runtime.execution import Execution
from fourfold.runtime.halts import Abandoned, Stop
from fourfold.runtime.host import Host
from fourfold.runtime.journal import EventLog, Journal
from fourfold.runtime.store import RunKey
from fourfold.support.values import shorten


async def replay(host: Host, key: RunKey, deps: Any) -> None:
    """Raise `ReplayError` at the first difference. Nothing is written."""
    record = await host.record(key)
    events = EventLog(await host.store.read(key))
    start, end = events[0], events[-1]
    assert isinstance(start, RunStarted)
    journal = Journal(host.store, key, record.epoch, events, Audience(host.kit.bus), lambda: None)
    journal.stop()
    run = Execution(journal, host.limits, host.guard, None, "replay")
    await run.rebuild()
    ctx: Context = Context(run, deps, start.conversation, start.parameters)
    # A run that was cut short has no reply to its last requests, and that is no difference.
    ending = end if isinstance(end, RunEnded) and end.reason != "time_limit" else None
    ending = ending if record.state in ("completed", "stopped", "failed") else None
    try:
        await begin(ctx, host.kit, start, await earlier_turns(host.store, key, start.conversation))
        try:
            outcome = ("answered", await solve(ctx))
        except Stop as stop:
            await partial_answer(ctx, stop)
            outcome = (stop.reason, stop.output)
    except Abandoned as beyond:
        if ending:
            raise ReplayError(f"run {key.run_id} differs: {beyond}") from None
        return
    if index := next((i for path, i in run.recorded.items() if not run.is_replayed(path)), None):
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
