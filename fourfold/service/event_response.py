"""A response of server-sent events that can still become a refusal."""

from __future__ import annotations

from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from fourfold.service.refusals import HttpError

_STALLED_SECONDS = 120


class EventResponse(EventSourceResponse):
    """It closes its generator however the stream ends, and drops a client that has stalled."""

    def __init__(
        self,
        frames: AsyncIterator[bytes | str],
        shutdown_seconds: float,
        *,
        refusable: bool = False,
    ) -> None:
        """If it is `refusable`, the headers wait for the first frame, or for an `HttpError`."""
        super().__init__(
            frames, shutdown_grace_period=shutdown_seconds, send_timeout=_STALLED_SECONDS
        )
        self._refusable = refusable

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held: list[Message] = []

        async def send_with_body(message: Message) -> None:
            held.append(message)
            while held and message["type"] != "http.response.start":
                await send(held.pop(0))

        try:
            await super().__call__(scope, receive, send_with_body if self._refusable else send)
        except* HttpError as refusals:
            (refusal,) = refusals.exceptions
            assert isinstance(refusal, HttpError)
            if held:
                await JSONResponse({"detail": str(refusal)}, refusal.status)(scope, receive, send)
        except* TimeoutError:
            pass  # It can come back for the rest.
