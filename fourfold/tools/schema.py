"""A tool's parameters: their JSON Schema, and the check of a call against it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from fourfold.errors import ConfigurationError
from fourfold.tools.callback import Callback
from fourfold.values import Json, digest, explain, shorten

Validator = Callable[[Json], Json]
"""Turns a call's arguments into the function's keywords, or raises `ValueError`."""

_COMBINATORS = ("allOf", "anyOf", "oneOf")


class Untitled(GenerateJsonSchema):
    """Titles repeat the field names, and every request would pay for them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def from_signature(name: str, fn: Callback, notes: dict[str, str]) -> tuple[Json, Validator]:
    # Aliases let a parameter have any name, also one that pydantic models reserve.
    fields: dict[str, Any] = {
        f"field{index}": (
            Annotated[fn.types.get(p.name, Any), Field(alias=p.name)],
            ... if p.default is p.empty else p.default,
        )
        for index, p in enumerate(fn.parameters.values())
    }
    config = ConfigDict(extra="allow" if fn.takes_any else "forbid")
    try:
        model = create_model("Arguments", __config__=config, **fields)
        schema = model.model_json_schema(schema_generator=Untitled)
    except PydanticUserError as error:
        raise ConfigurationError(
            f"tool {name!r} has a parameter that a model cannot give as JSON. Pass such objects "
            f"as deps= and take a ToolContext. ({error.message.partition('. ')[0]})"
        ) from error
    del schema["title"]
    for parameter, note in notes.items():
        schema["properties"].get(parameter, {}).setdefault("description", note)

    def validate(arguments: Json) -> Json:
        try:
            parsed = model.__pydantic_validator__.validate_python(arguments)
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        keywords = dict(zip(fn.parameters, parsed.__dict__.values(), strict=True))
        return keywords | parsed.__pydantic_extra__ if fn.takes_any else keywords

    return schema, validate


def from_schema(name: str, schema: Json) -> Validator:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    kind = validators.validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
        for reference in _references(schema):
            _resolve(schema, reference)
    except (SchemaError, LookupError) as error:
        problem = error.message if isinstance(error, SchemaError) else error.args[0]
        raise ConfigurationError(f"tool {name!r} has an invalid schema: {problem}") from error
    validator = kind(schema, registry=Registry())  # An empty registry fetches nothing.

    def validate(arguments: Json) -> Json:
        problems = [
            f"{'.'.join(map(str, error.absolute_path))}: {shorten(error.message, 300)}".lstrip(": ")
            for error in islice(validator.iter_errors(arguments), 10)
        ]
        if problems:
            raise ValueError("; ".join(problems))
        return arguments

    return validate


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        yield node["$ref"]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _references(child)


def _resolve(schema: Json, reference: str) -> Any:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    try:
        return resolver.lookup(reference).contents
    except Unresolvable:
        raise LookupError(f"$ref {unquote(reference)!r} is not inside the schema") from None


def portable_schema(schema: Json) -> Json:
    """The schema with a plain object at its root, as providers demand. Calls are still checked
    against the original."""
    root = _flattened(schema, schema, seen=frozenset())
    root.pop("$schema", None)
    return {**root, "type": "object", "properties": root.get("properties", {})}


def _flattened(node: Any, schema: Json, seen: frozenset[str]) -> Json:
    if not isinstance(node, dict):
        return {}
    flat = {k: v for k, v in node.items() if k not in ("$ref", "not", "enum", *_COMBINATORS)}
    parts = [(key, part) for key in _COMBINATORS for part in node.get(key, ())]
    if (reference := node.get("$ref")) and reference not in seen:
        parts.append(("allOf", _resolve(schema, reference)))
        seen |= {reference}
    for key, part in parts:
        inner = _flattened(part, schema, seen)
        flat["properties"] = inner.get("properties", {}) | flat.get("properties", {})
        if key == "allOf" and "required" in inner:
            flat["required"] = list(dict.fromkeys([*flat.get("required", ()), *inner["required"]]))
    return flat


def portable_name(name: str, taken: set[str]) -> str:
    """A name that every provider accepts and that is not yet taken."""
    plain = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if len(plain) > 64 or plain in taken or not plain.strip("_"):
        return f"{plain[:55]}_{digest(name)[:8]}"
    return plain
