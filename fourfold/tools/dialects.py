"""Reading a JSON Schema of any draft, and following its references without a network."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from fourfold.support.values import Json
from fourfold.tools.odd_schemas import BOUNDS, COUNTS, TYPE_NAMES, nodes_of


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in kinds


def _each_is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) is list and all(type(item) in kinds for item in value)


_EVERYDAY: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("description", "title", "format"), _is(str)),
    **dict.fromkeys(("default", "const"), lambda value: True),
    **dict.fromkeys(("items", "additionalProperties"), _is(dict, bool)),
    **dict.fromkeys(("enum", "examples"), _is(list)),
    **dict.fromkeys(BOUNDS, _is(int, float)),
    **dict.fromkeys(COUNTS, lambda value: type(value) is int and value >= 0),
    "type": lambda value: type(value) is str and value in TYPE_NAMES,
    "required": _each_is(str),
    "anyOf": lambda value: bool(value) and _each_is(dict)(value),
    "properties": lambda value: type(value) is dict and _each_is(dict)(list(value.values())),
}
_ALIKE = (
    None,
    "https://json-schema.org/draft/2020-12/schema",
    "http://json-schema.org/draft-07/schema#",
)


def is_everyday(schema: Json) -> bool:
    """Whether a mended schema has only the commonest keywords, each used rightly. That spares it
    the check against its draft, which takes a hundred times as long."""
    return schema.get("$schema") in _ALIKE and all(
        key in _EVERYDAY and _EVERYDAY[key](value)
        for node in nodes_of(schema)
        for key, value in node.items()
        if not (key == "$schema" and node is schema)
    )


def dialect_of(schema: Json) -> Any:
    """The validator class of the draft that the schema names, or else of the newest that fits."""
    import jsonschema

    kind = jsonschema.Draft202012Validator if is_everyday(schema) else _fitting_draft(schema)
    if "object" not in schema.get("type", "object"):
        raise ValueError(f"arguments are an object, not {schema['type']!r}")
    return _with_unicode_patterns(kind)


def _fitting_draft(schema: Json) -> Any:
    import jsonschema

    drafts = jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator
    named: Any = jsonschema.validators.validator_for(schema, default=drafts[0])
    problems = []
    for kind in dict.fromkeys((named, *drafts)):
        try:
            kind.check_schema(schema, format_checker=_pattern_checker())
        except jsonschema.SchemaError as error:
            problems.append(f"{error.json_path}: {error.message}")
        else:
            return kind
    raise ValueError(problems[0])


@cache
def _pattern_checker() -> Any:
    import jsonschema
    import regex

    checker = jsonschema.FormatChecker(())
    checker.checks("regex", regex.error)(lambda p: not isinstance(p, str) or bool(regex.compile(p)))
    return checker


@cache
def _with_unicode_patterns(kind: Any) -> Any:
    r"""Patterns are written for JavaScript, and `re` knows neither \p{L} nor (?<name>...)."""
    import jsonschema

    def check(validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[Any]:
        import regex

        if isinstance(value, str) and not regex.search(pattern, value):
            yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")

    return jsonschema.validators.extend(kind, {"pattern": check})  # type: ignore[no-untyped-call]


def subschemas(schema: Json, kind: Any) -> Iterator[tuple[Json, Any]]:
    """The schema and each one within it, with the resolver for its `$ref`. Examples and defaults
    are data, whatever keys they have."""
    from referencing import Registry
    from referencing.jsonschema import specification_with

    draft = specification_with(kind.META_SCHEMA["$schema"])
    pending = [(schema, Registry().resolver_with_root(draft.create_resource(schema)))]
    seen: set[int] = set()
    while pending:
        node, resolver = pending.pop()
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        yield node, resolver
        for child in draft.subresources_of(node):
            if isinstance(child, dict):
                pending.append((child, resolver.in_subresource(draft.create_resource(child))))
        if "$ref" in node:  # It may lead under a key that no draft knows, such as "components".
            target = resolve(resolver, node["$ref"])
            pending.append((target.contents, target.resolver))


def resolve(resolver: Any, reference: str) -> Any:
    from referencing.exceptions import Unresolvable

    try:
        return resolver.lookup(reference)
    except Unresolvable:
        raise ValueError(
            f"$ref {reference!r} is not inside the schema, and nothing is fetched. "
            "Put its target under $defs."
        ) from None
