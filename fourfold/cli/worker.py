"""`fourfold worker`."""

import asyncio
import logging
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fourfold import Agent, ConfigurationError
from fourfold.cli.options import OutputOptions, ServedAgents, Verbose
from fourfold.cli.terminal import notice, reporting
from fourfold.cli.tracing import exporting_spans
from fourfold.stores import resolve_store

if TYPE_CHECKING:
    from fourfold.fleet import Fleet, Worker
    from fourfold.service.hub import Hub


def worker(
    temporal: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Default: TEMPORAL_ADDRESS.")
    ] = None,
    store: Annotated[
        str | None, Option(metavar="URL", envvar="FOURFOLD_STORE", help="The fleet's database.")
    ] = None,
    agent: ServedAgents = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="The service's.")] = None,
    deps: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="A function from a run's owner to its deps.")
    ] = None,
    task_queue: Annotated[str | None, Option(metavar="NAME", help="Default: fourfold.")] = None,
    max_runs: Annotated[int, Option(metavar="N", min=1, help="Runs at once.")] = 200,
    verbose: Verbose = False,
) -> None:
    """Do the runs that are handed to a fleet, for the agents named and those that the service has
    registered. Temporal's TEMPORAL_* variables set the namespace, TLS and an API key."""
    with reporting(OutputOptions(verbose=verbose)):
        from fourfold.fleet import Fleet, Worker
        from fourfold.service.config import Config, load_config
        from fourfold.service.declared import Environment
        from fourfold.service.hub import Hub
        from fourfold.service.importing import load
        from fourfold.service.refusals import HttpError

        settings = load_config(config) if config else Config()
        settings = settings.model_copy(update={"agents": [*settings.agents, *(agent or ())]})
        environment = Environment(settings)
        agents = environment.agents()
        own = next((found.store for found in agents if isinstance(found, Agent)), None)
        shared = resolve_store(store or settings.store or own)
        if shared.immediate:
            raise ConfigurationError(
                "a worker needs the fleet's database: --store postgresql://..."
            )
        hub = Hub(shared, environment, agents=agents, sweeps=False)

        async def find(name: str) -> Agent[Any, Any] | None:
            try:
                return (await hub.served(name)).agent
            except HttpError as error:
                if error.status != 404:
                    raise
                return None

        factory = load(deps) if deps else None
        if deps and not callable(factory):
            raise ConfigurationError(f"--deps takes a function of the owner, and {deps} is not one")
        fleet = Fleet(temporal or settings.temporal, task_queue=task_queue or settings.task_queue)
        seconds = settings.drain_seconds
        working = Worker(fleet, find, deps=factory, max_runs=max_runs, drain_seconds=seconds)
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        with exporting_spans():
            asyncio.run(_until_stopped(working, hub, fleet))


async def _until_stopped(working: "Worker", hub: "Hub", fleet: "Fleet") -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with hub, fleet:
        notice(f"Working on the task queue {fleet.task_queue}")
        await working.run(stop)
