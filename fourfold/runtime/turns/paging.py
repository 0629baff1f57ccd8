"""Results that are too long to show: the journal has them whole, and the model can page."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

from pydantic import Field

from fourfold.history import Media, ToolResult
from fourfold.messages import Cleared, Event, Observation
from fourfold.runtime.context import Context
from fourfold.tools import ToolError, tool

_TURN_SHARE = 4
_ROOM_FOR_MARK = 200
_PLACE = re.compile(r"([1-9][0-9]{0,8})(?:\.([0-9]{1,9}))?")


def shown(observations: Sequence[Observation], limit: int | None) -> list[str]:
    """What a model sees of results that arrive together. Short ones leave room to long ones."""
    if limit is None or sum([len(seen.text) for seen in observations]) <= limit:
        return [seen.content for seen in observations]
    room, share = limit * _TURN_SHARE, limit
    lengths = sorted(len(seen.text) for seen in observations)
    for index, length in enumerate(lengths):
        share = min(limit, room // (len(lengths) - index))
        if length > share:
            break
        room -= length
    return [
        # A page was cut to the limit already, although a small limit leaves its mark no room.
        seen.content if share == limit and _is_page(seen) else _cut(seen, share)
        for seen in observations
    ]


def _is_page(seen: Observation) -> bool:
    return seen.call.name == read_result.name and seen.call.arguments.keys() >= {"handle"}


def _cut(seen: Observation, limit: int) -> str:
    if len(seen.text) <= limit:
        return seen.content
    # A worker's answer has no entry, and is no tool's result.
    more = partial(how_to_read, seen.meta.run_id, str(seen.seq)) if seen.seq else None
    return "\n\n".join((_page(seen.text, 0, limit, more), *seen.notes))


def how_to_read(run_id: str, place: str, offset: int) -> str:
    handle = json.dumps(f"{run_id}:{place}", ensure_ascii=False)
    return f"read_result(handle={handle}, offset={offset})"


def _page(text: str, offset: int, limit: int, more: Callable[[int], str] | None) -> str:
    end = offset + max(limit - _ROOM_FOR_MARK, limit // 2, 1)
    if end >= len(text):
        return text[offset:]
    advice = f" For more, call {more(end)}." if more else ""
    return f"{text[offset:end]}\n[Truncated at character {end} of {len(text)}.{advice}]"


@tool(effect="read")
async def read_result(
    ctx: Context, handle: str, offset: Annotated[int, Field(ge=0)] = 0
) -> str | list[str | Media]:
    """Read on in a result that was truncated."""
    run_id, _, place = handle.rpartition(":")
    if (result := await _stored(ctx, run_id, place)) is None:
        raise ToolError("No result has this handle. Copy it from the note at the truncation.")
    if offset and offset >= len(result.text):
        raise ToolError(f"The result has only {len(result.text)} characters.")
    limit = ctx.limits.result_chars or len(result.text)
    page = _page(result.text, offset, limit, partial(how_to_read, run_id, place))
    return [page, *result.media] if result.media and not offset else page


async def _stored(ctx: Context, run_id: str, place: str) -> Observation | ToolResult | None:
    journal, found = ctx.run.journal, _PLACE.fullmatch(place)
    key = journal.key._replace(run_id=run_id)
    if found and run_id != ctx.run_id:
        record = await journal.store.get(key) if ctx.conversation and run_id.isprintable() else None
        found = found if record and record.conversation == ctx.conversation else None
    if not found or not (entries := await journal.store.read(key, int(found[1]) - 1, 1)):
        return None
    entry = Event.from_json(entries[0])
    if isinstance(entry, Cleared) and found[2] and int(found[2]) < len(entry.earlier):
        return entry.earlier[int(found[2])]
    return entry if isinstance(entry, Observation) else None
