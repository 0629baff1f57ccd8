"""The tools that best fit some words, by SQLite's BM25."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from fourfold.history import ToolSpec
from fourfold.tools.keywords import searchable, terms_of

_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|_")
_BEST = "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 3, 2, 1) LIMIT ?"


def best_matches(specs: Sequence[ToolSpec], query: str, count: int) -> list[ToolSpec]:
    """A tool that the query names comes first."""
    words = set(re.findall(r"[\w-]+", query))
    named = [spec for spec in specs if spec.name in words and not spec.name.isalpha()]
    rows = [
        (at, _plain(spec.name), _plain(spec.description), _plain(" ".join(_said(spec.parameters))))
        for at, spec in enumerate(specs)
    ]
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE tools USING fts5(name, use, inputs, tokenize=porter)")
        db.executemany("INSERT INTO tools(rowid, name, use, inputs) VALUES (?, ?, ?, ?)", rows)
        found = db.execute(_BEST, (" OR ".join(terms_of(_HUMP.sub(" ", query))), count)).fetchall()
    return [*named, *[specs[at] for (at,) in found if specs[at] not in named]][:count]


def _plain(text: str) -> str:
    return searchable(_HUMP.sub(" ", text))


def _said(schema: Any) -> Iterator[str]:
    """The names, notes and choices of the parameters."""
    if isinstance(schema, dict):
        yield str(schema.get("description", ""))
        yield from map(str, schema.get("enum", ()))
        yield from _said(schema.get("items"))
        for name, inner in schema.get("properties", {}).items():
            yield name
            yield from _said(inner)
