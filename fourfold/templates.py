"""${name} placeholders. They are filled into parsed values, in one pass, so text stays text."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_json

from fourfold.support.values import MAX_NESTING, Json, nesting

LITERAL: Any = object()
"""What a lookup returns for a name that is no placeholder of its own, such as a shell's ${HOME}."""
Lookup = Callable[[str], Any]
"""Gives a name's value. If it raises `KeyError`, the placeholder's default applies."""


def _balanced(depth: int) -> str:
    """Text without placeholders whose braces pair up, such as JSON."""
    nested = rf"|\{{{_balanced(depth - 1)}\}}" if depth else ""
    return rf"(?:[^${{}}]++|\$(?!\{{){nested})*+"


PLACEHOLDER = re.compile(rf"(\$?)\$\{{([^${{}}:]{{1,300}})(?::-({_balanced(10)}))?\}}")
_QUOTE_OR_PLACEHOLDER = re.compile(rf'\\.|"|{PLACEHOLDER.pattern}', re.DOTALL)


def placeholders(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (found[2] for found in PLACEHOLDER.finditer(value) if not found[1])
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from placeholders(part)


def lone_placeholder(value: Any) -> str:
    """Its name, if the value is one placeholder and nothing else."""
    found = isinstance(value, str) and PLACEHOLDER.fullmatch(value)
    return found[2] if found and not found[1] else ""


def fill(value: Any, lookup: Lookup) -> Any:
    """A placeholder that stands alone keeps its value's type. `${x:-d}` has a default, and `$${x}`
    is the text `${x}`."""
    if isinstance(value, dict):
        return {key: fill(part, lookup) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [fill(part, lookup) for part in value]
    if not isinstance(value, str):
        return value
    if alone := PLACEHOLDER.fullmatch(value):
        return resolve(alone, lookup)
    return fill_text(value, lookup)


def fill_text(text: str, lookup: Lookup) -> str:
    return PLACEHOLDER.sub(lambda found: as_text(resolve(found, lookup)), text)


def fill_json(text: str, lookup: Lookup) -> Any:
    """Parse JSON text that has placeholders. One within quotes is a part of that string, and a bare
    one is exactly one value, so no value can change the structure around it."""
    is_quoted = False

    def written(found: re.Match[str]) -> str:
        nonlocal is_quoted
        if found[2] is None:
            is_quoted ^= found[0] == '"'
            return found[0]
        value = resolve(found, lookup)
        if is_quoted:
            return json.dumps(as_text(value))[1:-1]
        return f" {json.dumps(as_value(value))} "  # The spaces keep 1${x} from being a number.

    return strict_json(_QUOTE_OR_PLACEHOLDER.sub(written, text))


def as_value(value: Any) -> Any:
    """Text that is one JSON value stands for that value."""
    try:
        return strict_json(value) if isinstance(value, str) else value
    except ValueError:
        return value


def strict_json(text: str) -> Any:
    """Raises `ValueError` also for a repeated key, NaN, infinity and deep nesting."""
    try:
        value = json.loads(
            text, object_pairs_hook=without_repeats, parse_constant=_finite, parse_float=_finite
        )
        if nesting(value) <= MAX_NESTING:
            to_json(value)  # Refuses an escaped lone surrogate, which could not be stored.
            return value
    except RecursionError:
        pass
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    raise ValueError(f"JSON may be nested {MAX_NESTING} deep at most")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:30]} is not a finite number")
    return number


def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:100]!r} is given twice")
        found[key] = value
    return found


def resolve(found: re.Match[str], lookup: Lookup) -> Any:
    if found[1]:
        return found[0][1:]
    try:
        value = lookup(found[2])
    except KeyError:
        if found[3] is None:
            raise ValueError(f"${{{found[2]}}} has no value") from None
        return found[3]
    return found[0] if value is LITERAL else value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value, by_alias=True).decode()
