"""Events as the frames of a server-sent stream."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing
from typing import TYPE_CHECKING

from fourfold.errors import ConflictError, FourfoldError, UnknownRunError, require
from fourfold.messages import Event, RunEnded
from fourfold.service.redaction import for_client
from fourfold.service.refusals import HttpError
from fourfold.telemetry.logs import log

if TYPE_CHECKING:
    from starlette.responses import Response

Events = AbstractAsyncContextManager[AsyncIterable[Event]] | AsyncGenerator[Event]


def sse_response(run: Events, *, shutdown_seconds: float = 0) -> Response:
    """Send `agent.stream(...)`. When the client disconnects, the run is cancelled. Or send
    `agent.events(...)`, and the run goes on. Once the server is told to stop, the stream has
    `shutdown_seconds` to end. A run that cannot begin gets an error status."""
    require("sse_starlette", extra="server")
    from fourfold.service.event_response import EventResponse

    return EventResponse(
        _frames(run), shutdown_seconds, refusable=not isinstance(run, AsyncGenerator)
    )


async def _frames(run: Events) -> AsyncIterator[bytes]:
    last = None
    try:
        async with aclosing(run) if isinstance(run, AsyncGenerator) else run as events:
            async for last in events:
                number = b"id: %d\n" % last.seq if last.seq else b""
                name, data = last.wire_name.encode(), for_client(last).to_json()
                yield b"%bevent: %b\ndata: %b\n\n" % (number, name, data)
    except FourfoldError as error:
        if not isinstance(last, RunEnded):
            log(logging.ERROR, "stream.failed", error=type(error).__name__)
            if last is None and not isinstance(run, AsyncGenerator):
                is_callers = isinstance(error, ConflictError | UnknownRunError)
                raise HttpError.of(error, concealed=not is_callers) from error
            yield b'event: error\ndata: {"error":"%b"}\n\n' % type(error).__name__.encode()
