"""Searches that were stored in format 1. They asked in another order, and cannot be replayed."""

from __future__ import annotations

from contextlib import suppress
from itertools import takewhile

from fourfold.messages import Act, Event, Halted, SearchTree, Thought
from fourfold.messages.base import ancestors, is_within
from fourfold.runtime.boundary.ask import ask
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.support.values import shorten


async def close_stored_search(ctx: Context, today: Context) -> str | None:
    """Step over such a search, if one began where today's does. One that had ended keeps its
    outcome. Otherwise this gives None, and the search begins again."""
    run, search = ctx.run, today.path
    if run.mode == "replay" or not (run.recorded and (entries := _entries(ctx, search))):
        return None
    for _ in range(_number(ctx, search), max(_number(ctx, e.meta.path) for e in entries)):
        ctx.skip()
    paths = {entry.meta.path for entry in entries}
    calls = paths & run.state.unanswered.keys()
    for path in paths:
        if calls.isdisjoint(ancestors(path)):  # What is inside a call is still replayed.
            run.recorded.pop(path, None)
    for path in sorted(path for path in calls if calls.isdisjoint(ancestors(path))):
        await _finish_call(ctx, path)
    return _outcome(tree, entries) if isinstance(tree := entries[-1], SearchTree) else None


def _entries(ctx: Context, search: str) -> list[Event]:
    first, entries = _number(ctx, search), []
    for entry in takewhile(lambda entry: not is_within(entry.meta.path, search), ctx.events):
        if _number(ctx, entry.meta.path) >= first:
            entries.append(entry)
            if isinstance(entry, SearchTree) and _below(ctx, entry.meta.path).isdecimal():
                break
    return entries


async def _finish_call(ctx: Context, path: str) -> None:
    """In its own place, where a check or a person settles it before the world is put back."""
    start, at = ctx.run.state.unanswered[path], ctx.named(_below(ctx, path))
    at.attempt_id, at.labels, at.rehearsal = start.meta.attempt, start.meta.section, True
    with suppress(Stop):  # The new search meets the same limit, and puts the world back.
        await ask(at, Act(call=start.asked or start.call))


def _outcome(tree: SearchTree, entries: list[Event]) -> str | None:
    leaf = tree.nodes[tree.chosen[-1]]
    replies = {e.text for e in entries if isinstance(e, Thought) and not e.calls}
    answers = [text for text in replies if shorten(text, 500) == leaf.action]
    if leaf.passed:  # The tree has only its beginning, which another answer may share.
        return answers[0] if len(answers) == 1 else None
    output = min(answers, default="")
    for halt in (entry for entry in entries if isinstance(entry, Halted)):
        stop = Stop(halt.reason, halt.detail, output=output, status=halt.status, scope=halt.scope)
        if stop.final:
            raise stop
    raise Stop("verification", "No answer passed verification.", output=output, status="failed")


def _below(ctx: Context, path: str) -> str:
    return path[len(ctx.path) :].lstrip(".") if is_within(path, ctx.path) else ""


def _number(ctx: Context, path: str) -> int:
    """Of the request or branch of this context that a path is in, or -1."""
    head = _below(ctx, path).partition(".")[0]
    return int(head) if head.isdecimal() else -1
