"""Asking: the one place where replay, budget, interceptors, spans and the journal attach."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import cache, reduce
from operator import add
from typing import Any, TypeVar

from opentelemetry.trace import Span
from pydantic import TypeAdapter
from pydantic_core import to_json

from fourfold.errors import ConfigurationError, StoreError
from fourfold.messages import Act, Event, Halted, Noted, Observation, Request, Think, Thought
from fourfold.runtime.boundary import matching, spending
from fourfold.runtime.boundary.position import Position
from fourfold.runtime.boundary.stops import Abandoned, HandedOff, Refused, Stop
from fourfold.runtime.bus.routing import Route
from fourfold.tools.callback import is_subclass

EventT = TypeVar("EventT", bound=Event)
_NOTED = Noted.model_construct()
_NO_SPAN = nullcontext()


async def ask(at: Position, request: Request[Any]) -> Any:
    """`at` is the request's own position, and becomes its handler's context."""
    run, form = at.run, _reply_form(type(request))
    run.asked += 1
    if run.asked % 32 == 0:
        await asyncio.sleep(0)  # Replay, and actors that never wait, must not hold the loop.
    digest = request.fingerprint() if request.journaled else ""
    is_replaying = digest and (run.recorded or run.mode != "live")
    if is_replaying and (old := matching.recorded(at, digest, request)):
        if isinstance(old, Halted):
            raise Stop(
                old.reason, old.detail, output=old.output, status=old.status, scope=old.scope
            )
        return _unless_handed_off(form.restore(old))
    if run.pausing and not at.finishing:
        raise Abandoned
    route, tracing = _route(at, type(request)), run.tracing
    spent = at.spent = []
    started, stop = time.perf_counter(), None
    if at.early:
        at.begun = at.early.take(at, request) if isinstance(request, Act) else None
    try:
        with tracing.current(open_span(at, request)) if tracing else _NO_SPAN as span:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError  # A tool swallowed it.
            if isinstance(request, Act):
                spending.admit_call(at)  # Its flush comes with its intent, which saves a commit.
            else:
                await run.journal.flush()
            speaks = isinstance(request, Think) and not at.quiet
            at.quiet = not speaks
            if speaks and isinstance(request, Think):
                run.voice.take_back()
                run.voice.expect(request.answer_schema)
            try:
                reply = await route.answer(request, at)
            except Refused as refusal:
                raise Stop("refused", str(refusal), status="failed") from None
            if speaks and isinstance(reply, Thought) and (reply.calls or reply.stop == "pause"):
                run.voice.let_stand()
            elif speaks:
                run.voice.finish()
            if tracing and span:
                tracing.replied(span, reply)
        event = form.keep(reply, route)
    except Stop as halt:
        stop, fields = halt, ("status", "reason", "detail", "output", "scope")
        event = Halted(**{name: getattr(halt, name) for name in fields})
    except BaseException:
        await _record_spending(at, route)
        raise
    seconds = time.perf_counter() - started
    if run.metrics:
        run.metrics.replied(request, event, seconds)
    if digest:
        stamped = at.stamp(
            event,
            actor=type(route.actor).__name__,
            seconds=round(seconds, 6),
            usage=reduce(add, spent) if spent else None,
            digest=digest,
            identity="" if isinstance(event, Observation) else request.identity() or "-",
        )
        if spent:
            spending.recorded(at)
        if isinstance(request, Act) and not stop:
            spending.call_answered(at)
        await run.journal.append(stamped)
        run.log(logging.DEBUG, request.wire_name, path=at.path, seconds=stamped.meta.seconds)
        reply = stamped if stop or reply is event else reply
    else:
        await _record_spending(at, route)
    if stop:
        raise stop
    return _unless_handed_off(reply)


def _unless_handed_off(reply: Any) -> Any:
    if isinstance(reply, Observation) and reply.handed_to:
        raise HandedOff(reply)
    return reply


async def remember(
    at: Position, kind: type[EventT], make: Callable[[], Awaitable[EventT]]
) -> EventT:
    run = at.run
    if (run.recorded or run.mode != "live") and (
        old := matching.recorded(at, kind.wire_name, kind)
    ):
        return _as(kind, old)
    return await _publish(at, await make())


async def interject(
    at: Position, name: str, kind: type[EventT], make: Callable[[], Awaitable[EventT | None]]
) -> EventT | None:
    """Something that may come before the next request: as recorded, or else from `make` if that
    request is live. It moves no path, and leaves no entry when there is nothing."""
    run = at.run
    if run.recorded and (here := at.ahead(name)).path in run.recorded:
        old = matching.recorded(here, kind.wire_name, kind)
        return _as(kind, old) if old else None
    if run.mode != "live" or (run.recorded and at.next_path in run.recorded):
        return None
    event = await make()
    return await _publish(at.ahead(name), event) if event else None


async def _publish(at: Position, event: EventT) -> EventT:
    event = at.stamp(event, digest=type(event).wire_name)
    await at.run.journal.append(event)
    if at.run.tracing:
        at.run.tracing.published(event)
    return event


def _route(at: Position, kind: type) -> Route:
    """The agent's interceptors, then each caller's, whose policy thus has the last word."""
    route = at.seat.bus.route(kind)
    for caller in at.seat.callers:
        if interceptors := caller.bus.interceptors(kind):
            route = route.followed_by(interceptors, at.seen_by(caller))
    return route


def open_span(at: Position, request: Request[Any]) -> Span:
    assert at.run.tracing
    parent = at.section.parent() if at.section else None
    known = isinstance(request, Act) and request.call.name in at.tools
    early = at.begun.span if at.begun else None
    span = early or at.run.tracing.request(request, at.seat.name, known, parent)
    at.section, at.thought_span = None, span if isinstance(request, Think) else None
    return span


async def _record_spending(at: Position, route: Route) -> None:
    """For a request that leaves no reply in the journal."""
    if at.spent:
        spending.recorded(at)
        with suppress(StoreError):  # The run meets it again, and it must not hide a cancel.
            await at.record(_NOTED, actor=type(route.actor).__name__, usage=reduce(add, at.spent))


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
