"""A worker: each run is one heartbeating activity that goes on from the journal."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any

from temporalio import activity, worker
from temporalio.exceptions import ApplicationError

from fourfold.agent import Agent
from fourfold.errors import (
    ConfigurationError,
    ConflictError,
    FourfoldError,
    ModelError,
    StoreError,
    UnknownRunError,
)
from fourfold.fleet.remote import Fleet
from fourfold.fleet.workflow import ACTIVITY, HEARTBEAT_TIMEOUT, RunWorkflow
from fourfold.runtime.runs import claims
from fourfold.runtime.runs.orders import Order
from fourfold.runtime.runs.task import RunTask
from fourfold.stores import RunKey, lease
from fourfold.support.lifecycle import awaited, settle
from fourfold.telemetry.logs import log

Find = Callable[[str], Awaitable[Agent[Any, Any] | None]]
OUTAGE_ATTEMPTS = 8
"""Each lasts as long as the model's patience, and the pauses between them add 90 seconds."""
_BEAT = HEARTBEAT_TIMEOUT / 5


class Worker:
    def __init__(
        self,
        fleet: Fleet,
        agents: Iterable[Agent[Any, Any]] | Find,
        *,
        deps: Callable[[str | None], Any] | None = None,
        max_runs: int = 200,
        drain_seconds: float = 30,
    ) -> None:
        """`agents` may be a function that finds an open one by name. `deps` makes a run's deps
        from its owner."""
        self._fleet = fleet
        self._agents = {} if callable(agents) else {agent.name: agent for agent in agents}
        self._find = agents if callable(agents) else None
        self._deps = deps
        self._max_runs = max_runs
        self._drain = timedelta(seconds=drain_seconds)
        self._running: set[RunTask] = set()
        self._stopping = False
        if names := [name for name, agent in self._agents.items() if agent.store.immediate]:
            raise ConfigurationError(f'{names[0]} needs the fleet\'s store="postgresql://..."')

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set. Each run then finishes the call that it is in, and goes to
        another worker."""
        async with AsyncExitStack() as stack:
            for resource in (self._fleet, *self._agents.values()):
                await stack.enter_async_context(resource)  # type: ignore[arg-type]
            async with worker.Worker(
                self._fleet.client,
                task_queue=self._fleet.task_queue,
                workflows=[RunWorkflow],
                activities=[self._work],
                max_concurrent_activities=self._max_runs,
                max_heartbeat_throttle_interval=_BEAT,
                graceful_shutdown_timeout=self._drain,
            ):
                try:
                    await stop.wait()
                finally:
                    self._stopping = True
                    for running in self._running:
                        running.pause()

    @activity.defn(name=ACTIVITY)
    async def _work(self, ids: list[str]) -> bool:
        """Returns whether the run needs nothing more for now. Errors reach Temporal by name alone,
        since their text may quote a prompt."""
        key = RunKey(*ids)
        work = asyncio.create_task(self._deliver(key, activity.info().attempt))
        try:
            while not (await asyncio.wait([work], timeout=_BEAT.total_seconds()))[0]:
                activity.heartbeat()
            return work.result()
        except UnknownRunError:
            return True  # It was deleted.
        except ApplicationError:
            raise
        except Exception as error:
            log(logging.WARNING, "delivery.failed", run_id=key.run_id, error=type(error).__name__)
            hopeless = isinstance(error, ConfigurationError)
            raise ApplicationError(type(error).__name__, non_retryable=hopeless) from None
        finally:
            await settle([work], grace=0)

    async def _deliver(self, key: RunKey, attempt: int) -> bool:
        agent = await self._find(key.agent) if self._find else self._agents.get(key.agent)
        if agent is None:
            raise ApplicationError(f"this worker has no agent {key.agent!r}", non_retryable=True)
        if await _must_queue(agent, key):
            return False
        deps = self._deps(key.owner or None) if self._deps else None
        deps = await awaited(deps)
        if self._stopping:
            return False

        def retried(error: Exception) -> bool:
            is_outage = isinstance(error, ModelError) and error.retryable
            return isinstance(error, StoreError) or (is_outage and attempt < OUTAGE_ATTEMPTS)

        running = RunTask(agent.registry, Order(key, "deliver", deps=deps), retried=retried)
        self._running.add(running)
        try:
            await asyncio.shield(running.task)
        except FourfoldError as error:
            if error.result is None or isinstance(error, StoreError):
                if self._stopping:
                    return False
                raise
            # The journal has the failure, and another try would only repeat it.
        finally:
            running.interrupt("suspended")
            await settle([running.task])
            self._running.discard(running)
        return True


async def _must_queue(agent: Agent[Any, Any], key: RunKey) -> bool:
    """A turn waits for those before it in a timer, where it holds no worker's slot."""
    store, record = agent.store, await agent.registry.record(key)
    try:
        ahead = record.conversation and await claims.turn_ahead(store, key, record.conversation)
    except ConflictError:
        return True  # It was accepted, so it waits for the person too.
    if not ahead:
        return False
    start = await claims.beginning(store, ahead.key)
    return lease.is_held(ahead) or bool(start and start.scheduled)
