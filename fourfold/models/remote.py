"""A model behind HTTP: the one layer that retries."""

from __future__ import annotations

import random
import sys
from collections.abc import Awaitable, Callable, Mapping
from importlib import import_module
from time import monotonic
from typing import Any, ClassVar, TypeVar

import anyio

from fourfold.errors import ConfigurationError, ModelError
from fourfold.models.address import Address
from fourfold.models.base import Listener, Model, ModelRequest, Reply
from fourfold.models.codec import Reader
from fourfold.models.endpoint import Endpoint
from fourfold.models.failures import redact
from fourfold.models.gate import gate_for
from fourfold.models.patience import Wait
from fourfold.models.prices import Prices, Tariff
from fourfold.models.transport import Transport, connect
from fourfold.support.lifecycle import LoopLocal

T = TypeVar("T")


class RemoteModel(Model):
    _reader: Callable[[ModelRequest, str, Tariff], Reader]
    _encode: Callable[[ModelRequest], bytes]
    _origin: str
    _library = "fourfold.models.httpx_client"
    """The module that the model's own client needs."""
    _headers: ClassVar[dict[str, str]] = {}
    """Those that the dialect needs."""
    _own_fields = frozenset(("messages", "system", "tools", "tool_choice", "stream"))
    """Those of a request that `extra` may not set."""
    _clearing_headers: dict[str, str] | None = None
    per_loop = True
    _transport = LoopLocal[Transport]()

    def __init__(
        self,
        name: str,
        address: Address,
        path: str,
        *,
        headers: Mapping[str, str] | None,
        client: Any,
        retries: int | None,
        patience: float | None,
        timeout: float,
        context_window: int | None,
        prices: Prices | None,
        extra: Mapping[str, Any] | None,
    ) -> None:
        if not name:
            raise ConfigurationError("a model needs a name")
        if not (timeout and timeout > 0):
            raise ConfigurationError("timeout is a number of seconds above 0")
        if clash := self._own_fields.intersection(extra or ()):
            raise ConfigurationError(f"extra= may not set {', '.join(sorted(clash))}")
        endpoint = address.endpoint(path, headers)
        self.name, self.provider = name, address.provider.label
        self.host, self.retries = endpoint.host, retries
        self._sender = Sender(name, endpoint, retries, patience, client)
        self._endpoint = endpoint
        self._client = client
        self._timeout = timeout
        self._tariff = Tariff(name, endpoint.base_url, prices)
        self.context_window = context_window or self._tariff.context_window

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r} at {self._endpoint.host})"

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._tariff.cost(input_tokens, output_tokens, 0, 0)

    def _connect(self) -> Transport:
        endpoint = self._endpoint
        endpoint.require_key(self.name, self._client)
        url = endpoint.base_url + endpoint.path
        return connect(self._client, url, self._headers | endpoint.sent_headers(), self._timeout)

    async def open(self) -> None:
        if self._client is None and self._library not in sys.modules:
            # It takes up to a second, and the host has other work for its event loop.
            await anyio.to_thread.run_sync(import_module, self._library, abandon_on_cancel=True)
        self._transport = self._connect()

    async def close(self) -> None:
        await self._transport.close()

    async def complete(self, request: ModelRequest) -> Reply:
        body = self._encode(request)
        headers = self._clearing_headers if request.clearing else None

        async def once() -> Reply:
            reader = self._reader(request, self._origin, self._tariff)
            await self._transport.post(body, reader, headers)
            return reader.finish()

        async with self:
            return await self._sender.send(once, request.listener, request.has_fallback)


class Sender:
    """Takes one model's requests through the provider's gate, until they succeed or it gives up."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        retries: int | None,
        patience: float | None,
        client: Any = None,
    ) -> None:
        if not (retries is None or (isinstance(retries, int) and retries >= 0)):
            raise ConfigurationError(f"retries is a whole number from 0 up, not {retries!r}")
        if not (patience is None or (isinstance(patience, int | float) and patience > 0)):
            raise ConfigurationError(f"patience is a number of seconds above 0, not {patience!r}")
        self._name, self._endpoint = name, endpoint
        self._retries, self._patience = retries, patience
        self._key = name, endpoint.account(getattr(client, "headers", {}))
        self._made = monotonic()

    async def send(
        self, once: Callable[[], Awaitable[T]], listener: Listener, has_fallback: bool = False
    ) -> T:
        gate = gate_for(self._key)
        ticket = gate.arrive(self._made)
        wait: Wait | None = None
        try:
            while True:
                if not ticket.attempt:
                    wait = wait or Wait(gate, ticket, self._retries, self._patience, has_fallback)
                    await wait.for_turn(self._name, listener)
                sent = monotonic()
                try:
                    result = await once()
                except ModelError as error:
                    error.args = (f"{self._name} at {self._endpoint.host}: {self._advised(error)}",)
                    error.__context__ = None  # The HTTP library's error holds the request.
                    gate.settle(ticket, error)
                    is_last = self._retries is not None and ticket.failures > self._retries
                    if is_last or (delay := _delay(error, ticket.failures - 1)) is None:
                        raise
                    wait = wait or Wait(gate, ticket, self._retries, self._patience, has_fallback)
                    wait.put_off(error, sent, delay)
                    listener.retry(error, delay)
                else:
                    gate.settle(ticket)
                    return result
        finally:
            gate.leave(ticket)

    def _advised(self, error: ModelError) -> str:
        said, advice = redact(str(error), self._endpoint.secrets), self._endpoint.advice
        if error.status in (401, 403) and self._endpoint.is_withheld:
            return f"{said} (No API key was given: {advice}.)"
        if error.status == 401:
            how = advice and f" (to give another, {advice})"
            return f"the API key was not accepted{how}. {said}"
        if error.status == 404:
            return f"{said} (Check the model's name, and the path of the base URL.)"
        if not error.reached:
            return f"{said} (Check the base URL, and that the server is running.)"
        return said


def _delay(error: ModelError, attempt: int) -> float | None:
    """Seconds until the next attempt, spread so that runs which failed together part company."""
    if not error.retryable:
        return None
    backoff = 0.5 * (1 << min(attempt, 4)) * random.uniform(0.5, 1)
    if error.retry_after is None:
        return backoff
    # A server that keeps asking for no wait at all is not hammered for a minute.
    return max(error.retry_after * random.uniform(1, 1.2), backoff if attempt > 1 else 0)
