"""Runs in PostgreSQL, which processes on any number of machines may share."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from typing import Any

from fourfold.errors import ConfigurationError, require
from fourfold.stores import schema
from fourfold.stores.base import Release, RunKey, RunRecord
from fourfold.stores.postgres_groups import APPEND, CREATE, Groups, Row
from fourfold.stores.schema import SPAN, Dialect
from fourfold.stores.sql import SqlStore, creation_lock
from fourfold.stores.statements import Each, Operation, Rows, Steps, T, query
from fourfold.support.lifecycle import LoopLocal, settle

SCHEMES = ("postgresql://", "postgres://")
_MAX_ARGUMENTS = 1000
_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?"
_OPTION = r"[\w.]+=[^@#&]*"
# Strict, because the driver would quote pieces of a misplaced password in its errors.
_URL = re.compile(
    rf"postgres(?:ql)?://(?:[^@/?#\[\]]*@)?(?P<place>{_HOST}(?:,{_HOST})*(?:/[^@?#]*)?)"
    rf"(?:\?{_OPTION}(?:&{_OPTION})*)?"
)


class PostgresStore(SqlStore):
    _dialect = Dialect(
        serial="BIGINT GENERATED ALWAYS AS IDENTITY",
        integer="BIGINT",
        blob="BYTEA",
        keyed="",
        tables="SELECT tablename FROM pg_tables WHERE schemaname = ANY (current_schemas(FALSE))"
        " AND starts_with(tablename, 'fourfold_')",
        lock="SELECT pg_advisory_xact_lock(hashtextextended($1, 0))",
        for_update=" FOR UPDATE",
        using="",
    )
    _pool = LoopLocal[Any]()
    _groups = LoopLocal[dict[str, Groups]]()

    def __init__(self, url: str, *, connections: int = 10, timeout: float = 30) -> None:
        """`timeout` is how many seconds a call may take, its wait for a connection included."""
        if not (parts := _URL.fullmatch(url)):
            raise ConfigurationError(
                "a PostgreSQL URL reads postgresql://user:password@host:port/database?option=value,"
                " with any of @ / ? # & [ ] in a name or password percent-encoded"
            )
        if connections < 1:
            raise ConfigurationError("a store needs at least one connection")
        super().__init__(f"postgresql://{parts['place']}", timeout)
        self._driver = require("asyncpg", extra="postgres")
        self._url = url
        self._connections = connections
        self._appending: set[object] = set()
        # A process that freezes in a transaction must not keep its locks.
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f" SET LOCAL idle_in_transaction_session_timeout = {min(timeout, 3600) * 1000:.0f}"
        )

    async def open(self) -> None:
        self._pool = await self._driver.create_pool(
            self._url,
            min_size=0,
            max_size=self._connections,
            reset=_leave_as_is,
            statement_cache_size=0,  # Behind a pooler, the next call may meet another session.
        )
        perform = partial(self._perform, transaction=False)
        self._groups = {sql: Groups(sql, perform) for sql in (CREATE, APPEND)}
        await super().open()

    async def _connect(self) -> None:
        check = partial(schema.missing_migrations, self._dialect, self._place)
        if await self._perform(check, transaction=False):
            migrate = partial(schema.migrate, self._dialect, self._place)
            await self._perform(migrate, transaction=True)

    async def close(self) -> None:
        # No caller is left, and a polite close would wait for a server that may be gone.
        await settle([groups.sender for groups in self._groups.values() if groups.sender], grace=0)
        self._pool.terminate()
        await asyncio.sleep(0)  # The loop closes the sockets on its next turn.

    async def _perform(self, operation: Operation[T], *, transaction: bool) -> T:
        async with asyncio.timeout(self._timeout), self._pool.acquire() as connection:
            try:
                if transaction:
                    await connection.execute(self._begin)
                result = await _drive(connection, operation())
                if transaction:
                    await connection.execute("COMMIT")
            except BaseException:
                with suppress(self._driver.InterfaceError):  # It is lost already.
                    connection.terminate()  # It rolls back, and unlike ROLLBACK it cannot hang.
                raise
            return result

    async def create(self, record: RunRecord, first_entry: bytes) -> bool:
        columns = (*astuple(record)[1:], schema.lock_name(*creation_lock(record)))
        if await self._in_group(CREATE, record.key, columns, 1, [first_entry]):
            return True
        return await super().create(record, first_entry)

    async def append(
        self,
        key: RunKey,
        epoch: int,
        seq: int,
        entries: Sequence[bytes],
        lease_until: float,
        release: Release | None = None,
    ) -> bool:
        self._appending.add(call := object())
        try:
            if len(self._appending) > 1:  # One that is alone has a statement that plans quicker.
                change: Row = (lease_until, None, None, None, None)
                if release:
                    resets = None if release.turn is None else release.resets
                    change = (0, time.time(), release.state, release.turn, resets)
                columns = (epoch, seq - 1 if entries else None, len(entries), *change)
                if row := await self._in_group(APPEND, key, columns, seq, entries):
                    return bool(row[1])
            return await super().append(key, epoch, seq, entries, lease_until, release)
        finally:
            self._appending.remove(call)

    async def _append(
        self, update: str, arguments: Sequence[Any], seq: int, entries: Sequence[bytes]
    ) -> Rows:
        """As one statement, which needs no transaction around it."""
        if len(entries) > _MAX_ARGUMENTS:
            return await super()._append(update, arguments, seq, entries)
        if entries:
            given = ", ".join(
                f"({seq + index:d}, ${len(arguments) + index + 1}::bytea)"
                for index in range(len(entries))
            )
            update = (
                f"WITH run AS ({update}), added AS (INSERT INTO fourfold_entries"
                f" SELECT id * {SPAN} + seq, entry FROM run,"
                f" (VALUES {given}) AS given (seq, entry)) SELECT * FROM run"
            )
        return await self._run(query(update, *arguments, *entries))

    async def _in_group(
        self, sql: str, key: RunKey, columns: Row, seq: int, entries: Sequence[bytes]
    ) -> Row | None:
        async with self:
            try:
                async with asyncio.timeout(self._timeout):
                    return await self._groups[sql].write(key, columns, seq, entries)
            except Exception as error:
                self._explain(error)
                raise


async def _leave_as_is(connection: object) -> None:
    """No call changes its session, so the pool's round trip to reset one is saved."""


async def _drive(connection: Any, steps: Steps[T]) -> T:
    rows: Any = None
    while True:
        try:
            statement = steps.send(rows)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if isinstance(statement, Each):
            await connection.executemany(*statement)
        else:
            rows = await connection.fetch(statement[0], *statement[1])
