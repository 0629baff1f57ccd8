"""The state that all branches of one run share. On resume it is rebuilt from the journal."""

from __future__ import annotations

import asyncio
import logging
from concurrent.futures import Future
from typing import Literal

from fourfold.errors import ReplayError
from fourfold.messages import (
    ActionStarted,
    Approval,
    Event,
    Noted,
    Observation,
    RunEnded,
    RunEntered,
)
from fourfold.messages.base import ancestors
from fourfold.runtime.audience import Voice
from fourfold.runtime.budget import Budget, Limits
from fourfold.runtime.guard import Guard, Tally
from fourfold.runtime.journal import Journal
from fourfold.runtime.ledger import Ledger
from fourfold.runtime.turnstile import Turnstile
from fourfold.telemetry.logs import log
from fourfold.telemetry.spans import Tracing

_IDLE_TICKS = 1000


class Execution:
    def __init__(
        self,
        journal: Journal,
        limits: Limits,
        guard: Guard | None,
        tracing: Tracing | None,
        mode: Literal["live", "abandon", "replay"] = "live",
    ) -> None:
        self.journal = journal
        self.tracing = tracing
        self.metrics = journal.audience.metrics
        self.mode = mode
        self.budget = Budget(limits)
        self.tally = Tally(guard) if guard else None
        self.ledger = Ledger(f"{journal.key!r}{journal.events[0].meta.at}")
        self.turnstile = Turnstile(limits.concurrency)
        self.voice = Voice(journal.audience, journal.key.run_id)
        self.recorded: dict[str, int] = {}
        """By path: where the journal has a reply that this process has not yet replayed."""
        self.replayed: set[str] = set()
        self.writes: dict[str, list[str]] = {}
        """By key: the paths of the writes that earlier processes started."""
        self.unanswered: set[str] = set()
        """The paths of the calls that they started and did not finish."""
        self.asked: set[str] = set()
        """The approvals that they asked for."""
        self.turn = 0
        """Rises with each reply that is no observation: the asker has had time to think."""
        self.pausing = False
        self.clock: asyncio.Timeout | None = None
        self.requests = 0
        self.seconds = 0.0
        """How long earlier processes worked on the run."""
        self.trace = ""
        self.conversation_size = 0
        self.crowded = False
        """The earlier turns take up enough of the context window to be worth compacting."""
        self.threads: list[Future[None]] = []
        """Threads of calls that change something, and that were given up on."""

    async def rebuild(self) -> None:
        writes: dict[str, str] = {}
        clock = 0.0
        for index in range(1, len(self.journal.events)):
            if index % 200 == 0:
                await asyncio.sleep(0)
            event = self.journal.events.peek(index)
            meta = event.meta
            if isinstance(event, RunEntered):
                self.trace = event.trace or self.trace
            elif clock:
                self.seconds += max(0, meta.at - clock)
            clock = meta.at if clock or isinstance(event, RunEntered) else 0
            if meta.usage:
                self.budget.usage += meta.usage
                self.budget.requests += meta.usage.requests
            if isinstance(event, RunEnded):  # It also counts what a request cut short had spent.
                self.budget.usage = event.usage
            if meta.digest:
                self.recorded[meta.path] = index
                self.count_turn(event)
            if isinstance(event, Approval):
                self.asked.add(event.id)
            elif isinstance(event, ActionStarted):
                self.unanswered.add(meta.path)
                if event.effect == "write":
                    self.ledger.interrupted[meta.path] += 1
                    self.writes.setdefault(event.key, []).append(meta.path)
                    writes[meta.path] = event.key
            elif isinstance(event, Observation):
                self.budget.tool_calls += 1
                del self.ledger.interrupted[meta.path]
                self.unanswered.discard(meta.path)
                if key := writes.pop(meta.path, event.key):
                    self.observe(key, meta.attempt, event)
        self.ledger.unknown.update(writes.values())

    def is_replayed(self, path: str) -> bool:
        """Whether replay has passed a recorded request, or one that it was asked inside."""
        return any(outer in self.replayed for outer in (path, *ancestors(path)))

    async def check_not_skipped(self, key: str) -> None:
        """A recorded write that replay does not come to was made by code of another shape, and
        today's code is about to make it again."""
        for path in self.writes.get(key, ()):
            idle = 0
            while path in self.recorded and not self.is_replayed(path):
                left = len(self.recorded)
                await asyncio.sleep(0)  # Another branch may be on its way there.
                if (idle := idle + 1 if len(self.recorded) == left else 0) > _IDLE_TICKS:
                    raise ReplayError(
                        f"run {self.journal.key.run_id} differs at event {self.recorded[path] + 1}:"
                        " the code now asks for this finished write in another place"
                    )

    def count_turn(self, event: Event) -> None:
        self.turn += bool(event.meta.actor) and not isinstance(event, Observation | Noted)

    def observe(self, key: str, attempt: str, seen: Observation) -> tuple[str, str] | None:
        self.ledger.record(key, attempt, self.turn, seen)
        return self.tally.record(key, attempt, self.turn, seen) if self.tally else None

    async def threads_ended(self, patience: float | None) -> bool:
        """Wait for the threads that may still be changing something."""
        if self.threads:
            await asyncio.wait(map(asyncio.wrap_future, self.threads), timeout=patience)
            self.threads = [thread for thread in self.threads if not thread.done()]
        return not self.threads

    def log(self, level: int, event: str, **fields: object) -> None:
        if self.mode != "replay" or level > logging.WARNING:
            log(level, event, run_id=self.journal.key.run_id, **fields)
