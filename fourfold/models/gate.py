"""The queue in front of one provider's model, shared by every run, thread and event loop."""

from __future__ import annotations

import asyncio
import math
import os
import threading
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from time import monotonic
from weakref import WeakValueDictionary

from fourfold.errors import ModelError
from fourfold.models.capacity import Attempt
from fourfold.models.pace import Pace

_WAKINGS_A_SECOND = 200
"""Of those that are not first in a queue, however many they are."""
_place = attrgetter("place")


@dataclass(slots=True, eq=False)
class Ticket:
    """One request, through all its attempts. It keeps its place when it comes back."""

    place: int
    failures: int = 0
    attempt: Attempt | None = None
    bell: asyncio.Future[None] | None = field(default=None, repr=False)

    def ring(self) -> bool:
        """Wake the request from any thread. False if its event loop is gone."""
        with suppress(RuntimeError):
            if self.bell:
                self.bell.get_loop().call_soon_threadsafe(_ring, self.bell)
            return True
        return False


class Gate:
    """It has no task or thread of its own: whoever is first in the queue keeps the time."""

    def __init__(self) -> None:
        self.pace = Pace()
        self.complaint = ""
        """What the provider last said went wrong. Not the error, which holds a request."""
        self.status: int | None = None
        # Reentrant, because the collector may end a request of a dead loop at any moment.
        self._lock = threading.RLock()
        self._queue: list[Ticket] = []
        self._issued = self._present = 0

    def arrive(self, model_made: float) -> Ticket:
        """A new request, which has its `attempt` already unless it must `wait`."""
        with self._lock:
            now, pace = monotonic(), self.pace
            if self._present == pace.in_flight:
                pace.recheck(now, model_made)
            self._present += 1
            self._issued += 1
            ticket = Ticket(self._issued)
            if not self._queue and pace.is_open:
                ticket.attempt = pace.send(now)
            return ticket

    async def wait(self, ticket: Ticket, at_most: Callable[[float], float]) -> None:
        """Until the ticket has an attempt.

        `at_most(now)` is asked now and then for the time until which to wait. At that time the
        request goes out of turn, unless the function raises.
        """
        loop, queue = asyncio.get_running_loop(), self._queue
        with self._lock:
            insort(queue, ticket, key=_place)
        while True:
            with self._lock:
                now, ticket.bell = monotonic(), None
                if ticket.attempt:
                    return
                until = at_most(now)
                turn = self._admit(now)
                if not ticket.attempt and until <= now:
                    self._dequeue(ticket)
                    ticket.attempt = self.pace.send(now)
                    self._admit(now, wake_first=True)
                if ticket.attempt:
                    return
                # The others look up too, in case the first one's event loop has stopped.
                look = now + max(1, len(queue) / _WAKINGS_A_SECOND)
                due = min(until, look, turn if queue[0] is ticket else math.inf)
                bell = ticket.bell = loop.create_future()
            timer = loop.call_later(max(due - now, 0.001), _ring, bell)
            try:
                await bell
            finally:
                timer.cancel()

    def settle(self, ticket: Ticket, error: ModelError | None = None) -> None:
        """The ticket's attempt has ended. A refusal that waiting cannot help is an answer too."""
        with self._lock:
            now, attempt, ticket.attempt = monotonic(), ticket.attempt, None
            assert attempt
            if error and error.retryable:
                ticket.failures += 1
                self.complaint, self.status = str(error), error.status
                self.pace.failed(attempt, now, error, ticket.failures)
            else:
                self.pace.answered(attempt, now)
            if self._queue:
                self._admit(now, wake_first=True)

    def leave(self, ticket: Ticket) -> None:
        with self._lock:
            self._present -= 1
            if ticket.attempt:
                self.pace.abandoned(ticket.attempt, monotonic())
            if self._queue:
                self._dequeue(ticket)
                self._admit(monotonic(), wake_first=True)

    def _admit(self, now: float, *, wake_first: bool = False) -> float:
        """Let through all whose turn it is, and say when the next turn may come."""
        queue, pace, turn = self._queue, self.pace, now
        while queue and (turn := pace.turn(now)) <= now:
            # A request that has failed before may be failing through its own fault.
            ticket = min(queue, key=attrgetter("failures")) if pace.needs_probe else queue[0]
            self._dequeue(ticket)
            if ticket.ring():
                ticket.attempt = pace.send(now)
            wake_first = True
        if wake_first and queue:
            queue[0].ring()
        return turn

    def _dequeue(self, ticket: Ticket) -> None:
        at = bisect_left(self._queue, ticket.place, key=_place)
        if self._queue[at : at + 1] == [ticket]:
            del self._queue[at]


def _ring(bell: asyncio.Future[None]) -> None:
    if not bell.done():
        bell.set_result(None)


_in_use: WeakValueDictionary[Hashable, Gate] = WeakValueDictionary()


@lru_cache(maxsize=128)
def gate_for(key: Hashable) -> Gate:
    """A gate lasts while a request is at it, or while it is among the latest that were used."""
    return _in_use.setdefault(key, Gate())


def _forget_all() -> None:
    gate_for.cache_clear()
    _in_use.clear()


if hasattr(os, "register_at_fork"):  # A child has none of its parent's requests.
    os.register_at_fork(after_in_child=_forget_all)
