"""Owning connections and tasks, so that nothing outlives its last user."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Self, TypeVar

import anyio

T = TypeVar("T")
_counting = threading.Lock()


@dataclass(slots=True)
class _Opening:
    users: int = 0
    ready: bool = False
    change: asyncio.Task[None] | None = None
    kept: AsyncExitStack = field(default_factory=AsyncExitStack)
    values: dict[object, Any] = field(default_factory=dict)


class Resource:
    """Opens for its first user and closes after its last, from whichever tasks they are in."""

    per_loop: ClassVar[bool] = False
    """True opens it once for each event loop that uses it. It then keeps whatever is bound to a
    loop in `LoopLocal` attributes."""

    async def open(self) -> None:
        """Acquire what the resource needs. Called by `async with`."""

    async def close(self) -> None:
        """Release it again. A later `async with` may open it anew, on another event loop."""

    async def keep(self, *others: AbstractAsyncContextManager[Any] | None) -> None:
        """In `open`: enter these, and leave them after `close`."""
        for other in others:
            if other is not None:
                await _current(self).kept.enter_async_context(other)

    async def __aenter__(self) -> Self:
        if type(self).open is Resource.open and type(self).close is Resource.close:
            return self
        openings, place = _openings(self)
        with _counting:
            opening = openings.get(place) or openings.setdefault(place, _Opening())
            opening.users += 1
        try:
            while not opening.ready:
                with _counting:
                    if opening.change is None or (opening.change.done() and not opening.ready):
                        opening.change = asyncio.create_task(_open(self, opening), name="open")
                    change = opening.change
                await _ended(change)
                # What another user called off, or failed to close, is no reason not to open.
                if not change.cancelled() and change.get_name() == "open":
                    change.result()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        openings, place = _openings(self)
        with _counting:
            if (opening := openings.get(place)) is None or not opening.users:
                return
            opening.users -= 1
            if opening.users:
                return
            if was_ready := opening.ready:
                opening.ready = False
                opening.change = asyncio.create_task(_close(self, opening), name="close")
            change = opening.change
        try:
            if change and change.get_loop() is asyncio.get_running_loop():
                await settle([change], grace=0 if change.get_name() == "open" else None)
                if was_ready:
                    change.result()
        finally:
            with _counting:
                is_idle = not opening.users and (not opening.change or opening.change.done())
                if is_idle and openings.get(place) is opening:
                    del openings[place]


class LoopLocal(Generic[T]):
    """An attribute of an open `per_loop` resource, with a value for each event loop."""

    def __get__(self, resource: Resource, owner: type | None = None) -> T:
        try:
            return _current(resource).values[self]  # type: ignore[no-any-return]
        except (KeyError, RuntimeError):
            raise AttributeError(f"{type(resource).__name__} is not open here") from None

    def __set__(self, resource: Resource, value: T) -> None:
        _current(resource).values[self] = value


def _openings(resource: Resource) -> tuple[dict[object, _Opening], object]:
    """All of them, and the key of the one that counts here."""
    place = asyncio.get_running_loop() if resource.per_loop else None
    return resource.__dict__.setdefault("_openings", {}), place


def _current(resource: Resource) -> _Opening:
    openings, place = _openings(resource)
    return openings[place]


async def _open(resource: Resource, opening: _Opening) -> None:
    try:
        await resource.open()
    except BaseException:
        await opening.kept.aclose()
        raise
    with _counting:
        is_wanted = opening.ready = opening.users > 0
    if not is_wanted:  # It finished although it was called off.
        await _close(resource, opening)


async def _close(resource: Resource, opening: _Opening) -> None:
    try:
        await resource.close()
    finally:
        await opening.kept.aclose()


async def _ended(task: asyncio.Task[None]) -> None:
    if task.get_loop() is asyncio.get_running_loop():
        await asyncio.wait([task])
    while not task.done():  # noqa: ASYNC110 - it is another thread's
        await asyncio.sleep(0.005)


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
