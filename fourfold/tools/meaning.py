"""What a call's validated arguments amount to, however they were spelled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from fourfold.support.values import Json, canonical

_CONTAINERS = (Mapping, list, tuple, set, frozenset, BaseModel)


class _MadeUp(str):
    """The name of a value that a default factory gave, such as today's date."""

    __slots__ = ()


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
        case list() | tuple() | Iterator():
            return [meaning(part) for part in value]
        case set() | frozenset():
            return sorted(map(meaning, value), key=canonical)
        case BaseModel():
            made = [name for name, f in type(value).model_fields.items() if f.default_factory]
            return of_fields(value, set(made) - value.model_fields_set)
        case datetime() if value.tzinfo:
            return (value - datetime.fromtimestamp(0, UTC)).total_seconds()
    if is_dataclass(value):
        return meaning({f.name: getattr(value, f.name) for f in fields(value)})
    if reveal := getattr(value, "get_secret_value", None):  # Or all secrets would be alike.
        return meaning(reveal())
    return str(value)


def of_fields(values: Iterable[tuple[str, Any]], made_up: Collection[str]) -> Json:
    """No container counts as made up, so an empty list is the same if it is given or left out."""
    return {
        _MadeUp(name) if name in made_up and not isinstance(v, _CONTAINERS) else name: meaning(v)
        for name, v in values
    }


def bare(form: Any) -> Any:
    """A meaning without what default factories made up."""
    if isinstance(form, dict):
        return {name: bare(part) for name, part in form.items() if not isinstance(name, _MadeUp)}
    return list(map(bare, form)) if isinstance(form, list) else form


def steady(one: Any, other: Any, given: Any) -> Any:
    """What two meanings of the same `given` arguments share. Where they differ, validation made
    something up, such as an id, and only what was given counts."""
    if one == other:
        return one
    if all(isinstance(each, dict) for each in (one, other, given)):
        parts = {name: meaning(part) for name, part in given.items() if part is not None}
        for name, part in one.items():
            if name in parts or part == other.get(name):
                parts[name] = steady(part, other.get(name), given.get(name))
        return parts
    if all(isinstance(each, list) and len(each) == len(one) for each in (one, other, given)):
        return list(map(steady, one, other, given))
    return meaning(given)


def may_be_alike(one: Json, other: Json) -> bool:
    """For arguments that no one schema reads: whether either has all of the other's values,
    whatever their names and types."""
    ones, others = Counter(_texts(one)), Counter(_texts(other))
    return ones <= others or others <= ones


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif value is not None:
        try:
            yield _digits(Decimal(str(value)))
        except ArithmeticError:
            yield str(value)


def _digits(number: Decimal) -> str:
    """Exact, where `normalize` would round to the context's precision."""
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return str(number)
    significant = "".join(map(str, digits)).rstrip("0")
    power = exponent + len(digits) - len(significant)
    return f"{'-' * sign}{significant}e{power}" if significant else "0"
