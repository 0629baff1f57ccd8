"""Going on with the runs that a crash or a shutdown has left."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from fourfold.errors import StoreError
from fourfold.runtime.runs.registry import RunRegistry
from fourfold.stores.base import RunKey
from fourfold.stores.lease import is_held
from fourfold.telemetry.logs import log

Resume = Callable[[RunKey], Awaitable[object]]


async def resume_leftovers(registry: RunRegistry, resume: Resume) -> list[str]:
    """A process that still holds runs may be dead, or about to shut down. So an open agent
    watches those runs until each has ended or been let go."""
    resumed, held = await _sweep(registry, resume)
    if held and asyncio.get_running_loop() in registry.entries:
        watcher = asyncio.create_task(_watch(registry, resume, held))
        registry.watchers.add(watcher)
        watcher.add_done_callback(registry.watchers.discard)
    return resumed


async def _watch(registry: RunRegistry, resume: Resume, held: set[RunKey]) -> None:
    while held:
        await asyncio.sleep(registry.store.lease_seconds / 5)
        with suppress(StoreError):
            _, held = await _sweep(registry, resume, held)


async def _sweep(
    registry: RunRegistry, resume: Resume, among: Collection[RunKey] | None = None
) -> tuple[list[str], set[RunKey]]:
    """The ids of the runs that it resumed, and the keys of those that others hold."""
    resumed, held = [], set()
    for record in await registry.store.runs(
        agent=registry.parts.name, states=["running"], oldest_first=True, limit=None
    ):
        if (key := record.key) in registry.holding or not (among is None or key in among):
            continue
        if is_held(record):
            held.add(key)
            continue
        try:
            await resume(key)
            resumed.append(key.run_id)
        except Exception as error:  # One that cannot go on must not keep back the rest.
            log(logging.WARNING, "resume.failed", run_id=key.run_id, error=type(error).__name__)
    return resumed, held
