"""Typed answers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaError, to_json

from fourfold.errors import ConfigurationError
from fourfold.support.lenient_json import mended, read_json
from fourfold.support.values import Json, canonical, explain, json_in, json_spans, unfenced
from fourfold.tools.schema import Untitled
from fourfold.tools.spellings import Shape

MAX_VALUES = 100
_SEVERAL = "it holds several JSON values, and exactly one is wanted"
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_STARTS_A_LINE = re.compile(r"(?:^|\n|```|```json)[ \t]*\Z")
_ends_a_line = re.compile(r"[ \t\r]*+(?:\n|```|\Z)").match
_is_mark = re.compile(r"\[ ?\d{0,3}\]|\{\}").fullmatch


class OutputType:
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema = self._adapter.json_schema(schema_generator=Untitled)
        except (PydanticUserError, SchemaError, KeyError) as error:  # A dict passes for a schema.
            raise ConfigurationError(
                f"output_type {kind!r} has no JSON form. Give a type, such as a pydantic model, "
                f"a dataclass or list[str], whose fields are such types too. "
                f"({str(error).partition('. ')[0]})"
            ) from error
        self._shape = Shape.of(self.schema)
        self.instruction = (
            "Give your final answer as JSON alone, matching this schema: " + canonical(self.schema)
        )

    def parse(self, text: str) -> Any:
        """Read the one answer in a text that may have fences or prose, or raise `ValueError`."""
        bare = unfenced(text)
        try:
            return self._from_json(bare)
        except ValueError as error:
            problem = str(error)
        values = list(islice(_candidates(text), MAX_VALUES + 1))
        try:
            return self._one_of(values, problem)
        except ValueError:
            # A bad object must not pass as the string of a union.
            if not (values and self._shape.types & {"object", "array"}):
                with suppress(ValidationError):
                    return self._adapter.validate_json(to_json(bare))  # A word, without quotes.
            raise

    def restore(self, text: str) -> Any:
        """An answer that was accepted once, perhaps when the last of several values counted."""
        try:
            return self.parse(text)
        except ValueError:
            last = [to_json(value).decode() for value in list(json_in(text))[-1:]]
            for candidate in unfenced(text), *last:
                with suppress(ValidationError):
                    return self._adapter.validate_json(candidate)
            raise

    def _one_of(self, values: list[tuple[str, Any]], problem: str) -> Any:
        if len(values) > MAX_VALUES:
            raise ValueError(_SEVERAL)
        answers: list[Any] = []
        keys: set[Any] = set()
        for json, value in values:
            own_keys = set(value) if isinstance(value, dict) else {list}
            try:
                answers.append(self._from_json(json))
                keys |= own_keys
            except ValueError as error:
                problem = str(error)
                if keys & own_keys:  # It may be a correction of the one that fits.
                    raise ValueError(f"{_SEVERAL} ({problem})") from None
        if not answers:
            raise ValueError(problem)
        if any(answer != answers[0] for answer in answers):
            raise ValueError(_SEVERAL)
        return answers[0]

    def _from_json(self, json: str) -> Any:
        try:
            value = read_json(json, allow_inf_nan=True)
        except ValueError as error:
            raise ValueError(f"Invalid JSON: {error}") from None
        try:
            return self._checked(mended(json), value)
        except ValueError:
            if (read := self._shape.plain(self._unwrapped(value), scalars=False)) is value:
                raise
        return self._checked(to_json(read), read)

    def _unwrapped(self, value: Any) -> Any:
        """Models put an answer under the name of its type."""
        if isinstance(value, dict) and len(value) == 1:
            [(key, inner)] = value.items()
            is_name = key.lower() == self.schema.get("title", "").lower()
            if is_name and key not in self.schema.get("properties", ()):
                return inner
        return value

    def _checked(self, json: str | bytes, value: Any) -> Any:
        try:
            answer = self._adapter.validate_json(json)
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        # Pydantic passes over unknown keys, so a type that requires little fits nearly anything.
        doubts: list[Json] = []
        meant = _as_meant(value, self._shape, doubts)
        if doubts:
            try:
                self._adapter.validate_json(to_json(meant), extra="forbid")
            except ValidationError as error:
                if any(problem["type"] in _UNKNOWN_KEY for problem in error.errors()):
                    raise ValueError(explain(error)) from None
        return answer


def _candidates(text: str) -> Iterator[tuple[str, Any]]:
    """Each JSON value, except for a footnote's mark or a checkbox in a sentence."""
    for start, end, value in json_spans(text):
        starts_a_line = _STARTS_A_LINE.search(text, max(start - 16, 0), start)
        if (starts_a_line and _ends_a_line(text, end)) or not _is_mark(text, start, end):
            yield text[start:end], value


def _as_meant(value: Any, shape: Shape, doubts: list[Json]) -> Any:
    """Each object with only the keys of the type that it is most like. One that has no known key,
    or that a less similar type could take, is added to `doubts`."""
    if isinstance(value, list):
        return [_as_meant(item, shape.item(index), doubts) for index, item in enumerate(value)]
    if not (value and isinstance(value, dict) and shape.objects):
        return value
    known = [_known_keys(value, option) for option in shape.objects]
    most = max(map(len, known))
    if not most or any(
        len(keys) < most and value.keys() >= set(option.get("required", ()))
        for keys, option in zip(known, shape.objects, strict=True)
    ):
        doubts.append(value)
    kept = {key for keys in known if len(keys) == most for key in keys}
    if not kept and not any(option.get("additionalProperties") for option in shape.objects):
        return value
    return {key: _as_meant(value[key], shape.field(key), doubts) for key in value if key in kept}


def _known_keys(value: Json, option: Json) -> Collection[str]:
    if "properties" not in option:
        return value.keys()
    keys: set[str] = value.keys() & option["properties"]
    return keys
