"""The SDK's two transports, made to say why they failed."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from fourfold.tools.mcp.target import Target

MAX_EVENT_BYTES = 64 << 20
"""The SDK's own 1 MiB is less than a screenshot."""
CONNECT_SECONDS = 10

# Where logging is not set up, each banner line on a server's stdout would print a traceback.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class StatusError(httpx2.RequestError):
    """An HTTP error that is no MCP message. The SDK would leave out its status."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}")
        self.refused = response.is_client_error and response.status_code != 408


@asynccontextmanager
async def transport(
    target: Target, stderr: deque[str], on_end: Callable[[], None]
) -> AsyncIterator[Any]:
    async with _http(target) if target.url else _stdio(target, stderr) as (incoming, outgoing):
        yield _Watched(incoming, on_end), outgoing


@asynccontextmanager
async def _stdio(target: Target, stderr: deque[str]) -> AsyncIterator[Any]:
    server = StdioServerParameters(
        command=target.command, args=list(target.args), env=dict(target.env), cwd=target.cwd
    )
    source, sink = os.pipe()
    # A thread, because Windows cannot poll a pipe.
    reader = threading.Thread(target=_keep_lines, args=(source, stderr), daemon=True)
    reader.start()
    try:
        with os.fdopen(sink, "w") as errlog:
            async with stdio_client(server, errlog) as streams:
                yield streams
    finally:
        await asyncio.to_thread(reader.join, 1)


def _keep_lines(source: int, lines: deque[str]) -> None:
    with open(source, encoding="utf-8", errors="replace") as pipe:
        while line := pipe.readline(65536):
            lines.append(line)


@asynccontextmanager
async def _http(target: Target) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(
            headers=dict(target.headers),
            timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),  # Each call has its own clock.
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [_check_status]},
        ) as client,
        streamable_http_client(
            target.url,
            http_client=client,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _check_status(response: httpx2.Response) -> None:
    request = response.request
    is_probe = request.headers.get("mcp-method") == "server/discover"  # Old servers fail it.
    if not response.is_error or request.method != "POST" or is_probe:
        return
    body, status = (await response.aread()).lower(), response.status_code
    # Servers modelled on the TypeScript SDK's examples say 400 where the protocol says 404.
    forgotten = status == 404 or (status == 400 and b"session" in body)
    if forgotten and MCP_SESSION_ID in request.headers:
        response.status_code = 404
    elif b'"jsonrpc"' not in body:
        raise StatusError(response)


class _Watched:
    """A stream that reports its end, so that no call is sent to a server known to have exited."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> _Watched:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._on_end()
        await self._stream.aclose()
