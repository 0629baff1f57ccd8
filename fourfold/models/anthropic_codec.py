"""The Anthropic Messages dialect. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic_core import from_json

from fourfold.history import (
    AssistantMessage,
    ChatMessage,
    Media,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from fourfold.models.base import Clearing, ModelRequest, Reply, Stop
from fourfold.models.calls import RawCall, accept_calls
from fourfold.models.codec import (
    NO_TEXT,
    Reader,
    attached_to,
    dumps,
    filled,
    loads,
    opening,
    string,
    wire_name,
)
from fourfold.models.prices import Tariff
from fourfold.models.strict_schema import strict_schema
from fourfold.support.values import Json

if TYPE_CHECKING:
    from anthropic import types as sdk
    from anthropic.types.beta import BetaClearToolUses20250919EditParam

_SEARCH: sdk.ToolSearchToolBm25_20251119Param = {
    "type": "tool_search_tool_bm25_20251119",
    "name": "tool_search_tool_bm25",
}
_WORTH_SHARING = 16_000
"""In bytes."""
_STOPS: dict[str, Stop] = {
    "tool_use": "tool_calls",
    "end_turn": "answer",
    "stop_sequence": "answer",
    "pause_turn": "pause",
    "compaction": "pause",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "server_timeout": "truncated",
    "schema_enforcement_failed": "invalid",
}


class AnthropicEncoder:
    def __init__(
        self,
        fields: Json,
        origin: str,
        *,
        enforce_schema: bool,
        marks_blocks: bool = False,
        searches: bool = False,
        clears: bool = False,
    ) -> None:
        """`marks_blocks` is for a server that takes `cache_control` only on a block."""
        self._cache = fields.get("cache_control")
        self._fields = {**fields, "cache_control": None} if marks_blocks else fields
        self._opening = opening(self._fields)
        self._origin = origin
        self._enforce_schema = enforce_schema
        self._marks_blocks = marks_blocks
        self._searches, self._clears = searches, clears

    def encode(self, request: ModelRequest) -> bytes:
        history, fields = request.history, self._fields
        # Another output format or tool choice would lose the cache, which is worth more than they
        # are once the history is long. The reader drops any call.
        shared = (request.shared or 0) if self._cache and history.size > _WORTH_SHARING else 0
        if request.shared is not None:
            fields = {**fields, "cache_control": None}
        enforces = request.schema and self._enforce_schema and not shared
        if enforces and request.schema and (schema := strict_schema(request.schema)):
            form: sdk.JSONOutputFormatParam = {"type": "json_schema", "schema": schema}
            fields = {
                **fields,
                "output_config": {**(fields.get("output_config") or {}), "format": form},
            }
        parts = [self._opening if fields is self._fields else opening(fields)]
        if request.clearing and self._clears:
            parts += b',"context_management":', dumps({"edits": [_edit(request.clearing)]})
        if history.system.strip():
            system: sdk.TextBlockParam = {"type": "text", "text": history.system}
            if self._cache:
                # The request's own mark serves this conversation; this one serves all the others.
                system["cache_control"] = self._cache
            parts += b',"system":', dumps([system])
        if history.tools.specs:
            parts += (
                b',"tools":',
                history.tools.encoded("anthropic", _tools, searches=self._searches),
            )
            if not (request.use_tools or shared):
                parts.append(b',"tool_choice":{"type":"none"}')
        messages = history.encoded(self._origin, self._message)
        if self._marks_blocks and request.shared is None:
            shared = len(messages)
        if shared and self._cache:
            marked = _marked(messages[shared - 1], self._cache)
            messages = [*messages[: shared - 1], marked, *messages[shared:]]
        parts += b',"messages":[', b",".join(messages), b"]}"
        return b"".join(parts)

    def _message(self, message: ChatMessage) -> bytes:
        param: sdk.MessageParam
        if isinstance(message, UserMessage):
            param = {"role": "user", "content": _content(message.text, message.media)}
        elif not isinstance(message, AssistantMessage):
            param = {"role": "user", "content": _results(message.results)}
        elif message.native and message.origin == self._origin:
            param = {"role": "assistant", "content": message.native}
        else:
            param = {"role": "assistant", "content": _turn(message)}
        return dumps(param)


def _marked(encoded: bytes, cache: Json) -> bytes:
    message = loads(encoded)
    if isinstance(text := message["content"], str):
        message["content"] = [{"type": "text", "text": text}]
    message["content"][-1]["cache_control"] = cache
    return dumps(message)


def _tools(specs: Sequence[ToolSpec]) -> bytes:
    tools: list[Json] = [
        {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}
        | ({"defer_loading": True} if spec.deferred else {})
        for spec in specs
    ]
    return dumps([*tools, _SEARCH] if any(spec.deferred for spec in specs) else tools)


def _edit(clearing: Clearing) -> BetaClearToolUses20250919EditParam:
    return {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "input_tokens", "value": clearing.above},
        "clear_at_least": {"type": "input_tokens", "value": clearing.at_least},
        "keep": {"type": "tool_uses", "value": clearing.keep},
        "exclude_tools": clearing.spared,
    }


def _turn(message: AssistantMessage) -> list[sdk.TextBlockParam | sdk.ToolUseBlockParam]:
    uses: list[sdk.ToolUseBlockParam] = [
        {"type": "tool_use", "id": call.id, "name": wire_name(call.name), "input": call.arguments}
        for call in message.calls
    ]
    if uses and not message.text.strip():
        return [*uses]
    return [{"type": "text", "text": filled(message.text)}, *uses]


def _results(results: Sequence[ToolResult]) -> list[sdk.ContentBlockParam]:
    blocks: list[sdk.ContentBlockParam] = [_result(result) for result in results]
    for result in results:
        if result.is_error and result.media:  # An error holds only text, so its images follow.
            blocks.append({"type": "text", "text": attached_to(result)})
            blocks += map(_media, result.media)
    return blocks


def _result(result: ToolResult) -> sdk.ToolResultBlockParam:
    block: sdk.ToolResultBlockParam = {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": _content(result.text, () if result.is_error else result.media),
    }
    if result.is_error:
        block["is_error"] = True
    return block


def _content(
    text: str, media: Sequence[Media]
) -> str | list[sdk.TextBlockParam | sdk.ImageBlockParam | sdk.DocumentBlockParam]:
    if not media:
        return filled(text)
    blocks = [_media(item) for item in media]
    return [*blocks, {"type": "text", "text": text}] if text.strip() else [*blocks]


def _media(media: Media) -> sdk.ImageBlockParam | sdk.DocumentBlockParam:
    kind, data, url = media.media_type, media.data, media.url
    if kind == "application/pdf":
        if url:
            return {"type": "document", "source": {"type": "url", "url": url}}
        return {"type": "document", "source": {"type": "base64", "media_type": kind, "data": data}}
    if url:
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}


def _raw(block: Json) -> RawCall:
    return block.get("id"), block["name"], block.get("input")


class AnthropicReader(Reader):
    def __init__(self, request: ModelRequest, origin: str, tariff: Tariff) -> None:
        super().__init__(request, origin, tariff)
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, list[str]] = {}
        """What has arrived of each block that is not finished."""
        self._counts: Json = {}
        self._details: Json = {}

    def event(self, data: bytes) -> None:
        event = loads(data)
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if (piece := delta.get("text")) is None:
                self._other_delta(event["index"], delta)
            elif piece:
                self._pieces[event["index"]].append(piece)
                self.request.listener.text(string(piece))
        elif kind == "content_block_start":
            self._begin(event["index"], event["content_block"])
            self._pieces[event["index"]] = []
        elif kind == "content_block_stop":
            self._join(event["index"])
            del self._pieces[event["index"]]
            if (block := self._blocks[event["index"]])["type"] == "tool_use":
                self.arrived.append(_raw(block))
        elif kind == "message_start":
            self.whole(event["message"])
        elif kind == "message_delta":
            self._note(event["delta"], event.get("usage"))
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or event.get("error"):
            raise self.failure(event)

    def whole(self, document: Json) -> None:
        self.model, self.response_id = document.get("model") or "", document.get("id") or ""
        self._note(document, document.get("usage"))
        for index, block in enumerate(document["content"] or ()):
            self._begin(index, block)

    def is_complete(self) -> bool:
        return self.ended and bool(self.finish_reason)

    def _note(self, fields: Json, counts: Json | None) -> None:
        self.finish_reason = string(fields.get("stop_reason") or self.finish_reason)
        self._details = fields.get("stop_details") or self._details
        if counts:  # They are cumulative, and null where there is nothing new.
            self._counts.update({name: count for name, count in counts.items() if count})
            self._counts["output_tokens"] = counts.get("output_tokens") or 0

    def _begin(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        if block["type"] == "text" and block.setdefault("text", ""):
            self.request.listener.text(string(block["text"]))
        elif block["type"] == "thinking" and block.setdefault("thinking", ""):
            self.request.listener.reasoning(string(block["thinking"]))

    def _other_delta(self, index: int, delta: Json) -> None:
        block, kind = self._blocks[index], delta["type"]
        if kind == "input_json_delta":
            self._pieces[index].append(delta["partial_json"])
        elif kind == "thinking_delta" and delta["thinking"]:
            self._pieces[index].append(delta["thinking"])
            self.request.listener.reasoning(string(delta["thinking"]))
        elif kind == "signature_delta":
            block["signature"] = (block.get("signature") or "") + delta["signature"]
        elif kind == "citations_delta":
            block["citations"] = block.get("citations") or []
            block["citations"].append(delta["citation"])
        elif kind == "compaction_delta":
            block.update({name: value for name, value in delta.items() if name != "type"})

    def _join(self, index: int) -> None:
        block = self._blocks[index]
        if joined := "".join(self._pieces[index]):
            if block["type"] in ("text", "thinking"):
                block[block["type"]] += joined
            else:
                block["input"] = joined

    def reply(self) -> Reply:
        for index in self._pieces:
            self._join(index)
        blocks = self._blocks.values()
        text = "".join([b["text"] for b in blocks if b["type"] == "text"])
        raw = [_raw(b) for b in blocks if b["type"] == "tool_use"]
        stop = _STOPS.get(self.finish_reason, "refusal")
        if stop == "tool_calls" and self._pieces:
            stop = "truncated"
        calls, outcome, problem = accept_calls(raw, stop, self.request, has_text=bool(text))
        native = None
        if stop == "invalid":
            text, problem = "", "Your reply did not match the required schema. Answer again."
        elif self.finish_reason == "refusal":
            why = [self._details.get(name) for name in ("category", "explanation")]
            problem = ": ".join(filter(None, why))
        elif stop == "refusal":
            problem = f"The model stopped for an unknown reason: {self.finish_reason or 'none'}."
        elif any(b["type"] not in ("text", "tool_use") or b.get("citations") for b in blocks):
            native = self._replayable(calls, outcome)
        count = self._counts.get
        read, written = count("cache_read_input_tokens", 0), count("cache_creation_input_tokens", 0)
        thought = count("output_tokens_details", {}).get("thinking_tokens") or 0
        sent = count("input_tokens", 0) + read + written
        usage = self.usage(sent, count("output_tokens", 0), read, written, thought)
        reasoning = "\n\n".join([b["thinking"] for b in blocks if b.get("thinking")])
        return self.replied(self.message(text, calls, native), outcome, usage, problem, reasoning)

    def _replayable(self, calls: Sequence[ToolCall], stop: Stop) -> list[Json] | None:
        """The blocks as they came, up to the first one that may not go back."""
        kept: list[Json] = []
        accepted = iter(calls)
        answered = {block.get("tool_use_id") for block in self._blocks.values()}
        for index, block in self._blocks.items():
            kind = block["type"]
            if kind == "text":
                if not block["text"].strip():
                    continue
            elif index in self._pieces or (block.get("signature") == "" and stop == "truncated"):
                break
            elif kind == "tool_use":
                if not (call := next(accepted, None)):
                    break
                block.update(id=call.id, name=call.name, input=call.arguments)
            elif "input" in block:  # A tool that the provider runs.
                if block["id"] not in answered and stop not in ("pause", "tool_calls"):
                    break
                if isinstance(block["input"], str):
                    block["input"] = from_json(block["input"])
            kept.append(block)
        if kept and kept[-1]["type"].endswith("thinking") and not calls:
            kept.append({"type": "text", "text": NO_TEXT})  # A turn may not end with thinking.
        return kept or None
