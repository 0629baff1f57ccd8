"""The Chat Completions dialect, with the quirks of the servers that speak it. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from fourfold.errors import ModelError
from fourfold.history import AssistantMessage, ChatMessage, Media, ToolSpec, UserMessage
from fourfold.models.base import ModelRequest, Reply, Stop
from fourfold.models.calls import RawCall, accept_calls, joined_name
from fourfold.models.codec import (
    Reader,
    attached_to,
    dumps,
    filled,
    loads,
    media_url,
    opening,
    result_text,
    string,
    wire_name,
)
from fourfold.models.openai_schema import with_items
from fourfold.models.prices import Tariff
from fourfold.models.providers import COMPATIBLE, Quirks
from fourfold.models.turn_taking import NOTED, in_turns
from fourfold.support.values import Json, digest

_STOPS: dict[str, Stop] = {
    "length": "truncated",
    "model_length": "truncated",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "content_filter": "refusal",
    "sensitive": "refusal",
    "safety": "refusal",
    "recitation": "refusal",
    "prohibited_content": "refusal",
    "function_call_filter": "invalid",
    "malformed_function_call": "invalid",
}
_DROPPED = "Your tool call was malformed, so no tool was run. Call it again."
_SERVER_GAVE_UP = {"error", "abort", "network_error", "insufficient_system_resource"}
_REASONING = ("reasoning_content", "reasoning")
# Every other field of a message goes back to the server that sent it, which may insist on that.
_NOT_ECHOED = {
    *("role", "name", "index", "token_id", "function_call"),
    *("annotations", "audio", "images", "channel", "executed_tools"),
}
_CALL_FIELDS = {"id", "index", "type", "function"}
_MAX_PARSES = 256  # Of one call's unfinished arguments, which would otherwise take quadratic time.


class ChatEncoder:
    def __init__(
        self, fields: Json, origin: str, *, enforce_schema: bool, quirks: Quirks = COMPATIBLE.quirks
    ) -> None:
        self._quirks = quirks
        self._opening = opening(fields)
        self._origin = origin
        self._enforce_schema = enforce_schema

    def encode(self, request: ModelRequest) -> bytes:
        history = request.history
        parts = [self._opening]
        if history.tools.specs:
            parts += b',"tools":', history.tools.encoded("chat", _tools)
            if not request.use_tools:
                parts.append(b',"tool_choice":"none"')
        # On most servers a response format leaves the model no way to call a tool.
        if (
            request.schema
            and self._enforce_schema
            and not (history.tools.specs and request.use_tools)
        ):
            schema = {"name": "answer", "schema": with_items(request.schema)}
            parts += b',"response_format":', dumps({"type": "json_schema", "json_schema": schema})
        messages = history.encoded(self._origin, self._message)
        if self._quirks.takes_turns:
            messages = in_turns(history, messages)
        if history.system:
            messages = [dumps({"role": "system", "content": history.system}), *messages]
        parts += b',"messages":[', b",".join(messages), b"]}"
        return b"".join(parts)

    def _message(self, message: ChatMessage) -> bytes:
        if isinstance(message, UserMessage):
            content = _content(message.text, message.media) if message.media else None
            return _user(content or filled(message.text))
        if isinstance(message, AssistantMessage):
            native = message.native if message.origin == self._origin else None
            return self._assistant(message, native or {})
        results = [
            dumps({"role": "tool", "tool_call_id": self._id(r.call_id), "content": result_text(r)})
            for r in message.results
        ]
        # A tool message holds only text, so its images follow in a message from the user.
        shown = [r.but(call_id=self._id(r.call_id)) for r in message.results if r.media]
        if content := [part for r in shown for part in _content(attached_to(r), r.media)]:
            results += [NOTED] * self._quirks.takes_turns + [_user(content)]
        return b",".join(results)

    def _assistant(self, message: AssistantMessage, native: Json) -> bytes:
        if not message.calls:
            return dumps({**native, "role": "assistant", "content": filled(message.text)})
        extras = native.get("tool_calls", {})
        calls = [
            {
                **extras.get(call.id, {}),
                "id": self._id(call.id),
                "type": "function",
                "function": {
                    "name": wire_name(call.name),
                    "arguments": dumps(call.arguments).decode(),
                },
            }
            for call in message.calls
        ]
        calls[0] = self._quirks.on_first_call | calls[0]
        said = {"role": "assistant", "content": message.text or None, "tool_calls": calls}
        return dumps({**self._quirks.on_calls, **native, **said})

    def _id(self, call_id: str) -> str:
        is_refused = self._quirks.short_ids and not (len(call_id) == 9 and call_id.isalnum())
        return digest(call_id)[:9] if is_refused else call_id


def _tools(specs: Sequence[ToolSpec]) -> bytes:
    functions = [spec.definition | {"parameters": with_items(spec.parameters)} for spec in specs]
    return dumps([{"type": "function", "function": function} for function in functions])


def _user(content: str | list[Json]) -> bytes:
    return dumps({"role": "user", "content": content})


def _content(text: str, media: Sequence[Media]) -> list[Json]:
    content: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for item in media:
        url = media_url(item)
        if item.media_type == "application/pdf":
            content.append({"type": "file", "file": {"filename": "file.pdf", "file_data": url}})
        else:
            content.append({"type": "image_url", "image_url": {"url": url}})
    return content


@dataclass(slots=True)
class _Call:
    id: Any
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: Json = field(default_factory=dict)
    parses: int = 0

    def is_followed_by(self, call_id: Any, name: str | None, arguments: str) -> bool:
        """Whether a fragment under this call's index starts another call."""
        if call_id and self.id and call_id != self.id:
            return True
        if not name or not self.name:
            return False
        if name != self.name:
            return True
        # Some servers repeat the name in every fragment.
        return arguments.startswith("{") and self.is_whole()

    @property
    def raw(self) -> RawCall:
        return self.id, self.name, "".join(self.arguments)

    def is_whole(self) -> bool:
        self.parses += 1
        if self.parses > _MAX_PARSES:
            return False
        try:
            from_json("".join(self.arguments))
        except ValueError:
            return False
        return True


class ChatReader(Reader):
    def __init__(self, request: ModelRequest, origin: str, tariff: Tariff) -> None:
        super().__init__(request, origin, tariff)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._whole = 0
        self._at_index: dict[Any, _Call] = {}
        self._with_id: dict[str, _Call] = {}
        self._strings: dict[str, list[str]] = {}
        self._native: Json = {}
        self._counts: Json = {}

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        chunk = loads(data)
        if not self.model or chunk.get("usage"):
            self._note(chunk)
        if chunk.get("error") or chunk.get("object") == "error":
            raise self.failure(chunk)
        if choices := chunk.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                if len(delta) == 1 and type(piece := delta.get("content")) is str:
                    self._say(piece)
                else:
                    self._take(delta)
            if choice.get("finish_reason"):
                self._stop(choice)

    def whole(self, document: Json) -> None:
        self._note(document)
        choice = document["choices"][0]
        self._stop(choice)
        message = choice["message"]
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = index
        self._take(message)

    def is_complete(self) -> bool:
        # Perplexity sends no [DONE], and Snowflake no finish reason.
        return bool(self.finish_reason) or (self.ended and bool(self._text or self._calls))

    def _note(self, chunk: Json) -> None:
        self.model = chunk.get("model") or self.model
        self.response_id = chunk.get("id") or self.response_id
        self._counts = chunk.get("usage") or self._counts

    def _stop(self, choice: Json) -> None:
        self.finish_reason = string(choice.get("finish_reason") or "")
        if choice.get("error"):
            raise self.failure(choice)
        if self.finish_reason in _SERVER_GAVE_UP:
            raise ModelError(f"the server gave up: {self.finish_reason}", retryable=True)

    def _say(self, piece: str) -> None:
        if piece:
            self._text.append(piece)
            self.request.listener.text(piece)

    def _think(self, piece: str) -> None:
        if piece:
            self._reasoning.append(piece)
            self.request.listener.reasoning(piece)

    def _take(self, delta: Json) -> None:
        thought = delta.get("reasoning_content") or delta.get("reasoning")
        if not thought and (details := delta.get("reasoning_details")):
            thought = "".join([detail.get("text") or "" for detail in details])
        if isinstance(thought, str):
            self._think(thought)
        for name, value in delta.items():
            if value is None or name in _NOT_ECHOED:
                continue
            if name == "content":
                self._content(value, self._say)
            elif name == "tool_calls":
                for fragment in value:
                    self._call(fragment)
            elif isinstance(value, str) and (name in _REASONING or name == "refusal"):
                self._strings.setdefault(name, []).append(value)
            elif value and isinstance(value, list):
                _extend(self._native.setdefault(name, []), value)
            elif value:
                self._native[name] = value

    def _content(self, content: str | list[Json], hear: Callable[[str], None]) -> None:
        if isinstance(content, str):
            hear(content)
            return
        for part in content:
            if part["type"] == "text":
                hear(string(part["text"]))
            elif part["type"] == "thinking":
                self._content(part["thinking"], self._think)

    def _call(self, fragment: Json) -> None:
        # The index may be missing, always 0, or start at 1; the id may be missing or reused.
        index, call_id = fragment.get("index"), fragment.get("id")
        function = fragment.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dumps(arguments).decode()
        call = self._at_index.get(index)
        if call_id and not name and not (call and call.id == call_id):
            call = self._with_id.get(str(call_id))
        elif not call and not call_id and not name and self._calls:
            call = self._calls[-1]
        if call and name and not call.arguments and call_id in (None, "", call.id):
            call.name, name = joined_name(call.name, name, self.request)
        if not call or call.is_followed_by(call_id, name, arguments):
            call = self._with_id[str(call_id)] = _Call(call_id)
            self._calls.append(call)
        self._at_index[index] = call
        call.name = name or call.name
        if arguments:
            call.arguments.append(arguments)
        # In order, so that no call is heard of before one that comes first.
        while self._whole < len(self._calls) and self._is_whole(self._calls[self._whole]):
            self.arrived.append(self._calls[self._whole].raw)
            self._whole += 1
        if not fragment.keys() <= _CALL_FIELDS:
            call.extras.update({k: v for k, v in fragment.items() if v and k not in _CALL_FIELDS})

    def _is_whole(self, call: _Call) -> bool:
        """Nothing marks a call's end, and some servers send an empty object ahead of the rest."""
        if not (call.name and call.arguments and call.arguments[-1].rstrip().endswith("}")):
            return False
        return (call is not self._calls[-1] or call.arguments != ["{}"]) and call.is_whole()

    def reply(self) -> Reply:
        text = "".join(self._text)
        native = self._native | {name: "".join(pieces) for name, pieces in self._strings.items()}
        refusal = string(native.pop("refusal", ""))
        # Servers say "stop" after calls, so the calls decide.
        why = self.finish_reason.partition(":")[0].lower()  # Some add the details to it.
        stop = "refusal" if refusal else _STOPS.get(why, "tool_calls")
        raw = [call.raw for call in self._calls]
        calls, stop, problem = accept_calls(raw, stop, self.request, has_text=bool(text))
        if stop == "invalid" and not problem:
            problem = _DROPPED
        if extras := {a.id: b.extras for a, b in zip(calls, self._calls, strict=False) if b.extras}:
            native["tool_calls"] = extras
        counts = self._counts
        cache = counts.get("prompt_tokens_details") or {}
        sent, shown = counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0
        # Some providers bill reasoning outside the completion, and only the total has it.
        hidden = max(0, (counts.get("total_tokens") or 0) - sent - shown) if sent else 0
        usage = self.usage(
            sent,
            shown + hidden,
            cache.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0,
            cache.get("cache_write_tokens") or 0,
            (counts.get("completion_tokens_details") or {}).get("reasoning_tokens") or hidden,
        )
        message, reasoning = self.message(text, calls, native), "".join(self._reasoning)
        return self.replied(message, stop, usage, problem or refusal, reasoning)


def _extend(items: list[Any], fragments: list[Any]) -> None:
    """Add to a streamed list, in which fragments of one item (signed reasoning) share an index."""
    for fragment in fragments:
        last = items[-1] if items else None
        if not (
            isinstance(last, dict)
            and isinstance(fragment, dict)
            and "index" in fragment
            and "data" not in fragment
            and all(last.get(key) == fragment.get(key) for key in ("index", "type"))
        ):
            items.append(fragment)
            continue
        for key, value in fragment.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value
