"""Finding the recorded reply to a request. A resume goes by place and kind, a replay by wording."""

from __future__ import annotations

import asyncio
from typing import Any

from fourfold.errors import ReplayError
from fourfold.history import ToolCall
from fourfold.messages import Act, ActionStarted, Event, Halted, Noted, Observation, Request
from fourfold.messages.base import ancestors, is_within
from fourfold.runtime.boundary.position import ActiveRun, Position
from fourfold.runtime.boundary.stops import Abandoned
from fourfold.state.wording import describe_call
from fourfold.tools.callback import is_subclass

_IDLE_TICKS = 1000


def recorded(at: Position, digest: str, wanted: Request[Any] | type[Event]) -> Event | None:
    """The entry that stands for a request here, or None if the request is to be made."""
    run = at.run
    index = run.recorded.pop(at.path, None)
    if index is not None:
        run.replayed.add(at.path)
        event = run.journal.events.peek(index)
        if event.meta.digest == digest:
            return event
        if isinstance(wanted, Request) and _is_reworded(wanted, event):
            if run.mode != "replay":
                return event
            change = "the model would now be shown other instructions, tools or messages"
            raise differs(at, event, change)
    elif outer := _recorded_around(run, at.path):
        event = run.journal.events.peek(run.recorded[outer])  # One request has become a branch.
    elif run.mode == "live":
        return None
    else:
        raise Abandoned(
            f"the code now asks {_name(wanted)} at {at.path}, where the journal has nothing"
        )
    before = describe_call(event.call) if isinstance(event, Observation) else event.wire_name
    raise differs(at, event, f"the code now asks {_name(wanted)}, where the journal has {before}")


def _recorded_around(run: ActiveRun, path: str) -> str | None:
    """A named position goes with the request around it, and does not replace it."""
    is_numbered = path.rpartition(".")[2].isdecimal()
    return next((outer for outer in ancestors(path) if is_numbered and outer in run.recorded), None)


def _is_reworded(request: Request[Any], reply: Event) -> bool:
    identity = request.identity()
    if not (identity and reply.meta.actor):
        return False
    if reply.meta.identity:
        return reply.meta.identity == identity
    kind = request.reply_type()  # Format 1 has no identities.
    return isinstance(reply, (Halted, kind if is_subclass(kind, Event) else Noted))


def _name(wanted: Request[Any] | type[Event]) -> str:
    return describe_call(wanted.call) if isinstance(wanted, Act) else wanted.wire_name


def differs(at: Position, event: Event, how: str) -> ReplayError:
    where = " > ".join((f"run {at.run_id}", *at.labels))
    return ReplayError(f"{where} differs at event {event.seq}: {how}")


def is_replayed(run: ActiveRun, path: str) -> bool:
    """Whether replay has passed a recorded request, or one that it was asked inside."""
    return any(outer in run.replayed for outer in (path, *ancestors(path)))


def check_is_same_call(at: Position, start: ActionStarted, asked: ToolCall, made: ToolCall) -> None:
    """Where an earlier process had started a call, no other may take its place."""
    before = start.asked or start.call
    if not start.meaning and made is not asked:
        asked = before.but(name=made.name)  # Format 1 has only the rewritten call.
    tool = at.tools.get(asked.name)
    meaning = tool.meaning if tool else dict
    if before.name != asked.name or meaning(before.arguments) != meaning(asked.arguments):
        how = f"the code now asks {describe_call(asked)}, where {describe_call(before)} had begun"
        raise differs(at, start, how)


async def check_not_skipped(at: Position, key: str) -> None:
    """A recorded write that replay does not come to was made by code of another shape, and
    today's code is about to make it again."""
    run = at.run
    for action in run.state.writes.of(key):
        path, idle = action.start.meta.path, 0
        if action.is_inherited or action.start.effect != "write":
            continue
        if not is_within(at.path, action.scope):  # Replay comes there only if that call runs again.
            continue
        while path in run.recorded and not is_replayed(run, path):
            left = len(run.recorded)
            await asyncio.sleep(0)  # Another branch may be on its way there.
            if (idle := idle + 1 if len(run.recorded) == left else 0) > _IDLE_TICKS:
                how = "the code now asks for this finished write in another place"
                raise differs(at, action.start, how)


async def check_approved_calls_reached(at: Position) -> None:
    """Completing without them would lose what a person agreed to, in silence."""
    for approval in list(at.run.state.approvals.unreached.values()):
        decision = await at.run.journal.decision(approval.id)
        if decision and decision.yes and approval.kind != "unknown_outcome":
            how = f"the code now ends without coming to the approved call of {approval.tool}"
            raise differs(at, approval, how)
