"""A caller's handle on a run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Generic, Self

from fourfold.errors import ConfigurationError
from fourfold.messages import Event
from fourfold.result import Output, Result
from fourfold.runtime.audience import Feed
from fourfold.runtime.driver import Driver
from fourfold.support.lifecycle import settle


async def attend(driver: Driver) -> Result[Output]:
    """Wait for a run on behalf of its caller. If the caller is cancelled, so is the run."""
    try:
        return await asyncio.shield(driver.task)
    except asyncio.CancelledError:
        driver.interrupt("caller_left")
        await settle([driver.task])
        raise


class Stream(Generic[Output]):
    """A run and its events. Leaving `async with` early cancels the run, and waits for it."""

    def __init__(self, run_id: str, launch: Callable[[Feed], Driver]) -> None:
        self.run_id = run_id
        self._launch = launch
        self._feed = Feed()
        self._started: Driver | None = None
        self._raised = False

    @property
    def _driver(self) -> Driver:
        if self._started is None:
            raise ConfigurationError("use it as `async with agent.stream(...) as run:`")
        return self._started

    @property
    def result(self) -> Result[Output]:
        if not self._driver.task.done():
            raise ConfigurationError("the run has not ended; read its result after `async with`")
        return self._driver.task.result()

    def cancel(self) -> None:
        self._driver.interrupt()

    async def __aenter__(self) -> Self:
        if self._started:
            raise ConfigurationError("a stream can be entered only once")
        self._started = self._launch(self._feed)
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        self._driver.interrupt("caller_left")
        await settle([self._driver.task])
        if kind is None and not self._raised:
            self._driver.task.result()

    def __aiter__(self) -> Self:
        self._driver  # noqa: B018 - raises outside `async with`
        return self

    async def __anext__(self) -> Event:
        if (event := await self._feed.get()) is not None:
            return event
        await asyncio.wait([self._driver.task])
        self._raised = True
        self._driver.task.result()
        raise StopAsyncIteration
