"""A run's events as server-sent events, for FastAPI and Starlette (extra `server`)."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing
from typing import TYPE_CHECKING

from fourfold.errors import FourfoldError, require
from fourfold.messages import Briefing, Event, RunEnded, RunStarted, Thought
from fourfold.telemetry.logs import log

if TYPE_CHECKING:
    from starlette.responses import Response

Events = AbstractAsyncContextManager[AsyncIterable[Event]] | AsyncGenerator[Event]


def sse_response(run: Events) -> Response:
    """Send `agent.stream(...)`. When the client disconnects, the run is cancelled. Or send
    `agent.events(...)`, and the run goes on."""
    # The response closes its generator however the stream ends, and that leaves `run`.
    response: Response = require("sse_starlette", extra="server").EventSourceResponse(_frames(run))
    return response


async def _frames(run: Events) -> AsyncIterator[bytes]:
    last = None
    try:
        async with aclosing(run) if isinstance(run, AsyncGenerator) else run as events:
            async for last in events:
                number = b"id: %d\n" % last.seq if last.seq else b""
                name, data = last.wire_name.encode(), _for_client(last).to_json()
                yield b"%bevent: %b\ndata: %b\n\n" % (number, name, data)
    except FourfoldError as error:
        if not isinstance(last, RunEnded):
            log(logging.ERROR, "stream.failed", error=type(error).__name__)
            yield b'event: error\ndata: {"error":"%b"}\n\n' % type(error).__name__.encode()


def _for_client(event: Event) -> Event:
    """Without what the service keeps to itself: its prompt, its records and its exceptions."""
    match event:
        case Briefing():
            return event.model_copy(update={"system": ""})
        case RunStarted():
            return event.model_copy(update={"history": (), "parameters": {}, "media": ()})
        case Thought():
            return event.model_copy(update={"origin": "", "native": None})
        case RunEnded(reason="error"):
            return event.model_copy(update={"detail": "The run failed."})
    return event
