"""Runs in a SQLite file, which several processes on one machine may share."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from fourfold.errors import ConfigurationError
from fourfold.stores.schema import Dialect
from fourfold.stores.sql import SqlStore
from fourfold.stores.statements import Operation, T
from fourfold.support.lifecycle import LoopLocal

if TYPE_CHECKING:
    from fourfold.stores.sqlite_worker import Worker


class SQLiteStore(SqlStore):
    _dialect = Dialect(
        serial="INTEGER",
        integer="INTEGER",
        blob="BLOB",
        keyed=" WITHOUT ROWID",
        tables="SELECT name FROM sqlite_master WHERE type = 'table'",
        lock=None,
        for_update="",
        using=" INDEXED BY fourfold_by_{}",
    )
    _worker: LoopLocal[Worker] = LoopLocal()

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 30) -> None:
        """`timeout` is how many seconds a write waits for another process's."""
        if os.fspath(path) in ("", ":memory:") or "\0" in os.fspath(path):
            raise ConfigurationError(
                'SQLite needs the path of a file. To keep runs in memory, use store="memory".'
            )
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        super().__init__(str(self.path), timeout)

    async def open(self) -> None:
        from fourfold.stores.sqlite_worker import Worker

        self._worker = Worker(self.path, self._dialect, self._timeout)
        await super().open()

    async def _connect(self) -> None:
        await self._worker.opened

    async def close(self) -> None:
        await self._worker.stop()

    async def _perform(self, operation: Operation[T], *, transaction: bool) -> T:
        return await self._worker.submit(operation, transaction)
