"""The task that owns a run: claim it, work on it, let it go. Run, stream and resume all use it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext
from typing import Any

from fourfold.errors import ConflictError, FourfoldError, ReplayError, StoreError
from fourfold.messages import Event, RunEnded, RunEntered, RunStarted, Suspended
from fourfold.messages.run import FORMAT
from fourfold.models.base import Usage
from fourfold.runtime.agent_parts import Given
from fourfold.runtime.boundary.journal import EventLog, Journal
from fourfold.runtime.boundary.position import ActiveRun
from fourfold.runtime.boundary.stops import Abandoned
from fourfold.runtime.bus.feed import Feed
from fourfold.runtime.bus.listeners import Audience
from fourfold.runtime.context import Context
from fourfold.runtime.runs import claims, crashes
from fourfold.runtime.runs.briefing import begin, earlier_turns
from fourfold.runtime.runs.ending import THREAD_GRACE_SECONDS, Ending, until_it_ends
from fourfold.runtime.runs.intake import screened_start
from fourfold.runtime.runs.orders import Order
from fourfold.runtime.runs.registry import POLL_SECONDS, Interruption, RunRegistry
from fourfold.state.result import Result
from fourfold.stores import lease
from fourfold.stores.base import Release, RunKey, RunRecord
from fourfold.support.lifecycle import awaited
from fourfold.telemetry.metrics import Metrics
from fourfold.telemetry.spans import Tracing, traceparent

_PERSON_POLL_SECONDS = 1
_WHY = {
    "cancelled": "The run was cancelled.",
    "caller_left": "The caller left before the run ended.",
    "abandoned": "The run was closed without being resumed.",
}


class RunTask:
    def __init__(
        self,
        registry: RunRegistry,
        order: Order,
        *,
        feed: Feed | None = None,
        retried: Callable[[Exception], bool] | None = None,
    ) -> None:
        """With a start it begins the run, or joins it. Without one it resumes it.

        An error for which `retried` is true is raised without ending the run.
        """
        self.key, purpose = order.key, order.purpose
        self.was_held = False
        self.is_owned = asyncio.get_running_loop() in registry.entries
        """It began inside `async with agent`, and must end with it."""
        self.admitted = asyncio.Event()
        """Set once this process or another is working on the run, or it needs no work."""
        self._registry = registry
        self._order = order
        self._start = order.start
        self._deps = order.deps
        self._parts = registry.parts
        self._feed = feed
        self._purpose = purpose
        self._closing = purpose in ("cancel", "abandon")
        """It replays the run only to end it."""
        self._retried = retried
        self._run: ActiveRun | None = None
        self._interruption: Interruption | None = None
        self._interruptible = self._has_begun = self._is_new = False
        self._fed = 0
        self._deadline: float | None = None
        self._is_queued = True
        """It may have to wait for its conversation's earlier turns."""
        self.task: asyncio.Task[Result[Any]] = asyncio.create_task(self._drive())
        self.task.add_done_callback(self._done)
        registry.attended.add(self)

    def interrupt(self, why: Interruption = "cancelled") -> None:
        if self._interruption is None:
            self._interruption = why
            self._cancel_task()

    def pause(self) -> None:
        """Stop at the next request, with nothing in flight, and leave the run resumable."""
        if self._run and self._has_begun:
            self._run.pausing = True
        else:
            self.interrupt("suspended")

    def wind_down(self, deadline: float) -> None:
        """Go on until then, but pause rather than begin a write that might be cut short."""
        self._deadline = deadline
        if self._run:
            self._run.deadline = deadline
        if self._run and self._is_queued:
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
        self._registry.attended.discard(self)
        self.admitted.set()
        self._deps = self._run = None
        del self._order
        if self._feed:
            self._feed.close()
        if not task.cancelled():
            task.exception()  # It is logged and journaled, and a detached run has no caller.

    async def _drive(self) -> Result[Any]:
        registry, holder = self._registry, lease.new_holder()
        try:
            self._allow_interruption()
            async with registry.store, AsyncExitStack() as opened:
                try:
                    acquired = await self._acquire(holder, opened)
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
            name, run_id = self.key.agent, self.key.run_id
            return Result("", "cancelled", why, _WHY[why], run_id, Usage(), [], name)
        finally:
            lease.let_go(holder)

    def _closed(self) -> FourfoldError:
        return FourfoldError(
            f"the agent was closed during run {self.key.run_id!r}, which can be resumed"
        )

    def _detach(self) -> None:
        if run := self._run:
            run.journal.stop()
            if self._registry.holding.get(self.key) is run:
                del self._registry.holding[self.key]
            for feed in run.journal.audience.feeds:
                feed.close()

    async def _open(self, start: RunStarted, opened: AsyncExitStack) -> None:
        """What the run works with, before it is taken."""
        setup = start.setup
        if self._closing:  # It needs no tool, so it may lack any.
            self._parts = self._registry.parts.for_run(
                setup and setup.but(borrowed=(), model=None), Given(), drains=False
            )
            return
        self._parts = self._registry.parts.for_run(
            setup, self._order.given, drains=not self.is_owned
        )
        await opened.enter_async_context(self._parts)

    async def _acquire(
        self, holder: str, opened: AsyncExitStack
    ) -> Result[Any] | tuple[ActiveRun, RunStarted]:
        """Hold the run, or else give the result that it has, or that its holder reaches."""
        registry, store, key = self._registry, self._registry.store, self.key
        if self._start:
            await self._open(self._start, opened)
            self._start = await screened_start(self._parts, store, key, self._start, self._deps)
            self._interruptible = False  # Or the store might have a run that nobody ends.
            if created := await claims.create(store, key, self._start, holder):
                start, self._is_queued, self._fed = created[0], bool(created[1]), 1
                self._is_new = True
                run = self._hold(1, EventLog([start]))
                run.journal.audience.tell(start)
                return run, start
        while True:
            self._allow_interruption()
            record, held, events = await registry.look(key)
            stored = claims.same_start(key, events, self._start)
            if held:
                self.admitted.set()
                await self._join(record)
                continue
            if self._purpose == "cancel" and claims.was_cut_off(events):
                on_purpose = events[-1].but(reason="cancelled", detail=_WHY["cancelled"])
                await claims.end_again(store, record, events, on_purpose)
                continue
            if not await claims.goes_on(store, record, events, self._purpose):
                if isinstance(end := events[-1], RunEnded):
                    self._catch_up(events)
                    return registry.result(events, end)
                raise StoreError(f"the journal of run {key.run_id!r} has lost its end")
            if not self._closing:
                claims.check_fit(key, stored, registry.parts.strategy_name, self._deps)
            await self._open(stored, opened)
            self._interruptible = False
            if await claims.claim(store, record, holder):
                self._is_queued = bool(stored.conversation) and not self._closing
                events.extend(await store.read(key, len(events)))
                return self._hold(record.epoch + 1, events), stored

    async def _join(self, record: RunRecord) -> None:
        if self._purpose == "cancel":  # Of each holder, since a release clears the request.
            await self._registry.store.request_cancel(self.key)
            if (holder := self._registry.holding.get(self.key)) and holder.task:
                holder.task.get_loop().call_soon_threadsafe(holder.interrupt)
        if self._feed is None:
            await self._registry.released(record)
            return
        async for event in self._registry.follow(self.key, self._fed):
            self._feed.put(event)
            self._fed = event.seq or self._fed

    def _catch_up(self, events: EventLog) -> None:
        async def read(after: int, limit: int) -> list[Event]:
            return [events.peek(index) for index in range(after, after + limit)]

        if self._feed:  # The result keeps the events, which the store may drop.
            self._feed.read = read
            self._feed.catch_up(self._fed, len(events))

    def _hold(self, epoch: int, events: EventLog) -> ActiveRun:
        registry = self._registry
        audience = Audience(registry.parts.bus, Metrics.start(registry.telemetry))
        if self._feed:
            self._catch_up(events)
            audience.feeds.append(self._feed)
        cancel = (lambda: None) if self._closing else self.interrupt
        run = self._run = ActiveRun(
            Journal(registry.store, self.key, epoch, events, audience, cancel),
            registry.guard,
            Tracing.start(registry.telemetry, self.key.run_id),
            self._parts.find_tool,
            "abandon" if self._closing else "live",
        )
        run.interrupt, run.deadline, run.deps = self.interrupt, self._deadline, self._deps
        registry.holding[self.key], self.was_held = run, True
        self.admitted.set()
        return run

    async def _work(self, run: ActiveRun, start: RunStarted) -> Result[Any]:
        parts, journal, tracing = self._parts, run.journal, run.tracing
        began = time.perf_counter()
        run.recorded = await journal.load()
        ctx: Context = Context(run, self._deps, start.conversation)
        ctx.parameters = start.parameters
        span = tracing and tracing.agent(
            parts.name,
            parts.strategy_name,
            start.task,
            start.conversation,
            run.state.trace,
            start.trace,
        )
        with tracing.current(span) if tracing and span else nullcontext():
            run.log(logging.INFO, "run.started", agent=parts.name, resumed=bool(run.recorded))
            ending = Ending(ctx, start, parts.name)
            if tracing and not run.state.trace:
                tracing.screened_before(start)
            try:
                await self._carry_out(ctx, start, ending)
            except asyncio.CancelledError:
                await run.threads_ended(THREAD_GRACE_SECONDS)
                if self._interruption == "suspended":
                    await journal.release(Release("running"), ctx.stamp(Suspended()))
                    raise
                why = self._interruption or "caller_left"
                ending.set("cancelled", why, _WHY[why], run.voice.said)
            except Exception as error:
                is_paused = run.pausing and isinstance(error, Abandoned)
                if (
                    is_paused
                    or ending.would_lose_doubts
                    or (self._retried and self._retried(error))
                ):
                    await journal.release(Release("running"), ctx.stamp(Suspended()))
                    if is_paused:
                        raise self._closed() from None
                    raise
                if self._closing and isinstance(error, Abandoned | ReplayError):
                    ending.set("cancelled", "abandoned", _WHY["abandoned"])
                else:
                    ending.fail(error)
            end = await ending.record()
            run.log(logging.INFO, "run.ended", status=end.status, reason=end.reason)
            if run.metrics:
                run.metrics.ended(parts.strategy_name, end, time.perf_counter() - began)
            if tracing and span:
                tracing.ended(span, end, ending.error)
            if ending.error:
                if self._is_queued and self._start and isinstance(ending.error, ConflictError):
                    await journal.store.delete(self.key)  # A refused turn leaves no trace.
                ending.error.result = Result.of(journal.events, end)
                raise ending.error
        return self._registry.result(journal.events, end)

    async def _carry_out(self, ctx: Context, start: RunStarted, ending: Ending) -> None:
        registry, run = self._registry, ctx.run
        is_revived = self._purpose == "revive"
        is_hopeless = crashes.is_hopeless(run.state) and not is_revived
        try:
            if not ending.would_lose_doubts:
                self._allow_interruption()
            if self._is_queued and start.conversation:
                await self._wait_for_turn(
                    start.conversation, is_patient=self._start is None or start.detached
                )
                self._is_queued = False
            is_suspect = run.state.crashes and not (is_hopeless or self._closing)
            async with crashes.apart(run) if is_suspect else nullcontext():
                trace = traceparent() if run.tracing else ""
                limits = None if self._is_new else self._order.limits
                await ctx.record(
                    RunEntered(trace=trace, format=FORMAT, revived=is_revived, limits=limits)
                )
                if not self._is_new:  # Or a crash before its next request would not be counted.
                    await run.journal.flush()
                if run.recorded or not is_hopeless:  # Its instructions may be what crashes.
                    turns = await earlier_turns(registry.store, self.key, start.conversation)
                    ending.opening = await begin(ctx, self._parts, start, turns)
                self._allow_interruption()
                if is_hopeless or not ending.opening:
                    raise Abandoned if self._closing else crashes.set_aside(run)
                self._has_begun = True
                await until_it_ends(ending.opening, ending)
        finally:
            self._interruptible = False

    async def _wait_for_turn(self, conversation: str, *, is_patient: bool) -> None:
        """Wait for the conversation's earlier runs to end. One that nobody holds is resumed if
        nobody waited for it, and else closed, since its caller has moved on."""
        registry, store = self._registry, self._registry.store
        while True:
            try:
                ahead = await claims.turn_ahead(store, self.key, conversation)
            except ConflictError:
                if not is_patient:
                    raise
                await asyncio.sleep(_PERSON_POLL_SECONDS)
                continue
            if ahead is None:
                return
            if self._deadline:
                self._interruption = "suspended"
                raise asyncio.CancelledError
            if lease.is_held(ahead):
                await registry.released(ahead)
            elif (start := await claims.beginning(store, ahead.key)) and start.scheduled:
                await asyncio.sleep(POLL_SECONDS)  # A worker will come for it.
            elif start:
                await self._take_over(ahead.key, start)

    async def _take_over(self, key: RunKey, start: RunStarted) -> None:
        registry, deps_for = self._registry, self._registry.deps_for
        deps = await awaited(deps_for(key.owner or None)) if deps_for else None
        is_owed = (deps_for or start.detached) and (deps is not None or not start.has_deps)
        is_owed = is_owed and start.strategy == registry.parts.strategy_name
        is_owed = is_owed and not (start.setup and start.setup.borrowed)
        task = RunTask(registry, Order(key, "deliver" if is_owed else "abandon", deps=deps)).task
        await asyncio.wait([task])
        error = task.exception()
        if error and (isinstance(error, StoreError) or not getattr(error, "result", None)):
            raise error
