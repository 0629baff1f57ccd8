"""The part of JSON Schema that Anthropic's structured output accepts."""

from __future__ import annotations

from collections import Counter
from typing import Any

from fourfold.support.values import Json

_COPIED = {"type", "required", "enum", "const", "title", "description", "default"}
_CAPS = Counter(nodes=200, optional=24, unions=16)


class _UnsupportedError(Exception):
    pass


def strict_schema(schema: Json) -> Json | None:
    """The schema with its objects closed, or None if the API might refuse or misapply it."""
    try:
        strict = _close(schema, schema.get("$defs", {}), Counter())
    except _UnsupportedError:
        return None
    return strict if strict.get("type") == "object" else None


def _close(node: Any, definitions: Json, used: Counter[str]) -> Json:
    used["nodes"] += 1  # References are inlined, so this cap also ends recursion.
    if not isinstance(node, dict) or not used <= _CAPS:
        raise _UnsupportedError
    closed: Json = {}
    for keyword, value in node.items():
        if keyword in _COPIED:
            closed[keyword] = value
        elif keyword == "$ref":
            target = definitions.get(str(value).removeprefix("#/$defs/"))
            closed = _close(target, definitions, used) | closed
        elif keyword == "properties":
            used["optional"] += len(value.keys() - node.get("required", ()))
            closed[keyword] = {key: _close(v, definitions, used) for key, v in value.items()}
            closed["additionalProperties"] = False
        elif keyword == "items":
            closed[keyword] = _close(value, definitions, used)
        elif keyword == "anyOf":
            used["unions"] += 1
            closed[keyword] = [_close(option, definitions, used) for option in value]
        elif keyword != "$defs" and (keyword, value) != ("additionalProperties", False):
            raise _UnsupportedError
    kind = closed.get("type")
    if not isinstance(kind, str) and "anyOf" not in closed:
        raise _UnsupportedError
    if kind == "object" and "properties" not in closed:  # Closed, it could only be empty.
        raise _UnsupportedError
    return closed
