"""The default store. It lasts as long as the process."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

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


@dataclass(slots=True)
class _Run:
    record: RunRecord
    entries: list[bytes]
    turn: bytes | None = None
    resets: bool = False
    cancel: bool = False
    decisions: dict[str, Decision] = field(default_factory=dict)


class MemoryStore(Store):
    immediate = True

    def __init__(
        self, *, keep_runs: int = 1000, keep_bytes: int = 64 * 2**20, max_runs: int = 50_000
    ) -> None:
        """It keeps the latest finished runs, up to `keep_runs` and `keep_bytes`. Unfinished runs
        and conversations are never evicted, and past `max_runs` of those new ones are refused."""
        self._keep_runs = keep_runs
        self._keep_bytes = keep_bytes
        self._max_runs = max_runs
        self._runs: dict[RunKey, _Run] = {}
        self._conversations: dict[tuple[str, str, str], dict[RunKey, _Run]] = {}
        self._evictable: dict[RunKey, int] = {}
        self._evictable_bytes = 0
        self._documents: dict[str, dict[str, bytes]] = {}
        self._dropped_runs = Dropped()

    async def create(self, record: RunRecord, first_entry: bytes) -> bool:
        key = record.key
        if key in self._runs:
            return False
        if key in self._dropped_runs:
            raise ConflictError(
                f"run {key.run_id!r} has already changed something, and memory has since dropped "
                f"its result, so it is not run again. {_ADVICE}"
            )
        if len(self._runs) - len(self._evictable) >= self._max_runs:
            raise StoreError(
                f"memory holds {self._max_runs} unfinished runs and conversation turns, and drops "
                f"none of them. {_ADVICE}"
            )
        run = self._runs[key] = _Run(record, [first_entry])
        if record.conversation is not None:
            self._conversations.setdefault((*key[:2], record.conversation), {})[key] = run
        return True

    async def get(self, key: RunKey) -> RunRecord | None:
        return run.record if (run := self._runs.get(key)) else None

    async def claim(self, key: RunKey, epoch: int, holder: str, lease_until: float) -> bool:
        run = self._runs.get(key)
        if run is None or run.record.epoch != epoch:
            return False
        self._hand_over(run, "running", holder, lease_until)
        return True

    def _hand_over(self, run: _Run, state: State, holder: str, lease_until: float) -> None:
        self._evictable_bytes -= self._evictable.pop(run.record.key, 0)
        run.record = replace(
            run.record,
            state=state,
            epoch=run.record.epoch + 1,
            holder=holder,
            lease_until=lease_until,
            updated=time.time(),
        )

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
        self._hand_over(run, release.state, "", 0)
        run.cancel = False
        if release.turn is not None:
            run.turn, run.resets = release.turn, release.resets
        if release.state not in UNFINISHED and run.record.conversation is None:
            self._evictable[key] = sum(map(len, run.entries))
            self._evictable_bytes += self._evictable[key]
            while len(self._evictable) > self._keep_runs or (
                self._evictable_bytes > self._keep_bytes and len(self._evictable) > 1
            ):
                oldest = self._runs[next(iter(self._evictable))]
                await self.delete(oldest.record.key)
                if any(entry.startswith(_CHANGED) for entry in oldest.entries):
                    self._dropped_runs.add(oldest.record.key)
        return False

    async def read(self, key: RunKey, after: int = 0, limit: int | None = None) -> list[bytes]:
        run = self._runs.get(key)
        last = None if limit is None else max(0, after + limit)
        return run.entries[max(0, after) : last] if run else []

    async def request_cancel(self, key: RunKey) -> None:
        if (run := self._runs.get(key)) and run.record.state == "running":
            run.cancel = True

    async def decide(self, key: RunKey, approval_id: str, decision: Decision) -> Decision:
        if key not in self._runs:
            raise StoreError(f"run {key.run_id!r} was deleted")
        return self._runs[key].decisions.setdefault(approval_id, decision)

    async def decision(self, key: RunKey, approval_id: str) -> Decision | None:
        return run.decisions.get(approval_id) if (run := self._runs.get(key)) else None

    async def turns(
        self, agent: str, owner: str, conversation: str, before: str | None = None
    ) -> list[bytes]:
        turns: list[bytes] = []
        for key, run in self._conversations.get((agent, owner, conversation), {}).items():
            if key.run_id == before:
                break
            if run.resets:
                turns.clear()
            if run.turn is not None:
                turns.append(run.turn)
        return turns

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
            among = self._conversations.get((agent, owner, conversation), {})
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

    async def conversations(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[RunRecord]:
        check_page(limit, offset)
        latest = {next(reversed(runs)) for runs in self._conversations.values()}
        found = (r for r in _newest(self._runs.values(), agent, owner) if r.key in latest)
        return list(islice(found, offset, offset + limit))

    async def delete(self, key: RunKey) -> bool:
        if (run := self._runs.pop(key, None)) is None:
            self._dropped_runs.discard(key)
            return False
        self._evictable_bytes -= self._evictable.pop(key, 0)
        if run.record.conversation is not None:
            scope = (*key[:2], run.record.conversation)
            del self._conversations[scope][key]
            if not self._conversations[scope]:
                del self._conversations[scope]
        return True

    async def delete_conversation(self, agent: str, owner: str, conversation: str) -> int:
        keys = list(self._conversations.get((agent, owner, conversation), ()))
        return sum([await self.delete(key) for key in keys])

    async def prune(self, before: float) -> int:
        alone = [{key: run} for key, run in self._runs.items() if run.record.conversation is None]
        old = [
            key
            for together in (*alone, *self._conversations.values())
            if all(
                run.record.updated < before and run.record.state not in UNFINISHED
                for run in together.values()
            )
            for key in together
        ]
        return sum([await self.delete(key) for key in old])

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
