"""The task that owns a run: claim it, work on it, let it go. Run, stream and resume all use it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal

from fourfold.errors import ConflictError, FourfoldError, ReplayError, StoreError
from fourfold.messages import Event, RunEnded, RunEntered, RunStarted
from fourfold.models.base import Usage
from fourfold.result import Result
from fourfold.runtime import admission, lease
from fourfold.runtime.audience import Audience, Feed
from fourfold.runtime.conduct import begin, earlier_turns
from fourfold.runtime.context import Context
from fourfold.runtime.ending import THREAD_GRACE_SECONDS, Ending, until_it_ends
from fourfold.runtime.execution import Execution
from fourfold.runtime.halts import Abandoned
from fourfold.runtime.host import POLL_SECONDS, Host
from fourfold.runtime.journal import EventLog, Journal
from fourfold.runtime.store import Release, RunKey, RunRecord
from fourfold.telemetry.metrics import Metrics
from fourfold.telemetry.spans import Tracing, traceparent

Interruption = Literal["cancelled", "caller_left", "suspended"]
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
        purpose: admission.Purpose,
        start: RunStarted | None = None,
        *,
        deps: Any = None,
        feed: Feed | None = None,
        retried: Callable[[Exception], bool] | None = None,
    ) -> None:
        """With a `start` it begins the run, or joins it. Without one it resumes it.

        An error for which `retried` is true is raised without ending the run.
        """
        self.key = key
        self.journal: Journal | None = None
        self.was_held = False
        self.is_owned = host.entries > 0
        """It began inside `async with agent`, and must end with it."""
        self.admitted = asyncio.Event()
        """Set once this process or another is working on the run, or it needs no work."""
        self._host = host
        self._start = start
        self._deps = deps
        self._feed = feed
        self._purpose = purpose
        self._closing = purpose in ("cancel", "abandon")
        """It replays the run only to end it."""
        self._retried = retried
        self._execution: Execution | None = None
        self._interruption: Interruption | None = None
        self._interruptible = False
        self._fed = 0
        self.task: asyncio.Task[Result[Any]] = asyncio.create_task(self._drive())
        self.task.add_done_callback(self._done)
        host.drivers.add(self)

    @property
    def unsettled(self) -> list[Event]:
        """The text of the reply that is arriving, for a listener who comes late."""
        return self._execution.voice.unsettled if self._execution else []

    def interrupt(self, why: Interruption = "cancelled") -> None:
        if self._interruption is None:
            self._interruption = why
            self._cancel_task()

    def pause(self) -> None:
        """Stop at the next request, with nothing in flight, and leave the run resumable."""
        if self._execution:
            self._execution.pausing = True
        else:
            self.interrupt("suspended")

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
        self._deps = self._execution = None
        if self._feed:
            self._feed.close()
        if not task.cancelled():
            task.exception()  # It is logged and journaled, and a detached run has no caller.

    async def _drive(self) -> Result[Any]:
        host, holder = self._host, lease.new_holder()
        try:
            self._allow_interruption()
            async with host.store if self._closing else host:
                try:
                    acquired = await self._acquire(holder)
                    if isinstance(acquired, Result):
                        return acquired
                    return await self._work(*acquired)
                finally:
                    self._interruptible = False
                    lease.let_go(holder)  # Before the agent closes, which can take a while.
                    self._detach()
        except asyncio.CancelledError:
            if self._interruption == "suspended":
                raise self._closed() from None
            why = self._interruption or "caller_left"
            return Result("", "cancelled", why, _WHY[why], self.key.run_id, Usage(), [])
        finally:
            lease.let_go(holder)

    def _closed(self) -> FourfoldError:
        return FourfoldError(
            f"the agent was closed during run {self.key.run_id!r}, which can be resumed"
        )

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
        if self._start:
            self._interruptible = False  # Or the store might have a run that nobody ends.
            if start := await admission.create(store, key, self._start, holder):
                self._fed = 1
                journal = self._hold(1, EventLog([start]))
                journal.audience.tell(start)
                return journal, start
        while True:
            self._allow_interruption()
            record, held, events = await host.look(key)
            stored = admission.same_start(key, events, self._start)
            if held:
                self.admitted.set()
                await self._join(record)
                continue
            if self._purpose == "cancel" and admission.was_cut_off(events):
                on_purpose = events[-1].but(reason="cancelled", detail=_WHY["cancelled"])
                await admission.end_again(store, record, events, on_purpose)
                continue
            if not await admission.goes_on(store, record, events, self._purpose):
                if isinstance(end := events[-1], RunEnded):
                    self._catch_up(events)
                    return host.result(events, end)
                raise StoreError(f"the journal of run {key.run_id!r} has lost its end")
            if not self._closing and stored.strategy != host.kit.strategy_name:
                raise ReplayError(
                    f"run {key.run_id!r} began with the strategy {stored.strategy!r}, "
                    f"not {host.kit.strategy_name!r}"
                )
            self._interruptible = False
            if await admission.claim(store, record, holder):
                events.extend(await store.read(key, len(events)))
                return self._hold(record.epoch + 1, events), stored

    async def _join(self, record: RunRecord) -> None:
        if self._purpose == "cancel":  # Of each holder, since a release clears the request.
            await self._host.store.request_cancel(self.key)
            if holder := self._host.holding.get(self.key):
                holder.interrupt()
        if self._feed is None:
            await self._host.released(record)
            return
        async for event in self._host.follow(self.key, self._fed):
            self._feed.put(event)
            self._fed = event.seq or self._fed

    def _catch_up(self, events: EventLog) -> None:
        for event in events[self._fed :] if self._feed else ():
            self._feed.put(event)  # type: ignore[union-attr]

    def _hold(self, epoch: int, events: EventLog) -> Journal:
        host = self._host
        audience = Audience(host.kit.bus, Metrics.start(host.telemetry))
        if self._feed:
            self._catch_up(events)
            audience.feeds.append(self._feed)
        cancel = (lambda: None) if self._closing else self.interrupt
        self.journal = Journal(host.store, self.key, epoch, events, audience, cancel)
        host.holding[self.key], self.was_held = self, True
        self.admitted.set()
        return self.journal

    async def _queue(self, conversation: str) -> None:
        """Wait for the conversation's earlier runs to end, and close those that nobody holds."""
        host = self._host
        while ahead := await admission.turn_ahead(host.store, self.key, conversation):
            if lease.is_held(ahead):
                await host.released(ahead)
            elif (start := await admission.beginning(host.store, ahead.key)) and start.scheduled:
                await asyncio.sleep(POLL_SECONDS)  # A worker will come for it.
            else:
                await asyncio.wait([closing := Driver(host, ahead.key, "abandon").task])
                if isinstance(closing.exception(), StoreError):
                    closing.result()

    async def _work(self, journal: Journal, start: RunStarted) -> Result[Any]:
        host, kit = self._host, self._host.kit
        began = time.perf_counter()
        tracing = Tracing.start(host.telemetry, self.key.run_id)
        closing = self._closing
        run = Execution(journal, host.limits, host.guard, tracing, "abandon" if closing else "live")
        await run.rebuild()
        ctx: Context = Context(run, self._deps, start.conversation, start.parameters)
        span = tracing and tracing.agent(
            kit.name, kit.strategy_name, start.task, start.conversation, run.trace, start.trace
        )
        with tracing.current(span) if tracing and span else nullcontext():
            run.log(logging.INFO, "run.started", agent=kit.name, resumed=bool(run.recorded))
            ending = Ending(ctx, is_new=len(journal.events) == 1 and not start.scheduled)
            try:
                try:
                    await ctx.record(RunEntered(trace=traceparent() if tracing else ""))
                    self._allow_interruption()
                    if start.conversation and not closing:
                        await self._queue(start.conversation)
                    turns = await earlier_turns(host.store, self.key, start.conversation)
                    ending.opening = await begin(ctx, kit, start, turns)
                    self._execution = run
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
                is_paused = run.pausing and isinstance(error, Abandoned)
                if is_paused or (self._retried and self._retried(error)):
                    await journal.release(Release("running"))
                    if is_paused:
                        raise self._closed() from None
                    raise
                if closing and isinstance(error, Abandoned | ReplayError | ConflictError):
                    ending.set("cancelled", "abandoned", _WHY["abandoned"])
                else:
                    ending.fail(error)
            end = await ending.record()
            run.log(logging.INFO, "run.ended", status=end.status, reason=end.reason)
            if run.metrics:
                run.metrics.ended(kit.strategy_name, end, time.perf_counter() - began)
            if tracing and span:
                tracing.ended(span, end, ending.error)
            if ending.error:
                ending.error.result = Result.of(journal.events, end)
                raise ending.error
        return host.result(journal.events, end)
