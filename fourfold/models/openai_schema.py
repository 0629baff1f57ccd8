"""Schemas as OpenAI and the servers that copy it accept them. Calls and answers are still checked
against the originals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fourfold.models.strict_schema import strict_schema
from fourfold.support.values import Json

_DATA = {"default", "examples", "enum", "const"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}


class _OptionalError(Exception):
    pass


def with_items(schema: Json) -> Json:
    """Each array says what its items are, if only that they may be anything."""

    def complete(node: Json) -> Json:
        kind = node.get("type")
        is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
        is_bare = is_array and not isinstance(node.get("items"), dict)
        return {**node, "items": {}} if is_bare else node

    completed: Json = _each(schema, complete)
    return completed


def for_a_grammar(schema: Json) -> Json:
    """Objects have only their listed properties. A small model would add others without end."""

    def close(node: Json) -> Json:
        return {"additionalProperties": False, **node} if node.get("properties") else node

    return with_items(_each(schema, close))


def enforceable(schema: Json) -> Json | None:
    """The schema for strict mode, in which every property is required, or None if it has none."""

    def require_all(node: Json) -> Json:
        properties = node.get("properties", {})
        for name in properties.keys() - node.get("required", ()):
            # With no default or empty list to give, the model would have to make a value up.
            if "default" not in properties[name] and properties[name].get("type") != "array":
                raise _OptionalError
        return {**node, "required": list(properties)} if "properties" in node else node

    def without_default(node: Json) -> Json:
        return {key: value for key, value in node.items() if key != "default"}

    closed = strict_schema(schema)
    try:
        return closed and with_items(_each(_each(closed, require_all), without_default))
    except _OptionalError:
        return None


def _each(node: Any, change: Callable[[Json], Json]) -> Any:
    """A copy in which each schema, at any depth, is changed."""
    if isinstance(node, list):
        return [_each(part, change) for part in node]
    if not isinstance(node, dict):
        return node
    copy = {}
    for key, value in node.items():
        if key in _BY_NAME and isinstance(value, dict):
            copy[key] = {name: _each(inner, change) for name, inner in value.items()}
        else:
            copy[key] = value if key in _DATA else _each(value, change)
    return change(copy)
