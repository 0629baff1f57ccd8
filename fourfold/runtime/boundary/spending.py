"""Model calls and tool calls, within the limits of an agent and of all that it works for."""

from __future__ import annotations

import asyncio
import math

from fourfold.errors import ContextOverflowError
from fourfold.history import BYTES_PER_TOKEN
from fourfold.models.base import Model, ModelRequest, Reply, Usage
from fourfold.runtime.boundary.position import Position, Seat
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.bus.listeners import Silence

_LONGEST_REPLY = 4096
"""In tokens, for a model that names no limit."""


def admit_call(at: Position) -> None:
    seats = (*reversed(at.seat.callers), at.seat)
    for seat in seats:
        limit = seat.limits.tool_calls
        if limit is not None and at.run.state.spending[seat.path].tool_calls + seat.calls >= limit:
            detail = f"The limit of {limit} tool calls was reached."
            raise Stop("tool_call_limit", detail, scope=seat.path)
    for seat in seats:
        seat.calls += 1


def call_answered(at: Position) -> None:
    for seat in (at.seat, *at.seat.callers):
        seat.calls -= 1


def recorded(at: Position) -> None:
    """What the request spent is in the journal now."""
    for seat in (at.seat, *at.seat.callers):
        seat.unrecorded.pop(id(at.spent), None)


async def complete(at: Position, spent: list[Usage], model: Model, request: ModelRequest) -> Reply:
    """A request waits while those in flight could use up a limit, so that at most one passes it."""
    run, seats = at.run, (*reversed(at.seat.callers), at.seat)
    while not all([_has_room(at, seat) for seat in seats]):
        run.landing = run.landing or asyncio.Event()
        await run.landing.wait()
    tokens, cost = _at_most(at, seats, model, request)
    for seat in seats:
        seat.requests, seat.tokens = seat.requests + 1, seat.tokens + tokens
        seat.cost.append(cost)
    request.listener = Silence(run.metrics) if at.quiet else run.voice.for_a_request()
    if at.early and request.use_tools:
        request.listener = at.early.hear(request.history, request.listener)
    usage = None
    try:
        call = _traced(at, model, request) if run.tracing else model.complete(request)
        reply = await (run.metrics.model_call(model, call) if run.metrics else call)
        usage = _counted(reply, request, seats)
        return reply
    except ContextOverflowError:
        usage = Usage(requests=1)
        raise
    finally:
        if usage:
            spent.append(usage)
            if cost and usage.cost is not None:
                run.dearest[model] = max(usage.cost, run.dearest.get(model, 0))
        for seat in seats:
            seat.requests, seat.tokens = seat.requests - 1, seat.tokens - tokens
            seat.cost.remove(cost)
            if usage:
                seat.unrecorded[id(spent)] = spent
        if landing := run.landing:
            run.landing = None
            landing.set()


def _has_room(at: Position, seat: Seat) -> bool:
    """Raises `Stop` if there never will be."""
    usage = at.run.state.spending[seat.path].usage
    for spent in seat.unrecorded.values():
        usage = sum(spent, usage)
    requests = usage.requests + seat.requests - at.closing
    tokens, cost = usage.input_tokens + usage.output_tokens, usage.cost
    if reached := seat.limits.reached(requests, tokens, cost):
        raise Stop(*reached, scope=seat.path)
    if not seat.requests:
        return True
    return not seat.limits.reached(0, tokens + seat.tokens, (cost or 0) + sum(seat.cost))


def _at_most(
    at: Position, seats: tuple[Seat, ...], model: Model, request: ModelRequest
) -> tuple[int, float]:
    """The tokens and dollars that a request may come to, as far as a limit cares."""
    sent, received = request.history.tokens, model.max_tokens or _LONGEST_REPLY
    if not any([seat.limits.cost for seat in seats]):
        return sent + received, 0
    guesses = (model.cost_of(sent, received), at.run.dearest.get(model))
    return sent + received, max((g for g in guesses if g is not None), default=math.inf)


def _counted(reply: Reply, request: ModelRequest, seats: tuple[Seat, ...]) -> Usage:
    usage = reply.usage if reply.usage.requests else reply.usage.but(requests=1)
    if usage.input_tokens or not any([seat.limits.tokens for seat in seats]):
        return usage
    # The server counts nothing, and the limit must hold all the same.
    said = len(reply.message.model_dump_json()) + len(reply.reasoning)
    received = usage.output_tokens or said // BYTES_PER_TOKEN
    return usage.but(input_tokens=request.history.tokens, output_tokens=received)


async def _traced(at: Position, model: Model, request: ModelRequest) -> Reply:
    tracing, span = at.run.tracing, at.thought_span
    assert tracing
    if span is None:
        with tracing.current(tracing.chat()) as at.thought_span:
            return await _traced(at, model, request)
    at.thought_span = None  # A thought's span is its first model call's.
    tracing.requested(span, model, request, is_private=at.is_private)
    reply = await model.complete(request)
    tracing.answered(span, reply, is_private=at.is_private)
    return reply
