"""The agent: a model, tools and a strategy, put together."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, Generic, Self, TypedDict, Unpack

from pydantic_core import to_jsonable_python
from typing_extensions import TypeForm

from fourfold.errors import ConfigurationError
from fourfold.history import ChatMessage, Media
from fourfold.messages import Decided, Event, RunEnded, RunStarted
from fourfold.models import Model, resolve_model
from fourfold.runtime.agent_parts import DEFAULT_RULES, DRAIN_SECONDS, AgentParts, Strategy
from fourfold.runtime.boundary.journal import read_events
from fourfold.runtime.bus.feed import Feed
from fourfold.runtime.bus.routing import Actor
from fourfold.runtime.context import Context
from fourfold.runtime.output_type import OutputType
from fourfold.runtime.runs.answers import answer_of, decide
from fourfold.runtime.runs.claims import Purpose, orphans
from fourfold.runtime.runs.registry import RunRegistry, checked_id
from fourfold.runtime.runs.replay import replay
from fourfold.runtime.runs.solve import delegate
from fourfold.runtime.runs.stream import Stream, attend
from fourfold.runtime.runs.task import RunTask
from fourfold.runtime.turns.conversation import Turn
from fourfold.runtime.turns.records import imported
from fourfold.state.budget import Limits
from fourfold.state.guard import Guard
from fourfold.state.result import Output, Result
from fourfold.stores import resolve_store
from fourfold.stores.base import RunKey, Store
from fourfold.strategies import resolve_strategy
from fourfold.support.lifecycle import awaited
from fourfold.support.values import MAX_NESTING, encodable, nesting
from fourfold.telemetry import Telemetry
from fourfold.telemetry.logs import log
from fourfold.tools import Tool, Toolset, tool
from fourfold.tools.callback import Deps

Task = str | Sequence[str | Media]
MAX_TASK_CHARS = 16_000_000
_LIMITS, _GUARD = Limits(), Guard()


class RunOptions(TypedDict, Generic[Deps], total=False):
    conversation: str | None
    """Carries history from turn to turn. Turns of one conversation run one after another."""
    history: Iterable[ChatMessage | Mapping[str, Any]] | None
    """Earlier messages from your own records, to begin with."""
    deps: Deps
    """Reaches tools through their context. It is never stored."""
    run_id: str | None
    """Starting an id that exists joins that run, or returns its result."""
    owner: str | None
    """Scopes the ids, so that one user's cannot reach another's runs."""
    parameters: Mapping[str, Any] | None
    """Named JSON values for a flow's templates."""
    revive: bool
    """When resuming: go on even with a run that was cancelled on purpose, or set aside."""


class Agent(Generic[Output, Deps]):
    """Immutable, and shared by any number of concurrent runs.

    `async with` keeps its connections open. Without it, each run opens and closes its own.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        name: str = "agent",
        instructions: str | Callable[[Deps], str | Awaitable[str]] = "",
        rules: str = DEFAULT_RULES,
        tools: Iterable[Tool | Toolset | Callable[..., Any]] = (),
        strategy: Strategy | str = "react",
        actors: Iterable[Actor] = (),
        output_type: TypeForm[Output] = str,  # type: ignore[assignment]
        deps_type: type[Deps] | None = None,
        limits: Limits = _LIMITS,
        guard: Guard | None = _GUARD,
        store: Store | str | None = None,
        telemetry: Telemetry | None = None,
    ) -> None:
        """`deps_type` is for type checkers alone."""
        given: dict[str, Any] = {k: v for k, v in locals().items() if k != "self"}
        parts = AgentParts(
            name=checked_id("name", name),
            model=resolve_model(model),
            instructions=instructions,
            rules=rules,
            declared=[t if isinstance(t, Tool | Toolset) else tool(t) for t in tools],
            strategy=resolve_strategy(strategy),
            actors=tuple(actors),
            output=None if output_type in (None, str) else OutputType(output_type),
            limits=limits,
        )
        self.registry = RunRegistry(parts, resolve_store(store), guard, telemetry or Telemetry())
        """Finds and follows this agent's runs, for code that hosts them."""
        resolved = {"model": parts.model, "tools": parts.declared, "actors": parts.actors}
        self.settings: Mapping[str, Any] = (
            given | resolved | {"strategy": parts.strategy, "store": self.store}
        )

    @property
    def parts(self) -> AgentParts:
        return self.registry.parts

    @property
    def name(self) -> str:
        return self.parts.name

    @property
    def model(self) -> Model:
        return self.parts.model

    @property
    def tools(self) -> Sequence[Tool | Toolset]:
        return tuple(self.parts.declared)

    @property
    def limits(self) -> Limits:
        return self.parts.limits

    @property
    def store(self) -> Store:
        return self.registry.store

    @property
    def in_flight(self) -> int:
        """How many runs this object is working on or waiting for."""
        return len(self.registry.attended)

    def replace(self, **settings: Any) -> Agent[Output, Deps]:
        """An agent like this one, with some of the constructor's arguments changed."""
        return Agent(**{**self.settings, **settings})

    async def __aenter__(self) -> Self:
        await self.registry.__aenter__()
        self.registry.entries[asyncio.get_running_loop()] += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        """Runs in flight get a few seconds to end. The rest stop, and can be resumed."""
        entries, loop = self.registry.entries, asyncio.get_running_loop()
        entries[loop] -= 1
        try:
            if not entries[loop]:
                del entries[loop]
                await self.drain()
        finally:
            await self.registry.__aexit__()

    async def drain(self, seconds: float = DRAIN_SECONDS) -> None:
        """Wait for the runs in flight, then stop those that remain and leave them resumable. No
        write begins that might not end in time."""
        await self.registry.drain(seconds)

    async def resume_all(self, *, deps: Callable[[str | None], Deps] | None = None) -> list[str]:
        """Go on with every run that a crash or a shutdown left, as detached runs, and give their
        ids. `deps` makes a run's deps from its owner."""
        resumed = []
        for record in await orphans(self.store, self.name):
            owner, run_id = record.key.owner or None, record.key.run_id
            try:
                made: Any = await awaited(deps(owner)) if deps else None
                resumed.append(await self.start(None, run_id=run_id, owner=owner, deps=made))
            except Exception as error:  # One that cannot go on must not keep back the rest.
                log(logging.WARNING, "resume.failed", run_id=run_id, error=type(error).__name__)
        return resumed

    async def run(self, task: Task, **options: Unpack[RunOptions[Deps]]) -> Result[Output]:
        return await attend(
            RunTask(self.registry, *self.request(task, options), deps=options.get("deps"))
        )

    def stream(self, task: Task | None, **options: Unpack[RunOptions[Deps]]) -> Stream[Output]:
        """A run with its events, for `async with`. With None for a task it resumes `run_id`."""
        key, purpose, start = self.request(task, options)
        feed, deps = Feed(partial(self.store.read, key)), options.get("deps")
        launch = partial(RunTask, self.registry, key, purpose, start, deps=deps, feed=feed)
        return Stream(key.run_id, feed, launch)

    async def resume(
        self,
        run_id: str,
        *,
        deps: Deps | None = None,
        owner: str | None = None,
        revive: bool = False,
    ) -> Result[Output]:
        """Go on from the journal. No finished model or tool call is made again. A run that was
        cancelled on purpose, or set aside, stays so, unless `revive` is True."""
        options: Any = {"run_id": run_id, "deps": deps, "owner": owner, "revive": revive}
        return await self.run(None, **options)  # type: ignore[arg-type]

    async def start(self, task: Task | None, **options: Unpack[RunOptions[Deps]]) -> str:
        """Begin a run that outlives its caller, and return its id. With None for a task it
        resumes `run_id`."""
        key, purpose, start = self.request(task, options)
        start = start and start.but(detached=True)
        running = RunTask(self.registry, key, purpose, start, deps=options.get("deps"))
        await running.admitted.wait()
        if running.task.done() and not running.was_held:
            running.task.result()
        return key.run_id

    async def events(
        self, run_id: str, *, after: int = 0, owner: str | None = None
    ) -> AsyncGenerator[Event]:
        """A run's events numbered above `after`, for as long as any process works on it."""
        key = self.registry.key(run_id, owner)
        async with self.store, aclosing(self.registry.follow(key, max(0, after))) as events:
            async for event in events:
                yield event

    async def result(self, run_id: str, *, owner: str | None = None) -> Result[Output] | None:
        """A run's result as it stands. None while it is running."""
        key = self.registry.key(run_id, owner)
        async with self.store:
            if (await self.registry.record(key)).state == "running":
                return None
            events = await read_events(self.store, key)
        end = events[-1] if events else None
        return self.registry.result(events, end) if isinstance(end, RunEnded) else None

    async def replay(
        self, run_id: str, *, deps: Deps | None = None, owner: str | None = None
    ) -> None:
        """Run this agent's code against a stored run, with no model, no tools and no writes.
        Raises `ReplayError` at the first point where it differs."""
        async with self.store:
            await replay(self.registry, self.registry.key(run_id, owner), deps)

    async def cancel(self, run_id: str, *, owner: str | None = None) -> Result[Output]:
        """End a run that could go on, whichever process has it. A retry will not take it up."""
        return await attend(RunTask(self.registry, self.registry.key(run_id, owner), "cancel"))

    async def approve(
        self,
        run_id: str,
        approval_id: str,
        *,
        by: str | None = None,
        owner: str | None = None,
    ) -> None:
        """Let a waiting call run. `by` records who decided."""
        await self.decide(run_id, owner, "approve", answer_of(approval_id, True, by))

    async def deny(
        self,
        run_id: str,
        approval_id: str,
        *,
        reason: str = "",
        by: str | None = None,
        owner: str | None = None,
    ) -> None:
        """The model is told the reason."""
        await self.decide(run_id, owner, "deny", answer_of(approval_id, False, by, reason))

    async def settle(
        self,
        run_id: str,
        approval_id: str,
        *,
        happened: bool,
        by: str | None = None,
        owner: str | None = None,
    ) -> None:
        """Say whether an interrupted write was applied. If it was not, `resume` makes it."""
        await self.decide(run_id, owner, "settle", answer_of(approval_id, happened, by))

    async def decide(self, run_id: str, owner: str | None, verb: str, decided: Decided) -> None:
        """What the methods above come down to."""
        async with self.store:
            await decide(self.registry, self.registry.key(run_id, owner), verb, decided)

    async def history(self, conversation: str, *, owner: str | None = None) -> list[ChatMessage]:
        """A conversation as its next turn will see it."""
        async with self.store:
            turns = await self.store.turns(*self.registry.key(conversation, owner))
        return [message for turn in turns for message in Turn.model_validate_json(turn).messages]

    def as_tool(self, *, name: str | None = None, description: str = "") -> Tool:
        """This agent as a tool of another. It works within the caller's run: same budget, guard,
        journal, trace and cancellation."""
        parts = (self if name in (None, self.name) else self.replace(name=name)).parts
        if getattr(parts.strategy, "restore", None):
            raise ConfigurationError(
                "a search with snapshots cannot be a sub-agent: putting the world back would "
                "undo what its caller changed meanwhile"
            )

        async def hand_over(task: str, ctx: Context) -> Any:
            answer = await delegate(ctx, parts, task)
            return parts.output.parse(answer) if parts.output else answer

        only_reads = all(
            isinstance(t, Tool) and t.effect == "read" and not t.approval for t in parts.declared
        )
        return tool(
            hand_over,
            name=name or self.name,
            description=description or f"Give {self.name} a task, with all that it needs to know.",
            effect="read" if only_reads else "write",
            timeout=None,
            delegates=True,
            resource=parts,
        )

    def request(
        self, task: Task | None, options: RunOptions[Deps]
    ) -> tuple[RunKey, Purpose, RunStarted | None]:
        """What a call of `run` asks for, checked: the run, why it is taken, and its first entry."""
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        run_id = options.get("run_id")
        if task is None and run_id is None:
            raise ConfigurationError("give a task, or the run_id of a run to resume")
        run_id = os.urandom(12).hex() if run_id is None else run_id
        key = self.registry.key(run_id, options.get("owner"))
        if task is None:
            return key, "revive" if options.get("revive") else "resume", None
        return key, "start", self._start(task, options)

    def _start(self, task: Task, options: RunOptions[Deps]) -> RunStarted:
        parts = task if isinstance(task, list | tuple) else [task]
        if not all(isinstance(part, str | Media) for part in parts):
            raise ConfigurationError("a task is a string, or a list of strings and Media")
        text = "\n\n".join([part for part in parts if isinstance(part, str)])
        media = tuple(part for part in parts if isinstance(part, Media))
        if not (text.strip() or media) or len(text) > MAX_TASK_CHARS:
            raise ConfigurationError(
                f"a task is not empty, and at most {MAX_TASK_CHARS} characters"
            )
        conversation = options.get("conversation")
        history, parameters = options.get("history"), options.get("parameters")
        if parameters and nesting(dict(parameters)) > MAX_NESTING:
            raise ConfigurationError(f"parameters may be nested {MAX_NESTING} deep at most")
        return RunStarted(
            task=encodable(text),
            media=media,
            strategy=self.parts.strategy_name,
            conversation=None if conversation is None else checked_id("conversation", conversation),
            history=imported(history) if history else (),
            has_deps=options.get("deps") is not None,
            parameters=to_jsonable_python(parameters) if parameters else {},
        )
