"""What a provider's own search for tools found. It leaves no call, only a part of the reply."""

from __future__ import annotations

from typing import Any


def tools_found(native: Any) -> list[str] | None:
    """None if the reply, in Anthropic's form or that of Responses, holds no search."""
    found: list[str] | None = None
    for part in native if isinstance(native, list) else ():
        match part:
            case {"type": "tool_search_tool_result", "content": {"tool_references": [*tools]}}:
                key = "tool_name"
            case {"type": "tool_search_output", "tools": [*tools]}:
                key = "name"
            case _:
                continue
        found = (found or []) + [str(tool.get(key)) for tool in tools if isinstance(tool, dict)]
    return found
