"""The part of JSON Schema that Anthropic's structured output accepts."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from fourfold.support.values import Json, canonical

_COPIED = {"type", "required", "enum", "const", "title", "description", "default"}
_DROPPED = {"$defs", "discriminator", "examples"}
_wrapped = re.compile(r'\{\s*+"(answer_*+)"\s*+:(.*)\}', re.DOTALL).fullmatch
_CAPS = Counter(nodes=200, optional=24, unions=16)


class _UnsupportedError(Exception):
    pass


def strict_schema(schema: Json) -> Json | None:
    """The schema with its objects closed, or None if the API might refuse or misapply it.

    The root has to be an object, so any other is wrapped in one, which `unwrapped` takes off.
    """
    try:
        strict = _close(schema, schema.get("$defs", {}), Counter())
    except _UnsupportedError:
        return None
    if strict.get("type") == "object":
        return strict
    key = wrapper_key(schema)
    closed = {"required": [key], "additionalProperties": False}
    return {"type": "object", "properties": {key: strict}, **closed}


def unwrapped(text: str, schema: Json) -> str:
    """An answer in the form that `schema` itself describes."""
    found = schema.get("type") != "object" and _wrapped(text.strip())
    if found and found[1] == wrapper_key(schema) and strict_schema(schema):
        with suppress(ValueError):
            from_json(found[2])
            return found[2].strip()
    return text


def wrapper_key(schema: Json) -> str:
    """No object of the schema has this key, so a wrapped answer cannot be taken for one."""
    key, words = "answer", canonical(schema)
    while f'"{key}":' in words:
        key += "_"
    return key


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
        elif keyword in ("anyOf", "oneOf"):
            used["unions"] += 1
            closed["anyOf"] = [_close(option, definitions, used) for option in value]
        elif keyword not in _DROPPED and (keyword, value) != ("additionalProperties", False):
            raise _UnsupportedError
    if tag := node.get("discriminator", {}).get("propertyName"):
        for member in closed.get("anyOf", ()):  # A tag with a default is needed all the same.
            if tag in member.get("properties", ()) and tag not in member.get("required", ()):
                member["required"] = [tag, *member.get("required", ())]
    kind = closed.get("type")
    if not isinstance(kind, str) and "anyOf" not in closed:
        raise _UnsupportedError
    if kind == "object" and "properties" not in closed:  # Closed, it could only be empty.
        raise _UnsupportedError
    return closed
