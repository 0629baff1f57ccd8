"""One place in an active run."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self, TypeVar

from fourfold.history import History
from fourfold.messages import Act, Event, Meta, Observation
from fourfold.models.base import Listener, Model, Usage
from fourfold.runtime.boundary.call_lock import CallLock
from fourfold.runtime.boundary.journal import Journal
from fourfold.runtime.bus.listeners import Voice
from fourfold.runtime.bus.routing import Bus
from fourfold.state.budget import Limits
from fourfold.state.call_keys import CallKeys, FindTool
from fourfold.state.guard import Guard
from fourfold.telemetry.logs import log
from fourfold.telemetry.sections import Section
from fourfold.telemetry.spans import Tracing
from fourfold.tools.callback import Callback, Deps, ToolContext
from fourfold.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from opentelemetry.trace import Span

EventT = TypeVar("EventT", bound=Event)
Mode = Literal["live", "abandon", "replay"]


class ActiveRun:
    """A run while this process holds it. What outlasts the process is in `state`."""

    def __init__(
        self,
        journal: Journal,
        guard: Guard | None,
        tracing: Tracing | None,
        find_tool: FindTool,
        mode: Mode = "live",
    ) -> None:
        self.journal = journal
        self.state = journal.state
        self.guard = guard
        self.tracing = tracing
        self.metrics = journal.audience.metrics
        self.mode = mode
        self.voice = Voice(journal.audience, journal.key.run_id)
        self.entered = journal.next_seq
        """Entries numbered below this are from earlier processes."""
        self.keys = CallKeys(self.state.writes, find_tool, self.entered)
        self.recorded: dict[str, int] = {}
        """By path: where the journal has a reply that this process has not yet replayed."""
        self.replayed: set[str] = set()
        self.answered: set[str] = set()
        """The paths of the calls that interceptors have answered. They may have left work going."""
        self.task = asyncio.current_task()
        self.interrupt: Callable[[], object] = lambda: None
        self.deps: Any = None
        self.pausing = False
        self.deadline: float | None = None
        """When a shutdown will stop the run, by the event loop's clock."""
        self.clock: asyncio.Timeout | None = None
        self.asked = 0
        self.slot = self.heard = 0
        """The inbox's next slot, and how many messages have reached a model that answers."""
        self.is_deaf = False
        self.conversation_size = 0
        self.crowded = False
        """The earlier turns take up enough of the context window to be worth compacting."""
        self.threads: list[Future[None]] = []
        """Threads of calls that change something, and that were given up on."""
        self.own_thread: asyncio.Lock | None = None
        self.landing: asyncio.Event | None = None
        """Set when a model request ends, if another waits for room in the budget."""
        self.dearest: dict[Model, float] = {}

    @property
    def salt(self) -> str:
        """Sets this run's idempotency keys apart from every other's."""
        return f"{self.journal.key!r}{self.journal.events[0].meta.at}"

    def has_time_for(self, seconds: float | None) -> bool:
        if self.deadline is None:
            return True
        return seconds is not None and asyncio.get_running_loop().time() + seconds < self.deadline

    async def threads_ended(self, patience: float | None) -> bool:
        """Wait for the threads that may still be changing something."""
        if self.threads:
            await asyncio.wait(map(asyncio.wrap_future, self.threads), timeout=patience)
            self.threads = [thread for thread in self.threads if not thread.done()]
        return not self.threads

    def log(self, level: int, event: str, **fields: object) -> None:
        if self.mode != "replay" or level > logging.WARNING:
            log(level, event, run_id=self.journal.key.run_id, **fields)


@dataclass(eq=False, slots=True)
class Seat:
    """An agent or a sub-agent at work in a run, with what it has in flight."""

    name: str
    path: str
    bus: Bus
    model: Model
    tools: Toolbox
    has_check: bool
    has_reflector: bool
    thinker: Model
    """The model whose cache holds the conversation."""
    limits: Limits
    callers: tuple[Seat, ...]
    """The agents that it works for, the nearest first."""
    lock: CallLock
    agent: str = ""
    """Its name in the journal, where the run's own agent has none."""
    depth_of_labels: int = 0
    starts_early: bool = False
    retries: int = 0
    """How often an answer that fails the check goes back."""
    guardrails: Sequence[Callback] = ()
    """For its output."""
    passed: set[int] = field(default_factory=set)
    """The hashes of the texts that they have passed."""
    calls: int = 0
    requests: int = 0
    tokens: int = 0
    """The most that the requests in flight may come to, as `cost` is."""
    cost: list[float] = field(default_factory=list)
    unrecorded: dict[int, list[Usage]] = field(default_factory=dict)
    """What has been spent on replies that are not yet in the journal."""


class Begun(NamedTuple):
    """A read that is under way before it is asked for."""

    task: asyncio.Task[Observation]
    span: Span | None


class Early(Protocol):
    def hear(self, history: History, listener: Listener) -> Listener: ...

    def take(self, at: Position, request: Act) -> Begun | None: ...


class Position(ToolContext[Deps]):
    seat: Seat
    tools: Toolbox
    agent = ""
    path = ""
    attempt_id = ""
    labels: tuple[str, ...] = ()
    quiet = False
    paused = False
    """It is behind a call that waits for a person."""
    answers = True
    """What its model says may be the agent's answer, as a worker's reply is not."""
    hears = True
    """Messages that the user sends are meant for it, as they are not for a sub-agent."""
    is_private = False
    """Guardrails have yet to see its text, so no span may."""
    closing = False
    rehearsal = False
    in_tool = False
    finishing = False
    """It belongs to a call that has begun, so it goes on although the run is pausing."""
    changing = False
    as_asked = ""
    """The fingerprint of a call that a person may be asked about."""
    early: Early | None = None
    begun: Begun | None = None
    spent: list[Usage] | None = None
    section: Section | None = None
    thought_span: Span | None = None
    _children = 0
    _owns_section = False
    _asks_as: Any = None

    def __init__(self, run: ActiveRun, deps: Deps, conversation: str | None) -> None:
        self.run = run
        self.deps = deps
        self.run_id = run.journal.key.run_id
        self.owner = run.journal.key.owner or None
        self.conversation = conversation

    @property
    def next_path(self) -> str:
        if self._asks_as:
            return str(self._asks_as.next_path)
        return f"{self.path}.{self._children}" if self.path else str(self._children)

    def child(self) -> Self:
        """The next position below this one. Its path is the key that replay looks up."""
        parent: Self = self._asks_as or self
        child = parent._at(parent.next_path)
        parent._children += 1
        return child

    def named(self, name: str) -> Self:
        """A position below this one that uses up no number, so that it moves no other."""
        parent: Self = self._asks_as or self
        return parent._at(f"{parent.path}.{name}" if parent.path else name)

    def late(self) -> Self:
        """For what is done only because time ran out. A resume may have time left, and then asks
        for something else in this place."""
        return self.named("late")

    def ahead(self, name: str) -> Self:
        """A named position that belongs to the next request."""
        parent: Self = self._asks_as or self
        return parent._at(f"{parent.next_path}.{name}")

    def _at(self, path: str) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        other.path, other._children, other._owns_section = path, 0, False
        return other

    def seen_by(self, caller: Seat) -> Self:
        """For a caller's interceptor: it sees this agent's tools, and asks its own actors."""
        asker = self.named(f"caller{len(caller.callers)}")
        view = asker._at(self.path)
        asker.seat, asker.tools = caller, caller.tools
        asker.agent, asker.answers, asker.hears = caller.agent, False, False
        view.seat, view._asks_as = caller, asker
        return view

    def stamp(self, event: EventT, **reply: Any) -> EventT:
        meta = Meta(
            run_id=self.run_id,
            seq=self.run.journal.next_seq,
            at=time.time_ns() // 1000 / 1e6,
            path=self.path,
            section=self.labels,
            agent=self.agent,
            attempt=self.attempt_id,
            **reply,
        )
        return event.but(meta=meta)

    def record(self, event: Event, **reply: Any) -> Awaitable[None]:
        """Append an event that replay does not look for."""
        return self.run.journal.append(self.stamp(event, **reply))

    def abandon(self, thread: Future[None]) -> None:
        if self.changing:
            self.run.threads.append(thread)

    def own_thread(self) -> AbstractAsyncContextManager[object]:
        self.run.own_thread = self.run.own_thread or asyncio.Lock()
        return self.run.own_thread
