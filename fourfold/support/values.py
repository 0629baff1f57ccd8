"""Immutable values, and the JSON and digests that identify them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

Json = dict[str, Any]
MAX_NESTING = 50
"""Of JSON from outside. The journal could store, but not read back, what is far deeper."""

_set = object.__setattr__
_decode_at = json.JSONDecoder(strict=False).raw_decode
_MAX_FALSE_STARTS = 1000
# Control characters but tab and newline, those that reorder what is displayed, and surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_OPENING = re.compile(r"[\[{]")
_JSON_START = re.compile(r"""[\[{]\s*(["'\[{/]|\w+\s*:)""")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)


class Frozen(BaseModel):
    # Deferred, so that importing fourfold does not pay for validators that a program never uses.
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")

    def but(self, **changes: Any) -> Self:
        """`model_copy(update=)` at a third of the cost, since every event is copied to stamp it."""
        copy = object.__new__(type(self))
        _set(copy, "__dict__", self.__dict__ | changes)
        _set(copy, "__pydantic_fields_set__", self.__pydantic_fields_set__)
        _set(copy, "__pydantic_extra__", self.__pydantic_extra__)
        _set(copy, "__pydantic_private__", self.__pydantic_private__)
        return copy


def digest(*parts: str | bytes) -> str:
    """A short, stable fingerprint."""
    joined = b"\0".join([p if isinstance(p, bytes) else p.encode(errors="replace") for p in parts])
    return hashlib.sha256(joined).hexdigest()[:20]


def canonical(value: object) -> str:
    """JSON that is the same for equal values, whatever their key order."""
    return _canonical(value)


def _jsonable(value: object) -> Any:
    # A set's order differs from process to process.
    if isinstance(value, set | frozenset):
        return sorted(value, key=canonical)
    return to_jsonable_python(value, bytes_mode="base64")


_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_jsonable).encode


def encodable(text: str) -> str:
    """Text without lone surrogates, which file names can carry and JSON cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def plain(text: str) -> str:
    """Text that a terminal or a page shows and does not obey."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def unfenced(text: str) -> str:
    return text.strip().removeprefix("```json").strip("`\n ")


def json_in(text: str) -> Iterator[Any]:
    return (value for _, _, value in json_spans(text))


def json_spans(text: str) -> Iterator[tuple[int, int, Any]]:
    """The start, end and value of each outermost JSON object or array in a text that may have
    fences or prose around it.

    A broken one is skipped whole, so that none of its fragments is taken for the answer.
    """
    position = false_starts = 0
    while false_starts < _MAX_FALSE_STARTS and (found := _OPENING.search(text, position)):
        try:
            value, position = _decode_at(text, found.start())
        except (RecursionError, ValueError) as error:
            false_starts += 1
            is_json = _JSON_START.match(text, found.start())
            if isinstance(error, json.JSONDecodeError) and not is_json:
                position = error.pos  # Prose, such as [1, or so]. What was read is not read again.
            else:
                position = _after_closing(text, found.start())
        else:
            yield found.start(), position, value


def _after_closing(text: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if not depth:
            return token.end()
    return len(text)


def nesting(value: object) -> int:
    """How many levels of lists and dicts there are."""
    levels, layer = 0, [value]
    while layer := [part for part in layer if isinstance(part, dict | list)]:
        levels += 1
        layer = [x for part in layer for x in (part.values() if isinstance(part, dict) else part)]
    return levels


def explain(error: ValidationError) -> str:
    """A validation error in one line that a model can act on."""
    problems = error.errors(include_url=False)[:10]
    return "; ".join(
        f"{'.'.join(map(str, p['loc']))}: {p['msg']}" if p["loc"] else p["msg"] for p in problems
    )
