"""A real HTTP server that plays a script in all three dialects."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from fourfold.history import ToolCall
from fourfold.models import AnthropicModel, OpenAIChatModel, OpenAIResponsesModel
from fourfold.support.values import Json
from fourfold.testing.context import tokens_read
from fourfold.testing.rules import (
    BadRequestError,
    check_anthropic,
    check_betas,
    check_chat,
    check_responses,
)
from fourfold.testing.streams import Speech, anthropic_events, chat_events, frame, responses_events
from fourfold.testing.turns import Script, text_and_calls

if TYPE_CHECKING:
    from aiohttp import web

_EVENTS = {
    "messages": anthropic_events,
    "chat/completions": chat_events,
    "responses": responses_events,
}
Spoken = str | ToolCall | Sequence[str | ToolCall]


@dataclass(frozen=True)
class Raw:
    """A response as it is given. A body that is not text or bytes is sent as JSON."""

    status: int = 200
    body: object = ""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Streamed:
    """A turn that is slow, or goes wrong on the way."""

    turn: Spoken
    _: KW_ONLY
    gap: float = 0.0
    """Seconds between deltas."""
    fault: Literal["end", "drop", "overload", "stall"] | None = None
    """End the response early, drop the connection, send an overload error, or fall silent."""
    after: int = 2
    """The fault comes after this many deltas, or after the last if there are fewer."""


Served = Spoken | Raw | Streamed
ServerTurn = Served | Callable[[Json], Served | Awaitable[Served]]


class ScriptedServer:
    """Serves its turns in order on 127.0.0.1, and refuses what the real APIs refuse.

    A refused request uses no turn. An error in the script itself is raised on leaving the block.

    Args:
        thinking: Think before each turn, and check the thinking that comes back.
        context_window: In tokens of four bytes. A longer request is "too long".
    """

    def __init__(
        self, *turns: ServerTurn, thinking: bool = False, context_window: int | None = None
    ) -> None:
        self.url = ""
        self.requests: list[Json] = []
        self.headers: list[Mapping[str, str]] = []
        """Of each request."""
        self.connections: set[object] = set()
        """The address of each connection that a request came on."""
        self.hung_up = asyncio.Event()
        """Set once a client has left before the end of a reply."""
        self._script = Script(turns)
        self._thinking = thinking
        self._context_window = context_window
        self._error: Exception | None = None

    def anthropic(self, name: str = "claude-sonnet-5-6", **options: Any) -> AnthropicModel:
        return AnthropicModel(name, **{"base_url": self.url, "api_key": "scripted-key", **options})

    def chat(self, name: str = "gpt-6-luna", **options: Any) -> OpenAIChatModel:
        options = {"base_url": f"{self.url}/v1", "api_key": "scripted-key", **options}
        return OpenAIChatModel(name, **options)

    def responses(self, name: str = "gpt-6-luna", **options: Any) -> OpenAIResponsesModel:
        options = {"base_url": f"{self.url}/v1", "api_key": "scripted-key", **options}
        return OpenAIResponsesModel(name, **options)

    async def __aenter__(self) -> Self:
        from aiohttp import web

        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/{dialect:messages|chat/completions|responses}", self._handle)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        if self._error:
            raise self._error

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        dialect = http.match_info["dialect"]
        try:
            body = await http.read()
            self.headers.append(http.headers)
            self.connections.add(http.transport and http.transport.get_extra_info("peername"))
            request, tokens = self._admit(body, dialect, http.headers)
            turn = await self._script.next(request)
            if isinstance(turn, Raw):
                return _respond(turn)
            streamed = turn if isinstance(turn, Streamed) else Streamed("")
            text, calls = text_and_calls(turn.turn if isinstance(turn, Streamed) else turn)
            if request.get("tool_choice") in ("none", {"type": "none"}):
                calls = []
            thought = "Let me think." if self._thinking else ""
            speech = Speech(request, len(self.requests), thought, text, calls, tokens)
            return await _stream(http, speech, streamed, dialect)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up.set()
            raise asyncio.CancelledError from None
        except Exception as error:
            if not isinstance(error, BadRequestError):
                self._error = self._error or error
            return _respond(Raw(400, _error("invalid_request_error", str(error))))

    def _admit(self, body: bytes, dialect: str, headers: Mapping[str, str]) -> tuple[Json, int]:
        try:
            request: Json = json.loads(body)
            self.requests.append(request)
            if dialect == "messages":
                check_anthropic(request, thinking=self._thinking)
                check_betas(request, headers.get("anthropic-beta", ""))
            elif dialect == "responses":
                check_responses(request)
            else:
                check_chat(request)
            tokens = tokens_read(request, len(body))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise BadRequestError(f"malformed request: {error!r}") from None
        if self._context_window and tokens > self._context_window:
            raise BadRequestError(
                f"prompt is too long: {tokens} tokens > {self._context_window} maximum"
            )
        return request, tokens


def _error(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


def _respond(raw: Raw) -> web.Response:
    from aiohttp import web

    body = raw.body if isinstance(raw.body, str | bytes) else json.dumps(raw.body)
    headers = {"content-type": "application/json"} | {k.lower(): v for k, v in raw.headers.items()}
    content = body.encode() if isinstance(body, str) else body
    return web.Response(status=raw.status, body=content, headers=headers)


async def _stream(
    http: web.Request, speech: Speech, how: Streamed, dialect: str
) -> web.StreamResponse:
    from aiohttp import web

    events = list(_EVENTS[dialect](speech))
    if how.fault:
        ends = [0, *(at + 1 for at, (_, is_delta) in enumerate(events) if is_delta)]
        del events[ends[min(how.after, len(ends) - 1)] :]
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(http)
    for event, is_delta in events:
        await response.write(frame(event))
        if is_delta and how.gap:
            await asyncio.sleep(how.gap)
    if how.fault == "overload":
        await response.write(frame(_error("overloaded_error", "Overloaded")))
    elif how.fault == "drop" and http.transport:
        http.transport.close()
    elif how.fault == "stall":
        await asyncio.Event().wait()
    return response
