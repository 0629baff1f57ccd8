"""A run's events as server-sent events, for FastAPI and Starlette (extra `server`)."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from fourfold.errors import FourfoldError, require
from fourfold.messages import Event, RunEnded

if TYPE_CHECKING:
    from starlette.responses import Response


def sse_response(run: AbstractAsyncContextManager[Any]) -> Response:
    """Send `agent.stream(...)`. When the client disconnects, the run is cancelled."""
    sse = require("sse_starlette", extra="server")

    class RunResponse(sse.EventSourceResponse):  # type: ignore[misc, name-defined]
        async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
            # Entered here, not in the generator, which nobody closes after a disconnect.
            async with run as events:
                self.body_iterator = frames(events)
                await super().__call__(scope, receive, send)

    return RunResponse(iter(()))


async def frames(events: AsyncIterator[Event]) -> AsyncIterator[bytes]:
    last = None
    try:
        async for last in events:
            if last.wire_name == "briefing":  # The system prompt is not for a browser.
                yield b"id: %d\nevent: briefing\ndata: {}\n\n" % last.seq
                continue
            number = b"id: %d\n" % last.seq if last.seq else b""
            yield b"%bevent: %b\ndata: %b\n\n" % (number, last.wire_name.encode(), last.to_json())
    except FourfoldError as error:
        if not isinstance(last, RunEnded):
            yield b'event: error\ndata: {"error":"%b"}\n\n' % type(error).__name__.encode()
