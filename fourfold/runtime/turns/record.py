"""What has happened in a run, rendered from its journal for every role that needs to know."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fourfold import messages as m
from fourfold.history import BYTES_PER_TOKEN, Media
from fourfold.messages.base import ancestors, is_within
from fourfold.runtime.boundary.ask import remember
from fourfold.runtime.context import Context
from fourfold.runtime.turns.paging import shown
from fourfold.state.wording import describe_call
from fourfold.support.values import shorten

_OLD_RESULT_CHARS = 600
_TEXT_CHARS = 8000


class Record(NamedTuple):
    text: str
    media: tuple[Media, ...]
    upto: int
    """The number of the last entry that it covers."""


async def record(ctx: Context, after: int = 0, *, only_here: bool = False) -> Record:
    """Every call with its result, every answer, verdict and lesson, from the entries above
    `after`: the agent's, or only this branch's. It is the same on resume. Ask for it once before
    each request."""

    async def now() -> m.Noted:
        return m.Noted(value=len(ctx.events))

    upto = (await remember(ctx.ahead("record"), m.Noted, now)).value
    return render(ctx, after, upto, ctx.path if only_here else None)


def render(
    ctx: Context, after: int = 0, upto: int | None = None, scope: str | None = None
) -> Record:
    log, scope = ctx.run.journal.events, ctx.seat.path if scope is None else scope
    upto = len(log) if upto is None else upto
    events = [e for e in map(log.peek, range(after, upto)) if is_within(e.meta.path, scope)]
    events = list(_in_view(events))
    results = _results(ctx, [event for event in events if isinstance(event, m.Observation)])
    depth = ctx.seat.depth_of_labels
    lines = [
        f"[{' > '.join(event.meta.section[depth:])}] {line}" if event.meta.section[depth:] else line
        for event in events
        if (line := _line(event, results))
    ]
    media = [part for event in events if isinstance(event, m.Observation) for part in event.media]
    return Record("\n\n".join(lines), tuple(media), upto)


def _in_view(events: list[m.Event]) -> Iterator[m.Event]:
    """Of what a sub-agent did, only the changes: its answer stands for the rest."""
    calls = {event.meta.path for event in events if isinstance(event, m.ActionStarted)}
    answered = {event.meta.path for event in events if isinstance(event, m.Observation)}
    for event in events:
        if isinstance(event, m.ActionStarted | m.StepChanged) and _is_told(event, answered):
            continue
        is_change = isinstance(event, m.ActionStarted | m.Observation) and event.effect != "read"
        if is_change or calls.isdisjoint(ancestors(event.meta.path)):
            yield event


def _is_told(event: m.ActionStarted | m.StepChanged, answered: set[str]) -> bool:
    if isinstance(event, m.ActionStarted):
        return event.meta.path in answered
    step = event.meta.path.rpartition(".")[0]
    return event.status != "failed" or f"{step}.1" in answered


def _results(ctx: Context, observations: list[m.Observation]) -> dict[int, str]:
    """As the agent was shown them, the latest first, for as long as there is room."""
    tokens = min(ctx.limits.context_tokens or 10**9, (ctx.model.context_window or 10**9) // 2)
    room, texts = tokens * BYTES_PER_TOKEN, {}
    for seen in reversed(observations):
        limit = ctx.limits.result_chars
        if limit and min(limit, len(seen.text)) > room:
            limit = max(_OLD_RESULT_CHARS, room)
        texts[seen.seq] = shown([seen], limit)[0]
        room -= len(texts[seen.seq])
    return texts


def _line(event: m.Event, results: dict[int, str]) -> str:
    match event:
        case m.Observation():
            outcome = "Error" if event.is_error else "Result"
            return f"Call: {describe_call(event.call, 4000)}\n{outcome}: {results[event.seq]}"
        case m.ActionStarted():
            return (
                f"Call: {describe_call(event.asked or event.call, 4000)}\nIt has given no result."
            )
        case m.Thought() if event.text and not event.calls and event.stop == "done":
            return f"Reply: {shorten(event.text, 5 * _TEXT_CHARS)}"
        case m.Verdict() if event.meta.identity != m.Appraise.wire_name:
            said = "accepted" if event.passed else "did not accept"
            return f"The check {said} the answer. {shorten(event.reason, _TEXT_CHARS)}".strip()
        case m.Lesson():
            return f"Advice: {shorten(event.text, _TEXT_CHARS)}"
        case m.PlanAdopted() if event.steps and not event.fallback:
            steps = [f"- {step.step_id}: {shorten(step.action, 300)}" for step in event.steps]
            return "\n".join([f"Plan {event.revision + 1}:", *steps])
        case m.StepChanged():
            return f"The step failed: {event.output}"
        case m.Halted():
            return f"Stopped: {event.detail}"
    return ""
