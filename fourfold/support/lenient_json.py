"""JSON as models write it: slips that leave one reading are mended, and the rest are errors."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic_core import from_json

from fourfold.support.values import Json, canonical, shorten

_STRING_OR_LAST_COMMA = re.compile(r'"(?:[^"\\]|\\.)*+"?|,(?=\s*+[\]}])', re.DOTALL)
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)}


def read_json(text: str, *, allow_inf_nan: bool = False) -> Any:
    """The value, or `ValueError`. Its message starts with "EOF" if the text was cut."""
    try:
        value = from_json(text, allow_inf_nan=allow_inf_nan)
    except ValueError:
        value = from_json(text := mended(text), allow_inf_nan=allow_inf_nan)
    if text.count(":") > (len(value) if isinstance(value, dict) else 0):  # A key may be repeated.
        _check_keys(text)
    return value


def mended(text: str) -> str:
    """With raw line breaks in strings escaped, and without a comma before a closing bracket."""
    return _STRING_OR_LAST_COMMA.sub(lambda found: found[0].translate(_ESCAPES).lstrip(","), text)


def _one_value_each(pairs: list[tuple[str, Any]]) -> Json:
    fields: Json = {}
    for key, value in pairs:
        if key in fields and canonical(fields[key]) != canonical(value):
            raise ValueError(f"{shorten(key, 64)!r} has two different values")
        fields[key] = value
    return fields


_check_keys = json.JSONDecoder(object_pairs_hook=_one_value_each).decode
