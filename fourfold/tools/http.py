"""What the tools that speak HTTP share: bounds on time and size, and errors fit for a model."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from fourfold.errors import ConfigurationError
from fourfold.support.values import shorten
from fourfold.tools.tool import ToolError


def web_url(text: str) -> URL | None:
    """The URL, if it is a whole http or https one."""
    try:
        url = URL(text.strip())
        return url if url.scheme in ("http", "https") and url.host else None
    except ValueError:
        return None


def server_url(text: str, server: str) -> URL:
    if url := web_url(text):
        return url
    raise ConfigurationError(f"the URL of {server} must start with http:// or https:// and a host")


def check_positive(**limits: float) -> None:
    for name, limit in limits.items():
        if not limit > 0:
            raise ConfigurationError(f"{name} must be above 0, not {limit!r}")


def new_session(connector: aiohttp.TCPConnector | None = None) -> aiohttp.ClientSession:
    """A client that keeps no cookies, and reads neither proxy variables nor `.netrc`."""
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,
        timeout=aiohttp.ClientTimeout(),  # `exchange` has the clock.
        headers={"User-Agent": "fourfold"},
        max_field_size=65_536,  # A site's security policy can be longer than the default 8 KB.
        max_line_size=65_536,
    )


@asynccontextmanager
async def exchange(server: str, seconds: float) -> AsyncIterator[None]:
    """Bound all the traffic within, and report its failure without the URL's credentials."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ToolError(f"{server} did not finish answering in {seconds:g} seconds.") from None
    except aiohttp.TooManyRedirects:
        raise ToolError(f"{server} redirected too many times.") from None
    except aiohttp.RedirectClientError:
        raise ToolError(f"{server} redirected to an invalid or non-HTTP URL.") from None
    except aiohttp.ClientResponseError:
        raise ToolError(f"{server} did not answer in valid HTTP.") from None
    except (aiohttp.ClientError, UnicodeError) as error:
        raise ToolError(f"{server} could not be read: {shorten(str(error), 300)}") from error


async def read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """The body, which aiohttp decompresses only as fast as it is read."""
    body = bytearray()
    async for chunk in response.content.iter_chunked(65_536):
        body += chunk
        if len(body) > max_bytes:
            raise ToolError(f"The response is larger than the limit of {max_bytes:,} bytes.")
    return bytes(body)
