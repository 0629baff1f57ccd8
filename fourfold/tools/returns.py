"""What a tool returns, in a few words for a planner."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from fourfold.support.values import Json

_DEEPEST = 4


def return_schema(fn: Callable[..., Any]) -> Json:
    """Empty where the annotation is missing, or has no JSON form."""
    target = inspect.unwrap(getattr(fn, "func", fn))
    try:
        hints = typing.get_type_hints(target if inspect.isroutine(target) else target.__call__)
        return TypeAdapter(hints["return"]).json_schema(mode="serialization")
    except Exception:
        return {}


def outline(schema: Any, root: Json | None = None, depth: int = 0) -> str:
    """Such as {id: integer, items: [string]}."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return "any"
    root = root or schema
    if isinstance(reference := schema.get("$ref"), str):
        return outline(root.get("$defs", {}).get(reference.rpartition("/")[2]), root, depth)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(outline(option, root, depth + 1) for option in options)
    if fields := schema.get("properties"):
        return (
            "{" + ", ".join(f"{k}: {outline(v, root, depth + 1)}" for k, v in fields.items()) + "}"
        )
    if "items" in schema:
        return f"[{outline(schema['items'], root, depth + 1)}]"
    return str(schema.get("type", "any"))
