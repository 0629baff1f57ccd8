"""A subscriber's queue. Whatever the subscriber does, no run waits for it or fails with it."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from opentelemetry import context

from fourfold.messages import Event, EventsDropped
from fourfold.telemetry.logs import log
from fourfold.telemetry.metrics import Metrics

CAPACITY = 10_000
Subscription = tuple[tuple[type, ...], Callable[[Event], Awaitable[object]]]


class Mailbox:
    """It has a queue for each event loop with mail, and none otherwise."""

    def __init__(self, name: str, subscriptions: Sequence[Subscription]) -> None:
        self.name = name
        self.subscriptions = subscriptions
        self.queues: dict[asyncio.AbstractEventLoop, _Queue] = {}

    @property
    def worker(self) -> asyncio.Task[None] | None:
        queue = self.queues.get(asyncio.get_running_loop())
        return queue.worker if queue else None

    def wants(self, kind: type[Event]) -> bool:
        return any(issubclass(kind, accepts) for accepts, _ in self.subscriptions)

    def put(self, event: Event, sender: context.Context, metrics: Metrics | None) -> None:
        loop = asyncio.get_running_loop()
        queue = self.queues.get(loop) or self.queues.setdefault(loop, _Queue(self))
        queue.put(event, sender, metrics)


class _Queue:
    def __init__(self, mailbox: Mailbox) -> None:
        self._name = mailbox.name
        self._subscriptions = mailbox.subscriptions
        self._among = mailbox.queues
        self._queue: deque[tuple[Event, context.Context]] = deque()
        self._dropped = 0
        self._metrics: Metrics | None = None
        # An empty context, so that one run's variables do not follow the worker into another.
        self.worker = asyncio.create_task(self._work(), context=contextvars.Context())
        self.worker.add_done_callback(self._retire)

    def put(self, event: Event, sender: context.Context, metrics: Metrics | None) -> None:
        self._metrics = metrics
        if len(self._queue) >= CAPACITY:
            self._queue.popleft()
            self._drop(1)
        self._queue.append((event, sender))

    async def _work(self) -> None:
        while self._queue:
            if missed := self._take_missed():
                await self._deliver(EventsDropped(count=missed), context.Context())
                continue
            await self._deliver(*self._queue.popleft())
            if len(self._queue) % 256 == 255:
                await asyncio.sleep(0)
        del self._among[self.worker.get_loop()]

    def _retire(self, worker: asyncio.Task[None]) -> None:
        if self._among.get(worker.get_loop()) is self:  # It was cancelled, with mail left.
            del self._among[worker.get_loop()]
            self._drop(len(self._queue))
            self._take_missed()

    def _drop(self, count: int) -> None:
        self._dropped += count
        if self._metrics and count:
            self._metrics.dropped(self._name, count)

    def _take_missed(self) -> int:
        missed, self._dropped = self._dropped, 0
        if missed:
            log(logging.WARNING, "subscriber.dropped", actor=self._name, count=missed)
        return missed

    async def _deliver(self, event: Event, sender: context.Context) -> None:
        token = context.attach(sender)
        try:
            for accepts, handle in self._subscriptions:
                if isinstance(event, accepts):
                    await handle(event)
        except (Exception, asyncio.CancelledError) as error:
            if self.worker.cancelling():
                raise
            log(
                logging.ERROR,
                "subscriber.failed",
                actor=self._name,
                run_id=event.meta.run_id,
                missed=event.wire_name,
                error=type(error).__name__,
            )
        finally:
            context.detach(token)
