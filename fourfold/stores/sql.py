"""The store's logic, written once for SQLite and PostgreSQL."""

from __future__ import annotations

import asyncio
import time
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any, ClassVar

from fourfold.errors import ConfigurationError, FourfoldError, StoreError
from fourfold.stores import removal, schema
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
from fourfold.stores.schema import RECORD, SPAN, Dialect
from fourfold.stores.statements import Each, Operation, Rows, Steps, T, query

_KEY = "agent = $1 AND owner = $2 AND run_id = $3"
_ID = f"(SELECT id FROM fourfold_runs WHERE {_KEY})"
_DECISION = f"SELECT yes, reason FROM fourfold_decisions WHERE run = {_ID} AND approval = $4"
# $5 is the length that the holder expects, or null if it adds nothing.
_HELD = f"{_KEY} AND epoch = $4 AND length = coalesce($5, length) RETURNING id, cancel"
_RENEW = f"UPDATE fourfold_runs SET length = length + $6, lease_until = $7 WHERE {_HELD}"
_RELEASE = (
    "UPDATE fourfold_runs SET length = length + $6, updated = $7, state = $8,"
    " turn = coalesce($9, turn), resets = coalesce($10, resets), epoch = epoch + 1,"
    f" holder = '', lease_until = 0, cancel = FALSE WHERE {_HELD}"
)
_DOCUMENT = "kind = $1 AND name = $2"
_MAX_ROWS = 2**62


class SqlStore(Store):
    per_loop = True
    _dialect: ClassVar[Dialect]

    def __init__(self, place: str, timeout: float) -> None:
        if not timeout > 0:
            raise ConfigurationError("a store's timeout is a positive number of seconds")
        self._place = place
        self._timeout = timeout

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._place!r})"

    @abstractmethod
    async def _connect(self) -> None: ...

    @abstractmethod
    async def _perform(self, operation: Operation[T], *, transaction: bool) -> T: ...

    async def open(self) -> None:
        try:
            await self._connect()
        except BaseException as error:
            await self.close()
            self._explain(error)
            raise

    async def _run(self, operation: Operation[T], *, transaction: bool = False) -> T:
        async with self:
            try:
                return await self._perform(operation, transaction=transaction)
            except Exception as error:
                self._explain(error)
                raise

    def _explain(self, error: BaseException) -> None:
        """Raise a driver's error as ours."""
        if isinstance(error, Exception) and not isinstance(error, FourfoldError):
            timed_out = isinstance(error, TimeoutError)
            why = f"no answer within {self._timeout:g} s" if timed_out else str(error)
            why = why or repr(error)
            if isinstance(error, OSError) and not timed_out:
                why += " (Check the store's URL, and that its server or folder can be reached.)"
            raise StoreError(f"the store at {self._place} failed: {why}") from error

    async def _write(self, operation: Operation[T]) -> T:
        return await self._run(operation, transaction=True)

    async def create(self, record: RunRecord, first_entry: bytes) -> bool:
        key, *fields = astuple(record)

        def steps() -> Steps[bool]:
            yield from schema.lock(self._dialect, *creation_lock(record))
            added = yield (
                f"INSERT INTO fourfold_runs ({RECORD})"
                " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
                " ON CONFLICT (run_id, agent, owner) DO NOTHING RETURNING id",
                (*key, *fields),
            )
            if added:
                yield _insert(added[0][0], 1, [first_entry])
            return bool(added)

        return await self._write(steps)

    async def get(self, key: RunKey) -> RunRecord | None:
        rows = await self._run(query(f"SELECT {RECORD} FROM fourfold_runs WHERE {_KEY}", *key))
        return _record(rows[0]) if rows else None

    async def claim(self, key: RunKey, epoch: int, holder: str, lease_until: float) -> bool:
        sql = (
            "UPDATE fourfold_runs SET epoch = epoch + 1, state = 'running', holder = $5,"
            f" lease_until = $6, updated = $7 WHERE {_KEY} AND epoch = $4 RETURNING id"
        )
        return bool(await self._write(query(sql, *key, epoch, holder, lease_until, time.time())))

    async def append(
        self,
        key: RunKey,
        epoch: int,
        seq: int,
        entries: Sequence[bytes],
        lease_until: float,
        release: Release | None = None,
    ) -> bool:
        held = (*key, epoch, seq - 1 if entries else None, len(entries))
        if release is None:
            runs = await self._append(_RENEW, (*held, lease_until), seq, entries)
        else:
            resets = None if release.turn is None else release.resets
            arguments = (*held, time.time(), release.state, release.turn, resets)
            runs = await self._append(_RELEASE, arguments, seq, entries)
        if not runs:
            raise lease_lost(key)
        return bool(runs[0][1])

    async def _append(
        self, update: str, arguments: Sequence[Any], seq: int, entries: Sequence[bytes]
    ) -> Rows:
        """Update the run and, only if that found it, add the entries in the same transaction."""

        def steps() -> Steps[Rows]:
            runs = yield update, arguments
            if runs and entries:
                yield _insert(runs[0][0], seq, entries)
            return runs

        return await self._write(steps)

    async def read(self, key: RunKey, after: int = 0, limit: int | None = None) -> list[bytes]:
        span = (after, SPAN if limit is None else after + limit)
        sql = (
            f"SELECT entry FROM fourfold_entries WHERE position > {_ID} * {SPAN} + $4"
            f" AND position <= {_ID} * {SPAN} + $5 ORDER BY position"
        )
        rows = await self._run(query(sql, *key, *(max(0, min(n, SPAN - 1)) for n in span)))
        return [row[0] for row in rows]

    async def request_cancel(self, key: RunKey) -> None:
        sql = f"UPDATE fourfold_runs SET cancel = TRUE WHERE {_KEY} AND state = 'running'"
        await self._write(query(sql, *key))

    async def decide(self, key: RunKey, approval_id: str, decision: Decision) -> Decision:
        def steps() -> Steps[Rows]:
            yield (
                "INSERT INTO fourfold_decisions SELECT id, $4, $5, $6 FROM fourfold_runs"
                f" WHERE {_KEY} ON CONFLICT DO NOTHING",
                (*key, approval_id, *decision),
            )
            return (yield _DECISION, (*key, approval_id))

        if standing := _decision(await self._write(steps)):
            return standing
        raise StoreError(f"run {key.run_id!r} was deleted")

    async def decision(self, key: RunKey, approval_id: str) -> Decision | None:
        return _decision(await self._run(query(_DECISION, *key, approval_id)))

    async def turns(
        self, agent: str, owner: str, conversation: str, before: str | None = None
    ) -> list[bytes]:
        earlier = (
            f"fourfold_runs{self._dialect.using.format('conversation')}"
            " WHERE agent = $1 AND owner = $2 AND conversation = $4 AND id < coalesce("
            f"(SELECT id FROM fourfold_runs WHERE {_KEY} AND conversation = $4), {_MAX_ROWS})"
        )
        sql = (
            f"SELECT turn FROM {earlier} AND turn IS NOT NULL AND id >= coalesce("
            f"(SELECT id FROM {earlier} AND resets ORDER BY id DESC LIMIT 1), 0) ORDER BY id"
        )
        return [row[0] for row in await self._run(query(sql, agent, owner, before, conversation))]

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
        narrowest_first = {
            "run_id": run_id is not None,
            "conversation": conversation is not None,
            "owner_state": owner is not None
            and states
            and not {"running", "completed"} & {*states},
            # Unfinished runs are few however old the store is; one owner's runs are not.
            "state": states
            and (set(states) <= set(UNFINISHED) or ("completed" not in states and not owner)),
            "owner": owner or (owner is not None and agent is None),
            "agent": agent is not None,
        }
        index = next((name for name, applies in narrowest_first.items() if applies), None)
        equal = {"agent": agent, "owner": owner, "conversation": conversation, "run_id": run_id}
        # SQLite takes a partial index only for a query that repeats its condition.
        where = "state <> 'running' AND state <> 'completed'" if index == "owner_state" else "TRUE"
        order = "ASC" if oldest_first else "DESC"
        return await self._list(index, where, equal, limit, offset, states, except_prefix, order)

    async def runs_beginning(
        self, text: str, *, agent: str | None = None, owner: str | None = None, limit: int = 100
    ) -> list[RunRecord]:
        # Not a range of ids, which would depend on the database's collation.
        equal = {"agent": agent, "owner": owner, f"substr(run_id, 1, {len(text)})": text}
        return await self._list(None, "TRUE", equal, limit, 0)

    async def conversations(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[RunRecord]:
        # With = for >=, PostgreSQL expects almost no match and plans for the whole table.
        is_latest = (
            "conversation IS NOT NULL AND id >= (SELECT id FROM fourfold_runs"
            f"{self._dialect.using.format('conversation')} WHERE conversation = run.conversation"
            " AND agent = run.agent AND owner = run.owner ORDER BY id DESC LIMIT 1)"
        )
        equal = {"agent": agent, "owner": owner}
        return await self._list("owner" if owner else "turn", is_latest, equal, limit, offset)

    async def _list(
        self,
        index: str | None,
        where: str,
        equal: dict[str, str | None],
        limit: int | None,
        offset: int,
        states: Collection[State] = (),
        except_prefix: str = "",
        order: str = "DESC",
    ) -> list[RunRecord]:
        check_page(limit, offset)
        arguments: list[object] = [_MAX_ROWS if limit is None else limit, offset]

        def bound(value: str) -> str:
            arguments.append(value)
            return f"${len(arguments)}"

        for column, value in equal.items():
            where += "" if value is None else f" AND {column} = {bound(value)}"
        if states:
            where += f" AND state IN ({', '.join(map(bound, states))})"
        if except_prefix:
            where += f" AND substr(run_id, 1, {len(except_prefix)}) <> {bound(except_prefix)}"
        using = self._dialect.using.format(index) if index else ""
        sql = (
            f"SELECT {RECORD} FROM fourfold_runs AS run{using}"
            f" WHERE {where} ORDER BY id {order} LIMIT $1 OFFSET $2"
        )
        return [_record(row) for row in await self._run(query(sql, *arguments))]

    async def delete(self, key: RunKey) -> bool:
        return bool(await self._write(partial(removal.delete_run, self._dialect, key)))

    async def delete_conversation(self, agent: str, owner: str, conversation: str) -> int:
        scope = (agent, owner, conversation)
        return await self._write(partial(removal.delete_conversation, self._dialect, scope))

    async def prune(self, before: float) -> int:
        after: int | None = 0
        total = 0
        kept: set[removal.Conversation] = set()
        async with self:
            # Old runs have low ids, so this spares the rest a visit under the write lock.
            newest = query("SELECT max(id) FROM fourfold_runs WHERE updated < $1", before)
            last = (await self._run(newest))[0][0] or 0
            while after is not None and after < last:
                began = time.monotonic()
                batch = partial(removal.prune_batch, self._dialect, before, after, kept)
                after, removed, keep = await self._write(batch)
                total += removed
                kept |= keep
                # Other processes poll for SQLite's lock, and would never find it free.
                await asyncio.sleep(min(time.monotonic() - began, 0.1))
        return total

    async def swap(self, kind: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        if old is None and new is None:
            return await self.document(kind, name) is None
        if old is None:
            sql = "INSERT INTO fourfold_documents VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
        elif new is None:
            sql = f"DELETE FROM fourfold_documents WHERE {_DOCUMENT} AND body = $3"
        else:
            sql = f"UPDATE fourfold_documents SET body = $4 WHERE {_DOCUMENT} AND body = $3"
        bodies = [body for body in (old, new) if body is not None]
        return bool(await self._write(query(f"{sql} RETURNING name", kind, name, *bodies)))

    async def documents(self, kind: str) -> dict[str, bytes]:
        sql = "SELECT name, body FROM fourfold_documents WHERE kind = $1"
        return {row[0]: row[1] for row in await self._run(query(sql, kind))}

    async def document(self, kind: str, name: str) -> bytes | None:
        sql = f"SELECT body FROM fourfold_documents WHERE {_DOCUMENT}"
        rows = await self._run(query(sql, kind, name))
        return rows[0][0] if rows else None


def creation_lock(record: RunRecord) -> tuple[str, str, str]:
    """A turn locks its conversation, so that ids are drawn in the order of commits. Another run
    locks its id, so that a rival can tell without waiting that it is being created."""
    key = record.key
    return key.agent, key.owner, key.run_id if record.conversation is None else record.conversation


def _insert(run: int, seq: int, entries: Sequence[bytes]) -> Each:
    rows = list(enumerate(entries, run * SPAN + seq))
    return Each("INSERT INTO fourfold_entries VALUES ($1, $2)", rows)


def _record(row: Sequence[Any]) -> RunRecord:
    return RunRecord(RunKey(*row[:3]), *row[3:])


def _decision(rows: Rows) -> Decision | None:
    return Decision(bool(rows[0][0]), rows[0][1]) if rows else None
