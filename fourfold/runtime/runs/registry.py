"""The runs of one agent: finding them, following them and deciding for them."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Protocol

from fourfold.errors import ConfigurationError, ConflictError, UnknownRunError
from fourfold.messages import Event, RunEnded
from fourfold.runtime.agent_parts import AgentParts
from fourfold.runtime.boundary.journal import EventLog
from fourfold.runtime.boundary.position import ActiveRun
from fourfold.runtime.bus.feed import PAGE, Feed
from fourfold.state.guard import Guard
from fourfold.state.result import Result
from fourfold.stores.base import RunKey, RunRecord, Store
from fourfold.stores.lease import is_held
from fourfold.stores.memory import MemoryStore
from fourfold.support.lifecycle import Resource, settle
from fourfold.telemetry import Telemetry

MAX_ID_CHARS = 256
POLL_SECONDS = 0.2
Interruption = Literal["cancelled", "caller_left", "suspended"]


def checked_id(name: str, value: object) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= MAX_ID_CHARS and value.isprintable()):
        raise ConfigurationError(
            f"{name} must be a string of 1 to {MAX_ID_CHARS} printable characters"
        )
    return value


def _pauses() -> Iterator[float]:
    yield from (0.01, 0.02, 0.05, 0.1)
    while True:
        yield POLL_SECONDS


class Attended(Protocol):
    """A run that this process works on, or waits for."""

    task: asyncio.Task[Result[Any]]
    is_owned: bool

    def interrupt(self, why: Interruption) -> None: ...

    def wind_down(self, deadline: float) -> None: ...


@dataclass(eq=False)
class RunRegistry(Resource):
    parts: AgentParts
    store: Store
    guard: Guard | None
    telemetry: Telemetry
    deps_for: Callable[[str | None], Any] | None = None
    """Makes a run's deps from its owner. A host that sets it answers every turn that it accepts."""
    entries: Counter[asyncio.AbstractEventLoop] = field(default_factory=Counter)
    """How many `async with agent` blocks are open."""
    attended: set[Attended] = field(default_factory=set)
    holding: dict[RunKey, ActiveRun] = field(default_factory=dict)
    """The runs that this agent object is working on."""
    watchers: set[asyncio.Task[None]] = field(default_factory=set)
    """They would resume more runs, so they end before a drain."""
    per_loop = True

    async def open(self) -> None:
        await self.keep(self.store, self.parts)

    def here(self, key: RunKey) -> ActiveRun | None:
        """Another thread's run is followed through the store, as another process's is."""
        run = self.holding.get(key)
        return (
            run if run and run.task and run.task.get_loop() is asyncio.get_running_loop() else None
        )

    async def drain(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        await settle([task for task in [*self.watchers] if task.get_loop() is loop], grace=0)
        owned = [run for run in [*self.attended] if run.is_owned and run.task.get_loop() is loop]
        try:
            for run in () if self.store.immediate else owned:  # Nobody could resume it from memory.
                run.wind_down(loop.time() + seconds)
            if owned:
                await asyncio.wait([run.task for run in owned], timeout=seconds)
        finally:
            for run in owned:
                run.interrupt("suspended")
            await settle([run.task for run in owned])

    def key(self, run_id: str, owner: str | None) -> RunKey:
        scope = "" if owner is None else checked_id("owner", owner)
        return RunKey(self.parts.name, scope, checked_id("run_id", run_id))

    async def record(self, key: RunKey) -> RunRecord:
        if record := await self.store.get(key):
            return record
        advice = "Check the id, and that the agent's name, owner and store are those it began with."
        if isinstance(self.store, MemoryStore):
            advice += (
                " This agent keeps runs only in its own memory. To find one after a restart, "
                'give it a store, such as store="sqlite:///runs.db".'
            )
        raise UnknownRunError(
            f"agent {key.agent!r} has no run {key.run_id!r} for this owner. {advice}"
        )

    async def look(
        self, key: RunKey, after: int = 0, limit: int | None = None
    ) -> tuple[RunRecord, bool, EventLog]:
        """A run's record, whether it is held, and its events. If nobody holds it, these are all
        the events that it had in the record's state."""
        record = await self.record(key)
        while True:
            held = is_held(record)  # First, because a holder writes the end and then lets go.
            events = EventLog(await self.store.read(key, after, limit))
            if held or (now := await self.record(key)).epoch == record.epoch:
                return record, held, events
            record = now

    def result(self, events: Sequence[Event], end: RunEnded) -> Result[Any]:
        result = Result.of(events, end if end.agent else end.but(agent=self.parts.name))
        if end.status == "completed" and self.parts.output:
            try:
                return replace(result, output=self.parts.output.restore(end.output))
            except ValueError as error:
                raise ConflictError(
                    f"the stored answer does not fit this agent's output_type: {error}"
                ) from None
        return result

    async def follow(self, key: RunKey, after: int) -> AsyncGenerator[Event]:
        """The numbered events above `after`, until nobody is working on the run. Where this
        agent is, the live ones come too."""
        pauses = _pauses()
        while True:
            if run := self.here(key):
                audience, feed = run.journal.audience, Feed(partial(self.store.read, key))
                feed.catch_up(after, run.journal.stored)
                for event in run.voice.unsettled:
                    feed.put(event)
                audience.feeds.append(feed)
                del run  # A reader who stalls must not keep the journal.
                try:
                    while heard := await feed.get():
                        if not 0 < heard.seq <= after:
                            after = heard.seq or after
                            yield heard
                finally:
                    audience.feeds.remove(feed)
                continue
            _, held, events = await self.look(key, after, PAGE)
            for index in range(len(events)):
                after, pauses = after + 1, _pauses()
                yield events.peek(index)
            if len(events) < PAGE and not held:
                return
            await asyncio.sleep(0 if len(events) == PAGE else next(pauses))

    async def released(self, held: RunRecord) -> None:
        """Wait until the record's holder has let the run go."""
        key, pauses = held.key, _pauses()
        while (now := await self.store.get(key)) and now.epoch == held.epoch and is_held(now):
            if (run := self.here(key)) and run.task:
                await asyncio.wait([run.task])
            else:
                await asyncio.sleep(next(pauses))
