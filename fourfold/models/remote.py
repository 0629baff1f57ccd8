"""A model behind HTTP: the one layer that retries."""

from __future__ import annotations

import asyncio
import random
import sys
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from importlib import import_module
from typing import Any, TypeVar

import anyio

from fourfold.errors import ConfigurationError, ModelError
from fourfold.models.base import Listener, Model, ModelRequest, Reply
from fourfold.models.codec import Reader
from fourfold.models.endpoint import Endpoint
from fourfold.models.failures import redact
from fourfold.models.prices import Prices, Tariff
from fourfold.models.transport import Transport, connect
from fourfold.support.lifecycle import LoopLocal

T = TypeVar("T")
MAX_RETRY_AFTER = 60.0
"""A server that asks for a longer wait is out of service, and a fallback should take over."""
_OWN_FIELDS = {"messages", "system", "tools", "tool_choice", "stream"}


class RemoteModel(Model):
    _reader: Callable[[ModelRequest, str, Tariff], Reader]
    _encode: Callable[[ModelRequest], bytes]
    _origin: str
    _library = "httpx_aiohttp"
    """The module that the model's own client needs."""
    per_loop = True
    _transport = LoopLocal[Transport]()

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        *,
        client: Any,
        retries: int,
        timeout: float,
        context_window: int | None,
        prices: Prices | None,
        extra: Mapping[str, Any] | None,
    ) -> None:
        if not name:
            raise ConfigurationError("a model needs a name")
        if retries < 0 or not (timeout and timeout > 0):
            raise ConfigurationError("retries may not be negative, and timeout is above 0 seconds")
        if clash := _OWN_FIELDS.intersection(extra or ()):
            raise ConfigurationError(f"extra= may not set {', '.join(sorted(clash))}")
        self.name = name
        self.retries = retries
        self._endpoint = endpoint
        self._client = client
        self._timeout = timeout
        self._tariff = Tariff(name, endpoint.base_url, prices)
        self.context_window = context_window or self._tariff.context_window

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r} at {self._endpoint.host})"

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._tariff.cost(input_tokens, output_tokens, 0, 0)

    @abstractmethod
    def _connect(self) -> Transport: ...

    def _connect_directly(self, headers: dict[str, str]) -> Transport:
        endpoint = self._endpoint
        if endpoint.key:
            headers["authorization"] = f"Bearer {endpoint.key}"
        headers = {"content-type": "application/json", **headers, **endpoint.headers}
        return connect(self._client, endpoint.base_url + endpoint.path, headers, self._timeout)

    def _require_key(self, variable: str) -> None:
        names = {name.lower() for name in getattr(self._client, "headers", ())}
        names.update(self._endpoint.headers)
        if not (self._endpoint.key or names & {"authorization", "x-api-key"}):
            raise ModelError(f"no API key for {self.name}: set {variable} or pass api_key=")

    async def open(self) -> None:
        if self._client is None and self._library not in sys.modules:
            # It takes up to a second, and the host has other work for its event loop.
            await anyio.to_thread.run_sync(import_module, self._library, abandon_on_cancel=True)
        self._transport = self._connect()

    async def close(self) -> None:
        await self._transport.close()

    async def complete(self, request: ModelRequest) -> Reply:
        body = self._encode(request)

        async def once() -> Reply:
            reader = self._reader(request, self._origin, self._tariff)
            await self._transport.post(body, reader)
            return reader.finish()

        async with self:
            return await with_retries(
                once, self.retries, self.name, self._endpoint, request.listener
            )


async def with_retries(
    once: Callable[[], Awaitable[T]],
    retries: int,
    name: str,
    endpoint: Endpoint,
    listener: Listener,
) -> T:
    attempt = 0
    while True:
        try:
            return await once()
        except ModelError as error:
            error.args = (f"{name} at {endpoint.host}: {redact(str(error), endpoint.secrets)}",)
            error.__context__ = None  # The HTTP library's error holds the request.
            delay = _delay(error, attempt) if attempt < retries else None
            if delay is None:
                raise
            listener.retry(error, delay)
        attempt += 1
        await asyncio.sleep(delay)


def _delay(error: ModelError, attempt: int) -> float | None:
    """Seconds until the next attempt, spread so that runs which failed together part company."""
    if not error.retryable:
        return None
    if error.retry_after is None:
        return 0.5 * (1 << min(attempt, 4)) * random.uniform(0.5, 1)
    if error.retry_after > MAX_RETRY_AFTER:
        return None
    return error.retry_after * random.uniform(1, 1.2)
