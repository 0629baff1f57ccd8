"""Reading a JSON Schema of any draft, and following its references without a network."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fourfold.support.values import Json


def dialect_of(schema: Json) -> Any:
    """The validator class of the draft that the schema names, or else of the newest that fits."""
    import jsonschema

    if not isinstance(schema, dict):
        raise ValueError(f"parameters is a dict, not {type(schema).__name__}")
    drafts = jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator
    problems = []
    for draft in drafts:
        kind = jsonschema.validators.validator_for(schema, default=draft)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            problems.append(f"{error.json_path}: {error.message}")
        else:
            if "object" not in schema.get("type", "object"):
                raise ValueError(f"arguments are an object, not {schema['type']!r}")
            return kind
    raise ValueError(problems[0])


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
