"""Names and schemas in the form that every provider accepts. Calls are still checked against
the originals."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from typing import Any

from fourfold.support.values import Json, digest
from fourfold.tools.dialects import is_everyday, resolve, subschemas

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_ROOT = ("$ref", "not", "enum", *_COMBINATORS)
_DRAFT_MARKS = ("$schema", "$id", "id", "$anchor", "$defs", "definitions")


def portable_names(names: Collection[str]) -> dict[str, str]:
    """Each name by the one that a model is shown. A name that needs no change keeps its own."""
    shown: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
        is_unclear = plain != name and (plain in names or plain in shown or not plain.strip("_"))
        if is_unclear or not 0 < len(plain) <= 64:
            plain = f"{plain[:55]}_{digest(name)[:8]}"
        shown[plain] = name
    return shown


def portable_schema(schema: Json) -> tuple[Json, dict[str, str]]:
    """The schema with a plain object at its root, and the real name of each renamed property."""
    root = _flattened(schema, schema.get("$defs", {}), seen=frozenset())
    properties = root.get("properties", {})
    names = portable_names(properties)
    renamed = {shown: real for shown, real in names.items() if shown != real}
    root |= {"type": "object", "properties": {s: properties[real] for s, real in names.items()}}
    for shown, real in renamed.items():
        inner = properties[real] if isinstance(properties[real], dict) else {}
        description = f"{real}: {inner.get('description', '')}".removesuffix(": ")
        root["properties"][shown] = inner | {"description": description}
    if "required" in root:
        shown_as = {real: shown for shown, real in renamed.items()}
        root["required"] = [shown_as.get(name, name) for name in root["required"]]
    return root, renamed


def modern(original: Json, dialect: Any) -> Json:
    """A copy in draft 2020-12 whose references all lead to the root's `$defs`, so that none
    breaks when the root is reshaped."""
    schema: Json = json.loads(json.dumps(original))  # Unlike deepcopy, it shares no part.
    schema.pop("$schema", None)
    if is_everyday(schema):
        return schema
    nodes = list(subschemas(schema, dialect))
    targets = [
        (node, resolve(resolver, node["$ref"]).contents)
        for node, resolver in nodes
        if "$ref" in node
    ]
    names: dict[int, str] = {}
    definitions: Json = {}
    for node, target in targets:
        if id(target) not in names:
            name = re.sub(r"[^a-zA-Z0-9_]", "", node["$ref"].rpartition("/")[2]) or "root"
            while name in definitions:
                name += "_"
            names[id(target)], definitions[name] = name, target
        node["$ref"] = f"#/$defs/{names[id(target)]}"
    for node, _ in nodes:
        _upgrade(node)
    return {**schema, "$defs": definitions} if definitions else schema


def _upgrade(node: Json) -> None:
    for key in _DRAFT_MARKS:
        node.pop(key, None)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        node["items"] = node.pop("additionalItems", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive):
            node[exclusive] = node.pop(bound)
    if not all(map(_is_portable_pattern, node.get("patternProperties", ()))):
        raise ValueError("a key of patternProperties is not a pattern that `re` reads")
    if not _is_portable_pattern(node.get("pattern", "")):
        note = f"Matches the pattern {node.pop('pattern')}"
        node["description"] = f"{node.get('description', '')}\n{note}".lstrip()


def _is_portable_pattern(pattern: object) -> bool:
    r"""For one with \p{L}, say, a provider may refuse the whole request."""
    try:
        re.compile(str(pattern))
    except re.error:
        return False
    return True


def _flattened(node: Any, definitions: Json, seen: frozenset[str]) -> Json:
    if not isinstance(node, dict):
        return {}
    flat = {key: value for key, value in node.items() if key not in _NOT_AT_THE_ROOT}
    parts = [(key, part) for key in _COMBINATORS for part in node.get(key, ())]
    if (reference := node.get("$ref")) and reference not in seen:
        parts.append(("allOf", definitions[reference.rpartition("/")[2]]))
        seen |= {reference}
    choices: dict[str, list[Any]] = {}
    for key, part in parts:
        inner = _flattened(part, definitions, seen)
        if key == "allOf":
            flat["properties"] = inner.get("properties", {}) | flat.get("properties", {})
            if required := [*flat.get("required", ()), *inner.get("required", ())]:
                flat["required"] = list(dict.fromkeys(required))
            continue
        for name, choice in inner.get("properties", {}).items():
            if choice not in choices.setdefault(name, []):
                choices[name].append(choice)
    if choices:
        either = {name: c[0] if len(c) == 1 else {"anyOf": c} for name, c in choices.items()}
        flat["properties"] = either | flat.get("properties", {})
    return flat
