"""The journal of a run that this process holds."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import overload

from opentelemetry import context

from fourfold.errors import LeaseLostError, StoreError
from fourfold.messages import Decided, Event
from fourfold.runtime.bus.listeners import Audience
from fourfold.state.fold import RunState
from fourfold.stores import decisions
from fourfold.stores.base import Release, RunKey, Store, lease_lost
from fourfold.support.lifecycle import settle

_HEARTBEAT_SECONDS = 2


class EventLog(Sequence[Event]):
    """A run's events. The frequent ones are kept as bytes until someone looks, which takes a
    fifth of the memory and leaves the garbage collector nothing to walk."""

    def __init__(self, events: Iterable[Event | bytes]) -> None:
        self._events: list[Event | bytes] = list(events)

    def add(self, event: Event, entry: bytes) -> None:
        self._events.append(entry if event.terse else event)

    def extend(self, entries: Iterable[bytes]) -> None:
        self._events += entries

    def peek(self, index: int) -> Event:
        """An event, without keeping it decoded."""
        event = self._events[index]
        return Event.from_json(event) if isinstance(event, bytes) else event

    def __len__(self) -> int:
        return len(self._events)

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if isinstance(index, slice):
            return [self[position] for position in range(*index.indices(len(self)))]
        event = self._events[index] = self.peek(index)
        return event

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


class Journal:
    """Appends are written behind the run and told to the audience once they are stored. Whoever
    is about to call a model or a tool flushes first."""

    def __init__(
        self,
        store: Store,
        key: RunKey,
        epoch: int,
        events: EventLog,
        audience: Audience,
        cancel: Callable[[], object],
    ) -> None:
        self.store = store
        self.key = key
        self.events = events
        self.stored = len(events)
        self.audience = audience
        self.state = RunState()
        self.epoch = epoch
        self._lease = 0.0
        self._cancel: Callable[[], object] | None = cancel
        self._pending: list[tuple[bytes, Event, context.Context]] = []
        self._writer: asyncio.Task[None] | None = None
        self._failure: StoreError | None = None
        self._heartbeat: asyncio.TimerHandle | None = None
        if not store.immediate:
            self._beat(renew=False)

    async def load(self) -> dict[str, int]:
        """Fold the stored entries. Gives the index of each reply among them, by its path."""
        replies = {}
        for index in range(len(self.events)):
            self.state.apply(event := self.events.peek(index))
            if event.meta.digest:
                replies[event.meta.path] = index
            if index % 200 == 199:
                await asyncio.sleep(0)
        return replies

    @property
    def next_seq(self) -> int:
        return len(self.events) + 1

    async def append(self, event: Event) -> None:
        self._add(event)
        if self.store.immediate:
            await self._write()
        elif self._writer is None:
            self._writer = asyncio.create_task(self._write_all())

    def _add(self, event: Event) -> None:
        self._check()
        entry = event.to_json()
        self._pending.append((entry, event, context.get_current()))
        self.events.add(event, entry)
        self.state.apply(event)

    async def flush(self) -> None:
        wanted = len(self.events)
        while self.stored < wanted and self._writer:
            await asyncio.shield(self._writer)
        # A process that was frozen after its commit may have lost the run since.
        while self._heartbeat and self._cancel and not self._failure and time.time() > self._lease:
            self._writer = self._writer or asyncio.create_task(self._write_all())
            await asyncio.shield(self._writer)
        self._check()

    def _check(self) -> None:
        if self._failure:
            raise self._failure
        if not self._cancel:  # To a task that an interceptor left behind.
            raise lease_lost(self.key)

    async def decision(self, approval_id: str) -> Decided | None:
        return await decisions.decision(self.store, self.key, approval_id)

    async def release(self, release: Release, last: Event | None = None) -> None:
        """Write what is left, and the last event, in the step that lets the run go."""
        if last:
            self._add(last)
        self.stop()
        if self._writer:
            await settle([self._writer])
        if not self._failure:
            await self._write(release)
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Take no more entries, so that nothing can start that would not be stored."""
        self._cancel = None
        if self._heartbeat:
            self._heartbeat.cancel()

    def _beat(self, *, renew: bool = True) -> None:
        if renew and self._writer is None and not self._failure:
            self._writer = asyncio.create_task(self._write_all())
        interval = min(_HEARTBEAT_SECONDS, self.store.lease_seconds / 4)
        self._heartbeat = asyncio.get_running_loop().call_later(interval, self._beat)

    async def _write_all(self) -> None:
        try:
            if self._cancel:  # Otherwise `release` is waiting, and writes it all in one commit.
                await self._write()
        finally:
            self._writer = None
        if self._pending and self._cancel and not self._failure:
            self._writer = asyncio.create_task(self._write_all())

    async def _write(self, release: Release | None = None) -> None:
        batch, self._pending = self._pending, []
        lease_until = time.time() + self.store.lease_seconds
        entries = [entry for entry, _, _ in batch]
        try:
            cancel = await self.store.append(
                self.key, self.epoch, self.stored + 1, entries, lease_until, release
            )
        except Exception as error:
            # A renewal that merely failed can be tried again. A lost entry would leave a gap.
            if batch or release or isinstance(error, LeaseLostError) or time.time() > self._lease:
                self._failure = _as_store_error(error)
            return
        self.stored, self._lease = self.stored + len(batch), lease_until
        for _, event, sender in batch:
            self.audience.tell(event, sender)
        if cancel and self._cancel:
            self._cancel()


def _as_store_error(error: Exception) -> StoreError:
    if isinstance(error, StoreError):
        return error
    wrapped = StoreError(f"the store failed: {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


async def read_events(store: Store, key: RunKey, after: int = 0) -> list[Event]:
    events: list[Event] = []
    for entry in await store.read(key, after):
        events.append(Event.from_json(entry))
        if len(events) % 500 == 0:
            await asyncio.sleep(0)
    return events
