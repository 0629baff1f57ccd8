"""The user's private data folder: the default store, and how each run was set up.

A setup names code to import, so it is kept here and never in a store, which may be anybody's.
"""

from __future__ import annotations

import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from fourfold import ConfigurationError
from fourfold.cli.options import AgentOptions
from fourfold.stores import RunKey, RunRecord, SQLiteStore, Store, resolve_store

_SCHEMA = """
CREATE TABLE IF NOT EXISTS setups (
    agent, owner, run_id, created, body, PRIMARY KEY (run_id, agent, owner, created)
);
CREATE INDEX IF NOT EXISTS setups_by_age ON setups (created);
"""


def _folder() -> Path:
    return user_data_path("fourfold", appauthor=False)


def default_database() -> SQLiteStore:
    return SQLiteStore(_folder() / "runs.db")


def default_store() -> Store:
    url = os.environ.get("FOURFOLD_STORE")
    return resolve_store(url) if url else default_database()


def database_of(store: Store) -> Path | None:
    return store.path if isinstance(store, SQLiteStore) else None


class Setup(BaseModel):
    key: RunKey
    created: float
    """Tells the run from another of the same key, in another store or after a deletion."""
    folder: Path
    options: AgentOptions
    """Without `store`, whose URL may hold a password."""
    database: Path | None
    """The store, if it is a file."""
    store_is_agents: bool
    address: str = ""
    """Where the model was served, which the environment decides."""

    def is_of(self, record: RunRecord) -> bool:
        return (self.key, self.created) == (record.key, record.created)


def private_file(name: str) -> Path:
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (file := _folder() / name).exists():  # Closing a file drops this process's locks on it.
        file.touch(mode=0o600)
    return file


def remember(*new: Setup) -> None:
    private_file(_setups_file().name)
    rows = [(*setup.key, setup.created, setup.model_dump_json()) for setup in new]
    with _setups() as database:
        database.executemany("REPLACE INTO setups VALUES (?, ?, ?, ?, ?)", rows)


def forget(runs: Iterable[Setup | RunRecord]) -> None:
    with _setups() as database:
        database.executemany(
            "DELETE FROM setups WHERE agent = ? AND owner = ? AND run_id = ? AND created = ?",
            [(*run.key, run.created) for run in runs],
        )


def setup_of(record: RunRecord) -> Setup | None:
    return next((s for s in _select("run_id = ?", record.key.run_id) if s.is_of(record)), None)


def setups_beginning(text: str) -> list[Setup]:
    return _select("run_id >= ? AND run_id < ?", text, text + chr(sys.maxunicode))


def setups_before(created: float) -> list[Setup]:
    return _select("created < ?", created)


def _select(where: str, *values: object) -> list[Setup]:
    with _setups() as database:
        rows = database.execute(f"SELECT body FROM setups WHERE {where}", values)
        return [Setup.model_validate_json(body) for (body,) in rows]


def _setups_file() -> Path:
    return _folder() / "setups.sqlite"


@contextmanager
def _setups() -> Iterator[sqlite3.Connection]:
    """One transaction. Only `remember` makes the file."""
    file = _setups_file()
    try:
        with closing(sqlite3.connect(file if file.exists() else ":memory:", 30)) as database:
            database.executescript(_SCHEMA)
            with database:
                yield database
    except (sqlite3.Error, ValidationError) as error:
        raise ConfigurationError(
            f"cannot use {file}: {error}. If it is damaged, delete it, and give a run's options "
            "again to resume it."
        ) from error
