"""Keeping a run that kills its process from taking every later start down."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from fourfold.errors import FourfoldError
from fourfold.runtime.boundary.call_lock import CallLock
from fourfold.runtime.boundary.position import ActiveRun

MAX_CRASHES = 5
_TOGETHER = 32
_WATCH_SECONDS = 30
_locks: WeakKeyDictionary[asyncio.AbstractEventLoop, CallLock] = WeakKeyDictionary()


def set_aside(run: ActiveRun) -> FourfoldError:
    return FourfoldError(
        f"run {run.journal.key.run_id!r} was set aside, because its process crashed "
        f"{run.state.crashes} times at the same step. Fix that, and resume it with revive=True."
    )


@asynccontextmanager
async def apart(run: ActiveRun) -> AsyncIterator[None]:
    """Every run in a process that crashes is a suspect. After two crashes suspects go on a few at
    a time, and after three alone, until they get a step further. So the innocent are cleared."""
    if run.state.crashes < 2:
        yield
        return
    lock = _locks.setdefault(asyncio.get_running_loop(), CallLock(_TOGETHER))
    places = 1 if run.state.crashes == 2 else lock.places
    await lock.enter(places)
    watch = asyncio.create_task(_until_cleared(run))
    watch.add_done_callback(lambda _: lock.leave(places))
    try:
        yield
    finally:
        watch.cancel()


async def _until_cleared(run: ActiveRun) -> None:
    deadline = asyncio.get_running_loop().time() + _WATCH_SECONDS
    while run.state.crashes and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.02)  # For the step to be stored.
