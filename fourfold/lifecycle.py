"""Owning connections and tasks, so that nothing outlives its last user."""

from __future__ import annotations

import asyncio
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
            while self._change or not self._ready:
                await asyncio.shield(self._changing())
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._users:
            return
        self._users -= 1
        if self._change and not self._users:
            if not self._ready:
                self._change.cancel()
            await settle([self._change])
        if self._ready and not self._users:
            closing = self._changing()
            await settle([closing])
            closing.result()

    def _changing(self) -> asyncio.Task[None]:
        if self._change is None:
            self._change = asyncio.create_task(self._toggle())
            self._change.add_done_callback(lambda _: setattr(self, "_change", None))
        return self._change

    async def _toggle(self) -> None:
        if not self._ready:
            await self.open()
            self._ready = True
            return
        try:
            await self.close()
        finally:
            self._ready = False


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
