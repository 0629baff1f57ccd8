"""What the dialects share: JSON, and reading a reply by its content type. No I/O."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from fourfold.errors import ModelError
from fourfold.history import AssistantMessage, Media, ToolCall, ToolResult
from fourfold.models.base import Listener, ModelRequest, Reply, Stop, Usage
from fourfold.models.calls import RawCall, accept_calls
from fourfold.models.failures import failure
from fourfold.models.prices import Tariff
from fourfold.models.reading import Reading
from fourfold.models.sse import EventSplitter
from fourfold.models.verdicts import VerdictError, verdict
from fourfold.support.values import MAX_NESTING, Json, nesting

# Providers refuse empty content, and leaving a turn out would upset the order of roles.
NO_TEXT = "(empty)"
MAX_REPLY_BYTES = 256 * 2**20
_MAX_TOKENS = 10**12

_unportable = re.compile(r"[^A-Za-z0-9_-]")
_WRONG_SHAPE = (AttributeError, OverflowError, LookupError, RecursionError, TypeError, ValueError)


dumps = to_json


def loads(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # Perhaps only half of a character, which is no reason to lose a reply.
        value = json.loads(data.decode(errors="replace"))
        return from_json(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def opening(fields: Json) -> bytes:
    """A JSON object that is left open for more fields. None leaves a field out."""
    return dumps({name: value for name, value in fields.items() if value is not None})[:-1]


def filled(text: str) -> str:
    return text if text and not text.isspace() else NO_TEXT


def result_text(result: ToolResult) -> str:
    """For the dialects that have no flag for an error."""
    text = filled(result.text)
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def attached_to(result: ToolResult) -> str:
    """What goes before a result's media where they cannot be inside it."""
    return f"Part of the result of call {result.call_id}:"


def media_url(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{media.data}"


def string(value: object) -> str:
    """Check a field that goes to listeners or to the journal, which take only text."""
    if not isinstance(value, str):
        raise TypeError("expected a string")
    return value


def wire_name(name: str) -> str:
    """Providers check even the names that a model made up, when they come back in the history."""
    return _unportable.sub("_", name)[:64] or "_"


class Reader(ABC):
    """Reads one HTTP response: `start`, `feed` for each piece, then `finish`."""

    def __init__(self, request: ModelRequest, origin: str, tariff: Tariff) -> None:
        self._reading = Reading(request)
        self.request = self._reading.request
        self.origin = origin
        self.tariff = tariff
        self.ended = False
        self.model = self.response_id = self.finish_reason = ""
        self.arrived: list[RawCall] = []
        """The calls that have streamed in whole, and that the listener has yet to hear of."""
        self._announce_to: Listener | None = request.listener
        self._size = 0
        self._verdict: Reply | None = None

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self._headers = status, headers
        streamed = status < 300 and "text/event-stream" in headers.get("content-type", "").lower()
        self._body = EventSplitter() if streamed else bytearray()

    def feed(self, chunk: bytes) -> bool:
        """Take more bytes, and say whether the reply has ended."""
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise ModelError(f"the reply is longer than {MAX_REPLY_BYTES >> 20} MiB")
        if isinstance(self._body, bytearray):
            self._body += chunk
            return False
        try:
            self._events(self._body.feed(chunk))
            if self.arrived and not (self.ended or self.finish_reason):
                self._announce()
        except VerdictError as error:
            self._verdict, self.ended = error.reply, True
        except _WRONG_SHAPE as error:
            raise _unreadable(error) from error
        return self.ended

    def _announce(self) -> None:
        raw, self.arrived = self.arrived, []
        calls = accept_calls(raw, "tool_calls", self.request, has_text=False)[0]
        if not calls:  # One bad call voids the reply.
            self._announce_to = None
        for call in calls:
            if self._announce_to:
                self._announce_to.call(call)

    def finish(self) -> Reply:
        if self._verdict:
            self.request.listener.discard()
            return self._verdict
        try:
            if isinstance(self._body, bytearray):
                self.whole(self._document(bytes(self._body)))
            else:
                self._events(self._body.flush())
                if not self.is_complete():
                    raise ModelError("the reply broke off before its end", retryable=True)
            reply = self._reading.of(self.reply())
            # It holds the arguments of calls, which may be MAX_NESTING deep themselves.
            if reply.message.native and nesting(reply.message.native) > 2 * MAX_NESTING:
                raise ValueError("too deep for the journal to read back")
            return reply
        except VerdictError as error:
            return error.reply
        except _WRONG_SHAPE as error:
            raise _unreadable(error) from error

    def _events(self, events: list[bytes]) -> None:
        for data in events:
            if self.ended:
                return
            self.event(data)

    def _document(self, body: bytes) -> Json:
        try:
            document = loads(body)
        except ValueError:
            document = body.decode(errors="replace")
        if self._status >= 300 or not isinstance(document, dict) or document.get("error"):
            raise self.failure(document)
        return document

    def failure(self, payload: object) -> ModelError:
        found = verdict(payload) if self._status in (200, 400) else None
        return found or failure(payload, self._status, self._headers)

    def usage(self, sent: int, received: int, read: int, written: int, reasoning: int) -> Usage:
        # A negative count would pay a budget back, and a huge one overflows a price.
        if not all(0 <= n <= _MAX_TOKENS for n in (sent, received, read, written, reasoning)):
            raise ValueError("a token count is out of range")
        # A server that counts no tokens has not said that the request was free.
        cost = self.tariff.cost(sent, received, read, written) if sent or received else None
        uncached = self.tariff.cost(sent, received, 0, 0) if read or written else None
        return Usage(
            input_tokens=sent,
            output_tokens=received,
            cache_read_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=reasoning,
            requests=1,
            cost=cost,
            cache_savings=0 if uncached is None or cost is None else uncached - cost,
        )

    def message(self, text: str, calls: tuple[ToolCall, ...], native: Any) -> AssistantMessage:
        origin = self.origin if native else ""
        return AssistantMessage(text=text, calls=calls, origin=origin, native=native or None)

    def replied(
        self, message: AssistantMessage, stop: Stop, usage: Usage, problem: str, reasoning: str
    ) -> Reply:
        names = str(self.model), str(self.response_id), self.finish_reason
        return Reply(message, stop, usage, problem, reasoning, *names)

    def is_complete(self) -> bool:
        return self.ended

    @abstractmethod
    def event(self, data: bytes) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def whole(self, document: Json) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def reply(self) -> Reply: ...


def _unreadable(error: Exception) -> ModelError:
    problem = f"the reply is malformed ({type(error).__name__})"
    return ModelError(problem, retryable=True, reached=False)
