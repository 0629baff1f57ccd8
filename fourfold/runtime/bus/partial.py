"""Reading a typed answer while it arrives."""

from __future__ import annotations

import re
from typing import Any

from pydantic_core import from_json

from fourfold.models.strict_schema import wrapper_key
from fourfold.support.values import Json

_OPENING = re.compile(r"\s*(```\w*\s*)?(?=[\[{\"\d-])|[^\[{]*(?=[\[{])")
_GROWTH = 32
NOTHING: Any = object()


class PartialReader:
    """It reads again only once the text has grown by a share, so all reading is linear."""

    def __init__(self, schema: Json) -> None:
        self._wrapper = wrapper_key(schema) if schema.get("type") != "object" else None
        self.restart()

    def restart(self) -> None:
        self._length = self._read = 0
        self._last = NOTHING

    def grown(self, pieces: list[str]) -> Any:
        """After one more piece: the value so far, or `NOTHING` if there is no news."""
        self._length += len(pieces[-1])
        return self.value(pieces) if self._length - self._read > self._read // _GROWTH else NOTHING

    def value(self, pieces: list[str]) -> Any:
        self._read, text = self._length, "".join(pieces)
        if not (opening := _OPENING.match(text)):
            return NOTHING
        try:
            value = from_json(text[opening.end() :].rstrip("`\n"), allow_partial="trailing-strings")
        except ValueError:
            return NOTHING
        if self._wrapper and isinstance(value, dict) and value.keys() <= {self._wrapper}:
            value = value.get(self._wrapper, NOTHING)
        if value is NOTHING or value == self._last:
            return NOTHING
        self._last = value
        return value
