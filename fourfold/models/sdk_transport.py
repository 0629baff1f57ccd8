"""Moving bytes through the anthropic SDK, which brings credentials, Bedrock and Vertex."""

from __future__ import annotations

import asyncio
from http.cookiejar import CookieJar
from typing import Any

import aiohttp
import anthropic
import httpx2
from httpx_aiohttp.httpx2 import AiohttpTransport

from fourfold.errors import ModelError, require
from fourfold.models.address import Address, variable
from fourfold.models.codec import Reader, loads
from fourfold.models.endpoint import Endpoint
from fourfold.models.failures import connection_failure
from fourfold.models.transport import (
    CONNECT_SECONDS,
    Transport,
    aiohttp_errors,
    pool,
    pump,
)

_BROKEN_CONNECTION = aiohttp_errors(anthropic.APIConnectionError, httpx2.HTTPError)


class SdkTransport(Transport):
    def __init__(self, client: Any, address: Address, endpoint: Endpoint, timeout: float) -> None:
        self._cloud = address.named.cloud
        self._owned = client is None
        self._timeout = timeout if self._owned else None
        if client is None:
            client = _own_client(address, endpoint, timeout)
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
        if self._takes_bytes:  # Joining these for each request costs a twentieth of a step.
            self._path = str(client.base_url).rstrip("/") + endpoint.path

    async def post(self, body: bytes, reader: Reader, headers: dict[str, str] | None) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._send(body, {"headers": headers} if headers else {})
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

    async def _send(self, body: bytes, options: anthropic.RequestOptions) -> Any:
        content, parsed = (body, None) if self._takes_bytes else (None, loads(body))
        try:
            return await self._client.post(
                self._path,
                content=content,
                body=parsed,
                cast_to=httpx2.Response,
                stream=True,
                options=options,
            )
        except Exception as error:  # Each cloud's own library signs in, and has its own errors.
            if not self._cloud or isinstance(error, (anthropic.APIError, *_BROKEN_CONNECTION)):
                raise
            raise ModelError(f"cannot sign in; set {self._cloud.credentials}. {error}") from None

    def has_credentials(self) -> bool:
        if self._cloud or not self._owned:
            return True  # Only a request can tell.
        return bool(self._client.api_key or self._client.auth_token or self._client.credentials)

    async def close(self) -> None:
        if self._owned:
            await self._client.close()


class _NoCookies(CookieJar):
    """Runs belong to different users, so one run's cookies must not reach another."""

    def extract_cookies(self, response: object, request: object) -> None:
        pass


def _own_client(address: Address, endpoint: Endpoint, timeout: float) -> Any:
    def session() -> aiohttp.ClientSession:
        return pool(str(client.base_url), httpx2.create_ssl_context)

    # The SDK's aiohttp client would make a session that keeps cookies, so it is handed this one.
    # The session does the verifying; `verify` only spares the bridge an unused context.
    bridge = AiohttpTransport(client=session, verify=False)
    kind, own = "AsyncAnthropic", {"api_key": endpoint.key or None}
    if cloud := address.named.cloud:
        require(cloud.module, extra=cloud.extra)
        own = {cloud.key_argument: endpoint.key or None, cloud.region_argument: address.region}
        kind = cloud.client
    # The SDK adds these to every request, and they often hold a gateway's key.
    lines = [] if address.is_trusted else variable("ANTHROPIC_CUSTOM_HEADERS").splitlines()
    withheld = {line.partition(":")[0].strip(): anthropic.omit for line in lines}
    try:
        client = getattr(anthropic, kind)(
            **own,
            # Where nobody gave an address, a profile on disk may.
            base_url=None if address.is_default else endpoint.base_url,
            default_headers=withheld | endpoint.headers,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
            max_retries=0,
            open_telemetry=False,
            http_client=anthropic.DefaultAioHttpClient(
                transport=bridge, cookies=_NoCookies(), follow_redirects=False
            ),
        )
    except anthropic.AnthropicError as error:
        raise ModelError(f"the Anthropic credentials cannot be used: {error}") from None
    return client


async def _unchanged(request: Any, call_next: Any) -> Any:
    """With any middleware, the SDK turns Bedrock's binary frames into server-sent events."""
    return await call_next(request)
