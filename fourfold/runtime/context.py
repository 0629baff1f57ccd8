"""What strategies, actors and tools are given: the one way to ask, branch and remember."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, Generic, Self, TypeVar

from pydantic_core import to_jsonable_python

from fourfold.errors import ConfigurationError, FourfoldError
from fourfold.history import AssistantMessage, ChatMessage, History, Media, ToolCall, UserMessage
from fourfold.messages import Event, Noted, Request
from fourfold.models.base import Model, ModelRequest, Reply
from fourfold.runtime.boundary.ask import ask, remember
from fourfold.runtime.boundary.position import Position
from fourfold.runtime.boundary.spending import complete
from fourfold.runtime.boundary.stops import Abandoned, Halt, HandedOff, Stop, Waiting
from fourfold.runtime.output_type import OutputType
from fourfold.state.budget import Limits
from fourfold.state.wording import changes_made
from fourfold.support.lifecycle import settle
from fourfold.support.values import Json, encodable
from fourfold.telemetry.sections import Section
from fourfold.tools.callback import Deps

T = TypeVar("T")
EventT = TypeVar("EventT", bound=Event)


class Context(Position[Deps]):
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
    parameters: Mapping[str, Any]
    """The caller's named values, for templates."""
    _validated: tuple[ToolCall, Json] | None = None

    @property
    def model(self) -> Model:
        """The agent's model."""
        return self.seat.model

    @property
    def limits(self) -> Limits:
        return self.seat.limits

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
        return self.seat.has_check

    @property
    def has_reflector(self) -> bool:
        """Whether the user has set one up, and so wants its advice."""
        return self.seat.has_reflector

    @property
    def has_guardrails(self) -> bool:
        """Whether the answer must come from `think`, which screens it before it is stored."""
        return bool(self.seat.guardrails)

    def model_for(self, request: Request[Any]) -> Model:
        own = getattr(request, "model", None)
        return own or self.seat.bus.route(type(request)).actor.model or self.seat.model

    def is_cached_by(self, model: Model) -> bool:
        """Whether this model has just read the conversation, in the form that others send too."""
        return model is self.seat.thinker and not self.output

    def brief(self) -> History:
        """The tools, the instructions, the conversation, the task and what the user has added."""
        history, messages = self.history, self.history.messages
        end = max((n for n, m in enumerate(messages, 1) if m is self.pinned[-1]), default=0)
        later = [m for m in messages[end:] if isinstance(m, UserMessage) and m.by == "user"]
        return History([*messages[:end], *later], system=history.system, tools=history.tools)

    def replays(self, kind: type[Event]) -> bool:
        """Whether the next request has been answered before, by an event of this kind."""
        index = self.run.recorded.get(self.next_path)
        return index is not None and isinstance(self.run.journal.events.peek(index), kind)

    def skip(self) -> None:
        """Leave out a request, so that those after it keep their places in stored runs."""
        self.child()

    def ask(self, request: Request[T]) -> Awaitable[T]:
        """Send a request to its handler, or replay the reply that it got before."""
        return ask(self.child(), request)

    def complete(self, request: ModelRequest, model: Model | None = None) -> Awaitable[Reply]:
        """Call a model within the run's budget. Only actors and tools may."""
        if self.spent is None:
            raise ConfigurationError("a strategy calls no model itself; it asks an actor")
        return complete(self, self.spent, model or self.seat.model, request)

    def arguments_of(self, call: ToolCall) -> Json:
        """The keywords for a call's tool. Its check gets equal ones, with any id that validation
        made up. Raises `ValueError` for bad ones."""
        if self._validated and self._validated[0] == call:
            return deepcopy(self._validated[1])
        tool = self.tools[call.name]
        arguments = tool.validate(call.arguments)
        if tool.check:
            with suppress(Exception):  # What cannot be copied is validated anew.
                self._validated = call, deepcopy(arguments)
        return arguments

    async def publish(self, event: EventT) -> EventT:
        """Record an event and tell the subscribers, once however often the run is resumed."""

        async def given() -> EventT:
            return event

        at = self.child()
        return await remember(at.late() if self.out_of_time else at, type(event), given)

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
            child.pinned = (*self.pinned, UserMessage(text=text, by="runtime"))
            child.history.append(child.pinned[-1])
        return child

    def worker(self, instruction: str, media: Iterable[Media] = ()) -> Self:
        """A quiet branch that sees all that this one does, and does one part of the task."""
        child = self.branch(quiet=True, anew=True)
        child.output, child.answers = None, False
        note = UserMessage(text=encodable(instruction), media=tuple(media), by="runtime")
        child.history, child.pinned = self.history.fork(note), (*self.pinned, note)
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
        child.output, child.answers = self.output if final else None, self.answers and final
        child.history = History(system=self.history.system, tools=self.history.tools)
        earlier = [
            message.portable() if isinstance(message, AssistantMessage) else message
            for message in (self.history if in_conversation else ())
            if not any(message is pin for pin in self.pinned[: 1 + bool(self.output)])
        ]
        child.history.heard = self.history.heard if in_conversation else 0
        child.pose(
            UserMessage(text=encodable(task), media=(*self.pinned[0].media, *media)), earlier
        )
        return child

    async def changes_so_far(self) -> str:
        """The run's writes, worded for a model that must not make them again."""
        return str(await self.remember(changes_made(self.run.state.writes)))

    def __enter__(self) -> Self:
        if (tracing := self.run.tracing) and self._owns_section:
            self.section = Section(tracing.section, tracing.raised, self.labels[-1], self.section)
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if self.section and self._owns_section:
            self.section = self.section.leave(error)

    def pose(self, task: UserMessage, earlier: Iterable[ChatMessage] = ()) -> None:
        self.task = task.text
        form = [UserMessage(text=self.output.instruction, by="runtime")] if self.output else []
        self.pinned = (task, *form)
        for message in (*earlier, *self.pinned):
            self.history.append(message)


class Group(Generic[T]):
    """Leaving `async with` waits for every branch, so that a failure cuts no sibling's write
    short. Only cancelling the run cancels them."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._running: dict[str | int, asyncio.Task[T]] = {}
        self._finished: asyncio.Queue[str | int] = asyncio.Queue()

    def __len__(self) -> int:
        """The branches whose results have not been taken."""
        return len(self._running)

    def start(self, name: str | int, branch: Callable[[Any], Awaitable[T]]) -> asyncio.Task[T]:
        if name in self._running:
            raise ConfigurationError(f"a branch named {name!r} is running; give each its own name")
        ctx = self._ctx.child()
        ctx.quiet = True  # Branches that all spoke at once would be noise.

        async def run() -> T:
            try:
                return await branch(ctx)
            finally:
                self._finished.put_nowait(name)

        task = self._running[name] = asyncio.create_task(run())
        return task

    async def next(self) -> tuple[Any, T]:
        """The name and result of the next branch to finish, in the same order on every resume."""
        try:
            name = (await remember(self._ctx.child(), Noted, self._first_finished)).value
        except Abandoned:
            if self._ctx.run.mode != "live":  # Nothing is recorded where a branch raised.
                await asyncio.gather(*self._running.values())
            raise
        await asyncio.wait([self._running[name]])
        return name, self._running.pop(name).result()

    async def _first_finished(self) -> Noted:
        waiting: list[asyncio.Task[T]] = []
        while len(waiting) < len(self._running):
            name = await self._finished.get()
            task = self._running.get(name)
            if task is None or not task.done():  # Replay has taken it already.
                continue
            if isinstance(task.exception(), Waiting):
                waiting.append(task)  # The others go on for as long as they can.
                continue
            for paused in [n for n, other in self._running.items() if other in waiting]:
                self._finished.put_nowait(paused)
            # These two come again on resume, and must then come at the same place.
            if not isinstance(task.exception(), Stop | HandedOff):
                task.result()
            return Noted(value=name)
        raise Waiting if waiting else FourfoldError("next() was called with no branch running")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        tasks = list(self._running.values())
        try:
            if tasks and not isinstance(error, asyncio.CancelledError):
                await asyncio.wait(tasks)
        finally:
            await settle(tasks, grace=0)
            raised = [error, *[task.exception() for task in tasks if not task.cancelled()]]
        if worst := min(filter(None, raised), key=_rank, default=None):
            raise worst


def _rank(error: BaseException) -> int:
    """A cancel beats an error, and an error a halt. A person is asked before the run is stopped."""
    if isinstance(error, Halt) and not isinstance(error, Abandoned):
        return 2 if isinstance(error, Waiting) else 3
    return int(isinstance(error, Exception))
