"""Writes that wait together share one statement, and so one commit.

A group never waits for a lock. It leaves out each write that is not plainly possible at once, and
that write's caller then makes it alone.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import Context
from typing import Any, NamedTuple

from fourfold.stores.base import RunKey
from fourfold.stores.schema import RECORD, SPAN
from fourfold.stores.statements import Operation, Rows, query

_MAX_WRITES = 1000
_MAX_BYTES = 2**20
# Errors that a single write can cause, and after which nothing was committed: bad data, a broken
# constraint, a lost race, too many locks, a limit of size, and a trigger's refusal.
_ROLLED_BACK = ("22", "23", "40001", "40P01", "53200", "54", "P0")


def _arrays(first: int, types: str) -> str:
    """Arrays travel as text. For any other kind the driver would look the type up, and while doing
    so change a setting of the session, which behind a pooler is left to someone else."""
    return ", ".join(f"${n}::text[]::{kind}[]" for n, kind in enumerate(types.split(), first))


def _texts(values: Iterable[object]) -> list[str | None]:
    return [
        None if value is None else f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)
        for value in values
    ]


# Each statement takes the entries as $1 to $3, then one array for each column of the writes. It
# gives a row for each write that it made, which begins with the write's number.
_ADD_ENTRIES = f"""added AS (
    INSERT INTO fourfold_entries SELECT id * {SPAN} + seq, entry
    FROM made JOIN unnest({_arrays(1, "int8 int8 bytea")}) AS given (n, seq, entry) USING (n))"""

CREATE = f"""WITH new AS (
    SELECT * FROM unnest(
        {_arrays(4, "text text text text text float8 float8 text int8 text float8 text")}
    ) WITH ORDINALITY AS new ({RECORD}, lock, n)
    WHERE pg_try_advisory_xact_lock(hashtextextended(lock, 0)) AND (
        SELECT id FROM fourfold_runs
        WHERE (run_id, agent, owner) = (new.run_id, new.agent, new.owner)) IS NULL),
run AS (
    INSERT INTO fourfold_runs ({RECORD}) SELECT {RECORD} FROM new ORDER BY n
    ON CONFLICT DO NOTHING RETURNING id, agent, owner, run_id),
made AS (SELECT n, id FROM run JOIN new USING (agent, owner, run_id)),
{_ADD_ENTRIES}
SELECT n FROM made"""

APPEND = f"""WITH made AS (
    UPDATE fourfold_runs AS run SET
        length = run.length + new.added,
        lease_until = new.lease_until,
        updated = coalesce(new.updated, run.updated),
        state = coalesce(new.state, run.state),
        turn = coalesce(new.turn, run.turn),
        resets = coalesce(new.resets, run.resets),
        epoch = run.epoch + (new.state IS NOT NULL)::int,
        holder = CASE WHEN new.state IS NULL THEN run.holder ELSE '' END,
        cancel = run.cancel AND new.state IS NULL
    FROM unnest(
        {_arrays(4, "text text text int8 int8 int8 float8 float8 text bytea bool")}
    ) WITH ORDINALITY AS new (
        agent, owner, run_id, epoch, length, added, lease_until, updated, state, turn, resets, n),
    LATERAL (
        SELECT id FROM fourfold_runs WHERE (run_id, agent, owner, epoch, length)
            = (new.run_id, new.agent, new.owner, new.epoch, coalesce(new.length, length))
        FOR NO KEY UPDATE SKIP LOCKED) AS held
    WHERE run.id = held.id RETURNING n, run.id, run.cancel),
{_ADD_ENTRIES}
SELECT n, cancel FROM made"""

Row = Sequence[Any]


class _Write(NamedTuple):
    key: RunKey
    columns: Row
    seq: int
    entries: Sequence[bytes]
    size: int
    done: asyncio.Future[Row | None]


class Groups:
    """One group is on its way at a time, and what arrives meanwhile makes up the next."""

    def __init__(self, sql: str, perform: Callable[[Operation[Rows]], Awaitable[Rows]]) -> None:
        self._sql = sql
        self._perform = perform
        self._waiting: deque[_Write] = deque()
        self.sender: asyncio.Task[None] | None = None

    async def write(
        self, key: RunKey, columns: Row, seq: int, entries: Sequence[bytes]
    ) -> Row | None:
        """The statement's row for this write, or None if it was certainly not made."""
        size = sum([len(value) for value in (*columns, *entries) if isinstance(value, bytes)])
        if size > _MAX_BYTES:
            return None
        done = asyncio.get_running_loop().create_future()
        self._waiting.append(_Write(key, columns, seq, entries, size, done))
        if self.sender is None or self.sender.done():
            # An empty context, or one run's trace would be charged with every run's writes.
            self.sender = asyncio.create_task(self._send_all(), context=Context())
        return await done  # type: ignore[no-any-return]

    async def _send_all(self) -> None:
        while group := self._next_group():
            rows: dict[int, Row] = {}
            failure = None
            try:
                rows = {row[0]: row for row in await self._perform(self._statement(group))}
            except Exception as error:
                if not (getattr(error, "sqlstate", None) or "").startswith(_ROLLED_BACK):
                    failure = error
            for number, write in enumerate(group, 1):
                if write.done.cancelled():
                    continue
                if failure:
                    write.done.set_exception(failure)
                else:
                    write.done.set_result(rows.get(number))

    def _next_group(self) -> list[_Write]:
        """It ends before a run's second write, since a statement can change a row only once."""
        group: dict[RunKey, _Write] = {}
        room = _MAX_BYTES
        while self._waiting and len(group) < _MAX_WRITES:
            write = self._waiting[0]
            if write.key in group or write.size > room:
                break
            if not self._waiting.popleft().done.cancelled():
                group[write.key] = write
                room -= write.size
        return list(group.values())

    def _statement(self, group: list[_Write]) -> Operation[Rows]:
        numbers = [number for number, write in enumerate(group, 1) for _ in write.entries]
        seqs = [write.seq + index for write in group for index in range(len(write.entries))]
        entries = [entry for write in group for entry in write.entries]
        columns = zip(*[(*write.key, *write.columns) for write in group], strict=True)
        return query(
            self._sql, _texts(numbers), _texts(seqs), _texts(entries), *map(_texts, columns)
        )
