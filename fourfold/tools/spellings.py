"""Reading a value that a model spelled oddly, where its schema leaves only one reading."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic_core import SchemaValidator, core_schema

from fourfold.support.lenient_json import read_json
from fourfold.support.values import MAX_NESTING, Json, nesting

T = TypeVar("T")
_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_ANYTHING: Json = {}
_SCALARS: dict[str, Callable[[Any], Any]] = {
    "integer": SchemaValidator(core_schema.int_schema()).validate_python,
    "number": SchemaValidator(core_schema.float_schema(allow_inf_nan=False)).validate_python,
    "boolean": SchemaValidator(core_schema.bool_schema()).validate_python,
}


class Shape:
    """What a schema allows at one place in a value: any one of its `options`."""

    def __init__(self, schemas: Sequence[Any], definitions: Json) -> None:
        self._definitions = definitions
        self._parts: dict[str | int | None, Shape] = {}
        self.options = _options(schemas, definitions)
        self.types = {kind for option in self.options for kind in _types(option)}
        self.objects = [option for option in self.options if "object" in _types(option)]
        self._arrays = [option for option in self.options if "array" in _types(option)]
        self._listed = {key for option in self.objects for key in option.get("properties", ())}
        self._required = {key for option in self.objects for key in option.get("required", ())}
        self._prefix = max((len(a.get("prefixItems", ())) for a in self._arrays), default=0)

    @classmethod
    def of(cls, schema: Json) -> Shape:
        return cls([schema], schema.get("$defs", {}))

    def field(self, key: str) -> Shape:
        slot = key if key in self._listed else None
        if slot not in self._parts:
            having = [o["properties"][key] for o in self.objects if key in o.get("properties", ())]
            others = [o.get("additionalProperties", True) for o in self.objects]
            self._parts[slot] = Shape(having or others, self._definitions)
        return self._parts[slot]

    def item(self, index: int) -> Shape:
        index = min(index, self._prefix)
        if index not in self._parts:
            schemas = [
                [*array.get("prefixItems", ())[index:], array.get("items", True)][0]
                for array in self._arrays
            ]
            self._parts[index] = Shape(schemas, self._definitions)
        return self._parts[index]

    def plain(self, value: T, *, scalars: bool) -> T:
        """With JSON that came inside a string read, and with no null that stands for "not given".
        `scalars` also reads "5" and "true". A value that needs none of this is returned itself."""
        try:
            read: T = self._plain(value, scalars)
        except (AttributeError, RecursionError, TypeError):  # No draft checks every corner.
            return value
        return read if read is value or nesting(read) <= MAX_NESTING else value

    def _plain(self, value: Any, scalars: bool) -> Any:
        if _TYPES.get(type(value)) not in self.types:
            value = self._converted(value, scalars)
        if isinstance(value, list) and self._arrays:
            items = [self.item(i)._plain(item, scalars) for i, item in enumerate(value)]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        if not (isinstance(value, dict) and self.objects):
            return value
        fields = {}
        for key, given in value.items():
            shape = self.field(key)
            part = shape._plain(given, scalars)
            is_optional = key in self._listed and key not in self._required
            if not (part is None and is_optional and "null" not in shape.types):
                fields[key] = part
        is_same = len(fields) == len(value) and all(fields[key] is value[key] for key in fields)
        return value if is_same else fields

    def _converted(self, value: Any, scalars: bool) -> Any:
        if isinstance(value, str):
            with suppress(ValueError):
                read = read_json(value)
                kind = _TYPES[type(read)]
                if kind == "null" or (kind in ("array", "object") and kind in self.types):
                    return read
        if scalars and type(value) in (str, int, float):
            for kind, convert in _SCALARS.items():
                if kind in self.types:
                    with suppress(ValueError):
                        return convert(value)
        return value


def _options(schemas: Sequence[Any], definitions: Json) -> list[Json]:
    options: list[Json] = []
    pending, seen = list(schemas), set()
    while pending:
        node = pending.pop()
        node = _ANYTHING if node is True else node
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        inner = [part for key in ("anyOf", "oneOf", "allOf") for part in node.get(key, ())]
        if "$ref" in node:
            inner.append(definitions.get(node["$ref"].rpartition("/")[2], True))
        if inner and "type" not in node:
            pending += inner
        else:
            options.append(node)
    return options


def _types(option: Json) -> set[str]:
    if named := option.get("type"):
        types = {named} if isinstance(named, str) else set(named)
    elif values := [option["const"]] if "const" in option else option.get("enum"):
        types = {_TYPES.get(type(value), "string") for value in values}
    else:
        types = set(_TYPES.values())
    return types | {"integer"} if "number" in types else types
