"""What a search body would read besides the index that it is sent to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fourfold.support.values import shorten
from fourfold.tools.tool import ToolError

# Among those left out, `pit` picks its own indices, and `search_pipeline` and `ext` can write.
_SECTIONS = {
    *("query", "post_filter", "aggs", "aggregations", "suggest", "rescore", "collapse"),
    *("size", "from", "sort", "search_after", "min_score", "terminate_after", "timeout"),
    *("_source", "fields", "docvalue_fields", "stored_fields", "script_fields", "highlight"),
    *("track_total_hits", "track_scores", "explain", "version", "seq_no_primary_term"),
}
# Clauses that make a query on the server, unseen, and the key that tells each from a field's name.
_OPAQUE = {"wrapper": "query", "collate": "query", "agentic": "query_text"}


def indices_looked_up(body: dict[str, Any]) -> list[Any]:
    """The indices that a body's clauses name. Raises `ToolError` if that cannot be told."""
    if unknown := body.keys() - _SECTIONS:
        raise ToolError(
            f"A search body cannot have {shorten(repr(sorted(unknown)), 200)}. Put clauses under "
            f"'query'. It can have: {', '.join(sorted(_SECTIONS))}."
        )
    return list(_lookups("", body))


def _lookups(key: str, value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _lookups(key, item)
    elif isinstance(value, dict):
        if key in _OPAQUE and _OPAQUE[key] in value:
            raise ToolError(f"'{key}' is not allowed. Write the query out as plain JSON.")
        if key == "indexed_shape":
            yield value.get("index", "shapes")
        elif "index" in value and value.keys() & {"id", "path"}:  # terms and percolate
            yield value["index"]
        if key in ("like", "unlike") and "_index" in value:  # more_like_this
            yield value["_index"]
        for inner_key, inner in value.items():
            yield from _lookups(inner_key, inner)
