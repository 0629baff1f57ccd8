"""Guardrails: the user's functions that pass, rewrite or refuse a text before anything keeps it."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import Any, Literal

from fourfold.errors import ConfigurationError
from fourfold.messages import Request, Screened, Think, Thought
from fourfold.runtime.boundary.ask import ask, remember
from fourfold.runtime.boundary.stops import Refused, Stop
from fourfold.runtime.bus.routing import Actor, Route
from fourfold.runtime.context import Context
from fourfold.support.values import encodable
from fourfold.tools.callback import Callback

Stage = Literal["input", "output"]


class Screen(Request[Screened]):
    wire_name = "guardrails"
    journaled = False  # Even a digest of the text would keep something of it.
    stage: Stage
    text: str
    guardrails: Sequence[Callback]


class Guardrails(Actor):
    async def screen(self, request: Screen, ctx: Context) -> Screened:
        text, changed_by = request.text, ""
        for guardrail in request.guardrails:
            name = getattr(guardrail.fn, "__name__", type(guardrail.fn).__name__)
            try:
                said = await guardrail.with_value(ctx, text)
            except Refused as refusal:
                reason = encodable(str(refusal)) or f"The {request.stage} was refused."
                return Screened(stage=request.stage, outcome="refused", by=name, reason=reason)
            if not isinstance(said, str | None):  # A False must not pass for "nothing to say".
                raise ConfigurationError(
                    f"the guardrail {name} returned {type(said).__name__}. It must return None "
                    "to pass the text, return a string to replace it, or raise Refused."
                )
            if said not in (None, text):
                text, changed_by = encodable(str(said)), name
        outcome: Any = "rewritten" if changed_by else "passed"
        return Screened(stage=request.stage, outcome=outcome, by=changed_by, text=text)


async def screen(ctx: Context, stage: Stage, guardrails: Sequence[Callback], text: str) -> Screened:
    at = ctx.named(f"{stage}{ctx.run.journal.next_seq}")
    at.is_private = at.finishing = True
    at.answers = at.hears = False
    screened: Screened = await ask(at, Screen(stage=stage, text=text, guardrails=guardrails))
    return screened


async def passed(ctx: Context, stage: Stage, guardrails: Sequence[Callback], text: str) -> str:
    """What is left of a text, the same on resume. Raises `Stop` if it is refused."""
    at = ctx.ahead(stage)
    return text_of(await remember(at, Screened, lambda: screen(at, stage, guardrails, text)))


def text_of(screened: Screened) -> str:
    if screened.outcome == "refused":
        raise Stop("refused", screened.reason, status="failed")
    return screened.text


def hold_back(request: Think, ctx: Context, route: Route) -> Awaitable[Thought]:
    """What a model says to the user is screened before it is streamed, traced or recorded."""
    if ctx.seat.guardrails and ctx.answers:
        return _screened(request, ctx, route)
    return route.through(request, ctx)


async def _screened(request: Think, ctx: Context, route: Route) -> Thought:
    speaks, ctx.quiet, ctx.is_private = not ctx.quiet, True, True
    thought: Thought = await route.through(request, ctx)
    if not (isinstance(thought, Thought) and (thought.text or thought.reasoning)):
        return thought
    text = thought.text
    if text:
        screened = await screen(ctx, "output", ctx.seat.guardrails, text)
        await ctx.record(screened.but(text=""))
        # Words on the way to a call are no answer, so they go and the work goes on.
        text = screened.text if thought.calls else text_of(screened)
    if speaks and text and thought.calls:
        ctx.run.voice.text(text)
    thought = thought.but(reasoning="", screened=True)
    if text == thought.text:
        return thought
    return thought.but(text=text, origin="", native=None, unsigned=bool(thought.native))
