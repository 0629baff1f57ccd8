"""A caller's handle on a run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Generic, Self

from fourfold.errors import ConfigurationError
from fourfold.messages import Event
from fourfold.runtime.bus.feed import Feed
from fourfold.runtime.runs.task import RunTask
from fourfold.state.result import Output, Result
from fourfold.support.lifecycle import settle


async def attend(running: RunTask) -> Result[Output]:
    """Wait for a run on behalf of its caller. If the caller is cancelled, so is the run."""
    try:
        return await asyncio.shield(running.task)
    except asyncio.CancelledError:
        running.interrupt("caller_left")
        await settle([running.task])
        raise


class Stream(Generic[Output]):
    """A run and its events. Leaving `async with` early cancels the run, and waits for it."""

    def __init__(self, run_id: str, feed: Feed, launch: Callable[[], RunTask]) -> None:
        self.run_id = run_id
        self._launch = launch
        self._feed = feed
        self._started: RunTask | None = None
        self._raised = False

    @property
    def _running(self) -> RunTask:
        if self._started is None:
            raise ConfigurationError("use it as `async with agent.stream(...) as run:`")
        return self._started

    @property
    def result(self) -> Result[Output]:
        if not self._running.task.done():
            raise ConfigurationError("the run has not ended; read its result after `async with`")
        return self._running.task.result()

    def cancel(self) -> None:
        self._running.interrupt()

    async def __aenter__(self) -> Self:
        if self._started:
            raise ConfigurationError("a stream can be entered only once")
        self._started = self._launch()
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        self._running.interrupt("caller_left")
        await settle([self._running.task])
        if kind is None and not self._raised:
            self._running.task.result()

    def __aiter__(self) -> Self:
        self._running  # noqa: B018 - raises outside `async with`
        return self

    async def __anext__(self) -> Event:
        if (event := await self._feed.get()) is not None:
            return event
        await asyncio.wait([self._running.task])
        self._raised = True
        self._running.task.result()
        raise StopAsyncIteration
