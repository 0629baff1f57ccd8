"""Schemas as real servers publish them: against the standard, and yet clear."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from fourfold.support.values import Json

TYPE_NAMES = {"null", "boolean", "integer", "number", "string", "array", "object"}
BOUNDS = {"minimum", "maximum"}
COUNTS = {"minLength", "maxLength", "minItems", "maxItems"}
_OTHER_NAMES = {
    **dict.fromkeys(("int", "long"), "integer"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("list", "tuple"), "array"),
    **{"str": "string", "bool": "boolean", "dict": "object", "none": "null"},
}
_MAPS = ("properties", "patternProperties", "$defs", "definitions", "schemas")
_HOLDERS = {
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "components"),
}


def mended_schema(original: Json) -> Json:
    """A copy that says the same in standard words."""
    if not isinstance(original, dict):
        raise ValueError(f"parameters is a dict, not {type(original).__name__}")
    try:
        schema: Json = json.loads(json.dumps(original))  # Unlike deepcopy, it shares no part.
    except TypeError as error:
        raise ValueError(str(error)) from None
    if schema.get("type") not in (None, "object") and "properties" not in schema:
        return schema  # Nothing says that it describes arguments.
    for node in nodes_of(schema):
        _mend(node)
    return schema


def nodes_of(schema: Json) -> Iterator[Json]:
    """The schema and those in its usual places, each before its own parts are looked at."""
    pending: list[Any] = [schema]
    while pending:
        if isinstance(node := pending.pop(), dict):
            yield node
            for key, part in node.items():
                if key in _MAPS and isinstance(part, dict):
                    pending += part.values()
                elif key in _HOLDERS:
                    pending += part if isinstance(part, list) else [part]


def _mend(node: Json) -> None:
    for key, value in list(node.items()):
        if value is None and key not in ("default", "const"):
            del node[key]
        elif key in _MAPS and value == []:  # PHP and Lua have one empty value for both.
            node[key] = {}
        elif isinstance(value, str) and (key in BOUNDS or key in COUNTS):
            with suppress(ValueError):
                node[key] = from_json(value, allow_inf_nan=False)
    if not isinstance(node.get("examples", []), list):
        node["examples"] = [node["examples"]]
    if "type" in node:
        _mend_type(node)
    _mend_required(node)


def _mend_type(node: Json) -> None:
    given = node["type"]
    names = [_standard(name) for name in (given if isinstance(given, list) else [given])]
    if node.get("nullable") is True:  # OpenAPI's word.
        del node["nullable"]
        names.append("null")
        if isinstance(values := node.get("enum"), list) and None not in values:
            values.append(None)
    names = list(dict.fromkeys(names))
    node["type"] = names[0] if len(names) == 1 and isinstance(given, str) else names
    if "any" in names:
        del node["type"]


def _standard(name: object) -> str:
    word = str(name).lower()
    return _OTHER_NAMES.get(word, word)


def _mend_required(node: Json) -> None:
    """Draft 3 had a flag on each property, in place of the list."""
    required = node.get("required", [])
    if isinstance(required, bool) or required == {}:
        del node["required"]
        required = []
    required = [required] if isinstance(required, str) else required
    properties = node.get("properties", {})
    if not (isinstance(required, list) and isinstance(properties, dict)):
        return
    for name, inner in properties.items():
        if isinstance(inner, str) and _standard(inner) in TYPE_NAMES:
            properties[name] = {"type": inner}
        elif isinstance(inner, dict) and inner.get("required") is True:
            required.append(name)
    if required and all(isinstance(name, str) for name in required):
        node["required"] = list(dict.fromkeys(required))
