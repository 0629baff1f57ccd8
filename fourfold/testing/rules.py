"""What the real APIs refuse with status 400."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from fourfold.support.values import Json, canonical, digest

_is_name = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch


class BadRequestError(Exception):
    pass


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise BadRequestError(complaint)


def _check_tools(request: Json, tools: Sequence[tuple[str, Json]]) -> None:
    _require(tools or "tool_choice" not in request, "tool_choice needs tools")
    _require(len({name for name, _ in tools}) == len(tools), "tool names must be unique")
    for name, schema in tools:
        _require(_is_name(name), f"tool name {name!r} does not match ^[a-zA-Z0-9_-]{{1,64}}$")
        _require(schema.get("type") == "object", f"{name}: the schema's type must be 'object'")
        combined = schema.keys() & {"oneOf", "anyOf", "allOf"}
        _require(not combined, f"{name}: oneOf, anyOf and allOf are not allowed at the top level")


class _Pairing:
    """Each call has one result, before anything else is said."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._open: set[str] = set()

    def call(self, call_id: str, name: str) -> None:
        _require(_is_name(call_id), f"call id {call_id!r} is not valid")
        _require(_is_name(name), f"tool name {name!r} is not valid")
        _require(call_id not in self._seen, f"call ids must be unique: {call_id}")
        self._seen.add(call_id)
        self._open.add(call_id)

    def result(self, call_id: str) -> None:
        _require(call_id in self._open, f"a result has no call before it: {call_id}")
        self._open.remove(call_id)

    def settled(self) -> None:
        _require(not self._open, f"calls have no result right after them: {sorted(self._open)}")


def check_chat(request: Json) -> None:
    functions = [tool["function"] for tool in request.get("tools", ())]
    _check_tools(request, [(f["name"], f["parameters"]) for f in functions])
    _require(request["messages"], "messages may not be empty")
    pairing = _Pairing()
    for message in request["messages"]:
        if message["role"] == "tool":
            _require(isinstance(message["content"], str), "a tool message holds only text")
            pairing.result(message["tool_call_id"])
            continue
        pairing.settled()
        _require(message.get("content") or message.get("tool_calls"), "content may not be empty")
        for call in message.get("tool_calls", ()):
            _require(isinstance(call["function"]["arguments"], str), "arguments must be a string")
            pairing.call(call["id"], call["function"]["name"])
    pairing.settled()
    _require(request["messages"][-1]["role"] != "assistant", "the last message is the assistant's")


def check_anthropic(request: Json, *, thinking: bool) -> None:
    _require(request.get("max_tokens"), "max_tokens is required")
    _require(not request.keys() & {"temperature", "top_p", "top_k"}, "sampling is not supported")
    _check_tools(request, [(t["name"], t["input_schema"]) for t in request.get("tools", ())])
    messages = request["messages"]
    _require(messages, "messages may not be empty")
    pairing = _Pairing()
    for index, message in enumerate(messages):
        blocks = _blocks(message["content"])
        _require(blocks, f"messages.{index}: content may not be empty")
        _require(not blocks[-1]["type"].endswith("thinking"), "a turn may not end with thinking")
        if message["role"] == "assistant":
            pairing.settled()
        for block in blocks:
            if block["type"] == "tool_result":
                pairing.result(block["tool_use_id"])
            elif message["role"] == "user":
                pairing.settled()
            elif block["type"] == "tool_use":
                _require(isinstance(block["input"], dict), "tool_use.input must be an object")
                pairing.call(block["id"], block["name"])
            elif block["type"] == "thinking" and thinking:
                valid = block["signature"] == signature(request, index, block["thinking"])
                _require(valid, f"messages.{index}: thinking is bound to a different conversation")
            for part in _blocks(block["content"]) if block["type"] == "tool_result" else [block]:
                empty = part["type"] == "text" and not part["text"].strip()
                _require(not empty, f"messages.{index}: text content blocks must be non-empty")
        if message["role"] == "user":
            pairing.settled()
    pairing.settled()
    paused = any(block["type"] in ("server_tool_use", "compaction") for block in blocks)
    _require(messages[-1]["role"] != "assistant" or paused, "prefill is not supported")


def signature(request: Json, position: int, thought: str) -> str:
    """Binds the thinking in message `position` to the system prompt, tools and earlier messages."""
    tools = sorted(_blocks(request.get("tools", [])), key=lambda tool: tool["name"])
    earlier = [(m["role"], _blocks(m["content"])) for m in request["messages"][:position]]
    return digest(canonical([_blocks(request.get("system", [])), tools, earlier, thought]))


def _blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in content]
