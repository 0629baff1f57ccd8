"""A digest of an agent's settings that is the same in every process."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, get_origin
from uuid import UUID

from pydantic import BaseModel

from fourfold.agent import Agent
from fourfold.models.endpoint import Endpoint
from fourfold.support.values import digest

_PLAIN = (str, bytes, int, float, Decimal, date, time, timedelta, UUID, PurePath, Enum, type(None))
_DATA = (*_PLAIN, tuple, list, dict, set, frozenset, re.Pattern, SimpleNamespace, BaseModel)
# Where built-in models and toolsets keep arguments under other names. A test varies each one.
_KEPT_AS = ("_settings", "_target", "_endpoint", "_encode", "_opening", "models")
_NOT_SETTINGS = {"store", "telemetry", "client", "api_key", "retries", "patience", "validator"}


def fingerprint(*values: object) -> str:
    seen: dict[int, tuple[object, str]] = {}

    def of(value: object) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in seen:
            seen[id(value)] = value, "cycle"  # Holding the value keeps its id from being reused.
            parts = [of(part) for part in _parts(value)]
            ordered = sorted(parts) if isinstance(value, set | frozenset) else parts
            seen[id(value)] = value, digest(type(value).__qualname__, *ordered)
        return seen[id(value)][1]

    return of(values)


def _parts(value: Any) -> list[object]:
    """What makes a value what it is, without the state that it gathers while it is used."""
    match value:
        case Agent():
            return [item for item in value.settings.items() if item[0] not in _NOT_SETTINGS]
        case Endpoint():
            return [value.base_url]
        case Mapping():
            return list(value.items())
        case list() | tuple() | set() | frozenset():
            return list(value)
        case FunctionType():
            return _function_parts(value)
        case MethodType():
            return [value.__func__, value.__self__]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case partial():
            return [value.func, value.args, value.keywords]
        case re.Pattern():
            return [value.pattern, value.flags]
        case SimpleNamespace():
            return [vars(value)]
        case BaseModel():
            return list(value)
        case type():
            is_model = issubclass(value, BaseModel)
            return [value.__qualname__, value.model_json_schema() if is_model else None]  # type: ignore[attr-defined]
    if isinstance(wrapped := getattr(value, "__wrapped__", None), FunctionType):
        return [wrapped]  # As by `functools.cache`.
    if origin := get_origin(value):
        return [origin, value.__args__]
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.init]
    else:
        arguments = list(inspect.signature(type(value).__init__).parameters)[1:]
        names = [prefix + name for name in arguments for prefix in ("", "_")] + ["name", *_KEPT_AS]
    kept = [name for name in names if name.lstrip("_") not in _NOT_SETTINGS]
    members = [
        member.__code__ if isinstance(member, FunctionType) else (name, member)
        for base in filter(_is_users, type(value).__mro__)
        for name, member in vars(base).items()
        if isinstance(member, FunctionType) or (name[0] != "_" and isinstance(member, _PLAIN))
    ]
    return [*((name, getattr(value, name, None)) for name in kept), *members]


def _is_users(code: type | FunctionType) -> bool:
    return not (code.__module__ or "").startswith("fourfold.")


def _function_parts(function: FunctionType) -> list[object]:
    """Its code and what that refers to: data, and other functions of its module."""
    names = set(_names(function.__code__)) if _is_users(function) else set()
    referred = [
        (name, value)
        for name in sorted(names & function.__globals__.keys())
        if isinstance(value := function.__globals__[name], _DATA)
        or is_dataclass(value)
        or (inspect.isroutine(value) and getattr(value, "__module__", "") == function.__module__)
    ]
    enclosed = sorted(inspect.getclosurevars(function).nonlocals.items())
    return [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, referred]


def _names(code: CodeType) -> Iterator[str]:
    """Comprehensions and inner functions have code of their own."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
