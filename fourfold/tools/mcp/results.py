"""A server's result, as text and media for a model."""

from __future__ import annotations

import base64
import json
from typing import TYPE_CHECKING, Any

from fourfold.history import Media

if TYPE_CHECKING:
    from mcp_types import CallToolResult, ContentBlock


def value_of(result: CallToolResult) -> Any:
    """Servers repeat structured content as text, so it is shown only where it adds something."""
    parts = [_part(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not parts:
        return structured
    if structured is not None and not _repeats(structured, parts):
        parts.append(json.dumps(structured, ensure_ascii=False))
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else parts


def _repeats(structured: Any, parts: list[str | Media]) -> bool:
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:  # As in {"result": 3}.
        forms += structured.values()
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts) and all(isinstance(form, dict | list) for form in forms):
        dumped = json.dumps(structured)
        if any(part.data in dumped for part in parts if isinstance(part, Media)):
            return True  # An image again, as base64.
    values = [_parsed(text) for text in texts]
    return any(form in (texts, values, *texts, *values) for form in forms)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: ContentBlock) -> str | Media:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[Link to {block.name}: {block.uri}] {block.description or ''}".strip()
    if block.type != "resource":
        return _media(block.data, block.mime_type)
    resource = block.resource
    if hasattr(resource, "text"):
        return f"[{resource.uri}]\n{resource.text}"
    return _media(resource.blob, resource.mime_type or "application/octet-stream")


def _media(data: str, media_type: str) -> str | Media:
    try:
        content = base64.b64decode(data)
        if media_type.startswith("text/"):
            return content.decode(errors="replace")
        return Media.of(content, media_type)
    except ValueError as error:
        return f"[Left out: {error}]"
