"""What strategies, actors and tools are given: the one way to ask, branch and remember."""

from __future__ import annotations

import random
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic_core import to_jsonable_python

from fourfold.errors import ConfigurationError
from fourfold.history import AssistantMessage, ChatMessage, History, Media, UserMessage
from fourfold.messages import Event, Meta, Noted, Request
from fourfold.models.base import Model, ModelRequest, Reply, Usage
from fourfold.result import changes_made
from fourfold.runtime import boundary
from fourfold.runtime.budget import Limits
from fourfold.runtime.execution import Execution
from fourfold.runtime.group import Group
from fourfold.runtime.output import OutputType
from fourfold.support.values import encodable
from fourfold.telemetry.sections import Section
from fourfold.tools.callback import Deps, ToolContext
from fourfold.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from fourfold.runtime.kit import Kit

T = TypeVar("T")
EventT = TypeVar("EventT", bound=Event)


class Context(ToolContext[Deps]):
    """A position in a run. One task uses one context; `gather` and `concurrently` make more.

    On resume the strategy runs again and its requests are answered from the journal. It must
    therefore take concurrency, time and randomness from here.
    """

    task: str
    history: History
    """The conversation so far, ending with the task."""
    pinned: tuple[UserMessage, ...]
    """The messages that compaction must keep."""
    output: OutputType | None
    tools: Toolbox
    parameters: Mapping[str, Any]
    """The caller's named values, for templates."""

    # The rest is the runtime's own.
    kit: Kit
    agent = ""
    path = ""
    attempt_id = ""
    labels: tuple[str, ...] = ()
    depth = 0
    quiet = False
    paused = False
    closing = False
    rehearsal = False
    in_tool = False
    changing = False
    spent: list[Usage] | None = None
    section: Section | None = None
    thought_span: Span | None = None
    _children = 0
    _owns_section = False

    def __init__(
        self, run: Execution, deps: Deps, conversation: str | None, parameters: Mapping[str, Any]
    ) -> None:
        self.run = run
        self.deps = deps
        self.run_id = run.journal.key.run_id
        self.owner = run.journal.key.owner or None
        self.conversation = conversation
        self.parameters = parameters

    @property
    def model(self) -> Model:
        """The agent's model."""
        return self.kit.model

    @property
    def limits(self) -> Limits:
        return self.run.budget.limits

    @property
    def events(self) -> Sequence[Event]:
        """The journal. On resume it already holds what came later, so pass whatever you work out
        from it through `remember`."""
        return self.run.journal.events

    @property
    def out_of_time(self) -> bool:
        """Tells the time limit, which ends the run for good, from any other cancellation."""
        return bool(self.run.clock and self.run.clock.expired())

    @property
    def has_check(self) -> bool:
        """Whether the user has said how to tell a right answer, so that no judge is needed."""
        return self.kit.has_check

    def ask(self, request: Request[T]) -> Awaitable[T]:
        """Send a request to its handler, or replay the reply that it got before."""
        return boundary.ask(self.child(), request)

    def complete(self, request: ModelRequest, model: Model | None = None) -> Awaitable[Reply]:
        """Call a model within the run's budget. Only actors and tools may."""
        if self.spent is None:
            raise ConfigurationError("a strategy calls no model itself; it asks an actor")
        return boundary.complete(self, self.spent, model or self.kit.model, request)

    async def publish(self, event: EventT) -> EventT:
        """Record an event and tell the subscribers, once however often the run is resumed."""

        async def given() -> EventT:
            return event

        return await boundary.remember(self.child(), type(event), given)

    async def remember(self, value: Any) -> Any:
        """A JSON value as it was when the run first came here."""
        return (await self.publish(Noted(value=to_jsonable_python(value)))).value

    async def now(self) -> float:
        return float(await self.remember(time.time()))

    def random(self) -> random.Random:
        """A generator that gives the same numbers on resume."""
        return random.Random(f"{self.run_id}/{self.child().path}")

    def concurrently(self) -> Group[Any]:
        """Start branches as they become ready, and take their results as they finish."""
        return Group(self)

    async def gather(self, branches: Iterable[Callable[[Self], Awaitable[T]]]) -> list[T]:
        """Run each function with a context of its own, all at once. If one raises, the others
        still finish first."""
        async with self.concurrently() as group:
            tasks = [group.start(index, branch) for index, branch in enumerate(branches)]
        return [task.result() for task in tasks]

    def branch(
        self, label: str = "", *, quiet: bool = False, anew: bool = False, rehearsal: bool = False
    ) -> Self:
        """A context for a part of the work, with a span of its own inside `with`.

        The text of a `quiet` one is not streamed. `anew` makes it another attempt at the same
        work: a write that an earlier attempt made is held once there. In a `rehearsal` the
        strategy puts the world back, so no write is held and no approval is asked for.
        """
        child = self.child()
        child.rehearsal |= rehearsal
        child.quiet |= quiet
        if anew:
            child.attempt_id = child.path
        if label:
            child.labels = (*self.labels, label)
        child._owns_section = bool(label)
        return child

    async def attempt(self, label: str, advice: str = "", history: History | None = None) -> Self:
        """A branch for another go at the task. It is shown the advice and the writes made so far,
        after a copy of this context's history, or of another `history` to go on from."""
        child = self.branch(label, anew=True)
        child.history = (history or self.history).fork()
        if text := "\n\n".join(filter(None, (advice, await self.changes_so_far()))):
            child.pinned = (*self.pinned, UserMessage(text=text))
            child.history.append(child.pinned[-1])
        return child

    def subtask(
        self,
        task: str,
        *,
        media: Iterable[Media] = (),
        in_conversation: bool = False,
        final: bool = False,
    ) -> Self:
        """A branch that sees only `task` and the attachments, or also the conversation before it.

        Unless it is `final`, it is quiet and answers in text.
        """
        child = self.branch(quiet=not final, anew=True)
        child.output = self.output if final else None
        child.history = History(system=self.history.system, tools=self.history.tools)
        earlier = [
            message.portable() if isinstance(message, AssistantMessage) else message
            for message in (self.history if in_conversation else ())
            if message is not self.pinned[0]
        ]
        child.pose(
            UserMessage(text=encodable(task), media=(*self.pinned[0].media, *media)), earlier
        )
        return child

    async def changes_so_far(self) -> str:
        """The run's writes, worded for a model that must not make them again."""
        return str(await self.remember(changes_made(self.events)))

    def __enter__(self) -> Self:
        if self.run.tracing and self._owns_section:
            self.section = Section(self.run.tracing, self.labels[-1], self.section)
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if self.section and self._owns_section:
            self.section = self.section.leave(error)

    def abandon(self, thread: Future[None]) -> None:
        if self.changing:
            self.run.threads.append(thread)

    def child(self) -> Self:
        """The next position below this one. Its path is the key that replay looks up."""
        child = object.__new__(type(self))
        child.__dict__ = self.__dict__.copy()
        child.path = f"{self.path}.{self._children}" if self.path else str(self._children)
        child._children, child._owns_section = 0, False
        self._children += 1
        return child

    def pose(self, task: UserMessage, earlier: Iterable[ChatMessage] = ()) -> None:
        self.task = task.text
        if self.output:
            task = UserMessage(text=f"{task.text}\n\n{self.output.instruction}", media=task.media)
        self.pinned = (task,)
        for message in (*earlier, task):
            self.history.append(message)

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

    def record(self, event: Event) -> Awaitable[None]:
        """Append an event that replay does not look for."""
        return self.run.journal.append(self.stamp(event))
