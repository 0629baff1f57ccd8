"""A tool's parameters: their JSON Schema, and the check of a call against it."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import deepcopy
from functools import cache, lru_cache
from itertools import islice
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, Unpack, get_args, get_origin

from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json, to_json

from fourfold.errors import ConfigurationError
from fourfold.support.values import Json, explain, shorten
from fourfold.tools.callback import Callback
from fourfold.tools.dialects import dialect_of
from fourfold.tools.odd_schemas import mended_schema
from fourfold.tools.portable import modern

Validator = Callable[[Json], Json]
"""Turns a call's arguments into the function's keywords, or raises `ValueError`."""
_SCALARS = (str, int, float, bool, NoneType)


class Untitled(GenerateJsonSchema):
    """Titles repeat the field names, and every request would pay for them."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _named(annotation: Any, name: str) -> Any:
    """Our alias goes first, so that one of the user's overrides it."""
    base, *notes = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
    return Annotated[base, Field(alias=name), *notes]


def from_signature(name: str, fn: Callback, notes: dict[str, str]) -> tuple[Json, Validator]:
    if schema := _simple_schema(fn, notes):
        # Nothing in it can fail, so its validator waits for the first call, which may never come.
        validator = cache(lambda: _from_model(name, fn, notes)[1])
        return schema, lambda arguments: validator()(arguments)
    return _from_model(name, fn, notes)


def _simple_schema(fn: Callback, notes: dict[str, str]) -> Json | None:
    """What `_from_model` gives, where every parameter is made of JSON's own types."""
    properties: Json = {}
    for p in fn.parameters.values():
        kind, is_required = fn.types.get(p.name, Any), p.default is p.empty
        if p.name == "self" or not (_is_simple(kind) and (is_required or _is_scalar(p.default))):
            return None
        default = {} if is_required else {"default": p.default}
        note = {"description": notes[p.name]} if p.name in notes else {}
        typed = from_json(_schema_of(kind, repr(kind)))
        properties[p.name] = dict(sorted((typed | default).items())) | note
    names = [p.name for p in fn.parameters.values() if p.default is p.empty]
    required = {"required": names} if names else {}
    closed = {"additionalProperties": False, "properties": properties, **required, "type": "object"}
    return None if fn.rest else closed


def _is_simple(kind: Any) -> bool:
    if (origin := get_origin(kind)) is Literal:
        return all(map(_is_scalar, get_args(kind)))
    if origin in (list, dict, Union, UnionType):
        return all(map(_is_simple, get_args(kind)))
    return kind in (*_SCALARS, list, dict, Any)


def _is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS and (type(value) is not float or math.isfinite(value))


@lru_cache(maxsize=1024)
def _schema_of(kind: Any, written: str) -> bytes:
    """Unions are equal in any order, so `written` tells them apart."""
    return to_json(TypeAdapter(kind).json_schema(schema_generator=Untitled))


def _from_model(name: str, fn: Callback, notes: dict[str, str]) -> tuple[Json, Validator]:
    # Aliases let a parameter have any name, also one that pydantic models reserve.
    parameters = {f"field{i}": p for i, p in enumerate(fn.parameters.values()) if p.name != "self"}
    fields: dict[str, Any] = {
        field: (
            _named(fn.types.get(p.name, Any), p.name),
            ... if p.default is p.empty else p.default,
        )
        for field, p in parameters.items()
    }
    if fn.rest in fn.types:
        if get_origin(rest := fn.types[fn.rest]) is Unpack:
            raise ConfigurationError(f"tool {name!r}: take the TypedDict as one parameter")
        fields["__pydantic_extra__"] = dict[str, rest]  # type: ignore[valid-type]
    config = ConfigDict(extra="allow" if fn.rest else "forbid")
    try:
        model = create_model("Arguments", __config__=config, **fields)
        schema = model.model_json_schema(schema_generator=Untitled)
    except PydanticUserError as error:
        advice = "Pass such objects as deps= and take a ToolContext. "
        if error.code == "typed-dict-version":
            advice = ""
        raise ConfigurationError(
            f"tool {name!r} has a parameter that a model cannot give as JSON. "
            f"{advice}({error.message.partition('. ')[0]})"
        ) from error
    del schema["title"]
    for field, p in parameters.items():
        if p.name in notes:
            described = schema["properties"].get(model.model_fields[field].validation_alias, {})
            described.setdefault("description", notes[p.name])
    # Pydantic copies a mutable default, and the function expects the object itself.
    defaults = {
        field: p.default
        for field, p in parameters.items()
        if p.default is not p.empty and not isinstance(p.default, FieldInfo)
    }

    def validate(arguments: Json) -> Json:
        try:  # As JSON, in which a strict date is a string and a strict tuple is an array.
            parsed = model.__pydantic_validator__.validate_json(to_json(arguments))
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        values, given = parsed.__dict__, parsed.model_fields_set
        return (parsed.__pydantic_extra__ or {}) | {
            p.name: values[field] if field in given else defaults.get(field, values[field])
            for field, p in parameters.items()
        }

    return schema, validate


def from_schema(name: str, given: Json) -> tuple[Json, Validator]:
    """The schema in today's draft, and the check of a call by its own."""
    from referencing import Registry

    try:
        schema = mended_schema(given)
        kind = dialect_of(schema)
        upgraded = modern(schema, kind)  # Follows every $ref.
    except (AttributeError, RecursionError, TypeError, ValueError) as error:  # Drafts miss some.
        raise ConfigurationError(f"tool {name!r} has an invalid schema: {error}") from error
    schema.pop("$schema", None)  # Or a reference to the root would choose its class anew.
    validator = kind(schema, registry=Registry())  # An empty registry fetches nothing.

    def validate(arguments: Json) -> Json:
        problems = [
            f"{'.'.join(map(str, error.absolute_path))}: {shorten(error.message, 300)}".lstrip(": ")
            for error in islice(validator.iter_errors(arguments), 10)
        ]
        if problems:
            raise ValueError("; ".join(problems))
        return deepcopy(arguments)  # The history and the journal keep the originals.

    return upgraded, validate
