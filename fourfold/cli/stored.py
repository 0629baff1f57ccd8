"""Finding a run from its id alone, and reading it without its agent's code."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from fourfold import ConfigurationError, ConflictError, Result, UnknownRunError
from fourfold.cli import home
from fourfold.cli.options import Scope
from fourfold.messages import Approval, Event, RunEnded
from fourfold.runtime.boundary.journal import read_events
from fourfold.runtime.runs.registry import checked_id
from fourfold.state.fold import RunState
from fourfold.stores import MemoryStore, RunRecord, SQLiteStore, Store, resolve_store
from fourfold.stores.lease import is_held
from fourfold.support.values import Json

_FINISHED = ("completed", "stopped", "failed")
_RANDOM_ID = re.compile(r"[0-9a-f-]{24,}")


@dataclass(frozen=True)
class StoredRun:
    store: Store
    record: RunRecord
    events: Sequence[Event]
    undecided: list[Approval]
    namesakes: bool
    """Another agent or owner has a run with this id in the store."""

    @staticmethod
    async def read(store: Store, record: RunRecord) -> StoredRun:
        async with store:
            events = await read_events(store, record.key)
            asked = (
                []
                if record.state in (*_FINISHED, "cancelled")
                else RunState.of(events).approvals.pending
            )
            undecided = [a for a in asked if await store.decision(record.key, a.id) is None]
            same_id = await store.runs(run_id=record.key.run_id, limit=2)
        return StoredRun(store, record, events, undecided, len(same_id) > 1)

    @property
    def is_finished(self) -> bool:
        return self.record.state in _FINISHED

    @property
    def setup(self) -> home.Setup | None:
        return home.setup_of(self.record)

    def to_dict(self) -> Json:
        """As a result's, for a run that has not ended too."""
        end = self.events[-1]
        if isinstance(end, RunEnded):
            found = Result.of(self.events, end).to_dict()
        else:
            usage = RunState.of(self.events).usage
            so_far = Result("", "stopped", "error", "", self.record.key.run_id, usage, self.events)
            found = so_far.to_dict() | {"status": state_of(self.record), "reason": None}
        return found | {"approvals": [a.model_dump(exclude={"meta"}) for a in self.undecided]}


def state_of(record: RunRecord) -> str:
    return "interrupted" if record.state == "running" and not is_held(record) else record.state


def existing(store: Store | str | None) -> Store:
    """The store to read. Opening a SQLite file that is not there would create it."""
    found = home.default_store() if store is None else resolve_store(store)
    if not isinstance(found, SQLiteStore) or found.path.exists():
        return found
    if found.path == home.default_database().path:
        return MemoryStore()  # There has been no run yet.
    raise ConfigurationError(f"there is no database at {found.path}")


async def find(
    run_id: str, scope: Scope, named: Store | str | None, *, only_reads: bool = False
) -> StoredRun:
    """Look in the store named, or else in the default and wherever this user began such a run."""
    checked_id("RUN", run_id)
    stores = [existing(named)]
    if named is None:
        files = {setup.database for setup in home.setups_beginning(run_id)}
        files -= {home.database_of(stores[0])}
        stores += [SQLiteStore(file) for file in files if file and os.path.exists(file)]  # noqa: ASYNC240
    whose: Json = {"agent": scope.name, "owner": scope.owner, "limit": 6}
    found = await _in_each(stores, lambda store: store.runs(run_id=run_id, **whose))
    if not found:
        found = await _in_each(stores, lambda store: store.runs_beginning(run_id, **whose))
        _check_beginning(run_id, sorted({record.key.run_id for _, record in found}), only_reads)
    return await StoredRun.read(*only(found, f"run {run_id!r}"))


async def _in_each(
    stores: list[Store], select: Callable[[Store], Awaitable[list[RunRecord]]]
) -> list[tuple[Store, RunRecord]]:
    found: list[tuple[Store, RunRecord]] = []
    for store in stores:
        async with store:
            found += [(store, record) for record in await select(store)]
    return found


def _check_beginning(text: str, ids: list[str], only_reads: bool) -> None:
    listed = ", ".join(map(repr, ids[:5])) + ", and more" * (len(ids) > 5)
    if len(ids) > 1:
        raise ConflictError(f"run {text!r} is ambiguous. It begins {listed}.")
    # Once "job-1" is deleted, the same command must not go on to "job-10".
    if ids and not (only_reads or (len(text) >= 4 and _RANDOM_ID.fullmatch(ids[0]))):
        raise UnknownRunError(f"there is no run {text!r}. If you mean {listed}, give the whole id.")


def only(found: list[tuple[Store, RunRecord]], what: str) -> tuple[Store, RunRecord]:
    if not found:
        raise UnknownRunError(
            f"there is no {what}. `fourfold runs` lists what there is; --store names another store."
        )
    if len(found) > 1:
        apart = any(store is not found[0][0] for store, _ in found)
        choices = [
            f"--name {record.key.agent!r} --owner {record.key.owner!r}"
            + (f" --store sqlite:///{file}" if apart and (file := home.database_of(store)) else "")
            for store, record in found[:5]
        ]
        more = "; and more" * (len(found) > 5)
        raise ConflictError(f"{what} is ambiguous. Add one of: {'; '.join(choices)}{more}")
    return found[0]
