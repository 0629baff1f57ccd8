"""Whether a run may begin or go on, as the store has it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from fourfold.errors import (
    ConfigurationError,
    ConflictError,
    LeaseLostError,
    ReplayError,
    StoreError,
)
from fourfold.messages import Event, Meta, RunEnded, RunEntered, RunStarted, Suspended
from fourfold.messages.run import FORMAT
from fourfold.runtime.boundary.journal import read_events
from fourfold.state.fold import RunState
from fourfold.stores.base import UNFINISHED, Release, RunKey, RunRecord, State, Store
from fourfold.stores.lease import is_held
from fourfold.support.values import shorten

Purpose = Literal["start", "revive", "resume", "deliver", "cancel", "abandon"]
"""Why a run is taken. A worker delivers it, and a later turn abandons one that nobody holds."""
_TAKES: dict[Purpose, tuple[State, ...]] = {
    "start": ("running", "error"),
    "revive": (*UNFINISHED, "error", "cancelled"),
    "resume": (*UNFINISHED, "error"),
    "deliver": ("running",),
    "cancel": (*UNFINISHED, "error"),
    "abandon": ("running",),
}


async def create(
    store: Store, key: RunKey, start: RunStarted, holder: str
) -> tuple[RunStarted, RunRecord | None] | None:
    """The first event as it was stored, and the turn ahead. None if the run exists. A turn that
    cannot be served is refused here, before anyone is told that it has begun."""
    now, conversation = time.time(), start.conversation
    spent = start.screened.meta.usage if start.screened else None
    start = start.but(meta=Meta(run_id=key.run_id, seq=1, at=now, usage=spent))
    task = shorten(start.task, 200).replace("\0", "")
    lease_until = now + store.lease_seconds
    record = RunRecord(key, conversation, task, now, now, holder=holder, lease_until=lease_until)
    if not await store.create(record, start.to_json()):
        return None
    if conversation is None:
        return start, None
    try:
        ahead = await turn_ahead(store, key, conversation)
        if start.history and (ahead or await store.turns(*key[:2], conversation, key.run_id)):
            raise ConflictError("history= seeds a new conversation, and this one already has turns")
    except ConflictError:
        await store.delete(key)
        raise
    return start, ahead


def same_start(key: RunKey, events: Sequence[Event], start: RunStarted | None) -> RunStarted:
    """The stored beginning, unless `start` asks for something else."""
    if not (events and isinstance(stored := events[0], RunStarted)):
        raise StoreError(f"the journal of run {key.run_id!r} has lost its beginning")
    for name in ("task", "media", "conversation", "parameters") if start else ():
        if getattr(start, name) != getattr(stored, name):
            raise ConflictError(
                f"run {key.run_id!r} exists, with a different {name}. Give each run its own id; "
                "to continue a chat, give the same conversation instead."
            )
    return stored


def check_fit(key: RunKey, start: RunStarted, strategy: str, deps: object) -> None:
    """Before the run is taken, so that the wrong caller spoils nothing for the right one."""
    if start.strategy != strategy:
        raise ReplayError(
            f"run {key.run_id!r} began with the strategy {start.strategy!r}, not {strategy!r}"
        )
    if deps is None and start.has_deps:
        raise ConfigurationError(
            f"run {key.run_id!r} began with deps=, which are never stored. Pass them again."
        )


async def goes_on(
    store: Store, record: RunRecord, events: Sequence[Event], purpose: Purpose
) -> bool:
    """Whether there is more to do than to return the run's result."""
    if record.state in _TAKES[purpose]:
        return True
    if purpose == "deliver" and record.state == "waiting":
        pending = RunState.of(events).approvals.pending
        return any([await store.decision(record.key, approval.id) for approval in pending])
    # A retried request wants the answer that its first try was cut off from.
    return was_cut_off(events) and purpose in ("start", "resume")


def was_cut_off(events: Sequence[Event]) -> bool:
    return isinstance(last := events[-1], RunEnded) and last.reason == "caller_left"


async def end_again(store: Store, record: RunRecord, events: Sequence[Event], end: Event) -> None:
    """Give a cancelled run another end, if it is still as the record says. This takes no claim,
    because a crash after one would leave the run to be resumed."""
    key, seq = record.key, len(events) + 1
    entries = _numbered(key, seq, RunEntered(format=FORMAT), end)
    try:
        await store.append(key, record.epoch, seq, entries, 0, Release("cancelled"))
    except LeaseLostError:
        if await store.get(key) == record:  # Nobody took it, so trying again would not help.
            raise


async def hand_on(store: Store, record: RunRecord, length: int, purpose: Purpose) -> bool:
    """Leave the run as running, for a worker to take, if it is still as the record says."""
    if not await claim(store, record, holder=""):
        return False
    key, revival = record.key, (RunEntered(format=FORMAT, revived=True), Suspended())
    entries = _numbered(key, length + 1, *revival) if purpose == "revive" else []
    with suppress(LeaseLostError):  # A worker that a decision woke has it already.
        await store.append(key, record.epoch + 1, length + 1, entries, 0, Release("running"))
    return True


def _numbered(key: RunKey, first: int, *events: Event) -> list[bytes]:
    return [
        event.but(meta=Meta(run_id=key.run_id, seq=seq, at=time.time())).to_json()
        for seq, event in enumerate(events, first)
    ]


async def claim(store: Store, record: RunRecord, holder: str) -> bool:
    """Take the run, if it is still as the record says. Its epoch is then one higher."""
    key = record.key
    if not await store.claim(key, record.epoch, holder, time.time() + store.lease_seconds):
        return False
    # Checked after the claim, so that of a new turn and this one, at least one sees the other.
    if record.conversation is not None and record.state not in UNFINISHED:
        (latest,) = await store.runs(
            agent=key.agent, owner=key.owner, conversation=record.conversation, limit=1
        )
        if latest.key != key:
            await store.append(key, record.epoch + 1, 0, [], 0, Release(record.state))
            raise ConflictError(
                f"run {key.run_id!r} cannot go on: its conversation has a later turn"
            )
    return True


async def turn_ahead(store: Store, key: RunKey, conversation: str) -> RunRecord | None:
    """The unfinished turn just before this one. Raises if any before it waits for a person."""
    newest_first = await store.runs(
        agent=key.agent, owner=key.owner, conversation=conversation, states=UNFINISHED, limit=None
    )
    keys = [record.key for record in newest_first]
    ahead = newest_first[keys.index(key) + 1 :] if key in keys else []
    if waiting := next((record for record in ahead if record.state == "waiting"), None):
        pending = RunState.of(await read_events(store, waiting.key)).approvals.pending
        names = ", ".join(f"{approval.id} ({approval.tool})" for approval in pending)
        raise ConflictError(
            f"conversation {conversation!r} waits for a person: run "
            f"{waiting.key.run_id!r} needs approval {names}. Decide that and resume the run, or "
            "cancel it."
        )
    return ahead[0] if ahead else None


async def beginning(store: Store, key: RunKey) -> RunStarted | None:
    first = [Event.from_json(entry) for entry in await store.read(key, 0, 1)]
    return first[0] if first and isinstance(first[0], RunStarted) else None


async def orphans(store: Store) -> list[RunRecord]:
    """The running runs that nobody holds, oldest first, so that turns keep their order."""
    running = await store.runs(states=["running"], oldest_first=True, limit=None)
    return [record for record in running if not is_held(record)]
