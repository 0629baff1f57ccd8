"""Reading a JSON or YAML file, and checking what it holds."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from fourfold.errors import ConfigurationError, require
from fourfold.support.values import MAX_NESTING, Frozen, explain, nesting, shorten
from fourfold.templates import strict_json, without_repeats

T = TypeVar("T")
_SUFFIXES = (".json", ".yaml", ".yml")
MAX_FILE_BYTES = 1 << 20
_MAX_VALUES = 100_000
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?", re.ASCII)
_STANDARD_TAGS = [f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")]


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it may have no line break, tab or other invisible character")
    return text


Name = Annotated[str, Field(min_length=1, max_length=128), AfterValidator(_printable)]
Count = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=0)]
Amount = Annotated[float, BeforeValidator(_not_a_switch), Field(ge=0, allow_inf_nan=False)]


class Section(Frozen):
    """An unknown key is an error, since it may be a misspelt restriction. Null means absent."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}

    @classmethod
    def parse(cls, body: Any) -> Self:
        if not isinstance(body, dict):
            raise ConfigurationError("expected an object of keys and values")
        if nesting(body) > MAX_NESTING:
            raise ConfigurationError(f"it may be nested {MAX_NESTING} deep at most")
        try:
            json.dumps(body, allow_nan=False, ensure_ascii=False).encode()
            return cls.model_validate(body)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:  # From `re` too.
            why = explain(error) if isinstance(error, ValidationError) else str(error)
            why = why.replace("Extra inputs are not permitted", "unknown or unsupported field")
            raise ConfigurationError(shorten(why.replace("Value error, ", ""), 2000)) from None


def is_document(name: str | os.PathLike[str]) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES


def read_file(path: str | os.PathLike[str], parse: Callable[[Any], T]) -> T:
    file = Path(path).expanduser()
    try:
        if not is_document(file):
            raise ValueError(f"the name must end in {', '.join(_SUFFIXES)}")
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"the file may be {MAX_FILE_BYTES >> 20} MiB at most")
        text = content.decode(json.detect_encoding(content))
        return parse(strict_json(text) if file.suffix.lower() == ".json" else _from_yaml(text))
    except RecursionError:
        raise ConfigurationError(f"{path}: it is nested too deeply") from None
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"{path}: {getattr(error, 'strerror', error)}") from None


def _from_yaml(text: str) -> Any:
    """Only the parser is PyYAML's: its constructors make False of `no`, and 1.1 of `1.10`."""
    yaml = require("yaml", extra="yaml")
    loader = type("Loader", (yaml.BaseLoader,), {"resolve": _implicit_tag})
    values, characters = _MAX_VALUES, 4 * MAX_FILE_BYTES

    def value(node: Any) -> Any:
        nonlocal values, characters
        values, characters = values - 1, characters - len(node.value)
        if values < 0 or characters < 0:
            raise ValueError("it is too large once its aliases are expanded")
        if node.tag not in ("plain", "untagged", *_STANDARD_TAGS):
            raise ValueError(
                f"line {node.start_mark.line + 1}: tags such as {node.tag} are refused"
            )
        if node.id == "scalar":
            return _plain(node.value) if node.tag == "plain" else node.value
        if node.id == "sequence":
            return [value(item) for item in node.value]
        pairs, merged = [], dict[str, Any]()
        for key, inner in node.value:
            if key.id != "scalar":
                raise ValueError(f"line {key.start_mark.line + 1}: a key must be text")
            if (key.tag, key.value) != ("plain", "<<"):
                pairs.append((key.value, value(inner)))
                continue
            for base in inner.value if inner.id == "sequence" else [inner]:
                if base.id != "mapping":
                    raise ValueError(f"line {key.start_mark.line + 1}: << takes mappings")
                merged = value(base) | merged
        return merged | without_repeats(pairs)

    try:
        root = yaml.compose(text, loader)
    except yaml.MarkedYAMLError as error:  # Its own message quotes the line, which may be secret.
        why = " ".join(filter(None, (error.context, error.problem)))
        raise ValueError(f"line {error.problem_mark.line + 1} is not valid YAML: {why}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {error}") from None
    return root and value(root)


def _implicit_tag(_: object, kind: Any, value: object, implicit: Any) -> str:
    return "plain" if kind.id == "scalar" and implicit[0] else "untagged"


def _plain(text: str) -> Any:
    """A number only if it would be written the same way again."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text) and str(number := float(text) if "." in text else int(text)) == text:
        return number
    return text
