"""Results that are too long to show: the journal has them whole, and the model can page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from fourfold.messages import Event, Observation
from fourfold.runtime.context import Context
from fourfold.tools import ToolError, tool

_TURN_SHARE = 4
_ROOM_FOR_MARK = 200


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
    page = _page(seen, 0, limit)
    return "\n\n".join((page, *seen.notes))


def _page(seen: Observation, offset: int, limit: int) -> str:
    end = offset + max(limit - _ROOM_FOR_MARK, limit // 2, 1)
    if end >= len(seen.text):
        return seen.text[offset:]
    if not seen.seq:  # A worker's answer, which is no tool's result.
        return f"{seen.text[offset:end]}\n[Truncated at character {end} of {len(seen.text)}.]"
    handle = json.dumps(f"{seen.meta.run_id}:{seen.seq}", ensure_ascii=False)
    return (
        f"{seen.text[offset:end]}\n[Truncated at character {end} of {len(seen.text)}. For more, "
        f"call read_result(handle={handle}, offset={end}).]"
    )


@tool(effect="read")
async def read_result(ctx: Context, handle: str, offset: Annotated[int, Field(ge=0)] = 0) -> str:
    """Read on in a result that was truncated."""
    journal = ctx.run.journal
    run_id, _, seq = handle.rpartition(":")
    key = journal.key._replace(run_id=run_id)
    if run_id != ctx.run_id:
        record = await journal.store.get(key) if ctx.conversation and run_id.isprintable() else None
        if record is None or record.conversation != ctx.conversation:
            seq = ""
    numbered = seq.isdecimal() and len(seq) < 10 and int(seq) > 0
    entries = await journal.store.read(key, int(seq) - 1, 1) if numbered else []
    if not entries or not isinstance(seen := Event.from_json(entries[0]), Observation):
        raise ToolError("No result has this handle. Copy it from the note at the truncation.")
    if offset >= len(seen.text):
        raise ToolError(f"The result has only {len(seen.text)} characters.")
    return _page(seen, offset, ctx.limits.result_chars or len(seen.text))
