"""The thread that owns a SQLite connection. Writes that wait together share one commit."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from fourfold.errors import StoreError
from fourfold.stores import schema
from fourfold.stores.statements import Each, Operation, Steps, T
from fourfold.support.lifecycle import settle

_MAX_GROUP = 256
_PRAGMAS = (
    "page_size = 2048",  # Halves what each small table, and each commit, costs.
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    "journal_size_limit = 8388608",
)
# Closing any descriptor of a file drops the whole process's locks on it.
_creating = threading.Lock()


class _Job(NamedTuple):
    operation: Operation[Any]
    writes: bool
    done: asyncio.Future[Any]


_Outcome = tuple[asyncio.Future[Any], object]
"""Who waits, and the result or exception for them."""


class Worker:
    def __init__(self, path: Path, dialect: schema.Dialect, timeout: float) -> None:
        self._loop = asyncio.get_running_loop()
        self.opened: asyncio.Future[None] = self._loop.create_future()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=self._work, args=(path, dialect, timeout), name="fourfold-sqlite", daemon=True
        )
        self._thread.start()

    def submit(self, operation: Operation[T], writes: bool) -> asyncio.Future[T]:
        done = self._loop.create_future()
        self._jobs.put(_Job(operation, writes, done))
        return done

    async def stop(self) -> None:
        """What was submitted is finished first, even if its caller has left."""
        self._jobs.put(None)
        try:
            await settle([self._ended])
        finally:
            self._thread.join()

    def _work(self, path: Path, dialect: schema.Dialect, timeout: float) -> None:
        with ExitStack() as stack:
            stack.callback(self._tell, [(self._ended, None)])
            try:
                db = stack.enter_context(closing(_connect(path, timeout)))
                _prepare(db, dialect, str(path), timeout)
            except Exception as error:
                self._tell([(self.opened, error)])
                return
            self._tell([(self.opened, None)])
            for jobs in self._groups():
                if reads := [job for job in jobs if not job.writes]:
                    self._tell([_read(db, job) for job in reads])
                if writes := [job for job in jobs if job.writes]:
                    self._tell(_commit(db, writes))

    def _groups(self) -> Iterator[list[_Job]]:
        jobs = []
        while job := self._jobs.get():
            jobs.append(job)
            if self._jobs.empty() or len(jobs) == _MAX_GROUP:
                yield jobs
                jobs = []
        yield jobs

    def _tell(self, outcomes: list[_Outcome]) -> None:
        with suppress(RuntimeError):  # The loop was closed with the store still open.
            self._loop.call_soon_threadsafe(_deliver, outcomes)


def _deliver(outcomes: list[_Outcome]) -> None:
    for done, outcome in outcomes:
        if done.cancelled():
            continue
        if isinstance(outcome, Exception):
            done.set_exception(outcome)
        else:
            done.set_result(outcome)


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < (3, 35):
        raise StoreError(f"SQLite 3.35 or later is needed, and this is {sqlite3.sqlite_version}")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # SQLite gives the -wal and -shm files the permissions of this one.
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    return sqlite3.connect(path, timeout=timeout, isolation_level=None)


def _prepare(db: sqlite3.Connection, dialect: schema.Dialect, place: str, timeout: float) -> None:
    for pragma in _PRAGMAS:
        db.execute(f"PRAGMA {pragma}")
    # Before the first write, so that a file that is refused stays as it was.
    is_behind = _drive(db, schema.missing_migrations(dialect, place))
    deadline = time.monotonic() + timeout
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            break
        except sqlite3.OperationalError as error:  # Here SQLite does not wait for the lock.
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    if is_behind:
        with _transaction(db):
            _drive(db, schema.migrate(dialect, place))


def _read(db: sqlite3.Connection, job: _Job) -> _Outcome:
    try:
        return job.done, _drive(db, job.operation())
    except Exception as error:
        return job.done, error


def _commit(db: sqlite3.Connection, jobs: list[_Job]) -> list[_Outcome]:
    try:
        with _transaction(db):
            return [(job.done, _drive(db, job.operation())) for job in jobs]
    except Exception as error:
        if len(jobs) == 1 or _is_busy(error):
            return [(job.done, error) for job in jobs]
    # One job must not fail the others, and savepoints would slow every commit.
    return [outcome for job in jobs for outcome in _commit(db, [job])]


@contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    except BaseException:
        db.rollback()
        raise


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _drive(db: sqlite3.Connection, steps: Steps[T]) -> T:
    rows: Any = None
    while True:
        try:
            statement = steps.send(rows)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if isinstance(statement, Each):
            db.executemany(statement.sql, map(_named, statement.rows))
        else:
            rows = db.execute(statement[0], _named(statement[1])).fetchall()


def _named(arguments: Sequence[Any]) -> dict[str, Any]:
    """To SQLite, $1 is a parameter whose name is "1"."""
    return {str(number): value for number, value in enumerate(arguments, 1)}
