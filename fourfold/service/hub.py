"""The agents that a service offers, and their runs as a whole. It knows nothing of HTTP routes."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fourfold.agent import Agent, Task
from fourfold.errors import ConfigurationError, FourfoldError, StoreError
from fourfold.history import Media
from fourfold.models.base import NoModel
from fourfold.runtime.runs.claims import orphans
from fourfold.service.declared import Declared, Definition, Environment
from fourfold.service.declared.agent_tool import INNER_RUN
from fourfold.service.refusals import HttpError
from fourfold.service.registry import Registration, Registry
from fourfold.stores import RunKey, RunRecord, Store
from fourfold.support.lifecycle import Resource, awaited, settle
from fourfold.support.values import Json
from fourfold.telemetry.logs import log

if TYPE_CHECKING:
    from fourfold.fleet import Fleet
    from fourfold.service.access import User

SHUTTING_DOWN = "The service is shutting down."
_OPEN_AGENTS = 256
_WAKE_AGAIN_SECONDS = 600


@dataclass(frozen=True)
class Served:
    """An agent, open and ready. Its name, which scopes its runs, is its id."""

    agent: Agent[Any, Any]
    declared: Declared | None = None
    registration: Registration | None = None
    is_gone: bool = False
    """It stands in for a deleted agent, whose runs can still be read and cancelled."""

    @property
    def has_memory(self) -> bool:
        return self.declared is None or self.declared.has_memory

    def require_present(self) -> None:
        if self.is_gone:
            raise HttpError(409, "This run's agent is gone, so the run can only be cancelled.")

    def is_concealed_from(self, user: User) -> bool:
        if self.is_gone:  # It may have been hidden.
            return user.role != "superadmin"
        return bool(self.registration and self.registration.is_concealed_from(user))

    async def request(
        self, parts: Sequence[str | Media] | None, parameters: Json
    ) -> tuple[list[str | Media], Json]:
        """A run's task and parameters, from those of a request. Nothing of it is dropped."""
        if (declared := self.declared) is None:
            if parts is None:
                raise HttpError(400, "body.task: Field required")
            return list(parts), parameters
        media = [part for part in parts or () if isinstance(part, Media)]
        if media and declared.definition.is_flow:
            raise HttpError(400, "This agent takes text, and no attachments.")
        if parts is not None:
            if "question" in parameters:
                raise HttpError(400, "The question is given twice: leave out parameters.question.")
            question = "\n\n".join(part for part in parts if isinstance(part, str))
            parameters = parameters | {"question": question}
        task, given = declared.request(parameters)
        await declared.refuse_unread(given)
        return [task, *media], given

    @contextmanager
    def refusing(self, user: User) -> Iterator[None]:
        """A hidden agent's errors would name its parts."""
        try:
            yield
        except FourfoldError as error:
            if isinstance(error, HttpError) or not self.is_concealed_from(user):
                raise
            raise HttpError.of(error, concealed=True) from error


class Hub(Resource):
    def __init__(
        self,
        store: Store,
        environment: Environment,
        *,
        agents: Sequence[Agent[Any, Any] | Definition] = (),
        deps: Callable[[str], Any] | None = None,
        max_runs: int = 1000,
        drain_seconds: float = 30,
        fleet: Fleet | None = None,
        sweeps: bool = True,
    ) -> None:
        """`agents` are served under their names. `deps` is given each run's owner. With a `fleet`,
        its workers do the runs. A hub that `sweeps` resumes those that nobody holds."""
        self._fleet = fleet
        self._sweeper: list[asyncio.Task[None]] = []
        self._sweeps = sweeps
        self._probe: asyncio.Task[bool] | None = None
        self._probed = 0.0
        self._woken: dict[RunKey, float] = {}
        self.requests: set[asyncio.Timeout] = set()
        """One for each open request, which ends it."""
        self.store = store
        self.registry = Registry(store)
        self.environment = environment
        self.is_open = self.accepting = False
        self._given = agents
        self._deps = deps
        self.max_runs = max_runs
        self.drain_seconds = drain_seconds
        self.fixed: dict[str, Served] = {}
        self._registered: dict[tuple[str, int], Served] = {}

    async def open(self) -> None:
        await self.keep(self.store, self.environment, self._fleet)
        self.fixed = {}
        for given in self._given:
            if given.name in self.fixed:
                raise ConfigurationError(f"two agents are named {given.name!r}")
            if isinstance(given, Definition):
                served = self._served(self.build(given, given.name))
            else:
                served = Served(self._placed(given.replace(store=self.store)))
            await self.keep(served.agent)
            self.fixed[given.name] = served
        self.is_open = self.accepting = True
        if not self._sweeps:
            return
        self._sweeper = [asyncio.create_task(self._sweep(swept := asyncio.Event()))]
        try:
            await swept.wait()  # Or a client that reconnects would find nobody on its run.
        except asyncio.CancelledError:
            await self.close()
            raise

    async def close(self) -> None:
        await self.drain()
        self.is_open = False
        while self._registered:
            await self._registered.popitem()[1].agent.__aexit__()

    async def drain(self) -> None:
        """Take no more runs, let those in flight end, and leave the rest to be resumed."""
        self.accepting = False
        await settle(self._sweeper, grace=0)
        await asyncio.gather(*[agent.drain(self.drain_seconds) for agent in self._agents()])

    def hang_up(self) -> None:
        """After `drain`: end the requests that are left. They follow runs that go on elsewhere."""
        for request in self.requests:
            if not request.expired():
                request.reschedule(0)

    def _agents(self) -> list[Agent[Any, Any]]:
        return [served.agent for served in (*self.fixed.values(), *self._registered.values())]

    def require_accepting(self) -> None:
        if not self.accepting:
            raise HttpError(503, SHUTTING_DOWN)

    async def require_writable(self) -> None:
        """Anyone may ask this, so one write answers all who ask within a second."""
        if self._probe is None or (self._probe.done() and time.monotonic() > self._probed + 1):
            self._probe, self._probed = asyncio.create_task(self._try_a_write()), time.monotonic()
        if not await asyncio.shield(self._probe):
            raise HttpError(503, "The store cannot be written to.")

    async def _try_a_write(self) -> bool:
        try:
            last = await self.store.document("probe", "ready")
            await self.store.swap("probe", "ready", last, b'"%b"' % os.urandom(8).hex().encode())
        except StoreError as error:
            log(logging.ERROR, "store.unwritable", error=type(error.__cause__ or error).__name__)
            return False
        return True

    def admit(self) -> None:
        """Call this right before a run is launched, with no await between."""
        self.require_accepting()
        if sum([agent.in_flight for agent in self._agents()]) >= self.max_runs:
            raise HttpError(429, f"The service has its limit of {self.max_runs} runs in flight.")

    async def deps(self, agent: Agent[Any, Any], owner: str) -> Any:
        """A fleet's workers make their own, but input guardrails run here."""
        is_needed = not self._fleet or agent.parts.screens_input
        return await awaited(self._deps(owner)) if self._deps and is_needed else None

    async def start(
        self,
        served: Served,
        task: Task | None,
        owner: str,
        run_id: str | None = None,
        **options: Any,
    ) -> str:
        """Launch a detached run, or with None for a task resume one."""
        deps = await self.deps(served.agent, owner)
        self.admit()
        return await served.agent.start(task, run_id=run_id, owner=owner, deps=deps, **options)

    def build(self, definition: Definition, name: str) -> Declared:
        return self.environment.build(definition, name=name, store=self.store, find=self._find)

    async def _find(self, agent_id: str) -> tuple[Agent[Any, Any], bool]:
        """For an AgentTool: the agent as it is now, and whether it is hidden."""
        served = await self.served(agent_id)
        agent = served.declared.agent if served.declared else served.agent
        return agent, bool(served.registration and served.registration.hidden)

    def _served(self, declared: Declared, registration: Registration | None = None) -> Served:
        return Served(self._placed(declared.agent), declared, registration)

    def _placed(self, agent: Agent[Any, Any]) -> Agent[Any, Any]:
        agent.registry.deps_for = lambda owner: self.deps(agent, owner or "")
        return self._fleet.agent(agent) if self._fleet else agent

    async def served(self, agent_id: str) -> Served:
        if agent_id in self.fixed:
            return self.fixed[agent_id]
        if (registration := await self.registry.get(agent_id)) is None:
            raise HttpError(
                404, f"Failed to find agent with the provided agent id: {agent_id[:100]}"
            )
        key = (agent_id, registration.version)
        if key not in self._registered:
            try:
                declared = self.build(Definition.parse(registration.body), agent_id)
                served = self._served(declared, registration)
                await served.agent.__aenter__()
            except FourfoldError as error:
                log(logging.ERROR, "agent.unusable", agent=agent_id, error=type(error).__name__)
                raise HttpError.of(error, concealed=registration.hidden) from error
            if self._registered.setdefault(key, served) is not served:
                await served.agent.__aexit__()
            await self._close_idle(keep=key)
        served = self._registered[key] = self._registered.pop(key)  # The latest used is last.
        return served

    async def _close_idle(self, keep: tuple[str, int]) -> None:
        if len(self._registered) > _OPEN_AGENTS:
            idle = (k for k, s in self._registered.items() if k != keep and not s.agent.in_flight)
            if key := next(idle, None):
                await self._registered.pop(key).agent.__aexit__()

    async def record(self, run_id: str, user: User) -> RunRecord | None:
        if run_id.startswith(INNER_RUN):
            raise HttpError(404, "There is no such run.")
        if not run_id.isprintable():
            return None
        return next(iter(await self.store.runs(run_id=run_id, owner=user.name, limit=1)), None)

    async def run(self, run_id: str, user: User) -> tuple[Served, RunRecord]:
        """One of the user's own runs, by its id alone."""
        if (record := await self.record(run_id, user)) is None:
            raise HttpError(404, "There is no such run.")
        return await self.served_or_gone(record.key.agent), record

    async def served_or_gone(self, agent_id: str) -> Served:
        try:
            return await self.served(agent_id)
        except HttpError as error:
            if error.status != 404:
                raise
        stand_in: Agent[Any, Any] = Agent(NoModel(), name=agent_id, store=self.store)
        return Served(self._placed(stand_in), is_gone=True)

    async def _sweep(self, swept: asyncio.Event) -> None:
        """Resume orphans: at start-up, and then every few seconds."""
        while True:
            recently = time.monotonic() - _WAKE_AGAIN_SECONDS
            self._woken = {key: at for key, at in self._woken.items() if at > recently}
            try:
                for record in await orphans(self.store):
                    if record.key.owner and record.key not in self._woken:
                        await self._resume(record)
            except FourfoldError as error:
                log(logging.WARNING, "sweep.failed", error=type(error).__name__)
            finally:
                swept.set()
            # What a draining replica lets go has no lease to wait out.
            await asyncio.sleep(self.store.lease_seconds / (1 if self._fleet else 3))

    async def _resume(self, record: RunRecord) -> None:
        name, owner, run_id = record.key
        try:
            served = await self.served(name)
            if self._fleet:
                # It is most likely queued, and each signal lengthens its history in Temporal.
                await self._fleet.wake(record.key)
                self._woken[record.key] = time.monotonic()
                return
            if await self.store.get(record.key) == record:  # Else another replica has been there.
                await self.start(served, None, owner, run_id)
        except Exception as error:
            if not (isinstance(error, HttpError) and error.status == 404):  # Another program's.
                log(logging.WARNING, "resume.failed", run_id=run_id, error=type(error).__name__)
