"""A digest of an agent's settings that is the same in every process."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any, get_origin

from pydantic import BaseModel

from fourfold.agent import Agent
from fourfold.models.endpoint import Endpoint
from fourfold.values import digest

_PLAIN = (str, bytes, int, float, Decimal, date, PurePath, Enum, type(None))
# Where built-in models and toolsets keep arguments under other names. A test varies each one.
_KEPT_AS = ("_settings", "_target", "_endpoint", "_encode", "_opening", "models")
_NOT_SETTINGS = {"store", "telemetry", "client", "api_key", "retries", "validator"}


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
            return [item for item in value._settings.items() if item[0] not in _NOT_SETTINGS]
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
        case BaseModel():
            return list(value)
        case type():
            is_model = issubclass(value, BaseModel)
            return [value.__qualname__, value.model_json_schema() if is_model else None]  # type: ignore[attr-defined]
    if origin := get_origin(value):
        return [origin, value.__args__]
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.init]
    else:
        arguments = list(inspect.signature(type(value).__init__).parameters)[1:]
        names = [prefix + name for name in arguments for prefix in ("", "_")] + ["name", *_KEPT_AS]
    kept = [name for name in names if name.lstrip("_") not in _NOT_SETTINGS]
    members = vars(type(value)).values() if _is_users(type(value)) else ()
    methods = [member.__code__ for member in members if isinstance(member, FunctionType)]
    return [*((name, getattr(value, name, None)) for name in kept), *methods]


def _is_users(code: type | FunctionType) -> bool:
    return not (code.__module__ or "").startswith("fourfold.")


def _function_parts(function: FunctionType) -> list[object]:
    """Its code and what that refers to: constants, and other functions of its module."""
    scope = inspect.getclosurevars(function)
    referred = [
        (name, value)
        for name, value in sorted(scope.globals.items() if _is_users(function) else ())
        if isinstance(value, (*_PLAIN, tuple, list, dict, set, frozenset))
        or (isinstance(value, FunctionType) and value.__module__ == function.__module__)
    ]
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, defaults, sorted(scope.nonlocals.items()), referred]
