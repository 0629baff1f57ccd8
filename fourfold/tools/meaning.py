"""What a call's validated arguments amount to, however they were spelled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

from pydantic import BaseModel

from fourfold.support.values import Json, canonical

_CONTAINERS = (Mapping, list, tuple, set, frozenset, BaseModel)


def meaning(value: Any, *, is_bare: bool = False) -> Any:
    """A JSON value that is equal for equal arguments. A bare one lacks what default factories
    made up, such as today's date."""
    of = partial(meaning, is_bare=is_bare)
    match value:
        case Enum():
            return of(value.value)
        case None | bool() | str():
            return value
        case int() | float() | Decimal():
            return {"number": _digits(Decimal(str(value) if isinstance(value, float) else value))}
        case Mapping():
            return {str(name): of(part) for name, part in value.items()}
        case list() | tuple() | Iterator():
            return [of(part) for part in value]
        case set() | frozenset():
            return sorted(map(of, value), key=canonical)
        case BaseModel():
            made = {name for name, f in type(value).model_fields.items() if f.default_factory}
            return of(without(dict(value), made - value.model_fields_set if is_bare else ()))
        case datetime() if value.tzinfo:
            return (value - datetime.fromtimestamp(0, UTC)).total_seconds()
    if is_dataclass(value):
        return of({f.name: getattr(value, f.name) for f in fields(value)})
    if reveal := getattr(value, "get_secret_value", None):  # Or all secrets would be alike.
        return of(reveal())
    return str(value)


def without(values: Json, made_up: Collection[str]) -> Json:
    """A container stays, so that an empty list is the same whether it is given or left out."""
    return {n: v for n, v in values.items() if n not in made_up or isinstance(v, _CONTAINERS)}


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
