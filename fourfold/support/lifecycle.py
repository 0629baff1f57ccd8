"""Owning connections and tasks, so that nothing outlives its last user."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Collection
from typing import Any, Self

import anyio


class Resource:
    """Opens for its first user and closes after its last, from whichever tasks they are in."""

    _users = 0
    _ready = False
    _change: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Acquire what the resource needs. Called by `async with`."""

    async def close(self) -> None:
        """Release it again. A later `async with` may open it anew, on another event loop."""

    async def __aenter__(self) -> Self:
        if type(self).open is Resource.open and type(self).close is Resource.close:
            return self
        self._users += 1
        try:
            while not self._ready:
                if self._change is None or self._change.done():
                    self._change = asyncio.create_task(self._open(), name="open")
                change = self._change
                await asyncio.wait([change])
                # What another user called off, or failed to close, is no reason not to open.
                if not change.cancelled() and change.get_name() == "open":
                    change.result()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._users:
            return
        self._users -= 1
        if self._users:
            return
        if self._ready:
            self._ready = False
            closing = self._change = asyncio.create_task(self.close(), name="close")
            await settle([closing])
            closing.result()
        elif self._change and not self._change.done():
            await settle([self._change], grace=0 if self._change.get_name() == "open" else None)

    async def _open(self) -> None:
        await self.open()
        if self._users:
            self._ready = True
        else:  # It finished although it was called off.
            await self.close()


async def awaited(value: Any) -> Any:
    """What a user's function gave, whether it is sync or async."""
    return await value if inspect.isawaitable(value) else value


async def settle(tasks: Collection[asyncio.Future[Any]], *, grace: float | None = None) -> None:
    """Wait for tasks to end, even while being cancelled; cancel them after `grace` seconds."""
    interrupted: asyncio.CancelledError | None = None
    # The shield stops anyio hosts, such as Starlette, from cancelling every await in this loop.
    with anyio.CancelScope(shield=True):
        while pending := [task for task in tasks if not task.done()]:
            if grace == 0:
                for task in pending:
                    task.cancel()
                grace = None
            try:
                await asyncio.wait(pending, timeout=grace)
            except asyncio.CancelledError as error:
                interrupted = error
            grace = None if grace is None else 0
    if interrupted:
        raise interrupted
