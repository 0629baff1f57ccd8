"""The agent: a model, tools and a strategy, put together."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Self, Unpack

from typing_extensions import TypeForm

from fourfold.errors import ConfigurationError
from fourfold.history import ChatMessage
from fourfold.messages import Decided, Event, RunEnded
from fourfold.models import Model, resolve_model
from fourfold.runtime.agent_parts import DEFAULT_RULES, DRAIN_SECONDS, AgentParts
from fourfold.runtime.boundary.journal import read_events
from fourfold.runtime.bus.feed import Feed
from fourfold.runtime.bus.routing import Actor
from fourfold.runtime.context import Context
from fourfold.runtime.output_type import OutputType
from fourfold.runtime.runs.answers import answer_of, decide, send
from fourfold.runtime.runs.leftovers import resume_leftovers
from fourfold.runtime.runs.orders import (
    Order,
    RunOptions,
    Task,
    as_tools,
    check_setting,
    listed,
    order_of,
)
from fourfold.runtime.runs.registry import RunRegistry, checked_id
from fourfold.runtime.runs.replay import replay
from fourfold.runtime.runs.solve import delegate
from fourfold.runtime.runs.stream import Stream, attend
from fourfold.runtime.runs.task import RunTask
from fourfold.runtime.turns.answering import Strategy
from fourfold.runtime.turns.conversation import Turn, as_said
from fourfold.state.budget import Limits
from fourfold.state.guard import Guard
from fourfold.state.result import Output, Result
from fourfold.stores import RunKey, resolve_store
from fourfold.stores.base import Store
from fourfold.strategies import resolve_strategy
from fourfold.support.lifecycle import awaited
from fourfold.telemetry import Telemetry
from fourfold.tools import Tool, Toolset, tool
from fourfold.tools.callback import Callback, Deps

__all__ = ["Agent", "RunOptions", "Task"]
Guardrail = Callable[..., str | Awaitable[str | None] | None]
_LIMITS, _GUARD = Limits(), Guard()


class Agent(Generic[Output, Deps]):
    """A model with instructions, tools and a strategy. It is immutable, and shared by any number
    of concurrent runs.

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
        always_loaded: Sequence[str] = (),
        strategy: Strategy | str = "react",
        actors: Iterable[Actor] = (),
        output_type: TypeForm[Output] = str,  # type: ignore[assignment]
        deps_type: type[Deps] | None = None,
        input_guardrails: Iterable[Guardrail] = (),
        output_guardrails: Iterable[Guardrail] = (),
        limits: Limits = _LIMITS,
        guard: Guard | None = _GUARD,
        store: Store | str | None = None,
        telemetry: Telemetry | None = None,
    ) -> None:
        """`deps_type` is for type checkers alone."""
        input_guardrails = listed("input_guardrails", input_guardrails)
        output_guardrails = listed("output_guardrails", output_guardrails)
        check_setting("limits", limits, Limits)
        check_setting("guard", guard or _GUARD, Guard)
        if telemetry:
            check_setting("telemetry", telemetry, Telemetry)
        given: dict[str, Any] = {k: v for k, v in locals().items() if k != "self"}
        parts = AgentParts(
            name=checked_id("name", name),
            model=resolve_model(model),
            instructions=instructions,
            rules=rules,
            declared=as_tools(tools),
            always_loaded=[always_loaded] if isinstance(always_loaded, str) else always_loaded,
            strategy=resolve_strategy(strategy),
            actors=listed("actors", actors),
            output=None if output_type in (None, str) else OutputType(output_type),
            limits=limits,
            input_guardrails=list(map(Callback, input_guardrails)),
            output_guardrails=list(map(Callback, output_guardrails)),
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

        async def resume(key: RunKey) -> None:
            made: Any = await awaited(deps(key.owner or None)) if deps else None
            await self.start(None, run_id=key.run_id, owner=key.owner or None, deps=made)

        return await resume_leftovers(self.registry, resume)

    async def run(self, task: Task, **options: Unpack[RunOptions[Deps]]) -> Result[Output]:
        """Work on a task until it ends or waits for a person. The result's `status` says which."""
        return await attend(RunTask(self.registry, order_of(self.registry, task, options)))

    def run_sync(self, task: Task, **options: Unpack[RunOptions[Deps]]) -> Result[Output]:
        """`run`, for code that has no event loop. Any number of threads may call it at once."""
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise ConfigurationError("an event loop is running here, so use `await agent.run(...)`")
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(self.run(task, **options))

    def stream(self, task: Task | None, **options: Unpack[RunOptions[Deps]]) -> Stream[Output]:
        """A run with its events, for `async with`. With None for a task it resumes `run_id`."""
        order = order_of(self.registry, task, options)
        feed = Feed(partial(self.store.read, order.key))
        return Stream(order.key.run_id, feed, partial(RunTask, self.registry, order, feed=feed))

    async def resume(
        self,
        run_id: str,
        *,
        deps: Deps | None = None,
        owner: str | None = None,
        model: Model | str | None = None,
        limits: Limits | None = None,
        tools: Iterable[Tool | Toolset | Callable[..., Any]] | None = None,
        revive: bool = False,
    ) -> Result[Output]:
        """Go on from the journal. No finished model or tool call is made again. A run that was
        cancelled on purpose stays so, unless `revive` is True."""
        options: Any = {k: v for k, v in locals().items() if k != "self"}
        return await self.run(None, **options)  # type: ignore[arg-type]

    async def start(self, task: Task | None, **options: Unpack[RunOptions[Deps]]) -> str:
        """Begin a run that outlives its caller, and return its id. With None for a task it
        resumes `run_id`."""
        order = order_of(self.registry, task, options)
        start = order.start and order.start.but(detached=True)
        running = RunTask(self.registry, order._replace(start=start))
        await running.admitted.wait()
        if running.task.done() and not running.was_held:
            running.task.result()
        return order.key.run_id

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
        return await attend(
            RunTask(self.registry, Order(self.registry.key(run_id, owner), "cancel"))
        )

    async def approve(
        self,
        run_id: str,
        approval_id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        owner: str | None = None,
    ) -> None:
        """Let a waiting call run, with other `arguments` if they are given. `by` records who
        decided."""
        decided = answer_of(approval_id, True, by, arguments=arguments)
        await self.decide(run_id, owner, "approve", decided)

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

    async def answer(
        self,
        run_id: str,
        approval_id: str,
        result: Any,
        *,
        by: str | None = None,
        owner: str | None = None,
    ) -> None:
        """Give the result of a call of an external tool: text, or any JSON value."""
        await self.decide(run_id, owner, "answer", answer_of(approval_id, True, by, result=result))

    async def decide(self, run_id: str, owner: str | None, verb: str, decided: Decided) -> None:
        """What the methods above come down to."""
        async with self.store:
            await decide(self.registry, self.registry.key(run_id, owner), verb, decided)

    async def send(
        self,
        run_id: str,
        text: str,
        *,
        message_id: str | None = None,
        deps: Deps | None = None,
        owner: str | None = None,
    ) -> None:
        """Add a user's message to a run that is working or waiting. Sending a `message_id` again
        adds nothing. `deps` are for input guardrails."""
        async with self.store:
            await send(self.registry, self.registry.key(run_id, owner), text, deps, message_id)

    async def history(self, conversation: str, *, owner: str | None = None) -> list[ChatMessage]:
        """What was said in a conversation, with the agent's calls and their results."""
        async with self.store:
            turns = await self.store.turns(*self.registry.key(conversation, owner))
        return list(as_said(map(Turn.model_validate_json, turns)))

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
            isinstance(t, Tool) and t.effect == "read" and not (t.approval or t.external)
            for t in parts.declared
        )
        made = tool(
            hand_over,
            name=name or self.name,
            description=description or f"Give {self.name} a task, with all that it needs to know.",
            effect="read" if only_reads else "write",
            timeout=None,
            delegates=True,
            resource=parts,
        )
        return replace(made, returns=parts.output.schema if parts.output else {"type": "string"})

    def as_handoff(self, *, description: str = "") -> Tool:
        """A tool with which another agent gives this one the conversation. This one then answers,
        and keeps the later turns."""

        async def hand_off() -> str:
            return f"{self.name} has the conversation now."

        description = description or f"Hand the conversation over to {self.name}."
        made = tool(hand_off, name=self.name, description=description, effect="write")
        return replace(made, delegates=True, resource=self.parts, hands_to=self.name)
