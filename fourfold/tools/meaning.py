"""What a call's validated arguments amount to, however they were spelled."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from fourfold.support.values import canonical

_CONTAINERS = (Mapping, list, tuple, set, frozenset, BaseModel)


def meaning(value: Any) -> Any:
    """A JSON value that is equal for equal arguments."""
    match value:
        case Enum():
            return meaning(value.value)
        case None | bool() | str():
            return value
        case int() | float() | Decimal():
            return {"number": _digits(Decimal(str(value) if isinstance(value, float) else value))}
        case Mapping():
            return {str(name): meaning(part) for name, part in value.items()}
        case list() | tuple():
            return [meaning(part) for part in value]
        case set() | frozenset():
            return sorted(map(meaning, value), key=canonical)
        case BaseModel():
            made = [name for name, f in type(value).model_fields.items() if f.default_factory]
            return without_stamps(value, set(made) - value.model_fields_set)
        case datetime() if value.tzinfo:
            return (value - datetime.fromtimestamp(0, UTC)).total_seconds()
    if is_dataclass(value):
        return meaning({f.name: getattr(value, f.name) for f in fields(value)})
    if reveal := getattr(value, "get_secret_value", None):  # Or all secrets would be alike.
        return meaning(reveal())
    return str(value)


def without_stamps(values: Iterable[tuple[str, Any]], made_up: Collection[str]) -> dict[str, Any]:
    """An id or a time that a default factory made up is no part of what was asked."""
    return {
        name: meaning(value)
        for name, value in values
        if name not in made_up or isinstance(value, _CONTAINERS)
    }


def _digits(number: Decimal) -> str:
    """Exact, where `normalize` would round to the context's precision."""
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return str(number)
    significant = "".join(map(str, digits)).rstrip("0")
    power = exponent + len(digits) - len(significant)
    return f"{'-' * sign}{significant}e{power}" if significant else "0"
