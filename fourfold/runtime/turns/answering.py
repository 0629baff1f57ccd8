"""From a strategy's answer to one that fits the output type and passes the user's check."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from fourfold.errors import ConfigurationError
from fourfold.history import AssistantMessage
from fourfold.messages import Verify
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.think_act import think
from fourfold.support.values import encodable
from fourfold.templates import as_text

Strategy = Callable[[Context], Awaitable[Any]]
"""Returns the answer, or raises `Stop`. It may have the attributes `name`, `asks`, `actors`,
`resources`, `check_tools`, `verifies` and `goes_on`, which docs/strategies.md explains."""


async def solve_with(ctx: Context, strategy: Strategy) -> str:
    """Run a strategy, and hold its answer to the output type and to the user's check."""
    return await accepted(ctx, strategy, await strategy(ctx))


async def accepted(ctx: Context, strategy: Strategy, answer: Any) -> str:
    for failures in count():
        text = _well_formed(ctx, answer)
        if not ctx.has_check or getattr(strategy, "verifies", False):
            break
        verdict = await ctx.ask(Verify(task=ctx.task, answer=text))
        if verdict.passed:
            break
        if failures >= ctx.seat.retries:
            detail = f"The answer did not pass verification. {verdict.reason}".strip()
            raise Stop("verification", detail, output=text, status="failed")
        _note_answer(ctx, text)
        ctx.history.append(f"Your answer was not accepted. {verdict.reason}\nGive a better one.")
        answer = await _go_on(ctx, strategy)
    return text


async def followed_up(ctx: Context, strategy: Strategy, answer: str) -> str:
    """The answer, once more, for a user who has said more in the meantime."""
    _note_answer(ctx, answer)
    return await accepted(ctx, strategy, await _go_on(ctx, strategy))


def _note_answer(ctx: Context, answer: str) -> None:
    if not isinstance(ctx.history.messages[-1], AssistantMessage):
        ctx.history.append(AssistantMessage(text=answer))


async def _go_on(ctx: Context, strategy: Strategy) -> Any:
    """Unless a strategy goes on from the history, running it again would repeat its steps. Its
    model is then asked without tools."""
    again = ctx.branch(anew=True)
    if getattr(strategy, "goes_on", False):
        return await strategy(again)
    if changes := await again.changes_so_far():
        again.history.append(changes)
    return (await think(again, again.history, use_tools=False)).text


def _well_formed(ctx: Context, answer: Any) -> str:
    if answer is None:
        raise ConfigurationError("the strategy returned no answer")
    text = encodable(as_text(answer))
    try:
        if ctx.output:
            ctx.output.parse(text)
    except ValueError as error:
        detail = f"The answer does not fit the output type: {error}"
        raise Stop("invalid_output", detail, output=text, status="failed") from None
    return text
