"""Moving bytes to a server and back. Each HTTP library is imported only when it is used."""

from __future__ import annotations

import asyncio
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from fourfold.errors import ConfigurationError
from fourfold.models.codec import Reader
from fourfold.models.failures import connection_failure

if TYPE_CHECKING:
    from ssl import SSLContext

    import aiohttp
    import httpx

CONNECT_SECONDS = 30.0  # Generous, because a busy event loop is slow to notice a connection.
_LINGER_SECONDS = 0.5


class Transport(ABC):
    @abstractmethod
    async def post(self, body: bytes, reader: Reader, headers: dict[str, str] | None) -> None:
        """Send one request, with any further headers, and feed its response to `reader`."""

    async def close(self) -> None:  # noqa: B027
        """Close what the transport opened itself."""


def connect(client: object, url: str, headers: dict[str, str], timeout: float) -> Transport:
    """A transport on the user's HTTP client, or on one of its own."""
    if client is None or is_instance(client, "httpx", "AsyncClient"):
        return HttpxTransport(client, url, headers, timeout)
    if is_instance(client, "aiohttp", "ClientSession"):
        return AiohttpTransport(client, url, headers, timeout)
    raise ConfigurationError(
        "client= takes an httpx.AsyncClient, an aiohttp.ClientSession or, for AnthropicModel, "
        f"an async Anthropic client; not {type(client).__module__}.{type(client).__name__}"
    )


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


async def pump(chunks: AsyncIterator[bytes], reader: Reader) -> None:
    feed = reader.feed
    async for chunk in chunks:
        if feed(chunk):
            break
    else:
        return
    # Only a response that was read to its end frees its connection for the next request.
    with suppress(Exception):
        async with asyncio.timeout(_LINGER_SECONDS):
            async for _ in chunks:
                pass


def proxy_for(url: str) -> str | None:
    """Read once: aiohttp's own `trust_env` costs two thread hops for each request."""
    address, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc) or _is_in(address.hostname, proxies.get("no", "")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_in(host: str | None, no_proxy: str) -> bool:
    """urllib reads the names in NO_PROXY, but not ranges such as 10.0.0.0/8."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ip_address(host or "") in ip_network(entry.strip(), strict=False):
                return True
    return False


def pool(url: str, trust: Callable[[], SSLContext]) -> aiohttp.ClientSession:
    """Connections without a cap or cookies. httpx's own pool is quadratic in their number."""
    import aiohttp

    # Loading certificates takes 20 ms, which plain HTTP need not pay.
    connector = aiohttp.TCPConnector(limit=0, ssl=trust() if url.startswith("https") else True)
    jar = aiohttp.DummyCookieJar()
    return aiohttp.ClientSession(connector=connector, cookie_jar=jar, proxy=proxy_for(url))


def aiohttp_errors(*others: type[Exception]) -> tuple[type[Exception], ...]:
    """Some of them get past the bridge to httpx."""
    import aiohttp

    return aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError, *others


class HttpxTransport(Transport):
    def __init__(self, client: Any, url: str, headers: dict[str, str], timeout: float) -> None:
        import httpx

        self._owned = client is None
        if client is None:
            from fourfold.models.httpx_client import own_client

            client = own_client(pool(url, httpx.create_ssl_context))
        self._client: httpx.AsyncClient = client
        self._url, self._headers = httpx.URL(url), httpx.Headers(headers)
        self._timeout = httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS))
        self._errors = aiohttp_errors(httpx.HTTPError)

    async def post(self, body: bytes, reader: Reader, headers: dict[str, str] | None) -> None:
        request = self._client.build_request(
            "POST", self._url, content=body, headers=self._headers, timeout=self._timeout
        )
        if headers:
            request.headers.update(headers)
        try:
            # aiohttp times silence only once the request is sent, and a server may never read it.
            async with asyncio.timeout(self._timeout.read):
                response = await self._client.send(request, stream=True, follow_redirects=False)
            try:
                reader.start(response.status_code, response.headers)
                await pump(response.aiter_bytes(), reader)
            finally:
                await response.aclose()
                del response.stream  # It refers back to the response: work for the collector.
        except self._errors as error:
            raise connection_failure(error) from None

    async def close(self) -> None:
        if self._owned:
            await self._client.aclose()


class AiohttpTransport(Transport):
    def __init__(self, session: Any, url: str, headers: dict[str, str], timeout: float) -> None:
        import aiohttp
        import yarl

        self._session: aiohttp.ClientSession = session
        self._url, self._headers = yarl.URL(url), headers
        connect = min(timeout, CONNECT_SECONDS)
        self._timeout = aiohttp.ClientTimeout(total=None, sock_connect=connect, sock_read=timeout)
        chosen = session.trust_env or getattr(session, "_default_proxy", None)
        self._proxy = None if chosen else proxy_for(url)
        self._errors = aiohttp_errors()

    async def post(self, body: bytes, reader: Reader, headers: dict[str, str] | None) -> None:
        try:
            async with asyncio.timeout(self._timeout.sock_read):
                response = await self._session.post(
                    self._url,
                    data=body,
                    headers=self._headers | headers if headers else self._headers,
                    timeout=self._timeout,
                    proxy=self._proxy,
                    allow_redirects=False,
                    raise_for_status=False,
                )
            async with response:
                reader.start(response.status, response.headers)
                await pump(response.content.iter_any(), reader)
        except self._errors as error:
            raise connection_failure(error) from None
