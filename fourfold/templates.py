"""${name} placeholders. They are filled into parsed values, in one pass, so text stays text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_json

LITERAL: Any = object()
"""What a lookup returns for a name that is no placeholder of its own, such as a shell's ${HOME}."""
Lookup = Callable[[str], Any]
"""Gives a name's value. If it raises `KeyError`, the placeholder's default applies."""

PLACEHOLDER = re.compile(r"(\$?)\$\{([^${}:]{1,300})(?::-([^{}]{0,2000}))?\}")


def placeholders(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (found[2] for found in PLACEHOLDER.finditer(value) if not found[1])
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from placeholders(part)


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
