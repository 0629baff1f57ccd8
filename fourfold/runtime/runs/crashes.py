"""Keeping a run that kills its process from taking every later start down."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakKeyDictionary

from fourfold.errors import FourfoldError
from fourfold.runtime.boundary.call_lock import CallLock
from fourfold.runtime.boundary.position import ActiveRun
from fourfold.state.fold import RunState

MAX_CRASHES = 5
SET_ASIDE = (
    f"The run was set aside, because its process crashed {MAX_CRASHES} times at the same step. "
    "Fix that, and resume it with `fourfold resume` or revive=True."
)
_TOGETHER = 32
_WATCH_SECONDS = 30
_locks: WeakKeyDictionary[asyncio.AbstractEventLoop, CallLock] = WeakKeyDictionary()


def is_hopeless(state: RunState) -> bool:
    return state.crashes >= MAX_CRASHES and state.crashes > state.forgiven


def set_aside(run: ActiveRun) -> FourfoldError:
    run.log(logging.ERROR, "run.set_aside")
    return FourfoldError(SET_ASIDE)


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
    """On its last chance a run stays alone however long its step takes."""
    is_last_chance = run.state.crashes >= MAX_CRASHES - 1
    with suppress(TimeoutError):
        async with asyncio.timeout(None if is_last_chance else _WATCH_SECONDS):
            while run.state.crashes:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
    await asyncio.sleep(0.02)  # For the step to be stored.
