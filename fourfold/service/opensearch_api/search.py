"""The part of the query DSL that finds agents: match_all, term and match."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import Field

from fourfold.service.opensearch_api.wire import Closed
from fourfold.service.refusals import HttpError
from fourfold.support.values import Json

MAX_PAGE = 10_000
_TEXT_FIELDS = ("name", "description")
_UNSPACED = "\u3040-\u309f\u3400-\u9fff"
"""Hiragana and Han, of which OpenSearch takes each character for a word."""
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
Scorer = Callable[[Json], float]
"""Zero for a document that does not match."""


class Search(Closed):
    query: Json = Field(default={"match_all": {}}, examples=[{"match": {"name": "agent"}}])
    start: int = Field(default=0, alias="from", ge=0)
    size: int = Field(default=10, ge=0, le=MAX_PAGE)


def scorer(query: Json) -> Scorer:
    kind, clause = _only_entry(query, "query")
    if kind == "match_all":
        _check_options(kind, clause, ())
        return lambda _: 1.0
    if kind not in ("term", "match"):
        raise HttpError(400, f"The [{kind}] query is not supported: use match_all, term or match.")
    field, given = _only_entry(clause, kind)
    key, *others = ("value",) if kind == "term" else ("query", "operator")
    options = given if isinstance(given, dict) else {key: given}
    _check_options(kind, options, (key, *others))
    if not isinstance(options.get(key), str | int | float):
        raise HttpError(400, f"The [{kind}] query needs a string, number or boolean as [{key}].")
    if "*" in field:
        raise HttpError(400, f"A wildcard in the field [{field}] is not supported.")
    operator = str(options.get("operator", "or")).lower()
    if operator not in ("and", "or"):
        raise HttpError(400, f"The operator [{operator}] is not supported: use and or or.")
    path, text = field.removesuffix(".keyword").split("."), _text(options[key])
    wanted = _words(text) if kind == "match" else {text}

    def score(document: Json) -> float:
        values = set(_values(document, path))
        if kind == "match" and (text in values or field.endswith(".keyword")):
            return float(text in values)
        if kind == "match" or field in _TEXT_FIELDS:
            values = values.union(*map(_words, values))
        found = len(wanted & values)
        return found / len(wanted) if found and (operator == "or" or wanted <= values) else 0.0

    return score


def _only_entry(clause: object, name: str) -> tuple[str, Any]:
    if not (isinstance(clause, dict) and len(clause) == 1):
        raise HttpError(400, f"[{name}] must be an object with exactly one entry.")
    return next(iter(clause.items()))


def _check_options(kind: str, options: object, known: tuple[str, ...]) -> None:
    if not isinstance(options, dict):
        raise HttpError(400, f"[{kind}] must be an object.")
    if unknown := sorted(options.keys() - known):
        raise HttpError(400, f"The option [{unknown[0]}] of the [{kind}] query is not supported.")


def _values(value: object, path: list[str]) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _values(item, path)
    elif isinstance(value, dict):
        if path:
            yield from _values(value.get(path[0]), path[1:])
    elif value is not None and not path:
        yield _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
