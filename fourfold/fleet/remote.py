"""The caller's side of a fleet: Temporal, and agents whose runs its workers do."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Any, Generic, Self, Unpack

import anyio
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from fourfold.agent import Agent, RunOptions, Task
from fourfold.errors import ConfigurationError, FourfoldError
from fourfold.fleet.workflow import SIGNAL, WORKFLOW
from fourfold.messages import Decided, Event, RunStarted
from fourfold.models import Model
from fourfold.runtime.agent_parts import DRAIN_SECONDS
from fourfold.runtime.runs import claims
from fourfold.runtime.runs.intake import screened_start
from fourfold.runtime.runs.orders import order_of
from fourfold.runtime.runs.registry import POLL_SECONDS
from fourfold.state.result import Output, Result
from fourfold.stores.base import RunKey
from fourfold.support.lifecycle import Resource
from fourfold.support.values import digest
from fourfold.telemetry.spans import traceparent
from fourfold.tools.callback import Deps


class FleetError(FourfoldError):
    """Temporal cannot be reached, or no worker can do the run."""


class Fleet(Resource):
    client: Client

    def __init__(
        self, target: str | Client | None = None, *, task_queue: str = "fourfold", **connect: Any
    ) -> None:
        """`target` is HOST:PORT, or a client that you have connected. `connect` goes to Temporal's
        `Client.connect` (namespace, tls, api_key), over what its TEMPORAL_* variables say."""
        self.task_queue = task_queue
        self._target = target
        self._connect = connect

    async def open(self) -> None:
        if isinstance(self._target, Client):
            self.client = self._target
            return
        settings: dict[str, Any] = {**ClientConfig.load_client_connect_config(), **self._connect}
        settings["target_host"] = address = self._target or settings.get("target_host")
        if not address:
            raise ConfigurationError("name Temporal's HOST:PORT, or set TEMPORAL_ADDRESS")
        try:
            self.client = await Client.connect(**settings)
        except (RuntimeError, RPCError, ValueError) as error:
            raise FleetError(f"cannot connect to Temporal at {address}: {error}") from error

    def agent(self, agent: Agent[Output, Deps]) -> FleetAgent[Output, Deps]:
        """The same agent, with its runs done by the workers."""
        return FleetAgent(agent, self)

    def _id(self, key: RunKey) -> str:
        return f"{self.task_queue}/{key.run_id}/{digest(*key)[:12]}"

    async def wake(self, key: RunKey) -> None:
        """See to it that a worker looks at the run after this moment. It is safe to repeat."""
        try:
            await self.client.start_workflow(
                WORKFLOW,
                list(key),
                id=self._id(key),
                task_queue=self.task_queue,
                start_signal=SIGNAL,
            )
        except RPCError as error:
            raise FleetError(
                f"run {key.run_id!r} is stored, but Temporal did not take it ({error.message}). "
                "Submit or resume the same run id again."
            ) from error

    async def is_busy(self, key: RunKey) -> bool:
        """Whether the run is queued or being worked on. True while Temporal cannot say."""
        try:
            description = await self.client.get_workflow_handle(self._id(key)).describe()
        except RPCError as error:
            return _is_passing(error)
        return description.status == WorkflowExecutionStatus.RUNNING

    async def idle(self, key: RunKey) -> None:
        """Wait until it is neither, through restarts of the server."""
        while True:
            try:
                await self.client.get_workflow_handle(self._id(key)).result()
                return
            except WorkflowFailureError as error:
                why = getattr(error.cause, "cause", None) or error.cause
                raise FleetError(f"no worker could do run {key.run_id!r}: {why}") from None
            except RPCError as error:
                if not _is_passing(error):
                    return
            await asyncio.sleep(1)


def _is_passing(error: RPCError) -> bool:
    """False if there is no such workflow. Raises what will not pass."""
    if error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
        raise FleetError(f"Temporal refused the request: {error.message}") from error
    return error.status != RPCStatusCode.NOT_FOUND


class FleetAgent(Agent[Output, Deps]):
    """Has an agent's methods. It opens no model and no tool, and `deps` are made on the worker."""

    def __init__(self, agent: Agent[Output, Deps], fleet: Fleet) -> None:
        if agent.store.immediate:
            raise ConfigurationError('a fleet shares its runs through store="postgresql://..."')
        self.registry, self.settings, self._fleet = agent.registry, agent.settings, fleet
        self._waiting = 0

    @property
    def in_flight(self) -> int:
        """The runs that callers wait for here. Detached ones are the queue's concern."""
        return self._waiting

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.store)
            await stack.enter_async_context(self._fleet)
            stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._fleet.__aexit__()
        await self.store.__aexit__()

    async def drain(self, seconds: float = DRAIN_SECONDS) -> None:
        """Wait for the runs that callers wait for here. The workers go on with the rest."""
        with anyio.move_on_after(seconds):
            while self._waiting:  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)

    def replace(self, **settings: Any) -> FleetAgent[Output, Deps]:
        return FleetAgent(super().replace(**settings), self._fleet)

    async def submit(
        self, task: Task | None, **options: Unpack[RunOptions[Deps]]
    ) -> Handle[Output]:
        return self.handle(await self.start(task, **options), owner=options.get("owner"))

    def handle(self, run_id: str, *, owner: str | None = None) -> Handle[Output]:
        return Handle(self, run_id, owner)

    async def start(self, task: Task | None, **options: Unpack[RunOptions[Deps]]) -> str:
        order = order_of(self.registry, task, options)
        key, purpose, start, deps = order[:4]
        if deps is not None and not self.parts.screens_input:
            raise ConfigurationError("deps cannot travel; give the worker a factory for them")
        if isinstance(options.get("model"), Model) or (
            start and start.setup and start.setup.borrowed
        ):
            raise ConfigurationError(
                "objects cannot travel: on a fleet, model= is a name, and tools= are the agent's "
                "own or external ones"
            )
        if not start and (order.limits or order.given != (None, None)):
            raise ConfigurationError("on a fleet, a run keeps its model, its limits and its tools")
        async with self:
            if start:
                parts = self.parts.for_run(start.setup, order.given, drains=False)
                start = start.but(has_deps=False)
                start = await screened_start(parts, self.store, key, start, deps)
            if await self._enqueue(key, purpose, start):
                await self._fleet.wake(key)
        return key.run_id

    async def _enqueue(
        self, key: RunKey, purpose: claims.Purpose, start: RunStarted | None
    ) -> bool:
        """Leave the run in the store as running, with no holder. False if it does not go on."""
        store = self.store
        if start:
            start = start.model_copy(update={"scheduled": True, "trace": traceparent()})
            if await claims.create(store, key, start, holder=""):
                return True
        while True:
            record, _, events = await self.registry.look(key)
            claims.same_start(key, events, start)
            if record.state == "running":
                return True
            if not await claims.goes_on(store, record, events, purpose):
                return False
            if await claims.hand_on(store, record, len(events), purpose):
                return True

    async def wait(self, run_id: str, *, owner: str | None = None) -> Result[Output]:
        """The result, once the run has ended or waits for a person."""
        key = self.registry.key(run_id, owner)
        async with self:
            while True:
                await self._fleet.idle(key)
                if result := await self.result(run_id, owner=owner):
                    break
                await asyncio.sleep(POLL_SECONDS)
                await self._fleet.wake(key)  # Its submitter died between the store and Temporal.
        if result.reason == "error":
            error = FourfoldError(result.detail)
            error.result = result
            raise error
        return result

    async def run(self, task: Task, **options: Unpack[RunOptions[Deps]]) -> Result[Output]:
        """Unlike a local run, it goes on if its caller is cancelled."""
        self._waiting += 1
        try:
            async with self:
                return await (await self.submit(task, **options)).result()
        finally:
            self._waiting -= 1

    def stream(self, task: Task | None, **options: Unpack[RunOptions[Deps]]) -> Any:
        """The numbered events, without text deltas. Leaving early cancels the run."""
        options["run_id"] = order_of(self.registry, task, options).key.run_id
        return _Stream(self, task, options)

    async def events(
        self, run_id: str, *, after: int = 0, owner: str | None = None
    ) -> AsyncGenerator[Event]:
        """Also while the run is queued, or between two workers."""
        key, settled = self.registry.key(run_id, owner), False
        async with self:
            while True:
                async with aclosing(super().events(run_id, after=after, owner=owner)) as events:
                    async for event in events:
                        after, settled = event.seq or after, False
                        yield event
                state = (await self.registry.record(key)).state
                if state == "running" or (state == "waiting" and await self._fleet.is_busy(key)):
                    settled = False
                    await asyncio.sleep(POLL_SECONDS)
                elif settled:
                    return
                else:
                    settled = True  # It may have ended since the events were read.

    async def decide(self, run_id: str, owner: str | None, verb: str, decided: Decided) -> None:
        """Nobody has to resume a run here: a decision wakes it."""
        async with self:
            await super().decide(run_id, owner, verb, decided)
            await self._fleet.wake(self.registry.key(run_id, owner))


@dataclass(frozen=True)
class Handle(Generic[Output]):
    agent: FleetAgent[Output, Any]
    run_id: str
    owner: str | None = None

    async def result(self) -> Result[Output]:
        return await self.agent.wait(self.run_id, owner=self.owner)

    def events(self, *, after: int = 0) -> AsyncGenerator[Event]:
        return self.agent.events(self.run_id, after=after, owner=self.owner)

    async def cancel(self) -> Result[Output]:
        return await self.agent.cancel(self.run_id, owner=self.owner)

    async def send(self, text: str, *, message_id: str | None = None, deps: Any = None) -> None:
        await self.agent.send(self.run_id, text, message_id=message_id, deps=deps, owner=self.owner)

    async def answer(self, approval_id: str, result: Any, *, by: str | None = None) -> None:
        await self.agent.answer(self.run_id, approval_id, result, by=by, owner=self.owner)

    async def approve(
        self, approval_id: str, *, arguments: Mapping[str, Any] | None = None, by: str | None = None
    ) -> None:
        await self.agent.approve(
            self.run_id, approval_id, arguments=arguments, by=by, owner=self.owner
        )

    async def deny(self, approval_id: str, *, reason: str = "", by: str | None = None) -> None:
        await self.agent.deny(self.run_id, approval_id, reason=reason, by=by, owner=self.owner)

    async def settle(self, approval_id: str, *, happened: bool, by: str | None = None) -> None:
        await self.agent.settle(
            self.run_id, approval_id, happened=happened, by=by, owner=self.owner
        )


class _Stream(Generic[Output]):
    result: Result[Output]

    def __init__(self, agent: FleetAgent[Output, Any], task: Task | None, options: Any) -> None:
        self.run_id: str = options["run_id"]
        self._task, self._options = task, options
        self._handle = agent.handle(self.run_id, owner=options.get("owner"))

    async def __aenter__(self) -> Self:
        await self._handle.agent.start(self._task, **self._options)
        self._events = self._follow()
        return self

    async def _follow(self) -> AsyncGenerator[Event]:
        async with aclosing(self._handle.events()) as events:
            async for event in events:
                yield event
        self.result = await self._handle.result()

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._events

    async def __aexit__(self, *_: object) -> None:
        handle = self._handle
        with anyio.CancelScope(shield=True):
            await self._events.aclose()
            if not hasattr(self, "result"):
                ended = await handle.agent.result(self.run_id, owner=handle.owner)
                self.result = ended or await handle.cancel()
