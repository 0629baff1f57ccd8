"""A person's answer, in the two fields that every store keeps."""

from __future__ import annotations

from fourfold.messages import Decided, Event
from fourfold.stores.base import Decision, RunKey, Store

_WHOLE = "\x1e"
"""Begins a reason that holds the whole answer as JSON. In format 1 it is only the reason."""


async def decide(store: Store, key: RunKey, decided: Decided) -> Decided:
    """Record an answer unless there is one. Gives the one that stands."""
    packed = Decision(decided.yes, _WHOLE + decided.to_json().decode())
    return _unpacked(decided.id, await store.decide(key, decided.id, packed))


async def decision(store: Store, key: RunKey, approval_id: str) -> Decided | None:
    stored = await store.decision(key, approval_id)
    return _unpacked(approval_id, stored) if stored else None


def _unpacked(approval_id: str, stored: Decision) -> Decided:
    if not stored.reason.startswith(_WHOLE + Decided.stored_prefix().decode()):
        return Decided(id=approval_id, yes=stored.yes, reason=stored.reason)
    decided = Event.from_json(stored.reason[1:].encode())
    assert isinstance(decided, Decided)
    return decided
