"""What the real APIs refuse with status 400."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate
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


def _check_arrays(schema: Any) -> None:
    if isinstance(schema, dict):
        is_bare = schema.get("type") == "array" and not isinstance(schema.get("items"), dict)
        _require(not is_bare, "array schema missing items")
        schema = [value for key, value in schema.items() if key not in ("default", "examples")]
    for inner in schema if isinstance(schema, list) else ():
        _check_arrays(inner)


def check_chat(request: Json) -> None:
    functions = [tool["function"] for tool in request.get("tools", ())]
    _check_tools(request, [(f["name"], f["parameters"]) for f in functions])
    _check_arrays(functions)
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


def check_responses(request: Json) -> None:
    """As a server that has stored nothing."""
    tools = request.get("tools", [])
    _check_tools(request, [(t["name"], t["parameters"]) for t in tools if t["type"] == "function"])
    _check_arrays(tools)
    _require(not request.keys() & {"messages", "max_tokens"}, "unknown parameter")
    _require(not request.get("previous_response_id"), "the previous response was not found")
    _require(len(request.get("prompt_cache_key", "")) <= 64, "prompt_cache_key is too long")
    if (form := request.get("text", {}).get("format", {})).get("strict"):
        _require(form["schema"].get("type") == "object", "the schema's type must be 'object'")
        _check_strict(form["schema"])
    items = request["input"]
    _require(items, "input may not be empty")
    if isinstance(items, str):
        return
    pairing = _Pairing()
    for at, item in enumerate(items, 1):
        kind = item.get("type", "message")
        if kind == "function_call":
            _require(isinstance(item["arguments"], str), "arguments must be a string")
            pairing.call(item["call_id"], item["name"])
        elif kind == "function_call_output":
            _check_parts(item["output"], "input_")
            pairing.result(item["call_id"])
        elif kind == "reasoning":
            _check_reasoning(item, items[at] if at < len(items) else {})
        elif kind == "message":
            pairing.settled()
            _check_parts(item["content"], "output_" if item["role"] == "assistant" else "input_")
    pairing.settled()


def _check_parts(content: str | list[Json], prefix: str) -> None:
    for part in [] if isinstance(content, str) else content:
        _require(part["type"].startswith((prefix, "refusal")), f"invalid part: {part['type']}")


def _check_reasoning(item: Json, following: Json) -> None:
    name, content = item.get("id", ""), item.get("encrypted_content")
    _require(content or item.get("content"), f"item {name!r} not found: nothing is stored")
    _require(isinstance(item.get("summary"), list), "a reasoning item needs its summary")
    is_ours = name.startswith("rs_scripted")
    _require(not is_ours or content == sealed(name), "the encrypted content could not be verified")
    is_output = following.get("type", "message") not in ("message", "function_call_output")
    is_followed = is_output or following.get("role") == "assistant"
    _require(is_followed, f"reasoning {name!r} was provided without its required following item")


def _check_strict(schema: Json) -> None:
    properties = schema.get("properties", {})
    if schema.get("type") == "object":
        _require(schema.get("additionalProperties") is False, "additionalProperties must be false")
        _require(set(schema.get("required", ())) == set(properties), "every property is required")
    items = [schema["items"]] if "items" in schema else []
    for inner in (*properties.values(), *schema.get("anyOf", ()), *items):
        _check_strict(inner)


def sealed(item_id: str) -> str:
    """The encrypted content of a reasoning item."""
    return f"sealed-{digest(item_id)}"


def check_anthropic(request: Json, *, thinking: bool) -> None:
    _require(request.get("max_tokens"), "max_tokens is required")
    _require(not request.keys() & {"temperature", "top_p", "top_k"}, "sampling is not supported")
    tools = request.get("tools", ())
    _check_tools(request, [(t["name"], t["input_schema"]) for t in tools if "type" not in t])
    _require(not tools or not all(t.get("defer_loading") for t in tools), "all tools are deferred")
    messages = request["messages"]
    _require(messages, "messages may not be empty")
    pairing, prefixes = _Pairing(), _prefixes(request) if thinking else []
    for index, message in enumerate(messages):
        blocks = _blocks(message["content"])
        _require(blocks, f"messages.{index}: content may not be empty")
        _require(not blocks[-1]["type"].endswith("thinking"), "a turn may not end with thinking")
        if message["role"] == "assistant":
            pairing.settled()
        for block in blocks:
            if block["type"] == "tool_result":
                pairing.result(block["tool_use_id"])
                kinds = {part["type"] for part in _blocks(block["content"])}
                _require(kinds <= {"text"} or not block.get("is_error"), "an error holds only text")
            elif message["role"] == "user":
                pairing.settled()
            elif block["type"] == "tool_use":
                _require(isinstance(block["input"], dict), "tool_use.input must be an object")
                pairing.call(block["id"], block["name"])
            elif block["type"] == "thinking" and thinking:
                valid = block["signature"] == digest(prefixes[index], block["thinking"])
                _require(valid, f"messages.{index}: thinking is bound to a different conversation")
            for part in _blocks(block["content"]) if block["type"] == "tool_result" else [block]:
                empty = part["type"] == "text" and not part["text"].strip()
                _require(not empty, f"messages.{index}: text content blocks must be non-empty")
        if message["role"] == "user":
            pairing.settled()
    pairing.settled()
    paused = any(block["type"] in ("server_tool_use", "compaction") for block in blocks)
    _require(messages[-1]["role"] != "assistant" or paused, "prefill is not supported")


def check_betas(request: Json, betas: str) -> None:
    is_allowed = "context_management" not in request or "context-management-" in betas
    _require(is_allowed, "context_management: Extra inputs are not permitted")


def signature(request: Json, position: int, thought: str) -> str:
    """Binds the thinking in message `position` to the system prompt, tools and earlier messages."""
    return digest(_prefixes(request)[position], thought)


def _prefixes(request: Json) -> list[str]:
    """A digest of all that comes before each message, and of the whole."""
    tools = sorted(_blocks(request.get("tools", [])), key=lambda tool: tool["name"])
    start = canonical([_blocks(request.get("system", [])), tools])
    messages = (canonical([m["role"], _blocks(m["content"])]) for m in request["messages"])
    return list(accumulate(messages, digest, initial=digest(start)))


def _blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in content]
