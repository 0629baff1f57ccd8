"""Asking: the one place where replay, budget, interceptors, spans and the journal attach."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import cache, reduce
from operator import add
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json

from fourfold.errors import ConfigurationError, ContextOverflowError, ReplayError
from fourfold.messages import (
    Act,
    Event,
    Halted,
    MakePlan,
    Noted,
    Observation,
    PlanDraft,
    Request,
    Think,
    Thought,
)
from fourfold.messages.base import ancestors
from fourfold.models.base import Model, ModelRequest, Reply, Usage
from fourfold.result import describe_call
from fourfold.runtime.audience import Silence
from fourfold.runtime.bus import Route
from fourfold.runtime.halts import Abandoned, Refused, Stop
from fourfold.tools.callback import is_subclass

if TYPE_CHECKING:
    from fourfold.runtime.context import Context

EventT = TypeVar("EventT", bound=Event)
_SILENCE = Silence()
_NOTED = Noted.model_construct()


async def ask(ctx: Context, request: Request[Any]) -> Any:
    """`ctx` is the request's own position, and becomes its handler's context."""
    run = ctx.run
    run.requests += 1
    if run.requests % 32 == 0:
        await asyncio.sleep(0)  # Replay, and actors that never wait, must not hold the loop.
    digest = request.fingerprint() if request.journaled else ""
    is_replaying = run.recorded or run.mode != "live"
    if digest and is_replaying and (recorded := _recorded(ctx, digest, request)):
        if isinstance(recorded, Halted):
            raise Stop(
                recorded.reason, recorded.detail, output=recorded.output, status=recorded.status
            )
        return _reply_form(type(request)).restore(recorded)
    if run.pausing and not ctx.in_tool:
        raise Abandoned
    route = ctx.kit.bus.route(type(request))
    spent = ctx.spent = []
    started = time.perf_counter()
    stop = None
    try:
        reply = await (_traced if run.tracing else _answer)(ctx, route, request)
        event = _reply_form(type(request)).keep(reply, route)
    except Stop as halt:
        stop = halt
        event = Halted(
            status=halt.status, reason=halt.reason, detail=halt.detail, output=halt.output
        )
    if run.metrics:
        run.metrics.replied(request, event, time.perf_counter() - started)
    if digest:
        stamped = ctx.stamp(
            event,
            actor=type(route.actor).__name__,
            seconds=round(time.perf_counter() - started, 6),
            usage=reduce(add, spent) if spent else None,
            digest=digest,
        )
        run.count_turn(stamped)
        await run.journal.append(stamped)
        run.log(logging.DEBUG, request.wire_name, path=ctx.path, seconds=stamped.meta.seconds)
        reply = stamped if stop or reply is event else reply
    if stop:
        raise stop
    return reply


async def remember(
    ctx: Context, kind: type[EventT], make: Callable[[], Awaitable[EventT]]
) -> EventT:
    if recorded := _recorded(ctx, kind.wire_name, kind):
        return _as(kind, recorded)
    event = ctx.stamp(await make(), digest=kind.wire_name)
    await ctx.run.journal.append(event)
    if ctx.run.tracing:
        ctx.run.tracing.published(event)
    return event


def _recorded(ctx: Context, digest: str, wanted: Request[Any] | type[Event]) -> Event | None:
    run = ctx.run
    index = run.recorded.pop(ctx.path, None)
    if index is not None:
        run.replayed.add(ctx.path)
    elif run.recorded:  # What was one request may now be a branch with requests inside it.
        index = next((run.recorded[p] for p in ancestors(ctx.path) if p in run.recorded), None)
        digest = ""
    event = None if index is None else run.journal.events.peek(index)
    if event.meta.digest == digest if event else run.mode == "live":
        return event
    now = describe_call(wanted.call) if isinstance(wanted, Act) else wanted.wire_name
    if event is None:
        raise Abandoned(f"the code now asks {now} at {ctx.path}, where the journal has nothing")
    before = describe_call(event.call) if isinstance(event, Observation) else event.wire_name
    difference = f"the code now asks {now}, where the journal has {before}"
    if isinstance(wanted, Think | MakePlan) and isinstance(event, Thought | PlanDraft):
        difference = "the model would now be shown other instructions, tools or messages"
    where = " > ".join((f"run {ctx.run_id}", *ctx.labels))
    raise ReplayError(f"{where} differs at event {event.seq}: {difference}")


async def _traced(ctx: Context, route: Route, request: Request[Any]) -> Any:
    tracing = ctx.run.tracing
    assert tracing
    parent = ctx.section.parent() if ctx.section else None
    known = isinstance(request, Act) and request.call.name in ctx.tools
    with tracing.current(tracing.request(request, ctx.kit.name, known, parent)) as span:
        ctx.section = None
        ctx.thought_span = span if isinstance(request, Think) else None
        reply = await _answer(ctx, route, request)
        tracing.replied(span, reply)
        return reply


async def _answer(ctx: Context, route: Route, request: Request[Any]) -> Any:
    run = ctx.run
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError  # A tool swallowed it.
    if isinstance(request, Act):
        run.budget.admit_call()  # Its flush comes with its intent, which saves a commit.
    else:
        await run.journal.flush()
    speaks = isinstance(request, Think) and not ctx.quiet
    ctx.quiet = not speaks
    if speaks:
        run.voice.take_back()
    try:
        reply = await route.dispatch(ctx, 0, request)
    except Refused as refusal:
        if isinstance(request, Act):
            return Observation(call=request.call, status="refused", text=f"Not run: {refusal}")
        raise Stop("refused", str(refusal), status="failed") from None
    if speaks and isinstance(reply, Thought) and (reply.calls or reply.stop == "pause"):
        run.voice.let_stand()
    return reply


async def complete(ctx: Context, spent: list[Usage], model: Model, request: ModelRequest) -> Reply:
    run = ctx.run
    run.budget.admit_request(closing=ctx.closing)
    request.listener = _SILENCE if ctx.quiet else run.voice
    try:
        if run.tracing is None:
            call = model.complete(request)
        else:
            call = _complete_traced(ctx, model, request)
        reply = await (run.metrics.model_call(model, call) if run.metrics else call)
    except ContextOverflowError:
        spent.append(Usage(requests=1))
        run.budget.usage += spent[-1]
        raise
    spent.append(reply.usage if reply.usage.requests else reply.usage + Usage(requests=1))
    run.budget.usage += spent[-1]
    return reply


async def _complete_traced(ctx: Context, model: Model, request: ModelRequest) -> Reply:
    tracing, span = ctx.run.tracing, ctx.thought_span
    assert tracing
    if span is None:
        with tracing.current(tracing.chat()) as ctx.thought_span:
            return await _complete_traced(ctx, model, request)
    ctx.thought_span = None  # A thought's span is its first model call's.
    tracing.requested(span, model, request)
    reply = await model.complete(request)
    tracing.answered(span, reply)
    return reply


def _as(kind: type[EventT], event: Event) -> EventT:
    """Two of a user's event classes may share a name, and the asker knows which one it means."""
    return event if isinstance(event, kind) else kind.model_validate_json(event.to_json())


class _ReplyForm:
    """How a request's reply is checked and journaled: as itself if it is an event, else noted."""

    def __init__(self, request: type[Request[Any]]) -> None:
        self._request = request
        self._kind = request.reply_type()
        self._adapter = None if is_subclass(self._kind, Event) else TypeAdapter(self._kind)

    def keep(self, reply: Any, route: Route) -> Event:
        if self._adapter is None and isinstance(reply, self._kind):
            return reply  # type: ignore[no-any-return]
        try:
            if self._adapter:
                checked = self._adapter.validator.validate_python(reply, strict=True)
                plain = self._adapter.serializer.to_python(checked, mode="json", by_alias=True)
                return _NOTED.but(value=plain)
        except ValueError:
            pass
        raise ConfigurationError(
            f"{type(route.actor).__name__} or an interceptor answered {self._request.__name__} "
            f"with {type(reply).__name__}, not {getattr(self._kind, '__name__', self._kind)}"
        )

    def restore(self, event: Event) -> Any:
        if self._adapter is None:
            return _as(self._kind, event)
        return self._adapter.validate_json(to_json(_as(Noted, event).value))


_reply_form: Callable[[type], _ReplyForm] = cache(_ReplyForm)
