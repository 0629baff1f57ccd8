"""Messages that a user sends into a run.

They wait among the run's decisions, in numbered slots that can be filled only once. A run that
ends fills the next slot itself. So a message is either in before that, or its sender is refused.
"""

from __future__ import annotations

from fourfold.errors import ConfigurationError, ConflictError
from fourfold.history import History, UserMessage
from fourfold.messages import Decided, Noted, Received
from fourfold.runtime.boundary.ask import interject
from fourfold.runtime.context import Context
from fourfold.stores import decisions
from fourfold.stores.base import UNFINISHED, RunKey, RunRecord, Store

MAX_MESSAGES = 1000


def _slot(number: int) -> str:
    return f"message.{number}"


async def has(store: Store, key: RunKey, mark: str) -> bool:
    number = 0
    while (found := await decisions.decision(store, key, _slot(number))) and found.reason != mark:
        number += 1
    return found is not None


async def post(store: Store, record: RunRecord, text: str, mark: str) -> None:
    """`mark` tells this message from every other."""
    key = record.key
    ended = ConflictError(f"run {key.run_id!r} has ended, so send this as a new turn")
    if record.state not in UNFINISHED:
        raise ended
    for number in range(MAX_MESSAGES):
        message = Decided(id=_slot(number), yes=True, reason=mark, result=text)
        standing = await decisions.decision(store, key, message.id)
        standing = standing or await decisions.decide(store, key, message)
        if standing.reason == mark:
            return
        if not standing.yes and standing.result >= record.epoch:  # Else it has been resumed since.
            raise ended
    raise ConfigurationError(f"a run takes {MAX_MESSAGES} messages at most")


async def collect(ctx: Context) -> None:
    """Move what has been sent into the journal."""
    while found := await ctx.run.journal.decision(_slot(number := _next_slot(ctx))):
        await _take(ctx, number, found)


async def close(ctx: Context) -> bool:
    """Take no more messages. False if one came first, which is then in the journal."""
    journal = ctx.run.journal
    while not ctx.run.is_deaf:
        mark = Decided(id=_slot(number := _next_slot(ctx)), yes=False, result=journal.epoch)
        found = await decisions.decide(journal.store, journal.key, mark)
        ctx.run.is_deaf = not found.yes and found.result == journal.epoch
        await _take(ctx, number, found)
        if found.yes:
            return False
    return True


def _next_slot(ctx: Context) -> int:
    return max(ctx.run.slot, ctx.run.state.slots)


async def _take(ctx: Context, number: int, found: Decided) -> None:
    if number == _next_slot(ctx):  # Or another branch has just taken it.
        ctx.run.slot = number + 1
        if found.yes:
            await ctx.record(message := Received(text=found.result, slot=number))
            if ctx.run.tracing:
                ctx.run.tracing.noted(message)


async def listen(ctx: Context, history: History, place: str = "inbox") -> bool:
    """Add the user's messages that this history lacks. Returns whether there were any."""

    async def news() -> Noted | None:
        await collect(ctx)
        return Noted(value=len(sent)) if len(sent) > history.heard else None

    sent = ctx.run.state.messages
    if not (ctx.hears and (noted := await interject(ctx, place, Noted, news))):
        return False
    for text in sent[history.heard : noted.value]:
        history.append(UserMessage(text=text))
    history.heard = max(history.heard, noted.value)
    return True
