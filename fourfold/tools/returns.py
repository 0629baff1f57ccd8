"""What a tool returns, in a few words for a planner."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from pydantic import TypeAdapter

from fourfold.support.values import Json

_DEEPEST = 4
_MOST_PIECES = 1000  # Types that refer to each other unfold into millions.


def return_schema(fn: Callable[..., Any]) -> Json:
    """Empty where the annotation is missing, or has no JSON form."""
    target = inspect.unwrap(getattr(fn, "func", fn))
    try:
        hints = typing.get_type_hints(target if inspect.isroutine(target) else target.__call__)
        return TypeAdapter(hints["return"]).json_schema(mode="serialization")
    except Exception:
        return {}


def outline(schema: Json) -> str:
    """Such as {id: integer, items: [string]}. Of a large one, only the beginning."""
    return "".join(islice(_pieces(schema, schema.get("$defs") or {}, 0), _MOST_PIECES))


def _pieces(schema: Any, definitions: Json, depth: int) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema = definitions.get(reference.rpartition("/")[2])
    if not isinstance(schema, dict) or depth > _DEEPEST:
        yield "any"
    elif "$ref" in schema:  # References may form a ring.
        yield from _pieces(schema, definitions, depth + 1)
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for at, option in enumerate(options):
            yield from [" | "] * bool(at)
            yield from _pieces(option, definitions, depth + 1)
    elif fields := schema.get("properties"):
        for at, (name, inner) in enumerate(fields.items()):
            yield f"{', ' if at else '{'}{name}: "
            yield from _pieces(inner, definitions, depth + 1)
        yield "}"
    elif "items" in schema:
        yield "["
        yield from _pieces(schema["items"], definitions, depth + 1)
        yield "]"
    else:
        yield str(schema.get("type", "any"))
