"""The task that owns a run: claim it, work on it, let it go. Run, stream and resume all use it."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import nullcontext
from typing import Any, Literal

from fourfold.errors import ConflictError, FourfoldError, ReplayError, StoreError
from fourfold.messages import Event, Meta, RunEnded, RunEntered, RunStarted
from fourfold.models.base import Usage
from fourfold.result import Result, pending_approvals
from fourfold.runtime import lease
from fourfold.runtime.audience import Audience, Feed
from fourfold.runtime.conduct import begin, earlier_turns
from fourfold.runtime.context import Context
from fourfold.runtime.ending import Ending, until_it_ends
from fourfold.runtime.execution import Execution
from fourfold.runtime.halts import Abandoned
from fourfold.runtime.host import Host
from fourfold.runtime.journal import EventLog, Journal, read_events
from fourfold.runtime.store import UNFINISHED, Release, RunKey, RunRecord
from fourfold.telemetry.spans import Tracing, traceparent
from fourfold.values import shorten

Interruption = Literal["cancelled", "caller_left", "suspended"]
THREAD_GRACE_SECONDS = 5
_WHY = {
    "cancelled": "The run was cancelled.",
    "caller_left": "The caller left before the run ended.",
    "abandoned": "The run was closed without being resumed.",
}


class Driver:
    def __init__(
        self,
        host: Host,
        key: RunKey,
        start: RunStarted | None = None,
        *,
        deps: Any = None,
        feed: Feed | None = None,
        abandon: bool = False,
    ) -> None:
        """With a `start` it begins the run, or joins it. Without one it resumes it, or with
        `abandon` replays it only to close it."""
        self.key = key
        self.journal: Journal | None = None
        self.was_held = False
        self.is_owned = host.entries > 0
        """It began inside `async with agent`, and must end with it."""
        self.admitted = asyncio.Event()
        """Set once the store has the run."""
        self._host = host
        self._start = start
        self._deps = deps
        self._feed = feed
        self._abandon = abandon
        self._interruption: Interruption | None = None
        self._interruptible = False
        self._fed = 0
        self.task: asyncio.Task[Result[Any]] = asyncio.create_task(self._drive())
        self.task.add_done_callback(self._done)
        host.drivers.add(self)

    def interrupt(self, why: Interruption = "cancelled") -> None:
        if self._interruption is None:
            self._interruption = why
            self._cancel_task()

    def _cancel_task(self) -> None:
        if asyncio.current_task() is self.task:  # It might land after the point of no return.
            asyncio.get_running_loop().call_soon(self._cancel_task)
        elif self._interruptible:
            self.task.cancel()

    def _allow_interruption(self) -> None:
        self._interruptible = True
        if self._interruption:
            raise asyncio.CancelledError

    def _done(self, task: asyncio.Task[Result[Any]]) -> None:
        self._host.drivers.discard(self)
        self.admitted.set()
        self._deps = None
        if self._feed:
            self._feed.close()
        if not task.cancelled():
            task.exception()  # It is logged and journaled, and a detached run has no caller.

    async def _drive(self) -> Result[Any]:
        host, holder = self._host, lease.new_holder()
        try:
            self._allow_interruption()
            async with host:
                try:
                    acquired = await self._acquire(holder)
                    if isinstance(acquired, Result):
                        return acquired
                    return await self._work(*acquired)
                finally:
                    self._interruptible = False
                    lease.let_go(holder)
                    self._detach()
        except asyncio.CancelledError:
            if self._interruption == "suspended":
                raise FourfoldError(
                    f"the agent was closed during run {self.key.run_id!r}, which can be resumed"
                ) from None
            why = self._interruption or "caller_left"
            return Result("", "cancelled", why, _WHY[why], self.key.run_id, Usage(), [])
        finally:
            lease.let_go(holder)

    def _detach(self) -> None:
        journal, self.journal = self.journal, None
        if journal:
            journal.stop()
            if self._host.holding.get(self.key) is self:
                del self._host.holding[self.key]
            for feed in journal.audience.feeds:
                feed.close()

    async def _acquire(self, holder: str) -> Result[Any] | tuple[Journal, RunStarted]:
        """Hold the run, or else give the result that it has, or that its holder reaches."""
        host, store, key = self._host, self._host.store, self.key
        if start := self._start:
            now = time.time()
            start = start.model_copy(update={"meta": Meta(run_id=key.run_id, seq=1, at=now)})
            record = RunRecord(
                key,
                start.conversation,
                shorten(start.task, 200).replace("\0", ""),
                created=now,
                updated=now,
                holder=holder,
                lease_until=now + store.lease_seconds,
            )
            self._interruptible = False  # Or the store might have a run that nobody ends.
            if await store.create(record, start.to_json()):
                self._fed = 1
                journal = self._hold(record.epoch, EventLog([start]))
                journal.audience.tell(start)
                return journal, start
        while True:
            self._allow_interruption()
            record = await host.record(key)
            events = EventLog(await store.read(key))
            stored = self._same_start(events)
            self.admitted.set()
            if (await host.record(key)).epoch != record.epoch:
                continue  # It changed hands while its journal was being read.
            if lease.is_held(record):
                await self._join()
                continue
            if not self._goes_on(record, events[-1]):
                if isinstance(end := events[-1], RunEnded):
                    self._catch_up(events)
                    return host.result(events, end)
                raise StoreError(f"the journal of run {key.run_id!r} has lost its end")
            self._interruptible = False
            if await store.claim(key, record.epoch, holder, time.time() + store.lease_seconds):
                events.extend(await store.read(key, len(events)))
                if record.state not in UNFINISHED and await self._is_overtaken(record):
                    await store.append(key, record.epoch + 1, 0, [], 0, Release(record.state))
                    raise ConflictError(
                        f"run {key.run_id!r} cannot go on: its conversation has a later turn"
                    )
                return self._hold(record.epoch + 1, events), stored

    def _same_start(self, events: EventLog) -> RunStarted:
        stored, start = events[0] if events else None, self._start
        if not isinstance(stored, RunStarted):
            raise StoreError(f"the journal of run {self.key.run_id!r} has lost its beginning")
        for name in ("task", "media", "conversation", "parameters") if start else ():
            if getattr(start, name) != getattr(stored, name):
                raise ConflictError(f"run {self.key.run_id!r} exists, with a different {name}")
        return stored

    def _goes_on(self, record: RunRecord, last: Event) -> bool:
        if self._abandon:
            return record.state in UNFINISHED
        if self._start is None:
            return record.state in (*UNFINISHED, "error", "cancelled")
        # A retried request wants the answer that its first try was cut off from.
        was_cut_off = isinstance(last, RunEnded) and last.reason == "caller_left"
        return was_cut_off or record.state in ("running", "error")

    async def _is_overtaken(self, record: RunRecord) -> bool:
        if record.conversation is None:
            return False
        agent, owner, _ = self.key
        latest = await self._host.store.runs(
            agent=agent, owner=owner, conversation=record.conversation, limit=1
        )
        return latest[0].key != self.key

    async def _join(self) -> None:
        if self._feed is None:
            await self._host.released(self.key)
            return
        async for event in self._host.follow(self.key, self._fed):
            self._feed.put(event)
            self._fed = event.seq or self._fed

    def _catch_up(self, events: EventLog) -> None:
        for event in events[self._fed :] if self._feed else ():
            self._feed.put(event)  # type: ignore[union-attr]

    def _hold(self, epoch: int, events: EventLog) -> Journal:
        host = self._host
        audience = Audience(host.kit.bus)
        if self._feed:
            self._catch_up(events)
            audience.feeds.append(self._feed)
        cancel = (lambda: None) if self._abandon else self.interrupt
        self.journal = Journal(host.store, self.key, epoch, events, audience, cancel)
        host.holding[self.key], self.was_held = self, True
        self.admitted.set()
        return self.journal

    async def _queue(self, conversation: str) -> None:
        """Wait for the conversation's earlier runs to end, and close those that nobody holds."""
        host, (agent, owner, run_id) = self._host, self.key
        while True:
            newest_first = await host.store.runs(
                agent=agent, owner=owner, conversation=conversation, states=UNFINISHED, limit=None
            )
            ids = [record.key.run_id for record in newest_first]
            ahead = newest_first[ids.index(run_id) + 1 :] if run_id in ids else []
            if not ahead:
                break
            if waiting := next((record for record in ahead if record.state == "waiting"), None):
                pending = pending_approvals(await read_events(host.store, waiting.key))
                names = ", ".join(f"{approval.id} ({approval.tool})" for approval in pending)
                raise ConflictError(
                    f"conversation {conversation!r} waits for a person: run "
                    f"{waiting.key.run_id!r} needs approval {names}. Resume or cancel that run."
                )
            if lease.is_held(ahead[0]):
                await host.released(ahead[0].key)
            else:
                await asyncio.wait([closing := Driver(host, ahead[0].key, abandon=True).task])
                if isinstance(closing.exception(), StoreError):
                    closing.result()

    async def _work(self, journal: Journal, start: RunStarted) -> Result[Any]:
        host, kit = self._host, self._host.kit
        tracing = Tracing.start(host.telemetry, self.key.run_id)
        mode: Any = "abandon" if self._abandon else "live"
        run = Execution(journal, host.limits, host.guard, tracing, mode)
        await run.rebuild()
        ctx: Context = Context(run, self._deps, start.conversation, start.parameters)
        span = tracing and tracing.agent(
            kit.name, kit.strategy_name, start.task, start.conversation, run.trace
        )
        with tracing.current(span) if tracing and span else nullcontext():
            run.log(logging.INFO, "run.started", agent=kit.name, resumed=bool(run.recorded))
            ending = Ending(ctx, is_new=len(journal.events) == 1)
            try:
                try:
                    await ctx.record(RunEntered(trace=traceparent() if tracing else ""))
                    self._allow_interruption()
                    if start.conversation:
                        await self._queue(start.conversation)
                    turns = await earlier_turns(host.store, self.key, start.conversation)
                    ending.opening = await begin(ctx, kit, start, turns)
                    await until_it_ends(ctx, ending)
                finally:
                    self._interruptible = False
            except asyncio.CancelledError:
                await run.threads_ended(THREAD_GRACE_SECONDS)
                if self._interruption == "suspended":
                    await journal.release(Release("running"))
                    raise
                why = self._interruption or "caller_left"
                ending.set("cancelled", why, _WHY[why], run.voice.said)
            except Exception as error:
                if self._abandon and isinstance(error, Abandoned | ReplayError | ConflictError):
                    ending.set("cancelled", "abandoned", _WHY["abandoned"])
                else:
                    ending.fail(error)
            end = await ending.record()
            run.log(logging.INFO, "run.ended", status=end.status, reason=end.reason)
            if tracing and span:
                tracing.ended(span, end, ending.error)
            if ending.error:
                ending.error.result = Result.of(journal.events, end)
                raise ending.error
        return host.result(journal.events, end)
