"""Typed answers."""

from __future__ import annotations

from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from fourfold.errors import ConfigurationError
from fourfold.support.values import canonical, explain, json_in, unfenced
from fourfold.tools.schema import Untitled


class OutputType:
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema = self._adapter.json_schema(schema_generator=Untitled)
        except PydanticUserError as error:
            raise ConfigurationError(f"output_type {kind!r} has no JSON form: {error}") from error
        self.instruction = (
            "Give your final answer as JSON alone, matching this schema: " + canonical(self.schema)
        )

    def parse(self, text: str) -> Any:
        """Read the answer, which may be fenced or follow some prose, or raise `ValueError`."""
        bare = unfenced(text)
        problem = None
        # Of several JSON values only the last counts: an earlier one is a draft or an example.
        candidates = [bare, *[to_json(value).decode() for value in list(json_in(text))[-1:]]]
        for candidate in candidates:
            try:
                return self._adapter.validate_json(candidate)
            except ValidationError as error:
                if problem is None or error.errors()[0]["type"] != "json_invalid":
                    problem = explain(error)
        try:
            return self._adapter.validate_json(to_json(bare))  # A word, without its quotes.
        except ValidationError:
            raise ValueError(problem) from None
