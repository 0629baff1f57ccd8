"""The default store. It lasts as long as the process."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from itertools import islice, takewhile
from typing import Any, TypeVar, cast

from fourfold.errors import ConflictError, StoreError
from fourfold.messages import ActionEnded
from fourfold.stores.base import (
    UNFINISHED,
    Decision,
    Release,
    RunKey,
    RunRecord,
    State,
    Store,
    check_page,
    lease_lost,
)
from fourfold.stores.dropped import Dropped

_CHANGED = ActionEnded.stored_prefix()
_ADVICE = 'To keep more, give the agent a database, as in store="sqlite:///runs.db".'
_RUN_BYTES = 1000
"""What a run takes beyond its entries and its turn."""
Conversation = tuple[str, str, str]
Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(slots=True)
class _Run:
    record: RunRecord
    entries: list[bytes]
    turn: bytes | None = None
    resets: bool = False
    cancel: bool = False
    decisions: dict[str, Decision] = field(default_factory=dict)
    size: int = 0
    """Its bytes, while it is finished."""


@dataclass(slots=True)
class _Group:
    """What is dropped together: a conversation, or a run that is in none."""

    runs: dict[RunKey, _Run] = field(default_factory=dict)
    unfinished: int = 0
    size: int = 0


@dataclass
class _Shelf:
    """Groups that have nothing unfinished, the longest idle first."""

    groups: OrderedDict[tuple[str, str, str], _Group] = field(default_factory=OrderedDict)
    size: int = 0


def _atomic(method: Method) -> Method:
    """Across threads too. No method suspends, so the lock is never held over a wait."""

    @wraps(method)
    async def locked(self: MemoryStore, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return await method(self, *args, **kwargs)

    return cast(Method, locked)


class MemoryStore(Store):
    immediate = True

    def __init__(
        self, *, keep_runs: int = 1000, keep_bytes: int = 64 * 2**20, max_runs: int = 50_000
    ) -> None:
        """It keeps `keep_runs` finished runs that are in no conversation, and `max_runs` others.
        Finished ones share `keep_bytes`. What has been idle longest is dropped first."""
        self._keep_runs = keep_runs
        self._keep_bytes = keep_bytes
        self._max_runs = max_runs
        self._lock = threading.RLock()
        self._runs: dict[RunKey, _Run] = {}
        self._conversations: dict[Conversation, _Group] = {}
        self._lone, self._idle = _Shelf(), _Shelf()
        self._documents: dict[str, dict[str, bytes]] = {}
        self._dropped_runs, self._dropped_conversations = Dropped(), Dropped()

    @_atomic
    async def create(self, record: RunRecord, first_entry: bytes) -> bool:
        key = record.key
        if key in self._runs:
            return False
        if key in self._dropped_runs:
            raise ConflictError(
                f"run {key.run_id!r} has already changed something, and memory has since dropped "
                f"its result, so it is not run again. {_ADVICE}"
            )
        name = None if record.conversation is None else (*key[:2], record.conversation)
        if name and name in self._idle.groups:
            self._idle.groups.move_to_end(name)
        while len(self._runs) - len(self._lone.groups) >= self._max_runs:
            if not self._idle.groups:
                raise StoreError(f"memory holds {self._max_runs} unfinished runs. {_ADVICE}")
            await self._drop_oldest(self._idle)
        run = _Run(record, [first_entry])
        if name:
            self._turns_of(name)
            self._conversations.setdefault(name, _Group()).runs[key] = run
        self._runs[key] = run
        self._count(run, 1)
        return True

    def _turns_of(self, name: Conversation) -> dict[RunKey, _Run]:
        if group := self._conversations.get(name):
            return group.runs
        if name in self._dropped_conversations:
            raise ConflictError(
                f"conversation {name[2]!r} was idle, and memory has dropped it to make room. "
                f"Begin a new one. {_ADVICE}"
            )
        return {}

    def _count(self, run: _Run, sign: int) -> None:
        """Take a run out of the accounts before it changes, and put it in again afterwards."""
        key, conversation = run.record.key, run.record.conversation
        is_finished = run.record.state not in UNFINISHED
        if is_finished and sign > 0:
            run.size = sum(map(len, run.entries)) + len(run.turn or b"") + _RUN_BYTES
        if conversation is None and not is_finished:
            return
        shelf, name = (
            (self._lone, key) if conversation is None else (self._idle, (*key[:2], conversation))
        )
        if group := shelf.groups.pop(name, None):
            shelf.size -= group.size
        group = group or (_Group({key: run}) if conversation is None else self._conversations[name])
        group.size += sign * run.size * is_finished
        group.unfinished += sign * (not is_finished)
        if group.size and not group.unfinished:
            shelf.groups[name] = group
            shelf.size += group.size

    async def _make_room(self) -> None:
        """The run or conversation that finished last stays, however large it is."""
        while len(self._lone.groups) > self._keep_runs:
            await self._drop_oldest(self._lone)
        while self._lone.size + self._idle.size > self._keep_bytes:
            shelves = [shelf for shelf in (self._lone, self._idle) if len(shelf.groups) > 1]
            if not shelves:
                return
            await self._drop_oldest(max(shelves, key=lambda shelf: shelf.size))

    async def _drop_oldest(self, shelf: _Shelf) -> None:
        name, group = next(iter(shelf.groups.items()))
        await self._drop(list(group.runs.values()))
        if shelf is self._idle:
            self._dropped_conversations.add(name)

    async def _drop(self, runs: Iterable[_Run]) -> None:
        for run in runs:
            await self.delete(run.record.key)
            if any(entry.startswith(_CHANGED) for entry in run.entries):
                self._dropped_runs.add(run.record.key)

    async def get(self, key: RunKey) -> RunRecord | None:
        return run.record if (run := self._runs.get(key)) else None

    @_atomic
    async def claim(self, key: RunKey, epoch: int, holder: str, lease_until: float) -> bool:
        run = self._runs.get(key)
        if run is None or run.record.epoch != epoch:
            return False
        self._hand_over(run, "running", holder, lease_until)
        return True

    def _hand_over(self, run: _Run, state: State, holder: str, lease_until: float) -> None:
        self._count(run, -1)
        run.record = replace(
            run.record,
            state=state,
            epoch=run.record.epoch + 1,
            holder=holder,
            lease_until=lease_until,
            updated=time.time(),
        )
        self._count(run, 1)

    @_atomic
    async def append(
        self,
        key: RunKey,
        epoch: int,
        seq: int,
        entries: Sequence[bytes],
        lease_until: float,
        release: Release | None = None,
    ) -> bool:
        run = self._runs.get(key)
        if run is None or run.record.epoch != epoch or (entries and seq != len(run.entries) + 1):
            raise lease_lost(key)
        run.entries += entries
        if release is None:
            if not entries:  # Within one process a holder is known without a lease.
                run.record = replace(run.record, lease_until=lease_until)
            return run.cancel
        run.cancel = False
        if release.turn is not None:
            run.turn, run.resets = release.turn, release.resets
        self._hand_over(run, release.state, "", 0)
        if release.resets and (conversation := run.record.conversation) is not None:
            group = self._conversations[(*key[:2], conversation)]
            if group.size > self._keep_bytes / 4:  # No later turn reads what a summary replaced.
                await self._drop(list(takewhile(lambda old: old is not run, group.runs.values())))
        await self._make_room()
        return False

    async def read(self, key: RunKey, after: int = 0, limit: int | None = None) -> list[bytes]:
        run = self._runs.get(key)
        last = None if limit is None else max(0, after + limit)
        return run.entries[max(0, after) : last] if run else []

    @_atomic
    async def request_cancel(self, key: RunKey) -> None:
        if (run := self._runs.get(key)) and run.record.state == "running":
            run.cancel = True

    async def decide(self, key: RunKey, approval_id: str, decision: Decision) -> Decision:
        if key not in self._runs:
            raise StoreError(f"run {key.run_id!r} was deleted")
        return self._runs[key].decisions.setdefault(approval_id, decision)

    async def decision(self, key: RunKey, approval_id: str) -> Decision | None:
        return run.decisions.get(approval_id) if (run := self._runs.get(key)) else None

    @_atomic
    async def turns(
        self, agent: str, owner: str, conversation: str, before: str | None = None
    ) -> list[bytes]:
        turns: list[bytes] = []
        for key, run in self._turns_of((agent, owner, conversation)).items():
            if key.run_id == before:
                break
            if run.resets:
                turns.clear()
            if run.turn is not None:
                turns.append(run.turn)
        return turns

    @_atomic
    async def runs(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        conversation: str | None = None,
        run_id: str | None = None,
        states: Collection[State] = (),
        except_prefix: str = "",
        oldest_first: bool = False,
        limit: int | None = 100,
        offset: int = 0,
    ) -> list[RunRecord]:
        check_page(limit, offset)
        among = self._runs
        if agent is not None and owner is not None and conversation is not None:
            among = self._conversations.get((agent, owner, conversation), _Group()).runs
        found = (
            record
            for record in _newest(among.values(), agent, owner)
            if (not states or record.state in states)
            and conversation in (None, record.conversation)
            and run_id in (None, record.key.run_id)
            and not (except_prefix and record.key.run_id.startswith(except_prefix))
        )
        ordered = reversed(list(found)) if oldest_first else found
        return list(islice(ordered, offset, None if limit is None else offset + limit))

    @_atomic
    async def conversations(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[RunRecord]:
        check_page(limit, offset)
        latest = {next(reversed(group.runs)) for group in self._conversations.values()}
        found = (r for r in _newest(self._runs.values(), agent, owner) if r.key in latest)
        return list(islice(found, offset, offset + limit))

    @_atomic
    async def delete(self, key: RunKey) -> bool:
        if (run := self._runs.pop(key, None)) is None:
            self._dropped_runs.discard(key)
            return False
        self._count(run, -1)
        if run.record.conversation is not None:
            name = (*key[:2], run.record.conversation)
            del self._conversations[name].runs[key]
            if not self._conversations[name].runs:
                del self._conversations[name]
        return True

    @_atomic
    async def delete_conversation(self, agent: str, owner: str, conversation: str) -> int:
        self._dropped_conversations.discard(name := (agent, owner, conversation))
        keys = list(self._turns_of(name))
        return sum([await self.delete(key) for key in keys])

    @_atomic
    async def prune(self, before: float) -> int:
        alone = [{key: run} for key, run in self._runs.items() if run.record.conversation is None]
        old = [
            key
            for together in (*alone, *[group.runs for group in self._conversations.values()])
            if all(
                run.record.updated < before and run.record.state not in UNFINISHED
                for run in together.values()
            )
            for key in together
        ]
        return sum([await self.delete(key) for key in old])

    @_atomic
    async def swap(self, kind: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        documents = self._documents.setdefault(kind, {})
        if documents.get(name) != old:
            return False
        if new is None:
            documents.pop(name, None)
        else:
            documents[name] = new
        return True

    async def documents(self, kind: str) -> dict[str, bytes]:
        return dict(self._documents.get(kind, {}))

    async def document(self, kind: str, name: str) -> bytes | None:
        return self._documents.get(kind, {}).get(name)


def _newest(runs: Iterable[_Run], agent: str | None, owner: str | None) -> Iterable[RunRecord]:
    for run in reversed(list(runs)):
        if agent in (None, run.record.key.agent) and owner in (None, run.record.key.owner):
            yield run.record
