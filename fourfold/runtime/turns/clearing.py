"""Keeping a history near its working size, by taking the old results of reads out of it.

It is done in large batches, because each one loses the cache.
"""

from __future__ import annotations

from collections.abc import Iterator

from fourfold.history import (
    BYTES_PER_TOKEN,
    AssistantMessage,
    History,
    ToolCall,
    ToolResult,
    ToolResults,
)
from fourfold.messages import Cleared
from fourfold.models.base import Clearing, Model
from fourfold.runtime.boundary.ask import interject
from fourfold.runtime.context import Context
from fourfold.runtime.turns.paging import how_to_read, read_result
from fourfold.runtime.turns.tool_search import as_meant, search_for_tools
from fourfold.tools import Tool

_NOTE = 200
"""About the size of what takes the place of a result."""
_KEPT = 3
_BATCH = 1 / 4
_SLACK = 5 / 4
_FULL = 0.85
_MOST_BYTES = 16 * 2**20
"""A provider that clears is still sent everything, and refuses a request of 32 MB."""


def is_worth_clearing(result: ToolResult) -> bool:
    return len(result.text) > 2 * _NOTE or bool(result.media)


def is_window_full(history: History, model: Model) -> bool:
    if not (window := model.context_window):
        return False
    return history.tokens + min(model.max_tokens or 0, window // 4) >= window * _FULL


def is_overgrown(ctx: Context, history: History) -> bool:
    """Well past the working size, without counting the latest results, which must stay."""
    if not (limit := ctx.limits.context_tokens) or history.tokens < limit * _SLACK:
        return False
    latest = next((m for m in history.messages[-2:] if isinstance(m, ToolResults)), None)
    return history.tokens - (History([latest]).tokens if latest else 0) >= limit * _SLACK


def for_the_provider(ctx: Context, history: History) -> Clearing | None:
    """What a provider that can clear is asked to do. A short history needs no such request."""
    if not (limit := ctx.limits.context_tokens) or history.size < 2 * limit:
        return None
    spared = [name for name, tool in ctx.tools.shown.items() if not _may_be_cleared(tool)]
    return Clearing(limit, int(limit * _BATCH), max(_KEPT, _latest(history)), tuple(spared))


async def clear(ctx: Context, history: History, model: Model, *, must: bool = False) -> bool:
    """Clear the history if it is too long and that helps, and say whether it was."""
    if model.clears_results:
        is_long = is_overgrown(ctx, history) or history.size > _MOST_BYTES
    else:
        is_long = history.tokens > (ctx.limits.context_tokens or history.tokens)
    is_long = must or is_long or is_window_full(history, model)
    if not (is_long or ctx.run.recorded):
        return False

    async def now() -> Cleared | None:
        old = list(_old_reads(ctx, history)) if is_long else []
        gain = History([ToolResults(results=tuple(old))]).tokens
        gain -= len(old) * _NOTE // BYTES_PER_TOKEN
        if not old or gain < _BATCH * min(history.tokens, ctx.limits.context_tokens or 10**9):
            return None
        known = history.sources
        return Cleared(
            entries={r.call_id: known[r.call_id] for r in old if r.call_id in known},
            earlier=tuple([result for result in old if result.call_id not in known]),
        )

    if cleared := await interject(ctx, "clear", Cleared, now):
        ctx.run.crowded |= bool(cleared.earlier)
        _take_out(ctx, history, cleared)
    return bool(cleared)


async def take_count(ctx: Context, history: History, tokens: int) -> None:
    """A count that has fallen means that the provider has cleared, which the guard must know."""

    async def now() -> Cleared:
        return Cleared()

    if tokens < history.last_count * (1 - _BATCH / 2):
        await interject(ctx, "cleared", Cleared, now)
    history.counted(tokens)


def _may_be_cleared(tool: Tool | None) -> bool:
    """A person's or an agent's answer cannot be had again just by asking."""
    if tool is None or tool is search_for_tools:
        return False
    return tool.effect == "read" and not (tool.external or tool.delegates)


def _latest(history: History) -> int:
    """How many results the last reply with calls has."""
    found = (len(m.results) for m in reversed(history.messages) if isinstance(m, ToolResults))
    return next(found, 0)


def _old_reads(ctx: Context, history: History) -> Iterator[ToolResult]:
    calls: dict[str, ToolCall] = {}
    results: list[ToolResult] = []
    for message in history:
        if isinstance(message, AssistantMessage):
            calls.update({call.id: call for call in message.calls})
        elif isinstance(message, ToolResults):
            results += message.results
    for result in results[: -max(_KEPT, _latest(history))]:
        call = calls.get(result.call_id) if is_worth_clearing(result) else None
        if call and _may_be_cleared(ctx.tools.get(as_meant(ctx, call).name)):
            yield result


def _take_out(ctx: Context, history: History, cleared: Cleared) -> None:
    places = {call_id: str(seq) for call_id, seq in cleared.entries.items()}
    places |= {r.call_id: f"{cleared.seq}.{at}" for at, r in enumerate(cleared.earlier)}
    can_read = ctx.tools.get(read_result.name) is read_result

    def note(result: ToolResult) -> ToolResult:
        if (place := places.get(result.call_id)) is None:
            return result
        how = how_to_read(ctx.run_id, place, 0) if can_read else "the tool again"
        return result.but(text=f"[Cleared to save room. If you need it, call {how}.]", media=())

    history.revise(
        m.but(results=tuple(map(note, m.results))) if isinstance(m, ToolResults) else m
        for m in history.messages
    )
