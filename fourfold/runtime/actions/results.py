"""What a tool returned or raised, as the text that a model is shown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from fourfold.history import Media, ToolCall
from fourfold.messages import Observation
from fourfold.support.values import Json, encodable
from fourfold.tools import ToolError

MAX_RESULT_CHARS = 32_000_000
MAX_ITEMS = 100_000
"""Of a result that is an iterator, which may never end."""


def wording(error: BaseException) -> str:
    kind, text = type(error).__name__, _safely(str, error)
    return text if isinstance(error, ToolError) and text else f"{kind}: {text}".removesuffix(": ")


def drained(value: Any) -> Any:
    if not isinstance(value, Iterator):
        return value
    items = list(islice(value, MAX_ITEMS + 1))
    return [*items[:-1], "[More items were not read.]"] if len(items) > MAX_ITEMS else items


def observed(call: ToolCall, value: Any) -> Observation:
    """The call has run, so nothing about its result may turn it into a failure."""
    media: list[Media] = []
    parts = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, dict) and any(isinstance(part, Media) for part in value.values()):
        media = [part for part in value.values() if isinstance(part, Media)]
        value = {k: "[attached]" if isinstance(v, Media) else v for k, v in value.items()}
    elif Media in map(type, parts):
        media = [part for part in parts if isinstance(part, Media)]
        value = "\n".join(_text(part)[0] for part in parts if not isinstance(part, Media))
    text, is_json = _text(value)
    if len(text) > MAX_RESULT_CHARS:
        lost = len(text) - MAX_RESULT_CHARS
        text, is_json = f"{text[:MAX_RESULT_CHARS]}\n[{lost} more characters were not kept.]", False
    return Observation(call=call, text=text, is_json=is_json, media=tuple(media))


def _text(value: Any) -> tuple[str, bool]:
    if isinstance(value, str):
        return encodable(value), False
    with suppress(Exception):
        return to_json(value, fallback=_plain).decode(), True
    with suppress(Exception):
        if isinstance(parts := _part_by_part(value), list | dict):
            return to_json(parts).decode(), True
    return encodable(_safely(repr, value)), False


def _safely(render: Callable[[Any], str], value: Any) -> str:
    try:
        return render(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def _plain(value: Any) -> Any:
    """Database rows have keys without being mappings, and arrays have `tolist`."""
    if (table := _table(value)) is not None:
        return table
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "keys"):
        return dict(value)
    for method in "tolist", "to_list", "to_pylist":
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)


def _table(value: Any) -> Json | None:
    """A table of pandas, Polars or Arrow, whose own text would leave most rows out."""
    kind = type(value)  # A data frame has an attribute for each of its columns.
    if hasattr(kind, "isna") and hasattr(kind, "reset_index"):
        if value.ndim == 1 and value.index.is_unique and value.index.nlevels == 1:
            return dict(zip(value.index, _cells(value), strict=True))
        frame = value.to_frame() if value.ndim == 1 else value
        if any(frame.index.names) or list(frame.index) != list(range(len(frame))):
            frame = frame.reset_index(allow_duplicates=True)
        columns, rows = frame.columns, _cells(frame)
    elif hasattr(kind, "iter_rows") and hasattr(kind, "to_dicts"):
        columns, rows = value.columns, list(value.iter_rows())
    elif hasattr(kind, "column_names") and hasattr(kind, "to_pylist"):
        columns = value.column_names
        rows = list(zip(*[column.to_pylist() for column in value.columns], strict=True))
    else:
        return None
    return {"columns": list(columns), "rows": rows}


def _cells(table: Any) -> Any:
    """As lists, with None for each of pandas' ways to say that a value is missing."""
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


def _part_by_part(value: Any) -> Any:
    """One cell that has no JSON form must not cost the rest theirs."""
    if isinstance(value, Mapping):
        return {encodable(str(key)): _part_by_part(part) for key, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_part_by_part(part) for part in value]
    with suppress(Exception):
        return from_json(to_json(value, fallback=_plain))
    try:
        plain = _plain(value)
    except Exception:
        plain = _safely(repr, value)
    return encodable(plain) if isinstance(plain, str) else _part_by_part(plain)
