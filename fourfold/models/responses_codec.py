"""The Responses dialect, with no state on the server. No I/O."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from fourfold.errors import ModelError
from fourfold.history import (
    AssistantMessage,
    ChatMessage,
    Media,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from fourfold.models.base import ModelRequest, Reply, Stop
from fourfold.models.calls import RawCall, accept_calls
from fourfold.models.codec import (
    Reader,
    dumps,
    filled,
    loads,
    media_url,
    opening,
    result_text,
    string,
    wire_name,
)
from fourfold.models.openai_schema import enforceable, with_items
from fourfold.models.prices import Tariff
from fourfold.support.values import Json, digest

_ENDS = {"response.completed", "response.incomplete", "response.failed"}
_REASONING = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}
_ONLY_COMMENTARY = "You said what you would do, and then stopped. Do it, or give your answer."
_is_lasting = re.compile("invalid|image|unsupported|mismatch").search


class ResponsesEncoder:
    def __init__(
        self, fields: Json, origin: str, *, enforce_schema: bool, searches: bool = False
    ) -> None:
        self._fields, self._searches = fields, searches
        self._opening = opening(fields)
        self._origin = origin
        self._enforce_schema = enforce_schema

    def encode(self, request: ModelRequest) -> bytes:
        history = request.history
        parts = [self._opening]
        if request.schema and self._enforce_schema and (schema := enforceable(request.schema)):
            form = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
            text = {**(self._fields.get("text") or {}), "format": form}
            parts = [opening({**self._fields, "text": text})]
        if "prompt_cache_key" not in self._fields:  # Requests that begin alike share a cache.
            parts += b',"prompt_cache_key":', dumps(digest(history.system, history.tools.digest))
        if history.system.strip():
            parts += b',"instructions":', dumps(history.system)
        if history.tools.specs:
            parts += (
                b',"tools":',
                history.tools.encoded("responses", _tools, searches=self._searches),
            )
            if not request.use_tools:
                parts.append(b',"tool_choice":"none"')
        parts += b',"input":[', b",".join(history.encoded(self._origin, self._message)), b"]}"
        return b"".join(parts)

    def _message(self, message: ChatMessage) -> bytes:
        items: list[Json]
        if isinstance(message, UserMessage):
            items = [{"role": "user", "content": _content(filled(message.text), message.media)}]
        elif not isinstance(message, AssistantMessage):
            items = [_result(result) for result in message.results]
        elif message.native and message.origin == self._origin:
            items = message.native
        else:
            items = _turn(message)
        return dumps(items)[1:-1]


def _tools(specs: Sequence[ToolSpec]) -> bytes:
    # Unless it is told not to, the server makes a schema strict, and optional arguments required.
    tools: list[Json] = [
        {"type": "function", **spec.definition, "strict": False}
        | {"parameters": with_items(spec.parameters)}
        | ({"defer_loading": True} if spec.deferred else {})
        for spec in specs
    ]
    return dumps([*tools, {"type": "tool_search"}] if any(s.deferred for s in specs) else tools)


def _turn(message: AssistantMessage) -> list[Json]:
    calls = [{"type": "function_call", **_call(call)} for call in message.calls]
    if calls and not message.text.strip():
        return calls
    return [{"role": "assistant", "content": filled(message.text)}, *calls]


def _call(call: ToolCall) -> Json:
    arguments = dumps(call.arguments).decode()
    return {"call_id": call.id, "name": wire_name(call.name), "arguments": arguments}


def _result(result: ToolResult) -> Json:
    output = _content(result_text(result), result.media)
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _content(text: str, media: Sequence[Media]) -> str | list[Json]:
    return [{"type": "input_text", "text": text}, *map(_media, media)] if media else text


def _media(media: Media) -> Json:
    if media.media_type != "application/pdf":
        return {"type": "input_image", "image_url": media_url(media), "detail": "auto"}
    if media.url:
        return {"type": "input_file", "file_url": media.url}
    return {"type": "input_file", "filename": "file.pdf", "file_data": media_url(media)}


class ResponsesReader(Reader):
    """Deltas are only for the listener. The reply is read from whole items."""

    def __init__(self, request: ModelRequest, origin: str, tariff: Tariff) -> None:
        super().__init__(request, origin, tariff)
        self._items: dict[int, Json] = {}
        """By their place in the output, as the stream gave them."""
        self._heard: list[str] = []
        self._thinking: tuple[object, object] | None = None
        """Which part of the reasoning the listener heard last."""
        self._response: Json = {}

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        event = loads(data)
        kind = event.get("type")
        if kind == "response.output_text.delta":
            if piece := string(event["delta"]):
                self._heard.append(piece)
                self.request.listener.text(piece)
        elif kind == "response.output_item.added":
            place = event.get("output_index", len(self._items))
            self._items[place] = {**event["item"], "status": "in_progress"}
        elif kind == "response.output_item.done":
            self._items[event.get("output_index", len(self._items) - 1)] = item = event["item"]
            if item["type"] == "function_call" and not _is_unfinished(item):
                self.arrived.append(_raw(item))
        elif kind in _REASONING:
            part = event.get("output_index"), event.get("summary_index")
            gap = "" if self._thinking in (None, part) else "\n\n"
            self._thinking = part
            self.request.listener.reasoning(gap + event["delta"])
        elif kind in _ENDS:
            self.ended = True
            self.whole({**event["response"], "status": kind.removeprefix("response.")})
        elif kind == "error" or event.get("error"):
            raise self.failure(event)

    def whole(self, document: Json) -> None:
        self.model, self.response_id = document.get("model") or "", document.get("id") or ""
        status = string(document.get("status") or "completed")
        if status not in ("completed", "incomplete"):
            raise self.failure({"error": document.get("error") or f"the response is {status}"})
        reason = status == "incomplete" and (document.get("incomplete_details") or {}).get("reason")
        self.finish_reason = string(reason or status)
        self._response = document

    def is_complete(self) -> bool:
        return bool(self.finish_reason)

    def failure(self, payload: Any) -> ModelError:
        error = super().failure(payload)
        if error.status == 200 and isinstance(payload, dict):
            # Inside a reply, only its code tells a bad request from an outage.
            fields = payload.get("error") or payload
            code = fields.get("code") if isinstance(fields, dict) else ""
            error.retryable &= not _is_lasting(str(code))
        return error

    def reply(self) -> Reply:
        items = self._output()
        messages = [item for item in items if item["type"] == "message"]
        answers = [item for item in messages if item.get("phase") != "commentary"]
        answer = _joined(answers, "output_text", "text")
        text = answer or _joined(messages, "output_text", "text") or "".join(self._heard)
        refusal = _joined(messages, "refusal", "refusal")
        reasoning = "\n\n".join([thought for item in items for thought in _thoughts(item)])
        self._catch_up(text, reasoning)
        made = [item for item in items if item["type"] == "function_call"]
        raw = [_raw(item) for item in made]
        stop: Stop = "tool_calls"
        if refusal or self.finish_reason == "content_filter":
            stop = "refusal"
        elif self.finish_reason != "completed" or any(map(_is_unfinished, made)):
            stop = "truncated"
        calls, stop, problem = accept_calls(raw, stop, self.request, has_text=bool(text))
        is_whole = stop in ("answer", "tool_calls") and len(calls) == len(made)
        is_whole = is_whole and not any(map(_is_unfinished, messages))
        native = _replayable(items, calls) if is_whole else None
        if stop == "answer" and messages and not answers and not made:
            stop, problem = "invalid", _ONLY_COMMENTARY
        counts = self._response.get("usage") or {}
        cache = counts.get("input_tokens_details") or {}
        usage = self.usage(
            counts.get("input_tokens") or 0,
            counts.get("output_tokens") or 0,
            cache.get("cached_tokens") or 0,
            cache.get("cache_write_tokens") or 0,
            (counts.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
        )
        message = self.message(text, calls, native)
        return self.replied(message, stop, usage, problem or refusal, reasoning)

    def _output(self) -> list[Json]:
        """The last event's items, unless it leaves some out. Reasoning is taken from the stream
        all the same, since that is the copy that is meant to go back."""
        streamed = [self._items[place] for place in sorted(self._items)]
        last: list[Json] = self._response.get("output") or []
        if len(last) < len(streamed):
            return streamed
        finished = [item for item in streamed if item.get("id") and not _is_unfinished(item)]
        reasoning = {item["id"]: item for item in finished if item["type"] == "reasoning"}
        return [reasoning.get(item.get("id"), item) for item in last]

    def _catch_up(self, text: str, reasoning: str) -> None:
        """Leave the listener with the reply's text, whatever the deltas were."""
        listener, heard = self.request.listener, "".join(self._heard)
        if reasoning and not self._thinking:
            listener.reasoning(reasoning)
        if not text.startswith(heard):  # It was commentary, and the answer came after all.
            listener.discard()
            heard = ""
        if rest := text[len(heard) :]:
            listener.text(rest)


def _raw(item: Json) -> RawCall:
    return item.get("call_id"), item.get("name"), item.get("arguments")


def _is_unfinished(item: Json) -> bool:
    return item.get("status") in ("in_progress", "incomplete")


def _joined(messages: Sequence[Json], kind: str, field: str) -> str:
    parts = [part for message in messages for part in message.get("content") or ()]
    return "".join([part[field] for part in parts if part["type"] == kind])


def _thoughts(item: Json) -> list[str]:
    parts = item["type"] == "reasoning" and (item.get("content") or item.get("summary"))
    return [part["text"] for part in parts or () if part["text"]]


def _replayable(items: Sequence[Json], calls: Sequence[ToolCall]) -> list[Json] | None:
    """The items as they came, or None where text and calls say it all."""
    kept = [item for item in items if not _is_reference(item)]
    if len(kept) < len(items):  # By their ids, the server would miss the reasoning of the others.
        kept = [{key: value for key, value in item.items() if key != "id"} for item in kept]
    while kept and kept[-1]["type"] == "reasoning":  # It may go back only with what followed it.
        kept.pop()
    if all(map(_is_plain, kept)):
        return None
    made = [item for item in kept if item["type"] == "function_call"]
    for item, call in zip(made, calls, strict=True):
        accepted = _call(call)
        with suppress(TypeError, ValueError):
            if from_json(item.get("arguments", "")) == call.arguments:
                del accepted["arguments"]  # Its own spelling is the one in the server's cache.
        item.update(accepted)
    return kept


def _is_reference(item: Json) -> bool:
    """Reasoning that is only an id, which a server that stores nothing cannot look up."""
    has_content = item.get("encrypted_content") or item.get("content")
    return item["type"] == "reasoning" and not has_content


def _is_plain(item: Json) -> bool:
    is_marked = item.get("phase") or item.get("namespace")
    return item["type"] in ("message", "function_call") and not is_marked
