"""Concurrency that replays: branches have fixed paths, and the order of finishing is recorded."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from fourfold.errors import FourfoldError
from fourfold.messages import Noted
from fourfold.runtime import boundary
from fourfold.runtime.halts import Abandoned, Halt, Waiting
from fourfold.support.lifecycle import settle

if TYPE_CHECKING:
    from fourfold.runtime.context import Context

T = TypeVar("T")


class Group(Generic[T]):
    """Leaving `async with` waits for every branch, so that a failure cuts no sibling's write
    short. Only cancelling the run cancels them."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._running: dict[str | int, asyncio.Task[T]] = {}
        self._finished: asyncio.Queue[str | int] = asyncio.Queue()

    def __len__(self) -> int:
        """The branches whose results have not been taken."""
        return len(self._running)

    def start(self, name: str | int, branch: Callable[[Any], Awaitable[T]]) -> asyncio.Task[T]:
        ctx = self._ctx.child()
        ctx.quiet = True  # Branches that all spoke at once would be noise.

        async def run() -> T:
            try:
                return await branch(ctx)
            finally:
                self._finished.put_nowait(name)

        task = self._running[name] = asyncio.create_task(run())
        return task

    async def next(self) -> tuple[Any, T]:
        """The name and result of the next branch to finish, in the same order on every resume."""
        name = (await boundary.remember(self._ctx.child(), Noted, self._first_finished)).value
        await asyncio.wait([self._running[name]])
        return name, self._running.pop(name).result()

    async def _first_finished(self) -> Noted:
        waiting: list[asyncio.Task[T]] = []
        while len(waiting) < len(self._running):
            name = await self._finished.get()
            task = self._running.get(name)
            if task is None or not task.done():  # Replay has taken it already.
                continue
            if isinstance(task.exception(), Waiting):
                waiting.append(task)  # The others go on for as long as they can.
                continue
            for paused in [n for n, other in self._running.items() if other in waiting]:
                self._finished.put_nowait(paused)
            task.result()
            return Noted(value=name)
        raise Waiting if waiting else FourfoldError("next() was called with no branch running")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        tasks = list(self._running.values())
        try:
            if tasks and not isinstance(error, asyncio.CancelledError):
                await asyncio.wait(tasks)
        finally:
            await settle(tasks, grace=0)
            raised = [error, *[task.exception() for task in tasks if not task.cancelled()]]
        if worst := min(filter(None, raised), key=_rank, default=None):
            raise worst


def _rank(error: BaseException) -> int:
    """A cancel beats an error, and an error a halt. A person is asked before the run is stopped."""
    if isinstance(error, Halt) and not isinstance(error, Abandoned):
        return 2 if isinstance(error, Waiting) else 3
    return int(isinstance(error, Exception))
