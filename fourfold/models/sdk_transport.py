"""Moving bytes through the anthropic SDK, which brings credentials, Bedrock and Vertex."""

from __future__ import annotations

import asyncio
from typing import Any

import aiohttp
import anthropic
import httpx2
from httpx_aiohttp.httpx2 import AiohttpTransport

from fourfold.errors import ModelError
from fourfold.models.codec import Reader, loads
from fourfold.models.endpoint import Endpoint
from fourfold.models.failures import connection_failure
from fourfold.models.transport import (
    CONNECT_SECONDS,
    NoCookies,
    Transport,
    aiohttp_errors,
    pool,
    pump,
)

_BROKEN_CONNECTION = aiohttp_errors(anthropic.APIConnectionError, httpx2.HTTPError)


class SdkTransport(Transport):
    def __init__(self, client: Any, endpoint: Endpoint, timeout: float, *, placed: bool) -> None:
        """`placed` says that the user gave the address. If not, a profile on disk may."""
        self._owned = client is None
        self._timeout = timeout if self._owned else None
        if client is None:
            client = _own_client(endpoint, timeout, placed)
        else:
            client = client.with_options(
                max_retries=0, open_telemetry=False, default_headers=endpoint.headers
            )
            if isinstance(client, anthropic.AsyncAnthropicBedrock):
                client = client.with_middleware(_unchanged)
        self._client: anthropic.AsyncAnthropic = client
        self._path = endpoint.path
        # Cloud clients move fields of the body into the URL, and middleware may read it.
        self._takes_bytes = type(client) is anthropic.AsyncAnthropic and not client.middleware

    async def post(self, body: bytes, reader: Reader) -> None:
        content, parsed = (body, None) if self._takes_bytes else (None, loads(body))
        try:
            async with asyncio.timeout(self._timeout):
                response: Any = await self._client.post(
                    self._path, content=content, body=parsed, cast_to=httpx2.Response, stream=True
                )
            try:
                reader.start(response.status_code, response.headers)
                await pump(response.aiter_bytes(), reader)
            finally:
                await response.aclose()
        except anthropic.APIStatusError as error:
            reader.start(error.status_code, error.response.headers)
            reader.feed(error.response.content)
        except _BROKEN_CONNECTION as error:
            raise connection_failure(error) from None
        except anthropic.AnthropicError as error:
            raise ModelError(str(error)) from None

    def has_credentials(self) -> bool:
        client = self._client
        return not self._owned or bool(client.api_key or client.auth_token or client.credentials)

    async def close(self) -> None:
        if self._owned:
            await self._client.close()


def _own_client(endpoint: Endpoint, timeout: float, placed: bool) -> anthropic.AsyncAnthropic:
    def session() -> aiohttp.ClientSession:
        return pool(str(client.base_url), httpx2.create_ssl_context)

    # The SDK's aiohttp client would make a session that keeps cookies, so it is handed this one.
    # The session does the verifying; `verify` only spares the bridge an unused context.
    bridge = AiohttpTransport(client=session, verify=False)
    try:
        client = anthropic.AsyncAnthropic(
            api_key=endpoint.key or None,
            base_url=endpoint.base_url if placed else None,
            default_headers=endpoint.headers,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
            max_retries=0,
            open_telemetry=False,
            http_client=anthropic.DefaultAioHttpClient(
                transport=bridge, cookies=NoCookies(), follow_redirects=False
            ),
        )
    except anthropic.AnthropicError as error:
        raise ModelError(f"the Anthropic credentials cannot be used: {error}") from None
    return client


async def _unchanged(request: Any, call_next: Any) -> Any:
    """With any middleware, the SDK turns Bedrock's binary frames into server-sent events."""
    return await call_next(request)
