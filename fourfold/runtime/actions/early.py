"""Reads that begin while the model is still writing the rest of its reply.

Nothing is recorded for them. The `Act` that follows passes every rule as usual, and collects the
result in place of calling the tool.
"""

from __future__ import annotations

import asyncio
from contextlib import ExitStack
from contextvars import copy_context
from typing import Self

from opentelemetry.trace import Span, use_span

from fourfold.errors import ModelError
from fourfold.history import History, ToolCall
from fourfold.messages import Act, Observation
from fourfold.models.base import Listener
from fourfold.runtime.boundary.ask import open_span
from fourfold.runtime.boundary.position import Begun, Position
from fourfold.runtime.context import Context
from fourfold.runtime.turns.tool_search import as_meant
from fourfold.support.lifecycle import settle
from fourfold.tools import Tool


class EarlyReads(Listener):
    """For a strategy that makes every call of each reply in its history, and in order."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._begun: dict[str, Begun] = {}
        self._tasks: list[asyncio.Task[Observation]] = []
        self._is_open, self._count = False, 0

    async def __aenter__(self) -> Self:
        ctx = self._ctx
        is_free = all([seat.starts_early for seat in (ctx.seat, *ctx.seat.callers)])
        self._outer, ctx.early = ctx.early, self if is_free and not ctx.in_tool else None
        self._context = copy_context()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._ctx.early = self._outer
        self._drop()
        if self._tasks:
            await settle(self._tasks, grace=0)

    def hear(self, history: History, listener: Listener) -> Listener:
        """The listener for a request. All that an earlier reply began is void."""
        if history is not self._ctx.history:
            return listener
        self._drop()
        self._listener, self._is_open = listener, True
        vars(self).update(
            text=listener.text,
            reasoning=listener.reasoning,
            discard=listener.discard,
            waited=listener.waited,
        )
        return self

    def retry(self, error: ModelError, delay: float) -> None:
        self._drop()
        self._is_open = True
        self._listener.retry(error, delay)

    def call(self, call: ToolCall) -> None:
        ctx, run = self._ctx, self._ctx.run
        call = as_meant(ctx, call)
        tool = ctx.tools.get(call.name)
        # A call that may change something, or wait for a person, comes before all that follow it.
        self._is_open &= bool(tool and _is_plain_read(tool)) and self._has_room()
        if not (tool and self._is_open):
            return
        request = Act(call=call.but(arguments=tool.plain(call.arguments)))
        key, *_ = run.keys.twins(ctx.agent, tool, call, tool.meanings(request.call.arguments))
        tally, name = run.state.tally, Act(call=call).fingerprint()
        if run.guard and tally.objection(run.guard, tool, ctx.attempt_id, run.state.turn + 1, key):
            self._is_open = False
        elif name not in self._begun and not run.state.writes.doubt(key):
            at, context = ctx.named("early"), self._context.copy()
            at.in_tool = True
            at.idempotency_key = run.state.writes.idempotency_key(run.salt, key)
            span = context.run(open_span, at, request) if run.tracing else None
            self._tasks.append(asyncio.create_task(_read(at, request, span), context=context))
            self._begun[name] = Begun(self._tasks[-1], span)

    def take(self, at: Position, request: Act) -> Begun | None:
        if self._begun and at.seat is self._ctx.seat and not at.in_tool:
            return self._begun.pop(request.fingerprint(), None)
        return None

    def _has_room(self) -> bool:
        ctx, count = self._ctx, self._count
        self._count += 1
        if ctx.run.pausing or ctx.paused or count >= ctx.limits.calls_per_turn:
            return False
        spending = ctx.run.state.spending
        return all(
            spending[seat.path].tool_calls + seat.calls + count < seat.limits.tool_calls
            for seat in (ctx.seat, *ctx.seat.callers)
            if seat.limits.tool_calls is not None
        )

    def _drop(self) -> None:
        self._count = 0
        if self._tasks:
            for begun in self._begun.values():
                if begun.span:
                    begun.span.set_attribute("fourfold.reason", "dropped")
                    begun.span.end()
            self._begun.clear()
            self._tasks = [task for task in self._tasks if task.cancel()]


def _is_plain_read(tool: Tool) -> bool:
    """With the whole context, a tool can ask for things, and those are recorded."""
    needs_others = tool.approval or tool.external or tool.delegates or tool.call.takes(Context)
    return tool.effect == "read" and not needs_others


async def _read(at: Context, request: Act, span: Span | None) -> Observation:
    with ExitStack() as stack:
        if span:
            stack.enter_context(use_span(span, False, False, False))
        for seat in (at.seat, *at.seat.callers):
            await seat.lock.enter(1)
            stack.callback(seat.lock.leave, 1)
        seen: Observation = await at.seat.bus.route(Act).handler(request, at)
        return seen
