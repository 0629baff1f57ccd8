"""What a provider does with a request before its model reads it: tool search and clearing."""

from __future__ import annotations

import json

from fourfold.support.values import Json


def tokens_read(request: Json, size: int) -> int:
    """Of a request of `size` bytes. Deferred tools and cleared results do not count."""
    size -= sum(len(json.dumps(t, separators=(",", ":"))) for t in _deferred(request).values())
    for edit in (request.get("context_management") or {}).get("edits", ()):
        if edit["type"].startswith("clear_tool_uses"):
            size -= _cleared(request["messages"], edit, size)
    return size // 4


def _cleared(messages: list[Json], edit: Json, size: int) -> int:
    """In bytes. Each time that the request passed the trigger, all but the latest results went."""
    trigger, keep, least = (
        edit.get(name, {}).get("value", default)
        for name, default in (("trigger", 100_000), ("keep", 3), ("clear_at_least", 0))
    )
    blocks = [b for m in messages if isinstance(m["content"], list) for b in m["content"]]
    names = {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
    results = [block for block in blocks if block["type"] == "tool_result"]
    total, gone = size - sum(len(json.dumps(block["content"])) for block in results), 0
    standing: list[int] = []
    for block in results:
        length = len(json.dumps(block["content"]))
        total += length
        standing.append(length * (names[block["tool_use_id"]] not in edit.get("exclude_tools", ())))
        if total > 4 * trigger and (freed := sum(standing[: -keep or None])) >= 4 * least:
            total, gone, standing = total - freed, gone + freed, standing[-keep:] if keep else []
    return gone


def to_search_for(request: Json, names: list[str]) -> list[Json]:
    """The deferred tools among these that no earlier search has found."""
    if not (deferred := _deferred(request)):
        return []
    items = request.get("input") or [
        block
        for m in request["messages"]
        if isinstance(m["content"], list)
        for block in m["content"]
    ]
    found = {tool["name"] for item in items for tool in item.get("tools", ())} | {
        reference["tool_name"]
        for item in items
        if item.get("type") == "tool_search_tool_result"
        for reference in item["content"]["tool_references"]
    }
    return [deferred[name] for name in dict.fromkeys(names) if name in deferred.keys() - found]


def _deferred(request: Json) -> dict[str, Json]:
    return {tool["name"]: tool for tool in request.get("tools", ()) if tool.get("defer_loading")}
