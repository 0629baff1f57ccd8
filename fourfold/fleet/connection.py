"""The connection to Temporal."""

from __future__ import annotations

import asyncio
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from fourfold.agent import Agent
from fourfold.errors import ConfigurationError, FourfoldError
from fourfold.fleet.remote import FleetAgent
from fourfold.fleet.workflow import SIGNAL, WORKFLOW
from fourfold.result import Output
from fourfold.stores import RunKey
from fourfold.support.lifecycle import Resource
from fourfold.support.values import digest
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
