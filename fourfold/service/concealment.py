"""All that a hidden agent's run shows to anyone but a super-admin: the question, the answer, and
that an approval is wanted, though not what for."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing, nullcontext
from dataclasses import replace
from typing import Any

from fourfold.messages import Approval, Event, Meta, RunEnded, RunStarted
from fourfold.models import Usage
from fourfold.state.result import Result


def _unfinished(status: str) -> str:
    """A partial answer can quote the steps."""
    return f"The agent gave no answer: the run is {status}."


def concealed_result(result: Result[Any]) -> Result[Any]:
    output = result.output if result.status == "completed" else _unfinished(result.status)
    approvals = [shown for approval in result.approvals if (shown := _concealed(approval))]
    return replace(result, output=output, detail="", usage=Usage(cost=None), events=approvals)


async def concealed_events(events: AsyncIterable[Event]) -> AsyncGenerator[Event]:
    """Not even text deltas pass, since they include what the model says between its calls."""
    async with aclosing(events) if isinstance(events, AsyncGenerator) else nullcontext():
        async for event in events:
            if shown := _concealed(event):
                yield shown


def concealed_approval(event: Approval) -> Approval:
    return Approval(
        meta=_meta(event), id=event.id, kind=event.kind, tool="", arguments={}, editable=()
    )


def _meta(event: Event) -> Meta:
    return Meta(run_id=event.meta.run_id, seq=event.seq, at=event.meta.at)


def _concealed(event: Event) -> Event | None:
    if not isinstance(event, RunStarted | Approval | RunEnded):
        return None
    meta = _meta(event)
    if isinstance(event, RunStarted):
        return RunStarted(meta=meta, task=event.task, conversation=event.conversation)
    if isinstance(event, Approval):
        return concealed_approval(event)
    output = event.output if event.status == "completed" else _unfinished(event.status)
    return RunEnded(
        meta=meta, status=event.status, reason=event.reason, output=output, usage=Usage(cost=None)
    )
